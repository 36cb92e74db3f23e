"""The types of arguments. docs/library.md and the OpenAPI document describe each member."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Required, TypeAlias, TypedDict

Duration: TypeAlias = float | timedelta | str
"""Seconds, or text such as "500ms" or "1h30m"."""
Size: TypeAlias = int | str
"""Bytes, or text such as "512m" or "1.5GiB"."""
AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
CommandLine: TypeAlias = str | Sequence[AnyPath]
"""A script for the sandbox's shell, or an argv."""
State: TypeAlias = Literal[
    "creating",
    "running",
    "draining",
    "pausing",
    "paused",
    "resuming",
    "stopping",
    "stopped",
    "crashed",
    "failed",
    "removing",
    "removed",
]


class Ulimit(TypedDict, total=False):
    soft: Required[int]
    hard: int


class Mount(TypedDict, total=False):
    type: Required[Literal["bind", "volume", "tmpfs"]]
    source: AnyPath
    target: Required[AnyPath]
    read_only: bool
    no_exec: bool
    subpath: str
    ephemeral: bool
    create: bool
    size: Size
    mode: int


class Rule(TypedDict):
    action: Literal["allow", "deny"]
    target: str


class Network(TypedDict, total=False):
    mode: str
    rules: Sequence[Rule]
    default_action: Literal["allow", "deny"]
    ceiling: str
    proxy: str
    no_proxy: Sequence[str]


class Port(TypedDict, total=False):
    guest_port: Required[int]
    host_port: int
    host_address: str
    protocol: Literal["tcp", "udp"]


Secret = TypedDict(
    "Secret",
    {
        "hosts": Sequence[str],
        "value": str,
        "stored": str,
        "in": Sequence[str],
        "headers": Mapping[str, str],
        "placeholder": str,
    },
    total=False,
)


Swap = TypedDict(
    "Swap",
    {"placeholder": Required[str], "secret": Required[str], "in": Sequence[str]},
    total=False,
)


class Injection(TypedDict, total=False):
    hosts: Required[Sequence[str]]
    scheme: Literal["https", "http"]
    methods: Sequence[str]
    paths: Sequence[str]
    headers: Mapping[str, str]
    expected: Mapping[str, str]
    swaps: Sequence[Swap]


class MockOutput(TypedDict, total=False):
    stdout: str | bytes
    stderr: str | bytes
    exit_code: int


class _MockRule(TypedDict, total=False):
    match: str
    delay: Duration
    skip: int
    times: int


class MockAnswer(_MockRule, MockOutput, total=False):
    running: bool


class MockFault(_MockRule, total=False):
    error: str
    message: str


class MockScript(TypedDict, total=False):
    commands: Sequence[MockAnswer]
    faults: Sequence[MockFault]


class MockSpec(MockScript, total=False):
    files: Mapping[str, str | bytes]
    networks: Sequence[str]


MockCallback: TypeAlias = Callable[[str, dict[str, Any]], MockOutput | None]
"""Takes a sandbox's id and the arguments of a command, and says how that ends."""


class _ProcessOptions(TypedDict, total=False):
    env: Mapping[str, AnyPath]
    user: str
    shell: AnyPath
    ulimits: Mapping[str, Ulimit]


class CommandOptions(_ProcessOptions, total=False):
    context: str
    stdin: str | bytes
    cwd: AnyPath
    timeout: Duration | None
    open_stdin: bool
    await_output: bool
    tty: bool
    rows: int
    columns: int
    max_output: Size


class MainCommand(CommandOptions, total=False):
    argv: Sequence[AnyPath]
    script: str


class ExecOptions(CommandOptions, total=False):
    main: bool
    metadata: Any


class Ingress(TypedDict, total=False):
    public: bool
    host: str
    https_ports: Sequence[int]


class _Settings(TypedDict, total=False):
    ttl: Duration | None
    idle: Duration | None
    on_expiry: Literal["stop", "pause", "remove"]
    auto_resume: bool
    log_level: str
    metadata: Any
    network: str | Network
    allow: Sequence[str]
    deny: Sequence[str]


class OpenSandboxServer(TypedDict, total=False):
    """Each defaults to its variable: OPEN_SANDBOX_DOMAIN, OPEN_SANDBOX_API_KEY."""

    domain: str
    api_key: str


class _Spec(_Settings, _ProcessOptions, total=False):
    name: str
    owner: str
    labels: Mapping[str, str]
    lease: str
    pull: Literal["if-missing", "always", "never"]
    disk_only: bool
    provider: str
    via: str
    via_start: str
    via_stop: str
    via_status: str
    via_root: AnyPath
    project: AnyPath
    opensandbox: OpenSandboxServer
    mock: MockSpec
    cpus: float
    memory: Size
    disk: Size
    pids: int
    shm: Size
    workdir: AnyPath
    hostname: str
    mounts: Sequence[Mount]
    workspace: AnyPath
    exclude: Sequence[str]
    ports: Sequence[Port]
    secrets: Mapping[str, Secret]
    injections: Sequence[Injection]
    security: Literal["default", "restricted"]
    nested_userns: bool
    hide_processes: bool
    add_user: bool
    sudo: bool
    ingress: Ingress
    sample: Duration
    entrypoint: Sequence[AnyPath]
    stop_with_main: bool
    scripts: Mapping[str, str | bytes]
    ephemeral: bool


class _Replacing(TypedDict, total=False):
    replace: bool
    grace: Duration


class BatchOptions(_Spec, total=False):
    main: CommandLine | MainCommand
    detached: bool


class CreateOptions(BatchOptions, _Replacing, total=False):
    no_wait: bool


class RunOptions(_Spec, CommandOptions, _Replacing, total=False):
    pass


class UpdateOptions(_Settings, total=False):
    extend: Duration
    expires_in: Duration
    labels: Mapping[str, str | None]
    secrets: Mapping[str, Secret | None]
    injections: Sequence[Injection]
    proxy: str
    if_version: int


class CodeOptions(TypedDict, total=False):
    """cwd and user are those of a context that is new; env is for this run only."""

    language: str
    context: str
    cwd: AnyPath
    user: str
    env: Mapping[str, str]
    timeout: Duration
    max_output: Size


class LogOptions(TypedDict, total=False):
    sources: Sequence[Literal["stdout", "stderr", "output", "system", "network", "all"]]
    command: str
    since: datetime | str
    until: datetime | str
    cursor: str
    tail: int
    limit: int


class _ComputerSettings(TypedDict, total=False):
    idle: Duration
    location: str


class ComputerChanges(_ComputerSettings, total=False):
    labels: Mapping[str, str | None]


class ComputerOptions(_ComputerSettings, total=False):
    name: str
    labels: Mapping[str, str]
    owner: str
    start: bool
    cpus: float
    memory: Size
    disk: Size
    shm: Size
    pids: int
    network: str | Network
    allow: Sequence[str]
    deny: Sequence[str]
    width: int
    height: int
    max_age: Duration


class ComputerBounds(TypedDict, total=False):
    max_computers: int
    max_sessions: int
    min_idle: Duration
    default_idle: Duration
    max_idle: Duration
    max_age: Duration


class SessionExecOptions(TypedDict, total=False):
    env: Mapping[str, str]
    stdin: str | bytes
    cwd: AnyPath
    timeout: Duration | None
    tty: bool
    rows: int
    columns: int
    max_output: Size


Action: TypeAlias = Literal[
    "click",
    "double_click",
    "right_click",
    "move",
    "drag",
    "scroll",
    "type",
    "key",
    "select",
    "wait",
    "attach",
    "dialog",
]


class ActOptions(TypedDict, total=False):
    tab: str
    x: float
    y: float
    ref: str
    modifiers: Sequence[Literal["Alt", "Control", "Meta", "Shift"]]
    to_x: float
    to_y: float
    to_ref: str
    dx: float
    dy: float
    text: str
    clear: bool
    submit: bool
    keys: str
    value: str
    duration: Duration
    url: str
    timeout: Duration
    paths: Sequence[AnyPath]
    accept: bool
    origin: str


class Budgets(TypedDict, total=False):
    max_steps: int
    max_tokens: int
    max_duration: Duration


class TurnSecret(TypedDict):
    name: str
    value: str
    origin: str


CeremonyState: TypeAlias = Literal[
    "pending", "approved", "declined", "expired", "cancelled", "failed"
]
