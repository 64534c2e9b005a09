"""Arranging a parsed table as series: in time order, with lags, and divided into its groups."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from streams.errors import InputError
from streams.groups import Groups
from streams.lags import Lags, lagged_targets
from streams.table import TableSource
from streams.time_order import RowOrder


def arrange(
    table: TableSource,
    order: RowOrder,
    *,
    lags: Sequence[int],
    delay: int,
    group: Sequence[str],
    group_names: pl.Series,
) -> TableSource:
    """Return the table in this order, with its lags and groups, and with notes on those alone.

    The table has those of a sheet's rows that have a target. `order` and `group_names` have all.
    """
    rows = order.rows.filter("labelled").with_columns(place=pl.col("row").rank("ordinal") - 1)
    table = replace(table, time=order.time, notes=order.notes)
    *features, target = table.frame[rows["place"]].get_columns()
    if lags:
        lagged = lagged_targets(target, rows, lags, delay=delay)
        names = tuple(column.name for column in lagged.columns)
        if taken := [name for name in names if name in table.frame.columns]:
            raise InputError(
                f"The table already has a column {taken[0]!r}, and a lag needs that name. Rename "
                "the column."
            )
        notes = (*table.notes, *_notes_on_lags(rows, lagged, is_grouped=bool(group)))
        table = replace(table, lags=names, filled_lags=lagged.filled, notes=notes)
        features = [*(values.filter(lagged.kept) for values in features), *lagged.columns]
        rows, target = rows.filter(lagged.kept), target.filter(lagged.kept)
    if group:
        groups = Groups.of(group, rows.with_columns(name=group_names.gather(rows["row"])))
        times = rows.get_column("time", default=rows["row"]).to_physical()
        ranks = times.fill_null(strategy="forward").rank("dense").fill_null(0).cast(pl.Int64)
        notes = (*table.notes, groups.describe())
        table = replace(table, groups=groups, time_ranks=ranks.to_numpy(), notes=notes)
    written = pl.DataFrame([times.gather(rows["place"]) for times in table.written])
    return replace(table, frame=pl.DataFrame([*features, target]), written=written)


def _notes_on_lags(rows: pl.DataFrame, lags: Lags, *, is_grouped: bool) -> list[str]:
    count = rows.height - int(lags.kept.sum())
    first = "each group's first rows" if is_grouped else "the first rows"
    notes = [
        f"Left out {first}, {count:,} in all, because they only supply the lags of later rows."
    ]
    if lost := rows["seed"].n_unique() - rows["seed"].filter(lags.kept).n_unique():
        notes.append(f"That leaves no rows in {lost:,} of the groups.")
    if lags.filled:
        notes.append(
            f"For {lags.filled:,} of the lags, the target is unknown, so the latest known one is "
            "used."
        )
    return notes
