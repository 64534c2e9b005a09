"""The log loss: −ln of the probability that a prediction gives to the target's rounding cell.

That is the length in nats of the target's code, and is never negative. A language model gives it
directly, as the probability of the target's text. This module is a
`distributions.DistributionScorer`, for all other predictions.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from analysis.stats.distributions import Forecasts, blocks
from analysis.stats.intervals import Floats
from analysis.stats.quantiles import log_mass_at_zero

_MIN_SCALE_IN_CELLS = 0.05
"""No distribution is narrower. So narrow a normal is sure of its cell, yet a miss is finite."""
_MAX_STANDARD_ERRORS = 1e50
"""A larger miss counts as this one, so that the squares of losses stay finite."""
_NARROW = 1e-5
_QUANTILES = 100


def of_rows(rows: pl.DataFrame) -> Floats:
    """Return the log loss of each prediction: of its normal or its quantiles, or else its point."""
    error, cell = rows["error"].to_numpy(), rows["cell"].to_numpy()
    losses = np.full(rows.height, np.nan)
    if "error_rms" in rows.columns:
        rms = rows["error_rms"].fill_nan(None).fill_null(1)  # With no example, nothing shows one.
        losses = of_point(error, rms.to_numpy(), rows["error_count"].fill_null(0).to_numpy(), cell)
    if "std" in rows.columns:
        at = rows["std"].is_not_null().to_numpy()
        losses[at] = of_normal(error[at], rows["std"].to_numpy()[at], cell[at])
    if "quantiles" in rows.columns:
        given = rows["quantiles"].is_not_null().arg_true().to_numpy()
        for block in blocks(len(given)):
            at = given[block]
            losses[at] = _of_quantiles(rows["levels"][at], rows["quantiles"][at], cell[at])
    return losses.clip(0)


def _of_quantiles(levels: pl.Series, errors: pl.Series, cell: Floats) -> Floats:
    """Return the log loss of each list of quantiles less the target, given their levels."""
    counts = levels.list.len().to_numpy().astype(np.int64)
    all_levels, all_errors = levels.explode().to_numpy(), errors.explode().to_numpy()
    min_scale = _MIN_SCALE_IN_CELLS * cell
    return -log_mass_at_zero(all_levels, all_errors, counts, cell, min_scale=min_scale)


def of_normal(error: Floats, std: Floats, cell: Floats | float) -> Floats:
    """Return the log loss of normal distributions, given each mean's error.

    >>> of_normal(np.array([0.0, 0.0]), np.array([1.0, 0.0]), 0.01).round(4).tolist()
    [5.5241, 0.0]
    """
    from scipy.special import log_ndtr

    distance, width = _standardised(error, std, cell)
    log_density = -(distance**2 + math.log(2 * math.pi)) / 2
    return 0.0 - _log_mass(distance, width, log_density, lambda z: log_ndtr(-z))


def of_point(error: Floats, rms: Floats, count: Floats, cell: Floats | float) -> Floats:
    """Return the log loss of points, given the root mean square of `count` other errors of each.

    The distribution is Student's t with `count` degrees of freedom, which is the posterior of the
    next error if errors are normal. In case they are not, a share 1 / (count + 1) of it is
    Cauchy's. That share shrinks, so that it adds only logarithmic regret.
    """
    from scipy.special import betaln, stdtr

    distance, width = _standardised(error, rms, cell)
    degrees = np.maximum(count, 1)
    log_density = -(degrees + 1) / 2 * np.log1p(distance**2 / degrees)
    log_density -= betaln(0.5, degrees / 2) + np.log(degrees) / 2
    of_student = _log_mass(distance, width, log_density, lambda z: np.log(stdtr(degrees, -z)))
    of_cauchy = np.arctan2(width, 1 + (distance - width / 2) * (distance + width / 2)) / math.pi
    # So far out that the t's tail underflows, its mass is NaN, and only Cauchy's counts.
    mass = (count * np.nan_to_num(np.exp(of_student)) + of_cauchy) / (count + 1)
    return np.asarray(0.0 - np.log(mass))


def cost_of_unknown_scale(count: Floats) -> Floats:
    """Return the nats that `of_point` is expected to lose by having only `count` normal errors.

    Regret learns that scale, and not the learner, so a verdict takes this off a point's loss.

    >>> cost_of_unknown_scale(np.array([5, 50, 500])).round(3).tolist()
    [0.121, 0.014, 0.001]
    """
    from scipy.special import betaln, digamma, stdtrit

    degrees, index = np.unique(count.clip(1), return_inverse=True)
    half = degrees / 2
    # An error over the others' root mean square has Student's t, whose entropy is known.
    entropy = (half + 0.5) * (digamma(half + 0.5) - digamma(half)) + betaln(0.5, half)
    mean_log_rms = (digamma(half) + math.log(2)) / 2  # The two ln √count cancel.
    of_student = entropy + mean_log_rms - math.log(2 * math.pi * math.e) / 2
    # Cauchy's share changes the density by a factor, which is averaged over the t's quantiles.
    degrees, half = degrees[:, None], half[:, None]
    errors = stdtrit(degrees, 0.5 + (np.arange(_QUANTILES) + 0.5) / (2 * _QUANTILES))
    log_student = -(half + 0.5) * np.log1p(errors**2 / degrees) - betaln(0.5, half)
    cauchy_to_student = np.sqrt(degrees) / (math.pi * (1 + errors**2) * np.exp(log_student))
    of_cauchy = -np.log((degrees + cauchy_to_student) / (degrees + 1)).mean(axis=1)
    return np.asarray((of_student + of_cauchy)[index])


def _standardised(error: Floats, scale: Floats, cell: Floats | float) -> tuple[Floats, Floats]:
    """Return each cell's distance from its distribution's centre, and its width, in scales."""
    scale = np.maximum(scale, _MIN_SCALE_IN_CELLS * cell)
    return (abs(error) / scale).clip(max=_MAX_STANDARD_ERRORS), cell / scale


def _log_mass(
    distance: Floats, width: Floats, log_density: Floats, log_tail: Callable[[Floats], Floats]
) -> Floats:
    """Return the logarithm of a symmetric distribution's probability of each cell.

    For a narrow cell the two tails are too close to subtract, so its density is used.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        near, far = log_tail(distance - width / 2), log_tail(distance + width / 2)
        by_tails = near + np.log(-np.expm1(far - near))
    is_narrow = width < _NARROW * np.maximum(distance, 1)
    return np.where(is_narrow, log_density + np.log(width), by_tails)


def of_own_errors(errors: Floats, cell: float) -> Floats:
    """Return the log loss of each error of a fitted model, with a scale from its other errors."""
    squares, others = errors**2, np.full(len(errors), len(errors) - 1)
    # Subtracting one wild error from the total would lose all the others.
    before = np.concatenate([[0], squares[:-1].cumsum()])
    after = np.concatenate([squares[:0:-1].cumsum()[::-1], [0]])
    return of_point(errors, np.sqrt((before + after) / others.clip(1)), others, cell)


def of_mixture(parts: Sequence[Forecasts], weights: Floats) -> Floats:
    """Return the log loss, at each step, of a weighted mixture of several learners' forecasts."""
    from scipy.special import logsumexp

    losses = np.column_stack([part.losses for part in parts])
    with np.errstate(divide="ignore"):
        return np.asarray(0.0 - logsumexp(np.log(weights) - losses, axis=1)).clip(0)


def rounding_excess(error: pl.Expr, noise: pl.Expr, cell: pl.Expr) -> pl.Expr:
    """Return the excess log loss of a learner that is off by about `error`, and knows that it is.

    That is how much the error adds to the entropy of the noise. With no noise, the target is
    certain, like a normal whose variance is cell² / 2πe.
    """
    return (error**2 / (noise**2 + cell**2 / (2 * math.pi * math.e))).log1p() / 2
