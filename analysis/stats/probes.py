"""The frame of probes: scoring it, choosing its usable rows, and estimating how many are needed."""

import math

import polars as pl

from analysis.losses import Loss
from analysis.stats.intervals import Floats
from analysis.stats.loss_array import MAX_INVALID_SHARE
from analysis.stats.steps import DISTRIBUTION, USAGE, replace_invalid, with_scores

MIN_PROBES_TO_SUGGEST, MAX_PROBES_TO_SUGGEST = 200, 3000
WHOLE_STREAM = "stream"
"""The `history` of probes that are every step of a further seed, as under the log loss."""
STREAMS_TO_SUGGEST = 27
"""So many such seeds make four rounds, which settle most verdicts."""
_MIN_PROBED_SHARE = 0.8
"""Probes count only if the curve that they were made for has this share of the steps, or more."""


def score_probes(probes: pl.DataFrame, loss: Loss) -> pl.DataFrame:
    """Add `loss` and `status` to probes, replacing a NaN prediction by the running mean.

    The same goes for the column `online`, which has an online comparator's predictions.
    """
    if "online" in probes.columns:
        probes = replace_invalid(probes, of="online")
    return with_scores(probes, loss)


def usable_probes(probes: pl.DataFrame, last_step: int, *, drop_runs: bool) -> pl.DataFrame:
    """Return those of one curve's scored probes that say something about its `last_step`.

    Pooled runs may differ in length, and a short run's probes say nothing about later steps.
    If too many are invalid, none is usable.
    """
    invalid = pl.col("status") == "invalid"
    probed_steps = probes["last_step"].unique().to_list()
    near_the_end = [n for n in probed_steps if _MIN_PROBED_SHARE * last_step <= n <= last_step]
    if near_the_end != probed_steps or len(near_the_end) > 1:
        probes = probes.filter(last_step=max(near_the_end, default=0))
    if drop_runs:
        probes = probes.filter(~invalid.any().over("seed"))
    has_too_many_invalid = (probes["status"] == "invalid").sum() > MAX_INVALID_SHARE * len(probes)
    return probes.clear() if has_too_many_invalid else probes


def export_columns(probes: pl.DataFrame) -> pl.DataFrame:
    """Select the columns of scored probes that are written to `probes.parquet`."""
    has_history = (probes["history"] != "").any()
    return probes.select(
        *("dataset", "seed", "learner", "step", "examples", "query", "target", "prediction"),
        *("loss", "status", "loss_function"),
        *([pl.col("history").replace("", None)] if has_history else []),
        *(column for column in [*DISTRIBUTION, *USAGE] if column in probes.columns),
    )


def estimate_probes_needed(excess: Floats) -> int:
    """Estimate how many probes would give α to within ±0.15, rounded to a hundred.

    This assumes that a query's two losses are independent, and vary as much as the late steps of
    `excess`, which is by seed and step.
    """
    late = excess[:, excess.shape[1] // 2 :]
    variation = late.std() / late.mean() if late.mean() > 0 else math.inf
    pairs = 2 * (1.96 * variation / (0.15 * math.log(4))) ** 2
    return int(round(min(max(2 * pairs, MIN_PROBES_TO_SUGGEST), MAX_PROBES_TO_SUGGEST), -2))
