"""The request parameters that a model accepts: a first guess, corrected by what the server says."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from regret.config.llm import LLM, MAX_SAMPLES
from regret.config.providers import STANDARD_SAMPLING_FIELDS
from regret.config.traits import CacheStyle
from regret.llm.cost.request_cost import MIN_OUTPUT_LIMIT
from regret.llm.errors import (
    ContextLengthError,
    FatalError,
    MaxTokensError,
    ProviderError,
    RejectedError,
)
from regret.llm.reply import Reply
from streams.errors import setting

# 25,000 is OpenAI's suggested allowance for a reasoning model.
_THINKING_LIMITS = (4096, 25_000)
_EXPLANATION_LIMIT = 1000
_COMPLETIONS_LIMIT = 32
_OTHER_SPELLING = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_ABOUT_CHOICES = re.compile(r"(?i)(?<![\w\\/])n\b|n_cmpl|candidate|choice|best_of")
_MAX_CHOICES = re.compile(r"(?i)(?:at most|or equal to|<=|maximum(?: of| is)?|1 and) (\d{1,3})\b")
_UNSUPPORTED = re.compile("(?i)unsupported|not supported|unknown|unrecognized|extra")
_STORED_NAMES = {
    "max_tokens_field": "cap_field",
    "max_tokens": "cap",
    "temperature": "temperature",
    "dropped": "dropped",
    "max_tokens_ceiling": "highest_cap",
    "no_hidden_thinking": "rambles",
    "max_choices": "most_choices",
    "dtype": "dtype",
}
"""The fields that are stored, with their keys in the store's format. A rejected request costs
nothing, so each run finds the others out again."""


@dataclass(frozen=True)
class RequestParams:
    """The parameters that Regret chooses for a request, and what it has learned about them."""

    max_tokens_field: str
    """The name of the request field that holds the output limit."""
    max_tokens: int
    temperature: float | None
    """None means that no temperature is sent."""
    cache_marks: CacheStyle | None
    """The style of the markers for prompt caching that the prompt carries, if any."""
    optional: tuple[str, ...] = ()
    """The fields for neutral sampling and for routing that the server has not refused."""
    dropped: tuple[str, ...] = ()
    """The fields that this server has rejected, and that are no longer sent."""
    max_tokens_ceiling: int = _THINKING_LIMITS[-1]
    """`max_tokens` is never raised above this."""
    no_hidden_thinking: bool = False
    """True if a larger limit has shown that the model's long, untagged replies are not thinking."""
    max_choices: int = MAX_SAMPLES
    """The maximum number of samples in one request, where the format has a field for that."""
    choices: int = 1
    """The number of samples that this request asks for."""
    dtype: str | None = None
    """The precision of a local model. A curve goes on in the one with which it began."""

    @classmethod
    def initial(cls, llm: LLM, *, explains: bool) -> Self:
        """Return the parameters to try first, from what is documented of the provider and model."""
        provider, temperature, traits = llm.provider, llm.temperature, llm.traits
        if temperature is None and traits.takes_temperature:
            temperature = 0
        is_legacy_route = llm.completions and provider.wire == "openai"
        max_tokens = provider.initial_max_tokens
        if llm.completions:
            max_tokens = min(max_tokens, _COMPLETIONS_LIMIT)
        if explains:
            max_tokens = max(max_tokens, _EXPLANATION_LIMIT)
        return cls(
            max_tokens_field="max_tokens" if is_legacy_route else provider.max_tokens_field,
            max_tokens=llm.max_tokens or max_tokens,
            temperature=temperature,
            cache_marks=None if is_legacy_route else traits.cache,
            optional=tuple(filter(None, [*neutral_sampling(llm), routing_field(llm)])),
            dtype=llm.dtype,
        )

    def with_stored(self, data: bytes) -> Self:
        """Return these parameters, updated from a JSON document that `dumps` wrote."""
        stored = json.loads(data)
        fields = {name: stored[key] for name, key in _STORED_NAMES.items() if key in stored}
        fields["dropped"] = tuple(fields["dropped"])
        return replace(self, **fields)

    def dumps(self) -> bytes:
        """Return what has been learned for good, as a JSON document for the store."""
        fields = {key: getattr(self, name) for name, key in _STORED_NAMES.items()}
        return json.dumps(fields).encode()

    def fields(self, llm: LLM) -> dict[str, Any]:
        """Return the fields of the request body, other than the model, the prompt and the user's.

        There is no `stop`, because many models reject it.
        """
        fields = {k: v for k, v in llm.provider.no_truncation.items() if k not in self.dropped}
        fields |= {k: v for k, v in llm.provider.neutral_sampling.items() if k in self.optional}
        if self.temperature is not None:
            fields["temperature"] = self.temperature
        if self.choices > 1:
            fields["n"] = self.choices
        return fields | {self.max_tokens_field: self.max_tokens}

    def with_fewer_choices(self, asked: int, message: str) -> Self | None:
        """Return parameters with fewer samples per request, if an error message is about those.

        The new maximum is the one that the message states, or else one.
        """
        if asked == 1 or not _ABOUT_CHOICES.search(message):
            return None
        stated = _MAX_CHOICES.search(message)
        maximum = int(stated[1]) if stated else 1
        return replace(self, max_choices=maximum if 1 <= maximum < asked else 1)

    def with_room_to_think(self, llm: LLM) -> Self | None:
        """Return parameters with the next larger output limit, or None if it cannot be raised."""
        limits = (min(limit, self.max_tokens_ceiling) for limit in _THINKING_LIMITS)
        larger = [limit for limit in limits if limit > self.max_tokens]
        return replace(self, max_tokens=larger[0]) if larger and not llm.max_tokens else None

    def after_rejection(self, llm: LLM, message: str) -> Self | None:
        """Return parameters without what an error message objects to, or None if there are none.

        What the user asked for is never changed.
        """
        if re.search("output limit was reached|max_tokens_exceeded", message):
            return self.with_room_to_think(llm)
        if named := set(self.optional) & set(re.findall(r"\w+", message)):
            return replace(self, optional=tuple(n for n in self.optional if n not in named))
        if self.cache_marks and re.search("prompt_cache_|cache_control", message):
            return replace(self, cache_marks=None)
        if "temperature" in message and self.temperature == 0:
            return replace(self, temperature=None)
        for name in llm.provider.no_truncation:
            if name in message and name not in self.dropped:
                return replace(self, dropped=(*self.dropped, name))
        field, other = self.max_tokens_field, _OTHER_SPELLING.get(self.max_tokens_field)
        if (
            other
            and other not in self.dropped
            and field in message
            and _UNSUPPORTED.search(message)
        ):
            return replace(self, max_tokens_field=other, dropped=(*self.dropped, field))
        return None

    def plainer_versions(self, *, asks_for_several: bool) -> list[Self]:
        """Return what to try in turn if a server rejects a request without saying why."""
        standard = tuple(name for name in self.optional if name in STANDARD_SAMPLING_FIELDS)
        versions = [
            self,
            replace(self, optional=standard),
            replace(self, optional=()),
            replace(self, optional=(), cache_marks=None),
        ]
        if asks_for_several:
            versions = [each for v in versions for each in (v, replace(v, max_choices=1))]
        return [version for version in dict.fromkeys(versions) if version != self]


def neutral_sampling(llm: LLM) -> list[str]:
    """Return the fields with which a request overrides the server's own sampling defaults."""
    routing, traits = llm.params.get("provider"), llm.traits
    if isinstance(routing, dict) and routing.get("require_parameters"):
        return []  # The router would then leave out every host that lacks one of them.
    if not (traits.takes_temperature and traits.obeys_temperature):
        return []
    if traits.vendor not in ("", llm.provider.vendor):
        return []  # A gateway passes fields on to the vendor, who may refuse them.
    return [name for name in llm.provider.neutral_sampling if name not in llm.params]


def routing_field(llm: LLM) -> str:
    """Return the field that keeps a stream with one prompt cache, or an empty string."""
    is_openai = llm.traits.vendor == "openai" and llm.provider.wire == "openai"
    field = llm.provider.routing_field or ("prompt_cache_key" if is_openai else "")
    return "" if llm.completions or field in llm.params else field


class ParamFallback:
    """Holds one learner's `RequestParams`, and changes them when the server needs others.

    In its methods, `base` is the learner's parameters when a request began, and `sent` is the
    same with that request's own output limit and number of samples.
    """

    def __init__(
        self, llm: LLM, params: RequestParams, save: Callable[[RequestParams], None]
    ) -> None:
        self._llm, self.params, self._save = llm, params, save
        self._max_choices_received, self._short_responses = 1, 0
        self._guesses: list[RequestParams] = []
        """What is left to try after a rejection that gave no reason. The last is the original."""
        self._refused_total = math.inf
        """The fewest tokens, of prompt and output limit together, that overflowed the context."""

    def change(self, base: RequestParams, new: RequestParams) -> None:
        """Switch to new parameters, unless another request has changed them since `base`."""
        if base == self.params:
            self.params = new
            self._save(new)

    def set_temperature(self, temperature: float | None) -> None:
        """Send this temperature from now on. With None, the model uses its own."""
        self.change(self.params, replace(self.params, temperature=temperature))

    def start_marking_cache(self, style: CacheStyle | None) -> None:
        """Add markers for prompt caching, now that a reply has shown which model answers."""
        if not self._llm.completions:
            self.params = replace(self.params, cache_marks=style)

    def rule_out_hidden_thinking(self, max_tokens: int) -> None:
        """Go back to an earlier output limit, and stop raising it for untagged long replies."""
        new = replace(self.params, max_tokens=max_tokens, no_hidden_thinking=True)
        self.change(self.params, new)

    def reset_max_choices(self) -> None:
        """Allow all samples in one request again, even if an earlier run had to ask for fewer.

        That run's limit may have had another cause, and trying costs nothing.
        """
        if self.params.max_choices < MAX_SAMPLES:
            self.change(self.params, replace(self.params, max_choices=MAX_SAMPLES))

    def max_tokens_for(self, size: int) -> int:
        """Return the output limit, halved until it fits the context beside `size` prompt bytes."""
        limit = self.params.max_tokens
        while limit > MIN_OUTPUT_LIMIT and _total_tokens(size, limit) >= self._refused_total:
            limit = max(limit // 2, MIN_OUTPUT_LIMIT)
        return limit

    def adapt_to_response(
        self, response: Reply, *, base: RequestParams, sent: RequestParams
    ) -> None:
        """Keep a local model's precision, and the number of samples that a server gives at most.

        One short response may be a passing fault, so it takes two to ask for fewer samples.
        """
        self._guesses = []
        received = 1 + len(response.other_choices)
        self._max_choices_received = max(self._max_choices_received, received)
        if self._max_choices_received < sent.choices and not response.is_refusal:
            self._short_responses += 1
            if self._short_responses > 1:
                self.change(base, replace(base, max_choices=self._max_choices_received))
        if self._llm.is_local and base.dtype is None:
            self.change(base, replace(base, dtype=response.sent["dtype"]))

    def adapt_to_error(
        self,
        error: ProviderError,
        *,
        base: RequestParams,
        sent: RequestParams,
        size: int,
        has_new_replies: bool,
        has_replies: bool,
    ) -> None:
        """Change the parameter that made a request fail, or raise the error if none did.

        `has_new_replies` is about this run, and `has_replies` about earlier runs too.
        """
        message = error.details if isinstance(error, RejectedError) else str(error)
        limit = sent.max_tokens
        may_lower = not self._llm.max_tokens and limit > MIN_OUTPUT_LIMIT
        # Only a rejection can be about `n`, and only if the server has never given that many.
        may_refuse_n = (
            isinstance(error, RejectedError) and sent.choices > self._max_choices_received
        )
        if may_refuse_n and (fewer := base.with_fewer_choices(sent.choices, message)):
            self.change(base, fewer)
        elif isinstance(error, MaxTokensError):
            if not may_lower:
                raise FatalError(f"{error} (see {setting('max_tokens')})")
            allowed = error.allowed if 0 < error.allowed < limit else limit // 2
            self.change(base, replace(base, max_tokens=allowed, max_tokens_ceiling=allowed))
        elif isinstance(error, ContextLengthError) and may_lower and _blames_output(message, limit):
            self._refused_total = min(self._refused_total, _total_tokens(size, limit))
        elif isinstance(error, RejectedError):
            new = base.after_rejection(self._llm, message)
            if not new and not has_new_replies:
                new = self._next_guess(base, sent)
            if not new:
                raise error
            if new.temperature != base.temperature and has_replies:
                raise FatalError(
                    f"it no longer takes the temperature that its earlier replies had ({error}). "
                    f"Start a new curve with {setting('afresh', placeholder='TAG')}"
                )
            self.change(base, new)
        else:
            raise error

    def _next_guess(self, base: RequestParams, sent: RequestParams) -> RequestParams | None:
        """Return the next plainer parameters to try. If none helped, go back and return None."""
        if not self._guesses:
            self._guesses = [*base.plainer_versions(asks_for_several=sent.choices > 1), base]
        guess = self._guesses.pop(0)
        if self._guesses:
            return guess
        self.change(base, guess)
        return None


def _total_tokens(size: int, max_tokens: int) -> int:
    """Estimate how much of the context a prompt of `size` bytes and its output limit take."""
    return size // 2 + max_tokens


def _blames_output(message: str, limit: int) -> bool:
    """Return whether a context-length error mentions the output limit, and not just the prompt."""
    pattern = rf"\b({limit}|{limit:,})\b|max_(new_)?tokens|completion|output"
    return bool(re.search(pattern, message))
