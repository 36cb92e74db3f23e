# Generated from ../_aio/caller.py by 'make format'. Do not edit.
"""Doing operations in a way that can be interrupted."""

from collections.abc import Callable
from typing import Any, TypeVar

from cloche._arguments import translate
from cloche._connection import Connection, RawStream
from cloche._handles import Cancel
from cloche._lifetimes import Claims
from cloche._sync.waiting import run

T = TypeVar("T")


class Caller:
    """A connection, and the arguments that go with each call, such as the sandbox.

    make runs in the call's own thread. What it makes then exists even if the caller is interrupted
    just as the call succeeds, and its finalizer clears up."""

    def __init__(self, connection: Connection, claims: Claims, **bound: Any) -> None:
        self.connection = connection
        self.claims = claims
        self.bound = bound
        self.parent: Caller | None = None

    def on(self, **bound: Any) -> "Caller":
        return Caller(self.connection, self.claims, **bound)

    def within(self, **bound: Any) -> "Caller":
        """One that keeps this alive, and with it any sandbox that ends when this is forgotten."""
        child = self.on(**self.bound | bound)
        child.parent = self
        return child

    def perform(self, work: Callable[[Cancel], T]) -> T:
        cancel = Cancel()
        return run(lambda: work(cancel), cancel.trigger)

    def fetch(self, operation: str, make: Callable[[dict[str, Any]], T], /, **options: Any) -> T:
        args = translate(options | self.bound)
        return self.perform(lambda stop: make(self.connection.call(operation, args, stop)))

    def do(self, operation: str, /, **options: Any) -> dict[str, Any]:
        return self.fetch(operation, lambda result: result, **options)

    def open(self, operation: str, make: Callable[[RawStream], T], /, **options: Any) -> T:
        args = translate(options | self.bound)
        opened: list[RawStream] = []

        def work(stop: Cancel) -> T:
            opened.append(self.connection.open(operation, args, stop, keeps=self))
            return make(opened[0])

        try:
            return self.perform(work)
        except BaseException:
            # The traceback would keep it, and so its command, for as long as it is handled.
            for raw in opened:
                raw.close()
            raise


class Group:
    """The operations on one kind of thing."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
