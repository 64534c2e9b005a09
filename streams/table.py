"""Streams from the rows of a table. The encoding of a row never depends on a later row."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.groups import Groups
from streams.numbers import DecimalMark
from streams.stream import Floats, Ints, Stream, feature_names
from streams.time_columns import MICROSECONDS_PER_DAY, MICROSECONDS_PER_HOUR
from streams.time_order import TimeOrder

MAX_CATEGORIES = 100
REVISION = 1
"""This rises whenever some files give other streams than they did, such as other lags."""


class _Column(NamedTuple):
    """One numeric column of a stream's `X`."""

    first_row: int
    """This is the row where the column's category first appears, or -1 if it is not one-hot."""
    name: str
    values: NDArray[Any]


@dataclass(frozen=True, eq=False)
class TableSource:
    """A source of streams from a parsed table, whose last column is the target."""

    name: str
    frame: pl.DataFrame
    notes: tuple[str, ...]
    """These tell the user what was read, skipped and filled, and how each column was parsed."""
    shuffle: bool = False
    anonymous: bool = False
    timestamps: Mapping[str, float] = field(default_factory=dict)
    """This maps each column of Unix times to the number of its units in a day."""
    written: pl.DataFrame = field(default_factory=pl.DataFrame)
    """These are the columns of times with a UTC offset, as written. `frame` has them in UTC."""
    groups: Groups | None = None
    time: TimeOrder | None = None
    time_ranks: Ints | None = None
    """With groups, these order the rows in time, or else as the file has them."""
    lags: tuple[str, ...] = ()
    """These are the names of the columns of lagged targets."""
    filled_lags: int = 0
    decimal_mark: DecimalMark | None = None
    """This is the mark that the table's numbers were found to have, if they show one."""
    sorted_share: float = 0.0
    """This is the share of the rows that are sorted by the target, or 0 in a dated series."""
    is_table = True

    @cached_property
    def size(self) -> int:
        return max(map(len, self.groups.rows.values())) if self.groups else self.frame.height

    @property
    def seeds(self) -> Sequence[int] | None:
        return list(self.groups.rows) if self.groups else None

    @property
    def features(self) -> pl.DataFrame:
        """The table's own features, without the lagged targets."""
        return self.frame[:, :-1].drop(self.lags)

    @cached_property
    def identity(self) -> str:
        """A string that identifies the table: a hash of its cells, and whether it is shuffled."""
        cells = self.frame.with_columns(pl.col(pl.Duration).dt.to_string("iso")).write_csv()
        if self.written.width:
            cells += self.written.write_csv()
        if self.groups:
            cells += repr(self.groups)
        return repr((hashlib.sha256(cells.encode()).hexdigest(), self.shuffle))

    @cached_property
    def has_gaps(self) -> bool:
        """True if a number, date or time is missing, and so is filled in from earlier rows."""
        return any(column.has_nulls() for column in self.frame if column.dtype != pl.String)

    def online(self, seed: int, rows: int) -> Stream:
        own = self.groups.rows[seed] if self.groups else range(self.size)
        places = (
            np.random.RandomState(seed).permutation(len(own)) if self.shuffle else range(len(own))
        )
        order = own.start + np.asarray(places[:rows])
        return self.stream_of(seed, order, seen=np.arange(len(order)))

    def with_queries(self, seed: int, rows: int, queries: int) -> Stream:
        return self.with_queries_after(seed, [rows], queries)

    def with_queries_after(self, seed: int, sizes: Sequence[int], queries: int) -> Stream:
        """Return a stream of examples, followed by one copy of the held-out queries for each size.

        In the copy for size n, missing values are filled in from the first n examples only.
        """
        examples, held_out = self._split_rows(seed, sizes[-1], queries)
        rows = np.concatenate([examples, np.tile(held_out, len(sizes))])
        seen = np.concatenate([np.arange(len(examples)), np.repeat(sizes, len(held_out))])
        return self.stream_of(seed, rows, seen=seen)

    def _split_rows(self, seed: int, examples: int, queries: int) -> tuple[Ints, Ints]:
        """Return the rows of a seed's examples, and those of its held-out queries."""
        order = np.random.RandomState(seed).permutation(self.size)
        return order[:examples], order[::-1][:queries]

    def split(self, seed: int, rows: int) -> Stream:
        return self.with_queries(seed, rows, 1)

    def stream_of(self, seed: int, order: Ints, *, seen: Ints) -> Stream:
        """Build a stream from the rows in `order`, filling in missing values and encoding text.

        The missing values of the stream's row i are filled in from its first `seen[i]` rows.
        """
        *features, target = self.frame[order].get_columns()
        features = [_fill_missing(values, seen) for values in features]
        encoded = [column for values in features for column in self._encode(values)]
        # In this order, the columns that exist at any row are a prefix of all the columns.
        encoded.sort(key=lambda column: column.first_row)
        first_rows, columns, data = zip(*encoded, strict=True)
        names = self.frame.columns[:-1]
        labels = feature_names(len(names)) if self.anonymous else names
        shown = [
            _fill_from_latest(self.written[values.name][order], seen).fill_null("").to_numpy()
            if values.name in self.written.columns
            else _format_for_prompt(values)
            for values in features
        ]
        return Stream(
            self.name,
            seed,
            np.ascontiguousarray(np.array(data, dtype=float).T),
            target.to_numpy(writable=True),
            columns,
            known=np.searchsorted(first_rows, np.arange(len(order)), side="right"),
            shown=tuple(zip(labels, shown, strict=True)),
            features=tuple(names),
            text={
                values.name: cells
                for values, cells in zip(features, shown, strict=True)
                if values.dtype == pl.String
            },
            title=self.name,
            target_name="" if self.anonymous else target.name,
            times=None if self.time_ranks is None else self.time_ranks[order],
            rows=order,
        )

    def _encode(self, values: pl.Series) -> list[_Column]:
        """Encode a feature as numeric columns: text as one-hot, dates in days, times in hours."""
        if values.dtype == pl.String:
            return [
                _Column(row, f"{values.name}={values[row]}", (values == values[row]).to_numpy())
                for row in values.arg_unique().sort().head(MAX_CATEGORIES)
            ]
        if values.dtype == pl.Float64:
            numbers = values.to_numpy() / self.timestamps.get(values.name, 1)
        elif values.dtype == pl.Duration:
            numbers = (values.cast(pl.Int64).fill_null(0) / MICROSECONDS_PER_HOUR).to_numpy()
        else:
            numbers = (values.dt.epoch("us").fill_null(0) / MICROSECONDS_PER_DAY).to_numpy()
        return [_Column(-1, values.name, numbers)]


def _fill_missing(values: pl.Series, seen: Ints) -> pl.Series:
    """Fill in each missing value of a column from the first `seen[i]` rows, where i is its row.

    A number gets their mean, a date or time gets their latest value, and text becomes "missing".
    A date or time with no earlier value stays null.
    """
    if not values.has_nulls():
        return values
    if values.dtype == pl.String:
        return values.fill_null("missing")
    if values.dtype != pl.Float64:
        return _fill_from_latest(values, seen)
    means = (values.fill_null(0).cum_sum() / values.cum_count()).fill_nan(0)
    return values.fill_null(means.round_sig_figs(6).shift(1, fill_value=0).gather(seen))


def _fill_from_latest(values: pl.Series, seen: Ints) -> pl.Series:
    return values.fill_null(values.forward_fill().shift(1).gather(seen))


def _format_for_prompt(values: pl.Series) -> Floats | NDArray[Any]:
    """Return a column as a language model sees it, with dates and times formatted as text."""
    if values.dtype == pl.Duration:
        hours = values.dt.total_hours().cast(pl.String).str.zfill(2)
        rest = values.cast(pl.Int64).cast(pl.Datetime("us")).dt.to_string(":%M:%S%.f")
        return (hours + rest.str.strip_suffix(":00")).fill_null("").to_numpy()
    if values.dtype == pl.Datetime:
        dates = values.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
        return dates.fill_null("").to_numpy()
    return values.to_numpy()
