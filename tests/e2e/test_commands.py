"""Commands in a sandbox that stays, with their logs and its metrics."""

import json
import subprocess

import pytest
from harness import own_seconds, processes, until


def running(cloche, box):
    return cloche.out("exec", box, "ps", "-e", "-o", "args=")


def test_bytes_are_the_same_collected_streamed_and_from_the_log(anyone):
    box, script, expected = anyone.create(), r"printf '\nx\r\n\n\ny\377'", b"\nx\r\n\n\ny\xff"
    assert anyone("shell", box, script).stdout == expected
    (command,) = anyone.json("ps", box)
    anyone.out("stop", box)
    assert anyone("logs", box).stdout == anyone("attach", box, command["id"]).stdout == expected
    assert anyone("attach", "--from", "6", box, command["id"]).stdout == b"y\xff"
    assert "past the end" in anyone.refusal("attach", "--from", "9", box, command["id"])


def test_each_command_has_its_own_settings(cloche):
    box = cloche.create("-e", "A=1", "-e", "B=1", "--ulimit", "nofile=50:90")
    script = "echo $A$B $PWD $(id -u) $(ulimit -n)"
    assert cloche.out("shell", box, script) == "11 /workspace 0 50"
    flags = ["-e", "B=2", "-w", "/tmp", "-u", "7", "--ulimit", "nofile=70"]
    assert cloche.out("shell", *flags, box, script) == "12 /tmp 7 70"
    assert "mallory" in cloche.refusal("exec", "-u", "mallory", box, "true")
    assert cloche("exec", "-d", box, "nosuchtool").returncode == 127


def test_a_sandbox_carries_on_after_out_of_memory(any_cgroups):
    box = any_cgroups.create("--cpus", "1", "--memory", "64m")
    assert any_cgroups.out("exec", box, "nproc") == "1"
    assert (
        any_cgroups.json("exec", box, "python3", "-c", "b'x' * (200 << 20)")["reason"]
        == "out_of_memory"
    )
    assert any_cgroups.json("exec", box, "true")["notes"] == []


def test_a_timeout_takes_its_own_descendants_and_no_others(anyone):
    box = anyone.create()
    anyone.out("shell", box, "sleep 400 &")
    script = "(setsid sleep 501 &); sleep 500 & wait"
    assert anyone.json("shell", "--timeout", "300ms", box, script)["reason"] == "timeout"
    assert [line for line in running(anyone, box).splitlines() if "sleep" in line] == ["sleep 400"]


# Only one try in hundreds makes an orphan just as init is killing.
@pytest.mark.parametrize("tries", [1, pytest.param(2000, marks=pytest.mark.long)])
def test_killing_the_worker_is_no_way_out(cloche, box, tries):
    for _ in range(tries):
        assert cloche("shell", box, "setsid sleep 502 & kill -9 $PPID; wait").returncode == 137
        until(lambda: "sleep 502" not in running(cloche, box))


def test_a_killed_exec_takes_its_command_along(cloche, box):
    long = own_seconds(503)
    with cloche.spawn("shell", box, f"setsid sleep {long} & echo up; wait") as child:
        child.stdout.readline()
        child.kill()
    until(lambda: ["sleep", long] not in processes().values())
    assert cloche.state(box) == "running"


def test_a_reader_comes_back_at_its_offset(cloche, box):
    command = cloche.out(
        "shell", "-d", box, "for n in $(seq 50); do echo $n; sleep .01; done; exit 3"
    )
    with cloche.spawn("attach", box, command, bufsize=0) as reader:
        seen = b"".join(reader.stdout.readline() for _ in range(10))
        reader.kill()
    rest = cloche("attach", "--from", len(seen), box, command)
    assert ((seen + rest.stdout).split(), rest.returncode) == ([b"%d" % n for n in range(1, 51)], 3)


def test_a_late_reader_gets_old_output_from_the_log_and_then_new(cloche, box):
    command = cloche.out("shell", "-d", "-i", box, "seq 700000; cat")
    until(lambda: cloche.out("logs", "--tail", "1", box) == "700000")
    said = cloche.out("attach", "-i", "--from", "0", box, command, input=b"700001\n")
    assert said.split() == [str(n) for n in range(1, 700002)]


def test_a_stalled_reader_blocks_nobody_and_is_told(cloche, box):
    script = "echo up; read -r _; head -c 40M /dev/zero"
    with cloche.spawn("shell", "-i", box, script, stdin=subprocess.PIPE) as starter:
        starter.stdout.readline()
        with cloche.spawn("attach", box, cloche.json("ps", box)[0]["id"]) as reader:
            reader.stdout.readline()
            assert len(starter.communicate(b"\n")[0]) == 40 << 20
            assert b"no longer kept" in reader.communicate()[1]
    assert reader.returncode == 125
    assert sum(file.stat().st_size for file in cloche.home.glob("sandboxes/*/log.*")) < 10 << 20


def test_signals_reach_a_detached_command(cloche, box):
    command = cloche.out("exec", "-d", box, "sleep", "99")
    cloche.out("signal", box, command, "INT")
    assert cloche.json("attach", box, command)["signal"] == 2
    assert "not running" in cloche.refusal("signal", box, command)
    assert "no command" in cloche.refusal("attach", box, "abc")


def test_the_main_process_restarts_and_can_be_replaced(cloche):
    box = cloche.out("create", "host", "sh", "-c", "echo first; exit 3")
    assert cloche("attach", box, "main").returncode == 3
    sandbox = cloche.json("inspect", box)
    assert (sandbox["state"], sandbox["main"]["exit_code"]) == ("running", 3)
    for word in ("second", "third"):
        cloche.out("shell", "-d", "--main", box, f"echo {word}; exec sleep 99")
        until(lambda word=word: word in cloche.out("logs", box))
    assert running(cloche, box).count("sleep 99") == 1
    assert cloche("exec", "-d", "--main", box, "nosuchtool").returncode == 127
    cloche.out("stop", box)
    main = cloche.json("start", box)[0]["main"]
    assert (main["state"], main["pid"] > 1) == ("running", True)
    until(
        lambda: (
            cloche.out("logs", "--command", "main", box).split()
            == ["first", "second", "third", "third"]
        )
    )


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash", "busybox"])
def test_a_context_keeps_its_folder_and_variables(cloche, busybox, shell):
    flags, image = (["--shell", shell], "host") if shell != "busybox" else ([], busybox)
    box = cloche.create("-e", "GONE=1", *flags, image=image)

    def say(script, *more, context="c"):
        return cloche("shell", "--context", context, *more, box, script)

    assert say("wc -l <<Z\none\nZ").stdout.strip() == b"1"
    assert say("sleep 500 &").returncode == 0
    assert say("cd /tmp; a='x\ny \"z'; export b=2; unset GONE; exit 7").returncode == 7
    assert say("if then").returncode == 2
    assert say("a=lost; sleep 9", "--timeout", "100ms").returncode == 124
    cloche.out("kill", box)
    cloche.out("start", box)
    done = say("echo \"$PWD $a ${GONE-unset} $#\"; sh -c 'echo $a$b'")
    assert (done.stdout, done.stderr) == (b'/tmp x\ny "z unset 0\n2\n', b"")
    assert say("echo $b $PWD", "-e", "b=3", "-w", "/").stdout == b"3 /\n"
    assert say('echo "$PWD$a"', context="other").stdout == b"/workspace\n"


def test_a_shell_with_no_script_reads_stdin(cloche, box):
    assert cloche.out("shell", box, input=b"echo $((6 * 7))\n") == "42"


def test_logs_are_filtered_and_resumed(cloche, box):
    first = cloche.json("shell", box, "seq 3")["id"]
    cloche.out("shell", box, "sleep .01; echo err >&2")
    cloche.out("exec", "-t", box, "printf", "tty")
    entries = cloche.json("logs", box)
    assert [(each["source"], each["data"]) for each in entries] == [
        ("stdout", "1\n"),
        ("stdout", "2\n"),
        ("stdout", "3\n"),
        ("stderr", "err\n"),
        ("output", "tty"),
    ]
    assert entries[0]["command"] == first
    for index, entry in enumerate(entries):
        assert cloche.json("logs", "--cursor", entry["cursor"], box) == entries[index + 1 :]
    assert cloche.json("logs", "--tail", "4", box) == entries[1:]
    assert cloche.json("logs", "--since", entries[3]["time"], box) == entries[3:]
    assert cloche.json("logs", "--until", entries[2]["time"], box) == entries[:3]
    assert cloche.json("logs", "--source", "stderr", box) == entries[3:4]
    assert "cursor" in cloche.refusal("logs", "--cursor", "5-0", box)


def test_following_the_log_ends_with_the_sandbox(cloche, box):
    cloche.out("exec", box, "echo", "old")
    with cloche.spawn("logs", "-f", box) as follower:
        assert follower.stdout.readline() == b"old\n"
        cloche.out("shell", box, "(sleep .1; echo from a child) &")
        assert follower.stdout.readline() == b"from a child\n"
        cloche.out("stop", box)
        assert (follower.stdout.read(), follower.wait()) == (b"", 0)


def test_the_log_is_bounded_and_a_rotated_cursor_is_an_error(cloche, box):
    first = cloche.json("exec", box, "echo", "first")["id"]
    cursor = cloche.json("logs", box)[0]["cursor"]
    flood = cloche.out("exec", "-d", box, "head", "-c", "60M", "/dev/zero")
    until(lambda: cloche.json("ps", box)[-1]["state"] == "finished")
    assert sum(file.stat().st_size for file in cloche.home.glob("sandboxes/*/log.*")) < 35 << 20
    assert "rotated" in cloche.refusal("logs", "--cursor", cursor, box)
    assert "no longer kept" in cloche.refusal("attach", "--from", "0", box, flood)
    kept = cloche.json("attach", box, first)
    assert (kept["exit_code"], kept["dropped_bytes"]) == (0, 6)


def test_the_log_level_governs_cloches_own_words(cloche):
    said = {}
    for flag in ("--quiet", "--log-level=info", "--log-level=debug", "--log-level=trace"):
        box = cloche.create(flag)
        cloche.out("exec", box, "true")
        said[flag] = {
            line.split(":")[0]
            for line in cloche.out("logs", "--source", "system", box).splitlines()
        }
    assert list(said.values()) == [set(), {"info"}, {"info", "debug"}, {"info", "debug", "trace"}]
    assert b"cloche: debug: command" in cloche("run", "--log-level", "debug", "host", "true").stderr
    assert cloche("run", "--quiet", "host", "nosuchtool").stderr == b""


def test_metrics_show_what_is_used(any_cgroups):
    box = any_cgroups.create("--memory", "200m", "--cpus", "1")
    script = """
import socket
held = b"x" * (50 << 20)
open("file", "wb").write(bytes(4 << 20))
socket.socket(type=socket.SOCK_DGRAM).sendto(bytes(5000), ("127.0.0.1", 9))
print("ready", flush=True)
while True: pass
"""
    any_cgroups.out("exec", "-d", box, "python3", "-c", script)
    until(lambda: any_cgroups.out("logs", box))
    now = any_cgroups.json("metrics", box)
    assert (now["cpu_count"], now["processes"], now["memory_limit_bytes"]) == (1, 1, 200 << 20)
    assert now["memory_used_bytes"] + now["memory_available_bytes"] == 200 << 20
    assert min(now["memory_used_bytes"], now["memory_resident_bytes"]) > 50 << 20
    assert now["disk_write_bytes"] >= 4 << 20
    assert min(now["network_sent_bytes"], now["network_received_bytes"]) > 5000
    assert min(now["cpu_percent"], now["cpu_time_ms"], now["uptime_ms"]) > 0


def test_a_stream_of_metrics_does_not_keep_a_sandbox_alive(cloche):
    box = cloche.create("--idle", "2s")
    lines = cloche.out("metrics", "-f", "--interval", "50ms", "--json", box).splitlines()
    uptimes = [json.loads(line)["uptime_ms"] for line in lines]
    assert len(uptimes) > 2
    assert uptimes == sorted(uptimes)
