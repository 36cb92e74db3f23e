"""The vm provider, under emulation."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import children_of, process_status, processes, until
from internet import ECHO_PORT, PRIVATE, SIX, A
from providers import KERNEL_HOME, give_kernel

VM = ["--provider", "vm"]
COUNTER = """
import itertools, json, os, time
notes = open("notes", "a", buffering=1)
scratch = open("scratch", "w+"); os.remove("scratch"); scratch.write("unnamed"); scratch.flush()
for count in itertools.count():
    print(count, file=notes)
    scratch.seek(0)
    print(json.dumps([count, os.urandom(8).hex(), time.time(), scratch.read()]), flush=True)
    time.sleep(0.1)
"""


def ticks(cloche, box, least=1):
    def enough():
        lines = cloche.out("logs", "--command", "main", box).splitlines()
        return len(lines) >= least and [json.loads(line) for line in lines]

    return until(enough)


def counting(cloche, *flags):
    box = cloche.out("create", *VM, *flags, "host", "python3", "-c", COUNTER)
    ticks(cloche, box, 3)
    return box


def qemu_of(cloche, box):
    (stand_in,) = children_of(cloche.keepers()[box])
    lines = processes()
    return next((pid for pid in children_of(stand_in) if "qemu" in lines[pid][0]), None)


def test_it_has_a_kernel_of_its_own_and_qemu_is_in_a_native_sandbox(vm, busybox):
    box = vm.create(*VM, image=busybox)
    release = json.loads((KERNEL_HOME / "vm/kernel/kernel.json").read_text())["release"]
    assert (
        vm.inside(box, "uname -r; mount -t tmpfs none /tmp; hostname") == f"{release}\n{box[:12]}"
    )
    qemu = Path(f"/proc/{qemu_of(vm, box)}")
    status = process_status(qemu.name)
    assert (int(status["CapEff"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert int(status["Uid"].split()[0]) > 65535
    for name in ("user", "mnt", "pid", "net", "ipc"):
        assert os.readlink(qemu / "ns" / name) != os.readlink(f"/proc/self/ns/{name}")
    (stand_in,) = children_of(vm.keepers()[box])
    assert int(status["Seccomp_filters"]) == int(process_status(stand_in)["Seccomp_filters"]) + 1
    assert (
        f"cloche-{box}"
        in (qemu / "cgroup").read_text()
        == Path(f"/proc/{stand_in}/cgroup").read_text()
    )
    assert os.listdir(qemu / "root/etc") == ["resolv.conf"]
    assert not (qemu / "root/var").exists()


def test_emulation_is_warned_of_and_can_be_refused(vm, busybox):
    if {"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()) and os.path.exists(
        "/dev/kvm"
    ):
        vm.setup.append("mount -t tmpfs none /dev; mknod -m 666 /dev/null c 1 3")
    del vm.env["CLOCHE_VM_ACCEL"]
    done = vm("run", *VM, busybox, "true")
    assert done.returncode == 0
    assert b"QEMU does not promise it as a security boundary" in done.stderr
    assert "boots, under emulation" in vm.json("doctor")["checks"][-1]["detail"]
    assert "asks for KVM" in vm.refusal("run", *VM, busybox, "true", env={"CLOCHE_VM_ACCEL": "kvm"})


@pytest.mark.long
def test_setup_from_a_package_that_is_named_and_what_it_refuses(cloche, busybox):
    cloche.env["CLOCHE_VM_ACCEL"] = "emulation"
    assert "cloche vm setup" in cloche.refusal("run", *VM, busybox, "true")
    assert "not an x86 kernel" in cloche.refusal("vm", "setup", "--kernel", "/bin/sh")
    assert "cannot use the package" in cloche.refusal("vm", "setup", "--package", "/bin/sh")
    tree = cloche.make_folder("package")
    script = f"""
        mkdir -p DEBIAN boot lib; cp {KERNEL_HOME}/vm/kernel/vmlinuz boot/vmlinuz-1
        busybox cpio -id <{KERNEL_HOME}/vm/kernel/modules.cpio
        for each in modules/*; do gzip -1 <$each >lib/${{each#*-}}.ko.gz; done; rm -r modules
        printf 'Package: k\\nVersion: 1\\nArchitecture: all\\n' >DEBIAN/control
        dpkg-deb -z1 -b . ../k.deb; rm lib/fuse.ko.gz"""
    subprocess.run(["sh", "-ec", script], cwd=tree, check=True, capture_output=True)
    assert "virtio_console" in cloche.json("vm setup", "--package", "k.deb")["modules"]
    line = cloche.refusal(
        "vm", "setup", "--kernel", tree / "boot/vmlinuz-1", "--modules", tree / "lib"
    )
    assert "the kernel lacks fuse" in line
    box = cloche.create(*VM, image=busybox)
    assert cloche.json("inspect", box)["vm"]["started_from"] == "template"


def test_a_damaged_template_is_dropped(vm, busybox):
    vm.out("run", *VM, busybox, "true")
    templates = (vm.home / "vm/kernel/templates").iterdir()
    used = max(templates, key=lambda path: path.stat().st_mtime_ns)
    spare = used.rename(vm.folder / "template")
    with spare.open("rb") as whole:
        used.write_bytes(whole.read(1 << 20))
    assert "cut short" in vm.refusal("run", *VM, busybox, "true")
    assert not used.exists()
    spare.rename(used)


def test_limits_and_the_causes_of_failure(vm):
    box = vm.create(
        *VM, "--memory", "64m", "--pids", "8", "--shm", "1m", "--disk", "16m", "--cpus", "1"
    )

    def result(*argv):
        return vm.json("exec", box, *argv)

    hog = result("dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1")
    assert (hog["reason"], hog["exit_code"]) == ("out_of_memory", 137)
    assert "limit 64 MiB" in hog["message"]
    cases = {
        "for i in 1 2 3 4 5 6 7 8 9; do sleep 1 & done; wait": "limit 8 processes",
        "head -c 2M /dev/zero >/dev/shm/big": "/dev/shm is full",
        "head -c 32M /dev/zero >big": "raise --disk",
    }
    for script, note in cases.items():
        assert note in " ".join(each["message"] for each in result("sh", "-c", script)["notes"])
        until(lambda: vm.json("metrics", box)["processes"] == 0)
    assert vm.out("exec", box, "nproc") == "1"
    reasons = [result(*argv)["reason"] for argv in (["absent"], ["/etc"], ["sh", "-c", "kill $$"])]
    assert reasons == ["not_found", "not_executable", "signaled"]
    assert (
        vm.out("exec", "-t", "--ulimit", "nofile=77", box, "sh", "-c", "test -t 0 && ulimit -n")
        == "77"
    )


def test_the_restricted_profile_holds_in_the_guest(vm, busybox):
    box = vm.create(*VM, "--security", "restricted", "-u", "1000", image=busybox)
    said = vm.inside(
        box, "touch own; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls /dev/vport* || :"
    )
    assert said.split() == ["CapBnd:", "0" * 16, "NoNewPrivs:", "1"]
    assert vm("exec", "-u", "0", box, "mount", "-t", "tmpfs", "none", "/tmp").returncode != 0
    assert vm("exec", box, "touch", "/bin/planted").returncode != 0


def test_an_image_with_volumes_binds_and_a_workspace(many_ids, shared, debian):
    vm = give_kernel(many_ids, shared)
    shown, project = vm.make_folder("shown"), vm.make_folder("project")
    (shown / "file").write_text("from the host")
    mounts = ["-v", "data:/data", "-v", f"{shown}:/ro:ro", "-v", f"{shown}:/rw", "--tmpfs", "/t"]
    box = vm.create(*VM, *mounts, "--workspace", project, image=debian)
    script = "cat /ro/file; echo kept >/data/a; echo back >/rw/b; echo new >c; stat -f -c ' %T' /t"
    assert vm.inside(box, script) == "from the host tmpfs"
    (shown / "file").write_text("changed")
    assert vm.inside(box, "cat /ro/file") == "changed"
    # Root there can undo the guest's own flags, and not the host's.
    assert vm("exec", box, "sh", "-c", "umount /ro && touch /ro/planted").stderr.endswith(
        b"Read-only file system\n"
    )
    assert vm("exec", box, "chmod", "4755", "/rw/b").returncode != 0
    assert (shown / "b").read_text() == "back\n"
    assert vm.sh("cat /data/a", "-v", "data:/data") == "kept"
    assert (vm.out("diff", box), list(project.iterdir())) == ("A c", [])
    vm.out("stop", box)
    assert vm.out("fs", "read", box, "c") == "new"


def test_the_guest_s_files_behave(vm):
    script = """
import fcntl, mmap, os, socket, sqlite3
os.makedirs("d/e"); open("d/e/f", "w").write("x" * 5000)
os.link("d/e/f", "g"); os.symlink("g", "h")
with open("h", "r+b") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    with mmap.mmap(file.fileno(), 0) as view:
        view[:2] = b"yz"
os.rename("d", "moved"); os.truncate("g", 3); os.setxattr("g", "user.a", b"b")
assert open("moved/e/f").read() == "yzx" and os.path.samefile("g", "moved/e/f")
assert os.getxattr("moved/e/f", "user.a") == b"b"
os.mkfifo("pipe"); socket.socket(socket.AF_UNIX).bind("socket")
for n in range(700): open(f"moved/{n}", "w")
assert len(os.listdir("moved")) == 701
db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal"); db.execute("create table t(x)")
os.chmod("g", 0o600); os.setuid(70000)
assert not os.access("g", os.R_OK) and os.fstat(os.open("/tmp/x", os.O_CREAT)).st_uid == 65534
print("done")"""
    assert vm.python(script, *VM) == "done"


def test_the_gateway_s_policy_secrets_and_ports(vm, internet):
    internet.admit(vm).env["TOK"] = "real value"
    box = vm.create(*VM, "--secret", "TOK@a.test", "--deny", "no.test", "-p", "0:53/udp")
    script = 'curl -sS -o /dev/null -H "Authorization: Bearer $TOK" https://a.test; echo $TOK'
    assert vm.inside(box, script).startswith("cloche_secret_")
    for host in ("no.test", PRIVATE):
        result = vm.json("exec", box, "curl", "-sS", f"http://{host}")
        assert result["exit_code"] != 0
        assert host in result["notes"][0]["message"]
    script = f"""
import socket
for family, host in ((socket.AF_INET, "{A}"), (socket.AF_INET6, "{SIX}")):
    out = socket.socket(family, socket.SOCK_DGRAM)
    out.sendto(b"udp", (host, {ECHO_PORT})); out.recv(9)
server = socket.socket(type=socket.SOCK_DGRAM); server.bind(("127.0.0.1", 53)); print(flush=True)
server.sendto(*server.recvfrom(99))"""
    with (
        vm.spawn("exec", box, "python3", "-c", script) as echo,
        socket.socket(type=socket.SOCK_DGRAM) as peer,
    ):
        assert echo.stdout.readline()
        peer.settimeout(30)
        peer.sendto(b"inward", ("127.0.0.1", vm.json("inspect", box)["ports"][0]["host_port"]))
        assert peer.recv(99) == b"inward"
    # A fork's processes have read their parent's CA.
    fork = vm.out("fork", box)
    assert vm.out("fs", "read", fork, "/.cloche/ca.crt") == vm.out(
        "fs", "read", box, "/.cloche/ca.crt"
    )
    vm.inside(fork, 'curl -sS -H "Authorization: Bearer $TOK" https://a.test')
    assert internet.web.tokens() == ["Bearer real value"] * 2


def test_a_counter_carries_on_in_three_forks(vm):
    parent = counting(vm)
    vm.out("pause", parent)
    last = ticks(vm, parent)[-1][0]
    time.sleep(2)  # so that a clock that had stood still would show
    before = time.time()
    forks = vm.json("fork", "-n", "3", parent)
    assert [fork["memory"] for fork in forks] == [True] * 3
    numbers = []
    for fork in (each["id"] for each in forks):
        first, second, third = ticks(vm, fork, 3)[:3]
        assert (first[0], second[0], second[3]) == (last + 1, last + 2, "unnamed")
        assert before < second[2] < time.time()
        numbers += [second[1], third[1]]
        vm.inside(fork, f"test ! -e mine; echo {fork} >mine")
        notes = vm.out("fs", "read", fork, "notes").split()
        assert notes == [str(count) for count in range(len(notes))]
        assert vm.inside(fork, "hostname; cat /etc/hostname").split() == [fork[:12]] * 2
        assert vm.json("inspect", fork)["main"]["state"] == "running"
        assert len(vm.json("ps", fork)) == 3
    assert len(set(numbers)) == 6
    vm.out("resume", parent)
    assert vm("fs", "exists", parent, "mine").returncode == 1
    assert len(vm.out("fs", "read", parent, "notes").split()) < len(notes)


def test_a_pause_can_free_the_ram(vm):
    box = counting(vm)
    with vm.spawn("exec", "-i", box, "cat", stdin=subprocess.PIPE) as cat:
        until(lambda: len(vm.json("ps", box)) == 2)
        vm.out("pause", "--save", box)
        assert (qemu_of(vm, box), vm.json("inspect", box)["vm"]["saved"]) == (None, True)
        assert vm.json("metrics", box)["memory_used_bytes"] < 16 << 20
        vm.out("snapshot", "create", box, "asleep")
        count = len(ticks(vm, box))
        vm.out("resume", box)
        assert cat.communicate(b"still here")[0] == b"still here"
    assert [tick[0] for tick in ticks(vm, box, count + 2)][: count + 2] == list(range(count + 2))
    assert not (vm.home / "sandboxes" / box / "memory").exists()
    vm.out("pause", "--save", box)
    vm.out("kill", box)
    until(lambda: not (vm.home / "sandboxes" / box / "memory").exists())
    assert ticks(vm, vm.create(image="snapshot:asleep"))[0][0] == count


def test_a_snapshot_keeps_processes_and_says_when_it_does_not(vm):
    shown = vm.make_folder("shown")
    bind = ["-v", f"{shown}:/shown"]
    box = vm.create(*VM, *bind, "--pids", "99")
    vm.out("exec", "-d", box, "sleep", "12345")
    saved = vm.json("snapshot create", box, "warm")
    assert saved["memory"]
    assert "/shown are shared, and not saved" in saved["warnings"][0]

    def sleeps(*words):
        return vm(*words, "sh", "-c", "cat /proc/[0-9]*/comm | grep -q sleep").returncode == 0

    assert sleeps("run", *bind, "snapshot:warm")
    assert not sleeps("run", "--disk-only", "snapshot:warm")
    assert "other mounts, at /shown" in vm.refusal("run", "snapshot:warm", "true")
    assert "--pids: the snapshot's memory" in vm.refusal(
        "run", *bind, "--pids", "5", "snapshot:warm", "true"
    )
    assert (
        b"only the snapshot's disk"
        in vm("run", "--provider", "native", "snapshot:warm", "true").stderr
    )
    assert b"not its memory" in vm("snapshot", "export", "warm", "warm.tar").stderr
    assert not vm.json("snapshot create", "--disk-only", box, "cold")["memory"]
    assert vm.json("inspect", vm.create(image="snapshot:cold"))["provider"] == "vm"

    vm.inside(box, "pkill sleep; touch later")
    assert vm.json("rollback", box, "warm")["memory"]
    assert sleeps("exec", box)
    assert vm("fs", "exists", box, "later").returncode == 1
    vm.out("kill", box)
    assert "has none" in vm.refusal("snapshot", "create", "--memory", box, "no")
    assert b"only its disk" in vm("snapshot", "create", box, "stopped").stderr
    vm.out("start", box)
    assert not sleeps("exec", box)


@pytest.mark.long
def test_a_removed_file_that_is_too_large_to_save_is_said(vm, busybox):
    box = vm.create(*VM, image=busybox)
    command = vm.out(
        "exec", "-d", box, "sh", "-c", "exec 3>big; truncate -s 1000G big; rm big; echo; sleep 999"
    )
    until(lambda: vm("logs", box).stdout)
    assert "removed but still open" in vm.refusal("fork", box)
    assert not (vm.home / "sandboxes" / box / "memory").exists()
    vm.out("signal", box, command, "KILL")
    vm("attach", box, command)
    vm.out("snapshot", "create", box, "now")


def test_a_boot_that_is_cancelled_leaves_no_template(vm, busybox):
    templates = vm.home / "vm/kernel/templates"
    before = set(templates.iterdir())
    with vm.spawn("run", *VM, "--memory", "700m", busybox, "true") as run:
        until(
            lambda: [
                pid
                for pid in vm.keepers().values()
                for child in children_of(pid)
                if children_of(child)
            ]
        )
        run.kill()
    until(lambda: not vm.keepers())
    vm.out("ls")
    assert set(templates.iterdir()) == before


@pytest.mark.long
def test_a_boot_that_hangs_is_started_again(vm, busybox):
    box = vm.out("create", "--no-wait", *VM, "--memory", "600m", busybox)
    until(lambda: children_of(vm.keepers()[box]))
    hung = until(lambda: qemu_of(vm, box))
    time.sleep(0.5)
    os.kill(hung, signal.SIGSTOP)
    until(lambda: vm.json("inspect", box)["state"] != "creating", seconds=120)
    assert vm.out("exec", box, "echo", "up") == "up"
    assert qemu_of(vm, box) != hung


@pytest.mark.parametrize("end", ["panic", "qemu", "keeper"])
def test_a_machine_that_dies_says_why_and_leaves_nothing(vm, busybox, end):
    box = vm.create(*VM, image=busybox)
    qemu = qemu_of(vm, box)
    if end == "panic":
        vm("exec", box, "sh", "-c", "echo c >/proc/sysrq-trigger")
    else:
        os.kill(qemu if end == "qemu" else vm.keepers()[box], signal.SIGKILL)
    (ended,) = vm.json("wait", box)
    said = {"panic": "Kernel panic", "qemu": "QEMU was killed", "keeper": "keeper was killed"}[end]
    assert (ended["state"], said in ended["message"]) == ("crashed", True)
    until(lambda: qemu not in processes())


def test_a_guest_that_does_not_help_is_paused_and_killed_anyway(vm, busybox):
    box = vm.create(*VM, image=busybox)
    os.kill(qemu_of(vm, box), signal.SIGSTOP)
    vm.out("pause", box)
    assert vm.state(box) == "paused"
    vm.out("kill", box)
