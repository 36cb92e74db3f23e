"""Making a command's stream into pieces of output, and into a result."""

import base64
import codecs
from typing import Any, Literal

from cloche._connection import Piece, RawStream
from cloche.records import Output, Result

_SOURCES: list[Literal["stdout", "stderr", "output", "system"]]
_SOURCES = ["stdout", "stderr", "output", "system"]
_KEPT_BYTES = 1 << 20


class OutputDecoder:
    def __init__(self) -> None:
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in _SOURCES]

    def __call__(self, piece: Piece) -> Output | None:
        if piece.is_item:
            return None
        text = self._decoders[piece.source].decode(piece.data)
        return Output(
            source=_SOURCES[piece.source], data=piece.data, text=text, offset=piece.offset
        )


def drain(stream: RawStream) -> Result:
    """The result has the start of the output that had not been read."""
    kept = {"stdout": bytearray(), "stderr": bytearray()}
    dropped = 0
    while piece := stream.read():
        source = _SOURCES[piece.source]
        if not piece.is_item and source != "system":
            data = kept.get(source, kept["stdout"])
            fits = piece.data[: _KEPT_BYTES - len(data)]
            data += fits
            dropped += len(piece.data) - len(fits)
    result: dict[str, Any] = dict(stream.end or {})
    result["dropped_bytes"] = result.get("dropped_bytes", 0) + dropped
    for name, data in kept.items():
        result[name] = data.decode(errors="replace")
        if result[name].encode() != data:
            result[f"{name}_base64"] = base64.b64encode(data).decode()
    return Result.from_json(result)
