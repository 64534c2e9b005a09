"""The root mean squared error and R², which studies of a held-out set usually quote."""

from collections.abc import Sequence

import polars as pl


def regression_metrics(steps: pl.DataFrame, by: Sequence[str], *, drop_runs: bool) -> pl.DataFrame:
    """Return `rmse` and `r_squared` for each combination of the columns `by` in scored steps.

    They are of the point predictions that the mean loss is of, whatever the loss. R² is measured
    from the mean of those predictions' own targets, and is null if the targets are all equal.
    """
    if drop_runs:
        has_invalid = (pl.col("status") == "invalid").any().over("dataset", "learner", "seed")
        steps = steps.filter(~has_invalid)
    target = pl.col("target")
    squared_error = ((pl.col("prediction") - target) ** 2).mean()
    return steps.group_by(by).agg(
        rmse=squared_error.sqrt(),
        r_squared=pl.when(target.n_unique() > 1).then(1 - squared_error / target.var(ddof=0)),
    )
