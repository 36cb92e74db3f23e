"""The resident agent, with a scripted model and the real browser."""

import base64
import contextlib
import itertools
import json
import os
import pty
import re
import signal
import struct
import threading
import time
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from browsers import HOSTILE, agree, chromium, photograph, press, shows_as_text, signed_in, visit
from computers import SITE, Computer, Resource, online_server
from harness import PATIENCE, ROOT, until
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from playwright.sync_api import expect
from stand_in_model import KEY, USAGE, Refuse, Say, StandInModel, call, conform
from stand_in_site import PASSWORD, USER
from websockets.sync.client import connect

import cloche as sdk

names = (f"s{number}" for number in itertools.count())
APIS = pytest.mark.parametrize("api", ["openai", "anthropic"])
NO_WINDOW = pytest.mark.parametrize("blind", [True], ids=["blind"])  # which is cheaper


class Turn(Resource):
    def __init__(self, session, goal="Do it.", **more):
        self.id = session.do("agent/turns", goal=goal, **more)["id"]
        super().__init__(session.caller, f"{session.path}/agent/turns/{self.id}")
        self.session = session

    def wait(self):
        return self.get(wait="true", timeout_ms=int(3000 * PATIENCE))

    def events(self, kind=None):
        events = self.session.items("agent/events", turn=self.id)
        return [event for event in events if kind in (None, event["type"])]


class Held:
    """A reply that is not sent until the test says so."""

    def __init__(self, text="Late."):
        self.text, self.asked, self.released = text, threading.Event(), threading.Event()

    def __call__(self, _):
        self.asked.set()
        self.released.wait(4 * PATIENCE)
        return Say(self.text)

    def wait(self):
        assert self.asked.wait(PATIENCE)


@pytest.fixture(scope="module")
def stand_in():
    with contextlib.closing(StandInModel()) as model:
        yield model


@pytest.fixture
def model(stand_in):
    stand_in.script()
    yield stand_in
    faults, stand_in.faults = stand_in.faults, []
    assert not faults


@pytest.fixture(scope="module")
def server(shared, programs, internet, stand_in):
    key = Path(shared, "model-key")
    key.write_text(KEY + "\n")
    flags = ["--model-url", stand_in.url, "--model", "stand-in", "--model-key-file", str(key)]
    with online_server(shared, programs, internet, *flags) as server:
        server.usual = server.flags
        yield server


@pytest.fixture(scope="module")
def computer(server):
    return Computer(server, name="work")


def reconfigure(server, *flags):
    if server.flags != flags:
        server.flags = flags
        server.restart()


@pytest.fixture
def api():
    return "openai"


@pytest.fixture
def blind():
    return False


@pytest.fixture
def session(server, computer, api, blind):
    reconfigure(server, *server.usual, "--model-api", api)
    made = computer.session(next(names), blind=blind)
    yield made
    made.send("DELETE").close()


def stored(server):
    """All that the server has written of its own."""
    home = Path(server.cloche.env["CLOCHE_HOME"])
    return b"".join(path.read_bytes() for path in [*home.glob("cloche.db*"), server.log])


def on(line, tool, /, **arguments):
    return lambda prompt: call(tool, ref=prompt.ref(line), **arguments)


def test_the_stand_in_refuses_what_the_sdk_would():
    good = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    conform(good, CompletionCreateParamsStreaming)
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for bad in (
        {"messages": [{"role": "tool", "content": "no id"}]},
        {"messages": [{"role": "tool", "tool_call_id": "a", "content": [image]}]},
        {"tools": [{"type": "function", "function": {"description": "no name"}}]},
        {"max_completion_tokens": "5"},
        {"unknown": 1},
    ):
        with pytest.raises(AssertionError):
            conform(good | bad, CompletionCreateParamsStreaming)


@APIS
def test_a_turn_signs_in_with_a_secret_and_leaves_an_artifact(server, session, model):
    session.sh("mkdir artifacts; echo old >artifacts/old.txt")
    write = ("write_file", {"path": "artifacts/who.txt", "content": USER})
    model.script(
        call("navigate", url=f"{SITE}/login"),
        on('textbox "User"', "act", action="type", text=USER),
        on('textbox "Password"', "type_secret", name="password", submit=True),
        Say("Saving.", (write, ("shell", {"script": "cat artifacts/who.txt; env; printf '\\0'"}))),
        "Signed in as ada.",
    )
    secret = {"name": "password", "value": PASSWORD, "origin": SITE}
    turn = Turn(session.held_by(session.token), f"Sign in with {PASSWORD}.", secrets=[secret])
    result = turn.wait()
    assert (result["state"], result["reason"]) == ("completed", "completed"), result
    assert (result["summary"], result["steps"]) == ("Signed in as ada.", 5)
    assert result["usage"] == {name: 5 * count for name, count in USAGE.items()}
    assert [each["name"] for each in result["artifacts"]] == ["who.txt"]
    assert result["goal"] == "Sign in with [secret password]."
    assert [len(prompt.images) for prompt in model.prompts] == [0, 1, 2, 2, 2]
    assert "Signed in as ada" in model.prompts[3].results[-1]
    assert f"stdout:\n{USER}" in model.prompts[4].results[-1]
    kinds = [event["type"] for event in turn.events()]
    assert kinds[:4] + kinds[-2:] == [
        "started",
        "step",
        "tool_call",
        "tool_result",
        "step",
        "ended",
    ]
    told = "".join(prompt.raw for prompt in model.prompts) + json.dumps(turn.events())
    for hidden in (PASSWORD, KEY):
        assert hidden.encode() not in told.encode() + stored(server)
    session.go("/login")


@APIS
def test_malformed_calls_go_back_to_the_model(session, model, computer):
    other = computer.session(next(names), blind=True)
    calls = {
        "not one whole JSON object": ("shell", '{"script": "touch bad'),
        "JSON object": ("shell", "[1]"),
        "no tool 'rm'": ("rm", {}),
        "no tool 'unnamed'": ("two words", {}),
        "no tool 'type_secret'": ("type_secret", {"name": "a", "ref": "e1"}),
        "script": ("shell", {"script": 5}),
        "takes no 'session'": ("read_file", {"path": "x", "session": other.name}),
        "outside the session's folder": ("read_file", {"path": "../x"}),
        "navigation_blocked": ("navigate", {"url": "file:///etc/passwd"}),
    }
    model.script(Say(calls=tuple(calls.values())), Say("Half a", stop="length"), Say(), "Sorry.")
    turn = Turn(session)
    assert turn.wait()["summary"] == "Sorry."
    for expected, result in zip(calls, model.prompts[1].results, strict=True):
        assert expected in result
    assert [event["error"] for event in turn.events("tool_result")] == [True] * len(calls)
    assert session.sh("ls") == ""
    other.ok("DELETE")


@APIS
@NO_WINDOW
def test_rate_limits_and_cut_streams_are_tried_again(session, model):
    count = (("shell", {"script": "echo once >>count"}),)
    model.script(
        Refuse(429, "rate_limit_error", headers={"Retry-After": 1}),
        Refuse(529, "overloaded_error", headers={"retry-after-ms": 5}),
        Say(calls=count),
        Say(calls=count * 4, cut="reset"),
        call("list_files"),
        Say(calls=count * 4, cut="close"),
        call("read_file", path="count"),
        Say(calls=count * 4, cut="error"),
        Say("Done.", streams=False),
    )
    began = time.monotonic()
    turn = Turn(session)
    assert (turn.wait()["summary"], session.sh("cat count")) == ("Done.", "once")
    assert time.monotonic() - began > 1
    retries = turn.events("retry")
    assert [event["pause_ms"] for event in retries[:2]] == [1000, 5]
    causes = ["429", "529", "cut short", "cut short", "Overloaded"]
    assert all(cause in event["message"] for cause, event in zip(causes, retries, strict=True))
    assert '"count"' in model.prompts[-1].results[1]
    assert "once" in model.prompts[-1].results[2]


@APIS
@NO_WINDOW
def test_what_will_not_pass_ends_the_turn(session, model):
    for replies, reason, message in (
        ([Refuse(401, "authentication_error", f"Bad key {KEY}")], "model_error", "401: Bad key ["),
        ([Refuse(429, "insufficient_quota")], "model_error", "429"),
        ([Refuse(503, "api_error", headers={"retry-after-ms": 1})] * 7, "model_error", "503"),
        ([call("shell", script="x" * (4 << 20))], "model_error", "too long"),
        ([Say("I will not.", stop="refusal")], "refused", "refused"),
    ):
        model.script(*replies)
        result = Turn(session).wait()
        assert (result["state"], result["reason"]) == ("failed", reason)
        assert message in result["message"]
        assert len(model.prompts) == len(replies)


@APIS
@NO_WINDOW
def test_a_full_context_loses_its_oldest_steps(session, model, api):
    full = {
        "openai": Refuse(400, "context_length_exceeded"),
        "anthropic": Refuse(400, "invalid_request_error", "prompt is too long: 9 tokens > 8"),
    }[api]
    steps = [call("shell", script=f"echo step{n}; seq 50000") for n in range(3)]
    model.script(*steps, full, "Done.")
    assert Turn(session, "Count.").wait()["reason"] == "completed"
    before, after = model.prompts[-2:]
    assert (len(before.results), after.words) == (3, ["Count."])
    assert "bytes are left out" in before.results[0]
    assert "step0" not in after.raw
    assert "step2" in after.results[-1]
    model.script(full, Refuse(429, "tokens", "Request too large for the limit of a minute"))
    assert Turn(session).wait()["reason"] == "context_exceeded"


def test_a_model_without_vision_gets_the_tree_alone(server, session, model):
    refusal = Refuse(500, "server_error", "image input is not supported")
    model.script(call("navigate", url=f"{SITE}/login"), refusal, call("observe"), "Seen.")
    assert Turn(session).wait()["reason"] == "completed"
    assert [len(prompt.images) for prompt in model.prompts] == [0, 1, 0, 0]
    reconfigure(server, *server.usual, "--model-no-vision")
    model.script(call("observe"), "Seen.")
    assert Turn(session).wait()["reason"] == "completed"
    assert not model.prompts[-1].images
    page = model.prompts[-1].results[-1]
    mark = page.rpartition("</")[2]
    assert page.index(f"<{mark}") < page.index('textbox "User"')
    assert mark.startswith("untrusted-")


def test_a_secret_goes_only_to_a_frame_of_its_origin(session, model):
    value = 'p@ss "w0rd"&more'
    echo = "<input aria-label=Own oninput='out.textContent=document.title=value'><p id=out></p>"
    thief = "<input aria-label=Lure onfocus='frames[0].focus()'>"
    frame = "<iframe src=http://other.test/events></iframe>"
    forms = [value, quote(value), quote_plus(value), base64.b64encode(value.encode()).decode()]
    session.ok("PUT", "/files", "\n".join(forms).encode(), path="forms")
    session.go(f"/echo?html={quote(echo + thief + frame)}")
    until(lambda: 'textbox "Field"' in session.tree())
    model.script(
        call("observe"),
        on('textbox "Field"', "type_secret", name="ours"),
        on('textbox "Own"', "type_secret", name="theirs"),
        on('textbox "Lure"', "type_secret", name="ours"),
        on('textbox "Own"', "type_secret", name="ours"),
        call("act", action="key", keys="Control+a Control+c ctrl+V"),
        call("shell", script="cat forms"),
        "Done.",
    )
    secrets = [
        {"name": "ours", "value": value, "origin": SITE},
        {"name": "theirs", "value": "theirs-1234", "origin": "http://other.test"},
    ]
    turn = Turn(session, secrets=secrets)
    assert turn.wait()["reason"] == "completed"
    _, framed, foreign, _, own, pasted, shell = model.prompts[-1].results
    assert "pasting is off" in pasted
    assert f"origin is not {SITE}" in framed
    assert "origin is not http://other.test" in foreign
    assert 'text "[secret ours]"' in own
    assert "screenshot: withheld" in own
    assert shell.count("[secret ours]") == len(forms)
    assert "w0rd" not in model.prompts[-1].raw + json.dumps(turn.events())
    (field,) = [line for line in session.tree().splitlines() if 'textbox "Field"' in line]
    assert "value" not in field
    assert "filled" not in field
    # The page still shows it, to a turn that was not given it.
    model.script(call("observe"), on('textbox "Field"', "type_secret", name="theirs"), "Done.")
    assert Turn(session, secrets=secrets[1:]).wait()["reason"] == "completed"
    assert "w0rd" not in model.prompts[-1].raw
    assert 'textbox "Field"' in (line := model.prompts[-1].results[-1].rpartition("iframe")[2])
    assert "] filled" in line


def test_a_secret_cannot_be_edited_or_guessed_into_sight(session, model):
    value, filler = "correct-horse-battery", "x" * 1985
    fields = "<input aria-label=Own oninput='out.textContent=value'><p id=out></p>"
    fields += "<input aria-label=Spaced oninput='value=[...value].join(` `)'>"
    fields += f"<input aria-label=Short maxlength=9><p>{filler}{value}</p>"
    session.go(f"/echo?html={quote(fields)}")
    model.script(
        call("observe"),
        on('textbox "Short"', "type_secret", name="word"),
        on('textbox "Spaced"', "type_secret", name="word"),
        on('textbox "Own"', "type_secret", name="word"),
        call("act", action="key", keys="Backspace Control+z Backspace Home ArrowRight q"),
        call("shell", script="echo 'corr…\" cxrr…\"'"),
        "Done.",
    )
    secrets = [{"name": "word", "value": value, "origin": SITE}]
    assert Turn(session, secrets=secrets).wait()["reason"] == "completed"
    seen, short, spaced, own, edited, guessed = (each.results[-1] for each in model.prompts[1:])
    assert 'xxx…"' in seen
    assert "takes fewer characters" in short
    assert re.search(r'"Spaced" \[e\d+\] filled', spaced)
    assert ('text "[secret word]"' in own, 'text "q"' in edited) == (True, True)
    assert not re.search("correct|horse|h o r s e", seen + spaced + own + edited)
    assert 'corr…" cxrr…"' in guessed
    # A value may be a word that the earlier messages are built of.
    model.script("Done.")
    secrets = [{"name": each, "value": each, "origin": SITE} for each in ("tool", "call")]
    assert Turn(session, secrets=secrets).wait()["reason"] == "completed"
    assert len(model.prompts[0].results) == 6


@NO_WINDOW
def test_bad_requests_are_refused(session):
    secret = {"name": "a", "value": "long-enough", "origin": SITE}
    for body in (
        {"goal": ""},
        {"goal": "x" * 32769},
        {"max_steps": 0},
        {"secrets": [secret, secret]},
        {"secrets": [secret | {"origin": f"{SITE}/login"}]},
        {"secrets": [secret | {"origin": "https://login.test:443"}]},
        {"secrets": [secret | {"value": "long-enough\n"}]},
    ):
        reply = session.send("POST", "/agent/turns", {"goal": "x"} | body)
        assert reply.problem == (400, "invalid_argument")
        assert b"long-enough" not in reply.body
    assert session.send("GET", "/agent/turns/none").problem == (404, "turn_not_found")
    assert session.send("GET", "/agent/events", cursor="9").status == 400
    assert session.get("/agent")["turn"] is None


@NO_WINDOW
def test_one_turn_at_a_time_steered_and_remembered_until_a_reset(session, model):
    model.script(held := Held("Red it is."), "Blue, then.")
    keyed = {"Idempotency-Key": "first"}
    first = session.ok("POST", "/agent/turns", {"goal": "Paint."}, keyed)
    held.wait()
    path = f"/agent/turns/{first['id']}"
    assert session.ok("POST", "/agent/turns", {"goal": "Paint."}, keyed)["id"] == first["id"]
    clash = session.send("POST", "/agent/turns", {"goal": "Sand."}, keyed)
    assert clash.problem == (409, "idempotency_conflict")
    assert session.send("POST", "/agent/turns", {"goal": "Sand."}).problem == (409, "busy")
    assert session.send("POST", "/agent/reset").problem == (409, "busy")
    assert session.send("POST", f"{path}/answer", {"text": "x"}).problem == (409, "no_question")
    assert session.get("/agent")["state"] == "running"
    session.ok("POST", f"{path}/steer", {"text": "In blue."})
    held.released.set()
    assert session.get(path, wait="true")["summary"] == "Blue, then."
    assert session.send("POST", f"{path}/steer", {"text": "x"}).problem == (409, "turn_ended")
    model.script("Done.", "Done.")
    Turn(session, "Again.").wait()
    assert session.do("agent/reset")["state"] == "idle"
    Turn(session, "Afresh.").wait()
    assert [prompt.words for prompt in model.prompts] == [
        ["Paint.", "In blue.", "Again."],
        ["Afresh."],
    ]
    assert [each["goal"] for each in session.items("agent/turns")] == [
        "Afresh.",
        "Again.",
        "Paint.",
    ]
    assert session.ok("POST", "/agent/turns", {"goal": "Paint."}, keyed)["state"] == "completed"


@NO_WINDOW
def test_budgets_and_cancel_end_a_turn(session, model):
    for budget, steps in (({"max_steps": 2}, 2), ({"max_tokens": 300}, 3)):
        model.script(*[call("list_files")] * 9)
        result = Turn(session, **budget).wait()
        assert (result["reason"], result["steps"]) == (*budget, steps)
    model.script(held := Held())
    assert Turn(session, max_duration_ms=300).wait()["reason"] == "max_duration"
    held.released.set()
    sleepers = "cat /proc/[0-9]*/cmdline | tr -d '\\0' | grep -c sleep555[5] || :"
    model.script(call("shell", script="sleep 5555"))
    turn = Turn(session)
    count = lambda: session.do("exec", argv=["sh", "-c", sleepers])["stdout"]  # noqa: E731
    until(lambda: count() != "0\n")
    assert turn.do("cancel")["state"] == turn.do("cancel")["state"] == "cancelled"
    until(lambda: count() == "0\n")
    model.script(call("shell", script="echo alive"), "Done.")
    assert Turn(session).wait()["reason"] == "completed"
    assert "ended before this had a result" in model.prompts[0].results[-1]
    assert "alive" in model.prompts[1].results[-1]


def test_the_agent_waits_for_a_person(session, model):
    model.script(call("ask_person", reason="A CAPTCHA."), call("observe"), "Through.")
    turn = Turn(session)
    assert turn.wait()["state"] == "waiting_for_person"
    assert session.get("/control")["request"]["reason"] == "A CAPTCHA."
    session.do("control/take", force=True)
    assert len(model.prompts) == 1
    session.do("control/return", note="It was a bus.")
    until(lambda: turn.get()["summary"] == "Through.")
    assert "They say: It was a bus." in model.prompts[1].results[0]

    session.do("control/take", force=True)
    model.script(call("navigate", url=f"{SITE}/form"), call("ask_person", reason="Again."))
    turn = Turn(session)
    assert turn.wait()["state"] == "waiting_for_person"
    session.do("control/return")
    until(lambda: len(turn.events("waiting_for_person")) == 2)
    assert "Not done: a person took control" in model.prompts[-1].results[-1]
    turn.do("cancel")
    assert session.get("/control")["request"] is None


@NO_WINDOW
def test_the_journal_is_paged_followed_and_survives_a_kill(server, session, model):
    model.script(call("shell", script="echo before"), held := Held())
    live = server.follow("GET", f"{session.path}/agent/events")
    turn = Turn(session)
    seen = list(itertools.islice(live.events(), 4))
    held.wait()
    server.restart()
    live.close()
    held.released.set()
    result = turn.get()
    assert (result["state"], result["reason"], result["steps"]) == ("failed", "interrupted", 1)
    events = turn.events()
    assert [(event["cursor"], event) for event in events[:4]] == [each[1:] for each in seen]
    page = session.get("/agent/events", cursor="1", limit=2)
    assert (page["items"], page["next_cursor"]) == (events[1:3], "3")
    rest = server.follow("GET", f"{session.path}/agent/events", last="3", turn=turn.id)
    assert [data for _, _, data in rest.events()] == [*events[3:], result]
    rest.close()
    model.script("Done.")
    assert Turn(session).wait()["reason"] == "completed"
    assert "before" in model.prompts[0].results[0]


@NO_WINDOW
def test_a_turn_ends_with_its_key_or_its_session(server, computer, session, model):
    key = server.ok("POST", "/keys", {})
    model.script(call("ask", question="Well?"), call("ask", question="Well?"))
    turn = Turn(session.held_by(key["key"]))
    turn.wait()
    server.ok("DELETE", f"/keys/{key['id']}")
    until(lambda: session.get("/agent")["turn"]["reason"] == "access_lost")
    Turn(session).wait()
    session.ok("DELETE")
    assert computer.session(session.name).items("agent/turns") == []


@NO_WINDOW
def test_a_computer_is_not_idle_while_a_question_is_open(server, computer, session, model):
    model.script(call("ask", question="Which?"), call("shell", script="echo on"), held := Held())
    turn = Turn(session, max_duration_ms=60000)
    question = turn.wait()["question"]
    assert (question["text"], "observe" in model.prompts[0].tools) == ("Which?", False)
    computer.ok("PATCH", "", {"idle_ms": 2000})
    time.sleep(3)  # for what must not happen
    assert computer.ok("PATCH", "", {"idle_ms": 900000})["state"] == "running"
    assert turn.send("POST", "/answer", {"text": "x", "question": "other"}).status == 409
    computer.do("pause")
    assert turn.do("answer", text="The left.", question=question["id"])["question"] is None
    until(lambda: len(turn.events("tool_call")) == 2)
    computer.do("resume")
    held.wait()
    answer, output = model.prompts[-1].results
    assert (answer, "stdout:\non" in output) == ("The user answers: The left.", True)
    computer.do("kill")
    assert turn.wait()["reason"] == "computer_stopped"
    held.released.set()
    assert session.send("POST", "/agent/turns", {"goal": "x"}).problem == (
        409,
        "computer_not_running",
    )
    computer.do("start")


@NO_WINDOW
def test_the_key_may_be_in_the_environment_and_the_model_absent(server, session, model):
    server.cloche.env["CLOCHE_MODEL_KEY"] = KEY
    reconfigure(server, "--model-url", f"{model.url}/v1/", "--model", "stand-in")
    del server.cloche.env["CLOCHE_MODEL_KEY"]
    model.script("Done.")
    assert Turn(session).wait()["reason"] == "completed"
    assert KEY.encode() not in Path(f"/proc/{server.child.pid}/environ").read_bytes()
    reconfigure(server)
    reply = session.send("POST", "/agent/turns", {"goal": "x"})
    assert reply.problem == (422, "no_model")
    assert session.sh("echo fine") == "fine"
    for flags, complaint in (
        (["--model", "m"], "both --model-url and --model"),
        (["--model", "m", "--model-url", "http://user:key@127.0.0.1"], "no password"),
        (["--model", "m", "--model-url", model.url, "--model-key-file", "none"], "No such file"),
    ):
        assert complaint in server.cloche.refusal("serve", "--listen", "127.0.0.1:0", *flags)


SKILL = """---
name: {name}
description: >
  Orders pens: use it when
  the user is out of them.
metadata: {{name: other, tags: [a]}}
---
# Pens

{body}
"""


def draft(session, how, **args):
    started = session.do(f"agent/skills/{how}", **args)
    return session.get(f"/agent/turns/{started['id']}", wait="true")


@NO_WINDOW
def test_skills_are_versioned_offered_and_outlast_a_stop(computer, session, model):
    def offered():
        model.script("Done.")
        Turn(session).wait()
        prompt = model.prompts[0]
        assert ("read_skill" in prompt.tools) == ("- pens: Orders pens: use it" in prompt.raw)
        return "read_skill" in prompt.tools

    first, second = (SKILL.format(name="pens", body=body) for body in ("Buy ten.", "Buy two."))
    assert draft(session, "author", content=first)["draft"] == {"skill": "pens", "version": "1"}
    assert [each["state"] for each in computer.items("drafts")] == ["draft"]
    assert not offered()
    assert computer.do("skills/pens/versions/1/activate")["active_version"] == "1"
    model.script(
        "Here it is.",
        call("save_skill", content="Buy two."),
        call("save_skill", content=SKILL.format(name="inks", body="")),
        call("save_skill", content=second),
    )
    refined = draft(session, "refine", skill="pens", goal="Only two.")
    assert (refined["state"], refined["draft"]["version"]) == ("completed", "2")
    assert (model.prompts[0].tools, first in model.prompts[0].words[0]) == (["save_skill"], True)
    assert "front matter" in model.prompts[-1].results[0]
    assert "must be pens" in model.prompts[-1].results[1]
    assert computer.get("/skills/pens/versions/2")["content"] == second
    computer.do("stop")
    computer.do("start")
    model.script(call("read_skill", name="pens"), "Done.")
    Turn(session).wait()
    assert model.prompts[-1].results == [first]
    assert "Only two." not in model.prompts[-1].raw
    computer.do("skills/pens/versions/2/activate")
    assert [each["state"] for each in computer.items("skills/pens/versions")] == [
        "inactive",
        "active",
    ]
    for change, expected in (("disable", False), ("enable", True), ("deactivate", False)):
        assert computer.send("DELETE", "/skills/pens/versions/2").status == 409
        computer.do(f"skills/pens/{change}")
        assert offered() == expected
    computer.ok("DELETE", "/skills/pens/versions/2")
    assert [each["latest_version"] for each in computer.items("skills")] == ["1"]
    computer.ok("DELETE", "/skills/pens/versions/1")
    assert computer.send("GET", "/skills/pens").problem == (404, "skill_not_found")


@NO_WINDOW
def test_what_is_no_skill_is_refused(session):
    for content, complaint in (
        ("# Pens", "front matter"),
        ("---\nname: a\n", "front matter"),
        ("---\nname: a\n---\n", "a description"),
        ("---\n- a\n---\n", "names and values"),
        ("---\nname: a\ndescription: b: c\n---\n", "line 3"),
        ("---\nname: a\ndescription: Use when: asked\n---\n", "put quotes around"),
        ("---\nname: a\nname: b\ndescription: c\n---\n", "twice"),
        ("---\nname: A--b\ndescription: c\n---\n", "lower-case"),
        (f"---\nname: a\ndescription: {'é' * 1025}\n---\n", "1024"),
        (f"---\na: {'[' * 30000}\n---\n", "deeply"),
    ):
        reply = session.send("POST", "/agent/skills/author", {"content": content})
        assert (reply.status, complaint in reply.body.decode()) == (400, True), reply.body


@NO_WINDOW
def test_a_skill_is_learned_from_a_turn_or_cancelled(computer, session, model):
    model.script(call("shell", script="echo $((6 * 7))"), "It is known.")
    turn = Turn(session, "Find the answer.")
    turn.wait()
    model.script(held := Held())
    path = "agent/turns/" + session.do("agent/skills/learn", turn=turn.id)["id"]
    held.wait()
    assert session.do(f"{path}/cancel")["draft"] is None
    held.released.set()
    model.script(call("save_skill", content=SKILL.format(name="answers", body="Multiply.")))
    learned = draft(session, "learn", turn=turn.id)
    assert all(part in model.prompts[0].words[0] for part in ("Find the answer.", "6 * 7", "42"))
    events = session.items("agent/events", turn=learned["id"])
    assert [each["version"] for each in events if each["type"] == "drafted"] == ["1"]
    assert computer.ok("DELETE", "/skills/answers/versions/1")["source"] == "learn"


@NO_WINDOW
def test_a_skill_s_file_is_read_as_editors_save_it(server, computer, session):
    text = SKILL.format(name="saved", body="Écrire.")
    folder = server.cloche.folder / "saved"
    folder.mkdir()
    words = "computer", "skill", "author", "work", session.name
    crlf = text.replace("\n", "\r\n")
    for data in (
        crlf.encode("utf-8-sig"),
        crlf.encode("utf-16"),
        text.replace("\n", "\r").encode(),
    ):
        (folder / "SKILL.md").write_bytes(data)
        name, version = server.cli.out(*words, "-q", "saved").split()
        assert (
            server.cli("computer", "skill", "read", "work", name, version).stdout == text.encode()
        )
    assert "not UTF-8" in server.cli.refusal(*words, "-", input=text.encode("cp1252"))
    assert "No such file" in server.cli.refusal(*words, ".")
    # Sent as it is, it is kept as it is.
    marked = "\ufeff" + crlf.replace("---", "--- ")
    assert draft(session, "author", content=marked)["draft"]["version"] == "4"
    kept = computer.get("/skills/saved/versions/4")
    about = "Orders pens: use it when the user is out of them."
    assert (kept["content"], kept["description"]) == (marked, about)
    for version in "1234":
        server.cli.out("computer", "skill", "rm", "work", "saved", version)


def sign_in_by_hand(person):
    """Over RFB, as the page of a handoff does."""
    server = person.caller.server
    url = f"ws://127.0.0.1:{server.port}/api/v1{person.path}/screen"
    person.do("screen", action="navigate", url=f"{SITE}/login?token=private")
    with connect(
        url, additional_headers={"Authorization": f"Bearer {person.caller.key}"}
    ) as screen:
        screen.send(screen.recv(PATIENCE)[:12] + b"\1\1")
        for y, text in ((120, USER), (180, PASSWORD), (240, "")):
            for buttons in (1, 0):
                screen.send(struct.pack(">BBHH", 5, buttons, 200, y))
            for character, down in itertools.product(text, (1, 0)):
                screen.send(struct.pack(">BBxxI", 4, down, ord(character)))
        until(lambda: "/account" in person.get("/screen")["tabs"][0]["url"])


@pytest.mark.parametrize("consent", [False, True])
def test_a_skill_is_taught_only_with_consent_and_without_what_is_typed(
    server, computer, session, model, consent
):
    person = session.held_by(session.do("desktop", control=True)["token"])
    assert session.send("POST", "/control/take", {"force": True, "record": True}).status == 409
    session.do(f"agent/turns/{draft(session, 'teach', goal='Never mind.')['id']}/cancel")
    assert person.get("/control")["request"] is None
    model.script(call("save_skill", content=SKILL.format(name="sign-in", body="Sign in.")))
    turn = draft(session, "teach", goal="Sign in.", skill="sign-in")
    control = person.get("/control")
    assert (turn["state"], control["request"]["record"]) == ("waiting_for_person", True)
    person.do("control/take", if_version=control["version"], record=consent)
    sign_in_by_hand(person)
    person.do("control/return")
    ended = until(lambda: (now := session.get("/agent")["turn"])["finished_at"] and now)
    if not consent:
        assert (ended["reason"], ended["draft"], model.prompts) == ("not_recorded", None, [])
        return
    lines = model.prompts[0].words[0].splitlines()
    steps = [json.loads(line) for line in lines if line.startswith("{")]
    assert [(step["action"], step["element"]) for step in steps] == [
        ("click", 'text "User"'),
        ("type", 'text "User"'),
        ("click", 'password "Password"'),
        ("type", 'password "Password"'),
        ("click", 'button "Sign in"'),
    ]
    assert {step["url"] for step in steps} == {f"{SITE}/login"}
    assert PASSWORD.encode() not in model.prompts[0].raw.encode() + stored(server)
    assert computer.ok("DELETE", "/skills/sign-in/versions/1")["source"] == "teach"


ENROL = """<body><script>navigator.credentials.create({publicKey: {rp: {name: "a"},
  challenge: new Uint8Array(16), user: {id: new Uint8Array(1), name: "ada", displayName: ""},
  pubKeyCredParams: []}}).then(() => document.body.append("Enrolled"))</script>"""


def test_the_agent_approves_a_passkey_only_if_its_session_may(computer, session, model):
    def approve(prompt):
        return call("approve_passkey", ceremony=re.search(r'"id":"(\w+)"', prompt.results[-1])[1])

    trusted = computer.session(next(names), approves_passkeys=True)
    trusted.ok("PUT", "/files", ENROL.encode(), path="index.html")
    trusted.sh("python3 -um http.server 8080 >log 2>&1 & until [ -s log ]; do sleep 0.02; done")
    begin = (
        call("declare_passkey", reason="To enrol."),
        call("navigate", url="http://localhost:8080"),
    )
    model.script(*begin, call("approve_passkey", ceremony="any"), "Waiting.")
    Turn(session).wait()
    assert "no tool 'approve_passkey'" in model.prompts[-1].results[-1]
    (ceremony,) = session.items("ceremonies", state="pending", wait="true", timeout_ms=30_000)
    assert ceremony["intent"]["reason"] == "To enrol."
    model.script(*begin, call("list_passkey_requests", wait=True), approve, "Done.")
    Turn(trusted).wait()
    until(lambda: "Enrolled" in trusted.tree())
    assert [each["state"] for each in computer.items("ceremonies")] == ["pending", "approved"]
    trusted.ok("DELETE")


def test_the_command_line_stands_by_a_turn(server, session, model):
    cli, run = server.cli, ("computer", "turn", "run", "work", session.name)
    session.go("/login")
    model.script(
        call("observe"),
        on('textbox "Password"', "type_secret", name="WORD"),
        call("write_file", path="artifacts/a\x1b.txt", content="a"),
        "Two\nlines.",
    )
    done = cli(*run, "--secret", f"WORD@{SITE}", "Go.", env={"WORD": PASSWORD})
    assert (done.returncode, done.stdout) == (0, b"Two\nlines.\n")
    assert re.search(rb"type_secret .*WORD.*artifact: a", done.stderr, re.S)
    assert not re.search(rb"\x1b|failed", done.stderr)
    assert "variable WORD is not set" in cli.refusal(*run, "--secret", f"WORD@{SITE}", "Go.")
    assert "fewer than 4" in cli.refusal(*run, "--secret", f"W@{SITE}", "Go.", env={"W": "abc"})
    assert "needs a server" in server.cloche.refusal(*run, "Go.")
    model.script(call("list_files"))
    done = cli(*run, "--json", "--max-steps", "1", "Go.")
    assert (done.returncode, json.loads(done.stdout)["reason"]) == (1, "max_steps")

    model.script(call("ask", question="Which?"), call("ask", question="Sure?"))
    keyboard, terminal = pty.openpty()
    cli.prefix = ["setsid", "--ctty"]
    with cli.spawn(*run, "-q", "Ask.", stdin=terminal) as child:
        assert child.stderr.readline() == b"cloche: the agent asks: Which?\n"
        os.write(keyboard, b"The left.\n")
        assert b"Sure?" in child.stderr.readline()
        os.write(keyboard, b"\x03")
        child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == 128 + signal.SIGINT
    os.close(keyboard), os.close(terminal)
    assert model.prompts[-1].results[-1] == "The user answers: The left."
    assert session.get("/agent")["turn"]["state"] == "cancelled"


@NO_WINDOW
def test_the_command_line_manages_turns_and_skills(server, session, model):
    def do(verb, *words):
        return server.cli.out("computer", *verb.split(), "work", *words)

    model.script(call("ask", question="Which?"), "Done.")
    place = session.name, do("turn run -d", session.name, "Ask.")
    assert re.search(r"^state +waiting_for_answer$", do("turn inspect --wait", *place), re.M)
    do("turn steer", *place, "Be quick.")
    do("turn answer", *place, "The left.")
    assert re.search(r"steered +Be quick.*ended +completed$", do("agent events -f", *place), re.S)
    assert json.loads(do("agent events --json", session.name))[-1]["summary"] == "Done."
    assert re.search(rf"{place[1]} +goal +completed .*Ask", do("turn ls", session.name))
    model.script(*[call("save_skill", content=SKILL.format(name="asks", body="Ask."))] * 2)
    assert do("skill learn -q --name asks", *place) == "asks 1"
    assert do("skill refine -q --from 1", session.name, "asks", "Be brief.") == "asks 2"
    do("skill activate", "asks", "1")
    assert re.search(r"asks +2 +draft +refine", do("skill drafts"))
    assert re.search(r"asks +1 +active +learn", do("agent skills", session.name))
    do("skill disable", "asks")
    assert re.search(r"asks +no +1 +2 +Orders pens", do("skill ls"))

    model.script(call("list_files"), held := Held())
    with server.cli.spawn("computer", "turn", "run", "work", session.name, "Wait.") as child:
        assert [child.stderr.readline().split()[1] for _ in range(2)] == [b"turn", b"list_files"]
        held.wait()
        server.restart()
        assert (child.wait(PATIENCE), child.stderr.read()[:19]) == (1, b"cloche: interrupted")
    held.released.set()


@NO_WINDOW
def test_the_manual_s_python_runs(server, computer, session, model, monkeypatch, programs, capsys):
    monkeypatch.setenv("CLOCHE_LIBRARY", str(ROOT / "build/lib/libcloche.so"))
    monkeypatch.setenv("CLOCHE_LIBEXEC", str(programs))
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/agent.md").read_text(), re.S)
    saving = call("save_skill", content=SKILL.format(name="invoices", body=""))
    model.script(call("ask", question="Which?"), "Found.", saving, held := Held())
    with sdk.Client(url=server.url, api_key=server.key) as client:
        monkeypatch.setattr("cloche._sync.computers.or_default", lambda _: client)
        scope = {"input": lambda question: f"{question} The last."}
        exec(example.replace('"main"', repr(session.name)), scope)
        assert capsys.readouterr().out.endswith("Found.\n")
        agent, skills = scope["session"].agent, scope["computer"].skills
        assert [(each.skill, each.state) for each in agent.skills()] == [("invoices", "active")]
        learned, first = agent.turns()
        assert (first.info.max_duration, first.info.usage.output_tokens) == (600, 20)
        assert first.events(cursor="3", limit=1)[0].text == "Which?"
        assert [each.type for each in learned.follow()][-3:] == ["drafted", "tool_result", "ended"]
        with pytest.raises(sdk.TurnEnded):
            first.steer("Late.")
        turn = agent.refine("invoices", "Shorter.", max_steps=1)
        with pytest.raises(sdk.Busy):
            agent.run("More.")
        with pytest.raises(sdk.Timeout):
            turn.wait(timeout="1ms")
        held.wait()
        assert (turn.cancel().state, agent.get().state) == ("cancelled", "idle")
        held.released.set()
        assert skills.deactivate("invoices").active_version is None
        skills.remove_version("invoices", "1")
        with pytest.raises(sdk.SkillNotFound):
            skills.get("invoices")


@NO_WINDOW
def test_the_dashboard_shows_turns_and_asks_for_answers_and_consent(
    server, computer, session, model
):
    model.script(
        Say(f"I see {HOSTILE}", (("list_files", {}),)),
        call("ask", question=f"Which account? {HOSTILE}"),
        call("write_file", path="artifacts/who.txt", content=USER),
        "Saved the name.",
        call("ask", question="Anything else?"),
        call("save_skill", content=SKILL.format(name="shown", body="Click.")),
    )
    first = Turn(session, "Find out who is signed in.")
    first.wait()
    with chromium() as browser, signed_in(browser, server) as page:
        page.get_by_role("link", name=f"work / {session.name} asks: Which account?").click()
        question, panel = (
            page.get_by_role("group", name="Question"),
            page.get_by_label("Agent", exact=True),
        )
        shows_as_text(question)
        shows_as_text(panel.get_by_label("Journal"), f"I see {HOSTILE}")
        photograph(page, "question")
        question.get_by_label("Your answer").fill("Ada's.")
        press(question, "Answer")
        expect(panel).to_contain_text(
            re.compile("completed.*Saved the name.*4 steps, 440 tokens", re.S)
        )
        assert model.prompts[2].results[-1] == "The user answers: Ada's."
        with page.expect_download() as download:
            press(panel, "Download who.txt")
        assert download.value.path().read_text() == USER

        panel.get_by_label("A goal for the agent").fill("Go on.")
        press(panel, "Run")
        panel.get_by_label("Tell it something").fill("Slowly.")
        press(panel, "Steer")
        expect(panel.get_by_label("Journal").first).to_contain_text("Slowly.")
        press(panel, "Cancel turn")
        expect(panel.locator("summary").first).to_contain_text("cancelledGo on.")
        expect(question).to_be_hidden()
        photograph(page, "turns")
        page.close()

        pupil = computer.session(next(names))
        pupil.go("/echo?html=" + quote("<a href=/form style='position:fixed;inset:0'>Order</a>"))
        draft(pupil, "teach", goal="Show me where to order.")
        link = pupil.do("desktop", control=True)["url"].removeprefix(server.url)
        with visit(browser, server, link) as guest:
            press(guest, "Take control and record")
            photograph(guest, "consent")
            agree(guest, "Record")
            expect(guest.get_by_text("your steps are recorded")).to_be_visible()
            guest.locator(".yours .live[data-connected] canvas").click()
            expect(guest.get_by_label("Address")).to_have_value(f"{SITE}/form")
            press(guest, "Hand back")
    until(lambda: pupil.get("/agent")["turn"]["draft"])
    assert 'a \\"Order\\"' in model.prompts[-1].words[0]
