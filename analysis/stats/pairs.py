"""The verdict from paired excess losses: the same queries, after a short and a long history.

Most of the variation in a loss comes from the query, and that cancels between the two answers.
`docs/method.md` explains the method, and `docs/calibration.md` gives its error rates.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from analysis.stats.intervals import Floats, Ints, t_quantile
from analysis.stats.verdict import (
    LINEAR_ABOVE,
    MAX_EXPONENT,
    MIN_EXPONENT,
    MIN_PREDICTIONS_FOR_FLAT,
    SUBLINEAR_BELOW,
    Exponent,
    Judgement,
    Verdict,
    is_flat,
    verdict_of,
)

STABLE_WIDTH = 0.1
"""An interval of α that straddles a threshold is narrowed to this, if probes cost no money."""
STABLE_FLAT_SEEDS = 128
"""Such probes test `flat` on so many seeds, since a learner may fail on a few of them."""
_CONFIDENCE, _CONFIDENCE_TO_STOP = 0.95, 0.995
_EXPONENTS = np.linspace(MIN_EXPONENT, MAX_EXPONENT, 4001).round(3)


@dataclass(frozen=True, kw_only=True)
class Pairs:
    """Paired excess losses, after a short and a long history, for each query or each seed."""

    short: Floats
    long: Floats
    growth: float
    """The ratio of the steps that the two histories stand for."""
    largest: float
    """The maximum excess loss of any one prediction at the long history."""
    predictions: int
    """The number of predictions at the long history."""
    rounding: float = 0.0
    """The excess loss that the rounding of the data explains."""
    clusterings: Sequence[Ints] = ()
    """Each array gives every pair a cluster, within which pairs may be correlated."""
    limit_variance: float = 0.0
    """The variance of the comparator's limit, if that was estimated apart and subtracted."""
    limit_margin: float = 0.0
    """How far the limit may be off, either way, however many steps it was estimated from."""
    has_noise: bool = False
    """This is true if the targets have noise of a known size, beyond that of rounding."""
    is_thinned: bool = False
    """This is true if the short history's rows are spread over the whole of the long one."""

    @cached_property
    def _covariances(self) -> list[tuple[Floats, int]]:
        """For each clustering, the covariance of the two means and its degrees of freedom."""
        residuals = np.column_stack([self.long, self.short])
        residuals = (residuals - residuals.mean(axis=0)) / len(residuals)
        found = []
        for clusters in [np.arange(len(residuals)), *self.clusterings]:
            _, numbered = np.unique(clusters, return_inverse=True)
            sums = np.column_stack([np.bincount(numbered, column) for column in residuals.T])
            if (count := len(sums)) > 1:
                # An error in the limit moves both means alike.
                found.append((sums.T @ sums * count / (count - 1) + self.limit_variance, count - 1))
        return found

    @property
    def exponent_estimate(self) -> float | None:
        """The α that the two means imply, or None unless both are positive."""
        long, short = self.long.mean(), self.short.mean()
        if long <= 0 or short <= 0:
            return None
        return 1 + math.log(long / short) / math.log(self.growth)

    def bounds(self, shares: Floats, confidence: float) -> tuple[Floats, Floats]:
        """Return the interval of the mean of `long - share * short`, for each of these shares.

        It is the widest that any of the clusterings gives.
        """
        margin = np.zeros(len(shares))
        for ((of_long, shared), (_, of_short)), degrees in self._covariances:
            variance = (of_long - 2 * shares * shared + shares**2 * of_short).clip(0)
            margin = np.maximum(margin, t_quantile(degrees, confidence) * np.sqrt(variance))
        margin += abs(1 - shares) * self.limit_margin
        mean = self.long.mean() - shares * self.short.mean()
        return mean - margin, mean + margin

    def late_excess_bounds(self, confidence: float) -> tuple[float, float]:
        """Return the interval of the mean excess loss at the long history."""
        (low,), (high,) = self.bounds(np.zeros(1), confidence)
        return float(low), float(high)


def judge_pairs(by_history: Sequence[Pairs], *, first_step: int, last_step: int) -> Judgement:
    """Return the verdict that paired excess losses support, and whether probing can stop.

    There are `Pairs` for each kind of short history, and all have the same long one.
    """
    pairs = by_history[0]
    looks_flat = pairs.long.mean() <= pairs.rounding
    exponent = _cautious_exponent(by_history, _CONFIDENCE)
    is_clearly_positive = pairs.has_noise and pairs.late_excess_bounds(_CONFIDENCE)[0] > 0

    def verdict_at(confidence: float, exponent: Exponent | None) -> Verdict:
        # If the excess is clearly positive and clearly falling, α says more than "flat" would.
        is_falling = is_clearly_positive and exponent and exponent.high < LINEAR_ABOVE
        flat = not is_falling and _is_flat(pairs, confidence)
        return verdict_of(exponent, flat=flat, looks_flat=looks_flat)

    verdict = verdict_at(_CONFIDENCE, exponent)
    # Stopping at the first firm verdict would be repeated testing. So the verdict must also hold
    # at a far higher confidence (the Haybittle-Peto rule), or its interval must be so narrow that
    # it cannot be inconclusive.
    strict = verdict_at(_CONFIDENCE_TO_STOP, _cautious_exponent(by_history, _CONFIDENCE_TO_STOP))
    width = exponent.high - exponent.low if exponent else math.inf
    is_narrow = width < SUBLINEAR_BELOW - LINEAR_ABOVE and not looks_flat
    is_settled = strict != "inconclusive" or is_narrow
    if verdict == "flat":
        may_change = len(pairs.long) < STABLE_FLAT_SEEDS
    else:
        straddles = exponent is not None and exponent.straddles_a_threshold
        may_yet_be_flat = bool(looks_flat) and not pairs.has_noise
        may_change = may_yet_be_flat or (straddles and width > STABLE_WIDTH)
    return Judgement(
        verdict=verdict,
        # An excess that is mere rounding has no rate of its own.
        exponent=None if verdict == "flat" else exponent,
        evidence="probes",
        first_step=first_step,
        last_step=last_step,
        has_seen_excess=bool((pairs.long > pairs.rounding).any()),
        is_settled=is_settled,
        is_stable=is_settled and not may_change,
    )


def _cautious_exponent(by_history: Sequence[Pairs], confidence: float) -> Exponent | None:
    """Return the α that shows the least change. If that is a fall, all must bear it out.

    So learning is claimed only if the long history is better than every kind of short one. But
    where neighbouring rows are alike, a thinned history is as good as the whole, even for a
    learner that learns. So another kind must bear out a lack of learning.
    """

    def change(exponent: Exponent) -> float:
        return math.inf if exponent.value is None else abs(exponent.value - 1)

    exponents = [_exponent(pairs, confidence) for pairs in by_history]
    unthinned = [
        each for each, pairs in zip(exponents, by_history, strict=True) if not pairs.is_thinned
    ]
    exponent = min(exponents, key=change)
    exponent = exponent._replace(low=min(exponent.low, min(unthinned, key=change).low))
    if exponent.high < 1:
        exponent = exponent._replace(high=max(each.high for each in exponents))
    return None if math.isinf(exponent.low) and math.isinf(exponent.high) else exponent


def _exponent(pairs: Pairs, confidence: float) -> Exponent:
    """Estimate α with Fieller's interval: each α at which long = growth^(α−1) × short may hold."""
    late_low, late_high = pairs.late_excess_bounds(confidence)
    if late_high <= 0:  # There is no excess, and so no rate.
        return Exponent(None, -math.inf, math.inf)
    lows, highs = pairs.bounds(pairs.growth ** (_EXPONENTS - 1), confidence)

    # Each bound is the last α that is ruled out, coming from its own side.
    low, high = -math.inf, math.inf
    if late_low > 0 and lows[0] > 0:
        # If every α is too low, the early excess is negative, and all that follows is growth.
        low = 1.0 if (lows > 0).all() else float(_EXPONENTS[np.argmin(lows > 0) - 1])
    if (highs < 0).any() and highs[0] >= 0:
        high = float(_EXPONENTS[np.argmax(highs < 0)])
    elif highs[0] < 0:  # Even the lowest α is too high, so regret grows more slowly than ln t.
        high = 0.0

    value = pairs.exponent_estimate
    is_in_range = value is not None and MIN_EXPONENT < value < MAX_EXPONENT
    return Exponent(value if is_in_range else None, low, high)


def _is_flat(pairs: Pairs, confidence: float) -> bool:
    """Return True if the excess at the long history is shown to be no more than rounding."""
    return pairs.predictions >= MIN_PREDICTIONS_FOR_FLAT and is_flat(
        upper_bound=pairs.late_excess_bounds(confidence)[1],
        largest=pairs.largest,
        count=pairs.predictions,
        rounding=pairs.rounding,
    )
