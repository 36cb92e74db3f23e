"""E2B's code interpreter, through its own SDKs."""

import asyncio
import base64

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox
from e2b_door import open_door, variables
from servers import run_node_tests


@pytest.fixture(scope="module", autouse=True)
def door(shared, programs):
    with open_door(shared, programs) as server:
        yield server


@pytest.fixture
def sandbox():
    with Sandbox.create(envs={"KEPT": "outer"}) as made:
        yield made


def test_the_javascript_sdk(door):
    run_node_tests("e2b-code", variables(door))


def test_an_uploaded_csv_goes_through_pandas_to_a_plot(sandbox):
    sandbox.files.write("sales.csv", "city,day,sold\nOslo,2024-01-01,3\nLima,2024-01-02,\n")
    code = """
        import pandas
        frame = pandas.read_csv("/home/user/sales.csv", parse_dates=["day"])
        frame
    """
    (table,) = sandbox.run_code(code).results
    assert table.is_main_result
    assert "<td>Oslo</td>" in table.html
    assert table.data == {
        "city": ["Oslo", "Lima"],
        "day": ["2024-01-01T00:00:00", "2024-01-02T00:00:00"],
        "sold": [3, None],
    }
    code = """
        import matplotlib.pyplot as plt
        frame.fillna(5).plot.bar(x="city", y="sold", title="Sales")
        plt.show()
        frame.fillna(5).plot(x="day", y="sold");
    """
    bars, line = sandbox.run_code(code).results
    assert base64.b64decode(bars.png).startswith(b"\x89PNG")
    assert (bars.chart.type, bars.chart.title) == ("bar", "Sales")
    assert [(each.label, each.value) for each in bars.chart.elements] == [("Oslo", 3), ("Lima", 5)]
    day, sold = line.chart.elements[0].points[1]
    assert (day[:10], sold) == ("2024-01-02", 5)


def test_runs_and_contexts(sandbox, door):
    listed = [(each.id, each.cwd) for each in sandbox.list_code_contexts()]
    assert listed == [("python", "/home/user"), ("javascript", "/home/user")]
    sandbox.restart_code_context("javascript")
    heard = []
    code = "import os, sys; print(os.environ['KEPT'], file=sys.stderr)\n!pwd\nx = 1; x"
    first = sandbox.run_code(code, envs={"KEPT": "inner"}, on_stderr=heard.append)
    assert (first.text, first.logs.stdout, first.execution_count) == ("1", ["/home/user\n"], 1)
    assert (heard[0].line, heard[0].timestamp > 1e18) == ("inner\n", True)
    assert sandbox.run_code("os.environ['KEPT']").text == "outer"
    assert door.cli.out("code", sandbox.sandbox_id, "x") == "1"
    assert sandbox.commands.list() == []

    context = sandbox.create_code_context(cwd="/home/user/new/folder")
    assert sandbox.list_code_contexts()[-1] == context
    assert sandbox.run_code("x", context=context).error.value == "name 'x' is not defined"
    assert sandbox.run_code("!pwd", context=context).logs.stdout == ["/home/user/new/folder\n"]
    died = sandbox.run_code("import os; os._exit(4)", context=context).error
    assert (died.name, "status 4" in died.value) == ("ContextDied", True)
    sandbox.remove_code_context(context)
    for act in sandbox.remove_code_context, sandbox.restart_code_context:
        for name in context.id, "no name":
            with pytest.raises(NotFoundException):
                act(name)
    with pytest.raises(SandboxException, match=r"400.*'r' is not supported"):
        sandbox.run_code("1", language="r")
    with pytest.raises(SandboxException, match=r"400.*'java' is not supported"):
        sandbox.create_code_context(language="java")

    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=0.3)
    sandbox.pause()
    with pytest.raises(TimeoutException, match="not found"):
        sandbox.run_code("x")
    assert Sandbox.connect(sandbox.sandbox_id).run_code("x").text == "1"


def test_the_port_takes_only_its_own_sandboxs_tokens(sandbox, door):
    def status(token, body):
        headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
        headers |= {"E2B-Traffic-Access-Token": token} if token else {}
        reply = door.send("POST", "//execute", body, headers)
        assert reply.body
        return reply.status

    own, good = sandbox.traffic_access_token, {"code": "true", "language": "bash"}
    assert status(own, good) == 200
    ports = {"sandbox": sandbox.sandbox_id, "only_ports": True}
    assert status(door.ok("POST", "/tokens", ports)["token"], good) == 403
    assert {status(None, good), status(Sandbox.create().traffic_access_token, good)} == {401}
    for bad in {"code": None}, {"language": 1}, {"context_id": "bash"}, {"env_vars": {"A": 1}}:
        assert status(own, good | bad) == 400


def test_the_async_sdk():
    async def use():
        sandbox = await AsyncSandbox.create()
        context = await sandbox.create_code_context(language="bash")
        runs = await asyncio.gather(*(sandbox.run_code(f"{n} + 1") for n in range(4)))
        assert [each.text for each in runs] == ["1", "2", "3", "4"]
        assert (await sandbox.run_code("false", context=context)).error.value == "1"
        await sandbox.restart_code_context(context)
        await sandbox.remove_code_context(context)
        assert len(await sandbox.list_code_contexts()) == 2

        async def kill(message):
            await sandbox.kill()

        with pytest.raises(TimeoutException, match="killed while the request was in progress"):
            await sandbox.run_code("import time; print('on'); time.sleep(500)", on_stdout=kill)

    asyncio.run(use())
