"""Lagged targets as features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streams.errors import InputError, setting


class Lags(NamedTuple):
    """The lagged targets of those rows that have enough rows before them."""

    columns: list[pl.Series]
    kept: pl.Series
    """This marks those rows among all the rows."""
    filled: int
    """This counts the lags that took the latest known target, because their own was unknown."""


def lagged_targets(
    target: pl.Series, rows: pl.DataFrame, lags: Sequence[int], *, delay: int
) -> Lags:
    """Return, for each lag, the latest target that is known at least so many periods before.

    `rows` has each target's `seed` and increasing `period`. A lag stays within its seed.

    >>> rows = pl.DataFrame({"seed": 1, "period": [1, 2, 4, 5]})
    >>> lagged_targets(pl.Series("y", [10, 20, 40, 50]), rows, [1], delay=0).columns[0].to_list()
    [10, 20, 40]
    """
    periods, index = rows["period"].cast(pl.Float64).to_numpy(), np.arange(rows.height)
    first_of_seed = np.maximum.accumulate(index * rows["seed"].is_first_distinct().to_numpy())
    # A delay counts steps. After a gap, a target of long ago may still not have arrived.
    latest_arrived = index - delay - 1
    sources = {
        lag: np.minimum(periods.searchsorted(periods - lag, side="right") - 1, latest_arrived)
        for lag in lags
    }
    kept = sources[max(lags)] >= first_of_seed
    if kept.sum() < 2:
        raise InputError(
            f"The table has too few rows for a lag of {max(lags):,}. Choose shorter "
            f"{setting('lags')}."
        )
    columns = [target[at[kept]].alias(f"{target.name} lag {lag}") for lag, at in sources.items()]
    filled = sum(int((periods[at] != periods - lag)[kept].sum()) for lag, at in sources.items())
    return Lags(columns, pl.Series(kept), filled)
