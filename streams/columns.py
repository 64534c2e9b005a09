"""Type inference for a table's columns: numbers, dates, times of day or text.

An ambiguous column raises an error that says how to resolve it. Nothing is guessed silently.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import polars as pl

from streams.dates import (
    parse_dates,
    parse_dotted_times,
    parse_times_of_day,
    parse_with_date_format,
)
from streams.errors import InputError, setting
from streams.numbers import DecimalMark, parse_numbers, resolve_decimal_marks
from streams.sheet import MISSING_MARKERS, PLAIN_COLUMNS, Sheet
from streams.stream import MAX_MAGNITUDE

_SPACES_AND_MARKUP = r"\x1b\[[0-9;]*m|</?[a-z]+ ?/?>|&nbsp;|\*\*|[\s\x00-\x1f]"
_Text = TypeVar("_Text", pl.Series, pl.Expr)


@dataclass(frozen=True)
class ParseOptions:
    """The user's options for parsing cells that could be read in more than one way."""

    decimal_mark: DecimalMark | None = None
    default_decimal_mark: DecimalMark | None = None
    """This applies if no mark is given, and the table's own numbers show none."""
    date_format: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """These are extra markers of a missing value, besides the usual ones."""
    real: tuple[str, ...] = ()
    """These are values that look like markers of a missing value, and are not."""
    merge_spellings: tuple[str, ...] = ()
    """In these columns, categories that differ only in their spelling are one."""

    @property
    def missing_words(self) -> tuple[str, ...]:
        """The markers that are not numbers. A number that marks a gap can still name a group."""
        words = pl.Series(self.missing, dtype=pl.String)
        return tuple(words.filter(parse_plain_numbers(words).is_null()))


class ParsedColumns(NamedTuple):
    """A sheet's parsed columns, and their decimal mark if that is known."""

    frame: pl.DataFrame
    decimal_mark: DecimalMark | None


def blank_to_null(frame: pl.DataFrame, also: Sequence[str] = ()) -> pl.DataFrame:
    """Strip whitespace from text cells, and replace NaN and missing-value markers with null.

    `also` lists extra markers, besides those in `MISSING_MARKERS`.
    """
    text = pl.col(pl.String).str.strip_chars()
    # The usual markers are all short, and lower-casing long cells is slow.
    longest = max(len(marker.encode()) for marker in MISSING_MARKERS)
    is_short = text.str.len_bytes() <= longest
    missing = is_short & text.str.head(longest).str.to_lowercase().is_in(MISSING_MARKERS)
    if also:
        missing |= text.str.to_lowercase().is_in([word.lower() for word in also])
    # A numeric marker is matched by value: -999 may have been saved as -999.0 or -999,00.
    if numbers := parse_plain_numbers(pl.Series(also, dtype=pl.String)).drop_nulls().to_list():
        missing |= parse_plain_numbers(text).is_in(numbers).fill_null(False)
        numeric = pl.selectors.numeric()
        is_marker = numeric.cast(pl.String).cast(pl.Float64).is_in(numbers)
        frame = frame.with_columns(pl.when(~is_marker).then(numeric))
    return frame.with_columns(
        pl.when(~missing).then(text), pl.col(pl.Float32, pl.Float64).fill_nan(None)
    )


def with_real_words(categories: pl.Series, raw: pl.Series, real: Sequence[str]) -> pl.Series:
    """Restore the `real` words, such as NA, that `blank_to_null` took from a column's raw cells."""
    if not real or not categories.has_nulls() or raw.dtype == pl.Duration:
        return categories
    text = raw.cast(pl.String).str.strip_chars()
    return categories.fill_null(text.set(~text.is_in(real).fill_null(False), None))


def parse_plain_numbers(text: _Text) -> _Text:
    """Parse text as numbers, giving null for a cell that is not an unambiguous number.

    For example 9,999 gives null, because its value depends on the decimal mark.
    """
    with_point = text.str.replace("−", "-").str.replace(r",(\d{1,2}|\d{4,})$", ".${1}")
    return with_point.cast(pl.Float64, strict=False)


def parse_columns(
    sheet: Sheet, conventions: ParseOptions, numeric: Sequence[str], limit: float = MAX_MAGNITUDE
) -> ParsedColumns:
    """Parse each column of a sheet as Float64, Datetime, String or Duration.

    A Duration is a time of day, measured from midnight. Raise `InputError` if a column is
    ambiguous, if one that is named in `numeric` is not numeric, or if a magnitude exceeds `limit`.
    """
    columns: dict[str, pl.Series] = {}
    numbers: dict[str, dict[DecimalMark, pl.Series]] = {}
    for name, kind in sheet.frame.drop(PLAIN_COLUMNS).schema.items():
        raise InputError(
            f"Column {name!r} holds {kind}, which Regret cannot use. Leave it out with "
            f"{setting('exclude')}."
        )
    date_columns = parse_with_date_format(
        sheet, conventions.date_format, exclude=[*numeric, *conventions.categorical]
    )
    for cells in sheet.frame:
        name = cells.name
        if name in date_columns:
            columns[name] = date_columns[name]
        elif name in conventions.categorical:
            columns[name] = parse_categories(sheet, cells, conventions)
        elif cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and name in numeric):
            # Converting through text keeps a float32 0.1 from becoming 0.10000000149.
            exact = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
            columns[name] = exact.cast(pl.Float64)
        elif cells.dtype == pl.Duration:
            columns[name] = cells.dt.total_seconds(fractional=True)
        elif cells.dtype in (pl.Date, pl.Datetime) and name not in numeric:
            columns[name] = cells.cast(pl.Datetime("us"))
        elif cells.dtype == pl.Time and name not in numeric:
            columns[name] = cells.cast(pl.Duration("us"))
        else:
            text = cells.cast(pl.String)
            if parses := parse_numbers(sheet, text, required=name in numeric):
                numbers[name] = parses
            else:
                columns[name] = _parse_non_numeric(sheet, text, conventions)
    resolved, decimal_mark = resolve_decimal_marks(
        sheet, numbers, conventions.decimal_mark, conventions.default_decimal_mark
    )
    columns |= resolved
    frame = pl.DataFrame({name: columns[name] for name in sheet.frame.columns})
    for values in frame.select(pl.col(pl.Float64)):
        if (too_large := values.fill_nan(None).abs() > limit).any():
            raise sheet.cell_error(values.name, too_large, f"is too large: the limit is {limit:g}")
    return ParsedColumns(frame, decimal_mark)


def _parse_non_numeric(sheet: Sheet, cells: pl.Series, conventions: ParseOptions) -> pl.Series:
    """Parse a non-numeric text column as times of day, dates, booleans or categories."""
    for parse in (parse_times_of_day, parse_dates, parse_dotted_times):
        if (times := parse(sheet, cells)) is not None:
            return times
    if cells.str.contains("(?i)^(true|false)$").all():
        return cells.str.to_lowercase()
    return parse_categories(sheet, cells, conventions)


def parse_categories(sheet: Sheet, cells: pl.Series, conventions: ParseOptions) -> pl.Series:
    """Return a column as text. Its spellings are checked, unless merged or kept apart."""
    text = cells.dt.to_string("iso") if cells.dtype == pl.Duration else cells.cast(pl.String)
    categories = _normalise_text(text)
    if cells.name in conventions.merge_spellings:
        first_spelling = pl.first().first().over(_simplify(categories))
        return categories.to_frame().select(first_spelling).to_series()
    if cells.name not in conventions.categorical:
        _check_spellings(sheet, categories)
    return categories


def is_free_text(*, distinct: int, rows: int) -> bool:
    """Return True if a text column has too many distinct values to be categorical."""
    return distinct > max(rows / 2, 20)


def _check_spellings(sheet: Sheet, cells: pl.Series) -> None:
    """Raise `InputError` if two categories differ only in case, spaces, markup or a final dot.

    `Port`, `port` and `Port.` are usually one category, but `AA` and `Aa` may be two, so the user
    must decide. Free text is not checked.
    """
    values = cells.drop_nulls().unique(maintain_order=True)
    simplified = _simplify(values)
    if is_free_text(distinct=values.len(), rows=cells.len()) or simplified.is_unique().all():
        return
    repeat = (~simplified.is_first_distinct()).arg_true()[0]
    earlier = values.filter(simplified == simplified[repeat])[0]
    problem = (
        f"may be another spelling of {earlier!r}. If it is, name the column in "
        f"{setting('merge_spellings')}; if they differ, name it in {setting('categorical')}"
    )
    raise sheet.cell_error(cells.name, cells == values[repeat], problem)


def _simplify(cells: pl.Series) -> pl.Series:
    """Return text without its case, spaces, markup and final dots."""
    stripped = cells.str.normalize("NFKC").str.replace_all(_SPACES_AND_MARKUP, "")
    return stripped.str.to_lowercase().str.strip_chars_end(".")


def _normalise_text(cells: pl.Series) -> pl.Series:
    """Normalise the spaces and accents in text, so that values which look the same are equal."""
    spaces = cells.str.replace_all(r"\p{Zs}+", " ").str.replace_all("[\u200b\u2060\ufeff]", "")
    return spaces.str.normalize()
