"""Enforcing `step_timeout` on code that does not return."""

import faulthandler
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn

GRACE_SECONDS = 3
"""A step that is still running this long after its timeout is stopped by exiting its process."""


class StepTimeout(BaseException):
    """A step ran for longer than `step_timeout`.

    This is not an `Exception`, because the learner might catch and ignore that.
    """


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """End a worker's block if it runs for longer than `seconds`. None means no limit.

    It raises `StepTimeout` if it can. Compiled code may never let Python handle the alarm, and
    Windows has none. The process then exits after a further `GRACE_SECONDS`.
    """
    if seconds is None:
        yield
        return
    faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, exit=True, file=_null_descriptor())
    try:
        with alarm(seconds):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def alarm(seconds: float | None) -> Iterator[None]:
    """Raise `StepTimeout` in the block after `seconds`, in the main thread of a POSIX system."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if seconds is None or not in_main_thread or not hasattr(signal, "SIGALRM"):
        yield
        return
    handler = signal.signal(signal.SIGALRM, _raise_timeout)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)


def timeout_message(step_timeout: float | None) -> str:
    """Return the error message for a step that exceeded its timeout."""
    return f"a step took over {step_timeout:g} s"


def _raise_timeout(*_: object) -> NoReturn:
    raise StepTimeout


@cache
def _null_descriptor() -> int:
    """Return a file descriptor for the null device, to discard faulthandler's traceback."""
    return os.open(os.devnull, os.O_WRONLY)
