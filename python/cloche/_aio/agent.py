"""The resident agent, which a server runs: turns, and the skills that it is offered."""

import builtins
from collections.abc import Sequence
from typing import Any, Unpack

from cloche._aio.caller import AsyncCaller, AsyncGroup
from cloche._aio.streams import AsyncStream, of_items
from cloche._aio.waiting import opening
from cloche.options import Budgets, Duration, TurnSecret
from cloche.records import AgentEvent, AgentInfo, Skill, SkillVersion, TurnInfo


class AsyncTurn:
    """It goes on in the server, whatever becomes of this object."""

    def __init__(self, caller: AsyncCaller, raw: dict[str, Any]) -> None:
        self.info = TurnInfo.from_json(raw)
        """As it was last seen; refresh() looks again."""
        self.id = self.info.id
        self._caller = caller.within(turn=self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def _change(self, operation: str, /, **options: Any) -> TurnInfo:
        self.info = await self._caller.fetch(operation, TurnInfo.from_json, **options)
        return self.info

    async def refresh(self) -> TurnInfo:
        return await self._change("turn.get")

    async def wait(self, *, timeout: Duration | None = None) -> TurnInfo:
        """Until it has ended, or waits for an answer or a person."""
        return await self._change("turn.get", wait=True, timeout=timeout)

    async def steer(self, text: str) -> TurnInfo:
        """The agent reads it before its next step."""
        return await self._change("turn.steer", text=text)

    async def answer(self, text: str, *, question: str | None = None) -> TurnInfo:
        """With question, only if the open one has that id."""
        return await self._change("turn.answer", text=text, question=question)

    async def cancel(self) -> TurnInfo:
        """Returns once it has ended, with whatever it was running."""
        return await self._change("turn.cancel")

    async def events(
        self, *, cursor: str | None = None, limit: int | None = None
    ) -> list[AgentEvent]:
        """A page of its journal, oldest first."""
        return await AsyncAgent(self._caller).events(cursor=cursor, limit=limit)

    @opening
    async def follow(self, *, cursor: str | None = None) -> AsyncStream[AgentEvent]:
        """Its events from the first, or after cursor, until it ends."""
        return await AsyncAgent(self._caller).follow(cursor=cursor)


class AsyncAgent(AsyncGroup):
    """A session's thread. It has one turn at a time, and another raises Busy."""

    async def _turn(self, operation: str, /, **options: Any) -> AsyncTurn:
        return AsyncTurn(self._caller, await self._caller.do(operation, **options))

    async def get(self) -> AgentInfo:
        return await self._caller.fetch("agent.get", AgentInfo.from_json)

    async def reset(self) -> AgentInfo:
        """Has it forget its earlier turns. The journal keeps them."""
        return await self._caller.fetch("agent.reset", AgentInfo.from_json)

    async def run(
        self, goal: str, *, secrets: Sequence[TurnSecret] = (), **budgets: Unpack[Budgets]
    ) -> AsyncTurn:
        """Returns at once. The model never sees a secret, and can type it only on its origin."""
        return await self._turn("turn.run", goal=goal, secrets=secrets, **budgets)

    async def turn(self, turn: str) -> AsyncTurn:
        return await self._turn("turn.get", turn=turn)

    async def turns(self) -> list[AsyncTurn]:
        """Newest first."""
        page = await self._caller.do("turn.list")
        return [AsyncTurn(self._caller, each) for each in page["items"]]

    async def events(
        self, *, cursor: str | None = None, limit: int | None = None
    ) -> list[AgentEvent]:
        """A page of the journal, oldest first. The last one's cursor leads to the next."""
        return await self._caller.fetch(
            "agent.events", AgentEvent.from_items, cursor=cursor, limit=limit
        )

    @opening
    async def follow(self, *, cursor: str | None = None) -> AsyncStream[AgentEvent]:
        """All the events that are kept, or those after cursor, and then each new one."""
        events = of_items(AgentEvent.from_json)
        return await self._caller.open("agent.events", events, cursor=cursor)

    async def skills(self) -> list[SkillVersion]:
        """Those that it is offered: the active version of each that is enabled."""
        return await self._caller.fetch("agent.skills", SkillVersion.from_items)

    async def author(self, content: str) -> AsyncTurn:
        """Saves a SKILL.md as a draft, which the turn names once it has ended."""
        return await self._turn("skill.author", content=content)

    async def learn(
        self, turn: str, *, skill: str | None = None, **budgets: Unpack[Budgets]
    ) -> AsyncTurn:
        """Drafts a skill from a turn that has ended."""
        return await self._turn("skill.learn", turn=turn, skill=skill, **budgets)

    async def teach(
        self, goal: str, *, skill: str | None = None, **budgets: Unpack[Budgets]
    ) -> AsyncTurn:
        """Asks for a person, and drafts a skill from what they consent to show."""
        return await self._turn("skill.teach", goal=goal, skill=skill, **budgets)

    async def refine(
        self, skill: str, goal: str, *, version: str | None = None, **budgets: Unpack[Budgets]
    ) -> AsyncTurn:
        """Drafts the next version: by default from the active one, or else the newest."""
        return await self._turn("skill.refine", skill=skill, goal=goal, version=version, **budgets)


class AsyncSkills(AsyncGroup):
    """A computer's skills. A session's agent makes their drafts."""

    async def list(self) -> builtins.list[Skill]:
        return await self._caller.fetch("skill.list", Skill.from_items)

    async def drafts(self) -> builtins.list[SkillVersion]:
        """The versions that have never been active."""
        return await self._caller.fetch("skill.drafts", SkillVersion.from_items)

    async def get(self, skill: str) -> Skill:
        return await self._caller.fetch("skill.get", Skill.from_json, skill=skill)

    async def versions(self, skill: str) -> builtins.list[SkillVersion]:
        """Oldest first."""
        return await self._caller.fetch("skill.versions", SkillVersion.from_items, skill=skill)

    async def version(self, skill: str, version: str) -> SkillVersion:
        """With its content."""
        return await self._caller.fetch(
            "skill.version", SkillVersion.from_json, skill=skill, version=version
        )

    async def activate(self, skill: str, version: str) -> Skill:
        return await self._caller.fetch(
            "skill.activate", Skill.from_json, skill=skill, version=version
        )

    async def deactivate(self, skill: str) -> Skill:
        """Leaves it with no active version."""
        return await self._caller.fetch("skill.deactivate", Skill.from_json, skill=skill)

    async def enable(self, skill: str) -> Skill:
        return await self._caller.fetch("skill.enable", Skill.from_json, skill=skill)

    async def disable(self, skill: str) -> Skill:
        """It is not offered, whichever version is active."""
        return await self._caller.fetch("skill.disable", Skill.from_json, skill=skill)

    async def remove_version(self, skill: str, version: str) -> SkillVersion:
        """The skill goes with its last version."""
        return await self._caller.fetch(
            "skill.remove_version", SkillVersion.from_json, skill=skill, version=version
        )
