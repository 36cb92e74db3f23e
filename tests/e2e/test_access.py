"""Who may do what through a server: every operation by every caller, and each grant both ways."""

import base64
import http.client
import io
import itertools
import json
import os
import re
import shutil
import struct
import tarfile
import urllib.parse
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from computers import Computer
from harness import PATIENCE, until
from images import Image, file, layer, runnable
from internet import HOST, PRIVATE, A
from registries import MockRegistry
from servers import Caller, Reply
from website import Website

FORBIDDEN, UNKNOWN = (403, "forbidden"), (401, "unauthenticated")
NO_SANDBOX = (404, "sandbox_not_found")
FRAMES = {"Content-Type": "application/vnd.cloche.frames"}


def tree(**files):
    """A folder of files, as frames."""
    frames = [(4, json.dumps({"path": "", "type": "directory", "mode": 0o755}).encode())]
    for name, text in files.items():
        frames += [(4, json.dumps({"path": name, "type": "file"}).encode()), (8, text.encode())]
    return b"".join(
        struct.pack("<II", len(data), kind) + data for kind, data in [*frames, (9, b"")]
    )


def archive(folder, image):
    out = io.BytesIO()
    image.write(folder / image.id)
    with tarfile.open(fileobj=out, mode="w") as tar:
        tar.add(folder / image.id, ".")
    shutil.rmtree(folder / image.id)
    return out.getvalue()


def token(caller, **args):
    return Caller(caller.server, caller.ok("POST", "/tokens", args)["token"])


def port_token(caller, box, port=80):
    url = caller.ok("POST", f"/sandboxes/{box}/url", {"port": port})["path_url"]
    return Caller(caller.server, url.split("/")[-2])


def create(caller, **spec):
    return caller.send("POST", "/sandboxes", {"image": "host"} | spec)


def refused(reply):
    """The field that a grant is lacking for."""
    assert reply.problem == FORBIDDEN, reply.body
    return reply.json["field"]


def bind(source, **more):
    return [{"type": "bind", "source": str(source), "target": "/m"} | more]


def names(caller, path):
    return [each["name"] for each in caller.ok("GET", path)["items"]]


class Things:
    """Makes what an operation needs, as one owner's. Their names give that owner away."""

    def __init__(self, owner, registry):
        self.owner, self.numbers = owner, itertools.count()
        self.folder = owner.server.cloche.folder
        tiny = Image(layer(file("mark")))
        self.pullable, self.archive = registry.put(tiny), archive(self.folder, tiny)
        self.box = self.sandbox()

    def name(self, start="alices"):
        return f"{start}-{next(self.numbers)}"

    def sandbox(self, then=None, **spec):
        box = self.owner.create(name=self.name(), **spec)
        if then:
            self.owner.ok("POST", f"/sandboxes/{box}/{then}")
        return {"sandbox": box}

    def mock(self):
        return self.sandbox(provider="mock", image=None)

    def workspace(self):
        return self.sandbox(
            workspace=self.owner.ok("POST", "/workspaces", tree(), FRAMES)["workspace"]
        )

    def command(self, argv=("cat",), **more):
        args = {"argv": argv, "open_stdin": True} | more
        started = self.owner.ok("POST", f"/sandboxes/{self.box['sandbox']}/commands", args)
        return self.box | {"command": started["id"]}

    def context(self):
        path = f"/sandboxes/{self.box['sandbox']}/code/contexts"
        return self.box | {"context": self.owner.ok("POST", path, {"language": "bash"})["name"]}

    def file(self):
        path = f"/tmp/{self.name()}"
        self.owner.ok("PUT", f"/sandboxes/{self.box['sandbox']}/files", b"a", path=path)
        return self.box | {"path": path}

    def image(self):
        made = self.owner.ok("POST", "/images/import", self.archive, name=self.name(), keep="true")
        return {"image": made["name"]}

    def snapshot(self):
        made = self.owner.ok("POST", "/snapshots/import", self.archive, name=self.name())
        return {"snapshot": made["name"]}

    def saved(self):
        box, name = self.sandbox(), self.name()
        self.owner.ok("POST", f"/sandboxes/{box['sandbox']}/snapshots", {"name": name})
        return box | {"snapshot": name}

    def template(self):
        built = self.owner.ok("POST", f"/templates/{self.name()}/builds", {"image": "host"})
        return {"template": built["template"]}

    def build(self):
        reserved = self.owner.ok("POST", f"/templates/{self.name()}/reservations", {})
        return {"template": reserved["template"], "build": reserved["id"]}

    def volume(self):
        return {"name": self.owner.ok("POST", "/volumes", {"name": self.name()})["name"]}

    def secret(self):
        made = self.owner.ok("POST", "/secrets", {"name": self.name(), "value": "hunter2"})
        return {"name": made["name"]}

    def lease(self):
        return {"lease": self.owner.ok("POST", "/leases", {"ttl_ms": 600_000})["id"]}

    def switch_on(self):
        """One browser serves every row that needs one."""
        self.running = Computer(self.owner, name=self.name())
        self.main, self.beside = self.running.session("main"), self.running.session("beside")
        self.computer = {"computer": self.running.id}
        self.session = self.computer | {"session": "main"}

    def stopped(self):
        return {"computer": Computer(self.owner, name=self.name(), start=False).id}

    def blind(self):
        return self.computer | {"session": self.running.session(self.name(), blind=True).name}

    def report(self):
        return self.computer | {"report": self.running.do("diagnostics")["id"]}

    def location(self):
        self.owner.server.ok("PUT", "/locations/place", {"proxy": "http://127.0.0.1:1"})
        return {"name": "place"}

    def artifact(self):
        name = self.name()
        self.main.ok("PUT", f"/artifacts/{name}", b"a")
        return self.session | {"name": name}

    def work_file(self):
        return self.session | {"path": f"artifacts/{self.artifact()['name']}"}

    def active_tab(self):
        return self.session | {"tab": "active"}

    def turn(self):
        return self.session | {"turn": "absent"}

    def skill(self):
        return self.computer | {"skill": "absent"}

    def skill_version(self):
        return self.skill() | {"version": "1"}

    def control(self):
        return self.session | {"if_version": self.main.do("control/return", force=True)["version"]}


def computer_token(caller, computer):
    return Caller(caller.server, caller.ok("POST", f"/computers/{computer}/tokens", {})["token"])


DONE = "done"
CALLERS = [
    "operator",
    "other owner",
    "a port's token",
    "another sandbox's token",
    "owner",
    "owner's token",
    "this sandbox's token",
    "another computer's token",
    "another session's token",
    "another session's desktop token",
    "this computer's token",
    "this session's token",
    "this session's desktop token",
]
# What each of those gets when it asks for something of the owner's.
NO_PASS = [403] * 6
INSIDE = [404, 404, 403, 404, DONE, DONE, DONE, *NO_PASS]
BEYOND = [404, 404, 403, 403, DONE, DONE, 403, *NO_PASS]
OWN = [DONE, DONE, 403, 403, DONE, DONE, 403, *NO_PASS]  # each among its own things
KEYS = [DONE, DONE, 403, 403, DONE, 403, 403, *NO_PASS]
MACHINE = [DONE, 403, 403, 403, 403, 403, 403, *NO_PASS]
MANAGED = [*BEYOND[:7], 404, 403, 403, DONE, 403, 403]
DRIVEN = [*BEYOND[:7], 404, 404, 403, DONE, DONE, 403]
HANDED = [*BEYOND[:7], 404, 403, 404, DONE, 403, DONE]
APPROVED = [*BEYOND[:7], 404, 404, 403, DONE, 403, 403]
WATCHED = [*BEYOND[:7], 404, 404, 404, DONE, DONE, DONE]
# Only a caller who is let in learns these.
AS_FAR_AS_IT_GOES = re.compile(
    b"(orphan|passkey|ceremony|skill)_not_found|not_in_control|whose save has failed|no_model"
)
STRANGERS = [
    "no key",
    "bad key",
    "revoked key",
    "expired token",
    "forged token",
    "revoked key's token",
]

# Who may, and the arguments. "body" is what goes beside them.
ROWS = {
    "sandbox.run": (OWN, lambda t: {"image": "host", "argv": ["true"]}),
    "sandbox.create": (OWN, lambda t: {"image": "host"}),
    "sandbox.create_batch": (OWN, lambda t: {"image": "host", "count": 1}),
    "sandbox.remove_all": (OWN, lambda t: t.sandbox(labels={"a": "b"}) and {"labels": "a=b"}),
    "sandbox.list": (OWN, lambda t: {}),
    "sandbox.get": (INSIDE, lambda t: t.box),
    "sandbox.update": (BEYOND, lambda t: t.box | {"ttl_ms": 0}),
    "sandbox.start": (INSIDE, lambda t: t.sandbox("kill")),
    "sandbox.stop": (INSIDE, Things.sandbox),
    "sandbox.kill": (INSIDE, Things.sandbox),
    "sandbox.drain": (INSIDE, Things.sandbox),
    "sandbox.pause": (INSIDE, Things.sandbox),
    "sandbox.resume": (INSIDE, lambda t: t.sandbox("pause")),
    "sandbox.detach": (INSIDE, lambda t: t.box),
    "sandbox.wait": (INSIDE, lambda t: t.box | {"states": ["running"]}),
    "sandbox.remove": (INSIDE, Things.sandbox),
    "sandbox.ping": (INSIDE, lambda t: t.box),
    "sandbox.url": (INSIDE, lambda t: t.box | {"port": 80}),
    "sandbox.logs": (INSIDE, lambda t: t.box),
    "sandbox.metrics": (INSIDE, lambda t: t.box),
    "sandbox.samples": (INSIDE, lambda t: t.box),
    "sandbox.account": (INSIDE, lambda t: t.box),
    "event.list": (OWN, lambda t: {"cursor": "0"}),
    "command.exec": (INSIDE, lambda t: t.box | {"argv": ["true"]}),
    "command.start": (INSIDE, lambda t: t.box | {"argv": ["true"]}),
    "command.list": (INSIDE, lambda t: t.box),
    "command.attach": (INSIDE, lambda t: t.command(["true"])),
    "command.wait": (INSIDE, lambda t: t.command(["true"])),
    "command.signal": (INSIDE, Things.command),
    "command.interrupt": (INSIDE, Things.command),
    "command.resize": (INSIDE, lambda t: t.command(tty=True) | {"rows": 9, "columns": 9}),
    "command.write_stdin": (INSIDE, lambda t: t.command() | {"data": "a"}),
    "command.close_stdin": (INSIDE, Things.command),
    "code.run": (INSIDE, lambda t: t.box | {"language": "bash", "code": "true"}),
    "code.create": (INSIDE, lambda t: t.box | {"language": "bash"}),
    "code.list": (INSIDE, lambda t: t.box),
    "code.restart": (INSIDE, Things.context),
    "code.interrupt": (INSIDE, Things.context),
    "code.remove": (INSIDE, Things.context),
    "file.read": (INSIDE, Things.file),
    "file.write": (INSIDE, lambda t: t.file() | {"body": b"b"}),
    "file.stat": (INSIDE, Things.file),
    "file.exists": (INSIDE, Things.file),
    "file.list": (INSIDE, lambda t: t.box | {"path": "/tmp"}),
    "file.find": (INSIDE, lambda t: t.box | {"path": "/tmp", "pattern": "*"}),
    "file.mkdir": (INSIDE, lambda t: t.box | {"path": t.name()}),
    "file.remove": (INSIDE, Things.file),
    "file.copy": (INSIDE, lambda t: t.file() | {"to": t.name()}),
    "file.move": (INSIDE, lambda t: t.file() | {"to": t.name()}),
    "file.chmod": (INSIDE, lambda t: t.file() | {"mode": 0o600}),
    "file.chown": (INSIDE, lambda t: t.file() | {"owner": "7"}),
    "file.replace": (INSIDE, lambda t: t.file() | {"old": "a", "new": "b"}),
    "file.watch": (INSIDE, Things.file),
    "file.read_tree": (INSIDE, Things.file),
    "file.write_tree": (INSIDE, lambda t: t.box | {"path": "/tmp", "name": "t", "body": tree()}),
    "file.batch": (INSIDE, lambda t: t.box | {"operations": [{"op": "stat", "path": "/"}]}),
    "image.pull": (OWN, lambda t: {"image": t.pullable}),
    "image.import": (OWN, lambda t: {"name": "new", "body": t.archive}),
    "image.list": (OWN, lambda t: t.image() and {}),
    "image.get": (BEYOND, Things.image),
    "image.remove": (BEYOND, Things.image),
    "image.prune": (
        OWN,
        lambda t: t.owner.ok("POST", "/images/import", t.archive, name="alices") and {},
    ),
    "image.export": (BEYOND, Things.image),
    "volume.create": (OWN, lambda t: {"name": "new"}),
    "volume.list": (OWN, lambda t: t.volume() and {}),
    "volume.get": (BEYOND, Things.volume),
    "volume.remove": (BEYOND, Things.volume),
    "secret.create": (OWN, lambda t: {"name": f"new-{uuid.uuid4().hex}", "value": "v"}),
    "secret.list": (OWN, lambda t: t.secret() and {}),
    "secret.get": (BEYOND, Things.secret),
    "secret.update": (BEYOND, lambda t: t.secret() | {"value": "v"}),
    "secret.remove": (BEYOND, Things.secret),
    "template.build": (BEYOND, lambda t: t.build() | {"image": "host"}),
    "template.reserve": (OWN, lambda t: {"template": "new"}),
    "template.status": (BEYOND, Things.build),
    "template.list": (OWN, lambda t: t.build() and {}),
    "template.get": (BEYOND, lambda t: {"template": t.build()["template"]}),
    "template.remove": (BEYOND, lambda t: {"template": t.build()["template"]}),
    "template.tag": (BEYOND, lambda t: t.template() | {"tags": ["a"]}),
    "template.untag": (BEYOND, lambda t: t.template() | {"tags": "default"}),
    "template.upload": (OWN, lambda t: {"hash": "a", "body": b"a"}),
    "template.archive": (OWN, lambda t: {"hash": "a"}),
    "snapshot.create": (BEYOND, lambda t: t.box | {"name": t.name()}),
    "snapshot.list": (OWN, lambda t: t.snapshot() and {}),
    "snapshot.get": (BEYOND, Things.snapshot),
    "snapshot.remove": (BEYOND, Things.snapshot),
    "snapshot.export": (BEYOND, Things.snapshot),
    "snapshot.import": (OWN, lambda t: {"name": t.name("new"), "body": t.archive}),
    "sandbox.rollback": (BEYOND, Things.saved),
    "sandbox.fork": (BEYOND, lambda t: t.box),
    "sandbox.diff": (INSIDE, Things.workspace),
    "sandbox.apply": (BEYOND, Things.workspace),
    "workspace.upload": (OWN, lambda t: {"body": tree()}),
    "lease.create": (OWN, lambda t: {"ttl_ms": 600_000}),
    "lease.list": (OWN, lambda t: t.lease() and {}),
    "lease.get": (BEYOND, Things.lease),
    "lease.renew": (BEYOND, Things.lease),
    "lease.remove": (BEYOND, Things.lease),
    "token.create": (KEYS, lambda t: {}),
    "key.create": (MACHINE, lambda t: {}),
    "key.list": (MACHINE, lambda t: {}),
    "key.remove": (MACHINE, lambda t: {"id": t.owner.server.ok("POST", "/keys")["id"]}),
    "quota.get": (OWN, lambda t: {}),
    "quota.set": (MACHINE, lambda t: {"owner": "alice"}),
    "computer.capabilities": (OWN, lambda t: {}),
    "policy.get": (OWN, lambda t: {}),
    "policy.set": (MACHINE, lambda t: {}),
    "location.list": (OWN, lambda t: {}),
    "location.set": (MACHINE, lambda t: {"name": "new", "proxy": "http://127.0.0.1:1"}),
    "location.remove": (MACHINE, Things.location),
    "computer.create": (OWN, lambda t: {"start": False}),
    "computer.list": (OWN, lambda t: {}),
    "computer.get": (MANAGED, lambda t: t.computer),
    "computer.update": (MANAGED, lambda t: t.computer | {"labels": {"a": "b"}}),
    "computer.remove": (MANAGED, Things.stopped),
    "computer.start": (MANAGED, lambda t: t.computer),
    "computer.stop": (MANAGED, Things.stopped),
    "computer.kill": (MANAGED, Things.stopped),
    "computer.checkpoint": (MANAGED, lambda t: t.computer),
    "computer.pause": (MANAGED, lambda t: t.computer),
    "computer.resume": (MANAGED, lambda t: t.computer),
    "computer.release": (MANAGED, lambda t: t.stopped() | {"if_version": 1}),
    "computer.create_token": (BEYOND, lambda t: t.computer),
    "diagnostics.create": (MANAGED, lambda t: t.computer),
    "diagnostics.list": (MANAGED, lambda t: t.computer),
    "diagnostics.get": (MANAGED, Things.report),
    "orphan.list": (MANAGED, lambda t: t.computer),
    "orphan.claim": (MANAGED, lambda t: t.session | {"orphan": "absent"}),
    "orphan.discard": (MANAGED, lambda t: t.computer | {"orphan": "absent"}),
    "handoff.list": (MANAGED, lambda t: t.computer),
    "session.create": (MANAGED, lambda t: t.computer | {"name": t.name(), "blind": True}),
    "session.list": (MANAGED, lambda t: t.computer),
    "session.get": (DRIVEN, lambda t: t.session),
    "session.update": (DRIVEN, lambda t: t.session | {"label": "a"}),
    "session.remove": (MANAGED, Things.blind),
    "session.focus": (DRIVEN, lambda t: t.session),
    "session.recreate_terminal": (DRIVEN, lambda t: t.session),
    "session.exec": (DRIVEN, lambda t: t.session | {"argv": ["true"]}),
    "session.observe": (DRIVEN, lambda t: t.session | {"screenshot": "none"}),
    "session.act": (DRIVEN, lambda t: t.session | {"action": "move", "x": 1, "y": 1}),
    "session.downloads": (DRIVEN, lambda t: t.session),
    "session.file.read": (DRIVEN, Things.work_file),
    "session.file.write": (DRIVEN, lambda t: t.work_file() | {"body": b"b"}),
    "session.file.stat": (DRIVEN, Things.work_file),
    "session.file.list": (DRIVEN, lambda t: t.session),
    "session.file.mkdir": (DRIVEN, lambda t: t.session | {"path": t.name()}),
    "session.file.move": (DRIVEN, lambda t: t.work_file() | {"to": t.name()}),
    "session.file.remove": (DRIVEN, Things.work_file),
    "artifact.list": (DRIVEN, lambda t: t.session),
    "artifact.zip": (DRIVEN, lambda t: t.session),
    "artifact.read": (DRIVEN, Things.artifact),
    "artifact.stat": (DRIVEN, Things.artifact),
    "artifact.write": (DRIVEN, lambda t: t.session | {"name": "new", "body": b"b"}),
    "tab.list": (DRIVEN, lambda t: t.session),
    "tab.create": (DRIVEN, lambda t: t.session),
    "tab.navigate": (DRIVEN, lambda t: t.active_tab() | {"url": "about:blank"}),
    "tab.label": (DRIVEN, lambda t: t.active_tab() | {"label": t.name()}),
    "tab.activate": (DRIVEN, Things.active_tab),
    "tab.close": (DRIVEN, Things.active_tab),
    "control.get": (WATCHED, lambda t: t.session),
    "control.request": (DRIVEN, lambda t: t.session | {"reason": "a"}),
    "control.take": (HANDED, Things.control),
    "control.return": (HANDED, Things.control),
    "desktop.create": (MANAGED, lambda t: t.session),
    "desktop.get": ([403] * 9 + [DONE, 403, 403, DONE], lambda t: {}),
    "screen.get": (HANDED, lambda t: t.session),
    "screen.act": (HANDED, lambda t: t.session | {"action": "reload"}),
    "passkey.list": (MANAGED, lambda t: t.computer),
    "passkey.remove": (MANAGED, lambda t: t.computer | {"passkey": "absent"}),
    "ceremony.list": (MANAGED, lambda t: t.computer),
    "ceremony.approve": (MANAGED, lambda t: t.computer | {"ceremony": "absent"}),
    "ceremony.decline": (MANAGED, lambda t: t.computer | {"ceremony": "absent"}),
    "session.ceremony.list": (DRIVEN, lambda t: t.session),
    "session.ceremony.approve": (APPROVED, lambda t: t.session | {"ceremony": "absent"}),
    "session.ceremony.decline": (DRIVEN, lambda t: t.session | {"ceremony": "absent"}),
    "session.ceremony.declare": (DRIVEN, lambda t: t.session | {"reason": "a"}),
    "agent.get": (DRIVEN, lambda t: t.session),
    "agent.reset": (DRIVEN, lambda t: t.session),
    "agent.events": (DRIVEN, lambda t: t.session),
    "agent.skills": (DRIVEN, lambda t: t.session),
    "turn.run": (DRIVEN, lambda t: t.session | {"goal": "a"}),
    "turn.list": (DRIVEN, lambda t: t.session),
    "turn.get": (DRIVEN, Things.turn),
    "turn.steer": (DRIVEN, lambda t: t.turn() | {"text": "a"}),
    "turn.answer": (DRIVEN, lambda t: t.turn() | {"text": "a"}),
    "turn.cancel": (DRIVEN, Things.turn),
    "skill.author": (MANAGED, lambda t: t.session | {"content": "a"}),
    "skill.learn": (MANAGED, Things.turn),
    "skill.teach": (MANAGED, lambda t: t.session | {"goal": "a"}),
    "skill.refine": (MANAGED, lambda t: t.session | {"skill": "absent", "goal": "a"}),
    "skill.list": (MANAGED, lambda t: t.computer),
    "skill.drafts": (MANAGED, lambda t: t.computer),
    "skill.get": (MANAGED, Things.skill),
    "skill.enable": (MANAGED, Things.skill),
    "skill.disable": (MANAGED, Things.skill),
    "skill.deactivate": (MANAGED, Things.skill),
    "skill.versions": (MANAGED, Things.skill),
    "skill.version": (MANAGED, Things.skill_version),
    "skill.activate": (MANAGED, Things.skill_version),
    "skill.remove_version": (MANAGED, Things.skill_version),
    "mock.calls": (INSIDE, Things.mock),
    "mock.script": (INSIDE, Things.mock),
    "mock.simulate": (INSIDE, lambda t: t.mock() | {"event": "stop"}),
    "provider.list": (OWN, lambda t: {}),
    "operation.list": (OWN, lambda t: {}),
    # The operator gets as far as learning that it is no kernel.
    "vm.setup": ([400, *MACHINE[1:]], lambda t: {"kernel": f"{t.folder}/open/junk"}),
    "node.list": (MACHINE, lambda t: {}),
    **{
        f"node.{verb}": ([404, *MACHINE[1:]], lambda t: {"node": "absent"})
        for verb in ("drain", "resume", "remove")
    },
    "system.doctor": (MACHINE, lambda t: {}),
    "system.gc": (MACHINE, lambda t: {}),
}


def perform(caller, route, args):
    """Returns DONE or the status, and the answer."""
    args = dict(args)
    method, path = route.split()
    path = re.sub("{(.*?)}", lambda slot: urllib.parse.quote(args.pop(slot[1]), safe=""), path)
    if "body" in args or method in ("GET", "DELETE"):
        framed = path.endswith(("/tree", "/workspaces"))
        reply = caller.send(
            method, path, args.pop("body", None), FRAMES if framed else None, **args
        )
    else:
        reply = caller.send(method, path, args)
    body = b"" if reply.headers["Content-Type"].startswith("text/event-stream") else reply.body
    reply.close()
    return DONE if reply.status in (200, 201) else reply.status, body


@pytest.fixture
def registry():
    with MockRegistry() as mock:
        yield mock


@pytest.fixture
def alice(server):
    return server.owner("alice")


@pytest.fixture
def bob(server):
    return server.owner("bob")


def test_every_operation_by_every_caller(cloche, make_server, registry):
    (cloche.make_folder("open") / "junk").write_text("junk")
    server = make_server(
        "-q", "--max-memory=1t", "--allow-registry", registry.host, "--allow-folder=open:ro"
    )
    operations = server.ok("GET", "/operations")["items"]
    assert {each["name"] for each in operations} == set(ROWS)

    alice, revoked = server.owner("alice"), server.owner("alice")
    things = Things(alice, registry)
    neighbours = token(alice, **things.sandbox())
    things.switch_on()
    callers = {
        "no key": Caller(server, None),
        "bad key": Caller(server, "cloche_" + "0" * 64),
        "revoked key": revoked,
        "revoked key's token": token(revoked),
        "expired token": token(alice, ttl_ms=1),
        "forged token": Caller(server, re.sub(r"\.\w{16}\.", "..", neighbours.key)),
        "operator": server,
        "other owner": server.owner("bob"),
        "another sandbox's token": neighbours,
        "owner": alice,
        "owner's token": token(alice),
        "another computer's token": computer_token(alice, **things.stopped()),
    }
    for whose, session in ("this", things.main), ("another", things.beside):
        desktop = session.do("desktop", control=True)["token"]
        callers[f"{whose} session's token"] = Caller(server, session.token)
        callers[f"{whose} session's desktop token"] = Caller(server, desktop)
    server.ok("DELETE", f"/keys/{revoked.key}")

    wrong = []
    for operation in operations:
        outcomes, make_args = ROWS[operation["name"]]
        wanted = dict.fromkeys(STRANGERS, 401) | dict(zip(CALLERS, outcomes, strict=True))
        # Those who are refused get the very arguments that then work for the owner.
        args = None
        for who, expected in wanted.items():
            args = make_args(things) if args is None else args
            box = args.get("sandbox", things.box["sandbox"])
            caller = callers.get(who) or (
                port_token(alice, box)
                if "port" in who
                else computer_token(alice, args.get("computer", things.running.id))
                if "computer" in who
                else token(alice, sandbox=box)
            )
            outcome, body = perform(caller, operation["route"], args)
            outcome = DONE if AS_FAR_AS_IT_GOES.search(body) else outcome
            leaks = (
                outcomes is not MACHINE
                and who in CALLERS[:2]
                and outcome == DONE
                and b"alice" in body
            )
            if outcome != expected or leaks:
                wrong.append(
                    f"{operation['name']} by {who}: {outcome}, not {expected}: {body[:300]}"
                )
            if outcome == DONE and who in CALLERS[4:]:
                args = None
    things.running.ok("DELETE")
    assert not wrong, "\n".join(wrong)


def test_what_is_no_operation_has_the_same_rules(server, alice, bob):
    box = alice.create(main={"argv": ["python3", "-m", "http.server", "80"]})
    page = f"/sandboxes/{box}/ports/80/"
    until(lambda: alice.send("GET", page).body.startswith(b"<!DOCTYPE"))
    call = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    for caller, statuses in [
        (Caller(server, None), (401, 401, 401)),
        (server, (404, 404, 200)),
        (bob, (404, 404, 403)),
        (token(alice), (200, 200, 403)),
        (token(alice, sandbox=box), (200, 200, 403)),
        (token(alice, sandbox=alice.create()), (404, 404, 403)),
        (port_token(alice, box), (200, 200, 403)),
        (port_token(alice, box, 81), (403, 403, 403)),
    ]:
        paths = (page, f"/sandboxes/{box[:6]}/ports/80/", "/metrics")
        assert tuple(caller.send("GET", path).status for path in paths) == statuses
    assert Caller(server, None).send("POST", "/mcp", call).problem == UNKNOWN


def test_it_listens_on_loopback_and_prints_a_key_once_and_stores_none(cloche):
    said = []
    for _ in range(2):
        with cloche.spawn("serve", "--json") as child:
            said.append(json.loads(child.stdout.readline()))
            child.terminate()
    assert said[0]["urls"] == ["http://127.0.0.1:7411"]
    assert said[1]["key"] is None
    stored = b"".join(path.read_bytes() for path in cloche.home.glob("cloche.db*"))
    (listed,) = cloche.json("key ls")
    assert listed["id"].encode() in stored
    assert said[0]["key"].removeprefix("cloche_").encode() not in stored


def test_each_owner_has_its_own_names(server, alice, bob):
    volume = [{"type": "volume", "source": "data", "target": "/v"}]
    marks = {server: "operator", alice: "alice", bob: "bob"}
    for caller, mark in marks.items():
        caller.create(name="web", mounts=volume, replace=True)
        caller.sh("web", f"echo {mark} | tee /v/mark >/mark")
        caller.ok("POST", "/sandboxes/web/snapshots", {"name": "saved", "replace": True})
    for caller, mark in marks.items():
        (child,) = caller.ok("POST", "/sandboxes/web/fork")["items"]
        assert caller.sh(child["id"], "cat /v/mark") == mark
        assert caller.sh(caller.create(image="snapshot:saved"), "cat /mark") == mark
        assert (names(caller, "/volumes"), names(caller, "/snapshots")) == (["data"], ["saved"])
    for caller in (server, bob):
        assert caller.send("GET", "/sandboxes/alice~web").problem == NO_SANDBOX
        assert create(caller, image="snapshot:alice~saved").status == 404
        assert create(caller, mounts=[volume[0] | {"source": "alice~data"}]).status == 400


def test_nothing_of_anothers_can_be_named_in_arguments(server, alice, bob, registry):
    things = Things(alice, registry)
    box, mine = things.box["sandbox"], bob.create()
    image, snapshot = things.image()["image"], things.snapshot()
    image_id = alice.ok("GET", f"/images/{image}")["id"]
    upload = alice.ok("POST", "/workspaces", tree(a="1"), FRAMES)["workspace"]
    theirs = alice.ok("POST", "/sandboxes", {"image": "host", "workspace": upload})
    assert alice.sh(theirs["id"], "cat a") == "1"
    replies = [
        create(bob, image=image, pull="never"),
        create(bob, image=image_id, pull="never"),
        create(bob, image=f"snapshot:{snapshot['snapshot']}"),
        create(bob, **things.lease()),
        bob.send("POST", f"/sandboxes/{mine}/rollback", snapshot),
        bob.send("POST", "/tokens", {"sandbox": box}),
        bob.send("GET", "/events", sandbox=box),
        bob.send("GET", f"/sandboxes/{box[:8]}"),
    ]
    assert [reply.problem[0] for reply in replies] == [404] * len(replies)
    assert create(bob, workspace=upload).problem == (400, "invalid_argument")
    assert refused(create(bob, workspace=theirs["spec"]["workspace"])) == "workspace"
    assert refused(create(bob, owner="alice")) == "owner"
    for path in ("/sandboxes", "/images", "/snapshots", "/volumes", "/quota"):
        assert bob.send("GET", path, owner="alice").problem == FORBIDDEN
    # The answer is the one for what has never been.
    unknown = bob.send("GET", "/sandboxes/" + "f" * 16).json["detail"]
    assert bob.send("GET", f"/sandboxes/{box}").json["detail"] == unknown.replace("f" * 16, box)


def test_an_idempotency_key_is_its_owners(alice, bob):
    request = ("POST", "/sandboxes", {"image": "host"}, {"Idempotency-Key": "k"})
    first, other, again = (caller.ok(*request) for caller in (alice, bob, alice))
    assert (first["id"], other["owner"]) == (again["id"], "bob")


def test_a_prune_and_a_delete_by_label_spare_the_others(cloche, alice, bob):
    for caller in (alice, bob):
        caller.ok("POST", "/images/import", archive(cloche.folder, runnable()), name="app")
        caller.create(name="web", labels={"a": "b"})
    assert bob.ok("POST", "/images/prune")["removed"] == ["app:latest"]
    assert len(bob.ok("DELETE", "/sandboxes", labels="a=b")["items"]) == 1
    assert names(alice, "/sandboxes") == ["web"]
    assert alice.sh(alice.create(image="app"), "echo whole") == "whole"


def test_a_sandboxs_token_learns_nothing_of_its_neighbours_ids(alice):
    made = alice.ok("POST", "/sandboxes/batch", {"provider": "mock", "count": 17})["items"]
    ids = sorted(each["id"] for each in made)
    box = next(a for a, b in itertools.pairwise(ids) if a[0] == b[0])
    assert alice.send("GET", f"/sandboxes/{box[0]}").status == 400
    assert token(alice, sandbox=box).ok("GET", f"/sandboxes/{box[0]}")["id"] == box


def test_a_token_does_not_outlive_its_minter_or_pass_to_a_namesake(alice):
    alice.create(name="web")
    minted = alice.ok("POST", "/tokens", {"sandbox": "web", "ttl_ms": 60_000})
    holder = Caller(alice.server, minted["token"])
    url = holder.ok("POST", "/sandboxes/web/url", {"port": 80, "ttl_ms": 3_600_000})
    assert url["expires_at"] == minted["expires_at"]
    alice.create(name="web", replace=True)
    assert holder.send("GET", "/sandboxes/web").problem == NO_SANDBOX


def test_a_request_that_was_begun_before_a_revocation_is_refused(server):
    key = server.ok("POST", "/keys")["key"]
    connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)
    headers = {"Authorization": f"Bearer {key}", "Content-Length": "2", "Expect": "100-continue"}
    connection.request("POST", "/api/v1/keys", None, headers)
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
    server.ok("DELETE", f"/keys/{key}")
    connection.send(b"{}")
    assert Reply(connection).problem == UNKNOWN


def test_a_wait_for_events_gives_none_from_after_its_token_expired(alice):
    holder = token(alice, ttl_ms=500)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(holder.send, "GET", "/events", timeout_ms=20_000)
        until(lambda: holder.send("GET", "/quota").problem == UNKNOWN)
        alice.create()
        assert waiting.result().problem == UNKNOWN


def test_secrets_are_never_given_back(server, alice):
    box = alice.create(secrets={"TOKEN": {"hosts": ["a.test"], "value": "hunter2"}})
    assert alice.sh(box, "echo $TOKEN") not in ("", "hunter2")
    for path in (f"/sandboxes/{box}", "/sandboxes", f"/sandboxes/{box}/logs"):
        assert "hunter2" not in json.dumps(alice.ok("GET", path))
    assert "hunter2" not in server.log.read_text()


def regrant(server, *flags):
    server.flags = flags
    server.restart()


@pytest.mark.parametrize("exposure", [{"listen": "0.0.0.0:0"}, {}])
def test_the_host_image_needs_leave_beyond_loopback(make_server, exposure):
    flags = [] if exposure else ["--public-url", "https://cloche.test"]
    server = make_server(*flags, "--allow", "host-image", **exposure)
    alice = server.owner("alice")
    box, stopped = alice.create(), alice.create(auto_resume=True)
    alice.ok("POST", f"/sandboxes/{stopped}/kill")
    alice.ok("POST", f"/sandboxes/{box}/snapshots", {"name": "saved"})
    exported = alice.send("POST", "/snapshots/saved/export").body
    alice.ok("POST", "/snapshots/import", exported, name="imported")
    regrant(server, *flags)
    for reply in [
        create(alice),
        create(server),
        create(alice, image={"base64": base64.b64encode(b"host").decode()}),
        create(alice, image="snapshot:saved"),
        create(alice, image="snapshot:imported"),
        alice.send("POST", "/run", {"image": "host", "argv": ["true"]}),
        alice.send("POST", f"/sandboxes/{box}/fork"),
        alice.send("POST", f"/sandboxes/{box}/rollback", {"snapshot": "saved"}),
        alice.send("POST", f"/sandboxes/{stopped}/start"),
        alice.send("POST", f"/sandboxes/{stopped}/exec", {"argv": ["true"]}),
    ]:
        assert refused(reply) == "image"


@pytest.mark.parametrize(
    ("flag", "field", "spec"),
    [
        ("--allow=host-ports", "ports", {"ports": [{"guest_port": 80}]}),
        ("--allow=shell", "provider", {"image": None, "via": "env", "via_root": "{}"}),
        ("--allow=network-non-local", "network", {"network": {"mode": "non_local"}}),
        ("--allow=network-all", "network", {"network": {"mode": "all"}}),
        ("--allow-folder=open", "mounts", {"mounts": bind("{}")}),
        ("--allow-folder=open:ro", "mounts", {"mounts": bind("{}", read_only=True)}),
        ("--allow-folder=open:ro", "workspace", {"workspace": "{}"}),
        ("--allow-folder=open:ro", "image", {"image": "rootfs:{}"}),
    ],
)
def test_a_grant_is_needed_at_each_start(cloche, make_server, busybox, flag, field, spec):
    folder = shutil.copytree(busybox.removeprefix("rootfs:"), cloche.folder / "open", symlinks=True)
    spec = json.loads(json.dumps(spec).replace("{}", str(folder)))
    server = make_server(flag)
    alice = server.owner("alice")
    box = alice.create(**spec)
    for verb in ("kill", "start", "kill"):
        alice.ok("POST", f"/sandboxes/{box}/{verb}")
    regrant(server)
    assert refused(create(alice, **spec)) == refused(create(server, **spec)) == field
    assert refused(alice.send("POST", f"/sandboxes/{box}/start")) == field
    if "via" not in spec:  # whose files cannot be read while it is stopped
        assert refused(alice.send("GET", f"/sandboxes/{box}/files/list", path=".")) == field
    assert alice.ok("DELETE", f"/sandboxes/{box}")["state"] == "removed"


def test_what_the_operator_has_made_for_an_owner_starts_but_is_not_copied(cloche, alice):
    box = cloche.create("--owner", "alice", "-v", f"{cloche.make_folder('data')}:/m")
    alice.ok("POST", f"/sandboxes/{box}/kill")
    assert alice.ok("POST", f"/sandboxes/{box}/start")["state"] == "running"
    assert refused(alice.send("POST", f"/sandboxes/{box}/fork")) == "mounts"


def test_no_caller_outranks_the_hosts_tasks(alice):
    for name in ("rtprio", "nice"):
        assert refused(create(alice, ulimits={name: {"soft": 0}})) == "ulimits"
    assert alice.sh(alice.create(ulimits={"nofile": {"soft": 99}}), "ulimit -n") == "99"


class Folders:
    def __init__(self, cloche, make_server):
        self.rw, self.ro, self.closed = (cloche.make_folder(x) for x in ("rw", "ro", "rw-not"))
        (self.closed / "secret").write_text("secret")
        self.server = make_server("--allow-folder=rw", "--allow-folder=ro:ro")
        self.alice = self.server.owner("alice")


@pytest.fixture
def folders(cloche, make_server):
    return Folders(cloche, make_server)


def test_only_a_writable_folder_is_written(folders):
    alice = folders.alice
    alice.sh(alice.create(mounts=bind(folders.rw)), "echo 1 >/m/bound")
    assert refused(create(alice, mounts=bind(folders.ro))) == "mounts"
    good, bad = (alice.create(workspace=str(folder)) for folder in (folders.rw, folders.ro))
    for box in (good, bad):
        alice.sh(box, "echo 1 >applied")
    alice.ok("POST", f"/sandboxes/{good}/apply")
    assert refused(alice.send("POST", f"/sandboxes/{bad}/apply")) == "workspace"
    elsewhere = str(folders.rw / "out")
    assert (
        refused(alice.send("POST", f"/sandboxes/{good}/apply", {"bundle": elsewhere})) == "bundle"
    )
    alice.ok("POST", f"/sandboxes/{alice.create()}/snapshots", {"name": "s"})
    assert refused(alice.send("POST", "/snapshots/s/export", {"path": elsewhere})) == "path"
    assert (sorted(os.listdir(folders.rw)), os.listdir(folders.ro)) == (["applied", "bound"], [])


def test_no_path_leads_out_of_a_folder_or_tells_what_is_outside(cloche, folders):
    rw, closed, alice = folders.rw, folders.closed, folders.alice
    (rw / "there").symlink_to(closed)
    (rw / "absent").symlink_to(cloche.folder / "absent")
    (folders.ro / "out").symlink_to(closed)
    for path in [
        closed,
        cloche.folder,
        "rw",
        f"{rw}/../rw-not",
        f"{closed}/../rw",
        rw / "there",
        rw / "there/absent",
        rw / "absent",
        folders.ro / "out",
        f"/proc/{os.getpid()}/root{rw}",
    ]:
        assert refused(create(alice, mounts=bind(path, read_only=True))) == "mounts"
        assert refused(create(alice, workspace=str(path))) == "workspace"
        assert refused(create(alice, image=f"rootfs:{path}")) == "image"
    assert create(alice, mounts=bind(rw / "missing")).problem == (400, "invalid_argument")
    (cloche.folder / "alias").symlink_to(rw)
    assert alice.sh(alice.create(mounts=bind(cloche.folder / "alias")), "ls /m") == "absent\nthere"


def test_the_servers_state_is_in_no_folder(cloche, make_server):
    alice = make_server("--allow-folder", cloche.folder).owner("alice")
    assert alice.sh(alice.create(mounts=bind(cloche.folder)), "ls -A /m/home") == ""
    for spec in ({"mounts": bind(cloche.home / "sandboxes")}, {"workspace": str(cloche.folder)}):
        assert "Cloche's own state" in create(alice, **spec).json["detail"]


@pytest.mark.parametrize("use", ["image", "workspace", "mounts"])
def test_a_folder_that_becomes_a_symlink_is_not_followed(cloche, folders, use):
    alice, inner = folders.alice, folders.rw / "inner"
    inner.mkdir()
    given = {"image": f"rootfs:{inner}", "workspace": str(inner), "mounts": bind(inner)}
    box = alice.create(**{use: given[use]})
    alice.ok("POST", f"/sandboxes/{box}/kill")
    alice.sh(
        alice.create(mounts=bind(folders.rw)), f"rmdir /m/inner; ln -s {folders.closed} /m/inner"
    )
    path = {"image": "/secret", "workspace": "/workspace/secret", "mounts": "/m/secret"}[use]
    assert alice.send("GET", f"/sandboxes/{box}/files", path=path).status in (400, 403)
    assert alice.send("POST", f"/sandboxes/{box}/start").status in (400, 403)
    assert "symlink" in cloche.refusal("start", box)


def test_a_callers_repository_runs_nothing_on_the_host(folders):
    alice, mark = folders.alice, folders.closed / "ran"
    commit = "git -c user.name=a -c user.email=a@a.test commit -qm m --allow-empty"
    settings = ["core.fsmonitor", "core.alternateRefsCommand", "diff.external", "filter.f.clean"]
    script = ["set -e; cd /m; git init -q; echo '* filter=f' >.gitattributes", commit]
    script += [f"git config {name} 'touch {mark};'" for name in settings]
    alice.sh(alice.create(mounts=bind(folders.rw)), "\n".join(script))
    box = alice.create(workspace=str(folders.rw))
    alice.sh(box, f"echo 1 >new; {commit}")
    assert "+1" in alice.ok("GET", f"/sandboxes/{box}/diff", patch="true")["patch"]
    assert alice.ok("POST", f"/sandboxes/{box}/apply")["branches"] == []
    assert ((folders.rw / "new").exists(), mark.exists()) == (True, False)


def test_images_are_imported_only_from_where_no_caller_writes(folders):
    rw, ro, alice = folders.rw, folders.ro, folders.alice
    for folder in (rw, ro, folders.closed):
        runnable(layer(file("mark", folder.name.encode()))).write(folder / "app")
    assert alice.sh(alice.create(image=f"oci:{ro}/app:t"), "cat /mark") == "ro"
    alice.ok("POST", "/images/import", source=f"rootfs:{ro}", name="tree")
    # The importer takes the whole for a path if it can, and the check stops at the colon.
    (rw / "link").symlink_to(ro / "app")
    (rw / "link:t").symlink_to(folders.closed / "app")
    sources = [f"oci:{rw}/link:t", f"oci:{rw}/app", f"oci:{folders.closed}/app", f"{rw}/app"]
    for source in [*sources, f"rootfs:{rw}", f"rootfs:{folders.closed}"]:
        for path in ("/images/import", "/snapshots/import"):
            assert refused(alice.send("POST", path, source=source, name="new")) == "source"
    assert refused(create(alice, image=sources[0])) == "image"


def test_only_allowed_registries_are_asked(make_server, registry):
    name = registry.put(runnable())
    server = make_server("--allow-registry", "127.0.0.1:1")
    alice = server.owner("alice")
    assert refused(create(alice, image=name)) == "image"
    assert refused(alice.send("POST", "/images/pull", {"image": name})) == "image"
    assert registry.requests == []
    regrant(server, "--allow-registry", registry.host)
    assert alice.sh(alice.create(image=name), "echo pulled") == "pulled"


def test_the_operators_credentials_and_images_need_leave(cloche, make_server, registry):
    pull = ("POST", "/images/pull", {"image": registry.put(runnable())})
    registry.hook = lambda request: (
        not request.headers["Authorization"]
        and request.answer(401, WWW_Authenticate='Basic realm="test"')
    )
    config = {"auths": {registry.host: {"username": "ann", "password": "word"}}}
    (cloche.make_folder(".docker") / "config.json").write_text(json.dumps(config))
    server = make_server("--allow-registry=*")
    alice = server.owner("alice")
    name = server.ok(*pull)["name"]
    assert alice.send(*pull).status == 403
    assert create(alice, image=name, pull="never").problem == (404, "image_not_found")
    regrant(server, "--allow-registry=*", "--allow=shared-images")
    assert alice.sh(alice.create(image=name, pull="never"), "echo shared") == "shared"
    path = f"/images/{urllib.parse.quote(name, safe='')}"
    assert server.owner("bob").ok("GET", path)["sandboxes"] == []
    assert alice.send("DELETE", path, force="true").problem == FORBIDDEN
    assert alice.send(*pull).status == 403
    regrant(server, "--allow-registry=*", "--allow=registry-credentials")
    assert alice.ok(*pull)["owner"] == "alice"


def allowing(*targets, **more):
    return {"rules": [{"action": "allow", "target": each} for each in targets]} | more


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [([], 0), (["--allow=network-non-local"], 1), (["--allow=network-all"], 2)],
)
def test_no_spelling_of_a_policy_gets_past_the_grant(make_server, flags, allowed):
    alice = make_server(*flags).owner("alice")
    box = alice.create()
    for needed, change in [
        (0, {"network": allowing("a.test", A)}),
        (1, {"network": {"mode": "nonlocal"}}),
        (1, {"network": allowing("10.0.0.0/8")}),
        (1, {"allow": [PRIVATE]}),
        (1, {"secrets": {"T": {"hosts": [PRIVATE], "value": "v"}}}),
        (2, {"network": {"mode": "allow-all"}}),
        (2, {"network": allowing("127.0.0.1:80")}),
        (2, {"network": allowing("[::1]")}),
        (2, {"network": {"proxy": f"http://{A}:3128"}}),
    ]:
        replies = [] if "allow" in change else [create(alice, **change)]
        if "proxy" not in change.get("network", {}):
            replies.append(alice.send("PATCH", f"/sandboxes/{box}", change, {"If-Match": "*"}))
        assert {reply.status == 403 for reply in replies} == {needed > allowed}, change
        assert all(reply.status in (200, 201) or refused(reply) == "network" for reply in replies)


def test_a_rule_does_not_open_the_hosts_own_public_address(online, internet, make_server):
    def reaches(box, url):
        script = f"curl -sm10 {url} || echo no"
        return alice.sh(box, script) != "no"

    server = make_server()
    alice = server.owner("alice")
    with Website(online.folder / "site").server(0) as site, ThreadPoolExecutor() as pool:
        pool.submit(site.serve_forever, 0.01)
        try:
            own = f"{HOST}:{site.socket.getsockname()[1]}"
            policy = allowing(HOST, A, "inner.test", ceiling="all")
            made, updated = alice.create(network=policy), alice.create(network={"ceiling": "all"})
            alice.ok("PATCH", f"/sandboxes/{updated}", {"allow": [HOST, A, "inner.test"]})
            for box in (made, updated):
                assert [reaches(box, url) for url in (A, own, "inner.test")] == [True, False, False]
            regrant(server, "--allow=network-all")
            assert reaches(alice.create(network=policy), own)
        finally:
            site.shutdown()
