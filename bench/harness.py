"""Timing things in turns, and reporting them as ratios."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLOCHE = str(ROOT / "build/bin/cloche")

Job = Callable[[], object]


def spawner(argv: Sequence[str], *, silent: bool = False) -> Job:
    """A job that starts argv with no shell and waits for it to succeed."""
    path = shutil.which(argv[0])
    if path is None:
        raise SystemExit(f"{argv[0]} is not installed")
    env = dict(os.environ)
    quiet = [
        (os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in range(3 if silent else 1)
    ]

    def job() -> None:
        _, status = os.waitpid(os.posix_spawn(path, list(argv), env, file_actions=quiet), 0)
        if status != 0:
            raise SystemExit(f"{' '.join(argv)} failed")

    return job


def in_turns(
    jobs: Mapping[str, Job],
    rounds: int,
    *,
    rest: float = 0.0,
    burst: int = 1,
    before: Job = lambda: None,
) -> dict[str, float]:
    """The median milliseconds of each job. They take turns, so that noise falls on all alike.

    A turn is a burst of runs. The rest before it lets what the last job left to the background
    finish, so that no job pays for another.
    """
    samples: dict[str, list[float]] = {name: [] for name in jobs}
    for turn in range(-2, rounds):
        for name, job in jobs.items():
            before()
            time.sleep(rest)
            start = time.perf_counter()
            for _ in range(burst):
                job()
            if turn >= 0:
                samples[name].append((time.perf_counter() - start) * 1000 / burst)
    return {name: statistics.median(times) for name, times in samples.items()}


def verdict(value: float, target: float) -> str:
    return f"target at most {target:g}: {'met' if value <= target else 'MISSED'}"


def report(title: str, times: Mapping[str, float], peer: str, target: float | None) -> None:
    """Prints each time as a ratio to peer's. The target is for the rows of Cloche."""
    print(f"\n{title}")
    for name, ms in times.items():
        ratio = ms / times[peer]
        judged = verdict(ratio, target) if target and name.startswith("cloche") else ""
        print(f"  {name:<34} {ms:9.2f} ms {ratio:6.2f}x  {judged}".rstrip(), flush=True)


def output(*argv: str) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def make_busybox_root(root: Path) -> Path:
    for folder in ("bin", "dev", "proc", "sys", "tmp"):
        (root / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    for applet in set(output("/bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    return root
