"""Running a command: its input, output, environment, terminal and signals."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import termios

import pytest
from harness import PATIENCE, until


def test_output_is_byte_exact(anyone, busybox):
    done = anyone("run", busybox, "sh", "-c", r"printf '\nx\r\n\n\ny'; printf '\377\0' >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"\nx\r\n\n\ny", b"\xff\0")


def test_json_keeps_split_characters_and_flags_invalid_bytes(cloche):
    result = cloche.json("run", "host", "sh", "-c", r"printf '\303'; sleep .2; printf '\251\377\0'")
    assert result["stdout"] == "é\ufffd\0"
    assert result["stdout_base64"] == "w6n/AA=="
    assert "stderr_base64" not in result


def test_output_streams_as_it_is_made(cloche):
    with cloche.spawn("run", "-i", "host", "cat", stdin=subprocess.PIPE, bufsize=0) as child:
        for line in (b"one\n", b"two\n"):
            child.stdin.write(line)
            assert child.stdout.readline() == line
    assert child.returncode == 0


def test_stdin_is_empty_unless_asked_for(cloche):
    assert cloche.out("run", "host", "cat", input=b"not for you") == ""


def test_large_input_comes_back_whole_and_an_early_exit_harms_nothing(cloche):
    data = os.urandom(8 << 20)
    assert cloche("run", "-i", "host", "cat", input=data).stdout == data
    done = cloche("run", "-i", "host", "head", "-c", "1", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data[:1], b"")


def test_a_slow_reader_loses_nothing(cloche):
    with cloche.spawn("run", "host", "seq", "60000") as child:
        until(lambda: select.select([child.stdout], [], [], 0)[0])
        assert child.stdout.read().split() == [b"%d" % n for n in range(1, 60001)]


def test_a_closed_stdout_ends_the_run(cloche):
    with cloche.spawn("run", "host", "yes") as child:
        child.stdout.close()
        assert child.wait(PATIENCE) == 141


def test_capped_output_keeps_head_and_tail(cloche):
    whole = "".join(f"{n}\n" for n in range(1, 1000000))
    result = cloche.json("run", "--max-output", "4k", "host", "seq", "999999")
    assert result["stdout"] == whole[:2048] + whole[-2048:]
    assert (result["dropped_bytes"], result["exit_code"]) == (len(whole) - 4096, 0)
    streamed = cloche("run", "--max-output", "4k", "host", "seq", "999999")
    assert streamed.stdout.decode() == result["stdout"]
    assert str(result["dropped_bytes"]).encode() in streamed.stderr
    assert len(cloche.json("run", "host", "seq", "999999")["stdout"]) == 1 << 20


def test_a_cap_does_not_cut_through_a_character(cloche):
    result = cloche.json("run", "--max-output", "10", "host", "printf", "é" * 50)
    assert (result["stdout"], result["dropped_bytes"]) == ("éééé", 92)


def test_arguments_and_variables_hold_any_bytes(cloche):
    done = cloche("run", "-e", b"V=\xfe", "host", "--", "sh", "-c", 'printf %s "$V$0"', b"\xff -e")
    assert done.stdout == b"\xfe\xff -e"


def test_flags_win_over_env_files(cloche):
    (cloche.folder / "env").write_bytes(b"\xef\xbb\xbf# c\r\nexport A='a 1'\r\nB=file\r\nC\r\n")
    flags = ["-e", "B=flag", "--env-file", "env", "-e", "D"]
    said = cloche.out(
        "run", *flags, "host", "sh", "-c", "echo $A,$B,$C,$D", env={"C": "c", "D": "d"}
    )
    assert said == "a 1,flag,c,d"


def test_defaults_and_their_flags(anyone):
    script = "pwd; id -u; echo $HOME; touch $HOME/x /tmp/x; echo out >/dev/stdout"
    assert anyone.sh(script + "; touch y").split() == ["/workspace", "0", "/root", "out"]
    flags = ["-w", "/tmp", "-u", "1234", "--hostname", "box"]
    said = anyone.sh(script + "; hostname; getent hosts box", *flags).split()
    assert said == ["/tmp", "1234", "/home/user1234", "out", "box", "127.0.1.1", "box"]


def test_a_rootfs_is_never_written(anyone, busybox):
    root = anyone.make_folder("root")
    subprocess.run(["cp", "-a", busybox.removeprefix("rootfs:") + "/bin", root], check=True)
    subprocess.run(["chown", "-hR", f"{anyone.uid}:{anyone.uid}", root], check=True)
    assert anyone.sh("rm /bin/vi; echo new >/bin/x; cat /bin/x", image="rootfs:root") == "new"
    assert [path.name for path in root.iterdir()] == ["bin"]
    assert (root / "bin/vi").exists()
    assert not (root / "bin/x").exists()


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2"])
def test_signals_are_forwarded(cloche, name):
    script = f"trap 'echo got; exit 7' {name}; echo ready; while :; do sleep 1; done"
    with cloche.spawn("run", "host", "sh", "-c", script) as child:
        assert child.stdout.readline() == b"ready\n"
        child.send_signal(getattr(signal, "SIG" + name))
        assert (child.stdout.read(), child.wait()) == (b"got\n", 7)


def test_a_signal_gets_through_while_stdout_is_blocked(cloche):
    with cloche.spawn("run", "host", "yes") as child:
        until(lambda: "pipe_write" in open(f"/proc/{child.pid}/wchan").read())  # noqa: SIM115
        child.terminate()
        until(
            lambda: not any((cloche.home / "sandboxes").iterdir()) or child.stdout.read(4096) == b""
        )
        child.stdout.read()
        assert child.wait() == 143


class Terminal:
    def __init__(self, cloche, *args):
        self.master, self.slave = pty.openpty()
        self.resize(30, 100)
        self.settings = termios.tcgetattr(self.slave)
        self.child = cloche.spawn(
            *args,
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self.seen = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def expect(self, text):
        while text not in self.seen:
            assert select.select([self.master], [], [], PATIENCE)[0], self.seen
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.split(text, 1)[1]


def test_a_terminal_is_raw_resizes_takes_ctrl_c_and_is_restored(anyone):
    script = "trap 'stty size' WINCH; tty; stty size; while :; do sleep .05; done"
    terminal = Terminal(anyone, "run", "-it", "-u", "user", "host", "sh", "-c", script)
    terminal.expect(b"/dev/pts/0\r\n30 100\r\n")
    assert not termios.tcgetattr(terminal.slave)[3] & (termios.ICANON | termios.ISIG)
    terminal.resize(40, 120)
    terminal.expect(b"40 120\r\n")
    os.write(terminal.master, b"\x03")
    assert terminal.child.wait(PATIENCE) == 130
    assert termios.tcgetattr(terminal.slave) == terminal.settings


def test_the_callers_terminal_is_not_inherited(cloche):
    terminal = Terminal(cloche, "run", "-i", "host", "sh", "-c", "tty; : </dev/tty")
    terminal.expect(b"not a tty")
    assert terminal.child.wait(PATIENCE) != 0
    terminal.expect(b"No such device or address")


def test_a_terminal_passes_on_all_output_and_the_end_of_input(cloche):
    done = cloche(
        "run", "-it", "host", "sh", "-c", "cat >/dev/null; seq 20000", input=b"no newline"
    )
    assert done.stdout.endswith(b"".join(b"%d\r\n" % n for n in range(1, 20001)))
