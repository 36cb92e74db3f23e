"""Templates, through the command line and Python."""

import json
import os
import tarfile

import pytest


@pytest.mark.parametrize("mode", ["user", "root"])
def test_the_command_line(make_cloche, request, mode):
    """An ordinary user builds on this machine, and root through a server."""
    cloche = make_cloche(mode) if mode == "user" else request.getfixturevalue("cloche")
    cli = cloche if mode == "user" else request.getfixturevalue("server").cli
    (cloche.folder / "note").write_text("copied")
    with tarfile.open(cloche.folder / "files.tar", "w") as tar:
        tar.add(cloche.folder / "note", "note")
    archive = cli.out("template", "upload", "files.tar")

    def build(script, *flags):
        steps = [
            {"type": "copy", "archive": archive, "source": "note", "target": "/note"},
            {"type": "run", "script": script},
        ]
        (cloche.folder / "recipe.json").write_text(json.dumps({"image": "host", "steps": steps}))
        return cli("template", "build", *flags, "app", "recipe.json", text=True)

    done = build("echo building; echo ' and run' >>/note", "-t", "v1")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "building"), done.stderr
    assert cli.out("template", "logs", "app", done.stdout.strip()) == done.stderr.strip()
    assert "tag 'default'" in cli.refusal("run", "template:app", "true")
    failed = build("exit 7")
    assert cli.out("template", "logs", "app") == failed.stderr.strip()
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "CACHED [1] copy" in failed.stderr
    assert "exit status 7" in failed.stderr
    cli.out("template", "tag", "app:v1", "default")
    cli.out("template", "untag", "app", "v1")
    assert cli.out("template", "ls").split()[-2:] == ["failed", "default"]
    assert cli.json("template inspect", "app")["build_count"] == 2
    cloche.out("gc")
    assert cli.out("run", "template:app", "cat", "/note") == "copied and run"

    cli.out("template", "rm", "app")
    assert cloche.stored("layers") == cloche.stored("steps") == []
    (stored,) = (cloche.home / "builds").iterdir()
    os.utime(stored, (1, 1))
    cloche.out("gc")
    assert cloche.stored("builds") == []
