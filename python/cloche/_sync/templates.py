# Generated from ../_aio/templates.py by 'make format'. Do not edit.
"""Templates. owner is for an embedded client that shares a server's home."""

import builtins
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from cloche._sync.caller import Group
from cloche.records import Build, Freed, Template


class Templates(Group):
    def build(
        self, template: str, image: str, steps: Sequence[Mapping[str, Any]] = (), **options: Any
    ) -> Build:
        """A build that fails is returned too, with its message. options are template.build's."""
        return self._caller.fetch(
            "template.build",
            Build.from_json,
            template=template,
            image=image,
            steps=[dict(each) for each in steps],
            **options,
        )

    def reserve(
        self, template: str, *, tags: Sequence[str] | None = None, owner: str | None = None
    ) -> Build:
        """Its id goes to build() as build, so that its log can be read meanwhile."""
        return self._caller.fetch(
            "template.reserve", Build.from_json, template=template, tags=tags, owner=owner
        )

    def status(
        self,
        template: str,
        build: str,
        *,
        offset: int | None = None,
        limit: int | None = None,
        owner: str | None = None,
    ) -> Build:
        """With the entries of its log that follow the first offset."""
        return self._caller.fetch(
            "template.status",
            Build.from_json,
            template=template,
            build=build,
            offset=offset,
            limit=limit,
            owner=owner,
        )

    def list(self, *, owner: str | None = None) -> builtins.list[Template]:
        return self._caller.fetch("template.list", Template.from_items, owner=owner)

    def get(self, template: str, *, owner: str | None = None) -> Template:
        return self._caller.fetch(
            "template.get", Template.from_json, template=template, owner=owner
        )

    def remove(self, template: str, *, owner: str | None = None) -> Freed:
        """The sandboxes that were made of it live on."""
        return self._caller.fetch(
            "template.remove", Freed.from_json, template=template, owner=owner
        )

    def tag(
        self, template: str, *tags: str, source: str | None = None, owner: str | None = None
    ) -> Template:
        """Moves tags to the build that has the tag source, or else the tag default."""
        return self._caller.fetch(
            "template.tag",
            Template.from_json,
            template=template,
            tags=tags,
            source=source,
            owner=owner,
        )

    def untag(self, template: str, *tags: str, owner: str | None = None) -> Template:
        return self._caller.fetch(
            "template.untag", Template.from_json, template=template, tags=tags, owner=owner
        )

    def upload(self, tar: bytes, *, owner: str | None = None) -> str:
        """Returns what a step of type copy takes as its archive."""
        name = hashlib.sha256(tar).hexdigest()
        if not (self._caller.do("template.archive", hash=name, owner=owner))["present"]:
            self._caller.do("template.upload", hash=name, content=tar, owner=owner)
        return name
