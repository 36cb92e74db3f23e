"""OpenSandbox's lifecycle API, through its real SDKs."""

import asyncio
import contextlib
import io
import json
import time
from datetime import UTC, datetime, timedelta

import images
import pytest
from harness import until
from opensandbox import Sandbox, SandboxManager, SandboxSync
from opensandbox.exceptions import SandboxApiException, SandboxException
from opensandbox.models import filesystem as fs
from opensandbox.models import sandboxes as models
from opensandbox.models.execd import RunCommandOpts
from opensandbox.models.sandboxes import PVC, Host, SandboxFilter, SnapshotFilter, Volume
from opensandbox.models.templates import TemplateFilter
from opensandbox_door import IMAGE, KEY, lines, open_door, out, refusal
from servers import Caller, Server, run_node_tests

NOT_FOUND = (404, "DOCKER::SANDBOX_NOT_FOUND")
INVALID = (400, "SANDBOX::INVALID_PARAMETER")
UNSUPPORTED = (400, "SANDBOX::API_NOT_SUPPORTED")
ECHO_SERVER = """
import http.server, json
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps([self.path, dict(self.headers)]).encode())
http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


@pytest.fixture(scope="module")
def door(shared, programs):
    with open_door(shared, programs) as door:
        yield door


@pytest.fixture(scope="module")
def box(door):
    return door.sandbox(entrypoint=["python3", "-c", ECHO_SERVER])


def seconds_left(box):
    return (box.get_info().expires_at - datetime.now(UTC)).total_seconds()


def listed(manager, **wanted):
    return [each.id for each in manager.list_sandbox_infos(SandboxFilter(**wanted)).sandbox_infos]


def test_the_javascript_sdk(door):
    variables = {"OPEN_SANDBOX_DOMAIN": door.domain, "OPEN_SANDBOX_API_KEY": door.key}
    run_node_tests("opensandbox", variables | {"GRANTED": str(door.granted)})


def test_a_request_becomes_a_spec_and_shows_in_the_other_doors(door):
    platform = models.PlatformSpec(os="linux", arch=images.ARCHITECTURE)
    box = door.sandbox(
        IMAGE,
        env={"EXECD_API_GRACE_SHUTDOWN": "3s"},
        metadata={"example.com/team": "a", "empty": ""},
        resource={"cpu": "500m", "memory": "64Mi"},
        resource_requests={"cpu": "100m"},
        platform=platform,
        extensions={"note": "kept"},
    )
    info, record = box.get_info(), door.ok("GET", f"/sandboxes/{box.id}")
    assert (info.status.state, info.image.image, info.platform) == ("Running", IMAGE, platform)
    assert (info.entrypoint, info.extensions) == (["tail", "-f", "/dev/null"], {"note": "kept"})
    assert info.metadata == record["labels"] == {"example.com/team": "a", "empty": ""}
    assert (record["spec"]["cpus"], record["spec"]["memory_bytes"]) == (0.5, 64 << 20)
    assert 500 < seconds_left(box) <= 600
    assert out(box, "echo $EXECD_API_GRACE_SHUTDOWN ${BASH_VERSION:-plain}") == "3s plain"
    metrics = box.get_metrics()
    assert (metrics.cpu_count, metrics.memory_total_in_mib) == (1, 64)
    assert 0 < metrics.memory_used_in_mib < 64
    assert 0 <= metrics.cpu_used_percentage <= 100
    assert abs(metrics.timestamp / 1000 - time.time()) < 60
    box.destroy()


@pytest.mark.parametrize("metadata", [{}, 7, {"opensandbox": {"extensions": [1], "platform": {}}}])
def test_a_sandbox_of_another_door_shows_here(door, metadata):
    made = door.create(labels={"from": "rest"}, metadata=metadata)
    assert listed(door.manager(), metadata={"from": "rest"}) == [made]
    box = SandboxSync.connect(made, door.config())
    assert (box.get_info().entrypoint, out(box, "echo here")) == ([], "here")
    box.kill()
    assert door.ok("GET", f"/sandboxes/{made}")["state"] == "removed"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"timeout": 59}, INVALID),
        ({"snapshotId": "also"}, INVALID),
        ({"surprise": 1}, INVALID),
        ({"entrypoint": []}, INVALID),
        ({"resourceLimits": {"memory": "lots"}}, INVALID),
        ({"resourceLimits": {"gpu": "1"}}, INVALID),
        ({"platform": {"os": "windows", "arch": "amd64"}}, INVALID),
        ({"extensions": {"access.renew.extend.seconds": "299"}}, INVALID),
        ({"extensions": {"poolRef": "p"}}, UNSUPPORTED),
        ({"templateId": "t"}, UNSUPPORTED),
        ({"lifecycle": {"preStart": {"command": ["true"]}}}, UNSUPPORTED),
        ({"image": {"uri": "host", "auth": {"username": "u", "password": "p"}}}, UNSUPPORTED),
        ({"metadata": {"a": "b c"}}, (400, "SANDBOX::INVALID_METADATA_LABEL")),
        ({"metadata": {"a" * 64: "b"}}, (400, "SANDBOX::INVALID_METADATA_LABEL")),
        ({"metadata": {"opensandbox.io/a": "b"}}, (400, "SANDBOX::INVALID_METADATA_LABEL")),
        ({"image": None, "snapshotId": "none"}, (404, "SNAPSHOT::NOT_FOUND")),
    ],
)
def test_a_bad_request_is_refused(door, fields, expected):
    assert (
        door.raw("POST", "/v1/sandboxes", {"image": {"uri": "host"}} | fields).problem == expected
    )


def test_what_is_not_served_says_so(door, box):
    unsupported = (501, "SANDBOX::API_NOT_SUPPORTED")
    assert refusal(door.manager().list_templates, TemplateFilter()) == unsupported
    assert not box.isolation.capabilities().available
    for path in ("/v1/isolated/session", "/code", "/pty"):
        assert door.execd(box, "POST", path, {}).problem == unsupported


def test_keys_and_request_ids(door):
    assert door.raw("GET", "/health", key="").json == {"status": "healthy"}
    assert door.raw("GET", "/v1/sandboxes", key="").problem == (401, "MISSING_API_KEY")
    assert door.raw("GET", "/v1/sandboxes", key="wrong").problem == (401, "INVALID_API_KEY")
    assert door.raw("GET", "/sandboxes").status == 200
    assert door.raw("POST", "/v1/metrics/events", {"eventType": "sandbox.create"}).status == 204
    with pytest.raises(SandboxApiException) as caught:
        SandboxSync.connect("missing", door.config(headers={"X-Request-ID": "mine-1"}))
    assert (caught.value.status_code, caught.value.request_id) == (404, "mine-1")


def test_a_killed_sandbox_is_unknown_to_every_call(door):
    box, manager = door.sandbox(), door.manager()
    manager.kill_sandbox(box.id)
    for call in (box.get_info, box.pause, box.kill, box.create_snapshot):
        assert refusal(call) == NOT_FOUND
    assert refusal(box.get_metrics)[0] == 404
    assert refusal(manager.resume_sandbox, box.id) == NOT_FOUND
    assert refusal(box.renew, timedelta(hours=1)) == refusal(box.get_endpoint, 80) == NOT_FOUND
    assert box.id not in listed(manager)


def test_another_owner_sees_nothing(door, box):
    snapshot, key = box.create_snapshot(), door.owner("stranger").key
    theirs = door.manager(api_key=key)
    assert listed(theirs) == theirs.list_snapshots(SnapshotFilter()).snapshot_infos == []
    for call in (theirs.get_sandbox_info, theirs.kill_sandbox, theirs.pause_sandbox):
        assert refusal(call, box.id) == NOT_FOUND
    for call in (theirs.get_snapshot, theirs.delete_snapshot):
        assert refusal(call, snapshot.id) == (404, "SNAPSHOT::NOT_FOUND")
    for path in ("endpoints/8000", "proxy/8000/", "proxy/44772/ping", "proxy/44772/files/info"):
        assert door.raw("GET", f"/v1/sandboxes/{box.id}/{path}", key=key).problem == NOT_FOUND
    own = door.sandbox(connection_config=door.config(api_key=key))
    assert (listed(theirs), out(own, "echo mine")) == ([own.id], "mine")
    assert own.id not in listed(door.manager())
    own.kill()


def test_renewal_moves_the_expiry_either_way_and_expiry_removes(door):
    claim = PVC(claimName="brief", deleteOnSandboxTermination=True)
    box = door.sandbox(volumes=[Volume(name="v", pvc=claim, mountPath="/v")])
    forever = door.sandbox(timeout=None)
    assert forever.get_info().expires_at is None
    assert refusal(forever.renew, timedelta(hours=1))[0] == 409
    assert refusal(box.renew, timedelta(hours=-1))[0] == 400
    assert door.manager().renew_sandbox(box.id, timedelta(hours=1)).expires_at
    assert 3500 < seconds_left(box) < 3660
    until(
        lambda: door.raw(
            "POST",
            f"/v1/sandboxes/{box.id}/renew-expiration",
            {"expiresAt": (datetime.now(UTC) + timedelta(seconds=0.3)).isoformat()},
        ).json.get("expiresAt")
    )
    until(lambda: door.raw("GET", f"/v1/sandboxes/{box.id}").problem == NOT_FOUND)
    until(lambda: door.send("GET", "/volumes/brief").status == 404)
    forever.kill()


@pytest.mark.parametrize(
    "option",
    [
        {"extensions": {"access.renew.extend.seconds": "900"}},
        {"lifecycle": models.SandboxLifecycle(renewalPolicy={"extendSeconds": 900})},
    ],
)
def test_access_renews_when_that_is_asked_for(door, option):
    box = door.sandbox(entrypoint=["python3", "-c", ECHO_SERVER], skip_health_check=True, **option)
    assert seconds_left(box) <= 600
    assert box.is_healthy()
    assert seconds_left(box) > 800
    box.renew(timedelta(minutes=5))
    until(lambda: door.raw("GET", box.get_endpoint(8000).endpoint, key="").status == 200)
    assert seconds_left(box) > 800
    box.kill()


def test_lists_filter_and_page_and_a_paused_sandbox_stays_in_them(door):
    manager, tag = door.manager(), {"suite": "paging"}
    first, second, third = (door.sandbox(metadata=tag | {"n": str(n)}) for n in range(3))
    assert refusal(manager.resume_sandbox, second.id) == (409, "DOCKER::SANDBOX_NOT_PAUSED")
    manager.pause_sandbox(second.id)
    assert (second.get_info().status.state, second.is_healthy()) == ("Paused", False)
    assert refusal(second.pause) == (409, "DOCKER::SANDBOX_NOT_RUNNING")
    assert refusal(second.create_snapshot) == (409, "SNAPSHOT::INVALID_SOURCE_STATE")
    assert listed(manager, metadata=tag, states=["paused", "Allocated"]) == [second.id]
    assert listed(manager, metadata=tag | {"n": "0"}) == [first.id]
    assert listed(manager, metadata=tag, page_size=2) == [third.id, second.id]
    last = manager.list_sandbox_infos(SandboxFilter(metadata=tag, page_size=2, page=2))
    assert [each.id for each in last.sandbox_infos] == [first.id]
    page = last.pagination
    assert (page.total_items, page.total_pages, page.has_next_page) == (3, 2, False)
    assert door.raw("GET", "/v1/sandboxes", pageSize=201).problem == INVALID
    assert first.patch_metadata({"n": None, "new": "x"}).metadata == tag | {"new": "x"}
    assert refusal(manager.patch_sandbox_metadata, first.id, {"a": "-"})[0] == 400
    assert out(SandboxSync.resume(second.id, door.config()), "echo awake") == "awake"
    third.pause()
    for each in (first, second, third):
        each.kill()
    assert listed(manager, metadata=tag) == []


@pytest.mark.parametrize(
    ("entrypoint", "state"),
    [(["true"], "Terminated"), (["sh", "-c", "exit 3"], "Failed"), (["nonesuch"], "Failed")],
)
def test_a_sandbox_ends_with_its_entrypoint(door, entrypoint, state):
    box = door.sandbox(entrypoint=entrypoint, skip_health_check=True)
    until(lambda: box.get_info().status.state == state)
    assert not box.is_healthy()
    box.kill()


def test_the_core_stops_a_sandbox_with_its_main_process(door, box):
    replacement = {"argv": ["true"], "main": True}
    assert door.send("POST", f"/sandboxes/{box.id}/commands", replacement).json["field"] == "main"
    alone = {"image": "host", "stop_with_main": True}
    assert door.send("POST", "/sandboxes", alone).json["field"] == "stop_with_main"
    mock = {"provider": "mock", "stop_with_main": True, "main": {"argv": ["true"]}}
    made = door.ok("POST", "/sandboxes", mock)["id"]
    door.ok("POST", f"/sandboxes/{made}/commands/main/signal", {})
    until(lambda: door.ok("GET", f"/sandboxes/{made}")["state"] == "stopped")


def test_a_create_whose_client_has_given_up_leaves_nothing(door, box):
    def given_up():
        return any(
            x.get("operation") == "opensandbox.create" and x.get("error") == "cancelled"
            for x in door.logged()
        )

    with contextlib.closing(Server(door.cloche, "--max-sandboxes", "1")) as full:
        config = door.config(
            domain=f"127.0.0.1:{full.port}", request_timeout=timedelta(seconds=0.5)
        )
        with pytest.raises(SandboxException):
            door.sandbox(metadata={"too": "late"}, connection_config=config)
        until(given_up)
    assert listed(door.manager(), metadata={"too": "late"}) == []


@pytest.mark.parametrize(
    ("cpu", "memory", "read"),
    [("100m", "64Mi", (0.1, 64 << 20)), ("64", "1.5G", (64, 1_500_000_000))],
)
def test_limits_are_read_as_quantities(door, cpu, memory, read):
    box = door.sandbox(resource={"cpu": cpu, "memory": memory, "gpu": "0"})
    spec = door.ok("GET", f"/sandboxes/{box.id}")["spec"]
    assert (spec["cpus"], spec["memory_bytes"]) == read
    box.kill()


def test_diagnostics(door):
    box = door.sandbox(entrypoint=["sh", "-c", "echo marker; exec sleep 600"])
    out(box, "echo aside")
    until(lambda: "marker" in box.get_diagnostic_logs("container").content)
    assert "aside" not in door.manager().get_diagnostic_logs(box.id, "all").content
    assert "started" in box.get_diagnostic_events("runtime").content
    assert box.get_diagnostic_context().state == "Running"
    assert refusal(box.get_diagnostic_logs, "other") == (400, "DIAGNOSTICS_SCOPE_UNSUPPORTED")
    box.kill()


def test_a_port_is_reached_without_a_key_and_is_told_no_credential(door, box):
    endpoint = box.get_endpoint(8000).endpoint
    assert endpoint.startswith(door.domain)
    assert endpoint.endswith(f"/sandboxes/{box.id}/proxy/8000")
    until(lambda: door.raw("GET", endpoint, key="").status == 200)
    plain = f"/v1/sandboxes/{box.id}/proxy/8000"
    for path, key in ((endpoint, ""), (endpoint, door.key), (plain, door.key)):
        more = {"Referer": f"http://{endpoint}", "Cookie": "a=b"}
        seen = door.raw("GET", f"{path}/page", key=key, headers=more, q="1").json
        assert seen[0] == "/page?q=1"
        assert "cloche_" not in json.dumps(seen)
        assert "Cookie" not in seen[1]
    assert door.raw("GET", plain, key="").status == 401
    assert door.raw("GET", box.get_endpoint(8001).endpoint, key="").status == 502
    for elsewhere in ("8001", "44772/ping"):
        assert door.raw("GET", endpoint.removesuffix("8000") + elsewhere, key="").status == 403
    assert door.raw("GET", f"/v1/signed/{door.key}{plain[3:]}", key="").status == 401
    assert endpoint.split("/")[3] not in door.log.read_text()


def test_a_signed_endpoint_expires(door, box):
    now = int(time.time())
    assert refusal(box.get_signed_endpoint, 8000, now - 1) == INVALID
    assert refusal(box.get_signed_endpoint, 8000, now + 8 * 86400) == INVALID
    execd = box.get_signed_endpoint(44772, now + 600)
    assert door.raw("GET", f"{execd.endpoint}/ping", key=execd.headers[KEY]).status == 200
    until(
        lambda: (
            door.raw("GET", box.get_signed_endpoint(8000, now + 600).endpoint, key="").status == 200
        )
    )
    brief = box.get_signed_endpoint(8000, int(time.time()) + 2).endpoint
    until(lambda: door.raw("GET", brief, key="").status == 401)


def test_secure_access_keeps_the_token_out_of_the_address(door):
    box = door.sandbox(secure_access=True)
    found = box.get_endpoint(8000)
    assert door.raw("GET", found.endpoint, key="").status == 401
    assert door.raw("GET", found.endpoint, key="", headers=found.headers).status == 502
    box.kill()


def test_execd_needs_a_credential_and_its_token_reaches_only_that_sandbox(door, box):
    assert door.execd(box, "POST", "/command", {"command": "id"}, key="").status == 401
    other, path = door.sandbox(), f"/sandboxes/{box.id}"
    execd, egress = (box.get_endpoint(port).headers[KEY] for port in (44772, 18080))
    for token in (execd, egress):
        assert door.execd(box, "GET", "/ping", key=token).status == 200
        assert door.execd(other, "GET", "/ping", key=token).problem == NOT_FOUND
        assert door.raw("GET", "/v1/sandboxes", key=token).status == 403
    assert Caller(door, execd).send("PATCH", path, {"labels": {"a": "b"}}).status == 403
    assert Caller(door, egress).ok("PATCH", path, {"labels": {"a": "b"}})["labels"] == {"a": "b"}
    for wide in ({"manage": True}, {"manage": True, "sandbox": box.id, "only_ports": True}):
        assert door.send("POST", "/tokens", wide).status == 400
    ports = door.ok("POST", "/tokens", {"sandbox": box.id, "only_ports": True})["token"]
    assert door.execd(box, "GET", "/ping", key=ports).status == 403
    for token in (execd, door.ok("POST", "/tokens", {})["token"]):
        assert out(SandboxSync.connect(box.id, door.config(api_key=token)), "echo in") == "in"
    other.kill()


def test_a_snapshot_holds_the_root_alone_and_runs_the_new_entrypoint(door):
    volume = Volume(name="v", pvc=PVC(claimName="aside"), mountPath="/data")
    box, manager = door.sandbox(IMAGE, volumes=[volume]), door.manager()
    out(box, "echo kept >/file; echo left >/data/file")
    named, unnamed = box.create_snapshot("before: it"), manager.create_snapshot(box.id)
    assert (named.name, named.sandbox_id, unnamed.name) == ("before: it", box.id, None)
    assert manager.get_snapshot(named.id).status.state == "Ready"
    child = door.sandbox(None, snapshot_id=named.id, entrypoint=["sleep", "600"])
    assert (child.get_info().snapshot_id, child.get_info().entrypoint) == (
        named.id,
        ["sleep", "600"],
    )
    assert out(child, "cat /file; test ! -e /data/file") == "kept"

    def found(**wanted):
        page = manager.list_snapshots(SnapshotFilter(sandbox_id=box.id, **wanted))
        return [each.id for each in page.snapshot_infos]

    assert (found(), found(name="before: it")) == ([unnamed.id, named.id], [named.id])
    assert found(states=["Failed"]) == []
    manager.delete_snapshot(named.id)
    assert refusal(manager.get_snapshot, named.id) == (404, "SNAPSHOT::NOT_FOUND")
    child.kill()
    box.kill()


def test_claims_are_volumes_and_only_a_new_one_goes_with_its_sandbox(door):
    def claim(name, path, **more):
        pvc = PVC(claimName=name, deleteOnSandboxTermination=True)
        return Volume(name=path[1:], pvc=pvc, mountPath=path, **more)

    door.ok("POST", "/volumes", {"name": "old"})
    mounts = [claim("old", "/part", subPath="a/b"), claim("old", "/all", readOnly=True)]
    box = door.sandbox(volumes=[*mounts, claim("new", "/new")])
    assert out(box, "echo x >/part/f; touch /new/f; cat /all/a/b/f; ! touch /all/g") == "x"
    assert door.send("GET", "/volumes/new").status == 200
    box.kill()
    assert [door.send("GET", f"/volumes/{name}").status for name in ("old", "new")] == [200, 404]
    absent = Volume(name="v", pvc=PVC(claimName="new", createIfNotExists=False), mountPath="/v")
    assert refusal(door.sandbox, volumes=[absent]) == (400, "VOLUME::PVC_NOT_FOUND")


def test_a_host_path_is_made_but_only_where_it_is_allowed(door):
    def host(path, **more):
        return [Volume(name="h", host=Host(path=str(path)), mountPath="/h", **more)]

    box = door.sandbox(volumes=host(door.granted / "made", subPath="below"))
    out(box, "echo x >/h/f")
    reader = door.sandbox(volumes=host(door.granted / "made/below/f", readOnly=True))
    assert out(reader, "cat /h; ! echo y >/h") == "x"
    outside = door.cloche.make_folder("outside")
    (door.granted / "link").symlink_to(outside)
    for path in (outside / "new", door.granted / "link/new"):
        assert refusal(door.sandbox, volumes=host(path)) == (400, "VOLUME::HOST_PATH_NOT_ALLOWED")
    assert list(outside.iterdir()) == []
    box.kill()
    reader.kill()


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ([{"name": "No"}], "INVALID_NAME"),
        ([{}, {"mountPath": "/w"}], "DUPLICATE_NAME"),
        ([{"mountPath": "v"}], "INVALID_MOUNT_PATH"),
        ([{"subPath": "a/../.."}], "INVALID_SUB_PATH"),
        ([{"pvc": None}], "INVALID_BACKEND"),
        ([{"pvc": None, "ossfs": {"bucket": "b"}}], "UNSUPPORTED_BACKEND"),
        ([{"pvc": None, "host": {"path": "/a/../b"}}], "INVALID_HOST_PATH"),
    ],
)
def test_a_bad_volume_is_refused(door, changes, code):
    volumes = [{"name": "v", "mountPath": "/v", "pvc": {"claimName": "c"}} | x for x in changes]
    reply = door.raw("POST", "/v1/sandboxes", {"image": {"uri": "host"}, "volumes": volumes})
    assert reply.problem == (400, f"VOLUME::{code}")


async def use_commands_and_files(box):
    commands, files = box.commands, box.files
    await commands.set_env("SET", "yes")
    assert lines(await commands.run("echo $SET")) == ["yes"]
    started = await commands.run("echo out; sleep 600", opts=RunCommandOpts(background=True))
    while (await commands.get_background_command_logs(started.id)).content != "out\n":
        pass
    await commands.interrupt(started.id)
    assert (await commands.get_command_status(started.id)).exit_code == -1
    session = await commands.create_session(working_directory="/tmp/d")
    assert lines(await commands.run_in_session(session, "pwd")) == ["/tmp/d"]
    await commands.delete_session(session)

    await files.create_directories([fs.WriteEntry(path="/d/e")])
    await files.write_files([fs.WriteEntry(path=f"/d/{x}", data=io.BytesIO(b"old")) for x in "ab"])
    await files.replace_contents(
        [fs.ContentReplaceEntry(path="/d/a", old_content="o", new_content="O")]
    )
    await files.move_files([fs.MoveEntry(src="/d/a", dest="/d/c")])
    await files.set_permissions([fs.SetPermissionEntry(path="/d/c", mode=600)])
    await files.delete_files(["/d/b"])
    assert [chunk async for chunk in await files.read_bytes_stream("/d/c")] == [b"Old"]
    assert (await files.get_file_info(["/d/c"]))["/d/c"].mode == 600
    assert len(await files.search(fs.SearchEntry(path="/d", pattern="*"))) == 1
    assert len(await files.list_directory(fs.DirectoryListEntry(path="/d"))) == 2
    await files.delete_directories(["/d"])
    with pytest.raises(SandboxApiException):
        await files.read_file("/d/c")


@pytest.mark.filterwarnings("ignore:use_server_proxy is deprecated")
@pytest.mark.parametrize("proxied", [False, True])
def test_the_async_sdk(door, proxied):
    async def scenario():
        box = await Sandbox.create(
            "host", connection_config=door.async_config(use_server_proxy=proxied)
        )
        await use_commands_and_files(box)
        assert (await box.get_metrics()).cpu_count == 1
        assert (await box.get_endpoint(18080)).endpoint.endswith(f"/sandboxes/{box.id}/proxy/18080")
        assert (await box.renew(timedelta(hours=1))).expires_at > datetime.now(UTC)
        await box.patch_metadata({"door": "async"})
        async with await SandboxManager.create(door.async_config()) as manager:
            await manager.delete_snapshot((await box.create_snapshot()).id)
            await box.pause()
            page = await manager.list_sandbox_infos(SandboxFilter(metadata={"door": "async"}))
            assert [each.status.state for each in page.sandbox_infos] == ["Paused"]
        async with await Sandbox.resume(box.id, door.async_config()) as resumed:
            assert await resumed.is_healthy()
        await box.destroy()

    asyncio.run(asyncio.wait_for(scenario(), 120))
