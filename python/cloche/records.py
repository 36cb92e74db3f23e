"""What operations give back. Times are datetimes, and durations are seconds."""

import base64
import functools
import types
import typing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, dataclass_transform

from cloche.errors import CommandFailed
from cloche.options import CeremonyState, State


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class _Frozen:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)


class Record(_Frozen):
    raw: dict[str, Any] = field(repr=False, compare=False)
    """The JSON that it was made of, with any members that have no attribute."""

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Self:
        record: type = cls
        members = {name: _read(kind, _find(raw, name, kind)) for name, kind in _members(record)}
        return cls(raw=raw, **members)

    @classmethod
    def from_items(cls, page: dict[str, Any]) -> list[Self]:
        return [cls.from_json(each) for each in page["items"]]


@functools.cache
def _members(record: type) -> list[tuple[str, Any]]:
    return [each for each in typing.get_type_hints(record).items() if each[0] != "raw"]


def _find(raw: dict[str, Any], name: str, kind: Any) -> Any:
    if kind is bytes:
        name = name.removesuffix("_bytes")
        exact = raw.get(f"{name}_base64")
        return base64.b64decode(exact) if exact else raw.get(name, "").encode()
    # As os.listdir() gives a name that is not UTF-8, so that it can be passed back.
    if name in ("name", "path", "target") and f"{name}_base64" in raw:
        return {"base64": raw[f"{name}_base64"]}
    for suffix, per_second in ("_ms", 1e3), ("_us", 1e6):
        if raw.get(name + suffix) is not None:
            return raw[name + suffix] / per_second
    return raw.get(name)


def _read(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _read(inner[0], value)
    if origin is list:
        return [_read(inner[0], each) for each in value or ()]
    if value is None:
        return {} if origin is dict else kind() if kind in (str, int, float, bool) else None
    if kind is datetime:
        return datetime.fromisoformat(value)
    if kind is str and isinstance(value, dict):
        return base64.b64decode(value["base64"]).decode(errors="surrogateescape")
    return kind.from_json(value) if isinstance(kind, type) and issubclass(kind, Record) else value


class PublishedPort(Record):
    host_address: str
    host_port: int
    guest_port: int
    protocol: str


class Note(Record):
    kind: str
    message: str


class CommandInfo(Record):
    """A command, running or finished."""

    id: str
    state: Literal["running", "finished"]
    pid: int | None
    argv: list[str] | None
    started_at: datetime | None
    finished_at: datetime | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    message: str | None


class Result(CommandInfo):
    """How a command ended. In stdout and stderr, what is not UTF-8 is replaced."""

    sandbox: str
    exit_code: int
    reason: str
    duration: float | None
    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    dropped_bytes: int
    notes: list[Note]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def check(self) -> Self:
        """Raises CommandFailed unless it exited with 0."""
        if self.ok:
            return self
        why = self.message or f"the command exited with {self.exit_code}"
        error = CommandFailed(f"{why}\n{self.stderr[-2000:]}".rstrip())
        error.result = self
        raise error


class CodeContext(Record):
    name: str
    language: str
    user: str | None
    cwd: str
    execution_count: int
    created_at: datetime


class CodeResult(Record):
    """A value in each form that it has. png, jpeg and pdf are in base64."""

    main: bool
    """It is the value of the last expression, and not something that was displayed."""
    text: str | None
    html: str | None = field(repr=False)
    markdown: str | None = field(repr=False)
    svg: str | None = field(repr=False)
    png: str | None = field(repr=False)
    jpeg: str | None = field(repr=False)
    pdf: str | None = field(repr=False)
    latex: str | None = field(repr=False)
    javascript: str | None = field(repr=False)
    json: Any = field(repr=False)
    data: dict[str, list[Any]] | None = field(repr=False)
    chart: dict[str, Any] | None = field(repr=False)
    extra: dict[str, Any] = field(repr=False)


class CodeError(Record):
    name: str
    value: str
    traceback: str


class Execution(Record):
    """How a run of code ended."""

    context: str
    language: str
    execution_count: int
    reason: str
    message: str | None
    error: CodeError | None
    exit_code: int | None
    """Of the interpreter, if that has died."""
    duration: float
    stdout: str
    stderr: str
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)
    dropped_bytes: int
    results: list[CodeResult]
    notes: list[Note]

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def text(self) -> str | None:
        """The value of the last expression."""
        return next((each.text for each in self.results if each.main), None)


class Output(_Frozen):
    """A piece of a command's output. A character split between pieces is in the later text."""

    source: Literal["stdout", "stderr", "output", "system"]
    data: bytes
    text: str
    offset: int


class SandboxInfo(Record):
    id: str
    name: str | None
    state: State
    version: int
    reason: str | None
    message: str | None
    provider: str
    owner: str | None
    lease: str | None
    labels: dict[str, str]
    metadata: Any
    spec: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    started_at: datetime | None
    expires_at: datetime | None
    stopped_at: datetime | None
    stopped_by: str | None
    exit_code: int | None
    signal: int | None
    main: CommandInfo | None
    ports: list[PublishedPort]
    detached: bool
    image_id: str | None
    forked_from: str | None
    node: str | None
    warnings: list[str]


class Event(Record):
    cursor: str
    time: datetime
    sandbox: str
    name: str | None
    owner: str | None
    state: State
    reason: str | None
    version: int


class EventPage(Record):
    items: list[Event]
    next_cursor: str


class LogEntry(Record):
    time: datetime
    source: str
    command: str | None
    cursor: str
    data: str
    data_bytes: bytes = field(repr=False)


class Metrics(Record):
    time: datetime
    uptime: float
    cpu_count: int | None
    cpu_time: float | None
    cpu_percent: float
    memory_used_bytes: int | None
    memory_limit_bytes: int | None
    disk_read_bytes: int | None
    disk_write_bytes: int | None
    network_received_bytes: int | None
    network_sent_bytes: int | None
    processes: int


class Sample(Record):
    time: datetime
    cpu_count: int
    cpu_percent: float
    memory_used_bytes: int
    memory_cache_bytes: int
    memory_limit_bytes: int
    disk_used_bytes: int
    disk_total_bytes: int


class Account(Record):
    name: str
    uid: int
    gid: int
    home: str


class Url(Record):
    url: str
    path_url: str | None
    guest_port: int
    expires_at: datetime | None


class FileEntry(Record):
    name: str
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    mode: int
    read_only: bool
    owner: str
    group: str
    uid: int
    gid: int
    modified_at: datetime
    created_at: datetime | None
    target: str | None
    xattrs: dict[str, str]
    """Only with details."""


class FileEvent(Record):
    event: Literal["create", "write", "remove", "rename", "attributes", "overflow"]
    name: str
    path: str
    type: Literal["file", "directory", "symlink", "other"]


class Change(Record):
    change: Literal["added", "modified", "deleted"]
    type: str
    path: str


class Branch(Record):
    name: str
    commit: str
    head: bool


class Changes(Record):
    items: list[Change]
    patch: str | None
    patch_bytes: bytes = field(repr=False)
    ignored_count: int
    git_changed: bool
    branches: list[Branch]
    warnings: list[str]


class Image(Record):
    """An image or a snapshot."""

    name: str
    id: str
    owner: str | None
    size_bytes: int
    created_at: datetime | None
    last_used_at: datetime | None
    digest: str | None
    keep: bool
    memory: bool
    sandbox: str | None
    sandboxes: list[str]
    warnings: list[str]


class Freed(Record):
    removed: list[str]
    freed_bytes: int


class Export(Record):
    size_bytes: int
    warnings: list[str]


class Volume(Record):
    id: str
    name: str
    owner: str | None
    created_at: datetime | None
    labels: dict[str, str]
    sandboxes: list[str]


class StoredSecret(Record):
    id: str
    name: str
    owner: str | None
    version: int
    metadata: Any
    placeholder: str | None
    created_at: datetime
    updated_at: datetime


class BuildLogEntry(Record):
    time: datetime
    level: Literal["info", "warn", "error"]
    step: str
    message: str


class Build(Record):
    id: str
    template: str
    state: Literal["waiting", "building", "ready", "failed"]
    tags: list[str]
    """Those that it was asked to take."""
    user: str | None
    workdir: str | None
    created_at: datetime
    finished_at: datetime | None
    message: str | None
    """Why it failed."""
    step: str | None
    """Where it failed: base, a number from 1, or finalize."""
    logs: list[BuildLogEntry]
    """Only status() gives any."""


class Template(Record):
    name: str
    owner: str | None
    created_at: datetime
    updated_at: datetime
    tags: dict[str, dict[str, str]]
    """Each has build, an id, and created_at."""
    builds: list[Build]


class LeaseInfo(Record):
    id: str
    owner: str | None
    ttl: float
    expires_at: datetime


class Token(Record):
    token: str = field(repr=False)
    sandbox: str | None
    volume: str | None
    expires_at: datetime


class Key(Record):
    id: str
    key: str | None = field(repr=False)
    owner: str | None
    name: str | None
    created_at: datetime


class Quota(Record):
    owner: str | None
    max_sandboxes: int
    max_memory_bytes: int
    sandboxes: int
    memory_bytes: int


class Node(Record):
    name: str
    state: Literal["ready", "draining", "silent", "stopped", "lost"]
    draining: bool
    url: str | None
    version: str | None
    seen_at: datetime | None
    sandboxes: int
    stopped: int | None
    memory_bytes: int
    max_sandboxes: int
    max_memory_bytes: int


class MockCall(Record):
    operation: str
    args: dict[str, Any]
    time: datetime
    fault: str | None


class Provider(Record):
    name: str
    summary: str
    features: dict[str, bool]


class Operation(Record):
    name: str
    route: str
    summary: str
    scope: str
    replayable: bool
    keyed: bool
    """It takes an Idempotency-Key."""
    streams: bool


class Kernel(Record):
    release: str
    warnings: list[str]


class Check(Record):
    name: str
    ok: bool
    detail: str


class Leak(Record):
    kind: str
    name: str
    message: str


class Report(Record):
    ok: bool | None
    checks: list[Check]
    leaks: list[Leak]
    purged_records: int


class Runtime(Record):
    """One powered-on period of a computer."""

    id: str
    revision: int
    browser: str | None
    started_at: datetime
    expires_at: datetime | None


class Save(Record):
    at: datetime
    revision: int
    cookies: int
    origins: int


class ComputerInfo(Record):
    id: str
    name: str | None
    owner: str | None
    labels: dict[str, str]
    state: Literal["stopped", "starting", "running", "paused", "saving", "save_failed", "removed"]
    reason: str | None
    message: str | None
    retryable: bool | None
    version: int
    spec: dict[str, Any]
    location: str | None
    width: int
    height: int
    idle: float
    max_age: float
    stops_at: datetime | None
    stops_for: str | None
    runtime: Runtime | None
    saved: Save | None
    created_at: datetime
    updated_at: datetime


class Capabilities(Record):
    browser: str
    actions: list[str]
    screenshots: list[str]
    saves: list[str]
    handoff: bool
    model: str | None
    """That of the resident agent, if there is one."""
    host_image: dict[str, Any]


class ComputerPolicy(Record):
    owner: str | None
    max_computers: int
    max_sessions: int
    min_idle: float
    default_idle: float
    max_idle: float
    max_age: float


class Location(Record):
    name: str
    description: str | None


class Pass(Record):
    """A computer token, or a desktop token with its link."""

    token: str = field(repr=False)
    url: str | None = field(repr=False)
    control: bool
    expires_at: datetime


class Diagnostics(Record):
    """The report itself is in raw."""

    id: str
    created_at: datetime


class Orphan(Record):
    id: str
    kind: Literal["tab", "download"]
    url: str | None
    title: str | None
    name: str | None


class Handoff(Record):
    cursor: str
    session: str
    event: str
    by: str | None
    reason: str | None
    time: datetime


class ControlRequest(Record):
    reason: str
    record: bool
    """Whether it asks for consent to a recording."""
    at: datetime


class Control(Record):
    holder: Literal["agent", "person"]
    person: str | None
    since: datetime | None
    request: ControlRequest | None
    note: str | None
    """What was said as it was last handed back."""
    recording: bool
    """Whether the person who has it consented to a recording."""
    version: int
    desktop: Pass | None
    """From a server's request(), unless it was made with a session token."""


class SessionInfo(Record):
    computer: str
    name: str
    label: str | None
    blind: bool
    approves_passkeys: bool
    epoch: int
    control: Control
    created_at: datetime
    last_active_at: datetime


class Dialog(Record):
    type: str
    message: str
    default_text: str | None


class Tab(Record):
    id: str
    url: str
    title: str
    label: str | None
    active: bool
    opener: str | None
    crashed: bool
    dialog: Dialog | None


class Screenshot(Record):
    """Its pixels are what act() counts in."""

    format: Literal["png", "jpeg"]
    width: int
    height: int

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.raw["base64"])


class Observation(Record):
    tab: str
    url: str
    title: str
    screenshot: Screenshot | None
    viewport: dict[str, Any]
    tree: str | None
    dialog: Dialog | None


class Download(Record):
    id: str
    name: str
    url: str
    state: Literal["running", "completed", "failed"]
    size_bytes: int
    path: str | None


class Artifact(Record):
    name: str
    path: str
    size_bytes: int
    modified_at: datetime


class Desktop(Record):
    computer: str
    session: str
    control: bool
    expires_at: datetime


class Screen(Record):
    session: str
    label: str | None
    width: int
    height: int
    control: Control
    yours: bool
    tabs: list[Tab]


class Question(Record):
    id: str
    text: str


class TokenUsage(Record):
    input_tokens: int
    output_tokens: int


class Draft(Record):
    skill: str
    version: str


class TurnInfo(Record):
    id: str
    computer: str
    session: str
    model: str
    kind: Literal["goal", "author", "learn", "teach", "refine"]
    goal: str
    state: Literal[
        "running", "waiting_for_answer", "waiting_for_person", "completed", "cancelled", "failed"
    ]
    question: Question | None
    reason: str | None
    message: str | None
    summary: str | None
    steps: int
    usage: TokenUsage
    artifacts: list[Artifact]
    draft: Draft | None
    max_steps: int
    max_tokens: int
    max_duration: float
    created_at: datetime
    finished_at: datetime | None


class AgentInfo(Record):
    state: Literal["idle", "running", "waiting_for_answer", "waiting_for_person"]
    model: str
    turn: TurnInfo | None
    """The latest."""
    cursor: str


class AgentEvent(Record):
    """What else each type has is in raw."""

    cursor: str
    turn: str | None
    type: str
    time: datetime
    text: str | None
    tool: str | None
    arguments: dict[str, Any] | None


class Skill(Record):
    name: str
    description: str
    enabled: bool
    active_version: str | None
    latest_version: str


class SkillVersion(Record):
    skill: str
    version: str
    state: Literal["draft", "active", "inactive"]
    description: str
    content: str | None
    """The SKILL.md. Lists of versions and of drafts leave it out."""
    source: Literal["author", "learn", "teach", "refine"]
    session: str
    turn: str
    created_at: datetime
    activated_at: datetime | None


class Passkey(Record):
    id: str
    credential_id: str
    rp_id: str
    origin: str
    user_name: str
    user_display_name: str
    sign_count: int
    created_at: datetime
    last_used_at: datetime | None


class Intent(Record):
    reason: str
    kind: Literal["enrolment", "sign_in"] | None
    origin: str | None
    declared_at: datetime
    expires_at: datetime


class Ceremony(Record):
    id: str
    kind: Literal["enrolment", "sign_in"]
    state: CeremonyState
    origin: str
    """The browser's word for who asks. Decide by this."""
    rp_id: str
    user_name: str | None
    user_display_name: str | None
    session: str | None
    tab: str
    intent: Intent | None
    choices: list[Passkey]
    passkey: str | None
    decided_by: str | None
    created_at: datetime
    expires_at: datetime
    finished_at: datetime | None
