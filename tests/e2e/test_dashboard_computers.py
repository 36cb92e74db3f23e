"""Computers in the dashboard and on the hand-over page: one real browser watching another."""

import contextlib
import re
import tempfile
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from browsers import (
    HOSTILE,
    agree,
    chromium,
    follow,
    photograph,
    press,
    shows_as_text,
    signed_in,
    visit,
)
from harness import PATIENCE, Cloche, until
from playwright.sync_api import expect
from servers import Caller, Server
from stand_in_site import PASSWORD, REPORT, USER

WIDTH, HEIGHT = 1024, 640
COMPUTER = "/computers/office"
SITE = "http://login.test"


@pytest.fixture(scope="module")
def server(shared, programs, internet):
    folder = Path(tempfile.mkdtemp(dir=shared))
    folder.chmod(0o755)
    with (
        contextlib.closing(internet.admit(Cloche(programs, folder))) as cloche,
        contextlib.closing(Server(cloche)) as each,
    ):
        each.ok("POST", "/computers", {"name": "office", "width": WIDTH, "height": HEIGHT})
        yield each
        for computer in each.ok("GET", "/computers")["items"]:
            each.ok("DELETE", f"/computers/{computer['id']}")


@pytest.fixture(scope="module")
def browser():
    with chromium() as each:
        yield each


class Agent:
    """It has a new session's token, and nothing more."""

    def __init__(self, server, name, url):
        made = server.ok("POST", f"{COMPUTER}/sessions", {"name": name})
        self.caller, self.base = Caller(server, made["token"]), f"{COMPUTER}/sessions/{name}"
        self.post("tabs", url=url)

    def get(self, route, **query):
        return self.caller.ok("GET", f"{self.base}/{route}", **query)

    def post(self, route, **body):
        return self.caller.ok("POST", f"{self.base}/{route}", body)

    def refusal(self, route, **body):
        return self.caller.send("POST", f"{self.base}/{route}", body).json.get("code")

    def read(self):
        return self.post("observe", screenshot="none")["tree"]

    def act(self, action, name, **more):
        ref = re.search(rf'"{name}".*\[(e\d+)\]', self.read())[1]
        return self.post("act", action=action, ref=ref, **more)["tab"]


def echo(html):
    return f"{SITE}/echo?{urllib.parse.urlencode({'html': html})}"


def click_screen(page, x, y):
    """x and y are in the remote page, which is shown scaled."""
    canvas = page.locator(".yours .live[data-connected] canvas")
    scale = canvas.bounding_box()["width"] / WIDTH
    canvas.click(position={"x": x * scale, "y": y * scale})


def await_colour(page, colour):
    """Of the screen's lowest corner, as near as a JPEG has it."""
    canvas = page.locator(".live[data-connected] canvas")
    script = "(c) => [...c.getContext('2d').getImageData(9, c.height - 9, 1, 1).data]"
    until(lambda: canvas.evaluate(script) == pytest.approx([*colour, 255], abs=8))


def test_a_person_signs_in_and_the_agent_finishes_the_task(server, browser, internet):
    agent = Agent(server, "orders", SITE)
    assert '"Sign in"' in agent.read()
    agent.post("control/request", reason="Please sign in, so that I can place the order.")
    with ThreadPoolExecutor(1) as thread, signed_in(browser, server) as page:
        waited = thread.submit(
            agent.get, "control", until_agent=True, timeout_ms=int(3000 * PATIENCE)
        )
        page.get_by_role("link", name="office / orders asks for help: Please sign in").click()
        expect(page.get_by_label("Address")).to_have_value(f"{SITE}/login")
        press(page, "Take control")
        click_screen(page, 200, 120)
        page.keyboard.type(USER)
        page.keyboard.press("Tab")
        page.keyboard.type(PASSWORD)
        assert agent.refusal("act", action="click", x=200, y=240) == "person_in_control"
        assert agent.refusal("observe") == "person_in_control"
        photograph(page, "session")
        click_screen(page, 200, 240)
        expect(page.get_by_role("group", name="Tabs")).to_contain_text("Account")
        assert not waited.done()
        press(page, "Hand back")
        assert waited.result()["holder"] == "agent"
        expect(page.locator(".handoffs .badge")).to_have_text(["returned", "taken", "requested"])

    assert f"Signed in as {USER}" in agent.read()
    agent.caller.ok("PUT", f"{agent.base}/files", b"the paper", path="paper.txt")
    agent.act("click", "Order")
    agent.act("select", "Colour", value="Blue")
    agent.act("type", "Note", text="urgent", clear=True)
    agent.act("attach", "Paper", paths=["paper.txt"])
    assert agent.act("click", "Send")["title"] == "Thanks"
    (order,) = internet.site.orders
    assert (order["colour"], order["note"], order["paper"]) == (b"b", b"urgent", b"the paper")

    agent.post("tabs", url=f"{SITE}/links")
    agent.act("click", "Report")
    (download,) = until(lambda: [each for each in agent.get("downloads")["items"] if each["path"]])
    assert agent.caller.send("GET", f"{agent.base}/files", path=download["path"]).body == REPORT
    agent.act("click", "Help")
    until(lambda: '"Done"' in agent.read())
    agent.act("click", "Done")
    until(lambda: '"Onward"' in agent.read())

    server.ok("POST", f"{COMPUTER}/diagnostics")
    runtime = server.ok("GET", COMPUTER)["runtime"]["id"]
    assert files_with(server.cloche.folder, PASSWORD) == []
    assert server.ok("POST", f"{COMPUTER}/stop")["runtime"] is None
    assert files_with(server.cloche.folder, PASSWORD) == []
    assert files_with(server.cloche.folder, "Please sign in") != []
    assert server.ok("POST", f"{COMPUTER}/start")["runtime"]["id"] != runtime
    agent.post("tabs", url=SITE)
    assert re.search(f"Signed in as {USER}.*Theme: dark", agent.read(), re.S)


def files_with(folder, text):
    """The server's log is there, and all of CLOCHE_HOME: records, journals and disks."""
    found = []
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                content = path.read_bytes()
                if any(text.encode(each) in content for each in ("utf-8", "utf-16-le")):
                    found.append(path)
    return found


def test_the_hand_over_page_needs_only_its_link(server, browser):
    html = f"""<body style="background: teal"><script>document.title = {HOSTILE!r}</script>
    <input class=at style="top: 100px" aria-label=Field>
    <button class=at style="top: 200px" onclick="this.innerText = prompt(document.title)">Ask"""
    agent = Agent(server, "linked", echo(html))
    link = server.ok("POST", f"{agent.base}/control/request", {"reason": HOSTILE})["desktop"]
    path = link["url"].removeprefix(server.url)
    with visit(browser, server, path, permissions=["clipboard-write"]) as page:
        tabs = page.get_by_role("group", name="Tabs")
        shows_as_text(page.locator("blockquote"))
        shows_as_text(tabs)
        assert page.url == f"{server.url}/dashboard/handoff"
        await_colour(page, (0, 128, 128))
        photograph(page, "handoff")
        press(page, "Take control")
        expect(page.get_by_text("You are in control")).to_be_visible()
        server.restart()
        expect(page.locator(".live:not([data-connected])")).to_be_visible()

        click_screen(page, 200, 120)
        page.keyboard.type("Typed, ")
        page.evaluate("navigator.clipboard.writeText('pästed, ')")
        page.keyboard.press("Control+v")
        page.get_by_label("Text for the selected field").fill("sent ✓")
        page.keyboard.press("Enter")
        click_screen(page, 200, 220)
        question = page.get_by_role("alertdialog")
        shows_as_text(question)
        photograph(page, "handoff-dialog")
        question.get_by_label("Answer").fill("Answered")
        press(question, "OK")
        expect(question).to_be_hidden()

        page.reload()
        press(page, "Full screen")
        expect(page.locator(":fullscreen canvas")).to_be_visible()
        press(page, "Full screen")
        press(page, "New tab")
        expect(page.get_by_label("Address")).to_have_value("about:blank")
        page.get_by_label("Address").fill(f"{SITE}/form")
        page.keyboard.press("Enter")
        await_colour(page, (255, 255, 255))
        press(page, "Close Form")
        await_colour(page, (0, 128, 128))
        page.keyboard.press("Shift+Escape")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading")).to_have_text("Thank you")
        assert re.search("Typed, pästed, sent ✓.*Answered", agent.read(), re.S)

        watcher = server.ok("POST", f"{agent.base}/desktop", {})
        page.goto(watcher["url"])
        expect(page.get_by_text("only lets you watch")).to_be_visible()
        expect(page.get_by_role("button", name="Take control")).to_have_count(0)
        server.ok("DELETE", agent.base)
        expect(page.get_by_role("heading")).to_have_text("This link no longer works")
    assert link["token"] not in server.log.read_text()


def test_declining_and_forcing_are_recorded(server, browser):
    agent = Agent(server, "shared", f"{SITE}/popup")
    agent.post("control/request", reason="Solve this.")
    with signed_in(browser, server, "computers/office/sessions/shared") as page:
        press(page, "Decline")
        page.get_by_label("Note").fill(HOSTILE)
        agree(page, "Decline")
        shows_as_text(page.locator(".handoffs"))
        press(page, "Share a link")
        other = Caller(server, page.get_by_label("Link", exact=True).input_value().split("#")[1])
        agree(page, "Cancel")
        other.ok(
            "POST", f"{agent.base}/control/take", {"if_version": agent.get("control")["version"]}
        )
        press(page, "Take it from them")
        agree(page, "Force")
        press(page, "Hand back")
        events = ["returned", "forced", "taken", "declined", "requested"]
        expect(page.locator(".handoffs .badge")).to_have_text(events)
        press(page, "Delete session")
        agree(page, "Delete")
        expect(page.get_by_role("link", name="shared")).to_have_count(0)


def test_a_computers_states_and_a_failed_save(server, browser):
    server.ok("PATCH", COMPUTER, {"labels": {"note": HOSTILE}})
    with signed_in(browser, server, color_scheme="dark") as page:
        state = page.locator("h1 .badge")
        follow(page, "Its computer →")
        expect(state).to_have_text("running")
        follow(page, "Computers")
        shows_as_text(page.locator("tbody"))
        photograph(page, "computers")
        follow(page, "office")
        press(page, "Change the idle timeout")
        page.get_by_label("Minutes").fill("90")
        agree(page, "Change")
        expect(page.locator(".facts")).to_contain_text(re.compile("in 1 h (29|30) min, unless"))
        for verb, reached in [("Pause", "paused"), ("Resume", "running")]:
            press(page, verb)
            expect(state).to_have_text(reached)

        # A folder is in the way of the file that a save writes first.
        name = server.ok("GET", COMPUTER)["id"]
        obstacle = server.cloche.home / f"sign-ins/{name}.json.draft"
        obstacle.mkdir(parents=True)
        press(page, "Stop")
        expect(page.get_by_role("alert")).to_contain_text("sign-ins were not saved")
        photograph(page, "computer")
        with page.expect_response("**/stop") as again:
            press(page, "Save again")
        assert again.value.json()["code"] == "save_failed"
        page.reload()
        press(page, "Release")
        agree(page, "Release")
        expect(state).to_have_text("stopped")
        obstacle.rmdir()
        press(page, "Delete")
        agree(page, "Delete")
        expect(page.get_by_text("No computers yet")).to_be_visible()
