"""The host image: the machine's programs, and nothing else of the machine."""

import os
import subprocess
from pathlib import Path

import pytest

TOOLS = """
python3 -c 'import getpass, multiprocessing, ssl; multiprocessing.Lock(); getpass.getuser()
assert ssl.create_default_context().get_ca_certs()'
echo 'int main(void) { return 0; }' >a.c; cc a.c; ./a.out
git config --global user.name n; git config --global user.email n@example.org
git init -q; git add a.c; git commit -qm first
bash -lc 'awk "BEGIN { print 6 * 7 }"'; whoami; stat -c %U ~
"""


@pytest.mark.parametrize(("user", "name"), [("0", "root"), ("nobody", "nobody"), ("77", "user77")])
def test_the_usual_tools_work_under_any_user(anyone, user, name):
    assert anyone.sh(TOOLS, "-u", user).split() == ["42", name, name]


def test_nothing_private_is_visible(anyone):
    etc = set(anyone.sh("ls -A /etc").split())
    assert {"passwd", "alternatives", "ld.so.cache", "ssl"} <= etc
    assert not {"shadow", "ssh", "machine-id", "gitconfig", "pip.conf", "apt", "subuid"} & etc
    script = f"find /home /root /mnt /run /tmp /var/tmp /var/lib -type f; test ! -e {anyone.home}"
    assert anyone.sh(script + "; test ! -e /etc/ssl/private") == ""
    assert anyone.sh("awk -F: '$3 >= 1000 { print $1 }' /etc/passwd").split() == ["nobody", "user"]


def test_only_public_files_are_copied_and_changes_are_noticed(cloche):
    fonts = cloche.make_folder("certs")
    (fonts / "public.pem").write_text("certificate")
    (fonts / "key.pem").write_text("-----BEGIN PRIVATE KEY-----")
    (fonts / "closed.pem").write_text("closed")
    (fonts / "closed.pem").chmod(0o640)
    cloche.setup = [f"mount --bind {fonts} /etc/ssl/certs"]
    assert cloche.sh("ls /etc/ssl/certs") == "public.pem"
    cloche.assert_clean()
    (fonts / "public.pem").rename(fonts / "renamed.pem")
    assert cloche.sh("ls /etc/ssl/certs") == "renamed.pem"
    assert len(list((cloche.home / "host").iterdir())) == 1


def test_usr_is_copy_on_write_for_root(cloche):
    script = "mv /usr/share/doc /usr/share/moved; rm /usr/bin/env; ls -d /usr/share/moved"
    assert cloche.sh(script) == "/usr/share/moved"
    assert Path("/usr/bin/env").exists()
    assert not Path("/usr/share/moved").exists()


def test_usr_is_read_only_for_a_user(make_cloche):
    assert b"Read-only" in make_cloche("user")("run", "host", "touch", "/usr/x").stderr


def test_sudo_is_for_the_account_user_in_the_default_profile(cloche):
    done = cloche("run", "-u", "user", "host", "sudo", "id", "-u")
    assert (done.stdout, done.stderr) == (b"0\n", b"")
    for flags in (["-u", "nobody"], ["-u", "user", "--security", "restricted"]):
        assert cloche("run", *flags, "host", "sudo", "-n", "true").returncode == 1
    assert cloche("run", "-u", "nobody", "host", "su", "-c", "true").returncode == 1


def test_many_first_runs_at_once_share_one_layer(cloche):
    children = [cloche.spawn("run", "host", "true", stdout=subprocess.DEVNULL) for _ in range(12)]
    assert [(child.communicate()[1], child.wait()) for child in children] == [(b"", 0)] * 12
    assert len(os.listdir(cloche.home / "host")) == 1
