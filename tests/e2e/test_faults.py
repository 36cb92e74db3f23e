"""Kills, power cuts and a full disk, at random moments of a mixed load."""

import collections
import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from harness import loop_files, processes, remove_cgroup, small_disk, until
from mixed_load import Load
from servers import Server
from soak import chance, rounds

AT_REST = {"stopped", "crashed", "failed"}
EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING = 0x8004587D, 2


def kill_own(cloche, pid):
    """The descriptor makes sure that the process which was looked at is the one that is killed."""
    with contextlib.suppress(OSError), open(os.pidfd_open(pid)) as handle:
        if Path(f"/proc/{pid}/cmdline").read_text().startswith(str(cloche.programs)):
            signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
            return True
    return False


def kill_at_random(load, count, dice, between=lambda: None):
    cloche, killed = load.cloche, collections.Counter()
    victims = {
        "cli": lambda: [child.pid for child in load.callers.copy()],
        "keeper": lambda: sorted(cloche.keepers().values()),
        "gateway": cloche.gateways,
        "server": lambda: [load.server.child.pid],
    }
    # In rounds, so that each kind has its share however seldom there is one to kill.
    while killed.total() < count:
        for kind in dice.sample(sorted(victims), len(victims)):
            time.sleep(dice.uniform(0, 0.06))
            between()
            if kind == "server":
                load.server.restart()
                killed[kind] += 1
            elif found := victims[kind]():
                killed[kind] += kill_own(cloche, dice.choice(found))
    return killed


def assert_records_are_true(cloche):
    states = {}

    def agree():
        nonlocal states
        states = {each["id"]: each["state"] for each in cloche.json("ls")}
        live = {box for box, state in states.items() if state in ("running", "paused")}
        at_rest = {box for box, state in states.items() if state in AT_REST}
        return live | at_rest == set(states) and live == set(cloche.keepers())

    try:
        until(agree)
    except AssertionError:
        pytest.fail(f"the records say {states}, and the keepers are {cloche.keepers()}")
    for box, state in states.items():
        assert (cloche("exec", box, "true").returncode == 0) == (state == "running"), (box, state)


def holdings(server):
    """What must be as it was once all has been removed. The records' files only ever grow."""
    cloche, pid = server.cloche, server.child.pid
    lines = [line[0] for line in processes().values() if line]
    mounts = Path(f"/proc/{pid}/mountinfo").read_text().splitlines()
    held = list(open_files(pid))
    return {
        "processes": [line for line in lines if line.startswith(str(cloche.programs))],
        "mounts": sorted(line.split()[4] for line in mounts),
        "cgroups": cloche.cgroups(),
        "loop devices": [path for path in loop_files() if cloche.env["CLOCHE_HOME"] in path],
        "descriptors": sorted(name.split(":")[0] for name in held if not is_the_store(name)),
        "files": {str(path.relative_to(cloche.home)) for path in cloche.home.glob("*/**/*")},
    }


def is_the_store(name):
    """A server keeps a few connections to it for later calls."""
    return "/cloche.db" in name and not name.endswith("(deleted)")


def open_files(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(link)


def clear_up(cloche):
    cloche.remove_all()
    for kind in ("snapshot", "volume"):
        for each in cloche.json(f"{kind} ls"):
            cloche.out(kind, "rm", each["name"])
    cloche.out("gc")


@contextlib.contextmanager
def loaded(cloche, busybox, **options):
    """Yields a load, and then holds Cloche to what it said and to leaving nothing."""
    cloche.out("image", "import", busybox, "app")
    with contextlib.closing(Server(cloche, "-q")) as server:
        server.ok("DELETE", f"/sandboxes/{server.create(image='app')}")
        cloche.out("gc")
        until(lambda: not cloche.keepers())
        before = holdings(server)
        load = Load(server, "app", **options)
        yield load
        assert_records_are_true(cloche)
        load.assert_promises_kept()
        assert load.acknowledged > 20
        server.ok("DELETE", f"/sandboxes/{server.create(image='app')}")
        clear_up(cloche)
        assert cloche.json("doctor", "--leaks")["leaks"] == []
        with contextlib.suppress(AssertionError):
            until(lambda: holdings(server) == before, 10)
        for kind, held in holdings(server).items():
            assert held == before[kind], kind


def test_kills_lose_nothing_and_leave_nothing(cloche, busybox):
    with loaded(cloche, busybox) as load, load.going():
        killed = kill_at_random(load, rounds(60, 1000), chance("kills"))
    print(dict(killed), load.acknowledged, "acknowledged")
    assert min(killed[kind] for kind in ("cli", "keeper", "server")) > 0


def test_the_same_on_a_disk_that_is_full_half_of_the_time(cloche, busybox):
    dice = chance("full disk")
    with small_disk(cloche, "256m"), loaded(cloche, busybox) as load:
        filler = cloche.mounted / "filler"

        def fill_or_free():
            if dice.random() < 0.75:
                return
            if filler.exists():
                filler.unlink()
            else:  # it keeps what it got before it failed
                subprocess.run(["fallocate", "-l", "256m", filler], capture_output=True)

        with load.going():
            until(lambda: load.acknowledged > 20)
            kill_at_random(load, rounds(30, 1000), dice, fill_or_free)
        filler.unlink(missing_ok=True)


def test_what_happens_while_the_disk_is_full_is_known_afterwards(cloche, busybox):
    with small_disk(cloche, "64m"):
        paused, stopped = (cloche.create(image=busybox) for _ in range(2))
        # So that no call is needed, which could not be recorded.
        cloche.out("update", "--ttl", "2s", "--on-expiry", "pause", paused)
        cloche.out("update", "--ttl", "2s", stopped)
        with open(cloche.mounted / "filler", "wb", buffering=0) as filler:
            for size in 1 << 20, 1:
                with contextlib.suppress(OSError):
                    while filler.write(bytes(size)):
                        pass
            until(lambda: stopped not in cloche.keepers())
            filler.truncate(0)
        ends = [cloche.json("inspect", box) for box in (paused, stopped)]
        assert [(each["state"], each["reason"]) for each in ends] == [
            ("paused", "ttl"),
            ("stopped", "ttl"),
        ]
        assert "cloche resume" in cloche.refusal("exec", paused, "true")


def cut_the_power(cloche):
    """Its file system stops with nothing flushed."""
    folder = os.open(cloche.mounted, os.O_RDONLY)
    fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", WITHOUT_FLUSHING))
    os.close(folder)


def kill_all_own(cloche):
    until(lambda: not [pid for pid in processes() if kill_own(cloche, pid)])


def test_the_same_after_reboots(own_cgroup_parent, cloche, busybox):
    dice, point = chance("reboots"), cloche.folder / "small"
    cgroups = own_cgroup_parent(cloche)
    with small_disk(cloche, "256m") as device, loaded(cloche, busybox, syncs=True) as load:
        for _ in range(rounds(3, 100)):
            with load.going() as stop:
                enough = load.acknowledged + dice.randint(10, 40)
                until(lambda enough=enough: load.acknowledged >= enough)
                time.sleep(dice.uniform(0, 0.02))
                stop.set()
                load.powered = False
                cut_the_power(cloche)
                load.server.stop(signal.SIGKILL)
                kill_all_own(cloche)
            kill_all_own(cloche)
            for folder in cgroups:
                remove_cgroup(folder)
            until(lambda: not subprocess.run([*cloche.prefix, "umount", "-q", point]).returncode)
            until(lambda: not [path for path in loop_files() if str(device) in path])
            subprocess.run([*cloche.prefix, "mount", "-o", "loop", device, point], check=True)
            load.server.start()
            assert_records_are_true(cloche)
            load.assert_promises_kept()
