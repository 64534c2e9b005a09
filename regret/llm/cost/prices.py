"""A model's price per token: the user's own, or else the one that genai-prices lists."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from regret.config.llm import LLM
from regret.config.providers import REGIONAL_SURCHARGE
from regret.llm.reply import MAX_BYTES_PER_TOKEN, Reply

_CACHE_WRITE_SURCHARGE = Decimal("1.25")
_STANDARD_TIERS = ("", "auto", "default", "standard", "standard_only")
_TIER_FIELDS = ("service_tier", "speed")
_UNLISTED_SURCHARGES = ("cache_control", "prompt_cache_options", "prompt_cache_retention")
_UNBOUNDED_FIELDS = (
    *("tools", "web_search_options", "plugins", "mcp_servers", "container"),  # Fees for each use.
    *("best_of", "prediction", "audio", "modalities"),  # Output beyond the limit.
    *("models", "fallbacks"),  # Another model's price.
    *("num_predict", "max_new_tokens", "max_output_tokens"),  # Another limit than ours.
)
_SEARCHES_THE_WEB = re.compile(r":online$|-search-|deep-research|^perplexity/")


def unbounded_cost_cause(llm: LLM) -> str | None:
    """Return the feature or parameter that lets a request cost more than its tokens, if any."""
    if _SEARCHES_THE_WEB.search(llm.model_name):
        return "its web searches"
    return next(
        (f"the parameter {name!r}" for name in _UNBOUNDED_FIELDS if name in llm.params), None
    )


class _TokenRates(NamedTuple):
    """The dollars for one token of each kind."""

    uncached: Decimal
    cached: Decimal
    written: Decimal
    output: Decimal


class Price:
    """One model's rates at each service tier, which turn token counts into dollars."""

    def __init__(self, llm: LLM) -> None:
        self._reports_cost = llm.provider.reports_cost
        asked = (str(llm.further_fields.get(field, "")) for field in _TIER_FIELDS)
        self.tier = next((tier for tier in asked if tier not in _STANDARD_TIERS), "")
        """The service tier that is asked for, or an empty string for the standard one."""
        if llm.provider_name == "mistral" and llm.params.get("service_tier") == "auto":
            self.tier = "priority"  # At Mistral, "auto" means priority if it is available.
        self.context_window: int | None = None
        self._rates_by_tier: dict[str, Any] = {}
        self._is_users_price = bool(llm.price)
        """True if `--price` gave the rates, which then hold for every tier and region."""
        self._cached_max_cost = cache(self._max_cost_at_tier)
        self._cached_token_rates = cache(self._token_rates)
        is_regional = (urlsplit(llm.url).hostname or "").endswith(".api.openai.com")
        surcharge = REGIONAL_SURCHARGE if is_regional else llm.provider.unseen_surcharge
        self._surcharge = 1.0 if llm.price else surcharge
        # A gateway has no list of its own, and is taken to charge what the model's vendor does.
        provider_id, name = llm.provider.prices, llm.model_name
        if not llm.provider.hosted:
            provider_id, name = llm.traits.vendor, llm.traits.name
        if not llm.price and not provider_id:
            return
        import genai_prices  # Slow to import, and not needed for a self-hosted model.

        self._usage = genai_prices.Usage
        if provider_id:
            self._look_up(llm, genai_prices, provider_id, name)
        if llm.price:
            input_rate, output_rate, *cached = (Decimal(str(price)) for price in llm.price)
            rates = genai_prices.types.ModelPrice(
                input_mtok=input_rate,
                output_mtok=output_rate,
                cache_read_mtok=cached[0] if cached else input_rate,
                cache_write_mtok=input_rate * _CACHE_WRITE_SURCHARGE,
            )
            self._rates_by_tier = {"": rates}

    def _look_up(self, llm: LLM, genai_prices: Any, provider_id: str, name: str) -> None:
        """Load the model's rates and context window from genai-prices, if it is listed there."""
        try:
            usage = self._usage(input_tokens=1, output_tokens=1)
            found = genai_prices.calc_price(usage, name, provider_id=provider_id)
        except LookupError:
            return
        self.context_window = found.model.context_window
        # An entry with no rates is no evidence that a model is free.
        if not found.total_price or any(name in llm.params for name in _UNLISTED_SURCHARGES):
            return
        # Some prices change with the time of day, and a run may go on into the costliest hours.
        hours = (datetime.now(UTC) + timedelta(hours=hour) for hour in range(24))
        by_hour = map(found.model.get_prices, hours)
        highest = max(by_hour, key=lambda rates: rates.calc_price(usage)["total_price"])
        # Flex never costs more than the standard tier, whose rates can stand in for it.
        self._rates_by_tier = dict.fromkeys(["", "flex"], highest)
        for variant in found.model.price_variants or []:
            for field in _TIER_FIELDS:
                if tier := variant.when.get(field):
                    rates = found.model.get_prices(datetime.now(UTC), {field: tier})
                    self._rates_by_tier[tier] = rates

    def _rates(self, tier: str) -> Any:
        is_standard = self._is_users_price or tier in _STANDARD_TIERS
        return self._rates_by_tier.get("" if is_standard else tier)

    @property
    def known(self) -> bool:
        """True if there are rates for the tier that is asked for."""
        return self._rates(self.tier) is not None

    def cost(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached: int = 0,
        written: int = 0,
        tier: str | None = None,
    ) -> float | None:
        """Return the cost in dollars of these token counts, or None if the rates are unknown.

        `cached` and `written` are the input tokens that are read from the provider's cache and
        written to it. The default `tier` is the one that is asked for.
        """
        tier = self.tier if tier is None else tier
        if self._rates(tier) is None:
            return None
        # genai-prices is slow, and rates seldom change with a prompt's length. If they are the
        # same at the powers of two on either side of this one, it need not be asked again.
        above = 1 << input_tokens.bit_length()
        rates = self._cached_token_rates(tier, above)
        if rates == self._cached_token_rates(tier, max(above // 2, 1)):
            uncached = input_tokens - cached - written
            total = uncached * rates.uncached + cached * rates.cached + written * rates.written
            total += output_tokens * rates.output
        else:
            total = self._listed_cost(tier, input_tokens, output_tokens, cached, written)
        return self._surcharge * float(total)

    def _listed_cost(
        self, tier: str, input_tokens: int, output_tokens: int, cached: int = 0, written: int = 0
    ) -> Decimal:
        usage = self._usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
        )
        return Decimal(self._rates(tier).calc_price(usage)["total_price"])

    def _token_rates(self, tier: str, length: int) -> _TokenRates:
        """Return the rates that apply to a request whose prompt has `length` tokens."""
        prompt = self._listed_cost(tier, length, 0)
        return _TokenRates(
            uncached=prompt / length,
            cached=self._listed_cost(tier, length, 0, cached=length) / length,
            written=self._listed_cost(tier, length, 0, written=length) / length,
            output=self._listed_cost(tier, length, 1) - prompt,
        )

    def max_cost(self, input_tokens: int, output_tokens: int, *, tiers: set[str]) -> float:
        """Return an upper bound on the cost of these token counts, at any of these tiers."""
        # The length is rounded up, by at most an eighth, so that nearby ones share a result.
        step = max((1 << input_tokens.bit_length()) // 16, 1)
        rounded_up = math.ceil(input_tokens / step) * step
        return max(self._cached_max_cost(rounded_up, output_tokens, tier) for tier in tiers)

    def _max_cost_at_tier(self, input_tokens: int, output_tokens: int, tier: str) -> float:
        """Return the higher of the costs with all and with none of the prompt written to cache."""
        return max(
            self.cost(input_tokens, output_tokens, written=written, tier=tier) or 0.0
            for written in (0, input_tokens)
        )

    def cost_of_reply(self, reply: Reply, *, prompt_bytes: int) -> float | None:
        """Return what a reply cost, or None if its token counts are missing or implausible."""
        if not reply.input_tokens or reply.output_tokens is None:
            return None
        if (
            reply.input_tokens * MAX_BYTES_PER_TOKEN < prompt_bytes
            or reply.output_tokens < sum(map(_min_output_tokens, reply.split()))
            or reply.cached_tokens + reply.cache_write_tokens > reply.input_tokens
        ):
            return None
        if self._reports_cost and reply.cost is not None:
            return None if math.isnan(reply.cost) else reply.cost
        # A server that does not say whether it used the cheaper flex tier may not have.
        assumed_tier = "" if self.tier == "flex" else self.tier
        cost = self.cost(
            reply.input_tokens,
            reply.output_tokens,
            cached=reply.cached_tokens,
            written=reply.cache_write_tokens,
            tier=reply.tier or assumed_tier,
        )
        is_surcharged = reply.region == "us" and not self._is_users_price
        return cost * REGIONAL_SURCHARGE if cost and is_surcharged else cost


def _min_output_tokens(sample: Reply) -> int:
    """Return the fewest output tokens that are plausible for a sample's text and finish reason."""
    tokens = sample.min_output_tokens
    return max(tokens, sample.max_tokens // 2) if sample.hit_max_tokens else tokens
