"""Dividing a table's rows into groups, such as shops or patients. Each is the stream of a seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from streams import MAX_SEED
from streams.columns import ParseOptions, blank_to_null, parse_categories, with_real_words
from streams.errors import InputError, setting
from streams.sheet import PLAIN_COLUMNS, Sheet


@dataclass(frozen=True)
class Groups:
    """The groups of a table whose rows are sorted by seed."""

    columns: tuple[str, ...]
    names: Mapping[int, str]
    """This maps each seed to its group's value in those columns."""
    rows: Mapping[int, range]
    """This maps each seed to its rows of the table."""

    @classmethod
    def of(cls, columns: Sequence[str], rows: pl.DataFrame) -> "Groups":
        """Make the groups from the `seed` and `name` of each row."""
        by_seed = rows.with_row_index().group_by("seed", maintain_order=True)
        groups = by_seed.agg(pl.first("name", "index"), pl.len()).rows()
        return cls(
            tuple(columns),
            names={seed: name for seed, name, _, _ in groups},
            rows={seed: range(start, start + length) for seed, _, start, length in groups},
        )

    def describe(self) -> str:
        """Return a note for the user on the groups, and on which seed each is."""
        lengths = sorted(map(len, self.rows.values()))
        rows = " to ".join(dict.fromkeys(f"{length:,}" for length in (lengths[0], lengths[-1])))
        seeds = [f"seed {seed} is {name!r}" for seed, name in [*self.names.items()][:3]]
        if len(self.names) > len(seeds):
            seeds.append("and steps.parquet names the others")
        return (
            f"Each value of {' and '.join(map(repr, self.columns))} is a stream. There are "
            f"{len(lengths):,}, of {rows} rows: {', '.join(seeds)}."
        )


def label_rows(
    sheet: Sheet, columns: Sequence[str], labelled: pl.Series, conventions: ParseOptions
) -> pl.DataFrame:
    """Return the `name` and the `seed` of each row's group. Only a row with no target may lack one.

    Names that are whole numbers are their own seeds. Others are numbered from 1 in sorted order,
    so that the order of the rows does not matter.
    """
    if not columns:
        return pl.select(name=pl.repeat("", labelled.len()), seed=pl.repeat(0, labelled.len()))
    parts = [_read_names(sheet, column, labelled, conventions) for column in columns]
    names = pl.select(pl.concat_str(parts, separator=" / ")).to_series()
    distinct = names.filter(labelled).unique().sort()
    seeds = distinct.cast(pl.Float64, strict=False)
    can_be_seeds = (seeds.is_between(0, MAX_SEED) & (seeds % 1 == 0)).all(ignore_nulls=False)
    if not (can_be_seeds and seeds.is_unique().all()):
        seeds = pl.int_range(1, distinct.len() + 1, eager=True)
    seeds = names.replace_strict(distinct, seeds.cast(pl.Int64), default=None)
    return pl.DataFrame({"name": names, "seed": seeds})


def _read_names(
    sheet: Sheet, column: str, labelled: pl.Series, conventions: ParseOptions
) -> pl.Series:
    raw = sheet.frame[column]
    if column not in sheet.frame.select(PLAIN_COLUMNS):
        raise InputError(
            f"Column {column!r} holds {raw.dtype}, so it cannot name a group. Choose a column of "
            "text or numbers."
        )
    cells = blank_to_null(raw.to_frame(), conventions.missing_words).to_series()
    names = with_real_words(parse_categories(sheet, cells, conventions), raw, conventions.real)
    if (unnamed := labelled & names.is_null()).any():
        raise InputError(
            f"Row {sheet.row_numbers.filter(unnamed)[0]} has no value in {column!r}, so it is in "
            "no group. Fill in the cell. If a word such as NA names a group, keep it with "
            f"{setting('real')}."
        )
    return names
