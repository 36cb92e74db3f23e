"""A computer's lifetime, and what the operator allows of it."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from computers import Computer, online_server
from harness import children_of, processes, until
from internet import PROXY, SOCKS
from servers import Server
from stand_in_site import PASSWORD


@pytest.fixture(scope="module")
def server(shared, programs, internet):
    with online_server(shared, programs, internet) as server:
        yield server


@pytest.fixture
def make(server):
    made = []

    def make(caller=server, **spec):
        made.append(Computer(caller, **spec))
        return made[-1]

    yield make
    for each in made:
        each.send("DELETE", if_version=each.send("GET").json.get("version", 1)).close()


def pilot_of(server, computer):
    family, lines = children_of(server.cloche.keepers()[computer.runtime]), processes()
    for pid in family:
        family += children_of(pid)
    (pid,) = [pid for pid in family if lines.get(pid, [])[:2] == ["/.cloche/pilot", "serve"]]
    return pid


@contextlib.contextmanager
def stalled(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def seconds_until(time):
    return (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()


def test_registering_starts_nothing(server, make):
    computer = make(name="desk", start=False, labels={"team": "a"}, width=800)
    shown = server.ok("GET", "/computers/desk")
    assert (shown["id"], shown["state"], shown["width"]) == (computer.id, "stopped", 800)
    assert shown["runtime"] is shown["saved"] is shown["stops_at"] is None
    assert server.ok("GET", "/sandboxes")["items"] == []
    assert server.ok("GET", "/computers", **{"labels[team]": "a"})["items"] == [shown]
    assert server.ok("GET", "/computers", **{"labels[team]": "b"})["items"] == []
    assert server.send("POST", "/computers", {"name": "desk", "start": False}).status == 409
    assert server.send("POST", "/computers", {"name": "policy"}).status == 400
    assert computer.send("POST", "/sessions", {"name": "a"}).problem == (
        409,
        "computer_not_running",
    )
    assert server.owner("eve").send("GET", computer.path).problem == (404, "computer_not_found")
    assert computer.send("PATCH", "", {"labels": {}}, {"If-Match": '"99"'}).status == 412
    reply = computer.send("PATCH", "", {"labels": {}}, {"If-Match": f'"{shown["version"]}"'})
    assert reply.headers["ETag"] == f'"{reply.json["version"]}"' != f'"{shown["version"]}"'


def test_sign_ins_follow_stop_kill_checkpoint_and_delete(server, make):
    computer = make()
    first = computer.get()["runtime"]
    assert first["revision"] == 1
    assert "Chrome" in first["browser"]
    session = computer.session()
    session.sign_in()
    session.sh("echo kept >note; echo lost >/tmp/note")
    epoch = session.get()["epoch"]

    assert computer.do("kill")["saved"] is None
    second = computer.do("start")["runtime"]
    assert (second["revision"], second["id"] != first["id"]) == (2, True)
    assert not session.is_signed_in()
    assert session.get()["epoch"] > epoch
    assert session.sh("cat note; test ! -e /tmp/note") == "kept"

    session.sign_in()
    stopped = computer.do("stop")
    assert (stopped["state"], stopped["runtime"], stopped["saved"]["cookies"]) == (
        "stopped",
        None,
        1,
    )
    assert server.ok("GET", "/sandboxes")["items"] == []
    assert computer.do("stop") == stopped
    saved = server.cloche.home / "sign-ins" / f"{computer.id}.json"
    assert saved.parent.stat().st_mode & 0o77 == 0
    computer.do("start")
    assert session.is_signed_in()
    assert "Theme: dark" in session.tree()

    session.go("/echo?html=<script>localStorage.theme='pale'</script>")
    assert computer.do("checkpoint")["state"] == "running"
    session.go("/echo?html=<script>localStorage.theme='lost'</script>")
    computer.do("kill")
    computer.do("start")
    session.go("/account")
    assert "Theme: pale" in session.tree()

    assert computer.ok("DELETE")["state"] == "removed"
    assert not saved.exists()
    assert server.ok("GET", "/volumes")["items"] == server.ok("GET", "/sandboxes")["items"] == []
    assert session.held_by(session.token).send("GET").status == 401


def test_a_session_can_be_created_again_after_a_start_until_it_is_used(make):
    computer = make()
    seen, used = computer.session("seen", blind=True), computer.session("used", blind=True)
    computer.do("kill")
    computer.do("start")
    for session in (seen, used):
        session.get()
    used.sh("true")
    assert computer.send("POST", "/sessions", {"name": "used"}).status == 409
    computer.session("seen", blind=True)
    assert computer.send("POST", "/sessions", {"name": "seen"}).status == 409


def test_a_pause_keeps_everything_and_a_second_stop_joins_the_first(server, make):
    computer = make()
    session = computer.session()
    session.sign_in()
    session.go("/login")
    session.act("type", 'textbox "User"', text="half")
    assert computer.do("pause")["state"] == "paused"
    assert session.send("POST", "/observe").problem == (409, "computer_not_running")
    assert computer.do("resume")["state"] == "running"
    assert "half" in session.tree()

    with ThreadPoolExecutor() as threads:
        with stalled(pilot_of(server, computer)):
            version = computer.get()["version"]
            stops = [threads.submit(computer.do, "stop", if_version=version) for _ in range(2)]
            until(lambda: computer.get()["state"] == "saving")
            until(lambda: "requests_in_flight 3" in server.send("GET", "/metrics").body.decode())
        first, second = (each.result() for each in stops)
    assert first == second
    assert (first["state"], first["saved"]["cookies"]) == ("stopped", 1)


def test_a_failed_save_discards_nothing_until_it_is_released(server, make):
    computer = make()
    session = computer.session()
    session.sign_in()
    obstacle = server.cloche.home / "sign-ins" / f"{computer.id}.json"
    obstacle.mkdir(parents=True)
    assert computer.send("POST", "/stop").problem == (409, "save_failed")
    failed = computer.get()
    assert (failed["state"], failed["retryable"]) == ("save_failed", True)
    assert "write the sign-ins" in failed["message"]
    for verb in ("release", "kill"):
        assert computer.send("POST", f"/{verb}").status == 428
    assert computer.send("DELETE").status == 428
    assert computer.send("POST", "/start").status == 409
    computer.do("resume")
    assert session.is_signed_in()

    assert computer.send("POST", "/stop").problem == (409, "save_failed")
    obstacle.rmdir()
    assert computer.do("stop")["saved"]["cookies"] == 1

    computer.do("start")
    kept = obstacle.rename(obstacle.with_name("aside"))
    obstacle.mkdir()
    assert computer.send("POST", "/stop").problem == (409, "save_failed")
    obstacle.rmdir()
    kept.rename(obstacle)
    assert (
        computer.send("POST", "/release", None, {"If-Match": str(failed["version"])}).status == 412
    )
    version = computer.get()["version"]
    released = computer.ok("POST", "/release", None, {"If-Match": f'"{version}"'})
    assert (released["state"], released["saved"]["revision"]) == ("stopped", 1)


def test_storage_that_does_not_fit_keeps_nothing_else_from_being_saved(make):
    computer = make()
    session = computer.session()
    session.sign_in()
    # Each of these takes six bytes as JSON.
    session.go("http://other.test/echo?html=<script>localStorage.a='\\x01'.repeat(3e6)</script>")
    saved = computer.do("checkpoint")["saved"]
    assert (saved["cookies"], saved["origins"], saved["skipped_origins"]) == (1, 1, 1)


def test_a_runtime_that_is_not_the_current_one_cannot_save(server, make):
    computer = make()
    computer.session().sign_in()
    server.cloche.sql(
        "UPDATE notes SET value = json_set(value, '$.runtime.credential', ?) WHERE key = ?",
        "0" * 64,
        computer.id,
    )
    assert "not the computer's current one" in computer.send("POST", "/checkpoint").json["detail"]
    assert computer.send("POST", "/stop").problem == (409, "save_failed")
    assert (computer.get()["retryable"], computer.get()["saved"]) == (False, None)


def test_a_stop_outlives_its_server_and_a_crash_is_told(server, make):
    computer = make()
    session = computer.session()
    session.sign_in()
    with ThreadPoolExecutor() as threads, stalled(pilot_of(server, computer)):
        threads.submit(computer.do, "stop")
        until(lambda: computer.get()["state"] == "saving")
        server.restart()
    until(lambda: computer.get()["state"] == "stopped")
    computer.do("start")
    assert session.is_signed_in()

    os.kill(pilot_of(server, computer), signal.SIGKILL)
    until(lambda: computer.get()["state"] == "stopped")
    assert computer.get()["reason"] == "crashed"
    assert server.ok("GET", "/sandboxes")["items"] == []


def test_it_is_saved_and_stopped_when_its_time_is_up(server, make):
    computer = make(max_age_ms=600_000, idle_ms=3_600_000)
    shown = computer.get()
    assert shown["stops_for"] == "max_age"
    assert 500 < seconds_until(shown["stops_at"]) <= 600
    computer.session().sign_in()
    shown = computer.ok("PATCH", "", {"idle_ms": 1000})
    assert (shown["stops_for"], seconds_until(shown["stops_at"]) <= 1) == ("idle", True)
    # Nothing asks for the computer meanwhile.
    until(lambda: server.ok("GET", "/sandboxes")["items"] == [])
    until(lambda: computer.get()["state"] == "stopped")
    assert (computer.get()["reason"], computer.get()["saved"]["cookies"]) == ("idle", 1)

    brief = make(max_age_ms=6000)
    until(lambda: brief.get()["state"] == "stopped")
    assert (brief.get()["reason"], brief.get()["saved"]["revision"]) == ("max_age", 1)


def test_the_operator_bounds_an_owner(server, make):
    ann = server.owner("ann")
    bounds = {"max_computers": 1, "min_idle_ms": 60_000, "max_idle_ms": 120_000}
    assert ann.send("PUT", "/computers/policy", bounds).status == 403
    server.ok("PUT", "/computers/policy", bounds | {"owner": "ann"})
    assert ann.ok("GET", "/computers/policy").items() >= bounds.items()
    assert server.ok("GET", "/computers/policy")["max_computers"] == 100
    computer = make(ann, start=False)
    assert computer.get()["idle_ms"] == 120_000
    for idle_ms in (59_000, 121_000):
        assert computer.send("PATCH", "", {"idle_ms": idle_ms}).status == 400
    assert ann.send("POST", "/computers", {"start": False}).problem == (429, "quota_exceeded")
    assert server.send("POST", "/computers", {"network": {"mode": "all"}}).status == 403
    assert ann.ok("GET", "/computers/capabilities")["host_image"]["usable"]


def test_the_browser_goes_through_its_location_within_its_policy(server, make, internet):
    proxy = f"http://corp:pass.word@{PROXY}:3128"
    server.ok("PUT", "/locations/office", {"proxy": proxy, "description": "The office"})
    bob = server.owner("bob")
    assert bob.send("PUT", "/locations/mine", {"proxy": f"socks5://{SOCKS}"}).status == 403
    assert bob.ok("GET", "/locations")["items"] == [{"name": "office", "description": "The office"}]
    assert bob.send("POST", "/computers", {"location": "moon"}).problem == (
        404,
        "location_not_found",
    )
    rules = [{"action": "deny", "target": "other.test"}]
    computer = make(bob, location="office", network={"rules": rules})
    session = computer.session()
    session.sign_in()
    assert "login.test" in internet.log("proxy.log")
    for url in ("http://other.test/", "http://inner.test/"):
        reply = session.send("POST", "/tabs/active/navigate", {"url": url})
        assert reply.json["code"] == "navigation_failed", reply.json

    report = computer.do("diagnostics")
    assert report["browser"]["restarts"] == 0
    assert report["metrics"]["memory_used_bytes"] > 0
    assert (
        computer.items("diagnostics") == [computer.get(f"/diagnostics/{report['id']}")] == [report]
    )
    for secret in ("login.test", PASSWORD, "pass.word", *internet.site.tokens, session.token):
        assert secret not in json.dumps(report)
    shown = [computer.get(), bob.ok("GET", f"/sandboxes/{computer.runtime}")]
    assert PROXY not in json.dumps(shown)


def test_an_image_without_a_browser_names_what_it_lacks(server, busybox):
    server.cloche.out("image", "import", busybox, "bare")
    reply = server.send("POST", "/computers", {"image": "bare"})
    assert reply.json["code"] == "not_set_up"
    assert "chromium" in reply.json["detail"]
    assert server.ok("GET", "/computers")["items"] == server.ok("GET", "/volumes")["items"] == []


@pytest.mark.parametrize("mode", ["user", "single-id user"])
def test_an_ordinary_user_needs_ids_to_keep_sessions_apart(make_cloche, mode):
    with contextlib.closing(Server(make_cloche(mode))) as own:
        if mode != "user":
            assert "subuid" in own.send("POST", "/computers").json["detail"]
            assert own.ok("GET", "/computers")["items"] == []
            return
        computer = Computer(own)
        session = computer.session()
        session.go("data:text/html,<h1>Hello</h1>")
        assert 'heading "Hello"' in session.tree()
        assert session.sh("id -u; touch file") == "2000"
        computer.do("stop")
        session.ok("DELETE")
        computer.ok("DELETE")
