"""A fleet of three servers on loopback, with a real PostgreSQL and a real registry."""

import base64
import collections
import contextlib
import hashlib
import http.client
import json
import os
import signal
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import images
import pytest
from clusters import LOST_AFTER, PASSWORD, Fleet, Postgres, new_home
from computers import Computer
from e2b import Sandbox, Template, Volume
from e2b_door import envd, out, pointed_at, serve, visit
from harness import PATIENCE, until
from opensandbox import SandboxSync
from opensandbox.config import ConnectionConfigSync
from registries import Certificate, docker_registry, free_port
from servers import Caller, Server
from websockets.sync.client import connect

ROOM = 4
LOGIN = ("fleet", "secret")


@pytest.fixture(scope="module")
def postgres(shared):
    with contextlib.closing(Postgres(shared)) as server:
        yield server


@pytest.fixture(scope="module")
def whole_fleet(shared, programs, postgres, internet):
    folder = shared / "fleet-registry"
    users = shared / "fleet-users"
    subprocess.run(["htpasswd", "-cbBC4", users, *LOGIN], check=True, capture_output=True)
    with docker_registry(folder, auth={"htpasswd": {"realm": "r", "path": str(users)}}) as host:
        login = base64.b64encode(":".join(LOGIN).encode()).decode()
        (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": login}}}))
        flags = ["--max-sandboxes", ROOM, "--queue-timeout", "300ms", "--allow-registry", "*"]
        flags += ["--client-timeout", 6]  # so that streams look at their keys during an outage
        env = {"CLOCHE_FLEET_REGISTRY": f"{host}/parcels", "DOCKER_CONFIG": str(folder)}
        with contextlib.closing(
            Fleet(shared, programs, postgres.database(), 3, *flags, internet=internet, **env)
        ) as fleet:
            tags = folder / "data/docker/registry/v2/repositories/parcels/_manifests/tags"
            fleet.parcels = lambda: len(list(tags.glob("*")))
            fleet.registry = env["CLOCHE_FLEET_REGISTRY"]
            yield fleet


@pytest.fixture
def fleet(whole_fleet):
    whole_fleet.await_ready()
    yield whole_fleet
    whole_fleet.await_ready()
    whole_fleet.remove_all()
    until(lambda: not whole_fleet.admin.keepers())
    assert [each["sandboxes"] for each in whole_fleet.admin.json("node ls")] == [0, 0, 0]


def get(caller, box):
    return caller.ok("GET", f"/sandboxes/{box}")


def nodes_of(sandboxes):
    return collections.Counter(each["node"] for each in sandboxes)


def at_once(job, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(job, items))


def try_create(caller, headers=None, **spec):
    reply = caller.send("POST", "/sandboxes", {"image": "host"} | spec, headers)
    return reply.status, reply.json


def test_rest_reaches_a_sandbox_through_any_node(fleet):
    box = fleet.create_on("n3", name="far")
    one, two, _ = fleet.nodes
    path, data = f"/sandboxes/{box}", os.urandom(5 << 20)
    assert one.sh("far", "echo by name") == "by name"
    assert one.send("PUT", f"{path}/files", iter([data[:9], data[9:]]), path="/f").status == 200
    assert two.sh(box, "sha256sum </f").split()[0] == hashlib.sha256(data).hexdigest()
    assert two.send("GET", f"{path}/files", path="/f").body == data
    part = two.send("GET", f"{path}/files", None, {"Range": "bytes=1-3"}, path="/f")
    assert (part.status, part.body) == (206, data[1:4])
    assert one.send("GET", f"{path}/files", path="/absent").problem == (404, "not_found")

    waiting = {"script": "echo a; until [ -e /go ]; do sleep 0.02; done; echo b"}
    events = one.follow("POST", f"{path}/exec", waiting).events()
    assert any("a\\n" in json.dumps(data) for _, _, data in events)
    two.sh(box, "touch /go")
    assert "b\\n" in json.dumps(list(events))

    token = two.ok("POST", "/tokens", {"sandbox": box})["token"]
    with connect(
        f"ws://127.0.0.1:{one.port}/api/v1{path}/exec?argv=sh&access_token={token}"
    ) as link:
        link.send(b"echo $((6 * 7))\n")
        assert any(b"42" in each for each in link if isinstance(each, bytes))

    assert two.cli("exec", "-i", "far", "wc", "-c", input=data).stdout.strip() == b"%d" % len(data)
    assert "n3" in {each.get("sent_to") for each in one.logged()}
    assert "CLOCHE_URL" in one.cloche.refusal("exec", "far", "true")


def test_a_client_that_leaves_ends_its_forwarded_command(fleet):
    box = fleet.create_on("n2")
    one = fleet["n1"]

    def running():
        return [
            x
            for x in one.ok("GET", f"/sandboxes/{box}/commands")["items"]
            if x["state"] == "running"
        ]

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", one.port)) as line:
        body = json.dumps({"argv": ["sleep", "99"]})
        line.request(
            "POST", f"/api/v1/sandboxes/{box}/exec", body, {"Authorization": f"Bearer {one.key}"}
        )
        until(running)
    until(lambda: not running())


def test_e2b_reaches_envd_ports_signed_urls_and_forks(fleet):
    one, two, _ = fleet.nodes
    with pointed_at(one):
        with fleet.only("n3"):
            box = Sandbox.create()
        assert get(two, box.sandbox_id)["node"] == "n3"
        box.files.write("/tmp/a", "text")
        assert out(box, "cat /tmp/a") == "text"
        assert envd(two, box, "GET", "/files", path="/tmp/a").body == b"text"
        signed = box.download_url("/tmp/a").partition("/files")[2]
        assert Caller(two, None).send("GET", f"//files{signed}").body == b"text"
        seen = visit(two, serve(box), 8000, X_Own="kept").json
        assert seen["X-Own"] == "kept"
        assert "cloche-node" not in map(str.lower, seen)
        url = two.ok("POST", f"/sandboxes/{box.sandbox_id}/url", {"port": 8000})["url"]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert page.status == 200
        copies = box.fork(count=5)
        assert {out(each, "cat /tmp/a") for each in copies} == {"text"}
        assert len({get(two, each.sandbox_id)["node"] for each in copies}) > 1
        box.pause()
        assert out(Sandbox.connect(box.sandbox_id), "echo back") == "back"
        assert box.kill()


def test_opensandbox_reaches_execd(fleet):
    config = ConnectionConfigSync(domain=f"127.0.0.1:{fleet['n1'].port}", api_key=fleet["n1"].key)
    with fleet.only("n2"):
        box = SandboxSync.create("host", connection_config=config)
    with contextlib.closing(box):
        box.files.write_file("/tmp/a", "text")
        assert box.commands.run("cat /tmp/a").logs.stdout[0].text == "text"
        assert get(fleet["n3"], box.id)["node"] == "n2"
        box.kill()


def test_an_mcp_session_may_come_to_another_node_each_time(fleet):
    one, two, three = fleet.nodes
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}

    def ask(node, method, params, session=None):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return node.send("POST", "/mcp", message, session)

    session = {"Mcp-Session-Id": ask(one, "initialize", hello).headers["Mcp-Session-Id"]}

    def run(node, command):
        call = {"name": "run_command", "arguments": {"command": command}}
        result = ask(node, "tools/call", call, session).json["result"]
        assert not result["isError"], result
        return result["content"][0]["text"]

    with fleet.only("n3"):
        run(one, "echo once >>/tmp/a")
    assert run(two, "cat /tmp/a").count("once") == 1

    slow = {"name": "run_command", "arguments": {"command": "touch /tmp/on; sleep 500"}}
    with ThreadPoolExecutor() as pool:
        cancelled = pool.submit(ask, one, "tools/call", slow, session)
        run(two, "until [ -e /tmp/on ]; do sleep .02; done")
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
        assert two.send("POST", "/mcp", notice, session).status == 202
        assert cancelled.result().status == 202

    assert nodes_of(three.ok("GET", "/sandboxes")["items"]) == {"n3": 1}
    assert two.send("DELETE", "/mcp", None, session).status == 204
    assert three.ok("GET", "/sandboxes")["items"] == []


def test_a_computer_stays_on_its_node_and_is_driven_through_any(fleet):
    one, two, three = fleet.nodes
    with fleet.only("n3"):
        computer = Computer(one, name="work")
    session = computer.session()
    session.caller = Caller(two, session.token)
    assert session.sh("echo hello") == "hello"
    assert session.do("tabs", url="about:blank")["url"] == "about:blank"
    desktop = one.ok("POST", f"{session.path}/desktop")["token"]
    with connect(
        f"ws://127.0.0.1:{two.port}/api/v1{session.path}/screen?access_token={desktop}"
    ) as link:
        assert link.recv(30).startswith(b"RFB ")
    for node in fleet.nodes:
        (listed,) = node.ok("GET", "/computers")["items"]
        assert (listed["node"], listed["state"]) == ("n3", "running")
    assert two.send("POST", "/computers", {"name": "work"}).status == 409
    two.ok("DELETE", "/computers/work")
    assert three.ok("GET", "/computers")["items"] == []


def test_nobody_can_pose_as_a_node_and_a_node_lends_no_rights(fleet):
    alice, bob = fleet.owner("alice"), fleet.owner("bob")
    box, other = (fleet.create_on("n3", alice[0]) for _ in "ab")
    script = {"script": "true"}
    assert bob[0].send("POST", f"/sandboxes/{box}/exec", script).problem == (
        404,
        "sandbox_not_found",
    )
    token = Caller(fleet["n2"], alice[0].ok("POST", "/tokens", {"sandbox": box})["token"])
    assert token.sh(box, "echo own") == "own"
    assert token.send("POST", f"/sandboxes/{other}/exec", script).status == 404
    assert token.send("POST", f"/sandboxes/{box}/fork").status == 403
    assert alice[1].send("GET", "/nodes").status == 403

    made_up = {"Cloche-Node": f"{'0' * 64},{int(time.time())},1,,,{'0' * 64}"}
    order = {"verb": "settle", "args": {"sandbox": box}}
    for headers in ({}, made_up, {"Cloche-Node": ""}):
        assert fleet["n3"].send("POST", "//api/node", order, headers).problem == (403, "forbidden")
    assert alice[2].send("GET", f"/sandboxes/{box}", None, made_up).problem == (403, "forbidden")
    pull = alice[0].send("POST", "/images/pull", {"image": f"{fleet.registry}:any"})
    assert pull.problem == (403, "forbidden")

    fleet["n2"].ok("DELETE", f"/keys/{alice[0].key}")
    assert {each.send("GET", "/sandboxes").status for each in [*alice, token]} == {401}


def test_no_node_is_overbooked_and_a_start_waits_for_room_anywhere(fleet):
    answers = at_once(try_create, fleet.nodes * (ROOM + 3))
    assert collections.Counter(status for status, _ in answers) == {201: 3 * ROOM, 429: 9}
    made = [body for status, body in answers if status == 201]
    assert nodes_of(made) == {"n1": ROOM, "n2": ROOM, "n3": ROOM}
    assert "the fleet is full" in try_create(fleet["n1"])[1]["detail"]
    assert "is full" in fleet["n2"].cloche.refusal("create", "host")
    assert try_create(fleet["n1"], memory_bytes=1 << 45)[0] == 400
    fleet["n1"].ok("DELETE", f"/sandboxes/{made[0]['id']}")
    assert get(fleet["n2"], fleet["n3"].create(name="a"))["node"] == made[0]["node"]
    assert get(fleet["n2"], fleet["n1"].create(name="a", replace=True))["node"] == made[0]["node"]


def test_a_quota_and_an_idempotency_key_hold_across_nodes(fleet):
    carol = fleet.owner("carol")
    fleet["n3"].ok("PUT", "/quota", {"owner": "carol", "max_sandboxes": 1})
    keyed = at_once(lambda each: try_create(each, {"Idempotency-Key": "k"}), carol * 3)
    assert {(status, body.get("id")) for status, body in keyed} == {(201, keyed[0][1]["id"])}
    conflict = try_create(carol[1], {"Idempotency-Key": "k"}, name="other")
    assert conflict[1]["code"] == "idempotency_conflict"
    box, once = keyed[0][1]["id"], {"Idempotency-Key": "exec"}
    at_once(lambda x: x.ok("POST", f"/sandboxes/{box}/exec", {"script": "echo >>/n"}, once), carol)
    assert carol[0].sh(box, "wc -l </n") == "1"

    fleet["n2"].ok("PUT", "/quota", {"owner": "carol", "max_sandboxes": 3})
    answers = at_once(try_create, carol * 3)
    assert collections.Counter(body.get("code") for _, body in answers) == {
        None: 2,
        "quota_exceeded": 7,
    }
    assert carol[2].ok("GET", "/quota")["sandboxes"] == 3


def test_a_batch_spreads_and_is_all_or_none_and_its_lease_ends_everywhere(fleet):
    one, two, three = fleet.owner("dave")
    assert (
        one.send("POST", "/sandboxes/batch", {"image": "host", "count": 3 * ROOM + 1}).status == 429
    )
    assert two.ok("GET", "/sandboxes")["items"] == []
    lease = one.ok("POST", "/leases", {"ttl_ms": 60000})["id"]
    events = three.follow("GET", "/events").events()
    batch = {"image": "host", "count": 6, "lease": lease}
    made = two.ok("POST", "/sandboxes/batch", batch, {"Idempotency-Key": "b"})["items"]
    assert nodes_of(made) == {"n1": 2, "n2": 2, "n3": 2}
    again = one.ok("POST", "/sandboxes/batch", batch, {"Idempotency-Key": "b"})["items"]
    assert [each["id"] for each in again] == [each["id"] for each in made]
    three.ok("POST", f"/leases/{lease}/renew", {"ttl_ms": 100})
    left = {each["id"] for each in made}
    for _, _, event in events:
        left -= {event["sandbox"]} if event.get("state") == "removed" else set()
        if not left:
            break
    assert not left


def test_a_snapshot_travels_and_is_then_preferred_where_it_is(fleet):
    one, two, three = fleet.nodes
    parcels, box = fleet.parcels(), fleet.create_on("n1")
    one.sh(box, "echo saved >/a; rm /usr/bin/yes")
    assert "warnings" not in two.ok("POST", f"/sandboxes/{box}/snapshots", {"name": "s"})
    assert three.send("POST", f"/sandboxes/{box}/snapshots", {"name": "s"}).status == 409
    assert [each["name"] for each in three.ok("GET", "/snapshots")["items"]] == ["s"]
    assert three.ok("GET", "/snapshots/s")["base"] == "host"
    one.ok("DELETE", f"/sandboxes/{box}")
    child = fleet.create_on("n2", image="snapshot:s")
    assert three.sh(child, "cat /a; test ! -e /usr/bin/yes") == "saved"
    three.ok("DELETE", f"/sandboxes/{child}")
    assert {get(one, three.create(image="snapshot:s"))["node"] for _ in "ab"} == {"n1", "n2"}

    other = fleet.create_on("n3")
    one.ok("POST", f"/sandboxes/{other}/rollback", {"snapshot": "s"})
    assert one.sh(other, "cat /a; echo newer >/a") == "saved"
    one.ok("POST", f"/sandboxes/{other}/snapshots", {"name": "s", "replace": True})
    assert one.sh(fleet.create_on("n1", image="snapshot:s"), "cat /a") == "newer"
    assert fleet.parcels() == parcels + 1

    two.ok("DELETE", "/snapshots/s")
    assert {try_create(node, image="snapshot:s")[0] for node in fleet.nodes} == {404}
    assert fleet.parcels() == parcels
    fleet.remove_all()
    for node in fleet.nodes:
        node.cloche.out("gc")
        assert node.cloche.stored("snapshots") == node.cloche.stored("layers") == []


def test_a_fork_spreads_unless_something_ties_it(fleet):
    one, two, _ = fleet.nodes
    parcels, box = fleet.parcels(), fleet.create_on("n2")
    one.sh(box, "echo parent >/a")
    children = one.ok("POST", f"/sandboxes/{box}/fork", {"count": 8})["items"]
    assert set(nodes_of(children)) == {"n1", "n2", "n3"}
    assert {two.sh(each["id"], "cat /a") for each in children} == {"parent"}
    assert one.send("POST", f"/sandboxes/{box}/fork", {"count": 4}).status == 429
    assert len(one.ok("GET", "/sandboxes")["items"]) == 9
    assert fleet.parcels() == parcels
    fleet.remove_all()
    tied = fleet.create_on("n3", secrets={"T": {"value": "v", "hosts": ["a.test"]}})
    assert nodes_of(one.ok("POST", f"/sandboxes/{tied}/fork", {"count": 3})["items"]) == {"n3": 3}


def test_images_and_templates_are_the_fleets(fleet):
    one, two, three = fleet.nodes
    one.cloche.add_image(images.runnable(Env=["K=v"]), "app")
    assert [each["name"] for each in two.ok("GET", "/images")["items"]] == ["app:latest"]
    box = fleet.create_on("n3", image="app", pull="never")
    assert two.sh(box, "echo $K") == "v"
    assert one.send("DELETE", "/images/app").status == 409
    one.ok("DELETE", f"/sandboxes/{box}")
    two.ok("DELETE", "/images/app")
    assert three.send("GET", "/images/app").status == one.send("GET", "/images/app").status == 404

    (one.cloche.folder / "copied").write_text("copied")
    steps = Template(file_context_path=one.cloche.folder).from_base_image().copy("copied", "/tmp/c")
    with pointed_at(one):
        Template.build(Template().from_base_image(), "first")
    with pointed_at(two):
        Template.build(steps, "built")
        with fleet.only("n3"):
            assert out(Sandbox.create("built"), "cat /tmp/c") == "copied"
    assert three.cloche.stored("steps") == two.cloche.stored("steps") == []
    for name in ("first", "built"):
        three.ok("DELETE", f"/templates/{name}")


def test_a_sandbox_goes_where_its_volume_and_its_workspace_are(fleet):
    one, two, three = fleet.nodes

    def mounting(*names):
        return {"mounts": [{"type": "volume", "source": x, "target": f"/{x}"} for x in names]}

    with pointed_at(one):
        with fleet.only("n2"):
            volume = Volume.create("data")
        volume.write_file("/a", "text")
    assert three.ok("POST", "/volumes", {"name": "beside"})["node"] == "n2"
    fleet.create_on("n3", **mounting("far"))
    listed = {each["name"]: each["node"] for each in one.ok("GET", "/volumes")["items"]}
    assert listed == {"beside": "n2", "data": "n2", "far": "n3"}
    boxes = [node.create(**mounting("data", "beside")) for node in fleet.nodes]
    assert {get(one, box)["node"] for box in boxes} == {"n2"}
    assert three.sh(boxes[0], "cat /data/a") == "text"
    status, refusal = try_create(one, **mounting("data", "far"))
    assert (status, refusal["field"]) == (409, "mounts")
    assert "on the node 'n2'" in one.cloche.refusal("create", "-v", "data:/d", "host")
    assert one.send("DELETE", "/volumes/data").status == 409
    fleet.remove_all()
    for name in listed:
        one.ok("DELETE", f"/volumes/{name}")
    assert three.ok("GET", "/volumes")["items"] == two.cloche.stored("volumes") == []

    fleet.create_on("n1")
    (one.cloche.make_folder("project") / "f").write_text("sent")
    assert one.cli.out("run", "--workspace", "project", "host", "cat", "f") == "sent"


def test_a_stored_secret_changes_on_every_node(fleet, internet):
    one = fleet["n1"]
    one.ok("POST", "/secrets", {"name": "key", "value": "old"})
    secrets = {"T": {"stored": "key", "hosts": ["a.test"]}}
    boxes = [fleet.create_on(name, secrets=secrets) for name in ("n2", "n3")]
    one.ok("PATCH", "/secrets/key", {"value": "newer"})
    for box in boxes:
        one.sh(box, 'curl -fsS -m20 -H "Authorization: $T" https://a.test/')
    assert internet.web.tokens() == ["newer", "newer"]
    fleet.remove_all()
    fleet["n3"].ok("DELETE", "/secrets/key")


def test_a_stopped_sandbox_leaves_a_node_that_is_full_or_draining(fleet):
    one, two, three = fleet.nodes
    parcels, box = fleet.parcels(), fleet.create_on("n1", name="mover", env={"K": "v"})
    path = f"/sandboxes/{box}"
    one.sh(box, "echo 1 >/a")
    two.ok("POST", f"{path}/kill")
    assert two.ok("POST", f"{path}/start")["node"] == "n1"
    two.ok("POST", f"{path}/kill")
    one.cloche.out("create", "-n", ROOM, "host")
    second = three.ok("POST", f"{path}/start")["node"]
    assert second != "n1"
    assert one.sh("mover", "echo $K >>/a; cat /a") == "1\nv"
    assert box not in one.cloche.stored("sandboxes")

    one.ok("POST", f"/nodes/{second}/drain")
    try:
        assert fleet.states()[second] == "draining"
        assert second not in {get(one, fleet[second].create())["node"] for _ in "ab"}
        assert one.sh(box, "echo runs on") == "runs on"
        one.ok("POST", f"{path}/kill")
        until(lambda: get(one, box)["node"] is None)
        assert fleet.parcels() == parcels + 1
        started = at_once(lambda node: node.ok("POST", f"{path}/start"), fleet.nodes)
    finally:
        one.ok("POST", f"/nodes/{second}/resume")
    assert set(nodes_of(started)) == {"n2", "n3"} - {second}
    assert one.sh(box, "cat /a") == "1\nv"
    assert [box in node.cloche.stored("sandboxes") for node in fleet.nodes].count(True) == 1
    until(lambda: fleet.parcels() == parcels)


def test_a_lost_node_is_reported_and_on_its_return_nothing_of_it_runs(fleet):
    one, _, three = fleet.nodes
    kept, deleted = fleet.create_on("n3"), fleet.create_on("n3", name="a")
    fleeting = fleet.create_on("n3", ephemeral=True)
    one.sh(kept, "echo 1 >/a")
    one.ok("POST", f"/sandboxes/{kept}/snapshots", {"name": "before"})
    three.stop(signal.SIGKILL)
    try:
        assert one.send("POST", f"/sandboxes/{kept}/exec", {"script": ""}).problem == (
            503,
            "unavailable",
        )
        until(lambda: [x["state"] for x in one.ok("GET", "/sandboxes")["items"]] == ["crashed"] * 2)
        assert fleet.states()["n3"] == "lost"
        assert (get(one, kept)["reason"], get(one, fleeting)["state"]) == ("node_lost", "removed")
        assert one.send("POST", f"/sandboxes/{kept}/start").problem == (409, "node_lost")
        one.ok("DELETE", f"/sandboxes/{deleted}")
        successor = one.create(name="a", image="snapshot:before")
        assert set(one.cloche.keepers()) == {kept, deleted, fleeting, successor}
    finally:
        three.start()
    until(lambda: set(one.cloche.keepers()) == {successor})
    until(lambda: three.cloche.stored("sandboxes") == [kept])
    assert get(three, deleted)["state"] == "removed"
    one.ok("POST", f"/sandboxes/{kept}/start")
    assert one.sh(kept, "cat /a") == one.sh("a", "cat /a") == "1"
    one.ok("DELETE", "/snapshots/before")


def test_a_call_waits_for_a_node_that_restarts(fleet):
    box, two = fleet.create_on("n2"), fleet["n2"]
    assert two.stop() == 0
    with ThreadPoolExecutor(1) as thread:
        try:
            assert fleet.states()["n2"] == "stopped"
            assert get(fleet["n1"], fleet["n1"].create())["node"] != "n2"
            answer = thread.submit(fleet["n1"].sh, box, "echo still here")
        finally:
            two.start()
        assert answer.result() == "still here"


def test_while_postgres_is_away_only_changes_are_refused(fleet, postgres):
    one, two, three = fleet.nodes
    box = fleet.create_on("n2")
    script = {"script": f"sleep {LOST_AFTER}; echo done"}
    events = one.follow("POST", f"/sandboxes/{box}/exec", script).events()
    next(events)
    lease = one.ok("POST", "/leases", {"ttl_ms": 60000})["id"]
    leased = three.create(lease=lease)
    doomed = three.create(ttl_ms=2000, on_expiry="remove")
    one.ok("POST", f"/leases/{lease}/renew", {"ttl_ms": 1000 * LOST_AFTER})
    with postgres.away():
        left = time.monotonic()
        for node in fleet.nodes:
            refusal = node.send("POST", "/sandboxes", {"image": "host"})
            assert (refusal.problem, refusal.headers["Retry-After"]) == ((503, "unavailable"), "1")
            assert str(postgres.port) not in refusal.json["detail"]
        assert PASSWORD not in one.cloche.refusal("ls")
        until(lambda: doomed not in one.cloche.keepers())
        said = [data for _, _, data in events]
        assert ("done\\n" in json.dumps(said), said[-1]["exit_code"]) == (True, 0)
        until(lambda: time.monotonic() > left + LOST_AFTER)
    until(lambda: two.send("POST", f"/leases/{lease}/renew", {"ttl_ms": 60000}).status == 200)
    until(lambda: {node.send("GET", "/sandboxes").status for node in fleet.nodes} == {200})
    assert [get(one, x)["state"] for x in (box, leased, doomed)] == [
        "running",
        "running",
        "removed",
    ]


def test_a_home_moves_into_a_fleet_with_all_that_it_has(shared, programs, postgres):
    home, store = new_home(shared, programs), postgres.database()
    with contextlib.closing(Server(home)) as server:
        team = server.owner("team")
        box = team.create(name="dev", mounts=[{"type": "volume", "source": "v", "target": "/v"}])
        team.sh(box, "echo 1 >/v/a")
        team.ok("POST", f"/sandboxes/{box}/snapshots", {"name": "s"})
        before = get(team, box)
        home.env["CLOCHE_STORE"] = store
        assert "cloche store move" in home.refusal("ls")
        assert "stop 'cloche serve'" in home.refusal("store", "move")
    other = new_home(shared, programs, CLOCHE_STORE=store)
    with contextlib.closing(Server(other)) as second:
        clash = Caller(second, other.out("key", "create", "--owner", "team"))
        clash.create(name="dev")
        assert "called 'team~dev' too" in home.refusal("store", "move")
        assert [x["id"] for x in home.json("ls", env={"CLOCHE_STORE": ""})] == [box]
        clash.ok("DELETE", "/sandboxes/dev")

        node = home.json("store move")["node"]
        assert "no store of its own" in home.refusal("store", "move")
        server.start()
        with contextlib.closing(server):
            team = Caller(second, team.key)
            assert get(team, "dev") == before | {"node": node}
            assert team.sh("dev", "cat /v/a") == "1"
            assert team.ok("GET", "/volumes/v")["sandboxes"] == [box]
            assert get(team, team.create(image="snapshot:s"))["node"] == node
            other.remove_all()
    home.close()


def test_a_home_is_never_taken_for_another(shared, programs, postgres):
    store = postgres.database()
    home = new_home(shared, programs, CLOCHE_STORE=store, CLOCHE_NODE="a")
    home.out("run", "host", "true", env={"CLOCHE_STORE": ""})
    assert home.sh("echo with no server") == "with no server"
    box = home.create()
    assert "set CLOCHE_STORE" in home.refusal("gc", env={"CLOCHE_STORE": ""})
    assert "another fleet" in home.refusal("gc", env={"CLOCHE_STORE": postgres.database()})
    assert "this home is the node 'a'" in home.refusal("ls", env={"CLOCHE_NODE": "b"})
    assert "--node-url" in home.refusal("serve", "--listen", "0.0.0.0:0")
    other = new_home(shared, programs, CLOCHE_STORE=store)
    assert "another node called 'a'" in other.refusal("ls", env={"CLOCHE_NODE": "a"})
    for bad in ("mysql://x", f"postgresql://u:{PASSWORD}@[x", store.replace(PASSWORD, "wrong")):
        assert PASSWORD not in other.refusal("ls", env={"CLOCHE_STORE": bad})
    assert "has 1 live" in other.refusal("node", "rm", "a")
    home.out("kill", box)
    other.out("node", "rm", "a")
    assert other.json("ls") == other.json("node ls") == []
    assert "has been removed" in home.refusal("ls")
    until(lambda: not home.keepers())


def test_without_its_registry_things_stay_and_a_node_can_be_given_up(shared, programs, postgres):
    away = {"CLOCHE_FLEET_REGISTRY": f"127.0.0.1:{free_port()}/parcels"}
    flags = ["--queue-timeout", "1ms", "--max-sandboxes", 8]
    with contextlib.closing(
        Fleet(shared, programs, postgres.database(), 2, *flags, **away)
    ) as fleet:
        one, two = fleet.nodes
        with fleet.only("n2"):
            box = one.create()
            one.ok("POST", "/volumes", {"name": "v"})
            one.ok("POST", "/computers", {"name": "c", "start": False})
        (warning,) = one.ok("POST", f"/sandboxes/{box}/snapshots", {"name": "s"})["warnings"]
        assert "only the node 'n2' has it" in warning
        assert get(one, one.create(image="snapshot:s"))["node"] == "n2"
        with fleet.only("n1"):
            assert "only be on the node 'n2'" in try_create(one, image="snapshot:s")[1]["detail"]
            one.ok("POST", f"/sandboxes/{box}/kill")
            assert one.ok("POST", f"/sandboxes/{box}/start")["node"] == "n2"
        forked = one.ok("POST", f"/sandboxes/{box}/fork", {"count": 3})
        assert nodes_of(forked["items"]) == {"n2": 3}
        assert "stay on one node" in forked["warnings"][0]

        assert one.send("DELETE", "/nodes/n2").status == 409
        two.stop(signal.SIGKILL)
        for keeper in two.cloche.keepers().values():
            os.kill(keeper, signal.SIGKILL)
        until(lambda: not two.cloche.keepers())
        two.cloche.out("gc")
        until(lambda: fleet.states()["n2"] == "lost")
        assert one.send("DELETE", "/volumes/v").problem == (409, "node_lost")
        one.ok("DELETE", "/nodes/n2")
        fleet.nodes.remove(two)
        assert one.ok("GET", "/sandboxes")["items"] == one.ok("GET", "/volumes")["items"] == []
        one.ok("DELETE", "/computers/c")
        one.ok("DELETE", "/snapshots/s")
        assert one.ok("POST", "/volumes", {"name": "v"})["node"] == "n1"
        assert "has been removed" in two.cloche.refusal("serve", "--listen", "0")


def test_a_removed_node_that_returns_leaves_its_namesake_alone(shared, programs, postgres):
    store = postgres.database()
    with contextlib.closing(Fleet(shared, programs, store, 2)) as fleet:
        one, old = fleet.nodes
        stray = fleet.create_on("n2")
        old.child.send_signal(signal.SIGSTOP)
        try:
            until(lambda: fleet.states()["n2"] == "lost")
            one.ok("DELETE", "/nodes/n2")
            home = new_home(shared, programs, CLOCHE_STORE=store, CLOCHE_NODE="n2")
            fleet.nodes[1] = new = Server(home, "--lost-after", LOST_AFTER)
            new.name, new.key = "n2", one.key
            box = fleet.create_on("n2")
        finally:
            old.child.send_signal(signal.SIGCONT)
        assert old.child.wait(PATIENCE) == 0
        until(lambda: stray not in old.cloche.keepers())
        assert (get(one, box)["state"], fleet.states()["n2"]) == ("running", "ready")


def test_a_lease_ends_although_another_is_of_a_node_that_is_away(fleet):
    one, _, three = fleet.nodes
    first, second = (one.ok("POST", "/leases", {"ttl_ms": 60_000})["id"] for _ in range(2))
    far, near = fleet.create_on("n3", lease=first), fleet.create_on("n1", lease=second)
    three.stop()
    try:
        one.ok("POST", f"/leases/{first}/renew", {"ttl_ms": 1000})
        until(lambda: fleet.admin.state(far) == "removing")
        one.ok("POST", f"/leases/{second}/renew", {"ttl_ms": 1000})
        until(lambda: fleet.admin.state(near) == "removed")
    finally:
        three.start()
    until(lambda: fleet.admin.state(far) == "removed")


def test_a_snapshot_outlasts_a_replacement_that_the_store_does_not_take(shared, programs, postgres):
    store = postgres.database()
    with contextlib.closing(Fleet(shared, programs, store, 1)) as fleet:
        home, box = fleet.admin, fleet.admin.create()
        home.inside(box, "echo old >/a")
        home.out("snapshot", "create", box, "s")
        home.inside(box, "echo new >/a")
        postgres.sql(store, "ALTER TABLE cloche.notes ADD CHECK (kind != 'snapshots') NOT VALID")
        home.refusal("snapshot", "create", "--replace", box, "s")
        home.out("rm", "-f", box)
        fleet.nodes[0].restart()
        until(lambda: not home.stored("snapshots"))
        home.out("gc")
        assert home.sh("cat /a", image="snapshot:s") == "old"


def test_the_stores_password_reaches_no_helper_and_no_message(fleet):
    record = fleet.admin.folder / "variables"
    via = f"sh -c 'env >{record}; exec \"$@\"' -"
    root = fleet.admin.make_folder("via")
    assert fleet.admin.out("run", "--via", via, "--via-root", root, "echo", "there") == "there"
    assert "CLOCHE_HOME=" in record.read_text()
    assert PASSWORD not in record.read_text()
    for password in ("first/second", "first@second"):
        said = fleet.admin.refusal(
            "ls", env={"CLOCHE_STORE": fleet.store.replace(PASSWORD, password)}
        )
        assert "%XX" in said


def test_nodes_that_speak_tls_know_each_other_by_their_certificates(
    shared, programs, postgres, tmp_path
):
    certificate, store = Certificate(tmp_path), postgres.database()
    flags = ["--tls-cert", certificate.certificate, "--tls-key", certificate.key]
    trust = {"SSL_CERT_FILE": str(certificate.certificate)}
    with contextlib.closing(Fleet(shared, programs, store, 2, *flags, **trust)) as fleet:
        one, two = fleet.nodes
        box = two.cloche.create()
        assert one.cli.inside(box, "echo over TLS") == "over TLS"
        assert two.stop() == 0
        (tmp_path / "other").mkdir()
        other = Certificate(tmp_path / "other")
        flags = ["--tls-cert", other.certificate, "--tls-key", other.key]
        with contextlib.closing(
            Server(new_home(shared, programs), *flags, listen=two.listen)
        ) as newcomer:
            curl = [
                "curl",
                "-s",
                "--cacert",
                certificate.certificate,
                f"{one.url}/api/v1/sandboxes/{box}",
            ]
            said = subprocess.check_output([*curl, "-H", f"Authorization: Bearer {one.key}"])
            assert b"has not shown the certificate" in said
            assert [each for each in newcomer.logged() if "path" in each] == []
        two.start()
