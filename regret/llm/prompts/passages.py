"""The text with which a model is scored: a prompt that goes on with its own target."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from regret.llm.prompts.turns import TO_ASSISTANT

_PROBE_TARGETS = (123456.123456789, -7.7777777777777)
"""Two targets whose texts differ at both ends, however they are formatted."""


class Target(NamedTuple):
    """Where one target stands in a passage, in characters."""

    prompt_end: int
    start: int
    stop: int
    """The number's text runs from `start` to here."""
    example_end: int

    def moved(self, by: int) -> "Target":
        """Return the same target in a text that has so many more characters before it."""
        return Target(*(position + by for position in self))


class Continuation(NamedTuple):
    """A query followed by its target, and by whatever ends an example."""

    text: str
    target: Target
    is_example: bool
    """True if later prompts show the row with just this text."""

    @property
    def number(self) -> str:
        """The target's own text."""
        return self.text[self.target.start : self.target.stop]


def continued(query: str, example_with: Callable[[float], str], target: float) -> Continuation:
    r"""Return a query with its target after it, written as its example would write it.

    Nothing else of the example comes before the target, since it may show more than the query.

    >>> [continued(q, lambda y: f"f(1) = {y};\n", 2.5).text for q in ("f(1) =", "f(1)?")]
    ['f(1) = 2.5;\n', 'f(1)? 2.5;\n']
    """
    example = example_with(target)
    versions = [example, *map(example_with, _PROBE_TARGETS)]
    before = _common_start(versions)
    after = _common_start([each[len(before) :][::-1] for each in versions])[::-1]
    number = example[len(before) : len(example) - len(after)]
    is_example = before.rstrip() == query.rstrip() or TO_ASSISTANT in before
    if not is_example:
        has_gap = query != query.rstrip()
        before = query if has_gap else query + before[len(before.rstrip()) :]
    text, stop = before + number + after, len(before) + len(number)
    prompt_end = min(len(query), len(before))
    return Continuation(text, Target(prompt_end, len(before), stop, len(text)), is_example)


def _common_start(texts: list[str]) -> str:
    columns = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))
    return "".join(column[0] for column in columns)
