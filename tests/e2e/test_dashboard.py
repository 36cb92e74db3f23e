"""The dashboard's files, and its pages for sandboxes in a real browser."""

import re
import signal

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
from playwright.sync_api import expect
from servers import Caller, lasting_server


@pytest.fixture(scope="module")
def server(shared, programs):
    with lasting_server(shared, programs, "--allow-folder", shared) as each:
        yield each


@pytest.fixture(scope="module")
def browser():
    with chromium() as each:
        yield each


@pytest.fixture(scope="module")
def box(server):
    return server.create(name="dev", labels={"note": HOSTILE}, sample_ms=1000)


def test_the_pages_need_no_key_and_have_a_strict_policy(server):
    stranger = Caller(server, None)
    for path in ("//", "//dashboard"):
        reply = stranger.send("GET", path)
        assert (reply.status, reply.headers["Location"]) == (302, "./dashboard/")
    for path in ("//dashboard/", "//dashboard/handoff"):
        reply = stranger.send("GET", path)
        policy = reply.headers["Content-Security-Policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
        assert (reply.body[:15], reply.headers["Set-Cookie"]) == (b"<!doctype html>", None)
    assert stranger.send("POST", "//dashboard/").status == 405


def test_a_library_is_sought_in_the_home_and_nothing_else_there_is_served(server):
    stranger, folder = Caller(server, None), server.cloche.home / "web/node_modules"
    missing = stranger.send("GET", "//dashboard/packages/extra/a.js")
    assert re.search(r"npm install .* @xterm/xterm@\d", missing.json["detail"])
    (folder / "extra").mkdir(parents=True)
    (folder / "extra/a.js").write_text("export {};")
    (folder / "link").symlink_to("../..")
    assert stranger.send("GET", "//dashboard/packages/extra/a.js").body == b"export {};"
    for path in ("../../", "%2e%2e/%2e%2e/", "..%2f..%2f", "link/", f"{server.cloche.home}/"):
        for start in ("//dashboard/", "//dashboard/packages/"):
            assert stranger.send("GET", f"{start}{path}cloche.db").status == 404
    assert stranger.send("GET", "//dashboard/packages/extra").status == 404


def test_a_ports_host_name_never_has_the_dashboard(server, box):
    for path in ("//", "//dashboard/", "//dashboard/app.js"):
        for caller in (server, Caller(server, None)):
            reply = caller.send("GET", path, None, {"Host": f"8000-{box}.sbx.localhost"})
            assert reply.status in (401, 403, 502)


def test_signing_in_and_out(server, browser):
    made = server.ok("POST", "/keys", {"owner": "visitor"})
    with visit(browser, server) as page:

        def sign_in(key):
            page.get_by_label("API key").fill(key)
            press(page, "Sign in")

        sign_in("cloche_wrong")
        expect(page.get_by_role("alert")).to_contain_text("does not know that key")
        photograph(page, "sign-in")
        sign_in(made["key"])
        expect(page.get_by_text("No sandboxes yet")).to_be_visible()
        page.reload()
        press(page, "Sign out")
        expect(page.get_by_label("API key")).to_be_visible()
        assert page.evaluate("sessionStorage.length + localStorage.length") == 0
        sign_in(made["key"])
        expect(page.get_by_text("No sandboxes yet")).to_be_visible()
        server.ok("DELETE", f"/keys/{made['id']}")
        # Its next call tells it, and it may have made one already.
        page.evaluate("document.querySelector('select')?.dispatchEvent(new Event('change'))")
        expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_the_list_is_live_acts_and_survives_a_restart(server, browser):
    ada = server.owner("ada")
    with signed_in(browser, ada) as page:
        expect(page.get_by_text("No sandboxes yet")).to_be_visible()
        ada.create(name="job", labels={"note": HOSTILE})
        row = page.get_by_role("row").filter(has_text="job")
        shows_as_text(row)
        expect(row).to_contain_text(re.compile(r"\d+%[\d.]+ [KM]?i?B"))
        for verb, state in [("Pause", "paused"), ("Resume", "running"), ("Stop", "stopped")]:
            press(row, f"{verb} job")
            expect(row.locator(".badge")).to_have_text(state)
        server.stop(signal.SIGKILL)
        expect(page.get_by_text("Reconnecting")).to_be_visible()
        server.cloche.out("start", "ada~job")
        server.start()
        expect(row.locator(".badge")).to_have_text("running")
        expect(page.get_by_text("Reconnecting")).to_be_hidden()

        press(page, "New sandbox")
        page.get_by_label("Name", exact=True).fill("job")
        agree(page, "Create")
        expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("job")
        photograph(page, "create")
        page.get_by_label("Name", exact=True).fill("second")
        page.get_by_role("dialog").get_by_label("Network").select_option("None")
        agree(page, "Create")
        expect(page.get_by_role("heading", level=1)).to_have_text("secondrunning")
        assert ada.ok("GET", "/sandboxes/second")["spec"]["network"]["mode"] == "none"
        follow(page, "Sandboxes")
        expect(page.locator("tbody tr")).to_have_count(2)
        photograph(page, "list")
        page.get_by_role("searchbox").fill("note=")
        expect(page.locator("tbody tr")).to_have_count(1)
        press(row, "Remove job")
        agree(page, "Remove")
        expect(page.get_by_text("No sandbox matches")).to_be_visible()
        page.goto(f"{server.url}/dashboard/#/sandboxes/nothing")
        expect(page.get_by_role("alert")).to_contain_text("nothing")


def test_plots_logs_and_the_network_trail(server, browser, box):
    hog = "import time; kept = b'x' * (40 << 20); print(flush=True); time.sleep(600)"
    server.ok("POST", f"/sandboxes/{box}/commands", {"argv": ["python3", "-c", hog]})
    with signed_in(browser, server, "sandboxes/dev") as page:
        expect(page.locator(".plot.memory strong")).to_have_text(re.compile(r"[4-9]\d.* MiB"))
        expect(page.locator(".plot.cpu polyline")).to_have_attribute("points", re.compile(" "))
        shows_as_text(page.locator("main"))
        photograph(page, "overview")

        follow(page, "Logs")
        log = page.get_by_role("log")
        say = ["printf", r"\033[31m%s\033[0m\nsafe\342\200\256txt\n", HOSTILE]
        server.ok("POST", f"/sandboxes/{box}/exec", {"argv": say})
        shows_as_text(log)
        expect(log).to_contain_text("safe<U+202E>txt")
        expect(log).not_to_contain_text("[31m")
        server.restart()
        server.sh(box, "echo after the restart >&2")
        expect(log.locator(".stderr")).to_contain_text("after the restart")
        expect(log.get_by_text("txt")).to_have_count(1)
        photograph(page, "logs")
        page.get_by_label("Source").select_option("stdout")
        server.sh(box, "seq 30000")
        expect(log.get_by_text("30000")).to_be_in_viewport()
        expect(log.locator(".line")).to_have_count(2000)

        follow(page, "Network")
        expect(page.get_by_text("No traffic yet")).to_be_visible()
        # The test's own server, which the default policy keeps from a sandbox.
        server.sh(box, f"curl -s http://192.0.2.254:{server.port}/ || true")
        expect(log).to_contain_text(re.compile(rf"denied.*:{server.port}.*rule="))
        photograph(page, "network")


def test_the_terminal_outlasts_a_reload_and_a_restart(server, browser, box):
    with signed_in(browser, server, "sandboxes/dev/terminal", color_scheme="dark") as page:
        rows = page.locator(".xterm-rows")

        def run(line, output):
            page.keyboard.type(f"{line}\n")
            expect(rows).to_contain_text(output)

        expect(rows).to_contain_text("#")
        # As a server without the library answers.
        lacking = f"{server.url}/dashboard/packages/lacking.js"
        page.route("**/xterm.mjs", lambda route: route.continue_(url=lacking), times=1)
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("npm install")
        press(page, "Try again")
        expect(rows).to_contain_text("#")
        run("kept=$((6 * 7)); echo is $kept", "is 42")
        server.ok("PUT", f"/sandboxes/{box}/files", HOSTILE.encode(), path="/tmp/hostile")
        run("cat /tmp/hostile", HOSTILE)
        page.reload()
        shows_as_text(rows)
        run("echo still $kept", "still 42")
        server.stop(signal.SIGKILL)
        expect(page.locator("main")).to_contain_text("Reconnecting")
        with page.expect_websocket() as opened:
            server.start()
        opened.value.wait_for_event("framereceived")
        run("echo again $kept", "again 42")
        assert rows.inner_text().count("still 42") == 1
        run("echo $(stty size) wide", f"{rows.locator('> div').count()} 1")
        photograph(page, "terminal")
        page.keyboard.press("Shift+Escape")
        page.keyboard.press("Enter")
        press(page, "New shell")
        expect(rows).to_have_text(re.compile(r"^[^#]*#\s*$"))
        run("exit 3", "exit")
        expect(page.locator("main")).to_contain_text("ended, with status 3")


def test_files_are_browsed_viewed_uploaded_and_downloaded(server, browser, box):
    files, odd = f"/sandboxes/{box}/files", f"{HOSTILE} #?%2F&.html"
    server.ok("PUT", files, f"<script>{HOSTILE}".encode(), path=f"in/{odd}")
    content = bytes(range(256)) * 2000
    upload = {"name": "data.bin", "mimeType": "application/octet-stream", "buffer": content}
    with signed_in(browser, server, "sandboxes/dev/files") as page:
        picture = page.screenshot(clip={"x": 0, "y": 0, "width": 7, "height": 7})
        server.ok("PUT", files, picture, path="in/dot.png")
        follow(page, "in/")
        follow(page, odd)
        shows_as_text(page.locator("pre"), f"<script>{HOSTILE}")
        follow(page, "in")
        follow(page, "dot.png")
        expect(page.locator("canvas")).to_have_attribute("width", "7")
        page.go_back()
        for replaces in (False, True):
            with page.expect_file_chooser() as chooser:
                press(page, "Upload")
            chooser.value.set_files(upload if replaces else upload | {"buffer": b"old"})
            if replaces:
                agree(page, "Replace")
            expect(page.locator("tbody")).to_contain_text("500 KiB" if replaces else "3 B")
        photograph(page, "files")
        with page.expect_download() as download:
            press(page, "Download data.bin")
        assert download.value.suggested_filename == "data.bin"
        assert download.value.path().read_bytes() == content
        follow(page, "data.bin")
        expect(page.get_by_text("This is not text")).to_be_visible()


def test_changes_are_applied_only_as_they_were_reviewed(server, browser):
    folder = server.cloche.make_folder("project")
    for name in ("a.txt", "b.txt"):
        (folder / name).write_text("one\ntwo\n")
    box = server.create(workspace=str(folder))
    server.ok("PUT", f"/sandboxes/{box}/files", f"one\n{HOSTILE}\n".encode(), path="a.txt")
    server.ok("PUT", f"/sandboxes/{box}/files", b"new\n", path=HOSTILE)
    server.sh(box, "echo three >>b.txt")
    with signed_in(browser, server, f"sandboxes/{box}/changes") as page:

        def apply():
            press(page, "Apply…")
            agree(page, "Apply")

        shows_as_text(page.locator(".changes"))
        expect(page.locator(".plus")).to_have_text(["+new", f"+{HOSTILE}", "+three"])
        photograph(page, "changes")
        server.sh(box, "echo unseen >>b.txt")
        apply()
        expect(page.get_by_text("Nothing was applied")).to_be_visible()
        expect(page.get_by_text("+unseen")).to_be_visible()
        assert (folder / "a.txt").read_text() == "one\ntwo\n"

        page.get_by_role("checkbox", name="b.txt").uncheck()
        apply()
        expect(page.locator(".changes label")).to_have_count(1)
        assert (folder / HOSTILE).read_text() == "new\n"
        assert (folder / "b.txt").read_text() == "one\ntwo\n"
        (folder / "b.txt").write_text("mine\n")
        press(page, "Refresh")
        expect(page.get_by_text("-mine")).to_be_visible()
        apply()
        agree(page, "Overwrite")
        expect(page.get_by_text("Nothing has changed")).to_be_visible()
        assert (folder / "b.txt").read_text() == "one\ntwo\nthree\nunseen\n"
