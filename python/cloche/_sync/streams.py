# Generated from ../_aio/streams.py by 'make format'. Do not edit.
"""Operations that stream, as iterators."""

import json
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from cloche._arguments import milliseconds
from cloche._connection import Piece, RawStream
from cloche._sync.waiting import run
from cloche.options import Duration

T = TypeVar("T")


class Stream(Generic[T]):
    """Closing it, forgetting it or interrupting a read abandons its operation."""

    def __init__(self, raw: RawStream, convert: Callable[[Piece], T | None]) -> None:
        self._raw = raw
        self._convert = convert

    def _read(self, timeout_ms: int) -> T | None:
        while piece := self._raw.read(timeout_ms):
            if (item := self._convert(piece)) is not None:
                return item
        return None

    def next(self, timeout: Duration | None = None) -> T | None:
        """The next item, or None at the end. It can be read again after Timeout."""
        timeout_ms = 0 if timeout is None else max(milliseconds("timeout", timeout), 1)
        return run(lambda: self._read(timeout_ms), self._raw.close)

    def close(self) -> None:
        """A read that is waiting elsewhere raises Cancelled."""
        run(self._raw.close, lambda: None)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        item = self.next()
        if item is None:
            raise StopIteration
        return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def of_items(
    convert: Callable[[dict[str, Any]], T], *, announced: bool = False
) -> Callable[[RawStream], Stream[T]]:
    """With announced, it waits for a first item, which says only that nothing will be missed."""

    def make(raw: RawStream) -> Stream[T]:
        if announced:
            raw.read_item()
        return Stream(raw, lambda each: convert(json.loads(each.data)) if each.is_item else None)

    return make
