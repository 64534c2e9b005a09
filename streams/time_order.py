"""Putting a table's rows in time order, within each of its groups."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from streams.errors import InputError, setting
from streams.periods import count_periods
from streams.sheet import PLAIN_COLUMNS, Sheet
from streams.time_columns import TimeReader, Times

FILE_ORDER = "none"
"""The value of the `time` option that keeps the file's order."""
_HOUR_COLUMN_NAME = re.compile(r"(?i)h|hr|.*hour.*")

Direction = Literal["forwards", "backwards", "unsorted", "constant"]


@dataclass(frozen=True)
class TimeOrder:
    """How times decided the order of a table's rows, or their lags."""

    columns: tuple[str, ...]
    is_reordered: bool
    period: str = ""
    """This is what a lag counts, such as "1 day". It is empty if a lag counts rows."""


@dataclass(frozen=True)
class RowOrder:
    """The order in which a sheet's rows are streamed."""

    rows: pl.DataFrame
    """For each row in turn, this has its index `row`, its `seed`, and whether it is `labelled`.

    It also has its `time`, if that is known. With lags it has a `period`, which increases.
    """
    time: TimeOrder | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RowSorter:
    """Decides the order of one sheet's rows."""

    sheet: Sheet
    target: str
    labelled: pl.Series
    """This marks the rows that have a target."""
    seeds: pl.Series
    """This is the seed of each row's group, or null if the row has none."""
    has_lags: bool
    has_delay: bool

    def in_file_order(self, *notes: str) -> RowOrder:
        """Return the rows of each group as the file has them."""
        rows = self._rows().sort("seed", maintain_order=True)
        return RowOrder(rows.with_row_index("period"), notes=notes)

    def by_columns(self, reader: TimeReader, columns: Sequence[str]) -> RowOrder:
        """Return the rows in the order of the columns that the user named."""
        return self._in_time_order(reader.read(columns))

    def by_dates(self, reader: TimeReader) -> RowOrder:
        """Return the rows in the order of the table's dates, if the study needs that.

        Without lags or a delay, only a table whose dates run backwards is reordered.
        """
        needs_time_order = self.has_lags or self.has_delay
        columns = reader.date_columns(besides=self.target)
        has_dates = bool(columns)
        if self.has_lags and not has_dates:
            columns = reader.period_columns(besides=self.target, seeds=self.seeds)
        found, errors = self._read_by_direction(reader, columns)

        if found["forwards"] and not self.has_lags:
            has_groups = self.seeds.n_unique() > 1  # Their intervals depend on the times.
            return self._in_time_order(found["forwards"][0]) if has_groups else self.in_file_order()
        if in_order := found["forwards"] + found["backwards"]:
            return self._in_time_order(_only_one(in_order) if needs_time_order else in_order[0])
        if not needs_time_order:
            return self.in_file_order(*_notes_on_unused_dates(found["unsorted"], list(errors)))
        for problem in errors.values():
            raise InputError(f"{problem} Or name another column in {setting('time')}. {_opt_out()}")
        if found["unsorted"] and not has_dates:  # Weeks or months may start again in a new year.
            column = found["unsorted"][0].columns[0]
            raise InputError(
                f"Column {column!r} looks like a count of periods, but it is not in order. To sort "
                f"the rows by it, give {setting('time', column)}. {_opt_out()}"
            )
        if found["unsorted"]:
            return self._in_time_order(_only_one(found["unsorted"]))
        note = (
            "No column holds dates, so each row counts as a period. To name a column of times, "
            f"give {setting('time')}."
        )
        return self.in_file_order(note) if self.has_lags else self.in_file_order()

    def has_dates_in_order(self, reader: TimeReader) -> bool:
        """Return True if the dates in some column, which need not be a feature, run one way."""
        found, _ = self._read_by_direction(reader, reader.date_columns(besides=self.target))
        return bool(found["forwards"] or found["backwards"])

    def _read_by_direction(
        self, reader: TimeReader, columns: Sequence[str]
    ) -> tuple[dict[Direction, list[Times]], dict[str, InputError]]:
        """Return these columns' times by the way that they run, and the errors of the others."""
        found: dict[Direction, list[Times]] = defaultdict(list)
        errors = {}
        for column in columns:
            try:
                times = reader.read([column])
            except InputError as error:
                errors[column] = error
            else:
                if times.values.dtype != pl.Duration:  # 18.00.00 looks like a date.
                    found[self._direction(times)].append(times)
        return found, errors

    def _rows(self, **columns: pl.Series) -> pl.DataFrame:
        rows = pl.DataFrame({"seed": self.seeds, "labelled": self.labelled, **columns})
        return rows.with_row_index("row").drop_nulls("seed")

    def _direction(self, times: Times) -> Direction:
        """Return the way in which the times run within every group."""
        rows = self._rows(time=times.values.to_physical()).drop_nulls("time")
        steps = rows.select(pl.col("time").diff().over("seed")).to_series()
        if (steps < 0).any():
            return "unsorted" if (steps > 0).any() else "backwards"
        return "forwards" if (steps > 0).any() else "constant"

    def _in_time_order(self, times: Times) -> RowOrder:
        direction, rows = self._direction(times), self._rows(time=times.values)
        if self.has_lags or direction == "unsorted":
            self._check_all_dated(times)
            rows = rows.drop_nulls("time")
        is_backwards = direction == "backwards"
        keys = ["seed", "time"] if direction == "unsorted" else ["seed"]
        rows = (rows.reverse() if is_backwards else rows).sort(keys, maintain_order=True)

        notes = []
        if is_backwards:
            notes.append(
                f"The table runs backwards in {times}, so it is streamed from the earliest time. "
                f"{_opt_out()}"
            )
        elif direction == "unsorted":
            notes.append(f"Its rows were sorted by {times}. {_opt_out()}")
        is_reordered, period = bool(notes), ""
        if self.has_lags:
            rows, period, note = self._with_periods(rows, times)
            notes.append(note)
        return RowOrder(rows, TimeOrder(times.columns, is_reordered, period), tuple(notes))

    def _with_periods(self, rows: pl.DataFrame, times: Times) -> tuple[pl.DataFrame, str, str]:
        """Add the column `period` to sorted rows. Also return the period's name, and a note."""
        repeats = ~rows.select(pl.struct("seed", "time").is_first_distinct()).to_series()
        if repeats.any():
            raise self._repeated_time(rows, repeats, times)
        periods = count_periods(rows["time"], starts=rows["seed"].is_first_distinct().to_numpy())
        if periods is None:
            note = f"The times in {times} are not evenly spaced, so a lag counts rows."
            return rows.with_row_index("period"), "", note
        if periods.misfits.any():
            problem = f"does not fit the other rows' period of {periods.name}"
            raise self._error(times, rows.filter(periods.misfits), problem, "Correct it.")
        note = f"A lag counts periods of {periods.name} in {times}."
        if absent := int(periods.numbers[-1] - periods.numbers[0] + 1) - rows.height:
            note += f" There is no row for {absent:,} of them."
        return rows.with_columns(period=periods.numbers), periods.name, note

    def _check_all_dated(self, times: Times) -> None:
        if (undated := self.labelled & times.values.is_null()).any():
            row = self.sheet.row_numbers.filter(undated)[0]
            raise InputError(f"Row {row} has no time in {times}. Fill in the cell. {_opt_out()}")

    def _repeated_time(self, rows: pl.DataFrame, repeats: pl.Series, times: Times) -> InputError:
        """Return the error for a time that occurs twice, naming the columns that tell it apart."""
        keys, remedies = rows.select("seed", "time"), list[str]()
        for cells in self.sheet.frame.select(PLAIN_COLUMNS)[rows["row"]]:
            could_be_a_label = cells.name != self.target and cells.n_unique() * 2 <= rows.height
            if could_be_a_label and keys.with_columns(label=cells).is_unique().all():
                if _HOUR_COLUMN_NAME.fullmatch(cells.name):
                    remedies.insert(0, setting("time", f"{times.columns[0]},{cells.name}"))
                elif self.seeds.n_unique() == 1:
                    remedies.append(setting("group", cells.name))
                else:
                    remedies.append(f"{cells.name!r} too in {setting('group')}")
        remedy = (
            f"Delete the row, or name the column that tells the series apart in {setting('group')}."
        )
        if remedies:
            remedy = f"Give {' or '.join(remedies[:5])}."
        problem = "is the time of another row too, so its lags are unclear"
        return self._error(times, rows.filter(repeats), problem, remedy)

    def _error(self, times: Times, rows: pl.DataFrame, problem: str, remedy: str) -> InputError:
        """Return an error that quotes the time of the first of these rows in the file."""
        where = pl.Series(np.isin(np.arange(self.labelled.len()), rows["row"]))
        return self.sheet.cell_error(times.columns[0], where, problem, f"{remedy} {_opt_out()}")


def _only_one(candidates: list[Times]) -> Times:
    """Return the first of these times if the others only shift it, or else raise `InputError`."""
    first = candidates[0].values.to_physical()
    if any(
        (other.values.to_physical() - first).drop_nulls().n_unique() > 1 for other in candidates
    ):
        names = " or ".join(repr(each.columns[0]) for each in candidates)
        option = setting("time", placeholder="COLUMN")
        raise InputError(f"The rows' time could be {names}: give {option}. {_opt_out()}")
    return candidates[0]


def _notes_on_unused_dates(unsorted: list[Times], unreadable: list[str]) -> list[str]:
    """Return the reasons why a table that has dates is streamed in the file's order."""
    notes = [
        (
            f"{column!r} cannot be read as dates, so it does not set the order of the rows. If it "
            f"holds dates, give their {setting('date_format')}."
        )
        for column in unreadable
    ]
    for times in unsorted[:1]:
        option = setting("time", ",".join(times.columns))
        notes.append(f"Its rows are not in order of {times}. Give {option} to sort them.")
    return notes


def _opt_out() -> str:
    return f"To take the rows as the file has them, give {setting('time', FILE_ORDER)}."
