"""The code interpreter, through the command line, REST and MCP, and under each provider."""

import asyncio
import base64
import json
import signal

from harness import ROOT
from test_mcp import in_loop, on_stdio

import cloche as sdk

PNG = b"\x89PNG\r\n"
SPIN = "print('on')\nwhile True: pass"


def test_the_command_line_and_a_drain(cloche, box):
    assert cloche.out("code", box, "x = 6; print('a'); x * 7") == "a\n42"
    assert cloche.out("code", box, input=b"x\n") == "6"
    assert json.loads(cloche.out("code", "--json", box, "0-x"))["results"][0]["text"] == "-6"
    for words, status, said in (
        ((box, "1 / 0"), 1, b"ZeroDivisionError"),
        (("-l", "bash", box, "(exit 7)"), 7, b""),
        (("-l", "bash", box, "exit 9"), 9, b"cloche: the interpreter exited"),
        (("--timeout", "100ms", box, "while 1: pass"), 124, b"cloche: timeout"),
        (("--language", "r", box, "1"), 125, b"not supported"),
    ):
        done = cloche("code", *words)
        assert (done.returncode, said in done.stderr) == (status, True), done
    for _ in 1, 2:
        cloche.out("code", "--images", "out", box, "display({'image/png': b'p'}, raw=True)")
    assert (cloche.folder / "out/2.png").read_bytes() == b"p"
    for how, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        with cloche.spawn("code", box, SPIN) as child:
            assert child.stdout.readline() == b"on\n"
            child.send_signal(how)
            assert child.wait() == status
        assert cloche.out("code", box, "x") == "6"
    assert cloche.out("context", "create", "-l", "js", box, "web") == "web"
    assert cloche.out("context", "ls", box).splitlines()[-1].split()[:2] == ["web", "javascript"]
    last = "import time; print('on'); time.sleep(0.5); x"
    with cloche.spawn("code", box, last) as child:
        assert child.stdout.readline() == b"on\n"
        cloche.out("drain", box)
        assert (child.stdout.read(), child.wait()) == (b"6\n", 0)


def test_contexts_outlive_a_server_and_a_pause(server, monkeypatch, programs):
    team = server.owner("team")
    box = team.create(auto_resume=True)
    path = f"/sandboxes/{box}/code"
    events = list(team.follow("POST", path, {"code": "x = 5; print('a'); x"}).events())
    assert [name for name, _, _ in events] == ["output", "item", "end"]
    assert (events[0][2]["data"], events[1][2]) == ("a\n", {"main": True, "text": "5"})
    running = team.follow("POST", path, {"code": SPIN})
    assert next(running.events())[2]["data"] == "on\n"
    server.restart()
    running.close()
    team.ok("POST", f"/sandboxes/{box}/pause")
    assert team.ok("POST", path, {"code": "x"})["results"][0]["text"] == "5"
    assert team.cli.out("code", box, "print(x); x + 1") == "5\n6"
    assert json.loads(team.cli.out("context", "ls", "--json", box))[0]["execution_count"] == 4
    assert team.send("DELETE", f"{path}/contexts/none").problem == (404, "context_not_found")

    async def from_python():
        remote = await sdk.AsyncClient(url=server.url, api_key=team.key).sandboxes.get(box)
        async with remote.stream_code("print(x); x") as run:
            assert [each.text async for each in run] == ["5\n", "5"]
        task = asyncio.create_task(remote.run_code("open('on', 'w'); input = 1\nwhile 1: pass"))
        await remote.exec("until [ -e on ]; do sleep .02; done")
        task.cancel()
        return (await remote.run_code("x + input")).text

    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))
    assert asyncio.run(from_python()) == "6"


@in_loop
async def test_a_model_runs_code_and_sees_images(cloche):
    async with on_stdio(cloche) as model:
        assert await model.ok("run_code", code="x = 2; print('a'); x") == "a\n[value]\n2\n"
        assert "ZeroDivisionError" in await model.fails("run_code", code="x / 0")
        assert "timeout" in await model.fails("run_code", code="while 1: pass", timeout_ms=100)
        assert "not supported" in await model.fails("run_code", code="1", language="r")
        image = PNG + bytes(20)
        code = f"for each in {image}, b'no', {image}: display({{'image/png': each}}, raw=True)"
        said, *images = (await model.client.call_tool("run_code", {"code": code})).content
        assert [base64.b64decode(each.data) for each in images] == [image, image]
        assert "an image is left out" in said.text


def test_an_ordinary_user_has_contexts(make_cloche):
    cloche = make_cloche("user")
    box = cloche.create()
    for language, code in ("python", "x = 1"), ("js", "x = 1; void 0"), ("bash", "x=1"):
        assert cloche.out("code", "-l", language, box, code) == ""
    assert [cloche.out("code", "-l", each, box, "x") for each in ("python", "js")] == ["1", "1"]


def test_a_vm_keeps_its_contexts_with_its_memory(vm):
    box = vm.create("--provider", "vm")
    vm.out("code", "-l", "bash", box, "x=5")
    assert vm("code", "-l", "bash", "--timeout", "500ms", box, "sleep 500").returncode == 124
    vm.out("pause", "--save", box)
    vm.out("resume", box)
    execution = vm.json("code", "-l", "bash", box, "echo $x")
    assert (execution["stdout"], execution["notes"], execution["execution_count"]) == ("5\n", [], 3)
