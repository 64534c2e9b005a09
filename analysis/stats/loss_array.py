"""One dataset's losses as arrays, with their means, and ranks on shared predictions."""

import statistics
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from analysis.losses import Loss
from analysis.stats.curves import Curves, Mask, largest_horizon
from analysis.stats.intervals import (
    RELATIVE_FLOAT_ERROR,
    TIME_PARTS,
    Estimate,
    Floats,
    Ints,
    clustered_mean,
    on_log_scale,
)
from analysis.stats.steps import average_loss, partition

MAX_INVALID_SHARE = 0.1
"""A learner with a larger share of invalid steps gets no verdict or rank on that dataset."""
_MIN_PREDICTIONS_FOR_SCALE = 10


class Placement(NamedTuple):
    """A learner's rank, with the mean loss and the number of predictions that it is based on."""

    rank: int
    loss: float
    rows: int
    stopped_early: bool = False
    """If true, the rank is the one it would take among the others on its own predictions."""


class Ranking(NamedTuple):
    """The ranks of the learners on one dataset."""

    placements: dict[str, Placement]
    shared: int
    """The number of predictions common to all the learners that did not stop early."""


class LossArray:
    """Every learner's losses on one dataset, as arrays of seeds by steps by queries.

    A missing prediction is NaN. Groups may differ widely in length, so they are laid end to end in
    arrays of 1 by all their steps by 1. `seed_index` and `step_index` serve for either layout.
    """

    def __init__(
        self,
        questions: pl.DataFrame,
        steps: pl.DataFrame,
        loss_name: Loss,
        *,
        drop_runs: bool,
        has_groups: bool = False,
    ) -> None:
        """Arrange one dataset's scored steps into arrays.

        With `drop_runs`, one invalid step removes a learner's whole seed, as in the paper.
        """
        self.dataset: str = questions["dataset"][0]
        self.questions, self.has_groups = questions, has_groups
        self._axes = [np.unique(questions[axis].to_numpy()) for axis in ("seed", "step", "query")]
        self._grid = tuple(len(axis) for axis in self._axes)
        self.seeds: Ints = self._axes[0]
        self.steps: Ints = self._axes[1]
        self._asked = np.sort(self._places_in_grid(questions)) if has_groups else None
        self._shape = self._grid if self._asked is None else (1, len(self._asked), 1)
        if self._asked is None:
            places = np.indices(self._grid, sparse=True)
        else:  # Each step has one query. `np.unravel_index` mishandles this shape in NumPy 2.4.
            places = np.divmod(self._asked.reshape(self._shape), len(self.steps))
        self.seed_index: Ints = np.broadcast_to(places[0], self._shape)
        """For each place in the arrays, the index of its seed in `seeds`."""
        self.step_index: Ints = np.broadcast_to(places[1], self._shape)
        """For each place in the arrays, the index of its step in `steps`."""
        self.rows: Ints | None = None
        """The table row behind each prediction, or None for synthetic data.

        Groups share no rows, but may share events. For them, this numbers stretches of time.
        """
        self._times: Ints | None = None
        """For groups, the part of the table's time behind each prediction. Two make a stretch."""
        if not questions["row"].has_nulls():
            self.rows = np.nan_to_num(self.to_array(questions, questions["row"])).astype(np.int64)
            if has_groups:
                edges = np.quantile(self.rows, np.arange(1, TIME_PARTS) / TIME_PARTS)
                self._times = edges.searchsorted(self.rows)
                self.rows = self._times // 2
        self.has_no_examples: Mask = self.to_array(questions, questions["average"].is_nan()) == 1
        """True for a question with an empty history, which a fitted learner is not asked."""
        self.average_loss: Floats = self.to_array(questions, average_loss(questions, loss_name))
        """The loss of the running mean, whether or not it is among the learners."""
        self.loss: dict[str, Floats] = {}
        self.invalid: dict[str, int] = {}
        self.unreliable: set[str] = set()
        self._reached: dict[str, Mask] = {}
        """For each learner, a mask by seed and step of where it predicted, validly or not."""
        for (name,), rows in partition(steps, "learner").items():
            learner = str(name)
            loss = self.to_array(rows, rows["loss"])
            invalid = self.to_array(rows, rows["status"] == "invalid") == 1
            self._reached[learner] = np.asarray((~self._gaps(loss)).any(axis=2))
            if drop_runs:
                loss[np.isin(self.seed_index, self.seed_index[invalid])] = np.nan
            self.loss[learner], self.invalid[learner] = loss, int(invalid.sum())
            if np.isnan(loss).all() or (
                not drop_runs and invalid.sum() > MAX_INVALID_SHARE * len(rows)
            ):
                self.unreliable.add(learner)

    def _places_in_grid(self, frame: pl.DataFrame) -> Ints:
        """Return each row's place in a flattened array of all seeds by steps by queries."""
        axes = zip(self._axes, ("seed", "step", "query"), strict=True)
        at = [axis.searchsorted(frame[name].to_numpy()) for axis, name in axes]
        return np.asarray(np.ravel_multi_index(at, self._grid))

    def to_array(self, frame: pl.DataFrame, column: pl.Series) -> Floats:
        """Arrange a column of `frame` as the losses are, with NaN where it has no row."""
        values, places = np.full(self._shape, np.nan), self._places_in_grid(frame)
        if self._asked is not None:
            places = self._asked.searchsorted(places)
        values.ravel()[places] = column.to_numpy()
        return values

    def _gaps(self, loss: Floats) -> Mask:
        """Mask the predictions that a learner lacks, except for want of any example."""
        is_missing = np.isnan(loss)
        needs_examples = is_missing[self.has_no_examples].all()
        return is_missing & ~self.has_no_examples if needs_examples else is_missing

    @cached_property
    def all_curves(self) -> Curves:
        """Every step of every stream of an online study."""
        rows = None if self.rows is None else self.rows.ravel()
        seeds = self.seed_index.ravel()
        return Curves(np.arange(len(seeds)), seeds, rows, are_groups=self.has_groups)

    def curves(self, learner: str) -> Curves:
        """Select the steps of an online study over which a learner's regret is measured.

        Each group counts up to its first gap. Seeds are meant to be equally long, so of them only
        the largest block without a gap counts.
        """
        unbroken = self.all_curves.until_first(self._gaps(self.loss[learner]).ravel())
        return unbroken if self.has_groups else unbroken.largest_block()

    @cached_property
    def reliable(self) -> list[str]:
        """The learners that have enough valid predictions to be judged and ranked."""
        return [learner for learner in self.loss if learner not in self.unreliable]

    def estimate(
        self, values: Floats, at: Any = np.s_[:], *, comparisons: int = 1, margin: float = 0.0
    ) -> Estimate | None:
        """Estimate the mean of `values` over the steps `at`, or return None if all are NaN.

        `comparisons` and `margin` are as in `clustered_mean`.
        """
        present = ~np.isnan(values[:, at])
        if not present.any():
            return None
        return clustered_mean(
            values[:, at][present],
            self.seed_index[:, at][present],
            None if self.rows is None else self.rows[:, at][present],
            times=None if self._times is None else self._times[:, at][present],
            comparisons=comparisons,
            margin=margin,
        )

    def mean_loss(self, loss: Floats, at: Any = np.s_[:]) -> Estimate | None:
        """Estimate the mean of some losses, with an interval that cannot reach below zero."""
        estimate = self.estimate(loss, at)
        return estimate and on_log_scale(estimate)

    def relative_loss(self, learner: str, at: Any = np.s_[:]) -> Estimate | None:
        """Estimate the mean over seeds of a learner's loss divided by the running mean's."""
        loss = np.where(self.has_no_examples, np.nan, self.loss[learner])
        has_loss = ~np.isnan(loss[:, at])
        if not has_loss.any() or not self.average_loss[:, at][has_loss].any():
            return None
        scale = self.scale(loss, at)
        relative = loss / scale
        of_average = (
            np.broadcast_to(self.average_loss.mean(axis=2, keepdims=True), loss.shape) / scale
        )
        # The scale is an estimate too. This is the delta method's correction for that.
        noise = of_average - of_average[:, at][has_loss].mean()
        ratio = relative[:, at][has_loss].mean()
        corrected = self.estimate(relative - ratio * noise, at)
        return corrected and on_log_scale(corrected)

    def scale(self, values: Floats, at: Any = np.s_[:]) -> Floats:
        """Return the running mean's loss on each seed, over those steps `at` that have `values`.

        Seeds with too few predictions to show that share their mean, and if even together they have
        too few, it is at least the mean over all. The result is never zero, and has the first two
        axes of `values`.
        """
        has_values = ~np.isnan(values[:, at]).all(axis=2, keepdims=True)
        average_loss = self.average_loss[:, at]
        counted = has_values & ~np.isnan(average_loss)
        seeds = self.seed_index[:, at][counted]
        totals = np.bincount(seeds, average_loss[counted], minlength=len(self.seeds)).astype(float)
        counts = np.bincount(seeds, minlength=len(self.seeds))
        scales = totals / counts.clip(1)
        is_unclear = (counts < _MIN_PREDICTIONS_FOR_SCALE) | (totals == 0)
        count = counts[is_unclear].sum()
        shared = totals[is_unclear].sum() / max(count, 1)
        if count < _MIN_PREDICTIONS_FOR_SCALE or shared == 0:
            shared = max(shared, totals.sum() / max(counts.sum(), 1))
        scales[is_unclear] = shared or 1.0
        return np.asarray(scales[self.seed_index[..., :1]])

    def scale_of_other_targets(self, values: Floats) -> Floats:
        """Return `scale` for each prediction, leaving out the running mean's loss on its target.

        A seed that has no such scale of its own gets the mean of all the seeds'.
        """
        counted = ~np.isnan(values).all(axis=2, keepdims=True) & ~np.isnan(self.average_loss)
        own_loss, own_count = np.where(counted, self.average_loss, 0.0), counted.astype(float)
        totals, counts = (
            np.bincount(self.seed_index.ravel(), each.ravel())[self.seed_index]
            for each in (own_loss, own_count)
        )
        if self._repeats_its_queries:
            own_loss, own_count = (
                each.sum(axis=1, keepdims=True) for each in (own_loss, own_count)
            )
        scale = self.scale(values)
        others = (totals - own_loss) / (counts - own_count).clip(1)
        others = np.where(others > RELATIVE_FLOAT_ERROR * scale, others, scale.mean())
        return np.where(counts < _MIN_PREDICTIONS_FOR_SCALE, scale, others)

    @cached_property
    def _repeats_its_queries(self) -> bool:
        """True if every step of a seed has the same targets, as the sizes of `plateau` do."""
        targets = self.to_array(self.questions, self.questions["target"])
        return bool((targets == targets[:, :1]).all())

    def shared(self, learners: Iterable[str], at: Any = np.s_[:]) -> tuple[list[str], Mask]:
        """Return the learners that have predictions in common, and a mask of those predictions.

        A learner is left out if including it would leave no prediction in common.
        """
        predicted = {name: ~np.isnan(self.loss[name][:, at]) for name in learners}
        common, kept = np.ones(self._shape, dtype=bool)[:, at], set()
        for name in sorted(predicted, key=lambda name: -np.count_nonzero(predicted[name])):
            if (common & predicted[name]).any():
                common &= predicted[name]
                kept.add(name)
        return [name for name in predicted if name in kept], common

    def ranking(self, at: Any = np.s_[:]) -> Ranking:
        """Rank the reliable learners by mean loss on the predictions that they share.

        A learner that lacks some is ranked on its own predictions, among all who made those. It
        changes the rank of no learner that has more.
        """
        reached = {name: self._reached[name][:, at] for name in self.reliable}
        farthest = max(reached.values(), key=np.count_nonzero, default=np.array(False))
        finished = [name for name in reached if np.all(reached[name] >= farthest)]
        finished, common = self.shared(finished, at)

        def mean_losses(learners: list[str], rows: Mask) -> dict[str, float]:
            return {name: float(self.loss[name][:, at][rows].mean()) for name in learners}

        losses, shared = mean_losses(finished, common), int(common.sum()) if finished else 0
        placements = {
            name: Placement(_rank(name, losses), losses[name], shared) for name in finished
        }
        for name in reached:
            own_rows = common & ~np.isnan(self.loss[name][:, at])
            if name not in finished and own_rows.any():
                rivals = [n for n in reached if not np.isnan(self.loss[n][:, at][own_rows]).any()]
                losses = mean_losses(rivals, own_rows)
                placements[name] = Placement(
                    _rank(name, losses), losses[name], int(own_rows.sum()), stopped_early=True
                )
        return Ranking(placements, shared)


def _rank(learner: str, losses: dict[str, float]) -> int:
    """Return a learner's rank by loss, where 1 is the lowest loss.

    Losses that differ only by rounding, as a fast path's does from a refit's, share a rank.
    """
    return 1 + sum(
        other < losses[learner] * (1 - RELATIVE_FLOAT_ERROR) for other in losses.values()
    )


def average_rank(learner: str, rankings: Iterable[Ranking]) -> float | None:
    """Return a learner's mean rank over several rankings, or None if any of them lacks it."""
    placements = [ranking.placements.get(learner) for ranking in rankings]
    if not all(placements):
        return None
    return statistics.fmean(placement.rank for placement in placements if placement)


def win_share(difference: Floats) -> float | None:
    """Return the share of loss differences below zero, counting ties as half and ignoring NaN."""
    shared = np.count_nonzero(~np.isnan(difference))
    wins = np.count_nonzero(difference < 0) + np.count_nonzero(difference == 0) / 2
    return float(wins / shared) if shared else None


def largest_complete_block(values: Floats) -> tuple[Mask, int]:
    """Find the largest block of seeds by steps that starts at the first step and has no NaN.

    Return a mask of the block's seeds, and its number of steps.
    """
    lengths = (np.cumsum(np.isnan(values), axis=1) == 0).sum(axis=1)
    horizon = largest_horizon(lengths)
    return lengths >= horizon, horizon


def loss_arrays(
    questions: pl.DataFrame,
    steps: pl.DataFrame,
    loss: Loss,
    *,
    drop_runs: bool,
    grouped: Collection[str] = (),
) -> Sequence[LossArray]:
    """Build a `LossArray` for each dataset, in the order of `questions`.

    `grouped` names the datasets whose seeds are groups.
    """
    by_dataset = partition(steps, "dataset")
    return [
        LossArray(
            rows,
            by_dataset.get((name,), steps.clear()),
            loss,
            drop_runs=drop_runs,
            has_groups=name in grouped,
        )
        for (name,), rows in partition(questions, "dataset").items()
    ]
