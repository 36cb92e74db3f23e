"""Commands that are running in a sandbox."""

import signal as signals

from cloche._aio.caller import AsyncCaller
from cloche._aio.streams import AsyncStream
from cloche._aio.waiting import Content, opening, pieces, run
from cloche._connection import RawStream
from cloche._output import OutputDecoder, drain
from cloche.options import Duration, Size
from cloche.records import Output, Result


class _AsyncControls:
    def __init__(self, caller: AsyncCaller, sandbox: str, id: str, pid: int | None = None) -> None:
        self.id = id
        self.pid = pid
        """As the sandbox sees it, if it is known."""
        self._caller = caller.within(sandbox=sandbox, command=id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def signal(self, signal: int = signals.SIGTERM, *, process_only: bool = False) -> None:
        """Signals its process group. SIGKILL takes every descendant."""
        await self._caller.do("command.signal", signal=signal, process_only=process_only)

    async def interrupt(self) -> None:
        """Does as Ctrl-C does."""
        await self._caller.do("command.interrupt")

    async def resize(self, rows: int, columns: int) -> None:
        await self._caller.do("command.resize", rows=rows, columns=columns)

    async def write_stdin(self, data: Content) -> None:
        """Needs open_stdin. It waits until all is taken, so read meanwhile if it is much."""
        async for piece in pieces(data):
            await self._caller.do("command.write_stdin", data=piece)

    async def close_stdin(self) -> None:
        await self._caller.do("command.close_stdin")


class AsyncProcess(_AsyncControls, AsyncStream[Output]):
    """A command with its output, which iterating gives."""

    def __init__(self, caller: AsyncCaller, raw: RawStream) -> None:
        first = raw.read_item()
        _AsyncControls.__init__(self, caller, first["sandbox"], first["id"], first.get("pid"))
        AsyncStream.__init__(self, raw, OutputDecoder())

    async def wait(self) -> Result:
        """Reads to the end. The result has up to 1 MiB of each stream that had not been read."""
        return await run(lambda: drain(self._raw), self._raw.close)


class AsyncCommand(_AsyncControls):
    """A command in the background, which outlives this object."""

    async def wait(
        self, *, timeout: Duration | None = None, max_output: Size | None = None
    ) -> Result:
        """Its result, with the output that is kept. A Timeout leaves it running."""
        return await self._caller.fetch(
            "command.wait", Result.from_json, timeout=timeout, max_output=max_output
        )

    @opening
    async def attach(
        self, *, offset: int | None = None, max_output: Size | None = None
    ) -> AsyncProcess:
        """Its output, by default from the oldest that is kept. Closing that leaves it running."""
        return await self._caller.open(
            "command.attach",
            lambda raw: AsyncProcess(self._caller, raw),
            offset=offset,
            max_output=max_output,
        )
