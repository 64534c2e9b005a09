"""What requests cost, and the budget that they must stay within."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from decimal import Decimal
from typing import Any, Protocol

from analysis.text import dollars
from regret.llm.faults import Fatal
from regret.llm.reply import Reply
from regret.llm.spec import LLM
from streams.errors import setting

Confirm = Callable[[str], bool]
"""Puts a question to the user, who must say yes before money is spent with no budget."""

_CACHE_WRITE_SURCHARGE = Decimal("1.25")


class Price:
    """A model's price list: the user's, or else the one that genai-prices ships."""

    def __init__(self, llm: LLM) -> None:
        self._list: Any = None
        if not llm.price and not llm.provider.prices:
            return
        import genai_prices  # Slow to import, and a model of one's own has no use for it.

        self._usage = genai_prices.Usage
        if llm.price:
            read, written, *cached = (Decimal(str(price)) for price in llm.price)
            self._list = genai_prices.types.ModelPrice(
                input_mtok=read,
                output_mtok=written,
                cache_read_mtok=cached[0] if cached else read,
                cache_write_mtok=read * _CACHE_WRITE_SURCHARGE,
            )
            return
        try:
            probe = self._usage(input_tokens=1, output_tokens=1)
            found = genai_prices.calc_price(probe, llm.model_name, provider_id=llm.provider.prices)
        except LookupError:
            return
        # An entry with no rates is no evidence that a model is free.
        self._list = found.model_price if found.total_price else None

    @property
    def known(self) -> bool:
        return self._list is not None

    def of(self, prompt: int, output: int, cached: int = 0, written: int = 0) -> float | None:
        """Dollars for a request. `cached` and `written` are parts of `prompt`."""
        if self._list is None:
            return None
        cached = min(cached, prompt)
        usage = self._usage(
            input_tokens=prompt,
            output_tokens=output,
            cache_read_tokens=cached,
            cache_write_tokens=min(written, prompt - cached),
        )
        return float(self._list.calc_price(usage)["total_price"])


class Ledger(Protocol):
    """Where charges are written down, so that they outlast the process."""

    def total(self) -> float: ...

    def hold(self, dollars: float, *, learner: str, request: bytes) -> int: ...

    def settle(
        self, entry: int, dollars: float, *, reply: dict[str, Any] | None, answers: bytes | None
    ) -> None: ...


class Budget:
    """A limit on all that a folder's runs spend together, counting requests in flight."""

    def __init__(self, limit: float | None, ledger: Ledger) -> None:
        self.limit, self.ledger = limit, ledger
        self.spent = ledger.total()
        """Dollars, for the requests that are over. One whose cost is unknown is at its worst."""
        self._reserved: list[float] = []
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def reserve(self, most: float) -> AsyncIterator["Charge"]:
        """Set aside the most that a request could cost, waiting for others to end if need be."""
        if self.limit is not None and most:
            async with self._queue:
                while self.spent + sum(self._reserved) + most > self.limit:
                    if not self._reserved:
                        raise Fatal(
                            f"the next request could pass the budget of {dollars(self.limit)}, of "
                            f"which {dollars(self.spent)} is spent. "
                            f"Give a larger {setting('budget')}"
                        )
                    self._freed.clear()
                    await self._freed.wait()
        self._reserved.append(most)
        charge = Charge(most, self.ledger)
        try:
            yield charge
        finally:
            self.spent += charge.dollars
            self._reserved.remove(most)
            self._freed.set()


class Charge:
    """One request's cost: nothing until it is sent, and then its worst case until it is settled."""

    def __init__(self, most: float, ledger: Ledger) -> None:
        self.most, self.dollars = most, 0.0
        self._ledger, self._entry = ledger, 0

    def begin(self, *, learner: str, request: bytes) -> None:
        self._entry = self._ledger.hold(self.most, learner=learner, request=request)
        self.dollars = self.most

    def waive(self) -> None:
        """The server turned the request away, and bills nothing for that."""
        self._ledger.settle(self._entry, 0.0, reply=None, answers=None)
        self.dollars = 0.0

    def settle(self, reply: Reply, *, answers: bytes | None) -> None:
        """Store a reply and its cost together. `answers` is its request, if it is of use."""
        cost = self.most if reply.cost is None else reply.cost
        self._ledger.settle(self._entry, cost, reply=asdict(reply), answers=answers)
        self.dollars = cost
