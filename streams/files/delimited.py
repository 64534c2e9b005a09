"""The reader for delimited text, with commas, semicolons, tabs, bars or spaces between cells."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from streams.errors import InputError
from streams.files import headers
from streams.files.headers import PREVIEW_ROWS, TableStart, count_filled, is_number
from streams.sheet import Sheet, check_size

_SEPARATORS, _SPACE = ",;\t|", " "


@dataclass(frozen=True)
class _Preview:
    """The first rows of a file, split with one candidate separator."""

    separator: str
    rows: list[list[str]]
    lines_before: list[int]
    """This counts the lines before each row, since a quoted cell may span several lines."""


def read(text: str, column: str, header_row: int | None) -> Sheet:
    """Parse delimited text into a sheet, detecting its separator and the header with `column`."""
    lines = text.count("\n")
    check_size(rows=lines - PREVIEW_ROWS)
    first_lines = list(
        itertools.islice(io.StringIO(text[:4_000_000]), PREVIEW_ROWS + (header_row or 0))
    )
    previews = [_preview(first_lines, separator) for separator in _SEPARATORS + _SPACE]
    if header_row:
        start = _given_start(previews, column, header_row)
    else:
        start = _find_start(previews, column)
    preview = previews[start.preview_index]
    check_size(rows=lines - PREVIEW_ROWS, columns=len(preview.rows[start.row]))
    skipped_lines = first_lines[: preview.lines_before[start.row]]
    body = text[sum(map(len, skipped_lines)) :]
    grid = _parse_cells(body, preview.separator, start)
    sheet = headers.build_sheet(grid, start, above=preview.rows[: start.row], column=column)
    return replace(sheet, separator=preview.separator)


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Any:
    """Return a `csv.reader` for the lines. If the separator is a space, tabs count as spaces."""
    if separator == _SPACE:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _preview(lines: list[str], separator: str) -> _Preview:
    """Split the first lines of a file into rows of cells with this separator."""
    reader, preview = _reader(lines, separator), _Preview(separator, [], [0])
    for cells in reader:
        preview.rows.append(cells)
        preview.lines_before.append(reader.line_num)
    return preview


def _given_start(previews: list[_Preview], column: str, header_row: int) -> TableStart:
    """Choose the separator of the user's header row. It is a space only if no other splits it."""
    all_rows = [preview.rows for preview in previews]
    start = headers.given_start(all_rows[:-1], column, header_row)
    if count_filled(start.cells(all_rows)) > 1:
        return start
    return headers.given_start(all_rows, column, header_row)


def _find_start(previews: list[_Preview], column: str) -> TableStart:
    """Choose the separator, and find the row at which the table starts.

    Spaces are chosen only if the layout of the numbers points to them, because any title line
    that is split at its spaces looks like a header.
    """
    all_rows = [preview.rows for preview in previews]
    *delimited, spaced = all_rows
    by_name = headers.find_by_name(delimited, column)
    by_layout = headers.find_by_layout(all_rows)
    is_spaced = by_layout is not None and all_rows[by_layout.preview_index] is spaced
    is_delimited = by_name is not None and count_filled(by_name.cells(delimited)) > 1
    if not is_spaced or (is_delimited and not is_number(column)):
        return headers.find_start(delimited, column)
    assert by_layout is not None
    if not is_number(column) and (row := _spaced_header(spaced, column)) is not None:
        return TableStart(by_layout.preview_index, row)
    return replace(headers.find_start([spaced], column), preview_index=by_layout.preview_index)


def _spaced_header(rows: list[list[str]], column: str) -> int | None:
    """Return the index of the header in space-separated rows, or None if there is none.

    It is the last row that names `column` and is followed by a row with numbers. Prose may name
    the column too, so a row with no numbers and the right width is preferred.
    """
    filled_rows = [(number, row) for number, row in enumerate(rows) if row]
    candidates = [
        (number, row, below)
        for (number, row), (_, below) in itertools.pairwise(filled_rows)
        if headers.has_name(row, column) and any(map(is_number, below))
    ]
    fitting = [
        number
        for number, row, below in candidates
        if not any(map(is_number, row))
        and len(below) - len(headers.without_prefix(row, len(below))) in (0, 1)
    ]
    return max(fitting or [number for number, _, _ in candidates], default=None)


def _parse_cells(body: str, separator: str, start: TableStart) -> pl.DataFrame:
    """Split the table's text into a frame of strings, using polars where it parses correctly."""
    # polars reads a quote after a space as text, and one after a backslash as the end of the cell.
    if separator != _SPACE and f'{separator} "' not in body and '\\"' not in body:
        try:
            return pl.read_csv(
                body.encode(), has_header=False, separator=separator, infer_schema=False
            )
        except pl.exceptions.PolarsError:
            pass
    return _parse_irregular_cells(body, separator, start)


def _parse_irregular_cells(body: str, separator: str, start: TableStart) -> pl.DataFrame:
    """Split the table's text into a frame of strings with Python's slower `csv` module.

    This handles what polars rejects or misreads: stray quotes, spaces before quotes, and rows of
    different lengths.
    """
    first, *rest = _rows(body, separator, start.row + 1)
    examples = [row for row in rest if count_filled(row)]
    if start.is_header and examples:
        first = [cell or "" for cell in headers.without_prefix(first, len(examples[0]))]
        is_quoted = body.partition("\n")[2].lstrip().startswith('"')
        if _has_row_names(examples, len(first), no_decimal_comma=is_quoted or separator != ","):
            first = ["", *first]
    width = len(first)
    check_size(rows=len(rest), columns=width)
    for number, row in enumerate(rest, start.row + 2):
        _check_width(row, number, width, separator)
    padded = [(row + [""] * width)[:width] for row in [first, *rest]]
    return pl.DataFrame(padded, orient="row", schema={str(i): pl.String for i in range(width)})


def _rows(body: str, separator: str, first_row: int) -> Iterator[list[str]]:
    """Yield each row's cells, and raise `InputError` with the row number at an unmatched quote."""
    number = first_row
    try:
        for row in _reader(io.StringIO(body), separator, strict=True):
            yield row
            number += 1
    except csv.Error as error:
        raise InputError(
            f"Row {number} has unmatched quotes ({error}). Close the quotes, and double any quote "
            "inside a value."
        ) from None


def _has_row_names(examples: list[list[str]], header_width: int, *, no_decimal_comma: bool) -> bool:
    """Return True if each row starts with a row name that has no header cell, as R writes them.

    An unquoted decimal comma also makes each row one cell too long. So unless `no_decimal_comma`
    rules that out, numeric row names must be exactly 1, 2, 3 and so on.
    """
    if any(len(row) != header_width + 1 for row in examples):
        return False
    if not any(row[-1] for row in examples):  # The extra cell comes from a trailing separator.
        return False
    labels = [row[0] for row in examples]
    counts_rows = labels == [str(number) for number in range(1, len(labels) + 1)]
    could_number_rows = counts_rows or (no_decimal_comma and all(map(str.isdecimal, labels)))
    are_names = could_number_rows or not any(map(is_number, labels))
    return are_names and len(set(labels)) == len(labels) > 2


def _check_width(row: list[str], number: int, width: int, separator: str) -> None:
    """Raise `InputError` if a row has extra values, or if a space-separated row has too few."""
    counts = f"Row {number} has {len(row)} values but the first has {width}."
    if separator == _SPACE and row and len(row) != width:
        raise InputError(
            f"{counts} Put quotes around any value that holds a space, and write NA in any gap."
        )
    if count_filled(row[width:]):
        raise InputError(f"{counts} Put quotes around any value that holds {separator!r}.")
