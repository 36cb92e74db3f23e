"""Cold start, and the memory of an idle sandbox."""

import subprocess
import time
from pathlib import Path

from .harness import CLOCHE, in_turns, report, spawner, verdict
from .oci import write_bundle
from .views import Views


def cold_start(work: Path, busybox: Path) -> None:
    views = Views()
    bwrap = ["bwrap", "--unshare-all", "--ro-bind", str(busybox), "/"]
    quick = {
        "bwrap": spawner([*bwrap, "--proc", "/proc", "--dev", "/dev", "/bin/true"]),
        "cloche run": spawner([CLOCHE, "run", f"rootfs:{busybox}", "/bin/true"]),
    }
    jobs = {**quick, "bwrap without /proc and /dev": spawner([*bwrap, "/bin/true"])}
    for runtime in ("crun", "runc"):
        bundle = write_bundle(work / runtime, busybox, ["/bin/true"])
        run = spawner([runtime, "--root", f"{bundle}/state", "run", "--bundle", bundle, runtime])
        jobs[f"{runtime} run"] = views.as_peer(run)
    report("Cold start of /bin/true", in_turns(jobs, 100, rest=0.03), "bwrap", 1.5)
    report("The same, 20 back to back", in_turns(quick, 15, rest=0.1, burst=20), "bwrap", 1.5)


def descendants(pid: int) -> list[int]:
    children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


def pss_kib(pid: int) -> int:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def idle_memory(work: Path, busybox: Path) -> None:
    argv = [CLOCHE, "run", "-i", f"rootfs:{busybox}", "cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE) as run:
        time.sleep(2)
        ours = [
            pid
            for pid in descendants(run.pid)
            if Path(f"/proc/{pid}/comm").read_text().startswith("cloche-")
        ]
        total = sum(map(pss_kib, ours))
    print(f"\nOne idle sandbox: keeper, init and its worker ({len(ours)} processes)")
    print(f"  {'PSS':<34} {total:9} KiB         {verdict(total, 1024)}")


BENCHMARKS = [cold_start, idle_memory]
