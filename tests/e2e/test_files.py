"""Files in a sandbox, and trees to and from the host."""

import hashlib
import json
import os
import subprocess

import pytest
from harness import until


def write(cloche, box, path, data, *flags):
    return cloche.json("fs write", *flags, box, path, input=data)


def error_type(cloche, verb, *args):
    answer = cloche.json("fs " + verb, *args)
    assert "error" in answer, args
    return answer["error"]["type"]


def snapshot(top):
    def describe(path):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, content

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


@pytest.mark.parametrize("size", [0, 20_000, 20_000_000])
def test_a_write_is_whole(anyone, size):
    box, data = anyone.create(), os.urandom(size)
    assert write(anyone, box, "new/f", data)["bytes_written"] == size
    assert (
        anyone.out("exec", box, "sha256sum", "new/f").split()[0] == hashlib.sha256(data).hexdigest()
    )
    assert anyone("fs", "read", box, "/workspace/new/f").stdout == data
    assert anyone("fs", "read", "--range", "5-9", box, "new/f").stdout == data[5:10]


def test_a_full_disk_leaves_the_old_content(cloche):
    box = cloche.create("--shm", "1m")
    write(cloche, box, "/dev/shm/f", b"old")
    assert "No space" in cloche.refusal("fs", "write", box, "/dev/shm/f", input=bytes(20 << 20))
    assert error_type(cloche, "cp", box, "/usr/bin/python3", "/dev/shm/f") == "no_space"
    assert cloche.out("shell", box, "cat /dev/shm/f; ls -A /dev/shm") == "oldf"


def test_a_stream_larger_than_the_memory_fits_and_an_aborted_one_leaves_nothing(cloche):
    box = cloche.create("--memory", "32m")
    with subprocess.Popen(["head", "-c", "200M", "/dev/zero"], stdout=subprocess.PIPE) as source:
        assert (
            cloche.json("fs write", box, "big", stdin=source.stdout)["bytes_written"] == 200 << 20
        )
    with cloche.spawn("fs", "write", box, "half", stdin=subprocess.PIPE) as upload:
        upload.stdin.write(bytes(4 << 20))
        upload.stdin.flush()
        upload.kill()
    until(lambda: cloche.out("exec", box, "ps", "-e", "-o", "comm=").count("cloche-init") == 2)
    assert cloche.out("fs", "ls", box) == "big"


def test_a_file_written_in_a_bind_is_the_users_and_the_owners(anyone):
    folder = anyone.make_folder("w")
    (folder / "one").write_text("mounted alone")
    os.chown(folder / "one", anyone.uid, anyone.uid)
    box = anyone.create("-u", "1234", "-v", "./w:/w", "-v", "./w/one:/one")
    write(anyone, box, "/w/a", b"1\n")
    write(anyone, box, "/one", b"new")
    anyone.out("shell", box, "echo x >>/w/a; touch /w/b")
    assert ((folder / "a").read_text(), (folder / "one").read_text()) == ("1\nx\n", "new")
    assert {path.stat().st_uid for path in folder.iterdir()} == {anyone.uid}


def test_every_call_works_in_an_image_with_no_program(cloche):
    cloche.make_folder("empty")
    box = cloche.create(image="rootfs:empty")

    def fs(verb, *args):
        return cloche.out("fs", *verb.split(), box, *args)

    fs("mkdir -p --mode 750 --owner 5:6", "a/b")
    write(cloche, box, "a/b/x.txt", b"one two one", "--mode", "440", "--owner", "7")
    stat = cloche.json("fs stat", box, "a/b/x.txt")
    assert (stat["type"], stat["size_bytes"], stat["mode"], stat["read_only"]) == (
        "file",
        11,
        0o440,
        True,
    )
    assert (stat["owner"], stat["group"], stat["path"]) == ("7", "7", "/workspace/a/b/x.txt")
    assert stat["modified_at"] >= stat["created_at"]
    assert [cloche.json("fs stat", box, "a/b")[key] for key in ("mode", "uid", "gid")] == [
        0o750,
        5,
        6,
    ]
    assert fs("replace", "a/b/x.txt", "one", "1") == "a/b/x.txt: 2 replaced"
    assert cloche.json("fs stat", box, "a/b/x.txt")["uid"] == 7
    fs("cp", "a", "c")
    fs("mv", "c", "/dev/shm")
    fs("chmod -r", "700", "/dev/shm/c")
    fs("chown -r", ":9", "/dev/shm/c")
    assert [
        (e["name"], e["mode"], e["gid"]) for e in cloche.json("fs ls", "-r", box, "/dev/shm/c")
    ] == [("b", 0o700, 9), ("x.txt", 0o700, 9)]
    assert fs("read", "/dev/shm/c/b/x.txt") == "1 two 1"
    assert fs("find", "*.txt") == fs("find", "/workspace/**/b/*.t?t") == "/workspace/a/b/x.txt"
    assert fs("find", ".", "a/*.txt") == ""
    fs("rm -rf", "a", "absent")
    assert (fs("exists", "."), cloche("fs", "exists", box, "a").returncode) == ("true", 1)


def test_a_replace_finds_matches_across_chunks(cloche, box):
    data = b"." * ((256 << 10) - 3) + b"needle" * 100_000
    write(cloche, box, "f", data)
    assert cloche.json("fs replace", box, "f", "needle", "[$1]")["replacements"] == 100_000
    assert cloche("fs", "read", box, "f").stdout == data.replace(b"needle", b"[$1]")


def test_errors_are_typed_and_reported_for_each_path(cloche, box):
    cloche.out("shell", box, "touch f; mkdir d; touch d/x; mkfifo p; ln -s loop loop")
    reads = ["absent", "f/x", "d", "p", "loop", "x" * 300, "", "f"]
    assert [each.get("error", {}).get("type") for each in cloche.json("fs read", box, *reads)] == [
        "not_found",
        "not_a_directory",
        "is_a_directory",
        *["invalid_path"] * 4,
        None,
    ]
    assert error_type(cloche, "read", "-u", "nobody", box, "/etc/sudoers") == "denied"
    assert error_type(cloche, "rm", box, "d") == "is_a_directory"
    assert error_type(cloche, "mkdir", box, "d") == "already_exists"
    assert error_type(cloche, "cp", box, "d", "d/in") == "invalid_path"


def test_any_byte_may_be_in_a_name(cloche, box):
    name = b"-\xff \n*'\x1b"
    cloche.out("fs", "write", box, "--", name, input=b"odd")
    assert cloche.json("fs ls", box)[0]["name_base64"] == "Lf8gCionGw=="
    cloche.out("cp", box + ":.", "out")
    assert os.listdir(bytes(cloche.folder / "out")) == [name]


def test_nothing_outside_the_root_is_reachable(cloche, box):
    links = "ln -s /etc abs; ln -s ../etc rel; ln -s /workspace/d inside; ln -s /etc/new dangling"
    cloche.out("shell", box, f"mkdir d; echo in >d/f; {links}; ln -s /proc/self/root/etc magic")
    root = ["--root", "/workspace", box]
    for path in ("d/../inside/f", "/workspace/d/f"):
        assert cloche.out("fs", "read", *root, path) == "in"
    for folder in ("../etc", "d/../../etc", "/etc", "abs", "rel", "magic", "/workspace/../etc"):
        for verb, *rest in (
            ["read"],
            ["stat"],
            ["rm"],
            ["mkdir"],
            ["exists"],
            ["cp", "x"],
            ["mv", "x"],
        ):
            assert error_type(cloche, verb, *root, folder + "/passwd", *rest) == "invalid_path"
    for args in (
        ["write", "dangling"],
        ["ls", "abs"],
        ["watch", "rel"],
        ["chmod", "777", "abs"],
        ["cp", "d/f", "abs"],
    ):
        assert "outside the root" in cloche.refusal("fs", args[0], *root, *args[1:])
    assert cloche.out("fs", "find", *root, "passwd") == ""
    assert "no symlink" in cloche.refusal("fs", "ls", "--root", "/workspace/abs", box)


def test_a_tree_goes_in_and_comes_out_the_same(anyone):
    top = anyone.make_folder("top")
    (top / "closed/empty").mkdir(parents=True)
    (top / "closed/f").write_bytes(os.urandom(700_000))
    (top / "closed/f").chmod(0o755)
    (top / "closed").chmod(0o555)
    (top / "link").symlink_to("../nowhere")
    box, other = anyone.create(), anyone.create()
    assert anyone.json("cp", "top", box + ":/tmp")["bytes_written"] == 700_000
    anyone.out("cp", box + ":/tmp/top/.", other + ":/workspace")
    anyone.out("cp", other + ":/workspace", "back")
    assert snapshot(anyone.folder / "back") == snapshot(top)
    assert int((anyone.folder / "back/closed/f").stat().st_mtime) == int(
        (top / "closed/f").stat().st_mtime
    )


def test_copying_out_stays_inside_and_makes_nothing_privileged(cloche, box):
    victim, out = cloche.make_folder("victim"), cloche.folder / "out"
    first = f"mkdir t; cd t; ln -s {victim} d; ln -s {victim}/f f; mkfifo p; touch s; chmod 6755 s"
    cloche.out("shell", box, first)
    assert cloche.json("cp", box + ":t", "out")["skipped"] == 1
    assert (out / "s").stat().st_mode & 0o7777 == 0o755
    cloche.out("shell", box, "cd t; rm f; echo x >f")
    cloche.out("cp", box + ":t/.", "out")
    cloche.out("shell", box, "cd t; rm d; mkdir d; echo x >d/f")
    cloche.refusal("cp", box + ":t/.", "out")
    assert ((out / "f").read_text(), list(victim.iterdir())) == ("x\n", [])


def test_a_stopped_sandbox_is_read_without_starting_its_programs(anyone):
    box = anyone.out("create", "host", "sh", "-c", "echo ran >>/root/n")
    anyone.out("attach", box, "main")
    (before,) = anyone.json("stop", box)
    readers = [anyone.spawn("fs", "read", box, "/root/n") for _ in range(6)]
    assert [reader.communicate() for reader in readers] == [(b"ran\n", b"")] * 6
    anyone.out("cp", box + ":/root/n", "n")
    assert (anyone.folder / "n").read_text() == "ran\n"
    assert "cloche start" in anyone.refusal("fs", "write", box, "x")
    assert anyone.json("inspect", box) == before


def test_a_watch_follows_new_folders_and_hides_drafts(cloche, box):
    with cloche.spawn("fs", "watch", "-r", "--json", box) as watcher:
        assert b"watching" in watcher.stderr.readline()
        seen = []

        def expect(event, path):
            while (event, "/workspace/" + path) not in seen:
                change = json.loads(watcher.stdout.readline())
                seen.append((change["event"], change["path"]))

        cloche.out("shell", box, "mkdir -p a/b; touch a/b/f")
        expect("create", "a/b/f")
        write(cloche, box, "a/b/f", b"x")
        expect("write", "a/b/f")
        cloche.out("shell", box, "mv a/b/f a/g; rm a/g")
        expect("rename", "a/b/f")
        expect("remove", "a/g")
        assert not any("draft" in path or "#" in path for _, path in seen)
        cloche.out("stop", box)
        assert watcher.wait() == 0


def test_a_move_loses_nothing(cloche):
    folder = cloche.make_folder("w")
    box = cloche.create("-v", "./w:/a", "-v", "./w:/b")
    cloche.out("shell", box, "echo 1 >/a/f; touch x y z; mkdir p t; mkfifo p/p; chown 7 t")
    assert error_type(cloche, "mv", box, "/a/f", "/b/f") == "invalid_path"
    assert cloche("fs", "mv", box, "x", "y", "z").returncode == 125
    assert "not removed" in cloche.refusal("fs", "mv", box, "p", "/dev/shm")
    assert error_type(cloche, "rm", "-r", box, "p/..") == "invalid_path"
    cloche.out("fs", "mv", box, "t", "/dev/shm")
    assert cloche.json("fs stat", box, "/dev/shm/t")["uid"] == 7
    assert (cloche.out("fs", "ls", box).split(), (folder / "f").read_text()) == (
        list("pxyz"),
        "1\n",
    )


def test_copying_out_replaces_no_pipe_and_follows_no_link(cloche, box):
    os.mkfifo(cloche.folder / "pipe")
    (cloche.folder / "link").symlink_to(cloche.make_folder("victim"))
    for name in ("pipe", "link"):
        cloche.refusal("cp", box + ":/etc/passwd", name)
    assert (cloche.folder / "pipe").is_fifo()
    assert not any((cloche.folder / "victim").iterdir())


def test_racing_edits_all_land(cloche, box):
    write(cloche, box, "f", b"abcdefgh" + bytes(4 << 20))
    for edit in [cloche.spawn("fs", "replace", box, "f", c, c.upper()) for c in "abcdefgh"]:
        edit.communicate()
    assert cloche.out("fs", "read", "--range", "0-7", box, "f") == "ABCDEFGH"
