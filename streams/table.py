"""A user's table as a source of streams. No row's encoding depends on a later row."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.columns import Conventions, blank_to_null, holds_dates, interpret
from streams.errors import InputError, setting
from streams.files import UNNAMED, Sheet
from streams.stream import Floats, Ints, Stream, numbered

MAX_CATEGORIES = 100
DIABETES_TARGET = "progression"
_MICROSECONDS_A_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class Tabular:
    """Interpreted columns, with the target last."""

    name: str
    frame: pl.DataFrame
    notes: tuple[str, ...]
    """What was read, skipped and filled, and how each column was taken."""
    shuffle: bool = False
    anonymous: bool = False

    @property
    def size(self) -> int:
        return self.frame.height

    @cached_property
    def identity(self) -> str:
        content = hashlib.sha256(self.frame.write_csv().encode()).hexdigest()
        return repr((content, self.shuffle))

    def online(self, seed: int, rows: int) -> Stream:
        order = self._permutation(seed) if self.shuffle else np.arange(self.size)
        return self._stream(seed, order[:rows])

    def with_queries(self, seed: int, rows: int, queries: int) -> Stream:
        order = self._permutation(seed)
        return self._stream(seed, np.concatenate([order[:rows], order[::-1][:queries]]))

    def split(self, seed: int, rows: int) -> Stream:
        return self.with_queries(seed, rows, 1)

    def _permutation(self, seed: int) -> Ints:
        return np.random.RandomState(seed).permutation(self.size)

    def _stream(self, seed: int, order: Ints) -> Stream:
        *features, target = self.frame[order].get_columns()
        shown: list[NDArray[Any]] = []
        # Each column of X, after the row that brings it into being.
        encoded: list[tuple[int, str, NDArray[Any]]] = []
        for values in features:
            if values.dtype == pl.Float64:
                shown.append(_fill_with_mean(values))
                encoded.append((-1, values.name, shown[-1]))
            elif values.dtype == pl.String:
                values = values.fill_null("missing")
                shown.append(values.to_numpy())
                encoded += [
                    (row, f"{values.name}={values[row]}", (values == values[row]).to_numpy())
                    for row in values.arg_unique().sort().head(MAX_CATEGORIES)
                ]
            else:
                values = values.forward_fill()
                dates = values.dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
                shown.append(dates.fill_null("").to_numpy())
                days = values.dt.epoch("us").fill_null(0) / _MICROSECONDS_A_DAY
                encoded.append((-1, values.name, days.to_numpy()))
        births, columns, data = zip(*sorted(encoded, key=lambda column: column[0]), strict=True)
        labels = numbered(len(features)) if self.anonymous else self.frame.columns[:-1]
        return Stream(
            self.name,
            seed,
            np.ascontiguousarray(np.array(data, dtype=float).T),
            target.to_numpy(writable=True),
            columns,
            known=np.searchsorted(births, np.arange(len(order)), side="right"),
            shown=tuple(zip(labels, shown, strict=True)),
            title=self.name,
            target_name="" if self.anonymous else target.name,
            rows=order,
        )


def _fill_with_mean(values: pl.Series) -> Floats:
    if values.has_nulls():
        earlier = (values.fill_null(0).cum_sum() / values.cum_count()).fill_nan(0)
        values = values.fill_null(earlier.round_sig_figs(6))
    return values.to_numpy()


def prepare(
    name: str,
    sheet: Sheet,
    target: str,
    features: Sequence[str] = (),
    conventions: Conventions | None = None,
    decimals: int | None = None,
    exclude: Sequence[str] = (),
) -> Tabular:
    """Choose and interpret a sheet's columns, and drop the rows that have no target.

    >>> frame = pl.DataFrame({"Size": ["1,5", "n/a", "2,5"], "Price": ["10", "20", ""]})
    >>> prepare("flats", Sheet.of(frame), " price").online(seed=1, rows=2).X.tolist()
    [[1.5], [1.5]]
    """
    conventions = conventions or Conventions()
    target = sheet.find(target)
    chosen = list(dict.fromkeys(map(sheet.find, features)))
    if target in chosen:
        raise InputError(f"{target!r} is the target, so it cannot be one of {setting('features')}.")
    categorical = [sheet.find(column) for column in conventions.categorical]
    unnamed = [] if chosen else [c.name for c in sheet.frame if _is_index(c) and c.name != target]
    chosen = chosen or [c for c in sheet.frame.columns if c != target and c not in unnamed]
    excluded = {*map(sheet.find, exclude)}
    chosen = [c for c in chosen if c not in excluded]
    cells = pl.DataFrame([sheet.frame[c] for c in [*chosen, *unnamed, target]])
    cells = blank_to_null(cells, conventions.missing)
    sheet = replace(sheet, frame=cells).without_empty_rows()
    labelled = sheet.frame[target].is_not_null()
    skipped = sheet.row_numbers.filter(~labelled)
    sheet = sheet.filter(labelled)
    if sheet.frame.height < 2:
        raise InputError(f"{name} needs at least two rows with a value in {target!r}.")
    _refuse_totals(sheet)

    used = [c for c in chosen if sheet.frame[c].count()]
    if not used:
        raise InputError(f"{name} has no column besides {target!r} to predict it from.")
    conventions = replace(conventions, categorical=tuple(c for c in categorical if c in used))
    cells = pl.DataFrame([sheet.frame[c] for c in [*used, target]])
    frame = interpret(replace(sheet, frame=cells), conventions, [target])
    if decimals is not None:
        frame = frame.with_columns(pl.col(pl.Float64).round(decimals))

    notes = [f"{name}: read {frame.height:,} rows, to predict {target!r}."]
    if skipped.len():
        rows = ", ".join(map(str, skipped.head(5)))
        if skipped.len() > 5:
            rows += ", ..."
        notes.append(f"  Skipped {skipped.len():,} with no target: row {rows}.")
    notes += [f"  {c}: {_describe(frame[c])}" for c in used]
    notes += [f"  {c}: empty, left out" for c in chosen if c not in used]
    notes += [f"  {c}: left out" for c in unnamed if sheet.frame[c].count()]
    return Tabular(name, frame, tuple(notes))


def _is_index(cells: pl.Series) -> bool:
    """A column with no name is most often a saved row index, which would leak a sorted target.

    pandas makes up a name for it on reading it back, or on writing Parquet.
    """
    has_no_name = re.fullmatch(
        rf"{UNNAMED}\d+|Unnamed: \d+(\.\d+)?|__index_level_\d+__", cells.name
    )
    return bool(has_no_name) and not holds_dates(cells)


def _refuse_totals(sheet: Sheet) -> None:
    """A spreadsheet's closing total would pass for one enormous example."""
    labels = [cell for cell in sheet.frame.row(-1) if isinstance(cell, str)]
    for label in labels:
        if label.casefold().rstrip(":") in ("total", "totals", "grand total", "sum"):
            found = sheet.frame.select(pl.any_horizontal(pl.col(pl.String) == label)).to_series()
            if found.sum() == 1:
                row = sheet.row_numbers[-1]
                raise InputError(f"Row {row} ({label!r}) looks like a total: delete it.")


def _describe(values: pl.Series) -> str:
    filler = "the value before"
    if values.dtype == pl.Float64:
        kind, filler = "number", "the mean of earlier rows"
    elif values.dtype == pl.String:
        categories = values.drop_nulls().n_unique()
        kind, filler = f"text, {categories:,} values, one-hot", "a value of their own"
        if categories > MAX_CATEGORIES:
            kind += f" for the first {MAX_CATEGORIES}"
        if categories > max(values.len() / 2, 20):
            kind += f" (few repeat: if it is an identifier, {setting('exclude')} it)"
    else:
        kind = "date, as days since 1970"
    if values.has_nulls():
        return f"{kind}; {values.null_count():,} missing, filled with {filler}"
    return kind


def diabetes() -> Sheet:
    """Efron, Hastie, Johnstone and Tibshirani's 442 patients, in their original units."""
    from sklearn.datasets import load_diabetes

    data = load_diabetes(scaled=False)
    frame = pl.DataFrame(data.data, schema=data.feature_names, orient="row")
    return Sheet.of(frame.with_columns(pl.Series(DIABETES_TARGET, data.target)))
