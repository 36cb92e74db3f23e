"""Calls on a sandbox that is already running."""

import contextlib
import os
import sqlite3
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from .harness import CLOCHE, ROOT, Job, in_turns, output, report, spawner, verdict
from .oci import write_bundle
from .start import descendants
from .views import Views


@contextlib.contextmanager
def sandbox(*spec: str) -> Iterator[str]:
    created = output(CLOCHE, "create", *spec)
    try:
        yield created
    finally:
        output(CLOCHE, "rm", "-f", created)


def exec_latency(work: Path, busybox: Path) -> None:
    views = Views()
    bundle = write_bundle(work / "crun", busybox, ["/bin/sleep", "600"])
    crun = ["crun", "--root", f"{bundle}/state"]
    views.as_peer(spawner([*crun, "run", "--detach", "--bundle", bundle, "peer"]))()
    try:
        with sandbox(f"rootfs:{busybox}") as box:
            jobs = {
                "crun exec": views.as_peer(spawner([*crun, "exec", "peer", "/bin/true"])),
                "cloche exec": spawner([CLOCHE, "exec", box, "/bin/true"]),
            }
            times = in_turns(jobs, 100, rest=0.01)
    finally:
        views.as_peer(spawner([*crun, "delete", "--force", "peer"]))()
    report("Exec of /bin/true", times, "crun exec", 0.33)


def library_exec(work: Path, busybox: Path) -> None:
    program, lib = str(work / "library_exec"), ROOT / "build/lib"
    source = str(ROOT / "bench/library_exec.c")
    output(
        "gcc",
        "-O2",
        source,
        f"-I{ROOT}/include",
        f"-L{lib}",
        f"-Wl,-rpath,{lib}",
        "-lcloche",
        "-o",
        program,
    )
    ours, bare = map(float, output(program).split())
    times = {"posix_spawn and waitpid": bare, "cloche_sandbox_run": ours}
    report("Library round trip of /bin/true", times, "posix_spawn and waitpid", 2)


def resident_kib(pid: int) -> int:
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        if lines[0].split()[1].startswith("cloche"):
            return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    return 0


def peak_kib(line: str, keeper: int) -> int:
    """The largest sum of the peaks of Cloche's processes that is seen while line runs."""
    peak = 0
    shell = subprocess.Popen(["sh", "-ec", line])
    while shell.poll() is None:
        time.sleep(0.02)
        with contextlib.suppress(OSError):
            pids = [keeper, *descendants(keeper), *descendants(shell.pid)]
            peak = max(peak, sum(map(resident_kib, pids)))
    return peak


def find_keeper(box: str) -> int:
    return int(output("pgrep", "--full", f"cloche-keeper {box}").split()[0])


def throughput(work: Path, busybox: Path) -> None:
    data = work / "data"
    data.mkdir()
    output(
        "dd",
        "if=/dev/urandom",
        f"of={data}/big",
        "bs=1M",
        "count=1024",
        "status=none",
        "conv=fsync",
    )
    with sandbox("-v", f"{data}:/data:ro", "host") as box:
        into_file = f"cat {data}/big | cat >{work}/out"
        cases = [
            (
                "stdout",
                f"cat {data}/big | cat >/dev/null",
                f"{CLOCHE} exec {box} cat /data/big | cat >/dev/null",
            ),
            ("cp in", into_file, f"{CLOCHE} cp {data}/big {box}:/tmp/out"),
            ("cp out", into_file, f"{CLOCHE} cp {box}:/data/big {work}/out"),
        ]

        def tidy() -> None:
            (work / "out").unlink(missing_ok=True)
            output(CLOCHE, "fs", "rm", "-f", box, "/tmp/out")

        for name, peer, ours in cases:
            jobs = {
                "cat | cat": spawner(["sh", "-ec", peer]),
                f"cloche {name}": spawner(["sh", "-ec", ours]),
            }
            report(f"1 GiB through {name}", in_turns(jobs, 3, before=tidy), "cat | cat", 2.5)
            tidy()
            mib = peak_kib(ours, find_keeper(box)) / 1024
            print(f"  {'peak memory':<34} {mib:9.1f} MiB         {verdict(mib, 32)}")
        tidy()


def fill(home: Path, count: int) -> None:
    """Copies of one real record of a stopped sandbox, since making each would take an hour."""
    os.environ["CLOCHE_HOME"] = str(home)
    output(CLOCHE, "run", "--name", "first", "host", "true")
    output(CLOCHE, "start", "first")
    output(CLOCHE, "kill", "first")
    with contextlib.closing(sqlite3.connect(home / "cloche.db")) as db, db:
        db.executemany(
            "INSERT INTO sandboxes SELECT NULL, ?, NULL, state, provider, owner, version, 0, fields"
            " FROM sandboxes WHERE sequence = 1",
            [(os.urandom(8).hex(),) for _ in range(count - 1)],
        )
        db.commit()
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def listing(work: Path, busybox: Path) -> None:
    jobs: dict[str, Job] = {}
    for name, count in (("ls, 100 records", 100), ("cloche ls, 100,000 records", 100_000)):
        fill(work / f"home-{count}", count)
        jobs[name] = spawner([CLOCHE, "ls", "--limit", "50"], silent=True)
    report("A page of 50", in_turns(jobs, 200), "ls, 100 records", 1.1)


BENCHMARKS = [exec_latency, library_exec, throughput, listing]
