"""The package managers and git that agents use, against stand-in hosts."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

import pytest

PACKAGES = 60


@pytest.fixture(params=["allowed", "intercepted"])
def flags(request, anyone_online, internet):
    """Allow a.test alone, with its own certificate or under the sandbox's CA."""
    if request.param == "intercepted":
        anyone_online.env["TOK"] = "the value"
        return ["--allow", "a.test", "--secret", "TOK@a.test"]
    variables = ["GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile"]
    return ["--allow", "a.test", *internet.trusted(), *(f"-e{each}=/ca.crt" for each in variables)]


@pytest.fixture(scope="module")
def repository(internet):
    script = """git init -q git/project; cd git/project; head -c 3000000 /dev/urandom >data
    git add data; git -c user.name=t -c user.email=t@a.test commit -qm first; git rev-parse HEAD"""
    return subprocess.check_output(["sh", "-ec", script], cwd=internet.web.files, text=True).strip()


@pytest.fixture(scope="module")
def _wheel(internet):
    folder = internet.web.files / "simple/greeting"
    folder.mkdir(parents=True)
    name = "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        wheel.writestr("greeting.py", "print('from pip')")
        info = "greeting-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{name}">{name}</a>')


def publish_to_npm(folder, name, needs):
    package = {"name": name, "version": "1.0.0", "dependencies": dict.fromkeys(needs, "1")}
    code = f"module.exports = 1 + {json.dumps(needs)}.map(require).reduce((a, b) => a + b, 0)"
    with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
        for path, text in {"package.json": json.dumps(package), "index.js": code}.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = hashlib.sha1((folder / f"{name}.tgz").read_bytes()).hexdigest()
    package["dist"] = {"tarball": f"https://a.test/npm/{name}.tgz", "shasum": digest}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}
    (folder / name).write_text(json.dumps(listing))


@pytest.fixture(scope="module")
def _npm_packages(internet):
    folder = internet.web.files / "npm"
    folder.mkdir()
    parts = [f"part{i}" for i in range(PACKAGES - 1)]
    for name in parts:
        publish_to_npm(folder, name, [])
    publish_to_npm(folder, "whole", parts)


def test_git_clone(anyone_online, flags, repository):
    script = "git clone -q https://a.test/git/project; git -C project rev-parse HEAD"
    assert anyone_online.sh(script, *flags) == repository


def test_git_clone_with_a_token(online, internet, repository, monkeypatch):
    monkeypatch.setattr(internet.web, "git_password", base64.b64encode(b"me:the value"))
    online.env["TOK"] = "the value"
    script = 'git clone -q "https://me:$TOK@a.test/git/project"; git -C project rev-parse HEAD'
    assert online.sh(script, "--secret", "TOK@a.test") == repository


@pytest.mark.usefixtures("_wheel")
def test_pip_install(anyone_online, flags):
    script = """/usr/bin/python3 -m pip -q install -i https://a.test/simple -t . greeting
    python3 -c 'import greeting'"""
    assert anyone_online.sh(script, *flags) == "from pip"


@pytest.mark.usefixtures("_npm_packages")
def test_npm_install(anyone_online, flags):
    script = """npm install -s --no-audit --registry https://a.test/npm/ whole
    node -p 'require("whole")'"""
    assert anyone_online.sh(script, *flags) == str(PACKAGES)


def test_apt_get_update_and_install(many_ids, internet, debian):
    folder = internet.web.files / f"apt-{many_ids.mode}"
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\n"
    (folder / "tree/DEBIAN").mkdir(parents=True)
    (folder / "tree/DEBIAN/control").write_text(control)
    (folder / "tree/greeting").write_text("from apt")
    subprocess.run(["dpkg-deb", "-b", "tree", "g.deb"], cwd=folder, check=True, capture_output=True)
    data = (folder / "g.deb").read_bytes()
    facts = f"Filename: ./g.deb\nSize: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"
    (folder / "Packages").write_text(control + facts)
    script = f"""echo 'deb [trusted=yes] http://a.test/{folder.name} ./' >/etc/apt/sources.list
    apt-get update --error-on=any >&2; apt-get install -y greeting >&2; cat /greeting"""
    assert internet.admit(many_ids).sh(script, "--allow", "a.test", image=debian) == "from apt"
