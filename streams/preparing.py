"""Preparation of a table for a run: selects columns and rows, and describes them to the user."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from streams.arranging import arrange
from streams.columns import (
    ParsedColumns,
    ParseOptions,
    blank_to_null,
    is_free_text,
    parse_columns,
    parse_plain_numbers,
    with_real_words,
)
from streams.dates import fits_date_format, holds_dates, with_utc_offset
from streams.errors import InputError, setting
from streams.groups import label_rows
from streams.leaks import sorted_share
from streams.no_data import ALL_REAL, check_no_data_codes
from streams.sheet import MISSING_MARKERS, UNNAMED_PREFIX, Sheet
from streams.table import MAX_CATEGORIES, TableSource
from streams.time_columns import TimeReader, timestamp_units_per_day
from streams.time_order import FILE_ORDER, RowOrder, RowSorter

DIABETES_TARGET = "progression"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The user's options for a table: which columns to use, how to parse them, and the order."""

    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    conventions: ParseOptions = field(default_factory=ParseOptions)
    decimals: int | None = None
    lags: Sequence[int] = ()
    delay: int = 0
    group: Sequence[str] = ()
    time: Sequence[str] = (FILE_ORDER,)
    """These are the columns that order the rows. If there are none, the table's dates may."""


def prepare(
    name: str, sheet: Sheet, target: str, selection: Selection | None = None
) -> TableSource:
    """Turn a sheet into a source of streams that predicts the column `target`.

    This selects and parses the columns, drops rows without a target, puts the others in order, and
    adds lagged targets. The result's `notes` tell the user what was done.

    >>> frame = pl.DataFrame({"Size": ["1,5", "n/a", "2,5"], "Price": ["10", "20", ""]})
    >>> prepare("flats", Sheet.of(frame), " price").online(seed=1, rows=2).X.tolist()
    [[1.5], [1.5]]
    """
    target = sheet.find(target)
    selection = with_exact_names(selection or Selection(), sheet, target)
    chosen, indexes = _choose_columns(sheet, target, selection)
    conventions = _conventions_for(sheet, chosen, selection)
    sheet = sheet.filter(_rows_to_keep(sheet, has_lags=bool(selection.lags)))
    cells = _select_columns(sheet, [*chosen, *indexes, target])
    cells = _mark_missing(cells, chosen, conventions.missing)
    labelled = cells.frame[target].is_not_null()
    cells = cells.filter(labelled)
    if cells.frame.height < 2:
        raise InputError(f"{name} needs at least two rows with a value in {target!r}.")
    check_no_total_row(cells)
    raw = sheet.filter(labelled)
    _check_date_format(cells if selection.time == (FILE_ORDER,) else raw, target, conventions)

    used = [c for c in chosen if cells.frame[c].count()]
    if not used and not selection.lags:
        raise InputError(
            f"{name} has no column besides {target!r} to predict it from. Add a feature or, for a "
            f"series in `simulate`, give {setting('lags')}."
        )
    frame, decimal_mark = _parse(_select_columns(cells, [*used, target]), raw, conventions)
    if selection.decimals is not None:
        frame = frame.with_columns(pl.col(pl.Float64).round(selection.decimals))
    dated = [cells.frame[c] for c in used if frame[c].dtype == pl.Datetime]
    written = pl.DataFrame([text for text in map(with_utc_offset, dated) if text is not None])

    labels = label_rows(sheet, selection.group, labelled, conventions)
    sorter = RowSorter(
        sheet=sheet,
        target=target,
        labelled=labelled,
        seeds=labels["seed"],
        has_lags=bool(selection.lags),
        has_delay=bool(selection.delay),
    )
    table = arrange(
        TableSource(name, frame, (), anonymous=not sheet.has_header, written=written),
        _order_rows(sorter, selection),
        lags=selection.lags,
        delay=selection.delay,
        group=selection.group,
        group_names=labels["name"],
    )

    notes = list(sheet.notes)
    if (skipped := sheet.row_numbers.filter(~labelled)).len():
        notes.append(f"Skipped {skipped.len():,} with no target: row {_first_few(skipped)}.")
    notes += table.notes
    frame = table.frame
    timestamps = {c: per_day for c in used if (per_day := timestamp_units_per_day(frame[c]))}
    notes += [
        f"{c}: {_describe_column(frame[c], is_timestamp=c in timestamps)}"
        for c in frame.columns[:-1]
    ]
    notes += [f"{c}: empty, left out" for c in chosen if c not in used]
    notes += [f"{c}: left out" for c in indexes if cells.frame[c].count()]
    title = f"{name}: read {cells.frame.height:,} rows, to predict {target!r}."
    return replace(
        table,
        notes=(title, *(f"  {note}" for note in notes)),
        timestamps=timestamps,
        decimal_mark=decimal_mark,
        sorted_share=_sorted_share(table, sorter, conventions),
    )


def with_exact_names(selection: Selection, sheet: Sheet, target: str) -> Selection:
    """Return the selection with each column under its exact name. None may be the target."""

    def find(option: str, names: Sequence[str]) -> tuple[str, ...]:
        columns = tuple(dict.fromkeys(map(sheet.find, names)))
        if target in columns:
            raise InputError(f"{target!r} is the target, so it cannot be in {setting(option)}.")
        return columns

    conventions = selection.conventions
    keeps_order = [name.lower() for name in selection.time] == [FILE_ORDER]
    return replace(
        selection,
        features=find("features", selection.features),
        exclude=find("exclude", selection.exclude),
        group=find("group", selection.group),
        time=(FILE_ORDER,) if keeps_order else find("time", selection.time),
        conventions=replace(
            conventions,
            categorical=tuple(map(sheet.find, conventions.categorical)),
            merge_spellings=tuple(map(sheet.find, conventions.merge_spellings)),
        ),
    )


def _choose_columns(sheet: Sheet, target: str, selection: Selection) -> tuple[list[str], list[str]]:
    """Return the names of the feature columns, and of the row-index columns that were left out."""
    features, indexes = selection.features, []
    for column in selection.group:
        if column in features:
            raise InputError(
                f"{column!r} is the same throughout a group, so it cannot help to predict. Take "
                f"it out of {setting('features')}."
            )
    if not features:
        others = [cells for cells in sheet.frame if cells.name not in (target, *selection.group)]
        indexes = [cells.name for cells in others if _is_index(cells)]
        features = [cells.name for cells in others if cells.name not in indexes]
    return [column for column in features if column not in selection.exclude], indexes


def _conventions_for(sheet: Sheet, features: list[str], selection: Selection) -> ParseOptions:
    """Check the options for parsing, and add the features that the file says are categorical."""
    given = selection.conventions
    for option in ("categorical", "merge_spellings"):
        for column in getattr(given, option):
            if column not in (*features, *selection.group):
                raise InputError(
                    f"{setting(option)} names {column!r}, which is not a feature. Remove it from "
                    "that option."
                )
    numbers = parse_plain_numbers(pl.Series(given.real, dtype=pl.String))
    for value, number in zip(given.real, numbers, strict=True):
        if value in given.missing:
            raise InputError(
                f"{value!r} is in both {setting('missing')} and {setting('real')}. Remove it from "
                "one of them."
            )
        if number is None and value.lower() not in (*MISSING_MARKERS, ALL_REAL):
            raise InputError(
                f"{setting('real')} takes values that look missing, such as -200 or NA. Remove "
                f"{value!r}, which already counts as a real value."
            )
    declared = [column for column in sheet.nominal if column in features]
    return replace(given, categorical=(*given.categorical, *given.merge_spellings, *declared))


def _parse(cells: Sheet, raw: Sheet, conventions: ParseOptions) -> ParsedColumns:
    """Parse cells whose last column is the target. `raw` has them with their missing markers."""
    target = cells.frame[:, -1]
    if target.dtype in (pl.String, pl.Categorical, pl.Enum) and not _has_digits(target):
        raise InputError(
            f"The target {target.name!r} holds text, such as {target[0]!r}. Regret does regression "
            f"only, so {setting('target')} must be a column of numbers."
        )
    frame, decimal_mark = parse_columns(cells, conventions, numeric=[target.name])
    check_no_data_codes(cells, frame, conventions.real)
    frame = frame.with_columns(
        with_real_words(text, raw.frame[text.name], conventions.real)
        for text in frame.select(pl.col(pl.String))
    )
    return ParsedColumns(frame, decimal_mark)


def _has_digits(cells: pl.Series) -> bool:
    """Return True if any cell could be a number: it has a digit that is not part of a word."""
    return cells.cast(pl.String).str.contains(r"^\P{L}*\d|\s\d").any()


def _order_rows(sorter: RowSorter, selection: Selection) -> RowOrder:
    if selection.time == (FILE_ORDER,):
        return sorter.in_file_order()
    reader = TimeReader(sorter.sheet, sorter.labelled, selection.conventions)
    return sorter.by_columns(reader, selection.time) if selection.time else sorter.by_dates(reader)


def _sorted_share(table: TableSource, sorter: RowSorter, conventions: ParseOptions) -> float:
    """Return the share of rows that are sorted by the target. A series may well rise, and has 0."""
    if table.time or table.lags or not (share := sorted_share(table.frame[:, -1])):
        return 0.0
    reader = TimeReader(sorter.sheet, sorter.labelled, conventions)
    return 0.0 if sorter.has_dates_in_order(reader) else share


def _check_date_format(sheet: Sheet, target: str, conventions: ParseOptions) -> None:
    """Raise `InputError` if the user gave a format for dates, and no column fits it."""
    if date_format := conventions.date_format:
        columns = blank_to_null(sheet.frame.drop(target), conventions.missing)
        if not any(cells.count() and fits_date_format(cells, date_format) for cells in columns):
            raise InputError(
                f"{setting('date_format')} {date_format!r} fits no column. Check the format "
                "against the file's dates."
            )


def _rows_to_keep(sheet: Sheet, *, has_lags: bool) -> pl.Series:
    """Return a mask of the rows to keep, which are those that are not completely blank.

    With lags, a blank row between values is a gap in the series, and is kept, unless it may be
    part of the layout of a file with several columns.
    """
    frame = sheet.frame
    text, others = pl.selectors.string(), ~pl.selectors.string()
    has_text = (text.str.strip_chars() != "").fill_null(False)
    has_anything = frame.select(pl.any_horizontal(has_text, others.is_not_null())).to_series()
    if has_lags and (frame.width == 1 or not sheet.is_grid):
        return has_anything.cum_max() & has_anything.cum_max(reverse=True)
    return has_anything


def _select_columns(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """Return the sheet with only the named columns, in this order."""
    return sheet.with_frame(pl.DataFrame([sheet.frame[name] for name in names]))


def _mark_missing(sheet: Sheet, features: Sequence[str], markers: Sequence[str]) -> Sheet:
    """Return the sheet with its missing values as nulls, given the user's extra `markers`.

    A file that declares its categories has its own way to mark missing values, so a category such
    as "NA" is a real value. Those features are left as they are, unless the user gave markers.
    """
    declared = [] if markers else [sheet.frame[c] for c in sheet.nominal if c in features]
    return sheet.with_frame(blank_to_null(sheet.frame, markers).with_columns(declared))


def _first_few(rows: pl.Series) -> str:
    """Format the first five row numbers as a list, with an ellipsis if there are more."""
    shown = ", ".join(map(str, rows.head(5)))
    return f"{shown}, ..." if rows.len() > 5 else shown


def _is_index(cells: pl.Series) -> bool:
    """Return True if a column is probably a saved row index: it is unnamed and holds no dates.

    An index would leak the target if the rows are sorted by it. The names that pandas invents for
    such a column, when it reads a CSV file or writes Parquet, count as unnamed.
    """
    has_no_name = re.fullmatch(
        rf"{UNNAMED_PREFIX}\d+|Unnamed: \d+(\.\d+)?|__index_level_\d+__", cells.name
    )
    return bool(has_no_name) and not holds_dates(cells)


def check_no_total_row(sheet: Sheet) -> None:
    """Raise `InputError` if the last row is labelled as a total.

    It would otherwise be used as one enormous example.
    """
    labels = [cell for cell in sheet.frame.select(pl.col(pl.String).last()) if cell.item()]
    for label in (cell.item() for cell in labels):
        if label.casefold().rstrip(":") in ("total", "totals", "grand total", "sum"):
            found = sheet.frame.select(pl.any_horizontal(pl.col(pl.String) == label)).to_series()
            if found.sum() == 1:
                row = sheet.row_numbers[-1]
                raise InputError(
                    f"Row {row} ({label!r}) looks like a total. Delete it from the file."
                )


def _describe_column(values: pl.Series, *, is_timestamp: bool) -> str:
    """Return a note for the user on a column's type, its encoding and how its gaps are filled."""
    filler = "the value before"
    if values.dtype == pl.Float64:
        kind, filler = "number", "the mean of earlier rows"
        if is_timestamp:
            kind = "Unix time, as days since 1970"
    elif values.dtype == pl.String:
        categories = values.drop_nulls().n_unique()
        kind, filler = f"text, {categories:,} values, one-hot", "a value of their own"
        if categories > MAX_CATEGORIES:
            kind += f" for the first {MAX_CATEGORIES}"
        if is_free_text(distinct=categories, rows=values.len()):
            kind += (
                " (few values repeat: if it is an identifier, leave it out with "
                f"{setting('exclude')})"
            )
    elif values.dtype == pl.Duration:
        kind = "time of day, as hours since midnight"
    else:
        kind = "date, as days since 1970"
    if values.has_nulls():
        return f"{kind}; {values.null_count():,} missing, filled with {filler}"
    return kind


def diabetes() -> Sheet:
    """Load the diabetes data of Efron, Hastie, Johnstone and Tibshirani: 442 patients, unscaled."""
    from sklearn.datasets import load_diabetes

    data = load_diabetes(scaled=False)
    frame = pl.DataFrame(data.data, schema=data.feature_names, orient="row")
    return Sheet.of(frame.with_columns(pl.Series(DIABETES_TARGET, data.target)))
