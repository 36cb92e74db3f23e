"""The way in to every operation."""

import functools
import json
import os
from typing import Any, Self

from cloche._aio.caller import AsyncCaller
from cloche._aio.computers import AsyncComputers, AsyncLocations
from cloche._aio.sandboxes import AsyncEvents, AsyncSandboxes
from cloche._aio.storage import AsyncImages, AsyncSecrets, AsyncSnapshots, AsyncVolumes
from cloche._aio.streams import AsyncStream
from cloche._aio.templates import AsyncTemplates
from cloche._aio.tenancy import AsyncKeys, AsyncLeases, AsyncNodes, AsyncQuotas, AsyncTokens
from cloche._aio.waiting import opening, run
from cloche._connection import Connection, Piece
from cloche._lifetimes import Claims
from cloche.options import AnyPath, MockCallback
from cloche.records import Kernel, Operation, Provider, Report


def _as_it_is(piece: Piece) -> dict[str, Any] | bytes:
    return json.loads(piece.data) if piece.is_item else piece.data


class AsyncClient:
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
        self._caller = AsyncCaller(self._connection, Claims(self._connection))
        self.sandboxes = AsyncSandboxes(self._caller)
        self.computers = AsyncComputers(self._caller)
        self.locations = AsyncLocations(self._caller)
        self.events = AsyncEvents(self._caller)
        self.images = AsyncImages(self._caller)
        self.snapshots = AsyncSnapshots(self._caller)
        self.secrets = AsyncSecrets(self._caller)
        self.templates = AsyncTemplates(self._caller)
        self.volumes = AsyncVolumes(self._caller)
        self.leases = AsyncLeases(self._caller)
        self.tokens = AsyncTokens(self._caller)
        self.keys = AsyncKeys(self._caller)
        self.quotas = AsyncQuotas(self._caller)
        self.nodes = AsyncNodes(self._caller)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends the sandboxes that it made and did not detach. Later calls raise Cancelled."""

        def work() -> None:
            self._caller.claims.end_all()
            self._connection.handle.close()

        await run(work, lambda: None)

    async def call(self, operation: str, /, **args: Any) -> dict[str, Any]:
        """Any operation, with its own names and units, such as timeout_ms. Gives its JSON."""
        return await self._caller.perform(lambda stop: self._connection.call(operation, args, stop))

    @opening
    async def call_stream(
        self, operation: str, /, **args: Any
    ) -> AsyncStream[dict[str, Any] | bytes]:
        """Any operation that streams. Gives its items as JSON, and its data as bytes."""
        return await self._caller.perform(
            lambda stop: AsyncStream(self._connection.open(operation, args, stop), _as_it_is)
        )

    async def operations(self) -> list[Operation]:
        return await self._caller.fetch("operation.list", Operation.from_items)

    async def providers(self) -> list[Provider]:
        """Each provider, and what it can do or enforce."""
        return await self._caller.fetch("provider.list", Provider.from_items)

    async def setup_vm(
        self,
        *,
        package: AnyPath | None = None,
        kernel: AnyPath | None = None,
        modules: AnyPath | None = None,
    ) -> Kernel:
        """Prepares the kernel that virtual machines boot; by default the distribution's."""
        return await self._caller.fetch(
            "vm.setup", Kernel.from_json, package=package, kernel=kernel, modules=modules
        )

    async def doctor(self, *, leaks: bool = False) -> Report:
        """What the machine supports, or with leaks only what is Cloche's and has no owner."""
        return await self._caller.fetch("system.doctor", Report.from_json, leaks=leaks)

    async def gc(self) -> Report:
        """Deletes removed records, and whatever has no owner."""
        return await self._caller.fetch("system.gc", Report.from_json)


@functools.lru_cache(maxsize=1)
def _client_for(*_circumstances: object) -> AsyncClient:
    return AsyncClient()


def default_client() -> AsyncClient:
    """One is shared, until the process forks or the variables that choose it change."""
    names = "CLOCHE_URL", "CLOCHE_API_KEY", "CLOCHE_HOME", "CLOCHE_STORE"
    return _client_for(os.getpid(), *map(os.environ.get, names))
