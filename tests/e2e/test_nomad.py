"""Three machines under Nomad and the job in deploy/, with faults, under load from E2B's SDK."""

import collections
import contextlib
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pytest
from clusters import LOST_AFTER, Postgres, new_home
from e2b import Sandbox
from e2b_door import out
from harness import PATIENCE, ROOT, processes, until
from machines import HUB, Machine, Nomad

LIVE_AT_MOST = 6


def patiently(condition):
    """For one that is costly to ask about."""
    return until(lambda: condition() or time.sleep(0.2), 2 * PATIENCE)


class Cluster:
    def __init__(self, shared, programs, stack):
        folder = Path(tempfile.mkdtemp(prefix=shared.name, dir=shared))
        folder.chmod(0o755)
        self.folder, self.nomad = folder, Nomad(folder, stack)
        # A client that finds no leader waits up to half a minute before each further try.
        patiently(lambda: self.nomad.get("status/leader"))
        self.machines = [Machine(number, folder, programs, stack) for number in (1, 2, 3)]
        self.postgres = stack.enter_context(contextlib.closing(Postgres(shared, HUB)))
        store = self.postgres.database()
        self.admin = new_home(shared, programs, CLOCHE_STORE=store)
        self.key = self.admin.out("key", "create")
        for machine in self.machines:
            machine.key, machine.cloche.env["CLOCHE_STORE"] = self.key, store
        patiently(lambda: len(self.nomad.get("nodes") or []) == 3)
        patiently(lambda: self.nomad.get("operator/keyring/keys"))
        self.nomad("var", "put", "nomad/jobs/cloche", f"CLOCHE_STORE={store}")
        self.run_job(programs)
        self.await_states("ready", "ready", "ready")

    def run_job(self, programs):
        flags = f'["--lost-after", "{LOST_AFTER}", "--grace", "1", "--allow", "host-image"]'
        variables = {"program": programs / "cloche", "flags": flags, "healthy_after": "1s"}
        variables["home"] = f"{self.folder}/${{node.unique.name}}/home"
        words = [f"-var={name}={value}" for name, value in variables.items()]
        self.nomad("job", "run", "-detach", *words, ROOT / "deploy/nomad/cloche.nomad.hcl")

    def await_states(self, *states):
        patiently(lambda: tuple(each["state"] for each in self.admin.json("node ls")) == states)

    def records(self):
        everything = self.admin.json("ls") + self.admin.json("ls", "--state", "removed")
        return {each["id"]: each for each in everything}

    def options(self, machine):
        return {
            "api_key": self.key,
            "api_url": machine.url,
            "sandbox_url": machine.url,
            "domain": "sbx.localhost",
            "request_timeout": 2 * LOST_AFTER,
        }


class Load:
    """Creates, uses and kills sandboxes through any machine, and notes what was acknowledged."""

    def __init__(self, cluster):
        self.cluster, self.ending = cluster, threading.Event()
        self.created, self.killed, self.doubted, self.wrong = set(), set(), set(), []
        self.cycles = collections.Counter()
        self.threads = [threading.Thread(target=self.work, args=[x]) for x in cluster.machines]
        for thread in self.threads:
            thread.start()

    def cycle(self, machine, kept):
        box = Sandbox.create(timeout=600, **self.cluster.options(machine))
        self.created.add(box.sandbox_id)
        kept.append(box.sandbox_id)
        if (said := out(box, f"echo {box.sandbox_id} >/tmp/id; cat /tmp/id")) != box.sandbox_id:
            self.wrong.append(said)
        self.cycles[machine.name] += 1

    def work(self, machine):
        kept = []
        while not self.ending.wait(0.4):
            with contextlib.suppress(Exception):
                while len(kept) >= LIVE_AT_MOST // 3:
                    victim = kept.pop(0)
                    self.doubted.add(victim)
                    if Sandbox.kill(victim, **self.cluster.options(machine)):
                        self.killed.add(victim)
                self.cycle(machine, kept)

    def goes_on(self, *machines):
        before = self.cycles.copy()
        patiently(lambda: all(self.cycles[x.name] > before[x.name] for x in machines))

    def close(self):
        self.ending.set()
        for thread in self.threads:
            thread.join()


@pytest.fixture
def cluster(shared, programs):
    with contextlib.ExitStack() as stack:
        yield Cluster(shared, programs, stack)


def settle_on(machine):
    """A sandbox there, which counts its starts and has a process that a restart would end."""
    box = machine.cloche.out("create", "host", "sh", "-c", "echo >>/starts; exec sleep 999")
    until(lambda: machine.cloche("exec", box, "test", "-s", "/starts").returncode == 0)
    return box


def test_every_acknowledged_sandbox_is_accounted_for_after_each_kind_of_fault(cluster, programs):
    one, two, three = machines = cluster.machines
    steady, on_killed, on_cut, deleted = (settle_on(x) for x in (one, two, three, three))

    def await_loss(box):
        started = time.monotonic()
        assert patiently(lambda: cluster.admin.json("inspect", box)["reason"]) == "node_lost"
        print(f"lost after {time.monotonic() - started:.1f} s")

    with contextlib.closing(Load(cluster)) as load:
        load.goes_on(*machines)

        two.kill()
        await_loss(on_killed)
        load.goes_on(one, three)
        two.boot()
        cluster.await_states("ready", "ready", "ready")
        load.goes_on(*machines)

        with three.cut_off():
            await_loss(on_cut)
            one.ok("DELETE", f"/sandboxes/{deleted}")
            load.goes_on(one, two)
            assert {on_cut, deleted} <= set(three.cloche.keepers())
        cluster.await_states("ready", "ready", "ready")
        until(lambda: not {on_cut, deleted} & set(three.cloche.keepers()))
        for box in (on_killed, on_cut):
            one.ok("POST", f"/sandboxes/{box}/start")

        with cluster.postgres.away():
            for machine in machines:
                assert machine.send("POST", "/sandboxes", {"image": "host"}).status == 503
        load.goes_on(*machines)

        keepers = {box: one.cloche.keepers()[box] for box in (steady, on_killed, on_cut)}
        upgraded = Path(shutil.copytree(programs, cluster.folder / "upgraded"))
        cluster.run_job(upgraded)
        patiently(lambda: cluster.nomad.running() == {"n1": 1, "n2": 1, "n3": 1})
        cluster.await_states("ready", "ready", "ready")
        load.goes_on(*machines)
        assert keepers.items() <= one.cloche.keepers().items()

    for machine in machines:
        assert machine.ok("POST", "/doctor", {"leaks": True})["leaks"] == []
    records = cluster.records()
    assert load.wrong == []
    assert load.killed
    for box in load.created:
        state, reason = records[box]["state"], records[box]["reason"]
        if box in load.killed:
            assert state == "removed"
        elif state == "running":
            assert one.sh(box, "cat /tmp/id || true") in (box, "")
        else:
            assert reason == "node_lost" or box in load.doubted, records[box]
    assert records[deleted]["state"] == "removed"
    starts = [three.sh(box, "wc -l </starts") for box in (steady, on_killed, on_cut)]
    assert starts == ["1", "2", "2"]
    running = {box: each["node"] for box, each in records.items() if each["state"] == "running"}
    until(lambda: keepers_by_machine(machines) == sorted(running.items()))
    assert sum(each["sandboxes"] for each in cluster.admin.json("node ls")) >= len(running)

    (drained,) = (each["ID"] for each in cluster.nomad.get("nodes") if each["Name"] == "n3")
    cluster.nomad("node", "drain", "-enable", "-yes", "-detach", drained)
    cluster.await_states("ready", "ready", "stopped")
    assert "n3" not in {one.ok("GET", f"/sandboxes/{one.create()}")["node"] for _ in range(3)}

    cluster.admin.out("rm", "-f", "--no-wait", *cluster.admin.out("ls", "-q").split())
    for machine in machines:
        patiently(
            lambda x=machine: x.cloche.out("doctor", "--leaks") and not x.cloche.stored("sandboxes")
        )
    until(lambda: keepers_by_machine(machines) == [])
    assert cluster.admin.json("ls") == []
    print(f"{len(load.created)} sandboxes were acknowledged")


def keepers_by_machine(machines):
    """(sandbox, machine) for each keeper, of whichever version."""
    found, lines = set(), processes()
    for machine in machines:
        for line in (lines.get(pid, [""]) for pid in machine.pids()):
            if line[0].endswith("/cloche-keeper"):
                found.add((line[1], machine.name))
    return sorted(found)
