"""Nothing is left behind. Every other test checks that too, as it ends."""

import contextlib
import os
import random
import select
import signal
import time

from harness import PATIENCE, children_of, own_seconds, processes, until

LONG = own_seconds(777)
SLEEPER = f"mkdir -p a/b; chown 7 a/b || :; chmod 0 a/b a; echo up; exec sleep {LONG}"


def sleeping():
    return ["sleep", LONG] in processes().values()


def start_sleeper(cloche, *flags):
    child = cloche.spawn("run", *flags, "host", "sh", "-c", SLEEPER)
    assert child.stdout.readline() == b"up\n"
    until(sleeping)
    (keeper,) = cloche.keepers().values()
    return child, keeper


def test_background_processes_end_with_the_run(cloche):
    assert cloche.sh(f"setsid sleep {LONG} & echo done") == "done"
    assert not sleeping()


def test_a_killed_cli_takes_everything_along(any_cgroups):
    folder = any_cgroups.make_folder("w")
    child, _ = start_sleeper(any_cgroups, "-v", "./w:/w")
    assert not any(folder.iterdir())
    child.kill()
    child.communicate()
    any_cgroups.assert_clean(seconds=2)
    assert not sleeping()
    assert not any(folder.iterdir())


def test_a_cli_killed_at_any_moment_leaves_nothing(anyone, busybox):
    chance = random.Random(1)
    start = time.monotonic()
    anyone.out("run", busybox, "true")
    span = time.monotonic() - start
    for turn in range(60):
        with anyone.spawn("run", busybox if turn % 4 else "host", "sleep", LONG) as child:
            time.sleep(chance.uniform(0, span))
            child.kill()
    anyone.assert_clean(seconds=2)
    assert not sleeping()


def test_a_killed_keeper_takes_its_sandbox_and_the_run_says_so(any_cgroups):
    child, keeper = start_sleeper(any_cgroups)
    os.kill(keeper, signal.SIGKILL)
    assert b"cloche: the sandbox stopped: its keeper was killed" in child.communicate()[1]
    assert child.returncode == 137
    assert not sleeping()
    any_cgroups.assert_clean()


def test_init_dies_with_its_keeper(cloche):
    child, keeper = start_sleeper(cloche)
    init = os.pidfd_open(children_of(keeper)[0])
    # Or the caller would clear up.
    child.send_signal(signal.SIGSTOP)
    try:
        os.kill(keeper, signal.SIGKILL)
        assert select.select([init], [], [], PATIENCE)[0]
        assert not sleeping()
    finally:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(init, signal.SIGKILL)
        os.close(init)
        child.send_signal(signal.SIGCONT)
        child.communicate()


def test_the_next_call_clears_up_when_both_are_killed(any_cgroups):
    child, keeper = start_sleeper(any_cgroups)
    child.send_signal(signal.SIGSTOP)
    os.kill(keeper, signal.SIGKILL)
    child.kill()
    child.communicate()
    until(lambda: not sleeping() and not any_cgroups.keepers())
    assert any_cgroups.leftovers()
    any_cgroups.out("run", "host", "true")
    any_cgroups.assert_clean(seconds=2)


def test_a_keeper_killed_at_any_moment_is_cleared_up_after(cloche, busybox):
    chance = random.Random(2)
    for _ in range(60):
        with cloche.spawn("run", busybox, "sleep", LONG) as child:
            while not (keepers := children_of(child.pid)):
                pass
            time.sleep(chance.uniform(0, 0.008))
            child.send_signal(signal.SIGSTOP)
            with contextlib.suppress(ProcessLookupError):
                os.kill(keepers[0], signal.SIGKILL)
            child.kill()
    until(lambda: not cloche.keepers() and not sleeping())
    assert cloche.json("doctor", "--leaks") == {"ok": True, "checks": [], "leaks": []}
    cloche.assert_clean()


def test_a_killed_init_is_reported(cloche):
    child, keeper = start_sleeper(cloche)
    os.kill(children_of(keeper)[0], signal.SIGKILL)
    assert b"cloche: " in child.communicate()[1]
    assert child.returncode == 137


def test_a_tree_deeper_than_any_path_is_removed(anyone):
    script = "import os\nfor _ in range(3000): os.mkdir('dd'); os.chdir('dd')\nprint('deep')"
    assert anyone.out("run", "host", "python3", "-c", script) == "deep"
    anyone.assert_clean()


def test_doctor_finds_a_folder_without_an_owner_and_gc_removes_it(cloche):
    assert cloche("doctor", "--leaks").returncode == 0
    (cloche.home / "sandboxes/0123456789abcdef/disk").mkdir(parents=True)
    report = cloche("doctor", "--leaks")
    assert report.returncode == 1
    assert b"0123456789abcdef" in report.stdout
    cloche.out("gc")
    assert cloche("doctor", "--leaks").returncode == 0


def test_keepers_move_to_the_chosen_cgroup_parent(own_cgroup_parent, cloche):
    folders = own_cgroup_parent(cloche)
    child, keeper = start_sleeper(cloche)
    assert any(folders[0].glob("cloche-*"))
    with open(f"/proc/{keeper}/cgroup") as lines:
        assert all(folders[0].name in line for line in lines if ":pids:" in line or "0::" in line)
    child.kill()
    child.communicate()
