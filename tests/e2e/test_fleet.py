"""Many sandboxes on one server: quotas, capacity and its queue, leases and batches."""

import collections
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, Child, until
from servers import Caller

MIB = 1 << 20
OVER_QUOTA, FULL = (429, "quota_exceeded"), (429, "capacity_exceeded")
NO_LEASE, DONE = (404, "lease_not_found"), "created"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(150) as threads:
        yield threads


def create(caller, **spec):
    return caller.send("POST", "/sandboxes", {"image": "host", "memory_bytes": 64 * MIB} | spec)


def batch(caller, count, **spec):
    args = {"image": "host", "memory_bytes": 64 * MIB, "count": count} | spec
    return caller.send("POST", "/sandboxes/batch", args)


def put_off(reply):
    assert int(reply.headers.get("Retry-After", 0)) > 0, reply.body
    return reply.problem


def listed(caller, key="id", **query):
    return sorted(
        each[key] for each in caller.ok("GET", "/sandboxes", limit=1000, **query)["items"]
    )


def gauge(server, name):
    text = server.send("GET", "/metrics").body.decode()
    return int(re.search(rf"^cloche_{name} (\d+)$", text, re.MULTILINE)[1])


def enqueue(pool, caller, **spec):
    before = gauge(caller.server, "starts_waiting")
    future = pool.submit(create, caller, **spec)
    until(lambda: gauge(caller.server, "starts_waiting") > before)
    return future


def lease(caller, ttl_ms):
    return caller.ok("POST", "/leases", {"ttl_ms": ttl_ms})["id"]


def test_a_quota_counts_the_running_and_the_paused_however_they_start(make_server):
    server = make_server("--quota-sandboxes=2")
    alice, bob = server.owner("alice"), server.owner("bob")
    stopped = alice.create(auto_resume=True)
    alice.ok("POST", f"/sandboxes/{stopped}/kill")
    running, paused = alice.create(), alice.create()
    alice.ok("POST", f"/sandboxes/{paused}/pause")
    for reply in [
        create(alice),
        batch(alice, 1),
        alice.send("POST", "/run", {"image": "host", "argv": ["true"]}),
        alice.send("POST", f"/sandboxes/{running}/fork"),
        alice.send("POST", f"/sandboxes/{stopped}/start"),
        alice.send("POST", f"/sandboxes/{stopped}/exec", {"argv": ["true"]}),
    ]:
        assert put_off(reply) == OVER_QUOTA
    assert listed(alice, "state") == ["paused", "running", "stopped"]
    assert (batch(bob, 2).status, batch(server, 3).status) == (201, 201)

    alice.ok("POST", f"/sandboxes/{running}/snapshots", {"name": "s"})
    assert (
        alice.ok("POST", f"/sandboxes/{running}/rollback", {"snapshot": "s"})["state"] == "running"
    )
    assert alice.ok("POST", f"/sandboxes/{paused}/resume")["state"] == "running"
    server.restart()
    assert put_off(create(alice)) == OVER_QUOTA
    alice.ok("POST", f"/sandboxes/{paused}/kill")
    assert alice.sh(stopped, "echo awake") == "awake"


def test_an_owners_own_quota_takes_the_place_of_the_default(make_server):
    server = make_server("--quota-sandboxes=1", "--quota-memory=128m")
    alice = server.owner("alice")
    server.ok("PUT", "/quota", {"owner": "alice", "max_sandboxes": 0})
    assert batch(alice, 2).status == 201
    assert put_off(create(alice, memory_bytes=4 * MIB)) == OVER_QUOTA
    wanted = {"owner": "alice", "max_sandboxes": 0, "sandboxes": 2}
    wanted |= dict.fromkeys(["max_memory_bytes", "memory_bytes"], 128 * MIB)
    assert alice.ok("GET", "/quota") == server.ok("GET", "/quota", owner="alice") == wanted


def test_racing_creates_do_not_pass_a_quota(make_server, pool):
    alice = make_server("--quota-sandboxes=5").owner("alice")
    replies = pool.map(lambda _: create(alice), range(30))
    assert collections.Counter(reply.problem for reply in replies) == {
        (201, None): 5,
        OVER_QUOTA: 25,
    }


def test_a_replacement_fits_a_full_quota_and_one_that_cannot_costs_nothing(make_server):
    server = make_server("--quota-sandboxes=1", "--quota-memory=128m", "--max-memory=1g")
    alice = server.owner("alice")
    assert create(alice, name="web").status == 201
    box = create(alice, name="web", replace=True, memory_bytes=128 * MIB).json["id"]
    assert put_off(create(alice, name="web", replace=True, memory_bytes=129 * MIB)) == OVER_QUOTA
    assert create(alice, name="web", replace=True, memory_bytes=2048 * MIB).status == 400
    assert listed(alice, states="running") == [box]


def test_room_comes_back_however_a_sandbox_ends_or_fails_to_start(cloche, make_server):
    server = make_server("--max-sandboxes=1", f"--queue-timeout={PATIENCE}")
    taken = server.create(name="taken")
    server.ok("POST", f"/sandboxes/{taken}/kill")
    assert create(server, name="taken").status == 409
    assert create(server, user="nobody-known").status == 400
    assert server.ok("POST", "/run", {"image": "host", "argv": ["true"]})["exit_code"] == 0
    server.create(ttl_ms=100)
    crashing = server.create()
    os.kill(cloche.keepers()[crashing], signal.SIGKILL)
    assert create(server).status == 201
    assert gauge(server, "sandboxes") == 1


def test_capacity_is_memory_limits_and_counts_local_and_frozen_sandboxes(cloche, make_server):
    server = make_server("--max-memory=128m", "--queue=0")
    local = cloche.create("--memory=64")
    cloche.out("pause", local)
    assert put_off(create(server, memory_bytes=64 * MIB + 4096)) == FULL
    assert create(server).status == 201
    assert create(server, memory_bytes=129 * MIB).json["field"] == "memory_bytes"
    cloche.out("rm", "-f", local)
    assert create(server).status == 201


def test_the_default_capacity_is_eight_times_the_ram(make_server):
    server = make_server("--queue=0")
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert batch(server, 2, memory_bytes=4 * ram).status == 201
    assert put_off(create(server)) == FULL


def test_nothing_starts_while_real_memory_is_short(make_server):
    reply = create(make_server("--min-free-memory=1000t", "--queue-timeout=100ms"))
    assert put_off(reply) == FULL
    assert "short of memory" in reply.json["detail"]


def test_the_queue_is_bounded_and_in_order(make_server, pool):
    server = make_server("--max-sandboxes=1", "--queue=3")
    box = server.create()
    waiting = [enqueue(pool, server) for _ in range(3)]
    assert put_off(create(server)) == FULL
    while waiting:
        assert not any(each.done() for each in waiting)
        server.ok("DELETE", f"/sandboxes/{box}")
        box = waiting.pop(0).result().json["id"]
    assert listed(server) == [box]


def test_a_wait_ends_in_a_refusal(make_server):
    server = make_server("--max-sandboxes=1", "--queue-timeout=300ms")
    box, start = server.create(), time.monotonic()
    assert put_off(create(server)) == FULL
    assert time.monotonic() - start >= 0.29
    assert (listed(server), gauge(server, "starts_waiting")) == ([box], 0)


def test_a_caller_who_leaves_gives_up_its_place(make_server):
    server = make_server("--max-sandboxes=1", "--queue-timeout=1h")
    server.create()
    connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)
    headers = {"Authorization": f"Bearer {server.key}"}
    connection.request("POST", "/api/v1/sandboxes", json.dumps({"image": "host"}), headers)
    until(lambda: gauge(server, "starts_waiting") == 1)
    connection.close()
    until(lambda: gauge(server, "starts_waiting") == 0)
    assert len(listed(server)) == 1


def test_an_owner_queues_no_more_than_its_quota(make_server, pool):
    server = make_server("--max-sandboxes=2", "--quota-sandboxes=1", "--queue=2")
    alice, bob = server.owner("alice"), server.owner("bob")
    assert batch(server, 2, labels={"a": "b"}).status == 201
    first = enqueue(pool, alice)
    assert put_off(create(alice)) == OVER_QUOTA
    second = enqueue(pool, bob)
    server.ok("DELETE", "/sandboxes", labels="a=b")
    assert (first.result().status, second.result().status) == (201, 201)


def test_150_creates_at_once_with_room_for_50(make_server, pool):
    server = make_server("-q", "--max-sandboxes=50", "--queue=40", "--queue-timeout=1h")
    running, barrier = create(server).json["id"], threading.Barrier(150)

    def attempt():
        barrier.wait()
        reply = create(server, labels={"wave": "1"})
        return DONE if reply.status == 201 and reply.json else put_off(reply)

    def ended():
        return collections.Counter(each.result() for each in attempts if each.done())

    attempts, slowest = [pool.submit(attempt) for _ in range(150)], 0
    deadline = time.monotonic() + 2 * PATIENCE
    while ended().total() < 110:
        start = time.monotonic()
        assert start < deadline, ended()
        assert server.sh(running, "echo here") == "here"
        slowest = max(slowest, time.monotonic() - start)
    assert slowest < PATIENCE / 6
    assert ended() == {DONE: 49, FULL: 61}
    assert (gauge(server, "sandboxes"), gauge(server, "starts_waiting")) == (50, 40)
    assert len(server.ok("DELETE", "/sandboxes", labels="wave=1")["items"]) == 49
    until(lambda: ended().total() == 150)
    assert ended() == {DONE: 89, FULL: 61}
    assert len(listed(server, states="running")) == 41


WORKER = """
import json, sys, time, urllib.request
def post(path, **args):
    headers = {"Authorization": f"Bearer {sys.argv[2]}"}
    url = f"{sys.argv[1]}/api/v1{path}"
    request = urllib.request.Request(url, json.dumps(args).encode(), headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
lease = post("/leases", ttl_ms=5000)["id"]
for _ in range(16):
    post("/sandboxes", image="host", memory_bytes=64 << 20, lease=lease)
    post(f"/leases/{lease}/renew")
print(lease, flush=True)
while time.sleep(1) or post(f"/leases/{lease}/renew"):
    pass
"""


def test_a_killed_workers_16_sandboxes_go_when_its_lease_lapses(cloche, server):
    alice = server.owner("alice")
    other = create(alice).json["id"]
    with Child(
        [sys.executable, "-c", WORKER, server.url, alice.key], stdout=subprocess.PIPE
    ) as worker:
        held = worker.stdout.readline().decode().strip()
        worker.kill()
    assert len(listed(alice, states="running")) == 17
    # A list would also tidy up, so the keepers are watched instead.
    until(lambda: list(cloche.keepers()) == [other])
    until(lambda: listed(alice) == [other])
    assert alice.send("POST", f"/leases/{held}/renew").problem == NO_LEASE
    assert create(alice, lease=held).problem == NO_LEASE


def test_a_lease_that_is_renewed_lasts(server):
    held = lease(server, 60_000)
    box = server.create(lease=held)
    for _ in range(12):
        assert server.ok("POST", f"/leases/{held}/renew", {"ttl_ms": 2000})["ttl_ms"] == 2000
        time.sleep(0.2)
    assert listed(server, states="running") == [box]
    until(lambda: not listed(server))


def test_a_lease_takes_the_stopped_the_paused_and_forks_with_it(cloche, server):
    held, kept = lease(server, 60_000), server.create(lease=lease(server, 60_000))
    for verb in ("kill", "pause", "fork"):
        server.ok("POST", f"/sandboxes/{server.create(lease=held)}/{verb}")
    cloche.create("--lease", held, "--owner", "alice")
    assert len(cloche.json("ls")) == 6
    server.ok("DELETE", f"/leases/{held}")
    assert [each["id"] for each in cloche.json("ls")] == [kept]


def test_a_restart_gives_a_lease_its_time_afresh(server):
    alice = server.owner("alice")
    held = lease(alice, 60_000)
    box = alice.create(lease=held)
    alice.ok("POST", f"/leases/{held}/renew", {"ttl_ms": 2000})
    server.stop(signal.SIGKILL)
    time.sleep(2)
    server.start()
    assert alice.ok("GET", f"/leases/{held}")["id"] == held
    assert listed(alice, states="running") == [box]
    until(lambda: not listed(alice))


def test_a_create_whose_lease_ends_in_the_queue_leaves_nothing(make_server, pool):
    server = make_server("--max-sandboxes=1")
    held = lease(server, 60_000)
    server.create(lease=held)
    waiting = enqueue(pool, server, lease=held)
    server.ok("DELETE", f"/leases/{held}")
    assert waiting.result().problem == NO_LEASE
    assert (listed(server), gauge(server, "sandboxes")) == ([], 0)


def test_a_batch_is_all_or_none(make_server):
    alice = make_server("--quota-sandboxes=4").owner("alice")
    alice.create(name="w-3")
    assert batch(alice, 3, name="w").status == 409
    assert put_off(batch(alice, 4)) == OVER_QUOTA
    assert listed(alice, "name") == ["w-3"]
    request = ("POST", "/sandboxes/batch", {"image": "host", "count": 3, "name": "v"})
    first, again = (alice.ok(*request, {"Idempotency-Key": "k"})["items"] for _ in range(2))
    assert [each["id"] for each in first] == [each["id"] for each in again]
    assert listed(alice, "name", states="running") == ["v-1", "v-2", "v-3", "w-3"]


def test_delete_by_label_takes_just_those_with_every_label(server):
    made = batch(server, 16, labels={"job": "1", "kind": "a"}).json["items"]
    other = create(server, labels={"job": "2", "kind": "a"}).json["id"]
    server.ok("POST", f"/sandboxes/{made[0]['id']}/pause")
    assert server.send("DELETE", "/sandboxes").status == 400
    assert server.send("DELETE", "/sandboxes", {"labels": {}}).status == 400
    assert server.send("DELETE", "/sandboxes", labels="job=1", force="false").status == 409
    removed = server.ok("DELETE", "/sandboxes", labels=["job=1", "kind=a"])["items"]
    assert {(x["id"], x["state"]) for x in removed} == {(x["id"], "removed") for x in made}
    assert listed(server) == [other]


@pytest.mark.parametrize("where", ["local", "remote"])
def test_the_verbs_for_keys_and_quotas(cloche, server, where):
    operator = cloche if where == "local" else server.cli
    alice = Caller(server, operator.out("key", "create", "--owner", "alice")).cli
    key = operator.json("key ls")[-1]
    assert (key["owner"], sorted(key)) == ("alice", ["created_at", "id", "name", "owner"])
    assert operator.out("key", "ls").splitlines()[-1].split()[:2] == [key["id"], "alice"]
    operator.out("quota", "set", "--sandboxes=1", "--memory=1g", "alice")
    alice.create("--memory=64")
    wanted = "sandboxes: 1 of 1\nmemory: 64 MiB of 1 GiB"
    assert alice.out("quota", "get") == operator.out("quota", "get", "alice") == wanted
    assert "stop one first" in alice.refusal("create", "--memory=64", "host")
    assert "operator" in alice.refusal("quota", "set", "alice")
    assert "operator" in alice.refusal("key", "create")
    operator.out("key", "rm", key["id"])
    assert "revoked" in alice.refusal("ls")


def test_the_verbs_for_tokens_leases_and_batches(cloche, server):
    alice = server.owner("alice").cli
    held = alice.out("lease", "create", "--ttl=1m")
    ids = alice.create("-n", 3, "--name=w", "--lease", held).split()
    assert [alice.json("inspect", box)["name"] for box in ids] == ["w-1", "w-2", "w-3"]
    holder = Caller(server, alice.out("token", "create", "--ttl=1m", "w-1")).cli
    assert holder.inside("w-1", "echo in") == "in"
    assert "w-2" in holder.refusal("exec", "w-2", "true")
    assert len(Caller(server, alice.out("token", "create")).cli.json("ls")) == 3
    assert alice.out("lease", "renew", "--ttl=2m", held) == held
    assert [(each["id"], each["ttl_ms"]) for each in alice.json("lease ls")] == [(held, 120_000)]
    alice.out("lease", "rm", held)
    assert (alice.json("ls"), alice.json("lease ls")) == ([], [])

    assert "needs a server" in cloche.refusal("lease", "create", "--ttl=1m")
    local = cloche.create("-n", 2, "--label", "a=b").split()
    assert listed(server, states="running") == sorted(local)
    server.cli.out("rm", "-f", "--label", "a=b")
    assert listed(server) == []
