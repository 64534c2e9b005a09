"""From what number of examples more stop helping."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from analysis.intervals import Floats, Ints, mean_interval

Answer = Literal["plateau", "still improving", "too few seeds to tell", "too few sizes to tell"]


@dataclass(frozen=True)
class Levelling:
    answer: Answer
    size: int | None = None
    """The least size from which the mean error stays within the tolerance of the largest size's."""
    low: int | None = None
    """Just below this size, the error is shown to be beyond the tolerance."""
    high: int | None = None
    """From this size on, the error is shown to be within it."""


def find_plateau(
    loss: Floats, sizes: Ints, tolerance: float, rows: Ints | None = None
) -> Levelling:
    """Judge losses of seeds by sizes by queries, pairing each size with the largest.

    Any curve is level near its end, so a plateau must be shown from half the largest size on.

    >>> sizes = np.array([25, 50, 100, 200, 400])
    >>> noise = np.random.RandomState(0).exponential(size=(20, 1, 100))
    >>> find_plateau(noise * np.maximum(100 / sizes, 1)[:, None], sizes, 0.05)
    Levelling(answer='plateau', size=100, low=100, high=100)
    """
    made = np.flatnonzero(~np.isnan(loss).all(axis=(0, 2)))
    if len(made) < 2 or 2 * sizes[made[0]] > sizes[made[-1]]:
        return Levelling("too few sizes to tell")
    half = sizes[made][2 * sizes[made] <= sizes[made[-1]]].max()
    size = low = high = int(sizes[made[0]])
    for at, following in zip(made[:-1], sizes[made[1:]].tolist(), strict=True):
        beyond = loss[:, at] - (1 + tolerance) * loss[:, made[-1]]
        if np.count_nonzero(~np.isnan(beyond).all(axis=1)) < 2:
            return Levelling("too few seeds to tell")
        mean, least, most, _ = mean_interval(beyond, None if rows is None else rows[:, at])
        assert least is not None and most is not None
        size, low = following if mean > 0 else size, following if least > 0 else low
        high = following if most > 0 else high
    if high <= half:
        return Levelling("plateau", size, low, high)
    return Levelling("still improving" if low > half else "too few seeds to tell")
