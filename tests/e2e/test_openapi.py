"""The OpenAPI document, against the table of operations and against the live server."""

import subprocess

from harness import PATIENCE, ROOT
from servers import Caller

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
    "ignored_auth",
]
HOOKS = """import schemathesis
bytes_alike = ["application/x-tar", "application/vnd.cloche.frames"]
schemathesis.serializer.alias(bytes_alike, "application/octet-stream")

# A shell with a terminal, or with its stdin open, would wait for good. So would a wait for
# a ceremony.
@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path.endswith("/exec") and isinstance(case.body, dict):
        case.body["timeout_ms"] = 500
    if case.path.endswith("/ceremonies") and "wait" in (case.query or {}):
        case.query["timeout_ms"] = 500
"""
# What would end the sandbox that the rest use, or wait for good.
LEFT_TO_OTHERS = "sandbox.(stop|kill|drain|pause|remove|update|wait|logs)|file.watch|event.list"


def test_every_operation_has_its_route_and_says_whether_it_may_be_sent_again(server):
    document = Caller(server, None).ok("GET", "/openapi.json")
    assert document["openapi"] == "3.1.0"
    described = {
        each["operationId"]: (f"{method.upper()} {path}", each["x-replayable"])
        for path, methods in document["paths"].items()
        for method, each in methods.items()
        if not each["operationId"].startswith("server.")
    }
    table = server.ok("GET", "/operations")["items"]
    assert described == {each["name"]: (each["route"], each["replayable"]) for each in table}
    manual = (ROOT / "docs/rest.md").read_text()
    assert [each["route"] for each in table if f"`{each['route']}`" not in manual] == []


def schemathesis(caller, parameters, *flags):
    folder = caller.server.cloche.folder
    settings = "".join(f'"{name}" = "{value}"\n' for name, value in parameters.items())
    (folder / "schemathesis.toml").write_text(f"[parameters]\n{settings}")
    argv = [
        ROOT / "build/tools/bin/schemathesis",
        "run",
        f"{caller.server.url}/api/v1/openapi.json",
    ]
    argv += [
        "-H",
        f"Authorization: Bearer {caller.key}",
        "--checks",
        ",".join(CHECKS),
        "--seed",
        "1",
    ]
    argv += ["--phases", "fuzzing", "--suppress-health-check", "all", "--warnings", "off", *flags]
    (folder / "hooks.py").write_text(HOOKS)
    env = {"SCHEMATHESIS_HOOKS": str(folder / "hooks.py"), "HOME": str(folder)}
    done = subprocess.run(
        argv, cwd=folder, env=env, capture_output=True, text=True, timeout=10 * PATIENCE
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr


def test_schemathesis_finds_no_difference_for_any_route(make_server):
    team = make_server("-q", "--quota-sandboxes", "3").owner("team")
    flags = ["--max-examples", "2", "--exclude-operation-id", "event.list"]
    schemathesis(team, {"path.sandbox": "absent"}, *flags)


def test_nor_on_a_live_sandbox(make_server):
    team = make_server("-q", "--quota-sandboxes", "3").owner("team")
    box = team.create(memory_bytes=64 << 20, network={"mode": "none"})
    command = team.ok("POST", f"/sandboxes/{box}/exec", {"script": "echo text >f; echo out"})["id"]
    parameters = {"path.sandbox": box, "path.command": command, "query.path": "f"}
    flags = ["--include-path-regex", "sandbox}", "--exclude-operation-id-regex", LEFT_TO_OTHERS]
    schemathesis(team, parameters, "--max-examples", "4", "--mode", "positive", *flags)
