"""Images, snapshots, forks and workspaces."""

import os
import shutil
import subprocess
from pathlib import Path

from .harness import CLOCHE, ROOT, Job, in_turns, output, report, spawner, verdict


def quiet(*argv: str) -> Job:
    return spawner(argv, silent=True)


def debian_layout(work: Path) -> str:
    name = f"{work}/debian:t"
    output("umoci", "init", "--layout", f"{work}/debian")
    output("umoci", "new", "--image", name)
    output("umoci", "raw", "add-layer", "--image", name, output(f"{ROOT}/scripts/make-debian-root"))
    return name


def write_files(folder: Path, count: int, size: int) -> None:
    for number in range(count):
        path = folder / f"{number // 100}/{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size))


def import_both(work: Path, busybox: Path) -> None:
    """The images `small`, and `large` with 1 GB more in 10,000 files."""
    large = shutil.copytree(busybox, work / "large", symlinks=True)
    write_files(large / "data", 10_000, 100_000)
    output(CLOCHE, "image", "import", f"rootfs:{busybox}", "small")
    output(CLOCHE, "image", "import", f"rootfs:{large}", "large")
    shutil.rmtree(large)
    os.sync()


def remove_sandboxes(*flags: str) -> None:
    if ids := output(CLOCHE, "ls", "-q", *flags).split():
        output(CLOCHE, "rm", "-f", *ids)


def image_import(work: Path, busybox: Path) -> None:
    name = debian_layout(work)

    def clear() -> None:
        subprocess.run([CLOCHE, "image", "prune"], check=True, capture_output=True)
        shutil.rmtree(work / "bundle", ignore_errors=True)
        os.sync()

    jobs = {
        "umoci unpack": quiet("umoci", "unpack", "--image", name, f"{work}/bundle"),
        "cloche image import": quiet(CLOCHE, "image", "import", f"oci:{name}", "debian"),
    }
    report("Importing Debian", in_turns(jobs, 5, before=clear), "umoci unpack", 1)


def large_image(work: Path, busybox: Path) -> None:
    import_both(work, busybox)
    jobs = {
        "from BusyBox": spawner([CLOCHE, "run", "small", "/bin/true"]),
        "cloche run from 1 GB": spawner([CLOCHE, "run", "large", "/bin/true"]),
    }
    report("Cold start by the image's size", in_turns(jobs, 100, rest=0.03), "from BusyBox", 1.2)

    write_files(work / "changes", 640, 16 << 10)
    jobs = {"cp -a, sync": quiet("sh", "-c", f"cp -a {work}/changes {work}/copy && sync -f {work}")}
    for image in ("small", "large"):
        output(CLOCHE, "create", "--name", image, image)
        output(CLOCHE, "cp", f"{work}/changes", f"{image}:/")
        jobs[f"cloche snapshot, {image} image"] = quiet(CLOCHE, "snapshot", "create", image, "s")

    def clear() -> None:
        subprocess.run([CLOCHE, "snapshot", "rm", "s"], capture_output=True)
        shutil.rmtree(work / "copy", ignore_errors=True)
        os.sync()

    report("A snapshot of 10 MiB in 640 files", in_turns(jobs, 15, before=clear), "cp -a, sync", 2)
    remove_sandboxes()


def fork(work: Path, busybox: Path) -> None:
    output(CLOCHE, "image", "import", f"rootfs:{busybox}", "small")
    output(CLOCHE, "create", "--name", "parent", "small")
    output(CLOCHE, "shell", "parent", "head -c 1000000 /dev/urandom >/changed")
    create = quiet(CLOCHE, "create", "-l", "child=1", "small")
    jobs: dict[str, Job] = {
        "100 cold creates": lambda: [create() for _ in range(100)],
        "cloche fork -n 100": quiet(CLOCHE, "fork", "-n", "100", "-l", "child=1", "parent"),
    }
    times = in_turns(jobs, 5, rest=0.3, before=lambda: remove_sandboxes("-l", "child=1"))
    report("100 sandboxes", times, "100 cold creates", 1)
    remove_sandboxes()


def workspace(work: Path, busybox: Path) -> None:
    write_files(work / "project", 100_000, 0)
    os.sync()
    run, rest = (
        [CLOCHE, "run", "--workspace", f"{work}/project"],
        [f"rootfs:{busybox}", "/bin/true"],
    )
    jobs = {
        "without": spawner([CLOCHE, "run", *rest]),
        "with": spawner([*run, *rest]),
        "with, and --exclude ./.env": spawner([*run, "--exclude", "./.env", *rest]),
        "with, and --exclude .env": spawner([*run, "--exclude", ".env", *rest]),
    }
    times = in_turns(jobs, 50, rest=0.03)
    report("A run and a workspace of 100,000 files", times, "without", None)
    added = times["with"] - times["without"]
    print(f"  {'the workspace adds':<34} {added:9.2f} ms         {verdict(added, 5)}")


BENCHMARKS = [image_import, large_image, fork, workspace]
