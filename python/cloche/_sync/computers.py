# Generated from ../_aio/computers.py by 'make format'. Do not edit.
"""Computers: lasting identities with a browser and shells."""

import builtins
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from cloche._arguments import spec_args
from cloche._sync.agent import Skills
from cloche._sync.caller import Caller, Group
from cloche._sync.passkeys import Ceremonies, Passkeys
from cloche._sync.sandbox import or_default
from cloche._sync.sessions import Session, Sessions
from cloche._sync.streams import Stream, of_items
from cloche.errors import ComputerNotFound
from cloche.options import ComputerBounds, ComputerChanges, ComputerOptions, Duration
from cloche.records import (
    Capabilities,
    ComputerInfo,
    ComputerPolicy,
    Desktop,
    Diagnostics,
    Handoff,
    Location,
    Orphan,
    Pass,
)

if TYPE_CHECKING:
    from cloche._sync.client import Client


class Orphans(Group):
    """The tabs and downloads that no session has."""

    def list(self) -> builtins.list[Orphan]:
        return self._caller.fetch("orphan.list", Orphan.from_items)

    def claim(self, orphan: str, session: str) -> None:
        self._caller.do("orphan.claim", orphan=orphan, session=session)

    def discard(self, orphan: str) -> None:
        self._caller.do("orphan.discard", orphan=orphan)


class Reports(Group):
    """Stored diagnostics, with no secrets in them."""

    def create(self) -> Diagnostics:
        return self._caller.fetch("diagnostics.create", Diagnostics.from_json)

    def list(self) -> builtins.list[Diagnostics]:
        return self._caller.fetch("diagnostics.list", Diagnostics.from_items)

    def get(self, report: str) -> Diagnostics:
        return self._caller.fetch("diagnostics.get", Diagnostics.from_json, report=report)


class Computer:
    """It outlives this process. The object that made it deletes it as a `with` block ends."""

    def __init__(self, caller: Caller, raw: dict[str, Any], *, made: bool = False) -> None:
        self.info = ComputerInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.on(computer=self.id)
        self.sessions = Sessions(self._caller)
        self.orphans = Orphans(self._caller)
        self.diagnostics = Reports(self._caller)
        self.skills = Skills(self._caller)
        self.passkeys = Passkeys(self._caller)
        self.ceremonies = Ceremonies(self._caller)
        self._made = made

    @staticmethod
    def create(
        image: str | None = None,
        *,
        client: "Client | None" = None,
        **options: Unpack[ComputerOptions],
    ) -> "Computer":
        """Returns once its browser runs. Without a client, the environment says where it is."""
        return or_default(client).computers.create(image, **options)

    @staticmethod
    def get(computer: str, *, client: "Client | None" = None) -> "Computer":
        """By its name or its id."""
        return or_default(client).computers.get(computer)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._made:
            with contextlib.suppress(ComputerNotFound):
                self.remove()

    def _change(self, operation: str, /, **options: Any) -> ComputerInfo:
        self.info = self._caller.fetch(operation, ComputerInfo.from_json, **options)
        return self.info

    def refresh(self) -> ComputerInfo:
        return self._change("computer.get")

    def update(
        self, *, if_version: int | None = None, **changes: Unpack[ComputerChanges]
    ) -> ComputerInfo:
        """A label of None is removed. location can change only while it is stopped."""
        return self._change("computer.update", if_version=if_version, **changes)

    def start(self, *, if_version: int | None = None) -> ComputerInfo:
        """Starts a runtime with the saved sign-ins, or resumes it."""
        return self._change("computer.start", if_version=if_version)

    def stop(self, *, if_version: int | None = None) -> ComputerInfo:
        """Saves the sign-ins and releases the runtime. After SaveFailed, nothing is discarded."""
        return self._change("computer.stop", if_version=if_version)

    def kill(self, *, if_version: int | None = None) -> ComputerInfo:
        """Releases the runtime without saving."""
        return self._change("computer.kill", if_version=if_version)

    def checkpoint(self, *, if_version: int | None = None) -> ComputerInfo:
        """Saves the sign-ins, and goes on."""
        return self._change("computer.checkpoint", if_version=if_version)

    def pause(self, *, if_version: int | None = None) -> ComputerInfo:
        """Freezes it. Everything is kept."""
        return self._change("computer.pause", if_version=if_version)

    def resume(self, *, if_version: int | None = None) -> ComputerInfo:
        return self._change("computer.resume", if_version=if_version)

    def remove(self, *, if_version: int | None = None) -> ComputerInfo:
        """Deletes it, with its sign-ins and its files."""
        return self._change("computer.remove", if_version=if_version)

    def release(self, *, if_version: int) -> ComputerInfo:
        """Gives up what a failed stop could not save."""
        return self._change("computer.release", if_version=if_version)

    def token(self, *, ttl: Duration | None = None) -> Pass:
        """Has a server mint a token that manages this computer alone."""
        return self._caller.fetch("computer.create_token", Pass.from_json, ttl=ttl)

    def handoffs(self, *, session: str | None = None, cursor: str | None = None) -> list[Handoff]:
        """The changes of control, oldest first."""
        return self._caller.fetch(
            "handoff.list", Handoff.from_items, session=session, cursor=cursor
        )

    def follow_handoffs(
        self, *, session: str | None = None, cursor: str | None = None
    ) -> Stream[Handoff]:
        """Every change after this returns, or after cursor."""
        changes = of_items(Handoff.from_json, announced=True)
        return self._caller.open("handoff.list", changes, session=session, cursor=cursor)


class Computers(Group):
    def create(self, image: str | None = None, **options: Unpack[ComputerOptions]) -> Computer:
        """With start=False it is only registered. The image is host by default."""
        raw = self._caller.do("computer.create", **spec_args(image, options))
        return Computer(self._caller, raw, made=True)

    def get(self, computer: str) -> Computer:
        return Computer(self._caller, self._caller.do("computer.get", computer=computer))

    def list(
        self, *, labels: Mapping[str, str] | None = None, owner: str | None = None
    ) -> builtins.list[Computer]:
        """Newest first."""
        page = self._caller.do("computer.list", labels=labels, owner=owner)
        return [Computer(self._caller, each) for each in page["items"]]

    def session(self, computer: str, name: str) -> Session:
        """A session without its computer, which is all that a session token reaches."""
        return Sessions(self._caller.on(computer=computer)).get(name)

    def desktop(self) -> Desktop:
        """What the client's key, which must be a desktop token, is for."""
        return self._caller.fetch("desktop.get", Desktop.from_json)

    def capabilities(self) -> Capabilities:
        return self._caller.fetch("computer.capabilities", Capabilities.from_json)

    def policy(self, owner: str | None = None) -> ComputerPolicy:
        return self._caller.fetch("policy.get", ComputerPolicy.from_json, owner=owner)

    def set_policy(
        self, owner: str | None = None, **bounds: Unpack[ComputerBounds]
    ) -> ComputerPolicy:
        """Without an owner, everybody's. What is left out is the default."""
        return self._caller.fetch("policy.set", ComputerPolicy.from_json, owner=owner, **bounds)


class Locations(Group):
    """The operator's egress proxies, by name."""

    def list(self) -> builtins.list[Location]:
        return self._caller.fetch("location.list", Location.from_items)

    def set(self, name: str, proxy: str, *, description: str | None = None) -> Location:
        return self._caller.fetch(
            "location.set", Location.from_json, name=name, proxy=proxy, description=description
        )

    def remove(self, name: str) -> Location:
        return self._caller.fetch("location.remove", Location.from_json, name=name)
