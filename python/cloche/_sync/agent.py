# Generated from ../_aio/agent.py by 'make format'. Do not edit.
"""The resident agent, which a server runs: turns, and the skills that it is offered."""

import builtins
from collections.abc import Sequence
from typing import Any, Unpack

from cloche._sync.caller import Caller, Group
from cloche._sync.streams import Stream, of_items
from cloche.options import Budgets, Duration, TurnSecret
from cloche.records import AgentEvent, AgentInfo, Skill, SkillVersion, TurnInfo


class Turn:
    """It goes on in the server, whatever becomes of this object."""

    def __init__(self, caller: Caller, raw: dict[str, Any]) -> None:
        self.info = TurnInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.within(turn=self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def _change(self, operation: str, /, **options: Any) -> TurnInfo:
        self.info = self._caller.fetch(operation, TurnInfo.from_json, **options)
        return self.info

    def refresh(self) -> TurnInfo:
        return self._change("turn.get")

    def wait(self, *, timeout: Duration | None = None) -> TurnInfo:
        """Until it has ended, or waits for an answer or a person."""
        return self._change("turn.get", wait=True, timeout=timeout)

    def steer(self, text: str) -> TurnInfo:
        """The agent reads it before its next step."""
        return self._change("turn.steer", text=text)

    def answer(self, text: str, *, question: str | None = None) -> TurnInfo:
        """With question, only if the open one has that id."""
        return self._change("turn.answer", text=text, question=question)

    def cancel(self) -> TurnInfo:
        """Returns once it has ended, with whatever it was running."""
        return self._change("turn.cancel")

    def events(self, *, cursor: str | None = None, limit: int | None = None) -> list[AgentEvent]:
        """A page of its journal, oldest first."""
        return Agent(self._caller).events(cursor=cursor, limit=limit)

    def follow(self, *, cursor: str | None = None) -> Stream[AgentEvent]:
        """Its events from the first, or after cursor, until it ends."""
        return Agent(self._caller).follow(cursor=cursor)


class Agent(Group):
    """A session's thread. It has one turn at a time, and another raises Busy."""

    def _turn(self, operation: str, /, **options: Any) -> Turn:
        return Turn(self._caller, self._caller.do(operation, **options))

    def get(self) -> AgentInfo:
        return self._caller.fetch("agent.get", AgentInfo.from_json)

    def reset(self) -> AgentInfo:
        """Has it forget its earlier turns. The journal keeps them."""
        return self._caller.fetch("agent.reset", AgentInfo.from_json)

    def run(
        self, goal: str, *, secrets: Sequence[TurnSecret] = (), **budgets: Unpack[Budgets]
    ) -> Turn:
        """Returns at once. The model never sees a secret, and can type it only on its origin."""
        return self._turn("turn.run", goal=goal, secrets=secrets, **budgets)

    def turn(self, turn: str) -> Turn:
        return self._turn("turn.get", turn=turn)

    def turns(self) -> list[Turn]:
        """Newest first."""
        page = self._caller.do("turn.list")
        return [Turn(self._caller, each) for each in page["items"]]

    def events(self, *, cursor: str | None = None, limit: int | None = None) -> list[AgentEvent]:
        """A page of the journal, oldest first. The last one's cursor leads to the next."""
        return self._caller.fetch("agent.events", AgentEvent.from_items, cursor=cursor, limit=limit)

    def follow(self, *, cursor: str | None = None) -> Stream[AgentEvent]:
        """All the events that are kept, or those after cursor, and then each new one."""
        events = of_items(AgentEvent.from_json)
        return self._caller.open("agent.events", events, cursor=cursor)

    def skills(self) -> list[SkillVersion]:
        """Those that it is offered: the active version of each that is enabled."""
        return self._caller.fetch("agent.skills", SkillVersion.from_items)

    def author(self, content: str) -> Turn:
        """Saves a SKILL.md as a draft, which the turn names once it has ended."""
        return self._turn("skill.author", content=content)

    def learn(self, turn: str, *, skill: str | None = None, **budgets: Unpack[Budgets]) -> Turn:
        """Drafts a skill from a turn that has ended."""
        return self._turn("skill.learn", turn=turn, skill=skill, **budgets)

    def teach(self, goal: str, *, skill: str | None = None, **budgets: Unpack[Budgets]) -> Turn:
        """Asks for a person, and drafts a skill from what they consent to show."""
        return self._turn("skill.teach", goal=goal, skill=skill, **budgets)

    def refine(
        self, skill: str, goal: str, *, version: str | None = None, **budgets: Unpack[Budgets]
    ) -> Turn:
        """Drafts the next version: by default from the active one, or else the newest."""
        return self._turn("skill.refine", skill=skill, goal=goal, version=version, **budgets)


class Skills(Group):
    """A computer's skills. A session's agent makes their drafts."""

    def list(self) -> builtins.list[Skill]:
        return self._caller.fetch("skill.list", Skill.from_items)

    def drafts(self) -> builtins.list[SkillVersion]:
        """The versions that have never been active."""
        return self._caller.fetch("skill.drafts", SkillVersion.from_items)

    def get(self, skill: str) -> Skill:
        return self._caller.fetch("skill.get", Skill.from_json, skill=skill)

    def versions(self, skill: str) -> builtins.list[SkillVersion]:
        """Oldest first."""
        return self._caller.fetch("skill.versions", SkillVersion.from_items, skill=skill)

    def version(self, skill: str, version: str) -> SkillVersion:
        """With its content."""
        return self._caller.fetch(
            "skill.version", SkillVersion.from_json, skill=skill, version=version
        )

    def activate(self, skill: str, version: str) -> Skill:
        return self._caller.fetch("skill.activate", Skill.from_json, skill=skill, version=version)

    def deactivate(self, skill: str) -> Skill:
        """Leaves it with no active version."""
        return self._caller.fetch("skill.deactivate", Skill.from_json, skill=skill)

    def enable(self, skill: str) -> Skill:
        return self._caller.fetch("skill.enable", Skill.from_json, skill=skill)

    def disable(self, skill: str) -> Skill:
        """It is not offered, whichever version is active."""
        return self._caller.fetch("skill.disable", Skill.from_json, skill=skill)

    def remove_version(self, skill: str, version: str) -> SkillVersion:
        """The skill goes with its last version."""
        return self._caller.fetch(
            "skill.remove_version", SkillVersion.from_json, skill=skill, version=version
        )
