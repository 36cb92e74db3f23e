"""Computers and their sessions, through a real server."""

import contextlib
import re
import tempfile
from pathlib import Path

from harness import Cloche
from servers import Caller, Server
from stand_in_site import PASSWORD, USER

SITE = "http://login.test"


class Resource:
    """Something under a path, as one caller sees it."""

    def __init__(self, caller, path):
        self.caller, self.path = caller, path

    def send(self, method, path="", /, *args, **more):
        return self.caller.send(method, self.path + path, *args, **more)

    def ok(self, method, path="", /, *args, **more):
        return self.caller.ok(method, self.path + path, *args, **more)

    def get(self, path="", /, **query):
        return self.ok("GET", path, **query)

    def do(self, path, /, **body):
        return self.ok("POST", f"/{path}", body)

    def items(self, path, /, **query):
        return self.get(f"/{path}", **query)["items"]

    def held_by(self, token):
        held = object.__new__(type(self))
        held.__dict__ = self.__dict__ | {"caller": Caller(self.caller.server, token)}
        return held


class Computer(Resource):
    def __init__(self, caller, **spec):
        self.id = caller.ok("POST", "/computers", spec)["id"]
        super().__init__(caller, f"/computers/{self.id}")

    def session(self, name="main", **more):
        return Session(self, name, self.do("sessions", name=name, **more)["token"])

    @property
    def runtime(self):
        return self.get()["runtime"]["id"]


class Session(Resource):
    def __init__(self, computer, name, token):
        super().__init__(computer.caller, f"{computer.path}/sessions/{name}")
        self.name, self.token = name, token

    def go(self, url):
        return self.do("tabs/active/navigate", url=SITE + url if url[0] == "/" else url)

    def tree(self, **args):
        return self.do("observe", screenshot="none", **args)["tree"]

    def ref(self, line):
        tree = self.tree()
        found = re.search(re.escape(line) + r" \[(e\d+)\]", tree)
        assert found, tree
        return found[1]

    def act(self, action, on=None, **args):
        return self.do("act", action=action, **({"ref": self.ref(on)} if on else {}), **args)["tab"]

    def sign_in(self):
        self.go("/login")
        self.act("type", 'textbox "User"', text=USER)
        return self.act("type", 'textbox "Password"', text=PASSWORD, submit=True)

    def is_signed_in(self):
        return self.go("/account")["title"] == "Account"

    def sh(self, script):
        result = self.do("exec", script=script)
        assert result["exit_code"] == 0, result
        return result["stdout"].strip()


@contextlib.contextmanager
def online_server(shared, programs, internet, *flags):
    """One for all of a file's tests, whose sandboxes reach the stand-in site."""
    folder = Path(tempfile.mkdtemp(dir=shared))
    folder.chmod(0o755)
    with (
        contextlib.closing(Cloche(programs, folder)) as cloche,
        contextlib.closing(Server(internet.admit(cloche), *flags)) as server,
    ):
        yield server
        for computer in server.ok("GET", "/computers")["items"]:
            server.ok("DELETE", f"/computers/{computer['id']}")
