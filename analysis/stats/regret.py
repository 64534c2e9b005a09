"""Measuring each learner's regret on a dataset, and judging how that regret grows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from analysis.facts import Design
from analysis.losses import Loss
from analysis.stats.curves import Curves, Mask
from analysis.stats.evidence import (
    LateExcess,
    agree_with_regret,
    allow_for_restarts,
    choose_judgement,
)
from analysis.stats.growth import Growth, can_be_judged, fit_label, is_flat_by_steps, judge_steps
from analysis.stats.histories import first_after_drift, first_judged
from analysis.stats.intervals import (
    Estimate,
    Floats,
    Ints,
    clustered_mean,
    ratio_interval,
    with_min_error,
)
from analysis.stats.limit import Limit, last_target_loss
from analysis.stats.log_scoring import has_spread_from_errors, scale_cost
from analysis.stats.loss_array import LossArray
from analysis.stats.probe_judges.base import ProbeJudge
from analysis.stats.verdict import Judgement

_MIN_EXACT_PREDICTIONS = 60
"""After so many exact predictions in a row, the rule of three puts misses at under 5%."""


@dataclass(frozen=True)
class Regret:
    """A learner's loss relative to the comparator's, on one dataset."""

    excess: Floats
    """The learner's loss minus the comparator's, by seed and step of the curve's block."""
    final: Estimate
    """The cumulative regret at each stream's last step, averaged over the streams."""
    late_excess: float
    """The mean excess loss over the last half of each stream's steps."""
    average_late_excess: float
    """The running mean's excess loss over the same steps, which gives the scale."""
    level: Estimate | None
    """The ratio of those two, or None if the running mean's is not clearly above zero.

    Groups are first put on one scale, that of the running mean's loss.
    """

    def cumulative(self) -> Floats:
        """Return the cumulative regret by seed and step."""
        return self.excess.cumsum(axis=1)


@dataclass(frozen=True)
class Assessment:
    """The verdict on one regret curve, with the data that a report shows beside it."""

    judgement: Judgement
    growth: Growth
    """The fits to the run's own steps, which include the paper's label."""
    excess: Floats
    """The excess loss over the comparator's limit, by seed and step of the curve's block."""
    max_probes: int | None
    """The maximum number of probes that the curve could have, or None if there is no limit."""


@dataclass(frozen=True)
class OnlineCurve:
    """One learner's results on one dataset, over its streams' steps up to any gap.

    Figures and the paper's label are of a *block*: some streams, over steps that all of them have.
    A mean over changing streams would bend where one ends. Unless the streams are groups, the block
    is all that there is.
    """

    steps: Floats
    """The number of each step in the block."""
    loss: Floats
    """The learner's loss by seed and step of the block."""
    lengths: Ints
    """The number of steps in each stream, whether or not it is in the block."""
    late_loss: float | None = None
    """The mean loss over the last half of each stream's steps."""
    regret: Regret | None = None
    """The regret is None if there are no steps or the dataset has no comparator."""
    assessment: Assessment | None = None
    """The assessment is None if there is no regret, or if too many steps were invalid."""


def loss_curve(losses: LossArray, learner: str) -> OnlineCurve:
    """Return a learner's losses, with no regret, for a dataset that has no comparator."""
    return _loss_curve(losses, learner, losses.curves(learner))


def _loss_curve(losses: LossArray, learner: str, curves: Curves) -> OnlineCurve:
    if not len(curves.cells):
        return OnlineCurve(np.empty(0), np.empty((0, 0)), curves.lengths)
    loss, block = losses.loss[learner], curves.largest_block()
    late = _last_half(curves).take(loss)
    return OnlineCurve(
        steps=_by_seed_and_step(block, losses.steps[losses.step_index]).mean(axis=0),
        loss=_by_seed_and_step(block, loss),
        lengths=curves.lengths,
        late_loss=None if np.isnan(late).all() else float(np.nanmean(late)),
    )


def _last_half(curves: Curves) -> Curves:
    return curves.where(curves.after(curves.lengths // 2))


def _by_seed_and_step(block: Curves, array: Floats | Ints) -> Floats:
    return block.take(array).reshape(len(block.lengths), -1)


class RegretEstimator:
    """Measures and judges the regret of each learner on one dataset."""

    def __init__(
        self, losses: LossArray, limit: Limit, design: Design, loss: Loss, judge: ProbeJudge | None
    ) -> None:
        self._losses, self._design, self._loss, self._judge = losses, design, loss, judge
        self._float_error, self._has_own_limit = limit.float_error, limit.kind == "own"

        def as_array(column: str) -> Floats:
            return losses.to_array(limit.steps, limit.steps[column])

        self._targets = losses.to_array(losses.questions, losses.questions["target"])
        self._comparator_loss = as_array("comparator_loss")
        self._limit_loss = as_array("limit_loss")
        # So that no group outweighs the others in a verdict merely by the size of its targets.
        self._scale = losses.scale(losses.average_loss) if losses.has_groups else 1.0
        self._limit_margin = as_array("limit_margin") / self._scale
        self._rounding = as_array("rounding") / self._scale
        self._baselines = self._difficulty_baselines(limit, design)
        is_shuffled = losses.rows is not None and design.shuffle
        self._is_ordered = bool(self._baselines) and not is_shuffled

    def curve(
        self, learner: str, steps: pl.DataFrame, probes: pl.DataFrame, *, may_restart: bool = False
    ) -> OnlineCurve:
        """Return a learner's loss, regret and verdict, given its scored steps and usable probes.

        `may_restart` is for a learner that might forget its examples now and then.
        """
        loss, curves = self._losses.loss[learner], self._losses.curves(learner)
        curve = _loss_curve(self._losses, learner, curves)
        with_examples = curves.where(curves.take(self._losses.has_no_examples) == 0)
        if not len(with_examples.cells):
            return curve
        # With no examples, a fitted learner or comparator has no loss, and there is no excess.
        excess, block = np.nan_to_num(loss - self._comparator_loss), curves.largest_block()
        regret = self._regret(excess, curves, block, with_examples)
        if learner in self._losses.unreliable:
            return replace(curve, regret=regret)

        by_probes = self._judge.judge(probes, steps) if self._judge else None
        if by_probes and regret.level:
            # The run's few seeds may all be alike, where the probes' many are not.
            error = by_probes.level_spread / np.sqrt(len(curves.lengths))
            regret = replace(regret, level=with_min_error(regret.level, error))
        over_limit = np.nan_to_num(loss - self._limit_loss)
        judged = self._judged_steps(with_examples)
        learnt = over_limit
        if not self._has_own_limit:  # An online comparator may have had the same cost.
            learnt = over_limit - np.nan_to_num(self._losses.to_array(steps, scale_cost(steps)))
        by_steps, is_table = self._judge_steps(learnt, judged), self._losses.rows is not None
        judgement = choose_judgement(by_steps, by_probes, is_table=is_table)
        if may_restart and not is_table:
            judgement = allow_for_restarts(judgement, by_steps.exponent)
        if self._is_ordered and judgement.evidence == "steps":
            judgement = replace(judgement, includes_difficulty=True)
        elif self._is_ordered and is_table:
            judgement = replace(judgement, holds_rows_fixed=by_steps.verdict != judgement.verdict)
        if has_spread_from_errors(steps):  # Those errors go back to half as many steps.
            judgement = replace(judgement, first_step=judgement.first_step // 2 or 1)
        seeds, horizon = curve.loss.shape
        assessment = Assessment(
            judgement=agree_with_regret(judgement, self._late_excess(loss, judged)),
            growth=fit_label(_by_seed_and_step(block, self._without_float_error(excess))),
            excess=_by_seed_and_step(block, self._without_float_error(over_limit)),
            max_probes=self._judge.max_probes(horizon, seeds) if self._judge else 0,
        )
        return replace(curve, regret=regret, assessment=assessment)

    def _regret(
        self, excess: Floats, curves: Curves, block: Curves, with_examples: Curves
    ) -> Regret:
        if curves.are_groups and len(curves.lengths) > 1:
            totals = curves.sums(curves.take(excess))
            final = clustered_mean(totals, np.arange(len(totals)))
        else:
            final = clustered_mean(curves.take(excess) * curves.reach, curves.stream, curves.rows)
        late = _last_half(with_examples)
        of_average = self._losses.average_loss - self._comparator_loss
        return Regret(
            excess=_by_seed_and_step(block, excess),
            final=final,
            late_excess=late.take(excess).mean(),
            average_late_excess=late.take(of_average).mean(),
            level=ratio_interval(
                self._scaled(excess, late), self._scaled(of_average, late), late.stream, late.rows
            ),
        )

    def _judged_steps(self, curves: Curves) -> Curves:
        """Select the streams that are long enough for a verdict, as far as enough of them reach.

        If none is, all are kept, and the verdict is inconclusive.
        """
        is_long = self._are_long_enough(curves)
        if not is_long.any():
            return curves
        curves = curves.where(is_long[curves.stream])
        return curves.where(curves.position < curves.reach)

    def _are_long_enough(self, curves: Curves) -> Mask:
        firsts = {n: first_judged(n, self._design, self._loss) for n in curves.lengths.tolist()}
        enough = [n for n, first in firsts.items() if first is not None and can_be_judged(n, first)]
        return np.isin(curves.lengths, enough)

    def _judge_steps(self, over_limit: Floats, curves: Curves) -> Judgement:
        """Judge a curve by the run's own steps, from where its window, if any, is full."""
        design, is_table = self._design, self._losses.rows is not None
        firsts = {n: first_judged(n, design, self._loss) for n in curves.lengths.tolist()}
        skipped = np.array([n if firsts[n] is None else firsts[n] for n in curves.lengths.tolist()])
        numbers = self._losses.steps[self._losses.step_index.ravel()[curves.cells]]
        first_step = numbers[curves.starts + (skipped - 1).clip(0)].min()
        covered = int(first_step), int(numbers.max())
        if not self._are_long_enough(curves).all():
            return Judgement("inconclusive", None, "steps", *covered)
        # Groups have a comparator each, and its limit has its own error.
        is_late, margin = curves.after(skipped), curves.take(self._limit_margin)
        margins = curves.means(margin * is_late) / curves.means(1.0 * is_late)
        verdict, exponent = judge_steps(
            self._scaled(over_limit, curves),
            curves,
            skipped,
            rounding=curves.take(self._rounding).mean(),
            limit_margin=abs(
                margins if curves.are_groups else np.full_like(margins, margins.mean())
            ),
            baselines=[curves.take(baseline) for baseline in self._baselines],
            recovered=None if is_table else first_after_drift(curves.reach, design, self._loss),
        )
        return Judgement(verdict, exponent, "steps", *covered)

    def _late_excess(self, loss: Floats, curves: Curves) -> LateExcess:
        excess, late = loss - self._comparator_loss, _last_half(curves)
        over_limit = self._scaled(loss - self._limit_loss, late)
        # A learner that is exact on targets that vary needs fewer steps to show that it is flat.
        after_start = curves.where(curves.after(curves.lengths // 4))
        is_exact = not self._scaled(loss, after_start).any()
        is_exact &= len(np.unique(after_start.take(self._targets))) >= _MIN_EXACT_PREDICTIONS
        standard_error = over_limit.std() / np.sqrt(over_limit.size)
        rounding = curves.take(self._rounding).mean()
        return LateExcess(
            over_comparator=self._scaled(excess, late).mean(),
            over_limit=over_limit.mean(),
            regret_is_flat=is_exact or is_flat_by_steps(self._scaled(excess, curves), curves),
            exceeds_rounding=over_limit.mean() - standard_error > rounding,
        )

    def _without_float_error(self, excess: Floats) -> Floats:
        return np.where(abs(excess) > self._float_error, excess, 0.0)

    def _scaled(self, excess: Floats, curves: Curves) -> Floats:
        """Return some steps' excess without floating-point error, and with groups on one scale."""
        return curves.take(self._without_float_error(excess) / self._scale)

    def _difficulty_baselines(self, limit: Limit, design: Design) -> list[Floats]:
        """Return the loss and excess loss of the running mean and of the last target seen.

        A table in its own order, or a stream that drifts, may simply get easier. These two show
        that, because they cannot learn. For other data, the list is empty.
        """
        losses = self._losses
        if losses.rows is None:
            may_get_easier = design.drift_at is not None or limit.has_ordered_examples
        else:
            may_get_easier = losses.has_groups or _is_ascending(losses.rows[0, :, 0])
        if not may_get_easier:
            return []
        last = losses.to_array(limit.steps, last_target_loss(limit, self._loss))
        average, least = losses.average_loss, self._limit_loss
        return [each / self._scale for each in (average, last, average - least, last - least)]


def _is_ascending(rows: Ints) -> bool:
    return bool((np.diff(rows) >= 0).all())
