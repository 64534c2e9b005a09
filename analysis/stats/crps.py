"""The continuous ranked probability score (CRPS) of normals, samples, quantiles and mixtures.

CRPS is E|X − y| − ½ E|X − Z|, for a target y and independent draws X and Z from the prediction. It
is in the target's units, and the true distribution minimises its expectation. For a point it is the
absolute error. This module is a `distributions.DistributionScorer`.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from analysis.stats.distributions import Forecasts, as_atoms, blocks
from analysis.stats.intervals import Floats


def of_rows(rows: pl.DataFrame) -> Floats:
    """Return the CRPS of each prediction, in whichever form it has."""
    error = rows["error"].to_numpy()
    scores: Floats = abs(error)
    if "std" in rows.columns:
        at = rows["std"].is_not_null().to_numpy()
        scores[at] = of_normal(error[at], rows["std"].to_numpy()[at])
    if "samples" in rows.columns and (given := rows["samples"].list.len().fill_null(0) > 0).any():
        scores[given.to_numpy()] = of_samples(rows["samples"].filter(given))
    if "quantiles" in rows.columns and (given := rows["quantiles"].is_not_null()).any():
        scores[given.to_numpy()] = of_quantiles(*rows["levels", "quantiles"].filter(given))
    return scores


def mean_distance(gap: Floats, std: Floats) -> Floats:
    """Return E|X| for a normal X with mean `gap` and standard deviation `std`, which may be 0."""
    from scipy.special import erf

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        z = gap / std / math.sqrt(2)
        smooth = gap * erf(z) + std * math.sqrt(2 / math.pi) * np.exp(-z * z)
    return np.where(std > 0, smooth, abs(gap))


def of_normal(error: Floats, std: Floats) -> Floats:
    """Return the CRPS of normal distributions, given each mean's error and standard deviation.

    >>> of_normal(np.array([0.0, 2.0]), np.array([1.0, 0.0])).round(4).tolist()
    [0.2337, 2.0]
    """
    return np.asarray(mean_distance(error, std) - std / math.sqrt(math.pi))


def of_samples(errors: pl.Series) -> Floats:
    """Return the CRPS of each set of samples, given as a list of samples minus the target.

    This is the fair estimator of Ferro (2014). It leaves out each sample's distance from itself, so
    that few samples score no worse than many on average.

    >>> of_samples(pl.Series([[-1.0, 1.0, 3.0], [2.0]])).round(4).tolist()
    [0.3333, 2.0]
    """
    return np.concatenate([_of_sample_block(errors[rows]) for rows in blocks(len(errors))])


def _of_sample_block(errors: pl.Series) -> Floats:
    counts = errors.list.len().to_numpy().astype(np.int64)
    ascending = errors.list.sort().explode().to_numpy()
    starts, count = counts.cumsum() - counts, counts.repeat(counts)
    place = np.arange(len(ascending)) - starts.repeat(counts)
    # Once sorted, a sample is the larger of `place` pairs, and the smaller of its other pairs.
    terms = abs(ascending) - ascending * (2 * place - count + 1) / np.maximum(count - 1, 1)
    return np.asarray(np.add.reduceat(terms, starts) / counts)


def of_quantiles(levels: pl.Series, errors: pl.Series) -> Floats:
    """Return the CRPS of each list of quantiles, given their levels and each less the target."""
    scores = []
    for rows in blocks(len(levels)):
        atoms = as_atoms(levels[rows], errors[rows])
        spread = _spread_of_points(atoms, np.full(atoms.shape, 1 / atoms.shape[1]))
        scores.append(abs(atoms).mean(axis=1) - spread / 2)
    return np.concatenate(scores)


def of_own_errors(errors: Floats, cell: float = 0.0) -> Floats:
    """Return the CRPS of each error of a fitted model, with its other errors as the samples.

    That is the best that the model can do in hindsight with one distribution for all steps.
    """
    count = len(errors)
    if count < 3:
        return abs(errors)
    order = errors.argsort()
    ascending = errors[order] - np.median(errors)
    below = ascending.cumsum() - ascending
    distances = np.empty(count)
    distances[order] = ascending * (2 * np.arange(count) - count) + ascending.sum() - 2 * below
    between_others = (distances.sum() - 2 * distances) / ((count - 1) * (count - 2))
    return np.asarray((distances / (count - 1) - between_others / 2).clip(0))


def of_mixture(parts: Sequence[Forecasts], weights: Floats) -> Floats:
    """Return the CRPS, at each step, of a weighted mixture of several learners' forecasts.

    `weights` is by step and part. With all the weight on one part, the result is that part's score.
    """
    counts = [(~np.isnan(part.errors)).sum(axis=1, keepdims=True) for part in parts]
    shares = np.hstack(
        [~np.isnan(p.errors) * weights[:, [i]] / counts[i] for i, p in enumerate(parts)]
    )
    errors = np.nan_to_num(np.hstack([part.errors for part in parts]))
    stds = np.hstack([np.broadcast_to(part.std[:, None], part.errors.shape) for part in parts])
    is_normal = stds.any(axis=0)
    spread = _spread_of_points(errors[:, ~is_normal], shares[:, ~is_normal])
    for column in np.flatnonzero(is_normal):
        gaps = mean_distance(errors - errors[:, [column]], np.hypot(stds, stds[:, [column]]))
        spread += shares[:, column] * (gaps * shares * np.where(is_normal, 1, 2)).sum(axis=1)
    for i, (part, count) in enumerate(zip(parts, counts, strict=True)):
        own = _spread_of_points(np.nan_to_num(part.errors), ~np.isnan(part.errors) / count)
        # The fair estimator's correction, as in `of_samples`.
        spread += part.are_draws * weights[:, i] ** 2 * own / np.maximum(count[:, 0] - 1, 1)
    return np.asarray((mean_distance(errors, stds) * shares).sum(axis=1) - spread / 2)


def _spread_of_points(points: Floats, shares: Floats) -> Floats:
    """Return, for each row, the sum over all pairs of points of distance times both shares."""
    order = points.argsort(axis=1)
    points, shares = (np.take_along_axis(each, order, axis=1) for each in (points, shares))
    below = shares.cumsum(axis=1) - shares
    above = shares.sum(axis=1, keepdims=True) - shares - below
    return np.asarray(2 * (points * shares * (below - above)).sum(axis=1))
