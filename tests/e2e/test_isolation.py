"""The walls, each tried both ways where it has two sides."""

import os
import platform
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import USER_ID

DEFAULT_CAPABILITIES = "00000000a00405fb"


def tries(cloche, probe, *attempts, flags=()):
    return cloche.out("run", *probe, *flags, "host", "/probe", *attempts).split()


def status_of(cloche, *flags):
    lines = cloche.sh("cat /proc/self/status", *flags).splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def test_every_namespace_is_new(anyone):
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        path = f"/proc/self/ns/{kind}"
        assert anyone.sh(f"readlink {path}") != os.readlink(path)


def test_root_inside_is_never_root_outside(anyone):
    ranges = [
        [int(n) for n in line.split()] for line in anyone.sh("cat /proc/self/uid_map").splitlines()
    ]
    assert all(outside > 0 for _, outside, _ in ranges)
    assert sum(count for *_, count in ranges) == (1 if anyone.mode == "single-id user" else 65536)
    assert (ranges[0][1] == USER_ID) == (anyone.mode != "root")


def test_sandboxes_of_root_never_share_ids(make_cloche):
    script = "cat /proc/self/uid_map; cat"
    children = [
        make_cloche().spawn("run", "-i", "host", "sh", "-c", script, stdin=subprocess.PIPE)
        for _ in range(4)
    ]
    bases = {int(child.stdout.readline().split()[1]) for child in children}
    for child in children:
        child.communicate()
    assert len({base // 65536 for base in bases}) == 4


def test_the_default_profile(anyone):
    status = status_of(anyone)
    assert status["CapEff"] == status["CapBnd"] == DEFAULT_CAPABILITIES
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("0", "2")
    assert int(status["CapInh"], 16) == int(status["CapAmb"], 16) == 0
    assert int(status["SigBlk"], 16) == int(status["SigIgn"], 16) == 0
    assert int(status_of(anyone, "-u", "user")["CapPrm"], 16) == 0


def test_the_restricted_profile(anyone):
    flags = ["--security", "restricted", "-v", f"{anyone.make_folder('w')}:/w"]
    status = status_of(anyone, *flags)
    assert {int(status[key], 16) for key in status if key.startswith("Cap")} == {0}
    assert status["NoNewPrivs"] == "1"
    assert "nosuid,nodev" in anyone.sh("grep ' /w ' /proc/mounts", *flags)


def test_no_variable_or_descriptor_is_inherited(anyone):
    with open(os.devnull) as file:
        fd = os.dup2(file.fileno(), 77)
        options = {"env": {"SECRET": "x"}, "pass_fds": [fd]}
        names = {line.split("=")[0] for line in anyone.out("run", "host", "env", **options).split()}
        fds = anyone.out("run", "host", "sh", "-c", "ls /proc/$$/fd", **options).split()
    os.close(fd)
    assert names == {"PATH", "HOME", "USER", "LOGNAME", "HOSTNAME", "LANG"}
    assert " ".join(fds) == "0 1 2"


def test_no_host_process_or_path_shows(anyone):
    names = anyone.out("run", "host", "ps", "-e", "-o", "comm=").split()
    assert names == ["cloche-init", "cloche-init", "ps"]
    assert str(anyone.folder) not in anyone.sh("cat /proc/self/mountinfo /proc/self/cgroup")


def test_init_is_out_of_reach(anyone, probe):
    attempts = ["trace-init", "trace-worker", "limit-init", "renice-init"]
    assert tries(anyone, probe, *attempts) == ["EPERM"] * 4
    paths = [
        f"read:/proc/{pid}/{name}" for pid in (1, 2) for name in ("fd/1", "fd/2", "exe", "mem")
    ]
    assert set(tries(anyone, probe, *paths)) == {"EACCES"}
    assert anyone.sh("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo alive") == "alive"


def test_inits_program_cannot_be_changed_by_running_it(anyone):
    done = anyone("run", "host", "/proc/self/exe")
    assert b"not by hand" in done.stderr
    script = "import os; os.execv('/bin/grep', ['grep', 'cloche-init', '/proc/self/mountinfo'])"
    assert anyone("run", "host", "python3", "-c", script).stdout == b""


def test_the_filter_is_an_allow_list(anyone, probe):
    assert tries(anyone, probe, "tcp", "route") == ["ok", "ok"]
    refused = [
        "netfilter",
        "netfilter-high",
        "vsock",
        "packet",
        "tiocsti",
        "keyctl",
        "io_uring",
        "bpf",
        "perf",
        "userfaultfd",
        "mount",
    ]
    assert tries(anyone, probe, *refused, "mknod") == ["EPERM"] * 12
    assert tries(anyone, probe, "unlisted") == ["ENOSYS"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the probe's call is of i386")
def test_a_call_of_another_architecture_kills(cloche, probe):
    assert cloche.json("run", *probe, "host", "/probe", "i386")["signal"] == signal.SIGSYS


def test_user_namespaces_are_off_unless_asked_for(anyone, probe):
    assert tries(anyone, probe, "clone3", "unshare") == ["ENOSPC", "EPERM"]
    asked = tries(anyone, probe, "clone3", "unshare", "netfilter", flags=["--nested-userns"])
    assert asked == ["ok", "ok", "EPERM"]


def test_its_kernel_settings_are_its_own(anyone):
    names = ["user/max_user_namespaces", "user/max_cgroup_namespaces"]
    paths = [Path("/proc/sys", name) for name in (*names, "net/ipv4/ip_unprivileged_port_start")]
    before = [path.read_text() for path in paths]
    inside = anyone.sh("cat " + " ".join(map(str, paths))).split()
    assert inside == ["0", "0", "0"]
    assert [path.read_text() for path in paths] == before
    assert "fe80" not in anyone.sh("sleep .1; cat /proc/net/if_inet6")


def test_the_kernels_files_are_masked(anyone, probe):
    assert (
        anyone.sh(
            "cat /proc/keys /proc/kallsyms /proc/cmdline; find /sys/firmware /sys/fs -mindepth 1"
        )
        == ""
    )
    writes = [
        "write:/proc/sys/kernel/hostname",
        "write:/proc/sys/user/max_user_namespaces",
        "write:/sys/x",
        "write:/sys/fs/x",
    ]
    assert set(tries(anyone, probe, *writes)) <= {"EROFS", "EACCES"}
    assert anyone.sh("ls /dev").split() == [
        "fd",
        "full",
        "null",
        "ptmx",
        "pts",
        "random",
        "shm",
        "stderr",
        "stdin",
        "stdout",
        "tty",
        "urandom",
        "zero",
    ]


def test_its_loopback_is_its_own(anyone):
    assert anyone.sh("ls /sys/class/net", "--net", "none") == "lo"
    with socket.create_server(("127.0.0.1", 0)) as outside:
        script = f"""
import socket
assert socket.socket().connect_ex({outside.getsockname()}) != 0
with socket.create_server(("127.0.0.1", 80)):
    socket.create_connection(("localhost", 80))
"""
        assert anyone("run", "host", "python3", "-c", script).returncode == 0


@pytest.mark.parametrize("flags", [[], ["--nested-userns"]])
def test_a_read_only_mount_cannot_be_undone(anyone, probe, flags):
    folder = anyone.make_folder("data")
    flags = [*flags, "-v", f"{folder}:/data:ro"]
    assert tries(anyone, probe, "remount:/data", "write:/data/x", flags=flags) == ["EPERM", "EROFS"]
    undo, write = tries(anyone, probe, "undo-read-only:/data", "write:/data/x", flags=flags)
    assert undo in ("EPERM", "EINVAL")
    assert write != "ok"
    assert not any(folder.iterdir())


def test_debuggers_work_but_cannot_hold_a_process_that_is_exiting(cloche, probe):
    assert tries(cloche, probe, "trace-child", "trace-exit") == ["ok", "EPERM"]


def test_a_nested_namespace_cannot_reach_the_cgroups(anyone, probe):
    assert tries(anyone, probe, "cgroup-namespace", flags=["--nested-userns"]) == ["ENOSPC"]


def test_no_id_can_reach_the_cgroups(many_ids, probe):
    as_another = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
    command = [*as_another, "/probe", "cgroup-namespace"]
    assert many_ids.out("run", *probe, "--nested-userns", "host", *command) == "ENOSPC"


def test_a_sandbox_does_not_spend_roots_quotas(cloche):
    script = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
for _ in range(500):
    os.kill(os.getpid(), signal.SIGRTMIN)
print(flush=True)
sys.stdin.read()
"""
    with cloche.spawn("run", "-i", "host", "python3", "-c", script, stdin=subprocess.PIPE) as child:
        child.stdout.readline()
        with open("/proc/self/status") as status:
            (queued,) = (line.split()[1].split("/")[0] for line in status if "SigQ" in line)
    assert int(queued) < 500
