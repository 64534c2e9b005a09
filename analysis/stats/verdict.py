"""The verdicts on a learner's regret, and the rules that apply to steps and probes alike."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

RULES_VERSION = 3
"""Raise this whenever the same predictions would give other values in the `RULE_COLUMNS`.

`verify` compares those columns only in a folder that was written under today's rules.
"""
RULE_COLUMNS = (
    *("verdict", "exponent", "exponent_low", "exponent_high"),
    *("evidence", "verdict_from", "verdict_to"),
    *("rank", "shared_mean_loss", "shared_rows", "mean_loss_low", "mean_loss_high"),
    *("final_regret_low", "final_regret_high"),
    *("plateau", "plateau_size", "plateau_low", "plateau_high"),
)
"""The columns of `summary.csv` whose rules have changed between releases."""

Verdict = Literal["sublinear", "slow", "linear", "flat", "inconclusive"]
SUBLINEAR_BELOW, LINEAR_ABOVE = 0.95, 0.75
MIN_STEPS = 20
"""A curve with fewer steps than this is always inconclusive."""
MIN_EXPONENT, MAX_EXPONENT = -3.0, 5.0
"""The range in which α is looked for. An estimate or a bound outside it is reported as None."""
MIN_PREDICTIONS_FOR_FLAT = 200
"""With fewer predictions, one large loss in fifty could be missed."""
_UNSEEN_LOSSES = 3
"""The rule of three: an event not seen in n trials may have a rate of 3/n, at 95% confidence."""


class Exponent(NamedTuple):
    """An estimate of α with its confidence interval. An end with no bound is infinite."""

    value: float | None
    """This is None if the data give only a bound, as when the late excess may be zero."""
    low: float
    high: float

    @property
    def straddles_a_threshold(self) -> bool:
        """True if the interval has values of α on both sides of one of the verdict's thresholds."""
        return any(self.low <= each <= self.high for each in (LINEAR_ABOVE, SUBLINEAR_BELOW))

    def finite(self) -> tuple[float | None, float | None, float | None]:
        """Return the estimate and the interval's ends, with None for an end that has no bound."""
        low, high = (end if math.isfinite(end) else None for end in (self.low, self.high))
        return self.value, low, high


@dataclass(frozen=True)
class Judgement:
    """A verdict on one regret curve, with its exponent and the evidence that it came from."""

    verdict: Verdict
    exponent: Exponent | None
    """The exponent is None if the data put no bound on it."""
    evidence: Literal["probes", "steps"]
    first_step: int
    last_step: int
    """The verdict covers the steps from `first_step` to this one."""
    has_seen_excess: bool = False
    """True if the probes of any seed or step had more excess loss than rounding explains."""
    level_spread: float = 0.0
    """The standard deviation of the level from seed to seed, if the probes' seeds show it."""
    holds_rows_fixed: bool = False
    """True if α is for the same rows of an ordered table, and the steps do not confirm it.

    It then says whether the learner learns. Its regret also depends on how hard later rows are.
    """
    includes_difficulty: bool = False
    """True if α is from the steps of ordered data, in which later steps may be easier or harder.

    It then says how the regret grows, but not whether the learner learns.
    """
    is_settled: bool = False
    """True if the verdict is firm, even allowing for repeated testing."""
    is_stable: bool = False
    """True if it is settled, and further probes would be unlikely to change its word."""


def verdict_of(exponent: Exponent | None, *, flat: bool, looks_flat: bool = False) -> Verdict:
    """Return the verdict that follows from α's interval and from whether regret is flat.

    Regret that `looks_flat`, but has not been shown to be flat, is not called linear or slow.

    >>> intervals = [(0.7, 0.9), (0.8, 0.9), (0.7, 1)]
    >>> [verdict_of(Exponent(0.85, *ends), flat=False) for ends in intervals]
    ['sublinear', 'slow', 'inconclusive']
    """
    if flat:
        return "flat"
    if exponent is None:
        return "inconclusive"
    is_above = exponent.low > LINEAR_ABOVE and not looks_flat
    if exponent.high < SUBLINEAR_BELOW:
        return "slow" if is_above else "sublinear"
    return "linear" if is_above else "inconclusive"


def is_flat(*, upper_bound: float, largest: float, count: int, rounding: float) -> bool:
    """Return True if the late excess loss is shown to be no more than `rounding` explains.

    `upper_bound` is the upper confidence bound of its mean over `count` predictions, and `largest`
    is the maximum excess among them. An interval cannot reflect rare losses that were never seen,
    so an allowance for them is added.
    """
    return upper_bound + _UNSEEN_LOSSES * max(largest, 0) / count <= rounding
