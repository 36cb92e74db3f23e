"""Stand-in machines under a real Nomad. Each has network, mount and cgroup namespaces of its own.

They are on a bridge in the tests' own network namespace, which has no route out."""

import contextlib
import json
import os
import signal
import subprocess
import urllib.request
from pathlib import Path

from harness import CGROUPS, ROOT, V2, Child, Cloche, remove_cgroup, until
from internet import ip
from servers import Caller

NOMAD = ROOT / "build/nomad/bin/nomad"
HUB, BRIDGE, PORT = "198.51.100.1", "hub0", 7411
# No agent asks after an update, a cloud's metadata, Consul or Vault.
SETTINGS = {
    "disable_update_check": True,
    "log_level": "WARN",
    "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
}
DENYLIST = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


def hierarchies():
    """Of each that is mounted: its name under /sys/fs/cgroup, and this process's folder."""
    if V2:
        return {"": CGROUPS}
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        if (mount := CGROUPS / (names or "unified")).is_mount():
            found[mount.name] = mount / path.lstrip("/")
    return found


def make_cgroup(parent, name):
    if V2:
        (parent / "cgroup.subtree_control").write_text("+memory +pids +cpu +cpuset +io")
    (parent / name).mkdir()
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if not V2 and (parent / setting).exists():
            (parent / name / setting).write_text((parent / setting).read_text())
    return parent / name


def joining(folders):
    return [f"echo $$ >{folder}/cgroup.procs" for folder in folders]


def run_agent(folder, settings, prefix=()):
    (folder / "agent.json").write_text(
        json.dumps(SETTINGS | {"data_dir": f"{folder}/nomad"} | settings)
    )
    argv = [*prefix, NOMAD, "agent", "-config", folder / "agent.json"]
    with open(folder / "agent.log", "a") as log:
        return Child(argv, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, stdout=log, stderr=log)


class Machine(Caller):
    """Its cgroups are below the tests' own, and are all that it sees of any."""

    port = PORT

    def __init__(self, number, folder, programs, stack):
        super().__init__(self, None)
        self.name, self.host, self.link = f"n{number}", f"198.51.100.1{number}", f"to{number}"
        self.url, self.folder = f"http://{self.host}:{PORT}", folder / self.name
        self.folder.mkdir()
        parents = hierarchies()
        self.cgroups = [make_cgroup(x, f"{folder.name}-{self.name}") for x in parents.values()]
        for each in self.cgroups:
            stack.callback(remove_cgroup, each)
        mounts = [] if V2 else [f"mount -t tmpfs none {CGROUPS}"]
        for name in parents:
            kind = "cgroup2" if name in ("", "unified") else f"cgroup -o {name}"
            mounts.append(f"mkdir -p {CGROUPS}/{name}; mount -t {kind} none {CGROUPS}/{name}")
        inside = "\n".join([f"umount -Rl {CGROUPS}", *mounts, "echo; exec cat"])
        script = "\n".join([*joining(self.cgroups), 'exec unshare -nmC sh -ec "$0"'])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(Child(["sh", "-ec", script, inside], **pipes))
        assert holder.stdout.readline()
        for parent in parents.values():
            (parent / "cgroup.procs").write_text(str(holder.pid))
        # On v2, a cgroup that has processes can have no limits below it.
        leaves = [make_cgroup(each, "init") for each in self.cgroups] if V2 else self.cgroups
        entering = [*joining(leaves), f'exec nsenter -t {holder.pid} -n -m -C "$@"']
        self.enter = ["sh", "-ec", "\n".join(entering), "-"]
        ip(
            f"link add {self.link} type veth peer name eth0 netns {holder.pid}",
            f"link set {self.link} master {BRIDGE} up",
        )
        ip(
            "link set lo up",
            f"addr add {self.host}/24 dev eth0",
            "link set eth0 up",
            prefix=self.enter,
        )
        self.cloche = Cloche(programs, self.folder)
        self.cloche.prefix = self.enter
        self.boot()
        stack.callback(self.kill)

    def boot(self):
        client = {"enabled": True, "servers": [HUB], "network_interface": "eth0"}
        client |= {"cpu_total_compute": 2000, "options": {"fingerprint.denylist": DENYLIST}}
        client["options"]["driver.allowlist"] = "raw_exec"
        settings = {"name": self.name, "bind_addr": self.host, "client": client}
        settings["plugin"] = {"raw_exec": {"config": {"enabled": True}}}
        self.agent = run_agent(self.folder, settings, self.enter)

    def pids(self):
        found = set()
        for top in self.cgroups:
            for folder, _, _ in os.walk(top):
                with contextlib.suppress(OSError):
                    found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
        return found

    def kill(self):
        """Everything on it, as if its power had gone."""

        def all_gone():
            pids = self.pids()
            # All stop first, or its server might live to record that a keeper has died.
            for number in signal.SIGSTOP, signal.SIGKILL:
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)
            return not pids

        until(all_gone)
        self.agent.wait()

    @contextlib.contextmanager
    def cut_off(self):
        """Its packets are dropped without a word."""
        ip(f"link set {self.link} nomaster")
        try:
            yield
        finally:
            ip(f"link set {self.link} master {BRIDGE}")


class Nomad:
    """One server, beside the tests."""

    def __init__(self, folder, stack):
        ip(
            f"link add {BRIDGE} type bridge",
            f"addr add {HUB}/24 dev {BRIDGE}",
            f"link set {BRIDGE} up",
        )
        stack.callback(ip, f"link del {BRIDGE}")
        settings = {"bind_addr": HUB, "server": {"enabled": True, "bootstrap_expect": 1}}
        settings["client"] = {"options": {"fingerprint.denylist": DENYLIST}}
        agent = stack.enter_context(run_agent(folder, settings))
        stack.callback(agent.kill)
        self.url = f"http://{HUB}:4646"

    def __call__(self, *words):
        done = subprocess.run(
            [NOMAD, *words], env={"NOMAD_ADDR": self.url}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def get(self, path):
        """None until it has a leader."""
        with contextlib.suppress(OSError):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"{self.url}/v1/{path}") as reply:
                return json.load(reply)

    def running(self):
        """The job's version on each machine that runs it."""
        return {
            each["NodeName"]: each["JobVersion"]
            for each in self.get("job/cloche/allocations")
            if (each["ClientStatus"], each["DesiredStatus"]) == ("running", "run")
        }
