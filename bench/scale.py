"""Many sandboxes at once, and many one after another."""

import os
import statistics
import time
from pathlib import Path

from .harness import CLOCHE, in_turns, output, report, spawner, verdict
from .serving import Link, serving
from .start import descendants

IDLE_SANDBOXES, CYCLES = 2000, 10_000


def used_kib() -> int:
    """All of the machine's memory but what is free or caches a file; the kernel's counts."""
    kib = {
        line.split(":")[0]: int(line.split()[1])
        for line in Path("/proc/meminfo").read_text().splitlines()
    }
    return kib["MemTotal"] - kib["MemFree"] - kib["Buffers"] - kib["Cached"] + kib["Shmem"]


def processes_of(sandboxes: set[str]) -> list[int]:
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        except OSError:
            continue
        if words[0].endswith("/cloche-keeper") and words[1] in sandboxes:
            found += [pid, *descendants(pid)]
    return found


def cpu_ms(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e6


def create_and_exec(image: str, box: str) -> dict[str, float]:
    jobs = {
        "create": spawner([CLOCHE, "create", "--label", "timed=1", image], silent=True),
        "exec": spawner([CLOCHE, "exec", box, "/bin/true"]),
    }
    times = in_turns(jobs, 60, rest=0.03)
    output(CLOCHE, "rm", "-f", "--label", "timed=1")
    return times


def idle_fleet(work: Path, busybox: Path) -> None:
    image = f"rootfs:{busybox}"
    box = output(CLOCHE, "create", image)
    try:
        empty = create_and_exec(image, box)
        before, boxes = used_kib(), set()
        for _ in range(IDLE_SANDBOXES // 100):
            boxes.update(output(CLOCHE, "create", "--rm", "-n", "100", image).split())
        time.sleep(3)
        mib = (used_kib() - before) / 1024 / len(boxes)
        pids = processes_of(boxes)
        start = cpu_ms(pids)
        time.sleep(30)
        spent = cpu_ms(pids) - start
        crowded = create_and_exec(image, box)
    finally:
        everything = output(CLOCHE, "ls", "-q").split()
        output(CLOCHE, "rm", "-f", "--no-wait", *everything)
        output(CLOCHE, "rm", "-f", *everything)
    print(f"\n{len(boxes)} idle sandboxes, in {len(pids)} processes")
    print(f"  {'each, with the kernel':<34} {mib:9.2f} MiB         {verdict(mib, 3)}")
    print(f"  {'CPU time of all, in 30 s':<34} {spent:9.2f} ms          {verdict(spent, 0)}")
    for name, ms in crowded.items():
        times = {"on an empty machine": empty[name], f"cloche {name} beside them": ms}
        report(f"{name.capitalize()}, then", times, "on an empty machine", 1.5)


def endurance(work: Path, busybox: Path) -> None:
    spec, tenth = {"image": f"rootfs:{busybox}", "ephemeral": True}, CYCLES // 10
    print(f"\n{CYCLES} times create, exec and delete, through one server")
    with serving(work) as server:
        link = Link(server)
        for done in range(tenth, CYCLES + 1, tenth):
            times = []
            for _ in range(tenth):
                start = time.perf_counter()
                box = link.call("POST /sandboxes", spec)["id"]
                link.call(f"POST /sandboxes/{box}/exec", {"argv": ["/bin/true"]})
                link.call(f"DELETE /sandboxes/{box}")
                times.append((time.perf_counter() - start) * 1000)
            pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
            print(
                f"  {f'up to {done}':<34} {statistics.median(times):9.2f} ms"
                f" {pages * os.sysconf('SC_PAGE_SIZE') / 2**20:6.1f} MiB"
                f" {len(os.listdir(f'/proc/{server.pid}/fd')):4} descriptors",
                flush=True,
            )


BENCHMARKS = [idle_fleet, endurance]
