"""The mock provider from the command line. tests/unit/test_own.c has its part of the C API."""

import json
import time

import pytest


@pytest.fixture
def nobody(make_cloche):
    return make_cloche("user without cgroups")


def mock(cloche, *flags, main=(), **settings):
    (cloche.folder / "mock.json").write_text(json.dumps(settings))
    return cloche.out("create", "--mock", "mock.json", *flags, "any/image:1", *main)


def test_it_runs_nothing_and_answers_from_its_script(nobody):
    commands = [
        {"match": "pytest *", "stdout": "1 failed\n", "exit_code": 1, "times": 1},
        {"match": "pytest *", "stdout": {"base64": "/w=="}},
    ]
    box = mock(nobody, "-e", "A=1", commands=commands, files={"src/a.py": "pass"})
    runs = [nobody("exec", box, "pytest", "-x") for _ in range(2)]
    assert [(run.returncode, run.stdout) for run in runs] == [(1, b"1 failed\n"), (0, b"\xff")]
    assert nobody.out("shell", box, f"touch {nobody.folder}/ran") == ""
    assert not (nobody.folder / "ran").exists()
    assert nobody.keepers() == {}
    assert nobody.out("fs", "read", box, "/workspace/src/a.py") == "pass"
    calls = nobody.json("mock calls", "--clear", box)
    assert [call["operation"] for call in calls] == [
        "sandbox.start",
        *["command.exec"] * 3,
        "file.read",
    ]
    assert {"argv": ["pytest", "-x"], "env": {"A": "1"}, "cwd": "/workspace"}.items() < calls[1][
        "args"
    ].items()
    assert nobody.json("mock calls", box) == []


def test_it_takes_only_the_network_policies_that_it_is_given(nobody):
    box = mock(nobody, "--net", "none", networks=["none", "public"])
    nobody.out("update", "--net", "public", box)
    assert "the network mode all" in nobody.refusal("update", "--net", "all", box)
    assert "network rules" in nobody.refusal(
        "create", "--mock", "mock.json", "--allow", "a.test", "x"
    )


def test_faults_and_delays(nobody):
    faults = [{"match": "file.wr*", "error": "no_space", "message": "full", "skip": 1, "times": 1}]
    box = mock(nobody, faults=faults)
    writes = [nobody("fs", "write", box, "file", input=str(n).encode()) for n in range(2)]
    assert [(each.returncode, each.stderr) for each in writes] == [
        (0, b""),
        (125, b"cloche: full\n"),
    ]
    assert nobody.out("fs", "read", box, "file") == "0"
    assert [call["fault"] for call in nobody.json("mock calls", box)] == [
        None,
        None,
        "no_space",
        None,
    ]
    (nobody.folder / "slow.json").write_text(
        '{"faults": [{"match": "command.exec", "delay_ms": 400}]}'
    )
    nobody.out("mock", "script", box, "slow.json")
    start = time.monotonic()
    nobody.out("exec", box, "true")
    assert time.monotonic() - start >= 0.4
    (nobody.folder / "mock.json").write_text('{"faults": [{"error": "exhausted"}]}')
    assert "sandbox.start failed" in nobody.refusal("create", "--mock", "mock.json", "x")
    assert len(nobody.json("ls")) == 1


def test_the_main_process_writes_and_exits_when_it_is_told(nobody):
    box = mock(nobody, main=["serve"])
    with nobody.spawn("attach", box, "main") as reader:
        nobody.out("mock", "simulate", "--stdout", "listening\n", box, "output")
        assert reader.stdout.readline() == b"listening\n"
        nobody.out("mock", "simulate", "--stderr", "oops\n", "--exit-code", "3", box, "exit")
        assert (reader.wait(), reader.stderr.read()) == (3, b"oops\n")
    assert nobody.json("inspect", box)["main"]["exit_code"] == 3
    assert "not running" in nobody.refusal("mock", "simulate", box, "exit")


def test_a_stop_and_a_delete_from_outside(nobody):
    box = mock(nobody, "--auto-resume")
    nobody.out("mock", "simulate", box, "stop")
    assert nobody.json("inspect", box)["reason"] == "stopped_outside"
    nobody.out("exec", box, "true")
    nobody.out("mock", "simulate", box, "delete")
    now = nobody.json("inspect", box)
    assert (now["state"], now["reason"]) == ("crashed", "missing")
    assert "the machine is missing" in nobody.refusal("exec", box, "true")


def test_a_script_that_is_wrong_is_refused_by_its_field(nobody):
    (nobody.folder / "mock.json").write_text('{"commands": [{"exit": 1}]}')
    assert "--mock: commands: unknown field 'exit'" in nobody.refusal(
        "create", "--mock", "mock.json", "x"
    )
