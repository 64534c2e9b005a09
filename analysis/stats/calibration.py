"""Central intervals of predicted distributions, and how often they contain the target."""

import numpy as np
import polars as pl

from analysis.stats.distributions import quantiles_at
from analysis.stats.steps import QUESTION

LEVELS = (0.5, 0.9)
_NO_DISTRIBUTIONS = pl.DataFrame(
    schema={"std": pl.Float64}
    | dict.fromkeys(["samples", "levels", "quantiles"], pl.List(pl.Float64))
)


def central_intervals(steps: pl.DataFrame) -> pl.DataFrame:
    """Return the central interval at each level, for each step that predicted a distribution.

    K samples cut the line into K + 1 parts, each equally likely to contain the target. The interval
    runs between the two samples that come nearest to the level, and `nominal_coverage` is the
    probability between them. Five samples can give at most 67%.
    """
    from scipy.special import ndtri

    steps = pl.concat([steps, _NO_DISTRIBUTIONS], how="diagonal")
    sample_count = pl.col("samples").list.len().cast(pl.Int64)
    is_normal = pl.col("std").is_not_null()
    is_exact = is_normal | pl.col("quantiles").is_not_null()
    steps = steps.filter(is_exact | (sample_count > 1)).with_columns(pl.col("samples").list.sort())
    has_quantiles = steps["quantiles"].is_not_null().to_numpy()
    parts = []
    for level in LEVELS:
        half_width = float(ndtri((1 + level) / 2)) * pl.col("std")
        outside = (
            ((sample_count + 1) * (1 - level) / 2).round().cast(pl.Int64).clip(1, sample_count // 2)
        )
        ends, wanted = np.full((steps.height, 2), np.nan), np.array([1 - level, 1 + level]) / 2
        ends[has_quantiles] = quantiles_at(wanted, *steps["levels", "quantiles"].drop_nulls())
        lower, upper = (pl.Series(end, nan_to_null=True) for end in ends.T)
        mean, samples = pl.col("prediction"), pl.col("samples").list
        low = pl.coalesce(mean - half_width, samples.get(outside - 1), lower)
        high = pl.coalesce(mean + half_width, samples.get(-outside), upper)
        parts.append(
            steps.select(
                *(*QUESTION, "learner", "target"),
                level=pl.lit(level),
                low=low,
                high=high,
                covered=pl.col("target").is_between(low, high),
                nominal_coverage=pl.when(is_exact)
                .then(level)
                .otherwise(1 - 2 * outside / (sample_count + 1)),
            )
        )
    return pl.concat(parts)


def coverage_by_period(bands: pl.DataFrame) -> pl.DataFrame:
    """Average the intervals' coverage and width over steps 1-10, 11-30, 31-100 and so on.

    The column `due` is the mean nominal coverage.
    """
    ends = pl.Series([digit * 10**power for power in range(1, 8) for digit in (1, 3)])
    return (
        bands.with_columns(period=ends.search_sorted(bands["step"]))
        .group_by("dataset", "learner", "level", "period", maintain_order=True)
        .agg(
            first_step=pl.min("step"),
            last_step=pl.max("step"),
            predictions=pl.len().cast(pl.Int64),
            coverage=pl.mean("covered"),
            due=pl.mean("nominal_coverage"),
            width=(pl.col("high") - pl.col("low")).mean(),
        )
        .drop("period")
    )
