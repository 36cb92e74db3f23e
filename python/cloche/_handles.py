"""Owning the library's pointers, so that each is freed once and never while it is in use."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from ctypes import c_void_p

from cloche._library import library, make
from cloche.errors import Cancelled, Unsupported


def _free(function: str, pointer: c_void_p, pid: int, _needs: object) -> None:
    if pid == os.getpid():
        getattr(library(), function)(pointer)


class Handle:
    """needs is kept alive until the pointer has been freed."""

    def __init__(self, kind: str, pointer: c_void_p, needs: object = None) -> None:
        self.closed = False
        self._kind = kind
        self._pointer = pointer
        self._pid = os.getpid()
        self._users = 0
        # A finalizer may use the handle in a thread that holds this.
        self._lock = threading.RLock()
        self._free = weakref.finalize(self, _free, f"cloche_{kind}_free", pointer, self._pid, needs)
        # At exit, daemon threads may still be in the library.
        self._free.atexit = False

    @contextlib.contextmanager
    def use(self) -> Iterator[c_void_p]:
        if self._pid != os.getpid():
            raise Unsupported(f"the {self._kind} is from before a fork; open a new client here")
        with self._lock:
            if self.closed:
                raise Cancelled(f"the {self._kind} is closed")
            self._users += 1
        try:
            yield self._pointer
        finally:
            with self._lock:
                self._users -= 1
                last = self.closed and not self._users
            if last:
                self._free()

    def close(self) -> None:
        """If it is in use, its last user frees it."""
        if self._pid != os.getpid():
            return
        with self._lock:
            self.closed = True
            unused = not self._users
        if unused:
            self._free()


class Cancel:
    """Ends the calls that were given it. It is freed once none of them refers to it."""

    def __init__(self) -> None:
        self.pointer = make("cloche_cancel_new")
        self._pid = os.getpid()
        self._handle = Handle("cancel", self.pointer)

    def trigger(self) -> None:
        # A child shares the descriptor, and would end its parent's call.
        if self._pid == os.getpid():
            library().cloche_cancel_trigger(self.pointer)
