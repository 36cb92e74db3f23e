"""Somewhere to make sandboxes, for each provider: what it needs, and the flags for it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import ROOT, USER_ID, Child, children_of, cover, until
from registries import free_port, is_listening

KERNEL_HOME = ROOT / "build/images/vm-home"
# The same everywhere, and without the warning.
EMULATION = {"CLOCHE_VM_ACCEL": "emulation"}


def prepare_kernel():
    """Fetches the distribution's, once."""
    if not (KERNEL_HOME / "vm/kernel").exists():
        env = {**os.environ, "CLOCHE_HOME": str(KERNEL_HOME), "CLOCHE_VM_TEMPLATES": "0"}
        argv = [ROOT / "build/bin/cloche", "vm", "setup"]
        subprocess.run(argv, env=env | EMULATION, check=True, stdout=subprocess.DEVNULL)


def give_kernel(cloche, shared):
    """Homes of one user share a kernel, and so its templates."""
    folder = shared / f"vm-{cloche.uid}"
    if not folder.exists():
        shutil.copytree(KERNEL_HOME / "vm", folder)
        subprocess.run(["chown", "-R", f"{cloche.uid}:{cloche.uid}", folder], check=True)
    cloche.out("ls")
    (cloche.home / "vm").symlink_to(folder)
    cloche.env.update(EMULATION)
    return cloche


class Sshd:
    """A real sshd on loopback, whose processes, /tmp and /run are its own and end with it."""

    def __init__(self, folder):
        self.folder, self.port, self.child = folder, free_port(), None
        folder.mkdir()
        for key in ("host", "client"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known").write_text(
            f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}"
        )
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nStrictModes no\n"
            f"AuthorizedKeysFile {folder}/client.pub\nPidFile none\nMaxStartups 100\n"
        )
        # What a login prints must not be taken for output.
        (folder / ".bashrc").write_text("echo welcome; echo beware >&2\n")
        self.start()

    def start(self):
        users = [("root", 0), ("tester", USER_ID)]
        passwd = "".join(f"{name}:*:{n}:{n}::{self.folder}:/bin/bash\n" for name, n in users)
        script = [
            cover(
                "/etc/passwd", passwd + "sshd:*:65534:65534::/run/sshd:/bin/false\n", self.folder
            ),
            "mount -t tmpfs none /run; mount -t tmpfs none /tmp; mkdir /run/sshd",
            f"/usr/sbin/sshd -D -f {self.folder}/config -E {self.folder}/log & wait",
        ]
        self.child = Child(
            ["unshare", "-mp", "--mount-proc", "--kill-child", "sh", "-ec", "\n".join(script)]
        )
        until(lambda: is_listening(self.port))

    def stop(self):
        self.child.kill()
        self.child.wait()
        until(lambda: not is_listening(self.port))

    def via(self, user="root"):
        return (
            f"ssh -F none -p {self.port} -i {self.folder}/client -o BatchMode=yes "
            f"-o KexAlgorithms=curve25519-sha256 -o UserKnownHostsFile={self.folder}/known "
            f"{user}@127.0.0.1"
        )

    def root(self):
        """The machine's root as it sees it."""
        return Path(f"/proc/{children_of(self.child.pid)[0]}/root")


class Place:
    def __init__(self, cloche, provider, flags=(), image=(), root="/workspace"):
        self.cloche, self.provider, self.root = cloche, provider, str(root)
        self.flags, self.image = ["--provider", provider, *flags], list(image)
        listed = {each["name"]: each for each in cloche.json("providers")}
        self.features = listed[provider]["features"]
        self.answers = []

    def spec(self, *flags):
        """The words up to a command."""
        if self.provider != "mock":
            return [*self.flags, *flags, *self.image]
        file = self.cloche.folder / "mock.json"
        file.write_text(json.dumps({"commands": self.answers}))
        return [*self.flags, "--mock", file, *flags, *self.image]

    def create(self, *flags, main=()):
        return self.cloche.out("create", *self.spec(*flags), *main)

    def command(self, script, **answer):
        """The argv of a script. A mock runs nothing, and so is told what this one does."""
        self.answers.append({"match": f"sh -c {script}", **answer})
        return ["sh", "-c", script]


def make_place(name, cloche, request):
    if name == "shell by ssh":
        via = request.getfixturevalue("sshd").via()
        root = cloche.folder / "root"
        return Place(cloche, "shell", ["--via", via, "--via-root", root], root=root)
    busybox = request.getfixturevalue("busybox")
    if name == "remote":
        server = request.getfixturevalue("make_server")("--allow", "host-ports")
        request.getfixturevalue("monkeypatch").setattr(cloche, "env", server.owner("ada").cli.env)
        return Place(cloche, "native", image=[busybox])
    if name == "opensandbox":
        cloche.env.update(request.getfixturevalue("landlord").variables)
    if name == "shell into busybox":
        machine = cloche.create(image=busybox)
        return Place(cloche, "shell", ["--via", f"{cloche.program} exec -i {machine}"])
    if name == "vm":
        give_kernel(cloche, request.getfixturevalue("shared"))
    return Place(cloche, name, image=[busybox])
