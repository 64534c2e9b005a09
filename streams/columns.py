"""Deciding what a column of cells holds: numbers, dates or text. Never by a silent guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

import polars as pl

from streams.errors import InputError, setting
from streams.files import Sheet

DecimalMark = Literal[".", ","]

_Text = TypeVar("_Text", pl.Series, pl.Expr)
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "-", "--", "–", "—", "?", "."]
_FLOAT32_RANGE = 1e38  # scikit-learn's trees work in float32.
_UNITS = r"[$€£¥₹%]"
_NUMBER: dict[DecimalMark, str] = {
    mark: (
        rf"^[+-]?(([1-9]\d{{0,2}}(([{other}]\d{{2}})*[{other} '’]\d{{3}})+|\d+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][+-]?\d+)?$"
    ).replace(r"\d", "[0-9]")
    for mark, other in zip(get_args(DecimalMark), ",.", strict=True)
}
_DATE_LIKE = (
    r"^(\d{4}-\d\d$|\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}($|[ T])"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{2,4}\b|[A-Za-z]{3,9} \d{1,2},? \d{4}\b)"
)
_DAYS = [
    *(f"%Y{s}%m{s}%d" for s in "-/."),
    *(
        f"{a}{s}{b}{s}{year}"
        for a, b in [("%d", "%m"), ("%m", "%d")]
        for s in "/-"
        for year in ("%Y", "%y")
    ),
    *("%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y", "%Y-%m"),
]
_TIMES = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%.f%#z"]


@dataclass(frozen=True)
class Conventions:
    """What the user has said about a table that its cells may leave open."""

    decimal_mark: DecimalMark | None = None
    date_format: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Further ways in which it writes a missing value."""


def blank_to_null(frame: pl.DataFrame, also: Sequence[str] = ()) -> pl.DataFrame:
    """Trim text, and make every way of writing 'missing' a null."""
    text = pl.col(pl.String).str.strip_chars()
    # Only a short cell can be one of those, and lower-casing the rest is slow.
    missing = (text.str.len_bytes() <= 4) & text.str.head(4).str.to_lowercase().is_in(_MISSING)
    if also:
        missing |= text.str.to_lowercase().is_in([word.lower() for word in also])
    # A mark that is a number matches by its value: -999 may have been saved as -999.0 or -999,00.
    if numbers := _values(pl.Series(also, dtype=pl.String)).drop_nulls().to_list():
        missing |= _values(text).is_in(numbers).fill_null(False)
        numeric = pl.selectors.numeric()
        is_mark = numeric.cast(pl.String).cast(pl.Float64).is_in(numbers)
        frame = frame.with_columns(pl.when(~is_mark).then(numeric))
    return frame.with_columns(
        pl.when(~missing).then(text), pl.col(pl.Float32, pl.Float64).fill_nan(None)
    )


def _values(text: _Text) -> _Text:
    """Null for what is not plainly one number. 9,999 is not: it depends on the decimal mark."""
    pointed = text.str.replace("−", "-").str.replace(r",(\d{1,2}|\d{4,})$", ".${1}")
    return pointed.cast(pl.Float64, strict=False)


def interpret(
    sheet: Sheet, conventions: Conventions, numeric: Sequence[str], limit: float = _FLOAT32_RANGE
) -> pl.DataFrame:
    """Every column as Float64, Datetime or String. Those in `numeric` must hold numbers."""
    columns: dict[str, pl.Series] = {}
    numbers: dict[str, dict[DecimalMark, pl.Series]] = {}
    for cells in sheet.frame:
        name = cells.name
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"Column {name!r} holds {cells.dtype}: leave it out of {setting('features')}."
            )
        if name in conventions.categorical and cells.dtype != pl.Duration:
            columns[name] = _as_category(cells.cast(pl.String))
        elif cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and name in numeric):
            # By way of text, a float32 0.1 stays 0.1.
            exact = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
            columns[name] = exact.cast(pl.Float64)
        elif cells.dtype == pl.Duration:
            columns[name] = cells.dt.total_seconds(fractional=True)
        elif cells.dtype in (pl.Date, pl.Datetime) and name not in numeric:
            columns[name] = cells.cast(pl.Datetime("us"))
        elif readings := _numbers(sheet, cells := cells.cast(pl.String), name in numeric):
            numbers[name] = readings
        elif (dates := _dates(sheet, cells, conventions.date_format)) is not None:
            columns[name] = dates
        else:
            truth_value = cells.str.contains("(?i)^(true|false)$").all()
            columns[name] = cells.str.to_lowercase() if truth_value else _as_category(cells)
    columns |= _settle_marks(sheet, numbers, conventions.decimal_mark)
    frame = pl.DataFrame({name: columns[name] for name in sheet.frame.columns})
    for values in frame.select(pl.col(pl.Float64)):
        if (beyond := values.abs() > limit).any():
            raise _at(sheet, values.name, beyond, f"is too large: the limit is {limit:g}")
    return frame


def _as_category(cells: pl.Series) -> pl.Series:
    """What looks the same is one value, whichever kind of space or accent it was typed with."""
    spaces = cells.str.replace_all(r"\p{Zs}", " ").str.replace_all("[\u200b\u2060\ufeff]", "")
    return spaces.str.normalize()


def _at(sheet: Sheet, column: str, where: pl.Series, problem: str) -> InputError:
    first = where.arg_true()[0]
    value = sheet.frame[column][first]
    return InputError(f"Row {sheet.row_numbers[first]}, column {column!r}: {value!r} {problem}.")


def holds_dates(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return cells.str.strip_chars().str.contains(_DATE_LIKE).sum() * 2 > cells.len()


def _numbers(sheet: Sheet, cells: pl.Series, required: bool) -> dict[DecimalMark, pl.Series]:
    """The column's values under each decimal mark that fits all of it; none if it is text."""
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() == cells.null_count():
        # 1.234 could be a thousand and more, but 1.2345 and 0.123 could not.
        marked = cells.filter(cells.str.contains(".", literal=True))
        if not marked.is_empty() and not marked.head(100).str.contains(_NUMBER[","]).all():
            return {".": plain}
    elif not required and cells.str.contains(r"^\P{L}*\d").sum() * 2 < cells.count():
        return {}
    bare = (
        cells.str.replace_many({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " "})
        .str.replace(rf" ?{_UNITS} ?", "")
        .str.replace(r"^\((.*)\)$|^([\d.,]+)-$", "-${1}${2}")
    )
    fits = {mark: bare.str.contains(pattern) for mark, pattern in _NUMBER.items()}
    readings = {
        mark: bare.str.replace_all(rf"[^\d{mark}eE+-]", "").str.replace(",", ".").cast(pl.Float64)
        for mark, fit in fits.items()
        if fit.all()
    }
    best = max(fits.values(), key=lambda fit: fit.sum())
    if not readings and (required or best.sum() * 2 >= cells.count()):
        mixed = (fits["."] | fits[","]).all()
        problem = "has another decimal mark than other rows" if mixed else "is not a number"
        if (misfits := (~best).sum()) > 1:
            problem += f" (the first of {misfits:,})"
        problem += f". Correct it, or name it in {setting('missing')}"
        if not required:
            problem += f"; if the column is text, name it in {setting('categorical')}"
        raise _at(sheet, cells.name, ~best, problem)
    return readings


def _settle_marks(
    sheet: Sheet, numbers: dict[str, dict[DecimalMark, pl.Series]], given: DecimalMark | None
) -> dict[str, pl.Series]:
    """A column that fits both marks, as 1,234 does, follows the table's other columns."""
    evident = {next(iter(readings)) for readings in numbers.values() if len(readings) == 1}
    mark = given or (evident.pop() if len(evident) == 1 else None)
    settled = {}
    for name, readings in numbers.items():
        settled[name] = values = readings.get(mark or ".", next(iter(readings.values())))
        if mark is None and len(readings) == 2 and (differ := values != readings[","]).any():
            commas = sheet.frame[name].cast(pl.String).str.contains(",").any()
            if commas or sheet.separator == ";":
                problem = (
                    "may have a decimal mark or a thousands mark. "
                    f"Give {setting('decimal_mark')} . or ,"
                )
                raise _at(sheet, name, differ, problem + " to say which marks decimals")
    return settled


def _dates(sheet: Sheet, cells: pl.Series, given: str | None) -> pl.Series | None:
    """The column as dates, or None if most of it is something else."""
    if given and (dates := _parse_dates(cells, given)).count() * 2 >= cells.count():
        readings = [dates]
    else:
        alike = cells.filter(cells.str.contains(_DATE_LIKE))
        if alike.len() * 2 < cells.count():
            return None
        spaced = cells.str.replace(r"(\d)T(\d)", "${1} ${2}")
        sample = alike.gather_every(alike.len() // 20 + 1).str.replace(r"(\d)T(\d)", "${1} ${2}")
        readings = []
        for day in _DAYS:
            if day_fits := [t for t in _TIMES if _parse_dates(sample, day + t).count()]:
                parsed = [_parse_dates(spaced, day + time) for time in day_fits]
                readings.append(pl.select(pl.coalesce(*map(pl.lit, parsed))).to_series())
    most = max((dates.count() for dates in readings), default=0)
    if most * 2 < cells.count():
        return None
    dates, *others = (dates for dates in readings if dates.count() == most)
    if most < cells.count():
        stray = dates.is_null() & cells.is_not_null()
        raise _at(sheet, cells.name, stray, "is not a date like the others. Correct or empty it")
    for other in others:
        if (differ := dates != other).any():
            problem = (
                "may have the day or the month first. "
                f"Give {setting('date_format')}, such as %d/%m/%Y"
            )
            raise _at(sheet, cells.name, differ, problem)
    return dates


def _parse_dates(cells: pl.Series, form: str) -> pl.Series:
    try:
        dates = cells.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{setting('date_format')} {form!r}: {str(error).splitlines()[0]}"
        ) from None
    # %Y would take the 24 of 01/02/24 for a year of antiquity.
    return dates.set(dates.dt.year() < 1000, None) if "%Y" in form else dates
