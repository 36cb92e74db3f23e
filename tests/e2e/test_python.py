"""The Python package, from the checkout."""

import ast
import asyncio
import gc
import hashlib
import io
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from harness import PATIENCE, ROOT, Child, own_seconds, processes, until
from images import file, layer

import cloche as sdk
from cloche import AsyncClient, AsyncSandbox, Client, Sandbox

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
SLEEP = ["sleep", own_seconds(600)]


def sleeping():
    return SLEEP in processes().values()


def open_files():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture(autouse=True)
def _library(monkeypatch, programs):
    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))


@pytest.fixture(params=["embedded", "remote"])
def where(request, cloche):
    """The arguments of a client."""
    cloche.keeps = True
    if request.param == "remote":
        server = request.getfixturevalue("make_server")("--allow-registry", "127.0.0.1:1")
        return {"url": server.url, "api_key": server.key}
    return {"home": cloche.home}


@pytest.fixture
def client(where):
    with Client(**where) as client:
        yield client


@pytest.fixture
def sb(client):
    with client.sandboxes.create("host") as sandbox:
        yield sandbox


@pytest.fixture
def python(cloche, where):
    """Starts a script whose environment leads where the client's arguments do."""
    names = {"home": "CLOCHE_HOME", "url": "CLOCHE_URL", "api_key": "CLOCHE_API_KEY"}
    env = cloche.env | {names[key]: str(value) for key, value in where.items()}
    env |= {name: os.environ[name] for name in ("CLOCHE_LIBRARY", "CLOCHE_LIBEXEC")}
    env |= {"PYTHONPATH": str(ROOT / "python"), "PYTHONPYCACHEPREFIX": str(cloche.folder.parent)}

    def start(script):
        argv = [sys.executable, "-u", "-X", "dev", "-c", script]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return Child(argv, env=env, cwd=cloche.folder, text=True, **pipes)

    return start


def finish(child):
    with child:
        said, complaints = child.communicate(timeout=PATIENCE)
    # In development mode, asyncio also remarks on a machine that is busy.
    complaints = re.sub(r"(?m)^Executing <.* took [\d.]+ seconds\n", "", complaints)
    assert (child.returncode, complaints) == (0, "")
    return said


def methods_by_operation():
    """The public methods that name each operation, as (module, class, method)."""
    found = {}
    for path in (ROOT / "python/cloche/_sync").glob("*.py"):
        for owner in ast.parse(path.read_text()).body:
            for method in owner.body if isinstance(owner, ast.ClassDef) else []:
                if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                    for call in ast.walk(method):
                        if isinstance(call, ast.Call) and call.args:
                            name = getattr(call.args[0], "value", None)
                            found.setdefault(name, []).append((path.stem, owner.name, method.name))
    return found


def test_every_operation_has_a_method():
    names = {each.name for each in Client(in_memory=True).operations()}
    assert len(names) > 80
    # The library does this one by itself, when a server's sandbox is given a workspace.
    assert names - set(methods_by_operation()) == {"workspace.upload"}


def test_every_type_of_error_has_a_class():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
    types = set(re.findall(r'error_(?:typed|retype)\([^";]*"([a-z_]+)"', source))
    types |= set(re.findall(r'\{ E\w+, "(\w+)" \}', (ROOT / "src/base/error.c").read_text()))
    assert {"not_found", "quota_exceeded"} < types
    only_over_http = {"method_not_allowed", "range_not_satisfiable"}
    ends_of_turns = {"context_exceeded", "max_steps", "max_tokens", "not_recorded", "refused"}
    known = {getattr(getattr(sdk, name), "type", None) for name in sdk.__all__}
    assert types - known - only_over_http - ends_of_turns == set()


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples_run(python, where, client, example):
    if "needs a server" in example and "url" not in where:
        with python(example) as child:
            assert "Unsupported: lease.create needs a server" in child.stderr.read()
    else:
        finish(python(example))
    assert client.sandboxes.list() == []


def test_results_say_how_a_command_ended(sb):
    result = sb.exec('cat; echo "$A" >&2; exit 3', stdin=b"\xff\0ok", env={"A": "é"})
    assert (result.stdout_bytes, result.stdout) == (b"\xff\0ok", "\ufffd\0ok")
    assert (result.stderr, result.exit_code, result.ok) == ("é\n", 3, False)
    assert abs(result.started_at - datetime.now(UTC)) < timedelta(seconds=PATIENCE)
    with pytest.raises(sdk.CommandFailed, match="exited with 3\né") as raised:
        result.check()
    assert pickle.loads(pickle.dumps(raised.value)).result == result
    assert sb.exec(["no-such-program"]).reason == "not_found"
    late = sb.exec(SLEEP, timeout=0.05)
    assert (late.reason, late.exit_code) == ("timeout", 124)
    assert 0.04 < late.duration < PATIENCE
    assert sb.exec("seq 100000", max_output="1k").dropped_bytes == 588895 - 1024
    assert [each.exit_code for each in sb.commands()] == [3, 127, 124, 0]


def test_sizes_and_durations_are_converted_and_the_callers_own_keys_are_not(client):
    own = {"timeout": "soon", "size": "big"}
    sb = client.sandboxes.create(
        "host",
        memory="0.5 GiB",
        shm=1 << 20,
        ttl="1h30m",
        idle=timedelta(minutes=10),
        mounts=[{"type": "tmpfs", "target": "/scratch", "size": "4m"}],
        main={"argv": SLEEP, "timeout": 100.1},
        deny=["a.example"],
        allow=["*.example"],
        labels=own,
        env=own,
        metadata=own,
    )
    spec = sb.info.spec
    assert (spec["memory_bytes"], spec["shm_bytes"]) == (512 << 20, 1 << 20)
    assert (spec["ttl_ms"], spec["idle_ms"]) == (5_400_000, 600_000)
    assert (spec["mounts"][0]["size_bytes"], spec["main"]["timeout_ms"]) == (4 << 20, 100_100)
    assert [rule["action"] for rule in spec["network"]["rules"]] == ["deny", "allow"]
    assert sb.info.labels == sb.info.metadata == spec["env"] == own
    closed = client.sandboxes.create(provider="mock", allow=[])
    assert closed.info.spec["network"]["default_action"] == "deny"


@pytest.mark.parametrize(
    "bad",
    [
        {"memory": "512"},
        {"memory": 0.5},
        {"ttl": -1},
        {"ttl": "1h30"},
        {"ttl": float("nan")},
        {"allow": "example.com"},
        {"metadata": object()},
        {"colour": "red"},
    ],
    ids=lambda bad: str(bad).partition(" at 0x")[0],
)
def test_bad_arguments_are_refused(bad):
    with pytest.raises(sdk.InvalidArgument):
        Client(in_memory=True).sandboxes.create(**bad)


def test_errors_are_typed(client, sb):
    with pytest.raises(sdk.SandboxNotFound, match="nobody") as raised:
        client.sandboxes.get("nobody")
    assert isinstance(raised.value, sdk.NotFound)
    assert raised.value.type == "sandbox_not_found"
    with pytest.raises(ValueError, match="pids") as raised:
        client.sandboxes.create("host", pids=0)
    assert raised.value.field == "pids"
    for kind, call in [
        (sdk.NotFound, lambda: sb.files.read("nothing")),
        (sdk.IsADirectory, lambda: sb.files.write("/tmp", "x")),
        (sdk.InvalidPath, lambda: sb.files.using(root="/workspace").read("../etc/passwd")),
        (sdk.Denied, lambda: sb.files.using(user="1234").mkdir("/etc/new")),
        (sdk.CommandNotFound, lambda: sb.command("abc").wait()),
        (sdk.VersionConflict, lambda: sb.update(ttl=60, if_version=999)),
        (TimeoutError, lambda: sb.wait(timeout=0.01)),
        (sdk.InvalidArgument, lambda: client.call("no.such")),
    ]:
        with pytest.raises(kind):
            call()
    sb.kill()
    with pytest.raises(sdk.NotRunning):
        sb.exec("true")


def test_the_lifecycle(client):
    with client.events.follow() as events:
        with client.sandboxes.create("host", name="one", labels={"a": "1"}) as sb:
            assert sb.update(labels={"a": None, "b": "2"}, ttl=600).labels == {"b": "2"}
            assert 0 < sb.ping() < PATIENCE
            assert sb.url(8000).guest_port == 8000
            steps = [sb.pause, sb.resume, sb.stop, sb.start, sb.drain, sb.wait, sb.start]
            states = "paused running stopped running stopped stopped running"
            assert [step().state for step in steps] == states.split()
            with Sandbox.get("one", client=client) as same:
                assert same.id == sb.id
            assert sb.refresh().state == "running"
        assert client.sandboxes.list() == []
        assert next(each for each in events if each.state == "removed").sandbox == sb.id
    page = client.events.list(sandbox=sb.id, cursor="0", limit=2)
    assert [each.state for each in page.items] == ["creating", "running"]


def test_batches_lists_and_calls_by_name(client, monkeypatch):
    monkeypatch.setattr("cloche._sync.sandboxes._PAGE", 2)
    made = client.sandboxes.create_batch(5, provider="mock", name="n", labels={"job": "x"})
    newest_first = [each.id for each in reversed(made)]
    assert [each.id for each in client.sandboxes.list(labels={"job": "x"})] == newest_first
    assert [each.id for each in client.sandboxes.list(limit=3)] == newest_first[:3]
    assert client.call("sandbox.update", sandbox="n-1", ttl_ms=9000)["spec"]["ttl_ms"] == 9000
    made[0].files.write("f", "data")
    assert list(client.call_stream("file.read", sandbox="n-1", path="f")) == [b"data"]
    assert len(client.sandboxes.remove_all({"job": "x"})) == 5
    assert client.sandboxes.list() == []


def test_one_command_in_a_sandbox_of_its_own(client):
    assert client.sandboxes.run("host", "pwd", cwd="/tmp", memory="64m").stdout == "/tmp\n"
    with client.sandboxes.stream("host", ["cat"], open_stdin=True) as process:
        process.write_stdin("hi")
        assert next(process).text == "hi"
    until(lambda: not client.sandboxes.list())


def test_a_streamed_command(sb):
    script = r"printf '\303'; read x; printf '\251'; echo $x >&2; read x; cat; exit 4"
    with sb.stream(script, open_stdin=True) as process:
        assert next(process).data == b"\xc3"
        with pytest.raises(sdk.Timeout):
            process.next(timeout=0.01)
        process.write_stdin("word\n")
        both = {each.source: each.text for each in (next(process), next(process))}
        assert both == {"stdout": "é", "stderr": "word\n"}
        process.write_stdin([b"\n", b"rest\xff"])
        process.close_stdin()
        result = process.wait()
        assert (result.exit_code, result.stdout_bytes) == (4, b"rest\xff")
        assert list(process) == []
    assert sb.stream("head -c 3145728 /dev/zero").wait().dropped_bytes == 2 << 20


def test_commands_in_the_background_and_on_a_terminal(sb):
    command = sb.spawn("read x; stty size; exec sleep 600", tty=True, open_stdin=True)
    command.resize(30, 100)
    command.write_stdin("\n")
    with command.attach() as process:
        seen = ""
        while "30 100" not in seen:
            seen += process.next(PATIENCE).text
    with pytest.raises(sdk.Timeout):
        command.wait(timeout=0.05)
    assert sb.commands()[0].state == "running"
    command.interrupt()
    assert command.wait().signal == signal.SIGINT
    sb.spawn(SLEEP, main=True)
    sb.command().signal(signal.SIGKILL)
    assert sb.command().wait().exit_code == 137


def test_logs_and_metrics(sb):
    before = datetime.now() - timedelta(seconds=1)
    sb.exec("echo one")
    assert [(each.source, each.data) for each in sb.logs(since=before)] == [("stdout", "one\n")]
    assert sb.metrics().uptime > 0
    with sb.follow_logs() as entries, sb.follow_metrics(interval="10ms") as samples:
        assert next(samples).time < next(samples).time
        sb.exec("echo two")
        sb.stop()
        assert [each.data_bytes for each in entries] == [b"one\n", b"two\n"]


def test_files(sb):
    files, odd = sb.files, os.fsdecode(b"a/\xff")
    files.write("a/b.txt", "one two", mode=0o600)
    assert files.read("a/b.txt", offset=4, length=2) == b"tw"
    assert files.replace("a/b.txt", "o", b"0") == 2
    files.copy("a/b.txt", odd)
    assert sorted(each.name for each in files.list("a")) == ["b.txt", "\udcff"]
    files.mkdir("c/d", parents=True)
    files.move(odd, "c/d/e")
    files.chmod("c", 0o750, recursive=True)
    files.chown("c/d/e", "12:34")
    (found,) = files.find(".", "e")
    assert files.stat(found.path) == found
    assert (found.mode, found.uid, found.size_bytes) == (0o750, 12, 7)
    assert files.read_text(found.path) == "0ne tw0"
    files.remove("c", recursive=True)
    assert (files.exists("c"), files.exists("a")) == (False, True)
    written, failed = files.batch(
        [{"op": "write", "path": "x", "content": b"\xff"}, {"op": "read", "path": "y"}]
    )
    assert (written["bytes_written"], type(failed)) == (1, sdk.NotFound)
    files.write("x", b"")
    assert files.read("x") == b""


def test_trees_go_in_and_out(sb, cloche):
    tree = cloche.make_folder("tree")
    (tree / "file").write_text("text")
    (tree / "link").symlink_to("file")
    sb.files.upload(tree, "/deep/er", parents=True)
    assert sb.exec("cat /deep/er/link").stdout == "text"
    sb.files.using(root="/deep").download("er", cloche.folder / "back")
    assert os.readlink(cloche.folder / "back/link") == "file"


def test_a_big_file_is_never_held_whole(sb):
    block, sent, received = os.urandom(1 << 20), hashlib.md5(), hashlib.md5()

    def blocks():
        for _ in range(48):
            sent.update(block)
            yield block

    tracemalloc.start()
    try:
        sb.files.write("big", blocks())
        for piece in sb.files.stream("big"):
            received.update(piece)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert received.digest() == sent.digest()


def test_a_write_whose_source_fails_changes_nothing(sb):
    def source():
        yield b"new"
        raise ZeroDivisionError

    sb.files.write("file", io.BytesIO(b"old"))
    with pytest.raises(ZeroDivisionError):
        sb.files.write("file", source())
    assert sb.files.read("file") == b"old"


def test_stored_secrets(client):
    made = client.secrets.create("key", "one", metadata={"a": 1}, placeholder="sk-stand-in")
    assert client.secrets.list() == [client.secrets.get("key")] == [made]
    assert client.secrets.update("key", "two").version == 2
    assert client.secrets.update("key", metadata=[]).version == 2
    with client.sandboxes.create("host") as sb:
        sb.update(secrets={"KEY": {"hosts": ["a.test"], "stored": "key"}})
        assert sb.exec("echo $KEY").stdout == "sk-stand-in\n"
    assert client.secrets.remove("key").id == made.id
    with pytest.raises(sdk.SecretNotFound):
        client.secrets.get("key")


def test_templates(client, busybox):
    templates = client.templates
    steps = [
        {
            "type": "copy",
            "archive": templates.upload(layer(file("a"))),
            "source": "a",
            "target": "/",
        },
        {"type": "workdir", "path": "/app"},
    ]
    reserved = templates.reserve("app", tags=["v1"])
    built = templates.build("app", busybox, steps, build=reserved.id, start="cp /a b", ready="ls b")
    assert (built.id, built.state, built.workdir) == (reserved.id, "ready", "/app")
    assert [each.step for each in templates.status("app", built.id, offset=1, limit=1).logs] == [
        "1"
    ]
    templates.tag("app", "default", source="v1")
    assert list(templates.untag("app", "v1").tags) == ["default"]
    with client.sandboxes.create("template:app") as sb:
        assert sb.files.exists("b")
    never = templates.build("app", "template:app", ready="echo no; false", ready_timeout=1.5)
    assert (never.state, never.step) == ("failed", "finalize")
    assert "within 1.5 s: no" in never.message
    with pytest.raises(sdk.InvalidArgument, match="takes no 'path'"):
        templates.build("app", busybox, [{"type": "run", "script": "ls", "path": "/"}])
    assert templates.list() == [templates.get("app")]
    assert templates.remove("app").freed_bytes >= 0
    with pytest.raises(sdk.TemplateNotFound):
        templates.get("app")


def test_images_snapshots_and_volumes(client, cloche, busybox):
    images, snapshots, volumes = client.images, client.snapshots, client.volumes
    assert images.import_(busybox, "app").id == images.get("app").id
    assert images.export("app", cloche.folder / "app.tar").size_bytes > 0
    assert volumes.create("data", labels={"a": "b"}) == volumes.get("data")
    mounts = [{"type": "volume", "source": "data", "target": "/data"}]
    with client.sandboxes.create("app", mounts=mounts) as sb:
        sb.files.write("state", "one")
        assert sb.snapshot("first").id == snapshots.get("first").id
        sb.files.write("state", "two")
        (fork,) = sb.fork()
        sb.rollback("first")
        assert (sb.files.read("state"), fork.files.read("state")) == (b"one", b"two")
        assert fork.remove().forked_from == sb.id
        assert [each.sandboxes for each in volumes.list()] == [[sb.id]]
    snapshots.export("first", cloche.folder / "first.tar")
    snapshots.import_(f"oci-archive:{cloche.folder}/first.tar", "second")
    snapshots.remove("first")
    assert [each.name for each in snapshots.list()] == ["second"]
    assert volumes.remove("data").name == "data"
    images.remove("app")
    assert (images.list(), images.prune().removed) == ([], [])
    with pytest.raises(sdk.Unreachable):
        images.pull("127.0.0.1:1/app")


def test_a_workspace_is_reviewed_and_applied(client, cloche):
    folder = cloche.make_folder("project")
    (folder / "file").write_text("old\n")
    with client.sandboxes.create("host", workspace=folder) as sb:
        sb.exec("sed -i s/old/new/ file").check()
        changes = sb.diff(patch=True)
        assert [(each.change, each.path) for each in changes.items] == [("modified", "file")]
        assert "+new" in changes.patch
        assert [each.path for each in sb.apply().items] == ["file"]
    assert (folder / "file").read_text() == "new\n"


def test_keys_quotas_and_the_machine(client):
    key = client.keys.create(owner="ada", name="laptop")
    assert key.key not in repr(key)
    assert key.id in [each.id for each in client.keys.list()]
    client.quotas.set("ada", max_sandboxes=2, max_memory="1g")
    assert client.keys.remove(key.id).owner == "ada"
    assert client.quotas.get().sandboxes == 0
    assert client.quotas.set("ada", max_memory="2g").max_memory_bytes == 2 << 30
    assert "mock" in [each.name for each in client.providers()]
    client.gc()
    client.sandboxes.create(provider="mock").remove()
    assert client.gc().purged_records == 1
    assert client.doctor().checks[0].name
    with pytest.raises(sdk.ClocheError, match="no-such-kernel"):
        client.setup_vm(kernel="/no-such-kernel")


def test_a_lease_is_renewed_through_failures_and_its_lapse_is_reported(monkeypatch):
    calls, failures = [], {2: sdk.Unreachable()}

    def call(_connection, operation, args, _cancel):
        calls.append((operation, args))
        if failure := failures.get(len(calls)) or failures.get(operation):
            raise failure
        return {"id": "l", "ttl_ms": 30, "expires_at": "2030-01-01T00:00:00Z"}

    monkeypatch.setattr("cloche._connection.Connection.call", call)
    leases = Client(in_memory=True).leases
    with leases.create(0.03) as lease:
        until(lambda: len(calls) > 4)
    until(lambda: "cloche-lease" not in [each.name for each in threading.enumerate()])
    assert lease.info.ttl == 0.03
    assert calls[:5] == [("lease.create", {"ttl_ms": 30}), *[("lease.renew", {"lease": "l"})] * 4]
    assert ("lease.remove", {"lease": "l"}) in calls
    failures["lease.remove"] = sdk.LeaseNotFound()
    with pytest.raises(sdk.LeaseNotFound), leases.get("l"):
        pass


def test_leases_and_tokens_are_a_servers(client, where, sb):
    if "url" not in where:
        for call in client.leases.list, client.tokens.create:
            with pytest.raises(sdk.Unsupported, match="needs a server"):
                call()
        return
    with client.leases.create(ttl=1) as lease:
        leased = client.sandboxes.create("host", lease=lease.id)
        assert leased.exec("sleep 1.5").ok
        assert [each.id for each in client.leases.list()] == [lease.id]
    assert [each.id for each in client.sandboxes.list()] == [sb.id]
    token = client.tokens.create(sandbox=sb.id, ttl="1m").token
    with Client(where["url"], api_key=token) as guest:
        assert guest.sandboxes.get(sb.id).exec("true").ok
        with pytest.raises(sdk.Forbidden):
            guest.sandboxes.create("host")


def test_a_url_and_a_key_reach_the_library():
    with pytest.raises(sdk.InvalidArgument, match="http://HOST:PORT"):
        Client("ftp://127.0.0.1", api_key="key")
    with pytest.raises(sdk.Unauthenticated):
        Client("http://127.0.0.1:1", api_key="")


def test_the_mock(client):
    commands = [{"match": "make*", "stdout": b"\xff", "exit_code": 2, "delay": 0.01}]
    sb = client.sandboxes.create(
        provider="mock", main="serve", mock={"commands": commands, "files": {"size": "big"}}
    )
    assert (sb.exec(["make"]).stdout_bytes, sb.files.read("size")) == (b"\xff", b"big")
    sb.mock.simulate("exit", exit_code=5)
    assert sb.command().wait().exit_code == 5
    assert "file.read" in [each.operation for each in sb.mock.calls(clear=True)]
    sb.mock.script(faults=[{"error": "newer_than_this", "message": "so there", "times": 1}])
    with pytest.raises(sdk.ClocheError, match="so there") as raised:
        sb.exec("true")
    assert raised.value.type == "newer_than_this"


def test_a_function_answers_a_mocks_commands():
    def answer(sandbox, args):
        if args["script"] == "full":
            raise sdk.NoSpace("no room")
        return {"stdout": f"{sandbox} {1 / int(args['script'])}"}

    sb = Client(in_memory=True, mock_callback=answer).sandboxes.create()
    gc.collect()
    assert sb.exec("2").stdout == f"{sb.id} 0.5"
    with pytest.raises(sdk.NoSpace, match="no room"):
        sb.exec("full")
    with pytest.raises(sdk.InternalError, match="ZeroDivisionError"):
        sb.exec("0")


def test_what_is_forgotten_is_ended_without_the_cycle_collector(client, sb):
    sb.exec("true")
    gc.collect()
    gc.disable()
    try:
        before = open_files()
        process = sb.stream(SLEEP)
        until(sleeping)
        del process
        until(lambda: not sleeping())
        for _ in sb.follow_metrics(interval=0.01):
            break
        files = client.sandboxes.create("host").files
        assert files.exists("/")
        del files
        assert [each.id for each in client.sandboxes.list()] == [sb.id]
        assert open_files() == before
    finally:
        gc.enable()


def test_closing_a_client_ends_only_what_it_has_not_let_go(client, where):
    before = open_files()
    with Client(**where) as other:
        create = other.sandboxes.create
        held = [create("host"), create("host", name="named")]
        create("host", name="detached", detached=True)
        with create("host", name="later") as later:
            later.detach()
    with pytest.raises(sdk.Cancelled, match="closed"):
        held[0].exec("true")
    states = {each.info.name: each.info.state for each in client.sandboxes.list()}
    assert states == {"named": "stopped", "detached": "running", "later": "running"}
    del held, later
    gc.collect()
    assert open_files() <= before + 4  # SQLite keeps some while the first client is open


def test_exit_removes_a_sandbox_and_a_forked_childs_exit_does_not(python, client):
    script = """
import os, sys, warnings, cloche
warnings.simplefilter("ignore", DeprecationWarning)
sb = cloche.Sandbox.create("host")
process = sb.stream("read x; echo $x", open_stdin=True)
if os.fork() == 0:
    try:
        sb.exec("true")
    except cloche.Unsupported:
        process.close()
        print(cloche.Sandbox.get(sb.id).exec("echo child").stdout, end="")
    sys.exit()
os.wait()
process.write_stdin("parent\\n")
print(process.wait().stdout, end="")
"""
    assert finish(python(script)) == "child\nparent\n"
    assert client.sandboxes.list() == []


@pytest.mark.parametrize(
    "call", ["sb.exec(SLEEP)", "[*sb.stream(SLEEP)]", "Client().sandboxes.run('host', SLEEP)"]
)
def test_ctrl_c_ends_a_blocked_call_and_its_command(python, call):
    script = f"""
from cloche import Client, Sandbox
SLEEP = {SLEEP}
with Sandbox.create("host") as sb:
    try:
        {call}
    except KeyboardInterrupt:
        input()
        print(sb.exec("echo usable").stdout, end="")
"""
    with python(script) as child:
        until(sleeping)
        child.send_signal(signal.SIGINT)
        until(lambda: not sleeping())
        assert child.communicate("\n", timeout=PATIENCE) == ("usable\n", "")


def test_threads_share_a_sandbox_and_one_can_close_anothers_stream(sb):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: int(sb.exec(f"echo {n}").stdout), range(24))) == [*range(24)]
        process = sb.stream(SLEEP)
        waiting = pool.submit(process.wait)
        until(sleeping)
        process.close()
        assert isinstance(waiting.exception(PATIENCE), sdk.Cancelled)
    until(lambda: not sleeping())


def test_asyncio(where):
    async def source():
        yield "one "
        yield b"two"

    async def main():
        async with AsyncClient(**where) as client:
            async with AsyncSandbox.create("host", client=client) as sb:
                await sb.files.write("a", source())
                await sb.files.write("b", io.StringIO(" three"))
                assert (
                    "".join([each.text async for each in sb.stream("cat a b")]) == "one two three"
                )
                # More calls are blocked at once than an executor has threads.
                gate = await sb.spawn(["cat"], open_stdin=True)
                waiters = asyncio.gather(*(gate.wait() for _ in range(40)))
                await asyncio.sleep(0.05)
                await gate.close_stdin()
                assert {each.exit_code for each in await waiters} == {0}
                with pytest.raises(sdk.NotFound):
                    await sb.files.read("c")
            made = await asyncio.create_task(client.sandboxes.create("host"))
            assert [each.id for each in await client.sandboxes.list()] == [made.id]

    asyncio.run(main())


def test_cancelling_a_task_ends_its_call(where, client):
    async def cancel_once_sleeping(coroutine):
        task = asyncio.create_task(coroutine)
        await asyncio.to_thread(until, sleeping)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        until(lambda: not sleeping())

    async def in_a_block(client):
        async with client.sandboxes.create("host", name="block") as sb:
            await sb.exec(SLEEP)

    async def main():
        async with AsyncClient(**where) as client, client.sandboxes.create("host") as sb:
            await cancel_once_sleeping(sb.exec(SLEEP))
            process = await sb.stream(SLEEP)
            await cancel_once_sleeping(process.wait())
            with pytest.raises(sdk.Cancelled):
                await process.next()
            await cancel_once_sleeping(in_a_block(client))
            # At any moment of a create, the last included.
            for delay in range(0, 24, 2):
                task = asyncio.create_task(client.sandboxes.create("host"))
                await asyncio.sleep(delay / 1000)
                task.cancel()
                await asyncio.wait([task])

    threads = len(os.listdir("/proc/self/task"))
    asyncio.run(main())
    until(lambda: len(os.listdir("/proc/self/task")) <= threads)
    until(lambda: not client.sandboxes.list())
