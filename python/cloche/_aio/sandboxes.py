"""Making and finding sandboxes, and following their changes."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Unpack

from cloche._aio.caller import AsyncGroup
from cloche._aio.commands import AsyncProcess
from cloche._aio.sandbox import AsyncSandbox, adopt
from cloche._aio.streams import AsyncStream, of_items
from cloche._aio.waiting import opening
from cloche._arguments import command_args, spec_args
from cloche.options import BatchOptions, CommandLine, CreateOptions, Duration, RunOptions, State
from cloche.records import Event, EventPage, Result, SandboxInfo

_PAGE = 500


class AsyncSandboxes(AsyncGroup):
    @opening
    async def create(
        self, image: str | None = None, **options: Unpack[CreateOptions]
    ) -> AsyncSandbox:
        """Returns once commands can run."""
        return await self._caller.fetch(
            "sandbox.create",
            lambda raw: adopt(self._caller, raw, options.get("detached", False)),
            **spec_args(image, options),
        )

    async def create_batch(
        self, count: int, image: str | None = None, **options: Unpack[BatchOptions]
    ) -> builtins.list[AsyncSandbox]:
        """Makes all of them, or none. With a name, they are called NAME-1, NAME-2 and so on."""
        detached = options.get("detached", False)
        return await self._caller.fetch(
            "sandbox.create_batch",
            lambda page: [adopt(self._caller, each, detached) for each in page["items"]],
            count=count,
            **spec_args(image, options),
        )

    async def run(
        self, image: str | None, command: CommandLine | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Creates a sandbox, runs one command in it, and ends it."""
        return await self._caller.fetch(
            "sandbox.run", Result.from_json, **spec_args(image, options), **command_args(command)
        )

    @opening
    async def stream(
        self, image: str | None, command: CommandLine | None = None, **options: Unpack[RunOptions]
    ) -> AsyncProcess:
        """As run(), with the output as it comes."""
        return await self._caller.open(
            "sandbox.run",
            lambda raw: AsyncProcess(self._caller, raw),
            **spec_args(image, options),
            **command_args(command),
        )

    @opening
    async def get(self, sandbox: str) -> AsyncSandbox:
        """By a name, an id, or a unique start of an id."""
        return AsyncSandbox(self._caller, await self._caller.do("sandbox.get", sandbox=sandbox))

    async def list(
        self,
        *,
        states: Sequence[State] | None = None,
        labels: Mapping[str, str] | None = None,
        owner: str | None = None,
        provider: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[AsyncSandbox]:
        """All that match, or the first limit of them, newest first."""
        found: builtins.list[AsyncSandbox] = []
        cursor = None
        while limit is None or len(found) != limit:
            page = await self._caller.do(
                "sandbox.list",
                states=states,
                labels=labels,
                owner=owner,
                provider=provider,
                limit=_PAGE if limit is None else min(limit - len(found), _PAGE),
                cursor=cursor,
            )
            found += [AsyncSandbox(self._caller, each) for each in page["items"]]
            if not (cursor := page.get("next_cursor")):
                break
        return found

    async def remove_all(
        self, labels: Mapping[str, str], *, owner: str | None = None, force: bool = True
    ) -> builtins.list[SandboxInfo]:
        """Removes each that has all of these labels, of which there must be one at least."""
        return await self._caller.fetch(
            "sandbox.remove_all", SandboxInfo.from_items, labels=labels, owner=owner, force=force
        )


class AsyncEvents(AsyncGroup):
    """Changes of state, from now or after a cursor; "0" is the oldest that is kept."""

    async def list(
        self,
        *,
        sandbox: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        timeout: Duration | None = None,
    ) -> EventPage:
        """Waits up to timeout for the first."""
        return await self._caller.fetch(
            "event.list",
            EventPage.from_json,
            sandbox=sandbox,
            cursor=cursor,
            limit=limit,
            timeout=timeout,
        )

    @opening
    async def follow(
        self, *, sandbox: str | None = None, cursor: str | None = None
    ) -> AsyncStream[Event]:
        events = of_items(Event.from_json, announced=True)
        return await self._caller.open("event.list", events, sandbox=sandbox, cursor=cursor)
