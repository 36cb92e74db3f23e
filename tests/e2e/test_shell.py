"""The shell provider: what the conformance suite cannot ask of every provider."""

import contextlib
import os
import signal
import subprocess

import pytest
from harness import own_seconds, processes, until
from providers import make_place

WORDS = [
    "",
    "a b",
    "it's",
    '"; touch pwned #',
    "$(touch pwned)",
    "`id`",
    "-n",
    "*",
    "\\n\n\n",
    "é\x1e\udcff",
]


@pytest.fixture(params=["shell by ssh", "shell into busybox"])
def place(request, cloche):
    return make_place(request.param, cloche, request)


@pytest.fixture
def machine(cloche, busybox):
    """Flags that lead to a native sandbox called machine, which plays the remote one."""
    cloche.create("--name", "machine", image=busybox)
    inspect = f"{cloche.program} inspect --json machine"
    stopped = """echo "$said" | grep -q '"state": *"running' || echo Stopped"""
    status = f"said=$({inspect}) || exit 4; {stopped}"
    return ["--via", f"{cloche.program} exec -i machine", "--via-status", status]


def transports():
    return [
        pid
        for pid, line in processes().items()
        if line[:1] == ["ssh"] and on_our_network(pid) and os.getsid(pid) != os.getsid(0)
    ]


def on_our_network(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net") == os.readlink("/proc/self/ns/net")


def test_no_text_is_parsed_as_shell(place, cloche):
    box = place.create()
    words = [os.fsencode(word) for word in WORDS]
    assert cloche("exec", box, "printf", "%s\\0", *words).stdout.split(b"\0")[:-1] == words
    variables = [part for n, word in enumerate(words) for part in ("-e", b"V%d=%s" % (n, word))]
    listed = cloche(
        "exec", *variables, "-e", "odd.name=1", box, "cat", "/proc/self/environ"
    ).stdout.split(b"\0")
    assert {b"odd.name=1", *variables[1::2]} <= set(listed)
    assert not any(each.startswith(b"CLOCHE_SCRIPT") for each in listed)
    cloche.out("fs", "mkdir", box, WORDS[3])
    assert cloche.out("exec", "-w", WORDS[3], box, "pwd") == f"{place.root}/{WORDS[3]}"
    # What a command leaves of its stdin is not read by any shell either.
    cloche.out("exec", "-i", box, "true", input=b"touch pwned\n" * 9999)
    assert cloche.json("fs find", box, "pwned") == []


def test_no_variable_is_worked_out_where_sh_is_bash(cloche):
    box = cloche.create()
    cloche.inside(box, "ln -sf bash /usr/bin/sh")
    box = cloche.out("create", "--via", f"{cloche.program} exec -i {box}")
    values = dict.fromkeys(("OPTIND", "RANDOM", "_ccount", "X"), "a[$(touch pwned)]") | {
        "UID": "7",
        "SECONDS": "X",
    }
    flags = [f"--env={name}={value}" for name, value in values.items()]
    assert cloche.out("exec", *flags, box, "printenv", *values).split("\n") == list(values.values())
    cloche.out("fs", "write", box, "a\nb", input=b"")
    assert [each["name"] for each in cloche.json("fs ls", box)] == ["a\nb"]


def test_a_machine_that_stalls_is_stopped_anyway(cloche, machine):
    box = cloche.out("create", *machine, "--via-stop", "touch stopped")
    cloche.inside(box, 'mkfifo "$CLOCHE_FOLDER/stalls.pid"')
    assert cloche.json("kill", box)[0]["state"] == "stopped"
    assert (cloche.folder / "stopped").exists()


def test_binary_data_and_both_streams_are_exact(place, cloche):
    data = os.urandom(3 << 20) + b"\x1e"
    done = cloche(
        "exec", "-i", place.create(), "sh", "-c", "cat; printf 'no newline' >&2", input=data
    )
    assert (done.stdout == data, done.stderr) == (True, b"no newline")


def test_the_causes_of_failure(place, cloche):
    box = place.create()
    cloche.out("fs", "write", box, "plain", input=b"")
    cases = {
        "not_found": [box, "absent"],
        "not_executable": [box, "./plain"],
        "bad_cwd": ["-w", "/absent", box, "true"],
    }
    assert {reason: cloche.json("exec", *words)["reason"] for reason, words in cases.items()} == {
        r: r for r in cases
    }
    result = cloche.json("exec", box, "sh", "-c", "echo mine >&2; exit 255")
    assert (result["reason"], result["exit_code"], result["stderr"]) == ("exited", 255, "mine\n")


def test_a_context_keeps_its_state(place, cloche):
    box = place.create()
    cloche.out("shell", "--context", "a", box, "x=1; cd /")
    assert cloche.out("shell", "--context", "a", box, 'echo "$x $PWD"') == "1 /"


def test_descendants_end_with_a_timeout_and_all_else_with_the_sandbox(place, cloche):
    times = escaped, bare, main, stubborn = [own_seconds(whole) for whole in range(601, 605)]

    def sleeping():
        lines = processes().values()
        return {each for each in times if ["/bin/sleep", each] in lines}

    box = place.create(main=["env", "-i", "/bin/sleep", main])
    script = f"setsid /bin/sleep {escaped} & env -i /bin/sleep {bare}"
    cloche.json("exec", "--timeout", "1s", box, "sh", "-c", script)
    cloche.inside(box, f"trap '' TERM; setsid /bin/sleep {stubborn} >/dev/null 2>&1 &")
    until(lambda: sleeping() == {main, stubborn})
    cloche.out("stop", "--grace", "300ms", box)
    assert sleeping() == set()
    cloche.out("start", box)
    assert cloche.inside(box, "ls -d /tmp/cloche-*") == cloche.inside(box, "echo $CLOCHE_FOLDER")
    until(sleeping)
    os.kill(cloche.keepers()[box], signal.SIGKILL)
    until(lambda: not sleeping())


def test_file_calls_stay_in_the_root(place, cloche):
    box = place.create()
    cloche.inside(box, 'ln -s /etc out; ln -s "$PWD/inner" in; mkdir inner; mkfifo pipe')
    for words in (
        ["read", box, "/etc/passwd"],
        ["ls", box, "out"],
        ["ls", box, ".."],
        ["mv", box, "inner", "/tmp"],
    ):
        assert "outside the root" in cloche.refusal("fs", *words)
    assert "outside the sandbox's" in cloche.refusal("fs", "ls", "--root", "/etc", box)
    assert "no symlink" in cloche.refusal("fs", "ls", "--root", f"{place.root}/out", box)
    assert "not a regular file" in cloche.refusal("fs", "read", box, "pipe")
    cloche.out("fs", "write", box, "in/file", input=b"x")
    cloche.out("fs", "chmod", "-r", box, "700", ".")
    cloche.out("fs", "rm", "-r", box, "out")
    assert cloche.inside(box, "cat inner/file; stat -c ' %a' /etc") == "x 755"


def test_a_write_that_is_abandoned_leaves_the_old_file(place, cloche):
    box = place.create()
    cloche.out("fs", "write", box, "file", input=b"old")
    with cloche.spawn("fs", "write", box, "file", stdin=subprocess.PIPE) as writer:
        writer.stdin.write(bytes(5 << 20))
        until(lambda: len(cloche.json("fs ls", box)) == 2)
        writer.kill()
    until(lambda: len(cloche.json("fs ls", box)) == 1)
    assert cloche.out("fs", "read", box, "file") == "old"


def test_a_project_maps_to_its_base_name(cloche, machine):
    project = cloche.make_folder("my app")
    box = cloche.out("create", *machine, "--project", "my app/.")
    cloche.out("fs", "write", box, project / "src/a.py", input=b"x")
    assert (
        cloche.out("exec", box, "find", "/workspace", "-type", "f") == "/workspace/my app/src/a.py"
    )
    assert cloche.out("exec", box, "pwd") == "/workspace/my app"
    assert cloche.out("exec", "-w", project / "src", box, "pwd") == "/workspace/my app/src"


def test_a_guest_command_and_a_transport_fail_differently(cloche, sshd):
    root = cloche.make_folder("root")
    (root / "private").touch(0o600)
    box = cloche.out("create", "--via", sshd.via("tester"), "--via-root", root)
    kind, message = cloche.failure("file.chown", sandbox=box, path="private", owner="absent")
    assert (kind, "status 1" in message, "invalid user" in message) == (
        "guest_command_failed",
        True,
        True,
    )
    assert cloche.failure("file.read", sandbox=box, path="private")[0] == "denied"
    assert (
        cloche.failure("file.write", sandbox=box, path="new", content="x" * 999999)[0] == "denied"
    )
    assert cloche.json("fs stat", box, "private")["read_only"]
    assert "--via-root" in cloche.refusal(
        "create", "--via", sshd.via("tester"), "--via-root", root / "no"
    )
    with cloche.spawn("exec", box, "sh", "-c", "echo; sleep 600") as running:
        running.stdout.readline()
        sshd.stop()
        assert (running.wait(), b"the transport failed" in running.stderr.read()) == (125, True)
    assert cloche.json("ps", box)[-1]["reason"] == "transport_failed"
    for operation, args in (("command.exec", {"argv": ["true"]}), ("file.stat", {"path": "."})):
        kind, message = cloche.failure(operation, sandbox=box, **args)
        assert (kind, "status 255" in message, "Connection refused" in message) == (
            "transport_failed",
            True,
            True,
        )
    assert "may still run there" in cloche.json("stop", box)[0]["message"]


def test_transports_that_cannot_work_are_explained(cloche, box):
    assert "pass stdin on" in cloche.refusal("create", "--via", f"{cloche.program} exec {box}")
    assert "drop -t" in cloche.refusal("create", "--via", f"{cloche.program} exec -it {box}")
    assert "not found" in cloche.refusal("run", "--via", "no-such-program", "true")
    assert "--via 'ssh HOST'" in cloche.refusal("create", "--provider", "shell")
    assert (
        cloche.out("run", "--via", f"2>&1 {cloche.program} exec -i {box}", "echo", "-n", "merged")
        == "merged"
    )


def test_the_main_process_outlives_its_transport_and_its_log_has_no_gap(cloche, sshd):
    script = "i=0; until [ -e enough ]; do echo $((i += 1)); echo e$i >&2; sleep 0.02; done; exit 7"
    box = cloche.out(
        "create", "--via", sshd.via(), "--via-root", cloche.folder / "root", "sh", "-c", script
    )

    def lines(source):
        return cloche.out("logs", "--source", source, box).split()

    for _ in range(2):
        count = len(lines("stdout"))
        until(lambda count=count: len(lines("stdout")) > count + 5)
        (follower,) = transports()
        os.kill(follower, signal.SIGKILL)
    cloche.out("fs", "write", box, "enough", input=b"")
    assert cloche("attach", box, "main").returncode == 7
    expected = [str(n + 1) for n in range(len(lines("stdout")))]
    assert (lines("stdout"), lines("stderr")) == (expected, [f"e{n}" for n in expected])


def test_a_machine_that_is_stopped_or_deleted_from_outside(cloche, machine):
    box = cloche.out("create", *machine)
    cloche.out("stop", "machine")
    assert cloche.json("ls", "--state", "running") == []
    assert cloche.json("inspect", box)["reason"] == "stopped_outside"
    assert "stopped from outside" in cloche.refusal("exec", box, "true")
    assert "give --via-start" in cloche.refusal("start", box)
    cloche.out("start", "machine")
    cloche.out("start", box)
    cloche.out("rm", "-f", "machine")
    now = cloche.json("inspect", box)
    assert (now["state"], now["reason"]) == ("crashed", "missing")
    assert cloche.out("ls").endswith("exec -i machine (shell, missing)")
    assert "the machine is missing" in cloche.refusal("start", box)


def test_its_commands_start_and_stop_the_machine_and_auto_resume_does(cloche, machine):
    cloche.out("stop", "machine")
    own = ["--via-start", f"echo $CLOCHE_SANDBOX >>starts; {cloche.program} start machine"]
    box = cloche.out(
        "create", *machine, *own, "--via-stop", f"{cloche.program} stop machine", "--auto-resume"
    )
    cloche.out("fs", "write", box, "file", input=b"kept")
    cloche.out("kill", "machine")
    assert cloche.out("fs", "read", box, "file") == "kept"
    assert (cloche.folder / "starts").read_text().split() == [box] * 2
    cloche.out("stop", box)
    assert cloche.state("machine") == "stopped"
    assert "status 9: no luck" in cloche.refusal(
        "create", *machine, "--via-start", "echo no luck; exit 9"
    )
