"""Gets one reply from one model: within its limits and the budget, through transient faults."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import tenacity

from regret.llm.dialect import Dialect
from regret.llm.faults import Fatal, Fault, Overflow, Rejected, Transient, Unreachable
from regret.llm.learner import LLMLearner
from regret.llm.limits import Gate, Pace
from regret.llm.money import Budget, Charge, Price
from regret.llm.reply import Reply

BACK_OFF = tenacity.wait_random_exponential(multiplier=0.5, max=30)
_TRIES_AT_A_SILENT_ADDRESS = 3
_TEMPLATE_TOKENS = 64
_LEAST_CAP = 32


class Backend(Protocol):
    async def complete(self, blocks: list[str], dialect: Dialect, seed: int) -> Reply: ...

    async def close(self) -> None: ...


@dataclass
class Endpoints:
    """The limits that a run's models share, by the address and the model that they go to."""

    gates: dict[tuple[str, int], Gate] = field(default_factory=dict)
    paces: dict[tuple[str, str, int | None, int | None], Pace] = field(default_factory=dict)
    claimed: set[bytes] = field(default_factory=set)
    """Requests made in this run, so that two learners never pay for the same one."""


class Client:
    def __init__(
        self,
        learner: LLMLearner,
        *,
        dialect: Dialect,
        on_new_dialect: Callable[[Dialect], None],
        budget: Budget,
        endpoints: Endpoints,
    ) -> None:
        llm = learner.llm
        self.learner, self.llm, self.price = learner, llm, Price(llm)
        self.dialect, self._on_new_dialect = dialect, on_new_dialect
        self._budget, self.endpoints = budget, endpoints
        self.concurrency = 1 if llm.provider.wire == "local" else llm.concurrency
        self.backend: Backend | None = None
        self.stopped = ""
        """Why no more requests are sent."""
        self.answered = 0
        self._too_much = math.inf
        """The least that a prompt and its output limit have come to when refused, roughly."""
        self._gate = endpoints.gates.setdefault((llm.url, self.concurrency), Gate(self.concurrency))
        limits = (llm.url, llm.model, llm.rpm, llm.tpm)
        self._pace = endpoints.paces.setdefault(limits, Pace(llm.rpm, llm.tpm))
        self.tokens_a_byte, self.output_tokens = 0.5, 8.0
        """Running estimates, which start from what tables of numbers usually take."""

    def observe(self, size: int, reply: Reply) -> None:
        if reply.input_tokens and reply.output_tokens is not None:
            ratio = reply.input_tokens / size
            # Quick to rise and slow to fall, since it guards a limit.
            self.tokens_a_byte = max(ratio, 0.8 * self.tokens_a_byte + 0.2 * ratio)
            self.output_tokens += (reply.output_tokens - self.output_tokens) / 5

    def most_for(self, size: int, cap: int) -> float:
        """The most that a request could cost: no token is shorter than a byte."""
        tokens = size + _TEMPLATE_TOKENS
        written = tokens if self.dialect.marks_cache else 0
        return self.price.of(tokens, cap, written=written) or 0.0

    async def ask(self, request: bytes, blocks: list[str], size: int) -> Reply:
        """Send a step, and store its reply. Raises the fault that retrying did not cure."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=BACK_OFF,  # The gate adds any wait that the server asked for.
            stop=self._gives_up,
            reraise=True,
        )
        reply: Reply | None = None
        while reply is None:
            reply = await retrying(self._try, request, blocks, size)
        self.answered += 1
        self.observe(size, reply)
        return reply

    def _gives_up(self, state: tenacity.RetryCallState) -> bool:
        assert state.outcome is not None
        silent = isinstance(state.outcome.exception(), Unreachable) and not self.answered
        tries = self.llm.retries + 1
        return state.attempt_number >= (min(tries, _TRIES_AT_A_SILENT_ADDRESS) if silent else tries)

    async def _try(self, request: bytes, blocks: list[str], size: int) -> Reply | None:
        """None means that the dialect has changed, and the step must be sent again."""
        assert self.backend is not None
        known = self.dialect
        dialect = replace(known, cap=self._cap_that_fits(size))
        most = self.most_for(size, dialect.cap)
        async with self._gate.enter(), self._budget.reserve(most) as charge:
            if not self.stopped:
                tokens = math.ceil(size * self.tokens_a_byte) + math.ceil(self.output_tokens)
                await self._pace.wait(tokens)
            if self.stopped:
                raise Fatal(self.stopped)
            charge.begin(learner=self.learner.name, request=request)
            try:
                reply = await self.backend.complete(blocks, dialect, int.from_bytes(request[:7]))
            except Fault as fault:
                self._charge_for(fault, charge)
                if isinstance(fault, Overflow | Rejected) and self._blames_cap(fault, dialect.cap):
                    self._too_much = min(self._too_much, size // 2 + dialect.cap)
                    return None
                if isinstance(fault, Rejected) and self._adapt(
                    known, known.after_rejection(self.llm, fault.details)
                ):
                    return None
                raise
            reply = self._priced(reply)
            starved = reply.cut_while_thinking and dialect == known
            again = starved and self._adapt(known, known.with_room_to_think(self.llm))
            charge.settle(reply, answers=None if again else request)
            return None if again else reply

    def _charge_for(self, fault: Fault, charge: Charge) -> None:
        """A request that may have been billed stays at its worst, unless the server said what."""
        if not isinstance(fault, Transient) or not fault.maybe_billed:
            charge.waive()
        elif fault.usage:
            charge.settle(self._priced(fault.usage), answers=None)

    def _cap_that_fits(self, size: int) -> int:
        """The output limit counts against the context, and one of our choosing must give way."""
        cap = self.dialect.cap
        while cap > _LEAST_CAP and size // 2 + cap >= self._too_much:
            cap = max(cap // 2, _LEAST_CAP)
        return cap

    def _blames_cap(self, fault: Overflow | Rejected, cap: int) -> bool:
        named = re.search(rf"\b({cap}|{cap:,})\b", str(fault)) is not None
        if isinstance(fault, Overflow):
            named |= re.search("max_(new_)?tokens|completion|output", str(fault)) is not None
        return named and cap > _LEAST_CAP and not self.llm.max_tokens

    def _priced(self, reply: Reply) -> Reply:
        """Only OpenRouter reports what it charged."""
        if reply.cost is not None and self.llm.provider_name == "openrouter":
            return reply
        cost = None
        if reply.input_tokens is not None:
            counts = (reply.output_tokens or 0, reply.cached_tokens, reply.cache_write_tokens)
            cost = self.price.of(reply.input_tokens, *counts)
        return replace(reply, cost=cost)

    def _adapt(self, used: Dialect, better: Dialect | None) -> bool:
        if better and used == self.dialect:
            self.dialect = better
            self._on_new_dialect(better)
        return better is not None
