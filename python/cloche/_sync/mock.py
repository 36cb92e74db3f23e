# Generated from ../_aio/mock.py by 'make format'. Do not edit.
"""Steering a sandbox of the mock provider."""

from typing import Literal, Unpack

from cloche._sync.caller import Group
from cloche.options import MockOutput, MockScript
from cloche.records import MockCall


class Mock(Group):
    def calls(self, *, clear: bool = False) -> list[MockCall]:
        """The calls that it has had, oldest first."""
        return self._caller.fetch("mock.calls", MockCall.from_items, clear=clear)

    def script(self, **script: Unpack[MockScript]) -> None:
        """Replaces its answers or its faults."""
        self._caller.do("mock.script", **script)

    def simulate(
        self,
        event: Literal["stop", "delete", "output", "exit"],
        *,
        command: str | None = None,
        **output: Unpack[MockOutput],
    ) -> None:
        """Stops or deletes it from outside, or has a command, by default main, write or exit."""
        self._caller.do("mock.simulate", event=event, command=command, **output)
