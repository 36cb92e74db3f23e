"""The web server of every stand-in host. It records what it is asked."""

import base64
import contextlib
import gzip
import hashlib
import os
import socket
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from harness import PATIENCE


@dataclass
class Seen:
    target: str
    headers: dict
    body: bytes
    client_port: int


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def do_GET(self):
        self.site = self.server.site
        self.body = self.read_body()
        seen = Seen(self.path, dict(self.headers), self.body, self.client_address[1])
        self.site.requests.append(seen)
        self.token = self.headers.get("Authorization", "").encode()
        getattr(self, "page_" + self.path.split("/")[1].split("?")[0], self.page_file)()

    do_POST = do_HEAD = do_GET

    def begin(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def answer(self, body, status=200, **headers):
        self.begin(status, Content_Length=len(body), **headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def page_(self):
        self.answer(b"hello")

    def page_file(self):
        path = self.site.files / unquote(urlsplit(self.path).path).lstrip("/")
        path = path / "index.html" if path.is_dir() else path
        if path.is_file():
            kind = "text/html" if path.suffix == ".html" else "application/octet-stream"
            self.answer(path.read_bytes(), Content_Type=kind)
        else:
            self.answer(b"", 404)

    def page_echo(self):
        self.answer(self.token + self.body, X_Echo=self.token.decode())

    def page_decoded(self):
        self.answer(base64.b64decode(self.token.split()[1]))

    def page_gzip(self):
        self.answer(gzip.compress(self.token), Content_Encoding="gzip")

    def page_brotli(self):
        self.answer(self.token, Content_Encoding="br")

    def page_big(self):
        self.answer((b"." * 65521 + self.token) * 128)

    def page_crumbs(self):
        self.begin(200, Transfer_Encoding="chunked")
        for byte in self.token:
            self.chunk(bytes([byte]))
        self.chunk(b"")

    def page_unframed(self):
        self.begin(200, Connection="close")
        self.wfile.write(self.token)

    def page_events(self):
        """The second event waits for the test, which waits for the first."""
        self.begin(200, Content_Type="text/event-stream", Transfer_Encoding="chunked")
        self.chunk(b"data: one\n\n")
        assert self.site.go_on.acquire(timeout=PATIENCE)
        self.chunk(b"data: " + self.token + b"\n\n")
        self.chunk(b"")

    def page_socket(self):
        """Says its token, and then each short message back."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.begin(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=accept)
        self.close_connection = True
        self.wfile.write(bytes([0x81, len(self.token)]) + self.token)
        while head := self.rfile.read(6):
            masked = self.rfile.read(head[1] & 0x7F)
            data = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(masked))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] == 0x88:
                return

    def page_git(self):
        if self.site.git_password and self.token.split()[1:] != [self.site.git_password]:
            return self.answer(b"", 401, WWW_Authenticate='Basic realm="git"')
        url = urlsplit(self.path)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.site.files),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        said = subprocess.check_output(["git", "http-backend"], env=env, input=self.body)
        head, body = said.split(b"\r\n\r\n", 1)
        return self.answer(body, **dict(line.split(": ") for line in head.decode().splitlines()))


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 1024

    def server_bind(self):
        """Without the usual lookup of its own name. One address's server can share a port."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self.socket.bind(self.server_address)


class Website:
    def __init__(self, files):
        self.files = files
        self.requests = []
        self.go_on = threading.Semaphore(0)
        self.git_password = None
        files.mkdir()

    def server(self, port, tls=None):
        server = Server(("::", port), Page)
        server.site = self
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        return server

    def tokens(self):
        return [each.headers.get("Authorization") for each in self.requests]
