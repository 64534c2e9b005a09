"""Fitting the exponent α, with its interval, to the excess losses of a run's own steps."""

import math

import numpy as np

from analysis.stats.curves import Curves
from analysis.stats.intervals import Floats, Ints, clustered_variance, jackknife, t_quantile
from analysis.stats.verdict import MAX_EXPONENT, MIN_EXPONENT, Exponent

_EXPONENTS = np.linspace(MIN_EXPONENT, MAX_EXPONENT, 161)
_MAX_GROUP_WEIGHT = 3
"""In α, a group's excess counts for at most this many times the median group's."""


class ExponentFit:
    """Estimates the exponent α from the steps that follow each stream's skipped ones.

    The model is excess = c t^(α−1), with one c per stream, fitted by quasi-Poisson likelihood. That
    amounts to matching the mean of ln t weighted by excess, so some values may be negative. A step
    is compared only with its own stream's, so it is no fall if streams with high losses end first.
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
        margin = margin_of_error(terms, curves, fitted=2)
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


def margin_of_error(terms: Floats, curves: Curves, *, fitted: int) -> float:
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
