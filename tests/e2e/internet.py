"""A small internet of stand-in hosts, in a network namespace that leads nowhere else.

The tests' own namespace plays the host, and has its default routes to this one."""

import contextlib
import ctypes
import os
import socket
import socketserver
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import Child, cover, until
from registries import Certificate
from socks_proxy import Socks
from stand_in_site import StandInSite
from website import Website

CLONE_NEWNET = 0x40000000
HOST, HOST6 = "203.0.113.1", "2001:db8:1::1"
A, B, RESOLVER, SIX = "198.51.100.10", "198.51.100.20", "198.51.100.53", "2001:db8::10"
SITE = "198.51.100.30"
PRIVATE, CARRIER, PRIVATE6, PROXY = "10.9.0.5", "100.64.0.5", "fd00:9::5", "10.9.0.8"
NAMES = {
    "a.test": [A],
    "yes.test": [A],
    "x.yes.test": [A],
    "uncertified.test": [A],
    "b.test": [B],
    "no.test": [B],
    "llm.test": [B],
    "login.test": [SITE],
    "other.test": [SITE],
    "example.com": [A],
    "api.example.com": [A],
    "six.test": [SIX],
    "inner.test": [PRIVATE],
    "rebound.test": ["127.0.0.1"],
    "mixed.test": [PRIVATE, A],
}
SOCKS = f"{PROXY}:1080"
ECHO_PORT, GREETING_PORT, CLOSED_PORT = 7, 25, 9


def call_libc(name, *args):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args) != 0:
        raise OSError(ctypes.get_errno(), name)


def ip(*lines, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def leave_the_network():
    call_libc("unshare", CLONE_NEWNET)
    ip("link set lo up")


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            if self.server.server_address[1] == GREETING_PORT:
                self.request.sendall(b"220 hello\r\n")
            while data := self.request.recv(1 << 16):
                self.request.sendall(data)


class EchoServer(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6
    allow_reuse_address = daemon_threads = True
    request_queue_size = 4096


class DatagramEcho(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(self.request[0], self.client_address)


class DatagramServer(socketserver.UDPServer):
    address_family = socket.AF_INET6
    max_packet_size = 65535


class Internet:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        folder.mkdir()
        self.pid = self.start("unshare", "-n", "sleep", "infinity").pid
        self.namespace = f"/proc/{self.pid}/ns/net"
        until(lambda: os.readlink(self.namespace) != os.readlink("/proc/self/ns/net"))
        self.enter = ["nsenter", f"--net={self.namespace}"]
        self.connect()
        certified = [name for name in NAMES if name != "uncertified.test"]
        self.certificate = Certificate(folder, *certified, "far.test", A)
        self.web = Website(folder / "files")
        self.site = StandInSite()
        self.serve(lambda: self.site.server(SITE))
        self.serve(lambda: self.web.server(80))
        self.serve(lambda: self.web.server(8080))
        self.serve(lambda: self.web.server(443, self.certificate.context()))
        self.serve(lambda: EchoServer(("::", ECHO_PORT), Echo))
        self.serve(lambda: EchoServer(("::", GREETING_PORT), Echo))
        for address in (f"::ffff:{A}", f"::ffff:{PRIVATE}", SIX):
            for port in (ECHO_PORT, 443):
                self.serve(lambda at=(address, port): DatagramServer(at, DatagramEcho))
        self.socks_asked = []
        self.serve(lambda: Socks((PROXY, 1080), NAMES | {"far.test": [B]}, self.socks_asked))
        self.start_resolver()
        self.start_proxy()

    def start(self, *argv, **options):
        child = self.stack.enter_context(Child(argv, **options))
        self.stack.callback(child.kill)
        return child

    def connect(self):
        ip(
            f"link add out0 type veth peer name in0 netns {self.pid}",
            f"addr add {HOST}/24 dev out0",
            f"addr add {HOST6}/64 dev out0 nodad",
            "link set out0 up",
            "route add default via 203.0.113.2",
            "route add ::/0 via 2001:db8:1::2",
        )
        self.stack.callback(ip, "link del out0")
        ip(
            "link set lo up",
            "addr add 203.0.113.2/24 dev in0",
            "addr add 2001:db8:1::2/64 dev in0 nodad",
            "link set in0 up",
            *(
                f"addr add {each} dev lo"
                for each in (A, B, SITE, RESOLVER, PRIVATE, CARRIER, PROXY)
            ),
            *(f"addr add {each} dev lo nodad" for each in (SIX, PRIVATE6)),
            prefix=self.enter,
        )

    def serve(self, make):
        def inside():
            with open(self.namespace) as namespace:
                call_libc("setns", namespace.fileno(), CLONE_NEWNET)
            return make()

        with ThreadPoolExecutor(1) as thread:
            server = thread.submit(inside).result()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.stack.callback(server.server_close)
        self.stack.callback(server.shutdown)

    def await_port(self, *address):
        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(address) == 0

        until(listens)

    def start_resolver(self):
        records = [f"--host-record={name},{each}" for name in NAMES for each in NAMES[name]]
        self.start(
            *self.enter,
            *("dnsmasq", "-k", "-C/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"),
            *("--pid-file=", "--user=root", "--bind-interfaces", f"--listen-address={RESOLVER}"),
            *("--log-queries", f"--log-facility={self.folder}/queries", *records),
            "--txt-record=a.test,some text",
        )
        self.await_port(RESOLVER, 53)

    def start_proxy(self):
        """Only it knows far.test."""
        settings = f"Listen {PROXY}\nPort 3128\nTimeout 30\nBasicAuth corp pass.word\n"
        (self.folder / "proxy.conf").write_text(settings + "LogLevel Connect\n")
        script = "\n".join(
            [
                *self.resolver_setup(self.folder, f"{B} far.test\n"),
                f"exec stdbuf -oL tinyproxy -d -c {self.folder}/proxy.conf",
            ]
        )
        with open(self.folder / "proxy.log", "w") as log:
            self.start(*self.enter, "unshare", "-m", "sh", "-ec", script, stdout=log, stderr=log)
        self.await_port(PROXY, 3128)

    def resolver_setup(self, folder, hosts):
        return [
            cover("/etc/resolv.conf", f"nameserver {RESOLVER}\n", folder),
            cover("/etc/hosts", "127.0.0.1 localhost\n" + hosts, folder),
        ]

    def admit(self, cloche):
        cloche.setup[:0] = self.resolver_setup(cloche.folder, f"{B} vpn.corp\n")
        cloche.env["SSL_CERT_FILE"] = str(self.certificate.certificate)
        self.web.requests.clear()
        self.socks_asked.clear()
        return cloche

    def log(self, name):
        return (self.folder / name).read_text()

    def trusted(self):
        """Flags that have curl trust the stand-ins' own certificate."""
        return ["-v", f"{self.certificate.certificate}:/ca.crt:ro", "-e", "CURL_CA_BUNDLE=/ca.crt"]
