"""A person's browser, for the dashboard: Debian's Chromium, driven by Playwright."""

import contextlib
import os
import re
from pathlib import Path

from harness import PATIENCE
from playwright.sync_api import expect, sync_playwright

# It would show as an element, or run, if it were ever taken for markup.
HOSTILE = '<img src=x id=planted onerror="window.planted=1"><b id=planted>'

expect.set_options(timeout=1000 * PATIENCE)


@contextlib.contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@contextlib.contextmanager
def visit(browser, server, path="/", **options):
    """A page that must throw nothing, break no policy and ask nobody but the server."""
    asked, troubles = [], []

    def note(message):
        if re.search("Content.Security.Policy|Trusted(HTML|Script)", message.text):
            troubles.append(message.text)

    options.setdefault("viewport", {"width": 1200, "height": 760})
    with browser.new_context(**options) as context:
        context.set_default_timeout(1000 * PATIENCE)
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        page.on("websocket", lambda socket: asked.append(socket.url))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("console", note)
        page.goto(server.url + path)
        try:
            yield page
        except BaseException as error:
            error.add_note(f"The page had {troubles}, and said: {page.inner_text('body')[:2000]}")
            raise
        assert context.cookies() == []
    ours = rf"data:|(http|ws)://127\.0\.0\.1:{server.port}/"
    assert [url for url in asked if not re.match(ours, url) or server.key in url] == []
    assert troubles == []


@contextlib.contextmanager
def signed_in(browser, caller, route="", **options):
    with visit(browser, caller.server, f"/#/{route}", **options) as page:
        page.get_by_label("API key").fill(caller.key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        yield page


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def agree(page, verb):
    press(page.get_by_role("dialog"), verb)


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def shows_as_text(scope, text=HOSTILE):
    expect(scope).to_contain_text(text)
    assert scope.evaluate("() => window.planted ?? null") is None


def photograph(page, name):
    """Keeps a screenshot, if CLOCHE_TEST_SCREENSHOTS names a folder for them."""
    if folder := os.environ.get("CLOCHE_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
