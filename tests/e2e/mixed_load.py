"""Workers that do a bit of everything, and note what they were told had been done."""

import contextlib
import dataclasses
import http.client
import itertools
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE
from soak import chance


@dataclasses.dataclass
class Promise:
    """exists is None after a create or a removal that was not answered."""

    exists: bool | None
    limited: bool
    files: dict = dataclasses.field(default_factory=dict)


class Worker:
    """It alone uses its sandboxes, so it knows what each must hold."""

    def __init__(self, load, name):
        self.load, self.chance = load, chance(name)
        self.names = (f"{name}-{number}" for number in itertools.count())
        self.sandboxes, self.snapshots, self.volumes = {}, {}, []
        self.acknowledged = 0

    def cli(self, *words, **options):
        with self.load.cloche.spawn(*words, stdin=subprocess.PIPE) as child:
            self.load.callers.add(child)
            try:
                child.communicate(options.get("input"), timeout=2 * PATIENCE)
            finally:
                self.load.callers.discard(child)
        return child.returncode == 0 and self.load.powered

    def rest(self, method, path, /, body=None, **query):
        try:
            reply = self.load.server.send(method, path, body, **query)
            return bool(reply.body) and reply.status < 300 and self.load.powered
        except (ConnectionError, http.client.HTTPException):
            return False

    def either(self, words, method, path, /, body=None, **query):
        if self.chance.random() < 0.5:
            return self.rest(method, path, body, **query)
        return self.cli(*words, input=body if isinstance(body, bytes) else None)

    def create(self):
        name, image = next(self.names), self.load.image
        limited = self.chance.random() < 0.15
        spec = {"name": name, "image": image} | ({"disk_bytes": 8 << 20} if limited else {})
        words = ["create", "--name", name, *["--disk", "8m"] * limited, image]
        made = self.either(words, "POST", "/sandboxes", spec)
        self.sandboxes[name] = Promise(made or None, limited)
        return made

    def remove(self, name):
        gone = self.either(["rm", "-f", name], "DELETE", f"/sandboxes/{name}")
        self.sandboxes[name].exists = False if gone else None
        return gone

    def change(self, name):
        verb = self.chance.choice(["stop", "kill", "pause", "resume", *["start"] * 4])
        return self.either([verb, name], "POST", f"/sandboxes/{name}/{verb}")

    def write(self, name):
        path, text = f"/{next(self.names)}", self.chance.randbytes(600).hex()
        route = f"/sandboxes/{name}/files"
        done = self.either(["fs", "write", name, path], "PUT", route, text.encode(), path=path)
        # A limited disk is a sparse file, whose writes can fail after they have been taken.
        syncs = self.load.syncs or self.sandboxes[name].limited
        if done and (not syncs or self.cli("exec", name, "sync", path, "/")):
            self.sandboxes[name].files[path] = text
        return done

    def look_up(self, name):
        """The first packet starts a gateway, which answers that there is no such host."""
        argv = ["sh", "-c", "timeout 1 nslookup absent.invalid; :"]
        return self.either(["exec", name, *argv], "POST", f"/sandboxes/{name}/exec", {"argv": argv})

    def snapshot(self, name):
        if len(self.snapshots) >= 8:
            return False
        label, route = next(self.names), f"/sandboxes/{name}/snapshots"
        if done := self.either(["snapshot", "create", name, label], "POST", route, {"name": label}):
            self.snapshots[label] = dict(self.sandboxes[name].files)
        return done

    def run(self):
        return self.cli("run", self.load.image, "sh", "-c", "echo 1 >/a; usleep 20000")

    def add_volume(self):
        name = next(self.names)
        if made := self.either(["volume", "create", name], "POST", "/volumes", {"name": name}):
            self.volumes.append(name)
        return made

    def step(self):
        alive = [name for name, each in self.sandboxes.items() if each.exists is not False]
        if len(alive) < 3:
            return self.create()
        odds = {self.change: 8, self.write: 6, self.look_up: 4, self.remove: 2, self.snapshot: 0.5}
        odds |= {self.run: 2, self.add_volume: 0.3}
        (action,) = self.chance.choices(list(odds), list(odds.values()))
        if action in (self.run, self.add_volume):
            return action()
        name = self.chance.choice(alive)
        if self.sandboxes[name].exists:
            return action(name)
        # Whether it was made is not known, and so it is dropped either way.
        if not (gone := self.remove(name)):
            self.load.doubtful.add(name)
            del self.sandboxes[name]
        return gone

    def work(self, stop):
        while not stop.is_set():
            self.acknowledged += self.step()


class Load:
    """With syncs, a file counts as promised only once sync has returned in the sandbox."""

    def __init__(self, server, image, *, syncs=False):
        self.server, self.cloche, self.image, self.syncs = server, server.cloche, image, syncs
        self.callers, self.doubtful = set(), set()
        self.powered = True  # what is said after a power cut is heard by nobody
        self.workers = [Worker(self, name) for name in ("ash", "elm", "oak")]

    @contextlib.contextmanager
    def going(self):
        stop, self.powered = threading.Event(), True
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(worker.work, stop) for worker in self.workers]
            try:
                yield stop
            finally:
                stop.set()
            for job in jobs:
                job.result()

    @property
    def acknowledged(self):
        return sum(worker.acknowledged for worker in self.workers)

    def assert_promises_kept(self):
        listed = {each["name"] for each in self.cloche.json("ls")} - {None} - self.doubtful
        volumes = {each["name"] for each in self.cloche.json("volume ls")}
        for worker in self.workers:
            for name, promise in worker.sandboxes.items():
                assert promise.exists in (None, name in listed), name
                if promise.exists:
                    self.cloche.out("start", name)
                    self.assert_holds(["exec", name], promise.files)
            for name, files in worker.snapshots.items():
                self.assert_holds(["run", f"snapshot:{name}"], files)
            assert set(worker.volumes) <= volumes

    def assert_holds(self, words, files):
        assert self.cloche.out(*words, "cat", "/dev/null", *files) == "".join(files.values()), words
