"""Code that runs in an interpreter which keeps its state."""

import json
from collections.abc import Mapping

from cloche._aio.caller import AsyncGroup
from cloche._aio.streams import AsyncStream
from cloche._connection import Piece, RawStream
from cloche._output import OutputDecoder
from cloche.options import AnyPath
from cloche.records import CodeContext, CodeResult, Execution, Output


class AsyncCodeRun(AsyncStream[Output | CodeResult]):
    """Iterating gives the output and the results as they come. Closing it interrupts the code."""

    def __init__(self, raw: RawStream) -> None:
        decode = OutputDecoder()

        def convert(piece: Piece) -> Output | CodeResult | None:
            return CodeResult.from_json(json.loads(piece.data)) if piece.is_item else decode(piece)

        super().__init__(raw, convert)

    async def wait(self) -> Execution:
        """Passes over what has not been read. The Execution has no output and no results."""
        while await self.next() is not None:
            pass
        return Execution.from_json(self._raw.end or {})


class AsyncCodeContexts(AsyncGroup):
    """A sandbox's contexts. run_code() makes the one that it names, if need be."""

    async def create(
        self,
        name: str | None = None,
        *,
        language: str | None = None,
        cwd: AnyPath | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> CodeContext:
        """Returns once its interpreter is ready."""
        return await self._caller.fetch(
            "code.create",
            CodeContext.from_json,
            name=name,
            language=language,
            cwd=cwd,
            user=user,
            env=env,
        )

    async def list(self) -> list[CodeContext]:
        """Oldest first."""
        return await self._caller.fetch("code.list", CodeContext.from_items)

    async def interrupt(self, name: str) -> CodeContext:
        """Interrupts its run, if it has one. Its state is kept."""
        return await self._caller.fetch("code.interrupt", CodeContext.from_json, context=name)

    async def restart(self, name: str) -> CodeContext:
        """Kills its interpreter, with all that it has started. The next run starts afresh."""
        return await self._caller.fetch("code.restart", CodeContext.from_json, context=name)

    async def remove(self, name: str) -> CodeContext:
        return await self._caller.fetch("code.remove", CodeContext.from_json, context=name)
