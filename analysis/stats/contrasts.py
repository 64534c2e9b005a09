"""Paired comparisons of two learners, on the scale of the running mean's loss."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analysis.losses import LOSSES, Loss, loss_of
from analysis.stats.intervals import (
    CONFIDENCE,
    RELATIVE_FLOAT_ERROR,
    Estimate,
    Floats,
    Ints,
    clustered_mean,
    outlier_margin,
)
from analysis.stats.loss_array import LossArray, win_share


@dataclass(frozen=True)
class Gap:
    """The first learner's relative loss minus the second's, allowing for several comparisons."""

    estimate: Estimate
    """The interval and the p-value are Bonferroni's, and allow for outliers."""
    seeds: int
    seeds_agree: bool
    """True if there are several seeds, and the same learner is the better on all of them."""

    @property
    def needs_more_seeds(self) -> bool:
        """True if all the seeds agree, and yet the gap is not significant."""
        return self.seeds_agree and (self.estimate.p_value or 0) > 1 - CONFIDENCE


@dataclass(frozen=True)
class Contrast:
    """A paired comparison of two learners' losses, on the predictions that both made."""

    difference: Estimate
    """The first learner's mean loss minus the second's."""
    relative: Gap
    shared: int
    """The number of predictions that both made."""
    wins: float
    """The share of predictions on which the first has the lower loss. A tie counts half."""
    settled_from: int | None
    """The step from which the leader's cumulative loss stays lower, or None for a tie."""


def contrast(losses: LossArray, first: str, second: str, *, comparisons: int) -> Contrast | None:
    """Compare two learners' losses on the predictions that both made, as one of `comparisons`.

    Return None if either learner is unreliable, or if they share no prediction.
    """
    if first not in losses.reliable or second not in losses.reliable:
        return None
    difference = losses.loss[first] - losses.loss[second]
    plain = _mean_difference(losses, difference, comparisons)
    relative = relative_gap(losses, difference, comparisons=comparisons)
    if plain is None or relative is None:
        return None
    shared = ~np.isnan(difference)
    lead = np.bincount(losses.step_index[shared], difference[shared]).cumsum()
    unsettled = np.flatnonzero(lead * np.sign(lead[-1]) <= 0)
    settled = None
    if lead[-1]:
        first_settled = unsettled[-1] + 1 if len(unsettled) else 0
        settled = int(losses.steps[first_settled])
    return Contrast(
        difference=plain,
        relative=relative,
        shared=int(shared.sum()),
        wins=win_share(difference) or 0.0,
        settled_from=settled,
    )


def relative_gap(losses: LossArray, difference: Floats, *, comparisons: int = 1) -> Gap | None:
    """Test differences of losses on each seed's scale, or return None if all of them are NaN.

    A large target raises both its own difference and its seed's scale. That biases their ratio,
    and enough seeds would make the bias significant. So the gap must also show when each
    difference is divided by the scale of the other targets alone.
    """
    relative = _without_float_error(difference / losses.scale(difference))
    if (estimate := _mean_difference(losses, relative, comparisons)) is None:
        return None
    if len(losses.seeds) > 1:
        unbiased = _without_float_error(difference / losses.scale_of_other_targets(difference))
        estimate = _covering(estimate, _mean_difference(losses, unbiased, comparisons))
    shared = ~np.isnan(difference)
    return _gap(estimate, relative[shared], losses.seed_index[shared])


def _mean_difference(losses: LossArray, difference: Floats, comparisons: int) -> Estimate | None:
    """Estimate the mean of some differences, allowing for outliers and for the `comparisons`."""
    shared = ~np.isnan(difference)
    if not shared.any():
        return None
    margin = outlier_margin(difference[shared], fits=int(shared.any(axis=2).sum()))
    return losses.estimate(difference, comparisons=comparisons, margin=margin)


def _covering(estimate: Estimate, other: Estimate | None) -> Estimate:
    """Return an estimate whose interval covers another's too, with the p-value to match."""
    mean, low, high, p_value = estimate
    if other is None or low is None or high is None or other.low is None or other.high is None:
        return estimate
    p_value = max(p_value or 0, other.p_value or 0) if mean * other.mean > 0 else 1.0
    return Estimate(mean, min(low, other.low), max(high, other.high), p_value)


def final_losses(probes: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Return one curve's held-out probes at its last step, for `final_contrast`.

    A seed has too few queries to show the running mean's loss. So `loss` and `average_loss` are
    divided by the loss of one standard deviation of the seed's targets.
    """
    if LOSSES[loss].is_code_length:  # Its probes are whole streams, with no held-out queries.
        return probes.clear()
    scale = loss_of(pl.col("spread"), loss).replace(0, 1)
    return probes.filter(step=pl.col("last_step"), history="").select(
        *("seed", "query", "step"),
        loss=pl.col("loss") / scale,
        average_loss=loss_of(pl.col("average") - pl.col("target"), loss) / scale,
    )


def final_contrast(first: pl.DataFrame, second: pl.DataFrame, *, comparisons: int) -> Gap | None:
    """Compare two learners' `final_losses`, or return None if they share no query."""
    keys = ["seed", "query", "step"]
    both = first.join(second.select(*keys, other="loss"), on=keys).sort(keys)
    if both.is_empty():
        return None
    scale = both["average_loss"].to_numpy().mean() or 1.0
    relative = _without_float_error((both["loss"] - both["other"]).to_numpy() / scale)
    seeds = both["seed"].rank("dense").to_numpy().astype(np.int64)
    margin = outlier_margin(relative, fits=both["seed"].n_unique())
    estimate = clustered_mean(relative, seeds, comparisons=comparisons, margin=margin)
    return _gap(estimate, relative, seeds)


def _without_float_error(relative: Floats) -> Floats:
    return np.where(abs(relative) <= RELATIVE_FLOAT_ERROR, 0.0, relative)


def _gap(estimate: Estimate, relative: Floats, seeds: Ints) -> Gap:
    """Add to the estimate of some relative differences what their seeds say one by one."""
    _, numbered = np.unique(seeds, return_inverse=True)
    signs = np.sign(np.bincount(numbered, relative))
    seeds_agree = len(signs) > 1 and abs(signs.sum()) == len(signs)
    return Gap(estimate, seeds=len(signs), seeds_agree=seeds_agree)
