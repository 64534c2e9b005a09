"""The reader for Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Mapping

import fastexcel
import polars as pl

from streams.errors import ReadError, setting, unknown
from streams.files import headers
from streams.files.headers import PREVIEW_ROWS, Preview, count_filled
from streams.sheet import Sheet, check_bytes, check_size, match_key

_CELL_WITH_VALUE = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>')
_TEXT_AND_NUMBERS: tuple[fastexcel.DType, ...] = ("string", "float")
# Excel stores a time of day as a fraction of its day zero, so this date prefix is removed.
_DAY_ZERO = r"^1899-12-3[01] "


def read(data: bytes, column: str, sheet: str | None, header_row: int | None) -> Sheet:
    """Read the worksheet named `sheet` from a workbook, or else the only one that has `column`."""
    _check_unpacked_size(data)
    book = fastexcel.read_excel(data)
    names = [_find_sheet(sheet, book.sheet_names)] if sheet else book.sheet_names
    rows = PREVIEW_ROWS + (header_row or 0)
    previews = [
        book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes="string")
        .to_polars()
        .rows()
        for name in names
    ]
    if header_row:
        start = headers.given_start(previews, column, header_row)
    else:
        start = headers.find_start(previews, column)
    preview = previews[start.preview_index]
    by_sheet = dict(zip(names, previews, strict=True))
    _check_only_one_sheet(by_sheet, column, by_name=headers.has_name(preview[start.row], column))
    first_example = start.row + 1 if start.is_header else start.row
    grid = _load_cells(book, names[start.preview_index], skip_rows=first_example)
    if start.is_header:
        header = pl.DataFrame([preview[start.row]], orient="row", schema=grid.schema)
        grid = pl.concat([header, grid])
    return headers.build_sheet(grid, start, preview[: start.row], column)


def _find_sheet(sheet: str, names: list[str]) -> str:
    """Return the exact name of the worksheet that the user means by a name or a position from 1."""
    known = {str(place): name for place, name in enumerate(names, 1)}
    known |= {match_key(name): name for name in names}
    if match_key(sheet) not in known:
        raise unknown("sheet", sheet, names)
    return known[match_key(sheet)]


def _check_only_one_sheet(previews: Mapping[str, Preview], column: str, *, by_name: bool) -> None:
    """Raise `InputError` if more than one worksheet could hold the column.

    Unless `by_name` is true, `column` is a position, which any worksheet with rows could have.
    """

    def could_hold_column(rows: Preview) -> bool:
        if by_name:
            return any(count_filled(row) > 1 and headers.has_name(row, column) for row in rows)
        return len(rows) > 1

    sheets = [name for name, rows in previews.items() if could_hold_column(rows)]
    if len(sheets) > 1:
        raise ReadError(
            f"The sheets {sheets} all have a column {column!r}.",
            f"Choose one, as in {setting('sheet', sheets[-1])}.",
        )


def _load_cells(book: fastexcel.ExcelReader, name: str, *, skip_rows: int) -> pl.DataFrame:
    """Load one worksheet's cells as text, with its numbers at full precision."""
    # Load it both ways: as text, numbers lose digits, and as numbers, a stray word becomes null.
    text, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=skip_rows, dtypes=dtype).to_polars()
        for dtype in _TEXT_AND_NUMBERS
    )
    return pl.DataFrame([*map(_as_text, text, numbers)])


def _as_text(words: pl.Series, numbers: pl.Series) -> pl.Series:
    """Return a column as text, restoring any digits that its numbers lost when loaded as text."""
    rounded = words.cast(pl.Float64, strict=False)
    has_lost_digits = (rounded != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(has_lost_digits, words).str.replace(_DAY_ZERO, "")


def _check_unpacked_size(data: bytes) -> None:
    """Raise `InputError` if a workbook would be too large once it is unpacked and loaded.

    fastexcel allocates every cell up to a worksheet's farthest one, even if most are empty.
    """
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if "worksheets/" in member.filename and not member.flag_bits & 1:
                rows, letters = 0, set()
                for cell in _CELL_WITH_VALUE.finditer(archive.read(member)):
                    rows = max(rows, int(cell[2]))
                    letters.add(cell[1])
                check_size(rows=rows, columns=max(map(_column_number, letters), default=0))


def _column_number(letters: bytes) -> int:
    """Convert a spreadsheet column's letters to its number: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
