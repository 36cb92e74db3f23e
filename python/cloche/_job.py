"""A blocking call on a thread of its own, so that its caller can be interrupted meanwhile."""

import _thread
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

UNWIND_SECONDS = 5
"""How long an interrupted caller waits for its call to clear up. It then goes on by itself."""


class Job(Generic[T]):
    """There is no pool: calls may block for hours, and the one that would end them must not queue.

    It lets go of all that it can as soon as it can, since finalizers end what is forgotten."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = [work]
        self._values: list[T] = []
        self._errors: list[BaseException] = []
        self._wanted = True

    def start(self, done: Callable[[], object]) -> None:
        # threading.Thread.start() would wait for the thread, which doubles the cost.
        _thread.start_new_thread(self._perform, (done,))

    def _perform(self, done: Callable[[], object]) -> None:
        try:
            self._values.append(self._work.pop()())
        except BaseException as error:
            self._errors.append(error)
        if not self._wanted:
            self.abandon()
        done()

    def take(self) -> T:
        if self._errors:
            raise self._errors.pop()
        return self._values.pop()

    def abandon(self) -> None:
        self._wanted = False
        self._values.clear()
        self._errors.clear()
