"""OpenSandbox's commands, sessions and files, through its real Python SDK and on the wire."""

import io
import json
import os
from datetime import timedelta

import pytest
from harness import until
from opensandbox.models import filesystem as fs
from opensandbox.models.execd import RunCommandOpts
from opensandbox_door import IMAGE, lines, open_door, out, refusal

BACKGROUND = RunCommandOpts(background=True)
BAD_BODY = (400, "INVALID_REQUEST_BODY")
MISSING = (404, "FILE_NOT_FOUND")
RUNTIME_ERROR = (500, "RUNTIME_ERROR")


@pytest.fixture(scope="module")
def door(shared, programs):
    with open_door(shared, programs) as door:
        yield door


@pytest.fixture(scope="module")
def box(door):
    return door.sandbox(env={"PLACE": "/tmp"})


@pytest.fixture
def folder(box):
    return out(box, "mktemp -d")


def events(reply):
    assert reply.status == 200, reply.body
    return (json.loads(line) for line in reply.raw if line.strip())


def info(box, path):
    return box.files.get_file_info([path])[path]


def running(door, box, script):
    commands = door.ok("GET", f"/sandboxes/{box.id}/commands")["items"]
    return any(script in x.get("script", "") and x["state"] == "running" for x in commands)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo x", ["x"]),
        (r"printf 'a\n\nb\r\nc\rd'", ["a", "\n", "b", "c", "d"]),
        (r"printf 'a\r'; sleep .05; printf '\nb\344'; sleep .05; printf '\275\240'", ["a", "b你"]),
        (r"printf '\0\1\377'", ["\0\1\ufffd"]),
        ("[[ $BASH_VERSION ]] && cat", []),
        (["printf", "%s", "$HOME; x"], ["$HOME; x"]),
    ],
)
def test_output_comes_by_lines_without_their_ends(box, command, expected):
    done = box.commands.run(command)
    assert (lines(done), done.exit_code, done.error) == (expected, 0, None)


def test_a_flood_loses_nothing_and_an_endless_line_comes_in_pieces(box):
    done = box.commands.run(
        "seq -f %04000g 300; seq 300 >&2; head -c 3000000 /dev/zero | tr '\\0' x"
    )
    assert lines(done)[:300] == [f"{n:04000}" for n in range(1, 301)]
    assert [each.text for each in done.logs.stderr] == [str(n) for n in range(1, 301)]
    assert len(lines(done)) > 301
    assert "".join(lines(done)[300:]) == "x" * 3000000


def test_a_failure_is_an_error_and_no_completion(door, box):
    done = box.commands.run("nonesuch")
    assert (done.error.name, done.exit_code, done.complete) == ("CommandExecError", 127, None)
    assert "nonesuch" in done.logs.stderr[0].text
    status = box.commands.get_command_status(done.id)
    assert (status.content, status.running, status.exit_code) == ("nonesuch", False, 127)
    reply = door.execd(box, "POST", "/command", {"command": "exit 7"})
    assert reply.headers["Content-Type"] == "text/event-stream"
    assert [json.loads(x)["type"] for x in reply.body.split(b"\n\n")[:-1]] == [
        "init",
        "ping",
        "error",
    ]


def test_a_signal_or_a_timeout_is_minus_one(box):
    brief = timedelta(milliseconds=50)
    assert box.commands.run("kill -TERM $$").exit_code == -1
    assert box.commands.run("sleep 600", opts=RunCommandOpts(timeout=brief)).exit_code == -1
    started = box.commands.run("sleep 600", opts=RunCommandOpts(timeout=brief, background=True))
    until(lambda: box.commands.get_command_status(started.id).exit_code == -1)


def test_a_command_outlives_its_client_until_it_is_interrupted(door, box):
    reply = door.execd(box, "POST", "/command", {"command": "sleep 600"})
    command = next(events(reply))["text"]
    reply.close()
    until(lambda: reply.headers["X-Request-Id"] in door.log.read_text())
    assert box.commands.get_command_status(command).running
    box.commands.interrupt(command)
    assert box.commands.get_command_status(command).exit_code == -1
    for unknown in (command, "nonesuch"):
        assert refusal(box.commands.interrupt, unknown) == RUNTIME_ERROR


def test_an_interrupt_that_is_ignored_becomes_a_kill(door, box):
    stream = events(
        door.execd(box, "POST", "/command", {"command": "trap '' TERM; echo; sleep 600"})
    )
    command = next(stream)["text"]
    next(each for each in stream if each["type"] == "stdout")
    box.commands.interrupt(command)
    assert list(stream)[-1]["error"]["evalue"] == "-1"


def test_a_command_is_over_when_its_shell_is(box):
    assert out(box, f"kill {out(box, 'sleep 600 & echo $!')} && echo lived") == "lived"


def test_a_background_log_is_exact_and_outlasts_its_command(box, folder):
    out(box, f"mkfifo {folder}/gate")
    script = rf"printf 'a\r\n\n\344'; cat {folder}/gate; printf '\275\240' >&2; exit 4"
    started, commands = box.commands.run(script, opts=BACKGROUND), box.commands
    assert (started.exit_code, commands.get_command_status(started.id).running) == (None, True)
    head = until(lambda: (x := commands.get_background_command_logs(started.id)).content and x)
    assert (head.content, head.cursor) == ("a\r\n\n", 4)
    out(box, f": >{folder}/gate")
    until(lambda: commands.get_command_status(started.id).exit_code == 4)
    for cursor, content in ((4, "你"), (7, ""), (99, "")):
        tail = commands.get_background_command_logs(started.id, cursor)
        assert (tail.content, tail.cursor) == (content, 7)
    for other in (commands.run("true").id, "nonesuch"):
        assert refusal(commands.get_background_command_logs, other) == BAD_BODY
    assert refusal(commands.get_command_status, "0f" * 18)[0] == 404


def test_a_command_takes_a_folder_a_user_and_variables(door, box):
    options = RunCommandOpts(working_directory="$PLACE", uid=65534, envs={"A": "$b"})
    assert out(box, "echo $PWD $(id -u) $(id -g) $A", opts=options) == "/tmp 65534 65534 $b"
    assert out(box, "id -g", opts=RunCommandOpts(uid=1234, gid=77)) == "77"
    for bad in ({"cwd": "/nonesuch"}, {"cwd": "$UNSET"}, {"gid": 1}, {"argv": ["true"]}):
        assert door.execd(box, "POST", "/command", {"command": "true"} | bad).problem == BAD_BODY


@pytest.mark.parametrize("env", [{}, {"EXECD_ENVS": "/tmp/own/list"}])
def test_set_env_reaches_later_commands_and_sessions(door, env):
    box = door.sandbox(IMAGE, env=env)
    for value in ("$5 ${HOME} a=b", "it's\t\\", "one\ntwo", "$DATA"):
        box.commands.set_env("V", value)
        assert out(box, 'echo "[$V]"') == f"[{value}]"
    box.commands.set_env("D", "/made")
    assert out(box, "echo $V", opts=RunCommandOpts(envs={"V": "own"})) == "own"
    session = box.commands.create_session(working_directory="$D")
    assert lines(box.commands.run_in_session(session, 'echo "$PWD $V"')) == ["/made $DATA"]
    assert lines(box.commands.run_in_session(session, "pwd", working_directory="$DATA")) == ["/tmp"]
    box.kill()


def test_a_session_keeps_variables_and_its_folder_and_merges_its_output(box, folder):
    session, run = (
        box.commands.create_session(working_directory=f"{folder}/new"),
        box.commands.run_in_session,
    )
    first = run(session, "pwd; echo; echo complaint >&2; export KEPT=/var; exit 7")
    assert (lines(first), first.logs.stderr) == ([f"{folder}/new", "complaint"], [])
    assert (first.id, first.exit_code) == (session, 7)
    assert lines(run(session, "pwd", working_directory="$KEPT")) == ["/var"]
    late = run(session, "sleep 600", timeout=timedelta(milliseconds=50))
    assert (late.exit_code, late.error, late.complete) == (None, None, None)
    assert lines(run(session, "echo $PWD $KEPT")) == ["/var /var"]
    box.commands.delete_session(session)
    for gone in (session, "session-*", "nonesuch"):
        assert refusal(box.commands.delete_session, gone) == (404, "CONTEXT_NOT_FOUND")
    assert refusal(run, session, "true") == (404, "CONTEXT_NOT_FOUND")


def test_a_session_run_ends_with_its_client_or_its_session(door, box):
    session = box.commands.create_session()
    reply = door.execd(box, "POST", f"/session/{session}/run", {"command": "sleep 601"})
    assert next(events(reply))["text"] == session
    assert running(door, box, "sleep 601")
    reply.close()
    until(lambda: not running(door, box, "sleep 601"))
    stream = events(door.execd(box, "POST", f"/session/{session}/run", {"command": "sleep 602"}))
    box.commands.interrupt(next(stream)["text"])
    assert list(stream)[-1]["error"]["evalue"] == "-1"
    assert refusal(box.commands.delete_session, session)[0] == 404


def test_uploads_and_downloads_are_exact(box, folder):
    contents = {"big": os.urandom(3_000_000), "empty": b"", 'a "b"+%.txt': b"\r\n--x\r\n"}
    box.files.write_files(
        [
            fs.WriteEntry(path=f"{folder}/d/{name}", data=io.BytesIO(x))
            for name, x in contents.items()
        ]
    )
    for name, data in contents.items():
        got = box.files.read_bytes_detailed(f"{folder}/d/{name}")
        assert (got.body, got.total_size) == (data, len(data))
    big = f"{folder}/d/big"
    assert b"".join(box.files.read_bytes_stream(big)) == contents["big"]
    for asked, part in (
        ("0-9", slice(10)),
        ("2999990-", slice(-10, None)),
        ("-3", slice(-3, None)),
    ):
        assert box.files.read_bytes(big, range_header=f"bytes={asked}") == contents["big"][part]
    assert refusal(box.files.read_bytes, big, range_header="bytes=3000000-")[0] == 416
    assert refusal(box.files.read_file, f"{folder}/none")[0] == 404
    assert refusal(box.files.write_file, folder, "x")[0] == 500
    assert "MemTotal" in box.files.read_file("/proc/meminfo")


def test_lines_can_be_read(box, folder):
    path = f"{folder}/f"
    box.files.write_file(path, "1\n2\r\n\n4\rx\n5\n")
    assert box.files.read_file(path, offset=2, limit=3) == "2\n\n4\rx"
    assert [box.files.read_file(path, offset=n) for n in (5, 9)] == ["5", ""]
    assert box.files.read_file(path, limit=1) == "1"
    assert refusal(box.files.read_file, path, limit=1, range_header="bytes=0-1")[0] == 400
    assert refusal(box.files.read_file, f"{folder}/none", limit=1)[0] == 404


@pytest.mark.parametrize(
    ("parts", "code"),
    [
        ([("file", "x")], "INVALID_FILE"),
        ([("metadata", '{"path": "/tmp/alone"}')], "INVALID_FILE"),
        ([("metadata", "{"), ("file", "x")], "INVALID_FILE_METADATA"),
        ([("metadata", " " * 40000), ("file", "x")], "INVALID_FILE_METADATA"),
    ],
)
def test_a_bad_upload_is_refused(door, box, parts, code):
    body = "".join(
        f'--edge\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{x}\r\n' for n, x in parts
    )
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    reply = door.execd(box, "POST", "/files/upload", f"{body}--edge--\r\n", headers=headers)
    assert reply.problem == (400, code)


def test_modes_are_octal_digits_and_owners_are_names(box, folder):
    files, path, closed = box.files, f"{folder}/f", f"{folder}/closed"
    files.write_file(path, "abc", mode=0)
    assert info(box, path).mode == 755
    files.write_file(path, "abc", mode=640, owner="nobody", group="nogroup")
    files.write_file(path, "abcd", mode=0)
    seen = info(box, path)
    assert (seen.mode, seen.owner, seen.group, seen.size) == (640, "nobody", "nogroup", 4)
    assert abs(seen.created_at - seen.modified_at) < timedelta(seconds=2)
    files.set_permissions(
        [fs.SetPermissionEntry(path=path, mode=0o644, owner="nonesuch", group="root")]
    )
    assert out(box, f"stat -c '%a %U %G' {path}") == "420 nobody root"
    assert (
        refusal(files.set_permissions, [fs.SetPermissionEntry(path=path, mode=0o755)]) == BAD_BODY
    )
    assert refusal(files.set_permissions, [fs.SetPermissionEntry(path=closed)])[0] == 404
    for mode in (700, 644):
        files.create_directories([fs.WriteEntry(path=closed, mode=mode)])
        assert (info(box, closed).mode, info(box, closed).entry_type) == (mode, "directory")
    files.move_files([fs.MoveEntry(src=path, dest=f"{closed}/f")])
    assert files.read_file(f"{closed}/f") == "abcd"


def test_files_can_be_used_as_another_user(box, folder):
    theirs, path = box.files_with_identity(1234, 77), f"{folder}-theirs"
    theirs.write_file(path, "x")
    assert out(box, f"stat -c %u:%g {path}") == "1234:77"
    assert refusal(theirs.write_file, f"{folder}/f", "x")[0] == 500
    gift = [fs.SetPermissionEntry(path=path, owner="root")]
    assert refusal(theirs.set_permissions, gift) == RUNTIME_ERROR


def test_paths_are_expanded_but_never_run(box):
    home, work = out(box, "echo ~"), out(box, "pwd")
    for given, meant in (
        ("~/a", f"{home}/a"),
        ("$PLACE/b", "/tmp/b"),
        ("${PLACE}c", "/tmpc"),
        ("d", f"{work}/d"),
        ("/tmp/$(id) `id` $5 ${a;b}", "/tmp/$(id) `id` $5 ${a;b}"),
    ):
        box.files.write_file(given, "x")
        assert info(box, given).path == meant
    assert refusal(box.files.get_file_info, ["/tmp/$UNSET"])[0] == 400
    assert refusal(box.files.get_file_info, ["/tmp", "/nonesuch"]) == MISSING


def test_listing_and_searching(box, folder):
    out(box, f"cd {folder}; mkdir -p a/b.txt; touch a/c.txt a.txt .z; ln -s a link")

    def names(entries):
        return [each.path.removeprefix(f"{folder}/") for each in entries]

    def listed(path=folder, **more):
        return names(box.files.list_directory(fs.DirectoryListEntry(path=path, **more)))

    def found(pattern, path=folder):
        return names(box.files.search(fs.SearchEntry(path=path, pattern=pattern)))

    assert (listed(), listed(depth=0)) == ([".z", "a", "a.txt", "link"], [])
    assert listed(depth=2) == [".z", "a", "a/b.txt", "a/c.txt", "a.txt", "link"]
    assert found("*.txt") == found("**/*.txt") == ["a/c.txt", "a.txt"]
    assert found("*") == found("**") == [".z", "a/c.txt", "a.txt", "link"]
    assert info(box, f"{folder}/link").entry_type == "symlink"
    assert [refusal(listed, f"{folder}/{x}")[0] for x in ("link", "a.txt", "no")] == [400, 400, 404]
    assert refusal(found, "*", "/nonesuch") == MISSING


def test_a_batch_stops_at_its_first_failure(box, folder):
    files, (a, b, c, empty) = box.files, (f"{folder}/{x}" for x in ("a", "b", "new/c", "empty"))
    out(box, f"echo 1.1 | tee {a} {b}; mkdir {empty}")
    changes = [
        fs.ContentReplaceEntry(path=p, old_content=x, new_content="")
        for p, x in ((a, "1"), (b, "?"))
    ]
    assert [each.replaced_count for each in files.replace_contents_detailed(changes)] == [2, 0]
    moves = [fs.MoveEntry(src=a, dest=c), fs.MoveEntry(src=b, dest=c), fs.MoveEntry(src=b, dest=a)]
    assert refusal(files.move_files, moves) == RUNTIME_ERROR
    assert (files.read_file(c), files.read_file(b)) == (".\n", "1.1\n")
    assert refusal(files.move_files, moves) == MISSING
    assert refusal(files.replace_contents, changes)[0] == 404
    assert refusal(files.delete_files, [a, c, empty, b]) == RUNTIME_ERROR
    assert out(box, f"cd {folder}; echo * new/*") == "b empty new new/*"
    files.delete_files([])
    files.delete_directories([folder, folder])
    assert refusal(info, box, folder) == MISSING
