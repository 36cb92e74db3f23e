"""E2B's commands, terminals and files, through its real SDKs."""

import asyncio
import gzip
import hashlib
import http.client
import io
import os
import threading

import e2b
import pytest
from e2b import AsyncSandbox, FilesystemEventType, FileType, PtySize, Sandbox
from e2b_door import envd, frame, open_door, out, stream
from harness import PATIENCE, until
from servers import Caller

START = "/process.Process/Start"
RAW = {"Content-Type": "application/octet-stream"}
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


@pytest.fixture(scope="module")
def door(shared, programs):
    with open_door(shared, programs, "--max-upload", "64m") as server:
        yield server


@pytest.fixture(scope="module")
def box(door):
    return Sandbox.create(timeout=3600, envs={"OUTER": "1", "BOTH": "outer"}, memory_mb=256)


def fails(box, command, **options):
    with pytest.raises(e2b.CommandExitException) as caught:
        box.commands.run(command, **options)
    return caught.value


def form(*parts):
    body = b""
    for name, file_name, data in parts:
        head = f'--cut\r\nContent-Disposition: form-data; name="{name}"; filename="{file_name}"'
        body += head.encode() + b"\r\n\r\n" + data + b"\r\n"
    return body + b"--cut--\r\n"


def test_a_command_gives_its_output_and_how_it_ended(box):
    result = box.commands.run(r"printf '\303'; sleep 0.05; printf '\251\n\n'; echo e >&2")
    assert (result.stdout, result.stderr, result.exit_code, result.error) == (
        "é\n\n",
        "e\n",
        0,
        None,
    )
    assert len(box.commands.run("head -c 20000000 /dev/zero | tr '\\0' a").stdout) == 20_000_000
    failure = fails(box, "echo a; exit 3")
    assert (failure.exit_code, failure.error, failure.stdout) == (3, "exit status 3", "a\n")
    failure = fails(box, "kill -TERM $$")
    assert (failure.exit_code, failure.error) == (-1, "signal: terminated")
    assert "memory" in fails(box, "python3 -c 'a = bytearray(b\"a\") * (600 << 20)'").error


def test_users_variables_and_working_directories(box):
    script = "echo $USER $LOGNAME $HOME $PWD $OUTER $BOTH"
    assert out(box, script, envs={"BOTH": "inner"}) == "user user /home/user /home/user 1 inner"
    assert out(box, script, user="root") == "root root /root /root 1 outer"
    box.files.make_dir("below")
    assert {out(box, "pwd", cwd=cwd) for cwd in ("below", "~/below", "/home/x/../user/below")} == {
        "/home/user/below"
    }
    assert out(box, "cat; echo end") == "end"
    with pytest.raises(e2b.InvalidArgumentException, match="/absent"):
        box.commands.run("true", cwd="/absent")
    with pytest.raises(e2b.AuthenticationException, match="nobody-at-all"):
        box.commands.run("true", user="nobody-at-all")


def test_a_missing_program_is_127(door, box):
    (_, start), (_, said), (_, end), last = stream(door, box, START, {"process": {"cmd": "absent"}})
    assert ("start" in start["event"], "stderr" in said["event"]["data"]) == (True, True)
    assert (end["event"]["end"]["exitCode"], last) == (127, (2, {}))


def test_the_deadline_is_the_processs_and_a_disconnect_is_nothing_to_it(box):
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 99", timeout=0.2)
    timed = box.commands.run("sleep 99", background=True, timeout=1)
    chatty = box.commands.run("seq 999999; touch done; sleep 99", background=True, timeout=0)
    timed.disconnect()
    chatty.disconnect()
    until(
        lambda: (
            box.files.exists("done") and [each.pid for each in box.commands.list()] == [chatty.pid]
        )
    )
    with pytest.raises(e2b.TimeoutException):
        box.commands.connect(chatty.pid, timeout=0.2).wait()
    assert chatty.kill()


def test_a_command_ends_with_its_output_or_at_a_signal(box):
    assert out(box, "(sleep 0.2; echo late) & echo early") == "early\nlate"
    assert out(box, "sleep 99 >/dev/null 2>&1 & echo free") == "free"
    held = box.commands.run("sleep 99 & echo $!", background=True)
    child = next(iter(held))[0]
    until(lambda: out(box, f"kill -0 {held.pid} || echo gone") == "gone")
    assert held.kill()
    assert (held.wait().exit_code, out(box, f"kill -0 {child.strip()} && echo alive")) == (
        0,
        "alive",
    )


def test_listing_connecting_and_killing(box):
    script = "echo before; read a; echo $a; sleep 99"
    handle = box.commands.run(script, background=True, stdin=True, envs={"A": "b"}, cwd="/tmp")
    assert next(iter(handle))[0] == "before\n"
    (info,) = [each for each in box.commands.list() if each.pid == handle.pid]
    assert (info.cmd, info.args, info.envs, info.cwd) == (
        "/bin/bash",
        ["-l", "-c", script],
        {"A": "b"},
        "/tmp",
    )
    readers = [box.commands.connect(handle.pid) for _ in range(2)]
    box.commands.send_stdin(handle.pid, "after\n")
    assert [next(iter(reader))[0] for reader in readers] == ["after\n"] * 2
    assert (box.commands.kill(handle.pid), box.commands.kill(handle.pid)) == (True, False)
    assert fails(box, f"kill -0 {handle.pid}").exit_code == 1
    for each in (handle, box.commands.connect(handle.pid)):
        with pytest.raises(e2b.CommandExitException, match="-1") as caught:
            each.wait()
        assert caught.value.error == "signal: killed"
    with pytest.raises(e2b.NotFoundException):
        box.commands.connect(999999)


def test_input(box):
    data = os.urandom(3 << 20)
    summing = box.commands.run("sha256sum", background=True, stdin=True)
    summing.send_stdin(b"")
    summing.send_stdin(data[:100])
    box.commands.stream_input(summing.pid, [data[100 : 1 << 20], data[1 << 20 :]])
    summing.close_stdin()
    assert summing.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()
    deaf = box.commands.run("sleep 99", background=True)
    for call in (box.commands.send_stdin, box.pty.send_stdin):
        with pytest.raises(e2b.SandboxException, match=r"stdin is not|no terminal"):
            call(deaf.pid, b"a")
    deaf.close_stdin()
    deaf.kill()
    for call in (box.commands.send_stdin, lambda pid, data: box.commands.stream_input(pid, [data])):
        with pytest.raises(e2b.NotFoundException):
            call(deaf.pid, "a")


def test_a_terminal(box):
    terminal = box.pty.create(PtySize(rows=10, cols=50), envs={"A": "b"})
    terminal.disconnect()
    terminal, shown = box.pty.connect(terminal.pid), []
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=120))
    with pytest.raises(e2b.SandboxException, match="Ctrl-D"):
        box.commands.close_stdin(terminal.pid)
    box.pty.send_stdin(terminal.pid, b"echo $A $(tput cols) $(tput lines) $(id -un)\n")
    box.pty.stream_input(terminal.pid, [b"ex", b"it\n"])
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"b 120 30 user\r\n" in b"".join(shown)
    other = box.pty.create(PtySize(rows=10, cols=50))
    assert (box.pty.kill(other.pid), box.pty.kill(other.pid)) == (True, False)


def test_keepalives_tags_and_bad_frames(door, box):
    request = {"process": {"cmd": "cat"}, "tag": "mine"}
    events = stream(door, box, START, request, Keepalive_Ping_Interval="1")
    assert [[*next(events)[1]["event"]] for _ in range(2)] == [["start"], ["keepalive"]]
    closed = envd(door, box, "POST", "/process.Process/CloseStdin", {"process": {"tag": "mine"}})
    assert (closed.json, [*events][-1]) == ({}, (2, {}))
    for body in (
        b"",
        b"\0\0\0\0\1{",
        frame(request, 1),
        frame(request) * 2,
        frame({}),
        b"\0\xff\xff\xff\xff",
    ):
        ((flags, end),) = stream(door, box, START, body)
        assert (flags, end["error"]["code"]) == (2, "invalid_argument")
    assert envd(door, box, "POST", "/process.Process/Other", {}).json["code"] == "unimplemented"


def test_a_kill_cuts_streams_once_health_says_so(door):
    box = Sandbox.create()
    handle = box.commands.run("sleep 99", background=True)
    watch = stream(door, box, "/filesystem.Filesystem/WatchDir", {"path": "/tmp"})
    assert next(watch) == (0, {"start": {}})
    killer = threading.Thread(target=box.kill)
    killer.start()
    with pytest.raises(e2b.exceptions.SandboxNotRunningException):
        handle.wait()
    with pytest.raises(http.client.IncompleteRead):
        next(watch)
    killer.join()


@pytest.mark.parametrize("how", [{}, {"gzip": True}, {"use_octet_stream": True}], ids=str)
def test_writing_and_reading(box, how):
    data = os.urandom(1 << 20) + b"\r\n--" * 100_000
    for content in (data, b"", io.BytesIO(data)):
        made = box.files.write("new/deep/é.bin", content, **how)
        assert (made.name, made.path, made.type) == (
            "é.bin",
            "/home/user/new/deep/é.bin",
            FileType.FILE,
        )
        assert box.files.read(made.path, "bytes", gzip=True) == (data if content else b"")
    assert b"".join(box.files.read("~/new/deep/é.bin", "stream")) == data
    assert out(box, "stat -c %U:%a new new/deep/*") == "user:755\nuser:644"
    several = [{"path": path, "data": path} for path in ("new/a b", '/0/"q".txt', "new/empty")]
    assert [box.files.read(each.path) for each in box.files.write_files(several, **how)] == [
        each["path"] for each in several
    ]
    box.files.remove("new")


def test_a_write_is_in_place_and_root_does_it_for_the_user(box):
    out(box, "echo old >first; ln first second; sudo install -m 600 /dev/null /etc/closed")
    box.files.write("first", "new")
    box.files.write("/etc/closed", "x")
    assert (box.files.read("second"), box.files.get_info("/etc/closed").owner) == ("new", "user")
    assert box.files.write("a", "b", user="root").path == "/root/a"
    assert (box.files.read("/root/a"), box.files.get_info("a", user="root").owner) == ("b", "root")


def test_what_a_read_or_a_write_refuses(door, box):
    for path in ("absent", "/etc/passwd/below"):
        with pytest.raises(e2b.FileNotFoundException):
            box.files.read(path)
    for call in (
        lambda: box.files.read("/tmp"),
        lambda: box.files.write("/tmp", ""),
        lambda: box.files.read("~root/a"),
    ):
        with pytest.raises(e2b.InvalidArgumentException):
            call()
    with pytest.raises(e2b.AuthenticationException):
        box.files.write("a", "b", user="nobody-at-all")
    with pytest.raises(e2b.NotEnoughSpaceException):
        box.files.write("/dev/full-up", bytes(2 << 20))
    box.files.write("safe", "old")
    for body, headers, status in [
        (b"a", {"Content-Type": "text/plain"}, 400),
        (b"not gzip", RAW | {"Content-Encoding": "gzip"}, 400),
        (gzip.compress(b"new" * 9999)[:-9], RAW | {"Content-Encoding": "gzip"}, 400),
        (gzip.compress(bytes(65 << 20), 1), RAW | {"Content-Encoding": "gzip"}, 413),
        (form(("file", "a", b"new"))[:-12], FORM, 400),
        (b"a", RAW | {"X-Metadata-a": "b" * 4096}, 400),
    ]:
        for path in ("safe", "never"):
            assert (
                envd(door, box, "POST", "/files", body, headers, path=path).json["code"] == status
            )
        assert box.files.read("safe") == "old"
        until(lambda: not box.files.exists("never"))


def test_forms_and_ranges(door, box):
    body = form(("other", "x", b"skipped"), ("file", "f1", b""), ("file", "f2", b"0123456789"))
    assert [each["name"] for each in envd(door, box, "POST", "/files", body, FORM).json] == [
        "f1",
        "f2",
    ]
    assert envd(door, box, "GET", "/files", None, {"Range": "bytes=2-4"}, path="f2").body == b"234"
    twice = form(("file", "f3", b"1"), ("file", "./f3", b"2"))
    assert envd(door, box, "POST", "/files", twice, FORM).status == 400


def test_metadata(box):
    assert box.files.write("tagged", "", metadata={"Key": "a b"}).metadata == {"key": "a b"}
    script = "import os; print(os.getxattr('tagged', 'user.e2b.key'))"
    script += "; os.setxattr('tagged', 'user.e2b.own', b'1')"
    assert out(box, f'python3 -c "{script}"') == "b'a b'"
    assert box.files.rename("tagged", "moved").metadata == {"key": "a b", "own": "1"}
    box.files.write("moved", "", metadata={"other": "2"})
    assert [each.metadata for each in box.files.list(".") if each.name == "moved"] == [
        {"other": "2"}
    ]
    box.files.write("moved", "")
    assert box.files.get_info("moved").metadata is None


def test_folders_and_entries(box):
    assert (box.files.make_dir("tree/a/b"), box.files.make_dir("tree/a")) == (True, False)
    out(
        box,
        "cd tree; echo hello >a.txt; ln -s a.txt link; ln -s a up; "
        "ln -s no dangling; mkfifo pipe; ln -s tree ../way",
    )
    paths = [each.path.removeprefix("/home/user/way/") for each in box.files.list("way", depth=2)]
    assert [path for path in paths if path != "dangling"] == ["a", "a/b", "a.txt", "link", "up"]
    assert len(box.files.list("tree/a")) == 1
    entry, folder, link = (box.files.get_info(f"tree/{name}") for name in ("a.txt", "a/b", "link"))
    assert (entry.size, entry.mode, entry.permissions, entry.owner, entry.group) == (
        6,
        0o644,
        "-rw-r--r--",
        "user",
        "user",
    )
    assert (folder.type, folder.permissions, folder.size > 0) == (FileType.DIR, "drwxr-xr-x", True)
    assert (link.symlink_target, link.symlink_target_type, link.mode, link.size) == (
        entry.path,
        FileType.FILE,
        0o644,
        5,
    )
    assert [box.files.exists(path) for path in ("tree", "absent", "tree/a.txt/b")] == [
        True,
        False,
        False,
    ]
    for call in (box.files.make_dir, box.files.list, box.files.watch_dir):
        with pytest.raises(e2b.InvalidArgumentException):
            call("tree/a.txt")
    for call in (
        box.files.get_info,
        box.files.list,
        box.files.watch_dir,
        lambda path: box.files.rename(path, "b"),
    ):
        with pytest.raises(e2b.FileNotFoundException):
            call("absent")
    assert box.files.rename("tree/a.txt", "made/too/c").path == "/home/user/made/too/c"
    box.files.make_dir("hollow")
    box.files.rename("tree/a", "hollow")
    assert (box.files.get_info("made/too").owner, box.files.exists("hollow/b")) == ("user", True)
    for _ in range(2):
        box.files.remove("tree")
    assert not box.files.exists("tree")


def test_a_polled_watch(door, box):
    box.files.make_dir("watched")
    watch, seen = box.files.watch_dir("watched", recursive=True, include_entry=True), []

    def saw(name, kind):
        seen.extend(watch.get_new_events())
        return next((each for each in seen if (each.name, each.type) == (name, kind)), None)

    box.files.make_dir("watched/sub")
    until(lambda: saw("sub", FilesystemEventType.CREATE))
    box.files.write("watched/sub/a", "1")
    assert (
        until(lambda: saw("sub/a", FilesystemEventType.WRITE)).entry.path
        == "/home/user/watched/sub/a"
    )
    out(box, "cd watched; chmod 600 sub/a; mv sub/a b; rm b")
    assert until(lambda: saw("b", FilesystemEventType.REMOVE)).entry is None
    assert all(
        saw(name, FilesystemEventType[kind])
        for name, kind in [
            ("sub/a", "CREATE"),
            ("sub/a", "CHMOD"),
            ("sub/a", "RENAME"),
            ("b", "CREATE"),
        ]
    )
    asking = "/filesystem.Filesystem/GetWatcherEvents", {"watcherId": watch._watcher_id}
    with Sandbox.create() as other:
        assert envd(door, other, "POST", *asking).json["code"] == "not_found"
    watch.stop()
    assert envd(door, box, "POST", *asking).json["code"] == "not_found"


def test_signed_urls(door, box):
    def send(method, url, body=None, **headers):
        return Caller(door, None).send(
            method, "/" + url.removeprefix(door.url), body, FORM | headers
        )

    up = send("POST", box.upload_url("signed", "root", 100), form(("file", "ignored", b"hello")))
    assert up.json == [{"name": "signed", "path": "/root/signed", "type": "file"}]
    url = box.download_url("signed", "root", 100)
    assert (send("GET", url).body, send("GET", box.download_url("/root/signed")).body) == (
        b"hello",
        b"hello",
    )
    assert send("GET", url, Host=box.get_host(49983)).body == b"hello"
    expired = send("GET", box.download_url("signed", "root", -100))
    assert expired.json == {"code": 401, "message": "signature is already expired"}
    for forged in (
        url.replace("=signed", "=other"),
        url.replace("=root", "=user"),
        url + "0",
        url.partition("&signature")[0],
    ):
        assert send("GET", forged).status == 401
    assert send("POST", url, form(("file", "a", b"no"))).status == 401
    assert send("GET", url, **{"X-Access-Token": "wrong"}).status == 401


def test_git(box):
    git = box.git
    git.configure_user("Test", "test@example.test")
    git.init("origin.git", bare=True, initial_branch="main")
    git.init("repo", initial_branch="main")
    box.files.write("repo/a", "1")
    git.add("repo")
    git.commit("repo", "First")
    git.remote_add("repo", "origin", "/home/user/origin.git")
    git.push("repo", "origin", "main")
    git.clone(git.remote_get("repo", "origin"), "copy")
    git.create_branch("copy", "side")
    box.files.write("copy/a", "2")
    assert not git.status("copy").is_clean
    git.restore("copy", ["a"])
    git.reset("copy", "hard", "HEAD")
    git.checkout_branch("copy", "main")
    git.delete_branch("copy", "side")
    git.pull("copy")
    git.set_config("a.b", "c")
    git.dangerously_authenticate("name", "word", host="git.test")
    assert (git.branches("copy").branches, git.get_config("a.b"), box.files.read("copy/a")) == (
        ["main"],
        "c",
        "1",
    )


def test_the_asyncio_sdk(box):
    async def use():
        own, changes, shown = await AsyncSandbox.connect(box.sandbox_id), asyncio.Queue(), []
        await own.files.make_dir("async")
        watch = await own.files.watch_dir("async", changes.put_nowait)
        await own.files.write_files([{"path": "async/a", "data": "1"}], gzip=True)
        assert (await asyncio.wait_for(changes.get(), PATIENCE)).name == "a"
        await watch.stop()
        await own.files.rename("async/a", "async/b")
        assert await own.files.list("async") == [await own.files.get_info("async/b")]
        cat = await own.commands.run("cat async/b -", background=True, stdin=True)
        assert cat.pid in [each.pid for each in await own.commands.list()]
        await cat.send_stdin("2")
        feed = own.commands.stream_input(cat.pid)
        await feed.send("3")
        await feed.close()
        await cat.close_stdin()
        assert (await cat.wait()).stdout == "123"
        terminal = await own.pty.create(PtySize(rows=5, cols=9), shown.append)
        await own.pty.resize(terminal.pid, PtySize(rows=5, cols=77))
        await own.pty.send_stdin(terminal.pid, b"tput cols; exit\n")
        await terminal.wait()
        assert b"77\r\n" in b"".join(shown)
        await own.files.remove("async")
        assert not await own.files.exists("async")
        with pytest.raises(e2b.CommandExitException):
            await own.commands.run("false")

    asyncio.run(use())
