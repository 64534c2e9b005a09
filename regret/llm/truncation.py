"""Noticing, from the prompt tokens that it reports, that a server cut a prompt and answered."""

import bisect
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
        share *= 1 if self._numeric else 3
        return seen.tokens < last.tokens + due - slack - share * last.tokens - tokens


def truncated_among(prompts: Sequence[Seen]) -> set[int]:
    """Of one model's unrelated prompts in one layout, those that were cut.

    Counts include a chat template of unknown size, so a low ratio alone is no evidence.
    """
    sizes: dict[int, list[int]] = {}
    for seen in prompts:
        sizes.setdefault(seen.tokens, []).append(seen.size)
    sound: list[Seen] = []
    cut: set[int] = set()
    for seen in sorted(prompts, key=lambda seen: seen.size):
        at = bisect.bisect(sound, seen.size / 1.5, key=lambda other: other.size)
        shorter, alike = sound[at - 1] if at else None, sizes[seen.tokens]
        # Prompts of clearly different lengths do not all have the top count by chance.
        suspect = len(sizes) > 1 and seen.tokens == max(sizes) and max(alike) > 1.1 * min(alike)
        if shorter:
            suspect |= seen.size - shorter.size > _MOST_BYTES_A_TOKEN * (
                seen.tokens - shorter.tokens
            )
            sparse = seen.tokens / seen.size < 0.6 * shorter.tokens / shorter.size
            suspect |= sparse and len(set(alike)) >= 5 and shorter.size >= max(1000, shorter.tokens)
        if suspect and seen.tokens >= _SMALLEST_CONTEXT:
            cut.add(seen.position)
        else:
            sound.append(seen)
    return cut
