"""A computer's passkeys, and what sites ask of them."""

import builtins
from typing import Literal

from cloche._aio.caller import AsyncGroup
from cloche.options import CeremonyState, Duration
from cloche.records import Ceremony, Intent, Passkey


class AsyncPasskeys(AsyncGroup):
    """Nothing gives their private keys."""

    async def list(self) -> builtins.list[Passkey]:
        return await self._caller.fetch("passkey.list", Passkey.from_items)

    async def remove(self, passkey: str) -> Passkey:
        """For good. The site is not told."""
        return await self._caller.fetch("passkey.remove", Passkey.from_json, passkey=passkey)


class AsyncCeremonies(AsyncGroup):
    """Those of all its tabs."""

    async def list(
        self,
        *,
        state: CeremonyState | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> builtins.list[Ceremony]:
        """Oldest first. With wait, not before one is pending; at timeout it raises Timeout."""
        return await self._caller.fetch(
            "ceremony.list", Ceremony.from_items, state=state, wait=wait, timeout=timeout
        )

    async def approve(self, ceremony: str, *, passkey: str | None = None) -> Ceremony:
        """passkey is needed if the ceremony has several choices."""
        return await self._caller.fetch(
            "ceremony.approve", Ceremony.from_json, ceremony=ceremony, passkey=passkey
        )

    async def decline(self, ceremony: str) -> Ceremony:
        return await self._caller.fetch("ceremony.decline", Ceremony.from_json, ceremony=ceremony)


class AsyncSessionCeremonies(AsyncGroup):
    """Those of one session's tabs."""

    async def list(
        self,
        *,
        state: CeremonyState | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> builtins.list[Ceremony]:
        return await self._caller.fetch(
            "session.ceremony.list", Ceremony.from_items, state=state, wait=wait, timeout=timeout
        )

    async def approve(self, ceremony: str, *, passkey: str | None = None) -> Ceremony:
        """A session's token can only if the session was created with approves_passkeys."""
        return await self._caller.fetch(
            "session.ceremony.approve", Ceremony.from_json, ceremony=ceremony, passkey=passkey
        )

    async def decline(self, ceremony: str) -> Ceremony:
        return await self._caller.fetch(
            "session.ceremony.decline", Ceremony.from_json, ceremony=ceremony
        )

    async def declare(
        self,
        reason: str,
        *,
        kind: Literal["enrolment", "sign_in"] | None = None,
        origin: str | None = None,
        ttl: Duration | None = None,
    ) -> Intent:
        """Says what the next ceremony is for. It grants nothing."""
        return await self._caller.fetch(
            "session.ceremony.declare",
            Intent.from_json,
            reason=reason,
            kind=kind,
            origin=origin,
            ttl=ttl,
        )
