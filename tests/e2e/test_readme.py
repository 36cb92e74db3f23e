"""The README's examples, run as they are written, with stand-ins for the hosts that they name."""

import contextlib
import json
import re
import shutil
import subprocess
import sys

from harness import PATIENCE, ROOT, until
from providers import give_kernel
from servers import Server
from stand_in_model import KEY, Say, StandInModel

README = (ROOT / "README.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", README, re.M | re.S)


def run(cloche, *argv, **options):
    """With the home's own view of the machine, as cloche has."""
    words = [*cloche.argv()[:-1], *argv]
    done = subprocess.run(
        words, env=cloche.env, cwd=cloche.folder / "clone", timeout=8 * PATIENCE,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options,
    )  # fmt: skip
    return done.returncode, done.stdout


def run_script(cloche, script):
    # test_install.py runs the first, and this suite is the second.
    if script.startswith("make demo"):
        return
    with contextlib.ExitStack() as stack:
        if "CLOCHE_URL" in script:
            model = stack.enter_context(contextlib.closing(StandInModel()))
            model.script(Say("Found."))
            server = Server(cloche, "--model-url", model.url, "--model", "stand-in")
            cloche = stack.enter_context(contextlib.closing(server)).cli
        status, said = run(cloche, "sh", "-exc", script, input="")
    assert status == 0, said


def run_session(cloche, session):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.M):
        status, said = run(cloche, "sh", "-c", command, input="")
        assert said == shown if shown else status == 0, said


def run_python(cloche, program):
    status, said = run(cloche, sys.executable, "-B", "-c", program)
    assert (status, said.split()[0]) == (0, "Linux"), said


def run_configuration(cloche, text):
    (server,) = json.loads(text)["mcpServers"].values()
    ask = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    status, said = run(cloche, server["command"], *server["args"], input=ask + "\n")
    assert (status, json.loads(said)["result"]) == (0, {})


def test_every_example_runs(online, internet, shared, busybox, sshd):
    cloche, tools = give_kernel(online, shared), online.make_folder("tools")
    cloche.keeps = True
    for part in ("examples", "src/base"):
        shutil.copytree(ROOT / part, cloche.folder / "clone" / part)
    (tools / "ssh").write_text(f'#!/bin/sh\nshift\nexec /usr/bin/{sshd.via()} "$@"\n')
    (tools / "ssh").chmod(0o755)
    cloche.env["PATH"] = f"{tools}:{cloche.programs}:{cloche.env['PATH']}"
    cloche.env.update(API_KEY="the-real-key", CLOCHE_MODEL_KEY=KEY, PYTHONPATH=str(ROOT / "python"))
    cloche.env["CLOCHE_LIBRARY"] = str(ROOT / "build/lib/libcloche.so")
    cloche.out("image", "import", busybox, "python:3.12")
    ways = {
        "sh": run_script,
        "console": run_session,
        "python": run_python,
        "json": run_configuration,
    }
    assert len(BLOCKS) > 6
    try:
        for language, text in BLOCKS:
            ways[language](cloche, text)
    finally:
        for computer in cloche.json("computer ls"):
            cloche.out("computer", "rm", computer["id"])
    until(lambda: "the-real-key" in str(internet.web.requests))


def test_every_link_in_the_docs_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
    assert [page.name for page in pages[1:] if f"(docs/{page.name})" not in README] == []
