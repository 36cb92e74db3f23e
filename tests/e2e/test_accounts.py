"""Accounts and sudo that Cloche supplies."""

import pytest

EQUIPPED = ["-u", "dev", "--add-user", "--sudo"]


def test_an_image_without_accounts_or_sudo_gets_both(many_ids, busybox):
    script = """id -un; stat -c %U ~ .; sudo id -u; sudo -u dev id -un; sudo -i pwd
        export A=1; sudo sh -c 'echo "[$A]" $SUDO_USER $HOME'; sudo -E B=2 sh -c 'echo $A$B'
        sudo -s echo 'a  b'; sudo -v
        sudo absent || sudo -u absent true || sudo --bad || echo refused"""
    said = many_ids.sh(script, *EQUIPPED, image=busybox).split("\n")
    assert said == [
        "dev",
        "dev",
        "dev",
        "0",
        "dev",
        "/root",
        "[] dev /root",
        "12",
        "a  b",
        "refused",
    ]


def test_the_account_lasts_and_no_other_user_has_its_sudo(cloche, busybox):
    box = cloche.create(*EQUIPPED, image=busybox)
    cloche.out("kill", box)
    cloche.out("start", box)
    assert cloche.inside(box, "grep -c ^dev: /etc/passwd; sudo id -u") == "1\n0"
    stranger = cloche("exec", "-u", "2000", box, "sudo", "id")
    assert (stranger.returncode, stranger.stdout) == (1, b"")
    assert b"not been given sudo" in stranger.stderr


def test_a_new_account_takes_a_free_id_and_the_images_own_sudo(cloche):
    script = "id -u; command -v sudo; sudo id -u"
    assert cloche.sh(script, *EQUIPPED) == "1001\n/usr/bin/sudo\n0"
    assert cloche.sh("sudo -n true 2>/dev/null || echo no", "-u", "dev", "--add-user") == "no"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--add-user"], "as a name"),
        (["--add-user", "-u", "a:b"], "as a name"),
        (["--add-user", "-u", "a\nroot"], "as a name"),
        ([*EQUIPPED, "--security", "restricted"], "restricted"),
        ([*EQUIPPED, "-v", "OPEN:/open"], "writable bind"),
    ],
)
def test_what_cannot_be_given_is_refused(cloche, busybox, flags, words):
    flags = [
        flag.replace("OPEN", str(cloche.make_folder("open"))) if "OPEN" in flag else flag
        for flag in flags
    ]
    assert words in cloche.refusal("run", *flags, busybox, "true")


def test_looking_an_account_up(server):
    box = server.create(user="user")
    path = f"/sandboxes/{box}/account"
    assert server.ok("GET", path) == {
        "name": "user",
        "uid": 1000,
        "gid": 1000,
        "home": "/home/user",
    }
    assert server.ok("GET", path, user="0")["home"] == "/root"
    assert server.send("GET", path, user="absent").json["field"] == "user"
