"""pip and dpkg each give a package that works outside the checkout, for an ordinary user too."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, Cloche
from servers import Server

# Compiling everything again would take minutes, and make has just done so with the same flags.
REUSE_OBJECTS = """#!/bin/sh
for word; do
    case $before:$word in
    -o:*/src/*.c.o) [ -f "$BUILT/$word" ] && exec cp "$BUILT/$word" "$word" ;;
    esac
    before=$word
done
exec "$@"
"""


def run(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, timeout=10 * PATIENCE, **options)


def output(*argv, **options):
    done = run(*argv, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(folder):
    names = output(
        "git", "-c", "safe.directory=*", "ls-files", "-coz", "--exclude-standard", cwd=ROOT
    )
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def reusing_objects(folder):
    launcher = folder / "reuse-objects"
    launcher.write_text(REUSE_OBJECTS)
    launcher.chmod(0o755)
    return {"CMAKE_C_COMPILER_LAUNCHER": str(launcher), "BUILT": str(ROOT / "build")}


def pip_install(folder, what, cwd, **env):
    output(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    env.update(
        PATH="/usr/bin:/bin",
        TMPDIR=str(folder),
        PIP_CONFIG_FILE=os.devnull,
        PIP_NO_INDEX="1",
        PIP_NO_CACHE_DIR="1",
        PIP_FIND_LINKS=str(ROOT / "build/wheels"),
        **reusing_objects(folder),
    )
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    return run(*pip, "install", what, cwd=cwd, env=env)


def programs_under(prefix):
    return {
        path.relative_to(prefix)
        for part in ("bin", "libexec")
        for path in (prefix / part).rglob("*")
        if path.is_file() and os.access(path, os.X_OK)
    }


@pytest.mark.parametrize("way", ["folder", pytest.param("git", marks=pytest.mark.long)])
def test_pip_gives_a_working_package(cloche, make_cloche, way):
    folder = cloche.folder
    source = copy_checkout(folder / "source")
    if way == "git":
        script = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm all"
        output("sh", "-c", script, cwd=source, env=cloche.env)
        done = pip_install(folder, f"git+file://{source}", folder)
    else:
        done = pip_install(folder, ".", source)
    assert done.returncode == 0, done.stdout + done.stderr
    example = shutil.copy(source / "examples/try_fixes.py", folder)
    shutil.rmtree(source)

    (package,) = folder.glob("venv/lib/*/site-packages/cloche")
    output("cmake", "--install", ROOT / "build", "--prefix", folder / "prefix")
    assert programs_under(package / "_native") == programs_under(folder / "prefix")
    assert Path("libexec/cloche/cloche-keeper") in programs_under(package / "_native")
    assert os.listdir(package / "_native/lib") == ["libcloche.so.0"]
    assert (package / "py.typed").exists()

    installed = Cloche(package / "_native/bin/../libexec/cloche", folder)
    installed.program = str(folder / "venv/bin/cloche")
    python = folder / "venv/bin/python"
    said = output(python, example, env=installed.env, cwd="/")
    assert [line.split(":")[0] for line in said.splitlines()] == ["fails", "fails", "passes"]
    installed.assert_clean()
    make_cloche("user").assert_first_sandbox_runs(installed.program, installed.programs)
    cloche.keeps = True
    sandbox = installed.create()
    assert list(installed.keepers()) == [sandbox]
    assert installed("exec", sandbox, "sh", "-c", "exit 7").returncode == 7
    with contextlib.closing(Server(installed)) as server:
        # The source had no node_modules.
        library = "//dashboard/packages/@novnc/novnc/core/rfb.js"
        assert b"app.js" in server.send("GET", "//dashboard/").body
        assert "npm install" in server.send("GET", library).json["detail"]
        shutil.copytree(ROOT / "node_modules/@novnc", installed.home / "web/node_modules/@novnc")
        assert b"class RFB" in server.send("GET", library).body
    version = "import importlib.metadata as m; print(m.version('cloche'))"
    assert output(python, "-c", version).strip() in installed.out("--version").split()


def test_a_missing_library_is_named_with_the_remedy(cloche):
    source = copy_checkout(cloche.folder / "source")
    done = pip_install(cloche.folder, ".", source, PKG_CONFIG_LIBDIR=str(cloche.folder))
    assert done.returncode != 0
    assert "libseccomp" in done.stderr
    assert "scripts/install-packages build" in done.stderr


def overlay(path, folder):
    """A setup line after which writes to path land under folder."""
    upper, work = (folder / kind / path[1:] for kind in ("upper", "work"))
    options = f"lowerdir={path},upperdir={upper},workdir={work},index=off"
    return f"mkdir -p {upper} {work}; mount -t overlay -o {options} overlay {path}"


def assert_uninstall_undoes_install(source, build, folder):
    """make is told that all is done, since build has it."""
    root = folder / "root"
    (root / "usr/bin").mkdir(parents=True)
    (root / "usr/bin/other").touch()
    (folder / "build").symlink_to(build)
    make = ["make", "-C", folder, "-f", source / "Makefile", "-o", "all", f"DESTDIR={root}"]
    output(*make, "install")
    assert (root / "usr/bin/cloche").exists()
    output(*make, "uninstall")
    left = [path for path in root.rglob("*") if not path.is_dir() or "cloche" in path.name]
    assert left == [root / "usr/bin/other"]
    assert "nothing was installed" in run(*make, "uninstall").stderr


def test_dpkg_gives_a_working_package(cloche, make_cloche):
    folder = cloche.folder
    source = copy_checkout(folder / "source")
    output("make", "deb", cwd=source, env=cloche.env | reusing_objects(folder))
    (built,) = source.glob("build/deb/cloche_*.deb")
    package = shutil.move(built, folder)
    assert_uninstall_undoes_install(source, source / "build/deb", folder / "staged")
    shutil.rmtree(source)

    def named(field):
        return {each.split()[0] for each in output("dpkg-deb", "-f", package, field).split(",")}

    assert {"uidmap", "libc6", "libcurl4", "libmicrohttpd12"} <= named("Depends")
    assert {"qemu-system-x86", "chromium"} <= named("Suggests") - named("Depends")
    overlays = [overlay(path, folder) for path in ("/usr", "/etc", "/var/lib/dpkg", "/var/cache")]
    install = f"dpkg --no-triggers --log=/dev/null -i {package}; man -w cloche cloche-run"
    output("unshare", "-m", "sh", "-ec", "\n".join([*overlays, install]), env=cloche.env)
    usr = folder / "upper/usr"
    assert "ExecStart=/usr/bin/cloche " in (usr / "lib/systemd/system/cloche.service").read_text()
    assert (usr / "share/bash-completion/completions/cloche").exists()

    user = make_cloche("user")
    user.setup.insert(0, f"mount -t overlay -o lowerdir={usr}:/usr overlay /usr")
    user.assert_first_sandbox_runs("/usr/bin/cloche", Path("/usr/libexec/cloche"))
