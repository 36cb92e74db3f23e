"""Volumes, tmpfs mounts, and limits on the disk."""

import contextlib
import os
import subprocess

import pytest
from harness import loop_files, small_disk, until


def test_a_volume_outlives_sandboxes_and_is_shared(anyone):
    anyone.sh("echo one >/v/f", "-v", "data:/v")
    writer, reader = anyone.create("-v", "data:/v"), anyone.create("-v", "data:/in:ro")
    anyone.inside(writer, "echo two >>/v/f; chmod u+s /v/f")
    assert anyone.inside(reader, "cat /in/f; ! touch /in/g").split() == ["one", "two"]
    assert anyone.json("volume inspect", "data")["sandboxes"] == [reader, writer]


def test_a_volume_in_use_cannot_be_removed(many_ids):
    assert many_ids.json("volume create", "-l", "k=v", "data")["labels"] == {"k": "v"}
    box = many_ids.create("-v", "data:/v", "-u", "1234")
    many_ids.inside(box, "mkdir /v/d; touch /v/d/f")
    many_ids.out("stop", box)
    assert box in many_ids.refusal("volume", "rm", "data")
    many_ids.out("rm", box)
    assert many_ids.sh("stat -c %u /v/d/f", "-v", "data:/v") == "1234"
    assert [each["name"] for each in many_ids.json("volume ls")] == ["data"]
    many_ids.out("volume", "rm", "data")
    assert many_ids.json("volume ls") == many_ids.stored("volumes") == []
    assert "no volume" in many_ids.refusal("volume", "rm", "data")


def test_a_subpath_shows_only_its_part(anyone):
    anyone.sh("echo 1 >/v/f", "-v", "data:/v:subpath=a/b")
    anyone.sh("ln -s / /v/out; ln -s a /v/in; touch /v/top", "-v", "data:/v")
    assert anyone.sh("ls /v; ! touch /v/g", "-v", "data:/v:ro,subpath=a/b") == "f"
    assert anyone.sh("cat /f", "-v", "data:/f:subpath=a/b/f") == "1"
    for subpath in ("out", "out/etc", "in/b"):
        assert "symlink" in anyone.refusal("run", "-v", f"data:/v:subpath={subpath}", "host")
    assert "leaves the volume" in anyone.refusal("run", "-v", "data:/v:subpath=a/../..", "host")


def test_a_name_that_was_meant_as_a_folder_gets_a_warning(cloche):
    cloche.make_folder("data")
    assert b"write ./data" in cloche("run", "-v", "data:/v", "host", "true").stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-v a+b:/v", "not allowed"),
        ("-v data:/v:z", "subpath=DIR"),
        ("-v ./:/v:subpath=a", "for volumes"),
        ("--tmpfs t", "not absolute"),
        ("--tmpfs /t:size=big", "size=64m"),
        ("--tmpfs /t -v data:/t", "two mounts"),
        ("--disk 1k", "out of range"),
    ],
)
def test_bad_mounts_are_named(cloche, flags, cause):
    assert cause in cloche.refusal("run", *flags.split(), "host", "true")
    assert cloche.json("volume ls") == []


def test_a_tmpfs_has_its_size_and_is_not_kept(anyone):
    box = anyone.create("-u", "1000", "--tmpfs", "/t:size=1m,mode=700", "--tmpfs", "/n:noexec")
    anyone.inside(box, "head -c 1M /dev/zero >/t/a; ! echo more >/t/b; cp /bin/true /n; ! /n/true")
    anyone.out("stop", box)
    anyone.out("start", box)
    assert anyone.inside(box, "ls /t; stat -c %a /t") == "700"


def kinds(result):
    return [note["kind"] for note in result["notes"]]


def test_disk_is_a_hard_limit(cloche):
    box = cloche.create("--disk", "32m")
    cloche.inside(box, "head -c 16M /dev/urandom >/usr/kept")
    full = cloche.json("exec", box, "dd", "if=/dev/zero", "of=/tmp/big", "bs=1M", "count=200")
    assert "No space left" in full["stderr"]
    assert kinds(full) == ["disk_full"]
    assert "limit 32 MiB" in full["notes"][0]["message"]
    used = sum(path.stat().st_blocks * 512 for path in cloche.home.glob("sandboxes/*/disk/*"))
    assert used <= 33 << 20
    cloche.out("stop", box)
    until(lambda: not any(box in path for path in loop_files()))
    assert "A /usr/kept" in cloche.out("diff", box)
    cloche.out("start", box)
    cloche.inside(box, "rm /tmp/big; head -c 1M /dev/zero >/tmp/small")
    tidy = cloche.json("shell", box, "head -c 99M /dev/zero >/tmp/big; rm /tmp/big")
    assert kinds(tidy) == ["disk_full"]
    assert cloche.inside(cloche.out("fork", box), "stat -c %s /usr/kept") == str(16 << 20)


def test_an_operator_can_make_a_limit_the_default(cloche):
    fill = ("host", "sh", "-c", "head -c 20M /dev/zero >/f")
    cloche.env["CLOCHE_DEFAULT_DISK"] = "8m"
    assert kinds(cloche.json("run", *fill)) == ["disk_full"]
    assert kinds(cloche.json("run", "--disk", "64", *fill)) == []
    assert "CLOCHE_DEFAULT_DISK" in cloche.refusal("run", *fill, env={"CLOCHE_DEFAULT_DISK": "big"})


def test_a_limit_that_cannot_be_had_is_an_error(make_cloche):
    assert "only root" in make_cloche("user").refusal("run", "--disk", "64m", "host", "true")
    cloche = make_cloche()
    cloche.setup.append("mount --bind /dev/null /dev/loop-control")
    assert "loop device" in cloche.refusal("run", "--disk", "64m", "host", "true")


@pytest.mark.parametrize("target", ["/f", "/v/f"])
def test_a_runaway_writer_is_stopped_and_its_neighbour_is_not(cloche, target):
    with small_disk(cloche, "256m"):
        neighbour = cloche.out("create", "host", "sleep", "999")
        cloche.inside(neighbour, "head -c 10M /dev/zero >/f")
        script = f"for i in $(seq 999); do head -c 2M /dev/zero >>{target}; sleep 0.02; done"
        result = cloche.json("run", "-v", "data:/v", "host", "sh", "-c", script)
        assert (result["reason"], kinds(result)) == ("sandbox_stopped", ["disk_full"])
        assert "No space" not in result["stderr"]
        assert os.statvfs(cloche.mounted).f_bavail > 0
        assert cloche.inside(neighbour, "echo alive") == "alive"


def test_a_writer_that_has_left_its_command_is_stopped_too(cloche):
    with small_disk(cloche, "256m"):
        box = cloche.create()
        loop = "sleep 0.3; for i in $(seq 999); do head -c 2M /dev/zero >>/f; sleep 0.02; done"
        cloche.inside(box, f"setsid sh -c '{loop}' </dev/null >/dev/null 2>&1 &")
        assert cloche.json("wait", "--timeout", "30", box)[0]["reason"] == "disk_full"


def test_a_volume_that_could_not_be_made_leaves_no_half(cloche, make_server):
    with small_disk(cloche, "16m"), contextlib.closing(make_server()) as server:
        filler = cloche.mounted / "filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "conv=fsync"], capture_output=True)
        body = {"name": "data", "labels": {"a": "b"}}
        # Block by block, so that each step of making it meets the full disk.
        while server.send("POST", "/volumes", body).status >= 300:
            assert cloche.stored("volumes") == []
            os.truncate(filler, filler.stat().st_size - 1024)
        assert server.ok("GET", "/volumes/data")["labels"] == {"a": "b"}
