"""Snapshots, rollbacks and forks."""

import shutil
import signal
import subprocess

import pytest
from harness import mounted_home, processes, small_disk, until
from images import describe_tree, file, folder, layer, runnable

BASE = layer(
    folder("d"),
    folder("d/e"),
    file("d/e/x", b"x"),
    file("d/y", b"y"),
    file("old", b"o"),
    folder("o"),
    file("o/z"),
)
SUPPLIED = {".cloche", "dev", "proc", "sys", "etc", "tmp", "root", "workspace"}


@pytest.fixture
def app(anyone):
    return anyone.add_image(runnable(BASE))


def test_forks_and_a_rollback_keep_apart(anyone, app):
    parent = anyone.create("--name", "parent", "-l", "k=v", "-e", "K=v", image=app)
    anyone.inside(parent, "echo 1 >/a")
    assert anyone.json("snapshot create", parent, "s")["memory"] is False
    children = anyone.out("fork", "-n", "8", parent).split()
    assert len(set(children)) == 8
    for each in (parent, children[0]):
        anyone.inside(each, "rm /a; echo mine >/old")
    sleeper = anyone.out("exec", "-d", parent, "sleep", "999")
    back = anyone.json("rollback", "parent", "s")
    assert (back["id"], back["state"], back["memory"]) == (parent, "running", False)
    for each in (parent, *children[1:]):
        assert anyone.inside(each, "cat /a /old; echo $K").split() == ["1", "ov"]
    anyone.inside(children[0], "! ls /a")
    assert {each["id"]: each["state"] for each in anyone.json("ps", parent)}[sleeper] == "finished"
    child = anyone.json("inspect", children[0])
    assert (child["forked_from"], child["labels"], child["name"]) == (parent, {"k": "v"}, None)
    assert len(anyone.stored("layers")) == 4
    anyone.out("snapshot", "rm", "s")
    anyone.out("rm", "-f", parent)
    assert anyone.inside(children[1], "cat /a") == "1"
    anyone.out("rm", "-f", *children)
    assert len(anyone.stored("layers")) == 2


@pytest.mark.parametrize(
    ("verb", "state"), [("ping", "running"), ("pause", "paused"), ("stop", "stopped")]
)
def test_a_snapshot_leaves_the_state_as_it_was(anyone, app, verb, state):
    box = anyone.create("--auto-resume", image=app)
    anyone.inside(box, "echo 1 >/a")
    anyone.out(verb, box)
    anyone.out("snapshot", "create", box, "s")
    assert anyone.state(box) == state
    assert anyone.sh("cat /a", image="snapshot:s") == "1"
    assert anyone.json("rollback", box, "s")["state"] == (
        "stopped" if verb == "stop" else "running"
    )


@pytest.mark.parametrize("verb", ["ping", "pause", "stop"])
def test_a_snapshot_has_the_sandboxs_defaults_in_any_state(cloche, busybox, verb):
    box = cloche.create("-e", "K=v", "-u", "12", "-w", "/tmp", image=busybox)
    cloche.out(verb, box)
    cloche.out("snapshot", "create", box, "s")
    assert cloche.sh("echo $K $(id -u) $PWD", image="snapshot:s") == "v 12 /tmp"


def test_a_snapshot_is_of_one_instant(cloche, busybox):
    script = "i=0; while i=$((i + 1)); do echo $i >>/a; echo $i >>/z; done"
    box = cloche.out("create", busybox, "sh", "-c", script)
    cloche.inside(box, "mkdir /m; cd /m; seq 500 | xargs touch")
    for _ in range(5):
        cloche.out("snapshot", "create", "--replace", box, "s")
        first, last = cloche.sh("tail -qn1 /a /z", image="snapshot:s").split()
        assert int(first) - int(last) in (0, 1)
    assert len(cloche.stored("layers")) == 1


MISCHIEF = """
mv /d /moved; mv /moved/e /e2; echo more >>/e2/x; rm /old; rm -r /o; mkdir /o; touch /o/new
echo h >/h1; ln /h1 /h2; ln -s nowhere /link; mkfifo /pipe; chown 12:34 /h1 || true; chmod 4711 /h1
truncate -s 64M /sparse; mkdir -m 0 /closed
"""


def test_a_snapshot_and_its_export_hold_the_same_tree(cloche, make_cloche):
    box = cloche.create(image=cloche.add_image(runnable(BASE)))
    cloche.inside(box, MISCHIEF)
    expected = describe_tree(cloche.root_of(box), SUPPLIED)
    assert cloche.json("snapshot create", box, "s")["size_bytes"] < 8 << 20
    assert describe_tree(cloche.root_of(cloche.create(image="snapshot:s")), SUPPLIED) == expected
    archive = cloche.folder / "s.tar"
    cloche.out("snapshot", "export", "s", archive)
    subprocess.run(
        [
            "skopeo",
            "--insecure-policy",
            "copy",
            "-q",
            f"oci-archive:{archive}",
            f"oci:{cloche.folder}/out:t",
        ],
        check=True,
    )
    subprocess.run(
        ["umoci", "raw", "unpack", "--image", "out:t", "umoci"], cwd=cloche.folder, check=True
    )
    elsewhere = make_cloche()
    elsewhere.out("snapshot", "import", archive, "t")
    for root in (cloche.folder / "umoci", elsewhere.root_of(elsewhere.create(image="snapshot:t"))):
        assert without_times(describe_tree(root, SUPPLIED)) == without_times(expected)
    elsewhere.remove_all()


def without_times(tree):
    return {path: {**facts, "time": facts.get("time", 0) // 10**9} for path, facts in tree.items()}


@pytest.mark.parametrize("base", ["image", "rootfs", "host"])
def test_export_and_import_over_each_base(anyone, app, busybox, make_cloche, base):
    box = anyone.create("-e", "K=v", image={"image": app, "rootfs": busybox, "host": "host"}[base])
    system = anyone.mode == "root" or base == "image"
    anyone.inside(box, "echo 1 >/a" + ("; rm /bin/yes; echo 2 >/bin/b" if system else ""))
    anyone.out("snapshot", "create", box, "s")
    other = make_cloche(anyone.mode)
    other.out("snapshot", "import", "-", "t", input=anyone("snapshot", "export", "s").stdout)
    for each, name in ((anyone, "snapshot:s"), (other, "snapshot:t")):
        assert each.sh("cat /a; echo $K", image=name).split() == ["1", "v"]
        assert not system or each.sh("cat /bin/b; ! ls /bin/yes", image=name) == "2"


@pytest.mark.long
def test_a_chain_of_200_snapshots_starts(cloche):
    box = cloche.create(image=cloche.add_image(runnable(*[layer()] * 119, BASE)))
    for number in range(200):
        cloche.inside(box, f"echo {number} >>/log; touch /f{number}; rm -f /old /f{number - 1}")
        cloche.out("snapshot", "create", box, f"s{number}")
        cloche.out("rollback", box, f"s{number}")
    said = cloche.sh("ls -d /f* /o*; cat /log", image="snapshot:s199").split()
    assert said == ["/f199", "/o", *map(str, range(200))]
    assert cloche.sh("tail -n1 /log", image="snapshot:s70") == "70"
    assert len(list(cloche.home.glob(f"sandboxes/{box}/disk*"))) == 1


def test_a_snapshot_that_was_reported_survives_a_power_cut(cloche):
    """What has reached the device when the call returns is all that a power cut would leave."""
    with small_disk(cloche, "128m") as device:
        box = cloche.create(image=cloche.add_image(runnable()))
        written = cloche.inside(box, "head -c 3000000 /dev/urandom >/a; md5sum /a")
        cloche.out("snapshot", "create", box, "s")
        after_cut = shutil.copy(device, cloche.folder / "cut.img")
    with mounted_home(cloche, after_cut):
        assert cloche.sh("md5sum /a", image="snapshot:s") == written


def test_a_snapshot_that_fails_is_an_error_and_the_sandbox_goes_on(cloche, busybox):
    cloche.env["CLOCHE_DISK_RESERVE"] = "0"
    with small_disk(cloche, "32m"):
        box = cloche.create(image=busybox)
        cloche.inside(box, "echo 1 >/a")
        cloche.out("snapshot", "create", box, "s")
        cloche.inside(box, "echo 2 >/a; head -c 16000000 /dev/urandom >/big")
        assert "No space" in cloche.refusal("snapshot", "create", "--replace", box, "s")
        assert cloche.inside(box, "cat /a") == "2"
        assert cloche.sh("cat /a", image="snapshot:s") == "1"


def test_a_killed_snapshot_thaws_the_sandbox_and_leaves_nothing(cloche, busybox):
    box = cloche.create(image=busybox)
    cloche.inside(box, "mkdir /m; cd /m; seq 20000 | xargs touch")
    with cloche.spawn("snapshot", "create", box, "s") as call:
        until(lambda: list(cloche.home.glob("work/*/layer/root/m")))
        call.send_signal(signal.SIGKILL)
    assert cloche.inside(box, "echo thawed") == "thawed"
    until(lambda: [str(cloche.programs / "cloche-disk"), "capture"] not in processes().values())
    assert cloche.json("snapshot ls") == []
    cloche.out("gc")
    assert cloche.stored("work") == cloche.stored("layers") == []


def test_an_ephemeral_sandbox_can_be_rolled_back(cloche, busybox):
    box = cloche.create("--rm", image=busybox)
    cloche.out("snapshot", "create", box, "s")
    cloche.inside(box, "touch /a")
    cloche.out("rollback", box, "s")
    cloche.inside(box, "! ls /a")
    cloche.out("stop", box)
    assert cloche.state(box) == "removed"


def test_rollbacks_that_race_leave_it_running(cloche, busybox):
    box = cloche.create(image=busybox)
    cloche.out("snapshot", "create", box, "start")
    for _ in range(5):
        racers = [cloche.spawn("rollback", box, "start") for _ in range(4)]
        assert [racer.communicate()[1] for racer in racers] == [b""] * 4
        assert cloche.state(box) == "running"


def test_a_fork_makes_all_of_its_children_or_none(cloche, busybox):
    box = cloche.create("--name", "child-3", image=busybox)
    cloche.inside(box, "touch /a")
    assert "child-3" in cloche.refusal("fork", "-n", "4", "--name", "child", box)
    assert [each["id"] for each in cloche.json("ls")] == [box]
    assert cloche.stored("layers") == []
    assert [each["name"] for each in cloche.json("fork", "-n", "2", "--name", "child", box)] == [
        "child-1",
        "child-2",
    ]


def test_a_sandbox_that_cannot_be_held_still_gets_no_snapshot(make_cloche, busybox):
    user = make_cloche("user without cgroups")
    box = user.create(image=busybox)
    assert "stop it first" in user.refusal("snapshot", "create", box, "s")
    user.out("stop", box)
    user.out("snapshot", "create", box, "s")


def test_bad_snapshot_calls_are_named(cloche, box):
    cloche.out("snapshot", "create", box, "s")
    assert "--replace" in cloche.refusal("snapshot", "create", box, "s")
    assert "not allowed" in cloche.refusal("snapshot", "create", box, "../s")
    assert "no snapshot 'absent'" in cloche.refusal("run", "snapshot:absent", "true")
    assert "no snapshot" in cloche.refusal("rollback", box, "absent")
    assert "out of range" in cloche.refusal("fork", "-n", "0", box)
    assert cloche.state(box) == "running"


def test_diff_lists_what_changed_in_the_root(anyone, app):
    box = anyone.create("-v", "data:/mnt/v", image=app)
    assert anyone.out("diff", box) == ""
    anyone.inside(box, "mv /d /moved; echo 2 >/old; touch /o/z /tmp/t /mnt/v/f; mkdir /empty")
    anyone.out("stop", box)
    assert anyone.out("diff", box).splitlines() == [
        *("D /d/e/x", "D /d/y", "A /empty/", "A /moved/e/x", "A /moved/y", "M /old", "A /tmp/t"),
    ]
    assert anyone.json("diff", box, "/old") == [
        {"change": "modified", "type": "file", "path": "/old"}
    ]
    assert "no workspace" in anyone.refusal("apply", box)
