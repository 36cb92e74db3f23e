"""The REST door, as a client with nothing but HTTP meets it."""

import base64
import hashlib
import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from harness import ROOT, until
from websockets.exceptions import ConnectionClosedOK, InvalidStatus
from websockets.sync.client import connect

COUNT = "for i in $(seq 50); do echo $i; [ $i != 10 ] || until [ -e go ]; do sleep .02; done; done"


@pytest.fixture
def one(server):
    """The path of a sandbox."""
    return f"/sandboxes/{server.create()}"


def sh(server, one, script):
    return server.sh(one.split("/")[-1], script)


def output_of(events):
    return "".join(data["data"] for name, _, data in events if name == "output")


def test_a_sandbox_is_created_used_listed_and_deleted(server):
    made = server.send("POST", "/sandboxes", {"image": "host", "labels": {"a b": "c&d=e"}})
    assert (made.status, made.json["state"]) == (201, "running")
    one = made.headers["Location"].removeprefix("/api/v1")
    result = server.ok("POST", f"{one}/exec", {"argv": ["sh", "-c", "echo A; echo B >&2; exit 3"]})
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("A\n", "B\n", 3)
    other = server.create()
    page = server.ok("GET", "/sandboxes", limit=1)
    assert [each["id"] for each in page["items"]] == [other]
    for query in ({"cursor": page["next_cursor"]}, {"labels[a b]": "c&d=e"}):
        page = server.ok("GET", "/sandboxes", **query)
        assert ([each["id"] for each in page["items"]], page["next_cursor"]) == (
            [made.json["id"]],
            None,
        )
    assert server.ok("POST", f"{one}/stop")["state"] == "stopped"
    assert server.send("POST", f"{one}/exec", {"argv": ["true"]}).problem == (409, "not_running")
    assert server.ok("DELETE", one)["state"] == "removed"
    assert server.cloche.state(other) == "running"


@pytest.mark.parametrize(
    ("body", "status", "code", "field"),
    [
        ({"image": "host", "memory_bytes": "lots"}, 400, "invalid_argument", "memory_bytes"),
        ({"image": "host", "memroy_bytes": 1}, 400, "invalid_argument", "memroy_bytes"),
        ({"image": "example.test/app"}, 403, "forbidden", "image"),
        (b'{"image": "host", "image": "host"}', 400, "invalid_argument", None),
        (b"[]", 400, "invalid_argument", None),
        (b'{"image": "\xff"}', 400, "invalid_argument", None),
        (b'{"metadata":' + b"[" * 100_000, 400, "invalid_argument", None),
    ],
    ids=range(7),
)
def test_a_refusal_is_a_problem_that_names_its_field(server, body, status, code, field):
    reply = server.send("POST", "/sandboxes", body, {"X-Request-Id": "mine-1"})
    assert reply.headers["Content-Type"] == "application/problem+json"
    problem = reply.json
    assert (reply.status, problem["status"], problem["field"]) == (status, status, field)
    assert problem["type"] == f"urn:cloche:problem:{code}"
    assert problem["request_id"] == reply.headers["X-Request-Id"] == "mine-1"


def test_json_as_windows_saves_it_is_read(server):
    assert server.ok("POST", "/sandboxes", b'\xef\xbb\xbf{\r\n"image": "host"\r\n}\r\n')["id"]


def test_routes_are_found_before_escapes_are_undone(server, one):
    assert server.send("GET", f"{one}%2Fcommands").problem == (404, "sandbox_not_found")
    assert server.send("GET", f"{one}%00").status == 400
    assert server.send("GET", "/nothing").problem == (404, "route_not_found")
    wrong = server.send("PUT", one)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "GET, PATCH, DELETE")
    assert len(wrong.headers["X-Request-Id"]) == 24


def test_a_version_is_an_etag(server, one):
    tag = server.send("GET", one).headers["ETag"]
    change = {"labels": {"a": "1"}}
    changed = server.send("PATCH", one, change, {"If-Match": tag})
    assert changed.headers["ETag"] == f'"{changed.json["version"]}"' != tag
    for method, body in (("PATCH", change), ("DELETE", None)):
        assert server.send(method, one, body, {"If-Match": tag}).problem == (
            412,
            "version_conflict",
        )
    policy = {"network": {"mode": "none"}}
    assert server.send("PATCH", one, policy).problem == (428, "precondition_required")
    server.ok("PATCH", one, policy, {"If-Match": changed.headers["ETag"]})


def test_an_idempotency_key_makes_one_sandbox_and_survives_a_restart(server):
    def create(image="host"):
        return server.send("POST", "/sandboxes", {"image": image}, {"Idempotency-Key": "k"})

    with ThreadPoolExecutor(10) as pool:
        (box,) = set(pool.map(lambda _: create().json["id"], range(10)))
    server.restart()
    assert create().json["id"] == box
    assert create("other").problem == (409, "idempotency_conflict")
    assert len(server.ok("GET", "/sandboxes")["items"]) == 1


def test_an_exec_with_a_key_runs_once_although_the_server_dies_meanwhile(server, one):
    script = "echo ran >>runs; until [ -e go ]; do sleep .02; done; echo done"
    request = ("POST", f"{one}/exec", {"script": script}, {"Idempotency-Key": "k"})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.send, *request)
        until(lambda: server.ok("GET", f"{one}/files/exists", path="runs")["exists"])
        server.restart()
        assert isinstance(first.exception(), ConnectionError)
    sh(server, one, "touch go")
    assert [server.ok(*request)["stdout"] for _ in range(2)] == ["done\n"] * 2
    assert sh(server, one, "cat runs") == "ran"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_output_resumes_from_its_last_event_after_a_restart(server, one, how):
    stream = server.follow("POST", f"{one}/exec", {"script": COUNT})
    seen, last = "", None
    for name, last, data in stream.events():  # noqa: B007
        seen += data["data"] if name == "output" else ""
        if seen.endswith("10\n"):
            break
    server.stop(how)
    stream.close()
    server.start()
    sh(server, one, "touch go")
    rest = list(server.follow("POST", f"{one}/exec", {"script": COUNT}, last).events())
    assert (seen + output_of(rest)).split() == [str(n) for n in range(1, 51)]
    assert (rest[-1][0], rest[-1][2]["exit_code"]) == ("end", 0)


def test_streamed_output_is_exact_and_keeps_characters_whole(server, one):
    script = r"printf '\nx\r\n\n\ny\303'; sleep 0.2; printf '\251'; sleep 0.1; printf '\377\000'"
    events = list(server.follow("POST", f"{one}/exec", {"script": script}).events())
    pieces = [data for name, _, data in events if name == "output"]
    assert "é" in output_of(events)
    exact = [
        base64.b64decode(p["data_base64"]) if "data_base64" in p else p["data"].encode()
        for p in pieces
    ]
    assert b"".join(exact) == b"\nx\r\n\n\ny\xc3\xa9\xff\0"


def test_a_command_whose_only_caller_leaves_is_killed(server, one):
    body = json.dumps({"script": "sleep 500"})
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        head = f"POST /api/v1{one}/exec HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\n"
        link.sendall(f"{head}Host: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        until(lambda: server.ok("GET", f"{one}/commands")["items"])
    until(lambda: server.ok("GET", f"{one}/commands")["items"][0].get("signal") == 9)


def test_logs_metrics_and_events_resume(server, one):
    sh(server, one, "echo a; echo b; echo c")
    first, *rest, _ = server.follow("GET", f"{one}/logs").events()
    assert list(server.follow("GET", f"{one}/logs", last=first[1]).events())[:-1] == rest
    assert [data["data"] for _, _, data in (first, *rest)] == ["a\n", "b\n", "c\n"]

    metrics = server.follow("GET", f"{one}/metrics", last="7", interval_ms=10)
    assert [(id, "processes" in data) for _, id, data in islice(metrics.events(), 2)] == [
        ("8", True),
        ("9", True),
    ]
    metrics.close()

    events = server.follow("GET", "/events")
    name, start, _ = next(events.events())
    assert name == "ready"
    events.close()
    server.ok("POST", f"{one}/pause")
    server.restart()
    events = server.follow("GET", "/events", last=start)
    states = (data["state"] for name, _, data in events.events() if name == "item")
    assert "paused" in states
    server.cloche.out("rm", "-f", one.split("/")[-1])
    assert "removed" in states
    events.close()


def test_a_watch_resumes_or_says_that_changes_were_missed(server, one):
    def watch(last=None):
        reply = server.follow("GET", f"{one}/files/watch", last=last, path=".")
        return reply, reply.events()

    reply, events = watch()
    _, last, ready = next(events)
    assert ready["event"] == "ready"
    reply.close()
    sh(server, one, "mkdir meanwhile")
    reply, events = watch(last)
    _, last, change = next(events)
    assert (change["event"], change["name"]) == ("create", "meanwhile")
    server.restart()
    reply.close()
    reply, events = watch(last)
    assert next(events)[2]["event"] == "overflow"
    reply.close()


def test_a_wait_is_a_long_poll(server, one):
    assert server.send("POST", f"{one}/wait", {"timeout_ms": 50}).problem == (408, "timeout")
    version = server.ok("GET", one)["version"]
    with ThreadPoolExecutor() as pool:
        paused = pool.submit(server.ok, "POST", f"{one}/wait", {"states": ["paused"]})
        changed = pool.submit(server.ok, "POST", f"{one}/wait", {"after_version": version})
        server.cloche.out("pause", one.split("/")[-1])
        assert paused.result()["state"] == "paused"
        assert changed.result()["version"] > version


@pytest.mark.parametrize("script", ["read line", "yes & read line; kill $!"])
def test_a_wait_for_a_command_can_give_up_and_leave_it_running(server, one, script):
    started = server.ok("POST", f"{one}/commands", {"script": script, "open_stdin": True})
    command = f"{one}/commands/{started['id']}"
    assert server.send("GET", command, timeout_ms=50).problem == (408, "timeout")
    server.ok("POST", f"{command}/stdin", {"data": "\n"})
    for timeout_ms in (60_000, 0):
        assert server.ok("GET", command, timeout_ms=timeout_ms)["exit_code"] == 0


def test_files_stream_both_ways_with_ranges(server, one):
    data, path = os.urandom(20 << 20), "new/a b&é?.bin"
    pieces = (data[at : at + 100_000] for at in range(0, len(data), 100_000))
    assert server.ok("PUT", f"{one}/files", pieces, path=path)["bytes_written"] == len(data)
    assert sh(server, one, "cat new/* | sha256sum").startswith(hashlib.sha256(data).hexdigest())
    assert server.send("GET", f"{one}/files", path=path).body == data
    for asked, part in (("2-5", data[2:6]), ("-3", data[-3:]), (f"{len(data) - 1}-", data[-1:])):
        reply = server.send("GET", f"{one}/files", headers={"Range": f"bytes={asked}"}, path=path)
        assert (reply.status, reply.body) == (206, part)
    beyond = server.send("GET", f"{one}/files", headers={"Range": "bytes=99999999-"}, path=path)
    assert (beyond.status, beyond.headers["Content-Range"]) == (416, f"bytes */{len(data)}")
    assert server.send("GET", f"{one}/files", path="absent").problem == (404, "not_found")
    assert server.send("GET", f"{one}/files", path="new").problem == (409, "is_a_directory")
    server.ok("PUT", f"{one}/files", b"", path="empty")
    assert server.send("GET", f"{one}/files", path="empty").body == b""


@pytest.mark.parametrize(
    "framing", ["Content-Length: 999999\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n3\r\n"]
)
def test_an_upload_that_is_cut_short_leaves_the_old_file(server, one, framing):
    server.ok("PUT", f"{one}/files", b"old", path="f")
    with socket.create_connection(("127.0.0.1", server.port)) as link:
        head = f"PUT /api/v1{one}/files?path=f HTTP/1.1\r\nAuthorization: Bearer {server.key}\r\n"
        link.sendall(f"{head}Host: x\r\nX-Request-Id: cut\r\n{framing}new\r\n".encode())
    until(lambda: any(line.get("request_id") == "cut" for line in server.logged()))
    assert sh(server, one, "cat f; ls -A") == "oldf"


def test_a_terminal_is_a_websocket(server, one):
    token = server.ok("POST", "/tokens", {"sandbox": one.split("/")[-1]})["token"]
    base = f"ws://127.0.0.1:{server.port}/api/v1{one}"
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"{base}/exec?access_token={server.key}")

    def read_until(link, wanted):
        seen = b""
        while wanted not in seen:
            seen += message if isinstance(message := link.recv(30), bytes) else b""

    with connect(f"{base}/exec?argv=sh&rows=10&columns=20&access_token={token}") as link:
        command = json.loads(link.recv(30))["command"]["id"]
        link.send(json.dumps({"type": "resize", "rows": 33, "columns": 77}))
        link.send(b"stty size; x=kept\n")
        read_until(link, b"33 77")
        server.restart()
    with connect(f"{base}/commands/{command}/output?access_token={token}") as link:
        link.send("not JSON")
        link.send(b"echo $x$x\n")
        read_until(link, b"keptkept")
        link.send(b"exit 7\n")
        said = [json.loads(message) for message in link if isinstance(message, str)]
        assert (said[-1]["type"], said[-1]["result"]["exit_code"]) == ("end", 7)
        with pytest.raises(ConnectionClosedOK):
            link.recv()


def test_a_stream_ends_when_its_token_does(server, one):
    token = server.ok("POST", "/tokens", {"ttl_ms": 1500})["token"]
    server.key, key = token, server.key
    *_, (name, _, problem) = server.follow("GET", f"{one}/logs", follow="true").events()
    server.key = key
    assert (name, problem["code"]) == ("error", "unauthenticated")


def test_a_page_of_another_origin_may_use_a_token(server):
    asked = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    server.key, key = None, server.key
    allowed = server.send("OPTIONS", "/sandboxes", None, asked)
    assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (204, "*")
    assert server.send("GET", "/sandboxes", None, {"Cookie": f"cloche_token={key}"}).status == 401


def test_the_manuals_example_runs(server):
    script = (ROOT / "docs/rest.md").read_text().split("```sh")[1].split("```")[0]
    said = subprocess.check_output(["sh", "-ec", script], cwd=ROOT, env=server.cli.env, text=True)
    assert all(each in said for each in ("notes.txt\\n", "event: end", '"state":"removed"'))


def test_samples_are_kept_at_an_interval_that_is_asked_for(server):
    busy = server.create(sample_ms=100, main={"script": "while :; do :; done"})
    path = f"/sandboxes/{busy}/samples"
    samples = until(lambda: (found := server.ok("GET", path)["items"])[3:] and found)
    assert max(each["cpu_percent"] for each in samples) > 1
    assert server.ok("GET", path, until=samples[1]["time"])["items"] == samples[:2]
    assert server.ok("GET", path, since=samples[1]["time"])["items"][0] == samples[1]
    assert server.send("GET", path, since="soon").json["field"] == "since"
    assert len(server.ok("GET", f"/sandboxes/{server.create()}/samples")["items"]) == 1


def test_a_provider_refuses_the_file_options_that_it_lacks(server):
    path = f"/sandboxes/{server.create(provider='mock', image=None)}/files"
    assert server.send("PUT", path, b"a", path="/a", in_place="true").problem == (
        422,
        "unsupported",
    )
