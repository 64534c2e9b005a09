"""What requests cost, and the budget that they must stay within."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Any

from analysis.text import dollars
from regret.llm.faults import Fatal
from regret.llm.spec import LLM
from regret.store import Store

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


class Budget:
    """A limit on all that a folder's runs spend together, counting requests in flight."""

    def __init__(self, limit: float | None, store: Store) -> None:
        self.limit, self.spent = limit, store.dollars_spent()
        self._store, self._held = store, list[float]()
        self._queue, self._settled = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def hold(self, most: float) -> AsyncIterator[None]:
        """Set aside the most that a request could cost, waiting for others to settle if need be."""
        if self.limit is not None and most:
            async with self._queue:
                while self.spent + sum(self._held) + most > self.limit:
                    if not self._held:
                        raise Fatal(
                            f"the next request could pass the budget of {dollars(self.limit)}, of "
                            f"which {dollars(self.spent)} is spent. Give a larger --budget"
                        )
                    self._settled.clear()
                    await self._settled.wait()
        self._held.append(most)
        try:
            yield
        finally:
            self._held.remove(most)
            self._settled.set()

    def pay(self, amount: float, request: bytes | None, reply: dict[str, Any]) -> None:
        """Store a reply and its charge together."""
        self._store.add_reply(request, amount, reply)
        self.spent += amount
