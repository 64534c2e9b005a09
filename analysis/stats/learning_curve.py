"""Learning curves, and the number of examples that one learner needs to match another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from analysis.stats.intervals import MIN_VALUES_FOR_ONE_SEED, Estimate, Floats, clustered_mean


@dataclass(frozen=True)
class LearningCurve:
    """One learner's losses on one dataset, after each of several numbers of examples."""

    rows: pl.DataFrame
    """A row for each prediction: its `seed`, `query`, table `row`, `examples`, `loss`, `excess`.

    Two learners' `loss` can be compared where the seed and the query are equal. The query is null
    if no other learner was asked it. `excess` is over the comparator's limit, and is for drawing.
    If each seed's `loss` has been divided by a scale, that is in a further column, `scale`.
    """
    final_examples: int
    """The number of examples that the learner had at the end of its run."""
    evidence: Literal["probes", "steps"]

    def mean_excess(self) -> tuple[Floats, Floats]:
        """Return each number of examples, and the mean excess loss there.

        Some sizes have fewer queries. So each is measured by how it differs from the final size on
        its own queries, and their luck cancels.
        """
        keys, final = ["seed", "query"], self.rows.filter(examples=self.final_examples)
        paired = self.rows.join(final.select(*keys, final="excess"), on=keys, maintain_order="left")
        examples, size = np.unique(paired["examples"].to_numpy(), return_inverse=True)
        change = np.bincount(size, paired["excess"] - paired["final"]) / np.bincount(size)
        return examples.astype(float), final["excess"].to_numpy().mean() + change


class Match(NamedTuple):
    """How many examples a baseline needs to match a learner, with a 95% interval.

    A number is infinite if the baseline's `largest` size is not enough, and is zero if its
    `smallest` is. The ends are None if there is too little data for an interval.
    """

    examples: float
    low: float | None
    high: float | None
    smallest: int
    largest: int


def choose_match(scaled: Match | None, unscaled: Match | None) -> Match | None:
    """Return the match from each seed's scaled losses, unless the mean loss lies outside it.

    Scaling narrows the interval. But it misleads if a baseline does well only on those seeds whose
    targets are small.
    """
    if scaled is None or unscaled is None or scaled.low is None or scaled.high is None:
        return scaled
    return scaled if scaled.low <= unscaled.examples <= scaled.high else unscaled


def match_curves(learner: LearningCurve, baseline: LearningCurve) -> Match | None:
    """Find where a baseline's curve reaches a learner's final loss, or return None if unknown."""
    final = learner.rows.filter(examples=learner.final_examples)
    scaled = _match_rows(final, baseline.rows)
    if "scale" not in final.columns or "scale" not in baseline.rows.columns:
        return scaled
    loss = pl.col("loss") * pl.col("scale")
    unscaled = _match_rows(final.with_columns(loss), baseline.rows.with_columns(loss))
    return choose_match(scaled, unscaled)


def _match_rows(final: pl.DataFrame, rows: pl.DataFrame) -> Match | None:
    """Find where a baseline's `rows` reach the loss of a learner's `final` rows."""
    keys = ["seed", "query"]
    if final["query"].has_nulls():
        # The two were asked different queries, so only equal batches of a seed can be paired.
        batches = min(MIN_VALUES_FOR_ONE_SEED, _fewest_queries(final), _fewest_queries(rows))
        final, rows = _in_batches(final, batches), _in_batches(rows, batches)
    paired = rows.join(final.select(*keys, final="loss"), on=keys).sort("examples", *keys)
    by_size = paired.partition_by("examples")
    if len(by_size) < 2:
        return None
    gaps = [
        clustered_mean(
            (each["loss"] - each["final"]).to_numpy(),
            each["seed"].to_numpy(),
            None if each["row"].has_nulls() else each["row"].to_numpy(),
        )
        for each in by_size
    ]
    sizes = [each["examples"][0] for each in by_size]
    return match_gaps(sizes, gaps, level=paired["final"].to_numpy().mean())


def _fewest_queries(rows: pl.DataFrame) -> int:
    return int(rows.group_by("seed", "examples").len()["len"].to_numpy().min())


def _in_batches(rows: pl.DataFrame, batches: int) -> pl.DataFrame:
    """Average each seed's losses at each size in so many batches, numbered in `query`."""
    batch = (pl.int_range(pl.len()) * batches // pl.len()).over("seed", "examples")
    by_batch = rows.group_by("seed", "examples", query=batch, maintain_order=True)
    return by_batch.agg(pl.mean("loss"), pl.first("row"))


def match_gaps(sizes: Sequence[int], gaps: Sequence[Estimate], *, level: float) -> Match:
    """Find the size from which a baseline's loss stays at or under a learner's, which is `level`.

    `gaps` has the baseline's loss less the learner's, at each size. The interval's ends are where
    the ends of those gaps' intervals reach zero, on the least and the most favourable curves.

    >>> gaps = [Estimate(mean, mean - 0.5, mean + 0.5) for mean in (5.0, 1.0, -1.0)]
    >>> [round(size) for size in match_gaps([10, 20, 40], gaps, level=3)]
    [27, 23, 32, 10, 40]
    """
    means, lows, highs = ([gap[i] for gap in gaps] for i in range(3))
    falls = -np.diff(_log_ratios(np.array(means), level)) / np.diff(np.log(sizes))
    estimate = _crossings(sizes, np.array(means), level, falls)[0]
    low = high = None
    if None not in lows:
        low = min(estimate, *_crossings(sizes, np.array(lows), level, falls))
        high = max(estimate, *_crossings(sizes, np.array(highs), level, falls))
    return Match(estimate, low, high, sizes[0], sizes[-1])


def _log_ratios(gaps: Floats, level: float) -> Floats:
    """Return the logarithm of a baseline's loss over the learner's, or NaN if either is none."""
    ratios = 1 + gaps / level if level > 0 else np.zeros(len(gaps))
    return np.log(np.where(ratios > 0, ratios, np.nan))


def _crossings(sizes: Sequence[int], gaps: Floats, level: float, falls: Floats) -> list[float]:
    """Return the size from which the gaps stay at or below zero, under several interpolations.

    The first is a power law between the two sizes around it. The curve may bend in between, so the
    others carry on its power laws from either side. `falls` has their exponents, negated.
    """
    behind = np.flatnonzero(gaps > 0)
    if not len(behind):
        return [0.0]
    last = behind[-1]
    if last == len(sizes) - 1:
        return [math.inf]
    width = math.log(sizes[last + 1] / sizes[last])
    before, after = _log_ratios(gaps[last : last + 2], level)
    if math.isnan(after):  # No power law reaches zero, so nothing is known of the curve's shape.
        shares = [gaps[last] / (gaps[last] - gaps[last + 1]), 0, 1]
    else:
        shares = [before / (before - after)]
        # The first segment has nothing before it, so the curve may stay level until its very end.
        fall_before = falls[last - 1] if last > 0 else 0
        shares.append(before / (fall_before * width) if fall_before > 0 else 1)
        if last + 1 < len(falls):
            shares.append(1 + after / (falls[last + 1] * width) if falls[last + 1] > 0 else 0)
    return [float(sizes[last] * math.exp(width * np.clip(share, 0, 1))) for share in shares]
