"""A computer as a WebAuthn authenticator, against a real relying-party library."""

import itertools
import json
import os
import re
import signal
import time
from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest
from browsers import HOSTILE, agree, chromium, photograph, press, shows_as_text, signed_in
from computers import Computer, online_server
from harness import ROOT, children_of, processes, until
from passkey_site import ORIGIN, OTHER, RP_ID, PasskeySite
from playwright.sync_api import expect

import cloche as sdk

names = (f"s{number}" for number in itertools.count())
ASK = "navigator.credentials.get({publicKey: {challenge: new Uint8Array(16)}})"
SAY = ".then(() => 'signed', (e) => e.name).then((said) => document.body.append(`[[${said}]]`))"


@pytest.fixture(scope="module")
def server(shared, programs, internet):
    with online_server(shared, programs, internet) as server:
        yield server


@pytest.fixture(scope="module")
def site(internet):
    return PasskeySite(internet)


@pytest.fixture(scope="module")
def image(server, site):
    return site.image(server)


@pytest.fixture(scope="module")
def computer(server, image):
    return Computer(server, image=image)


@pytest.fixture
def make(computer, site):
    made = []

    def make(**more):
        made.append(computer.session(next(names), **more))
        return made[-1]

    yield make
    for each in made:
        each.send("DELETE").close()
    for passkey in computer.items("passkeys"):
        computer.ok("DELETE", f"/passkeys/{passkey['id']}")
    site.credentials.clear()


@pytest.fixture
def session(make):
    return make()


def pending(session):
    (ceremony,) = session.items("ceremonies", state="pending", wait="true", timeout_ms=30_000)
    return ceremony


def ask(session, origin=ORIGIN, **query):
    session.go(f"{origin}/passkey?{urlencode(query)}")
    return pending(session)


def show(session, html, origin=ORIGIN):
    session.go(f"{origin}/echo?{urlencode({'html': '<body>' + html})}")


def heard(session):
    return until(lambda: re.search(r"\[\[(.*)\]\]", session.tree()))[1]


def decide(who, ceremony, verb="approve", **body):
    return who.do(f"ceremonies/{ceremony['id']}/{verb}", **body)


def refusal(who, ceremony, verb="approve", **body):
    return who.send("POST", f"/ceremonies/{ceremony['id']}/{verb}", body).problem


def state_of(who, ceremony):
    return {each["id"]: each["state"] for each in who.items("ceremonies")}[ceremony["id"]]


def enrol(session, user="ada", **query):
    done = decide(session, ask(session, enrol=user, **query))
    assert heard(session) == f"enrolled {user}"
    return done["passkey"]


def sign_in(session, **query):
    decide(session, ask(session, **query))
    return heard(session)


def test_a_passkey_is_enrolled_and_works_in_every_session_and_tab(computer, site, make):
    first, second = make(), make()
    ceremony = ask(first, enrol="ada")
    expected = {"kind": "enrolment", "origin": ORIGIN, "rp_id": RP_ID, "user_name": "ada"}
    assert ceremony == ceremony | expected | {"session": first.name, "intent": None}
    assert computer.items("ceremonies", state="pending") == [ceremony]
    assert computer.items("passkeys") == second.items("ceremonies") == []
    done = decide(computer, ceremony)
    assert (done["state"], heard(first)) == ("approved", "enrolled ada")
    assert refusal(computer, ceremony) == (409, "ceremony_ended")
    (passkey,) = computer.items("passkeys")
    assert (passkey["id"], [passkey["credential_id"]]) == (done["passkey"], [*site.credentials])

    ceremony = ask(second)
    assert (ceremony["kind"], ceremony["choices"]) == ("sign_in", [passkey])
    decide(second, ceremony)
    assert heard(second) == "welcome ada"
    show(first, "<a href=/passkey?listed=ada target=_blank>Elsewhere</a>")
    first.act("click", 'link "Elsewhere"')
    decide(first, pending(first))
    assert heard(first) == "welcome ada"
    (used,) = computer.items("passkeys")
    assert used["sign_count"] == passkey["sign_count"] + 2
    assert used["last_used_at"] > used["created_at"]
    assert computer.items("orphans") == []


def test_the_approver_chooses_among_the_passkeys_that_the_site_accepts(computer, session):
    ada, bob = enrol(session, algorithm=-8), enrol(session, "bob", algorithm=-257)
    ceremony = ask(session)
    assert [each["id"] for each in ceremony["choices"]] == [ada, bob]
    assert refusal(session, ceremony) == (400, "invalid_argument")
    decide(session, ceremony, passkey=bob)
    assert heard(session) == "welcome bob"
    ceremony = ask(session, listed="ada")
    assert refusal(session, ceremony, passkey=bob) == (404, "passkey_not_found")
    decide(session, ceremony)
    assert heard(session) == "welcome ada"

    ceremony = ask(session, enrol="ada", listed="ada")
    assert refusal(session, ceremony) == (409, "ceremony_failed")
    assert (heard(session), state_of(session, ceremony)) == ("InvalidStateError", "failed")
    ceremony = ask(session, enrol="ada", algorithm=-39)
    assert refusal(session, ceremony) == (409, "ceremony_failed")
    again = enrol(session)
    assert [each["id"] for each in computer.items("passkeys")] == [bob, again]


def test_a_ceremony_that_is_not_approved_fails_in_the_page(computer, session):
    ceremony = ask(session, enrol="ada")
    assert decide(session, ceremony, "decline")["state"] == "declined"
    assert heard(session) == "NotAllowedError"

    session.go(f"{ORIGIN}/passkey?enrol=ada&timeout=1000")
    assert heard(session) == "NotAllowedError"

    ask(session, enrol="ada")
    session.act("click", 'button "Abort"')
    assert heard(session) == "AbortError"
    until(lambda: not session.items("ceremonies", state="pending"))

    ask(session, enrol="ada")
    session.go("about:blank")
    ended = session.items("ceremonies")
    assert [each["state"] for each in ended] == ["declined", "expired", "cancelled", "cancelled"]
    assert {refusal(computer, each) for each in ended} == {(409, "ceremony_ended")}
    assert refusal(computer, {"id": "nothing"}) == (404, "ceremony_not_found")
    assert computer.items("passkeys") == []


def test_a_page_cannot_speak_for_another_origin(session):
    passkey = enrol(session)
    session.go(f"{OTHER}/passkey")
    assert heard(session) == "SecurityError"
    show(session, f"<iframe src={ORIGIN}/passkey></iframe>", OTHER)
    assert heard(session) == "NotAllowedError"
    assert len(session.items("ceremonies")) == 1

    request = {"tag": "t", "origin": ORIGIN, "publicKey": {"challenge": "AAAA", "origin": ORIGIN}}
    event = f"new CustomEvent('passkey-request', {{detail: '{json.dumps(request)}'}})"
    show(
        session, f"<script>origin = '{ORIGIN}'; performance.dispatchEvent({event})</script>", OTHER
    )
    ceremony = pending(session)
    assert (ceremony["origin"], ceremony["rp_id"], ceremony["choices"]) == (OTHER, "other.test", [])
    assert refusal(session, ceremony, passkey=passkey) == (404, "passkey_not_found")

    show(session, f"<script>{ASK}{SAY}</script>", "http://login.test")
    assert session.items("ceremonies", state="pending") == []


def test_an_approval_serves_one_request(session):
    enrol(session)
    show(session, f"<script>{ASK}; {ASK}{SAY}</script>")
    assert heard(session) == "OperationError"
    show(session, f"<script>{ASK}.then(() => {ASK}){SAY}</script>")
    first = decide(session, pending(session))
    second = pending(session)
    assert second["id"] != first["id"]
    decide(session, second, "decline")
    assert heard(session) == "NotAllowedError"

    # Options that change as they are read get past the script, to the browser's own WebAuthn.
    options = "{get publicKey() { return n++ ? {challenge: bytes, timeout: 200} : null }}"
    script = f"let n = 0, bytes = new Uint8Array(16); navigator.credentials.get({options}){SAY}"
    show(session, f"<script>{script}</script>")
    assert heard(session) == "NotAllowedError"

    show(session, "<iframe src=/passkey></iframe>")
    decide(session, pending(session))
    assert heard(session) == "welcome ada"


def test_a_session_s_token_approves_only_if_it_was_made_to(computer, make):
    plain, trusted = make(), make(approves_passkeys=True)
    assert (plain.get()["approves_passkeys"], trusted.get()["approves_passkeys"]) == (False, True)
    agent, trusted_agent = plain.held_by(plain.token), trusted.held_by(trusted.token)
    ceremony = ask(agent, enrol="ada")
    assert refusal(agent, ceremony) == (403, "forbidden")
    assert refusal(computer.held_by(trusted.token), ceremony) == (403, "forbidden")
    for verb in ("approve", "decline"):
        assert refusal(trusted_agent, ceremony, verb) == (404, "ceremony_not_found")
    assert agent.send("PATCH", "", {"approves_passkeys": True}).status == 400
    assert decide(agent, ceremony, "decline")["decided_by"].startswith("session:")
    enrol(trusted_agent)

    ceremony = ask(trusted_agent)
    trusted.do("control/take", force=True)
    assert refusal(trusted_agent, ceremony) == (409, "person_in_control")
    assert trusted_agent.send("GET", "/ceremonies").problem == (409, "person_in_control")
    assert decide(computer.held_by(computer.do("tokens")["token"]), ceremony)["state"] == "approved"


def test_an_intent_attributes_one_ceremony_and_grants_nothing(computer, make):
    session, other = make(), make()
    agent = session.held_by(session.token)
    sloppy = {"reason": "To pay", "origin": ORIGIN + "/"}
    assert agent.send("POST", "/ceremonies/intent", sloppy).problem[1] == "invalid_argument"
    intent = agent.do("ceremonies/intent", reason="To pay", kind="enrolment", origin=ORIGIN)
    assert ask(other, enrol="ada")["intent"] is None
    assert ask(agent)["intent"] is None
    assert ask(agent, OTHER, enrol="ada", rp_id="other.test")["intent"] is None
    ceremony = ask(agent, enrol="ada")
    assert (ceremony["intent"], ceremony["state"]) == (intent, "pending")
    assert refusal(agent, ceremony) == (403, "forbidden")
    assert ask(agent, enrol="ada")["intent"] is None
    agent.do("ceremonies/intent", reason="Too late", ttl_ms=1)
    assert ask(agent)["intent"] is None
    assert computer.items("passkeys") == []


def test_watching_for_ceremonies_does_not_keep_a_computer_on(computer, session):
    before = datetime.fromisoformat(computer.get()["stops_at"])
    assert session.send("GET", "/ceremonies", wait="true", timeout_ms=300).problem == (
        408,
        "timeout",
    )
    used = datetime.fromisoformat(computer.get()["stops_at"])
    assert used - before >= timedelta(milliseconds=250)
    end = time.monotonic() + 0.3
    until(lambda: computer.get("/ceremonies") and time.monotonic() > end)
    assert datetime.fromisoformat(computer.get()["stops_at"]) - used < timedelta(milliseconds=250)


def test_a_site_with_a_bad_certificate_cannot_be_entered(session):
    refused = session.send("POST", "/tabs/active/navigate", {"url": "https://a.test/"})
    assert refused.problem[1] == "navigation_failed"
    session.act("key", keys=" ".join("thisisunsafe"))
    assert "hello" not in (tree := session.tree())
    assert "not private" in tree


def test_the_command_line_and_python_decide(server, computer, make, monkeypatch, programs):
    def do(cli, verb, *words):
        return cli.out("computer", *verb.split(), computer.id, *words)

    session = make(approves_passkeys=True)
    agent = session.held_by(session.token).caller.cli
    do(agent, "ceremony declare --kind enrolment", session.name, "To enrol")
    made = ask(session, enrol="ada")["id"]
    listed = do(agent, "ceremony ls --state pending --wait", session.name)
    assert re.search(rf"{made} +enrolment +pending +{session.name} +{ORIGIN}", listed)
    do(agent, f"ceremony approve --session {session.name}", made)
    assert heard(session) == "enrolled ada"
    do(server.cloche, "ceremony decline", ask(session)["id"])
    assert re.search(rf"{RP_ID} +ada$", do(server.cloche, "passkey ls"))

    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))
    with sdk.Client(home=server.cloche.home) as client:
        same = client.computers.get(computer.id)
        own = same.sessions.get(session.name).ceremonies
        own.declare("To sign in", ttl="1m")
        session.go(f"{ORIGIN}/passkey")
        (ceremony,) = own.list(state="pending", wait=True, timeout=30)
        assert (ceremony.intent.reason, ceremony.choices) == ("To sign in", same.passkeys.list())
        assert same.ceremonies.approve(ceremony.id).state == "approved"
        assert heard(session) == "welcome ada"
        with pytest.raises(sdk.CeremonyEnded):
            own.decline(ceremony.id)
        assert same.passkeys.remove(ceremony.choices[0].id).user_name == "ada"


def test_the_dashboard_decides_and_deletes(server, computer, session):
    with chromium() as browser, signed_in(browser, server, f"computers/{computer.id}") as page:
        session.do("ceremonies/intent", reason=HOSTILE)
        ask(session, enrol="ada")
        request = page.get_by_role("group", name="Passkey request")
        expect(request).to_contain_text(f"{ORIGIN} asks to make a passkey in {session.name}")
        shows_as_text(request)
        photograph(page, "passkey-request")
        press(request, "Approve")
        agree(page, "Approve")
        assert heard(session) == "enrolled ada"

        ask(session)
        expect(request).to_contain_text("asks to sign in")
        photograph(page, "passkeys")
        press(request, "Decline")
        assert heard(session) == "NotAllowedError"

        ask(session)
        press(page, f"Delete the passkey of {RP_ID}")
        agree(page, "Delete")
        expect(request).to_contain_text("this computer has none for it")
        assert computer.items("passkeys") == []


def browser_of(server, computer):
    family, lines = children_of(server.cloche.keepers()[computer.runtime]), processes()
    for pid in family:
        family += children_of(pid)
    return next(pid for pid in family if "--remote-debugging-pipe" in " ".join(lines.get(pid, [])))


# This comes last, since it deletes the computer.
def test_keys_outlast_every_runtime_and_show_nowhere(server, computer):
    session = computer.session()
    passkey = enrol(session, "eve")
    computer.do("kill")
    computer.do("start")
    assert sign_in(session) == "welcome eve"

    lost = ask(session)
    os.kill(browser_of(server, computer), signal.SIGKILL)
    until(lambda: state_of(computer, lost) == "cancelled")
    assert session.send("GET", "/tabs").problem == (409, "browser_crashed")
    assert sign_in(session) == "welcome eve"

    computer.do("checkpoint")
    (file,) = server.cloche.home.glob(f"*/{computer.id}.passkeys.json")
    secret = json.loads(file.read_text())["passkeys"][0]["private_key"][48:88]
    shown = [computer.items(each) for each in ("passkeys", "ceremonies", "sessions")]
    shown += [computer.get(), computer.do("diagnostics"), server.logged()]
    assert secret not in json.dumps(shown)
    files = [each for each in server.cloche.home.rglob("*") if each.is_file()]
    assert [each for each in files if holds(each, secret)] == [file]
    search = {
        "argv": ["grep", "-rlsF", "-D", "skip", "-e", secret, "/computer", "/tmp", "/.cloche"]
    }
    assert session.do("exec", **search)["stdout"] == ""

    computer.do("stop")
    assert [each["id"] for each in computer.items("passkeys")] == [passkey]
    computer.do("start")
    assert sign_in(session) == "welcome eve"

    ceremony = ask(session)
    computer.ok("DELETE", f"/passkeys/{passkey}")
    assert computer.send("DELETE", f"/passkeys/{passkey}").problem == (404, "passkey_not_found")
    assert refusal(session, ceremony) == (404, "passkey_not_found")
    computer.do("stop")
    assert computer.items("passkeys") == []
    assert secret not in file.read_text()
    computer.ok("DELETE")
    assert not file.exists()


def holds(file, text):
    try:
        return text.encode() in file.read_bytes()
    except FileNotFoundError:  # the browser's come and go
        return False
