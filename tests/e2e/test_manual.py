"""What a newcomer reads: help, man pages and completions."""

import os
import re
import shlex
import subprocess

import pytest
from harness import ROOT

PAGES = ROOT / "build/share/man/man1"


def all_verbs(cloche):
    listed = cloche.out("--help") + cloche.out("computer")
    return sorted(set(re.findall(r"^  ([a-z]+(?: [a-z-]+)*) +[A-Z]", listed, re.M)) - {"computer"})


def test_every_help_has_an_example_that_is_of_its_own_flags_and_operands(cloche):
    verbs = all_verbs(cloche)
    assert len(verbs) > 130
    for name in ("faults.json", "site.tar", "ready.tar", "project"):
        (cloche.folder / name).write_text("{}")
    (cloche.folder / "web.json").write_text('{"image": "host"}')
    # With no key, a verb whose words are good gets as far as wanting one.
    nowhere = {"CLOCHE_URL": "http://127.0.0.1:1", "GITHUB_TOKEN": "x"}
    for verb in set(verbs) - {"serve", "completion", "store move"}:
        example = cloche.out(*verb.split(), "--help").partition("\nExample:\n")[2]
        words = shlex.split(re.search(rf"cloche ({verb}\b.*?)( <\S+)?$", example)[1])
        assert "wants a key" in cloche.refusal(*words, env=nowhere, input=b"x"), verb
    for family in {verb.rpartition(" ")[0] for verb in verbs} | {"serve", "completion"}:
        assert f"cloche {family}" in cloche.out(*family.split(), "--help").split("\nExample:\n")[1]


def test_the_man_pages_have_every_verb_and_flag(cloche):
    verbs = all_verbs(cloche)
    assert {page.stem for page in PAGES.iterdir()} == {"cloche"} | {
        "cloche-" + verb.split()[0] for verb in verbs
    }
    names = ["cloche.1", "cloche-run.1", "cloche-fs.1", "cloche-computer.1"]
    done = subprocess.run(
        ["man", "--warnings", "-l", *(PAGES / name for name in names)],
        env={"PATH": os.environ["PATH"], "MANWIDTH": "200"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    flags = re.findall(r"--[a-z-]+", cloche.out("run", "--help"))
    assert [word for word in verbs + flags if word not in done.stdout] == []


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sna", ["snapshot"]),
        ("snapshot r", ["rm"]),
        ("computer tab na", ["navigate"]),
        ("run --me", ["--memory", "--metadata"]),
        ("run --memory ", []),
        ("run -m 1g ", ["host"]),
        ("run host --me", []),
        ("exec -it ", ["dev"]),
        ("exec dev ", []),
        ("rm -f dev d", ["dev"]),
        ("volume rm ", ["cache"]),
        ("nothing ", []),
    ],
)
def test_what_is_completed(cloche, line, offered):
    cloche.create("--name", "dev", "--provider", "mock")
    cloche.out("volume", "create", "cache")
    said = cloche.out("__complete", *line.split(" "))
    assert [each.split("\t")[0] for each in said.splitlines()] == offered


ASK = {
    "bash": """source <(cloche completion bash); COMP_LINE=$1 COMP_POINT=${#1}
        $(complete -p cloche | cut -d' ' -f5) cloche; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": "cloche completion fish | source; complete -C $argv[2]",
    # zsh completes only at a terminal.
    "zsh": """zmodload zsh/zpty; zpty z zsh -fi
        zpty -w z 'autoload compinit; compinit -uD; source <(cloche completion zsh)'
        zpty -w z $1$'\\t\\C-a''print -l completed '
        zpty -r z said $'*\\ncompleted\\r*snapshot*\\n*\\n'
        print $said""",
}


@pytest.mark.parametrize("shell", ASK)
def test_each_shell_asks(cloche, shell):
    env = cloche.env | {"PATH": f"{cloche.programs}:/usr/bin:/bin"}
    argv = [shell, "-c", ASK[shell], "-", "cloche snapshot ex"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=30)
    assert re.search(r"^export\b", done.stdout, re.M), done.stdout + done.stderr
