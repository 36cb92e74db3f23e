"""make install gives programs that work from where they are put."""

import subprocess

import pytest
from harness import ROOT, Cloche


@pytest.fixture(scope="module")
def prefix(shared):
    folder = shared / "prefix"
    install = ["cmake", "--install", ROOT / "build", "--prefix", folder]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return folder


def test_the_installed_programs_run_a_sandbox(prefix, cloche):
    installed = Cloche(prefix / "libexec/cloche", cloche.folder)
    installed.program = str(prefix / "bin/cloche")
    assert installed.sh("echo installed") == "installed"
    installed.close()
    assert "userns," in (prefix / "share/cloche/apparmor/cloche").read_text()


def test_the_demo_runs():
    done = subprocess.run([ROOT / "examples/demo.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "hello from C" in done.stdout
    assert "out of memory: limit 64 MiB" in done.stdout
