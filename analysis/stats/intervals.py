"""95% confidence intervals for mean losses, allowing for correlation between steps."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
CONFIDENCE = 0.95
RELATIVE_FLOAT_ERROR = 1e-9
"""A relative difference under this is none: a fast path and a refit may differ by as much."""
_BATCHES = 10
MIN_VALUES_FOR_ONE_SEED = 2 * _BATCHES
"""A single seed with fewer values than this gets no interval."""
TIME_PARTS = 2 * _BATCHES
"""Time is cut into so many parts to see whether events outlast a batch."""
_MIN_SERIAL_CORRELATION, _MAX_SERIAL_CORRELATION = 0.2, 0.9
"""A lower correlation between neighbouring parts is usually chance."""
_MAX_RATIO_BY_CHANCE = 2
"""If rows are independent, the variance by part is under this multiple of theirs in 99% of runs."""
_UNSEEN_FITS = 3
"""The rule of three: an event that is expected this often is still missed in 5% of runs."""
_ORDINARY_DEVIATIONS = 3
"""Up to this many mean absolute deviations, the t-test allows for a difference by itself."""
_MAX_LOG_FACTOR = 2
_MIN_STANDARD_ERRORS = 4
"""The denominator of a ratio must be this far above zero."""


class Estimate(NamedTuple):
    """A mean with its 95% interval and p-value, which are None if there is too little data."""

    mean: float
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """The two-sided p-value for the hypothesis that the mean is zero."""


def t_quantile(degrees: float, confidence: float = CONFIDENCE) -> float:
    """Return the critical value of Student's t for a two-sided confidence interval."""
    from scipy.special import stdtrit  # Lazy, so that `regret list` starts quickly.

    return float(stdtrit(degrees, (1 + confidence) / 2))


def clustered_variance(residuals: Floats, clusters: Ints) -> float:
    """Return the variance of a sum whose terms may be correlated within each cluster."""
    sums = np.bincount(clusters.ravel(), residuals.ravel())
    return float(sums @ sums)


def jackknife(residuals: Floats, clusters: Ints) -> tuple[float, float]:
    """Return the variance of a sum of residuals from a mean, and its degrees of freedom.

    A large cluster pulls the mean towards its own, which the jackknife allows for. The degrees are
    one less than the effective number of clusters, which is their number if all are equally large.
    """
    sizes = np.bincount(clusters)
    shares, sums = sizes[sizes > 0] / len(clusters), np.bincount(clusters, residuals)[sizes > 0]
    variance = ((sums / (1 - shares)) ** 2).sum() * (len(shares) - 1) / len(shares)
    effective = (shares**2).sum() ** 2 / (shares**4).sum()
    return float(variance), max(float(effective) - 1, 1.0)


def serial_variance(residuals: Floats, times: Ints) -> float:
    """Return the variance of a sum of residuals if neighbouring parts of time are correlated.

    `times` gives each residual's part. Their sums are taken to follow a first-order
    autoregression. If they show little correlation, the result is zero.
    """
    sums = np.bincount(times, residuals)[np.bincount(times) > 0]
    squares, parts = float(sums @ sums), len(sums)
    correlation = float(sums[1:] @ sums[:-1]) / squares if squares else 0.0
    if correlation < _MIN_SERIAL_CORRELATION:
        return 0.0
    # A short series understates its correlation by this much (Marriott and Pope, 1954).
    correlation = min(correlation + (1 + 4 * correlation) / parts, _MAX_SERIAL_CORRELATION)
    return squares * parts / (parts - 1) * (1 + correlation) / (1 - correlation)


def neighbouring_rows_variance(residuals: Floats, rows: Ints, by_row: float) -> float:
    """Return the variance of a sum of shuffled residuals if a table's neighbouring rows are alike.

    Shuffling a series hides that, but does not make its rows independent. `by_row` is the variance
    if they are independent. Unless parts of the table vary clearly more, the result is zero.
    """
    distinct, ranks = np.unique(rows, return_inverse=True)
    if len(distinct) < 2 * TIME_PARTS or (np.diff(rows) >= 0).all():
        return 0.0
    parts = ranks * TIME_PARTS // len(distinct)
    variance = clustered_variance(residuals, parts) * TIME_PARTS / (TIME_PARTS - 1)
    return variance if variance > _MAX_RATIO_BY_CHANCE * by_row else 0.0


def mean_interval(values: Floats, rows: Ints | None = None) -> Estimate:
    """Estimate the mean of an array of seeds by steps, with its 95% interval. NaN is ignored.

    If the seeds are shuffles of one table, `rows` gives each value's row in it.

    >>> [round(x, 2) for x in mean_interval(np.array([[1.0], [2.0], [3.0]]))]
    [2.0, -0.48, 4.48, 0.07]
    """
    present = ~np.isnan(values)
    seeds = np.nonzero(present)[0]
    return clustered_mean(values[present], seeds, None if rows is None else rows[present])


def ratio_interval(
    above: Floats, below: Floats, seeds: Ints, rows: Ints | None = None
) -> Estimate | None:
    """Estimate the ratio of the means of two arrays that are sorted by seed, by the delta method.

    Return None unless the denominator is clearly above zero, since the ratio could be anything.
    """
    denominator = below.mean()
    if denominator <= _MIN_STANDARD_ERRORS * below.std() / math.sqrt(below.size):
        return None
    ratio = above.mean() / denominator
    residuals = (above - ratio * below) / denominator
    mean, _, high, _ = clustered_mean(residuals, seeds, rows)
    if high is None:
        return Estimate(float(ratio))
    # A seed that outweighs the others pulls the ratio to its own, which hides the seeds' spread.
    # The spread of the steps still shows.
    by_steps = t_quantile(residuals.size - 1) * residuals.std(ddof=1) / math.sqrt(residuals.size)
    half = max(high - mean, by_steps)
    # Excess losses are skewed: a sample that lacks the large ones has a low mean and a low spread.
    # So the upper end is as on a log scale, within a limit for a ratio that is near zero.
    log_factor = min(half / abs(ratio), _MAX_LOG_FACTOR) if ratio else _MAX_LOG_FACTOR
    stretch = math.expm1(log_factor) / log_factor if log_factor else 1.0
    return Estimate(float(ratio), float(ratio - half), float(ratio + stretch * half))


def with_min_error(estimate: Estimate, error: float) -> Estimate:
    """Widen an interval, if need be, to that of a standard error which is known from other data."""
    mean, low, high, _ = estimate
    if low is None or high is None:
        return estimate
    half = float(t_quantile(math.inf) * error)
    return Estimate(mean, min(low, mean - half), max(high, mean + half))


def on_log_scale(estimate: Estimate) -> Estimate:
    """Return the interval of a mean that cannot be negative, by the delta method on its logarithm.

    >>> [round(x, 2) for x in on_log_scale(Estimate(2.0, -0.48, 4.48))[:3]]
    [2.0, 0.58, 6.91]
    """
    mean, low, high, _ = estimate
    if low is None or high is None:
        return Estimate(mean)
    if mean <= 0:
        return Estimate(mean, mean, mean)
    factor = math.exp((high - mean) / mean)
    return Estimate(mean, mean / factor, mean * factor)


def clustered_mean(
    values: Floats,
    seeds: Ints,
    rows: Ints | None = None,
    *,
    times: Ints | None = None,
    comparisons: int = 1,
    margin: float = 0.0,
) -> Estimate:
    """Estimate the mean of values that are sorted by seed, with its 95% interval.

    Seeds are the replicates. A single seed is split into ten batches of steps instead. If the seeds
    are shuffles of one table, `rows` gives each value's row in it, so that more shuffles cannot
    narrow the interval below what the table's size allows. If the seeds meet the same events,
    `times` says in which of the `TIME_PARTS` each value lies.

    The interval and the p-value allow for so many `comparisons`, by Bonferroni's rule, and for a
    bias of up to `margin` either way.
    """
    from scipy.special import stdtr

    mean, count = float(values.mean()), len(values)
    clusters, residuals = seeds - seeds[0], values - mean
    if clusters[-1] == 0:
        if count < MIN_VALUES_FOR_ONE_SEED:
            return Estimate(mean)
        clusters = np.arange(count) * _BATCHES // count
        times = np.arange(count) * TIME_PARTS // count
    scale = float(abs(residuals).max())
    if scale == 0:
        return Estimate(mean, mean, mean, float(mean == 0))
    residuals /= scale
    if seeds[0] == seeds[-1]:
        degrees = _BATCHES - 1.0
        between = clustered_variance(residuals, clusters) * _BATCHES / degrees
    else:
        between, degrees = jackknife(residuals, clusters)
    variance = between
    if rows is not None:
        # Two-way clustering (Cameron, Gelbach and Miller, 2011), with Satterthwaite's
        # approximation for the degrees of freedom.
        by_row = clustered_variance(residuals, rows)
        cells = np.cumsum((np.diff(clusters, prepend=0) != 0) | (np.diff(rows, prepend=0) != 0))
        variance = max(between, by_row, between + by_row - clustered_variance(residuals, cells))
        row_degrees = max(len(np.unique(rows)) - 1, 1)
        if variance > between:
            degrees = variance**2 / (between**2 / degrees + (variance - between) ** 2 / row_degrees)
        if (by_part := neighbouring_rows_variance(residuals, rows, by_row)) > variance:
            variance, degrees = by_part, TIME_PARTS - 1.0
    if times is not None and (serial := serial_variance(residuals, times)) > variance:
        variance, degrees = serial, min(degrees, _BATCHES - 1)
    error = scale * math.sqrt(variance) / count
    half = t_quantile(degrees, 1 - (1 - CONFIDENCE) / comparisons) * error + margin
    distance = max(abs(mean) - margin, 0.0)
    p_value = float(2 * stdtr(degrees, -distance / error)) if error else float(distance == 0)
    return Estimate(mean, mean - half, mean + half, min(p_value * comparisons, 1.0))


def outlier_margin(differences: Floats, fits: int) -> float:
    """Return how far the mean of some differences could move if outliers had been more common.

    A learner that is fitted to an outlier may be wrong on all of that fit's queries. That is rare,
    so the seeds may show it too seldom or never, and a t-test then favours the learner. The margin
    is the effect of a few more fits whose queries all have the most extreme differences seen.
    """
    queries = len(differences) // fits
    deviations = np.sort(differences - differences.mean())
    extreme = max(-deviations[:queries].mean(), deviations[-queries:].mean())
    ordinary = _ORDINARY_DEVIATIONS * abs(deviations).mean()
    return float(_UNSEEN_FITS * max(extreme - ordinary, 0) / fits)


def is_far_from(value: float, estimate: float, low: float, high: float) -> bool:
    """Return whether a value is more than half-way from an estimate to an end of its interval.

    >>> [is_far_from(value, 10, 8, 20) for value in (8.5, 9.5, 14, 16)]
    [True, False, False, True]
    """
    return not low + estimate <= 2 * value <= high + estimate


def holm(p_values: list[float]) -> list[float]:
    """Adjust p-values for multiple comparisons by Holm's method.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    scaled = np.array(p_values)[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.maximum.accumulate(scaled).clip(max=1)
    return [float(p) for p in adjusted]
