"""A model's reply, and reading the number in it. Nothing is guessed."""

import re
from dataclasses import dataclass, field
from typing import Any

from regret.questions import LARGEST_PREDICTION

_CUT = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_REFUSED = ("refusal", "content_filter")
_THINKING = r"<(?:think|thinking|thought|reasoning)>|\[THINK\]"
_THOUGHT = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]", re.IGNORECASE)
_NUMBER = (
    r"(?P<number>[-+−]?(?:(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)"
    r"(?:[eE][-+−]?[0-9]+)?)"
)
_MARKUP = re.compile(r"^\s*(?:#+ |> |```[a-z]*\s*$)|\\boxed\{|\\[()\[\]]|[`$]", re.MULTILINE)
_EDGE = r"[\s*_\"'}]*"
_LABEL = rf"{_EDGE}(?:(?i:output){_EDGE}:{_EDGE})?"
_ALONE = re.compile(rf"{_LABEL}{_NUMBER}{_EDGE}\.?{_EDGE}")
_ONLY_LABEL = re.compile(_LABEL)
_STATED = re.compile(
    r"\b(?:output|answer|estimate|prediction)\b(?:(?: value)? of|(?:(?!\. ).)*?(?:\bis|\bbe|[:=≈]))"
    r":?(?: approximately| around| about| roughly)?"
    rf"{_EDGE}{_NUMBER}{_EDGE}\.?{_EDGE}$",
    re.IGNORECASE,
)
_ABOUT_A_FEATURE = re.compile(rf"(?i)feature ?\d+ ?[:=]{_EDGE}{_NUMBER}{_EDGE}\.?$")
_LONGEST_LINE = 400


@dataclass(frozen=True)
class Reply:
    """What the store keeps of a response."""

    text: str
    finish_reason: str = ""
    model: str = ""
    """The model that answered, as the server names it."""
    input_tokens: int | None = None
    """The whole prompt, cached or not."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int | None = None
    thought: bool = False
    cost: float | None = None
    sent: dict[str, Any] = field(default_factory=dict)
    """The request's fields, other than the prompt."""

    @property
    def cut(self) -> bool:
        return self.finish_reason in _CUT

    @property
    def cut_while_thinking(self) -> bool:
        thought = self.thought or re.search(_THINKING, self.text, re.IGNORECASE)
        return bool(thought) and self.cut and self.number() is None

    def number(self, explained: bool = False) -> float | None:
        """The prediction, or None. If `explained`, a closing sentence may state it.

        >>> Reply("**Output:** −1,234.5").number(), Reply("3 to 5").number()
        (-1234.5, None)
        >>> Reply(" 12", "length").number(), Reply(" 12\\nFeature", "length").number()
        (None, 12.0)
        """
        if self.finish_reason in _REFUSED:
            return None
        lines = _MARKUP.sub("", _THOUGHT.split(self.text)[-1]).split("\n")
        # The token limit may have cut the last line anywhere, even inside a number.
        lines = [line.strip() for line in (lines[:-1] if self.cut else lines)]
        lines = [line for line in lines if len(line) > _LONGEST_LINE or not _is_label(line)]
        if not lines:
            return None
        match = len(lines[0]) <= _LONGEST_LINE and _ALONE.fullmatch(lines[0])
        if explained and not match and not self.cut:
            ending = lines[-1][-_LONGEST_LINE:]
            match = not _ABOUT_A_FEATURE.search(ending) and _STATED.search(ending)
        if not match:
            return None
        value = float(match["number"].replace(",", "").replace("−", "-"))
        return value if abs(value) <= LARGEST_PREDICTION else None


def _is_label(line: str) -> bool:
    return _ONLY_LABEL.fullmatch(line) is not None
