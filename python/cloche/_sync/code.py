# Generated from ../_aio/code.py by 'make format'. Do not edit.
"""Code that runs in an interpreter which keeps its state."""

import json
from collections.abc import Mapping

from cloche._connection import Piece, RawStream
from cloche._output import OutputDecoder
from cloche._sync.caller import Group
from cloche._sync.streams import Stream
from cloche.options import AnyPath
from cloche.records import CodeContext, CodeResult, Execution, Output


class CodeRun(Stream[Output | CodeResult]):
    """Iterating gives the output and the results as they come. Closing it interrupts the code."""

    def __init__(self, raw: RawStream) -> None:
        decode = OutputDecoder()

        def convert(piece: Piece) -> Output | CodeResult | None:
            return CodeResult.from_json(json.loads(piece.data)) if piece.is_item else decode(piece)

        super().__init__(raw, convert)

    def wait(self) -> Execution:
        """Passes over what has not been read. The Execution has no output and no results."""
        while self.next() is not None:
            pass
        return Execution.from_json(self._raw.end or {})


class CodeContexts(Group):
    """A sandbox's contexts. run_code() makes the one that it names, if need be."""

    def create(
        self,
        name: str | None = None,
        *,
        language: str | None = None,
        cwd: AnyPath | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> CodeContext:
        """Returns once its interpreter is ready."""
        return self._caller.fetch(
            "code.create",
            CodeContext.from_json,
            name=name,
            language=language,
            cwd=cwd,
            user=user,
            env=env,
        )

    def list(self) -> list[CodeContext]:
        """Oldest first."""
        return self._caller.fetch("code.list", CodeContext.from_items)

    def interrupt(self, name: str) -> CodeContext:
        """Interrupts its run, if it has one. Its state is kept."""
        return self._caller.fetch("code.interrupt", CodeContext.from_json, context=name)

    def restart(self, name: str) -> CodeContext:
        """Kills its interpreter, with all that it has started. The next run starts afresh."""
        return self._caller.fetch("code.restart", CodeContext.from_json, context=name)

    def remove(self, name: str) -> CodeContext:
        return self._caller.fetch("code.remove", CodeContext.from_json, context=name)
