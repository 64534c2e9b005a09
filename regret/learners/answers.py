"""The forms that a prediction can take: a number, a normal, samples or quantiles."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis.stats.quantiles import quantiles_of
from regret.questions import MAX_PREDICTION
from streams.stream import Floats

MAX_SAMPLES = 10_000
Detail = Literal["normal", "samples", "levels", "quantiles", "unfitted"]


@dataclass(frozen=True)
class Normal:
    """A prediction in the form of a normal distribution.

    A learner can return one in place of a number. Absolute and squared loss score its mean. CRPS
    and log loss score the whole distribution.

    Parameters
    ----------
    mean
        The mean of the distribution.
    std
        The predictive standard deviation, including noise.

    Examples
    --------
    >>> Normal(mean=3.0, std=0.5).point
    3.0
    """

    mean: float
    std: float

    def __post_init__(self) -> None:
        if self.std < 0:
            raise ValueError(f"a Normal's std cannot be negative, but it is {self.std}")

    @property
    def point(self) -> float:
        """The point prediction: the mean, or NaN if `std` is NaN or too large to score."""
        return float(self.mean) if self.std <= MAX_PREDICTION else math.nan


@dataclass(frozen=True)
class Samples:
    """A prediction in the form of independent draws from a distribution.

    A learner can return one in place of a number. Absolute and squared loss score the median of the
    draws, and CRPS scores them all.

    Parameters
    ----------
    values
        Up to 10,000 numbers. Values that are None, NaN or infinite are ignored.

    Examples
    --------
    >>> Samples([1, 2, 9, None]).point
    2.0
    """

    values: ArrayLike | Sequence[float | None]

    def __post_init__(self) -> None:
        if len(self.valid) > MAX_SAMPLES:
            raise ValueError(f"Samples can have up to {MAX_SAMPLES:,} values")

    @property
    def valid(self) -> list[float]:
        """The draws, without those that are None, NaN or too large to score."""
        numbers = np.asarray(self.values, dtype=float).ravel()
        return list(numbers[abs(numbers) <= MAX_PREDICTION].tolist())

    @property
    def point(self) -> float:
        """The point prediction: the median of the valid draws, or NaN if there are none."""
        return statistics.median(self.valid or [math.nan])


@dataclass(frozen=True)
class Quantiles:
    """A prediction in the form of quantiles, as TabPFN or a quantile regressor gives them.

    A learner can return one in place of a number. It stands for the distribution that is uniform
    between the quantiles and has exponential tails. Absolute and squared loss score its median.

    Parameters
    ----------
    levels
        Increasing probabilities, strictly between 0 and 1. Give 2 to 10,000 of them.
    values
        The quantile at each level. Quantiles that cross are sorted. If any is None, NaN or
        infinite, the prediction is invalid.

    Examples
    --------
    >>> Quantiles([0.25, 0.75], [1, 5]).point
    3.0
    """

    levels: ArrayLike
    values: ArrayLike | Sequence[float | None]

    def __post_init__(self) -> None:
        levels, values = self.arrays
        if not 2 <= len(levels) <= MAX_SAMPLES or len(values) != len(levels):
            raise ValueError(
                f"Quantiles needs from 2 to {MAX_SAMPLES:,} levels and a value for each, and has "
                f"{len(levels):,} levels and {len(values):,} values"
            )
        if not (np.diff(levels, prepend=0, append=1) > 0).all():
            raise ValueError("the levels of Quantiles must rise, and lie strictly between 0 and 1")

    @property
    def arrays(self) -> tuple[Floats, Floats]:
        """The levels, and the values in rising order."""
        levels, values = (np.asarray(a, dtype=float).ravel() for a in (self.levels, self.values))
        return levels, np.sort(values)

    @property
    def point(self) -> float:
        """The point prediction: the median, or NaN if any value is NaN or too large to score."""
        levels, values = self.arrays
        if not (abs(values) <= MAX_PREDICTION).all():
            return math.nan
        return float(quantiles_of(np.array([0.5]), levels, values)[0])


_Distribution = Normal | Samples | Quantiles


@dataclass(frozen=True)
class Answer:
    """A learner's predictions for the queries of one question."""

    points: Floats
    """There is one point prediction per query. NaN marks the step as invalid."""
    details: dict[Detail, Floats] = field(default_factory=dict)
    """Each entry is an array with one row per query, padded with NaN.

    A row of `normal` is a mean and a standard deviation, and a row of `samples` is the draws.
    `levels` and `quantiles` are those of `Quantiles`.
    `unfitted` holds the mean of the targets, where that was predicted because the fit failed.
    """

    @classmethod
    def normal(cls, means: ArrayLike, stds: ArrayLike) -> "Answer":
        """Return the answer for normal distributions with these means and standard deviations.

        A point prediction is NaN where the standard deviation is negative, NaN or too large.
        """
        pairs = np.column_stack([np.ravel(means), np.ravel(stds)]).astype(float)
        is_valid = (pairs[:, 1] >= 0) & (pairs[:, 1] <= MAX_PREDICTION)
        return cls(np.where(is_valid, pairs[:, 0], np.nan), {"normal": pairs})


def as_answer(returned: Any, count: int) -> Answer:
    """Convert what a learner returned for `count` queries to an `Answer`.

    It may be an `Answer` already, or hold a number, None or a distribution for each query. Raise
    `ValueError` if the number of predictions is wrong.
    """
    if isinstance(returned, Answer):
        answer = returned
    elif isinstance(returned, list) and any(isinstance(p, _Distribution) for p in returned):
        answer = _from_distributions(returned)
    else:
        answer = Answer(np.asarray(returned, dtype=float).ravel())
    if len(answer.points) != count:
        raise ValueError(f"expected {count} prediction(s), but got {len(answer.points)}")
    return answer


def _from_distributions(returned: list[Any]) -> Answer:
    """Build an `Answer` from a list of predictions of which some are distributions."""
    points = [p.point if isinstance(p, _Distribution) else p for p in returned]
    normals = [[p.mean, p.std] if isinstance(p, Normal) else [] for p in returned]
    draws = [p.valid if isinstance(p, Samples) else [] for p in returned]
    details: dict[Detail, Floats] = {}
    if any(normals):
        details["normal"] = _pad_with_nan(normals)
    if any(draws):
        details["samples"] = _pad_with_nan(draws)
    quantiles = [
        p.arrays if isinstance(p, Quantiles) and not math.isnan(point) else (np.empty(0),) * 2
        for p, point in zip(returned, points, strict=True)
    ]
    if any(len(levels) for levels, _ in quantiles):
        details["levels"], details["quantiles"] = map(_pad_with_nan, zip(*quantiles, strict=True))
    return Answer(np.asarray(points, dtype=float).ravel(), details)


def _pad_with_nan(rows: Sequence[Sequence[float]]) -> Floats:
    """Stack rows of unequal length into an array, padding the shorter ones with NaN."""
    array = np.full((len(rows), max(map(len, rows))), np.nan)
    for number, row in enumerate(rows):
        array[number, : len(row)] = row
    return array
