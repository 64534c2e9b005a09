"""Finding the number of examples beyond which more examples stop reducing the error."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from analysis.stats.intervals import (
    RELATIVE_FLOAT_ERROR,
    Estimate,
    Floats,
    Ints,
    is_far_from,
    mean_interval,
    outlier_margin,
)

Answer = Literal[
    "plateau", "still improving", "getting worse", "too few seeds to tell", "too few sizes to tell"
]
_OUTLIER_REACH = 4
"""A kind of failed fit is allowed for up to this many times the last size that showed it."""
_MAX_SIZE_RATIO = 3
"""Two sizes that are further apart say too little about the last doubling."""
_MAX_LOG_RATIO = 100
"""A larger rise counts as this one, so that its exponential is finite."""


@dataclass(frozen=True)
class PlateauEstimate:
    """Whether a learning curve reaches a plateau and, if so, at what number of examples."""

    answer: Answer
    size: int | None = None
    """The smallest size from which the mean error stays within tolerance of the final error."""
    low: int | None = None
    """At the size just below this one, the error is shown to exceed the tolerance."""
    high: int | None = None
    """From this size on, the error is shown to be within the tolerance."""
    gain: Estimate | None = None
    """The share of the error that the last doubling of the examples took away."""
    level_from: int | None = None
    """This is `size`, but it is kept even if the intervals show no plateau."""


def choose_plateau(scaled: PlateauEstimate, unscaled: PlateauEstimate) -> PlateauEstimate:
    """Return the answer from each seed's scaled losses, unless the mean loss is far from it.

    Scaling narrows the intervals. But it misleads if the curve has another shape on those seeds
    whose targets are large, because they make up most of the mean loss.
    """
    size, high, later = scaled.size, scaled.high, unscaled.level_from
    if size and high and later and is_far_from(later, size, -math.inf, high):
        return unscaled
    gain = scaled.gain
    if gain and gain.low is not None and gain.high is not None and unscaled.gain:
        return scaled if gain.low <= unscaled.gain.mean <= gain.high else unscaled
    return scaled


def find_plateau(
    loss: Floats, sizes: Ints, tolerance: float, rows: Ints | None = None, *, in_nats: bool = False
) -> PlateauEstimate:
    """Find where a learning curve levels off, from losses of seeds by sizes by queries.

    Each size is paired with the largest. Any curve looks level near its end, so a plateau counts
    only if it is shown from half the largest size on, and that last doubling shows no gain.

    A loss `in_nats` is the logarithm of an error's size, plus an offset that depends on the units.
    So the tolerance and the gain are then shares of that size, and not of the loss.

    >>> sizes = np.array([25, 50, 100, 200, 400])
    >>> noise = np.random.RandomState(0).exponential(size=(20, 1, 100))
    >>> found = find_plateau(noise * np.maximum(100 / sizes, 1)[:, None], sizes, 0.05)
    >>> found.answer, found.size, found.gain.mean
    ('plateau', 100, 0.0)
    """
    present = np.flatnonzero(~np.isnan(loss).all(axis=(0, 2)) & (sizes > 0))  # 0 has no double.
    if len(present) < 2 or 2 * sizes[present[0]] > sizes[present[-1]]:
        return PlateauEstimate("too few sizes to tell")
    half = sizes[present][2 * sizes[present] <= sizes[present[-1]]].max()
    doubling = int(np.searchsorted(sizes, half)), present[-1]
    gain = _last_gain(loss, sizes, rows, *doubling, in_nats=in_nats)
    has_last_doubling = sizes[present[-1]] <= _MAX_SIZE_RATIO * half
    last_gain = gain if has_last_doubling else None
    final = loss[:, present[-1]]
    tolerated = final + math.log1p(tolerance) if in_nats else final * (1 + tolerance)
    size = low = high = int(sizes[present[0]])
    margins: dict[int, float] = {}
    for at, next_size in zip(present[:-1], sizes[present[1:]].tolist(), strict=True):
        excess = loss[:, at] - tolerated
        by_seed = np.nanmean(excess[~np.isnan(excess).all(axis=1)], axis=1)
        if len(by_seed) < 2:
            return PlateauEstimate("too few seeds to tell", gain=last_gain)
        mean, excess_low, excess_high, _ = mean_interval(
            excess, None if rows is None else rows[:, at]
        )
        assert excess_low is not None
        assert excess_high is not None
        if mean > 0:
            size = next_size
        if excess_low > 0:
            low = next_size
        # A kind of failed fit that a smaller size shows may only have become too rare to be seen.
        margins[sizes[at]] = outlier_margin(by_seed, fits=len(by_seed))
        margin = max(each for seen, each in margins.items() if _OUTLIER_REACH * seen >= sizes[at])
        if excess_high + margin > 0:
            high = next_size
    is_improving = low > half or (gain and (gain.low or 0) > RELATIVE_FLOAT_ERROR)
    is_worsening = gain and (gain.high or 0) < -tolerance
    if (is_improving or is_worsening) and not has_last_doubling:
        return PlateauEstimate("too few sizes to tell")
    if is_improving or is_worsening:
        return PlateauEstimate(
            "still improving" if is_improving else "getting worse", gain=gain, level_from=size
        )
    if high <= half and not (gain and gain.mean < -tolerance):
        return PlateauEstimate("plateau", size, low, high, last_gain, level_from=size)
    return PlateauEstimate("too few seeds to tell", gain=last_gain, level_from=size)


def _last_gain(
    loss: Floats, sizes: Ints, rows: Ints | None, half: int, last: int, *, in_nats: bool
) -> Estimate | None:
    """Estimate the share of the loss that goes in one doubling, between two of the sizes.

    `half` and `last` are their indices. Return None if either has no loss to compare.
    """
    is_paired = ~np.isnan(loss[:, half] + loss[:, last])
    if not is_paired.any():
        return None
    change = loss[:, last] - loss[:, half]
    if not in_nats:  # This is the delta method, for the logarithm of the ratio.
        before, after = (loss[:, at][is_paired].mean() for at in (half, last))
        if before <= 0 or after <= 0:
            return None
        change = loss[:, last] / after - loss[:, half] / before + math.log(after / before)
    mean, low, high, _ = mean_interval(change, None if rows is None else rows[:, last])
    doublings = math.log2(sizes[last] / sizes[half])

    def as_gain(log_ratio: float) -> float:
        return 1 - math.exp(min(log_ratio / doublings, _MAX_LOG_RATIO))

    if low is None or high is None:
        return Estimate(as_gain(mean))
    return Estimate(as_gain(mean), as_gain(high), as_gain(low))
