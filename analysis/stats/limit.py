"""The comparator's limit: the loss that it would have with unlimited data.

A comparator's own loss holds its overfitting, or its shortage of data. Both change with the length
of the run, and would pass for the learner's progress. So α is measured against the limit.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from analysis.losses import LOSSES, Loss, rounding_loss
from analysis.run_data import Comparators
from analysis.stats.intervals import Floats
from analysis.stats.log_loss import rounding_excess
from analysis.stats.log_scoring import with_earlier_errors
from analysis.stats.steps import QUESTION, join_on_question, loss_at, partition

LimitKind = Literal["truth", "between", "below", "own"]
"""The limit is the true function's loss, or lies between the in-sample and the cross-fitted loss,
or anywhere below the cross-fitted loss, or is the comparator's own loss."""
_MAX_ROUNDING_SHARE = 0.1
"""Rounding explains at most this share of the running mean's excess loss.

Targets such as 0 and 1 are coarse, and yet rounding may have changed none of them.
"""
_MAX_STANDARD_ERRORS, _MAX_LAG = 5, 1000


@dataclass(frozen=True)
class Limit:
    """The limit of one dataset's comparator."""

    kind: LimitKind
    steps: pl.DataFrame
    """The run's questions, with `comparator_loss`, `limit_loss`, `limit_margin` and `rounding`.

    The limit's mean may be off by the mean of `limit_margin`, either way. `rounding` is the excess
    loss over the limit that the rounding of the data explains.
    """
    float_error: float
    """An excess loss of this size or less comes from floating-point arithmetic, and is zero."""

    @cached_property
    def has_ordered_examples(self) -> bool:
        """True if a synthetic stream's true target clearly follows an earlier one, at any lag.

        Its examples are then not independent draws, and a held-out query is unlike the next step's.
        """
        rank = pl.col("truth").fill_nan(None).rank().over("seed")
        centred = (rank - rank.mean().over("seed")).fill_null(0)
        seed, step, value = self.steps.select(pl.col("seed", "step").rank("dense") - 1, centred)
        ranks = np.zeros((seed.n_unique(), step.n_unique()))
        ranks[seed.to_numpy(), step.to_numpy()] = value.to_numpy()
        products, squares = _sums_of_lagged_products(ranks), _sums_of_lagged_products(ranks**2)
        return bool((products > _MAX_STANDARD_ERRORS * np.sqrt(squares.clip(1))).any())


def _sums_of_lagged_products(values: Floats) -> Floats:
    """Sum each value times the one that many steps before it, for each lag up to half a stream.

    `values` is by seed and step. The Fourier transform gives all the lags at once.

    >>> _sums_of_lagged_products(np.array([[1.0, 2, 3, 4]])).round().tolist()
    [20.0, 11.0]
    """
    steps = values.shape[1]
    power = abs(np.fft.rfft(values, n=2 * steps)) ** 2
    return np.fft.irfft(power.sum(axis=0))[1 : min(steps // 2, _MAX_LAG) + 1]


def comparator_limits(comparators: Comparators, loss: Loss) -> dict[str, Limit]:
    """Return the limit for each dataset that has a comparator."""
    questions = partition(comparators.truth, "dataset")
    opposite = partition(comparators.opposite_losses, "dataset")
    limits = {}
    for (dataset,), losses in partition(comparators.losses, "dataset").items():
        steps = join_on_question(losses, questions[dataset,])
        limits[dataset] = _limit(
            steps,
            opposite.get((dataset,)),
            loss,
            is_flexible=dataset in comparators.flexible,
            is_local=dataset in comparators.local,
            is_named=bool(comparators.rules[dataset].learner),
        )
    return limits


def _limit(
    steps: pl.DataFrame,
    opposite: pl.DataFrame | None,
    loss: Loss,
    *,
    is_flexible: bool,
    is_local: bool,
    is_named: bool,
) -> Limit:
    """Work out one dataset's limit. `opposite` is as in `Comparators.opposite_losses`."""
    float_error = rounding_loss(abs(steps["target"].to_numpy()).max(), loss)
    own, target = pl.col("comparator_loss"), pl.col("target")

    def limit(kind: LimitKind, value: pl.Expr, *, margin: pl.Expr, rounding: pl.Expr) -> Limit:
        of_average = (loss_at(target, loss, steps.columns, of="average") - value).fill_nan(None)
        max_rounding = _MAX_ROUNDING_SHARE * of_average.mean()
        if LOSSES[loss].is_code_length:  # The share is then of the error's size, and not of nats.
            max_rounding = of_average.mean() + math.log(_MAX_ROUNDING_SHARE)
        rounding *= (max_rounding.clip(0) / rounding.mean()).fill_nan(1).clip(upper_bound=1)
        columns = steps.with_columns(limit_loss=value, limit_margin=margin, rounding=rounding)
        return Limit(kind, columns, float_error)

    def of_truth(at: pl.Expr) -> pl.Expr:
        return loss_at(at, loss, steps.columns, of="truth")

    # An error of either sign is as likely, and the mean of the two is never below the true loss.
    error, zero = pl.col("rounding_error"), pl.lit(0.0)
    rounding = (of_truth(target + error) + of_truth(target - error)) / 2 - of_truth(target)
    if LOSSES[loss].is_code_length:
        rounding = rounding_excess(error, pl.col("truth_std"), pl.col("cell"))
    if is_flexible:
        return limit("truth", of_truth(target), margin=zero, rounding=rounding)
    if opposite is None:
        return limit("own", own, margin=zero, rounding=zero)

    steps = join_on_question(opposite.select(*QUESTION, opposite="comparator_loss"), steps)
    other = pl.col("opposite")
    # A model that fits in sample as well as the true function does can represent it. But noise
    # can hide a small misfit, which only a search would mend, by choosing another model.
    may_hide_misfit = is_named and steps["truth_std"].sum() > 0
    least = pl.min_horizontal(own.mean(), other.mean())
    true_loss = (of_truth(target) + rounding).mean()  # On a table, this is NaN.
    if not may_hide_misfit and steps.select((least <= true_loss) & true_loss.is_not_nan()).item():
        return limit("truth", of_truth(target), margin=zero, rounding=rounding)
    if is_local:
        half = pl.when(own.mean() > other.mean()).then(own).otherwise(other) / 2
        return limit("below", half, margin=half, rounding=zero)
    half_gap = (own - other) / 2
    margin = half_gap * half_gap.mean().sign()
    return limit("between", (own + other) / 2, margin=margin, rounding=zero)


def last_target_loss(limit: Limit, loss: Loss) -> pl.Series:
    """Return the loss of predicting the step before's target, at each of a limit's steps."""
    previous = pl.col("target").shift().over("seed", order_by="step").fill_null(pl.col("target"))
    steps = limit.steps.with_columns(last=previous)
    if LOSSES[loss].is_code_length:
        steps = with_earlier_errors(steps, delays={}, of="last")
    return steps.select(loss_at(pl.col("target"), loss, steps.columns, of="last")).to_series()


def zero_if_float_error(excess: pl.Expr, limit: Limit) -> pl.Expr:
    """Set an excess loss to zero wherever floating-point arithmetic could explain it."""
    return pl.when(excess.abs() > limit.float_error).then(excess).otherwise(0.0)
