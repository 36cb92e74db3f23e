# Generated from ../_aio/client.py by 'make format'. Do not edit.
"""The way in to every operation."""

import functools
import json
import os
from typing import Any, Self

from cloche._connection import Connection, Piece
from cloche._lifetimes import Claims
from cloche._sync.caller import Caller
from cloche._sync.computers import Computers, Locations
from cloche._sync.sandboxes import Events, Sandboxes
from cloche._sync.storage import Images, Secrets, Snapshots, Volumes
from cloche._sync.streams import Stream
from cloche._sync.templates import Templates
from cloche._sync.tenancy import Keys, Leases, Nodes, Quotas, Tokens
from cloche._sync.waiting import run
from cloche.options import AnyPath, MockCallback
from cloche.records import Kernel, Operation, Provider, Report


def _as_it_is(piece: Piece) -> dict[str, Any] | bytes:
    return json.loads(piece.data) if piece.is_item else piece.data


class Client:
    """Does the work in this process, or has the server at url or CLOCHE_URL do it.

    With in_memory it needs no privilege and no disk, and its sandboxes are mocks. mock_callback
    answers the commands that a mock's script does not match, and may be called in any thread."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        home: AnyPath | None = None,
        in_memory: bool = False,
        mock_callback: MockCallback | None = None,
    ) -> None:
        self._connection = Connection(url, api_key, home, in_memory, mock_callback)
        self._caller = Caller(self._connection, Claims(self._connection))
        self.sandboxes = Sandboxes(self._caller)
        self.computers = Computers(self._caller)
        self.locations = Locations(self._caller)
        self.events = Events(self._caller)
        self.images = Images(self._caller)
        self.snapshots = Snapshots(self._caller)
        self.secrets = Secrets(self._caller)
        self.templates = Templates(self._caller)
        self.volumes = Volumes(self._caller)
        self.leases = Leases(self._caller)
        self.tokens = Tokens(self._caller)
        self.keys = Keys(self._caller)
        self.quotas = Quotas(self._caller)
        self.nodes = Nodes(self._caller)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the sandboxes that it made and did not detach. Later calls raise Cancelled."""

        def work() -> None:
            self._caller.claims.end_all()
            self._connection.handle.close()

        run(work, lambda: None)

    def call(self, operation: str, /, **args: Any) -> dict[str, Any]:
        """Any operation, with its own names and units, such as timeout_ms. Gives its JSON."""
        return self._caller.perform(lambda stop: self._connection.call(operation, args, stop))

    def call_stream(self, operation: str, /, **args: Any) -> Stream[dict[str, Any] | bytes]:
        """Any operation that streams. Gives its items as JSON, and its data as bytes."""
        return self._caller.perform(
            lambda stop: Stream(self._connection.open(operation, args, stop), _as_it_is)
        )

    def operations(self) -> list[Operation]:
        return self._caller.fetch("operation.list", Operation.from_items)

    def providers(self) -> list[Provider]:
        """Each provider, and what it can do or enforce."""
        return self._caller.fetch("provider.list", Provider.from_items)

    def setup_vm(
        self,
        *,
        package: AnyPath | None = None,
        kernel: AnyPath | None = None,
        modules: AnyPath | None = None,
    ) -> Kernel:
        """Prepares the kernel that virtual machines boot; by default the distribution's."""
        return self._caller.fetch(
            "vm.setup", Kernel.from_json, package=package, kernel=kernel, modules=modules
        )

    def doctor(self, *, leaks: bool = False) -> Report:
        """What the machine supports, or with leaks only what is Cloche's and has no owner."""
        return self._caller.fetch("system.doctor", Report.from_json, leaks=leaks)

    def gc(self) -> Report:
        """Deletes removed records, and whatever has no owner."""
        return self._caller.fetch("system.gc", Report.from_json)


@functools.lru_cache(maxsize=1)
def _client_for(*_circumstances: object) -> Client:
    return Client()


def default_client() -> Client:
    """One is shared, until the process forks or the variables that choose it change."""
    names = "CLOCHE_URL", "CLOCHE_API_KEY", "CLOCHE_HOME", "CLOCHE_STORE"
    return _client_for(os.getpid(), *map(os.environ.get, names))
