"""From a user's file to a frame of named columns, with each row's number in the file."""

import csv
import io
import itertools
import json
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import chardet
import fastexcel
import polars as pl

from streams.errors import InputError, setting, unknown

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 5_000_000
MAX_COLUMNS = 2_000
UNNAMED = "unnamed column "
_HEADER_WITHIN = 100
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    frame: pl.DataFrame
    row_numbers: pl.Series
    """As a spreadsheet would number the rows of `frame`."""
    separator: str = ""

    @classmethod
    def of(cls, frame: pl.DataFrame, first_row: int = 1, separator: str = "") -> "Sheet":
        _check_size(frame.height, frame.width)
        for name in frame.columns:
            if name == "*" or (name.startswith("^") and name.endswith("$")):
                raise InputError(f"polars takes the column name {name!r} for a pattern: rename it.")
        rows = pl.int_range(first_row, first_row + frame.height, eager=True)
        return cls(frame, rows, separator)

    def filter(self, keep: pl.Series) -> "Sheet":
        return Sheet(self.frame.filter(keep), self.row_numbers.filter(keep), self.separator)

    def without_empty_rows(self) -> "Sheet":
        return self.filter(self.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series())

    def find(self, name: str) -> str:
        """The column that `name` means, whatever its case and outer spaces."""
        columns = self.frame.columns
        matches = [column for column in columns if _folded(column) == _folded(name)]
        if not matches:
            raise unknown("column", name, columns)
        if len(matches) > 1 and name not in matches:
            raise InputError(f"{name!r} could be any of the columns {matches}: spell one exactly.")
        return name if name in matches else matches[0]


def read(path: Path, column: str, encoding: str | None = None) -> Sheet:
    """Read CSV, TSV, Parquet, JSON Lines or Excel. The header is the row that names `column`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_BYTES >> 30} GiB: take a part of it."
            )
        match path.suffix.lower():
            case ".parquet" | ".pq":
                scan = pl.scan_parquet(path, glob=False)
                _check_size(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
                return Sheet.of(scan.collect())
            case ".jsonl" | ".ndjson" | ".json":
                return _json_lines(read_text(path, encoding))
            case ".xlsx" | ".xlsm" | ".xls" | ".ods":
                return _workbook(path, column)
            case _:
                return _delimited(read_text(path, encoding), column)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    """A text file's content, with plain newlines and no byte-order mark."""
    data = path.read_bytes()
    if encoding is None:
        # Left free, the detector reads a mostly numeric French file as Chinese or Thai.
        found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        encoding = found["encoding"] or "utf-8"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"Cannot read {path} as {encoding} ({error}): give its {setting('encoding')}."
        ) from None


def _check_size(rows: int, columns: int) -> None:
    for count, limit, what in [(rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")]:
        if count > limit:
            raise InputError(f"The table has {count:,} {what}; the limit is {limit:,}.")


def _tidy(name: str | None) -> str:
    return " ".join(unicodedata.normalize("NFC", name or "").split())


def _folded(name: str | None) -> str:
    return _tidy(name).casefold()


def _filled(cells: Iterable[str | None]) -> int:
    return sum(bool(_tidy(cell)) for cell in cells)


def _header(readings: Sequence[Sequence[Sequence[str | None]]], column: str) -> tuple[int, int]:
    """Which reading of the file's top, and which row of it, is the header.

    It is the fullest row that names `column`, since a title may name it too.
    """
    rows = {(i, j): row for i, reading in enumerate(readings) for j, row in enumerate(reading)}
    naming = [at for at, row in rows.items() if _folded(column) in map(_folded, row)]
    if naming:
        return max(naming, key=lambda at: _filled(rows[at]))
    fullest = max(rows.values(), key=_filled, default=[])
    if not _filled(fullest):
        raise InputError("The file is empty.")
    raise unknown("column", column, filter(None, map(_tidy, fullest)))


def _delimited(text: str, column: str) -> Sheet:
    _check_size(text.count("\n") - _HEADER_WITHIN, 0)
    top = list(itertools.islice(io.StringIO(text[:4_000_000]), _HEADER_WITHIN))
    readers = [csv.reader(top, delimiter=mark, skipinitialspace=True) for mark in _SEPARATORS]
    # A quoted cell may span lines, so each row comes with the number of lines read so far.
    rows = [[(cells, reader.line_num) for cells in reader] for reader in readers]
    readings = [[cells for cells, _ in reading] for reading in rows]
    which, row = _header(readings, column)
    lines_above = rows[which][row - 1][1] if row else 0
    separator, body = _SEPARATORS[which], text[sum(map(len, top[:lines_above])) :]
    _check_size(0, len(readings[which][row]))
    # polars takes a quote after a space for text, and one after a backslash for the cell's end.
    if f'{separator} "' not in body and '\\"' not in body:
        try:
            grid = pl.read_csv(
                body.encode(), has_header=False, separator=separator, infer_schema=False
            )
            return _named(grid, row + 1, separator)
        except pl.exceptions.PolarsError:
            pass
    return _named(_hand_typed(body, separator, row + 1), row + 1, separator)


def _hand_typed(body: str, separator: str, header_row: int) -> pl.DataFrame:
    """Rows that polars refuses or misreads: stray quotes, spaces before quotes, uneven lengths."""
    rows: list[list[str]] = []
    try:
        rows.extend(
            csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise InputError(f"Row {header_row + len(rows)} has unmatched quotes ({error}).") from None
    width = len(rows[0])
    for number, row in enumerate(rows, header_row):
        if _filled(row[width:]):
            raise InputError(
                f"Row {number} has {len(row)} values but the header has {width}. "
                f"Put quotes around any value that holds {separator!r}."
            )
    padded = [(row + [""] * width)[:width] for row in rows]
    return pl.DataFrame(padded, orient="row", schema={str(i): pl.String for i in range(width)})


def _json_lines(text: str) -> Sheet:
    """Python's parser, since polars refuses the NaN that Python writes, and names no line."""
    lines, records = text.split("\n"), []
    _check_size(len(lines) - 1, 0)
    for number, line in enumerate(lines, 1):
        try:
            records.append(json.loads(line) if line.strip() else {})
        except json.JSONDecodeError as error:
            raise InputError(f"Line {number} is not one JSON object: {error.msg}.") from None
        if not isinstance(records[-1], dict):
            raise InputError(f"Line {number} is not one JSON object, as JSON Lines needs.")
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    _check_size(0, len(names))
    if not names:
        raise InputError("The file is empty.")
    columns = {name: [record.get(name) for record in records] for name in names}
    return Sheet.of(pl.DataFrame(columns, strict=False))


def _workbook(path: Path, column: str) -> Sheet:
    book = fastexcel.read_excel(path)
    tops = [
        book.load_sheet(name, header_row=None, skip_rows=0, n_rows=_HEADER_WITHIN, dtypes="string")
        .to_polars()
        .rows()
        for name in book.sheet_names
    ]
    holders = [
        name
        for name, top in zip(book.sheet_names, tops, strict=True)
        if any(_filled(row) > 1 and _folded(column) in map(_folded, row) for row in top)
    ]
    if len(holders) > 1:
        raise InputError(f"The sheets {holders} all have a column {column!r}: save one by itself.")
    which, row = _header(tops, column)
    # As text, numbers lose digits; as numbers, a stray word would pass for an empty cell.
    typed, text = (
        book.load_sheet(which, header_row=None, skip_rows=row + 1, schema_sample_rows=None),
        book.load_sheet(which, header_row=None, skip_rows=row + 1, dtypes="string"),
    )
    cells = [
        values.cast(pl.String).fill_null(words) if values.dtype.is_float() else words
        for values, words in zip(typed.to_polars(), text.to_polars(), strict=True)
    ]
    header = pl.DataFrame([tops[which][row]], orient="row", schema=pl.DataFrame(cells).schema)
    return _named(pl.concat([header, pl.DataFrame(cells)]), row + 1)


def _named(grid: pl.DataFrame, header_row: int, separator: str = "") -> Sheet:
    """Text cells under their first row's names. A column with no name is named by position."""
    names = [_tidy(cell) or f"{UNNAMED}{i}" for i, cell in enumerate(grid.row(0), 1)]
    if repeated := [name for i, name in enumerate(names) if name in names[:i]]:
        raise InputError(f"Two columns are named {repeated[0]!r}: rename one.")
    body = grid.slice(1).rename(dict(zip(grid.columns, names, strict=True)))
    return Sheet.of(body, header_row + 1, separator)
