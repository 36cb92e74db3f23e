"""One sandbox."""

import contextlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, Unpack

from cloche._aio.caller import AsyncCaller
from cloche._aio.code import AsyncCodeContexts, AsyncCodeRun
from cloche._aio.commands import AsyncCommand, AsyncProcess
from cloche._aio.files import AsyncFiles
from cloche._aio.mock import AsyncMock
from cloche._aio.streams import AsyncStream, of_items
from cloche._aio.waiting import opening
from cloche._arguments import command_args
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
    from cloche._aio.client import AsyncClient


def or_default(client: "AsyncClient | None") -> "AsyncClient":
    from cloche._aio.client import default_client

    return client or default_client()


class AsyncSandbox:
    """The object that made a sandbox removes it as a `with` block ends; any other leaves it be."""

    def __init__(
        self, caller: AsyncCaller, raw: dict[str, Any], *, made: bool = False, claim: bool = False
    ) -> None:
        self.info = SandboxInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.on(sandbox=self.id)
        self.files = AsyncFiles(self._caller)
        self.code_contexts = AsyncCodeContexts(self._caller)
        self.mock = AsyncMock(self._caller)
        self._made = made
        if claim:
            # Its files, commands and streams hold the caller too, and so keep the sandbox.
            caller.claims.add(self.id, self._caller)

    @staticmethod
    @opening
    async def create(
        image: str | None = None,
        *,
        client: "AsyncClient | None" = None,
        **options: Unpack[CreateOptions],
    ) -> "AsyncSandbox":
        """Returns once commands can run. Without a client, the environment says where it is."""
        return await or_default(client).sandboxes.create(image, **options)

    @staticmethod
    @opening
    async def get(sandbox: str, *, client: "AsyncClient | None" = None) -> "AsyncSandbox":
        """By a name, an id, or a unique start of an id."""
        return await or_default(client).sandboxes.get(sandbox)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._made:
            with contextlib.suppress(SandboxNotFound):
                await self.remove()

    async def exec(
        self, command: CommandLine | None = None, **options: Unpack[ExecOptions]
    ) -> Result:
        """Runs a script or an argv. One that fails is a result, not an error; see check()."""
        return await self._caller.fetch(
            "command.exec", Result.from_json, **command_args(command), **options
        )

    @opening
    async def stream(
        self, command: CommandLine | None = None, **options: Unpack[ExecOptions]
    ) -> AsyncProcess:
        """Starts a command, which blocks while its output is not read, and dies with the stream."""
        return await self._caller.open(
            "command.exec",
            lambda raw: AsyncProcess(self._caller, raw),
            **command_args(command),
            **options,
        )

    async def spawn(
        self, command: CommandLine | None = None, **options: Unpack[ExecOptions]
    ) -> AsyncCommand:
        """Starts a command in the background."""
        started = await self._caller.do("command.start", **command_args(command), **options)
        return AsyncCommand(self._caller, self.id, started["id"], started.get("pid"))

    def command(self, id: str = "main") -> AsyncCommand:
        """One that is running or has finished."""
        return AsyncCommand(self._caller, self.id, id)

    async def commands(self, *, running: bool = False) -> list[CommandInfo]:
        """Running and finished ones, oldest first."""
        return await self._caller.fetch("command.list", CommandInfo.from_items, running=running)

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> Execution:
        """Runs code in a context that keeps its state. What it raises is in error, not raised."""
        return await self._caller.fetch("code.run", Execution.from_json, code=code, **options)

    @opening
    async def stream_code(self, code: str, **options: Unpack[CodeOptions]) -> AsyncCodeRun:
        """The same, with its output and results as they come."""
        return await self._caller.open("code.run", AsyncCodeRun, code=code, **options)

    async def _change(self, operation: str, /, **options: Any) -> SandboxInfo:
        self.info = await self._caller.fetch(operation, SandboxInfo.from_json, **options)
        return self.info

    async def refresh(self) -> SandboxInfo:
        return await self._change("sandbox.get")

    async def update(self, **changes: Unpack[UpdateOptions]) -> SandboxInfo:
        """ttl counts from now, and extend adds to the deadline. A label of None is removed."""
        return await self._change("sandbox.update", **changes)

    async def start(self, *, detached: bool = False, no_wait: bool = False) -> SandboxInfo:
        """Starts it if it is stopped, or resumes it if it is paused."""
        return await self._change("sandbox.start", detached=detached, no_wait=no_wait)

    async def stop(self, *, grace: Duration | None = None, no_wait: bool = False) -> SandboxInfo:
        """Sends SIGTERM, and after grace SIGKILL. The disk is kept."""
        return await self._change("sandbox.stop", grace=grace, no_wait=no_wait)

    async def kill(self, *, no_wait: bool = False) -> SandboxInfo:
        return await self._change("sandbox.kill", no_wait=no_wait)

    async def drain(self, *, grace: Duration | None = None, no_wait: bool = False) -> SandboxInfo:
        """Refuses new commands, lets the rest finish, and stops."""
        return await self._change("sandbox.drain", grace=grace, no_wait=no_wait)

    async def pause(self, *, save: bool = False, no_wait: bool = False) -> SandboxInfo:
        """Freezes every process. With save, a vm's memory goes to the disk."""
        return await self._change("sandbox.pause", save=save, no_wait=no_wait)

    async def resume(self, *, no_wait: bool = False) -> SandboxInfo:
        return await self._change("sandbox.resume", no_wait=no_wait)

    async def detach(self) -> SandboxInfo:
        """Lets it outlive this object, its `with` block and this process."""
        await self._change("sandbox.detach")
        self._let_go()
        return self.info

    async def remove(self, *, force: bool = True, no_wait: bool = False) -> SandboxInfo:
        """Removes it with its disk. Without force, one that is live is refused."""
        await self._change("sandbox.remove", force=force, no_wait=no_wait)
        self._let_go()
        return self.info

    def _let_go(self) -> None:
        self._made = False
        self._caller.claims.drop(self.id)

    async def wait(
        self,
        *,
        states: Sequence[State] | None = None,
        after_version: int | None = None,
        timeout: Duration | None = None,
    ) -> SandboxInfo:
        """Waits until it has stopped, or else is in one of states, or has passed a version."""
        return await self._change(
            "sandbox.wait", states=states, after_version=after_version, timeout=timeout
        )

    async def ping(self, *, timeout: Duration | None = None) -> float:
        """Waits until it answers from inside, and gives the round trip in seconds."""
        answer = await self._caller.do("sandbox.ping", timeout=timeout)
        return float(answer["round_trip_us"]) / 1e6

    async def url(self, port: int, *, ttl: Duration | None = None) -> Url:
        """A URL that reaches a port inside. A server's is signed, and good for ttl."""
        return await self._caller.fetch("sandbox.url", Url.from_json, port=port, ttl=ttl)

    async def logs(self, **options: Unpack[LogOptions]) -> list[LogEntry]:
        return await self._caller.fetch("sandbox.logs", LogEntry.from_items, **options)

    @opening
    async def follow_logs(self, **options: Unpack[LogOptions]) -> AsyncStream[LogEntry]:
        """The entries so far, and then new ones until it stops."""
        entries = of_items(LogEntry.from_json)
        return await self._caller.open("sandbox.logs", entries, follow=True, **options)

    async def metrics(self) -> Metrics:
        return await self._caller.fetch("sandbox.metrics", Metrics.from_json)

    async def samples(
        self, *, since: datetime | str | None = None, until: datetime | str | None = None
    ) -> list[Sample]:
        """Those that were taken at its sample interval, and one of now."""
        return await self._caller.fetch(
            "sandbox.samples", Sample.from_items, since=since, until=until
        )

    async def account(self, user: str | None = None) -> Account:
        return await self._caller.fetch("sandbox.account", Account.from_json, user=user)

    @opening
    async def follow_metrics(self, *, interval: Duration | None = None) -> AsyncStream[Metrics]:
        samples = of_items(Metrics.from_json)
        return await self._caller.open("sandbox.metrics", samples, interval=interval)

    async def snapshot(
        self,
        name: str,
        *,
        replace: bool = False,
        memory: bool = False,
        disk_only: bool = False,
        labels: Mapping[str, str] | None = None,
    ) -> Image:
        """Saves it as the image snapshot:NAME. With memory, it fails unless processes are kept."""
        return await self._caller.fetch(
            "snapshot.create",
            Image.from_json,
            name=name,
            labels=labels,
            replace=replace,
            memory=memory,
            disk_only=disk_only,
        )

    async def rollback(
        self, snapshot: str, *, disk_only: bool = False, detached: bool = False
    ) -> SandboxInfo:
        """Puts it back to a snapshot, and restarts it there."""
        return await self._change(
            "sandbox.rollback", snapshot=snapshot, disk_only=disk_only, detached=detached
        )

    async def fork(
        self,
        count: int = 1,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        memory: bool = False,
        disk_only: bool = False,
        detached: bool = False,
    ) -> "list[AsyncSandbox]":
        """Starts copies of it as it is now."""
        return await self._caller.fetch(
            "sandbox.fork",
            lambda page: [adopt(self._caller, each, detached) for each in page["items"]],
            count=count,
            name=name,
            labels=labels,
            memory=memory,
            disk_only=disk_only,
            detached=detached,
        )

    async def diff(
        self,
        paths: Sequence[AnyPath] | None = None,
        *,
        patch: bool = False,
        ignored: bool = False,
        whole_root: bool = False,
    ) -> Changes:
        """What it has changed in its workspace, or if it has none in its root."""
        return await self._caller.fetch(
            "sandbox.diff",
            Changes.from_json,
            paths=paths,
            patch=patch,
            ignored=ignored,
            whole_root=whole_root,
        )

    async def apply(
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
        return await self._caller.fetch(
            "sandbox.apply",
            Changes.from_json,
            paths=paths,
            ignored=ignored,
            force=force,
            only_commits=only_commits,
            branch=branch,
            bundle=bundle,
        )


def adopt(caller: AsyncCaller, raw: dict[str, Any], detached: bool) -> AsyncSandbox:
    """The object for a sandbox that has just been made."""
    return AsyncSandbox(caller, raw, made=True, claim=not detached)
