"""The native provider's tests again, in a vm whose kernel has only cgroup v2."""

import subprocess
import sysconfig

import pytest
from harness import ROOT

VM = ["--provider", "vm"]
NATIVE_TESTS = ["test_limits.py", "test_cleanup.py", "test_lifecycle.py"]
# Under emulation these take seven minutes, so usually only root's limit, pause and clean-up run.
EVERY = "limits or cleanup or pause"
USUAL = "(out_of_memory or both_are_killed or pause_stops) and root and not v1"


@pytest.mark.parametrize(
    "chosen",
    [pytest.param(USUAL, id="usual"), pytest.param(EVERY, id="every", marks=pytest.mark.long)],
)
def test_the_native_provider_s_tests_pass_on_cgroup_v2(vm, chosen):
    script = f"""
        test -e /sys/fs/cgroup/cgroup.controllers
        echo 9999 >/proc/sys/user/max_user_namespaces
        # The emulator can then use again what it has translated.
        echo 0 >/proc/sys/kernel/randomize_va_space
        touch /etc/subuid /etc/subgid; mount -t tmpfs none /var/tmp
        # Out of the guest's own limits, as on a machine of its own.
        echo $$ >/sys/fs/cgroup/cgroup.procs
        cd /repo/tests/e2e
        export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=/packages
        CLOCHE_TEST_PATIENCE=120 exec /usr/bin/python3 -B -m pytest --tb=short \\
            -k '{chosen}' {" ".join(NATIVE_TESTS)}"""
    binds = ["-v", f"{ROOT}:/repo:ro", "-v", f"{sysconfig.get_path('purelib')}:/packages:ro"]
    argv = vm.argv("run", *VM, "--net", "none", *binds, "host", "sh", "-ec", script)
    done = subprocess.run(
        argv, env=vm.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
