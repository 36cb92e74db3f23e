# Generated from ../_aio/sandboxes.py by 'make format'. Do not edit.
"""Making and finding sandboxes, and following their changes."""

import builtins
from collections.abc import Mapping, Sequence
from typing import Unpack

from cloche._arguments import command_args, spec_args
from cloche._sync.caller import Group
from cloche._sync.commands import Process
from cloche._sync.sandbox import Sandbox, adopt
from cloche._sync.streams import Stream, of_items
from cloche.options import BatchOptions, CommandLine, CreateOptions, Duration, RunOptions, State
from cloche.records import Event, EventPage, Result, SandboxInfo

_PAGE = 500


class Sandboxes(Group):
    def create(self, image: str | None = None, **options: Unpack[CreateOptions]) -> Sandbox:
        """Returns once commands can run."""
        return self._caller.fetch(
            "sandbox.create",
            lambda raw: adopt(self._caller, raw, options.get("detached", False)),
            **spec_args(image, options),
        )

    def create_batch(
        self, count: int, image: str | None = None, **options: Unpack[BatchOptions]
    ) -> builtins.list[Sandbox]:
        """Makes all of them, or none. With a name, they are called NAME-1, NAME-2 and so on."""
        detached = options.get("detached", False)
        return self._caller.fetch(
            "sandbox.create_batch",
            lambda page: [adopt(self._caller, each, detached) for each in page["items"]],
            count=count,
            **spec_args(image, options),
        )

    def run(
        self, image: str | None, command: CommandLine | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Creates a sandbox, runs one command in it, and ends it."""
        return self._caller.fetch(
            "sandbox.run", Result.from_json, **spec_args(image, options), **command_args(command)
        )

    def stream(
        self, image: str | None, command: CommandLine | None = None, **options: Unpack[RunOptions]
    ) -> Process:
        """As run(), with the output as it comes."""
        return self._caller.open(
            "sandbox.run",
            lambda raw: Process(self._caller, raw),
            **spec_args(image, options),
            **command_args(command),
        )

    def get(self, sandbox: str) -> Sandbox:
        """By a name, an id, or a unique start of an id."""
        return Sandbox(self._caller, self._caller.do("sandbox.get", sandbox=sandbox))

    def list(
        self,
        *,
        states: Sequence[State] | None = None,
        labels: Mapping[str, str] | None = None,
        owner: str | None = None,
        provider: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Sandbox]:
        """All that match, or the first limit of them, newest first."""
        found: builtins.list[Sandbox] = []
        cursor = None
        while limit is None or len(found) != limit:
            page = self._caller.do(
                "sandbox.list",
                states=states,
                labels=labels,
                owner=owner,
                provider=provider,
                limit=_PAGE if limit is None else min(limit - len(found), _PAGE),
                cursor=cursor,
            )
            found += [Sandbox(self._caller, each) for each in page["items"]]
            if not (cursor := page.get("next_cursor")):
                break
        return found

    def remove_all(
        self, labels: Mapping[str, str], *, owner: str | None = None, force: bool = True
    ) -> builtins.list[SandboxInfo]:
        """Removes each that has all of these labels, of which there must be one at least."""
        return self._caller.fetch(
            "sandbox.remove_all", SandboxInfo.from_items, labels=labels, owner=owner, force=force
        )


class Events(Group):
    """Changes of state, from now or after a cursor; "0" is the oldest that is kept."""

    def list(
        self,
        *,
        sandbox: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        timeout: Duration | None = None,
    ) -> EventPage:
        """Waits up to timeout for the first."""
        return self._caller.fetch(
            "event.list",
            EventPage.from_json,
            sandbox=sandbox,
            cursor=cursor,
            limit=limit,
            timeout=timeout,
        )

    def follow(self, *, sandbox: str | None = None, cursor: str | None = None) -> Stream[Event]:
        events = of_items(Event.from_json, announced=True)
        return self._caller.open("event.list", events, sandbox=sandbox, cursor=cursor)
