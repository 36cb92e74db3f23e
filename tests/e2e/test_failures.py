"""Every failure states its cause."""

import json
import os

import pytest
from harness import USER_ID


@pytest.mark.parametrize(
    ("args", "status", "reason", "cause"),
    [
        (["host", "nosuchtool"], 127, "not_found", "'nosuchtool' is not in PATH"),
        (["host", "/no/such"], 127, "not_found", "'/no/such' does not exist"),
        (["host", "echo hi"], 127, "not_found", "sh -c"),
        (
            ["host", "/etc/passwd"],
            126,
            "not_executable",
            "'/etc/passwd': permission denied (mode 0644)",
        ),
        (["host", "/etc"], 126, "not_executable", "it is a directory"),
        (["host", "/s/crlf"], 126, "not_executable", "Windows line endings"),
        (["host", "/s/plain"], 126, "not_executable", "no #! line"),
        (["-w", "/absent", "host", "true"], 125, "bad_cwd", "'/absent'"),
        (["host", "sh", "-c", "kill -SEGV $$"], 139, "signaled", "SIGSEGV"),
        (["--timeout", "100ms", "host", "sleep", "9"], 124, "timeout", "after 100ms"),
    ],
)
def test_the_cause_is_one_line_or_in_the_result(cloche, args, status, reason, cause):
    scripts = cloche.make_folder("s")
    for name, text in {"crlf": b"#!/bin/sh\r\ntrue\r\n", "plain": b"true\n"}.items():
        (scripts / name).write_bytes(text)
        (scripts / name).chmod(0o755)
    done = cloche("run", "-v", "./s:/s:ro", *args)
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == status
    assert cause in line
    done = cloche("run", "--json", "-v", "./s:/s:ro", *args)
    result = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (status, b"")
    assert (result["exit_code"], result["reason"]) == (status, reason)
    assert line == "cloche: " + result["message"]


def test_a_plain_exit_needs_no_words(cloche):
    done = cloche("run", "host", "false")
    assert (done.returncode, done.stderr) == (1, b"")


def test_the_cause_starts_its_own_line(cloche):
    done = cloche("run", "host", "sh", "-c", "printf half >&2; kill $$")
    assert done.stderr.startswith(b"half\ncloche: killed by SIGTERM")


@pytest.mark.parametrize(
    ("line", "value", "remedy"),
    [
        ("rnu host", "'rnu'", "--help"),
        ("run", "IMAGE", "as in: cloche run"),
        ("run --memroy 1g host", "'--memroy'", "did you mean --memory?"),
        ("run -Z host", "'-Z'", "--help"),
        ("run --memory", "--memory", "SIZE"),
        ("run --memory banana host", "'banana'", "512m"),
        ("run --memory 1k host", "--memory: 1 KiB", "4 MiB"),
        ("run --cpus 0 host", "--cpus: 0", "0.01"),
        ("run --pids -1 host", "'-1'", "whole number"),
        ("run --timeout soon host", "'soon'", "30s"),
        ("run --ulimit files=1 host", "'files'", "nofile"),
        ("run --ulimit nofile host", "'nofile'", "NAME=SOFT"),
        ("run --security lax host", "'lax'", "restricted"),
        ("run --hostname a/b host", "'a/b'", "letter or digit"),
        ("run --provider cloud host", "'cloud'", "native"),
        ("run --net open host", "'open'", "non-local"),
        ("run --allow https://a.test host", "'https://a.test'", "host alone"),
        ("run --deny 10.0.0.0/33 host", "'10.0.0.0/33'", "10.0.0.0/8"),
        ("run --allow a.test:0 host", "'a.test:0'", "example.com"),
        ("run -p 80:http host", "'80:http'", "8080:80"),
        ("run -p 0:80/sctp host", "'sctp'", "udp"),
        ("run -p 198.51.100.99:0:80 host", "198.51.100.99", "this machine"),
        ("run --proxy ftp://a.test host", "proxy", "http://"),
        ("run --secret UNSET@a.test host", "UNSET", "export"),
        ("run --secret HOME host", "--secret", "NAME@HOST"),
        ("run --secret HOME@*.com host", "'*.com'", "name its hosts"),
        ("run -e =1 host", "'=1'", "NAME=VALUE"),
        ("run --env-file absent host", "'absent'", "NAME=VALUE"),
        ("run --env-file /dev/zero host", "'/dev/zero'", "2 MiB"),
        ("run -u mallory host", "'mallory'", "number"),
        ("run -u 70000 host", "'70000'", "65535"),
        ("run -v /absent:/a host", "'/absent'", "create it"),
        ("run -v da+ta:/a host", "'da+ta'", "letter"),
        ("run -v /usr:a host", "'/usr:a'", "SOURCE:/PATH"),
        ("run -v /usr:/a:rx host", "'rx'", "ro, noexec"),
        ("run -v /usr:/proc:ro host", "'/proc'", "choose"),
        ("run -v /usr:/a:ro -v /usr:/a/:ro host", "'/a'", "drop"),
        ("run --pull never ubuntu", "'ubuntu:latest'", "pull it"),
        ("run ./folder", "'./folder'", "rootfs:DIR"),
        ("run rootfs:/absent", "/absent", "give a folder"),
        ("run rootfs:/", "overlaps", "'host'"),
        ("run host --memory 1g true", "'--memory'", "before 'host'"),
    ],
)
def test_bad_input_names_the_value_and_the_remedy(cloche, line, value, remedy):
    said = cloche.refusal(*line.split())
    assert value in said
    assert remedy in said


def test_a_home_that_others_could_reach_is_closed_or_refused(cloche):
    cloche.home.mkdir(mode=0o755)
    cloche.out("run", "host", "true")
    assert cloche.home.stat().st_mode & 0o777 == 0o700
    assert "holds other files" in cloche.refusal("gc", env={"CLOCHE_HOME": str(cloche.folder)})
    os.chown(cloche.home, USER_ID, USER_ID)
    assert "belongs to user" in cloche.refusal("gc")


def test_a_users_home_follows_xdg(make_cloche):
    user = make_cloche("single-id user")
    user.out("gc", env={"CLOCHE_HOME": "", "XDG_DATA_HOME": str(user.folder / "data")})
    assert (user.folder / "data/cloche/cloche.db").exists()


def test_apparmor_is_named_when_it_is_what_refuses(make_cloche):
    """The kernel really refuses, as it does after chroot; only the setting is a stand-in."""
    user = make_cloche("single-id user")
    (user.make_folder("kernel") / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    user.make_folder("root")
    user.setup += [
        "mount --bind kernel /proc/sys/kernel",
        "mount --rbind / root",
        'set -- chroot root "$@"',
    ]
    assert "apparmor_parser" in user.refusal("run", "host", "true")
    report = user("doctor")
    assert report.returncode == 1
    assert b"apparmor_parser" in report.stdout


def test_doctor_says_what_holds(anyone):
    report = anyone.json("doctor")
    missing = {check["name"] for check in report["checks"] if not check["ok"]}
    assert report["ok"]
    assert "cloche vm setup" in report["checks"][-1]["detail"]
    assert missing - {"vm"} == {"root": set(), "user": {"host image", "disk limit"}}.get(
        anyone.mode, {"host image", "users", "disk limit"}
    )


def test_doctor_says_how_to_get_limits(make_cloche):
    checks = make_cloche("user without cgroups").json("doctor")["checks"]
    (memory,) = [check for check in checks if check["name"] == "memory limit"]
    assert not memory["ok"]
    assert "delegated" in memory["detail"]
