"""Finding libcloche, and declaring what is used of include/cloche."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from cloche.errors import InternalError, InvalidArgument, make_error
from cloche.options import AnyPath

CLIENT_IN_MEMORY = 1
FILE_PARENTS = 1
EVENT_DATA, EVENT_ITEM, EVENT_END = range(3)


class Error(ctypes.Structure):
    _fields_ = (
        ("code", c_int32),
        ("type", c_char * 32),
        ("field", c_char * 64),
        ("message", c_char * 924),
    )


Callback = ctypes.CFUNCTYPE(
    c_int, c_void_p, c_char_p, c_char_p, c_char_p, POINTER(c_void_p), POINTER(Error)
)


class Options(ctypes.Structure):
    """The library reads only as many members as size covers, so the last ones may be left out."""

    def __init__(self, **members: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **members)


class ClientOptions(Options):
    _fields_ = (
        ("size", c_size_t),
        ("home", c_char_p),
        ("flags", c_uint64),
        ("store", c_void_p),
        ("mock_callback", Callback),
        ("mock_context", c_void_p),
        ("url", c_char_p),
        ("api_key", c_char_p),
    )


class FilesOptions(Options):
    _fields_ = (("size", c_size_t), ("root", c_char_p), ("user", c_char_p), ("cancel", c_void_p))


class FileOptions(Options):
    _fields_ = (("size", c_size_t), ("flags", c_uint64))


class Event(ctypes.Structure):
    _fields_ = (
        ("kind", c_uint32),
        ("source", c_uint32),
        ("data", c_void_p),
        ("size", c_size_t),
        ("offset", c_uint64),
    )


_OUT = POINTER(c_void_p)
# Each of these takes an error last, and returns a negative errno if it fails.
_FALLIBLE: dict[str, list[Any]] = {
    "cloche_client_open": [POINTER(ClientOptions), _OUT],
    "cloche_cancel_new": [_OUT],
    "cloche_call": [c_void_p, c_char_p, c_char_p, c_void_p, _OUT],
    "cloche_stream_open": [c_void_p, c_char_p, c_char_p, c_void_p, _OUT],
    "cloche_stream_read": [c_void_p, c_uint64, POINTER(POINTER(Event))],
    "cloche_stream_write": [c_void_p, c_char_p, c_size_t],
    "cloche_stream_finish": [c_void_p],
    "cloche_sandbox_open": [c_void_p, c_char_p, _OUT],
    "cloche_files_open": [c_void_p, POINTER(FilesOptions), _OUT],
    "cloche_files_upload": [c_void_p, c_char_p, c_char_p, POINTER(FileOptions)],
    "cloche_files_download": [c_void_p, c_char_p, c_char_p, POINTER(FileOptions)],
}
_INFALLIBLE = [
    "cloche_free",
    "cloche_client_free",
    "cloche_cancel_trigger",
    "cloche_cancel_free",
    "cloche_stream_free",
    "cloche_sandbox_free",
    "cloche_files_free",
]


def bundled(name: str) -> str | None:
    """A file that CMake installed into this package. An editable install has two folders."""
    from cloche import __path__ as folders

    paths = (Path(folder, "_native", name) for folder in folders)
    return next((str(path) for path in paths if path.exists()), None)


@functools.cache
def library() -> ctypes.CDLL:
    path = os.environ.get("CLOCHE_LIBRARY") or bundled("lib/libcloche.so.0") or "libcloche.so.0"
    try:
        loaded = ctypes.CDLL(path)
    except OSError as error:
        raise InternalError(
            f"{error}; install the package with pip, or set CLOCHE_LIBRARY to libcloche's path"
        ) from None
    for name, arguments in _FALLIBLE.items():
        getattr(loaded, name).argtypes = [*arguments, POINTER(Error)]
    for name in _INFALLIBLE:
        getattr(loaded, name).argtypes = [c_void_p]
        getattr(loaded, name).restype = None
    return loaded


def invoke(function: str, *arguments: object) -> None:
    error = Error()
    if getattr(library(), function)(*arguments, error) < 0:
        texts = (each.decode(errors="replace") for each in (error.type, error.message, error.field))
        kind, message, field = texts
        raise make_error(kind, message, field, -error.code)


def make(function: str, *arguments: object) -> c_void_p:
    made = c_void_p()
    invoke(function, *arguments, made)
    return made


def c_string(text: AnyPath | None) -> bytes | None:
    encoded = None if text is None else os.fsencode(text)
    if encoded and b"\0" in encoded:
        raise InvalidArgument("a name, a path or a key cannot hold a NUL")
    return encoded
