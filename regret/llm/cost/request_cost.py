"""The cost of a single request: its worst case before it is sent, and its real cost after."""

import json
import math
from dataclasses import replace

from regret.config.llm import LLM
from regret.config.providers import ROUTER
from regret.llm.cost.budget import Charge
from regret.llm.cost.prices import Price
from regret.llm.errors import ProviderError
from regret.llm.reply import Reply

MIN_OUTPUT_LIMIT = 32
"""Regret never lowers an output limit below this to fit the context or the budget."""
_CHAT_TEMPLATE_TOKENS = 256
_LIMIT_TOLERANCE = 16
"""A server may count this many tokens beyond the output limit, such as those that end a turn."""


class CostEstimator:
    """Estimates and prices one model's requests, and improves its estimates from the replies."""

    def __init__(self, llm: LLM) -> None:
        self._llm, self.price = llm, Price(llm)
        self.tokens_per_byte, self.output_tokens = 0.5, 8.0
        """These running estimates start from what is usual for a table of numbers."""
        self._longest_output: int | None = None
        self.longest_whole_output = 0
        """The output tokens of the longest reply that was not cut off."""
        self._limits_reasoning = llm.traits.limits_reasoning
        """False if the model is known, or has been seen, to reason beyond its output limit."""
        # A parameter may be a system prompt or a schema, which is billed like the prompt.
        self._extra_tokens = _CHAT_TEMPLATE_TOKENS + len(json.dumps(llm.params))
        self._tiers = {"", self.price.tier}
        """The service tiers that may answer. A cheap tier can fall back on the standard one."""
        self._tier_is_unknown = llm.further_fields.get("service_tier", "auto") == "auto"
        """True until a reply shows whether the account is set to a more expensive tier."""
        self._margin = 1.0 if llm.price else llm.provider.price_margin
        """A request may cost this many times its listed price. It rises if one costs more."""
        self._bills_prompt_once = False
        """True once the server is known to bill a prompt once, however many samples it gives."""

    def set_billing(self, *, counts_each_choice: bool | None) -> None:
        """Set whether the server counts a prompt once per sample. If unknown, assume it does."""
        self._bills_prompt_once = counts_each_choice is False

    def observe(self, size: int, reply: Reply) -> None:
        """Update the token estimates from the reply to a prompt of `size` bytes."""
        self._check_output_limit([reply])
        if reply.input_tokens and reply.output_tokens:
            if not reply.is_cut_off:
                self.longest_whole_output = max(self.longest_whole_output, reply.output_tokens)
            ratio = reply.input_tokens / size
            # The estimate guards a rate limit, so it is quick to rise and slow to fall.
            self.tokens_per_byte = max(ratio, 0.8 * self.tokens_per_byte + 0.2 * ratio)
            self.output_tokens += (reply.output_tokens - self.output_tokens) / 5
            self._longest_output = max(self._longest_output or 0, reply.output_tokens)
            self._extra_tokens = max(self._extra_tokens, reply.input_tokens - size)

    def _check_output_limit(self, samples: list[Reply]) -> None:
        """Stop trusting the output limit if a sample is clearly longer than it allowed."""
        for sample in samples:
            tokens = max(sample.output_tokens or 0, sample.min_output_tokens)
            if sample.max_tokens and tokens > sample.max_tokens + _LIMIT_TOLERANCE:
                self._limits_reasoning = False

    @property
    def has_unbounded_output(self) -> bool:
        """True if output is billed, and neither its limit nor a known context bounds it."""
        return self.price.known and not self._limits_reasoning and not self.price.context_window

    def expected_tokens(self, size: int, choices: int) -> int:
        """Estimate a request's input and output tokens together, for the rate limit."""
        return math.ceil(size * self.tokens_per_byte) + choices * math.ceil(self.output_tokens)

    def worst_case(self, size: int, max_tokens: int, choices: int) -> float:
        """Return the maximum that a request could cost, counting a token for each prompt byte."""
        tiers = self._tiers | {"priority"} if self._tier_is_unknown else self._tiers
        if not self._limits_reasoning:
            max_tokens += self.price.context_window or self._longest_output or 0
        prompts = 1 if self._bills_prompt_once else choices
        input_tokens, output_tokens = prompts * (size + self._extra_tokens), choices * max_tokens
        return self._margin * self.price.max_cost(input_tokens, output_tokens, tiers=tiers)

    def max_router_prices(self) -> dict[str, str]:
        """Return the maximum prices per million tokens at which a router may serve a request.

        A router's endpoints differ in price, and none may cost more than is reserved. For any
        other provider the result is empty.
        """
        if self._llm.provider.vendor != ROUTER or not self.price.known:
            return {}
        costs = {"prompt": self.price.cost(1000, 0), "completion": self.price.cost(0, 1000)}
        return {name: f"{1000 * self._margin * (cost or 0):.6f}" for name, cost in costs.items()}

    def min_output_limit(self, max_tokens: int) -> int:
        """Return how far an output limit may be lowered to fit the end of the budget.

        That is twice the longest reply so far. A limit that the user gave is never lowered.
        """
        if self._llm.max_tokens or self._longest_output is None:
            return max_tokens
        return min(max_tokens, max(2 * self._longest_output, MIN_OUTPUT_LIMIT))

    def affordable_output_limit(
        self, dollars: float, size: int, max_tokens: int, choices: int
    ) -> int | None:
        """Halve an output limit until the worst case fits `dollars`. Return None if it cannot."""
        minimum = self.min_output_limit(max_tokens)
        while self.worst_case(size, max_tokens, choices) > dollars:
            if max_tokens == minimum:
                return None
            max_tokens = max(max_tokens // 2, minimum)
        return max_tokens

    def with_cost(self, reply: Reply, charge: Charge, *, size: int) -> Reply:
        """Return the reply with its cost, or with None there if that is unknown.

        If it cost more than was reserved, later requests reserve more.
        """
        self._tiers.add(reply.tier)
        self._tier_is_unknown = False
        cost = self.price.cost_of_reply(reply, prompt_bytes=size)
        if cost is None and self._llm.provider.reports_cost and (reply.cost or 0) > charge.reserved:
            # The usage is implausible, but the reported cost exceeds our reservation, so use it.
            cost = reply.cost
        samples, limited_reasoning = reply.split(), self._limits_reasoning
        self._check_output_limit(samples)
        if cost is None and limited_reasoning and not self._limits_reasoning and self.price.known:
            # The reservation was no worst case after all, but a token for each byte is one.
            shown = sum(len((s.text + s.reasoning).encode(errors="replace")) for s in samples)
            cost = self.worst_case(size, max(shown, reply.output_tokens or 0), len(samples))
        if cost and cost > charge.reserved > 0 and self._limits_reasoning:
            choices = 1 + len(reply.other_choices)
            listed = self.worst_case(size, reply.max_tokens, choices) / self._margin
            self._margin = max(self._margin, cost / listed)
        return replace(reply, cost=cost)

    def charge_for_error(self, error: ProviderError, charge: Charge, *, size: int) -> None:
        """Settle a failed request's charge: at zero, or at the usage that the server reported.

        A request that may have been billed, with no usage reported, stays at its worst case.
        """
        if not error.maybe_billed:
            charge.waive()
        elif error.usage:
            charge.settle(self.with_cost(error.usage, charge, size=size), keys={})
