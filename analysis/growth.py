"""How regret grows: the paper's label by R², and a verdict from the losses step by step.

`docs/method.md` explains the method and gives its error rates.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from analysis.intervals import Floats, Ints, clustered_variance, t_quantile
from analysis.verdict import (
    FEWEST_STEPS,
    HIGHEST_EXPONENT,
    LOWEST_EXPONENT,
    Exponent,
    Verdict,
    is_flat,
    is_negligible,
    verdict_of,
)

CURVES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.asarray,
    "sqrt": np.sqrt,
    "log": np.log,
}
_EXPONENTS = np.linspace(LOWEST_EXPONENT, HIGHEST_EXPONENT, 161)
_FEWEST_FOR_FLAT = 200
"""Predictions after the first quarter. In fewer, one large loss in fifty could be missed."""


@dataclass(frozen=True)
class Fit:
    """regret = slope × curve(t) + intercept."""

    slope: float
    intercept: float
    r2: float


@dataclass(frozen=True)
class Growth:
    fits: dict[str, Fit]
    """For `linear`, `sqrt` and `log`; empty if `best_fit` is neither of them."""
    best_fit: str
    """The curve with the highest R², or `constant`, or `too_short` under three steps."""
    verdict: Verdict
    late_excess: float
    """The mean excess loss over the last half of the steps."""
    exponent: float | None = None
    """α in regret ∝ t^α after the first quarter. None unless regret clearly grows there."""
    exponent_low: float | None = None
    exponent_high: float | None = None


def classify_growth(
    excess: ArrayLike,
    rows: ArrayLike | None = None,
    *,
    average_excess: float = 0.0,
    yardsticks: Sequence[Floats] = (),
) -> Growth:
    """Judge the growth of regret from per-step excess loss, an array of seeds by steps.

    If the seeds are shuffles of one table, `rows` gives each step's row in it. `average_excess` is
    the running mean's late excess: without it, only regret that stands still or falls is flat.
    `yardsticks` are like `excess`, but of learners that cannot learn. If they fall, the steps have
    got easier, and the interval is widened by as much.

    >>> noise = np.random.RandomState(0).exponential(size=(3, 500))
    >>> growth = classify_growth(noise / np.sqrt(np.arange(1, 501)))
    >>> growth.best_fit, growth.verdict, growth.exponent_low < 0.5 < growth.exponent_high
    ('sqrt', 'sublinear', True)
    """
    values = np.atleast_2d(np.asarray(excess, dtype=float))
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise ValueError("excess must be a non-empty array of seeds by steps, with no NaN or inf")
    steps = values.shape[1]
    fits = _fit_curves(values.mean(axis=0).cumsum())
    best = max(fits, key=lambda name: fits[name].r2, default="constant")
    best, late = best if steps >= 3 else "too_short", float(values[:, steps // 2 :].mean())
    if steps < FEWEST_STEPS:
        return Growth(fits, best, "inconclusive", late)

    ids = None if rows is None else np.atleast_2d(np.asarray(rows, dtype=np.int64))
    exponent = _Window(values, ids).exponent()
    if exponent:
        easing = (1 - found.value for v in yardsticks if (found := _Window(v, ids).exponent()))
        exponent = exponent._replace(high=min(exponent.high + max([0, *easing]), HIGHEST_EXPONENT))
    flat, looks_flat = _is_flat(values, ids, average_excess), is_negligible(late, average_excess)
    verdict = verdict_of(exponent, flat=flat, looks_flat=looks_flat)
    if exponent is None:
        return Growth(fits, best, verdict, late)
    return Growth(fits, best, verdict, late, *exponent)


def _is_flat(values: Floats, rows: Ints | None, average_excess: float) -> bool:
    """Nothing is trimmed here: a rare large loss is regret like any other."""
    steps = values.shape[1]
    after_start, late = values[:, steps // 4 :], values[:, steps // 2 :]
    if after_start.size < _FEWEST_FOR_FLAT:
        return False
    if not after_start.any():  # It has the comparator's very losses.
        return True
    scale = abs(late).max() or 1
    error = _standard_error(
        (late - late.mean()) / scale, None if rows is None else rows[:, steps // 2 :]
    )
    return is_flat(
        upper_bound=late.mean() + t_quantile(late.shape[1] - 1) * error * scale / late.size,
        largest=after_start.max(),
        count=late.size,
        average_excess=average_excess,
    )


def _standard_error(terms: Floats, rows: Ints | None) -> float:
    """That of a sum over seeds and steps, by whichever kind of dependence makes it largest."""
    seeds, steps = terms.shape
    seed, step = np.mgrid[:seeds, :steps]
    # Dependence could lie in stretches of a stream, in whole seeds, or in rows that shuffles share.
    variances = [float((terms**2).sum())]
    variances.append(clustered_variance(terms, seed * steps + step // math.isqrt(steps)))
    if seeds > 1:
        variances.append(clustered_variance(terms, seed) * seeds / (seeds - 1))
    if rows is not None:
        variances.append(clustered_variance(terms, rows))
    return math.sqrt(max(variances))


def _fit_curves(regret: Floats) -> dict[str, Fit]:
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


class _Window:
    """The excess losses after the first quarter, with each seed's wildest cut to its next."""

    def __init__(self, values: Floats, rows: Ints | None) -> None:
        skipped = values.shape[1] // 4
        excess = values[:, skipped:]
        runner_up = np.partition(abs(excess), -2, axis=1)[:, -2:-1]
        self.excess = excess.clip(-runner_up, runner_up) / (runner_up.max() or 1)
        steps = excess.shape[1]
        self.log_t = np.log(np.arange(skipped + 1.0, skipped + steps + 1))
        self.quantile = t_quantile(steps - 2)
        self._rows = None if rows is None else rows[:, skipped:]

    def exponent(self) -> Exponent | None:
        """Fit excess = c t^(α−1), with a c for each seed, by quasi-Poisson likelihood.

        That comes to matching the mean of ln t, weighted by excess, which may be negative at times.
        """
        sizes = abs(self.excess).mean(axis=1, keepdims=True)
        excess, log_t = self.excess / np.where(sizes > 0, sizes, 1), self.log_t
        total = excess.sum()
        if self.excess.sum() <= 0 or total <= 3 * _standard_error(
            excess - excess.mean(), self._rows
        ):
            return None
        thinned = log_t[len(log_t) // 4000 :: len(log_t) // 2000 + 1]
        shapes = np.exp(np.outer(_EXPONENTS - 1, thinned - log_t[-1]))
        centres = shapes @ thinned / shapes.sum(axis=1)
        centre = (excess @ log_t).sum() / total
        shape = np.exp((np.interp(centre, centres, _EXPONENTS) - 1) * (log_t - log_t[-1]))
        residuals = excess - excess.sum(axis=1, keepdims=True) * shape / shape.sum()
        margin = self.quantile * _standard_error(residuals * (log_t - centre), self._rows) / total
        alpha, low, high = np.interp(centre + np.array([0, -margin, margin]), centres, _EXPONENTS)
        return Exponent(float(alpha), float(low), float(high))
