# Generated from ../_aio/passkeys.py by 'make format'. Do not edit.
"""A computer's passkeys, and what sites ask of them."""

import builtins
from typing import Literal

from cloche._sync.caller import Group
from cloche.options import CeremonyState, Duration
from cloche.records import Ceremony, Intent, Passkey


class Passkeys(Group):
    """Nothing gives their private keys."""

    def list(self) -> builtins.list[Passkey]:
        return self._caller.fetch("passkey.list", Passkey.from_items)

    def remove(self, passkey: str) -> Passkey:
        """For good. The site is not told."""
        return self._caller.fetch("passkey.remove", Passkey.from_json, passkey=passkey)


class Ceremonies(Group):
    """Those of all its tabs."""

    def list(
        self,
        *,
        state: CeremonyState | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> builtins.list[Ceremony]:
        """Oldest first. With wait, not before one is pending; at timeout it raises Timeout."""
        return self._caller.fetch(
            "ceremony.list", Ceremony.from_items, state=state, wait=wait, timeout=timeout
        )

    def approve(self, ceremony: str, *, passkey: str | None = None) -> Ceremony:
        """passkey is needed if the ceremony has several choices."""
        return self._caller.fetch(
            "ceremony.approve", Ceremony.from_json, ceremony=ceremony, passkey=passkey
        )

    def decline(self, ceremony: str) -> Ceremony:
        return self._caller.fetch("ceremony.decline", Ceremony.from_json, ceremony=ceremony)


class SessionCeremonies(Group):
    """Those of one session's tabs."""

    def list(
        self,
        *,
        state: CeremonyState | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> builtins.list[Ceremony]:
        return self._caller.fetch(
            "session.ceremony.list", Ceremony.from_items, state=state, wait=wait, timeout=timeout
        )

    def approve(self, ceremony: str, *, passkey: str | None = None) -> Ceremony:
        """A session's token can only if the session was created with approves_passkeys."""
        return self._caller.fetch(
            "session.ceremony.approve", Ceremony.from_json, ceremony=ceremony, passkey=passkey
        )

    def decline(self, ceremony: str) -> Ceremony:
        return self._caller.fetch("session.ceremony.decline", Ceremony.from_json, ceremony=ceremony)

    def declare(
        self,
        reason: str,
        *,
        kind: Literal["enrolment", "sign_in"] | None = None,
        origin: str | None = None,
        ttl: Duration | None = None,
    ) -> Intent:
        """Says what the next ceremony is for. It grants nothing."""
        return self._caller.fetch(
            "session.ceremony.declare",
            Intent.from_json,
            reason=reason,
            kind=kind,
            origin=origin,
            ttl=ttl,
        )
