"""Images, snapshots, volumes and secrets. owner is for an embedded client in a server's home."""

import builtins
from collections.abc import Mapping

from cloche._aio.caller import AsyncGroup
from cloche._aio.files import AsyncFiles
from cloche.options import AnyPath
from cloche.records import Export, Freed, Image, StoredSecret, Volume


class AsyncImages(AsyncGroup):
    async def pull(self, image: str, *, keep: bool = False, owner: str | None = None) -> Image:
        """With keep, it is never evicted or pruned."""
        return await self._caller.fetch(
            "image.pull", Image.from_json, image=image, keep=keep, owner=owner
        )

    async def import_(
        self, source: str, name: str | None = None, *, keep: bool = False, owner: str | None = None
    ) -> Image:
        """source is oci:DIR[:TAG], oci-archive:FILE, docker-archive:FILE or rootfs:DIR."""
        return await self._caller.fetch(
            "image.import", Image.from_json, source=source, name=name, keep=keep, owner=owner
        )

    async def list(self, *, owner: str | None = None) -> builtins.list[Image]:
        return await self._caller.fetch("image.list", Image.from_items, owner=owner)

    async def get(self, image: str, *, owner: str | None = None) -> Image:
        return await self._caller.fetch("image.get", Image.from_json, image=image, owner=owner)

    async def remove(self, image: str, *, force: bool = False, owner: str | None = None) -> Freed:
        """With force, even if sandboxes use it. They keep their layers."""
        return await self._caller.fetch(
            "image.remove", Freed.from_json, image=image, force=force, owner=owner
        )

    async def prune(self, *, owner: str | None = None) -> Freed:
        """Removes every image that nothing needs."""
        return await self._caller.fetch("image.prune", Freed.from_json, owner=owner)

    async def export(self, image: str, path: AnyPath, *, owner: str | None = None) -> Export:
        """Writes it as an OCI archive."""
        return await self._caller.fetch(
            "image.export", Export.from_json, image=image, path=path, owner=owner
        )


class AsyncSnapshots(AsyncGroup):
    """A sandbox's snapshot() makes one."""

    async def list(self, *, owner: str | None = None) -> builtins.list[Image]:
        return await self._caller.fetch("snapshot.list", Image.from_items, owner=owner)

    async def get(self, snapshot: str, *, owner: str | None = None) -> Image:
        return await self._caller.fetch(
            "snapshot.get", Image.from_json, snapshot=snapshot, owner=owner
        )

    async def remove(self, snapshot: str, *, owner: str | None = None) -> Freed:
        """The sandboxes that were made of it live on."""
        return await self._caller.fetch(
            "snapshot.remove", Freed.from_json, snapshot=snapshot, owner=owner
        )

    async def export(self, snapshot: str, path: AnyPath, *, owner: str | None = None) -> Export:
        """Writes it as an OCI archive."""
        return await self._caller.fetch(
            "snapshot.export", Export.from_json, snapshot=snapshot, path=path, owner=owner
        )

    async def import_(
        self, source: str, name: str, *, replace: bool = False, owner: str | None = None
    ) -> Image:
        """source is spelt as an image's is, such as oci-archive:FILE."""
        return await self._caller.fetch(
            "snapshot.import",
            Image.from_json,
            source=source,
            name=name,
            replace=replace,
            owner=owner,
        )


class AsyncVolumes(AsyncGroup):
    async def create(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        exclusive: bool = False,
        owner: str | None = None,
    ) -> Volume:
        """Makes it, unless it exists; with exclusive, that is an error."""
        return await self._caller.fetch(
            "volume.create",
            Volume.from_json,
            name=name,
            labels=labels,
            exclusive=exclusive,
            owner=owner,
        )

    async def list(self, *, owner: str | None = None) -> builtins.list[Volume]:
        return await self._caller.fetch("volume.list", Volume.from_items, owner=owner)

    async def get(self, name: str, *, owner: str | None = None) -> Volume:
        return await self._caller.fetch("volume.get", Volume.from_json, name=name, owner=owner)

    async def remove(self, name: str, *, owner: str | None = None) -> Volume:
        return await self._caller.fetch("volume.remove", Volume.from_json, name=name, owner=owner)

    def files(self, name: str) -> AsyncFiles:
        """Its files, with / as its top. No sandbox need have it."""
        return AsyncFiles(self._caller.within(sandbox=f"volume:{name}"))


class AsyncSecrets(AsyncGroup):
    async def create(
        self,
        name: str,
        value: str,
        *,
        metadata: object = None,
        placeholder: str | None = None,
        owner: str | None = None,
    ) -> StoredSecret:
        """Stores it, for a sandbox's secrets to name as "stored". No call gives the value back."""
        return await self._caller.fetch(
            "secret.create",
            StoredSecret.from_json,
            name=name,
            value=value,
            metadata=metadata,
            placeholder=placeholder,
            owner=owner,
        )

    async def list(self, *, owner: str | None = None) -> builtins.list[StoredSecret]:
        return await self._caller.fetch("secret.list", StoredSecret.from_items, owner=owner)

    async def get(self, name: str, *, owner: str | None = None) -> StoredSecret:
        return await self._caller.fetch(
            "secret.get", StoredSecret.from_json, name=name, owner=owner
        )

    async def update(
        self,
        name: str,
        value: str | None = None,
        *,
        metadata: object = None,
        owner: str | None = None,
    ) -> StoredSecret:
        """A value is a new version, which running sandboxes use once this returns."""
        return await self._caller.fetch(
            "secret.update",
            StoredSecret.from_json,
            name=name,
            value=value,
            metadata=metadata,
            owner=owner,
        )

    async def remove(self, name: str, *, owner: str | None = None) -> StoredSecret:
        return await self._caller.fetch(
            "secret.remove", StoredSecret.from_json, name=name, owner=owner
        )
