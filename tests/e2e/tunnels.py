"""What may stand between a client and its server, or in the server's place."""

import contextlib
import re
import select
import socket
import socketserver
import threading


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with contextlib.suppress(OSError):
            self.converse(client)


class Stranger(Listener):
    """Gives one answer to everything."""

    def __init__(self, answer):
        self.answer = answer
        super().__init__()

    def converse(self, client):
        client.recv(1 << 16)
        client.sendall(self.answer)


class Tunnel(Listener):
    """Like ssh -L, it takes connections even while the server is away."""

    def __init__(self, server):
        self.port, self.requests, self.doomed = server.port, [], None
        self.connections = 0
        self.open = threading.Event()  # replies wait while it is clear
        self.open.set()
        super().__init__()

    def drop_reply_to(self, pattern):
        """The next such request is done, and its connection is closed in place of the reply."""
        self.doomed = pattern

    def count(self, pattern):
        return sum(bool(re.search(pattern, line)) for line in self.requests)

    def converse(self, client):
        doomed = False
        self.connections += 1
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data or (doomed and source is server and b" 100 " not in data[:13]):
                    return
                if source is client and (line := re.match(rb"([A-Z]+ /api/\S+) HTTP", data)):
                    self.requests.append(line[1].decode())
                    if self.doomed and re.search(self.doomed, self.requests[-1]):
                        doomed, self.doomed = True, None
                if source is server:
                    self.open.wait()
                (server if source is client else client).sendall(data)
