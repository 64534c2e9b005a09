"""When to try a failed request again: telling a server that is away from a prompt that fails."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from regret.llm.client import pause
from regret.llm.faults import Fatal, Transient, Unreachable
from regret.llm.spec import LLM
from streams.errors import setting

_FAILURES_OF_AN_OUTAGE = 3
_SECONDS_BETWEEN_NOTES = 30


class Outage:
    """A run of failures with no reply among them. While it lasts, requests go one at a time."""

    def __init__(self, llm: LLM, note: Callable[[str], None]) -> None:
        self._retries, self._patience, self._note = llm.retries, llm.outage_seconds, note
        self._ever_answered = False
        self._tries: Counter[bytes] = Counter()
        self._failed_before_a_reply: set[bytes] = set()
        self._turn, self._ended = asyncio.Lock(), asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        self._failed: Counter[bytes] = Counter()
        self._began, self._last_note, self._waits = 0.0, 0.0, 0
        self.is_on = False
        self.is_certain = False
        """Whether the server is known to be away. If not, the prompts might be at fault."""

    def failing(self) -> set[bytes]:
        """The requests that have failed since the last reply."""
        return set(self._failed)

    def answered(self, failing_when_sent: set[bytes]) -> None:
        """A reply clears the server only of failures that came before its request was sent."""
        self._ever_answered = True
        self._failed_before_a_reply |= failing_when_sent
        if self._failed:
            if self._last_note:
                self._note("the server is back.")
            self._reset()
            self._ended.set()

    def failed(self, request: bytes, fault: Transient) -> float | None:
        """Seconds until it is worth trying again, or None. Raises if no request is."""
        # One that fails again, when others have got through since, has only itself to blame.
        if fault.server_is_away or request not in self._failed_before_a_reply:
            self._count(request, fault)
        if self.is_on and self._patience:
            self._wait_or_give_up(fault)
            return 0.0
        self._tries[request] += 1
        if self._tries[request] <= self._retries:
            return pause(self._tries[request])
        if self.is_on:
            raise self._give_up(str(fault))
        return None

    def _count(self, request: bytes, fault: Transient) -> None:
        self._began = self._began or time.monotonic()
        self._failed[request] += 1
        self.is_certain = fault.server_is_away
        failures = self._failed.total() if fault.server_is_away else len(self._failed)
        if failures < _FAILURES_OF_AN_OUTAGE:
            return
        if isinstance(fault, Unreachable) and not self._ever_answered:  # The address is wrong.
            raise self._give_up(str(fault))
        self.is_on = True
        self._ended.clear()

    def _wait_or_give_up(self, fault: Transient) -> None:
        now, patience = time.monotonic(), timedelta(seconds=round(self._patience))
        if now - self._began > self._patience:
            raise self._give_up(f"no reply for {patience} (see {setting('patience')}): {fault}")
        # A crowded server turns a few requests away all the time, and that is no news.
        if self._waits >= 3 and now - self._last_note >= _SECONDS_BETWEEN_NOTES:
            self._last_note, waited = now, timedelta(seconds=round(now - self._began))
            self._note(f"waiting for the server, {waited} of up to {patience}: {str(fault)[:200]}")

    def _give_up(self, why: str) -> Fatal:
        self.end()
        return Fatal(why)

    def end(self) -> None:
        """Let go of all that wait for their turn."""
        self.is_on = False
        self._ended.set()

    async def wait_for_turn(self) -> None:
        if not self.is_on:
            return
        async with self._turn:
            if self.is_on:
                self._waits += 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), pause(self._waits))
