"""The library's blocking calls, on which both the sync and the asyncio classes are built."""

import contextlib
import ctypes
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cloche import _library
from cloche._arguments import encode
from cloche._handles import Cancel, Handle
from cloche._library import c_string, invoke, library, make
from cloche._mock_callback import bridge
from cloche.errors import Cancelled, ClocheError, Timeout
from cloche.options import AnyPath, MockCallback


class Piece(NamedTuple):
    """Bytes, or an item as JSON."""

    is_item: bool
    data: bytes
    source: int
    offset: int


class RawStream:
    def __init__(self, pointer: ctypes.c_void_p, cancel: Cancel, needs: object) -> None:
        self.end: dict[str, Any] | None = None
        self._cancel: Cancel | None = cancel
        self._handle = Handle("stream", pointer, (cancel, needs))
        self._reading = threading.Lock()

    @contextlib.contextmanager
    def _use(self) -> Iterator[ctypes.c_void_p]:
        try:
            with self._handle.use() as stream:
                yield stream
        except ClocheError as error:
            if self._handle.closed:
                raise Cancelled("the stream is closed") from None
            if not isinstance(error, Timeout):
                self.close()
            raise

    def read(self, timeout_ms: int = 0) -> Piece | None:
        """None at the end, which also closes it."""
        with self._reading:
            if self.end is not None:
                return None
            with self._use() as stream:
                found = ctypes.POINTER(_library.Event)()
                invoke("cloche_stream_read", stream, timeout_ms, found)
                event = found.contents
                data = ctypes.string_at(event.data, event.size)
                if event.kind != _library.EVENT_END:
                    is_item = event.kind == _library.EVENT_ITEM
                    return Piece(is_item, data, event.source, event.offset)
            self.end = json.loads(data)
        self.close()
        return None

    def read_item(self) -> dict[str, Any]:
        """The first event of a command, a watch or a feed, which says that it has begun."""
        piece = self.read()
        item: dict[str, Any] = json.loads(piece.data) if piece else self.end or {}
        return item

    def write(self, data: bytes) -> None:
        with self._use() as stream:
            invoke("cloche_stream_write", stream, data, len(data))

    def finish(self) -> None:
        with self._use() as stream:
            invoke("cloche_stream_finish", stream)
        self.read()

    def close(self) -> None:
        cancel, self._cancel = self._cancel, None
        self._handle.close()
        if cancel:
            cancel.trigger()


class Connection:
    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        home: AnyPath | None,
        in_memory: bool,
        mock_callback: MockCallback | None,
    ) -> None:
        self._callback = bridge(mock_callback) if mock_callback else _library.Callback()
        options = _library.ClientOptions(
            home=c_string(home),
            flags=_library.CLIENT_IN_MEMORY if in_memory else 0,
            mock_callback=self._callback,
            url=c_string(url),
            api_key=c_string(api_key),
        )
        self.handle = Handle("client", make("cloche_client_open", options), self._callback)

    def call(
        self, operation: str, args: Mapping[str, Any], cancel: Cancel | None = None
    ) -> dict[str, Any]:
        with self.handle.use() as client:
            text = make(
                "cloche_call", client, c_string(operation), encode(args), cancel and cancel.pointer
            )
        try:
            result: dict[str, Any] = json.loads(ctypes.string_at(text))
        finally:
            library().cloche_free(text)
        return result

    def open(
        self, operation: str, args: Mapping[str, Any], cancel: Cancel, keeps: object = None
    ) -> RawStream:
        with self.handle.use() as client:
            pointer = make(
                "cloche_stream_open", client, c_string(operation), encode(args), cancel.pointer
            )
        return RawStream(pointer, cancel, (self._callback, keeps))

    def copy_tree(
        self,
        operation: str,
        access: Mapping[str, Any],
        paths: tuple[AnyPath, AnyPath],
        parents: bool,
        cancel: Cancel,
    ) -> None:
        """The library packs and unpacks trees, and knows not to trust what a sandbox sends."""
        function = {
            "file.write_tree": "cloche_files_upload",
            "file.read_tree": "cloche_files_download",
        }[operation]
        options = _library.FilesOptions(
            root=c_string(access.get("root")),
            user=c_string(access.get("user")),
            cancel=cancel.pointer,
        )
        flags = _library.FileOptions(flags=_library.FILE_PARENTS if parents else 0)
        with self.handle.use() as client, contextlib.ExitStack() as stack:
            sandbox = make("cloche_sandbox_open", client, c_string(access["sandbox"]))
            stack.callback(library().cloche_sandbox_free, sandbox)
            files = make("cloche_files_open", sandbox, options)
            stack.callback(library().cloche_files_free, files)
            invoke(function, files, *map(c_string, paths), flags)
