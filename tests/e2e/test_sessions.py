"""A computer's sessions: their shells, files, tokens and control, and what keeps them apart."""

import itertools
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from computers import Computer, online_server
from harness import processes, until
from stand_in_site import REPORT
from websockets.sync.client import connect

names = (f"s{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def server(shared, programs, internet):
    with online_server(shared, programs, internet) as server:
        yield server


@pytest.fixture(scope="module")
def computer(server):
    return Computer(server)


@pytest.fixture
def make(computer):
    made = []

    def make(**more):
        made.append(computer.session(next(names), **more))
        return made[-1]

    yield make
    for each in made:
        each.send("DELETE").close()


@pytest.fixture
def session(make):
    return make()


def resisters():
    return [argv for argv in processes().values() if argv[-1:] == ["resister"]]


def test_a_session_is_described_and_removed_whole(computer, make):
    session = make(label="Shopping")
    before = session.get()
    assert (before["label"], before["blind"], "token" in before) == ("Shopping", False, False)
    assert computer.send("POST", "/sessions", {"name": session.name}).status == 409
    session.do("focus")
    bystander = make(blind=True)
    survivor = bystander.sh("setsid sleep 600 >/dev/null 2>&1 & echo $!")
    session.sh("echo x >file")
    killer = "(sleep 0.2; while :; do kill -9 -1; done) >/dev/null 2>&1 &"
    session.do("exec", argv=["setsid", "sh", "-c", killer, "resister"])
    until(lambda: resisters())
    assert session.ok("PATCH", "", {"label": "Done"})["last_active_at"] > before["last_active_at"]
    assert [each["label"] for each in computer.items("sessions")] == ["Done", None]
    session.ok("DELETE")
    assert session.send("GET").problem == (404, "session_not_found")
    again = computer.session(session.name)
    assert again.sh("ls -A") == ""
    until(lambda: not resisters())
    bystander.sh(f"kill {survivor}")
    assert session.held_by(session.token).send("GET").status == 401


def test_a_shell_keeps_its_state_until_the_terminal_is_recreated(make):
    session = make(blind=True)
    assert session.send("POST", "/observe").problem == (409, "session_blind")
    session.sh("mkdir sub; cd sub; export COLOUR=red")
    assert session.sh("echo ${PWD##*/} $COLOUR") == "sub red"
    epoch = session.get()["epoch"]
    assert session.do("terminal/recreate")["epoch"] == epoch + 1
    assert session.sh("echo * $COLOUR") == "sub"
    assert session.send("POST", "/exec", {"script": "id", "user": "root"}).status == 400
    assert session.do("exec", argv=["cat"], stdin="fed")["stdout"] == "fed"


def test_a_terminal_is_a_websocket(server, session):
    url = f"ws://127.0.0.1:{server.port}/api/v1{session.path}/exec"
    with connect(url, additional_headers={"Authorization": f"Bearer {session.token}"}) as terminal:
        assert json.loads(terminal.recv())["type"] == "command"
        terminal.send(json.dumps({"type": "resize", "rows": 31, "columns": 99}))
        terminal.send(b"stty size; exit 3\n")
        messages = list(terminal)
    assert b"31 99" in b"".join(each for each in messages if isinstance(each, bytes))
    assert json.loads(messages[-1])["result"]["exit_code"] == 3


def test_a_viewer_that_pings_and_does_not_read_is_not_read_either(server, session):
    token = session.do("desktop")["token"]
    with socket.create_connection(("127.0.0.1", server.port)) as line:
        line.sendall(
            f"GET /api/v1{session.path}/screen HTTP/1.1\r\nHost: here\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
        )
        assert line.recv(12) == b"HTTP/1.1 101"
        line.settimeout(1)
        pings = (b"\x89\xfd" + bytes(4 + 125)) * 8000
        with pytest.raises(TimeoutError):
            list(map(line.sendall, [pings] * 100))


def test_files_never_show_or_leave_the_folder(session):
    seen = [session.ok("PUT", "/files", b"0123456789", path="a/b.txt")]
    session.sh('ln -s /etc/passwd out; ln -s "$PWD/a" in; ln -s .. up')
    assert (
        session.send("GET", "/files", None, {"Range": "bytes=2-4"}, path="in/b.txt").body == b"234"
    )
    seen += [session.do("files/mkdir", path="c"), session.do("files/move", path="a/b.txt", to="c")]
    listed = session.items("files/list", recursive="true")
    assert sorted(each["path"] for each in listed) == ["a", "c", "c/b.txt", "in", "out", "up"]
    seen += [listed, session.get("/files/stat", path="."), session.get("/files/stat", path="in")]
    for path in ("../x", "/etc/passwd", "out", "up/x", "c/../../x", "missing", "c/b.txt/x"):
        reply = session.send("GET", "/files", path=path)
        assert reply.status in (400, 404, 409), path
        seen.append(reply.json)
    for reply in (
        session.send("PUT", "/files", b"x", path="up/x"),
        session.send("POST", "/files/move", {"path": "c", "to": "../c"}),
        session.send("DELETE", "/files", path=".", recursive="true"),
    ):
        assert reply.status in (400, 403, 409)
        seen.append(reply.json)
    assert "/computer/" not in json.dumps(seen)
    session.ok("DELETE", "/files", path="c", recursive="true")


def test_artifacts_attachments_and_downloads(make, internet):
    session, other = make(), make()
    assert session.items("artifacts") == []
    session.ok("PUT", "/artifacts/cv.txt", b"my life")
    session.sh("echo 1 >artifacts/made.txt")
    listed = session.items("artifacts")
    assert sorted((each["name"], each["size_bytes"]) for each in listed) == [
        ("cv.txt", 7),
        ("made.txt", 2),
    ]
    assert session.send("GET", "/artifacts/cv.txt", None, {"Range": "bytes=3-"}).body == b"life"
    assert session.send("PUT", "/artifacts/..%2Fx", b"x").status == 400

    session.go("/form")
    paper = session.ref('button "Paper"')
    session.sh("ln -s /computer/browser/pilot.sock link")
    for path in ("link", "/etc/passwd", "../x"):
        reply = session.send("POST", "/act", {"action": "attach", "ref": paper, "paths": [path]})
        assert reply.status == 400
    session.sh("truncate -s 1T huge")
    assert session.send("POST", "/act", {"action": "attach", "paths": ["huge"]}).status == 413
    session.act("attach", ref=paper, paths=["artifacts/cv.txt"])
    session.act("click", 'button "Send"')
    assert internet.site.orders[-1]["paper"] == b"my life"

    session.go("/links")
    for path in ("downloads/report.csv", "downloads/report (2).csv"):
        session.act("click", 'link "Report"')
        until(lambda path=path: path in [each["path"] for each in session.items("downloads")])
        assert session.send("GET", "/files", path=path).body == REPORT
    assert other.items("downloads") == other.items("files/list") == []


def test_no_shell_reaches_the_browser_or_another_session(server, computer, make):
    one, two = make(), make()
    folder = two.sh("echo secret >note; echo $PWD")
    assert len({one.sh("id -u"), two.sh("id -u"), "900", "0"}) == 4
    found = one.sh(f"""
        for path in {folder}/note {two.sh("echo $TMPDIR")} /computer/browser /computer/shells; do
            ls $path && echo $path
        done 2>/dev/null
        cat /proc/[0-9]*/status 2>/dev/null | grep ^Uid | grep -v $(id -u)
        touch /computer/sessions/x /computer/x /.cloche/pilot /etc/chromium/policies/managed/x \\
            2>&1 | grep -vc 'denied\\|Read-only' || :
        awk '$4 == "0A" && $8 == 900' /proc/net/tcp /proc/net/tcp6
        awk '$4 == "00010000" && $8 ~ /^@/' /proc/net/unix""")
    assert found == "0"

    box = f"/sandboxes/{computer.runtime}"
    assert (
        server.ok("DELETE", "/sandboxes", **{"labels[cloche.computer]": computer.id})["items"] == []
    )
    assert server.ok("GET", box)["spec"]["security"] == "restricted"
    for method, path, body in (
        ("POST", "/exec", {"script": "id"}),
        ("GET", "/files/list?path=/", None),
        ("POST", "/url", {"port": 80}),
        ("POST", "/snapshots", {"name": "stolen"}),
        ("POST", "/fork", {}),
        ("POST", "/kill", {}),
        ("DELETE", "", None),
    ):
        assert server.send(method, box + path, body).problem == (403, "forbidden"), path


def test_each_token_reaches_only_its_own(server, computer, make):
    session, other = make(), make()
    stranger = Computer(server, start=False)
    manager = computer.held_by(computer.do("tokens")["token"])
    assert len(manager.items("sessions")) == 2
    assert manager.send("POST", "/tokens").status == 403
    assert stranger.held_by(manager.caller.key).send("GET").status == 404

    agent = session.held_by(session.token)
    assert agent.sh("echo hello") == "hello"
    assert other.held_by(session.token).send("GET").problem == (404, "session_not_found")
    for method, path in (("DELETE", ""), ("POST", "/desktop"), ("GET", "/screen")):
        assert agent.send(method, path).status == 403
    assert agent.do("control/request", reason="Sign in")["desktop"] is None

    link = session.do("desktop")
    assert link["url"] == f"{server.url}/dashboard/handoff#{link['token']}"
    left = datetime.fromisoformat(link["expires_at"]) - datetime.now(UTC)
    assert 100 < left.total_seconds() <= 120
    viewer = session.held_by(link["token"])
    assert viewer.caller.ok("GET", "/desktop")["expires_at"] > link["expires_at"]
    assert viewer.get("/screen")["control"]["request"]["reason"] == "Sign in"
    assert other.held_by(link["token"]).send("GET", "/screen").status == 404
    for path in ("/observe", "/exec", "/control/take", "/control/return"):
        assert viewer.send("POST", path, {}).status == 403

    unused = session.do("desktop")["token"]
    server.cloche.sql(
        "UPDATE notes SET expires_ms = 1 WHERE kind = 'pass' AND value->>'kind' = 'desktop'"
    )
    assert session.held_by(unused).send("GET", "/screen").status == 401

    for holder in (manager, agent):
        for path in ("/sandboxes", "/computers", "/metrics"):
            assert holder.caller.send("GET", path).status == 403
        key = holder.caller.key
        assert holder.caller.send("GET", "//v2/sandboxes", None, {"X-API-Key": key}).status == 401
    for token in (manager.caller.key, session.token, link["token"]):
        assert token not in server.log.read_text()
        assert token.encode() not in (server.cloche.home / "cloche.db").read_bytes()
    stranger.ok("DELETE")


def test_control_changes_hands_and_is_recorded(server, computer, make):
    session, other = make(), make()
    agent = session.held_by(session.token)
    stream = server.follow("GET", f"{computer.path}/handoffs", session=session.name)
    events = stream.events()
    assert next(events)[0] == "ready"
    asked = session.do("control/request", reason="Sign in")
    person = session.held_by(asked["desktop"]["token"])
    rival = session.held_by(session.do("desktop", control=True)["token"])
    assert person.send("POST", "/screen", {"action": "reload"}).problem == (409, "not_in_control")
    assert person.send("POST", "/control/take").status == 428
    assert person.send("POST", "/control/take", None, {"If-Match": '"1"'}).status == 412
    tag = person.send("GET", "/control").headers["ETag"]
    taken = person.ok("POST", "/control/take", None, {"If-Match": tag})
    assert (taken["holder"], person.get("/screen")["yours"]) == ("person", True)

    for path, body in (("/observe", {}), ("/act", {"action": "key", "keys": "a"}), ("/tabs", {})):
        assert agent.send("POST", path, body).problem == (409, "person_in_control")
    assert agent.send("GET", "/downloads").problem == (409, "person_in_control")
    assert other.tree() is not None
    for body, status in (({"if_version": taken["version"]}, 409), ({"force": True}, 403)):
        assert rival.send("POST", "/control/take", body).status == status
    assert rival.send("POST", "/control/return").status == 409
    person.do("screen", action="navigate", url="http://login.test/login")

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(agent.get, "/control", until_agent="true")
        person.do("control/return", note="All yours")
        assert waiting.result()["holder"] == "agent"
    assert agent.do("observe")["url"] == "http://login.test/login"
    session.do("control/take", force=True)
    session.do("control/return")

    expected = ["requested", "taken", "returned", "forced", "returned"]
    heard = [data for _, _, data in itertools.islice(events, len(expected))]
    stream.close()
    assert [each["event"] for each in heard] == expected
    assert heard[2]["reason"] == "All yours"
    assert computer.items("handoffs", session=session.name) == heard
    resumed = server.follow("GET", f"{computer.path}/handoffs", last=heard[3]["cursor"])
    assert [data for _, _, data in itertools.islice(resumed.events(), 2)][1] == heard[4]
    resumed.close()
