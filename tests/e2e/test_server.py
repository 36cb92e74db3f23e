"""Running a server: starting, stopping, listening, its limits, and what it says of itself."""

import contextlib
import http.client
import json
import os
import resource
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, ROOT, until
from prometheus_client.parser import text_string_to_metric_families
from servers import Caller, Server
from websockets.sync.client import connect


def dial(server):
    return socket.create_connection(("127.0.0.1", server.port), PATIENCE)


def read_to_end(link):
    seen = b""
    with contextlib.suppress(ConnectionResetError):
        while more := link.recv(65536):
            seen += more
    return seen


def gauges(server):
    families = text_string_to_metric_families(server.send("GET", "/metrics").body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_first_start_prints_a_key_for_a_shell_to_take(cloche):
    for start in ("first", "second"):
        with cloche.spawn("serve") as child:
            said = b"".join(child.stdout.readline() for _ in range(3 if start == "first" else 2))
            assert said.startswith(b"export CLOCHE_URL=http://127.0.0.1:7411\n")
            assert (b"export CLOCHE_API_KEY=" in said) == (start == "first")
            if start == "first":
                script = f"{said.decode()}{cloche.program} run host echo hello"
                assert subprocess.check_output(["sh", "-ec", script]) == b"hello\n"
                assert "choose another with --listen" in cloche.refusal("serve")
            child.send_signal(signal.SIGINT)
            assert child.wait() == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--listen", "http://x"], "give HOST:PORT or unix:PATH"),
        (["--allow", "everything"], "--allow"),
        (["--allow-folder", "/absent"], "/absent"),
        (["--tls-cert", "/etc/passwd"], "together"),
        (["--tls-cert", "/etc/passwd", "--tls-key", "/etc/passwd"], "PEM"),
        (["--public-url", "example.test"], "--public-url"),
    ],
)
def test_a_bad_flag_is_refused_before_the_first_key_is_spent(cloche, flags, said):
    assert said in cloche.refusal("serve", *flags)
    assert cloche.json("key ls") == []


@pytest.mark.counts_threads
def test_an_ordinary_user_can_serve(make_cloche):
    with contextlib.closing(Server(make_cloche("user"))) as server:
        assert server.sh(server.create(), "id -u") == "0"


def test_tls_and_a_unix_socket_at_once(cloche, make_server):
    cert, key, path = (cloche.folder / name for name in ("cert", "key", "socket"))
    argv = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=x"]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(argv, check=True, capture_output=True)
    server = make_server("--tls-cert", cert, "--tls-key", key, "--listen", f"unix:{path}")
    trust, auth = ssl.create_default_context(cafile=cert), {"Authorization": f"Bearer {server.key}"}
    link = http.client.HTTPSConnection("127.0.0.1", server.port, context=trust)
    link.request("POST", "/api/v1/sandboxes", '{"image": "host"}', auth)
    box = json.load(link.getresponse())["id"]
    url = f"wss://127.0.0.1:{server.port}/api/v1/sandboxes/{box}/exec?script=echo+sealed"
    with connect(url, ssl=trust, additional_headers=auth) as terminal:
        assert b"sealed" in b"".join(each for each in terminal if isinstance(each, bytes))
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        server.send("GET", "/health")
    server.restart()
    curl = ["curl", "-sS", "--unix-socket", path, "http://x/api/v1/sandboxes"]
    assert json.loads(subprocess.check_output(curl))["status"] == 401
    assert box.encode() in subprocess.check_output([*curl, "--oauth2-bearer", server.key])


def test_a_stop_lets_calls_finish_ends_streams_and_touches_no_sandbox(server):
    box = server.create(main={"argv": ["sleep", "500"]})
    stream = server.follow("GET", f"/sandboxes/{box}/logs", follow="true")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.sh, box, "until [ -e go ]; do sleep .02; done; echo finished")
        until(lambda: len(server.cloche.json("ps", box)) == 2)
        server.child.terminate()
        assert list(stream.events()) == []
        with pytest.raises(ConnectionRefusedError):
            dial(server)
        server.cloche.inside(box, "touch go")
        assert call.result() == "finished"
    assert server.child.wait(PATIENCE) == 0
    assert server.cloche.json("ps", box)[0]["state"] == "running"


def test_a_call_that_outlasts_the_grace_is_told_to_ask_again_and_its_command_goes_on(make_server):
    server = make_server("--grace", "50ms")
    box = server.create()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.send, "POST", f"/sandboxes/{box}/exec", {"script": "sleep 500"})
        until(lambda: server.cloche.json("ps", box))
        assert server.stop() == 0
        assert call.result().problem == (503, "unavailable")
    assert server.cloche.json("ps", box)[0]["state"] == "running"


def test_paused_sandboxes_outlive_a_killed_server(server):
    boxes = [
        each["id"]
        for each in server.ok("POST", "/sandboxes/batch", {"image": "host", "count": 20})["items"]
    ]
    for box in boxes:
        server.ok("POST", f"/sandboxes/{box}/pause")
    server.restart()
    server.ok("GET", "/sandboxes")
    descriptors = f"/proc/{server.child.pid}/fd"
    for box in boxes[:10]:
        server.ok("POST", f"/sandboxes/{box}/resume")
        assert server.sh(box, "echo awake") == "awake"
    for box in boxes:
        server.ok("DELETE", f"/sandboxes/{box}")
    server.cloche.assert_clean()
    until(lambda: len(os.listdir(descriptors)) < 30)


def test_metrics_and_the_log_say_what_happened_and_keep_secrets_out(server):
    team = server.owner("team")
    box = team.create(env={"PASSWORD": "hunter2"})
    url = team.ok("POST", f"/sandboxes/{box}/url", {"port": 80})["url"]
    assert Caller(server, None).send("GET", url.split("/api/v1")[1], q="hunter2").status == 502
    assert team.send("GET", "/metrics").status == 403
    until(lambda: ("cloche_requests_total", "proxy", "502") in gauges(server))
    figures = gauges(server)
    assert figures["cloche_sandboxes",] == 1
    assert figures["cloche_requests_total", "sandbox.create", "201"] == 1
    assert figures["cloche_request_duration_seconds_bucket", "sandbox.create", "+Inf"] == 1
    (line,) = (each for each in server.logged() if each.get("operation") == "sandbox.create")
    assert (line["status"], line["owner"], line["method"]) == (201, "team", "POST")
    assert not any(word in server.log.read_text() for word in ("hunter2", "cloche_t_", team.key))


def test_a_body_is_taken_up_to_its_limit(make_server):
    server = make_server("--max-body", "2k", "--max-upload", "1m")
    body = b'{"image": "host"}'.ljust(2048)
    box = server.ok("POST", "/sandboxes", body)["id"]
    for longer in (body + b" ", iter([body, b" "])):
        assert server.send("POST", "/sandboxes", longer).problem == (413, "too_large")
    files = f"/sandboxes/{box}/files"
    server.ok("PUT", files, bytes(1 << 20), path="f")
    for longer in (bytes(8 << 20), iter([bytes(1 << 20), b"x"])):
        assert server.send("PUT", files, longer, path="g").problem == (413, "too_large")
    assert server.sh(box, "ls -A") == "f"


@pytest.mark.parametrize(
    "headers",
    [
        "Content-Length: 0\r\nContent-Length: 5",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Host: another",
    ],
)
def test_a_request_that_can_be_read_two_ways_is_refused_and_ends_its_connection(server, headers):
    with dial(server) as link:
        request = f"GET /api/v1/health HTTP/1.1\r\nHost: x\r\n{headers}\r\n\r\n0\r\n\r\n"
        link.sendall(request.encode() + b"GET /api/v1/health HTTP/1.1\r\nHost: x\r\n\r\n")
        seen = read_to_end(link)
    assert seen.startswith(b"HTTP/1.1 400")
    assert seen.count(b"HTTP/1.1 ") == 1


def test_slow_and_dead_clients_lose_their_connections(make_server):
    server = make_server("--client-timeout", "1500ms")
    box = server.create()
    head = f"Host: x\r\nAuthorization: Bearer {server.key}\r\n"
    starts = [
        "",
        "GET /api/v1/health HTTP/1.1\r\nHost:",
        f"POST /api/v1/sandboxes HTTP/1.1\r\n{head}Content-Length: 99\r\n\r\n{{",
        f"PUT /api/v1/sandboxes/{box}/files?path=f HTTP/1.1\r\n{head}Content-Length: 99\r\n\r\nx",
        f"GET /api/v1/health HTTP/1.1\r\n{head}\r\n",
    ]
    links = [dial(server) for _ in starts]
    for link, start in zip(links, starts, strict=True):
        link.sendall(start.encode())
    deaf = server.follow("POST", f"/sandboxes/{box}/exec", {"argv": ["yes"], "timeout_ms": 20000})
    # One that waits, and is listening, keeps its own.
    assert server.sh(box, "sleep 3; echo patient") == "patient"
    for link in links:
        read_to_end(link)
        link.close()
    until(lambda: gauges(server)["cloche_requests_in_flight",] == 1)
    deaf.close()


def test_connections_past_the_limit_wait_or_are_closed_until_there_is_room(make_server):
    server = make_server("--max-connections", "4")
    streams = [server.follow("GET", "/events") for _ in range(4)]
    with dial(server) as fifth:
        fifth.settimeout(0.5)
        with contextlib.suppress(TimeoutError, ConnectionError):
            fifth.sendall(b"GET /api/v1/health HTTP/1.1\r\nHost: x\r\n\r\n")
            assert fifth.recv(99) == b""
    for stream in streams:
        stream.close()

    def answers():
        with contextlib.suppress(ConnectionError):
            return server.send("GET", "/health").body

    until(answers)


def test_a_thousand_idle_streams_are_held_and_each_gets_its_event(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    streams = [server.follow("GET", "/events") for _ in range(1000)]
    box = server.create()
    for stream in streams:
        assert box in (data.get("sandbox") for _, _, data in stream.events())
        stream.close()
    until(lambda: gauges(server)["cloche_requests_in_flight",] == 1)


def test_a_thousand_commands_over_one_connection(server):
    box, auth = server.create(), {"Authorization": f"Bearer {server.key}"}
    link = http.client.HTTPConnection("127.0.0.1", server.port)
    for _ in range(1000):
        link.request("POST", f"/api/v1/sandboxes/{box}/exec", '{"argv": ["true"]}', auth)
        assert json.load(link.getresponse())["exit_code"] == 0
    assert gauges(server)["cloche_connections",] == 2
    link.close()


def test_systemd_is_told_when_it_is_ready_and_accepts_the_unit(cloche, make_server):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(cloche.folder / "notify"))
        systemd.settimeout(PATIENCE)
        cloche.env["NOTIFY_SOCKET"] = systemd.getsockname()
        make_server().stop()
        assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"STOPPING=1"]
    unit = cloche.folder / "cloche.service"
    text = (ROOT / "deploy/systemd/cloche.service.in").read_text()
    unit.write_text(text.replace("@CMAKE_INSTALL_FULL_BINDIR@", str(cloche.programs)))
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, "cloche.service" in verdict.stderr) == (0, False), verdict.stderr
