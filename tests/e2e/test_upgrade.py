"""A home that an earlier release wrote goes on working."""

import contextlib
import fcntl
import json
import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest
from computers import Resource, Session
from harness import until
from servers import Caller
from write_home import SITE, TAR, serve_site

STORES = Path(__file__).with_name("stores")
FORMAT_1 = STORES / "format-1.sql"


def query(cloche, sql):
    with contextlib.closing(sqlite3.connect(cloche.home / "cloche.db")) as db:
        return db.execute(sql).fetchall()


@pytest.fixture
def old(cloche):
    cloche.home.mkdir(mode=0o700)
    with contextlib.closing(sqlite3.connect(cloche.home / "cloche.db")) as db:
        db.executescript(FORMAT_1.read_text())
    for (box,) in query(cloche, "SELECT id FROM sandboxes WHERE state != 'removed'"):
        for layer in ("root", "root.work", "usr", "usr.work"):
            (cloche.home / "sandboxes" / box / "disk" / layer).mkdir(parents=True)
    assert query(cloche, "PRAGMA user_version") == [(1,)]
    cloche.keeps = True
    return cloche


def names(cloche, *flags):
    return {each["name"]: each["state"] for each in cloche.json("ls", *flags)}


def test_format_1_becomes_the_same_as_a_new_store(old, make_cloche):
    new = make_cloche()
    for each in (old, new):
        each.out("ls")
        assert query(each, "PRAGMA user_version") == [(2,)]
        assert query(each, "SELECT * FROM notes") == []
    schema = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert query(old, schema) == query(new, schema)


def test_its_records_are_kept_and_found(old):
    rows = query(old, "SELECT id, name, state, version, fields FROM sandboxes WHERE NOT held")
    assert len(rows) == 3
    for box, name, state, version, fields in rows:
        expected = {"id": box, "state": state, "version": version, **json.loads(fields)}
        assert old.json("wait", name) == [expected]
    assert names(old) == {"kept": "stopped", "owned": "stopped", "lost": "crashed"}
    assert names(old, "--label", "team=a") == {"kept": "stopped"}
    assert names(old, "--owner", "alice") == {"owned": "stopped"}


def test_its_sandboxes_start_and_keep_their_names(old):
    (box,) = query(old, "SELECT id FROM sandboxes WHERE name = 'kept'")[0]
    (old.home / "sandboxes" / box / "disk/root/a").write_text("1")
    old.out("start", "kept", "owned", "lost")
    assert old.inside("kept", "cat /a; echo $K") == "1v"
    assert names(old) == dict.fromkeys(["kept", "owned", "lost"], "running")
    for name in ("kept", "owned"):
        assert "exists" in old.refusal("create", "--name", name, "--owner", "alice", "host")
    old.create("--name", "gone")


@pytest.mark.parametrize("older", [True, False])
def test_an_older_home_keeps_its_locks_where_older_programs_look(cloche, older):
    if older:
        cloche.home.mkdir(0o700, exist_ok=True)
        (cloche.home / "locks").touch()
    box = cloche.create()
    with open(cloche.home / "locks", "r+b") as file:
        refusal = pytest.raises(BlockingIOError) if older else contextlib.nullcontext()
        with refusal:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(box, 16) >> 2)
    assert cloche.state(box) == "running"
    os.kill(cloche.keepers()[box], signal.SIGKILL)
    until(lambda: cloche.state(box) == "crashed")


def test_callers_that_race_to_migrate_all_succeed(old):
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(old.spawn("ls", "-q")) for _ in range(8)]
        for caller in callers:
            out, said = caller.communicate()
            assert (caller.returncode, said, len(out.split())) == (0, b"", 3)
    assert query(old, "PRAGMA user_version") == [(2,)]


def cut_to(new, old):
    """Without the members that later versions have added."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: cut_to(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(cut_to, new, old))
    return new


@pytest.mark.parametrize("archive", sorted(path.name for path in STORES.glob("*.tar.xz")))
def test_a_whole_home_opens_and_all_in_it_works(cloche, make_server, archive):
    subprocess.run([*TAR, "-xpf", STORES / archive, "-C", cloche.folder], check=True)
    said = json.loads((cloche.folder / "said.json").read_text().replace("{home}", str(cloche.home)))
    server = make_server("--model-url", "http://127.0.0.1:1", "--model", "small")
    server.key = said["keys"]["operator"]
    for route, answer in said["routes"].items():
        assert cut_to(server.ok("GET", route), answer) == answer, route
    assert Caller(server, said["keys"]["ada"]).ok("GET", "/volumes/cache")["name"] == "cache"
    assert cloche.json("doctor", "--leaks")["leaks"] == []

    assert "logged" in cloche.out("logs", "dev")
    cloche.out("start", "dev", "small", "pretend")
    script = "cat /first /second /cache/c; stat -c %u:%g /first; echo $K; test ! -e /usr/bin/tac"
    assert cloche.inside("dev", script).split() == ["1", "2", "c", "7:8", "v"]
    assert cloche.sh("cat /first; test ! -e /second", image="snapshot:ready") == "1"
    assert cloche.sh("cat /built", image="template:app") == "built"
    assert cloche.out("fs", "ls", "small", "/data").split() == ["kept", "new"]
    assert cloche.out("fs", "read", "pretend", "note") == "mocked"

    computer = Resource(server, "/computers/work")
    computer.do("start")
    try:
        session = Session(computer, "main", None).held_by(said["keys"]["session"])
        serve_site(session)
        session.go(SITE)
        assert "visit=first green" in session.tree()
    finally:
        computer.ok("DELETE")
