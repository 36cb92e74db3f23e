"""The peers' view of the cgroups.

crun refuses hybrid cgroups, and on v1 both runtimes make theirs at the root of each hierarchy. So
they run in namespaces with no unified hierarchy, where the roots are this process's cgroups.
"""

import ctypes
import os
import subprocess
from pathlib import Path

from .harness import Job

CGROUPS = Path("/sys/fs/cgroup")
KINDS = ("cgroup", "mnt")


def open_namespaces(pid: int) -> list[int]:
    return [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in KINDS]


def enter(namespaces: list[int]) -> None:
    folder = os.getcwd()
    libc = ctypes.CDLL(None, use_errno=True)
    for fd in namespaces:
        if libc.setns(fd, 0) != 0:
            raise OSError(ctypes.get_errno(), "setns")
    os.chdir(folder)


class Views:
    def __init__(self) -> None:
        script = [f"! mountpoint -q {CGROUPS}/unified || umount {CGROUPS}/unified"]
        for line in Path("/proc/self/mounts").read_text().splitlines():
            _, point, kind, options, *_ = line.split()
            if kind == "cgroup":
                script.append(f"umount {point}; mount -t cgroup -o {options} cgroup {point}")
        script.append("echo; read -r _ || :")
        argv = ["unshare", "--mount", "--cgroup", "sh", "-ec", "\n".join(script)]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if not holder.stdout or not holder.stdout.readline():
                raise SystemExit("cannot prepare the peers' namespaces")
            self.peers = open_namespaces(holder.pid)
        self.own = open_namespaces(os.getpid())

    def as_peer(self, job: Job) -> Job:
        """Switching takes about 20 microseconds, and is counted against the peer."""

        def run() -> None:
            enter(self.peers)
            try:
                job()
            finally:
                enter(self.own)

        return run
