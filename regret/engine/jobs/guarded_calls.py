"""Awaiting a user's coroutines so that a timeout or a signal ends even one that blocks."""

import asyncio
import time
import types
from collections.abc import Coroutine, Generator
from contextlib import nullcontext
from typing import Any, TypeVar

from regret.engine.jobs.timeout import StepTimeout, alarm
from regret.engine.signals import cancelled_by_signal

_T = TypeVar("_T")


class GuardedCalls:
    """The concurrent calls of one async learner, each with the same time limit."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._timeouts: set[asyncio.Timeout] = set()

    async def run(self, call: Coroutine[Any, Any, _T]) -> _T:
        """Await a call and return its result, or raise `StepTimeout`."""
        timeout = asyncio.timeout(self._seconds)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                return await self._drive(call, timeout)
        except TimeoutError:
            if timeout.expired():
                raise StepTimeout from None
            raise
        finally:
            self._timeouts.discard(timeout)

    @types.coroutine
    def _drive(
        self, call: Coroutine[Any, Any, _T], timeout: asyncio.Timeout
    ) -> Generator[Any, Any, _T]:
        """Do what `await call` does, but guard each stretch of code between two of its waits."""
        error: BaseException | None = None
        cancelled = False
        while True:
            start_time = time.monotonic()
            try:
                # A call that is being cancelled is left to clean up, whatever signal has come.
                with alarm(self._seconds), nullcontext() if cancelled else cancelled_by_signal():
                    awaited = call.throw(error) if error else call.send(None)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
            except asyncio.CancelledError:
                call.close()  # It may never have been resumed.
                raise
            finally:
                self._extend_others(timeout, time.monotonic() - start_time)
            try:
                yield awaited
                error = None
            except BaseException as thrown:
                error = thrown
                cancelled |= isinstance(thrown, asyncio.CancelledError)

    def _extend_others(self, own: asyncio.Timeout, seconds: float) -> None:
        """Give the other calls back the time for which one of them kept the event loop."""
        if self._seconds is None or seconds < self._seconds / 100:
            return
        for timeout in self._timeouts - {own}:
            if (deadline := timeout.when()) and not timeout.expired():
                timeout.reschedule(deadline + seconds)
