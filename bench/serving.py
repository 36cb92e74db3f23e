"""Calls through a server."""

import contextlib
import json
import os
import resource
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .calls import resident_kib
from .harness import CLOCHE, Job, in_turns, output, report, spawner, verdict
from .oci import write_bundle
from .views import Views


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        said = json.loads(process.stdout.readline())
        self.pid: int = process.pid
        self.url: str = said["url"]
        self.key: str = said["key"]


@contextlib.contextmanager
def serving(work: Path) -> Iterator[Server]:
    """It logs each request, as it does by default."""
    argv = [CLOCHE, "serve", "--json", "--listen", "127.0.0.1:0", "--allow-folder", f"{work}:ro"]
    with (
        open(work / "log", "wb") as log,
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            yield Server(process)
        finally:
            process.terminate()
            if left := output(CLOCHE, "ls", "-q").split():
                output(CLOCHE, "rm", "-f", *left)


class Link:
    """One kept connection. http.client would take longer over a call than the server does."""

    def __init__(self, server: Server) -> None:
        self.socket = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
        self.head = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key}\r\n"

    def call(self, route: str, args: dict[str, Any] | None = None) -> Any:
        method, path = route.split()
        body = json.dumps(args) if args else ""
        self.socket.sendall(
            f"{method} /api/v1{path} {self.head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        reply = self.socket.recv(65536)
        while not reply.endswith(b"}\n"):
            reply += self.socket.recv(65536)
        if not reply.startswith(b"HTTP/1.1 20"):
            raise SystemExit(reply.decode())
        return json.loads(reply.partition(b"\r\n\r\n")[2])


def side_by_side(jobs: Sequence[Job], count: int) -> Job:
    """A job in which a process for each of jobs does it count times."""

    def run() -> None:
        children = []
        for job in jobs:
            if (pid := os.fork()) == 0:
                status = 1
                try:
                    for _ in range(count):
                        job()
                    status = 0
                finally:
                    os._exit(status)
            children.append(pid)
        if any(os.waitpid(pid, 0)[1] for pid in children):
            raise SystemExit("a client failed")

    return run


def http_cycle(work: Path, busybox: Path) -> None:
    views, count = Views(), 40

    def crun(name: str) -> Job:
        bundle = write_bundle(work / name, busybox, ["/bin/true"])
        return spawner(["crun", "--root", f"{bundle}/state", "run", "--bundle", bundle, name])

    def cycle(link: Link, **more: Any) -> Job:
        spec = {"image": f"rootfs:{busybox}", "ephemeral": True, **more}

        def run() -> None:
            box = link.call("POST /sandboxes", spec)["id"]
            link.call(f"POST /sandboxes/{box}/exec", {"argv": ["/bin/true"]})
            link.call(f"DELETE /sandboxes/{box}")

        return run

    with serving(work) as server:
        jobs = {
            "crun run": views.as_peer(side_by_side([crun("a"), crun("b")], count)),
            "cloche create, exec, delete": side_by_side([cycle(Link(server)) for _ in "ab"], count),
            "the same without a network": side_by_side(
                [cycle(Link(server), network={"mode": "none"}) for _ in "ab"], count
            ),
        }
        times = {name: ms / (2 * count) for name, ms in in_turns(jobs, 5, rest=0.2).items()}
    report("Each sandbox, from two clients at once", times, "crun run", 0.5)


def http_exec(work: Path, busybox: Path) -> None:
    with serving(work) as server:
        link = Link(server)
        box = link.call("POST /sandboxes", {"image": "host"})["id"]
        jobs: dict[str, Job] = {
            "posix_spawn and waitpid": spawner(["/bin/true"]),
            "cloche exec over HTTP": lambda: link.call(
                f"POST /sandboxes/{box}/exec", {"argv": ["/bin/true"]}
            ),
        }
        times = in_turns(jobs, 30, burst=50)
    report("Exec of /bin/true on a kept connection", times, "posix_spawn and waitpid", 3)


def e2b_exec(work: Path, busybox: Path) -> None:
    with serving(work) as server:
        urls = [f"E2B_{name}_URL={server.url}" for name in ("API", "SANDBOX")]
        script = str(Path(__file__).with_name("e2b_exec.js"))
        said = output(
            "env", *urls, f"E2B_API_KEY={server.key}", "E2B_DOMAIN=sbx.localhost", "node", script
        )
    report(
        "A command through E2B's JavaScript SDK", json.loads(said), "bash -l -c true, spawned", 2
    )


def browse(work: Path, busybox: Path) -> None:
    with serving(work) as server:
        script = str(Path(__file__).with_name("browse.js"))
        where = [f"CLOCHE_URL={server.url}", f"CLOCHE_API_KEY={server.key}"]
        for rows in ("60", "500"):
            times = json.loads(output("env", *where, "node", script, rows))
            report(f"Observing a table of {rows} rows, and a click", times, "Playwright", 1.25)


def report_peak(server: Server, target: float | None) -> None:
    mib = resident_kib(server.pid) / 1024
    judged = verdict(mib, target) if target else ""
    print(f"  {'the server at its peak':<34} {mib:9.1f} MiB         {judged}".rstrip())


def http_files(work: Path, busybox: Path) -> None:
    output(
        "dd",
        "if=/dev/urandom",
        f"of={work}/big",
        "bs=1M",
        "count=1024",
        "status=none",
        "conv=fsync",
    )
    with serving(work) as server:
        box = Link(server).call("POST /sandboxes", {"image": "host"})["id"]
        curl = ["curl", "-fsS", "--noproxy", "*", "--oauth2-bearer", server.key]
        curl += [f"{server.url}/api/v1/sandboxes/{box}/files?path=big"]
        jobs = {
            "cat | cat": spawner(["sh", "-ec", f"cat {work}/big | cat >{work}/out"]),
            "cloche PUT": spawner([*curl, "-T", f"{work}/big"], silent=True),
            "cloche GET": spawner([*curl, "-o", f"{work}/out"]),
        }
        times = in_turns(jobs, 2, before=lambda: (work / "out").unlink(missing_ok=True))
        output("cmp", f"{work}/big", f"{work}/out")
        report("1 GiB through curl", times, "cat | cat", None)
        report_peak(server, 64)


def cpu_ms(pid: int) -> float:
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def http_streams(work: Path, busybox: Path) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with serving(work) as server:
        link = Link(server)
        boxes = [link.call("POST /sandboxes", {"image": "host"})["id"] for _ in range(20)]
        streams = [Link(server) for _ in range(1000)]
        for number, stream in enumerate(streams):
            route = f"GET /api/v1/sandboxes/{boxes[number % 20]}/logs?follow=true"
            stream.socket.sendall(f"{route} {stream.head}\r\n".encode())
        before = cpu_ms(server.pid) if all(each.socket.recv(65536) for each in streams) else 0
        time.sleep(20)
        used = cpu_ms(server.pid) - before
        for box in boxes:
            link.call(f"POST /sandboxes/{box}/exec", {"argv": ["echo", "awake"]})
        time.sleep(2)
        held = sum(b"awake" in stream.socket.recv(65536) for stream in streams)
        print(f"\nIdle streams of logs\n  {'held for 20 s, and then served':<34} {held:9} of 1000")
        print(f"  {'CPU time meanwhile':<34} {used:9.0f} ms")
        report_peak(server, None)


BENCHMARKS = [http_cycle, http_exec, e2b_exec, browse, http_files, http_streams]
