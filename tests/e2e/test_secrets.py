"""Secrets reach their hosts, and never the sandbox."""

import base64
import json
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from harness import processes
from internet import A

VALUE = "s3cr3t/value+for=tests"
TOKEN = ["--secret", "TOK@a.test"]
CURL = 'curl -sS -m20 -H "Authorization: Bearer $TOK"'


@pytest.fixture(autouse=True)
def _give_the_value(request):
    for name in {"online", "anyone_online"} & set(request.fixturenames):
        request.getfixturevalue(name).env["TOK"] = VALUE


def run(cloche, script, *flags):
    return cloche.json("run", *(flags or TOKEN), "host", "sh", "-ec", script)


def withheld(result):
    return " | ".join(n["message"] for n in result["notes"] if n["kind"] == "secret_withheld")


def test_the_host_gets_the_value_and_the_sandbox_a_placeholder(anyone_online, internet):
    placeholder = anyone_online.sh(f"{CURL} -o /dev/null https://a.test; echo $TOK", *TOKEN)
    assert placeholder.startswith("cloche")
    assert internet.web.tokens() == [f"Bearer {VALUE}"]


def test_hosts_for_one_name_add_up(online, internet):
    flags = [*TOKEN, "--secret", "TOK@b.test,*.yes.test", "--allow", "llm.test"]
    online.sh(f"{CURL} https://a.test https://b.test https://x.yes.test", *flags)
    assert internet.web.tokens() == [f"Bearer {VALUE}"] * 3


def test_each_secret_goes_to_its_own_host_only(online, internet):
    online.env["OTHER"] = "other value"
    script = 'curl -sS -H "Authorization: $TOK $OTHER" https://a.test https://b.test >&2; env'
    env = dict(
        line.split("=", 1)
        for line in online.sh(script, *TOKEN, "--secret", "OTHER@b.test").splitlines()
    )
    assert internet.web.tokens() == [f"{VALUE} {env['OTHER']}", f"{env['TOK']} other value"]


@pytest.mark.parametrize("host", ["llm.test", "yes.test"])
def test_other_hosts_are_not_intercepted_and_get_the_placeholder(online, internet, host):
    """yes.test has the address of a.test."""
    script = f"env | {CURL} --data-binary @- -o /dev/null https://{host}; echo $TOK"
    placeholder = online.sh(script, *TOKEN, *internet.trusted())
    (seen,) = internet.web.requests
    assert f"TOK={placeholder}\n" in seen.body.decode()
    assert seen.headers["Authorization"] == f"Bearer {placeholder}"


def test_by_default_only_headers_are_swapped(online, internet):
    script = f"env | {CURL} --data-binary @- -o /dev/null https://a.test/$TOK?$TOK; echo $TOK"
    placeholder = online.sh(script, *TOKEN)
    (seen,) = internet.web.requests
    assert seen.target == f"/{placeholder}?{placeholder}"
    assert f"TOK={placeholder}\n" in seen.body.decode()


CLIENTS = {
    "curl": f"{CURL} https://a.test",
    "python": """python3 -c 'import os, urllib.request as r
headers = {"Authorization": "Bearer " + os.environ["TOK"]}
print(r.urlopen(r.Request("https://a.test", headers=headers)).read().decode())'""",
    "node": """node -e 'fetch("https://a.test",
    {headers: {Authorization: `Bearer ${process.env.TOK}`}}).then(r => r.text()).then(console.log)'
    """,
}


@pytest.mark.parametrize("clock", ["", "faketime -f -60s "], ids=["on time", "behind"])
@pytest.mark.parametrize("client", CLIENTS)
def test_the_first_call_verifies_with_no_set_up(online, internet, client, clock):
    assert online.sh(clock + CLIENTS[client], *TOKEN) == "hello"
    assert internet.web.tokens() == [f"Bearer {VALUE}"]


def test_the_ca_is_trusted_without_its_variables_and_by_strict_verifiers(online):
    script = """env -i /usr/bin/python3 -c 'import http.client, ssl
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
http.client.HTTPSConnection("a.test", context=context).request("GET", "/")
print(context.cert_store_stats()["x509_ca"])'"""
    assert int(online.sh(script, *TOKEN)) > 50


def test_each_sandbox_has_a_ca_of_its_own(online):
    assert len({online.sh("cat /.cloche/ca.crt", *TOKEN) for _ in range(2)}) == 2


def test_basic_auth(online, internet):
    script = 'curl -sS -u "me:$TOK" https://a.test/decoded; echo; echo "me:$TOK"'
    echoed, sent = online.sh(script, *TOKEN).splitlines()
    assert echoed == sent
    assert internet.web.tokens() == ["Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()]
    script = 'curl -sS -u "me:$TOK" https://a.test/echo | cut -c7- | base64 -d; echo; echo me:$TOK'
    echoed, sent = online.sh(script, *TOKEN).splitlines()
    assert echoed == sent


@pytest.mark.parametrize("page", ["echo", "gzip", "crumbs", "unframed", "big"])
@pytest.mark.parametrize("version", ["--http1.1", "--http1.0"])
def test_an_echo_has_the_placeholder_put_back(online, page, version):
    script = f"echo $TOK; {CURL} {version} -i --compressed https://a.test/{page}"
    placeholder, response = online.sh(script, *TOKEN).split("\n", 1)
    assert VALUE not in response
    assert response.count(f"Bearer {placeholder}") == {"echo": 2, "big": 128}.get(page, 1)


def test_the_pieces_of_an_answer_do_not_tell_a_good_guess_from_a_bad_one(online):
    def sizes(guess):
        raw = online.sh(
            f"curl -sS --raw -H 'Authorization: {guess}_' https://a.test/crumbs", *TOKEN
        )
        return raw.split()[::2]

    assert sizes(VALUE[:5]) == sizes("xxxxx") == ["6", "0"]


def test_a_short_value_in_long_credentials_is_not_echoed(online):
    online.env["TOK"] = "hunter2"
    said = online.sh(f'curl -sS -u "{"0" * 900}:$TOK" https://a.test/echo', *TOKEN)
    assert b":cloche" in base64.b64decode(said.split()[1])


def test_other_spellings_of_an_echo(online):
    spellings = [VALUE.replace("/", r"\/"), quote(VALUE), quote(VALUE, safe="").lower()]
    said = online.sh(
        f"curl -sS -d '{' '.join(spellings)}' https://a.test/echo; echo ' '$TOK", *TOKEN
    )
    assert len(set(said.split())) == 1


def test_a_secret_for_an_address(online, internet):
    assert online.sh(f"{CURL} https://{A}", "--secret", f"TOK@{A}") == "hello"
    assert internet.web.tokens() == [f"Bearer {VALUE}"]


def test_an_answer_that_cannot_be_searched_is_withheld(online):
    result = run(online, f"{CURL} https://a.test/brotli")
    assert result["stdout"] == ""
    assert "compressed" in withheld(result)


def test_keep_alive_head_and_large_chunked_uploads(online, internet):
    script = f"""head -c 5000000 /dev/urandom >data
{CURL} -I -o /dev/null https://a.test/echo \
  --next -sS -H "Transfer-Encoding: chunked" --data-binary @data -o chunked https://a.test/echo \
  --next -sS --data-binary @data -o sized https://a.test/echo
cmp data chunked; cmp data sized"""
    online.sh(script, *TOKEN)
    assert len(internet.web.requests) == 3
    assert len({each.client_port for each in internet.web.requests}) == 1


def test_events_stream(online, internet):
    script = f"{CURL} -N https://a.test/events; echo $TOK"
    with online.spawn("run", *TOKEN, "host", "sh", "-c", script) as client:
        assert client.stdout.readline() == b"data: one\n"
        internet.web.go_on.release()
        _, event, _, placeholder = client.stdout.read().decode().splitlines()
    assert event == f"data: Bearer {placeholder}"


def test_a_websocket(online, internet):
    script = """
import asyncio, os, websockets
async def main():
    headers = {"Authorization": os.environ["TOK"]}
    async with websockets.connect("wss://a.test/socket", extra_headers=headers) as link:
        print(await link.recv() == os.environ["TOK"])
        await (await link.ping())
        await link.send("there and back")
        print(await link.recv())
asyncio.run(main())
"""
    assert online.python(script, *TOKEN) == "True\nthere and back"
    assert internet.web.tokens() == [VALUE]


def test_an_unverified_host_gets_nothing(online, internet):
    result = run(online, f"{CURL} -k https://uncertified.test", "--secret", "TOK@uncertified.test")
    assert "hostname mismatch" in withheld(result)
    del online.env["SSL_CERT_FILE"]
    assert "SSL_CERT_FILE" in withheld(run(online, f"{CURL} -k https://a.test"))
    assert internet.web.requests == []


def test_plain_http_gets_the_placeholder_and_a_note(online, internet):
    result = run(online, f"{CURL} http://a.test >&2; printf $TOK")
    assert internet.web.tokens() == [f"Bearer {result['stdout']}"]
    assert "https://" in withheld(result)


def test_another_site_of_the_same_server_gets_nothing(online, internet):
    assert "Host header" in withheld(run(online, f"{CURL} -H 'Host: yes.test' https://a.test"))
    run(online, f"{CURL} --request-target https://yes.test/ https://a.test")
    assert internet.web.requests == []


def test_a_denial_outranks_a_secret(online, internet):
    for flags in (["--deny", "a.test"], ["--net", "none"]):
        assert run(online, f"{CURL} https://a.test", *TOKEN, *flags)["exit_code"] == 6


def test_through_a_proxy(online, internet):
    flags = ["--secret", "TOK@far.test", "--proxy", "corp:pass.word@10.9.0.8:3128"]
    assert online.sh(f"{CURL} https://far.test", *flags) == "hello"
    assert internet.web.tokens() == [f"Bearer {VALUE}"]


def test_a_slow_client_behind_a_proxy_is_intercepted_too(online):
    script = """
import socket, ssl, time
link = socket.create_connection(("a.test", 443))
time.sleep(0.5)
print(ssl.create_default_context().wrap_socket(link, server_hostname="a.test").getpeercert())
"""
    assert "Cloche" in online.python(script, *TOKEN, "--proxy", "corp:pass.word@10.9.0.8:3128")


def test_a_header_can_be_set_with_no_placeholder(online, internet):
    flags = [*TOKEN, "--secret-header", "TOK=Authorization: Token {value}"]
    said = online.sh("curl -sS -H 'authorization: x' https://a.test/echo; echo ${TOK-}", *flags)
    assert said.startswith("Token cloche")
    assert internet.web.tokens() == [f"Token {VALUE}"]
    assert online.sh("echo ${TOK-unset}", *flags) == "unset"


def test_the_path_query_and_body_are_opt_ins(online, internet):
    online.env["TOK"] = value = 'a "quoted" value/+'
    script = f"""{CURL} -d "k=$TOK" "https://a.test/echo/$TOK?k=$TOK"; echo
curl -sS --json "[\\"$TOK\\"]" https://a.test/echo; echo; echo $TOK"""
    said = online.sh(script, *TOKEN, "--secret-in", "TOK=path,query,body").splitlines()
    form, data = internet.web.requests
    escaped = quote(value, safe="")
    assert (form.target, form.body) == (f"/echo/{escaped}?k={escaped}", f"k={escaped}".encode())
    assert json.loads(data.body) == [value]
    assert said[:2] == [f"Bearer {said[2]}k={said[2]}", f'["{said[2]}"]']


def test_the_value_is_in_one_file_and_nowhere_else(anyone_online, internet):
    cloche = anyone_online
    box = cloche.create(*TOKEN)
    del cloche.env["TOK"]
    cloche.inside(box, f"{CURL} -i https://a.test/echo | tee saved")
    cloche.out("snapshot", "create", box, "kept")
    cloche.out("snapshot", "export", "-o", cloche.folder / "kept.tar", "kept")
    said = [cloche.out(*verb.split(), box) for verb in ("inspect", "logs --source all", "ps")]
    inside = "cat saved /proc/[0-9]*/environ /proc/mounts /.cloche/ca* 2>&1 || true"
    said += [cloche.inside(box, inside), str(processes())]
    for pid in [*cloche.keepers().values(), *cloche.gateways()]:
        said.append(Path(f"/proc/{pid}/environ").read_text())
    assert VALUE not in "".join(said)
    holders = subprocess.check_output(["grep", "-rlFDskip", VALUE, cloche.folder], text=True)
    (holder,) = map(Path, holders.splitlines())
    assert holder.stat().st_mode & 0o777 == 0o600
    cloche.out("rm", "-f", box)
    assert not holder.exists()


def test_secrets_last_through_restarts_rollbacks_and_forks_but_not_snapshots(online, internet):
    box = online.create(*TOKEN)
    del online.env["TOK"]
    online.out("snapshot", "create", box, "kept")
    online.out("stop", box)
    online.out("start", box)
    online.inside(box, f"{CURL} https://a.test")
    online.out("rollback", box, "kept")
    for each in (box, online.out("fork", box)):
        online.inside(each, f"{CURL} https://a.test")
    assert internet.web.tokens() == [f"Bearer {VALUE}"] * 3
    assert (
        online.sh("echo ${TOK-unset}; ls /.cloche | grep -c ca. || true", image="snapshot:kept")
        == "unset\n0"
    )


def test_a_value_that_is_refused_is_not_quoted(online):
    online.env["TOK"] = "hunter2\r\nX-Evil: 1"
    for flags in (TOKEN, ["--secret", "TOK=hunter2@a.test"], ["--proxy", "ftp://u:hunter2@a.test"]):
        assert "hunter2" not in online.refusal("run", *flags, "host", "true")
