"""Classifying how regret grows: the paper's label by R², and a verdict from per-step losses.

`docs/method.md` explains the method, and `docs/calibration.md` gives its error rates.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from analysis.stats.curves import Curves
from analysis.stats.intervals import Floats, Ints, clustered_variance, jackknife, t_quantile
from analysis.stats.verdict import (
    MAX_EXPONENT,
    MIN_EXPONENT,
    MIN_PREDICTIONS_FOR_FLAT,
    MIN_STEPS,
    Exponent,
    Verdict,
    is_flat,
    verdict_of,
)

CURVES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.asarray,
    "sqrt": np.sqrt,
    "log": np.log,
}
"""The shapes that the paper fits to cumulative regret, as functions of the step."""
_EXPONENTS = np.linspace(MIN_EXPONENT, MAX_EXPONENT, 161)
_MIN_JUDGED_STEPS = MIN_STEPS - MIN_STEPS // 4
_MAX_GROUP_WEIGHT = 3
"""In α, a group's excess counts for at most this many times the median group's."""


@dataclass(frozen=True)
class Fit:
    """A least-squares fit of regret = slope × curve(t) + intercept, with its R²."""

    slope: float
    intercept: float
    r2: float


@dataclass(frozen=True)
class Growth:
    """How a regret curve grows: the paper's fits and label, the exponent α, and the verdict."""

    fits: dict[str, Fit]
    """The fits for `linear`, `sqrt` and `log`. It is empty if `best_fit` is none of those."""
    best_fit: str
    """The curve with the highest R², or `constant`, or `too_short` for under three steps."""
    verdict: Verdict
    late_excess: float
    """The mean excess loss over the last half of the steps."""
    exponent: float | None = None
    """The α of the excess loss, which goes as t^(α−1), or None unless that is clearly positive."""
    exponent_low: float | None = None
    """This end of the 95% interval, or the other, is None if the data put no bound on it."""
    exponent_high: float | None = None


def classify_growth(
    excess: ArrayLike,
    rows: ArrayLike | None = None,
    *,
    skipped: int | None = None,
    rounding: float = 0.0,
    limit_margin: float = 0.0,
    baselines: Sequence[Floats] = (),
) -> Growth:
    """Judge the growth of regret from per-step excess loss, an array of seeds by steps.

    If the seeds are shuffles of one table, `rows` gives each step's row in it. The verdict leaves
    out the first `skipped` steps, by default a quarter. An excess up to `rounding` is flat, and all
    the excess may be off by `limit_margin`, either way.
    `baselines` are arrays like `excess`, for learners that cannot learn. If they fall, the steps
    have become easier, and the upper end of α's interval is raised by as much.

    >>> noise = np.random.RandomState(0).exponential(size=(3, 500))
    >>> growth = classify_growth(noise / np.sqrt(np.arange(1, 501)))
    >>> growth.best_fit, growth.verdict, growth.exponent_low < 0.5 < growth.exponent_high
    ('sqrt', 'sublinear', True)
    """
    values = np.atleast_2d(np.asarray(excess, dtype=float))
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise ValueError("excess must be a non-empty array of seeds by steps, with no NaN or inf")
    (seeds, steps), growth = values.shape, fit_label(values)
    skipped = steps // 4 if skipped is None else skipped
    if not can_be_judged(steps, skipped):
        return growth
    ids = None if rows is None else np.asarray(rows, dtype=np.int64)
    verdict, exponent = judge_steps(
        values.ravel(),
        Curves.of_block(seeds, steps, ids),
        np.full(seeds, skipped),
        rounding=rounding,
        limit_margin=np.full(values.size, limit_margin),
        baselines=[baseline.ravel() for baseline in baselines],
    )
    value, low, high = exponent.finite() if exponent else (None, None, None)
    return replace(growth, verdict=verdict, exponent=value, exponent_low=low, exponent_high=high)


def can_be_judged(steps: int, skipped: int) -> bool:
    """Return whether a stream is long enough for a verdict that skips some of its first steps."""
    return steps >= MIN_STEPS and steps - skipped >= _MIN_JUDGED_STEPS


def judge_steps(
    excess: Floats,
    curves: Curves,
    skipped: Ints,
    *,
    rounding: float,
    limit_margin: Floats,
    baselines: Sequence[Floats],
    recovered: int | None = None,
) -> tuple[Verdict, Exponent | None]:
    """Return the verdict and α, as `classify_growth` does, for streams of any lengths.

    `skipped` has a number for each stream, and the other arrays have a value for each step.
    Under drift, a fall in the excess must also show after the first `recovered` steps.
    """
    fit = _ExponentFit(curves, skipped)
    exponent = fit.exponent(excess)
    if exponent and limit_margin.any():
        shifted = [fit.exponent(excess + sign * limit_margin) for sign in (-1, 1)]
        exponent = _spanning(exponent, shifted)
    if exponent and exponent.high < 1 and recovered is not None:
        high = max(exponent.high, _highest_exponent_after(recovered, excess, curves))
        exponent = exponent._replace(high=high)
    if exponent:
        of_baselines = [fit.exponent(baseline) for baseline in baselines]
        easing = max([0, *(1 - _value_or_lowest(each) for each in of_baselines if each)])
        exponent = exponent._replace(high=exponent.high + easing)
    flat = is_flat_by_steps(excess + limit_margin, curves, rounding=rounding)
    looks_flat = excess[curves.after(curves.lengths // 2)].mean() <= rounding
    return verdict_of(exponent, flat=flat, looks_flat=looks_flat), None if flat else exponent


def fit_label(excess: Floats) -> Growth:
    """Give an array of seeds by steps the paper's fits and label, and no verdict."""
    steps, fits = excess.shape[1], _fit_curves(excess.mean(axis=0).cumsum())
    best = max(fits, key=lambda name: fits[name].r2, default="constant")
    late_excess = float(excess[:, steps // 2 :].mean())
    return Growth(fits, "too_short" if steps < 3 else best, "inconclusive", late_excess)


def _highest_exponent_after(skipped: int, excess: Floats, curves: Curves) -> float:
    """Return the upper end of α on the steps after the `skipped` ones, or infinity if unknown."""
    if not can_be_judged(curves.lengths.min(), skipped):
        return math.inf
    exponent = _ExponentFit(curves, np.full_like(curves.lengths, skipped)).exponent(excess)
    return exponent.high if exponent else math.inf


def _spanning(exponent: Exponent, others: list[Exponent | None]) -> Exponent:
    """Widen an interval to hold others. If one has no α, the excess may be falling to zero."""
    lows = [each.low if each else -math.inf for each in others]
    highs = [each.high for each in others if each]
    return Exponent(exponent.value, min(exponent.low, *lows), max([exponent.high, *highs]))


def _value_or_lowest(exponent: Exponent) -> float:
    """Return α, or if it is out of range, the end of the range that it is beyond."""
    if exponent.value is not None:
        return exponent.value
    return MIN_EXPONENT if math.isinf(exponent.low) else MAX_EXPONENT


def log_binned_means(values: Floats) -> tuple[Floats, Floats]:
    """Average a series over bins of geometrically growing width, for a log-log figure.

    Return the middle step of each bin, counted from 1, and the mean value in each bin.
    """
    count = len(values)
    ends = np.geomspace(min(4, count), count, int(2 * np.log(count / 4 + 1)) + 2)
    edges = np.unique([0, *ends.round().astype(int)])
    starts, sizes = edges[:-1], np.diff(edges)
    middles = np.add.reduceat(np.arange(1, count + 1), starts) / sizes
    return middles, np.add.reduceat(values, starts) / sizes


def is_flat_by_steps(values: Floats, curves: Curves, *, rounding: float = 0.0) -> bool:
    """Return True if the excess loss over each stream's last half is shown to be within `rounding`.

    Outliers are not clipped here, because a rare large loss is regret like any other.
    """
    after_start = values[curves.after(curves.lengths // 4)]
    if curves.lengths.max() < MIN_STEPS or after_start.size < MIN_PREDICTIONS_FOR_FLAT:
        return False
    if not after_start.any():  # The learner's losses equal the comparator's.
        return True
    is_late = curves.after(curves.lengths // 2)
    late = values[is_late]
    scale = abs(late).max() or 1
    margin = _margin_of_error((late - late.mean()) / scale, curves.where(is_late), fitted=1)
    return is_flat(
        upper_bound=late.mean() + margin * scale / late.size,
        largest=after_start.max(),
        count=late.size,
        rounding=rounding,
    )


def _standard_error(terms: Floats, curves: Curves) -> float:
    """Return the standard error of a sum over streams and steps.

    It is the largest of the errors given by several ways of clustering the terms.
    """
    # Terms may be correlated within a stretch of steps, a stream, or a row that shuffles share.
    stream = curves.stream
    stretches = curves.starts[stream] + _stretch_numbers(curves)
    variances = [float(terms @ terms), clustered_variance(terms, stretches)]
    if len(curves.lengths) > 1:
        variances.append(jackknife(terms, stream)[0])
    if curves.rows is not None:
        variances.append(clustered_variance(terms, curves.rows))
    return math.sqrt(max(variances))


def _stretch_numbers(curves: Curves) -> Ints:
    """Cut each stream of n steps into stretches of √n, and number them within the stream."""
    return curves.position // np.sqrt(curves.lengths).astype(np.int64)[curves.stream]


def _margin_of_error(terms: Floats, curves: Curves, *, fitted: int) -> float:
    """Return half the width of a sum's 95% interval, after so many parameters were `fitted`.

    Groups may differ in how a learner fares on them, so they also count as the replicates. So do
    stretches of time, in which all the groups may meet the same events.
    """
    margin = t_quantile(curves.lengths.max() - fitted) * _standard_error(terms, curves)
    if not curves.are_groups or len(curves.lengths) == 1:
        return margin
    for clusters in (curves.stream, curves.rows):
        if clusters is not None and np.ptp(clusters):
            variance, degrees = jackknife(terms, clusters)
            margin = max(margin, t_quantile(degrees) * math.sqrt(variance))
    return margin


def _margin_for_shared_bursts(terms: Floats, excess: Floats, curves: Curves) -> float:
    """Return the margin of error of a fit's terms, if all seeds meet the same events.

    More seeds do not average out a burst of loss at the same steps, which can pass for a trend. So
    this is a jackknife over stretches of steps: the more of the excess that a stretch holds, the
    more it has pulled the fit towards itself. Groups have their own allowance, by time.
    """
    if curves.are_groups:
        return 0.0
    stretches = _stretch_numbers(curves)
    shares = np.bincount(stretches, abs(excess)) / abs(excess).sum()
    changes = np.bincount(stretches, terms) / (1 - shares).clip(min=1 / len(shares))
    variance = changes @ changes * (len(shares) - 1) / len(shares)
    return t_quantile(curves.lengths.max() - 2) * math.sqrt(variance)


def _fit_curves(regret: Floats) -> dict[str, Fit]:
    """Fit each of `CURVES` to cumulative regret. A constant or very short series gets no fits."""
    spread = float(np.ptp(regret))
    if len(regret) < 3 or spread == 0:
        return {}
    y, fits = (regret - regret.mean()) / spread, {}
    for name, curve in CURVES.items():
        x = curve(np.arange(1.0, len(regret) + 1))
        centred = x - x.mean()
        slope = centred @ y / (centred @ centred)
        intercept = regret.mean() - slope * spread * x.mean()
        fits[name] = Fit(
            float(slope * spread), float(intercept), float(slope * centred @ y / (y @ y))
        )
    return fits


class _ExponentFit:
    """Estimates the exponent α from the steps that follow each stream's skipped ones.

    The model is excess = c t^(α−1), with one c per stream, fitted by quasi-Poisson likelihood. That
    amounts to matching the mean of ln t weighted by excess, so some values may be negative. A step
    is compared only with its own stream's, so a stream that ends early cannot pass for a change.
    """

    def __init__(self, curves: Curves, skipped: Ints) -> None:
        self._is_judged = curves.after(skipped)
        self._curves = curves.where(self._is_judged)
        ends = curves.lengths + 0.5
        self._log_t = np.log((curves.position + 1) / ends[curves.stream])[self._is_judged]
        self._centres = _mean_log_t(np.log(ends / (skipped + 0.5)))

    def exponent(self, values: Floats) -> Exponent | None:
        """Estimate α and its interval, or return None unless the excess is clearly positive."""
        curves, log_t = self._curves, self._log_t
        judged = values[self._is_judged]
        judged = judged / (abs(judged).max() or 1)  # So that no sum overflows.
        late = judged if curves.are_groups else self._without_extremes(judged)
        excess = late / self._sizes(late)
        total = excess.sum()
        if late.sum() <= 0 or total <= 3 * _standard_error(excess - excess.mean(), curves):
            return None
        centre, centres = self._centre(excess)
        shape = np.exp((np.interp(centre, centres, _EXPONENTS) - 1) * log_t)
        shape /= curves.means(shape)
        residuals = excess - curves.means(excess) * shape
        terms = residuals * (log_t - curves.means(shape * log_t))
        margin = _margin_of_error(terms, curves, fitted=2)
        margin = max(margin, _margin_for_shared_bursts(terms, excess, curves)) / total
        ends = centre + np.array([0, -margin, margin])
        alpha, low, high = np.interp(ends, centres, _EXPONENTS, -math.inf, math.inf).tolist()
        if low == math.inf or high == -math.inf:  # It is far beyond linear, or far below ln t.
            low, high = (1.0, math.inf) if low > 0 else (-math.inf, 0.0)
        if math.isinf(low) and math.isinf(high):
            return None
        if_steady = self._with_steady_extremes(judged)
        if not math.isfinite(alpha):
            return Exponent(None, low, max(high, if_steady))
        # Scaling hides a few streams that are stuck, although they come to hold most of the regret.
        # So the interval is stretched by as much as α differs without it.
        shift = self._estimate(late) - alpha
        return Exponent(alpha, low + min(shift, 0), high + max(shift, if_steady - alpha, 0))

    def _with_steady_extremes(self, excess: Floats) -> float:
        """Estimate α as if each stream's most extreme value were a failure with a steady rate.

        A few such failures cannot show whether their rate falls, yet may be most of the regret. So
        what clipping removes is shared equally among all the steps.
        """
        clipped = self._without_extremes(excess)
        sizes = self._sizes(clipped)
        steady = clipped / sizes + max(((excess - clipped) / sizes).mean(), 0)
        return self._estimate(steady) if steady.sum() > 0 else MIN_EXPONENT

    def _estimate(self, excess: Floats) -> float:
        """Estimate α from the excess as it is given, with no clipping or scaling."""
        return float(np.interp(*self._centre(excess), _EXPONENTS))

    def _centre(self, excess: Floats) -> tuple[float, Floats]:
        """Return the mean of ln t weighted by the excess, and what each of `_EXPONENTS` implies."""
        total = excess.sum()
        implied = np.maximum.accumulate(self._centres @ self._curves.sums(excess) / total)
        return float(excess @ self._log_t / total), implied

    def _sizes(self, excess: Floats) -> Floats:
        """Return what each step's excess is divided by, so that no stream outweighs the others.

        That is its stream's mean size. But dividing or clipping a short stream by its own values
        draws α towards 1, which many groups would show. So only unusually large groups get that.
        """
        curves = self._curves
        sizes = curves.sums(abs(excess)) / curves.lengths
        if curves.are_groups:
            sizes = sizes.clip(min=_MAX_GROUP_WEIGHT * np.quantile(sizes, 0.5, method="lower"))
        return np.where(sizes > 0, sizes, 1)[curves.stream]

    def _without_extremes(self, excess: Floats) -> Floats:
        """Clip each stream's most extreme value to its second most extreme."""
        curves, sizes = self._curves, abs(excess)
        largest = np.maximum.reduceat(sizes, curves.starts)
        is_largest = sizes == largest[curves.stream]
        others = np.maximum.reduceat(np.where(is_largest, 0, sizes), curves.starts)
        runner_up = np.where(curves.sums(1.0 * is_largest) > 1, largest, others)[curves.stream]
        return excess.clip(-runner_up, runner_up)


def _mean_log_t(spans: Floats) -> Floats:
    """Return the mean of ln t weighted by t^(α−1), for each of `_EXPONENTS` and each stream.

    A stream's ln t runs from minus its span to zero. An integral stands for the sum over steps.
    """
    rates = np.outer(_EXPONENTS, spans)
    rates[abs(rates) < 1e-6] = 1e-6  # The formula has a removable singularity at zero.
    return np.asarray(spans * (1 / np.expm1(rates) - 1 / rates))
