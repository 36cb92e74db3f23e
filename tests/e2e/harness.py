"""Driving the real programs, as root or as an ordinary user, and seeing what they leave."""

import contextlib
import ctypes
import fcntl
import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CGROUPS = Path("/sys/fs/cgroup")
V2 = (CGROUPS / "cgroup.controllers").exists()
HYBRID = (CGROUPS / "unified").is_mount()
# The ordinary user exists only in mount namespaces of the tests' own.
USER_ID = 61234
SUBORDINATE_BASE = 1_500_000_000
PATIENCE = float(os.environ.get("CLOCHE_TEST_PATIENCE", "30"))


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


@contextlib.contextmanager
def one_worker_at_a_time():
    """For making what is kept under build/images."""
    folder = os.open(ROOT / "build", os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def processes():
    """The command line of each live process, by pid."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb", 0) as file:
            if line := file.read():
                found[int(pid)] = line.decode(errors="replace").split("\0")[:-1]
    return found


def own_seconds(whole):
    """A time to sleep, by which processes() tells this worker's sleep from any other's."""
    return f"{whole}.{os.getpid()}"


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def process_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def own_cgroups():
    """This process's cgroup in each hierarchy that Cloche uses."""
    if V2:
        return [CGROUPS]
    folders = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, path = line.split(":", 2)
        mount = CGROUPS / (names or "unified")
        wanted = {"", "memory", "pids", "cpu", "cpuacct", "freezer"} & set(names.split(","))
        if wanted and mount.exists():
            folders.append(mount / path.lstrip("/"))
    return folders


def sandbox_cgroups():
    return {
        Path(folder, name)
        for folder, names, _ in os.walk(CGROUPS)
        for name in names
        if re.fullmatch("cloche-[0-9a-f]{16}", name)
    }


def loop_files():
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            found.append(path.read_text())
    return found


@contextlib.contextmanager
def small_disk(cloche, size):
    """Puts CLOCHE_HOME on a file system of its own, and yields the file that holds that."""
    image = cloche.folder / "small.img"
    subprocess.run(["mke2fs", "-qt", "ext4", "-m0", image, size], check=True, capture_output=True)
    with mounted_home(cloche, image):
        yield image


@contextlib.contextmanager
def mounted_home(cloche, image):
    """The mount is in a namespace that ends with the test, however that ends."""
    point = cloche.folder / "small"
    point.mkdir(exist_ok=True)
    script = 'mount -o loop "$0" "$1" && echo && exec cat'
    argv = ["unshare", "-m", "sh", "-c", script, image, point]
    with Child(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        cloche.prefix = ["nsenter", "-m", "-t", str(holder.pid), f"--wdns={cloche.folder}"]
        cloche.env["CLOCHE_HOME"] = str(point / "home")
        cloche.mounted = Path(f"/proc/{holder.pid}/root{point}")
        usual, cloche.home = cloche.home, cloche.mounted / "home"
        try:
            yield
        finally:
            cloche.remove_all()
            until(lambda: not cloche.keepers())
            cloche.prefix, cloche.home, cloche.env["CLOCHE_HOME"] = [], usual, str(usual)


def remove_cgroup(folder):
    def removed():
        with contextlib.suppress(OSError):
            for inner, _, _ in os.walk(folder, topdown=False):
                os.rmdir(inner)
        return not folder.exists()

    until(removed)


class ClientOptions(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("home", ctypes.c_char_p),
        ("unused", ctypes.c_uint64 * 4),
        ("url", ctypes.c_char_p),
        ("api_key", ctypes.c_char_p),
    )


class Error(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_int32),
        ("type", ctypes.c_char * 32),
        ("field", ctypes.c_char * 64),
        ("message", ctypes.c_char * 924),
    )


class Child(subprocess.Popen):
    """Is killed if its test fails, which would otherwise wait for it."""

    def __exit__(self, kind, *rest):
        if kind:
            self.kill()
        super().__exit__(kind, *rest)


class Cloche:
    """One CLOCHE_HOME. setup is shell lines for a private mount namespace, run before each call."""

    def __init__(self, programs, folder, *, uid=0, setup=(), env=None):
        self.program = str(programs / "cloche")
        self.programs = programs
        self.folder = folder
        self.home = folder / "home"
        self.uid = uid
        self.keeps = False  # a run must clear up by itself
        self.setup = list(setup)
        self.prefix = []
        self.env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "CLOCHE_HOME": str(self.home)}
        # Nothing listens there, so no pull can leave loopback.
        self.env.update(HTTPS_PROXY="http://127.0.0.1:1", HOME=str(folder))
        self.env.update(env or {})
        os.chown(folder, uid, uid)

    def argv(self, *args):
        self.keeps |= bool({"create", "--name", "-d", "--workspace"} & set(args))
        argv = [self.program, *(a if isinstance(a, bytes) else str(a) for a in args)]
        if self.uid:
            argv = [
                "setpriv",
                f"--reuid={self.uid}",
                f"--regid={self.uid}",
                "--clear-groups",
                *argv,
            ]
        if self.setup:
            argv = ["unshare", "-m", "sh", "-ec", "\n".join([*self.setup, 'exec "$@"']), "-", *argv]
        return self.prefix + argv

    def __call__(self, *args, env=None, **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("stdout", subprocess.PIPE)
        return subprocess.run(
            self.argv(*args),
            env={**self.env, **(env or {})},
            cwd=self.folder,
            stderr=subprocess.PIPE,
            timeout=4 * PATIENCE,
            **options,
        )

    def spawn(self, *args, **options):
        options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("stderr", subprocess.PIPE)
        return Child(self.argv(*args), env=self.env, cwd=self.folder, **options)

    def out(self, *args, **options):
        done = self(*args, **options)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode().strip()

    def json(self, verb, *args, **options):
        done = self(*verb.split(), "--json", *args, **options)
        assert done.stdout, done.stderr.decode(errors="replace")
        return json.loads(done.stdout)

    def refusal(self, *args, **options):
        """The one line that Cloche says as it fails."""
        done = self(*args, **options)
        assert done.returncode == 125, (done.stdout, done.stderr)
        (line,) = done.stderr.decode().splitlines()
        assert line.startswith("cloche: ")
        return line

    def failure(self, operation, **args):
        """The type and the message of an operation's error, as the library gives them."""
        library = ctypes.CDLL(str(ROOT / "build/lib/libcloche.so"))
        client, error = ctypes.c_void_p(), Error()
        options = ClientOptions(ctypes.sizeof(ClientOptions), bytes(self.home))
        if "CLOCHE_URL" in self.env:
            options.home, options.url = None, self.env["CLOCHE_URL"].encode()
            options.api_key = self.env["CLOCHE_API_KEY"].encode()
        assert library.cloche_client_open(ctypes.byref(options), ctypes.byref(client), None) == 0
        words = (operation.encode(), json.dumps(args).encode())
        status = library.cloche_call(client, *words, None, None, ctypes.byref(error))
        library.cloche_client_free(client)
        assert status < 0
        return error.type.decode(), error.message.decode()

    def sh(self, script, *flags, image="host"):
        return self.out("run", *flags, image, "sh", "-ec", script)

    def inside(self, sandbox, script, *flags):
        return self.out("exec", *flags, sandbox, "sh", "-ec", script)

    def add_image(self, image, name="app", *flags):
        self.out("image", "import", *flags, image.write(self.folder / "layout", image.id), name)
        return name

    def sql(self, statement, *values):
        with contextlib.closing(sqlite3.connect(self.home / "cloche.db", PATIENCE)) as db, db:
            return db.execute(statement, values).fetchall()

    def stored(self, kind):
        return sorted(path.name for path in (self.home / kind).glob("*"))

    def root_of(self, sandbox):
        """The sandbox's root as it sees it."""
        (init,) = children_of(self.keepers()[sandbox])
        return Path(f"/proc/{init}/root/")

    def make_folder(self, name):
        folder = self.folder / name
        folder.mkdir()
        os.chown(folder, self.uid, self.uid)
        return folder

    def keepers(self):
        """The pid of each keeper of this home, by sandbox id."""
        found = {}
        for pid, line in processes().items():
            if line and line[0] == str(self.programs / "cloche-keeper"):
                found[line[1]] = min(pid, found.get(line[1], pid))
        return found

    def gateways(self):
        program = str(self.programs / "cloche-gateway")
        return [pid for pid, line in processes().items() if line and line[0] == program]

    def network_log(self, sandbox):
        return self.out("logs", "--source", "network", sandbox)

    def python(self, script, *flags):
        return self.out("run", *flags, "host", "python3", "-c", script)

    def leftovers(self):
        sandboxes = self.home / "sandboxes"
        mounts = Path("/proc/self/mountinfo").read_text().splitlines()
        return [
            *self.keepers(),
            *self.gateways(),
            *(sandboxes.iterdir() if sandboxes.exists() else []),
            *(self.home / "work").glob("*"),
            *(path for path in loop_files() if str(self.home) in path),
            *(line for line in mounts if str(self.folder) in line),
            *self.cgroups(),
        ]

    def cgroups(self):
        """Those of the machine's sandboxes that this home has made."""
        found, records = sandbox_cgroups(), b""
        for file in self.home.glob("cloche.db*") if found else []:
            # SQLite's side files go with its last connection.
            with contextlib.suppress(FileNotFoundError):
                records += file.read_bytes()
        return [path for path in found if path.name[7:].encode() in records]

    def assert_clean(self, seconds=PATIENCE):
        with contextlib.suppress(AssertionError):
            until(lambda: not self.leftovers(), seconds)
        assert not self.leftovers(), self.leftovers()

    def create(self, *args, image="host"):
        return self.out("create", *args, image)

    def assert_first_sandbox_runs(self, program, programs):
        """From an installation, which is used from here on."""
        self.program, self.programs = str(program), programs
        assert self.out("run", "host", "python3", "-c", "print(6 * 7)") == "42"
        self.assert_clean()

    def state(self, sandbox):
        return self.json("inspect", sandbox)["state"]

    def remove_all(self):
        kept = [each["id"] for each in self.json("ls")]
        if kept:
            self.out("rm", "-f", *kept)

    def close(self):
        try:
            if self.keeps:
                self.remove_all()
            self.assert_clean()
        finally:
            for pid in self.keepers().values():
                os.kill(pid, signal.SIGKILL)


def cover(path, text, folder):
    """A setup line that gives a file other contents."""
    stand_in = folder / ("stand-in" + path.replace("/", "-"))
    stand_in.write_text(text)
    return f"mount --bind {shlex.quote(str(stand_in))} {path}"


def user_setup(folder, *, subordinate):
    ids = f"tester:{SUBORDINATE_BASE}:65536\n" if subordinate else ""
    passwd = Path("/etc/passwd").read_text() + f"tester:x:{USER_ID}:{USER_ID}::/home/t:/bin/sh\n"
    files = {"/etc/passwd": passwd, "/etc/subuid": ids, "/etc/subgid": ids}
    return [cover(path, text, folder) for path, text in files.items()]
