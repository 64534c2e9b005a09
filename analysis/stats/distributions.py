"""Predicted distributions: how they are held in arrays, and the interface for scoring them."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from analysis.losses import LOSSES, Loss
from analysis.stats.intervals import Floats
from analysis.stats.quantiles import quantiles_of

_BLOCK_ROWS = 500
_ATOM_LEVELS = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class Forecasts:
    """One learner's predicted distributions over a stream, each shifted by its target."""

    errors: Floats
    """Each sample minus its target, by step and sample, with short rows padded with NaN.

    A point prediction, or the mean of a normal, counts as one sample. Quantiles are `as_atoms`.
    """
    std: Floats
    """The standard deviation at each step where the prediction is a normal, and otherwise 0."""
    are_draws: NDArray[np.bool_]
    """True at each step whose samples are random draws, and not the distribution itself."""
    losses: Floats
    """The learner's own loss at each step."""


class DistributionScorer(Protocol):
    """The functions that a module must have to score predicted distributions under a loss.

    Each returns one score per prediction. The scores of `of_mixture` and `of_own_errors` cannot be
    derived from a row of predictions, so callers put them in a column named after the loss, which
    `analysis.stats.steps.score` then uses.
    """

    def of_rows(self, rows: pl.DataFrame) -> Floats:
        """Score predictions, given each one's `error` and whichever other columns there are.

        Those are `cell`, and the `DISTRIBUTION` and `EARLIER_ERRORS` of `analysis.stats.steps`.
        Samples and quantiles have had the target subtracted.
        """

    def of_mixture(self, parts: Sequence[Forecasts], weights: Floats) -> Floats:
        """Score a mixture of several learners' forecasts, given weights by step and learner."""

    def of_own_errors(self, errors: Floats, cell: float = 0.0) -> Floats:
        """Score each error of a fitted model, taking its other errors as its distribution.

        Only a code length needs the width of the target's rounding `cell`.
        """


def distribution_scorer(loss: Loss) -> DistributionScorer | None:
    """Return the functions that score distributions under a loss, or None for a point loss."""
    module = LOSSES[loss].distribution_scorer
    if module is None:
        return None
    return cast(DistributionScorer, importlib.import_module(module))


def blocks(rows: int) -> list[slice]:
    """Split rows into slices. Working on samples takes many times their memory, so go by these."""
    return [slice(first, first + _BLOCK_ROWS) for first in range(0, rows, _BLOCK_ROWS)]


def quantiles_at(wanted: Floats, levels: pl.Series, quantiles: pl.Series) -> Floats:
    """Return the quantiles at the `wanted` levels, with a row for each list of quantiles."""
    known = zip(levels, quantiles, strict=True)
    rows = [quantiles_of(wanted, level.to_numpy(), value.to_numpy()) for level, value in known]
    return np.reshape(rows, (len(levels), len(wanted)))


def as_atoms(levels: pl.Series, quantiles: pl.Series) -> Floats:
    """Return, for each row of quantiles, 200 equally likely values that have their distribution."""
    return quantiles_at(_ATOM_LEVELS, levels, quantiles)


def as_lists(samples: Floats) -> pl.Series:
    """Convert NaN-padded rows of samples to a list column, with null for a row of only NaN."""
    lists = pl.Series(samples).arr.to_list().list.eval(pl.element().drop_nans())
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()


def as_rows(lists: pl.Series) -> Floats:
    """Convert a list column of samples to a 2-D array whose short rows are padded with NaN."""
    counts = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    rows = np.full((len(lists), max(counts.max(initial=0), 1)), np.nan)
    rows[np.arange(rows.shape[1]) < counts[:, None]] = lists.explode().drop_nulls().to_numpy()
    return rows
