import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import (
    CGROUPS,
    HYBRID,
    ROOT,
    USER_ID,
    V2,
    Cloche,
    one_worker_at_a_time,
    own_cgroups,
    remove_cgroup,
    user_setup,
)
from internet import Internet, call_libc, leave_the_network
from providers import Sshd, give_kernel, prepare_kernel
from servers import Server, lasting_server

CLONE_NEWNS = 0x20000
MODES = ["root", "user", "single-id user"]
# Each worker takes a whole file at a time. These go first, so that none is left running alone.
LONG_FILES = [
    "vm",
    "nomad",
    "nodes",
    "conformance",
    "cgroup_v2",
    "packages",
    "passkeys",
    "python",
    "images",
    "computers",
    "dashboard",
    "faults",
    "openapi",
    "e2b_templates",
    "snapshots",
    "browser",
    "workspace",
    "computer_doors",
    "agent",
    "registry",
    "clients",
    "dashboard_computers",
    "e2b_volumes",
    "shell",
    "network",
    "limits",
    "lifecycle",
    "remote",
    "readme",
]


# Unlike pytest_sessionstart, this runs however late pytest finds this file.
def pytest_configure(config):
    if os.geteuid() != 0:
        pytest.exit("these tests make users and cgroups, so they need root", 2)
    # nohup and a shell's & ignore these, and Cloche then passes none of them on.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # What starts the workers runs no test, and stays where _cut_off can compare with it.
    if config.getoption("tx", None) and not hasattr(config, "workerinput"):
        return
    # This is the last use of the machine's network: no test can then send anything out of it.
    with one_worker_at_a_time():
        subprocess.run([ROOT / "scripts/make-debian-root"], check=True, stdout=subprocess.DEVNULL)
        prepare_kernel()
    leave_the_network()


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        ranks = {f"test_{name}.py": rank for rank, name in enumerate(LONG_FILES)}
        items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def _cut_off():
    own, outer = (os.readlink(f"/proc/{pid}/ns/net") for pid in ("self", os.getppid()))
    assert own != outer, "the tests are still on the machine's network"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr}"


@pytest.fixture(scope="session")
def shared():
    """A folder that the ordinary user can reach, on a file system that is this worker's alone.

    Cloche syncs whole file systems, and on a common one would wait for every worker's writes."""
    folder = Path(tempfile.mkdtemp(prefix="cloche-test-", dir="/var/tmp"))
    # The mount, and the nameless file under it, then go with this process however it ends.
    call_libc("unshare", CLONE_NEWNS)
    # It is shared, so that a mount which a sandbox lets out shows among the leftovers.
    script = """mount --make-rslave /; mke2fs -qt ext4 -O ^has_journal "$0/disk" 32G >/dev/null
    exec 3<>"$0/disk"; rm "$0/disk"
    mount -co loop,nobarrier,noinit_itable /proc/self/fd/3 "$0"; mount --make-shared "$0" """
    subprocess.run(["sh", "-ec", script, folder], check=True)
    yield folder
    subprocess.run(["umount", "-l", folder], check=True)
    folder.rmdir()


@pytest.fixture(scope="session")
def programs(shared):
    return Path(
        shutil.copytree(os.environ.get("CLOCHE_TEST_BIN", ROOT / "build/bin"), shared / "bin")
    )


@pytest.fixture(scope="session")
def busybox(shared):
    folder = shared / "busybox"
    (folder / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", folder / "bin")
    applets = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    for applet in set(applets) - {"busybox"}:
        (folder / "bin" / applet).symlink_to("busybox")
    return f"rootfs:{folder}"


@pytest.fixture(scope="session")
def debian(shared):
    """A real system, as an OCI layout."""
    tar = subprocess.check_output([ROOT / "scripts/make-debian-root"], text=True).strip()
    layout = ROOT / f"build/images/debian-{os.stat(tar).st_mtime_ns}"
    with one_worker_at_a_time():
        if not layout.exists():
            draft = layout.with_name("debian-draft")
            shutil.rmtree(draft, ignore_errors=True)
            subprocess.run(["umoci", "init", "--layout", draft], check=True)
            subprocess.run(["umoci", "new", "--image", f"{draft}:t"], check=True)
            subprocess.run(["umoci", "raw", "add-layer", "--image", f"{draft}:t", tar], check=True)
            subprocess.run(["chmod", "-R", "a+rX", draft], check=True)
            draft.rename(layout)
    return f"oci:{shutil.copytree(layout, shared / 'debian')}:t"


@pytest.fixture(scope="session")
def probe(shared):
    """Flags that show probe.c's program at /probe."""
    source = Path(__file__).with_name("probe.c")
    subprocess.run(["gcc", "-D_GNU_SOURCE", "-static", source, "-o", shared / "probe"], check=True)
    return ["-v", f"{shared}/probe:/probe:ro"]


@pytest.fixture(scope="session")
def delegated(shared):
    """Setup lines and variables that give the ordinary user cgroups, under the tests' own."""
    folders = [parent / shared.name for parent in own_cgroups()]
    for folder in folders:
        if V2:
            (folder.parent / "cgroup.subtree_control").write_text("+memory +pids +cpu")
        (folder / "shell").mkdir(parents=True)
        subprocess.run(["chown", "-R", f"{USER_ID}:{USER_ID}", folder], check=True)
    setup = [f"echo $$ >{folder}/shell/cgroup.procs" for folder in folders]
    yield setup, {"CLOCHE_CGROUP_PARENT": f"/{shared.name}"} if V2 else {}
    for folder in folders:
        remove_cgroup(folder)


@pytest.fixture
def own_cgroup_parent(shared):
    """Gives a Cloche a CLOCHE_CGROUP_PARENT under the tests' own cgroups, in a private view."""
    folders = [parent / f"{shared.name}-parent" for parent in own_cgroups()]

    def give(cloche):
        cloche.env["CLOCHE_CGROUP_PARENT"] = "/" + folders[0].name
        if not V2:
            cloche.setup = ["umount /sys/fs/cgroup/systemd || :"] + [
                f"mount --bind {folder.parent} {CGROUPS / folder.relative_to(CGROUPS).parts[0]}"
                for folder in folders
            ]
        return folders

    yield give
    for folder in folders:
        remove_cgroup(folder)


@pytest.fixture
def make_cloche(shared, programs, delegated):
    made = []

    def make(mode="root"):
        folder = Path(tempfile.mkdtemp(dir=shared))
        folder.chmod(0o755)
        options = {}
        if mode == "root on v1":
            options = {"setup": ["umount /sys/fs/cgroup/unified"]}
        elif mode != "root":
            setup, env = ([], {}) if mode == "user without cgroups" else delegated
            setup = user_setup(folder, subordinate=mode == "user") + setup
            options = {"uid": USER_ID, "setup": setup, "env": env}
        made.append(Cloche(programs, folder, **options))
        made[-1].mode = mode
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def cloche(make_cloche):
    return make_cloche()


@pytest.fixture
def box(cloche):
    return cloche.create()


@pytest.fixture(params=MODES)
def anyone(request, make_cloche):
    return make_cloche(request.param)


@pytest.fixture(params=MODES + (["root on v1"] if HYBRID else []))
def any_cgroups(request, make_cloche):
    return make_cloche(request.param)


@pytest.fixture(params=MODES[:2])
def many_ids(request, make_cloche):
    return make_cloche(request.param)


@pytest.fixture(scope="module")
def internet(shared, request):
    with contextlib.ExitStack() as stack:
        yield Internet(shared / request.module.__name__, stack)


@pytest.fixture
def online(cloche, internet):
    return internet.admit(cloche)


@pytest.fixture
def anyone_online(anyone, internet):
    return internet.admit(anyone)


@pytest.fixture
def vm(cloche, shared):
    return give_kernel(cloche, shared)


@pytest.fixture
def sshd(cloche):
    server = Sshd(cloche.folder / "sshd")
    yield server
    cloche.remove_all()
    server.stop()


@pytest.fixture
def make_server(cloche):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            contextlib.closing(Server(cloche, *flags, **options))
        )


@pytest.fixture
def server(make_server):
    return make_server()


@pytest.fixture(scope="module")
def landlord(shared, programs, busybox):
    """Somebody else's OpenSandbox server, with a home of its own."""
    granted = busybox.removeprefix("rootfs:") + ":ro"
    with lasting_server(shared, programs, "--allow-folder", granted) as server:
        server.variables = {
            "OPEN_SANDBOX_DOMAIN": f"127.0.0.1:{server.port}",
            "OPEN_SANDBOX_API_KEY": server.key,
        }
        yield server
