"""Bind mounts."""

import os

import pytest


def owner_of(path):
    return path.stat().st_uid, path.stat().st_gid


@pytest.mark.parametrize("user", ["0", "1234"])
def test_files_belong_to_the_folders_owner(anyone, user):
    folder = anyone.make_folder("w")
    owner = (4321, 4322) if anyone.mode == "root" else owner_of(folder)
    (folder / "a").write_text("1\n")
    for path in (folder, folder / "a"):
        os.chown(path, *owner)
    script = "echo 2 >>/w/a; mkdir /w/d; touch /w/d/b; stat -c %u /w/a"
    assert anyone.sh(script, "-u", user, "-v", "./w:/w") == user
    assert (folder / "a").read_text() == "1\n2\n"
    assert {owner_of(path) for path in folder.rglob("*")} == {owner}


def test_files_nested_mounts_and_odd_names(anyone):
    anyone.make_folder("out:er")
    (anyone.make_folder("inner") / "f").write_text("nested")
    flags = ["-v", "./inner:/o/a/b:ro", "-v", "./out:er:/o", "-v", "./inner/f:/home/user/.c/f:ro"]
    script = "cat /o/a/b/f ~/.c/f; touch ~/writable"
    assert anyone.sh(script, "-u", "user", *flags) == "nestednested"


def test_no_set_id_file_is_left_on_the_host(anyone, probe):
    folder = anyone.make_folder("w")
    attempts = ["write:/w/a", "chmod-setuid:/w/a", "create-setuid:/w/b", "mknod-setgid:/w/c"]
    said = anyone.out("run", *probe, "-v", "./w:/w", "host", "/probe", *attempts)
    assert said.split() == ["ok", "EPERM", "EPERM", "EPERM"]
    assert [(path.name, path.stat().st_mode & 0o6000) for path in folder.iterdir()] == [("a", 0)]
    assert anyone.sh("grep CapBnd /proc/self/status", "-v", "./w:/w").endswith("200405fb")
    assert anyone.sh("touch a; chmod u+s a; stat -c %a a", "-v", "./w:/w:ro") == "4644"


def test_cloches_state_is_hidden_inside_a_bind(anyone):
    assert anyone.sh("ls -A /all/home; test -d /all/home", "-v", ".:/all") == ""
    assert "Cloche's own state" in anyone.refusal(
        "run", "-v", "./home/sandboxes:/s", "host", "true"
    )


def test_no_image_shows_cloches_state(cloche):
    assert "overlaps" in cloche.refusal("run", "rootfs:.", "true")
    cloche.setup = [f"mount --bind {cloche.folder} /usr/src"]
    said = cloche.refusal("run", "host", "true", env={"CLOCHE_HOME": "/usr/src/home"})
    assert "outside /usr" in said


def test_an_images_symlink_cannot_lead_a_mount_onto_the_host(cloche, busybox):
    victim, root = cloche.make_folder("victim"), cloche.make_folder("root")
    (root / "out").symlink_to(f"../../../../../../..{victim}")
    (root / "proc").symlink_to(victim)
    (root / "etc").symlink_to(victim)
    flags = ["-v", f"{busybox[7:]}/bin:/bin:ro"]
    assert cloche.sh("cat /proc/1/comm", *flags, image="rootfs:root") == "cloche-init"
    cloche.refusal("run", *flags, "-v", f"{root}:/out/made:ro", "rootfs:root", "true")
    assert not any(victim.iterdir())


def test_the_folders_above_cloches_state_cannot_be_moved_away(anyone):
    anyone.home = anyone.make_folder("data") / "home"
    anyone.env["CLOCHE_HOME"] = str(anyone.home)
    script = "touch /all/data/allowed; ls -A /all/data/home; mv /all/data /all/moved"
    done = anyone("run", "-v", ".:/all", "host", "sh", "-c", script)
    assert (done.stdout, b"busy" in done.stderr) == (b"", True)
    assert (anyone.folder / "data/allowed").exists()


def test_symlinks_cannot_move_the_cover_off_cloches_state(cloche, busybox):
    root = cloche.make_folder("root")
    for folder in ("m", "p/q/r", "d/home"):
        (root / folder).mkdir(parents=True)
    cloche.make_folder("share")
    for name, target in {"data": "/m/share/../../d", "m/share": "/p/q/r", "p/d": "/m"}.items():
        (root / name).symlink_to(target)
    flags = ["-v", f"{busybox[7:]}/bin:/bin:ro", "-v", ".:/data:ro"]
    assert cloche.sh("test -d /m/share; ls -A /m/home", *flags, image="rootfs:root") == ""


def test_a_mount_point_is_not_made_through_a_link_of_proc(cloche):
    victim, root = cloche.make_folder("victim"), cloche.make_folder("root")
    (root / "work").symlink_to(f"/hp/{os.getpid()}/root{victim}")
    cloche.refusal("run", "-v", "/proc:/hp:ro", "-v", "/usr:/work/out:ro", "rootfs:root", "true")
    assert not any(victim.iterdir())
