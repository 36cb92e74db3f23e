"""A home that an earlier release wrote goes on working."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).with_name("stores") / "format-1.sql"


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


def test_callers_that_race_to_migrate_all_succeed(old):
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(old.spawn("ls", "-q")) for _ in range(8)]
        for caller in callers:
            out, said = caller.communicate()
            assert (caller.returncode, said, len(out.split())) == (0, b"", 3)
    assert query(old, "PRAGMA user_version") == [(2,)]
