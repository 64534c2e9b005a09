"""What the log loss needs beside a prediction: the target's cell, and a point's earlier errors."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from analysis.facts import DatasetInfo
from analysis.stats.intervals import Floats
from analysis.stats.log_loss import cost_of_unknown_scale
from analysis.stats.steps import EARLIER_ERRORS, QUESTION, column_prefix, partition

_MAX_COUNT = 2000
"""With more errors than this, the cost of a scale is too small to be worth telling apart."""
_NUMBER = r"(?<whole>\d+)\.?(?<fraction>\d*)e?\+?(?<exponent>-?\d+)?"


def decimal_places(targets: pl.Series) -> dict[int, int]:
    """Count the targets that end at each decimal place. Zero ends at none.

    >>> decimal_places(pl.Series([0.25, 1.5e-7, -3.75, 7.0, 300.0, 0.0]))
    {-2: 1, 0: 1, 2: 2, 8: 1}
    """
    parts = targets.filter(targets != 0).cast(pl.String).str.extract_groups(_NUMBER).struct.unnest()
    digits = (pl.col("whole") + pl.col("fraction")).str.strip_chars_end("0")
    after_point = digits.str.len_bytes().cast(pl.Int64) - pl.col("whole").str.len_bytes()
    places = parts.select(place=after_point - pl.col("exponent").cast(pl.Int64).fill_null(0))
    return dict(places.group_by("place").len().sort("place").rows())


def cell_widths(datasets: Mapping[str, DatasetInfo], questions: pl.DataFrame) -> dict[str, float]:
    """Return, for each dataset, the distance between two neighbouring values of its target.

    On a table, that is the finest decimal place that any of its targets uses.
    """
    cells = {}
    for name, info in datasets.items():
        places = [info.decimals or 0]
        if info.is_table:
            recorded = info.table.target_places if info.table else {}  # Regret 0.2 has none.
            places = [*(recorded or decimal_places(questions.filter(dataset=name)["target"]))]
        cells[name] = 10.0 ** -max(places, default=0)
    return cells


def is_point(columns: Collection[str], *, of: str = "prediction") -> pl.Expr:
    """Select the rows whose prediction in column `of` has no log loss without earlier errors."""
    prefix = column_prefix(of)
    others = [prefix + name for name in ("std", "quantiles", "log") if prefix + name in columns]
    return pl.all_horizontal(pl.col(of).is_not_nan(), *(pl.col(name).is_null() for name in others))


def has_spread_from_errors(steps: pl.DataFrame) -> bool:
    """Return whether most of a learner's steps are points, scored by their `EARLIER_ERRORS`."""
    counts = steps.get_column("error_count", default=None)
    return counts is not None and 2 * counts.count() > steps.height


def scale_cost(rows: pl.DataFrame, *, of: str = "prediction") -> pl.Series:
    """Return `cost_of_unknown_scale` for each point in the column `of`, and 0 for other rows."""
    counts = rows.get_column(column_prefix(of) + "error_count", default=None)
    if counts is None:
        return pl.zeros(rows.height, eager=True)
    costs = cost_of_unknown_scale(counts.fill_null(1).to_numpy().clip(max=_MAX_COUNT))
    return pl.Series(costs * counts.is_not_null().to_numpy())


def with_earlier_errors(
    steps: pl.DataFrame, delays: Mapping[str, int], *, of: str = "prediction"
) -> pl.DataFrame:
    """Add to one learner's online steps the `EARLIER_ERRORS` of the points in the column `of`.

    They are of the latest half of the errors whose labels have arrived, given each dataset's delay
    if it has one. Until there is an error, the size of the running mean stands for their root mean
    square. `steps` has `target` and `average`.
    """
    rms, count = np.zeros(steps.height), np.zeros(steps.height, dtype=np.int64)
    numbered = steps.select(*QUESTION, error=pl.col(of) - pl.col("target")).with_row_index()
    for (dataset, _), stream in partition(numbered, "dataset", "seed").items():
        at, step, error = (stream.sort("step")[c].to_numpy() for c in ("index", "step", "error"))
        is_valid = ~np.isnan(error)
        arrived = np.searchsorted(step[is_valid], step - delays.get(dataset, 0))
        count[at] = arrived - arrived // 2
        rms[at] = np.sqrt(_sums_of_latest_halves(error[is_valid] ** 2)[arrived] / count[at].clip(1))
    rms = np.where(count > 0, rms, abs(steps["average"].to_numpy()))
    return steps.with_columns(
        pl.when(is_point(steps.columns, of=of)).then(values).alias(column_prefix(of) + name)
        for name, values in zip(EARLIER_ERRORS, map(pl.Series, (rms, count)), strict=True)
    )


def _sums_of_latest_halves(values: Floats) -> Floats:
    """Return the sum of `values[n // 2 : n]` for each n, from 0 to their number.

    In a difference of cumulative sums, one wild early value would wipe out all later ones. So each
    range is summed outwards from the power of two that it holds.

    >>> _sums_of_latest_halves(np.array([1e99, 1, 2, 3, 4])).tolist()
    [0.0, 1e+99, 1.0, 3.0, 5.0, 9.0]
    """
    sums = np.zeros(len(values) + 1)
    for power in (1 << bits for bits in range(len(values).bit_length())):
        ends = np.arange(power, min(2 * power, len(values) + 1))
        before = values[:power][::-1].cumsum()[::-1]
        after = np.concatenate([[0], values[power : ends[-1]].cumsum()])
        sums[ends] = before[ends // 2] + after
    return sums
