"""A SOCKS5 proxy for the stand-in internet. It records where it is asked to go."""

import contextlib
import select
import socket
import socketserver

USER, PASSWORD = "corp:one", "pass@word"


class Tunnel(socketserver.BaseRequestHandler):
    def read(self, size):
        return self.request.recv(size, socket.MSG_WAITALL)

    def counted(self):
        return self.read(self.read(1)[0])

    def logs_in(self):
        self.read(1)
        if 2 not in self.counted():
            self.request.sendall(b"\5\xff")
            return False
        self.request.sendall(b"\5\2")
        self.read(1)
        right = (self.counted().decode(), self.counted().decode()) == (USER, PASSWORD)
        self.request.sendall(b"\1\0" if right else b"\1\1")
        return right

    def handle(self):
        if not self.logs_in():
            return
        named = self.read(4)[3] == 3
        host = self.counted().decode() if named else socket.inet_ntoa(self.read(4))
        port = int.from_bytes(self.read(2), "big")
        self.server.asked.append(f"{host}:{port}")
        address = self.server.names.get(host, [host])[0]
        with contextlib.suppress(OSError), socket.create_connection((address, port)) as far:
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            others = {far: self.request, self.request: far}
            while data := (ready := select.select(list(others), [], [])[0][0]).recv(1 << 16):
                others[ready].sendall(data)


class Socks(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address, names, asked):
        super().__init__(address, Tunnel)
        self.names, self.asked = names, asked
