# Generated from ../_aio/sessions.py by 'make format'. Do not edit.
"""A computer's sessions: each has its own tabs, folder and shell."""

import builtins
from typing import Any, Literal, Unpack

from cloche._arguments import command_args
from cloche._connection import RawStream
from cloche._output import OutputDecoder, drain
from cloche._sync.agent import Agent
from cloche._sync.caller import Caller, Group
from cloche._sync.files import of_bytes, read_all, write_all
from cloche._sync.passkeys import SessionCeremonies
from cloche._sync.streams import Stream
from cloche._sync.waiting import Content, run
from cloche.options import Action, ActOptions, AnyPath, CommandLine, Duration, SessionExecOptions
from cloche.records import (
    Artifact,
    Control,
    Download,
    FileEntry,
    Observation,
    Output,
    Pass,
    Result,
    Screen,
    SessionInfo,
    Tab,
)


class Tabs(Group):
    """A tab is named by its id, by its label, or as "active"."""

    def list(self) -> builtins.list[Tab]:
        return self._caller.fetch("tab.list", Tab.from_items)

    def create(
        self, url: str | None = None, *, label: str | None = None, timeout: Duration | None = None
    ) -> Tab:
        """It becomes the active one."""
        return self._caller.fetch(
            "tab.create", Tab.from_json, url=url, label=label, timeout=timeout
        )

    def navigate(
        self,
        url: str | None = None,
        *,
        history: Literal["back", "forward", "reload"] | None = None,
        tab: str = "active",
        timeout: Duration | None = None,
    ) -> Tab:
        return self._caller.fetch(
            "tab.navigate", Tab.from_json, url=url, history=history, tab=tab, timeout=timeout
        )

    def label(self, tab: str, label: str | None) -> Tab:
        return self._caller.fetch("tab.label", Tab.from_json, tab=tab, label=label)

    def activate(self, tab: str) -> Tab:
        return self._caller.fetch("tab.activate", Tab.from_json, tab=tab)

    def close(self, tab: str = "active") -> Tab:
        return self._caller.fetch("tab.close", Tab.from_json, tab=tab)


class SessionFiles(Group):
    """Paths are relative to the session's folder, and cannot leave it."""

    def read(self, path: AnyPath, *, offset: int = 0, length: int | None = None) -> bytes:
        return self._caller.open(
            "session.file.read", read_all, path=path, offset=offset, length=length
        )

    def stream(self, path: AnyPath) -> Stream[bytes]:
        """Reads a file of any size, a piece at a time."""
        return self._caller.open("session.file.read", of_bytes, path=path)

    def write(
        self, path: AnyPath, content: Content, *, mode: int | None = None, parents: bool = True
    ) -> None:
        """Streams text, bytes, an open file or an iterable. The file gets all of it, or none."""
        raw = self._caller.open(
            "session.file.write", lambda raw: raw, path=path, mode=mode, parents=parents
        )
        write_all(raw, content)

    def stat(self, path: AnyPath, *, follow: bool = False) -> FileEntry:
        return self._caller.fetch(
            "session.file.stat", FileEntry.from_json, path=path, follow=follow
        )

    def list(self, path: AnyPath = ".", *, recursive: bool = False) -> builtins.list[FileEntry]:
        return self._caller.fetch(
            "session.file.list", FileEntry.from_items, path=path, recursive=recursive
        )

    def mkdir(self, path: AnyPath, *, parents: bool = False) -> None:
        self._caller.do("session.file.mkdir", path=path, parents=parents)

    def move(self, path: AnyPath, to: AnyPath, *, parents: bool = False) -> None:
        self._caller.do("session.file.move", path=path, to=to, parents=parents)

    def remove(self, path: AnyPath, *, recursive: bool = False, force: bool = False) -> None:
        self._caller.do("session.file.remove", path=path, recursive=recursive, force=force)


class Artifacts(Group):
    """The files under artifacts in the session's folder."""

    def list(self) -> builtins.list[Artifact]:
        return self._caller.fetch("artifact.list", Artifact.from_items)

    def stat(self, name: str) -> FileEntry:
        return self._caller.fetch("artifact.stat", FileEntry.from_json, name=name)

    def read(self, name: str, *, offset: int = 0, length: int | None = None) -> bytes:
        return self._caller.open("artifact.read", read_all, name=name, offset=offset, length=length)

    def write(self, name: str, content: Content) -> None:
        write_all(self._caller.open("artifact.write", lambda raw: raw, name=name), content)

    def zip(self) -> Stream[bytes]:
        """All of them as a zip, a piece at a time. Links are left out."""
        return self._caller.open("artifact.zip", of_bytes)


class Handover(Group):
    """Who controls the session: its agent, or a person."""

    def get(self) -> Control:
        return self._caller.fetch("control.get", Control.from_json)

    def request(self, reason: str) -> Control:
        """Asks for a person. On a server, desktop.url is the link to give them."""
        return self._caller.fetch("control.request", Control.from_json, reason=reason)

    def wait(self, *, after_version: int | None = None, timeout: Duration | None = None) -> Control:
        """Until no person has it and none is asked for; or, given a version, until any change."""
        return self._caller.fetch(
            "control.get",
            Control.from_json,
            until_agent=after_version is None,
            after_version=after_version,
            timeout=timeout,
        )

    def take(
        self, *, if_version: int | None = None, force: bool = False, record: bool = False
    ) -> Control:
        """As a person. It needs if_version or force. record consents to a request's recording."""
        return self._caller.fetch(
            "control.take", Control.from_json, if_version=if_version, force=force, record=record
        )

    def hand_back(
        self, note: str | None = None, *, if_version: int | None = None, force: bool = False
    ) -> Control:
        return self._caller.fetch(
            "control.return", Control.from_json, note=note, if_version=if_version, force=force
        )

    def link(self, *, control: bool = False) -> Pass:
        """Has a server mint a link to the screen, to be opened within two minutes."""
        return self._caller.fetch("desktop.create", Pass.from_json, control=control)

    def screen(self) -> Screen:
        return self._caller.fetch("screen.get", Screen.from_json)

    def act(
        self,
        action: Literal[
            "open", "activate", "close", "navigate", "back", "forward", "reload", "dialog"
        ],
        *,
        tab: str | None = None,
        url: str | None = None,
        accept: bool | None = None,
        text: str | None = None,
    ) -> None:
        """Works the browser's own controls, for the person who has control."""
        self._caller.do("screen.act", action=action, tab=tab, url=url, accept=accept, text=text)


class SessionProcess(Stream[Output]):
    """A session's command with its output, which iterating gives."""

    def __init__(self, raw: RawStream) -> None:
        raw.read_item()
        super().__init__(raw, OutputDecoder())

    def wait(self) -> Result:
        """Reads to the end. The result has up to 1 MiB of each stream that had not been read."""
        return run(lambda: drain(self._raw), self._raw.close)


class Session:
    def __init__(self, caller: Caller, raw: dict[str, Any]) -> None:
        self.token: str | None = raw.pop("token", None)
        """A key to this session alone. Only the object that made the session has it."""
        self.info = SessionInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.name = self.info.name
        self._caller = caller.on(computer=self.info.computer, session=self.name)
        self.tabs = Tabs(self._caller)
        self.files = SessionFiles(self._caller)
        self.artifacts = Artifacts(self._caller)
        self.control = Handover(self._caller)
        self.agent = Agent(self._caller)
        self.ceremonies = SessionCeremonies(self._caller)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} of {self.info.computer}>"

    def observe(
        self,
        *,
        tab: str | None = None,
        screenshot: Literal["png", "jpeg", "none"] = "png",
        tree: bool = True,
    ) -> Observation:
        """In the tree, [e12] is a ref for act()."""
        return self._caller.fetch(
            "session.observe", Observation.from_json, tab=tab, screenshot=screenshot, tree=tree
        )

    def act(self, action: Action, **options: Unpack[ActOptions]) -> Tab | None:
        """Gives the tab as it is left, or None if it has closed."""
        tab = (self._caller.do("session.act", action=action, **options))["tab"]
        return Tab.from_json(tab) if tab else None

    def downloads(self) -> list[Download]:
        return self._caller.fetch("session.downloads", Download.from_items)

    def exec(self, command: CommandLine, **options: Unpack[SessionExecOptions]) -> Result:
        """Runs an argv, or a script in the session's shell, which keeps its state."""
        return self._caller.fetch(
            "session.exec", Result.from_json, **command_args(command), **options
        )

    def stream(self, command: CommandLine, **options: Unpack[SessionExecOptions]) -> SessionProcess:
        """The same, with its output as it comes."""
        return self._caller.open("session.exec", SessionProcess, **command_args(command), **options)

    def _change(self, operation: str, /, **options: Any) -> SessionInfo:
        self.info = self._caller.fetch(operation, SessionInfo.from_json, **options)
        return self.info

    def refresh(self) -> SessionInfo:
        return self._change("session.get")

    def update(self, *, label: str) -> SessionInfo:
        return self._change("session.update", label=label)

    def focus(self) -> None:
        self._caller.do("session.focus")

    def recreate_terminal(self) -> SessionInfo:
        """Ends all its processes, and gives it a fresh shell."""
        return self._change("session.recreate_terminal")

    def remove(self) -> SessionInfo:
        """Deletes it, with its tabs, processes and folder."""
        return self._change("session.remove")


class Sessions(Group):
    def create(
        self,
        name: str,
        *,
        label: str | None = None,
        blind: bool = False,
        approves_passkeys: bool = False,
    ) -> Session:
        """A blind one has no browser. One that is left from before a stop keeps its folder."""
        raw = self._caller.do(
            "session.create",
            name=name,
            label=label,
            blind=blind,
            approves_passkeys=approves_passkeys,
        )
        return Session(self._caller, raw)

    def get(self, name: str) -> Session:
        return Session(self._caller, self._caller.do("session.get", session=name))

    def list(self) -> builtins.list[Session]:
        """Oldest first."""
        page = self._caller.do("session.list")
        return [Session(self._caller, each) for each in page["items"]]
