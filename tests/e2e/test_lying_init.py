"""A sandbox that has taken over its init can harm only itself."""

import contextlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import ROOT, Cloche, until
from servers import Server
from soak import LONG, chance

LIES = ["huge", "stall", "silence", "flood", "garbage", "descriptors", "disorder"]
# An init that says nothing at its start is given up on only after a long while.
AT_BOOT = LIES if LONG else ["huge", "flood", "garbage", "disorder"]


@pytest.fixture(scope="module")
def lying_programs(shared, programs):
    folder = Path(shutil.copytree(programs, shared / "lying", copy_function=os.link))
    (folder / "cloche-init").unlink()
    sources = [Path(__file__).with_name("lying_init.c"), ROOT / "src/wire/rights.c"]
    flags = ["-D_GNU_SOURCE", "-static", f"-I{ROOT}/src", f"-I{ROOT}/include"]
    subprocess.run(["gcc", *flags, *sources, "-o", folder / "cloche-init"], check=True)
    return folder


@pytest.fixture
def liar(cloche, lying_programs):
    """It makes sandboxes in the same home as cloche."""
    cloche.keeps = True
    with contextlib.closing(Cloche(lying_programs, cloche.folder)) as each:
        yield each


def resident_mib(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def hostname(lie):
    return f"{lie}.{chance(lie).randrange(1 << 30)}"


def suffer(cloche, server, liar, box):
    """Every call ends, a keeper holds little, and the sandbox can be stopped."""
    keeper = liar.keepers().get(box)
    with contextlib.closing(server.open("GET", f"/sandboxes/{box}/files", path="a")):
        cloche("ping", "--timeout", "200ms", box)
    with contextlib.suppress(FileNotFoundError, StopIteration):
        assert len(os.listdir(f"/proc/{keeper}/fd")) < 64
    result = server.send("POST", f"/sandboxes/{box}/exec", {"argv": ["true"], "timeout_ms": 300})
    assert result.status >= 400 or result.json["exit_code"] != 0, result.body
    with contextlib.suppress(FileNotFoundError, StopIteration):
        assert resident_mib(keeper) < 32
    cloche.out("stop", "--grace", "100ms", box)
    assert cloche.state(box) in ("stopped", "crashed")


def test_lies_end_their_own_calls_and_no_others(cloche, liar, busybox):
    neighbour = cloche.create(image=busybox)
    lies = LIES + [f"control-{lie}" for lie in ("flood", "descriptors", "huge")]
    boxes = [
        liar.create("--cpus", "0.2", "--hostname", hostname(lie), image=busybox) for lie in lies
    ]
    with contextlib.closing(Server(cloche)) as server, ThreadPoolExecutor(len(boxes)) as pool:
        jobs = [pool.submit(suffer, cloche, server, liar, box) for box in boxes]
        assert server.sh(neighbour, "echo during") == "during"
        for job in jobs:
            job.result()
        assert server.sh(neighbour, "echo after") == "after"
        assert resident_mib(server.child.pid) < 128
        until(lambda: b"\ncloche_requests_in_flight 1\n" in server.send("GET", "/metrics").body)
    for box in boxes:
        held = sum(path.stat().st_size for path in cloche.home.glob(f"sandboxes/{box}/log.*"))
        assert held <= 32 << 20


@pytest.mark.parametrize("lie", AT_BOOT)
def test_a_lie_at_the_start_fails_the_start(liar, busybox, lie):
    said = liar.refusal("create", "--hostname", hostname(f"boot-{lie}"), busybox)
    assert "init" in said
