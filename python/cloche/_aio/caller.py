"""Doing operations in a way that can be interrupted."""

from collections.abc import Callable
from typing import Any, TypeVar

from cloche._aio.waiting import run
from cloche._arguments import translate
from cloche._connection import Connection, RawStream
from cloche._handles import Cancel
from cloche._lifetimes import Claims

T = TypeVar("T")


class AsyncCaller:
    """A connection, and the arguments that go with each call, such as the sandbox.

    make runs in the call's own thread. What it makes then exists even if the caller is interrupted
    just as the call succeeds, and its finalizer clears up."""

    def __init__(self, connection: Connection, claims: Claims, **bound: Any) -> None:
        self.connection = connection
        self.claims = claims
        self.bound = bound
        self.parent: AsyncCaller | None = None

    def on(self, **bound: Any) -> "AsyncCaller":
        return AsyncCaller(self.connection, self.claims, **bound)

    def within(self, **bound: Any) -> "AsyncCaller":
        """One that keeps this alive, and with it any sandbox that ends when this is forgotten."""
        child = self.on(**self.bound | bound)
        child.parent = self
        return child

    async def perform(self, work: Callable[[Cancel], T]) -> T:
        cancel = Cancel()
        return await run(lambda: work(cancel), cancel.trigger)

    async def fetch(
        self, operation: str, make: Callable[[dict[str, Any]], T], /, **options: Any
    ) -> T:
        args = translate(options | self.bound)
        return await self.perform(lambda stop: make(self.connection.call(operation, args, stop)))

    async def do(self, operation: str, /, **options: Any) -> dict[str, Any]:
        return await self.fetch(operation, lambda result: result, **options)

    async def open(self, operation: str, make: Callable[[RawStream], T], /, **options: Any) -> T:
        args = translate(options | self.bound)
        opened: list[RawStream] = []

        def work(stop: Cancel) -> T:
            opened.append(self.connection.open(operation, args, stop, keeps=self))
            return make(opened[0])

        try:
            return await self.perform(work)
        except BaseException:
            # The traceback would keep it, and so its command, for as long as it is handled.
            for raw in opened:
                raw.close()
            raise


class AsyncGroup:
    """The operations on one kind of thing."""

    def __init__(self, caller: AsyncCaller) -> None:
        self._caller = caller
