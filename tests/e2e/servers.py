"""A real `cloche serve` on loopback, and plain HTTP to it."""

import contextlib
import copy
import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from harness import PATIENCE, ROOT, Cloche


class Reply:
    """Reads its body only when asked, so that it can be a stream."""

    def __init__(self, connection):
        self.connection, self.raw = connection, connection.getresponse()
        self.status, self.headers = self.raw.status, self.raw.headers
        self._body = None

    @property
    def body(self):
        if self._body is None:
            self._body = self.raw.read()
            self.close()
        return self._body

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def problem(self):
        return self.status, self.json.get("code")

    def events(self):
        """Each server-sent event, as (name, id, data)."""
        assert self.status == 200, self.body
        fields = {}
        for line in self.raw:
            name, _, value = line.decode().rstrip("\n").partition(": ")
            if value:
                fields[name] = value
            elif "data" in fields:
                yield fields["event"], fields.get("id"), json.loads(fields["data"])
                fields = {}

    def close(self):
        self.raw.close()
        self.connection.close()


class Caller:
    """Somebody with a key or a token, or with None for neither."""

    host = "127.0.0.1"

    def __init__(self, server, key):
        self.server, self.key = server, key

    def open(self, method, path, /, body=None, headers=None, **query):
        """A path is under /api/v1 unless it starts with //. A dict or a list is sent as JSON."""
        target = path[1:] if path.startswith("//") else f"/api/v1{path}"
        if query:
            target += "?" + urllib.parse.urlencode(query, doseq=True)
        sent = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if isinstance(body, dict | list):
            body, sent["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = http.client.HTTPConnection(self.host, self.server.port, 4 * PATIENCE)
        connection.request(method, target, body, sent | (headers or {}))
        return connection

    def send(self, method, path, /, body=None, headers=None, **query):
        return Reply(self.open(method, path, body, headers, **query))

    def ok(self, method, path, /, body=None, headers=None, **query):
        reply = self.send(method, path, body, headers, **query)
        assert reply.status in (200, 201), reply.body
        return reply.json

    def follow(self, method, path, /, body=None, last=None, **query):
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last} if last else {})
        return self.send(method, path, body, headers, **query)

    def create(self, **spec):
        return self.ok("POST", "/sandboxes", {"image": "host"} | spec)["id"]

    def sh(self, box, script):
        result = self.ok("POST", f"/sandboxes/{box}/exec", {"script": script})
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()

    @property
    def cli(self):
        """The command line, with no home of its own."""
        remote = copy.copy(self.server.cloche)
        remote.env = self.server.cloche.env | {"CLOCHE_HOME": "/proc/none"}
        remote.env.update(CLOCHE_URL=self.server.url, CLOCHE_API_KEY=self.key)
        return remote


class Server(Caller):
    """It is also the operator, with the key of its first start."""

    def __init__(self, cloche, *flags, listen="127.0.0.1:0"):
        super().__init__(self, None)
        self.cloche, self.flags, self.listen = cloche, flags, listen
        self.log = cloche.folder / "server.log"
        cloche.keeps = True
        self.start()

    def start(self):
        """On the port that it had."""
        with open(self.log, "ab") as log:
            words = ["serve", "--json", "--listen", self.listen, *self.flags]
            self.child = self.cloche.spawn(*words, stderr=log)
        line = self.child.stdout.readline()
        assert line, self.log.read_text()
        said = json.loads(line)
        self.url, self.key = said["urls"][0], said["key"] or self.key
        if not self.url.startswith("unix:"):
            self.port = urllib.parse.urlsplit(self.url).port
            self.listen = f"{self.listen.rpartition(':')[0]}:{self.port}"

    def stop(self, how=signal.SIGTERM):
        self.child.send_signal(how)
        self.child.stdout.close()
        return self.child.wait(PATIENCE)

    def restart(self):
        self.stop(signal.SIGKILL)
        self.start()

    def close(self):
        assert self.child.poll() in (None, 0, -signal.SIGKILL), self.log.read_text()[-3000:]
        assert self.child.poll() is not None or self.stop() == 0

    def owner(self, name):
        return Caller(self, self.ok("POST", "/keys", {"owner": name})["key"])

    def logged(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def run_node_tests(name, variables):
    """Runs tests/sdk/NAME.test.js. An SDK gets no setting but these, so none leads off loopback."""
    done = subprocess.run(
        [ROOT / "build/node/bin/node", "--test-reporter=spec", ROOT / f"tests/sdk/{name}.test.js"],
        env={"PATH": os.environ["PATH"]} | variables,
        capture_output=True,
        text=True,
        timeout=20 * PATIENCE,
    )
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr
    assert re.search(r" pass [1-9].*\n.* fail 0\n.* cancelled 0\n.* skipped 0\n", done.stdout)


@contextlib.contextmanager
def lasting_server(shared, programs, *flags):
    """One for all of a file's tests."""
    folder = Path(tempfile.mkdtemp(dir=shared))
    folder.chmod(0o755)
    with (
        contextlib.closing(Cloche(programs, folder)) as cloche,
        contextlib.closing(Server(cloche, *flags)) as server,
    ):
        yield server
