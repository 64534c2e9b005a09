"""Judging probes on a table, which repeat its late steps with a part of their history."""

import polars as pl

from analysis.stats.histories import (
    VERDICT_HISTORIES,
    ShortHistory,
    window_fills,
)
from analysis.stats.learning_curve import LearningCurve
from analysis.stats.limit import zero_if_float_error
from analysis.stats.pairs import Pairs, judge_pairs
from analysis.stats.probe_judges.base import ProbeJudge
from analysis.stats.steps import loss_at
from analysis.stats.verdict import Judgement

MIN_LATE_STEPS = 20
_STRETCHES = 10
"""A table's steps are split into this many stretches, within which losses may be correlated."""


class TableJudge(ProbeJudge):
    """Judges a learner on a table by its late steps, asked again with part of their history."""

    def max_probes(self, steps: int, seeds: int) -> int | None:
        late_steps = (steps - steps // 2) * seeds
        if late_steps < MIN_LATE_STEPS or window_fills(steps, self._design.window):
            return 0
        return late_steps * len(VERDICT_HISTORIES)

    def _paired(self, probes: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
        """Return each probe's excess loss as `short`, and that of the same step as `long`."""
        keys, limit = ["seed", "step"], pl.col("limit_loss")
        short, limit_of_short = pl.col("loss"), limit
        if self._online:
            short -= loss_at(pl.col("target"), self._loss, probes.columns, of="online")
            limit_of_short = pl.lit(0.0)
        return (
            probes.select(*keys, "history", "examples", short_loss="loss", short=short)
            .join(steps.select(*keys, long_loss="loss"), on=keys)
            .join(self._limit.steps, on=keys)
            .sort("history", *keys)
            .with_columns(
                short=zero_if_float_error(pl.col("short") - limit_of_short, self._limit),
                long=zero_if_float_error(pl.col("long_loss") - limit, self._limit),
            )
        )

    def _judge(self, probes: pl.DataFrame, steps: pl.DataFrame) -> Judgement | None:
        delay, last = self._design.delay, probes["last_step"][0]
        if window_fills(last - delay, self._design.window):
            return None
        names = [str(history) for history in VERDICT_HISTORIES]
        paired = self._paired(probes.filter(pl.col("history").is_in(names)), steps)
        paired = paired.filter(pl.len().over("seed", "step") == len(names))
        if paired.height < MIN_LATE_STEPS * len(names):
            return None
        by_history = [self._pairs(paired.filter(history=name)) for name in names]
        return judge_pairs(by_history, first_step=delay + (last - delay) // 8, last_step=last)

    def _pairs(self, paired: pl.DataFrame) -> Pairs:
        seed, step, long = (paired[column].to_numpy() for column in ("seed", "step", "long"))
        stretch = (step - step.min()) * _STRETCHES // (step.max() - step.min() + 1)
        return Pairs(
            short=paired["short"].to_numpy(),
            long=long,
            growth=VERDICT_HISTORIES[0].divisor,
            largest=long.max(),
            predictions=len(long),
            # Losses may be correlated within a stretch of steps, or a row that shuffles share.
            # A shuffle's steps also share most of their examples, which may be lucky ones.
            clusterings=[seed * _STRETCHES + stretch, paired["row"].to_numpy(), seed],
            limit_margin=abs(paired["limit_margin"].to_numpy().mean()),
            is_thinned=ShortHistory.parse(paired["history"][0]).rows == "spread",
        )

    def _from_probes(self, probes: pl.DataFrame, steps: pl.DataFrame) -> LearningCurve:
        others = [str(history) for history in VERDICT_HISTORIES if history.rows != "latest"]
        shorter = self._paired(probes.filter(~pl.col("history").is_in(others)), steps).select(
            "seed",
            query="step",
            examples=pl.mean("examples").over("history").round().cast(pl.Int64),
            row="row",
            loss="short_loss",
            excess="short",
        )
        whole = self._from_steps(steps)
        return LearningCurve(pl.concat([shorter, whole.rows]), whole.final_examples, "probes")

    def _from_steps(self, steps: pl.DataFrame) -> LearningCurve:
        rows = self._late_steps(steps).select(
            "seed",
            query="step",
            examples=self._examples_shown().mean().round().cast(pl.Int64),
            row="row",
            loss="loss",
            excess=pl.col("loss") - pl.col("limit_loss"),
        )
        return LearningCurve(rows, final_examples=rows["examples"][0], evidence="steps")
