"""Tries three fixes at once, each in a fork of one sandbox, and says which passes the test."""

import asyncio

from cloche import AsyncSandbox

TEST = "from maths import mean; assert mean([1, 2]) == 1.5"
FIXES = ["sum(xs)", "sum(xs) // len(xs)", "sum(xs) / len(xs)"]


async def attempt(fork: AsyncSandbox, fix: str) -> str:
    async with fork:
        await fork.files.replace("maths.py", "TODO", fix)
        result = await fork.exec(["python3", "test.py"], timeout=30)
        return f"{'passes' if result.ok else 'fails'}: {fix}"


async def main() -> None:
    async with AsyncSandbox.create("host", network="none") as base:
        await base.files.write("maths.py", "def mean(xs): return TODO\n")
        await base.files.write("test.py", TEST)
        forks = await base.fork(len(FIXES))
        print(*await asyncio.gather(*map(attempt, forks, FIXES)), sep="\n")


asyncio.run(main())
