"""The native provider in a vm whose kernel has only cgroup v2."""

import json
import subprocess
import sysconfig

import pytest
from harness import ROOT

PREPARE = """
    test -e /sys/fs/cgroup/cgroup.controllers
    echo 9999 >/proc/sys/user/max_user_namespaces
    # The emulator can then use again what it has translated.
    echo 0 >/proc/sys/kernel/randomize_va_space
    touch /etc/subuid /etc/subgid; mount -t tmpfs none /var/tmp
    # Out of the guest's own limits, as on a machine of its own.
    echo $$ >/sys/fs/cgroup/cgroup.procs
"""


def on_v2(vm, script, *binds):
    flags = ["--provider", "vm", "--net", "none", *(f"--volume={bind}:ro" for bind in binds)]
    argv = vm.argv("run", *flags, "host", "sh", "-ec", PREPARE + script)
    done = subprocess.run(
        argv, env=vm.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_limits_a_pause_and_clean_up(vm, busybox):
    script = """
        mke2fs -qt ext4 -O ^has_journal /var/tmp/disk 256M >&2; mount -o loop /var/tmp/disk /var/tmp
        cp -a /busybox /programs/cloche /programs/cloche-keeper /programs/cloche-init /var/tmp
        export PATH=/var/tmp:$PATH CLOCHE_HOME=/var/tmp/home
        box=$(cloche create --net none --memory 32m --pids 8 rootfs:/var/tmp/busybox)
        group=/sys/fs/cgroup/cloche/cloche-$box
        cloche exec --json $box dd if=/dev/zero of=/dev/null bs=64M count=1 || echo ,
        cloche exec --json $box sh -c 'for i in $(seq 12); do sleep 60 >&- 2>&- & done' || echo ,
        cloche pause $box >&2; grep -q 'frozen 1' $group/cgroup.events
        cloche resume $box >&2; grep -q 'frozen 0' $group/cgroup.events
        # The next call clears up after a keeper that was killed.
        kill -KILL $(ps -o ppid= -p $(head -n 1 $group/init/cgroup.procs))
        cloche wait $box >&2 || :
        cloche inspect --json $box
        cloche doctor --leaks >&2; test ! -e $group"""
    binds = [f"{busybox.removeprefix('rootfs:')}:/busybox", f"{vm.programs}:/programs"]
    hog, forks, ended = json.loads(f"[{on_v2(vm, script, *binds)}]")
    assert hog["reason"] == "out_of_memory"
    assert [note["kind"] for note in forks["notes"]] == ["process_limit"]
    assert (ended["state"], ended["reason"]) == ("crashed", "keeper_died")


@pytest.mark.long
def test_the_native_provider_s_tests_pass(vm):
    script = """
        cd /repo/tests/e2e
        export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=/packages
        CLOCHE_TEST_PATIENCE=120 exec /usr/bin/python3 -B -m pytest --tb=short \\
            -k 'limits or cleanup or pause' test_limits.py test_cleanup.py test_lifecycle.py"""
    binds = [f"{ROOT}:/repo", f"{sysconfig.get_path('purelib')}:/packages"]
    assert "skipped" not in on_v2(vm, script, *binds)
