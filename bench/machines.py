"""Starting a virtual machine, and reaching its files."""

import os
from pathlib import Path

from .harness import CLOCHE, in_turns, output, report, spawner


def vm_start(work: Path, busybox: Path) -> None:
    output(CLOCHE, "vm", "setup")
    run = [CLOCHE, "run", "-q", "--provider", "vm", f"rootfs:{busybox}", "/bin/true"]
    jobs = {"cloche run, from a template": spawner(run)}
    os.environ["CLOCHE_VM_TEMPLATES"] = "0"
    jobs["a cold boot"] = spawner(run)
    del os.environ["CLOCHE_VM_TEMPLATES"]
    report(
        "Running /bin/true in a new virtual machine",
        in_turns(jobs, 7, rest=0.3),
        "a cold boot",
        0.25,
    )


def vm_files(work: Path, busybox: Path) -> None:
    """The guest's own tmpfs is the least that any way to its files could cost."""
    output(CLOCHE, "vm", "setup")
    box = output(CLOCHE, "create", "-q", "--provider", "vm", "--tmpfs", "/ram", f"rootfs:{busybox}")
    scripts = {
        "Writing 64 MiB and reading it back": "dd if=/dev/zero of=f bs=1M count=64; "
        "echo 1 >/proc/sys/vm/drop_caches; dd if=f of=/dev/null bs=1M; rm f",
        "Making and removing 500 small files": "mkdir d; "
        "for i in $(seq 500); do echo >d/$i; done; rm -r d",
    }
    for title, script in scripts.items():
        jobs = {
            name: spawner([CLOCHE, "exec", "-w", folder, box, "sh", "-ec", script], silent=True)
            for name, folder in (("the guest's tmpfs", "/ram"), ("cloche, the root", "/workspace"))
        }
        report(title, in_turns(jobs, 5), "the guest's tmpfs", None)
    output(CLOCHE, "rm", "-f", box)


BENCHMARKS = [vm_start, vm_files]
