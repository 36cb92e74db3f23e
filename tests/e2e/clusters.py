"""A real PostgreSQL, and servers on loopback that are the nodes of a fleet on it."""

import contextlib
import itertools
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import PATIENCE, Child, Cloche, until
from registries import free_port
from servers import Caller, Server

BIN = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
PASSWORD = "not-in-any-message"
LOST_AFTER = 4


class Postgres:
    def __init__(self, shared, host="127.0.0.1"):
        self.folder = Path(tempfile.mkdtemp(dir=shared))
        self.host, self.port, self.numbers = host, free_port(), itertools.count()
        (self.folder / "password").write_text(PASSWORD)
        subprocess.run(["chown", "-R", "postgres", self.folder], check=True)
        flags = "--no-sync --no-locale -E UTF8 -A trust -U cloche --pwfile password data"
        self.run("initdb", *flags.split())
        rules = "local all all trust\nhost all all all scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)
        self.start()

    def run(self, program, *words, check=True):
        argv = [*AS_POSTGRES, BIN / program, *map(str, words)]
        done = subprocess.run(argv, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def start(self):
        where = ["-h", self.host, "-p", str(self.port), "-k", self.folder]
        with open(self.folder / "log", "a") as log:
            argv = [*AS_POSTGRES, BIN / "postgres", "-D", "data", *where]
            self.child = Child(argv, cwd=self.folder, stdout=log, stderr=log)
        until(
            lambda: (
                self.run("pg_isready", *where[2:4], "-h", self.folder, check=False).returncode == 0
            )
        )

    def close(self):
        """As a crash would: it recovers from its log at the next start."""
        self.child.send_signal(signal.SIGQUIT)
        self.child.wait(PATIENCE)

    @contextlib.contextmanager
    def away(self):
        self.close()
        try:
            yield
        finally:
            self.start()

    def sql(self, url, statement):
        where = ["-h", self.folder, "-p", self.port, "-U", "cloche", url.rpartition("/")[2]]
        return self.run("psql", "-XAtqc", statement, *where).stdout.strip()

    def database(self):
        """The URL of a new one."""
        name = f"fleet{next(self.numbers)}"
        self.sql("/postgres", f"CREATE DATABASE {name}")
        return f"postgresql://cloche:{PASSWORD}@{self.host}:{self.port}/{name}"


def new_home(shared, programs, **env):
    folder = Path(tempfile.mkdtemp(dir=shared))
    folder.chmod(0o755)
    return Cloche(programs, folder, env=env)


class Fleet:
    """Its nodes are n1, n2 and so on. They all have the operator's key."""

    def __init__(self, shared, programs, store, count, *flags, internet=None, **env):
        self.store, self.nodes = store, []
        for number in range(1, count + 1):
            name = f"n{number}"
            home = new_home(shared, programs, CLOCHE_STORE=store, CLOCHE_NODE=name, **env)
            if internet:
                internet.admit(home)
            self.nodes.append(Server(home, "--lost-after", LOST_AFTER, *flags))
            self.nodes[-1].name, self.nodes[-1].key = name, self.nodes[0].key
        self.admin = self.nodes[0].cloche

    def __getitem__(self, name):
        return next(node for node in self.nodes if node.name == name)

    def others(self, name):
        return [node for node in self.nodes if node.name != name]

    def owner(self, name):
        """A caller at each node."""
        key = self.admin.out("key", "create", "--owner", name)
        return [Caller(node, key) for node in self.nodes]

    def states(self):
        return {each["name"]: each["state"] for each in self.admin.json("node ls")}

    def await_ready(self):
        until(lambda: set(self.states().values()) == {"ready"})

    @contextlib.contextmanager
    def only(self, name):
        """Whatever is placed meanwhile goes there."""
        rest = [node.name for node in self.others(name)]
        self.admin.out("node", "drain", *rest)
        try:
            until(lambda: self.states()[name] == "ready")
            yield self[name]
        finally:
            self.admin.out("node", "resume", *rest)

    def create_on(self, name, caller=None, /, **spec):
        with self.only(name) as node:
            return (caller or node).create(**spec)

    def remove_all(self):
        if boxes := self.admin.out("ls", "-q").split():
            self.admin.out("rm", "-f", "--no-wait", *boxes)
        until(lambda: not self.admin.out("ls", "-q"))

    def close(self):
        try:
            self.remove_all()
            for node in self.nodes:
                node.cloche.out("doctor", "--leaks")
        finally:
            for node in self.nodes:
                node.close()
        for node in self.nodes:
            node.cloche.close()
