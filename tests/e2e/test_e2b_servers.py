"""The E2B door of servers that are started in other ways."""

import contextlib
import subprocess
import sys

import e2b
import pytest
from e2b import Sandbox
from e2b_door import control, out, pointed_at, serve, visit
from servers import Caller, Server


def test_the_server_prints_what_the_sdks_need(cloche):
    cloche.keeps = True
    with cloche.spawn("serve", "-q", "--listen", "127.0.0.1:0") as child:
        said = b""
        while b"OPEN_SANDBOX_API_KEY" not in said:
            said += child.stdout.readline() or pytest.fail(said)
        script = """import os, e2b, opensandbox
assert os.environ["E2B_API_KEY"].startswith("e2b_") and "localhost" in os.environ["E2B_DOMAIN"]
print(e2b.Sandbox.create().commands.run("echo one").stdout, end="")
print(opensandbox.SandboxSync.create("host").commands.run("echo two").text)"""
        argv = ["sh", "-c", f'{said.decode()}exec "$@"', "sh", sys.executable, "-c", script]
        assert subprocess.check_output(argv, env={}) == b"one\ntwo\n"
        child.terminate()


def test_an_operators_flags(make_server):
    flags = ["--private-ports", "--domain", "boxes.test", "--quota-sandboxes", "1"]
    with pointed_at(make_server(*flags)) as server:
        box = serve(Sandbox.create(api_key=(key := server.owner("alice").key)))
        assert box.get_host(80) == f"80-{box.sandbox_id}.boxes.test:{server.port}"
        assert visit(server, box, 8000).status == 403
        public = Sandbox.connect(server.create(ingress={"public": True}))
        assert visit(server, public, 8000).status == 403
        body = {"templateID": "base", "network": {"allowPublicTraffic": True}}
        assert control(server, "POST", "/v2/sandboxes", body).status == 403
        refused = control(server, "POST", "/v2/sandboxes", {"templateID": "base"}, key)
        assert (refused.json["code"], refused.headers["Retry-After"]) == (429, "2")
        url = box.download_url("/etc/hostname").removeprefix(server.url)
        server.restart()
        assert Caller(server, None).send("GET", f"/{url}").status == 200
        assert len(box.commands.list()) == 1


def test_base_is_the_host_only_where_that_is_allowed(make_server):
    reply = control(
        make_server("--public-url", "https://a.test"),
        "POST",
        "/v2/sandboxes",
        {"templateID": "base"},
    )
    assert (reply.status, "--allow host-image" in reply.json["message"]) == (404, True)


@pytest.mark.parametrize("mode", ["user", "single-id user"])
def test_an_ordinary_users_server(make_cloche, mode):
    with contextlib.closing(Server(make_cloche(mode))) as server, pointed_at(server):
        if mode == "user":
            box = Sandbox.create()
            box.files.write("a", "b")
            assert out(box, "echo $(id -un) $(stat -c %U a) $(sudo id -u)") == "user user 0"
        else:
            with pytest.raises(e2b.SandboxException, match="subordinate ids"):
                Sandbox.create()
