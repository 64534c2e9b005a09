"""Parsing of dates and times of day in their common written formats."""

from collections.abc import Sequence

import polars as pl

from streams.errors import InputError, setting
from streams.sheet import Sheet

_DATE_LIKE = (
    r"^(\d{4}-\d\d$|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T])"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}\b|[A-Za-z]{3,9} \d{1,2},? \d{4}\b"
    r"|(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[- ]|\d\d?/)\d{4}$)"
)
_DATE_FORMATS = [
    *(f"%Y{s}%m{s}%d" for s in "-/."),
    *(
        f"{a}{s}{b}{s}{year}"
        for a, b in [("%d", "%m"), ("%m", "%d")]
        for s in "/-"
        for year in ("%Y", "%y")
    ),
    *("%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y", "%Y-%m"),
    *("%B-%Y", "%B %Y", "%m/%Y"),
]
_TIME_OF_DAY = r"(?i)^([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))? ?(?:([ap])\.?m\.?)?$"
_DOTTED_TIME = r"^([01]?[0-9]|2[0-3])\.[0-5][0-9]\.[0-5][0-9]$"
_UTC_OFFSET = r"(:\d\d(?:\.\d+)?) ?[+-]\d\d(:?\d\d)?$"
_ZERO_OFFSET = r"[+-]00(:?00)?$"
_TIME_FORMATS = [
    "",
    " %H:%M",
    " %H:%M:%S%.f",
    " %H.%M.%S",
    " %I:%M %p",
    " %I:%M:%S %p",
    " %H:%M:%S%.f%#z",
    " %H:%M%#z",
]


def holds_dates(cells: pl.Series) -> bool:
    """Return True if a column has a date type, or if most of its text looks like dates."""
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return cells.str.strip_chars().str.contains(_DATE_LIKE).sum() * 2 > cells.len()


def holds_times_of_day(cells: pl.Series) -> bool:
    """Return True if a column has a type for times of day, or if all its text looks like them."""
    if cells.dtype != pl.String:
        return cells.dtype == pl.Time
    is_time = cells.str.contains(_TIME_OF_DAY) & cells.str.contains(r"^([01]?\d|2[0-4]):")
    is_dotted = cells.str.contains(_DOTTED_TIME) & cells.str.ends_with(".00")
    return bool(cells.count()) and (is_time | is_dotted).all()


def with_utc_offset(cells: pl.Series) -> pl.Series | None:
    """Return a column of times as it is written, or None unless some are in a zone besides UTC."""
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
        cells = cells.dt.to_string("%F %T%.f%:z")
    if cells.dtype != pl.String:
        return None
    has_offset = cells.str.contains(_UTC_OFFSET) & ~cells.str.contains(_ZERO_OFFSET)
    return cells if has_offset.any() else None


def without_utc_offset(cells: pl.Series) -> pl.Series | None:
    """Return a column of times as local times in text, or None if they are all in UTC."""
    written = with_utc_offset(cells)
    return None if written is None else written.str.replace(_UTC_OFFSET, "${1}")


def fits_date_format(cells: pl.Series, date_format: str | None) -> bool:
    """Return True if at least half of a column's values match the user's date format.

    An integer column may, since a date such as 20240131 looks like a number.
    """
    if not date_format or not (cells.dtype == pl.String or cells.dtype.is_integer()):
        return False
    return _parse_format(cells.cast(pl.String), date_format).count() * 2 >= cells.count()


def parse_with_date_format(
    sheet: Sheet, date_format: str | None, *, exclude: Sequence[str]
) -> dict[str, pl.Series]:
    """Parse the columns that fit the user's date format, and return them by name."""
    date_columns = {}
    for cells in sheet.frame:
        if date_format and cells.name not in exclude and fits_date_format(cells, date_format):
            date_columns[cells.name] = _parse_format(cells.cast(pl.String), date_format)
            _check_all_parsed(sheet, cells, date_columns[cells.name])
    return date_columns


def parse_dotted_times(sheet: Sheet, cells: pl.Series) -> pl.Series | None:
    """Parse times of day such as 18.00.00, or return None unless all cells are such times."""
    if not cells.str.contains(_DOTTED_TIME).all():
        return None
    return parse_times_of_day(sheet, cells.str.replace_all(".", ":", literal=True))


def parse_times_of_day(sheet: Sheet, cells: pl.Series) -> pl.Series | None:
    """Parse text as durations since midnight, or return None if most cells are not times.

    Raise `InputError` if most cells are times but some are not.
    """
    fits = cells.str.contains(_TIME_OF_DAY)
    if fits.sum() * 2 < cells.count():
        return None
    hour, minute, second, am_pm = cells.str.extract_groups(_TIME_OF_DAY).struct.unnest()
    hours = hour.cast(pl.Int64)
    # If only some cells have seconds, 59:30 next to 1:02:03 probably means minutes and seconds.
    # So hours above 24 are accepted only if all cells have the same form.
    shapes_differ = 0 < second.count() < hour.count()
    max_hours = am_pm.is_not_null().replace_strict({True: 12, False: 24 if shapes_differ else 9999})
    if (invalid := ~fits | (hours > max_hours).fill_null(False)).any():
        problem = (
            "is not a time like the others. Correct the cell or leave it empty. If the column is "
            f"text, name it in {setting('categorical')}"
        )
        raise sheet.cell_error(cells.name, invalid, problem)
    hours_from_am_pm = hours % 12 + 12 * (am_pm.str.to_lowercase() == "p").cast(pl.Int64)
    minutes = 60 * hours_from_am_pm.fill_null(hours) + minute.cast(pl.Int64)
    seconds = 60 * minutes + second.cast(pl.Float64).fill_null(0)
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))


def parse_dates(sheet: Sheet, cells: pl.Series) -> pl.Series | None:
    """Parse text as dates, or return None if most cells are not dates.

    The format that parses the most cells is used. Raise `InputError` if a cell does not match it,
    if the century is unclear, or if the day and the month could be swapped.
    """
    date_like = cells.filter(cells.str.contains(_DATE_LIKE))
    if date_like.len() * 2 < cells.count():
        return None
    parses = _parse_in_each_format(cells, sample=date_like.gather_every(date_like.len() // 20 + 1))
    max_parsed = max((dates.count() for dates in parses), default=0)
    if max_parsed * 2 < cells.count():
        return None
    dates, *others = (dates for dates in parses if dates.count() == max_parsed)
    _check_all_parsed(sheet, cells, dates)
    has_no_century = ~cells.str.contains(r"\d{4}")
    if (ambiguous := has_no_century & (dates.dt.year() >= 2050)).any():
        problem = "may be in either century. Write the year in full"
        raise sheet.cell_error(cells.name, ambiguous, problem)
    for other in others:
        if (differ := dates != other).any():
            problem = (
                "may have the day or the month first. "
                f"Give {setting('date_format')}, such as %d/%m/%Y"
            )
            raise sheet.cell_error(cells.name, differ, problem)
    return dates


def _parse_in_each_format(cells: pl.Series, *, sample: pl.Series) -> list[pl.Series]:
    """Parse a column once for each known date format that matches any cell of the `sample`.

    Within one result, cells may write the time of day in different formats.
    """
    cells, sample = _normalise_timestamps(cells), _normalise_timestamps(sample)
    parses = []
    for day in _DATE_FORMATS:
        if time_formats := [t for t in _TIME_FORMATS if _parse_format(sample, day + t).count()]:
            parsed = [_parse_format(cells, day + time) for time in time_formats]
            parses.append(pl.select(pl.coalesce(*map(pl.lit, parsed))).to_series())
    return parses


def _normalise_timestamps(text: pl.Series) -> pl.Series:
    """Replace the T between a date and a time with a space, and remove a final " UTC"."""
    return text.str.replace(r"(\d)T(\d)", "${1} ${2}").str.strip_suffix(" UTC")


def _check_all_parsed(sheet: Sheet, cells: pl.Series, dates: pl.Series) -> None:
    """Raise `InputError` for the first non-empty cell that could not be parsed as a date."""
    if (unparsed := dates.is_null() & cells.is_not_null()).any():
        problem = "is not a date like the others. Correct the cell or leave it empty"
        raise sheet.cell_error(cells.name, unparsed, problem)


def _parse_format(cells: pl.Series, date_format: str) -> pl.Series:
    """Parse text with one date format, giving null for the cells that do not match it."""
    try:
        dates = cells.str.to_datetime(date_format, time_unit="us", strict=False)
        dates = dates.dt.replace_time_zone(None)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{setting('date_format')} {date_format!r}: {str(error).splitlines()[0]}"
        ) from None
    # %Y would read the 24 of 01/02/24 as the year 24.
    return dates.set(dates.dt.year() < 1000, None) if "%Y" in date_format else dates
