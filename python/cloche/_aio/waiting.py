"""How the asyncio classes wait. ../_sync/waiting.py is the counterpart, and is not generated."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Generator
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast

from cloche import _content
from cloche._job import UNWIND_SECONDS, Job

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
P = ParamSpec("P")

Content: TypeAlias = _content.Content | AsyncIterable[_content.Data]


async def run(work: Callable[[], T], stop: Callable[[], object]) -> T:
    loop = asyncio.get_running_loop()
    job, done = Job(work), asyncio.Event()

    def tell() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    job.start(tell)
    try:
        await done.wait()
    except BaseException as error:
        job.abandon()
        stop()
        if isinstance(error, asyncio.CancelledError):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), UNWIND_SECONDS)
        raise
    return job.take()


async def pieces(content: Content) -> AsyncIterator[bytes]:
    if isinstance(content, AsyncIterable):
        async for part in content:
            for each in _content.pieces(part):
                yield each
    elif isinstance(content, _content.Readable):
        source = _content.pieces(content)
        while piece := await asyncio.to_thread(next, source, b""):
            yield piece
    else:
        for each in _content.pieces(content):
            yield each


class Opening(Coroutine[Any, Any, T_co]):
    """A coroutine that can also go straight into `async with`, or for a stream `async for`."""

    def __init__(self, coroutine: Coroutine[Any, Any, T_co]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T_co]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    async def __aenter__(self) -> T_co:
        self._opened = cast(Any, await self._coroutine)
        return cast(T_co, await self._opened.__aenter__())

    async def __aexit__(self, *error: object) -> None:
        await self._opened.__aexit__(*error)

    async def __aiter__(self: "Opening[AsyncIterable[T]]") -> AsyncIterator[T]:
        async with self as stream:
            async for item in stream:
                yield item


def opening(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Opening[T]]:
    @functools.wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Opening[T]:
        return Opening(method(*args, **kwargs))

    return wrapper
