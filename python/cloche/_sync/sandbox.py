# Generated from ../_aio/sandbox.py by 'make format'. Do not edit.
"""One sandbox."""

import contextlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, Unpack

from cloche._arguments import command_args
from cloche._sync.caller import Caller
from cloche._sync.code import CodeContexts, CodeRun
from cloche._sync.commands import Command, Process
from cloche._sync.files import Files
from cloche._sync.mock import Mock
from cloche._sync.streams import Stream, of_items
from cloche.errors import SandboxNotFound
from cloche.options import (
    AnyPath,
    CodeOptions,
    CommandLine,
    CreateOptions,
    Duration,
    ExecOptions,
    LogOptions,
    State,
    UpdateOptions,
)
from cloche.records import (
    Account,
    Changes,
    CommandInfo,
    Execution,
    Image,
    LogEntry,
    Metrics,
    Result,
    Sample,
    SandboxInfo,
    Url,
)

if TYPE_CHECKING:
    from cloche._sync.client import Client


def or_default(client: "Client | None") -> "Client":
    from cloche._sync.client import default_client

    return client or default_client()


class Sandbox:
    """The object that made a sandbox removes it as a `with` block ends; any other leaves it be."""

    def __init__(
        self, caller: Caller, raw: dict[str, Any], *, made: bool = False, claim: bool = False
    ) -> None:
        self.info = SandboxInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.on(sandbox=self.id)
        self.files = Files(self._caller)
        self.code_contexts = CodeContexts(self._caller)
        self.mock = Mock(self._caller)
        self._made = made
        if claim:
            # Its files, commands and streams hold the caller too, and so keep the sandbox.
            caller.claims.add(self.id, self._caller)

    @staticmethod
    def create(
        image: str | None = None,
        *,
        client: "Client | None" = None,
        **options: Unpack[CreateOptions],
    ) -> "Sandbox":
        """Returns once commands can run. Without a client, the environment says where it is."""
        return or_default(client).sandboxes.create(image, **options)

    @staticmethod
    def get(sandbox: str, *, client: "Client | None" = None) -> "Sandbox":
        """By a name, an id, or a unique start of an id."""
        return or_default(client).sandboxes.get(sandbox)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._made:
            with contextlib.suppress(SandboxNotFound):
                self.remove()

    def exec(self, command: CommandLine | None = None, **options: Unpack[ExecOptions]) -> Result:
        """Runs a script or an argv. One that fails is a result, not an error; see check()."""
        return self._caller.fetch(
            "command.exec", Result.from_json, **command_args(command), **options
        )

    def stream(self, command: CommandLine | None = None, **options: Unpack[ExecOptions]) -> Process:
        """Starts a command, which blocks while its output is not read, and dies with the stream."""
        return self._caller.open(
            "command.exec",
            lambda raw: Process(self._caller, raw),
            **command_args(command),
            **options,
        )

    def spawn(self, command: CommandLine | None = None, **options: Unpack[ExecOptions]) -> Command:
        """Starts a command in the background."""
        started = self._caller.do("command.start", **command_args(command), **options)
        return Command(self._caller, self.id, started["id"], started.get("pid"))

    def command(self, id: str = "main") -> Command:
        """One that is running or has finished."""
        return Command(self._caller, self.id, id)

    def commands(self, *, running: bool = False) -> list[CommandInfo]:
        """Running and finished ones, oldest first."""
        return self._caller.fetch("command.list", CommandInfo.from_items, running=running)

    def run_code(self, code: str, **options: Unpack[CodeOptions]) -> Execution:
        """Runs code in a context that keeps its state. What it raises is in error, not raised."""
        return self._caller.fetch("code.run", Execution.from_json, code=code, **options)

    def stream_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeRun:
        """The same, with its output and results as they come."""
        return self._caller.open("code.run", CodeRun, code=code, **options)

    def _change(self, operation: str, /, **options: Any) -> SandboxInfo:
        self.info = self._caller.fetch(operation, SandboxInfo.from_json, **options)
        return self.info

    def refresh(self) -> SandboxInfo:
        return self._change("sandbox.get")

    def update(self, **changes: Unpack[UpdateOptions]) -> SandboxInfo:
        """ttl counts from now, and extend adds to the deadline. A label of None is removed."""
        return self._change("sandbox.update", **changes)

    def start(self, *, detached: bool = False, no_wait: bool = False) -> SandboxInfo:
        """Starts it if it is stopped, or resumes it if it is paused."""
        return self._change("sandbox.start", detached=detached, no_wait=no_wait)

    def stop(self, *, grace: Duration | None = None, no_wait: bool = False) -> SandboxInfo:
        """Sends SIGTERM, and after grace SIGKILL. The disk is kept."""
        return self._change("sandbox.stop", grace=grace, no_wait=no_wait)

    def kill(self, *, no_wait: bool = False) -> SandboxInfo:
        return self._change("sandbox.kill", no_wait=no_wait)

    def drain(self, *, grace: Duration | None = None, no_wait: bool = False) -> SandboxInfo:
        """Refuses new commands, lets the rest finish, and stops."""
        return self._change("sandbox.drain", grace=grace, no_wait=no_wait)

    def pause(self, *, save: bool = False, no_wait: bool = False) -> SandboxInfo:
        """Freezes every process. With save, a vm's memory goes to the disk."""
        return self._change("sandbox.pause", save=save, no_wait=no_wait)

    def resume(self, *, no_wait: bool = False) -> SandboxInfo:
        return self._change("sandbox.resume", no_wait=no_wait)

    def detach(self) -> SandboxInfo:
        """Lets it outlive this object, its `with` block and this process."""
        self._change("sandbox.detach")
        self._let_go()
        return self.info

    def remove(self, *, force: bool = True, no_wait: bool = False) -> SandboxInfo:
        """Removes it with its disk. Without force, one that is live is refused."""
        self._change("sandbox.remove", force=force, no_wait=no_wait)
        self._let_go()
        return self.info

    def _let_go(self) -> None:
        self._made = False
        self._caller.claims.drop(self.id)

    def wait(
        self,
        *,
        states: Sequence[State] | None = None,
        after_version: int | None = None,
        timeout: Duration | None = None,
    ) -> SandboxInfo:
        """Waits until it has stopped, or else is in one of states, or has passed a version."""
        return self._change(
            "sandbox.wait", states=states, after_version=after_version, timeout=timeout
        )

    def ping(self, *, timeout: Duration | None = None) -> float:
        """Waits until it answers from inside, and gives the round trip in seconds."""
        answer = self._caller.do("sandbox.ping", timeout=timeout)
        return float(answer["round_trip_us"]) / 1e6

    def url(self, port: int, *, ttl: Duration | None = None) -> Url:
        """A URL that reaches a port inside. A server's is signed, and good for ttl."""
        return self._caller.fetch("sandbox.url", Url.from_json, port=port, ttl=ttl)

    def logs(self, **options: Unpack[LogOptions]) -> list[LogEntry]:
        return self._caller.fetch("sandbox.logs", LogEntry.from_items, **options)

    def follow_logs(self, **options: Unpack[LogOptions]) -> Stream[LogEntry]:
        """The entries so far, and then new ones until it stops."""
        entries = of_items(LogEntry.from_json)
        return self._caller.open("sandbox.logs", entries, follow=True, **options)

    def metrics(self) -> Metrics:
        return self._caller.fetch("sandbox.metrics", Metrics.from_json)

    def samples(
        self, *, since: datetime | str | None = None, until: datetime | str | None = None
    ) -> list[Sample]:
        """Those that were taken at its sample interval, and one of now."""
        return self._caller.fetch("sandbox.samples", Sample.from_items, since=since, until=until)

    def account(self, user: str | None = None) -> Account:
        return self._caller.fetch("sandbox.account", Account.from_json, user=user)

    def follow_metrics(self, *, interval: Duration | None = None) -> Stream[Metrics]:
        samples = of_items(Metrics.from_json)
        return self._caller.open("sandbox.metrics", samples, interval=interval)

    def snapshot(
        self,
        name: str,
        *,
        replace: bool = False,
        memory: bool = False,
        disk_only: bool = False,
        labels: Mapping[str, str] | None = None,
    ) -> Image:
        """Saves it as the image snapshot:NAME. With memory, it fails unless processes are kept."""
        return self._caller.fetch(
            "snapshot.create",
            Image.from_json,
            name=name,
            labels=labels,
            replace=replace,
            memory=memory,
            disk_only=disk_only,
        )

    def rollback(
        self, snapshot: str, *, disk_only: bool = False, detached: bool = False
    ) -> SandboxInfo:
        """Puts it back to a snapshot, and restarts it there."""
        return self._change(
            "sandbox.rollback", snapshot=snapshot, disk_only=disk_only, detached=detached
        )

    def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        memory: bool = False,
        disk_only: bool = False,
        detached: bool = False,
    ) -> "list[Sandbox]":
        """Starts copies of it as it is now."""
        return self._caller.fetch(
            "sandbox.fork",
            lambda page: [adopt(self._caller, each, detached) for each in page["items"]],
            count=count,
            name=name,
            labels=labels,
            memory=memory,
            disk_only=disk_only,
            detached=detached,
        )

    def diff(
        self,
        paths: Sequence[AnyPath] | None = None,
        *,
        patch: bool = False,
        ignored: bool = False,
        whole_root: bool = False,
    ) -> Changes:
        """What it has changed in its workspace, or if it has none in its root."""
        return self._caller.fetch(
            "sandbox.diff",
            Changes.from_json,
            paths=paths,
            patch=patch,
            ignored=ignored,
            whole_root=whole_root,
        )

    def apply(
        self,
        paths: Sequence[AnyPath] | None = None,
        *,
        ignored: bool = False,
        force: bool = False,
        only_commits: bool = False,
        branch: str | None = None,
        bundle: AnyPath | None = None,
    ) -> Changes:
        """Writes its workspace's changes to the host's folder."""
        return self._caller.fetch(
            "sandbox.apply",
            Changes.from_json,
            paths=paths,
            ignored=ignored,
            force=force,
            only_commits=only_commits,
            branch=branch,
            bundle=bundle,
        )


def adopt(caller: Caller, raw: dict[str, Any], detached: bool) -> Sandbox:
    """The object for a sandbox that has just been made."""
    return Sandbox(caller, raw, made=True, claim=not detached)
