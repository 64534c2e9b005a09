"""Classifying how regret grows: the paper's label by R², and a verdict from per-step losses.

`docs/method.md` explains the method, and `docs/calibration.md` gives its error rates.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from analysis.stats.curves import Curves
from analysis.stats.exponent_fit import ExponentFit, margin_of_error
from analysis.stats.intervals import Floats, Ints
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
_MIN_JUDGED_STEPS = MIN_STEPS - MIN_STEPS // 4
_END_SHARE = 0.4
"""This share of a stream's judged steps may have decided where it ends."""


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
    fit = ExponentFit(curves, skipped)
    exponent = fit.exponent(excess)
    if exponent and np.ptp(curves.lengths):
        exponent = _allowing_for_early_ends(exponent, excess, curves, skipped)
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


def _allowing_for_early_ends(
    exponent: Exponent, excess: Floats, curves: Curves, skipped: Ints
) -> Exponent | None:
    """Stretch an interval by as much as α differs without the last steps of the shorter streams.

    A stream may have ended because of its losses, as when a subject stops after a run of good
    answers. Its last steps then look like a trend. Return None if the other steps give no α.
    """
    lengths = curves.lengths
    dropped = np.where(lengths < lengths.max(), _END_SHARE * (lengths - skipped), 0)
    is_kept = ~curves.after(lengths - dropped.astype(np.int64))
    without_ends = ExponentFit(curves.where(is_kept), skipped).exponent(excess[is_kept])
    if without_ends is None:
        return None
    shift = _value_or_lowest(without_ends) - _value_or_lowest(exponent)
    return exponent._replace(low=exponent.low + min(shift, 0), high=exponent.high + max(shift, 0))


def _highest_exponent_after(skipped: int, excess: Floats, curves: Curves) -> float:
    """Return the upper end of α on the steps after the `skipped` ones, or infinity if unknown."""
    if not can_be_judged(curves.lengths.min(), skipped):
        return math.inf
    exponent = ExponentFit(curves, np.full_like(curves.lengths, skipped)).exponent(excess)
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
    margin = margin_of_error((late - late.mean()) / scale, curves.where(is_late), fitted=1)
    return is_flat(
        upper_bound=late.mean() + margin * scale / late.size,
        largest=after_start.max(),
        count=late.size,
        rounding=rounding,
    )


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
