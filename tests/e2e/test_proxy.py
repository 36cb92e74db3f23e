"""The port proxy: what reaches a sandbox's program, and what comes back from it."""

import hashlib
import json
import os
import socket
import urllib.parse
from pathlib import Path

import pytest
from harness import until
from servers import Caller
from websockets.sync.client import connect

SITE = Path(__file__).with_name("echo_site.py").read_text()


class Site:
    def __init__(self, server):
        self.server, self.stranger = server, Caller(server, None)
        self.box = server.create(main={"argv": ["python3", "-c", SITE]})
        until(lambda: "ready" in server.cloche.out("logs", self.box))
        self.path = f"/sandboxes/{self.box}/ports/8000"
        self.host = {"Host": f"8000-{self.box}.sbx.test:{server.port}"}

    def token(self, port=8000, **more):
        url = self.server.ok("POST", f"/sandboxes/{self.box}/url", {"port": port, **more})["url"]
        parts = urllib.parse.urlsplit(url)
        assert parts.netloc == f"{port}-{self.box}.sbx.test:{self.server.port}"
        return parts.query.removeprefix("cloche_token=")

    def says(self, head, body="", *, by_name=False, method="GET", **query):
        raw = f"HTTP/1.1 {head}\r\n\r\n{body}"
        path, headers = ("//", self.host) if by_name else (f"{self.path}/", None)
        return self.server.send(method, path, None, headers, raw=raw, **query)


@pytest.fixture
def site(make_server):
    return Site(make_server("--domain", "sbx.test"))


def test_a_request_arrives_whole_and_without_our_credentials(site):
    server, token, body = site.server, site.token(), os.urandom(3 << 20)
    headers = {
        "Cookie": f"theirs=1; cloche_token={token}",
        "Referer": f"http://x/?cloche_token={token}".replace("_", "%5F"),
        "X-Api-Key": server.key,
        "X-Forwarded-For": "203.0.113.9",
        "X-Kept": "yes",
    }
    ways = [
        (server, f"{site.path}/a%2Fb", {}, body),
        (site.stranger, f"/proxy/{token}/a%2Fb", {}, iter([body[:9], body[9:]])),
        (server, "//a%2Fb", site.host, body),
        (site.stranger, "//a%2Fb", site.host, body),
    ]
    for caller, path, host, sent in ways:
        seen = caller.ok("POST", path, sent, headers | host, q="1 2", access_token=token)
        assert "cloche" not in json.dumps(seen)
        assert (seen["path"], seen["body"]) == ("/a%2Fb?q=1+2", hashlib.sha256(body).hexdigest())
        assert (seen["headers"]["X-Kept"], seen["headers"]["X-Forwarded-For"]) == (
            "yes",
            "127.0.0.1",
        )
        assert sum(name in ("Content-Length", "Transfer-Encoding") for name in seen["names"]) == 1
        assert seen["headers"].get("Cookie") == ("theirs=1" if host else None)
        assert seen["headers"]["Host"] == host.get("Host", "localhost:8000")
    theirs = {"Authorization": "Bearer its-own"}
    assert (
        site.stranger.ok("GET", f"/proxy/{token}", None, theirs)["headers"].items()
        >= theirs.items()
    )


def test_a_signed_url_reaches_one_port_until_it_expires(site):
    stranger, token = site.stranger, site.token()
    assert stranger.send("GET", f"{site.path}/").status == 401
    assert stranger.send("GET", "//api/v1/health", None, site.host).status == 401
    for wrong in (token.replace(".8000.", ".8001."), site.server.key):
        assert stranger.send("GET", f"/proxy/{wrong}/").status == 401
    assert stranger.send("GET", "//", None, site.host, cloche_token=site.token(8001)).status == 403
    neighbour = {"Host": f"8000-{site.server.create()}.sbx.test"}
    assert stranger.send("GET", "//", None, neighbour, cloche_token=token).status == 404
    assert Caller(site.server, token).send("GET", f"/sandboxes/{site.box}").status == 403
    assert site.server.owner("other").send("GET", f"{site.path}/").status == 404
    site.server.restart()
    stranger.ok("GET", f"/proxy/{token}/")
    brief = site.token(ttl_ms=100)
    until(lambda: stranger.send("GET", f"/proxy/{brief}/").status == 401)


def test_a_cookie_carries_the_token_but_not_for_another_page(site):
    first = site.stranger.send("GET", "//", None, site.host, cloche_token=site.token())
    cookie, *attributes = first.headers["Set-Cookie"].split("; ")
    assert "HttpOnly" in attributes
    assert not any(each.startswith("Domain") for each in attributes)
    headers = site.host | {"Cookie": f"cloche_token=tossed; {cookie}"}
    site.stranger.ok("POST", "//", None, headers | {"Origin": f"http://{site.host['Host']}"})
    for foreign in ({"Origin": "http://80-other.sbx.test"}, {"Sec-Fetch-Site": "same-site"}):
        assert site.stranger.send("POST", "//", None, headers | foreign).status == 403


def test_a_page_on_our_origin_is_confined_and_one_on_its_own_keeps_to_it(site):
    head = (
        "302 Found\r\nLocation: /next\r\nSet-Cookie: a=1; Domain=sbx.test; Path=/\r\n"
        "Set-Cookie: cloche_token=x\r\nService-Worker-Allowed: /\r\nClear-Site-Data: *\r\n"
        "X-Accel-Redirect: /internal\r\nContent-Security-Policy: sandbox allow-same-origin"
    )
    shared = site.says(head).headers
    assert shared["Location"] == f"/api/v1{site.path}/next"
    ours = shared.get_all("Content-Security-Policy")[-1].split()
    assert (ours[0], "allow-same-origin" in ours) == ("sandbox", False)
    assert not {
        "Set-Cookie",
        "Service-Worker-Allowed",
        "Clear-Site-Data",
        "X-Accel-Redirect",
    } & set(shared)
    own = site.says(head, by_name=True).headers
    assert (own["Location"], own.get_all("Set-Cookie")) == ("/next", ["a=1; Path=/"])


def test_replies_stream_and_are_framed_anew(site):
    stream = site.says("200 OK\r\nTransfer-Encoding: chunked", "3\r\nabc\r\n", hold=1)
    assert stream.raw.read(3) == b"abc"
    stream.close()
    assert site.says("200 OK\r\nContent-Length: 2", "okHTTP/1.1 200 More\r\n\r\n").body == b"ok"
    assert site.says("100 Continue\r\n\r\nHTTP/1.1 418 Tea", "late").body == b"late"
    assert (
        site.says("200 OK\r\nContent-Length: 9", method="HEAD", hold=1).headers["Content-Length"]
        == "9"
    )
    assert site.says("204 None", hold=1).body == b""


def test_what_is_not_an_answer_is_a_502_that_says_so(site):
    for head in (
        "101 Switching",
        "999 What",
        "200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
    ):
        assert site.says(head).problem == (502, "unreachable")
    for query, said in (
        ({"raw": "hello\n"}, "HTTP"),
        ({"raw": "HTTP/1.1 100 Go\r\n\r\n", "times": 99999}, "32 KiB"),
    ):
        assert said in site.server.send("GET", f"{site.path}/", **query).json["detail"]
    closed = site.server.send("GET", f"/sandboxes/{site.box}/ports/81/")
    assert (closed.status, closed.json["detail"]) == (
        502,
        "nothing listens on port 81 in the sandbox",
    )


def test_a_websocket_passes_by_path_and_by_name(site):
    token, port = site.token(8001), site.server.port
    for url in (
        f"127.0.0.1:{port}/api/v1/proxy/{token}/ws",
        f"8001-{site.box}.sbx.test/ws?cloche_token={token}",
    ):
        line = socket.create_connection(("127.0.0.1", port))
        with connect(f"ws://{url}", sock=line, max_size=None, compression=None) as link:
            seen = link.recv(30)
            assert (json.loads(seen)["path"], "cloche" in seen) == ("/ws", False)
            link.send(data := os.urandom(3 << 20))
            assert link.recv(30) == data


def test_a_request_wakes_a_sandbox_that_asks_for_it(site):
    one = f"/sandboxes/{site.box}"
    site.server.ok("POST", f"{one}/pause")
    assert site.server.send("GET", f"{site.path}/").status == 409
    site.server.ok("PATCH", one, {"auto_resume": True})
    site.server.ok("GET", f"{site.path}/")
