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

_TEMPLATE_CHANGE = 48


class TokenCount(NamedTuple):
    """A prompt's place among others, its size in bytes, and the tokens that the server counted."""

    position: int
    size: int
    tokens: int

    @property
    def impossible(self) -> bool:
        return self.tokens >= _SMALLEST_CONTEXT and self.size > _MOST_BYTES_A_TOKEN * self.tokens


class Watch:
    """Follows one stream's prompts in order. Tokens must keep pace with bytes.

    A small shortfall may only be a change of chat template, as when a router changes providers. It
    is held in doubt until later prompts either catch up or fall further behind.
    """

    def __init__(self, uniform: bool) -> None:
        """Rows of the catalog are `uniform` in their tokens for each byte. A user's may not be."""
        self._uniform = uniform
        self._rising: list[TokenCount] = []
        self._doubt: TokenCount | None = None
        self._wavers = False

    def see(self, count: TokenCount, relation: Relation) -> int | None:
        """The position of the first prompt that was cut, once it is certain that one was."""
        shortfall = self._shortfall(count, relation)
        if count.impossible or shortfall > 0:
            self._doubt = self._doubt or count
            return self._first_cut() if count.impossible or shortfall > _TEMPLATE_CHANGE else None
        self._wavers, self._doubt = self._wavers or self._doubt is not None, None
        if not self._rising or count.tokens > self._rising[-1].tokens:
            self._rising.append(count)
        return None

    def conclude(self) -> int | None:
        """With no more prompts to come, a doubt stands, unless earlier ones came to nothing."""
        return None if self._wavers else self._first_cut()

    def _first_cut(self) -> int | None:
        if (doubt := self._doubt) is None:
            return None
        # Counts that level off have met a ceiling, which the first to reach it may have passed.
        level = self._rising and doubt.tokens >= 0.98 * self._rising[-1].tokens
        return next((s for s in self._rising if level and s.tokens >= doubt.tokens), doubt).position

    def _shortfall(self, count: TokenCount, relation: Relation) -> float:
        if not self._rising or self._rising[-1].size - self._rising[0].size < 100:
            return 0  # A count that has not yet been seen to rise says nothing.
        first, last = self._rising[0], self._rising[-1]
        due = (count.size - last.size) * (last.tokens - first.tokens) / (last.size - first.size)
        slack = min(0.6 * abs(due), 0.15 * abs(due) + 12) if self._uniform else 0.8 * abs(due)
        share, tokens = _LEEWAY[relation]
        share *= 1 if self._uniform else 3
        return last.tokens + due - slack - share * last.tokens - tokens - count.tokens


def truncated_among(prompts: Sequence[TokenCount]) -> set[int]:
    """Of one model's unrelated prompts in one layout, those that were cut.

    Counts include a chat template of unknown size, so a low ratio alone is no evidence.
    """
    sizes: dict[int, set[int]] = {}
    for count in prompts:
        sizes.setdefault(count.tokens, set()).add(count.size)
    # Prompts of clearly different lengths do not all have the top count by chance.
    top = max(sizes)
    clamped = max(sizes[top]) > 1.1 * min(sizes[top])
    sound: list[TokenCount] = []
    cut: set[int] = set()
    for count in sorted(prompts, key=lambda count: count.size):
        at = bisect.bisect(sound, count.size / 1.5, key=lambda other: other.size)
        shorter, alike = sound[at - 1] if at else None, sizes[count.tokens]
        suspect = clamped and count.tokens == top
        if shorter:
            suspect |= count.size - shorter.size > _MOST_BYTES_A_TOKEN * (
                count.tokens - shorter.tokens
            )
            sparse = count.tokens / count.size < 0.6 * shorter.tokens / shorter.size
            suspect |= sparse and len(alike) >= 5 and shorter.size >= max(1000, shorter.tokens)
        if suspect and count.tokens >= _SMALLEST_CONTEXT:
            cut.add(count.position)
        else:
            sound.append(count)
    return cut
