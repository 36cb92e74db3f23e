"""Reaching a sandbox from outside."""

import json
import socket
import time
import urllib.request

import pytest
from harness import until
from internet import HOST, A
from registries import free_port, is_listening

SERVER = """
import socket, socketserver, sys, threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
open("index.html", "w").write(socket.gethostname())
ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
web = ThreadingHTTPServer((sys.argv[1], 80), SimpleHTTPRequestHandler)
threading.Thread(target=web.serve_forever).start()
echo = socket.socket(type=socket.SOCK_DGRAM)
echo.bind(("127.0.0.1", 53))
open("ready", "w")
while True:
    echo.sendto(*echo.recvfrom(65535))
"""


def serve(cloche, *flags, on="127.0.0.1"):
    box = cloche.out("create", "--hostname", "web", *flags, "host", "python3", "-c", SERVER, on)
    until(lambda: cloche("fs", "stat", box, "ready").returncode == 0)
    return box


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=20) as response:
        return response.read().decode()


def test_tcp_and_udp_on_loopback(anyone):
    port = free_port()
    box = serve(anyone, "-p", f"{port}:80", "-p", "0:53/udp")
    assert anyone.out("url", box, 80) == f"http://127.0.0.1:{port}"
    assert fetch(f"http://127.0.0.1:{port}") == "web"
    _, udp = anyone.json("inspect", box)["ports"]
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.settimeout(20)
        client.connect((udp["host_address"], udp["host_port"]))
        client.send(b"x" * 9000)
        assert client.recv(65535) == b"x" * 9000
    until(lambda: "inbound tcp 127.0.0.1:" in anyone.network_log(box))
    anyone.out("stop", box)
    assert not is_listening(port)
    anyone.out("start", box)
    assert is_listening(port)


@pytest.mark.parametrize("on", ["0.0.0.0", "::1", "192.0.2.2"])
def test_a_server_is_found_wherever_it_listens(cloche, on):
    assert fetch(cloche.out("url", serve(cloche, "-p", "0:80", on=on), 80)) == "web"


def test_url_publishes_on_demand_even_without_a_network(anyone):
    box = serve(anyone, "--net", "none")
    url = anyone.out("url", box, 80)
    assert fetch(url) == "web"
    assert anyone.json("url", box, 80)["url"] == url
    with pytest.raises(OSError, match=r"reset|closed"):
        fetch(anyone.out("url", box, 81))


def test_only_a_port_that_says_so_is_on_other_addresses(online):
    box = serve(online, "-p", "8001:80", "-p", "0.0.0.0:8002:80", "-p", "[::1]:8003:80")
    assert fetch(f"http://{HOST}:8002") == fetch("http://[::1]:8003") == "web"
    with pytest.raises(OSError, match="refused"):
        fetch(f"http://{HOST}:8001")
    assert online.out("url", box, 80) == "http://127.0.0.1:8001"


def test_a_port_that_is_taken_fails_the_create_and_is_named(anyone):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = anyone.refusal("create", "--name", "web", "-p", f"{port}:80", "host")
    assert f"127.0.0.1:{port}" in said
    assert "0 for a free one" in said
    anyone.create("--name", "web", "-p", f"{port}:80")


def test_forks_and_replacements_do_not_fight_for_a_port(cloche):
    port = free_port()
    cloche.create("--name", "web", "-p", f"{port}:80")
    box = cloche.create("--name", "web", "--replace", "-p", f"{port}:80")
    urls = {cloche.out("url", each, 80) for each in [box, *cloche.out("fork", "-n2", box).split()]}
    assert len(urls) == 3


def test_sandboxes_cannot_reach_one_another(online):
    serve(online, "-p", "0.0.0.0:8002:80", on="0.0.0.0")
    places = ["192.0.2.2", "web", "127.0.0.1:8002", f"{HOST}:8002", "host.cloche.internal:8002", A]
    script = f"for place in {' '.join(places)}; do curl -s $place || true; done"
    assert online.sh(script) == online.sh(script, "--net", "non-local") == "hello"


def test_traffic_to_a_port_is_activity_and_wakes_a_paused_sandbox(cloche):
    box = cloche.create("--idle", "2s", "--on-expiry", "pause", "--auto-resume", "-p", "0:80")
    cloche.inside(box, "echo up >index.html; busybox httpd -p 80")
    url = cloche.out("url", box, 80)
    for _ in range(12):
        assert fetch(url) == "up\n"
        time.sleep(0.2)
    assert "paus" not in cloche.out("logs", "--source", "system", box)
    until(lambda: json.loads(cloche.out("inspect", box))["state"] == "paused")
    assert fetch(url) == "up\n"


def test_traffic_on_an_open_connection_wakes_it_too(cloche):
    box = cloche.out("create", "--auto-resume", "host", "busybox", "nc", "-lp80", "-e", "cat")
    until(lambda: cloche("exec", box, "grep", "-q", ":0050 ", "/proc/net/tcp6").returncode == 0)
    with socket.create_connection(
        ("127.0.0.1", cloche.json("url", box, 80)["host_port"]), 20
    ) as link:
        for word in (b"one", b"two"):
            link.send(word)
            assert link.recv(9) == word
            cloche.out("pause", box)
            time.sleep(0.05)
