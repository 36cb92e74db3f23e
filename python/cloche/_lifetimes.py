"""Ending the sandboxes that a program forgets, and keeping its leases alive."""

import contextlib
import os
import threading
import weakref

from cloche._connection import Connection
from cloche._handles import Cancel
from cloche.errors import ClocheError, LeaseNotFound


class Claims:
    """The sandboxes of one client that end with their objects, with it, or with the program."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pid = os.getpid()
        self._finalizers: dict[str, weakref.finalize[[str], object]] = {}

    def add(self, sandbox: str, holder: object) -> None:
        self._finalizers[sandbox] = weakref.finalize(holder, self._end, sandbox)

    def drop(self, sandbox: str) -> None:
        if finalizer := self._finalizers.pop(sandbox, None):
            finalizer.detach()

    def end_all(self) -> None:
        for finalizer in self._finalizers.copy().values():
            finalizer()

    def _end(self, sandbox: str) -> None:
        self._finalizers.pop(sandbox, None)
        if self._pid != os.getpid():
            return
        # There is nobody to tell, and it dies with this process anyway.
        with contextlib.suppress(ClocheError):
            args = {"sandbox": sandbox}
            now = self._connection.call("sandbox.get", args)
            if now.get("detached"):
                return
            # Without a name, nobody would come back for its disk.
            if now.get("name"):
                self._connection.call("sandbox.kill", args)
            else:
                self._connection.call("sandbox.remove", args | {"force": True})


class Renewer:
    """A thread even under asyncio, so that a busy event loop does not lose a lease."""

    def __init__(self, connection: Connection, lease: str, ttl: float) -> None:
        self._connection = connection
        self._lease = lease
        self._ttl = ttl
        self._stopped = False
        self._wake = threading.Event()
        self._cancel = Cancel()
        threading.Thread(target=self._renew, name="cloche-lease", daemon=True).start()

    def _renew(self) -> None:
        while not self._stopped and not self._connection.handle.closed:
            self._wake.clear()
            pause = self._ttl / 10
            try:
                lease = self._connection.call("lease.renew", {"lease": self._lease}, self._cancel)
                self._ttl = lease["ttl_ms"] / 1000
                pause = self._ttl / 3
            except LeaseNotFound:
                return
            except ClocheError:
                pass  # the server may be back before the lease lapses
            if not self._stopped:
                self._wake.wait(pause)

    def wake(self) -> None:
        """The lease's time has changed, and the pause may now be too long."""
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        self._cancel.trigger()
