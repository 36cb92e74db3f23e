"""E2B's control API and ports, through its real SDKs."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import e2b
import pytest
from e2b import AsyncSandbox, Sandbox, SandboxQuery, SandboxState
from e2b_door import control, envd, open_door, out, serve, variables, visit
from harness import until
from servers import Caller, run_node_tests

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def door(shared, programs):
    with open_door(shared, programs) as server:
        yield server


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def listed(order=None, limit=None, **query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit, order=order), []
    while pages.has_next:
        found.append([each.sandbox_id for each in pages.next_items()])
    return found


def test_the_javascript_sdk(door):
    run_node_tests("e2b", variables(door))


def test_a_request_becomes_a_spec_and_shows_in_the_other_doors(door):
    with Sandbox.create(metadata={"a": "b"}, envs={"K": "v"}, cpu_count=1, memory_mb=256) as box:
        info, record = box.get_info(), door.ok("GET", f"/sandboxes/{box.sandbox_id}")
        assert (info.template_id, info.state, info.metadata) == ("base", "running", {"a": "b"})
        assert (info.cpu_count, info.memory_mb, info.envd_version) == (1, 256, "0.6.4")
        assert (record["labels"], record["spec"]["memory_bytes"]) == ({"a": "b"}, 256 << 20)
        assert 250 < seconds_left(box) <= 300
        assert out(box, "echo $K $(nproc) $E2B_SANDBOX $E2B_TEMPLATE_ID") == "v 1 true base"
        assert door.cloche.inside(box.sandbox_id, "echo $K; pwd") == "v\n/home/user"
    assert door.cloche.state(box.sandbox_id) == "removed"


@pytest.mark.parametrize("provider", ["native", "mock"])
def test_a_sandbox_of_another_door_can_be_used(door, provider):
    made = door.create(
        labels={"from": provider},
        **({"image": None, "provider": "mock"} if provider == "mock" else {}),
    )
    assert listed(metadata={"from": provider}) == [[made]]
    box = Sandbox.connect(made)
    assert box.get_info().end_at.year == 9999
    box.files.write("/tmp/a", "b")
    assert (box.files.read("/tmp/a"), box.files.get_info("/tmp/a").size) == ("b", 1)
    if provider == "native":
        assert out(box, "echo $(id -un) $PWD") == "root /workspace"
    assert box.kill()


def test_keys_and_owners(door):
    alice = door.owner("alice")
    with Sandbox.create(api_key=alice.key) as box:
        assert box.sandbox_id not in listed()[0]
        assert not Sandbox.kill(box.sandbox_id)
        with pytest.raises(e2b.SandboxNotFoundException):
            Sandbox.connect(box.sandbox_id)
        assert envd(door, box, "GET", "/files", headers={"X-Access-Token": door.key}).status == 502
        with Sandbox.create(api_key=alice.key) as other:
            theirs = {"X-Access-Token": other._envd_access_token}
            assert envd(door, box, "GET", "/files", headers=theirs).status == 401
        for token in (None, "guess", box.traffic_access_token):
            reply = envd(door, box, "POST", "/process.Process/List", {}, {"X-Access-Token": token})
            assert reply.status in (401, 403)
        assert control(door, "GET", "/v2/sandboxes", key=box._envd_access_token).status == 403
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_00")
    assert Caller(door, None).send("GET", "//v2/sandboxes").json["code"] == 401


def test_a_revoked_key_takes_its_tokens_and_urls_along(door):
    key = door.ok("POST", "/keys", {"owner": "leaver"})
    box = Sandbox.create(api_key=key["key"])
    url = box.download_url("/etc/passwd").removeprefix(door.url)
    assert Caller(door, None).send("GET", f"/{url}").status == 200
    door.ok("DELETE", f"/keys/{key['id']}")
    assert Caller(door, None).send("GET", f"/{url}").status == 401
    with pytest.raises(e2b.AuthenticationException):
        box.commands.run("true")


def test_what_is_missing_says_so_as_the_sdks_expect(door):
    box = Sandbox.create()
    assert not Sandbox.kill(box.sandbox_id[:8])
    assert (box.is_running(), box.kill(), box.kill(), box.is_running()) == (
        True,
        True,
        False,
        False,
    )
    assert control(door, "GET", f"/sandboxes/{box.sandbox_id}").json["code"] == 404
    for call in (
        box.get_info,
        box.pause,
        box.connect,
        box.fork,
        box.get_metrics,
        box.create_snapshot,
    ):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    with pytest.raises(e2b.SandboxNotFoundException):
        box.set_timeout(5)
    for call in (lambda: box.commands.run("true"), lambda: box.files.read("a"), box.commands.list):
        with pytest.raises(e2b.exceptions.SandboxNotRunningException):
            call()
    gone = {"sandboxId": box.sandbox_id, "message": "The sandbox was not found", "code": 502}
    assert visit(door, box, 3000).json == gone


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"templateID": "absent"}, 404, "template 'absent' not found"),
        ({"templateID": "rootfs:/"}, 404, "not found"),
        ({"templateID": None}, 400, "templateID"),
        ({"timeout": -1}, 400, "timeout"),
        ({"envVars": []}, 400, "envVars"),
        ({"metadata": {"a": 1}}, 400, "labels"),
        ({"autoPauseMemory": False}, 400, "needs autoPause"),
        (
            {"autoPause": True, "autoPauseMemory": False, "autoResume": {"enabled": True}},
            400,
            "excl",
        ),
        ({"pausedRetentionSeconds": 3600}, 400, "not supported"),
        ({"iam": {"tokens": {"a": {"audience": "b"}}}}, 400, "not supported"),
        ({"volumeMounts": [{"name": "absent", "path": "/v"}]}, 404, "no volume"),
        ({"network": {"maskRequestHost": "a\r\nb"}}, 400, "host"),
    ],
)
def test_a_bad_create_is_refused(door, body, status, words):
    reply = control(door, "POST", "/v2/sandboxes", {"templateID": "base"} | body)
    assert (reply.status, reply.json["code"]) == (status, status)
    assert words in reply.json["message"]


def test_the_older_routes_an_unknown_mcp_object_and_an_idempotency_key(door):
    body = {"templateID": "base", "secure": True, "mcp": {"anything": {}}, "timeout": 20}
    made = control(door, "POST", "/sandboxes", body)
    path = f"/sandboxes/{made.json['sandboxID']}"
    connected = control(door, "POST", f"{path}/connect", {"timeout": 20})
    assert (made.status, connected.status, connected.json) == (201, 200, made.json)
    assert control(door, "DELETE", path).status == 204
    with Sandbox.create(idempotency_key="once-and-only-once") as box:
        assert Sandbox.create(idempotency_key="once-and-only-once").sandbox_id == box.sandbox_id


def test_a_local_image_gets_the_account_and_a_sudo(door, debian):
    door.cloche.out("image", "import", debian, "debian")
    with Sandbox.create("debian") as box:
        script = "echo $(id -un) $PWD $(stat -c %U .) $(sudo id -u); touch /code/a /usr/local/bin/a"
        assert out(box, script) == "user /home/user user 0"


def test_lists_filter_and_page(door):
    awkward = {"a b": "c&d", "100%": "é=+"}
    boxes = [Sandbox.create(metadata=awkward | {"n": str(n)}) for n in range(4)]
    ids = [box.sandbox_id for box in boxes]
    boxes[1].pause()
    assert listed(metadata=awkward, limit=2) == [ids[:1:-1], ids[1::-1]]
    assert listed("asc", metadata=awkward, limit=3) == [ids[:3], ids[3:]]
    assert listed(metadata=awkward | {"n": "2"}) == [[ids[2]]]
    assert listed(metadata=awkward, state=[SandboxState.PAUSED]) == [[ids[1]]]
    assert listed(metadata=awkward, state=[SandboxState.RUNNING]) == [[ids[3], ids[2], ids[0]]]
    assert listed(metadata=awkward, template="base") == [ids[::-1]]
    assert listed(metadata=awkward, template="other") == [[]]
    assert listed(metadata=awkward, started_after=boxes[2].get_info().started_at) == [ids[:1:-1]]
    for query in (
        {"nextToken": "x"},
        {"limit": 101},
        {"state": "x"},
        {"metadata": "x"},
        {"order": "x"},
    ):
        assert control(door, "GET", "/v2/sandboxes", **query).json["code"] == 400
    assert all(box.kill() for box in boxes)


def test_a_timeout_moves_either_way_and_a_connect_only_extends(door):
    with Sandbox.create(timeout=100) as box:
        end = box.get_info().end_at
        assert box.connect(timeout=10).get_info().end_at == end
        assert 150 < seconds_left(box.connect(timeout=200)) <= 200
        box.set_timeout(50)
        assert 20 < seconds_left(box) <= 50
        box.set_paused_retention(None)
        with pytest.raises(e2b.SandboxException, match="not supported"):
            box.set_paused_retention(3600)


def test_expiry_kills_or_pauses_and_a_paused_sandbox_has_no_deadline(door):
    def lasting(**lifecycle):
        box = Sandbox.create(lifecycle=lifecycle or None)
        box.files.write("kept", "yes")
        boot = out(serve(box), BOOT_ID)
        box.set_timeout(1)
        return box, boot

    frozen = Sandbox.create()
    frozen.set_timeout(3)
    frozen.pause()
    frozen_at = time.monotonic()
    kinds = [{}, {"on_timeout": "pause"}, {"on_timeout": {"action": "pause", "keep_memory": False}}]
    kinds += [{"on_timeout": "pause", "auto_resume": True}] * 2
    with ThreadPoolExecutor() as pool:
        killed, paused, stopped, by_call, by_port = pool.map(lambda kind: lasting(**kind), kinds)
    until(lambda: not killed[0].is_running() and not killed[0].kill())
    for box, _ in (paused, stopped, by_call, by_port):
        until(lambda box=box: box.get_info().state == "paused")
    assert (paused[0].is_running(), visit(door, paused[0], 8000).status) == (False, 502)
    assert out(paused[0].connect(), BOOT_ID) == paused[1]
    assert out(stopped[0].connect(), BOOT_ID) != stopped[1]
    assert stopped[0].files.read("kept") == by_call[0].files.read("kept") == "yes"
    assert visit(door, by_port[0], 8000).status == 200
    assert 250 < min(seconds_left(by_call[0]), seconds_left(by_port[0])) <= 300
    assert by_call[0].get_info().lifecycle["auto_resume"]
    until(lambda: time.monotonic() > frozen_at + 3.2)
    assert frozen.connect().is_running()


def test_a_pause_keeps_processes_and_tokens_unless_it_is_of_the_disk(door):
    box = serve(Sandbox.create(envs={"K": "v"}))
    box.files.write("kept", "yes")
    boot, pids = out(box, BOOT_ID), [each.pid for each in box.commands.list()]
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    for call in (
        box.fork,
        box.create_snapshot,
        lambda: box.update_network({}),
        lambda: box.set_timeout(9),
    ):
        with pytest.raises(e2b.SandboxException):
            call()
    again = Sandbox.connect(box.sandbox_id, timeout=50)
    assert (again._envd_access_token, again.traffic_access_token) == (
        box._envd_access_token,
        box.traffic_access_token,
    )
    assert ([each.pid for each in box.commands.list()], out(box, BOOT_ID)) == (pids, boot)
    assert (visit(door, box, 8000).status, 20 < seconds_left(box) <= 50) == (200, True)
    boots = {boot}
    for pause, on_resume in (({"mode": "filesystem"}, "restore"), ({}, "reboot")):
        assert box.pause(**pause)
        assert box.get_info().state == "paused"
        boots.add(out(box.connect(on_resume=on_resume), BOOT_ID))
        assert (box.commands.list(), out(box, "cat kept; echo $K")) == ([], "yesv")
    assert len(boots) == 3
    resized = control(door, "POST", f"/v2/sandboxes/{box.sandbox_id}/connect", {"memoryMB": 64})
    assert "cannot be resized" in resized.json["message"]
    assert (box.beta_pause(), box.kill()) == (True, True)


def test_snapshots(door):
    with Sandbox.create() as box:
        box.files.write("a", "1")
        plain, named = box.create_snapshot(), box.create_snapshot("ready")
        box.files.write("a", "2")
        assert (plain.names, named.names, named.snapshot_id) == (
            [],
            ["cloche/ready"],
            "cloche/ready:default",
        )
        for template in (plain.snapshot_id, named.snapshot_id, "ready"):
            with Sandbox.create(template) as copy:
                assert out(copy, "cat a; echo $USER $PWD $(sudo id -u)") == "1user /home/user 0"
        pages = box.list_snapshots(limit=1)
        assert [pages.next_items(), pages.next_items(), pages.has_next] == [[named], [plain], False]
        assert Sandbox.list_snapshots(name="ready").next_items() == [named]
        assert Sandbox.list_snapshots(name="other").next_items() == []
        assert door.cloche.out("run", "snapshot:ready", "cat", "a") == "1"
        with pytest.raises(e2b.SandboxException, match="memory"):
            box.create_snapshot(mode="full")
    assert [Sandbox.delete_snapshot(each.snapshot_id) for each in (plain, named, named)] == [
        True,
        True,
        False,
    ]


def test_forks_have_the_files_and_tokens_of_their_own(door):
    with Sandbox.create(metadata={"a": "b"}) as box:
        box.files.write("a", "1")
        forks = box.fork(timeout=40, count=2)
        for fork in forks:
            assert out(fork, "cat a; echo $E2B_SANDBOX_ID") == f"1{fork.sandbox_id}"
            assert (fork.get_info().metadata, 10 < seconds_left(fork) <= 40) == ({"a": "b"}, True)
            fork.files.write("a", fork.sandbox_id)
        for each in forks:
            url = each.download_url("a").removeprefix(door.url)
            assert Caller(door, None).send("GET", f"/{url}").body.decode() == each.sandbox_id
        assert (box.files.read("a"), all(fork.kill() for fork in forks)) == ("1", True)


def test_metrics(door):
    with Sandbox.create(memory_mb=512) as box:
        now = datetime.now(UTC)
        latest = box.get_metrics(start=now - timedelta(seconds=1))[-1]
        assert 0 < latest.mem_used < latest.mem_total == 512 << 20
        assert 0 < latest.disk_used < latest.disk_total
        assert 0 <= latest.cpu_used_pct <= 100
        assert box.get_metrics(now - timedelta(hours=2), now - timedelta(hours=1)) == []


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_public_port_needs_only_its_host_name(door, address):
    with serve(Sandbox.create(), address) as box:
        assert visit(door, box, 8000).json["Host"] == box.get_host(8000)
        closed = visit(door, box, 8001)
        assert (closed.status, closed.json["port"]) == (502, 8001)
        assert "port is not open" in closed.json["message"]
        assert visit(door, box, 49983, "/health").status == 204
        assert visit(door, box, 49983, "/files?path=/etc/passwd").status == 401


def test_a_private_port_needs_its_token_which_goes_no_further(door):
    network = {"allow_public_traffic": False, "mask_request_host": "inside:${PORT}"}
    with serve(Sandbox.create(network=network)) as box, Sandbox.create() as other:
        assert visit(door, box, 8000).status == 403
        assert (
            visit(door, box, 8000, e2b_traffic_access_token=other.traffic_access_token).status
            == 403
        )
        seen = visit(door, box, 8000, e2b_traffic_access_token=box.traffic_access_token)
        assert seen.json["Host"] == "inside:8000"
        assert b"cloche_t" not in seen.body
        assert box.get_info().network.items() >= network.items()
        assert door.send("GET", f"/proxy/{box.traffic_access_token}/").status == 401


def test_a_browser_may_ask_from_another_origin(door):
    asking = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    for path in ("//v2/sandboxes", "//process.Process/Start", "//files"):
        assert Caller(door, None).send("OPTIONS", path, None, asking).status == 204
    reply = door.send("GET", "//v2/sandboxes", None, {"Origin": "https://app.test"})
    assert reply.headers["Access-Control-Expose-Headers"] == "*"


def test_the_asyncio_sdk(door):
    async def use():
        box = await AsyncSandbox.create(metadata={"by": "asyncio"})
        await box.set_timeout(100)
        await box.files.write("a", "1")
        assert (await box.pause(), await box.is_running()) == (True, False)
        await box.connect()
        assert (
            len(await AsyncSandbox.list(SandboxQuery(metadata={"by": "asyncio"})).next_items()) == 1
        )
        snapshot, (fork,) = await box.create_snapshot(), await box.fork()
        assert await box.list_snapshots().next_items() == [snapshot]
        assert (await fork.files.read("a"), (await fork.get_info()).metadata) == (
            "1",
            {"by": "asyncio"},
        )
        assert await box.get_metrics()
        assert await AsyncSandbox.delete_snapshot(snapshot.snapshot_id)
        assert (await box.kill(), await fork.kill(), await box.kill()) == (True, True, False)

    asyncio.run(use())
