"""Letting the library call a Python function for a mock's commands."""

import ctypes
import errno
import json
from typing import Any

from cloche._arguments import encode
from cloche._library import Callback
from cloche.errors import ClocheError
from cloche.options import MockCallback


def bridge(callback: MockCallback) -> Any:
    # The library frees the answer, so it must come from malloc().
    strdup = ctypes.CDLL(None).strdup
    strdup.argtypes, strdup.restype = [ctypes.c_char_p], ctypes.c_void_p

    def answer(
        _context: int, sandbox: bytes, _operation: bytes, args: bytes, result: Any, error: Any
    ) -> int:
        try:
            result[0] = strdup(encode(callback(sandbox.decode(), json.loads(args)) or {}))
        except BaseException as failure:  # ctypes would drop it, and the command would succeed
            ours = isinstance(failure, ClocheError)
            kind = failure.type if isinstance(failure, ClocheError) else "internal"
            message = str(failure) if ours else f"the mock's callback raised {failure!r}"
            error.contents.type = kind.encode()[:31]
            error.contents.message = message.encode(errors="replace")[:900]
            return -errno.EIO
        return 0

    return Callback(answer)
