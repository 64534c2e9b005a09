"""Header detection: finds the row at which a table starts in its file, and names its columns."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from streams.errors import InputError, ReadError, setting, unknown
from streams.sheet import (
    MISSING_MARKERS,
    UNNAMED_PREFIX,
    Sheet,
    default_names,
    match_key,
    normalise_cell,
    parse_position,
)

PREVIEW_ROWS = 100
"""A table must start within this many rows of the top of its file."""
_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_LAST_ROWS = 20
_MAX_HEADER_ROWS = 10

Row = Sequence[str | None]
Preview = Sequence[Row]
"""A preview is a file's first rows split with one separator, or those of one worksheet."""


@dataclass(frozen=True)
class TableStart:
    """The place at which a table starts: which preview, which row, and whether that is a header."""

    preview_index: int
    row: int
    """This is the index, from 0, of the header, or of the first example if there is no header."""
    is_header: bool = True
    is_given: bool = False
    """True if the user gave the header's row."""

    def cells(self, previews: Sequence[Preview]) -> Row:
        """Return the cells of the table's first row, from the previews that were searched."""
        return previews[self.preview_index][self.row]


def count_filled(cells: Iterable[str | None]) -> int:
    """Return the number of cells that are not blank."""
    return sum(bool(normalise_cell(cell)) for cell in cells)


def is_number(cell: str | None) -> bool:
    """Return True if a cell is a plain number, with either a decimal point or a decimal comma."""
    return bool(_NUMBER.fullmatch(cell or ""))


def has_name(row: Row, column: str) -> bool:
    """Return True if any cell of the row equals the column name, ignoring case and extra spaces."""
    return match_key(column) in map(match_key, row)


def find_by_name(previews: Sequence[Preview], column: str) -> TableStart | None:
    """Find the header row by a column's name, or return None if no row contains that name.

    A title may contain the name too, so the row with the most non-blank cells is chosen.
    """
    candidates = [
        TableStart(which, number)
        for which, rows in enumerate(previews)
        for number, row in enumerate(rows)
        if has_name(row, column)
    ]
    return max(candidates, key=lambda start: count_filled(start.cells(previews)), default=None)


def given_start(previews: Sequence[Preview], column: str, header_row: int) -> TableStart:
    """Return the start at the user's `header_row`, in the preview that splits that row best."""
    starts = [
        TableStart(which, header_row - 1, is_given=True)
        for which, rows in enumerate(previews)
        if header_row <= len(rows) and count_filled(rows[header_row - 1])
    ]
    if not starts:
        raise InputError(
            f"{setting('header_row', header_row)} names a row that is empty. Give the row of the "
            "column names, counted from 1."
        )
    rows = {start: start.cells(previews) for start in starts}
    return max(starts, key=lambda start: (has_name(rows[start], column), count_filled(rows[start])))


def _unknown_column(column: str, header: Row) -> ReadError:
    problem = str(unknown("column", column, filter(None, map(normalise_cell, header))))
    return ReadError(problem, _header_row_remedy())


def _header_row_remedy() -> str:
    return f"If the header is another row, give {setting('header_row', placeholder='N')}."


def find_start(previews: Sequence[Preview], column: str) -> TableStart:
    """Find where the table starts, given the name or the position of one of its columns.

    A name identifies the header row. For a position, the start is found from where the numbers
    begin. Raise `InputError` if the column is unknown, or if the header is ambiguous.
    """
    named = find_by_name(previews, column)
    is_default_name = bool(re.fullmatch(r"x[1-9][0-9]*", match_key(column)))
    is_position = is_default_name or parse_position(column) is not None
    if named and not (is_position and is_number(column)):
        return named
    start = find_by_layout(previews)
    if start is None:
        if named:
            return named
        fullest = max((row for rows in previews for row in rows), key=count_filled, default=[])
        if not count_filled(fullest):
            raise InputError("The file is empty.")
        raise _unknown_column(column, fullest)
    first = start.cells(previews)
    if start.is_header and not is_position:
        raise _unknown_column(column, first)
    if not is_position:
        raise InputError(
            f"No column is named {column!r}, and the file seems to have no header. Give the "
            f"target's position, as in {setting('target', 'last')} or {setting('target', '1')}. "
            f"If it has a header, give {setting('header_row', placeholder='N')}."
        )
    if start.is_header or is_default_name:
        return start
    return replace(start, is_header=_is_numeric_header(first, start, column))


def _is_numeric_header(first: Row, start: TableStart, column: str) -> bool:
    """Return True if a first row of numbers is a header, and False if it is an example.

    Years, wavelengths and pandas's default names make such headers. Raise `InputError` if the row
    could be either.
    """
    is_out_of_range = has_name(first, column) and abs(int(column)) > len(first)
    if is_out_of_range or _numbered_by_pandas(first):
        return True
    if _is_evenly_spaced(first) or (has_name(first, column) and _could_be_labels(first)):
        place = (parse_position(column) or 0) % len(first)
        raise InputError(
            f"Row {start.row + 1} could be a header or an example. If it is an example, give "
            f"{setting('target', f'x{place + 1}')}. If it is a header, give "
            f"{setting('header_row', start.row + 1)}."
        )
    return False


def find_by_layout(previews: Sequence[Preview]) -> TableStart | None:
    """Find where the table starts from the layout of its numbers, or return None if that fails.

    The first example is the first row with numbers in the same columns as the preview's last rows.
    The table starts there, or at the row above if that looks like a header.
    """
    if not previews:
        return None
    which = max(range(len(previews)), key=lambda which: _table_score(previews[which]))
    rows = {number: row for number, row in enumerate(previews[which]) if count_filled(row)}
    last_rows = list(rows.values())[-_LAST_ROWS:]
    if not last_rows:
        return None
    width = _most_common_width(last_rows)
    last_rows = [row for row in last_rows if len(row) == width]
    numeric_columns = [
        i for i in range(width) if 2 * sum(is_number(r[i]) for r in last_rows) >= len(last_rows)
    ]

    def count_numbers_and_words(row: Row) -> tuple[int, int]:
        """Count the numbers and the words that a row has in the numeric columns."""
        # Columns are aligned from the right, because a header from R lacks the first cell.
        cells = [row[i - width] for i in numeric_columns if width - i <= len(row)]
        return sum(map(is_number, cells)), sum(map(_is_word, cells))

    def is_example(row: Row) -> bool:
        numbers, words = count_numbers_and_words(row)
        is_numeric_header = words and _is_evenly_spaced(row)
        return len(row) == width and numbers > words and not is_numeric_header

    first = next((number for number, row in rows.items() if is_example(row)), None)
    if first is None:
        return None
    # Move upwards, looking for a header, for as long as the rows could be examples.
    while above := rows.get(first - 1):
        numbers, words = count_numbers_and_words(above)
        fits = len(without_prefix(above, width)) in (width, width - 1) and count_filled(above) > 1
        if fits and words and (not numbers or _is_evenly_spaced(above)):
            return TableStart(which, first - 1)
        if len(above) != width or (words and not numbers):
            break
        first -= 1  # The row above is an example with missing values or a stray word.
    return TableStart(which, first, is_header=False)


def _is_word(cell: str | None) -> bool:
    """Return True if a cell is neither a number nor a marker of a missing value."""
    return not is_number(cell) and match_key(cell) not in MISSING_MARKERS


def _could_be_labels(row: Row) -> bool:
    """Return True if a row's cells are distinct, and all its numbers are unsigned integers."""
    numbers = [normalise_cell(cell) for cell in row if is_number(cell)]
    return all(map(str.isdecimal, numbers)) and len(set(row)) == len(row)


def _is_evenly_spaced(row: Row) -> bool:
    """Return True if a row's numbers are evenly spaced integers, such as a header of years.

    Any two numbers are evenly spaced, so two count only if they are 0 and 1, or could be years.
    """
    if not _could_be_labels(row):
        return False
    numbers = [int(normalise_cell(cell)[:18]) for cell in row if is_number(cell)]
    gaps = {later - earlier for earlier, later in itertools.pairwise(numbers)}
    if len(numbers) == 2:
        return numbers == [0, 1] or all(1900 <= number <= 2100 for number in numbers)
    return len(gaps) == 1


def without_prefix(header: Row, width: int) -> Row:
    """Return a header without its extra first cell, if that is NumPy's `#` or NIST's `Data:`."""
    has_prefix = len(header) == width + 1 and re.fullmatch(r"#|\w+:", header[0] or "")
    return header[1:] if has_prefix else header


def _numbered_by_pandas(row: Row) -> bool:
    """Return True if a row is pandas's default header 0, 1, 2, ..., perhaps after an index cell."""
    cells = [normalise_cell(cell) for cell in row]
    numbers = cells if cells[0] else cells[1:]
    return len(cells) > 2 and numbers == [str(number) for number in range(len(numbers))]


def _most_common_width(rows: Sequence[Row]) -> int:
    """Return the most common number of cells in a row.

    A tie goes to the width of the later row, because a header comes before the examples.
    """
    return Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _table_score(preview: Preview) -> tuple[float, bool]:
    """Score how much a preview's last rows look like a table of numbers; higher is better.

    The score is the fraction of cells that are numbers, and then whether all rows have one width.
    """
    rows = [row for row in preview if count_filled(row)]
    last = rows[-_LAST_ROWS:]
    if not last or _most_common_width(last) < 2:
        return 0.0, False
    numbers = sum(is_number(cell) for row in last for cell in row)
    return numbers / sum(map(count_filled, last)), len({*map(len, last)}) == 1


def build_sheet(grid: pl.DataFrame, start: TableStart, above: Preview, column: str) -> Sheet:
    """Build a sheet from a frame of text cells, with column names from its header or defaults.

    `grid` holds the rows from `start` on. `above` holds the skipped rows before it.
    """
    notes = []
    while grid.width > 1 and (grid[:, -1].fill_null("").str.strip_chars() == "").all():
        # A trailing separator leaves an empty column, which the position `last` must not select.
        grid = grid.drop(grid.columns[-1])
    if any(map(count_filled, above)):
        first = "header" if start.is_header else "first example"
        notes.append(f"The {first} is row {start.row + 1}. The rows above it are left out.")
    if not start.is_header:
        notes.append(f"It has no header, so its columns are x1 to x{grid.width}.")
        body = grid.rename(dict(zip(grid.columns, default_names(grid.width), strict=True)))
        sheet = Sheet.of(body, start.row + 1)
        return replace(sheet, has_header=False, notes=tuple(notes), is_grid=True)
    header = [
        normalise_cell(cell) or f"{UNNAMED_PREFIX}{i}" for i, cell in enumerate(grid.row(0), 1)
    ]
    if repeated := [name for name, count in Counter(header).items() if count > 1]:
        raise ReadError(
            f"Two columns are named {repeated[0]!r}. Rename one of them.", _header_row_remedy()
        )
    body = grid.slice(1).rename(dict(zip(grid.columns, header, strict=True)))
    sheet = replace(Sheet.of(body, start.row + 2), notes=tuple(notes), is_grid=True)
    if start.is_given:
        return _without_further_header_rows(sheet, column)
    return replace(sheet, guessed_header=start.row + 1)


def _without_further_header_rows(sheet: Sheet, column: str) -> Sheet:
    """Drop rows of units or codes under the header, which have words above `column`'s numbers."""
    cells = sheet.frame[sheet.find(column)].head(_MAX_HEADER_ROWS)
    has_letters = cells.str.contains(r"\p{L}").fill_null(False) & ~pl.Series(map(is_number, cells))
    is_example = ~has_letters & cells.str.contains(r"\d").fill_null(False)
    count = is_example.arg_true()[0] if is_example.any() else 0
    if not has_letters.head(count).any():
        return sheet
    note = (
        f"The header continues to row {sheet.row_numbers[count - 1]}, and the examples start "
        "after it."
    )
    kept = sheet.filter(sheet.row_numbers >= sheet.row_numbers[count])
    return replace(kept, notes=(*sheet.notes, note))
