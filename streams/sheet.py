"""`Sheet`, a table's raw cells before they are parsed, and the limits on a table's size."""

import re
import unicodedata
from dataclasses import dataclass, replace

import polars as pl

from streams.errors import InputError, ReadError, setting, unknown
from streams.stream import MAX_COLUMNS

MAX_BYTES = 2 * 1024**3
MAX_ROWS = 5_000_000
MAX_CELLS = MAX_BYTES // 8
"""Cells have their own limit, because a small sparse or compressed file can expand to many."""
UNNAMED_PREFIX = "unnamed column "
MISSING_MARKERS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "-", "--", "–", "—", "?", "."]
"""Cells that stand for a missing value, in lower case."""
PLAIN_COLUMNS = ~pl.selectors.nested() & ~pl.selectors.by_dtype(pl.Binary, pl.Object)
"""This selects the columns whose cells are single numbers, times or texts."""


@dataclass(frozen=True)
class Sheet:
    """A table's cells as they were read, with what is needed to point to a cell in its file."""

    frame: pl.DataFrame
    row_numbers: pl.Series
    """These are the numbers that a spreadsheet would show for the rows of `frame`."""
    separator: str = ""
    has_header: bool = True
    """If false, the file has no header, and `default_names` supplied the features' names."""
    nominal: tuple[str, ...] = ()
    """These are the columns that the file itself declares to be categorical."""
    notes: tuple[str, ...] = ()
    is_grid: bool = False
    """True for delimited text or a worksheet, whose layout may include blank rows."""
    guessed_header: int | None = None
    """This is the number of the header's row, if the user did not give it."""

    @classmethod
    def of(cls, frame: pl.DataFrame, first_row: int = 1) -> "Sheet":
        """Make a sheet from a frame, numbering its rows from `first_row`.

        Raise `InputError` if it is too large, or if polars would treat a column name as a pattern.
        """
        check_size(rows=frame.height, columns=frame.width)
        for name in frame.columns:
            if name == "*" or (name.startswith("^") and name.endswith("$")):
                raise InputError(
                    f"The column name {name!r} would be read as a regular expression. Rename the "
                    "column."
                )
        if "" in frame.columns:
            frame = frame.rename({"": f"{UNNAMED_PREFIX}{frame.columns.index('') + 1}"})
        rows = pl.int_range(first_row, first_row + frame.height, eager=True)
        nominal = frame.select(pl.selectors.categorical() | pl.selectors.enum()).columns
        return cls(frame, rows, nominal=tuple(nominal))

    def filter(self, keep: pl.Series) -> "Sheet":
        """Return the sheet with only the rows where `keep` is true, keeping their row numbers."""
        rows = self.row_numbers.filter(keep)
        return replace(self, frame=self.frame.filter(keep), row_numbers=rows)

    def with_frame(self, frame: pl.DataFrame) -> "Sheet":
        """Return the sheet with other cells for the same rows."""
        return replace(self, frame=frame)

    def without_empty_rows(self) -> "Sheet":
        """Return the sheet without the rows in which every cell is null."""
        return self.filter(self.frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series())

    def cell_error(
        self, column: str, where: pl.Series, problem: str, remedy: str = ""
    ) -> ReadError:
        """Return an error that quotes a column's first cell at which `where` is true."""
        first = where.arg_true()[0]
        value = self.frame[column][first]
        place = f"Row {self.row_numbers[first]}, column {column!r}"
        if self.guessed_header and not self.frame[column][:first].count():
            remedy += (
                f" If the header is not row {self.guessed_header} alone, give the row of the "
                f"column names in {setting('header_row')}."
            )
        return ReadError(f"{place}: {value!r} {problem}.", remedy.strip())

    def find(self, name: str) -> str:
        """Return the exact name of the column that the user means by a name or a position.

        Case and extra spaces are ignored. Raise `InputError` unless exactly one column matches.
        """
        columns = self.frame.columns
        matches = [column for column in columns if match_key(column) == match_key(name)]
        if len(matches) > 1 and name not in matches:
            raise InputError(
                f"{name!r} could be any of the columns {matches}. Spell one of them exactly."
            )
        if matches:
            return name if name in matches else matches[0]
        index = parse_position(name)
        # If columns are named by numbers, an unknown number is more likely a typo than a position.
        is_typo = name.strip().isdecimal() and any(map(str.isdecimal, columns))
        if index is None or is_typo:
            raise unknown("column", name, columns)
        if not -len(columns) <= index < len(columns):
            raise InputError(
                f"There is no column {name.strip()}, because the table has only {len(columns)}."
            )
        return columns[index]


def parse_position(name: str) -> int | None:
    """Convert a column position such as "3", "-2" or "last" to a Python index, or return None.

    Users count columns from 1.

    >>> [parse_position(name) for name in ("3", "last", "-2", "0")]
    [2, -1, -2, None]
    """
    name = match_key(name)
    if name == "last":
        return -1
    if not re.fullmatch(r"-?[1-9][0-9]{0,5}", name):
        return None
    return int(name) if name.startswith("-") else int(name) - 1


def default_names(count: int) -> list[str]:
    """Return the names x1, x2, ... for the columns of a file that has no header."""
    return [f"x{number}" for number in range(1, count + 1)]


def check_size(*, rows: int = 0, columns: int = 0) -> None:
    """Raise `InputError` if a table has too many rows, columns or cells."""
    for count, limit, what in [
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (max(rows, 0) * columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise InputError(
                f"The table has {count:,} {what}, but the limit is {limit:,}. Use a part of it."
            )


def check_bytes(count: int) -> None:
    """Raise `InputError` if a file's size, packed or unpacked, is over the limit."""
    if count > MAX_BYTES:
        raise InputError(
            f"The file, or what it unpacks to, is over the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Use a part of it."
        )


def normalise_cell(name: str | None) -> str:
    """Return a cell's text with normalised Unicode and single spaces, or "" for None."""
    return " ".join(unicodedata.normalize("NFC", name or "").split())


def match_key(name: str | None) -> str:
    """Return a column name in the form used for matching: lower case, with normalised spaces.

    A leading `# ` is removed, because NumPy writes one before the first name.
    """
    return normalise_cell(name).casefold().removeprefix("# ")
