"""Operations that stream, as iterators."""

import json
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from cloche._aio.waiting import run
from cloche._arguments import milliseconds
from cloche._connection import Piece, RawStream
from cloche.options import Duration

T = TypeVar("T")


class AsyncStream(Generic[T]):
    """Closing it, forgetting it or interrupting a read abandons its operation."""

    def __init__(self, raw: RawStream, convert: Callable[[Piece], T | None]) -> None:
        self._raw = raw
        self._convert = convert

    def _read(self, timeout_ms: int) -> T | None:
        while piece := self._raw.read(timeout_ms):
            if (item := self._convert(piece)) is not None:
                return item
        return None

    async def next(self, timeout: Duration | None = None) -> T | None:
        """The next item, or None at the end. It can be read again after Timeout."""
        timeout_ms = 0 if timeout is None else max(milliseconds("timeout", timeout), 1)
        return await run(lambda: self._read(timeout_ms), self._raw.close)

    async def close(self) -> None:
        """A read that is waiting elsewhere raises Cancelled."""
        await run(self._raw.close, lambda: None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        item = await self.next()
        if item is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


def of_items(
    convert: Callable[[dict[str, Any]], T], *, announced: bool = False
) -> Callable[[RawStream], AsyncStream[T]]:
    """With announced, it waits for a first item, which says only that nothing will be missed."""

    def make(raw: RawStream) -> AsyncStream[T]:
        if announced:
            raw.read_item()
        return AsyncStream(
            raw, lambda each: convert(json.loads(each.data)) if each.is_item else None
        )

    return make
