"""A computer's browser, reached through the socket of its pilot; and a viewer of its screen."""

import json
import os
import socket
import struct
import zlib
from pathlib import Path

from harness import PATIENCE, children_of, processes, until

HOME = "/computer/browser"
BROWSER_USER = ("-u", "900:900")
WIDTH, HEIGHT = 1024, 768


class PilotError(Exception):
    def __init__(self, type, message):
        super().__init__(f"{type}: {message}")
        self.type, self.message = type, message


class Runtime:
    """A sandbox in which the pilot serves."""

    def __init__(self, cloche, *flags):
        self.cloche = cloche
        self.id = cloche.create("--security", "restricted", "--nested-userns", *flags)
        self.root = cloche.root_of(self.id)
        program = (cloche.programs / "cloche-pilot").read_bytes()
        script = """mkdir -p /.cloche; cat >/.cloche/pilot; chmod 755 /.cloche/pilot
        /.cloche/pilot prepare; mkdir -m 1777 /computer"""
        cloche.out("exec", "-i", "-u", "0", self.id, "sh", "-ec", script, input=program)
        script = f"mkdir -m 700 {HOME}; exec /.cloche/pilot serve {WIDTH} {HEIGHT}"
        self.process = cloche.spawn("exec", *BROWSER_USER, self.id, "sh", "-ec", script)
        self.socket = self.root / HOME[1:] / "pilot.sock"
        until(lambda: self.socket.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.process.communicate()

    def connect(self, op, **args):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.socket))
        connection.settimeout(4 * PATIENCE)
        connection.sendall(json.dumps({"op": op, **args}).encode() + b"\n")
        return connection

    def offer(self, name, text):
        """The path of a new file that can be attached."""
        script = f'mkdir -p {HOME}/attach; cat >"$0"'
        path = f"{HOME}/attach/{name}"
        self.cloche.out("exec", "-i", *BROWSER_USER, self.id, "sh", "-ec", script, path, input=text)
        return path

    def programs(self):
        """The command line of each of its processes, by pid."""
        lines, found = processes(), {}
        pending = [self.cloche.keepers()[self.id]]
        for pid in pending:
            found[pid] = " ".join(lines.get(pid, []))
            pending += threads_children(pid)
        return found

    def close(self):
        """Returns all that the pilot printed."""
        self.cloche.out("rm", "-f", self.id)
        lines = b"".join(self.process.communicate()).splitlines()
        return [line for line in lines if not line.startswith(b"cloche: ")]


def threads_children(pid):
    try:
        threads = os.listdir(f"/proc/{pid}/task")
        texts = [Path(f"/proc/{pid}/task/{each}/children").read_text() for each in threads]
    except OSError:
        return children_of(pid) if Path(f"/proc/{pid}").exists() else []
    return [int(child) for text in texts for child in text.split()]


class Pilot:
    def __init__(self, runtime):
        self.runtime = runtime

    def call(self, op, **args):
        with self.runtime.connect(op, **args) as connection, connection.makefile("rb") as lines:
            answer = json.loads(lines.readline())
        if "error" in answer:
            raise PilotError(**answer["error"])
        return answer["result"]


class Viewer:
    """As much of an RFB client as noVNC uses."""

    TIGHT, EXTENDED_CLIPBOARD = 7, 0xC0A1E5CE

    def __init__(self, runtime, session, viewer):
        self.socket = runtime.connect("screen", session=session, viewer=viewer)
        self.file = self.socket.makefile("rb")
        assert "result" in json.loads(self.file.readline())
        self.socket.sendall(self.file.read(12))
        assert self.file.read(2) == b"\1\1"
        self.socket.sendall(b"\1\1")
        status, *self.size, length = self.read("IHH16xI")
        assert status == 0
        self.file.read(length)
        self.send("BxHII", 2, 2, self.TIGHT, self.EXTENDED_CLIPBOARD)
        assert self.read("B3xi8x") == (3, -8)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def read(self, layout):
        return struct.unpack(">" + layout, self.file.read(struct.calcsize(">" + layout)))

    def send(self, layout, *values):
        self.socket.sendall(struct.pack(">" + layout, *values))

    def picture(self, *, changed=False):
        """The next JPEG."""
        while True:
            self.send("BBHHHH", 3, changed, 0, 0, *self.size)
            *head, kind = self.read("BxHHHHHiB")
            assert head == [0, 1, 0, 0, *self.size, self.TIGHT]
            if kind == 0x90:
                break
            assert (kind, self.file.read(3)) == (0x80, b"\xff\xff\xff")
            changed = True
        length = 0
        for shift in (0, 7, 14):
            (byte,) = self.read("B")
            length |= (byte if shift == 14 else byte & 0x7F) << shift
            if byte < 0x80:
                break
        return self.file.read(length)

    def click(self, x, y, mask=1):
        for each in (0, mask, 0):
            self.send("BBHH", 5, each, x, y)

    def press(self, *keysyms):
        """Holds them down together."""
        for down, order in ((1, keysyms), (0, reversed(keysyms))):
            for keysym in order:
                self.send("BB2xI", 4, down, keysym)

    def paste(self, text):
        data = text.encode() + b"\0"
        packed = zlib.compress(struct.pack(">I", len(data)) + data)
        self.send(f"B3xiI{len(packed)}s", 6, -4 - len(packed), 1 << 28 | 1, packed)
