# Generated from ../_aio/files.py by 'make format'. Do not edit.
"""The files of a sandbox."""

import builtins
import functools
import io
from collections.abc import Mapping, Sequence
from typing import Any

from cloche._connection import RawStream
from cloche._sync.caller import Group
from cloche._sync.streams import Stream, of_items
from cloche._sync.waiting import Content, pieces, run
from cloche.errors import ClocheError, make_error
from cloche.options import AnyPath
from cloche.records import FileEntry, FileEvent


def read_all(raw: RawStream) -> bytes:
    content = io.BytesIO()
    while piece := raw.read():
        content.write(piece.data)
    return content.getvalue()


def of_bytes(raw: RawStream) -> Stream[bytes]:
    return Stream(raw, lambda piece: piece.data)


def write_all(raw: RawStream, content: Content) -> None:
    try:
        for piece in pieces(content):
            run(functools.partial(raw.write, piece), raw.close)
        run(raw.finish, raw.close)
    finally:
        raw.close()


class Files(Group):
    """A relative path starts in the sandbox's working directory."""

    def using(self, *, root: AnyPath | None = None, user: str | None = None) -> "Files":
        """The same files as another user has them, or with nothing outside root in reach."""
        given = {key: value for key, value in [("root", root), ("user", user)] if value is not None}
        return Files(self._caller.within(**given))

    def read(self, path: AnyPath, *, offset: int = 0, length: int | None = None) -> bytes:
        return self._caller.open("file.read", read_all, path=path, offset=offset, length=length)

    def read_text(self, path: AnyPath, *, encoding: str = "utf-8", errors: str = "strict") -> str:
        content = self.read(path)
        return content.decode(encoding, errors)

    def stream(self, path: AnyPath, *, offset: int = 0, length: int | None = None) -> Stream[bytes]:
        """Reads a file of any size, a piece at a time."""
        return self._caller.open(
            "file.read",
            of_bytes,
            path=path,
            offset=offset,
            length=length,
        )

    def write(
        self,
        path: AnyPath,
        content: Content,
        *,
        mode: int | None = None,
        owner: str | None = None,
        parents: bool = True,
        in_place: bool = False,
        xattrs: dict[str, str] | None = None,
    ) -> None:
        """Streams text, bytes, an open file or an iterable. The file gets all of it, or none."""
        raw = self._caller.open(
            "file.write",
            lambda raw: raw,
            path=path,
            mode=mode,
            owner=owner,
            parents=parents,
            in_place=in_place,
            xattrs=xattrs,
        )
        write_all(raw, content)

    def stat(self, path: AnyPath, *, follow: bool = False, details: bool = False) -> FileEntry:
        return self._caller.fetch(
            "file.stat", FileEntry.from_json, path=path, follow=follow, details=details
        )

    def exists(self, path: AnyPath) -> bool:
        return self._caller.fetch("file.exists", lambda it: bool(it["exists"]), path=path)

    def list(
        self,
        path: AnyPath = ".",
        *,
        recursive: bool = False,
        depth: int | None = None,
        details: bool = False,
    ) -> builtins.list[FileEntry]:
        return self._caller.fetch(
            "file.list",
            FileEntry.from_items,
            path=path,
            recursive=recursive,
            depth=depth,
            details=details,
        )

    def find(
        self, path: AnyPath, pattern: str, *, depth: int | None = None
    ) -> builtins.list[FileEntry]:
        """pattern is a glob for names, or with a slash for paths, where ** is any depth."""
        return self._caller.fetch(
            "file.find", FileEntry.from_items, path=path, pattern=pattern, depth=depth
        )

    def mkdir(
        self,
        path: AnyPath,
        *,
        mode: int | None = None,
        owner: str | None = None,
        parents: bool = False,
    ) -> None:
        self._caller.do("file.mkdir", path=path, mode=mode, owner=owner, parents=parents)

    def remove(self, path: AnyPath, *, recursive: bool = False, force: bool = False) -> None:
        """With force, a missing path is no error."""
        self._caller.do("file.remove", path=path, recursive=recursive, force=force)

    def copy(self, path: AnyPath, to: AnyPath, *, parents: bool = False) -> None:
        """Copies a file or a tree; into `to` if that is a folder."""
        self._caller.do("file.copy", path=path, to=to, parents=parents)

    def move(
        self, path: AnyPath, to: AnyPath, *, parents: bool = False, exact: bool = False
    ) -> None:
        self._caller.do("file.move", path=path, to=to, parents=parents, exact=exact)

    def chmod(self, path: AnyPath, mode: int, *, recursive: bool = False) -> None:
        self._caller.do("file.chmod", path=path, mode=mode, recursive=recursive)

    def chown(self, path: AnyPath, owner: str, *, recursive: bool = False) -> None:
        self._caller.do("file.chown", path=path, owner=owner, recursive=recursive)

    def replace(self, path: AnyPath, old: str | bytes, new: str | bytes) -> int:
        """Replaces each occurrence, and says how many there were."""
        result = self._caller.do("file.replace", path=path, old=old, new=new)
        return int(result["replacements"])

    def watch(self, path: AnyPath, *, recursive: bool = False) -> Stream[FileEvent]:
        """Every change that is made after this returns is seen."""
        events = of_items(FileEvent.from_json, announced=True)
        return self._caller.open("file.watch", events, path=path, recursive=recursive)

    def upload(self, local: AnyPath, path: AnyPath, *, parents: bool = False) -> None:
        """Copies a file or a tree of this machine's, as cp -r does."""
        self._copy_tree("file.write_tree", (local, path), parents)

    def download(self, path: AnyPath, local: AnyPath, *, parents: bool = False) -> None:
        """Writes nothing outside local, and makes no set-id file and no device."""
        self._copy_tree("file.read_tree", (path, local), parents)

    def _copy_tree(self, operation: str, paths: tuple[AnyPath, AnyPath], parents: bool) -> None:
        connection, access = self._caller.connection, self._caller.bound
        self._caller.perform(
            lambda stop: connection.copy_tree(operation, access, paths, parents, stop)
        )

    def batch(
        self, operations: Sequence[Mapping[str, Any]]
    ) -> builtins.list[dict[str, Any] | ClocheError]:
        """Each has op, such as "write", and its arguments; each gives its JSON or its error."""
        result = self._caller.do("file.batch", operations=operations)
        return [
            make_error(error["type"], error["message"], error.get("field"))
            if (error := each.get("error"))
            else each
            for each in result["items"]
        ]
