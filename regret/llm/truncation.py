"""Noticing, from the prompt tokens that it reports, that a server cut a prompt and answered."""

import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

Relation = Literal["extends", "grows", "slides"]
"""A prompt begins with the one before, or has its examples and more, or has dropped some."""

_LEEWAY: dict[Relation, tuple[float, int]] = {
    "extends": (0, 0),
    "grows": (0.02, 16),
    "slides": (0.15, 16),
}
# No real context is smaller, and no tokenizer gets so many bytes of a table into a token.
_SMALLEST_CONTEXT, _MOST_BYTES_A_TOKEN = 256, 8


class Seen(NamedTuple):
    position: int
    size: int
    tokens: int

    @property
    def impossible(self) -> bool:
        return self.tokens >= _SMALLEST_CONTEXT and self.size > _MOST_BYTES_A_TOKEN * self.tokens


class Watch:
    """Follows one stream's prompts in order. Tokens must keep pace with bytes."""

    def __init__(self, numeric: bool) -> None:
        self._numeric = numeric
        self._rising: list[Seen] = []

    def first_truncated(self, seen: Seen, relation: Relation) -> int | None:
        """Having seen one more prompt, the index of the first that was cut, if any was."""
        rising = self._rising
        if seen.impossible or self._falls_short(seen, relation):
            # Counts that level off have met a ceiling, which the first to reach it may have passed.
            level = rising and seen.tokens >= 0.98 * rising[-1].tokens
            return next((s for s in rising if level and s.tokens >= seen.tokens), seen).position
        if not rising or seen.tokens > rising[-1].tokens:
            rising.append(seen)
        return None

    def _falls_short(self, seen: Seen, relation: Relation) -> bool:
        if not self._rising or self._rising[-1].size - self._rising[0].size < 100:
            return False  # A count that has not yet been seen to rise says nothing.
        first, last = self._rising[0], self._rising[-1]
        due = (seen.size - last.size) * (last.tokens - first.tokens) / (last.size - first.size)
        # Rows of numbers are much alike in tokens for their length; rows of text are not.
        slack = min(0.6 * abs(due), 0.15 * abs(due) + 12) if self._numeric else 0.8 * abs(due)
        share, tokens = _LEEWAY[relation]
        return seen.tokens < last.tokens + due - slack - share * last.tokens - tokens


def truncated_among(prompts: Sequence[Seen]) -> set[int]:
    """Of one model's unrelated prompts, those with too few tokens beside its shortest ones."""
    if not prompts:
        return set()
    shortest = sorted(prompts, key=lambda seen: seen.size)[: len(prompts) // 8 + 1]
    usual = statistics.median(seen.tokens / seen.size for seen in shortest)
    ceiling = max(seen.tokens for seen in prompts)
    sizes = [seen.size for seen in prompts if seen.tokens == ceiling]
    # Prompts of clearly different lengths do not have the same count by chance.
    clamped = len(sizes) < len(prompts) and max(sizes) > 1.1 * min(sizes)
    return {
        seen.position
        for seen in prompts
        if seen.tokens >= _SMALLEST_CONTEXT
        and (seen.tokens < 0.7 * usual * seen.size or (clamped and seen.tokens == ceiling))
    }
