"""A site for a browser to work on. It is login.test, and as another origin other.test."""

import html
import secrets
import threading
from email.parser import BytesParser
from email.policy import HTTP
from http.cookies import SimpleCookie
from urllib.parse import parse_qs, urlsplit

import website

USER, PASSWORD = "ada", "correct-horse-7"
REPORT = b"item,count\npens,3\n"

# Whatever has a place of its own here can be reached by coordinates.
STYLE = """<style>
body { margin: 0; font: 16px sans-serif }
.at { position: absolute; box-sizing: border-box; left: 100px; width: 200px; height: 40px }
</style>"""

# Writes each event into the page, as TYPE:TARGET, with ! after one that is not trusted.
RECORDER = """<p id=log style="position: fixed; top: 500px; pointer-events: none"></p><script>
const say = (text) => log.append(text + " ");
for (const type of ["click", "dblclick", "contextmenu", "wheel", "keydown", "change", "drop"])
  addEventListener(type, (e) => say(
    `${type}:${e.ctrlKey ? "^" : ""}${e.shiftKey ? "+" : ""}${e.code ?? e.target.id}` +
    (e.isTrusted ? "" : "!")));
</script>"""

PAGES = {
    "login": """<form method=post action=/login>
        <input class=at style="top: 100px" name=user aria-label=User>
        <input class=at style="top: 160px" name=password aria-label=Password type=password>
        <button class=at style="top: 220px">Sign in</button></form>""",
    "form": """<h1>Order</h1><form method=post action=/order enctype=multipart/form-data>
        <select class=at style="top: 100px" id=colour name=colour aria-label=Colour>
          <option value=r>Red<option value=g>Green<option disabled>Grey<option value=b>Blue</select>
        <p style="height: 100px"></p><label>Note <textarea id=note name=note>old</textarea></label>
        <label><input type=checkbox name=gift> Gift</label>
        <input type=file id=paper name=paper aria-label=Paper>
        <input type=file id=photo name=photo hidden>
        <button type=button onclick="photo.click()">Add photo</button>
        <button>Send</button></form>"""
    + RECORDER,
    "events": """<button class=at style="top: 100px" id=pad onmouseenter="say('enter')">Pad</button>
        <input class=at style="top: 160px" id=field aria-label=Field>
        <button class=at style="top: 3000px" id=far>Far</button>"""
    + RECORDER,
    "links": """<a href=/report>Report</a> <a href=/events>Onward</a>
        <a href=/report target=_blank>Report in a tab</a>
        <button class=at style="top: 100px" onclick="open('/popup', '', 'width=300,height=200')">
        Help</button>""",
    "popup": """<body style="background: teal"><h1>Help</h1>
        <button class=at style="top: 100px" onclick="window.close()">Done</button>""",
    "dialogs": """<button onclick="alert('Hello'); say('alerted')">Alert</button>
        <button class=at style="top: 100px" onclick="say('sure:' + confirm('Sure?'))">
        Confirm</button>
        <button onclick="say('name:' + prompt('Name?', 'nobody'))">Prompt</button>
        <button onclick="onbeforeunload = (e) => e.preventDefault()">Cling</button>"""
    + RECORDER,
    "frames": """<h1>Outer</h1><iframe src=/popup title=Near></iframe>
        <iframe src=http://other.test/events title=Foreign
          style="position: absolute; left: 300px; top: 1500px; width: 500px; height: 600px">
        </iframe>""",
    "drag": """<div class=at style="top: 100px" id=card draggable=true
          ondragstart="event.dataTransfer.setData('text/plain', 'ace')">Card</div>
        <div class=at style="top: 300px" id=bin ondragover="event.preventDefault()"
          ondrop="event.preventDefault(); say(event.dataTransfer.getData('text/plain'))">
        Bin</div>"""
    + RECORDER,
}


class Page(website.Page):
    def do_GET(self):
        self.site = self.server.site
        self.body = self.read_body()
        self.site.requests.append(self.headers["Host"] + self.path)
        parts = urlsplit(self.path)
        self.query = {key: values[0] for key, values in parse_qs(parts.query).items()}
        name = parts.path[1:] or "account"
        if handler := getattr(self, f"{self.command.lower()}_{name}", None):
            handler()
        elif name in PAGES:
            self.show(name.title(), PAGES[name])
        else:
            self.show("Not found", "There is no such page.", 404)

    do_POST = do_GET

    def show(self, title, body, status=200):
        page = f"<!doctype html><title>{title}</title><link rel=icon href=data:,>{STYLE}{body}"
        self.answer(page.encode(), status, Content_Type="text/html; charset=utf-8")

    def post_login(self):
        if parse_qs(self.body.decode()) != {"user": [USER], "password": [PASSWORD]}:
            self.show("Login", "Wrong password." + PAGES["login"], 403)
            return
        token = secrets.token_hex(8)
        self.site.tokens.add(token)
        self.answer(b"", 303, Location="/account?new=1", Set_Cookie=f"token={token}; HttpOnly")

    def get_account(self):
        cookie = SimpleCookie(self.headers.get("Cookie", "")).get("token")
        if not cookie or cookie.value not in self.site.tokens:
            self.answer(b"", 303, Location="/login")
            return
        script = """if (location.search) localStorage.theme = "dark";
            document.write(`<p>Theme: ${localStorage.theme}</p>`)"""
        links = "<a href=/form>Order</a> <a href=/links>Links</a>"
        self.show("Account", f"<h1>Signed in as {USER}</h1><script>{script}</script>{links}")

    def post_order(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        order = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in BytesParser(policy=HTTP).parsebytes(head + self.body).iter_parts()
        }
        self.site.orders.append(order)
        self.show("Thanks", f"<h1>Thanks</h1>{html.escape(repr(order))}")

    def get_report(self):
        name = self.query.get("name", "report.csv")
        self.answer(REPORT, Content_Disposition=f'attachment; filename="{name}"')

    def get_redirect(self):
        self.answer(b"", 302, Location=self.query["to"])

    def get_echo(self):
        """A page that the test writes itself."""
        self.show("Echo", self.query["html"])

    def get_stall(self):
        self.site.released.wait(website.PATIENCE)
        self.show("Late", "At last.")


class StandInSite:
    def __init__(self):
        self.requests, self.orders, self.tokens = [], [], set()
        self.released = threading.Event()

    def server(self, address, port=80):
        server = website.Server((f"::ffff:{address}", port), Page)
        server.site = self
        return server
