"""How regret grows: the paper's label by R², and a verdict from the losses step by step.

`docs/method.md` explains the method and gives its error rates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from analysis.intervals import Floats, Ints, clustered_variance, t_quantile

Verdict = Literal["sublinear", "linear", "flat", "inconclusive"]
CURVES: dict[str, Callable[[Floats], Floats]] = {
    "linear": np.asarray,
    "sqrt": np.sqrt,
    "log": np.log,
}
SUBLINEAR_BELOW, LINEAR_ABOVE = 0.95, 0.75
FEWEST_STEPS = 20
_EXPONENTS = np.linspace(-3, 5, 161)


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


def classify_growth(excess: ArrayLike, rows: ArrayLike | None = None) -> Growth:
    """Judge the growth of regret from per-step excess loss, an array of seeds by steps.

    If the seeds are shuffles of one table, `rows` gives each step's row in it.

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
        return Growth(fits, best, "inconclusive" if values.any() else "flat", late)

    ids = None if rows is None else np.atleast_2d(np.asarray(rows, dtype=np.int64))
    last_half = _Window(values, ids, steps // 2)
    if last_half.has_stopped():
        return Growth(fits, best, "flat", late)
    estimate = _Window(values, ids, steps // 4).exponent()
    if estimate is None:
        return Growth(fits, best, "inconclusive", late)
    _, low, high = estimate
    verdict: Verdict = "inconclusive"
    if high < SUBLINEAR_BELOW:
        verdict = "sublinear"
    elif low > LINEAR_ABOVE:
        verdict = "linear"
    return Growth(fits, best, verdict, late, *estimate)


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
    """The excess losses after step `skipped`, with each seed's wildest cut to its next wildest."""

    def __init__(self, values: Floats, rows: Ints | None, skipped: int) -> None:
        excess = values[:, skipped:]
        runner_up = np.partition(abs(excess), -2, axis=1)[:, -2:-1]
        self.excess = excess.clip(-runner_up, runner_up) / (runner_up.max() or 1)
        seeds, steps = excess.shape
        self.log_t = np.log(np.arange(skipped + 1.0, skipped + steps + 1))
        self.quantile = t_quantile(steps - 2)
        seed, step = np.mgrid[:seeds, :steps]
        # Dependence could lie in stretches of a stream, or in rows that shuffles share.
        self._clusterings = [seed * steps + step // math.isqrt(steps)]
        self._clusterings += [] if rows is None else [rows[:, skipped:]]
        self._seed, self._seeds = seed, seeds

    def _error(self, terms: Floats, between_seeds: bool) -> float:
        """The standard error of a sum, by whichever kind of dependence makes it largest."""
        variances = [float((terms**2).sum())]
        variances += [clustered_variance(terms, clusters) for clusters in self._clusterings]
        if between_seeds and self._seeds > 1:
            variances.append(
                clustered_variance(terms, self._seed) * self._seeds / (self._seeds - 1)
            )
        return math.sqrt(max(variances))

    def has_stopped(self) -> bool:
        """The mean is not above zero, and could at most be small beside a typical step's."""
        excess = self.excess
        margin = self.quantile * self._error(excess - excess.mean(axis=1, keepdims=True), False)
        total = excess.sum()
        return bool(total - margin <= 0 and total + margin <= 0.25 * abs(excess).sum())

    def exponent(self) -> tuple[float, float, float] | None:
        """Fit excess = c t^(α−1), with a c for each seed, by quasi-Poisson likelihood.

        That comes to matching the mean of ln t, weighted by excess, which may be negative at times.
        """
        sizes = abs(self.excess).mean(axis=1, keepdims=True)
        excess, log_t = self.excess / np.where(sizes > 0, sizes, 1), self.log_t
        total = excess.sum()
        if self.excess.sum() <= 0 or total <= 3 * self._error(excess - excess.mean(), True):
            return None
        thinned = log_t[len(log_t) // 4000 :: len(log_t) // 2000 + 1]
        shapes = np.exp(np.outer(_EXPONENTS - 1, thinned - log_t[-1]))
        centres = shapes @ thinned / shapes.sum(axis=1)
        centre = (excess @ log_t).sum() / total
        shape = np.exp((np.interp(centre, centres, _EXPONENTS) - 1) * (log_t - log_t[-1]))
        residuals = excess - excess.sum(axis=1, keepdims=True) * shape / shape.sum()
        margin = self.quantile * self._error(residuals * (log_t - centre), True) / total
        alpha, low, high = np.interp(centre + np.array([0, -margin, margin]), centres, _EXPONENTS)
        return float(alpha), float(low), float(high)
