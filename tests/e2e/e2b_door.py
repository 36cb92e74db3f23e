"""Pointing E2B's SDKs at a test's server, and speaking their protocol by hand."""

import contextlib
import json
import struct

import pytest
from servers import Caller, lasting_server

SITE = """
import http.server, json, socket, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(dict(self.headers)).encode())
class Site(http.server.HTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
site = Site((sys.argv[1], 8000), Handler)
print(flush=True)
site.serve_forever()
"""


def variables(server, key=None):
    return {
        "E2B_API_KEY": key or server.key,
        "E2B_API_URL": server.url,
        "E2B_SANDBOX_URL": server.url,
        "E2B_VOLUME_API_URL": server.url,
        "E2B_DOMAIN": f"sbx.localhost:{server.port}",
    }


@contextlib.contextmanager
def pointed_at(server):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables(server).items():
            patch.setenv(name, value)
        yield server


@contextlib.contextmanager
def open_door(shared, programs, *flags):
    with lasting_server(shared, programs, *flags) as server, pointed_at(server):
        yield server


def control(server, method, path, body=None, key=None, **query):
    headers = {"X-API-KEY": key or server.key}
    return Caller(server, None).send(method, f"/{path}", body, headers, **query)


def envd(server, box, method, path, /, body=None, headers=None, **query):
    sent = {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "49983"}
    sent["X-Access-Token"] = box._envd_access_token
    sent = {name: value for name, value in (sent | (headers or {})).items() if value is not None}
    return Caller(server, None).send(method, f"/{path}", body, sent, **query)


def visit(server, box, port, path="/", **headers):
    """As a browser would, by the port's host name."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Caller(server, None).send(
        "GET", f"/{path}", None, {"Host": box.get_host(port)} | headers
    )


def frame(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


def stream(server, box, method, body, **headers):
    """Each frame of the reply, as (flags, message)."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers["Content-Type"] = "application/connect+json"
    reply = envd(
        server, box, "POST", method, body if isinstance(body, bytes) else frame(body), headers
    )
    with contextlib.closing(reply):
        assert reply.status == 200, reply.body
        while head := reply.raw.read(5):
            flags, size = struct.unpack(">BI", head)
            yield flags, json.loads(reply.raw.read(size))


def out(box, command, **options):
    return box.commands.run(command, **options).stdout.strip()


def serve(box, address="127.0.0.1"):
    box.files.write("/tmp/site.py", SITE)
    site = box.commands.run(f"python /tmp/site.py {address}", background=True, timeout=0)
    next(iter(site))
    site.disconnect()
    return box
