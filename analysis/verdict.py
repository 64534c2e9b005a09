"""The verdict on a learner's regret, and the rules that give it, whatever the evidence."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Verdict = Literal["sublinear", "slow", "linear", "flat", "inconclusive"]
SUBLINEAR_BELOW, LINEAR_ABOVE = 0.95, 0.75
FLAT_SHARE = 0.01
"""Of the running mean's excess loss: a learner with less has stopped gaining regret."""
FEWEST_STEPS = 20
LOWEST_EXPONENT, HIGHEST_EXPONENT = -3.0, 5.0
_UNSEEN_LOSSES = 3
"""What has not happened in n tries may still happen up to 3 times in n, at 95% confidence."""


class Exponent(NamedTuple):
    """α in regret ∝ t^α, and its interval."""

    value: float
    low: float
    high: float


class Point(NamedTuple):
    examples: float
    excess: float


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    exponent: Exponent | None
    """None unless there is clearly some excess loss."""
    evidence: Literal["probes", "steps"]
    first_step: int
    last_step: int
    """The range that the verdict covers."""
    slope: tuple[Point, Point] | None = None
    """The ends of the fitted power law."""
    is_settled: bool = False
    """Whether the verdict is safe to stop at, although it has been looked at before."""


def verdict_of(exponent: Exponent | None, *, flat: bool, looks_flat: bool = False) -> Verdict:
    """What `looks_flat`, but has not been shown to be, is not called linear meanwhile.

    >>> intervals = [(0.7, 0.9), (0.8, 0.9), (0.7, 1)]
    >>> [verdict_of(Exponent(0.85, *ends), flat=False) for ends in intervals]
    ['sublinear', 'slow', 'inconclusive']
    """
    if flat:
        return "flat"
    if exponent is None:
        return "inconclusive"
    if exponent.high < SUBLINEAR_BELOW:
        return "slow" if exponent.low > LINEAR_ABOVE else "sublinear"
    return "linear" if exponent.low > LINEAR_ABOVE and not looks_flat else "inconclusive"


def is_negligible(excess: float, average_excess: float) -> bool:
    return excess <= FLAT_SHARE * max(average_excess, 0)


def is_flat(*, upper_bound: float, largest: float, count: int, average_excess: float) -> bool:
    """Whether the late excess loss is shown to be negligible, or negative.

    `upper_bound` is that of its mean over `count` predictions, and `largest` the most that one of
    them had. No interval can tell of rare losses that have not been seen, so a few are added.
    """
    unseen = _UNSEEN_LOSSES * max(largest, average_excess, 0) / count
    return is_negligible(upper_bound + unseen, average_excess)
