"""MCP, through the official SDK's client, on stdio and over HTTP."""

import asyncio
import base64
import contextlib
import functools
import json
import re
import signal
import subprocess

import httpx2
import pytest
from harness import ROOT, until
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **options):
        asyncio.run(test(*args, **options))

    return run


class Model:
    def __init__(self, client):
        self.client = client

    async def ask(self, tool, failing, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == failing, result.content[0].text
        return result.content[0].text

    async def ok(self, tool, **arguments):
        return await self.ask(tool, False, **arguments)

    async def fails(self, tool, **arguments):
        return await self.ask(tool, True, **arguments)


@contextlib.asynccontextmanager
async def on_stdio(cloche, *flags):
    cloche.keeps = True
    program, *words = cloche.argv("mcp", *flags)
    async with Client(StdioServerParameters(command=program, args=words, env=cloche.env)) as client:
        yield Model(client)


@contextlib.asynccontextmanager
async def over_http(caller, query="", **options):
    url, headers = (
        f"{caller.server.url}/api/v1/mcp?{query}",
        {"Authorization": f"Bearer {caller.key}"},
    )
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http, **options)) as client,
    ):
        yield Model(client)


@pytest.fixture(params=["stdio", "http"])
def meet(request, cloche):
    """With 64 MiB and no network."""
    if request.param == "stdio":
        return lambda: on_stdio(cloche, "--memory", "64m", "--net", "none")
    team = request.getfixturevalue("server").owner("team")
    return lambda: over_http(team, f"memory_bytes={64 << 20}&network[mode]=none")


@in_loop
async def test_the_first_commands_need_no_set_up_and_their_sandbox_goes_with_the_client(
    meet, cloche
):
    async with meet() as model:
        assert cloche.json("ls") == []
        said = await asyncio.gather(
            *(model.ok("run_command", command=f"echo {n}") for n in range(4))
        )
        assert said == [f"{n}\n[exit code 0]\n" for n in range(4)]
        assert len(cloche.json("ls")) == 1
    until(lambda: cloche.json("ls") == [])


@in_loop
async def test_the_tools_are_few_described_and_of_the_table(server):
    table = {each["name"] for each in server.ok("GET", "/operations")["items"]}
    async with over_http(server) as model:
        tools = (await model.client.list_tools()).tools
        with pytest.raises(MCPError, match="no such tool"):
            await model.client.call_tool("absent", {})
    assert len(tools) <= 12
    needed = {
        "command.exec",
        "command.attach",
        "command.signal",
        "file.read",
        "file.write",
        "file.list",
    }
    assert needed <= {tool.meta["cloche/operation"] for tool in tools} <= table
    manual = (ROOT / "docs/mcp.md").read_text()
    for tool in tools:
        assert f"`{tool.name}`" in manual
        assert all(each["description"] for each in tool.input_schema["properties"].values())


@in_loop
async def test_a_failure_says_why(meet):
    async with meet() as model:
        for arguments, cause in (
            ({"command": "python3 -c 'b\"x\" * (200 << 20)'"}, "out of memory: limit 64 MiB"),
            ({"command": "echo A; sleep 99", "timeout_ms": 2000}, "A\n[exit code 124: timeout"),
            ({"command": "true", "cwd": "/absent"}, "/absent"),
            ({"command": "echo B >&2; exit 3"}, "[stderr]\nB\n[exit code 3]"),
            ({"command": "true", "sandbox": "absent"}, "list_sandboxes"),
            ({"cmd": "true"}, "cmd"),
        ):
            assert cause in await model.fails("run_command", **arguments)
        said = await model.ok("run_command", command=r"printf '\303'; sleep 0.2; printf '\251\377'")
        assert said.startswith("é\ufffd\n[some bytes are not text")


@in_loop
async def test_long_output_is_cut_and_can_be_read_in_parts(meet):
    async with meet() as model:
        said = await model.ok("run_command", command="seq 20000")
        assert (said[:4], len(said) < 17000, "\n20000\n" in said) == ("1\n2\n", True, True)
        (command,) = re.findall(r"command_id (\w+)", said)
        whole, offset = "", 0
        while more := re.fullmatch(
            r"(?s)(.*)\[there is more; go on from offset (\d+)]\n",
            said := await model.ok("read_output", command_id=command, offset=offset),
        ):
            whole, offset = whole + more[1][: int(more[2]) - offset], int(more[2])
        assert (whole + said).split("[")[0].split() == [str(n) for n in range(1, 20001)]


@in_loop
async def test_a_background_command_is_followed_and_stopped_and_a_cancelled_one_is_killed(meet):
    async with meet() as model:
        said = await model.ok("run_command", command="echo up; exec sleep 500", background=True)
        (command,) = re.findall(r"command_id (\w+)", said)
        assert (
            await model.ok("read_output", command_id=command)
            == "up\n[it is still running; go on from offset 3]\n"
        )
        await model.ok("signal_command", command_id=command)
        assert "exit code 143" in await model.fails(
            "read_output", command_id=command, offset=3, wait_ms=9000
        )

        call = asyncio.create_task(model.ok("run_command", command="touch on; exec sleep 501"))
        await model.ok("run_command", command="until [ -e on ]; do sleep .02; done")
        call.cancel()
        await model.ok("run_command", command="while pgrep -x sleep; do :; done")


@in_loop
async def test_files_are_written_edited_listed_and_read(meet):
    async with meet() as model:
        await model.ok("write_file", path="src/a.py", content="x = 'é'\r\n" + "#" * 20000)
        assert "1 occurrence in" in await model.ok(
            "edit_file", path="src/a.py", old="x =", new="y ="
        )
        assert "does not hold" in await model.fails("edit_file", path="src/a.py", old="z", new="")
        said = await model.ok("read_file", path="src/a.py")
        assert (said[:9], said[-24:]) == ("y = 'é'\r\n", "go on from offset 16000]")
        assert await model.ok("read_file", path="src/a.py", offset=20009) == "#"
        assert await model.ok("list_files") == "/workspace/src/\n"
        assert await model.ok("list_files", pattern="*.py") == "/workspace/src/a.py (20010 bytes)\n"
        assert "absent" in await model.fails("read_file", path="absent")
        await model.ok("run_command", command=r"(printf '\211PNG\r\n'; head -c 30000 /dev/zero) >p")
        image = (await model.client.call_tool("read_file", {"path": "p"})).content[1]
        assert (image.mime_type, len(base64.b64decode(image.data))) == ("image/png", 30006)


@in_loop
async def test_a_model_gets_more_sandboxes_but_no_more_reach(meet, cloche, busybox):
    theirs = cloche.create("--name", "theirs")
    async with meet() as model:
        for wider in (
            {"mounts": []},
            {"network": {"mode": "all"}},
            {"image": busybox},
            {"image": "snapshot:a"},
            {"image": "example.test/app"},
        ):
            await model.fails("create_sandbox", name="wide", **wider)
        for key in (theirs, "theirs"):
            await model.fails("run_command", command="true", sandbox=key)
            await model.fails("remove_sandbox", name=key)
        await model.fails("run_command", command="true", user="0")
        await model.ok("create_sandbox", name="second")
        await model.ok("write_file", path="f", content="", sandbox="second")
        await model.fails("read_file", path="f")
        assert (
            await model.ok("list_sandboxes")
            == "second: running, from host\ndefault: running, from host\n"
        )
        assert [each["spec"]["network"]["mode"] for each in cloche.json("ls")[:2]] == ["none"] * 2
        await model.ok("remove_sandbox", name="second")
    until(lambda: [each["id"] for each in cloche.json("ls")] == [theirs])


@in_loop
async def test_a_changed_workspace_is_kept_for_review(cloche):
    project = cloche.make_folder("project")
    for command in ("ls", "echo new >f"):
        async with on_stdio(cloche, "--workspace", project) as model:
            await model.ok("run_command", command=command)
    (kept,) = cloche.json("ls")
    assert (kept["state"], cloche.out("diff", kept["id"])) == ("stopped", "A f")


@in_loop
async def test_a_given_sandbox_is_used_and_left(server, cloche):
    box = server.create()
    token = server.ok("POST", "/tokens", {"sandbox": box})["token"]
    holder = type(server.owner("x"))(server, token)
    for name, session in (
        ("a", on_stdio(server.cli, "--sandbox", box)),
        ("b", over_http(holder, f"sandbox={box}")),
    ):
        async with session as model:
            await model.ok("write_file", path=name, content="")
            assert "create_sandbox" not in {
                tool.name for tool in (await model.client.list_tools()).tools
            }
    assert server.sh(box, "echo *") == "a b"


@in_loop
async def test_a_session_outlives_the_server_but_not_a_client_that_vanishes(make_server, cloche):
    server = make_server("--client-timeout", "2s")
    async with over_http(server, terminate_on_close=False) as model:
        await model.ok("write_file", path="f", content="kept")
        server.restart()
        assert await model.ok("read_file", path="f") == "kept"
    async with over_http(server, terminate_on_close=False) as model:
        await model.ok("run_command", command="sleep 0.3")
        (box, _) = (each["id"] for each in cloche.json("ls"))
    until(lambda: cloche.state(box) == "removed")


def test_a_session_is_its_owners_and_no_other_pages(server):
    def request(method):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {}}

    session = {
        "Mcp-Session-Id": server.send("POST", "/mcp", request("initialize")).headers[
            "Mcp-Session-Id"
        ]
    }
    assert server.ok("POST", "/mcp", request("ping"), session)["result"] == {}
    assert server.send("POST", "/mcp", request("ping")).status == 400
    assert server.owner("other").send("POST", "/mcp", request("ping"), session).status == 404
    assert (
        server.send(
            "POST", "/mcp", request("ping"), session | {"Origin": "http://evil.test"}
        ).status
        == 403
    )
    assert (
        "memory"
        in server.send("POST", "/mcp", request("initialize"), memory="1").json["error"]["message"]
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_stdio_answers_bad_lines_and_leaves_nothing_when_it_is_killed(cloche, how):
    call = {"name": "run_command", "arguments": {"command": "true"}}
    lines = [
        b"\r",
        b"{oops",
        b"[]",
        json.dumps({"jsonrpc": "2.0", "id": "a", "method": "tools/call", "params": call}).encode(),
    ]
    with cloche.spawn("mcp", stdin=subprocess.PIPE) as child:
        child.stdin.write(b"\r\n".join(lines) + b"\r\n")
        child.stdin.flush()
        answers = [json.loads(child.stdout.readline()) for _ in range(3)]
        assert [each.get("error", {}).get("code") for each in answers] == [-32700, -32600, None]
        child.send_signal(how)
        child.wait()
    until(lambda: cloche.json("ls") == [])
    assert "--memory" in cloche.refusal("mcp", "--memory", "1k")
