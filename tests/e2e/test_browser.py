"""What a computer's browser does. One browser serves the file, with a session for each test."""

import base64
import contextlib
import itertools
import os
import re
import signal
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import Cloche, until
from pilots import HEIGHT, HOME, WIDTH, Pilot, PilotError, Runtime, Viewer
from stand_in_site import PASSWORD, REPORT, USER

SITE = "http://login.test"
ENTER, TAB, ESCAPE, CONTROL = 0xFF0D, 0xFF09, 0xFF1B, 0xFFE3
names = (f"s{number}" for number in itertools.count())


class Session:
    def __init__(self, pilot):
        self.pilot, self.name = pilot, next(names)

    def __call__(self, op, **args):
        return self.pilot.call(op, session=self.name, **args)

    def go(self, url):
        return self("tab.navigate", tab="active", url=SITE + url if url[0] == "/" else url)

    def show(self, html):
        return self.go("/echo?html=" + quote(html))

    def tree(self, **args):
        return self("observe", screenshot="none", **args)["tree"]

    def ref(self, line):
        tree = self.tree()
        found = re.search(re.escape(line) + r" \[(e\d+)\]", tree)
        assert found, tree
        return found[1]

    def act(self, action, on=None, **args):
        return self("act", action=action, **({"ref": self.ref(on)} if on else {}), **args)["tab"]

    def heard(self):
        """What the page's recorder has written."""
        return re.findall(r'text "(\S+)"', self.tree())

    def tabs(self, **args):
        return self("tab.list", **args)["items"]

    def downloads(self, count):
        def finished():
            items = self("download.list")["items"]
            return [each["state"] for each in items] == ["completed"] * count and items

        return until(finished)

    def sign_in(self):
        self.go("/login")
        self.act("type", 'textbox "User"', text=USER)
        return self.act("type", 'textbox "Password"', text=PASSWORD, submit=True)


@contextlib.contextmanager
def refused(kind, part=""):
    with pytest.raises(PilotError) as caught:
        yield
    assert caught.value.type == kind, caught.value
    assert part in caught.value.message


@pytest.fixture(scope="module")
def home(shared, programs, internet):
    cloche = Cloche(programs, Path(tempfile.mkdtemp(dir=shared)))
    with contextlib.closing(cloche):
        yield internet.admit(cloche)


@pytest.fixture(scope="module")
def runtime(home):
    runtime = Runtime(home)
    yield runtime
    assert runtime.close() == []


@pytest.fixture(scope="module")
def pilot(runtime):
    pilot = Pilot(runtime)
    assert "Chrome/" in pilot.call("bind", credential="first")["version"]
    return pilot


@pytest.fixture
def make_session(pilot):
    made = []
    yield lambda: made.append(Session(pilot)) or made[-1]
    for each in made:
        each("session.close")
    for orphan in pilot.call("orphan.list")["items"]:
        pilot.call("orphan.discard", orphan=orphan["id"])


@pytest.fixture
def session(make_session):
    return make_session()


def test_observe_gives_a_picture_and_a_tree_in_which_no_password_shows(session):
    session("tab.create", url=SITE + "/login")
    session.act("type", 'textbox "User"', text=USER)
    session.act("type", x=150, y=180, text=PASSWORD)
    seen = session("observe")
    assert (seen["url"], seen["title"], seen["dialog"]) == (SITE + "/login", "Login", None)
    assert seen["viewport"] == {"width": WIDTH, "height": HEIGHT, "scroll_x": 0, "scroll_y": 0}
    picture = base64.b64decode(seen["screenshot"]["base64"])
    assert struct.unpack(">x3s12xII", picture[:24]) == (b"PNG", WIDTH, HEIGHT)
    assert re.sub(r" \[e\d+\]", "", seen["tree"]).splitlines()[-3:] == [
        f'  textbox "User" value="{USER}"',
        '  textbox "Password" filled focused',
        '  button "Sign in"',
    ]
    other = session("observe", screenshot="jpeg", tree=False)
    assert base64.b64decode(other["screenshot"]["base64"]).startswith(b"\xff\xd8")
    assert other["tree"] is None
    assert session.act("click", 'button "Sign in"')["title"] == "Account"


def test_tabs_are_made_named_chosen_and_closed(session):
    (blank,) = session.tabs()
    made = session("tab.create", url=SITE + "/events", label="work")
    assert (made["title"], made["label"], made["active"]) == ("Events", "work", True)
    assert session("tab.activate", tab=blank["id"])["active"]
    assert session("observe", tab="work")["title"] == "Events"
    with refused("conflict", "already"):
        session("tab.label", tab="active", label="work")
    assert session("tab.navigate", tab="work", url=SITE + "/links")["title"] == "Links"
    steps = [("back", "Events"), ("reload", "Events"), ("forward", "Links")]
    for history, title in steps:
        assert session("tab.navigate", tab="work", history=history)["title"] == title
    with refused("navigation_failed", "no later page"):
        session("tab.navigate", tab="work", history="forward")
    assert session("tab.navigate", tab="work", url=SITE + "/links#end")["url"].endswith("#end")
    session("tab.close", tab="active")
    assert [(tab["id"], tab["active"]) for tab in session.tabs()] == [(made["id"], True)]
    with refused("tab_not_found"):
        session("observe", tab=blank["id"])


def test_a_navigation_that_fails_says_why(session):
    with refused("navigation_failed", "name is unknown"):
        session.go("http://absent.test/")
    with refused("navigation_failed", "network policy"):
        session.go("http://inner.test/")
    with refused("invalid_argument", "http://"):
        session.go("login.test")
    with refused("timeout", "timeout_ms"):
        session("tab.navigate", tab="active", url=SITE + "/stall", timeout_ms=100)
    assert session.go("/absent")["title"] == "Not found"
    slow = f"{SITE}/echo?html=<img src=/stall>"
    assert session("tab.navigate", tab="active", url=slow, timeout_ms=3000)["title"] == "Echo"


def test_input_is_trusted(session):
    session.go("/events")
    session.act("move", x=110, y=110)
    session.act("click", 'button "Pad"', modifiers=["Shift"])
    session.act("double_click", x=110, y=110)
    session.act("right_click", x=110, y=110)
    session.act("type", 'textbox "Field"', text="a!é😀")
    assert 'value="a!é😀"' in session.tree()
    session.act("key", keys="Control+a x")
    session.act("scroll", dy=300)
    assert session("observe")["viewport"]["scroll_y"] == 300
    session.act("click", 'button "Far"')
    assert session.heard() == [
        *("enter", "click:+pad", "click:pad", "click:pad", "dblclick:pad", "contextmenu:pad"),
        *("keydown:KeyA", "keydown:+Digit1", "keydown:", "keydown:"),
        *("keydown:^ControlLeft", "keydown:^KeyA", "keydown:KeyX"),
        *("wheel:", "change:field", "click:far"),
    ]
    assert 'value="x"' in session.tree()


def test_bad_actions_are_refused(session):
    session.go("/events")
    old = session.ref('button "Pad"')
    assert session.ref('button "Pad"') == old
    for part, args in {
        "outside the viewport": {"action": "click", "x": WIDTH, "y": 0},
        "either ref": {"action": "click"},
        "no key 'Entr'": {"action": "key", "keys": "a Entr"},
        "not a select": {"action": "select", "ref": old, "value": "x"},
        "one of duration_ms": {"action": "wait"},
    }.items():
        with refused("invalid_argument", part):
            session("act", **args)
    assert session.heard() == []
    session.show("<button>Under</button><div style='position: fixed; inset: 0'></div>")
    with refused("invalid_argument", "covered"):
        session.act("click", 'button "Under"')
    session.show("<button onclick=this.remove()>Once</button>")
    once = session.ref('button "Once"')
    session.act("click", ref=once)
    for stale in (old, once, "e999999"):
        with refused("reference_not_found"):
            session.act("click", ref=stale)


def test_a_form_is_filled_in_and_sent(session, runtime, internet):
    session.go("/form")
    session.act("select", 'combobox "Colour"', value="Blue")
    with refused("invalid_argument", "no option 'Grey'"):
        session.act("select", 'combobox "Colour"', value="Grey")
    session.act("type", 'textbox "Note"', text="gone", clear=True)
    session.act("type", 'textbox "Note"', text="one\n" + "x" * 600, clear=True)
    session.act("click", 'checkbox "Gift"')
    session.act("attach", 'button "Paper"', paths=[runtime.offer("a.txt", b"first")])
    session.act("attach", 'button "Add photo"', paths=[runtime.offer("b.txt", b"second")])
    with refused("invalid_argument", "to attach"):
        session.act("attach", 'button "Paper"', paths=[HOME + "/attach/../xauthority"])
    assert {"change:colour", "change:paper", "change:photo"} <= set(session.heard())
    assert session.act("click", 'button "Send"')["title"] == "Thanks"
    assert internet.site.orders[-1] == {
        "colour": b"b",
        "note": b"one\r\n" + b"x" * 600,
        "gift": b"on",
        "paper": b"first",
        "photo": b"second",
    }


def test_things_are_dragged_and_dropped(session):
    session.go("/drag")
    session.act("drag", 'text "Card"', to_ref=session.ref('text "Bin"'))
    session.act("drag", x=200, y=120, to_x=200, to_y=320)
    assert session.heard() == ["Card", "Bin", "ace", "drop:bin", "ace", "drop:bin"]


def test_frames_of_any_origin_are_seen_and_worked(session):
    session.go("/frames")
    assert re.search(r'iframe "Near".*\n  heading "Help"', session.tree())
    session.act("click", 'button "Pad"')
    session.act("type", 'textbox "Field"', text="k")
    session.act("click", 'button "Far"')
    assert {"click:pad", "keydown:KeyK", "click:far"} <= set(session.heard())
    session.act("wait", text="click:far")


def test_waiting(session):
    session.show("""<script>setTimeout(() => document.body.append("Ready"), 100)</script>
        <button onclick="setTimeout(() => location = '/links', 100)">Go</button>""")
    session.act("wait", text="Ready")
    with refused("timeout", "Never"):
        session.act("wait", text="Never", timeout_ms=50)
    session.act("click", 'button "Go"')
    assert session.act("wait", url="test/links")["title"] == "Links"
    session.act("wait", duration_ms=1)


def test_dialogs_are_shown_and_answered(session):
    session.go("/dialogs")
    alert = {"type": "alert", "message": "Hello", "default_text": ""}
    assert session.act("click", 'button "Alert"')["dialog"] == alert
    assert session("observe")["dialog"] == alert
    with refused("dialog_open"):
        session.act("click", x=1, y=1)
    assert session.act("dialog", accept=True)["dialog"] is None
    session.act("click", 'button "Confirm"')
    session.act("dialog", accept=False)
    assert session.act("click", 'button "Prompt"')["dialog"]["default_text"] == "nobody"
    session.act("dialog", accept=True, text="Ada")
    assert {"alerted", "sure:false", "name:Ada"} <= set(session.heard())
    session.act("click", 'button "Cling"')
    with refused("dialog_open", "beforeunload"):
        session.go("/links")
    assert session.act("dialog", accept=True)["title"] == "Links"


def test_a_popup_joins_the_session_of_its_opener(session, make_session):
    opener = session.go("/links")
    other = make_session()
    other("session.focus")
    popup = session.act("click", 'button "Help"')
    assert (popup["title"], popup["opener"]) == ("Popup", opener["id"])
    picture = base64.b64decode(session("observe")["screenshot"]["base64"])
    assert struct.unpack(">II", picture[16:24]) == (WIDTH, HEIGHT)
    session.act("click", 'button "Done"')
    until(lambda: [tab["id"] for tab in session.tabs()] == [opener["id"]])
    assert session.act("click", 'link "Onward"', modifiers=["Control"])["title"] == "Events"
    assert (len(session.tabs()), len(other.tabs())) == (2, 1)


def test_downloads_land_in_their_session_or_become_orphans(session, make_session, pilot, runtime):
    other = make_session()
    other.go("/links")
    other.act("click", 'link "Report"')
    other.act("click", 'link "Report in a tab"')
    other.downloads(2)
    other.go("/report?name=../../.profile")
    first, second, third = other.downloads(3)
    assert (first["name"], first["size_bytes"]) == ("report.csv", len(REPORT))
    assert re.fullmatch(r"[^./][^/]*profile", third["name"])
    file = runtime.root / first["file"][1:]
    assert file.read_bytes() == REPORT
    with refused("download_not_found"):
        session("download.delivered", id=first["id"], path="report.csv")
    other("download.delivered", id=first["id"], path="report.csv")
    assert not file.exists()
    assert other.downloads(3)[0]["path"] == "report.csv"

    other("session.close")
    assert [each["id"] for each in pilot.call("orphan.list")["items"]] == [
        second["id"],
        third["id"],
    ]
    session("orphan.claim", orphan=second["id"])
    pilot.call("orphan.discard", orphan=third["id"])
    assert session.downloads(1) == [second]
    with refused("orphan_not_found"):
        pilot.call("orphan.discard", orphan=third["id"])


def test_a_window_with_no_opener_is_an_orphan(session, pilot):
    session.go("/links")
    session.act("click", 'link "Onward"', modifiers=["Shift"])
    (orphan,) = until(lambda: pilot.call("orphan.list")["items"])
    session("orphan.claim", orphan=orphan["id"])
    assert session.act("wait", url="/events")["id"] == orphan["id"]


def test_two_sessions_act_at_once(make_session):
    def work(session, letter):
        session.go("/events")
        for _ in range(4):
            session.act("type", x=280, y=180, text=letter * 5)
        assert f'value="{letter * 20}"' in session("observe")["tree"]

    first, second = make_session(), make_session()
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, (first, second), "ab"))
    with refused("tab_not_found"):
        first("observe", tab=second.tabs()[0]["id"])


def test_what_a_page_says_is_bounded(session):
    session.show(r"""<body><script>document.title = "t".repeat(9999);
        document.body.append("odd\0\ud800\nbutton \"Fake\" [e1]");
        for (let i = 0; i < 400; i++) document.write("<p>" + "word ".repeat(60))</script>""")
    seen = session("observe", screenshot="none")
    assert len(seen["title"]) == 1024
    lines = seen["tree"].splitlines()
    assert re.match(r'text "odd.*button \\"Fake\\" \[e1\]" \[e\d+\]$', lines[0])
    assert lines[-1].startswith("(cut:")
    assert len(seen["tree"].encode()) < 66_000


def test_a_page_that_hangs_can_be_left(session):
    session.show("<button onclick='for (;;);'>Spin</button>")
    with refused("timeout", "close its tab"):
        session.act("click", 'button "Spin"', timeout_ms=300)
    session("tab.close", tab="active")
    assert session.go("/events")["title"] == "Events"


INNER_PAGES = [
    "file:///etc/passwd",
    "chrome://version/",
    "devtools://devtools/bundled/inspector.html",
    f"view-source:{SITE}/login",
]


def test_only_the_web_can_be_opened(session, pilot):
    for url in [*INNER_PAGES, "FILE:/etc", "about:version", "javascript:x", " chrome://gpu"]:
        with refused("navigation_blocked"):
            session.go(url)
    # Chromium itself would follow the last: that is refused by policy.
    for url in [*INNER_PAGES[:3], "mailto:ada@login.test"]:
        with refused("navigation_blocked"):
            session.go("/redirect?to=" + quote(url))
    with refused("navigation_failed", "no web page"):
        session.go("/redirect?to=" + quote(INNER_PAGES[3]))
    session.show(
        "".join(
            f"""<iframe src="{url}"></iframe><a href="{url}" download>Save</a><a href="{url}">Go</a>
            <button onclick="open('{url}')">Open</button>"""
            for url in INNER_PAGES
        )
        + "<button onclick='for (const each of document.querySelectorAll(`[href], [onclick^=o]`)) "
        "each.click()'>All</button>"
    )
    assert "root:" not in session.tree()
    session.act("click", 'button "All"')
    session.act("key", keys="Control+u F12 Control+Shift+i Control+h Control+o")
    for tab in session.tabs():
        assert tab["url"].startswith((SITE, "about:blank"))
    assert not [each for each in session("download.list")["items"] if each["state"] != "failed"]
    assert pilot.call("orphan.list")["items"] == []


def renderers(runtime):
    return [pid for pid, line in runtime.programs().items() if "--type=renderer" in line]


def browser_of(runtime):
    (pid,) = (
        pid
        for pid, line in runtime.programs().items()
        if "--remote-debugging-pipe" in line and "--type=" not in line
    )
    return pid


def test_renderers_are_in_a_sandbox_of_their_own(session, runtime):
    def filters(pid):
        return int(
            re.search(r"Seccomp_filters:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        )

    def confined(pid):
        spaces = (f"/proc/{{}}/ns/{kind}" for kind in ("user", "pid", "net"))
        return (
            all(
                os.readlink(each.format(pid)) != os.readlink(each.format(browser))
                for each in spaces
            )
            and filters(pid) > filters(browser)
            and not os.path.exists(f"/proc/{pid}/root/etc")
        )

    def all_confined():
        with contextlib.suppress(OSError):
            return {confined(pid) for pid in renderers(runtime)} == {True}

    session.go("/events")
    browser = browser_of(runtime)
    until(all_confined)


def test_a_shell_reaches_nothing_of_the_browser(session, runtime):
    session.go("/events")
    script = """
    find /computer /tmp /var/tmp /dev/shm -user 900 -readable 2>/dev/null || true
    awk '$4 == "00010000" && $8 ~ /^@/' /proc/net/unix
    awk '$4 == "0A" && $8 == 900' /proc/net/tcp /proc/net/tcp6
    python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("\\0/tmp/.X11-unix/X0")' 2>&1 |
        tail -n 1"""
    said = runtime.cloche.inside(runtime.id, script, "-u", "2000:2000")
    assert said == "OSError: [Errno 98] Address already in use"


def test_a_person_takes_over_at_the_screen(session, runtime):
    session.go("/login")
    with Viewer(runtime, session.name, "eve") as eve, Viewer(runtime, session.name, "ann") as ann:
        assert ann.size == [WIDTH, HEIGHT]
        first = ann.picture()
        assert first.startswith(b"\xff\xd8")
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(session.act, "wait", text="Never")
            session("control", person="ann")
            with refused("person_in_control"):
                waiting.result()
        for op in ("observe", "tab.list"):
            with refused("person_in_control"):
                session(op)
        with refused("person_in_control"):
            session.act("click", x=1, y=1, viewer="eve")
        assert session.tabs(viewer="eve")

        ann.click(150, 120)
        for keysym in (ord("Z"), 0x6C1, 0x1004E2D):
            ann.press(keysym)
        eve.press(ord("!"))
        eve.picture()
        ann.paste("é€")
        until(lambda: 'value="Z\u0430中é€"' in session.tree(viewer="ann"))
        assert ann.picture(changed=True) != first
        ann.press(CONTROL, ord("a"))
        for keysym in (*map(ord, USER), TAB, *map(ord, PASSWORD), ENTER):
            ann.press(keysym)
        until(lambda: session.tabs(viewer="ann")[0]["title"] == "Account")
    session("control", person=None)
    assert f"Signed in as {USER}" in session.tree()


def test_a_person_can_use_selects_dialogs_and_popups(session, runtime):
    def sees(text):
        until(lambda: re.search(text, session.tree(viewer="ann") or ""))

    def go(path):
        session("tab.navigate", tab="active", url=SITE + path, viewer="ann")

    session("control", person="ann")
    with Viewer(runtime, session.name, "ann") as ann:
        go("/form")
        ann.click(150, 120)
        sees('"Colour".* expanded')
        ann.click(150, 180)
        sees('"Colour".* value="Green"')

        go("/dialogs")
        ann.click(150, 120)
        until(lambda: session.tabs(viewer="ann")[0]["dialog"])
        ann.press(ENTER)
        sees("sure:true")

        go("/events")
        ann.click(500, 300, mask=1 << 4)
        sees("wheel:")

        go("/links")
        ann.click(150, 120)
        sees('button "Done"')
        session("tab.activate", tab="active", viewer="ann")
        shown = {ann.picture()}
        ann.click(150, 120)
        until(lambda: len(session.tabs(viewer="ann")) == 1)
        until(lambda: ann.picture(changed=True) not in shown)


def test_sign_ins_go_from_one_runtime_to_the_next(session, pilot, home, internet):
    session.sign_in()
    odd = "localStorage.odd = '\\0\\ud800'"
    session.go(f"http://other.test/echo?html=<script>{odd}</script>")
    asked = len(internet.site.requests)
    saved = pilot.call("save")
    assert saved["credential"] == "first"
    stored = saved["sign_ins"]
    assert {"origin": SITE, "local_storage": {"theme": "dark"}} in stored["origins"]
    assert [(each["name"], each["http_only"]) for each in stored["cookies"]] == [("token", True)]
    with refused("conflict"):
        pilot.call("bind", credential="again")

    with contextlib.closing(Runtime(home)) as runtime:
        later = Pilot(runtime)
        with refused("conflict", "not bound"):
            later.call("save")
        later.call("bind", credential="second", sign_ins=stored)
        assert later.call("save")["sign_ins"] == stored
        assert len(internet.site.requests) == asked
        again = Session(later)
        assert again.go("/account")["title"] == "Account"
        assert "Theme: dark" in again.tree()
        script = "document.title = [...localStorage.odd].map((c) => c.charCodeAt())"
        assert (
            again.go(f"http://other.test/echo?html=<script>{script}</script>")["title"] == "0,55296"
        )


def test_a_crashed_tab_says_so_and_recovers(session, runtime):
    session.go("/events")
    for pid in renderers(runtime):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    with refused("tab_crashed"):
        session("observe")
    assert session.tabs()[0]["crashed"]
    assert 'button "Pad"' in session("observe")["tree"]
    assert not session.tabs()[0]["crashed"]


def test_a_crashed_browser_says_so_and_comes_back_signed_in(session, pilot, runtime):
    session.sign_in()
    pilot.call("save")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(session.act, "wait", text="Never")
        os.kill(browser_of(runtime), signal.SIGKILL)
        with refused("browser_crashed"):
            waiting.result()
    assert session.go("/account")["title"] == "Account"
    assert "Theme: dark" in session.tree()
    status = pilot.call("status")
    assert (status["restarts"], status["crashes"][-1]["cause"]) == (1, "signal 9")
    assert "login.test" not in str(status)


def test_the_browser_has_asked_for_nothing_by_itself(pilot, internet):
    asked = set(re.findall(r"query\[\w+\] (\S+)", internet.log("queries")))
    assert {name for name in asked if not name.endswith(".test")} == set()
