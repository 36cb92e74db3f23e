"""Importing, unpacking, running, exporting and evicting images."""

import gzip
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import process_status, processes, small_disk, until
from images import (
    Image,
    describe_tree,
    digest,
    entry,
    file,
    folder,
    hardlink,
    layer,
    runnable,
    shell_layer,
    symlink,
)

SUPPLIED = {".cloche", "dev", "proc", "sys", "tmp", "workspace", "etc/hostname", "etc/hosts"}
SUPPLIED |= {"etc/resolv.conf"}

TRICKY = [
    layer(
        *(
            folder(name)
            for name in ("etc", "root", "usr", "usr/lib", "opaque", "opaque/old", "gone")
        ),
        folder("closed", 0o2750, owner=7, xattrs={"user.old": "1"}),
        folder("kept", 0o1777, owner=8),
        symlink("lib", "usr/lib"),
        symlink("dangling", "/made/on/the/way"),
        *(
            file(name, name.encode())
            for name in ("p", "q", "r", "opaque/old/x", "gone/x", "was-file")
        ),
        folder("was-folder"),
        file("was-folder/x"),
        file("setuid", b"s", 0o6755, owner=1234, xattrs={"user.note": "v"}),
        file("unreadable", b"u", 0o000),
        file("caf\u00e9 cafe\u0301 " + "long" * 40),
        file(os.fsdecode(b"not\xffutf8")),
        entry("pipe", tarfile.FIFOTYPE, mode=0o620),
    ),
    layer(
        hardlink("q", "p"),
        file(".wh.r"),
        file(".wh.gone"),
        file("opaque/early"),
        file("opaque/.wh..wh..opq"),
        file("opaque/late"),
        file("lib/through-a-link"),
        file("dangling/x"),
        file("kept/without-its-folder"),
        folder("closed", 0o700, xattrs={"user.new": "2"}),
        folder("was-file"),
        file("was-folder"),
        file("own"),
        file(".wh.own"),
        file(".wh.never-there"),
    ),
    layer(folder("gone"), file("gone/again", owner=65535), symlink("r", "p", owner=9)),
]


def umoci_tree(source, folder):
    name = source.removeprefix("oci:")
    subprocess.run(
        ["umoci", "raw", "unpack", "--image", name, folder], check=True, capture_output=True
    )
    return describe_tree(folder, SUPPLIED)


def shown_tree(cloche, image):
    return describe_tree(cloche.root_of(cloche.create(image=image)), SUPPLIED)


def test_tricky_layers_come_out_as_umoci_makes_them(cloche):
    source = runnable(*TRICKY).write(cloche.folder / "layout")
    shown = shown_tree(cloche, source)
    assert shown == umoci_tree(source, cloche.folder / "umoci")
    assert shown["q"]["same as"] == "p"
    assert not any(".wh." in path for path in shown)


def test_debian_comes_out_as_umoci_makes_it(cloche, debian):
    shown = shown_tree(cloche, debian)
    assert shown == umoci_tree(debian, cloche.folder / "umoci")
    assert "security.capability" in shown["usr/bin/ping"]["xattrs"]


def test_an_ordinary_user_gets_the_same_files(anyone):
    name = anyone.add_image(runnable(*TRICKY))
    script = (
        "cat q; ls -A opaque gone usr/lib; readlink r; stat -c ' %a %u' setuid kept; cat unreadable"
    )
    owners = (0, 0) if anyone.mode == "single-id user" else (1234, 8)
    assert anyone.sh(script, "-w", "/", image=name).split() == [
        *("pgone:", "again", "opaque:", "early", "late", "usr/lib:", "through-a-link", "p"),
        *("6755", str(owners[0]), "1777", str(owners[1]), "u"),
    ]
    anyone.out("image", "rm", name)
    assert anyone.stored("layers") == []


def test_120_layers(cloche):
    layers = [
        layer(
            folder("etc"),
            folder("root"),
            file(f"f{n}", b"%d" % n),
            file(f".wh.f{n - 2}"),
            file("last", b"%d" % n),
        )
        for n in range(119)
    ]
    source = runnable(*layers).write(cloche.folder / "layout")
    shown = shown_tree(cloche, source)
    assert shown == umoci_tree(source, cloche.folder / "umoci")
    assert [path for path in shown if path.startswith("f")] == ["f117", "f118"]


def test_the_most_layers_start_and_one_more_is_refused(cloche):
    assert cloche.sh("echo ok", image=cloche.add_image(runnable(*[layer()] * 255))) == "ok"
    source = runnable(*[layer()] * 256).write(cloche.folder / "more")
    assert "the limit is 256" in cloche.refusal("image", "import", source, "more")


def test_the_images_settings_apply_everywhere(anyone):
    tool = layer(file("opt/t/tool", b"#!/bin/sh\necho found\n", 0o755))
    image = runnable(tool, Env=["K=v", "PATH=/opt/t:/bin"], WorkingDir="/srv", User="1234")
    name, script = anyone.add_image(image), "echo $K; pwd; id -u; tool; touch here"
    expected = ["v", "/srv", "1234", "found"]
    assert anyone.sh(script, image=name).split() == expected
    box = anyone.create(image=name)
    assert anyone.inside(box, script, "-t").split() == expected
    anyone.out("stop", box)
    anyone.out("start", box)
    assert anyone.inside(box, script).split() == expected
    anyone.out("snapshot", "create", box, "s")
    assert anyone.sh(script, image="snapshot:s").split() == expected
    assert anyone.sh("echo $K; id -u", "-e", "K=w", "-u", "0", image=name).split() == ["w", "0"]


def test_entrypoint_and_cmd_apply_as_in_docker(cloche):
    name = cloche.add_image(runnable(Entrypoint=["echo", "first"], Cmd=["default"]))
    assert cloche.out("run", name) == "first default"
    assert cloche.out("run", name, "given") == "first given"
    assert cloche.out("run", "--entrypoint", "echo", name) == ""
    assert cloche.out("run", "--entrypoint", "", name, "echo", "alone") == "alone"
    box = cloche.out("run", "-d", name)
    assert cloche.out("attach", box, "main") == "first default"
    assert cloche.out("exec", box, "echo", "plain") == "plain"
    assert cloche.out("attach", cloche.out("fork", box), "main") == "first default"
    assert cloche.json("inspect", cloche.create(image=name))["main"] is None


def test_a_user_is_found_through_links_and_layers(cloche):
    accounts = layer(file("store/passwd", b"app:x:77:88::/home/app:/bin/sh\n"))
    name = cloche.add_image(
        runnable(accounts, layer(symlink("etc/passwd", "../store/passwd")), User="app")
    )
    assert cloche.sh("id -u; id -g; touch /workspace/x; echo $HOME", image=name).split() == [
        "77",
        "88",
        "/home/app",
    ]


def test_owners_hold_when_the_caller_becomes_the_images_user(many_ids):
    name = many_ids.add_image(runnable(layer(folder("home/app", owner=1000)), User="1000"))
    data = many_ids.make_folder("data")
    script = "touch /data/x /home/app/y; stat -c %u /bin/busybox /home/app; ! touch /bin/z"
    assert many_ids.sh(script, "-v", f"{data}:/data", image=name).split() == ["0", "1000"]
    box = many_ids.create("-v", f"{data}:/data", image=name)
    many_ids.inside(box, "touch /home/app/mine")
    many_ids.out("snapshot", "create", box, "s")
    assert many_ids.sh("stat -c %u /home/app/mine", image="snapshot:s") == "1000"


def test_no_layer_writes_outside_its_folder(anyone):
    outside = anyone.make_folder("outside")
    (outside / "precious").write_text("mine")
    os.chown(outside / "precious", anyone.uid, anyone.uid)
    up = "../" * 12 + str(outside)
    first = layer(
        file(f"{up}/a"),
        file(f"{outside}/b"),
        symlink("in", outside),
        file("in/c"),
        symlink("up", up),
    )
    second = layer(
        file("up/d"),
        file("up/.wh.precious"),
        file("in/.wh..wh..opq"),
        file("up/precious", b"theirs"),
    )
    name = anyone.add_image(runnable(first, second))
    linked = Image(layer(hardlink("h", outside / "precious"))).write(anyone.folder / "linked")
    done = anyone("image", "import", linked, "linked")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"precious": "mine"}
    assert (done.returncode, b"unpack 'h'" in done.stderr) == (125, True)
    assert anyone.sh(f"cat {outside}/precious", image=name) == "theirs"


def test_the_child_that_unpacks_is_confined(cloche):
    def find_reader():
        for pid, line in processes().items():
            if line[:1] == [str(cloche.programs / "cloche-image")]:
                status = process_status(pid)
                if status["NSpid"].split()[-1] == "1" and is_reading_stdin(pid):
                    return pid

    def is_reading_stdin(pid):
        return "pipe_read" in Path(f"/proc/{pid}/wchan").read_text()

    with cloche.spawn("image", "import", "-", "app", stdin=subprocess.PIPE):
        pid = until(find_reader)
        status, own = process_status(pid), process_status("self")
        assert (os.listdir(f"/proc/{pid}/root"), os.listdir(f"/proc/{pid}/fd")) == ([], ["0"])
        for kind in ("mnt", "pid", "net", "ipc"):
            assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        assert (status["CapPrm"], status["NoNewPrivs"]) == ("000000008000001b", "1")
        assert int(status["Seccomp_filters"]) == int(own["Seccomp_filters"]) + 1


def test_a_layer_cannot_forge_the_kernels_marks_or_make_devices(anyone):
    marks = {"trusted.overlay.opaque": "y", "user.overlay.opaque": "y"}
    forged = layer(folder("bin", xattrs=marks), entry("disk", tarfile.BLKTYPE, mode=0o666))
    assert (
        anyone.sh("ls /bin/sh; ! ls /disk", image=anyone.add_image(runnable(forged))) == "/bin/sh"
    )


def test_an_image_cannot_ask_for_the_hosts_files(cloche):
    source = Image(layer(), Labels={"dev.cloche.base": "host"}).write(cloche.folder / "layout")
    assert "snapshot import" in cloche.refusal("run", source, "true")


@pytest.mark.parametrize(("variable", "limit"), [("BYTES", 3000), ("ENTRIES", 3)])
def test_limits_hold_at_their_value(cloche, variable, limit):
    image = Image(layer(file("a", bytes(1000))), layer(file("b", bytes(2000)), file("c")))
    argv, variable = (
        ("image", "import", image.write(cloche.folder / "layout"), "app"),
        f"CLOCHE_MAX_IMAGE_{variable}",
    )
    assert variable in cloche.refusal(*argv, env={variable: str(limit - 1)})
    assert cloche.stored("layers") == []
    cloche.out(*argv, env={variable: str(limit)})


def test_what_a_layer_implies_counts_too(cloche):
    deep = Image(layer(file("d/" * 60 + "f"))).write(cloche.folder / "deep")
    links = Image(layer(file("a", bytes(1000))), layer(hardlink("b", "a"))).write(
        cloche.folder / "links"
    )
    cloche.env.update(CLOCHE_MAX_IMAGE_ENTRIES="50", CLOCHE_MAX_IMAGE_BYTES="1999")
    assert "entries" in cloche.refusal("image", "import", deep, "app")
    assert "unpacks to more" in cloche.refusal("image", "import", links, "app")


def test_a_huge_file_is_refused_by_its_header(cloche):
    info, _ = file("huge")
    info.size = 1 << 40
    source = Image(info.tobuf() + bytes(4096)).write(cloche.folder / "layout")
    assert "more than 128 GiB" in cloche.refusal("image", "import", source, "app")


@pytest.mark.parametrize("fault", ["layer", "config", "manifest", "diff_id", "not a tar", "cut"])
def test_a_corrupt_image_leaves_nothing(cloche, fault):
    second = {"not a tar": b"x" * 2000, "cut": layer(file("a", bytes(9000)))[:3000]}.get(
        fault, layer(file("a"))
    )
    wrong_ids = [digest(shell_layer()), digest(b"other")] if fault == "diff_id" else None
    image = runnable(second, diff_ids=wrong_ids)
    if spoiled := {
        "layer": image.layers[1],
        "config": image.config,
        "manifest": image.manifest,
    }.get(fault):
        image.blobs[spoiled["digest"]] = image.blobs[spoiled["digest"]][:-1] + b"!"
    said = cloche.refusal("image", "import", image.write(cloche.folder / "layout"), "app")
    assert ("damaged" if fault in ("not a tar", "cut") else "is corrupt") in said
    assert cloche.json("image ls") == cloche.stored("layers") == cloche.stored("stacks") == []


def test_an_import_that_runs_out_of_disk_leaves_nothing(cloche):
    source = runnable(layer(file("big", bytes(40 << 20)))).write(cloche.folder / "layout")
    with small_disk(cloche, "24m"):
        assert "No space left" in cloche.refusal("image", "import", source, "app")
        assert cloche.json("image ls") == []
        assert [*cloche.mounted.glob("home/layers/*"), *cloche.mounted.glob("home/work/*")] == []
        assert cloche.sh("echo ok", image=cloche.add_image(runnable())) == "ok"


def skopeo(*args):
    return subprocess.check_output(["skopeo", "--insecure-policy", *map(str, args)])


def test_every_kind_of_source(anyone, busybox):
    source = runnable(layer(file("mark", b"m")), layer(), layer(), Env=["K=v"]).write(
        anyone.folder / "lay:out"
    )
    (anyone.folder / "plain").symlink_to("lay:out")
    skopeo("copy", f"oci:{anyone.folder}/plain:t", f"oci-archive:{anyone.folder}/oci.tar:t")
    skopeo(
        "copy", f"oci:{anyone.folder}/plain:t", f"docker-archive:{anyone.folder}/docker.tar:saved:1"
    )
    saved = (anyone.folder / "docker.tar").read_bytes()
    sources = [
        source,
        "oci:plain",
        "oci-archive:oci.tar",
        "docker-archive:docker.tar:saved:1",
        "docker.tar",
    ]
    for each in sources:
        assert (
            anyone.sh("cat /mark; echo $K", image=anyone.out("image", "import", each, "app"))
            == "mv"
        )
    for each in sources[:-1]:
        assert anyone.sh("cat /mark", image=each) == "m"
    assert anyone.out("image", "import", "-", input=saved) == "saved:1"
    assert (
        anyone.out("image", "import", "-", "zipped", input=gzip.compress(saved, 1))
        == "zipped:latest"
    )
    assert len(anyone.stored("layers")) == 4
    assert anyone.sh("echo ok", image=anyone.out("image", "import", busybox, "tree")) == "ok"


def test_a_source_with_several_images_needs_a_tag(cloche):
    for tag in ("one", "two"):
        runnable(layer(file("mark", tag.encode()))).write(cloche.folder / "layout", tag)
    assert "one, two" in cloche.refusal("run", "oci:layout", "true")
    assert "no image 'three'" in cloche.refusal("run", "oci:layout:three", "true")
    assert cloche.out("run", "oci:layout:two", "cat", "/mark") == "two"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("import oci:absent app", "No such file"),
        ("import oci:. app", "index.json"),
        ("import - app", "index.json"),
        ("import oci:layout host", "another name"),
        ("import oci:layout App", "lower-case"),
        ("import oci:layout", "no name"),
        ("import host app", "cannot import"),
        ("pull host", "not in a registry"),
        ("inspect absent", "no image 'absent:latest'"),
        ("rm absent", "no image"),
        ("export absent x.tar", "no image"),
    ],
)
def test_bad_input_is_named(cloche, args, cause):
    Image(layer()).write(cloche.folder / "layout")
    assert cause in cloche.refusal("image", *args.split())
    assert cloche.stored("layers") == []


@pytest.mark.parametrize("how", ["gzip", "zstd", ""])
def test_skopeo_and_umoci_accept_an_export(cloche, how):
    image = runnable(*TRICKY, how=how, Env=["K=v"])
    archive = cloche.folder / "out.tar"
    cloche.out("image", "export", cloche.add_image(image, "app:1"), archive)
    assert json.loads(skopeo("inspect", f"oci-archive:{archive}"))["Env"] == ["K=v"]
    skopeo("copy", f"docker-archive:{archive}", f"oci:{cloche.folder}/as-docker:t")
    subprocess.run(["tar", "-xf", archive, "-C", cloche.make_folder("out")], check=True)
    assert umoci_tree(f"oci:{cloche.folder}/out:1", cloche.folder / "umoci") == shown_tree(
        cloche, "app:1"
    )
    piped = cloche("image", "export", "app:1").stdout
    assert cloche.json("image import", "-", "again", input=piped)["id"] == image.id


def test_an_imported_tree_can_be_exported(many_ids, busybox):
    many_ids.out("image", "export", many_ids.out("image", "import", busybox, "tree"), "out.tar")
    skopeo("copy", f"oci-archive:{many_ids.folder}/out.tar", f"oci:{many_ids.folder}/out:t")
    assert "bin/busybox" in umoci_tree(f"oci:{many_ids.folder}/out:t", many_ids.folder / "umoci")
    assert many_ids.sh("echo ok", image="oci-archive:out.tar") == "ok"


def test_layers_are_shared_and_go_with_their_last_user(cloche):
    first, second = runnable(layer(file("a"))), runnable(layer(file("b")))
    cloche.add_image(first, "first")
    cloche.add_image(second, "second")
    assert len(cloche.stored("layers")) == 3
    box = cloche.create(image=first.id[:12])
    described = cloche.json("image inspect", "first")
    assert (described["id"], described["sandboxes"]) == (first.id, [box])
    assert described["layers"][0]["diff_id"] == digest(shell_layer())
    assert box in cloche.refusal("image", "rm", "first")
    assert cloche.json("image prune")["removed"] == ["second:latest"]
    cloche.out("image", "rm", "-f", "first")
    cloche.out("stop", box)
    cloche.out("gc")
    cloche.out("start", box)
    assert cloche.inside(box, "ls /a") == "/a"
    cloche.out("rm", "-f", box)
    assert cloche.stored("layers") == cloche.stored("stacks") == []


def test_the_budget_evicts_the_least_recently_used_that_nothing_needs(cloche):
    def add(name, *flags):
        cloche.add_image(runnable(layer(file(name, os.urandom(1 << 20)))), name, *flags)

    add("kept", "--keep")
    for name in ("running", "snapshotted", "used", "idle"):
        add(name)
    cloche.create(image="running")
    box = cloche.create(image="snapshotted")
    cloche.out("snapshot", "create", box, "s")
    cloche.out("rm", "-f", box)
    cloche.sh("true", image="used")
    size = cloche.json("image inspect", "used")
    cloche.env["CLOCHE_IMAGE_CACHE"] = str(
        size["size_bytes"] + int(4.5 * size["layers"][1]["size_bytes"])
    )
    add("new")
    names = {each["name"].removesuffix(":latest") for each in cloche.json("image ls")}
    assert names == {"kept", "running", "snapshotted", "used", "new"}
    for number in range(10):
        add(f"task{number}")
    assert len(cloche.json("image ls")) == 5
    assert len(cloche.stored("layers")) == 6
