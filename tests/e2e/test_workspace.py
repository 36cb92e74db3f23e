"""A copy-on-write view of a host's folder, and reviewing and keeping what was done to it."""

import os
import shutil
import signal
import subprocess

import pytest
from harness import USER_ID, until
from images import describe_tree

AUTHOR = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]
GIT = " ".join(["git", *AUTHOR])


class Project:
    """A git repository of the caller's, or for root of somebody else's."""

    def __init__(self, cloche):
        self.cloche, self.path = cloche, cloche.make_folder("project")
        os.chown(self.path, USER_ID, USER_ID)
        self.host("""
            git init -qb main; mkdir src build; printf 'build/\\n.env\\n*.log\\n' >.gitignore
            for name in a b src/c src/d .env build/out tracked.log; do echo "old $name" >$name; done
            git add .; git add -f tracked.log
        """)
        self.host(f"{GIT} commit -qm first")

    def host(self, script, **options):
        argv = ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups"]
        return subprocess.check_output(
            [*argv, "sh", "-ec", script],
            cwd=self.path,
            env={"PATH": "/usr/bin"},
            text=True,
            **options,
        ).strip()

    def open(self, script="", *flags):
        box = self.cloche.create("--workspace", self.path, *flags)
        self.cloche.inside(box, script)
        return box

    def tree(self):
        return describe_tree(self.path)

    def read(self, name):
        return (self.path / name).read_text().strip()


@pytest.fixture
def project(cloche):
    return Project(cloche)


@pytest.fixture
def anyones(anyone):
    return Project(anyone)


def test_the_hosts_copy_survives_a_wrecking(anyone, anyones):
    before = anyones.tree()
    done = anyone(
        "run",
        "--workspace",
        anyones.path,
        "host",
        "sh",
        "-ec",
        "pwd; chmod -R 700 .; rm -rf * .[a-z]*",
    )
    assert (done.returncode, done.stdout) == (0, b"/workspace\n")
    assert anyones.tree() == before
    (kept,) = anyone.json("ls")
    assert kept["state"] == "stopped"
    assert f"cloche diff {kept['id']}" in done.stderr.decode()
    assert f"cloche apply {kept['id']}" in done.stderr.decode()
    anyone.out("apply", kept["id"])
    assert anyone.out("apply", kept["id"]) == ""
    assert sorted(os.listdir(anyones.path)) == [".env", ".git", "build"]


@pytest.mark.parametrize(
    "script", ["cat a", "touch a; git status; touch t; rm t", "touch /elsewhere"]
)
def test_a_run_that_changed_nothing_is_removed(anyone, anyones, script):
    done = anyone(
        "run",
        "--workspace",
        anyones.path,
        "--tmpfs",
        "/workspace/new/t",
        "host",
        "sh",
        "-ec",
        script,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert anyone.json("ls") == []


def test_a_run_that_changed_anything_is_kept_unless_asked(cloche, project):
    run = ("--workspace", project.path, "host", "sh", "-c")
    cloche.out("run", "--rm", *run, "echo 2 >a")
    assert cloche.json("ls") == []
    for script in ("echo 2 >build/out", "mkdir empty", f"{GIT} commit -q --allow-empty -m second"):
        assert cloche.json("run", *run, script)["workspace_changed"]
    assert len(cloche.json("ls")) == 3


@pytest.mark.parametrize("victim", ["cloche", "keeper"])
def test_changes_outlast_a_killed_run(cloche, project, victim):
    with cloche.spawn(
        "run", "--workspace", project.path, "host", "sh", "-c", "echo 2 >a; echo; sleep 99"
    ) as run:
        run.stdout.readline()
        ((box, keeper),) = cloche.keepers().items()
        os.kill(run.pid if victim == "cloche" else keeper, signal.SIGKILL)
    until(lambda: not cloche.keepers())
    cloche.out("gc")
    assert cloche.out("diff", box) == "M a"


def test_exclude_hides_files(anyone, anyones):
    anyones.host("echo secret >src/.env; echo secret >src/key.pem; ln -s .env link; chmod 750 src")
    flags = ("--exclude", ".env", "--exclude", "src/*.pem", "--exclude", "build/", "-u", "1000")
    box = anyones.open("! grep -rs secret .; ! cat .env link; ! ls build; echo 2 >src/c", *flags)
    assert anyone.inside(box, "stat -c '%a %u' src") == "750 1000"
    anyone.inside(box, "mv src moved; ! grep -rs secret .")
    anyone.inside(anyone.out("fork", box), "! grep -rs secret .; ! ls .env")
    assert "secret" not in anyone.out("diff", "--patch", "--ignored", box)
    anyone.out("apply", "--ignored", box)
    assert (anyones.read("src/.env"), anyones.read(".env")) == ("secret", "old .env")
    anyone.inside(box, "echo mine >.env")
    assert "the host has it too" in anyone.refusal("apply", "--ignored", box)


EDITS = r"""
echo 2 >>a; rm b; mkdir b; echo in >b/x; chmod +x src/c; rm src/d; ln -s ../a src/d
mkdir -p new/deep; printf 'no newline' >new/deep/f; head -c 3000 /dev/urandom >bin; : >empty
echo odd >'sp ace "q" \'; echo odd >"$(printf 'line\nbreak\377')"; echo odd >:colon
echo 2 >tracked.log; echo 2 >build/out; echo 2 >new.log
"""


def test_diff_lists_the_changes(anyone, anyones):
    box = anyones.open(EDITS)
    done = anyone("diff", box)
    assert done.stdout.decode().splitlines() == [
        *("A :colon", "M a", "D b", "A b/x", "A bin", "A empty", r"A line\nbreak\xff"),
        *("A new/deep/f", 'A sp ace "q" \\', "M src/c", "M src/d", "M tracked.log"),
    ]
    assert b"left out 2 that git ignores" in done.stderr
    assert anyone.out("diff", "--ignored", box, "build", "./new.log").split("\n") == [
        "M build/out",
        "A new.log",
    ]
    assert "no change at 'absent'" in anyone.refusal("diff", box, "absent")


def contents(path):
    tree = describe_tree(path, {".git", "build", "new.log"})
    return {
        name: (facts["mode"], facts.get("digest"), facts.get("target"))
        for name, facts in tree.items()
    }


def test_a_patch_and_an_apply_give_the_sandboxs_tree(anyone, anyones):
    box = anyones.open(EDITS)
    expected = contents(anyone.root_of(box) / "workspace")
    copy = shutil.copytree(anyones.path, anyone.folder / "copy", symlinks=True)
    subprocess.run(
        ["git", "apply"], input=anyone("diff", "--patch", box).stdout, cwd=copy, check=True
    )
    assert contents(copy) == expected
    anyone.out("stop", box)
    anyone.out("apply", box)
    assert contents(anyones.path) == expected
    assert {facts["owner"] for facts in anyones.tree().values()} == {(USER_ID, USER_ID)}
    assert anyones.read("build/out") == "old build/out"
    assert anyone.out("diff", box) == ""


def test_chosen_paths_and_our_own_earlier_writes(anyone, anyones):
    box = anyones.open("echo 2 >a; echo 2 >src/c; rm src/d; echo 2 >src/new")
    assert anyone.out("apply", box, "src/c", anyones.path / "src/new").split("\n") == [
        "M src/c",
        "A src/new",
    ]
    assert anyones.read("a") == "old a"
    anyone.inside(box, "echo 3 >src/c; rm src/new")
    assert anyone.out("apply", box).split("\n") == ["M a", "M src/c", "D src/d", "D src/new"]
    anyone.inside(box, "echo 4 >src/c")
    anyones.host("echo mine >src/c")
    assert "changed on the host" in anyone.refusal("apply", box)


@pytest.mark.parametrize(
    ("inside", "outside", "cause"),
    [
        ("echo 2 >a", "echo mine >a", "changed on the host"),
        ("echo 2 >a", "cp -p a t; echo 'new a' >a; touch -r t a; rm t", "changed on the host"),
        ("rm a", "echo mine >>a", "changed on the host"),
        ("echo 2 >>a", "rm a", "gone from the host"),
        ("echo 2 >>src/c", "rm -r src", "gone from the host"),
        ("echo 2 >new", "echo mine >new", "changed on the host"),
        ("rm -r src", "echo mine >src/new", "changed on the host"),
        ("echo 2 >build/out; echo 2 >src/out", "rm -r src; mv build src", "its folder was moved"),
        ("rm -r src", "mv build src; rm src/build/out; mv .gitignore src/build", "on the host"),
        ("rm -r src; echo 2 >src", "echo mine >src/kept.log", "not all of which would be deleted"),
    ],
)
@pytest.mark.parametrize("state", ["running", "stopped"])
def test_apply_refuses_and_writes_nothing(anyone, anyones, inside, outside, cause, state):
    box = anyones.open(f"echo 2 >b; {inside}")
    anyones.host(outside)
    anyone.inside(box, "touch b; [ ! -f a ] || touch a || true")  # newer, yet stale
    if state == "stopped":
        anyone.out("stop", box)
    before = anyones.tree()
    assert cause in anyone.refusal("apply", box)
    assert anyones.tree() == before
    assert anyone.out("apply", box, "b") == "M b"


def test_what_the_host_changed_elsewhere_is_no_conflict(anyone, anyones):
    box = anyones.open("echo 2 >new; echo 2 >a; mv src/c src/renamed")
    anyones.host("echo mine >other; echo mine >b; touch src/other")
    anyone.out("apply", box)
    assert [anyones.read(name) for name in ("new", "a", "b", "src/renamed")] == [
        "2",
        "2",
        "mine",
        "old src/c",
    ]


def test_a_file_written_just_before_the_workspace_is_no_conflict(cloche, project):
    for number in range(10):
        (project.path / "a").write_text("mine")
        box = cloche.json(
            "run", "--workspace", project.path, "host", "sh", "-c", f"echo {number} >a"
        )["sandbox"]
        cloche.out("apply", box)
        assert project.read("a") == str(number)


def test_force_overwrites(cloche, project):
    box = project.open("echo 2 >a")
    project.host("echo mine >a")
    cloche.out("apply", "--force", box)
    assert project.read("a") == "2"


def test_a_renamed_folder_is_still_whole_after_an_apply(cloche, project):
    box = project.open('python3 -c \'import os; os.rename("src", "lib")\'')
    assert cloche.out("apply", box).split("\n") == ["A lib/c", "A lib/d", "D src/c", "D src/d"]
    cloche.out("stop", box)
    assert cloche.out("apply", box) == ""
    assert cloche.out("fs", "read", box, "lib/c") == project.read("lib/c") == "old src/c"


def test_apply_follows_no_link_and_writes_no_set_id_bit(anyone, anyones):
    outside = anyone.make_folder("outside")
    anyones.host(f"ln -s {outside} out; ln -s {outside}/f f")
    box = anyones.open(
        f"rm out f; mkdir out; echo 2 >out/x; echo 2 >f; ln -s {outside} later; chmod 6755 a"
    )
    assert "in its way" in anyone.refusal("apply", "--force", box, "out/x")
    anyone.out("apply", box)
    anyone.inside(box, "rm later; mkdir later; echo 2 >later/y; echo 2 >src/z")
    anyones.host(f"rm -r src; ln -s {outside} src")
    assert "in its way" in anyone.refusal("apply", "--force", box, "later/y")
    anyone("apply", "--force", box)
    assert list(outside.iterdir()) == []
    assert (anyones.path / "a").stat().st_mode & 0o7777 == 0o755


def test_rules_that_the_sandbox_wrote_can_only_ignore_more(cloche, project):
    box = project.open(
        "printf 'deps/\\na\\n' >.gitignore; mkdir deps; touch deps/x; rm .env; echo 2 >a"
    )
    assert cloche.out("diff", box).split("\n") == ["M .gitignore", "M a"]


def test_git_is_never_written_or_run(anyone, anyones):
    proof = anyone.make_folder("proof")
    os.chmod(proof, 0o777)
    box = anyones.open(f"""
        echo 2 >a; {GIT} commit -qam second
        mkdir -p sub/.git .GIT; touch sub/.git/config .GIT/config
        printf '#!/bin/sh\\ntouch {proof}/ran\\n' >evil; chmod +x evil
        for hook in post-checkout reference-transaction; do cp evil .git/hooks/$hook; done
        git config core.fsmonitor ./evil; git config uploadpack.packObjectsHook ./evil
    """)
    hooks, config = sorted(os.listdir(anyones.path / ".git/hooks")), anyones.read(".git/config")
    assert anyone.out("apply", "--ignored", box).split("\n") == ["M a", "A evil"]
    anyones.host("git status; git fsck")
    assert (sorted(os.listdir(anyones.path / ".git/hooks")), anyones.read(".git/config")) == (
        hooks,
        config,
    )
    assert list(proof.iterdir()) == []
    assert anyones.host(f"git log --format=%s cloche/{box}").split() == ["second", "first"]
    assert "no change" in anyone.refusal("apply", box, ".git/config")


def test_no_other_folder_becomes_a_repository(cloche, project):
    box = project.open("mkdir d; echo 'ref: refs/heads/x' >d/HEAD; echo '[core]' >d/config")
    cloche.out("apply", box)
    cloche.inside(box, "rm d/HEAD; mkdir d/objects d/refs; touch d/objects/k d/refs/k")
    assert b"take for a repository" in cloche("apply", box).stderr
    assert sorted(os.listdir(project.path / "d")) == ["HEAD", "config"]


def test_somebody_elses_repository_is_not_used(cloche, project):
    os.chown(project.path, 0, 0)
    assert "somebody else's" in cloche.refusal("diff", project.open("touch new"))


def test_what_is_excluded_stays_hidden(cloche, project):
    box = project.open("ln -sf ../.env .git/packed-refs", "--exclude", ".env", "--exclude", "later")
    project.host("echo secret >later")
    cloche.inside(box, "! cat later")
    assert b"old .env" not in cloche("apply", box).stderr


def test_another_folder_in_the_workspaces_place_is_not_written(cloche, project):
    other = shutil.copytree(project.path, cloche.folder / "other")
    box = project.open("echo 2 >a")
    project.path.rename(cloche.folder / "old")
    other.rename(project.path)
    assert "was replaced" in cloche.refusal("apply", box)


def test_links_and_folder_modes_are_applied(cloche, project):
    box = project.open("mkdir -m 700 private; echo 1 >private/x; ln private/x y")
    cloche.out("apply", box)
    assert (project.path / "y").samefile(project.path / "private/x")
    assert (project.path / "private").stat().st_mode & 0o777 == 0o700
    cloche.inside(box, "echo 2 >y")
    assert cloche.out("apply", box).split("\n") == ["M private/x", "M y"]


def test_the_recipe_for_a_coding_tool(anyone, anyones):
    tool = anyone.make_folder("tools") / "coder"
    tool.write_text(
        f"#!/bin/sh -e\nid -un; echo better >src/c; {GIT} commit -qam Improve; echo draft >notes\n"
    )
    tool.chmod(0o755)
    flags = ("--name", "task", "--workspace", anyones.path, "--exclude", ".env", "-u", "user")
    assert (
        anyone.out("run", *flags, "-v", f"{tool.parent}:/opt/tools:ro", "host", "/opt/tools/coder")
        == "user"
    )
    assert anyone.out("diff", "task").split("\n") == ["A notes", "M src/c"]
    assert "+better" in anyone.out("diff", "--patch", "task")
    assert b"git reset cloche/task" in anyone("apply", "task").stderr
    assert anyones.host("git reset -q cloche/task; git log --format=%s; git status -s").split(
        "\n"
    ) == ["Improve", "first", "?? notes"]
    anyone.out("rm", "task")
    assert anyone.json("ls") == anyone.stored("layers") == []


def test_commits_on_other_branches_and_later_ones(cloche, project):
    box = project.open(
        f"git switch -qc idea; {GIT} commit -q --allow-empty -m idea; git switch -q main",
        "--name",
        "t",
    )
    project.host(f"{GIT} commit -q --allow-empty -m meanwhile")
    assert [each["name"] for each in cloche.json("apply", box)["branches"]] == ["cloche/t-idea"]
    for message in ("one", "two"):
        cloche.inside(box, f"echo {message} >a; {GIT} commit -qam {message}; git gc -q")
        cloche.out("apply", "--only-commits", box)
        assert project.host("git log -1 --format=%s cloche/t; cat a").split("\n") == [
            message,
            "old a",
        ]
    cloche.inside(box, f"{GIT} commit -q --amend -m amended")
    assert "--branch" in cloche.refusal("apply", "--only-commits", box)
    cloche.inside(box, f"echo stashed >b; {GIT} stash -q")
    cloche.out("apply", "--branch", "again", box)
    assert project.host("git show cloche/again-stash:b") == "stashed"
    assert project.host("git log -1 --format=%s again") == "amended"


def test_a_reset_is_not_advised_where_it_would_drop_the_users_commits(cloche, project):
    box = project.open(f"echo new >a; {GIT} commit -qam inside")
    assert b"git reset" in cloche("apply", "--branch", "one", box).stderr
    project.host(f"{GIT} commit -q --allow-empty -m meanwhile; git branch -D one")
    assert b"git merge two" in cloche("apply", "--branch", "two", box).stderr


def test_exclude_takes_a_list_and_the_hosts_own_paths(cloche, project):
    (cloche.folder / "link").symlink_to(project.path)
    box = project.open("", "--exclude", f"{project.path}/.env,{cloche.folder}/link/src,*.log")
    assert cloche.inside(box, "ls -A").split() == [".git", ".gitignore", "a", "b", "build"]


def test_a_repository_that_the_sandbox_made_comes_back_as_a_bundle(cloche):
    plain = cloche.make_folder("plain")
    box = cloche.create("--workspace", plain)
    cloche.inside(box, f"git init -q; echo 1 >a; git add a; {GIT} commit -qm first")
    assert b"--bundle" in cloche("apply", box).stderr
    assert os.listdir(plain) == ["a"]
    cloche.out("apply", "--bundle", "out.bundle", box)
    subprocess.run(["git", "clone", "-q", "out.bundle", "clone"], cwd=cloche.folder, check=True)
    assert (cloche.folder / "clone/a").read_text() == "1\n"


def test_forks_and_snapshots_carry_the_workspace(anyone, anyones):
    box = anyones.open("echo 2 >>a; rm b", "-u", "1000")
    anyone.out("snapshot", "create", box, "s")
    child = anyone.out("fork", box)
    anyone.inside(child, "echo 3 >src/c; echo 3 >>a")
    assert anyone.out("diff", child).split("\n") == ["M a", "D b", "M src/c"]
    anyone.inside(box, "rm -r src")
    anyone.out("rollback", box, "s")
    assert (
        anyone.out("diff", box)
        == anyone.out("diff", anyone.create(image="snapshot:s"))
        == "M a\nD b"
    )
    anyone.out("snapshot", "export", "s", "s.tar")
    anyone.out("snapshot", "import", "s.tar", "t")
    anyone.out("apply", child)
    assert "changed on the host" in anyone.refusal("apply", box)
    assert anyone.sh("cat a src/c; ! ls b", image="snapshot:t").split("\n") == [
        "old a",
        "2",
        "old src/c",
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--workspace absent", "No such file"),
        ("--workspace project/a", "not a folder"),
        ("--workspace .", "Cloche's own state"),
        ("--exclude .env", "--workspace"),
        ("--workspace project --exclude ../x", "can match nothing"),
        ("--workspace project -v data:/workspace", "cover the workspace"),
    ],
)
def test_a_bad_workspace_is_named(cloche, project, flags, cause):
    assert cause in cloche.refusal("run", *flags.split(), "host", "true")
