"""Computers through the command line, Python and MCP, and what doctor and gc make of them."""

import asyncio
import base64
import copy
import io
import json
import re
import signal
import subprocess
import zipfile

import pytest
from computers import SITE, Computer, online_server
from harness import PATIENCE, ROOT, own_seconds, processes, until
from servers import Caller
from stand_in_site import PASSWORD, REPORT, USER
from test_mcp import in_loop, on_stdio, over_http

import cloche as sdk


@pytest.fixture(scope="module")
def server(shared, programs, internet):
    with online_server(shared, programs, internet) as server:
        yield server


@pytest.fixture(scope="module")
def computer(server):
    return Computer(server, name="work")


@pytest.fixture(params=["embedded", "remote"])
def cli(request, server):
    return server.cli if request.param == "remote" else copy.copy(server.cloche)


@pytest.fixture
def session(computer):
    made = computer.session()
    yield made
    made.ok("DELETE")


@pytest.fixture
def _library(monkeypatch, programs):
    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))


def ref(tree, line):
    return re.search(re.escape(line) + r" \[(e\d+)\]", tree)[1]


def runner(cli):
    """Runs a verb in the session."""
    return lambda verb, *words, **more: cli.out(
        "computer", *verb.split(), "work", "main", *words, **more
    )


# These four come first, since their homes would take the shared computer for a leftover.
def test_an_unknown_verb_leads_to_its_family(cloche):
    assert re.search(r"^  computer  ", cloche.out("--help"), re.M)
    assert "computer tab --help" in cloche.refusal("computer", "tab", "absent")


def test_the_computer_of_a_client_that_is_killed_is_collected(cloche):
    cloche.keeps = True
    params = {"name": "browser", "arguments": {"action": "list_tabs"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with cloche.spawn("mcp", "--net", "none", stdin=subprocess.PIPE) as child:
        child.stdin.write(json.dumps(call).encode() + b"\n")
        child.stdin.flush()
        assert not json.loads(child.stdout.readline())["result"]["isError"]
        cloche.out("gc")
        assert len(cloche.json("computer ls")) == 1
        child.kill()
    assert [leak["kind"] for leak in cloche.json("doctor", "--leaks")["leaks"]] == ["computer"]
    cloche.out("gc")
    assert cloche.json("computer ls") == cloche.json("ls") == cloche.json("volume ls") == []


def test_doctor_and_gc_tell_a_computers_files_from_those_of_none(cloche):
    kept, lost = cloche.out("computer", "create", "--no-start"), "f" * 16
    (cloche.home / "sign-ins").mkdir()
    for name in (kept, lost):
        (cloche.home / f"sign-ins/{name}.json").write_text("{}")
        cloche.out("volume", "create", f"computer-{name}")
    cloche.out("volume", "create", "--owner", "team", f"computer-{lost}")
    cloche.out("volume", "create", "computer-science")
    report = cloche.json("doctor", "--leaks")
    leaks = {leak["name"] for leak in report["leaks"]}
    assert leaks == {f"{lost}.json", f"computer-{lost}", f"team~computer-{lost}"}
    cloche.out("gc")
    assert cloche.stored("sign-ins") == [f"{kept}.json"]
    assert set(cloche.stored("volumes")) == {f"computer-{kept}", "computer-science"}
    cloche.out("doctor", "--leaks")


def test_doctor_names_the_missing_packages_and_still_passes(cloche):
    cloche.setup = [
        "mount --bind /dev/null /usr/bin/Xvfb",
        "[ ! -e /usr/bin/Xvnc ] || mount --bind /dev/null /usr/bin/Xvnc",
    ]
    assert re.search(r"^missing +computers .*apt-get install xvfb$", cloche.out("doctor"), re.M)


def test_the_command_line_browses(cli, session):
    do = runner(cli)
    tab = do("tab create --label site", f"{SITE}/login")
    tree = do("observe -o page.png")
    assert (cli.folder / "page.png").read_bytes().startswith(b"\x89PNG")
    do("observe -o page.jpg")
    assert (cli.folder / "page.jpg").read_bytes().startswith(b"\xff\xd8")
    do("act", "type", "--ref", ref(tree, 'textbox "User"'), "--text", USER)
    do("act", "click", "-x", "150", "-y", "180")
    do("act", "type", "--text", PASSWORD, "--submit")
    assert re.search(rf"{tab} +yes +site .*Account", do("tab ls"))
    do("tab navigate", f"{SITE}/links")
    do("act", "click", "--ref", ref(do("observe"), 'link "Report"'))
    until(lambda: "completed" in do("downloads"))
    (download,) = json.loads(do("downloads --json"))
    assert do("fs read", download["path"]) == REPORT.decode().strip()

    link = do("control request", "Please \x1b[2Jlook")
    assert ("/dashboard/" in link) == ("CLOCHE_URL" in cli.env)
    do("control take --force")
    assert "a person has control" in cli.refusal("computer", "observe", "work", "main")
    do("control return --note Done")
    assert json.loads(do("control get --json --until-agent"))["holder"] == "agent"
    listed = do("handoffs")
    assert ("returned" in listed, "\x1b" in listed) == (True, False)


def test_a_runtime_is_not_taken_for_a_leftover(server, computer):
    assert f"(computer {computer.id})" in server.cloche.out("ls")
    assert f"computer {computer.id}; stop that" in server.cloche.refusal("rm", computer.runtime)


def test_following_handoffs_goes_on_after_a_restart(server, session):
    with server.cli.spawn("computer", "handoffs", "-f", "--json", "work", "main") as child:
        assert json.loads(child.stdout.readline())["ready"]
        server.stop(signal.SIGKILL)
        server.cloche.out("computer", "control", "request", "work", "main", "Meanwhile")
        server.start()
        assert json.loads(child.stdout.readline())["reason"] == "Meanwhile"
        child.kill()


def test_the_command_line_runs_commands_and_moves_files(cli, session):
    do = runner(cli)
    do("fs write", "a/b", input=b"text")
    do("fs mv", "a/b", "a/c")
    assert do("fs ls", "a").endswith(" a/c")
    do("shell", "cd a")
    assert do("shell", "cat c") == "text"
    assert do("exec -i", "--", "cat", input=b"piped") == "piped"
    assert cli("computer", "exec", "work", "main", "sh", "-c", "exit 3").returncode == 3
    assert "absolute" in cli.refusal("computer", "fs", "read", "work", "main", "/etc/passwd")

    remote = "CLOCHE_URL" in cli.env
    if remote:
        assert "all at once" in cli.refusal("computer", "exec", "-it", "work", "main", "cat")
    sleep = ["sleep", own_seconds(600)]
    with cli.spawn("computer", "exec", "work", "main", *sleep) as child:
        until(lambda: sleep in processes().values())
        child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == (125 if remote else 130)
        assert (b"takes no signal" in child.stderr.read()) == remote
    until(lambda: sleep not in processes().values())


def test_an_update_merges_a_computer_s_labels(cli, server):
    made = cli.out("computer", "create", "--no-start", "-l", "a=1", "-l", "b=2", "-l", "c=3")
    changed = cli.json("computer update", "-l", "b=two", "-l", "d=4", "--unlabel", "c", made)
    assert changed["labels"] == {"a": "1", "b": "two", "d": "4"}
    assert cli.json("computer update", "--idle", "1h", made)["labels"] == changed["labels"]
    more = [f"--label=k{number}=v" for number in range(61)]
    assert len(cli.json("computer update", *more, made)["labels"]) == 64
    assert "more than 64" in cli.refusal("computer", "update", "-l", "e=5", made)
    swapped = cli.json("computer update", "-l", "e=5", "--unlabel", "a", made)["labels"]
    assert (swapped["e"], "a" in swapped) == ("5", False)
    cli.out("computer", "rm", made)
    refused = server.send("POST", "/computers", {"start": False, "labels": {"a": None}})
    assert refused.problem == (400, "invalid_argument")


def test_the_command_line_manages_computers(cli):
    made = cli.out(
        "computer", "create", "--no-start", "--name", "spare", "-l", "a=b", "--idle", "1h"
    )
    cli.out("computer", "location", "set", "near", "http://127.0.0.1:1")
    cli.out("computer", "update", "--location", "near", "spare")
    assert re.search(r"^location +near$", cli.out("computer", "inspect", "spare"), re.M)
    (listed,) = cli.json("computer ls", "-l", "a=b")
    assert (listed["id"], listed["idle_ms"]) == (made, 3_600_000)
    assert cli.out("computer", "ls", "-q", "-l", "a=b") == made
    assert cli.json("computer policy set", "--sessions", "9")["max_sessions"] == 9
    assert cli.json("computer policy")["max_sessions"] == 9
    report = cli.out("computer", "diagnostics", "create", "spare")
    assert cli.json("computer diagnostics inspect", "spare", report)["id"] == report
    assert "version" in cli.refusal("computer", "rm", "--if-version", "99", "spare")
    done = cli("computer", "rm", "absent", "spare")
    assert (done.returncode, done.stdout.decode()) == (125, f"{made}\n")
    cli.out("computer", "location", "rm", "near")


def test_a_zip_has_the_artifacts_and_nothing_that_a_link_leads_to(cli, session):
    def unzip():
        runner(cli)("artifact zip -o all.zip")
        with zipfile.ZipFile(cli.folder / "all.zip") as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    assert unzip() == {}
    runner(cli)("artifact write", "sub/é.txt", input=b"text")
    session.sh(
        r"""echo private >beside; cd artifacts; head -c 3000000 /dev/urandom >big; : >empty
        ln -s /etc/passwd out; ln -s ../beside near; ln -s /etc folder; mkfifo pipe
        printf x >'..\up'; cd"""
    )
    big = session.send("GET", "/artifacts/big").body
    assert unzip() == {"sub/é.txt": b"text", "big": big, "empty": b"", ".._up": b"x"}
    whole = session.send("GET", "/artifacts.zip", None, {"Range": "bytes=0-9"})
    assert (whole.status, whole.body) == (200, (cli.folder / "all.zip").read_bytes())

    words = "computer", "artifact", "zip", "work", "main"
    session.sh("rm -r artifacts/*; truncate -s 5G artifacts/huge; rm artifacts/..?*")
    assert "a zip holds" in cli.refusal(*words)
    session.sh("rm -r artifacts; ln -s /etc artifacts")
    assert b"passwd" not in cli(*words).stdout


@pytest.mark.usefixtures("_library", "computer")
@pytest.mark.parametrize("remote", [False, True])
def test_python(server, remote):
    where = {"url": server.url, "api_key": server.key} if remote else {"home": server.cloche.home}
    with sdk.Client(**where) as client:
        computer = sdk.Computer.get("work", client=client)
        assert (computer.info.idle, computer.info.runtime.revision) == (900, 1)
        session = computer.sessions.create("python", label="A")
        session.tabs.create(f"{SITE}/events")
        seen = session.observe(screenshot="jpeg")
        assert (seen.screenshot.data[:2], seen.screenshot.width) == (b"\xff\xd8", 1280)
        session.act("click", ref=ref(seen.tree, 'button "Pad"'))
        session.act("wait", text="click:pad", timeout=PATIENCE)
        session.act("wait", duration="1ms")
        with pytest.raises(sdk.ReferenceNotFound):
            session.act("click", ref="e9999")
        with pytest.raises(sdk.NavigationBlocked):
            session.tabs.navigate("file:///etc/passwd")

        session.files.write("in", b"\xff")
        assert session.exec("cp in out; cat", stdin="a").stdout == "a"
        assert session.stream(["cat", "out"]).wait().stdout_bytes == session.files.read("out")
        session.artifacts.write("kept", "text")
        assert (
            zipfile.ZipFile(io.BytesIO(b"".join(session.artifacts.zip()))).read("kept") == b"text"
        )

        with computer.follow_handoffs() as changes:
            asked = session.control.request("Please")
            assert changes.next(PATIENCE).event == "requested"
        assert (asked.desktop is not None) == remote
        with pytest.raises(sdk.PreconditionRequired):
            session.control.take()
        session.control.take(if_version=asked.version)
        with pytest.raises(sdk.PersonInControl):
            session.observe()
        session.control.hand_back()

        async def as_the_agent():
            async with sdk.AsyncClient(server.url, api_key=session.token) as own:
                same = await own.computers.session(computer.id, "python")
                assert (await same.control.wait()).holder == "agent"
                with pytest.raises(sdk.Forbidden):
                    await same.remove()

        asyncio.run(as_the_agent())
        session.remove()
        spare = sdk.Computer.create(client=client, start=False, max_age="1h", allow=["a.test"])
        with spare, pytest.raises(sdk.ComputerNotRunning):
            spare.sessions.create("main")
        with pytest.raises(sdk.ComputerNotFound):
            spare.refresh()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@in_loop
async def test_a_model_browses_within_its_network_and_leaves_no_computer(server, transport):
    before = server.ok("GET", "/computers")["items"]
    meeting = (
        on_stdio(server.cloche, "--allow", "login.test")
        if transport == "stdio"
        else over_http(server, "network[mode]=none")
    )
    async with meeting as model:
        said = await model.fails("browser", action="navigate", url="http://other.test/login")
        assert ("network policy" if transport == "stdio" else "has no network") in said
        if transport == "stdio":
            tree = await model.ok("browser", action="open_tab", url=f"{SITE}/events")
            assert "click:pad" in await model.ok(
                "browser", action="click", ref=ref(tree, 'button "Pad"')
            )
            assert "/events" in await model.ok("browser", action="list_tabs")
        text, image = (await model.client.call_tool("browser", {"action": "observe"})).content
        assert ("1280 by 800" in text.text, base64.b64decode(image.data)[:2]) == (True, b"\xff\xd8")
        asked = await model.ok("browser", action="ask_person", reason="Sign in")
        assert ("/dashboard/handoff#" if transport == "http" else "cloche computer link") in asked
        assert "not changed hands" in await model.fails(
            "browser", action="wait_for_person", timeout_ms=1
        )
    until(lambda: len(server.ok("GET", "/computers")["items"]) == len(before))


@in_loop
async def test_a_named_computer_stays_and_widens_nothing(server, computer):
    async with on_stdio(server.cli, "--computer", "work") as model:
        assert "title: " in await model.ok("browser", action="navigate", url=f"{SITE}/login")
    computer.ok("DELETE", "/sessions/mcp")
    assert "another network" in server.cli.refusal("mcp", "--net", "none", "--computer", "work")
    async with over_http(server, "computer=work&network[mode]=none") as model:
        assert "another network" in await model.fails("browser", action="observe")
    box = server.create(network={"mode": "none"})
    async with over_http(server, f"sandbox={box}&computer=new") as model:
        assert "make it first" in await model.fails("browser", action="observe")
    async with over_http(server, f"sandbox={box}") as model:
        assert "browser" not in {tool.name for tool in (await model.client.list_tools()).tools}


@in_loop
async def test_a_session_token_gives_a_model_that_session_alone(server, session):
    holder = Caller(server, session.token)
    async with over_http(holder) as model:
        offered = {tool.name for tool in (await model.client.list_tools()).tools}
        assert offered == {"browser", "run_command", "read_file", "write_file", "list_files"}
        await model.ok("write_file", path="note", content="text")
        assert (await model.ok("run_command", command="cat note")).startswith("text\n")
        assert "note" in await model.ok("list_files")
        await model.fails("read_file", path="../../../etc/passwd")
        await model.fails("browser", action="observe", session="other")
        await model.ok("browser", action="navigate", url=f"{SITE}/login")
        assert "#" not in await model.ok("browser", action="ask_person", reason="Sign in")
    assert session.items("tabs")[0]["url"] == f"{SITE}/login"
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert holder.send("POST", "/mcp", ping, computer="other").status == 403
