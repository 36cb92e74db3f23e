"""The gateway beside other ways out of a namespace. The far host is in a namespace of its own, and
neither that nor the one that plays the machine has a way out."""

import contextlib
import ctypes
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .harness import CLOCHE, ROOT, output

CLONE_NEWNET = 0x40000000
FAR = "198.51.100.10"

Ways = Mapping[str, list[str]]


@contextlib.contextmanager
def own_network() -> Iterator[None]:
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "unshare")
        try:
            yield
        finally:
            libc.setns(before.fileno(), CLONE_NEWNET)


@contextlib.contextmanager
def running(*argv: str) -> Iterator[str]:
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        time.sleep(0.3)
        try:
            yield str(child.pid)
        finally:
            child.kill()


@contextlib.contextmanager
def ways_to(work: Path, *server: str) -> Iterator[Ways]:
    """Starts server on the far host. Yields, for each way there, what goes before a command."""
    with own_network(), contextlib.ExitStack() as stack:
        far, for_slirp = (
            stack.enter_context(running("unshare", "-n", "sleep", "infinity")) for _ in range(2)
        )
        there = f"nsenter -n -t {far} ip"
        script = f"""ip link set lo up; ip link add out0 type veth peer name in0 netns {far}
            ip addr add 203.0.113.1/24 dev out0; ip link set out0 up
            ip route add default via 203.0.113.2
            {there} addr add 203.0.113.2/24 dev in0; {there} addr add {FAR} dev in0
            {there} link set in0 up"""
        output("sh", "-ec", script)
        no_ports = ["-t", "none", "-u", "none", "-T", "none", "-U", "none"]
        pasta = ["pasta", "-4", "-m", "65520", "--runas", "0", "--config-net"]
        for argv in (
            ["nsenter", "-n", "-t", far, *server],
            ["slirp4netns", "--configure", "--mtu", "65520", for_slirp, "tap0"],
        ):
            stack.enter_context(running(*argv))
        run = [CLOCHE, "run", "-v", f"{work}/tools:/tools:ro"]
        yield {
            "direct": [],
            "pasta": ["sh", "-c", 'exec "$@" 2>/dev/null', "-", *pasta, *no_ports, "--"],
            "slirp4netns": ["nsenter", "-n", "-t", for_slirp],
            "cloche": [*run, "host"],
            "cloche, with a rule about a name": [*run, "--deny", "no.test", "host"],
        }


def rates(ways: Ways, measure: Callable[[list[str]], float]) -> dict[str, float]:
    rounds = [{name: measure(prefix) for name, prefix in ways.items()} for _ in range(5)]
    return {name: statistics.median(each[name] for each in rounds) for name in ways}


def report(title: str, unit: str, found: Mapping[str, float], peer: str, target: float) -> None:
    print(f"\n{title}")
    for name, rate in found.items():
        ratio = rate / found[peer]
        verdict = f"target at least {target:g}: {'met' if ratio >= target else 'MISSED'}"
        judged = verdict if name.startswith("cloche") else ""
        print(f"  {name:<34} {rate:9.1f} {unit} {ratio:6.2f}x  {judged}".rstrip(), flush=True)


def stream(work: Path, busybox: Path) -> None:
    def gigabits(*argv: str) -> float:
        time.sleep(0.3)  # for the server to listen again
        said = json.loads(output(*argv, "-Jt2", "-c", FAR))
        return float(said["end"]["sum_received"]["bits_per_second"]) / 1e9

    (work / "tools").mkdir()
    with ways_to(work, "iperf3", "-s") as ways:
        up = rates(ways, lambda prefix: gigabits(*prefix, "iperf3"))
        report("One TCP stream, outward", "Gbit/s", up, "direct", 0.6)
        down = rates(ways, lambda prefix: gigabits(*prefix, "iperf3", "-R"))
        report("One TCP stream, inward", "Gbit/s", down, "direct", 0.6)


def connections(work: Path, busybox: Path) -> None:
    (work / "tools").mkdir()
    program = f"{work}/tools/connections"
    output("gcc", "-O2", str(ROOT / "bench/connections.c"), "-o", program)

    def per_second(prefix: list[str]) -> float:
        return float(output(*prefix, "/tools/connections" if CLOCHE in prefix else program, "2000"))

    with ways_to(work, program) as ways:
        report(
            "New connections, one after another", "a second", rates(ways, per_second), "pasta", 0.8
        )


BENCHMARKS = [stream, connections]
