"""What a sandbox may reach, against stand-in hosts."""

import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest
from harness import until
from internet import (
    CARRIER,
    CLOSED_PORT,
    HOST,
    HOST6,
    PRIVATE,
    PRIVATE6,
    PROXY,
    SIX,
    A,
    B,
    Echo,
    EchoServer,
    ip,
)

HOST_NAME = "host.cloche.internal"
# tcp() and udp() say whether a word comes back. A refusal that does not come at once is an error.
PRELUDE = """
import socket, sys
def talk(kind, host, port, data=b"word"):
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
        with socket.socket(family, kind) as link:
            link.settimeout(20)
            link.connect(address)
            link.send(data)
            return link.recv(1 << 16)
    except TimeoutError:
        raise
    except OSError:
        return b""
def tcp(host, port=7):
    return talk(socket.SOCK_STREAM, host, port) == b"word"
def udp(host, port=7):
    return talk(socket.SOCK_DGRAM, host, port) == b"word"
"""


def reached(cloche, hosts, *flags, how="tcp", port=7):
    script = PRELUDE + f"print(*(host for host in {hosts!r} if {how}(host, {port})))"
    return cloche.python(script, *flags).split()


def notes(result, kind="network_denied"):
    return " | ".join(note["message"] for note in result["notes"] if note["kind"] == kind)


def curl(cloche, url, *flags, options=()):
    return cloche.json("run", *flags, "host", "curl", "-sS", "-m20", *options, url)


@pytest.fixture
def host_echo(internet):
    """An echo on port 7 of all the host's addresses."""
    with EchoServer(("::", 7), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield
        server.shutdown()


PUBLIC = [A, SIX, f"::ffff:{A}", "a.test", "six.test", "vpn.corp"]
INNER = [PRIVATE, CARRIER, PRIVATE6, f"::ffff:{PRIVATE}", "inner.test"]
OWN = [HOST, HOST6, HOST_NAME, "rebound.test"]
NEVER = ["169.254.7.7", "224.0.0.7", "255.255.255.255", "240.0.0.7", "127.0.0.1", "0.0.0.0", "::"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], PUBLIC),
        (["--net", "none"], []),
        (["--net", "non-local"], PUBLIC + INNER),
        (["--net", "all"], PUBLIC + INNER + OWN),
    ],
    ids=["public", "none", "non-local", "all"],
)
def test_each_mode_reaches_its_classes(anyone_online, host_echo, flags, expected):
    assert reached(anyone_online, PUBLIC + INNER + OWN + NEVER, *flags) == expected


def test_other_spellings_of_modes(cloche):
    for mode, spellings in {
        "none": "disable disabled airgapped deny-all",
        "public": "default public_only",
        "non-local": "nonlocal non_local",
        "all": "allow_all allow-all",
    }.items():
        for spelling in spellings.split():
            made = cloche.json("inspect", cloche.create("--net", spelling))
            assert made["spec"]["network"]["mode"] == mode


def test_udp_follows_the_same_policy(anyone_online):
    hosts = [A, SIX, "a.test", PRIVATE]
    assert reached(anyone_online, hosts, how="udp") == hosts[:3]
    assert reached(anyone_online, hosts, "--allow", f"{PRIVATE}:7", how="udp") == [PRIVATE]


@pytest.mark.parametrize("host", [A, SIX])
def test_datagrams_of_any_size_come_back_whole(online, host):
    script = f"""
for size in 0, 1, 1473, 9000, 60000:
    data = bytes(range(251)) * 240
    assert talk(socket.SOCK_DGRAM, {host!r}, 7, data[:size]) == data[:size], size
"""
    online.python(PRELUDE + script)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--allow yes.test", ["yes.test"]),
        ("--allow YES.test.", ["yes.test"]),
        ("--allow *.yes.test", ["x.yes.test"]),
        ("--allow yes.test:7 --allow no.test:8", ["yes.test"]),
        ("--allow yes.test,no.test", ["yes.test", "no.test"]),
        (f"--allow {B}", [B]),
        ("--allow 198.51.100.0/24 --deny 198.51.100.16/28", [A]),
        (f"--allow [{SIX}]:7", [SIX]),
        ("--allow 2001:db8::/32", [SIX]),
        ("--allow *.test --deny no.test", ["yes.test", "x.yes.test"]),
        ("--deny no.test:7 --deny *.yes.test", [A, B, SIX, "yes.test"]),
        (f"--deny {A}", [B, SIX, "no.test"]),
        ("--deny ::/0", [A, B, "yes.test", "x.yes.test", "no.test"]),
        ("--allow inner.test", []),
        ("--allow 0.0.0.0/0", [A, B, SIX, "yes.test", "x.yes.test", "no.test"]),
        (f"--allow inner.test --allow {PRIVATE}", [PRIVATE, "inner.test"]),
        ("--net non-local --allow inner.test", ["inner.test"]),
        ("--net none --allow yes.test", ["yes.test"]),
    ],
)
def test_rules(online, flags, expected):
    hosts = [A, B, SIX, PRIVATE, "yes.test", "x.yes.test", "no.test", "inner.test"]
    assert reached(online, hosts, *flags.split()) == expected


def test_a_denied_name_is_never_asked_for_and_the_note_names_the_flag(anyone_online, internet):
    before = internet.log("queries")
    script = """
import socket
socket.getaddrinfo("yes.test", 80)
try:
    socket.getaddrinfo("no.test", 80)
except socket.gaierror as error:
    print(error.errno == socket.EAI_NONAME)
"""
    result = anyone_online.json("run", "--allow", "yes.test", "host", "python3", "-c", script)
    assert result["stdout"] == "True\n"
    assert "--allow no.test" in notes(result)
    asked = internet.log("queries").removeprefix(before)
    assert "yes.test" in asked
    assert "no.test" not in asked


def test_no_other_resolver_can_be_asked(online, internet):
    before = internet.log("queries")
    script = r"""
query = b"id\1\0\0\1\0\0\0\0\0\0\2no\4test\0\0\1\0\1"
print(talk(socket.SOCK_DGRAM, "198.51.100.53", 53, query)[3] & 15)
with socket.create_connection(("198.51.100.53", 53)) as link:
    link.send(bytes([0, len(query)]) + query)
    print(link.makefile("rb").read(6)[5] & 15)
"""
    assert online.python(PRELUDE + script, "--deny", "no.test").split() == ["3", "3"]
    assert internet.log("queries") == before


def test_other_kinds_of_record_are_looked_up(online):
    script = r"""
query = b"id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\20\0\1"
print(talk(socket.SOCK_DGRAM, "127.0.0.11", 53, query))
"""
    assert "some text" in online.python(PRELUDE + script)


def test_only_the_addresses_in_reach_are_given(online):
    assert online.sh("getent ahostsv4 mixed.test | cut -d' ' -f1 | uniq") == A


@pytest.mark.parametrize(
    ("url", "flags", "advice"),
    [
        ("http://no.test", ["--net", "none"], "--allow no.test"),
        ("http://no.test", ["--deny", "*.test"], "--deny *.test"),
        ("http://inner.test", [], f"--net non-local, or --allow {PRIVATE}"),
        (f"http://{PRIVATE}", [], f"--net non-local, or --allow {PRIVATE}"),
        (f"http://{HOST_NAME}", [], f"--net all, or --allow {HOST_NAME}"),
        (f"http://{B}", ["--allow", "yes.test"], f"--allow {B}"),
        ("http://yes.test:8080", ["--allow", "yes.test:80"], "--allow yes.test:8080"),
    ],
)
def test_a_denial_says_what_would_allow_it(online, internet, url, flags, advice):
    result = curl(online, url, *flags)
    assert result["exit_code"] in (6, 7, 55, 56)
    assert url.removeprefix("http://") in notes(result)
    assert advice in notes(result)
    assert internet.web.requests == []


def test_the_note_is_printed_and_is_only_for_the_command_that_was_running(online):
    box = online.create("--allow", "yes.test")
    assert b"cloche: network denied: no.test" in online("exec", box, "curl", "no.test").stderr
    assert online.json("exec", box, "curl", "-s", "yes.test")["notes"] == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_name_that_disagrees_is_refused(online, internet, scheme):
    """a.test is at the address of yes.test."""
    flags = ["--allow", "yes.test", *internet.trusted()]
    assert curl(online, f"{scheme}://yes.test", *flags)["stdout"] == "hello"
    result = curl(online, f"{scheme}://a.test", *flags, options=["--connect-to", "::yes.test:"])
    assert "a.test" in notes(result)
    assert len(internet.web.requests) == 1


def test_claiming_an_allowed_name_opens_no_other_address(online, internet):
    script = f"curl -s yes.test; curl -s --connect-to ::{B}: yes.test || echo ' refused'"
    assert online.sh(script, "--allow", "yes.test") == "hello refused"
    assert len(internet.web.requests) == 1


def test_every_request_of_a_connection_is_checked(online, internet):
    script = """
import http.client
link = http.client.HTTPConnection("yes.test")
for host in "yes.test", "a.test":
    link.request("GET", "/", headers={"Host": host})
    print(link.getresponse().read())
"""
    result = online.json("run", "--allow", "yes.test", "host", "python3", "-c", script)
    assert result["stdout"] == "b'hello'\n"
    assert "a.test" in notes(result)
    assert len(internet.web.requests) == 1


def test_a_denied_name_is_refused_at_its_address_too(online, internet):
    options = ["--connect-to", f"::{B}:"]
    assert "--deny no.test" in notes(curl(online, "no.test", "--deny", "no.test", options=options))
    assert internet.web.requests == []


def test_quic_cannot_hide_a_name(online):
    assert reached(online, ["a.test"], how="udp", port=443) == ["a.test"]
    assert reached(online, ["a.test"], "--allow", "a.test", how="udp", port=443) == []


def test_a_server_may_speak_first_and_a_client_may_half_close(online):
    script = """
import socket
with socket.create_connection(("a.test", 25)) as link:
    print(link.recv(99))
    link.sendall(b"QUIT")
    link.shutdown(socket.SHUT_WR)
    print(link.makefile("rb").read())
"""
    assert online.python(script, "--allow", "a.test").split("\n") == [
        r"b'220 hello\r\n'",
        "b'QUIT'",
    ]


def test_a_long_stream_arrives_whole_both_ways(anyone_online):
    script = """
import os, socket, threading
data = os.urandom(40 << 20)
with socket.create_connection(("a.test", 7)) as link:
    threading.Thread(target=link.sendall, args=[data]).start()
    print(link.makefile("rb").read(len(data)) == data)
"""
    assert anyone_online.python(script) == "True"


def test_a_closed_port_is_a_reset_and_no_denial(online):
    result = curl(online, f"a.test:{CLOSED_PORT}")
    assert result["exit_code"] in (7, 55, 56)
    assert result["notes"] == []
    assert reached(online, ["a.test"], how="udp", port=CLOSED_PORT) == []


def test_other_addresses_do_not_lead_to_its_own_listeners(online):
    script = """
own = socket.create_server(("0.0.0.0", 9))
print(tcp("198.51.100.10", 9), tcp("10.9.0.5", 9))
own.setblocking(False)
own.accept()
"""
    result = online.json("run", "host", "python3", "-c", PRELUDE + script)
    assert result["stdout"] == "False False\n"
    assert "BlockingIOError" in result["stderr"]


HOLD = """
import socket, sys
links = [socket.create_connection((host, 7)) for host in ("yes.test", "no.test")]
flow = socket.socket(type=socket.SOCK_DGRAM)
flow.connect(("yes.test", 7))
def works(link):
    try:
        link.send(b"x")
        return link.recv(1) == b"x"
    except OSError:
        return False
for _ in sys.stdin:
    print(*map(works, [*links, flow]), flush=True)
"""


def test_update_cuts_what_is_no_longer_allowed(anyone_online):
    box = anyone_online.create()
    argv = ["exec", "-i", box, "python3", "-c", HOLD]
    with anyone_online.spawn(*argv, stdin=subprocess.PIPE, bufsize=0) as holder:

        def working():
            holder.stdin.write(b"\n")
            return holder.stdout.readline().decode().strip()

        assert working() == "True True True"
        anyone_online.out("update", "--deny", "no.test", box)
        assert working() == "True False True"
        anyone_online.out("update", "--net", "none", box)
        assert working() == "False False False"
    assert f'cut tcp no.test:7 address={B} rule="deny no.test"' in anyone_online.network_log(box)


@pytest.mark.parametrize("flags", [["--deny", "a.test"], ["--allow", "yes.test"]])
def test_update_tells_names_at_one_address_apart(online, internet, flags):
    script = """
import http.client, ssl, sys
trust = ssl.create_default_context(cafile="/ca.crt")
links = [http.client.HTTPSConnection(host, context=trust) for host in ("a.test", "yes.test")]
for _ in sys.stdin:
    for link in links:
        try:
            link.request("GET", "/")
            print(link.getresponse().read().decode(), flush=True)
        except OSError:
            print("cut", flush=True)
"""
    box = online.create(*internet.trusted())
    argv = ["exec", "-i", box, "python3", "-c", script]
    with online.spawn(*argv, stdin=subprocess.PIPE, bufsize=0) as holder:
        holder.stdin.write(b"\n")
        assert holder.stdout.readline() == holder.stdout.readline() == b"hello\n"
        online.out("update", *flags, box)
        assert holder.communicate(b"\n")[0] == b"cut\nhello\n"


def test_update_opens_a_closed_sandbox_and_lasts_across_a_restart(anyone_online):
    box = anyone_online.create("--net", "none")
    fetch = "for host in yes.test no.test; do curl -s $host || printf -; done"
    assert anyone_online.inside(box, fetch) == "--"
    anyone_online.out("update", "--allow", "yes.test", box)
    assert anyone_online.inside(box, fetch) == "hello-"
    anyone_online.out("stop", box)
    anyone_online.out("update", "--allow", "no.test", box)
    anyone_online.out("start", box)
    assert anyone_online.inside(box, fetch) == "-hello"
    anyone_online.out("update", "--net", "public", box)
    assert anyone_online.inside(box, fetch) == "hellohello"


def test_the_log_and_the_metrics_count_the_bytes(online):
    box = online.create("--allow", "yes.test")
    script = PRELUDE + f"tcp('yes.test'), udp('yes.test'), tcp('no.test'), tcp('{B}')"
    online.out("exec", box, "python3", "-c", script)
    metrics = online.json("metrics", box)
    assert (metrics["gateway_sent_bytes"], metrics["gateway_received_bytes"]) == (8, 8)
    online.out("stop", box)
    log = online.network_log(box)
    for line in (
        f'allowed dns yes.test rule="allow yes.test" type=A answer={A}',
        f'allowed tcp yes.test:7 address={A} rule="allow yes.test" sent=4 received=4',
        f'ended udp yes.test:7 address={A} rule="allow yes.test" sent=4 received=4',
        'denied dns no.test rule="default deny" type=A',
        f'denied tcp {B}:7 rule="default deny" sent=0 received=0',
    ):
        assert line in log


@pytest.mark.counts_threads
def test_there_is_no_gateway_before_the_first_packet_and_it_has_no_privileges(anyone_online):
    box = anyone_online.create()
    anyone_online.inside(box, "true")
    assert anyone_online.gateways() == []
    anyone_online.inside(box, "curl -s a.test")
    (gateway,) = anyone_online.gateways()
    for task in Path(f"/proc/{gateway}/task").iterdir():
        status = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split()
        assert int(status["CapPrm"], 16) == int(status["CapEff"], 16) == 0
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")


def test_a_gateway_that_dies_is_replaced_under_the_same_policy(online):
    box = online.create("--allow", "yes.test")
    online.inside(box, "curl -s yes.test")
    os.kill(online.gateways()[0], signal.SIGKILL)
    until(lambda: "gateway has ended" in online.out("logs", "--source", "system", box))
    assert online.inside(box, f"curl -s yes.test; ! curl -s {B}") == "hello"


def test_the_host_gets_no_link_route_or_socket(online):
    def state():
        return [subprocess.check_output(f"ip {what}".split()) for what in ("-br l", "-4 r", "ru")]

    before = state()
    online.inside(online.create(), "curl -s a.test")
    assert state() == before
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", 1)) != 0


def test_without_a_route_for_ipv6_the_sandbox_has_none(online):
    script = "ip -6 -o addr show scope global; getent ahostsv6 six.test || true"
    assert SIX in online.sh(script)
    ip("route del ::/0")
    try:
        assert online.sh(script) == ""
    finally:
        ip("route add ::/0 via 2001:db8:1::2")


@pytest.mark.parametrize(
    "garbage",
    [
        r'b"\26\3\1\0\5\1\0\0\1x"',
        r'b"\26\3\1\0\0" * 9',
        r'b"GET / HTTP/1.1\r\nHost: yes.test\r\nHost: a.test\r\n\r\n"',
        r'b"GET / HTTP/1.1\r\nHost : a.test\r\n\r\n"',
        r'b"GET / HTTP/1.1\r\nX: y\r\n Host: a.test\nHost: a.test\n\n"',
        r'b"G3T / HTTP/1.1\r\nHost: a.test\r\n\r\n"',
        r'b"GET http://a.test/ HTTP/1.1\r\nHost: yes.test\r\n\r\n"',
        r'b"GET / HTTP/1.1\r\nHost: yes.test\r\nX: " + b"x" * 200000 + b"\r\n\r\n"',
    ],
)
def test_malformed_input_closes_that_connection_only(online, internet, garbage):
    script = f"""
kept = socket.create_connection(("yes.test", 7))
assert talk(socket.SOCK_STREAM, "yes.test", 80, {garbage})[:12] != b"HTTP/1.1 200"
assert talk(socket.SOCK_STREAM, "127.0.0.11", 53, b"\\0\\3bad") == b""
socket.socket(type=socket.SOCK_DGRAM).sendto(b"\\300\\14" * 9, ("127.0.0.11", 53))
kept.send(b"\\0")
print(kept.recv(1), tcp("yes.test"))
"""
    assert online.python(PRELUDE + script, "--allow", "yes.test") == r"b'\x00' True"
    assert internet.web.requests == []


def test_a_head_that_ends_with_the_stream_is_refused(online, internet):
    script = r"""
import socket
with socket.create_connection(("yes.test", 80)) as link:
    link.send(b"GET / HTTP/1.1\r\nHost: a.test\r\n")
    link.shutdown(socket.SHUT_WR)
    link.recv(1)
"""
    assert "malformed" in notes(
        online.json("run", "--allow", "yes.test", "host", "python3", "-c", script)
    )
    assert internet.web.requests == []


def test_without_a_rule_about_a_name_anything_passes(online):
    script = r"""
for data in b"\26", b"\26\3\1\0\0", b"LIST / HTTP/1.1\r\n\r\n":
    assert talk(socket.SOCK_STREAM, "a.test", 7, data) == data
"""
    online.python(PRELUDE + script)


def test_connections_have_a_limit(online):
    script = f"""
import resource, socket
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
links = []
try:
    while len(links) < 2100:
        link = socket.create_connection(("{A}", 25))
        assert link.recv(99)
        links.append(link)
except ConnectionError:
    links[0].send(b"still")
    print(len(links), links[0].recv(9))
"""
    result = online.json("run", "host", "python3", "-c", script)
    assert result["stdout"] == "2048 b'still'\n"
    assert "2048 connections" in notes(result)


def proxy(password="pass%2Eword"):
    return ["--proxy", f"http://corp:{password}@{PROXY}:3128"]


@pytest.mark.parametrize(
    ("url", "asked"),
    [
        ("https://a.test/", "CONNECT a.test:443"),
        ("https://far.test/", "CONNECT far.test:443"),
        ("http://far.test/", "GET http://far.test:80/"),
        (f"http://{A}:8080/", f"GET http://{A}:8080/"),
    ],
)
def test_a_proxy_carries_the_traffic_and_knows_more_names(online, internet, url, asked):
    assert curl(online, url, *proxy(), *internet.trusted())["stdout"] == "hello"
    assert asked in internet.log("proxy.log")


def test_the_policy_holds_through_a_proxy(online, internet):
    hosts = ["yes.test", "far.test", PRIVATE, PROXY, "inner.test"]
    assert reached(online, hosts, *proxy()) == ["yes.test", "far.test"]
    assert reached(online, hosts, *proxy(), "--allow", "far.test") == ["far.test"]


def test_port_0_is_no_way_around_the_policy(online, internet):
    request = f"GET / HTTP/1.1\r\nHost: {PRIVATE}\r\n\r\n".encode()
    script = f"print(talk(socket.SOCK_STREAM, {A!r}, 0, {request!r}))"
    assert online.python(PRELUDE + script, *proxy()) == "b''"
    assert internet.web.requests == []


def test_the_proxys_password_goes_no_further(online, internet):
    script = r"""
with socket.create_connection(("a.test", 80)) as link:
    link.send(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n" * 2)
    print(link.makefile().read())
"""
    said = online.python(PRELUDE + script, *proxy())
    assert (said.count("hello"), said.count("Connection: close")) == (1, 1)
    assert online.sh("curl -sS a.test a.test; ! curl -sX TRACE a.test", *proxy()) == "hellohello"
    assert not any("Proxy-Authorization" in each.headers for each in internet.web.requests)


def test_the_operator_can_set_a_proxy_and_its_exceptions(online, internet):
    online.env.update(CLOCHE_PROXY=proxy()[1], CLOCHE_NO_PROXY="localhost, .yes.test")
    box = online.create()
    assert online.inside(box, "curl -s far.test x.yes.test") == "hellohello"
    assert "x.yes.test" not in internet.log("proxy.log")
    assert "word" not in online.out("inspect", box) + online.inside(box, "env")


def test_trouble_with_the_proxy_is_explained(online):
    assert "credentials" in notes(curl(online, "https://a.test", *proxy("wrong")))
    assert "cannot be reached" in notes(curl(online, "a.test", "--proxy", f"{PROXY}:9"))
