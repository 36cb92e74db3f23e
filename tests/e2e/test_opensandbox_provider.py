"""The opensandbox provider, beyond what test_conformance.py asks of every provider."""

import contextlib
import http.client
import http.server
import json
import os
import re
import signal
import threading

import pytest
from harness import ROOT, processes, until

from cloche import Client

# All that the provider may ask for. OpenSandbox's own server has each.
ROUTES = (
    r"(GET|POST) /v1/sandboxes(\?metadata=.*)?|(GET|DELETE) ID|POST ID/(pause|resume)"
    r"|GET ID/endpoints/(44772|18080)\?use_server_proxy=true|GET ID/proxy/(44772/ping|18080/policy)"
    r"|POST ID/proxy/44772/(command|files/upload)|DELETE ID/proxy/44772/command\?id=\w+"
).replace("ID", r"/v1/sandboxes/\w+")


class Front(http.server.ThreadingHTTPServer):
    """Stands before a real server, to note what is asked and to change what is answered."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Relay)
        self.behind, self.asked, self.domain = port, [], f"127.0.0.1:{self.server_port}"
        self.answers = {}  # by a pattern for the request: a status and a body
        self.edit = lambda request, line: line

    def bodies(self, request):
        return [json.loads(body) for each, body in self.asked if re.fullmatch(request, each)]


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        front, request = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        front.asked.append((request, body))
        for pattern, (status, answer) in front.answers.items():
            if re.fullmatch(pattern, request):
                return self.answer(status, [json.dumps(answer).encode()])
        headers = {k: v for k, v in self.headers.items() if k != "Content-Length"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", front.behind)) as peer:
            peer.request(self.command, self.path, body, headers)
            with peer.getresponse() as reply:
                return self.answer(reply.status, (front.edit(request, line) for line in reply))

    def answer(self, status, lines):
        with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
            self.send_response(status)
            self.end_headers()
            for line in lines:
                self.wfile.write(line)

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *args):
        pass


@pytest.fixture
def front(landlord, cloche):
    with Front(landlord.port) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        cloche.env.update(landlord.variables, OPEN_SANDBOX_DOMAIN=server.domain)
        yield server
        server.answers, server.edit = {}, lambda request, line: line
        cloche.remove_all()
        until(lambda: not rented(landlord))
        server.shutdown()
    assert [each for each, _ in server.asked if not re.fullmatch(ROUTES, each)] == []


@pytest.fixture
def spec(front, busybox):
    return ["--provider", "opensandbox", busybox]


def rented(landlord):
    return landlord.cloche.json("ls")


def test_the_lifecycle_is_the_servers(cloche, landlord, front, spec):
    flags = ["--cpus", "0.5", "--memory", "256m", "-e", "A=b", "--label=job=7", "--label=x=a b"]
    box = cloche.out("create", *flags, *spec)
    (there,) = rented(landlord)
    assert there["labels"] == {"job": "7", "cloche.id": box}
    asked = [there["spec"][name] for name in ("cpus", "memory_bytes", "env")]
    assert asked == [0.5, 256 << 20, {"A": "b"}]
    steps = [("pause", "paused"), ("resume", "running"), ("pause", "paused")]
    for verb, state in [*steps, ("kill", "paused"), ("start", "running")]:
        cloche.out(verb, box)
        assert landlord.cloche.state(there["id"]) == state
    landlord.cloche.out("pause", there["id"])
    assert cloche.json("inspect", box)["reason"] == "stopped_outside"
    cloche.out("start", box)
    landlord.cloche.out("rm", "-f", there["id"])
    assert cloche.json("inspect", box)["reason"] == "missing"
    assert "has been deleted" in cloche.refusal("start", box)


def test_bytes_are_exact_and_nothing_of_the_transport_stays(cloche, landlord, front, spec):
    front.edit = lambda request, line: b"data: " + line if "/command" in request else line
    box = cloche.out("create", *spec)
    data = b"\r\n\n\r\0\xff" + os.urandom(300_000) + b"no newline"
    done = cloche("exec", "-i", box, "sh", "-c", "tee f; cat f >&2; exit 255", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (255, data, data)
    assert cloche.out("exec", "-i", box, "head", "-c", "1", input=b"x" * 3_000_000) == "x"
    cloche.out("exec", "-d", "--main", box, "sleep", "500")
    cloche.out("kill", box)
    (there,) = (each["id"] for each in rented(landlord))
    landlord.cloche.out("resume", there)
    until(lambda: landlord.cloche.json("metrics", there)["processes"] == 1)
    assert landlord.cloche.out("exec", there, "ls", "/tmp") == ""
    names = {name for body in front.bodies("POST .*/command") for name in body}
    assert names == {"command", "background", "envs"}


def test_python_runs_it_under_bash_and_gnu_utilities(cloche, landlord, front, monkeypatch):
    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(cloche.programs))
    server = {"domain": front.domain, "api_key": landlord.key}
    with (
        Client(home=cloche.home) as client,
        client.sandboxes.create("host", opensandbox=server) as box,
    ):
        result = box.exec(["sh", "-c", "cat; echo $CLOCHE_LINK >&2; exit 7"], stdin="a\r\nb")
        assert (result.exit_code, result.stdout, result.stderr) == (7, "a\r\nb", "\n")


def test_it_is_deleted_after_a_crash_or_once_the_server_answers(cloche, landlord, front, spec):
    box = cloche.out("create", *spec)
    os.kill(cloche.keepers()[box], signal.SIGKILL)
    until(lambda: cloche.state(box) == "crashed")
    front.answers["DELETE .*"] = (503, {"message": "busy"})
    assert "may still be on that server" in cloche.refusal("rm", box)
    assert [each["id"] for each in cloche.json("ls")] == [box]
    assert len(rented(landlord)) == 1
    front.answers.clear()
    cloche.out("rm", box)
    assert rented(landlord) == []


def test_one_whose_id_never_came_is_found_and_deleted(cloche, landlord, front, spec):
    front.edit = lambda request, line: b'{"id": "../x"}' if request.startswith("POST") else line
    assert "no usable id" in cloche.refusal("create", *spec)
    assert any(each.startswith("DELETE") for each, _ in front.asked)
    assert rented(landlord) == []


@pytest.mark.parametrize(
    ("flags", "rules"),
    [(["none"], []), (["all", "--allow", "*.a.test"], [{"action": "allow", "target": "*.a.test"}])],
)
def test_a_policy_must_be_enforced_on_packets(cloche, landlord, front, spec, flags, rules):
    policy = {"defaultAction": "deny", "egress": rules}
    front.answers[".*/policy"] = (200, {"enforcementMode": "dns", "policy": policy})
    assert "does not enforce the policy" in cloche.refusal("create", "--net", *flags, *spec)
    assert rented(landlord) == []
    front.answers[".*/policy"][1]["enforcementMode"] = "dns+nft"
    box = cloche.out("create", "--net", *flags, *spec)
    assert front.bodies("POST /v1/sandboxes")[-1]["networkPolicy"] == policy
    assert "cannot give a change of policy" in cloche.refusal("update", "--deny", "b.test", box)


def test_a_policy_reaches_a_real_server(cloche, landlord, spec):
    cloche.out("create", "--net", "all", "--deny", "10.0.0.0/8", *spec)
    assert rented(landlord)[0]["spec"]["network"]["rules"] == [
        {"action": "deny", "target": "10.0.0.0/8"}
    ]


def test_what_cannot_be_had_there_is_refused_unasked(cloche, front, spec):
    for flags in (["--net=all", "--allow=a.test:80"], ["--net=all", "--deny=*"], ["--pull=never"]):
        assert "the opensandbox provider cannot give" in cloche.refusal("create", *flags, *spec)
    for domain in ("me:secret@127.0.0.1:1", "ftp://127.0.0.1:1", "http://"):
        said = cloche.refusal("create", "--opensandbox-domain", domain, *spec)
        assert "give HOST:PORT" in said
        assert "secret" not in said
    assert "needs a server" in cloche.refusal("create", *spec, env={"OPEN_SANDBOX_DOMAIN": ""})
    assert front.asked == []
    assert "cannot reach" in cloche.refusal("create", "--opensandbox-domain=127.0.0.1:1", *spec)


def test_the_key_is_shown_nowhere(cloche, landlord, front, busybox):
    key, file = landlord.key, cloche.folder / "key"
    file.write_text(key + "\n")
    cloche.env.update(OPEN_SANDBOX_DOMAIN="", OPEN_SANDBOX_API_KEY="wrong")
    flags = ["--opensandbox-domain", f"http://{front.domain}/v1/"]
    assert "check OPEN_SANDBOX_API_KEY" in cloche.refusal("create", *flags, busybox)
    flags += ["--opensandbox-key-file", file]
    box = cloche.out("create", "--log-level", "trace", *flags, busybox, "sleep", "500")
    assert key not in str(processes()) + cloche.out("exec", box, "env")
    holders = [f for f in cloche.home.rglob("*") if f.is_file() and key.encode() in f.read_bytes()]
    assert [(f.name, f.stat().st_mode & 0o77) for f in holders] == [("secrets.json", 0)]
    front.answers["POST /v1/sandboxes"] = (400, {"message": f"\x1b[2J{key} " + "x" * 9999})
    said = cloche.refusal("create", *flags, busybox)
    assert ("***" in said, key in said, "\x1b" in said, len(said) < 600) == (
        True,
        False,
        False,
        True,
    )


def test_what_the_server_says_is_checked_and_bounded(cloche, front, spec):
    box = cloche.out("create", *spec)
    for first, instead, complaint in [
        (b'"1:', b'"2:', "lost or changed some output"),
        (b'"1:', b'"1:!', "lost or changed some output"),
        (b"pong", b"x" * (3 << 20), "too long"),
        (b"pong", b'"', "cannot be read"),
    ]:
        front.edit = lambda request, line, a=first, b=instead: line.replace(a, b)
        assert complaint in cloche.refusal("exec", box, "true")
    front.edit = lambda request, line: line
    front.answers[".*/endpoints/.*"] = (200, {"headers": {"A": "b\r\nC: d"}})
    assert "headers that cannot be sent" in cloche.refusal("create", *spec)
    front.answers[".*/endpoints/.*"] = (200, {"endpoint": "x" * (2 << 20)})
    assert "too long" in cloche.refusal("create", *spec)
    # Where it says that a port is makes no difference.
    front.answers[".*/endpoints/.*"] = (200, {"endpoint": "127.0.0.1:1"})
    assert cloche.out("run", *spec, "echo", "here") == "here"


def test_a_server_needs_its_operators_leave(cloche, landlord, front, busybox, make_server):
    usual = {"image": busybox, "provider": "opensandbox"}
    chosen = usual | {"opensandbox": {"domain": front.domain}}

    def refusal(caller, spec):
        return caller.send("POST", "/sandboxes", spec).json["detail"]

    def serve(*flags):
        server.stop()
        server.flags = flags
        server.start()

    server = make_server()
    ada = server.owner("ada")
    assert "--allow opensandbox" in refusal(ada, usual)
    assert front.asked == []
    serve("--allow", "opensandbox")
    box = ada.create(**usual)
    assert ada.sh(box, "echo far") == "far"
    assert "--allow network-all" in refusal(ada, chosen)
    ada.ok("POST", f"/sandboxes/{box}/kill")
    serve()
    assert ada.send("POST", f"/sandboxes/{box}/start").problem == (403, "forbidden")
    serve("--allow", "opensandbox,network-all")
    assert "status 401" in refusal(ada, chosen)  # the operator's key is not lent
    chosen["opensandbox"]["api_key"] = landlord.key
    made = ada.ok("POST", "/sandboxes", chosen, {"Idempotency-Key": "once"})
    stored = b"".join(each.read_bytes() for each in cloche.home.glob("cloche.db*"))
    assert landlord.key not in json.dumps(made) + server.log.read_text() + str(stored)
