"""Limits, and what a command is told when it meets one."""

import os
import signal

import pytest
from harness import children_of, cover, own_seconds, processes, until

# Bounded, in case the limit were missing.
HOG = "x = b'x' * (200 << 20)"
FORKS = """
import os, time
for count in range(200):
    try:
        if os.fork() == 0:
            time.sleep(60)
    except BlockingIOError:
        raise SystemExit(print(count) or 1)
"""


def kinds(result):
    return [note["kind"] for note in result["notes"]]


def test_out_of_memory_names_the_limit_and_the_peak(any_cgroups):
    result = any_cgroups.json("run", "--memory", "64m", "host", "python3", "-c", HOG)
    assert (result["reason"], result["exit_code"], result["signal"]) == ("out_of_memory", 137, 9)
    assert kinds(result) == ["out_of_memory"]
    done = any_cgroups("run", "--memory", "64", "host", "python3", "-c", HOG)
    (line,) = done.stderr.decode().splitlines()
    assert line.startswith("cloche: out of memory: limit 64 MiB, peak 64 MiB")
    assert any_cgroups("run", "--memory", "300m", "host", "python3", "-c", HOG).returncode == 0


def test_a_childs_death_by_memory_is_a_note(cloche):
    script = f'python3 -c "{HOG}"; echo carried on'
    result = cloche.json("run", "--memory", "64m", "host", "sh", "-c", script)
    assert (result["reason"], result["stdout"]) == ("exited", "carried on\n")
    assert kinds(result) == ["out_of_memory"]


def test_init_outlives_memory_that_no_process_holds(any_cgroups, busybox):
    fill = ["dd", "if=/dev/zero", "of=/dev/shm/x", "bs=64k", "count=2000"]
    result = any_cgroups.json("run", "--memory", "16m", "--shm", "200m", busybox, *fill)
    assert result["reason"] == "out_of_memory"


def test_the_process_limit_is_exact_and_explained(any_cgroups):
    result = any_cgroups.json("run", "--pids", "20", "host", "python3", "-c", FORKS)
    assert (result["stdout"], kinds(result)) == ("19\n", ["process_limit"])
    assert "limit 20" in result["notes"][0]["message"]


def test_a_fork_bomb_ends_at_its_timeout(any_cgroups):
    assert (
        any_cgroups.json("run", "--pids", "50", "host", "python3", "-c", FORKS)["stdout"] == "49\n"
    )
    bomb = f"""
import os, time
end = time.time() + 20
if os.fork():
    time.sleep({own_seconds(30)})
while time.time() < end:
    try:
        os.fork() and os.fork() and os._exit(0)
    except OSError:
        pass
"""
    result = any_cgroups.json(
        "run", "--pids", "50", "--timeout", "2s", "host", "python3", "-c", bomb
    )
    assert (result["reason"], kinds(result)) == ("timeout", ["process_limit"])
    assert not any(bomb in line for line in processes().values())


def test_the_defaults_are_in_force(cloche):
    script = FORKS.replace("200", "1100")
    assert cloche.json("run", "host", "python3", "-S", "-c", script)["stdout"] == "1023\n"
    hog = "x = b'x' * (2200 << 20)"
    assert "limit 2 GiB" in cloche.json("run", "host", "python3", "-c", hog)["message"]


def test_cpus_sets_nproc_and_a_quota(any_cgroups):
    assert any_cgroups.sh("nproc", "--cpus", "1") == "1"
    assert any_cgroups.sh("nproc") == str(len(os.sched_getaffinity(0)))
    spin = "import time\nwhile time.process_time() < .2: pass"
    # A quota can only make it slower, however busy the machine is.
    assert (
        any_cgroups.json("run", "--cpus", "0.2", "host", "python3", "-c", spin)["duration_ms"] > 700
    )


def test_shm_has_its_size_and_says_when_it_is_full(anyone):
    assert anyone.sh("head -c 256M /dev/zero >/dev/shm/x; stat -c %s /dev/shm/x") == str(256 << 20)
    result = anyone.json(
        "run", "--shm", "1", "host", "sh", "-c", "head -c 2M /dev/zero >/dev/shm/x"
    )
    assert kinds(result) == ["disk_full"]
    assert "limit 1 MiB" in result["notes"][0]["message"]


def test_all_sixteen_ulimits(anyone):
    limits = {
        "as": 1 << 32, "core": 4096, "cpu": 99, "data": 1 << 31, "fsize": 1 << 20, "locks": 98,
        "memlock": 8192, "msgqueue": 9700, "nice": 0, "nofile": 96, "nproc": 950, "rss": 1 << 30,
        "rtprio": 0, "rttime": 9400, "sigpending": 93, "stack": 1 << 22,
    }  # fmt: skip
    flags = [f"--ulimit={name}={hard // 2}:{hard}" for name, hard in limits.items()]
    rows = anyone.out("run", *flags, "host", "prlimit", "--noheadings", "-o", "RESOURCE,SOFT,HARD")
    seen = {
        name.lower(): (int(soft), int(hard))
        for name, soft, hard in map(str.split, rows.splitlines())
    }
    assert seen == {name: (hard // 2, hard) for name, hard in limits.items()}


def test_a_ulimit_that_cannot_be_had_is_refused(anyone):
    assert "hard limit" in anyone.refusal("run", "--ulimit", "nofile=unlimited", "host", "true")


def test_a_ulimit_that_kills_is_named(cloche):
    result = cloche.json("run", "--ulimit", "fsize=10", "host", "truncate", "-s", "11", "x")
    assert (result["reason"], result["signal"]) == ("signaled", signal.SIGXFSZ)
    assert "--ulimit fsize" in result["message"]


def test_a_timeout_kills_every_descendant_and_keeps_the_output(anyone):
    long = own_seconds(500)
    script = f"echo A; echo B >&2; sleep {long} & setsid sleep {long} & wait"
    result = anyone.json("run", "--timeout", "2s", "host", "sh", "-c", script)
    assert (result["reason"], result["exit_code"]) == ("timeout", 124)
    assert (result["stdout"], result["stderr"]) == ("A\n", "B\n")
    assert not any(line[1:] == [long] for line in processes().values())


@pytest.mark.parametrize("trick", ["while :; do kill -STOP $PPID; done", "exec /probe jam-stdout"])
def test_a_timeout_cannot_be_evaded(cloche, probe, trick):
    result = cloche.json("run", *probe, "--timeout", "300ms", "host", "sh", "-c", trick)
    assert result["reason"] == "timeout"


def test_a_timeout_needs_no_help_from_init(cloche):
    with cloche.spawn("run", "--timeout", "2s", "host", "sh", "-c", "echo; exec sleep 99") as child:
        child.stdout.readline()
        (init,) = children_of(*cloche.keepers().values())
        for pid in (init, *children_of(init)):
            os.kill(pid, signal.SIGSTOP)
        assert until(child.poll) == 124


@pytest.mark.parametrize("flag", ["--memory=64m", "--pids=9", "--cpus=1"])
def test_without_a_cgroup_an_asked_limit_is_an_error(make_cloche, flag):
    line = make_cloche("user without cgroups").refusal("run", flag, "host", "true")
    assert "no delegated cgroup" in line
    assert "delegate" in line.split(";")[-1].lower()


def test_without_a_cgroup_a_default_limit_is_a_warning(make_cloche):
    done = make_cloche("user without cgroups")("run", "host", "bash", "-c", "ulimit -Hu")
    assert (done.returncode, done.stdout) == (0, b"1024\n")
    assert done.stderr.startswith(b"cloche: warning: running without the default memory limit")


def test_a_missing_uidmap_is_named(make_cloche):
    user = make_cloche("user")
    user.setup.append(cover("/usr/bin/newuidmap", "", user.folder))
    assert "uidmap package" in user.refusal("run", "host", "true")
    assert user.out("run", "host", "id", "-u", env={"CLOCHE_IDS": "single"}) == "0"


def test_socket_buffers_count_against_the_memory_limit(cloche):
    script = """
import socket
server, kept, queued = socket.create_server(("127.0.0.1", 0)), [], 0
for _ in range(60):
    kept += [socket.create_connection(server.getsockname()), server.accept()]
    kept[-2].setblocking(False)
    try:
        while True:
            queued += kept[-2].send(bytes(65536))
    except BlockingIOError:
        pass
print(queued >> 20)
"""
    result = cloche.json("run", "--memory", "24m", "host", "python3", "-c", script)
    assert result["reason"] == "out_of_memory" or int(result["stdout"]) < 48
