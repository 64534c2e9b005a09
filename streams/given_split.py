"""A table of examples with a second table of queries, which is read as the first one was."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl

from streams.columns import parse_categories, parse_plain_numbers
from streams.errors import InputError, setting
from streams.no_data import check_no_data_codes
from streams.preparing import Selection, prepare, with_exact_names
from streams.sheet import Sheet, match_key
from streams.stream import Ints
from streams.table import TableSource

_KINDS = {pl.Float64: "numbers", pl.String: "text", pl.Datetime: "dates", pl.Duration: "times"}
_MAX_EXACT = 2**53
"""Two whole numbers that are larger may be the same float."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitTable(TableSource):
    """A table whose last rows are a test file's. Only the others are ever examples."""

    test_rows: int

    @cached_property
    def size(self) -> int:
        return self.frame.height - self.test_rows

    @cached_property
    def identity(self) -> str:
        return f"{super().identity} test={self.test_rows}"

    def _split_rows(self, seed: int, examples: int, queries: int) -> tuple[Ints, Ints]:
        return np.arange(examples), self.size + np.arange(queries)


def with_test_rows(
    table: TableSource, data: Sheet, read_test: Callable[[], Sheet], selection: Selection, name: str
) -> SplitTable:
    """Add the rows of a test table, called `name`, to the table that was prepared from `data`.

    The table's own rows, columns and types stay as they are.
    """
    *features, target = columns = table.frame.columns
    conventions = with_exact_names(selection, data, target).conventions
    conventions = replace(
        conventions,
        categorical=tuple(column for column in conventions.categorical if column in features),
        merge_spellings=tuple(c for c in conventions.merge_spellings if c in features),
    )
    selection = replace(selection, features=features, exclude=(), conventions=conventions)
    try:
        test = with_columns_of(table, read_test())
        data = data.with_frame(data.frame.select(columns))
        both = _prepare_like_examples(table, data, test, selection)
        if both.size == table.size:
            raise InputError(
                f"No row has a value in {target!r}, so none could be scored. Add the targets to "
                "the file."
            )
    except InputError as error:
        raise InputError(f"In the test table {name}: {error}") from None
    examples, queries = both.frame[: table.size], both.frame[table.size :]
    queries = queries.with_columns(
        _spelled_as_in(examples[cells.name], cells) for cells in queries.select(pl.col(pl.String))
    )
    own = {field.name: getattr(table, field.name) for field in fields(table)}
    notes = (*table.notes, *_notes(examples, queries, test, name))
    own |= {"frame": pl.concat([examples, queries]), "written": both.written, "notes": notes}
    return SplitTable(**own, test_rows=both.size - table.size)


def with_columns_of(table: TableSource, test: Sheet) -> Sheet:
    """Return a sheet with only the table's columns, in its order and under its names."""
    present = set(map(match_key, test.frame.columns))
    if lacking := [column for column in table.frame.columns if match_key(column) not in present]:
        raise InputError(
            f"It has no column {lacking[0]!r}, which the table of examples has. Add that column, "
            f"or leave it out with {setting('exclude')}."
        )
    cells = [test.frame[test.find(column)].alias(column) for column in table.frame.columns]
    return test.with_frame(pl.DataFrame(cells))


def _prepare_like_examples(
    table: TableSource, data: Sheet, test: Sheet, selection: Selection
) -> TableSource:
    """Return the table with the test rows. The examples settle what 1.250 or 1/2/24 means there.

    They settle nothing for a file with another separator, which another program has written.
    """
    if data.separator and test.separator and data.separator != test.separator:
        return _prepare_apart(table, test, selection)
    if both := _prepare_together(table, data, test, selection):
        return both
    conventions = replace(selection.conventions, default_decimal_mark=table.decimal_mark)
    return _prepare_apart(table, test, replace(selection, conventions=conventions))


def _prepare_together(
    table: TableSource, data: Sheet, test: Sheet, selection: Selection
) -> TableSource | None:
    """Parse the two sheets as one.

    Return None if that fails or changes an example, as when the two were saved in different ways.
    """
    if data.frame.schema != test.frame.schema:
        return None
    rows = pl.concat([data.row_numbers, test.row_numbers.cast(data.row_numbers.dtype)])
    sheet = replace(data, frame=pl.concat([data.frame, test.frame]), row_numbers=rows)
    with suppress(InputError):
        both = prepare(table.name, sheet, table.frame.columns[-1], selection)
        is_same = both.frame.schema == table.frame.schema
        is_same &= both.written.columns == table.written.columns
        if is_same and both.frame[: table.size].equals(table.frame):
            return both
    return None


def _prepare_apart(table: TableSource, test: Sheet, selection: Selection) -> TableSource:
    """Parse the test sheet by itself, check it against the table, and join the two."""
    given, text = selection.conventions, table.frame.select(pl.col(pl.String))
    # Text stays text, even if the test rows look like numbers. Only True and False are parsed.
    words = [cells.name for cells in text if not cells.is_in(["true", "false"]).all()]
    conventions = replace(given, categorical=(*given.categorical, *words))
    own = prepare("It", test, table.frame.columns[-1], replace(selection, conventions=conventions))
    for column, kind in own.frame.schema.items():
        if kind != (wanted := table.frame.schema[column]):
            raise InputError(
                f"Column {column!r} holds {_KINDS[type(kind)]}, but in the table of examples it "
                f"holds {_KINDS[type(wanted)]}. Give it the same type in both tables."
            )
    for column in {*own.written.columns} ^ {*table.written.columns}:
        raise InputError(
            f"Column {column!r} has UTC offsets in only one of the two tables. Write the times in "
            "the same way in both."
        )
    frame = pl.concat([table.frame, own.frame], how="diagonal")
    # These checks need both tables' values. Rows count from the first test row that has a target.
    sheet = Sheet.of(frame, first_row=test.row_numbers[0] - table.size)
    check_no_data_codes(sheet, frame, given.real)
    frame = frame.with_columns(parse_categories(sheet, frame[c], given) for c in text.columns)
    return replace(table, frame=frame, written=pl.concat([table.written, own.written]))


def _spelled_as_in(examples: pl.Series, queries: pl.Series) -> pl.Series:
    """Return the queries' categories with each number written as the examples write it.

    A table that writes a number in two ways, such as 1.1 and 1.10, means two categories by them.
    """

    def spellings(cells: pl.Series) -> pl.DataFrame:
        text = cells.unique()
        both = pl.DataFrame({"text": text, "number": parse_plain_numbers(text)})
        return both.filter(pl.col("number").is_unique(), pl.col("number").abs() < _MAX_EXACT)

    pairs = spellings(queries).join(spellings(examples), on="number")
    return queries.replace(pairs["text"], pairs["text_right"])


def _notes(examples: pl.DataFrame, queries: pl.DataFrame, test: Sheet, name: str) -> list[str]:
    """Tell the user what the test rows are, and how they differ from the examples."""
    notes = []
    if skipped := test.without_empty_rows().frame.height - queries.height:
        notes.append(f"Skipped {skipped:,} with no target.")
    notes += [f"{c.name}: {c.null_count():,} missing." for c in queries if c.has_nulls()]
    for cells in queries.select(pl.col(pl.String)):
        unseen = cells.filter(~cells.is_in(examples[cells.name].unique().implode()))
        if unseen.len():
            notes.append(
                f"{cells.name}: {unseen.len():,} of its values, such as {unseen[0]!r}, are in no "
                "example, so they get no one-hot column."
            )
    if repeated := queries.join(examples, on=queries.columns, how="semi", nulls_equal=True).height:
        notes.append(
            f"The table of examples has {repeated:,} of these rows too, so learners may have seen "
            "their targets."
        )
    return [f"{name}: read {queries.height:,} rows, as queries.", *(f"  {note}" for note in notes)]
