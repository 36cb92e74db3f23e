"""How the sync classes wait. The rest of this folder is generated from ../_aio."""

import threading
from collections.abc import Callable
from typing import TypeVar

from cloche._content import Content as Content
from cloche._content import pieces as pieces
from cloche._job import UNWIND_SECONDS, Job

T = TypeVar("T")


def run(work: Callable[[], T], stop: Callable[[], object]) -> T:
    """Python handles signals only in the main thread, and never while that is in the library."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    job, done = Job(work), threading.Event()
    try:
        try:
            job.start(done.set)
        except RuntimeError:  # no thread can be had, as while the interpreter exits
            return work()
        done.wait()
    except BaseException:
        job.abandon()
        stop()
        done.wait(UNWIND_SECONDS)
        raise
    return job.take()
