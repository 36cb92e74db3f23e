# Generated from ../_aio/commands.py by 'make format'. Do not edit.
"""Commands that are running in a sandbox."""

import signal as signals

from cloche._connection import RawStream
from cloche._output import OutputDecoder, drain
from cloche._sync.caller import Caller
from cloche._sync.streams import Stream
from cloche._sync.waiting import Content, pieces, run
from cloche.options import Duration, Size
from cloche.records import Output, Result


class _Controls:
    def __init__(self, caller: Caller, sandbox: str, id: str, pid: int | None = None) -> None:
        self.id = id
        self.pid = pid
        """As the sandbox sees it, if it is known."""
        self._caller = caller.within(sandbox=sandbox, command=id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def signal(self, signal: int = signals.SIGTERM, *, process_only: bool = False) -> None:
        """Signals its process group. SIGKILL takes every descendant."""
        self._caller.do("command.signal", signal=signal, process_only=process_only)

    def interrupt(self) -> None:
        """Does as Ctrl-C does."""
        self._caller.do("command.interrupt")

    def resize(self, rows: int, columns: int) -> None:
        self._caller.do("command.resize", rows=rows, columns=columns)

    def write_stdin(self, data: Content) -> None:
        """Needs open_stdin. It waits until all is taken, so read meanwhile if it is much."""
        for piece in pieces(data):
            self._caller.do("command.write_stdin", data=piece)

    def close_stdin(self) -> None:
        self._caller.do("command.close_stdin")


class Process(_Controls, Stream[Output]):
    """A command with its output, which iterating gives."""

    def __init__(self, caller: Caller, raw: RawStream) -> None:
        first = raw.read_item()
        _Controls.__init__(self, caller, first["sandbox"], first["id"], first.get("pid"))
        Stream.__init__(self, raw, OutputDecoder())

    def wait(self) -> Result:
        """Reads to the end. The result has up to 1 MiB of each stream that had not been read."""
        return run(lambda: drain(self._raw), self._raw.close)


class Command(_Controls):
    """A command in the background, which outlives this object."""

    def wait(self, *, timeout: Duration | None = None, max_output: Size | None = None) -> Result:
        """Its result, with the output that is kept. A Timeout leaves it running."""
        return self._caller.fetch(
            "command.wait", Result.from_json, timeout=timeout, max_output=max_output
        )

    def attach(self, *, offset: int | None = None, max_output: Size | None = None) -> Process:
        """Its output, by default from the oldest that is kept. Closing that leaves it running."""
        return self._caller.open(
            "command.attach",
            lambda raw: Process(self._caller, raw),
            offset=offset,
            max_output=max_output,
        )
