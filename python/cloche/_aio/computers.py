"""Computers: lasting identities with a browser and shells."""

import builtins
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

from cloche._aio.agent import AsyncSkills
from cloche._aio.caller import AsyncCaller, AsyncGroup
from cloche._aio.passkeys import AsyncCeremonies, AsyncPasskeys
from cloche._aio.sandbox import or_default
from cloche._aio.sessions import AsyncSession, AsyncSessions
from cloche._aio.streams import AsyncStream, of_items
from cloche._aio.waiting import opening
from cloche._arguments import spec_args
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
    from cloche._aio.client import AsyncClient


class AsyncOrphans(AsyncGroup):
    """The tabs and downloads that no session has."""

    async def list(self) -> builtins.list[Orphan]:
        return await self._caller.fetch("orphan.list", Orphan.from_items)

    async def claim(self, orphan: str, session: str) -> None:
        await self._caller.do("orphan.claim", orphan=orphan, session=session)

    async def discard(self, orphan: str) -> None:
        await self._caller.do("orphan.discard", orphan=orphan)


class AsyncReports(AsyncGroup):
    """Stored diagnostics, with no secrets in them."""

    async def create(self) -> Diagnostics:
        return await self._caller.fetch("diagnostics.create", Diagnostics.from_json)

    async def list(self) -> builtins.list[Diagnostics]:
        return await self._caller.fetch("diagnostics.list", Diagnostics.from_items)

    async def get(self, report: str) -> Diagnostics:
        return await self._caller.fetch("diagnostics.get", Diagnostics.from_json, report=report)


class AsyncComputer:
    """It outlives this process. The object that made it deletes it as a `with` block ends."""

    def __init__(self, caller: AsyncCaller, raw: dict[str, Any], *, made: bool = False) -> None:
        self.info = ComputerInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.on(computer=self.id)
        self.sessions = AsyncSessions(self._caller)
        self.orphans = AsyncOrphans(self._caller)
        self.diagnostics = AsyncReports(self._caller)
        self.skills = AsyncSkills(self._caller)
        self.passkeys = AsyncPasskeys(self._caller)
        self.ceremonies = AsyncCeremonies(self._caller)
        self._made = made

    @staticmethod
    @opening
    async def create(
        image: str | None = None,
        *,
        client: "AsyncClient | None" = None,
        **options: Unpack[ComputerOptions],
    ) -> "AsyncComputer":
        """Returns once its browser runs. Without a client, the environment says where it is."""
        return await or_default(client).computers.create(image, **options)

    @staticmethod
    @opening
    async def get(computer: str, *, client: "AsyncClient | None" = None) -> "AsyncComputer":
        """By its name or its id."""
        return await or_default(client).computers.get(computer)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._made:
            with contextlib.suppress(ComputerNotFound):
                await self.remove()

    async def _change(self, operation: str, /, **options: Any) -> ComputerInfo:
        self.info = await self._caller.fetch(operation, ComputerInfo.from_json, **options)
        return self.info

    async def refresh(self) -> ComputerInfo:
        return await self._change("computer.get")

    async def update(
        self, *, if_version: int | None = None, **changes: Unpack[ComputerChanges]
    ) -> ComputerInfo:
        """A label of None is removed. location can change only while it is stopped."""
        return await self._change("computer.update", if_version=if_version, **changes)

    async def start(self, *, if_version: int | None = None) -> ComputerInfo:
        """Starts a runtime with the saved sign-ins, or resumes it."""
        return await self._change("computer.start", if_version=if_version)

    async def stop(self, *, if_version: int | None = None) -> ComputerInfo:
        """Saves the sign-ins and releases the runtime. After SaveFailed, nothing is discarded."""
        return await self._change("computer.stop", if_version=if_version)

    async def kill(self, *, if_version: int | None = None) -> ComputerInfo:
        """Releases the runtime without saving."""
        return await self._change("computer.kill", if_version=if_version)

    async def checkpoint(self, *, if_version: int | None = None) -> ComputerInfo:
        """Saves the sign-ins, and goes on."""
        return await self._change("computer.checkpoint", if_version=if_version)

    async def pause(self, *, if_version: int | None = None) -> ComputerInfo:
        """Freezes it. Everything is kept."""
        return await self._change("computer.pause", if_version=if_version)

    async def resume(self, *, if_version: int | None = None) -> ComputerInfo:
        return await self._change("computer.resume", if_version=if_version)

    async def remove(self, *, if_version: int | None = None) -> ComputerInfo:
        """Deletes it, with its sign-ins and its files."""
        return await self._change("computer.remove", if_version=if_version)

    async def release(self, *, if_version: int) -> ComputerInfo:
        """Gives up what a failed stop could not save."""
        return await self._change("computer.release", if_version=if_version)

    async def token(self, *, ttl: Duration | None = None) -> Pass:
        """Has a server mint a token that manages this computer alone."""
        return await self._caller.fetch("computer.create_token", Pass.from_json, ttl=ttl)

    async def handoffs(
        self, *, session: str | None = None, cursor: str | None = None
    ) -> list[Handoff]:
        """The changes of control, oldest first."""
        return await self._caller.fetch(
            "handoff.list", Handoff.from_items, session=session, cursor=cursor
        )

    @opening
    async def follow_handoffs(
        self, *, session: str | None = None, cursor: str | None = None
    ) -> AsyncStream[Handoff]:
        """Every change after this returns, or after cursor."""
        changes = of_items(Handoff.from_json, announced=True)
        return await self._caller.open("handoff.list", changes, session=session, cursor=cursor)


class AsyncComputers(AsyncGroup):
    @opening
    async def create(
        self, image: str | None = None, **options: Unpack[ComputerOptions]
    ) -> AsyncComputer:
        """With start=False it is only registered. The image is host by default."""
        raw = await self._caller.do("computer.create", **spec_args(image, options))
        return AsyncComputer(self._caller, raw, made=True)

    @opening
    async def get(self, computer: str) -> AsyncComputer:
        return AsyncComputer(self._caller, await self._caller.do("computer.get", computer=computer))

    async def list(
        self, *, labels: Mapping[str, str] | None = None, owner: str | None = None
    ) -> builtins.list[AsyncComputer]:
        """Newest first."""
        page = await self._caller.do("computer.list", labels=labels, owner=owner)
        return [AsyncComputer(self._caller, each) for each in page["items"]]

    async def session(self, computer: str, name: str) -> AsyncSession:
        """A session without its computer, which is all that a session token reaches."""
        return await AsyncSessions(self._caller.on(computer=computer)).get(name)

    async def desktop(self) -> Desktop:
        """What the client's key, which must be a desktop token, is for."""
        return await self._caller.fetch("desktop.get", Desktop.from_json)

    async def capabilities(self) -> Capabilities:
        return await self._caller.fetch("computer.capabilities", Capabilities.from_json)

    async def policy(self, owner: str | None = None) -> ComputerPolicy:
        return await self._caller.fetch("policy.get", ComputerPolicy.from_json, owner=owner)

    async def set_policy(
        self, owner: str | None = None, **bounds: Unpack[ComputerBounds]
    ) -> ComputerPolicy:
        """Without an owner, everybody's. What is left out is the default."""
        return await self._caller.fetch(
            "policy.set", ComputerPolicy.from_json, owner=owner, **bounds
        )


class AsyncLocations(AsyncGroup):
    """The operator's egress proxies, by name."""

    async def list(self) -> builtins.list[Location]:
        return await self._caller.fetch("location.list", Location.from_items)

    async def set(self, name: str, proxy: str, *, description: str | None = None) -> Location:
        return await self._caller.fetch(
            "location.set", Location.from_json, name=name, proxy=proxy, description=description
        )

    async def remove(self, name: str) -> Location:
        return await self._caller.fetch("location.remove", Location.from_json, name=name)
