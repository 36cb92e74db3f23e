"""make install gives programs and a library that work from where they are put."""

import contextlib
import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, Cloche
from servers import Server


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, timeout=4 * PATIENCE, **options)


@pytest.fixture(scope="module")
def prefix(shared):
    output("cmake", "--install", ROOT / "build", "--prefix", shared / "prefix")
    return shared / "prefix"


@pytest.fixture
def installed(prefix, cloche):
    each = Cloche(prefix / "libexec/cloche", cloche.folder)
    each.program, each.keeps = str(prefix / "bin/cloche"), True
    yield each
    each.close()


@pytest.fixture(params=["embedded", "remote"])
def anywhere(request, installed):
    if request.param == "embedded":
        yield installed
    else:
        with contextlib.closing(Server(installed)) as server:
            yield server.owner("ada").cli


def compile_with_pkg_config(prefix, source, program, *extra):
    env = {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig"))), "PATH": "/usr/bin"}
    static = ["--static"] if "-static" in extra else []
    flags = output("pkg-config", "--cflags", "--libs", *static, "cloche", env=env).split()
    rpath = f"-Wl,-rpath,{next(prefix.rglob('libcloche.so')).parent}"
    output("gcc", "-Wall", "-Werror", source, *flags, rpath, *extra, "-o", program)
    return program


@pytest.fixture(scope="module")
def examples(prefix):
    folder = prefix / "examples"
    output(
        "cmake", "-GNinja", "-S", ROOT / "examples", "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output("cmake", "--build", folder)
    return folder


@pytest.fixture(scope="module")
def api_test(prefix):
    source = Path(__file__).with_name("library_api.c")
    return compile_with_pkg_config(prefix, source, prefix / "api", "-lcmocka", "-fsanitize=address")


def test_the_installed_programs_run_a_sandbox(prefix, anyone):
    anyone.assert_first_sandbox_runs(prefix / "bin/cloche", prefix / "libexec/cloche")
    assert (prefix / "share/man/man1/cloche-run.1").exists()
    assert "userns," in (prefix / "share/cloche/apparmor/cloche").read_text()


def test_the_examples_build_with_cmake_and_run(examples, anywhere):
    first, second = output(examples / "run_command", env=anywhere.env).splitlines()
    assert (first, second.split(":")[0]) == ("exited: 42", "timeout")
    assert output(examples / "stream_output", env=anywhere.env).split("\n")[:-1] == [
        "made one",
        "made two",
        "/workspace/make.sh",
        "/workspace/one",
        "/workspace/two",
    ]


def test_the_static_library_links_with_pkg_config(prefix, installed):
    program = compile_with_pkg_config(
        prefix, ROOT / "examples/call.c", prefix / "bin/call", "-static"
    )
    run = json.dumps({"image": "host", "script": "cat", "stdin": {"base64": "aGk="}})
    assert json.loads(output(program, "sandbox.run", run, env=installed.env))["stdout"] == "hi"


def test_each_public_header_compiles_alone(prefix):
    headers = sorted((prefix / "include/cloche").iterdir())
    assert headers
    flags = ["-std=c17", "-Wall", "-Werror", "-fsyntax-only", f"-I{prefix}/include"]
    output("gcc", *flags, "-xc", *headers)


@pytest.mark.parametrize(("library", "flag"), [("libcloche.so", "-D"), ("libcloche.a", "-g")])
def test_exactly_the_public_names_are_exported(prefix, library, flag):
    headers = "".join(path.read_text() for path in (prefix / "include/cloche").iterdir())
    declared = set(re.findall(r"CLOCHE_API[^;(#]*?(cloche_\w+)\(", headers))
    symbols = output("nm", flag, "--defined-only", next(prefix.rglob(library)))
    assert set(re.findall(r" [TDBR] (\w+)", symbols)) == declared


def test_a_batch_reports_on_each_entry(examples, anywhere):
    operations = [
        {"op": "write", "path": "a", "content": "four"},
        {"op": "write", "path": "a/b", "content": ""},
        {"op": "read", "path": "../etc/passwd", "root": "/"},
        {"op": "read", "path": "a"},
    ]
    args = {"sandbox": anywhere.create(), "root": "/workspace", "operations": operations}
    said = output(examples / "call", "file.batch", json.dumps(args), env=anywhere.env)
    written, *failed, read = json.loads(said)["items"]
    assert (written["bytes_written"], read["content"]) == (4, "four")
    assert [each["error"]["type"] for each in failed] == ["not_a_directory", "invalid_path"]


def test_the_typed_api(api_test, anywhere):
    done = subprocess.run(
        [api_test], env=anywhere.env, cwd=anywhere.folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("detach", ["never", "at-create", "at-start", "later"])
def test_a_sandbox_dies_with_its_creator_unless_detached(api_test, anywhere, detach):
    done = subprocess.run([api_test, detach], env=anywhere.env, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    sandbox, owns = done.stdout.split()
    assert owns == str(int(detach == "never"))
    if detach == "never":
        reason = "killed" if "CLOCHE_URL" in anywhere.env else "creator_exited"
        assert anywhere.json("wait", sandbox)[0]["reason"] == reason
    else:
        assert anywhere.out("exec", sandbox, "echo", "alive") == "alive"


def test_every_operation_is_documented():
    names = re.findall(r'^    \{ "([a-z_.]+)"', (ROOT / "src/ops/table.c").read_text(), re.M)
    manual = (ROOT / "docs/library.md").read_text()
    assert len(names) > 40
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_the_demo_runs():
    said = output(ROOT / "examples/demo.sh")
    assert "hello from C" in said
    assert "out of memory: limit 64 MiB" in said
