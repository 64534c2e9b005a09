"""Reading of table files: detects the format and returns a `Sheet` of the raw cells."""

import csv
import io
from pathlib import Path

import fastexcel
import polars as pl

from streams.errors import InputError, ReadError, setting
from streams.files import archives, arff, delimited, excel, json_lines, libsvm
from streams.sheet import Sheet, check_bytes, check_size

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_LIBSVM = (".libsvm", ".svm", ".svmlight")
_TABLE_SUFFIXES = (
    *_PARQUET,
    *_WORKBOOKS,
    *_JSON,
    *_LIBSVM,
    ".arff",
    ".csv",
    ".tsv",
    ".data",
    ".dat",
)
_READER_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    fastexcel.FastExcelError,
    csv.Error,
    *archives.ERRORS,
    ValueError,
)


def read(
    path: Path,
    column: str | None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    header_row: int | None = None,
) -> Sheet:
    """Read a table file of any supported format, compressed or not, into a sheet.

    In delimited text or a workbook, `column` is required: the header is the row that names it,
    unless `header_row` gives its number. Raise `InputError` if the file cannot be read.
    """
    try:
        suffix, data = archives.unpack(path, preferred=_TABLE_SUFFIXES)
        if sheet and suffix not in _WORKBOOKS:
            raise InputError(
                f"{setting('sheet')} does not apply to {path}, which is not a workbook. Leave the "
                "option out."
            )
        if suffix not in (*_PARQUET, *_WORKBOOKS):
            table = _parse_text(_decode(data, path, encoding), suffix, column, header_row)
        elif encoding:
            raise InputError(
                f"{setting('encoding')} does not apply to {path}, which is not text. Leave the "
                "option out."
            )
        elif suffix in _PARQUET:
            table = _read_parquet(data)
        else:
            table = excel.read(data, require_target(column), sheet, header_row)
        if header_row and not table.is_grid:
            raise InputError(
                f"{setting('header_row')} does not apply to the format of {path}. Leave the "
                "option out."
            )
        return table
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except _READER_ERRORS as error:
        first_line = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {path}: {first_line}") from None


def table_name(path: Path) -> str:
    """Return a dataset name for a file: its name without the format and compression suffixes.

    >>> table_name(Path("downloads/flats.csv.gz"))
    'flats'
    """
    inner = Path(path.stem)
    is_packed = path.suffix.lower() in archives.SUFFIXES
    if is_packed and inner.suffix.lower() in (*_TABLE_SUFFIXES, ".txt"):
        return inner.stem
    return path.stem


def require_target(target: str | None) -> str:
    """Return the name of the target column, or raise `InputError` if none was given."""
    if not target:
        raise InputError(f"{setting('data')} needs {setting('target', placeholder='COLUMN')}.")
    return target


def _parse_text(text: str, suffix: str, column: str | None, header_row: int | None) -> Sheet:
    """Parse text as JSON Lines, ARFF, LIBSVM or delimited text, by its suffix and content."""
    if suffix in _JSON:
        return json_lines.read(text)
    if suffix == ".arff" or arff.looks_like_arff(text):
        return arff.read(text)
    # The files in the LIBSVM collection have no suffix.
    if suffix in _LIBSVM or libsvm.looks_like_libsvm(text):
        return libsvm.read(text, column)
    return delimited.read(text, require_target(column), header_row)


def _read_parquet(data: bytes) -> Sheet:
    """Read a Parquet file into a sheet, checking its size before loading it."""
    scan = pl.scan_parquet(data)
    check_size(rows=scan.select(pl.len()).collect().item(), columns=len(scan.collect_schema()))
    frame = scan.collect()
    # Repeated text is stored only once so far, but parsing will expand it, so check its full size.
    lengths = frame.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum())
    check_bytes(sum(column.item() for column in lengths))
    return Sheet.of(frame)


def read_text(path: Path) -> str:
    """Return the content of a text file, detecting its encoding."""
    return _decode(path.read_bytes(), path, None)


def _decode(data: bytes, path: Path, encoding: str | None) -> str:
    """Decode a text file's bytes, normalising newlines and removing any byte-order mark.

    If `encoding` is None, it is detected. `path` is used only in the error message.
    """
    if encoding is None:
        import chardet  # Slow to load, and most runs read no file.

        # Without a list of encodings, chardet reads a mostly numeric French file as Chinese or
        # Thai.
        found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
        encoding = found["encoding"] or "utf-8"
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        problem = f"Cannot read {path} as {encoding} ({error})."
        raise ReadError(
            problem, f"Name the file's text encoding with {setting('encoding')}."
        ) from None
