"""Sandboxes that stay: their states, deadlines and records."""

import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, until


def start_script(cloche, box, script):
    """Returns once the script has printed something."""
    command = cloche.out("shell", "-d", box, script)
    until(lambda: cloche.out("logs", "--command", command, box))
    return command


def test_the_disk_outlasts_a_stop_and_repeating_is_harmless(any_cgroups):
    cloche = any_cgroups
    box = cloche.create("--name", "a")
    cloche.out("shell", "a", "echo 1 >/root/n")
    steps = {"stop": "stopped", "start": "running", "pause": "paused", "resume": "running"}
    for verb, state in [
        *steps.items(),
        ("kill", "stopped"),
        ("drain", "stopped"),
        ("start", "running"),
    ]:
        for _ in range(2):
            assert cloche.json(verb, box[:6])[0]["state"] == state
    assert cloche.out("exec", "a", "cat", "/root/n") == "1"
    assert "by force" in cloche.refusal("rm", "a")
    for _ in range(2):
        assert cloche.json("rm", "-f", "a")[0]["state"] == "removed"
    cloche.assert_clean(seconds=2)


def test_stop_gives_a_real_grace_period_and_then_kills(cloche, box):
    polite = "trap 'sleep .5; echo saved >/root/n; exit 5' TERM; echo up; sleep 99 & wait"
    command = start_script(cloche, box, polite)
    cloche.out("stop", box)
    assert cloche.out("fs", "read", box, "/root/n") == "saved"
    assert cloche.json("attach", box, command)["exit_code"] == 5
    cloche.out("start", box)
    command = start_script(cloche, box, "trap '' TERM; echo up; sleep 99")
    assert cloche.json("stop", "--no-wait", "--grace", "2s", box)[0]["state"] == "stopping"
    (end,) = cloche.json("wait", box)
    assert (end["signal"], end["stopped_by"], end["reason"]) == (9, "uid:0", "stopped")
    assert end["stopped_at"] > end["started_at"]
    assert cloche.json("attach", box, command)["reason"] == "sandbox_stopped"


def test_drain_refuses_new_commands_and_lets_the_rest_finish(cloche):
    box = cloche.out("create", "host", "sleep", "999")
    with cloche.spawn(
        "exec", "-i", box, "sh", "-c", "echo up; cat", stdin=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert cloche.json("drain", "--no-wait", box)[0]["state"] == "draining"
        assert "draining" in cloche.refusal("exec", box, "true")
        assert cloche("wait", "--timeout", "50ms", box).returncode == 124
        assert child.communicate(b"done")[0] == b"done"
    assert cloche.json("wait", box)[0]["reason"] == "drained"


def test_pause_stops_time_and_keeps_memory(any_cgroups):
    cloche, folder = any_cgroups, any_cgroups.make_folder("w")
    box = cloche.create("-v", "./w:/w")
    counting = "n=0; while [ ! -e /w/end ]; do n=$((n + 1)); echo $n >>/w/n; sleep .01; done"
    # The calls around the pause must fit in it, and the pause must outlast it.
    timeout = PATIENCE / 20
    command = cloche.out("shell", "-d", "--timeout", f"{timeout * 1000:.0f}ms", box, counting)
    until((folder / "n").exists)
    cloche.out("pause", box)
    before = (folder / "n").read_text()
    assert "cloche resume" in cloche.refusal("exec", box, "true")
    time.sleep(timeout + 0.1)
    assert (folder / "n").read_text() == before
    cloche.out("resume", box)
    until(lambda: (folder / "n").read_text() != before)
    (folder / "end").touch()
    assert cloche.json("attach", box, command)["reason"] == "exited"
    counts = (folder / "n").read_text().split()
    assert counts == [str(n + 1) for n in range(len(counts))]


def test_twenty_paused_sandboxes_need_no_resume_to_go(any_cgroups, busybox):
    boxes = [any_cgroups.out("create", "-l", "a=b", busybox, "sleep", "99") for _ in range(20)]
    any_cgroups.out("pause", "--label", "a=b")
    any_cgroups.out("resume", *boxes[:10])
    os.kill(any_cgroups.keepers()[boxes[-1]], signal.SIGKILL)
    assert sorted(any_cgroups.out("rm", "-f", "--label", "a=b").split()) == sorted(boxes)
    any_cgroups.assert_clean(seconds=2)


def test_the_request_only_forms(cloche):
    box = cloche.out("create", "--no-wait", "host", "sleep", "99")
    cloche.out("ping", box)
    for verb, state in [
        ("kill", "stopped"),
        ("start", "running"),
        ("stop", "stopped"),
        ("rm", "removed"),
    ]:
        cloche.out(verb, "--no-wait", box)
        until(lambda state=state: cloche.state(box) == state)
    failed = cloche.create("--no-wait", "-u", "mallory")
    assert "mallory" in cloche.json("wait", failed)[0]["message"]
    assert cloche.state(failed) == "failed"


@pytest.mark.parametrize("flag", ["--ttl", "--idle"])
@pytest.mark.parametrize(
    ("action", "state"), [("stop", "stopped"), ("pause", "paused"), ("remove", "removed")]
)
def test_the_keeper_alone_enforces_deadlines(cloche, flag, action, state):
    box = cloche.out(
        "create",
        flag,
        "400ms",
        "--on-expiry",
        action,
        "host",
        "sh",
        "-c",
        "echo 1 >>/root/n; sleep 99",
    )
    status = cloche.home / f"sandboxes/{box}.status"
    until(lambda: json.loads(status.read_text())["state"] not in ("running", "stopping"))
    until(lambda: cloche.state(box) == state)
    assert cloche.json("inspect", box)["reason"] == flag[2:]
    if action == "stop":
        assert cloche.out("fs", "read", box, "/root/n") == "1"


def test_a_waiting_caller_is_activity_and_a_detached_command_is_not(cloche):
    box = cloche.create("--idle", "2s")
    cloche.out("exec", "-d", box, "sleep", "99")
    assert cloche.out("shell", box, "sleep 2.5; echo done") == "done"
    for _ in range(12):
        time.sleep(0.2)
        cloche.out("fs", "stat", box, "/")
    assert cloche.state(box) == "running"
    assert cloche.json("wait", box)[0]["stopped_by"] == "idle"


def test_deadlines_change_while_it_runs(cloche):
    box = cloche.create("--ttl", "1h")
    first = cloche.json("inspect", box)
    assert (
        cloche.json("update", "--extend", "1d", box)["expires_at"][:10] > first["expires_at"][:10]
    )
    assert cloche.json("update", "--ttl", "0", box)["expires_at"] is None
    assert "version" in cloche.refusal(
        "update", "--if-version", first["version"], "--ttl", "1", box
    )
    cloche.out("update", "--idle", "100ms", box)
    assert cloche.json("wait", box)[0]["reason"] == "idle"


@pytest.mark.parametrize(("verb", "starts"), [("pause", 1), ("stop", 2)])
def test_racing_callers_wake_a_sandbox_once(cloche, verb, starts):
    box = cloche.create("--auto-resume")
    cloche.out(verb, box)
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda n: cloche.out("exec", box, "echo", n), range(12))) == [
            str(n) for n in range(12)
        ]
    log = cloche.out("logs", "--source", "system", box)
    assert (log.count("info: started"), log.count("resumed")) == (starts, 2 - starts)


@pytest.mark.parametrize("verbs", [["stop", "start"], ["stop", "start", "kill", "start", "rm -f"]])
def test_fifty_racing_processes_leave_one_true_state(cloche, box, verbs):
    children = [cloche.spawn(*verbs[n % len(verbs)].split(), box) for n in range(50)]
    for child in children:
        said = child.communicate()[1].decode()
        assert child.returncode == 0 or "is remov" in said
    state = cloche.state(box)
    assert state == "removed" if "rm -f" in verbs else state in ("running", "stopped")
    assert (cloche("exec", box, "true").returncode == 0) == (state == "running")
    assert cloche("doctor", "--leaks").returncode == 0


def test_a_killed_keeper_shows_as_crashed_and_the_sandbox_starts_again(anyone):
    box = anyone.out("create", "host", "sleep", "99")
    anyone.out("shell", box, "echo 1 >/root/n")
    os.kill(anyone.keepers()[box], signal.SIGKILL)
    (end,) = anyone.json("wait", box)
    assert (end["state"], end["reason"], end["main"]["state"]) == (
        "crashed",
        "keeper_died",
        "finished",
    )
    assert anyone.json("ps", box)[0]["reason"] == "sandbox_stopped"
    anyone.out("start", box)
    assert anyone.out("exec", box, "cat", "/root/n") == "1"


def test_a_creator_killed_at_any_moment_leaves_the_name_usable(cloche, busybox):
    chance = random.Random(3)
    for _ in range(30):
        with cloche.spawn("create", "--name", "n", "--replace=0", busybox) as child:
            time.sleep(chance.uniform(0, 0.04))
            child.kill()
        assert sum(each["name"] == "n" for each in cloche.json("ls")) <= 1
    box = cloche.create("--name", "n", "--replace", image=busybox)
    # A killed caller's trial sandbox takes a moment to go.
    until(lambda: cloche.out("ls", "-q") == box)
    assert cloche.json("inspect", box)["state"] == "running"


def test_replace_gives_the_old_one_its_grace(cloche):
    folder = cloche.make_folder("w")
    old = cloche.create("--name", "n", "-v", "./w:/w")
    start_script(cloche, old, "trap 'sleep .2; touch /w/bye; exit' TERM; echo up; sleep 99 & wait")
    assert "--replace" in cloche.refusal("create", "--name", "n", "host")
    cloche.refusal("create", "--name", "n", "--replace", "-u", "mallory", "host")
    assert cloche.state(old) == "running"
    assert cloche.create("--name", "n", "--replace=5s") != old
    assert (folder / "bye").exists()
    assert cloche.json("inspect", old)["reason"] == "replaced"


def test_listing_filters_and_pages(cloche, busybox):
    a = cloche.create(
        "-l", "k=1", "-l", "j=x", "--owner", "ann", "--metadata", '[{"n": 1}]', image=busybox
    )
    b = cloche.create("-l", "k=1", image=busybox)
    c = cloche.create("-l", "k=2", "-e", "TOKEN=t", image=busybox)
    cloche.out("stop", b)

    def ids(*flags):
        return cloche.out("ls", "-q", *flags).split()

    assert ids() == ids("--provider", "native") == [c, b, a]
    assert ids("-l", "k=1") == [b, a]
    assert ids("-l", "k=1", "-l", "j=x") == ids("--owner", "ann") == [a]
    assert ids("--state", "stopped") == ids("--state", "stopped", "-l", "k=1") == [b]
    assert ids("--provider", "vm") == []
    page = cloche("ls", "-q", "--limit", "2")
    assert page.stdout.decode().split() + ids("--cursor", page.stderr.split()[-1]) == [c, b, a]
    assert cloche.json("update", "--unlabel", "k", "-l", "j=y", a)["labels"] == {"j": "y"}
    assert (ids("-l", "k=1"), cloche.json("inspect", a)["metadata"]) == ([b], [{"n": 1}])
    cloche.out("rm", "-f", c)
    assert (ids(), ids("--state", "removed")) == ([b, a], [c])
    assert "TOKEN" not in cloche.out("inspect", c)
    cloche.out("gc")
    assert ids("--state", "removed") == []


def test_scripts_a_spec_file_and_an_entrypoint(cloche):
    (cloche.folder / "hello").write_bytes(b"\xef\xbb\xbfecho hello $1 $A $B $PWD\r\n")
    spec = {"image": "host", "env": {"A": "spec", "B": "spec"}, "workdir": "/made/here"}
    (cloche.folder / "spec.json").write_text(json.dumps(spec), encoding="utf-16")
    flags = ["--script", "hello=hello", "--spec", "spec.json", "-e", "B=flag"]
    assert (
        cloche.out("run", *flags, "--entrypoint", "hello", "host", "you")
        == "hello you spec flag /made/here"
    )
    assert cloche.out("exec", cloche.out("create", *flags), "hello") == "hello spec flag /made/here"


def test_a_named_run_is_kept_stopped(cloche):
    assert cloche("run", "--name", "r", "host", "sh", "-c", "echo out; exit 4").returncode == 4
    kept = cloche.json("inspect", "r")
    assert (kept["state"], kept["exit_code"], cloche.out("logs", "r")) == ("stopped", 4, "out")
    cloche.out("run", "--name", "gone", "--rm", "host", "true")
    detached = cloche.out("run", "-d", "host", "echo", "later")
    assert cloche.out("attach", detached, "main") == "later"
    assert cloche.out("ls", "-q").split() == [detached, kept["id"]]
