"""Leases, tokens, keys, quotas and nodes. The first two need a server."""

import builtins
from typing import Any, Self

from cloche._aio.caller import AsyncCaller, AsyncGroup
from cloche._aio.waiting import opening
from cloche._lifetimes import Renewer
from cloche.errors import LeaseNotFound
from cloche.options import Duration, Size
from cloche.records import Key, LeaseInfo, Node, Quota, Token


class AsyncLease:
    """When it lapses or is removed, so are the sandboxes that were made with lease=its id.

    A `with` block renews it, and then removes it. If it lapsed, that raises LeaseNotFound."""

    def __init__(self, caller: AsyncCaller, raw: dict[str, Any]) -> None:
        self.info = LeaseInfo.from_json(raw)
        self.id = self.info.id
        self._caller = caller.on(lease=self.id)
        self._renewer: Renewer | None = None
        self._removed = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def renew(self, ttl: Duration | None = None) -> LeaseInfo:
        self.info = await self._caller.fetch("lease.renew", LeaseInfo.from_json, ttl=ttl)
        if self._renewer:
            self._renewer.wake()
        return self.info

    async def remove(self) -> None:
        await self._caller.do("lease.remove")
        self._removed = True

    async def __aenter__(self) -> Self:
        self._renewer = self._renewer or Renewer(self._caller.connection, self.id, self.info.ttl)
        return self

    async def __aexit__(self, kind: object, *error: object) -> None:
        if self._renewer:
            self._renewer.stop()
            self._renewer = None
        try:
            await self.remove()
        except LeaseNotFound:
            if not kind and not self._removed:
                raise


class AsyncLeases(AsyncGroup):
    @opening
    async def create(self, ttl: Duration) -> AsyncLease:
        """It lasts for ttl after each renewal."""
        return AsyncLease(self._caller, await self._caller.do("lease.create", ttl=ttl))

    @opening
    async def get(self, lease: str) -> AsyncLease:
        return AsyncLease(self._caller, await self._caller.do("lease.get", lease=lease))

    async def list(self) -> builtins.list[AsyncLease]:
        page = await self._caller.do("lease.list")
        return [AsyncLease(self._caller, each) for each in page["items"]]


class AsyncTokens(AsyncGroup):
    async def create(
        self,
        *,
        sandbox: str | None = None,
        volume: str | None = None,
        ttl: Duration | None = None,
        lasting: bool = False,
        only_ports: bool = False,
        manage: bool = False,
    ) -> Token:
        """A short-lived key, for all that is the owner's, for one sandbox or for one volume."""
        return await self._caller.fetch(
            "token.create",
            Token.from_json,
            sandbox=sandbox,
            volume=volume,
            ttl=ttl,
            lasting=lasting,
            only_ports=only_ports,
            manage=manage,
        )


class AsyncKeys(AsyncGroup):
    async def create(self, *, owner: str | None = None, name: str | None = None) -> Key:
        """The key itself is given only this once. Without an owner, it is the operator's."""
        return await self._caller.fetch("key.create", Key.from_json, owner=owner, name=name)

    async def list(self) -> builtins.list[Key]:
        return await self._caller.fetch("key.list", Key.from_items)

    async def remove(self, id: str) -> Key:
        """Revokes it, with its tokens and URLs."""
        return await self._caller.fetch("key.remove", Key.from_json, id=id)


class AsyncQuotas(AsyncGroup):
    async def get(self, owner: str | None = None) -> Quota:
        """What an owner, by default the caller, may have, and has."""
        return await self._caller.fetch("quota.get", Quota.from_json, owner=owner)

    async def set(
        self, owner: str, *, max_sandboxes: int | None = None, max_memory: Size | None = None
    ) -> Quota:
        """What is left out is the server's default, and 0 is no limit."""
        return await self._caller.fetch(
            "quota.set",
            Quota.from_json,
            owner=owner,
            max_sandboxes=max_sandboxes,
            max_memory=max_memory,
        )


class AsyncNodes(AsyncGroup):
    """The nodes of a fleet. They are the operator's business."""

    async def list(self) -> builtins.list[Node]:
        return await self._caller.fetch("node.list", Node.from_items)

    async def drain(self, node: str) -> Node:
        """Places nothing more on it, and moves its stopped sandboxes off."""
        return await self._caller.fetch("node.drain", Node.from_json, node=node)

    async def resume(self, node: str) -> Node:
        """Ends its drain."""
        return await self._caller.fetch("node.resume", Node.from_json, node=node)

    async def remove(self, node: str) -> Node:
        """Gives it up for good, with all that is on it."""
        return await self._caller.fetch("node.remove", Node.from_json, node=node)
