"""The budget that requests must stay within, and each request's charge against it."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, Protocol

from analysis.report.text import dollars
from regret.llm.errors import FatalError
from regret.llm.reply import Reply
from streams.errors import setting


class Ledger(Protocol):
    """Where charges are written down, so that they survive the process."""

    def total(self) -> float:
        """Return all the dollars that count against the folder's budget."""

    def hold(self, dollars: float, *, learner: str, request: bytes) -> int:
        """Record a request's worst-case cost before it is sent, and return the entry's number."""

    def settle(
        self, entry: int, dollars: float | None, replies: list[tuple[bytes | None, dict[str, Any]]]
    ) -> None:
        """Record an entry's real cost, if it is known, and store its replies with it."""


class Charge:
    """One request's cost: nothing until it is sent, and then its worst case until it is settled."""

    def __init__(self, reserved: float, ledger: Ledger) -> None:
        self.reserved, self.dollars = reserved, 0.0
        self._ledger, self._entry = ledger, 0

    def begin(self, *, learner: str, request: bytes) -> None:
        """Write the worst-case cost to the ledger. This must come before the request is sent."""
        self._entry = self._ledger.hold(self.reserved, learner=learner, request=request)
        self.dollars = self.reserved

    def waive(self) -> None:
        """Set the charge to zero, because the server turned the request away without billing."""
        self._ledger.settle(self._entry, 0.0, [])
        self.dollars = 0.0

    def settle(self, response: Reply, keys: Mapping[int, bytes]) -> None:
        """Store a response's samples, and replace the worst case by its cost if that is known.

        `keys` has the request that each sample answers, by position. A sample without one is
        stored only for the record.
        """
        samples = [(keys.get(at), sample.as_stored()) for at, sample in enumerate(response.split())]
        self._ledger.settle(self._entry, response.cost, samples)
        if response.cost is not None:
            self.dollars = response.cost


class Budget:
    """A limit on all that a folder's runs spend together, counting the requests in flight."""

    def __init__(self, limit: float | None, ledger: Ledger) -> None:
        self.limit, self._ledger = limit, ledger
        self.is_users_limit = limit is not None
        """False if there is no limit, or it is the estimate to which the user has said yes."""
        self.spent = ledger.total()
        """The dollars of all finished requests. One of unknown cost counts at its worst case."""
        self._reserved: list[float] = []
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @property
    def _available(self) -> float:
        return math.inf if self.limit is None else self.limit - self.spent - sum(self._reserved)

    @asynccontextmanager
    async def reserve(self, worst_case: float, *, minimum: float) -> AsyncIterator[Charge]:
        """Reserve a request's worst-case cost during the block, and yield its `Charge`.

        If too little is available, wait for other requests to end. If that is still not enough,
        reserve what is left, or raise `FatalError` if that is less than `minimum`.
        """
        if worst_case:
            async with self._queue:
                while worst_case > self._available and self._reserved:
                    self._freed.clear()
                    await self._freed.wait()
                if minimum > self._available:
                    raise self.exhausted_error(minimum)
        charge = Charge(min(worst_case, max(self._available, 0)), self._ledger)
        if worst_case:
            self._reserved.append(charge.reserved)
        try:
            yield charge
        finally:
            self.spent += charge.dollars
            if worst_case:
                self._reserved.remove(charge.reserved)
                self._freed.set()

    def exhausted_error(self, worst_case: float | None = None) -> FatalError:
        """Return the error that stops a learner whose next request might exceed the budget."""
        cost = (
            "" if worst_case is None else f" That request could cost up to {dollars(worst_case)}."
        )
        return FatalError(
            f"the next request could pass the budget of {dollars(self.limit)}, of which "
            f"{dollars(self.spent)} is spent.{cost} Give a larger {setting('budget')}"
        )
