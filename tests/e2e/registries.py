"""Registries on loopback: Debian's, and one that misbehaves when told to."""

import contextlib
import json
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@contextlib.contextmanager
def docker_registry(folder, *, tls=None, auth=None, host="127.0.0.1"):
    """Yields HOST:PORT. Its requests are logged to the file `log`."""
    port = free_port()
    http = {"addr": f"{host}:{port}"}
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": f"{folder}/data"}}}
    config["storage"]["delete"] = {"enabled": True}
    if tls:
        http["tls"] = {"certificate": str(tls.certificate), "key": str(tls.key)}
    folder.mkdir()
    (folder / "config").write_text(
        json.dumps({**config, "http": http, **({"auth": auth} if auth else {})})
    )
    argv = ["docker-registry", "serve", folder / "config"]
    with open(folder / "log", "w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as server:
        try:
            until(lambda: is_listening(port, host))
            yield f"{host}:{port}"
        finally:
            server.kill()


def push(source, name, *flags):
    argv = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", *flags]
    subprocess.run([*argv, source, f"docker://{name}"], check=True)


class Certificate:
    """Is its own authority."""

    def __init__(self, folder, *names):
        self.certificate, self.key = folder / "ca.crt", folder / "ca.key"
        listed = ",".join(
            f"{'IP' if name[0].isdigit() else 'DNS'}:{name}" for name in ["127.0.0.1", *names]
        )
        argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        files = ["-out", self.certificate, "-keyout", self.key]
        subprocess.run(
            [*argv.split(), *files, "-addext", f"subjectAltName={listed}"],
            check=True,
            capture_output=True,
        )

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", cut_at=None, **headers):
        """Returns True, for a hook to return."""
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None
        return True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, dict(self.headers)))
        with contextlib.suppress(ConnectionError):
            if not self.server.hook(self):
                self.serve()

    do_POST = do_GET

    def serve(self, cut_at=None):
        name = self.path.rsplit("/", 1)[1]
        data = self.server.blobs.get(self.server.tags.get(name, name))
        if data is None:
            return self.answer(200 if self.path == "/v2/" else 404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start:
            whole = f"bytes {start}-{len(data) - 1}/{len(data)}"
            return self.answer(206, data[start:], cut_at, Content_Range=whole)
        return self.answer(200, data, cut_at)

    def do_CONNECT(self):
        """Whatever is asked for, the tunnel leads to the port that the test chose, on loopback."""
        self.server.requests.append((self.path, dict(self.headers)))
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", self.server.tunnel_port)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            with contextlib.suppress(ConnectionError):
                while ready := select.select(list(other), [], [], 10)[0]:
                    if not (data := ready[0].recv(65536)):
                        break
                    other[ready[0]].sendall(data)


class MockRegistry(ThreadingHTTPServer):
    """hook sees each request first, and returns True if it has answered."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.context().wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.blobs, self.tags, self.requests = {}, {}, []
        self.hook = lambda request: False
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def put(self, image, tag="t"):
        self.blobs.update(image.blobs)
        self.tags[tag] = image.manifest["digest"]
        return f"{self.host}/app:{tag}"

    def asked_for(self, part):
        return [headers for path, headers in self.requests if part in path]
