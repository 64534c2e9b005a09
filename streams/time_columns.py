"""Finding and reading the columns that say when each of a table's rows happened."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from streams.columns import ParseOptions, blank_to_null, parse_columns
from streams.dates import fits_date_format, holds_dates, holds_times_of_day, without_utc_offset
from streams.errors import InputError, setting
from streams.sheet import PLAIN_COLUMNS, Sheet

MICROSECONDS_PER_HOUR = 3_600e6
MICROSECONDS_PER_DAY = 86_400e6
_SECONDS_PER_DAY = 86_400
_YEARS_1990_TO_2100 = (6.3e8, 4.2e9)
"""These are the bounds of a plausible Unix time, in seconds."""
_TIME_COLUMN_NAME = re.compile(r"(?i)time|date|epoch|stamp|(^|_)(ts|at)$")
_DATE_COLUMN_NAME = re.compile(r"(?i)(^|[^a-z])date(time)?$")
_PERIOD_COLUMN_NAME = re.compile(r"(?i)year|quarter|month|week|day|period")
_QUARTER = r"^\d{4}[- ]?Q[1-4]$"
_FIRST_MONTHS = {"Q1": "-01", "Q2": "-04", "Q3": "-07", "Q4": "-10"}
_SAMPLE = 100


@dataclass(frozen=True)
class Times:
    """The time of each of a sheet's rows."""

    columns: tuple[str, ...]
    """This is one column, or a column of dates and one of times of day."""
    values: pl.Series
    """These are datetimes, durations since midnight, or numbers such as years."""

    def __str__(self) -> str:
        return " and ".join(map(repr, self.columns))


def timestamp_units_per_day(values: pl.Series) -> float | None:
    """Return the number of a column's units in a day if it holds Unix times, and otherwise None.

    The unit may be anything from seconds to nanoseconds. Unless they are converted to days, such
    large values would swamp every other feature in a least-squares fit.
    """
    if values.dtype != pl.Float64:
        return None
    earliest, latest = _YEARS_1990_TO_2100
    # Many other quantities are in the billions, so seconds also need a name that suggests a time.
    # Few stay within such a narrow range of trillions.
    units = [1, 1e3, 1e6, 1e9] if _TIME_COLUMN_NAME.search(values.name) else [1e3, 1e6, 1e9]
    for unit in units:
        if values.count() and values.is_between(earliest * unit, latest * unit).all():
            return unit * _SECONDS_PER_DAY
    return None


class TimeReader:
    """Reads times from a sheet's columns, whether or not they are features."""

    def __init__(self, sheet: Sheet, labelled: pl.Series, conventions: ParseOptions) -> None:
        """`labelled` marks the rows that have a target."""
        self._sheet, self._labelled = sheet, labelled
        self._conventions = ParseOptions(
            decimal_mark=conventions.decimal_mark,
            date_format=conventions.date_format,
            missing=conventions.missing_words,
        )
        rows = labelled.arg_true()
        sample = sheet.frame[rows.gather_every(rows.len() // _SAMPLE + 1)]
        self._sample = self._as_cells(sample.select(PLAIN_COLUMNS))

    def date_columns(self, *, besides: str) -> list[str]:
        """Return the columns that seem to hold dates, by their cells or by their names."""
        others = self._sample.drop(besides)
        return [cells.name for cells in others if self._seems_to_hold_dates(cells)]

    def period_columns(self, *, besides: str, seeds: pl.Series) -> list[str]:
        """Return the columns with a name such as `year`, in which no seed repeats a value."""
        return [
            cells.name
            for cells in self._sheet.frame.select(self._sample.drop(besides).columns)
            if _PERIOD_COLUMN_NAME.fullmatch(cells.name)
            and pl.DataFrame({"seed": seeds, "at": cells}).filter(self._labelled).is_unique().all()
        ]

    def read(self, columns: Sequence[str]) -> Times:
        """Read the times in one column, or in a column of dates and one of times of day.

        Repeated dates are joined to the table's time of day, if it has exactly one.
        """
        times = self._read_column(columns[0])
        others = self._sample.drop(columns[0], strict=False)
        clocks = [cells.name for cells in others if holds_times_of_day(cells)]
        if len(columns) == 1 and len(clocks) == 1 and _are_repeated_days(times):
            columns = [columns[0], clocks[0]]
        if len(columns) == 1:
            return Times(tuple(columns), times)
        clock = self._read_column(columns[1])
        if clock.dtype == pl.Float64 and clock.is_between(0, 24).all():
            clock = (clock * MICROSECONDS_PER_HOUR).round().cast(pl.Duration("us"))
        if len(columns) > 2 or times.dtype != pl.Datetime or clock.dtype != pl.Duration:
            raise InputError(
                f"{setting('time')} takes one column, or a column of dates and then one of hours "
                "or times of day."
            )
        return Times(tuple(columns), times + clock)

    def _as_cells(self, frame: pl.DataFrame) -> pl.DataFrame:
        categories = pl.selectors.categorical() | pl.selectors.enum()
        as_text = frame.with_columns(categories.cast(pl.String))
        return blank_to_null(as_text, self._conventions.missing)

    def _seems_to_hold_dates(self, cells: pl.Series) -> bool:
        if cells.count() * 2 <= cells.len():
            return False
        if holds_dates(cells) or fits_date_format(cells, self._conventions.date_format):
            return True
        if _DATE_COLUMN_NAME.search(cells.name):
            return True
        if not _TIME_COLUMN_NAME.search(cells.name) or cells.dtype.is_temporal():
            return False
        return timestamp_units_per_day(cells.cast(pl.Float64, strict=False)) is not None

    def _read_column(self, column: str) -> pl.Series:
        """Parse one column as datetimes, durations or numbers. Raise `InputError` for text."""
        cells = self._as_cells(self._sheet.frame.select(column)).to_series()
        if cells.dtype == pl.String:
            # A row with no target may be a gap in the series, or a footnote, which has no time.
            shapes = cells.str.replace_all(r"\d+", "0").str.replace_all(r"\p{L}+", "a")
            is_footnote = ~shapes.is_in(shapes.filter(self._labelled).unique().implode())
            cells = cells.set(is_footnote.fill_null(False), None)
            if cells.str.contains(_QUARTER).all():
                cells = cells.str.replace("[- ]", "").str.replace_many(_FIRST_MONTHS)
        times = self._parse(cells)
        if times.dtype == pl.String:
            remedy = f"Give its {setting('date_format')}, such as %b-%y for Jan-24."
            raise self._sheet.cell_error(column, times.is_not_null(), "is not a time", remedy)
        if times.dtype == pl.Float64:
            return _numbers_as_dates(times)
        if (local := without_utc_offset(cells)) is not None:
            # Midnight in a time zone stands for a day, whatever day it then is in UTC.
            days = self._parse(local)
            return days if days.dtype == pl.Datetime and _are_days(days) else times
        return times

    def _parse(self, cells: pl.Series) -> pl.Series:
        sheet = self._sheet.with_frame(cells.to_frame())
        return parse_columns(sheet, self._conventions, numeric=[]).frame.to_series()


def _numbers_as_dates(numbers: pl.Series) -> pl.Series:
    """Convert 20240131, 2024013123, 2024.01 or Unix times to datetimes. Keep other numbers."""
    has_month_as_fraction = numbers.is_between(1800, 2200).all()
    whole = (numbers * 100).round(6) if has_month_as_fraction else numbers
    digits = whole.cast(pl.Int64, strict=False).cast(pl.String)
    if (whole % 1 == 0).all() and digits.str.contains(r"^(18|19|20|21)(\d\d){2,6}$").all():
        padded = digits.str.replace(r"^\d{6}$", "${0}01").str.pad_end(14, "0")
        dates = padded.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
        if dates.count() == numbers.count():
            return dates
    if per_day := timestamp_units_per_day(numbers):
        return (numbers * (MICROSECONDS_PER_DAY / per_day)).round().cast(pl.Datetime("us"))
    return numbers


def _are_days(times: pl.Series) -> bool:
    return (times == times.dt.truncate("1d")).all()


def _are_repeated_days(times: pl.Series) -> bool:
    return times.dtype == pl.Datetime and _are_days(times) and not times.is_unique().all()
