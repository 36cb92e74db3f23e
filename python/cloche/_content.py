"""Cutting what is to be written into pieces, so that it is never copied whole."""

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeAlias, runtime_checkable

PIECE_BYTES = 1 << 20


@runtime_checkable
class Readable(Protocol):
    def read(self, size: int, /) -> bytes | str: ...


Data: TypeAlias = str | bytes | bytearray | memoryview
Content: TypeAlias = Data | Readable | Iterable[Data]


def pieces(content: Content) -> Iterator[bytes]:
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    if isinstance(content, bytes | bytearray | memoryview):
        view = memoryview(content).cast("B")
        for start in range(0, len(view), PIECE_BYTES):
            yield bytes(view[start : start + PIECE_BYTES])
    # A file is iterable too, but by lines, which may be of any length.
    elif isinstance(content, Readable):
        while data := content.read(PIECE_BYTES):
            yield from pieces(data)
    else:
        for part in content:
            yield from pieces(part)
