"""Writes the archive that is named: a home with one of everything, for test_upgrade.py.

Run it as root, once for each new format. An archive of a released format is never written again.
Beside the home, it has what the server said of each thing."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from computers import Computer
from harness import ROOT, Cloche, until
from images import Image, file, folder, layer
from servers import Server
from stand_in_model import KEY, Say, StandInModel

SITE = "http://localhost:8000/site.html"
PAGE = """<title>Site</title><body><script>
if (location.hash) {
  document.cookie = "visit=first";
  localStorage.colour = "green";
  const id = new Uint8Array(16), user = { id, name: "ada", displayName: "Ada" };
  const pubKeyCredParams = [{ type: "public-key", alg: -7 }];
  navigator.credentials.create({ publicKey: { challenge: id, rp: { name: "Site" }, user, pubKeyCredParams } });
}
document.body.append(`${document.cookie} ${localStorage.colour}`);
</script>"""  # noqa: E501
SKILL = "---\nname: greeting\ndescription: How to greet.\n---\nSay hello.\n"
# Owners, whiteouts and the overlay's attributes are all part of the format.
TAR = ["tar", "--numeric-owner", "--xattrs", "--xattrs-include=*"]


def serve_site(session):
    session.sh("python3 -m http.server 8000 >/dev/null 2>&1 &")
    until(lambda: not session.do("exec", argv=["curl", "-s", SITE])["exit_code"])


def add_sandboxes(cloche):
    lower = layer(folder("data"), file("data/kept", b"kept"), file("data/gone", b"gone"))
    cloche.add_image(Image(lower, layer(file("data/.wh.gone"))), "data")
    cloche.out("volume", "create", "--label", "use=cache", "cache")
    cloche.out("secret", "create", "token", input=b"stored value")
    flags = ["--label", "team=a", "-e", "K=v", "-v", "cache:/cache", "--allow", "a.test"]
    flags += ["--secret", "TOKEN@a.test", "--secret-from", "TOKEN=token", "--secret", "OWN@b.test"]
    cloche.out("create", "--name", "dev", *flags, "host", env={"OWN": "its own value"})
    cloche.inside("dev", "echo 1 >/first; chown 7:8 /first; rm /usr/bin/tac; echo c >/cache/c")
    cloche.out("snapshot", "create", "dev", "ready")
    cloche.inside("dev", "echo 2 >/second; echo logged")
    cloche.create("--name", "small", "--disk", "4m", image="data")
    cloche.out("fs", "write", "small", "/data/new", input=b"new")
    cloche.create("--name", "pretend", "--provider", "mock")
    cloche.out("fs", "write", "pretend", "note", input=b"mocked")
    cloche.out("stop", "dev", "small", "pretend")
    recipe = {"image": "host", "steps": [{"type": "run", "script": "echo built >/built"}]}
    (cloche.folder / "recipe.json").write_text(json.dumps(recipe))
    cloche.out("template", "build", "app", "recipe.json")
    one = ["", "/commands"]
    return [f"/sandboxes/{name}{part}" for name in ("dev", "small", "pretend") for part in one]


def add_computer(server, model):
    computer = Computer(server, name="work", network={"mode": "none"})
    session = computer.session()
    session.ok("PUT", "/files", PAGE.encode(), path="site.html")
    serve_site(session)
    session.go(SITE + "#enrol")
    (ceremony,) = computer.items("ceremonies", state="pending", wait="true", timeout_ms=30_000)
    computer.do(f"ceremonies/{ceremony['id']}/approve")
    model.script(Say("Done."))
    for route, args in (("turns", {"goal": "Do it."}), ("skills/author", {"content": SKILL})):
        turn = session.get(
            f"/agent/turns/{session.do(f'agent/{route}', **args)['id']}", wait="true"
        )
        assert turn["state"] == "completed", turn
    computer.do("skills/greeting/versions/1/activate")
    session.do("control/request", reason="Please sign in.")
    computer.do("diagnostics")
    computer.do("stop")
    parts = ["", "/passkeys", "/skills", "/skills/greeting/versions/1", "/handoffs", "/diagnostics"]
    parts += ["/sessions", "/sessions/main/agent/turns", "/sessions/main/agent/events"]
    return [computer.path + part for part in parts], session.token


def write(cloche, model):
    cloche.env["CLOCHE_MODEL_KEY"] = KEY
    with contextlib.closing(Server(cloche, "--model-url", model.url, "--model", "small")) as server:
        routes, token = add_computer(server, model)
        routes += add_sandboxes(cloche)
        owner = server.owner("ada")
        owner.ok("POST", "/volumes", {"name": "cache"})
        server.ok("PUT", "/quota", {"owner": "ada", "max_sandboxes": 3})
        routes += ["/images", "/snapshots", "/volumes", "/secrets", "/templates", "/keys"]
        routes += ["/quota?owner=ada"]
        said = {route: server.ok("GET", route) for route in routes}
        keys = {"operator": server.key, "ada": owner.key, "session": token}
    text = json.dumps({"keys": keys, "routes": said}, indent=1)
    (cloche.folder / "said.json").write_text(text.replace(str(cloche.home), "{home}"))
    until(lambda: not cloche.keepers())


def main():
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as work,
        contextlib.closing(StandInModel()) as model,
    ):
        cloche = Cloche(ROOT / "build/bin", Path(work))
        try:
            write(cloche, model)
            # The first is a cache of this machine's own files.
            flags = ["--exclude=home/host", "--exclude=*.sock", "-cSJf", sys.argv[1], "-C", work]
            subprocess.run([*TAR, *flags, "home", "said.json"], check=True)
        finally:
            cloche.remove_all()


if __name__ == "__main__":
    main()
