"""Injections, stored secrets, and changing either while a sandbox runs."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from internet import PROXY, SOCKS, A, B
from socks_proxy import PASSWORD, USER

ONE, TWO = "first/value+1", "second-value-2"
CURL = 'curl -sS -m20 -H "Authorization: $TOK"'
BEARER = {"hosts": ["a.test"], "headers": {"Authorization": "Bearer ${TOK}"}}


def inject(*injections):
    return [word for each in injections for word in ("--inject", json.dumps(each))]


def withheld(result):
    return " | ".join(n["message"] for n in result["notes"] if n["kind"] == "secret_withheld")


def holders(cloche, value):
    argv = ["grep", "-rlFDskip", value, cloche.folder]
    return subprocess.run(argv, capture_output=True, text=True).stdout.split()


@pytest.fixture(autouse=True)
def _give_the_values(request):
    for name in {"online", "anyone_online"} & set(request.fixturenames):
        request.getfixturevalue(name).env.update(TOK=ONE, OTHER=TWO)


def test_a_header_has_literal_text_and_several_secrets(online, internet):
    headers = {"Authorization": "$$${TOK}:${OTHER} as is", "X-Plain": "yes"}
    script = "curl -sS -H 'x-plain: no' https://a.test/echo; echo; echo ${TOK-unset}"
    echo, variable = online.sh(script, *inject(BEARER | {"headers": headers})).splitlines()
    (seen,) = internet.web.requests
    assert seen.headers["Authorization"] == f"${ONE}:{TWO} as is"
    assert (seen.headers["X-Plain"], "x-plain" in seen.headers) == ("yes", False)
    assert echo.count("cloche_secret_") == 2
    assert variable == "unset"


def test_the_first_injection_that_matches_applies(online, internet):
    def marks(mark, **match):
        return {"hosts": ["a.test"], "headers": {"Authorization": mark}} | match

    flags = inject(
        marks("exact", paths=["/one"]),
        marks("post", paths=["/v1/*"], methods=["POST"]),
        marks("below", paths=["/v1/*"]),
        marks("plain", scheme="http", hosts=["a.test:80"]),
    )
    cases = {
        "https://a.test/one?q": "exact",
        "https://a.test/one/more": None,
        "-dx https://a.test/v1/a": "post",
        "https://a.test/v1/@scope%2fname": "below",
        "https://a.test/v1": None,
        "https://a.test/v1/../one": None,
        "https://a.test/v1/%2e%2E%2fone": None,
        "'https://a.test/v1/..;/one'": None,
        "https://a.test/v1/%252e": None,
        "http://a.test/one": "plain",
        "http://a.test:8080/one": None,
        "http://yes.test/one": None,
    }
    online.sh(";".join(f"curl -sS --path-as-is {each}" for each in cases), *flags)
    assert dict(zip(cases, internet.web.tokens(), strict=True)) == cases


def test_an_injection_allows_nothing(online, internet):
    online.sh("! curl -s https://a.test", "--allow", "b.test", *inject(BEARER))
    assert internet.web.requests == []


def test_plain_http_gets_a_value_only_at_an_address_of_the_name(online, internet):
    script = "".join(f"curl -sS --resolve a.test:80:{each} a.test/echo;" for each in (B, A))
    flags = inject(BEARER | {"scheme": "http"})
    result = online.json("run", *flags, "host", "sh", "-ec", script)
    assert internet.web.tokens() == [None, f"Bearer {ONE}"]
    assert f"{B} is not an address of a.test" in withheld(result)
    assert result["stdout"].startswith("Bearer cloche_secret_")


def test_placeholders_of_the_callers_choosing(online, internet):
    swap = {"placeholder": "<key>", "secret": "TOK", "in": ["query", "body"]}
    flags = inject({"hosts": ["a.test"], "paths": ["/"], "swaps": [swap]})
    script = (
        "curl -sS -H 'Authorization: <key>' -d 'k=<key>' 'https://a.test/?<key>' https://a.test/x"
    )
    online.sh(script, *flags)
    escaped = quote(ONE, safe="")
    assert [(each.target, each.body.decode()) for each in internet.web.requests] == [
        (f"/?{escaped}", f"k={escaped}"),
        ("/x", "k=<key>"),
    ]
    assert internet.web.tokens() == ["<key>"] * 2


def test_an_expected_header_must_be_sent(online, internet):
    flags = inject(BEARER | {"expected": {"Authorization": "please"}})
    sent = ["-H 'Authorization: please'", "-H 'Authorization: now'", ""]
    online.sh(";".join(f"curl -sS {each} https://a.test" for each in sent), *flags)
    assert internet.web.tokens() == [f"Bearer {ONE}", None, None]


def test_what_does_not_fit_together_is_refused(server):
    value = {"value": "hunter2"}
    for secrets, injection, said in [
        ({}, BEARER, "not among the sandbox's secrets"),
        ({"TOK": value | {"hosts": ["b.test"]}}, BEARER, "hosts of its own"),
        ({"TOK": value}, {"hosts": ["a.test"]}, "in no injection"),
        ({"TOK": {"value": "hunter2\n"}}, BEARER, "line break"),
        ({"TOK": value | {"stored": "x"}}, BEARER, "not both"),
        ({"TOK": {"stored": "x"}}, BEARER, "no secret 'x'"),
        ({"TOK": value}, BEARER | {"hosts": ["*"]}, "too wide"),
        ({"TOK": value}, BEARER | {"paths": ["/a*b"]}, "not a path"),
        ({"TOK": value}, BEARER | {"methods": []}, "nothing would match"),
        ({}, BEARER | {"headers": {"A": "hunter2\r\nB: 1"}}, "control characters"),
        ({}, BEARER | {"headers": {"A": "hunter2" * 2000}}, "the limit is"),
        ({}, BEARER | {"headers": {"A": "$5"}}, "dollar sign"),
        ({}, BEARER | {"headers": {"Host": "b.test"}}, "cannot be set"),
        ({}, BEARER | {"headers": {"A": "1", "a": "2"}}, "twice"),
    ]:
        spec = {"image": "host", "secrets": secrets, "injections": [injection]}
        reply = server.send("POST", "/sandboxes", spec)
        assert reply.status in (400, 404)
        assert said in reply.json["detail"]
        assert b"hunter2" not in reply.body


def test_a_running_sandbox_gets_its_first_secret(anyone_online, internet):
    cloche = anyone_online
    box = cloche.create("-u", "nobody")
    cloche.inside(box, "curl -sS b.test")
    (gateway,) = cloche.gateways()
    cloche.out("update", "--secret", "TOK@a.test", box)
    placeholder = cloche.inside(box, f"{CURL} https://a.test/echo")
    cloche.inside(box, f"env -i /usr/bin/{CURL} https://a.test")
    assert list(cloche.gateways()) == [gateway]

    cloche.env["TOK"] = TWO
    cloche.out("update", "--secret", "TOK@a.test", box)
    assert cloche.inside(box, f"{CURL} https://a.test/echo") == placeholder
    assert internet.web.tokens() == [None, ONE, ONE, TWO]
    assert (len(holders(cloche, ONE)), len(holders(cloche, TWO))) == (0, 1)
    cloche.out("update", "--unsecret", "TOK", box)
    assert cloche.inside(box, "echo ${TOK-unset}") == "unset"
    assert holders(cloche, TWO) == []


def test_changes_last_through_restarts_and_forks(online, internet):
    box = online.create()
    online.out("pause", box)
    assert "cloche resume" in online.refusal("update", *inject(BEARER), box)
    online.out("resume", box)
    online.out("update", *inject(BEARER), box)
    online.inside(online.out("fork", box), "curl -sS https://a.test")
    online.out("stop", box)
    online.out("update", "--secret", "OTHER@b.test", box)
    online.out("start", box)
    online.inside(box, 'curl -sS -H "Authorization: $OTHER" https://a.test https://b.test')
    assert internet.web.tokens() == [f"Bearer {ONE}", f"Bearer {ONE}", TWO]


ASKER = """
import http.client, os, ssl, sys
link = http.client.HTTPSConnection("a.test", context=ssl._create_unverified_context())
for _ in sys.stdin:
    try:
        link.request("GET", "/echo", headers={"Authorization": os.environ.get("TOK", "")})
        print(link.getresponse().read().decode(), flush=True)
    except OSError:
        link.close()
        print("cut", flush=True)
"""


def ask(client):
    client.stdin.write(b"\n")
    client.stdin.flush()
    return client.stdout.readline().decode().strip()


def test_a_connection_that_was_not_intercepted_is_cut(online, internet):
    box = online.create()
    with online.spawn("exec", "-i", box, "python3", "-c", ASKER, stdin=subprocess.PIPE) as client:
        assert ask(client) == ""
        online.out("update", *inject(BEARER), box)
        assert ask(client) == "cut"
        assert ask(client).startswith("Bearer cloche_secret_")
        client.stdin.close()


def test_a_stored_secrets_versions_reach_an_open_connection(online, internet):
    online.out("secret", "create", "--from-env", "TOK", "--metadata", '{"a":1}', "key")
    box = online.create("--secret", "TOK@a.test", "--secret-from", "TOK=key")
    with online.spawn("exec", "-i", box, "python3", "-c", ASKER, stdin=subprocess.PIPE) as client:
        placeholder = ask(client)
        online.out("secret", "update", "key", input=f"{TWO}\n".encode())
        assert ask(client) == placeholder
        described = json.loads(online.out("secret", "inspect", "key"))
        online.out("secret", "rm", "key")
        ask(client)
        client.stdin.close()
    assert (described["version"], described["metadata"]) == (2, {"a": 1})
    assert internet.web.tokens() == [ONE, TWO, placeholder]
    assert len({each.client_port for each in internet.web.requests}) == 1
    assert "has been removed" in withheld(online.json("exec", box, "curl", "https://a.test"))
    online.out("secret", "create", "key", input=b"third-value")
    online.inside(box, f"{CURL} https://a.test")
    online.out("stop", box)
    online.out("secret", "update", "key", input=b"fourth-value")
    online.out("start", box)
    online.inside(box, f"{CURL} https://a.test")
    assert internet.web.tokens()[-2:] == ["third-value", "fourth-value"]
    said = [online.out(*verb.split()) for verb in (f"inspect {box}", "secret ls --json")]
    assert "-value" not in "".join([*said, online.out("logs", "--source", "all", box)])
    assert all("cloche.db" in each for each in holders(online, "fourth-value"))


def test_sandboxes_that_start_during_updates_end_with_the_last(online, internet, make_server):
    server = make_server()
    server.ok("POST", "/secrets", {"name": "key", "value": "version-0"})
    spec = {"secrets": {"TOK": {"stored": "key"}}, "injections": [BEARER]}
    with ThreadPoolExecutor() as pool:
        boxes = [pool.submit(server.create, **spec) for _ in range(4)]
        for number in range(1, 4):
            server.ok("PATCH", "/secrets/key", {"value": f"version-{number}"})
    for box in boxes:
        server.sh(box.result(), "curl -sS https://a.test")
    assert internet.web.tokens() == ["Bearer version-3"] * 4


def test_nobody_gets_at_anothers_secrets(online, internet, make_server):
    server = make_server()
    alice, bob = server.owner("alice"), server.owner("bob")
    spec = {"secrets": {"TOK": {"stored": "key"}}, "injections": [BEARER]}
    for caller, value in [(server, "the-operators"), (alice, ONE)]:
        caller.ok("POST", "/secrets", {"name": "key", "value": value})
    assert alice.send("POST", "/secrets", {"name": "key", "value": "v"}).status == 409
    assert bob.send("POST", "/sandboxes", {"image": "host"} | spec).status == 404
    box = alice.create(**spec)
    bob.ok("POST", "/secrets", {"name": "key", "value": TWO})
    alice.sh(box, "curl -sS https://a.test")
    assert internet.web.tokens() == [f"Bearer {ONE}"]

    given = online.create("--owner", "alice", "--secret-from", "TOK=key", *inject(BEARER))
    elsewhere = {"injections": [BEARER | {"hosts": ["b.test"]}]}
    assert alice.send("PATCH", f"/sandboxes/{given}", elsewhere).status == 403
    assert alice.send("POST", f"/sandboxes/{given}/fork", {}).status == 403
    assert alice.send("PATCH", f"/sandboxes/{box}", {"proxy": f"{PROXY}:3128"}).status == 403


def test_a_socks_proxy_that_is_changed(online, internet):
    def socks(password):
        return f"socks5://{quote(USER, safe='')}:{quote(password, safe='')}@{SOCKS}"

    box = online.create("--proxy", socks("wrong"), *inject(BEARER))
    assert "refuses the login" in str(online.json("exec", box, "curl", "a.test")["notes"])
    online.out("update", "--proxy", socks(PASSWORD), box)
    online.inside(box, f"curl -sS https://a.test http://far.test {B}")
    assert internet.web.tokens() == [f"Bearer {ONE}", None, None]
    assert "word" not in online.out("inspect", box)
    online.out("update", "--proxy", "", box)
    online.inside(box, "curl -sS https://a.test")
    assert internet.socks_asked == ["a.test:443", "far.test:80", f"{B}:80"]
    assert holders(online, quote(PASSWORD, safe="")) == []
