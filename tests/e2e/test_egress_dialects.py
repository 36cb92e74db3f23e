"""Network rules and secrets, through the real SDKs of E2B and OpenSandbox."""

import asyncio
import contextlib
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import e2b
import opensandbox
import pytest
from harness import Cloche, until
from internet import SOCKS, A, B
from opensandbox.config import ConnectionConfig, ConnectionConfigSync
from opensandbox.models.sandboxes import CredentialProxyConfig, NetworkPolicy, NetworkRule
from opensandbox_door import KEY, out, refusal
from servers import Caller, Server, run_node_tests
from socks_proxy import PASSWORD, USER
from websockets.sync.client import connect

ONE, TWO = "first/value+1", "second-value-2"
EVERYTHING = [e2b.ALL_TRAFFIC]


@pytest.fixture(scope="module")
def door(shared, programs, internet):
    with (
        contextlib.closing(Cloche(programs, Path(tempfile.mkdtemp(dir=shared)))) as cloche,
        contextlib.closing(Server(internet.admit(cloche), "--allow=network-all")) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        domain = f"127.0.0.1:{server.port}"
        server.variables = {
            "E2B_API_URL": server.url,
            "E2B_SANDBOX_URL": server.url,
            "E2B_DOMAIN": domain,
            "E2B_API_KEY": server.key,
            "OPEN_SANDBOX_DOMAIN": domain,
            "OPEN_SANDBOX_API_KEY": server.key,
        }
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def web(door, internet):
    internet.web.requests.clear()
    return internet.web


def probe(*hosts):
    """A command that prints those that answer."""
    return ";".join(f"curl -sm10 -o /dev/null {each} && echo {each}" for each in hosts) + "; true"


def reached(box, *hosts):
    return box.commands.run(probe(*hosts)).stdout.split()


def setting(**headers):
    return [{"transform": {"headers": headers}}]


def fetch(box, *words):
    return box.commands.run("curl -sS -m20 " + " ".join(words)).stdout


def test_the_javascript_sdks(door, web):
    run_node_tests("egress", door.variables)
    assert web.tokens() == [
        None,
        f"Key {ONE}",
        f"Key {TWO}",
        None,
        f"Bearer {ONE}",
        f"Bearer {TWO}",
    ]


def test_e2b_allow_beats_deny_and_an_update_replaces_everything(door):
    hosts = (A, B, "b.test")
    with e2b.Sandbox.create(network={"allow_out": [A], "deny_out": ["198.51.100.0/24"]}) as box:
        assert reached(box, *hosts) == [A]
        named = {"allow_out": ["b.test"], "deny_out": EVERYTHING, "dns_servers": []}
        box.update_network(named)
        assert reached(box, A, "b.test") == ["b.test"]
        assert box.get_info().network.items() >= named.items()
        box.update_network({"allow_internet_access": False})
        assert (reached(box, *hosts), box.get_info().allow_internet_access) == ([], False)
        box.update_network({})
        assert reached(box, *hosts) == list(hosts)
        assert "allow_out" not in box.get_info().network
        box.pause()
        with pytest.raises(e2b.SandboxException, match="409"):
            box.update_network({})


def test_e2b_rules_of_the_nearest_domain_apply_and_allow_nothing(web):
    rules = {
        "*.test": setting(Authorization="wide $1"),
        "*.yes.test": setting(Authorization="old") + setting(authorization="near"),
        "a.test": setting(Authorization="exact"),
        "llm.test": [],
        "b.test": setting(Authorization="denied"),
    }
    allowed = ["a.test", "yes.test", "*.yes.test", "llm.test"]
    network = {"rules": rules, "allow_out": allowed, "deny_out": EVERYTHING}
    with e2b.Sandbox.create(network=network) as box:
        hosts = ("a.test", "x.yes.test", "yes.test", "llm.test", "b.test")
        echoed = box.commands.run(";".join(f"curl -s https://{each}/echo; echo" for each in hosts))
        assert echoed.stdout.splitlines() == ["exact", "near", "wide $1", "", ""]
        assert len(web.requests) == 4
        assert box.get_info().network["rules"] == rules


def test_e2b_secrets_are_managed_and_never_given_back(door):
    key = door.owner("keeper").key
    made = e2b.Secret.create("Api_Key", ONE, {"team": "a"}, api_key=key)
    assert (made.name, made.version, made.metadata) == ("api_key", 1, {"team": "a"})
    assert e2b.Secret.fill(made) == "${e2b.secrets.api_key}"
    assert e2b.Secret.get_info(made.secret_id, api_key=key) == made
    assert not e2b.Secret.get_info("api_key", include_placeholder=False, api_key=key).placeholder
    newer = e2b.Secret.update("API_KEY", TWO, api_key=key)
    assert (newer.secret_id, newer.version, newer.metadata) == (made.secret_id, 2, made.metadata)
    for name, status in [("api_key", 409), ("sec_1", 400), ("a b", 400), ("x" * 129, 400)]:
        with pytest.raises(e2b.SecretException, match=str(status)):
            e2b.Secret.create(name, ONE, api_key=key)
    with pytest.raises(e2b.SecretException, match="limit") as caught:
        e2b.Secret.create("big", "hunter2" * 3000, api_key=key)
    assert "hunter2" not in str(caught.value)

    async def add_and_list():
        for name in ("c", "b", "-d"):
            await e2b.AsyncSecret.create(name, ONE, api_key=key)
        pages = e2b.AsyncSecret.list(limit=2, api_key=key)
        names = [[each.name for each in await pages.next_items()] for _ in range(2)]
        return names, pages.has_next

    assert asyncio.run(add_and_list()) == ([["-d", "api_key"], ["b", "c"]], False)
    assert b"value" not in Caller(door, key).send("GET", "/secrets").body
    assert not e2b.Secret.exists(made.secret_id)
    assert not e2b.Secret.destroy("api_key")
    with pytest.raises(e2b.SecretNotFoundException):
        e2b.Secret.update("api_key", "the operator's")
    assert e2b.Secret.destroy(made.secret_id, api_key=key)
    assert not e2b.Secret.exists("api_key", api_key=key)


def test_e2b_secrets_reach_the_host_of_a_running_sandbox(door, web):
    first, second = (e2b.Secret.create(*each) for each in [("id", ONE), ("pass-word", TWO)])
    header = f"{e2b.Secret.fill(first)}:{e2b.Secret.fill('pass-word')}"
    with e2b.Sandbox.create() as box:
        box.update_network({"rules": {"a.test": setting(Authorization=header)}})
        assert "value" not in fetch(box, "https://a.test/echo")
        e2b.Secret.update(second.secret_id, "third-value")
        box.commands.run("sudo env -i curl -sS https://a.test")
        assert "-value" not in str(box.get_info()) + str(door.ok("GET", "/sandboxes"))
        e2b.Secret.destroy("id")
        fetch(box, "-H 'Authorization: mine' https://a.test")
        box.update_network({})
        assert "secrets" not in door.ok("GET", f"/sandboxes/{box.sandbox_id}")["spec"]
    assert web.tokens() == [f"{ONE}:{TWO}", f"{ONE}:third-value", None]
    assert "-value" not in door.log.read_text()


def test_e2b_a_randomized_placeholder_must_be_sent(web):
    placeholder = e2b.Secret.fill(e2b.Secret.create("random", ONE, randomized_placeholder=True))
    rules = {"a.test": setting(Authorization=f" Bearer {placeholder}")}
    with e2b.Sandbox.create(network={"rules": rules}, envs={"KEY": placeholder}) as box:
        for sent in ("Bearer $KEY", "$KEY"):
            fetch(box, f'-H "Authorization: {sent}" https://a.test')
        assert placeholder not in str(box.get_info())
        with pytest.raises(e2b.SandboxException, match="only by its randomized"):
            box.update_network({"rules": {"a.test": setting(A=e2b.Secret.fill("random"))}})
    assert web.tokens() == [f"Bearer {ONE}", None]


def test_e2b_egress_proxy(door, internet):
    shown = {"address": SOCKS, "username": USER}
    with e2b.Sandbox.create(network={"egress_proxy": shown | {"password": "wrong"}}) as box:
        assert reached(box, "a.test") == []
        box.update_network({"egress_proxy": shown | {"password": PASSWORD}})
        assert reached(box, "far.test") == ["far.test"]
        assert box.get_info().network["egress_proxy"] == shown
        assert "word" not in str(door.ok("GET", f"/sandboxes/{box.sandbox_id}"))
        box.update_network({})
        assert reached(box, "a.test", "far.test") == ["a.test"]
    assert internet.socks_asked == ["far.test:80"]


TLS_SITE = """
import asyncio, http, ssl, websockets
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/pair.pem")
async def echo(link):
    async for message in link:
        await link.send(message)
async def page(path, headers):
    return None if path == "/socket" else (http.HTTPStatus.OK, [], b"x" * 300_000)
async def main():
    options = {"process_request": page, "max_size": None}
    await websockets.serve(echo, "", 8444, **options)
    await websockets.serve(echo, "", 8443, ssl=context, **options)
    await asyncio.Future()
asyncio.run(main())
"""


def test_e2b_https_ports(door, internet):
    pair = internet.certificate.certificate.read_text() + internet.certificate.key.read_text()
    with e2b.Sandbox.create(network={"https_ports": [8443, 8444]}) as box:
        assert box.get_info().network["https_ports"] == [8443, 8444]
        box.files.write("/tmp/pair.pem", pair)
        box.files.write("/tmp/site.py", TLS_SITE)
        box.commands.run("python3 /tmp/site.py", background=True)
        ports = f"/sandboxes/{box.sandbox_id}/ports"
        until(lambda: door.send("GET", f"{ports}/8443/").body == b"x" * 300_000)
        assert "does not speak TLS" in door.send("GET", f"{ports}/8444/").json["detail"]
        url = f"ws://127.0.0.1:{door.port}/api/v1{ports}/8443/socket"
        key = {"Authorization": f"Bearer {door.key}"}
        with connect(url, additional_headers=key, max_size=None) as link:
            link.send(message := os.urandom(2 << 20))
            assert link.recv() == message


@pytest.mark.parametrize(
    ("network", "said"),
    [
        ({"allowOut": ["a.test"]}, "ALL_TRAFFIC"),
        ({"denyOut": ["a.test"]}, "not an address"),
        ({"allowOut": "a.test"}, "must be an array"),
        ({"dnsServers": ["a.test"]}, "IPv4"),
        ({"rules": {"*": []}}, "NAME"),
        ({"rules": {"a.test": [], "A.test": []}}, "twice"),
        ({"rules": {"a.test": [{"redirect": {}}]}}, "unknown field"),
        ({"rules": {"a.test": setting(A="${e2b.secrets.absent}")}}, "no secret 'absent'"),
        ({"rules": {"a.test": setting(A="${e2b.identity.tokens.aws}")}}, "identity"),
        ({"rules": {"a.test": setting(A="hunter2\r\nB: 1")}}, "control"),
        ({"rules": {"a.test": setting(Host="b.test")}}, "cannot be set"),
        ({"egressProxy": {"address": "a.test"}}, "HOST:PORT"),
        ({"egressProxy": {"address": SOCKS, "password": "hunter2" * 40}}, "255"),
        ({"egressProxy": {"address": SOCKS, "tls": {"enabled": True}}}, "not supported"),
        ({"httpsPorts": [49983]}, "envd"),
        ({"exposeLocalhostPorts": False}, "not supported"),
    ],
)
def test_e2b_refusals(door, network, said):
    body = {"templateID": "base", "network": network}
    reply = Caller(door, None).send("POST", "//v2/sandboxes", body, {"X-API-KEY": door.key})
    assert (reply.status, reply.json["code"]) == (400, 400)
    assert said in reply.json["message"]
    assert b"hunter2" not in reply.body


def rules(action, *targets):
    return [NetworkRule(action=action, target=each) for each in targets]


def open_sandbox(*allowed, default="deny", vault=True):
    return opensandbox.SandboxSync.create(
        "host",
        connection_config=ConnectionConfigSync(request_timeout=timedelta(minutes=2)),
        network_policy=NetworkPolicy(defaultAction=default, egress=rules("allow", *allowed)),
        credential_proxy=CredentialProxyConfig(enabled=vault),
    )


def credential(name, value=ONE):
    return {"name": name, "source": {"value": value}}


def binding(name, auth=None, **match):
    auth = auth or {"type": "bearer", "credential": "key"}
    return {
        "name": name,
        "match": {"hosts": ["a.test"], "paths": [f"/{name}"]} | match,
        "auth": auth,
    }


def test_opensandbox_policy(door):
    box, hosts = (
        open_sandbox("a.test", "*.yes.test", vault=False),
        ("a.test", "x.yes.test", "b.test"),
    )
    assert out(box, probe(*hosts)).split() == ["a.test", "x.yes.test"]
    box.patch_egress_rules(rules("allow", "b.test") + rules("deny", "A.test", "b.test"))
    policy = box.get_egress_policy()
    assert policy.default_action == "deny"
    assert policy.egress == [
        *rules("allow", "b.test"),
        *rules("deny", "A.test"),
        *rules("allow", "*.yes.test"),
    ]
    box.delete_egress_rules(["*.yes.test", "unknown.test"])
    assert out(box, probe(*hosts)).split() == ["b.test"]
    assert refusal(box.patch_egress_rules, [])[0] == 400
    assert refusal(box.patch_egress_rules, rules("allow", "https://a.test"))[0] == 400
    assert refusal(box.credential_vault.create, credentials=[], bindings=[])[0] == 412

    with ThreadPoolExecutor() as pool:
        list(pool.map(box.patch_egress_rules, [rules("deny", f"{n}.a.test") for n in range(6)]))
    assert len(box.get_egress_policy().egress) == 8
    path = f"//v1/sandboxes/{box.id}/networkpolicy"
    whole = Caller(door, None).ok("PUT", path, {"defaultAction": "allow"}, {KEY: door.key})
    assert (whole["mode"], out(box, probe(*hosts)).split()) == ("allow_all", list(hosts))
    box.destroy()


def test_opensandbox_vault_injects_each_kind(web):
    box = open_sandbox("a.test", default="allow")
    swap = {"credential": "key", "placeholder": "__key__", "in": ["query"]}
    both = [{"name": "X-Id", "credential": "key"}, {"name": "X-Key", "credential": "other one"}]
    state = box.credential_vault.create(
        credentials=[credential("other one", TWO), credential("key")],
        bindings=[
            binding("echo", methods=["get"]),
            binding("basic", {"type": "basic", "credential": "other one"}, schemes=["http"]),
            binding(
                "api", {"type": "apiKey", "name": "X-Key", "credential": "key"}, paths=["/api/*"]
            ),
            binding("custom", {"type": "customHeaders", "headers": both}),
            binding("swap", {"type": "passthrough", "substitutions": [swap]}),
        ],
    )
    assert [each.name for each in state.credentials] == ["key", "other one"]
    assert "value" not in state.model_dump_json()
    assert box.credential_vault.get() == state
    assert box.credential_vault.list_bindings() == state.bindings
    assert box.credential_vault.list_credentials() == state.credentials
    assert box.credential_vault.get_credential("other one") == state.credentials[1]
    assert box.credential_vault.get_binding("api").auth.name == "X-Key"
    asks = [
        "https://a.test/echo",
        "-dx https://a.test/echo",
        f"--resolve a.test:80:{A} http://a.test/basic",
        "https://a.test/basic",
        "https://a.test/api/x",
        "https://a.test/custom",
        "https://a.test/swap?__key__",
    ]
    assert "value" not in out(box, ";".join(f"curl -sS {each}" for each in asks))
    assert web.tokens()[:4] == [f"Bearer {ONE}", None, f"Basic {TWO}", None]
    api, custom, swapped = web.requests[4:]
    assert (api.headers["X-Key"], custom.headers["X-Id"], custom.headers["X-Key"]) == (
        ONE,
        ONE,
        TWO,
    )
    assert swapped.target == "/swap?first%2Fvalue%2B1"
    box.destroy()


def test_opensandbox_vault_changes_all_or_nothing(door, web):
    box = open_sandbox("a.test", "*.yes.test")
    vault = box.credential_vault
    assert refusal(vault.get)[0] == refusal(vault.delete)[0] == 404
    vault.create(credentials=[credential("key")], bindings=[binding("x")])
    assert refusal(vault.create, credentials=[], bindings=[])[0] == 409
    assert refusal(vault.patch, expected_revision=7)[0] == 409
    assert refusal(vault.get_binding, "y")[0] == refusal(vault.get_credential, "y")[0] == 404
    exchange = {"name": "far", "source": {"type": "exchange", "endpoint": "https://a.test"}}
    replaced = {"replace": [credential("key", TWO)]}
    for credentials, bindings in [
        ({"add": [credential("key")]}, None),
        ({"replace": [credential("absent")]}, None),
        ({"delete": ["key"]}, None),
        ({"replace": [credential("key", "line\nbreak")]}, None),
        ({"add": [exchange]}, None),
        (replaced, {"add": [binding("y", paths=["/*"])]}),
        (replaced, {"add": [binding("y", hosts=["b.test"])]}),
        (replaced, {"add": [binding("y", hosts=["*.test"])]}),
        (replaced, {"add": [binding("y", hosts=[A])]}),
        (replaced, {"add": [binding("y", ports=[8080])]}),
        (replaced, {"add": [binding("y", paths=["y"])]}),
        (replaced, {"add": [binding("y", {"type": "bearer", "credential": "absent"})]}),
    ]:
        assert refusal(vault.patch, credentials=credentials, bindings=bindings)[0] == 400
    assert refusal(box.delete_egress_rules, ["a.test"])[0] == 400
    assert refusal(box.patch_egress_rules, rules("deny", "*.test"))[0] == 400
    out(box, "curl -sS https://a.test/x")

    async def change():
        again = await opensandbox.Sandbox.connect(box.id, ConnectionConfig())
        wide = {"replace": [binding("x", hosts=["*.yes.test"])]}
        state = await again.credential_vault.patch(
            expected_revision=1, credentials=replaced, bindings=wide
        )
        await again.close()
        return state.revision

    assert asyncio.run(change()) == 2
    out(box, "curl -sS https://x.yes.test/x")
    vault.delete()
    out(box, "curl -sSk https://x.yes.test/x")
    assert web.tokens() == [f"Bearer {ONE}", f"Bearer {TWO}", None]
    assert "secrets" not in door.ok("GET", f"/sandboxes/{box.id}")["spec"]
    box.destroy()


def test_an_endpoints_token_reaches_no_stored_secret(door):
    box = open_sandbox("a.test")
    door.ok("POST", "/secrets", {"name": "not-yours", "value": ONE})
    holder = Caller(door, box.get_endpoint(18080).headers[KEY])
    change = {"secrets": {"T": {"hosts": ["a.test"], "stored": "not-yours"}}}
    assert holder.send("PATCH", f"/sandboxes/{box.id}", change).status == 403
    door.ok("PATCH", f"/sandboxes/{box.id}", change)
    box.destroy()
