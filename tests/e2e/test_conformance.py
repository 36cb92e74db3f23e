"""What must hold whatever runs the sandbox. A provider does a thing or refuses it by name."""

import os
import re
import signal
import socket
import urllib.parse

import pytest
from harness import ROOT, until
from providers import make_place

PLACES = ["native", "vm", "shell by ssh", "shell into busybox", "opensandbox", "mock", "remote"]
AWKWARD_NAMES = [
    "with space",
    "-rf",
    'it\'s "quoted"',
    "two\nlines\n",
    "$(touch pwned); `id` *",
    "back\\slash\\n%s",
    "\udcff\udc81\x01\x1e é",
]


@pytest.fixture(params=PLACES)
def place(request, cloche):
    return make_place(request.param, cloche, request)


def names(cloche, box, *args):
    return [each["name"] for each in cloche.json("fs ls", box, *args)]


def test_a_sandbox_stops_starts_again_with_its_files_and_is_removed(place, cloche):
    box = place.create("--name", "one", "--label", "job=7")
    (listed,) = cloche.json("ls", "--provider", place.provider, "--label", "job=7")
    assert (listed["id"], listed["name"], listed["state"]) == (box, "one", "running")
    assert "exists" in cloche.refusal("create", *place.spec("--name", "one"))
    cloche.out("ping", box)
    cloche.out("fs", "write", box, "kept", input=b"still here")
    assert "stop it first" in cloche.refusal("rm", box)
    for verb, reason in (("stop", "stopped"), ("kill", "killed")):
        cloche.out(verb, box)
        now = cloche.json("inspect", box)
        assert (now["state"], now["reason"]) == ("stopped", reason)
        assert "is stopped" in cloche.refusal("exec", box, "true")
        cloche.out("start", box)
    assert cloche.out("fs", "read", box, "kept") == "still here"
    cloche.out("rm", "-f", box)
    assert cloche.state(box) == "removed"


def test_a_run_gives_its_result_and_leaves_no_sandbox(place, cloche):
    argv = place.command(
        "echo out; echo err >&2; exit 3", stdout="out\n", stderr="err\n", exit_code=3
    )
    done = cloche("run", *place.spec(), *argv)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"out\n", b"err\n")
    assert cloche.json("ls", "--provider", place.provider) == []


def test_a_deadline_stops_it_and_auto_resume_starts_it(place, cloche):
    box = place.create("--ttl", "1h", "--auto-resume")
    cloche.out("update", "--ttl", "100ms", box)
    (ended,) = cloche.json("wait", box)
    assert (ended["state"], ended["reason"]) == ("stopped", "ttl")
    cloche.out("update", "--ttl", "0", box)
    cloche.out("exec", box, "true")
    assert cloche.state(box) == "running"


def test_a_drain_lets_commands_finish(place, cloche):
    argv = place.command("sleep 1; echo done", stdout="done\n", delay_ms=1000)
    box = place.create()
    command = cloche.out("exec", "-d", box, *argv)
    (ended,) = cloche.json("drain", box)
    assert (ended["state"], ended["reason"]) == ("stopped", "drained")
    assert cloche.out("attach", box, command) == "done"


def test_a_pause(place, cloche):
    box = place.create()
    if not place.features["pause"]:
        assert "cannot give a pause" in cloche.refusal("pause", box)
        return
    cloche.out("pause", box)
    assert "'cloche resume' wakes it" in cloche.refusal("exec", box, "true")
    assert cloche.json("metrics", box)["memory_limit_bytes"] == 2 << 30
    cloche.out("resume", box)
    cloche.out("exec", box, "true")


def test_a_command_gets_its_variables_folder_and_stdin(place, cloche):
    argv = place.command('echo "$A $B $PWD"; cat', stdout=f"spec own {place.root}/sub\ninput")
    box = place.create("-e", "A=spec", "-e", "B=spec")
    cloche.out("fs", "mkdir", box, "sub")
    said = cloche.out(
        "exec", "-i", "-e", "B=own", "-w", f"{place.root}/sub", box, *argv, input=b"input"
    )
    assert said == f"spec own {place.root}/sub\ninput"


def test_a_timeout_kills_and_keeps_the_output(place, cloche):
    argv = place.command("echo so far; sleep 500", stdout="so far\n", running=True)
    result = cloche.json("exec", "--timeout", "2s", place.create(), *argv)
    assert (result["reason"], result["exit_code"], result["stdout"]) == ("timeout", 124, "so far\n")


def test_a_background_command_is_listed_read_from_an_offset_and_signalled(place, cloche):
    argv = place.command("echo 0123456789; exec sleep 500", stdout="0123456789\n", running=True)
    box = place.create()
    command = cloche.out("exec", "-d", box, *argv)
    until(lambda: cloche.out("logs", box))
    assert [(each["id"], each["state"]) for each in cloche.json("ps", box)] == [
        (command, "running")
    ]
    cloche.out("signal", box, command, "INT")
    done = cloche("attach", "--from", "7", box, command)
    assert (done.returncode, done.stdout) == (128 + signal.SIGINT, b"789\n")
    (ended,) = cloche.json("ps", box)
    assert (ended["reason"], ended["signal"]) == ("signaled", signal.SIGINT)
    assert "not running" in cloche.refusal("signal", box, command)


def test_the_main_process_and_the_log(place, cloche):
    argv = place.command(
        "echo a; echo b; echo c >&2; sleep 500", stdout="a\nb\n", stderr="c\n", running=True
    )
    box = place.create(main=argv)
    until(lambda: len(cloche.json("logs", box)) == 3)
    assert cloche.json("inspect", box)["main"]["state"] == "running"
    assert [each["data"] for each in cloche.json("logs", "--source", "stderr", box)] == ["c\n"]
    first, second = cloche.json("logs", "--source", "stdout", "--command", "main", box)
    assert (first["data"], second["data"]) == ("a\n", "b\n")
    assert cloche.out("logs", "--source", "stdout", "--cursor", first["cursor"], box) == "b"
    assert cloche.out("logs", "--source", "stdout", "--tail", "1", box) == "b"
    with cloche.spawn("logs", "-f", "--source", "stdout", box) as follower:
        assert follower.stdout.readline() == b"a\n"
        cloche.out("stop", box)
        assert follower.stdout.read() == b"b\n"
    assert cloche.json("inspect", box)["main"]["reason"] == "sandbox_stopped"
    cloche.out("start", box)
    until(lambda: cloche.out("logs", "--source", "stdout", box) == "a\nb\na\nb")


def test_metrics(place, cloche):
    argv = place.command("exec sleep 500", running=True)
    box = place.create()
    assert cloche.json("metrics", box)["processes"] == 0
    cloche.out("exec", "-d", box, *argv)
    measured = cloche.json("metrics", box)
    assert (measured["processes"], measured["cpu_count"] >= 1) == (1, True)
    assert (
        measured["memory_used_bytes"] + measured["memory_available_bytes"]
        == measured["memory_limit_bytes"]
    )
    assert (measured["memory_used_bytes"] > 0) == (place.provider != "mock")
    assert {"cpu_percent", "uptime_ms", "disk_write_bytes", "network_sent_bytes"} < measured.keys()


def test_ports(place, cloche):
    if not place.features["ports"]:
        assert "cannot give published ports" in cloche.refusal("create", *place.spec("-p", "0:80"))
        assert "cannot give published ports" in cloche.refusal("url", place.create(), "80")
        return
    box = place.create("-p", "0:80", main=place.command("nc -ll -p 80 -e echo hello", running=True))
    (port,) = cloche.json("inspect", box)["ports"]
    url = urllib.parse.urlsplit(cloche.out("url", box, "80"))
    server = urllib.parse.urlsplit(cloche.env.get("CLOCHE_URL", "")).port
    assert url.port == (server or port["host_port"])
    assert server or url.hostname == "127.0.0.1"

    def greets():
        with socket.create_connection(("127.0.0.1", port["host_port"])) as peer:
            try:
                return peer.recv(99) == b"hello\n"
            except ConnectionResetError:
                return False

    if place.provider != "mock":
        until(greets)
    cloche.out("url", box, "81")
    # A server's URL leads through the server, and opens no port of its machine.
    assert len(cloche.json("inspect", box)["ports"]) == (1 if server else 2)


def test_files_are_exact_whatever_their_names_and_bytes(place, cloche):
    box = place.create()
    data = bytes(range(256)) * 3 + b"\n\n"
    for name in AWKWARD_NAMES:
        cloche.out("fs", "write", "--", box, f"{name}/{name}", input=data)
        assert cloche("fs", "read", "--", box, f"{name}/{name}").stdout == data
    back = cloche.folder / "back"
    cloche.out("cp", f"{box}:{place.root}", back)
    assert sorted(os.listdir(back)) == sorted(AWKWARD_NAMES)
    assert all((back / name / name).read_bytes() == data for name in AWKWARD_NAMES)
    cloche.out("fs", "rm", "-r", "--", box, *AWKWARD_NAMES)
    assert names(cloche, box) == []


def test_a_large_file_and_ranges_of_it(place, cloche):
    box = place.create()
    data = os.urandom((4 << 20) + 3)
    assert cloche.json("fs write", box, "big", input=data)["bytes_written"] == len(data)
    assert cloche("fs", "read", box, "big").stdout == data
    assert cloche("fs", "read", "--range", "0-9", box, "big").stdout == data[:10]
    assert cloche("fs", "read", "--range", "4194300-9999999", box, "big").stdout == data[4194300:]
    cloche.out("fs", "write", box, "big", input=b"")
    assert cloche("fs", "read", box, "big").stdout == b""


def test_files_are_described_listed_and_found(place, cloche):
    box = place.create()
    for path in ("src/a.py", "src/deep/b.py", "src/deep/c.txt", "src.txt"):
        cloche.out("fs", "write", "--mode", "640", box, path, input=b"12345")
    entry = cloche.json("fs stat", box, "src/../src/a.py")
    assert (entry["path"], entry["type"]) == (f"{place.root}/src/a.py", "file")
    assert (entry["size_bytes"], entry["mode"], entry["uid"]) == (5, 0o640, 0)
    assert names(cloche, box) == ["src", "src.txt"]
    assert names(cloche, box, "-r") == ["src", "a.py", "deep", "b.py", "c.txt", "src.txt"]
    assert [each["name"] for each in cloche.json("fs find", box, "*.py")] == ["a.py", "b.py"]
    assert [each["name"] for each in cloche.json("fs find", box, "**/deep/*.txt")] == ["c.txt"]
    assert [cloche("fs", "exists", box, path).returncode for path in ("src", "src.txt/x")] == [0, 1]


def test_files_are_changed(place, cloche):
    box = place.create()
    cloche.out("fs", "write", "--mode", "755", box, "a/run", input=b"x=$1 .* x=$1\0")
    assert cloche.json("fs replace", box, "a/run", "x=$1", "\\1&\n")["replacements"] == 2
    assert cloche.json("fs replace", box, "a/run", "absent", "")["replacements"] == 0
    assert cloche.json("fs cp", box, "a", "b")["entries"] == 2
    cloche.out("fs", "mv", box, "b", "a")
    assert cloche("fs", "read", box, "a/b/run").stdout == b"\\1&\n .* \\1&\n\0"
    assert cloche.json("fs stat", box, "a/b/run")["mode"] == 0o755
    assert cloche.json("fs chmod", "-r", box, "700", "a/b")["entries"] == 2
    cloche.out("fs", "chown", box, "12:34", "a/b/run")
    cloche.out("fs", "write", box, "a/b/run", input=b"new")
    entry = cloche.json("fs stat", box, "a/b/run")
    assert (entry["mode"], entry["uid"], entry["gid"]) == (0o700, 12, 34)


def test_file_errors_have_the_same_types(place, cloche):
    box = place.create()
    cloche.out("fs", "write", box, "full/file", input=b"")
    cases = [
        ("file.read", "absent", {}, "not_found"),
        ("file.read", "full", {}, "is_a_directory"),
        ("file.list", "full/file", {}, "not_a_directory"),
        ("file.write", "absent/file", {"content": ""}, "not_found"),
        ("file.write", "full/file/below", {"content": "", "parents": True}, "not_a_directory"),
        ("file.move", "full/file", {"to": "absent/x"}, "not_found"),
        ("file.stat", "x" * 256, {}, "invalid_path"),
    ]
    for operation, path, rest, expected in cases:
        assert cloche.failure(operation, sandbox=box, path=path, **rest)[0] == expected
    assert "File exists" in cloche.refusal("fs", "mkdir", box, "full")
    assert "recursively" in cloche.refusal("fs", "rm", box, "full")
    assert "into itself" in cloche.refusal("fs", "cp", box, "full", "full/inner")
    assert "is the root" in cloche.refusal(
        "fs", "rm", "-r", "--root", f"{place.root}/full", box, "."
    )


def test_a_tree_goes_in_and_out_and_its_links_do_not_lead_outside_the_root(place, cloche):
    box = place.create()
    tree = cloche.make_folder("tree")
    (tree / "closed").mkdir()
    (tree / "closed/file").write_text("inside")
    os.utime(tree / "closed/file", (1e9, 1e9))
    (tree / "closed").chmod(0o500)
    links = {"near": "closed/file", "up": "..", "far": "/etc/passwd", "loop": "loop"}
    for name, target in links.items():
        (tree / name).symlink_to(target)
    cloche.out("cp", tree, f"{box}:{place.root}")
    confined = ["--root", f"{place.root}/tree", box]
    assert cloche.out("fs", "read", *confined, "near") == "inside"
    for path in ("far", "up/tree/near", "../tree/near", "/etc/passwd"):
        assert "outside the root" in cloche.refusal("fs", "read", *confined, path)
    assert "outside the root" in cloche.refusal("fs", "write", *confined, "up/planted", input=b"")
    assert cloche.failure("file.read", sandbox=box, path="tree/loop")[0] == "invalid_path"
    back = cloche.folder / "back"
    cloche.out("cp", f"{box}:tree", back)
    assert {name: os.readlink(back / name) for name in links} == links
    assert ((back / "closed").stat().st_mode & 0o777, (back / "closed/file").stat().st_mtime) == (
        0o500,
        1e9,
    )


def test_what_a_provider_lacks_is_refused_by_name(place, cloche):
    asking = {
        "cpu_limit": ["--cpus", "1"],
        "memory_limit": ["--memory", "64m"],
        "process_limit": ["--pids", "9"],
        "shm_limit": ["--shm", "1m"],
        "disk_limit": ["--disk", "64m"],
        "ulimits": ["--ulimit", "nofile=9"],
        "mounts": ["--tmpfs", "/t"],
        "workspace": ["--workspace", ROOT / "docs"],
        "security": ["--security", "restricted"],
        "nested_userns": ["--nested-userns"],
        "users": ["--user", "5"],
        "hostname": ["--hostname", "h"],
        "scripts": ["--script", f"s={ROOT}/README.md"],
        "network_none": ["--net", "none"],
        "network_public": ["--net", "public"],
        "network_non_local": ["--net", "non-local"],
        "network_rules": ["--net", "all", "--deny", "a.test"],
        "proxy": ["--net", "all", "--proxy", "http://127.0.0.1:1"],
        "secrets": ["--secret", "PATH@a.test"],
        "terminals": ["-t"],
        "pause": ["--on-expiry", "pause"],
        "via": ["--via-root", "/r"],
        "opensandbox": ["--opensandbox-domain", "127.0.0.1:1"],
    }
    box = place.create()
    calls = {
        "watch": ["fs", "watch", box],
        "snapshots": ["fork", box],
        "saved_memory": ["snapshot", "create", "--memory", box, "s"],
        "mock": ["mock", "calls", box],
        "users": ["exec", "-u", "5", box, "true"],
        "network_none": ["update", "--net", "none", box],
    }
    refused = [
        ["run", *place.spec(*flags), "true"]
        for name, flags in asking.items()
        if not place.features[name]
    ]
    refused += [words for name, words in calls.items() if not place.features[name]]
    for words in refused:
        assert f"the {place.provider} provider cannot give" in cloche.refusal(*words), words
    assert len(cloche.json("ls", "--provider", place.provider)) == 1


def test_the_table_in_the_docs_is_what_the_providers_declare(cloche):
    providers = cloche.json("providers")
    documented = {}
    for row in re.findall(r"^\| `[a-z_]+`.*\|$", (ROOT / "docs/providers.md").read_text(), re.M):
        first, _, *cells = row.strip("| ").split(" | ")
        for name in re.findall(r"`(\w+)`", first) if len(cells) == len(providers) else []:
            documented[name] = [cell != "no" for cell in cells]
    assert documented == {
        name: [each["features"][name] for each in providers] for name in providers[0]["features"]
    }
