"""The command line with CLOCHE_URL: whose disk a path means, and what a lost server costs."""

import contextlib
import json
import os
import signal
import subprocess

import pytest
from harness import PATIENCE, own_seconds, processes, until
from images import describe_tree, file, layer, runnable
from registries import Certificate
from test_run import Terminal
from test_workspace import GIT, Project
from tunnels import Stranger, Tunnel

SLEEP = ["sleep", own_seconds(700)]
COUNT = "for n in $(seq 50); do echo $n; sleep 0.02; done; exit 7"
NUMBERS = [f"{n}\n".encode() for n in range(1, 51)]


def sleeping():
    return SLEEP in processes().values()


def helpers(cli):
    program = str(cli.programs / "cloche-remote")
    return [pid for pid, line in processes().items() if line[:1] == [program]]


@pytest.fixture
def cli(server):
    """An owner's, to whom the server allows no folder."""
    cli = server.owner("ada").cli
    yield cli
    until(lambda: not helpers(cli))


@pytest.fixture
def box(cli):
    return cli.create()


@pytest.fixture
def tunnel(server, cli):
    with Tunnel(server) as tunnel:
        cli.env["CLOCHE_URL"] = tunnel.url
        yield tunnel


@pytest.fixture
def project(cli):
    project = Project(cli)
    subprocess.run(["chown", "-R", "0:0", project.path], check=True)
    project.host = lambda script: subprocess.check_output(
        ["sh", "-ec", script], cwd=project.path, env={"PATH": "/usr/bin"}, text=True
    ).strip()
    return project


def test_a_root_folder_is_sent_once_and_again_when_it_changes(cli, tunnel, busybox):
    root = cli.folder / "root"
    subprocess.run(["cp", "-a", busybox.removeprefix("rootfs:"), root], check=True)
    for text, imports in (("one", 1), (None, 1), ("two", 2)):
        if text:
            (root / "note").write_text(text)
        said = cli.sh("cat /note", image="rootfs:root")
        assert (said, tunnel.count("images/import")) == (text or "one", imports)


def test_images_come_from_the_callers_disk_and_go_back_to_it(cli):
    runnable(layer(file("note", b"mine")), Env=["K=v"]).write(cli.folder / "layout")
    assert cli.sh("echo $K $(cat /note)", image="oci:layout:t") == "v mine"
    cli.out("image", "import", "oci:layout:t", "app")
    cli.out("image", "export", "app", "app.tar")
    assert cli.sh("cat /note", image="oci-archive:app.tar") == "mine"
    piped = cli("image", "export", "app", "-").stdout
    assert piped == (cli.folder / "app.tar").read_bytes()
    cli.out("image", "import", "-", "piped", input=piped)
    assert cli.sh("cat /note", image="piped") == "mine"
    argv = ["skopeo", "--insecure-policy", "copy", "-q", "oci:layout:t", "docker-archive:d.tar"]
    subprocess.run(argv, cwd=cli.folder, check=True)
    assert cli.sh("cat /note", image="docker-archive:d.tar") == "mine"
    assert "'layout/index.json'" in cli.refusal("image", "import", "layout/index.json", "bad")
    assert "absent" in cli.refusal("run", "oci:absent:t", "true")
    assert "nosuch" in cli.refusal("run", "oci:layout:nosuch", "true")
    assert "absent" in cli.refusal("image", "export", "absent", "new.tar")
    assert not (cli.folder / "new.tar").exists()


def test_a_snapshot_is_exported_and_imported(cli, busybox):
    box = cli.create(image=busybox)
    cli.inside(box, "echo kept >note")
    cli.out("snapshot", "create", box, "first")
    cli.out("snapshot", "export", "first", "first.tar")
    cli.out("snapshot", "import", "first.tar", "second")
    assert cli.sh("cat note", image="snapshot:second") == "kept"


def test_a_bind_is_the_servers_and_cp_is_the_callers(cli, box):
    tree = cli.make_folder("tree")
    assert "--allow-folder" in cli.refusal("create", "-v", f"{tree}:/tree", "host")
    (tree / "deep").mkdir()
    (tree / "deep/data").write_bytes(os.urandom(1 << 20))
    os.utime(tree / "deep/data", (1e9, 1e9))
    (tree / "link").symlink_to("deep/data")
    cli.out("cp", "tree", f"{box}:/workspace")
    cli.out("cp", f"{box}:tree", "back")
    assert describe_tree(cli.folder / "back") == describe_tree(tree)
    assert "absent" in cli.refusal("cp", "absent", f"{box}:x")
    assert "absent" in cli.refusal("cp", f"{box}:absent", "x")
    assert "absent" in cli.refusal("cp", "tree", f"{box}:/absent/below")


def test_a_workspace_is_sent_reviewed_and_applied(cli, project):
    script = "test ! -e .env; echo new >a; rm b; printf '\\0\\1' >bin; chmod +x src/c; mkdir empty"
    box = project.open(script, "--exclude", ".env")
    assert not list(cli.home.rglob(".env"))
    changes = "M a\nD b\nA bin\nA empty/\nM src/c"
    assert (cli.out("diff", box), project.read("a")) == (changes, "old a")
    assert cli.out("apply", box, project.path / "a") == "M a"
    assert (project.read("a"), project.read("b")) == ("new", "old b")
    assert cli.out("apply", box) == changes.removeprefix("M a\n")
    assert project.host("git status -s") == "M a\n D b\n M src/c\n?? bin"
    assert (project.path / "empty").is_dir()
    assert (project.read(".env"), cli.out("diff", box)) == ("old .env", "")
    cli.inside(box, "echo newer >a; rmdir empty")
    cli.out("apply", box)
    assert (project.read("a"), (project.path / "empty").exists()) == ("newer", False)


def test_an_exclusion_may_start_with_the_folders_path(cli, project):
    project.open("test ! -e .env; test -e a", "--exclude", project.path / ".env")
    assert not list(cli.home.rglob(".env"))
    assert "Not a directory" in cli.refusal("create", "--workspace", "project/a", "host")


def test_a_fork_is_applied_and_a_snapshots_child_is_refused(cli, project):
    box = project.open("echo new >a")
    cli.out("snapshot", "create", box, "s")
    assert "diff --patch" in cli.refusal("apply", cli.create(image="snapshot:s"))
    assert (cli.out("apply", cli.out("fork", box)), project.read("a")) == ("M a", "new")


def test_apply_writes_nothing_over_the_callers_own_changes(cli, project):
    box = project.open("echo theirs >a; echo theirs >b")
    (project.path / "b").write_text("mine\n")
    before = project.tree()
    assert "nothing was applied" in cli.refusal("apply", box)
    assert (project.tree(), cli.state(box)) == (before, "running")
    project.path.rename(cli.folder / "moved")
    assert "not on this machine" in cli.refusal("apply", box)


def test_commits_come_back_as_branches_or_a_bundle(cli, project):
    script = f"""git checkout -qb side; {GIT} commit -q --allow-empty -m aside; git checkout -q main
    echo new >a; {GIT} commit -qam second"""
    done = cli("run", "--name", "task", "--workspace", "project", "host", "sh", "-ec", script)
    assert done.returncode == 0, done.stderr
    cli.out("apply", "--only-commits", "--bundle", "task.bundle", "task")
    assert "refs/heads/side" in project.host("git bundle list-heads ../task.bundle")
    assert project.read("a") == "old a"
    done = cli("apply", "task")
    assert b"git reset cloche/task" in done.stderr
    assert project.host("git log -1 --format=%s cloche/task; cat a") == "second\nnew"
    assert project.host("git log -1 --format=%s cloche/task-side") == "aside"


def test_a_folder_that_is_no_repository_gets_the_files_and_a_warning(cli):
    folder = cli.make_folder("plain")
    box = cli.create("--workspace", folder)
    cli.inside(box, f"git init -q; echo new >a; git add a; {GIT} commit -qm first")
    done = cli("apply", box)
    assert (done.returncode, os.listdir(folder)) == (0, ["a"]), done.stderr
    assert b"--bundle FILE" in done.stderr


def test_a_terminal_resizes_and_takes_ctrl_c(cli, box):
    script = "trap 'stty size' WINCH; stty size; while :; do sleep .05; done"
    terminal = Terminal(cli, "exec", "-it", box, "sh", "-c", script)
    with terminal.child:
        terminal.expect(b"30 100\r\n")
        terminal.resize(40, 120)
        terminal.expect(b"40 120\r\n")
        os.write(terminal.master, b"\x03")
        assert terminal.child.wait(PATIENCE) == 130


def test_a_create_that_its_caller_leaves_is_undone(cli, tunnel, server):
    tunnel.open.clear()
    with cli.spawn("create", "host") as child:
        until(server.cloche.keepers)
        child.kill()
    tunnel.open.set()
    until(lambda: tunnel.count("^DELETE") and not cli.json("ls"))


def test_a_signal_is_passed_on(cli, box):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep .05; done"
    with cli.spawn("exec", box, "sh", "-c", script) as child:
        assert child.stdout.readline() == b"ready\n"
        child.terminate()
        assert child.wait(PATIENCE) == 9


def test_much_input_and_readers_that_leave_early(cli, box):
    data = os.urandom(8 << 20)
    assert cli("exec", "-i", box, "cat", input=data).stdout == data
    done = cli("exec", "-i", box, "head", "-c1", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data[:1], b"")
    with cli.spawn("exec", box, "yes") as child:
        child.stdout.read(1)
        child.stdout.close()
        assert child.wait(PATIENCE) == 128 + signal.SIGPIPE
    until(lambda: cli.json("ps", box)[-1]["state"] == "finished")


def test_input_waits_out_a_pause_and_a_restart(cli, tunnel, server, box):
    direct = server.owner("ada").cli
    with cli.spawn("exec", "-i", box, "cat", stdin=subprocess.PIPE, bufsize=0) as child:
        child.stdin.write(b"one\n")
        assert child.stdout.readline() == b"one\n"
        direct.out("pause", box)
        child.stdin.write(b"two\n")
        until(lambda: tunnel.count("/wait$"))
        server.restart()
        direct.out("resume", box)
        assert child.communicate(b"three\n", PATIENCE) == (b"two\nthree\n", b"")


def test_a_killed_caller_takes_its_commands_and_runs_with_it(cli, box):
    background = cli.out("exec", "-d", box, "sleep", "500")
    for words in (["exec", box], ["exec", "--json", box], ["run", "host"]):
        with cli.spawn(*words, *SLEEP) as child:
            until(sleeping)
            child.kill()
        until(lambda: not sleeping() and not helpers(cli))
    until(lambda: [each["id"] for each in cli.json("ls")] == [box])
    assert [each["id"] for each in cli.json("ps", box) if each["state"] == "running"] == [
        background
    ]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_every_stream_goes_on_after_a_restart(cli, server, box, how):
    """Each command prints 1 to 10, and the rest once the server has gone."""
    gate = 'seq 10; until [ -e go ]; do sleep .02; done; seq 11 50; echo "$0" >&2'
    script = ["sh", "-c", f"{gate}; until [ -e end ]; do sleep .02; done; touch new; exit 7", "e"]
    logged = cli.create()
    cli.out("exec", "-d", logged, *script)
    until(lambda: len(cli.json("logs", logged)) == 10)
    ten, rest = b"".join(NUMBERS[:10]), b"".join(NUMBERS[10:])
    streams = {
        "exec": ["exec", box, *script],
        "json": ["exec", "--json", box, *script],
        "run": ["run", "host", *script],
        "workspace": ["run", "--json", "--workspace", cli.make_folder("empty"), "host", *script],
        "logs": ["logs", "-f", logged],
        "entries": ["logs", "-f", "--json", "--tail", "1", "--source", "stdout", logged],
        "quiet": ["logs", "-f", "--tail", "1", "--source", "stderr", logged],
        "events": ["events", "--json", logged],
        "metrics": ["metrics", "-f", logged],
    }
    with contextlib.ExitStack() as stack:
        child = {name: stack.enter_context(cli.spawn(*words)) for name, words in streams.items()}
        for name in ("exec", "run", "logs"):
            assert child[name].stdout.read(len(ten)) == ten
        assert json.loads(child["entries"].stdout.readline())["data"] == "10\n"
        assert json.loads(child["events"].stdout.readline())["ready"]
        assert child["metrics"].stdout.readline().startswith(b"cpu")
        until(lambda: len(cli.json("ps", box)) == 2 and len(cli.json("ls")) == 4)
        boxes = [each["id"] for each in cli.json("ls")]
        until(lambda: all(cli("logs", each).stdout for each in boxes))

        server.stop(how)
        for each in boxes:
            server.cloche.out("fs", "write", each, "go", input=b"")
        until(lambda: len(server.cloche.json("logs", logged)) == 51)
        server.start()
        for name in ("exec", "run", "logs"):
            assert child[name].stdout.read(len(rest)) == rest
        for each in boxes:
            cli("fs", "write", each, "end", input=b"")

        for name in ("exec", "run"):
            assert (*child[name].communicate(), child[name].returncode) == (b"", b"e\n", 7)
        results = [json.loads(child[name].stdout.read()) for name in ("json", "workspace")]
        for result in results:
            assert (result["stdout"].encode(), result["exit_code"]) == (ten + rest, 7)
        assert (results[1]["workspace_changed"], "status" in results[1]) == (True, False)
        cli.out("stop", logged)
        assert child["logs"].communicate() == (b"", b"e\n")
        assert child["quiet"].communicate() == (b"e\n", b"")
        assert "".join(json.loads(x)["data"] for x in child["entries"].stdout) == rest.decode()
        assert "ready" not in json.loads(child["events"].stdout.readline())
        child["events"].kill()
        assert child["metrics"].wait(PATIENCE) == 0


def test_a_count_goes_on_through_a_tunnel_and_from_an_offset(cli, tunnel, server, box):
    with cli.spawn("exec", box, "sh", "-c", COUNT) as child:
        assert [child.stdout.readline() for _ in range(10)] == NUMBERS[:10]
        server.stop(signal.SIGKILL)
        before = tunnel.connections
        until(lambda: tunnel.connections > before + 5)
        server.start()
        assert (child.stdout.readlines(), child.wait()) == (NUMBERS[10:], 7)
    (command,) = cli.json("ps", box)
    done = cli("attach", "--from", len(b"".join(NUMBERS[:10])), box, command["id"])
    assert (done.stdout, done.returncode) == (b"".join(NUMBERS[10:]), 7)


def test_an_offset_that_has_expired_is_an_error(cli, server, box):
    script = "echo one; until [ -e go ]; do sleep .02; done; head -c 100000000 /dev/zero"
    with cli.spawn("exec", box, "sh", "-c", script) as child:
        assert child.stdout.readline() == b"one\n"
        server.stop(signal.SIGKILL)
        server.cloche.out("fs", "write", box, "go", input=b"")
        until(lambda: server.cloche.json("ps", box)[0]["state"] == "finished")
        server.start()
        said, complaint = child.communicate()
    assert (child.returncode, said) == (125, b"")
    assert b"offset 4 is no longer kept" in complaint


def test_a_run_that_ends_unseen_says_so_unless_it_has_a_name(cli, server):
    script = ["host", "sh", "-c", f"echo one; {' '.join(SLEEP)}; echo two; exit 7"]
    with cli.spawn("run", *script) as nameless, cli.spawn("run", "--name", "n", *script) as named:
        assert nameless.stdout.readline() == named.stdout.readline() == b"one\n"
        server.stop(signal.SIGKILL)
        for each in server.cloche.json("ls"):
            until(lambda each=each: server.cloche("exec", each["id"], "pidof", "sleep").stdout)
            server.cloche("exec", each["id"], "sh", "-c", "kill -INT $(pidof sleep)")
        until(lambda: not server.cloche.keepers())
        server.start()
        assert (named.stdout.read(), named.wait()) == (b"two\n", 7)
        assert b"ended while the server was away" in nameless.stderr.read()
        assert nameless.wait() == 125


def test_ctrl_c_gets_out_while_the_server_is_away(cli, server, box):
    with cli.spawn("exec", box, "sh", "-c", "echo ready; sleep 500") as child:
        assert child.stdout.readline() == b"ready\n"
        server.stop(signal.SIGKILL)
        child.send_signal(signal.SIGINT)
        assert b"may still be running" in child.stderr.readline()
        server.start()
        assert child.wait(PATIENCE) == 125


def test_what_is_safe_is_sent_again_and_done_once(cli, tunnel, box):
    append = ["sh", "-c", "echo x >>marks"]
    for pattern, words in [
        ("^POST .*/sandboxes$", ["create", "host"]),
        ("/exec$", ["exec", box, *append]),
        ("/commands$", ["exec", "-d", box, *append]),
        ("/fork$", ["fork", box]),
        ("/snapshots$", ["snapshot", "create", box, "one"]),
        ("/files/list", ["fs", "ls", box]),
        ("^GET .*/sandboxes\\b(?!/)", ["ls"]),
    ]:
        tunnel.requests.clear()
        tunnel.drop_reply_to(pattern)
        cli.out(*words)
        assert tunnel.count(pattern) == 2, pattern
    assert (len(cli.json("ls")), len(cli.json("ps", box))) == (3, 2)
    assert cli.out("fs", "read", box, "marks") == "x\nx"
    tunnel.drop_reply_to("^DELETE")
    cli.out("rm", "-f", box)
    assert tunnel.count("^DELETE") == 2


def test_what_is_not_safe_is_not_sent_again(cli, tunnel, box):
    command = cli.out("exec", "-d", box, "sleep", "500")
    cli.out("fs", "write", box, "a", input=b"x")
    for pattern, words in [
        ("/replace$", ["fs", "replace", box, "a", "x", "xx"]),
        ("/move$", ["fs", "mv", box, "a", "b"]),
        ("^PATCH", ["update", "--ttl", "1h", box]),
        ("/signal$", ["signal", box, command, "CONT"]),
    ]:
        tunnel.drop_reply_to(pattern)
        assert "may or may not have been done" in cli.refusal(*words)
        assert tunnel.count(pattern) == 1
    assert cli.out("fs", "read", box, "b") == "xx"


def test_input_that_may_be_lost_is_neither_sent_again_nor_ended(cli, tunnel, box):
    tunnel.drop_reply_to("^POST .*/stdin$")
    said = cli.refusal("exec", "-i", box, "sh", "-c", "cat >got", input=b"one ")
    (command,) = cli.json("ps", box)
    assert f"cloche attach -i {box} {command['id']}" in said
    assert (tunnel.count("/stdin$"), command["state"]) == (1, "running")
    cli.out("attach", "-i", box, command["id"], input=b"two")
    assert cli.out("fs", "read", box, "got") == "one two"


def test_a_unix_socket(make_server, cloche):
    cli = make_server(listen=f"unix:{cloche.folder}/socket").cli
    assert cli.sh("echo far") == "far"
    cli.env["CLOCHE_URL"] = "unix:socket"
    assert cli.sh("echo near") == "near"


def test_https_needs_a_trusted_certificate(make_server, cloche):
    own = Certificate(cloche.folder)
    server = make_server("--tls-cert", own.certificate, "--tls-key", own.key)
    cli = server.cli
    assert "SSL_CERT_FILE" in cli.refusal("ls")
    assert cli.out("run", "host", "echo", "safe", env={"SSL_CERT_FILE": "ca.crt"}) == "safe"
    assert "https://" in cli.refusal("ls", env={"CLOCHE_URL": f"http://127.0.0.1:{server.port}"})


@pytest.mark.parametrize("words", [["ls"], ["run", "host", "true"]], ids=["call", "stream"])
def test_a_wrong_url_or_key_is_named(cli, server, words):
    for name, value, expected in [
        ("CLOCHE_URL", "127.0.0.1:7411", "give http://HOST:PORT"),
        ("CLOCHE_URL", "http://127.0.0.1:1", "cannot reach http://127.0.0.1:1"),
        ("CLOCHE_URL", "unix:/absent", "cannot reach unix:/absent: No such file"),
        ("CLOCHE_URL", f"https://127.0.0.1:{server.port}", "use http://"),
        ("CLOCHE_URL", f"{server.url}/elsewhere", "check CLOCHE_URL"),
        ("CLOCHE_API_KEY", "", "set CLOCHE_API_KEY"),
        ("CLOCHE_API_KEY", "wrong", "CLOCHE_API_KEY"),
    ]:
        said = cli.refusal(*words, env={name: value})
        assert expected in said
    for ending in ("/", "/api/v1"):
        cli.out(*words, env={"CLOCHE_URL": server.url + ending})
    for answer in [
        b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n<html></html>",
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n",
        f"HTTP/1.1 307 Moved\r\nLocation: {server.url}\r\nContent-Length: 0\r\n\r\n".encode(),
        b"SSH-2.0-Stranger\r\n",
    ]:
        with Stranger(answer) as stranger:
            said = cli.refusal(*words, env={"CLOCHE_URL": stranger.url})
            assert "as Cloche does; check CLOCHE_URL" in said, answer
