"""A model's reply, with its token counts and its cost, in the same form for every provider."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from regret.llm.parsing import ReplyFormat, has_thinking_tags, parse_prediction

MAX_BYTES_PER_TOKEN = 8
"""No tokenizer fits more bytes of a table into one token, on average."""
_MAX_BYTES_PER_OUTPUT_TOKEN = 32

_HIT_MAX_TOKENS = ("length", "max_tokens")
_CUT_OFF = (*_HIT_MAX_TOKENS, "model_length", "model_context_window_exceeded")
_REFUSED = ("refusal", "content_filter", "safety", "recitation", "prohibited_content", "sensitive")
_COMPLETE = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "tool_calls", "tool_use", "")
"""The finish reasons that are known to mean a whole reply. Some servers never give one."""
UNFINISHED = "unfinished"
"""Our finish reason for a reply whose server shows in some other way that it is not whole."""
_STORED_NAMES = {"max_tokens": "cap", "max_tokens_was_given": "cap_was_given"}
"""The keys that the store's format has for these fields. The others are stored by name."""
_NOT_STORED = ("other_choices", "scores")
_FIELD_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}
_DEFAULT_READING = ReplyFormat()


class Choice(NamedTuple):
    """The parts of a response that differ from one of its samples to the next."""

    text: str
    finish_reason: str
    thought: bool
    reasoning: str


class Score(NamedTuple):
    """A target's text, and −ln of the probability that a model gives to it and to its end."""

    text: str
    nats: float


@dataclass(frozen=True)
class Reply:
    """One sample from a model, as it is stored. Until `split`, it stands for a whole response."""

    text: str
    finish_reason: str = ""
    model: str = ""
    """The model that answered, as the server names it."""
    input_tokens: int | None = None
    """The tokens of the whole prompt, including any that were cached."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int | None = None
    thought: bool = False
    """True if the server reported reasoning apart from the text."""
    reasoning: str = ""
    """As much of that reasoning as the server showed."""
    reasoning_tokens: int | None = None
    """How many of the output tokens were reasoning, if the server said."""
    cost: float | None = None
    """The cost in dollars, or None if it is unknown."""
    sent: dict[str, Any] = field(default_factory=dict)
    """The request's fields other than the prompt, with secrets masked."""
    tier: str = ""
    """The service tier that answered."""
    region: str = ""
    address: str = ""
    weights: str = ""
    """The identifier of the weights or the host that answered, as in `ModelIdentity`."""
    temperature: float | None = None
    max_tokens: int = 0
    """The output limit that was sent."""
    max_tokens_was_given: bool = False
    """True if the user chose the output limit."""
    received: float | None = None
    """The time of arrival, in seconds since 1970. Regret 0.1 stored none."""
    other_choices: tuple[Choice, ...] = ()
    """The response's samples after the first. It is empty after `split`."""
    choices: int = 1
    """The number of samples in the response that this one came from."""
    shares_its_prompt: bool = False
    """True if it came in the same response as another reply, which carries the cost."""
    scores: tuple[Score, ...] = ()
    """The scores of a passage's targets. It is empty after `split`."""
    nats: float | None = None
    """After `split`, the log loss of the one target that is its `text`, if that was scored."""
    share_of_passage: dict[str, float | None] = field(default_factory=dict)
    """After `split`, a scored target's even share of its passage's tokens and cost."""

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        """Return the reply that a dictionary from the store describes."""
        return cls(**{_FIELD_NAMES.get(key, key): value for key, value in stored.items()})

    def as_stored(self) -> dict[str, Any]:
        """Return the reply as a dictionary in the store's format."""
        fields = vars(self).items()
        return {_STORED_NAMES.get(k, k): value for k, value in fields if k not in _NOT_STORED}

    def split(self) -> list["Reply"]:
        """Return one reply for each of the response's samples, or for each of its scores.

        Only the total of the samples' output tokens is known, so it is divided evenly among them.
        A passage's last target keeps its token counts, since that one's own prompt is as long.
        """
        if self.scores:
            last = replace(self, scores=())
            earlier = replace(last, shares_its_prompt=True, input_tokens=0, output_tokens=0)
            earlier = replace(earlier, cached_tokens=0, cost=None if self.cost is None else 0.0)
            replies = [earlier] * (len(self.scores) - 1) + [last]
            return [
                replace(replies[at], text=text, nats=nats, share_of_passage=self._share(at))
                for at, (text, nats) in enumerate(self.scores)
            ]
        if not self.other_choices:
            return [self]
        count = 1 + len(self.other_choices)
        first = replace(self, other_choices=(), choices=count)
        later = replace(first, shares_its_prompt=True, cost=None if self.cost is None else 0.0)
        for name in ("output_tokens", "reasoning_tokens"):
            if total := getattr(self, name):
                share, rest = divmod(total, count)
                first = replace(first, **{name: share + rest})
                later = replace(later, **{name: share})
        return [first, *(replace(later, **choice._asdict()) for choice in self.other_choices)]

    def _share(self, position: int) -> dict[str, float | None]:
        """Return one scored target's share of the usage. The shares add up to the totals."""
        count = len(self.scores)
        share = {"cost": None if self.cost is None else self.cost / count}
        for name in ("input_tokens", "cached_tokens", "output_tokens"):
            total = getattr(self, name)
            share[name] = total and total * (position + 1) // count - total * position // count
        return share

    @property
    def reported_usage(self) -> dict[str, float | None]:
        """The values that replace its own in a report, so that a response's usage counts once."""
        if self.share_of_passage:
            return self.share_of_passage
        return {"input_tokens": 0, "cached_tokens": 0} if self.shares_its_prompt else {}

    @property
    def is_cut_off(self) -> bool:
        """True if the output limit or the end of the context stopped the reply."""
        return self.finish_reason.lower() in _CUT_OFF

    @property
    def is_unfinished(self) -> bool:
        """True if it ended for no reason that is known to be good, as when a server aborts."""
        return not (self.finish_reason.lower() in _COMPLETE or self.is_cut_off or self.is_refusal)

    @property
    def is_cut_before_its_limit(self) -> bool:
        """True if it was cut off although the output limit that was sent left room for more."""
        if not self.hit_max_tokens:
            return self.is_cut_off
        return self.output_tokens is not None and self.output_tokens < self.max_tokens

    @property
    def hit_max_tokens(self) -> bool:
        """True if the output limit stopped the reply."""
        return self.finish_reason.lower() in _HIT_MAX_TOKENS

    @property
    def is_refusal(self) -> bool:
        """True if the model or its provider refused to answer."""
        return self.finish_reason.lower().startswith(_REFUSED)

    @property
    def is_empty(self) -> bool:
        """True if the reply has no text, and no cut-off, refusal or reasoning explains that."""
        return not (self.text.strip() or self.is_cut_off or self.is_refusal or self.thought)

    @property
    def shows_thinking(self) -> bool:
        """True if the server reported reasoning, or the text has tags that mark it."""
        return self.thought or has_thinking_tags(self.text)

    @property
    def min_output_tokens(self) -> int:
        """The fewest output tokens that are plausible for this sample's text and reasoning."""
        if self.nats is not None:  # Its text was given, and not generated.
            return 0
        text, reasoning = (len(t.encode(errors="replace")) for t in (self.text, self.reasoning))
        tokens = text // _MAX_BYTES_PER_OUTPUT_TOKEN + reasoning // MAX_BYTES_PER_TOKEN
        return max(tokens, 1) if self.text or self.thought or self.is_cut_off else 0

    def number(self, reply_format: ReplyFormat = _DEFAULT_READING) -> float | None:
        r"""Return the prediction in the reply, in the target's own units, or None if it has none.

        >>> Reply("**Output:** −1,234.5").number(), Reply("3 to 5").number()
        (-1234.5, None)
        >>> Reply(" 12", "length").number(), Reply(" 12\nFeature", "length").number()
        (None, 12.0)
        """
        if self.is_refusal or self.is_unfinished:
            return None
        return parse_prediction(self.text, reply_format, is_cut_off=self.is_cut_off)
