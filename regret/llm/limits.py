"""How many requests may be in flight, and how fast they may start."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from asyncio_throttle.throttler import Throttler

from regret.llm.faults import Transient

MINUTE = 60.0


class Gate:
    """An endpoint's requests in flight: halved when it is crowded, and regained with successes."""

    def __init__(self, most: int) -> None:
        self._most, self.limit = most, float(most)
        self._in_flight, self._halvings, self._closed_until = 0, 0, 0.0
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[None]:
        async with self._queue:
            while self._in_flight >= int(self.limit):
                self._freed.clear()
                await self._freed.wait()
            while (pause := self._closed_until - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(pause)
            self._in_flight += 1
        halvings = self._halvings
        try:
            yield
            self.limit = min(self.limit + 1 / self.limit**0.5, self._most)
        except Transient as fault:
            self._closed_until = max(self._closed_until, time.monotonic() + fault.wait)
            # Requests that were in flight together report one and the same crowding.
            if fault.crowded and halvings == self._halvings:
                self.limit, self._halvings = max(self.limit / 2, 1.0), halvings + 1
            raise
        finally:
            self._in_flight -= 1
            self._freed.set()


class Pace:
    """A model's limits on requests and on tokens, in any minute."""

    def __init__(self, rpm: int | None, tpm: int | None) -> None:
        self._throttler, self._tpm = None, tpm
        if rpm:
            # Providers enforce a minute's limit over shorter spans, so spread it second by second.
            burst = max(rpm // 60, 1)
            self._throttler = Throttler(burst, MINUTE / (rpm // burst), retry_interval=0.002)
        self._recent: deque[tuple[float, int]] = deque()
        self._tokens = 0
        # The throttler's waiters poll, and may overtake each other. Behind a lock there is one.
        self._queue = asyncio.Lock()

    async def wait(self, tokens: int) -> None:
        async with self._queue:
            while self._tpm and self._recent and self._tokens + tokens > self._tpm:
                started, spent = self._recent.popleft()
                self._tokens -= spent
                await asyncio.sleep(started + MINUTE - time.monotonic())
            if self._throttler:
                await self._throttler.acquire()
            if self._tpm:
                self._recent.append((time.monotonic(), tokens))
                self._tokens += tokens
