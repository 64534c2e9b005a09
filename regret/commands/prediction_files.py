"""Read a file of predictions made elsewhere: a table, an export, or the paper's JSON."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from analysis.report.prose import listed
from regret.questions import MAX_PREDICTION
from streams import files
from streams.columns import ParseOptions, blank_to_null, parse_columns, parse_plain_numbers
from streams.errors import InputError, ReadError, setting
from streams.preparing import check_no_total_row
from streams.sheet import Sheet

# Our name for each column, and the paper's.
_SPELLINGS = {
    "learner": "model",
    "dataset": "dataset",
    "seed": "seed",
    "prediction": "pred",
    "target": "gold",
    "step": "dataset_size",
    **{name: name for name in ("query", "std", "samples", "check", "scale", "shift")},
}
_OPTIONAL = ("dataset", "seed", "step", "query", "std", "samples", "check", "scale", "shift")
_SUBSTITUTES = {"target": "check", "prediction": "samples"}
_TEXT = ("learner", "dataset", "check", "group")
_MAY_BE_FEATURES = ("dataset", "seed", "step")
FEATURE_PREFIX = "feature "
"""The columns of features have this before their names, which could otherwise be our own."""


def read_predictions(path: Path, features: Sequence[str] = ()) -> pl.DataFrame:
    """Return a file's rows with our column names and types, and their `file_row` numbers.

    If the seeds are names, they are in the column `group`, and there is no `seed`.
    """
    try:
        return _read_rows(path, features)
    except ReadError as error:  # Its remedy is an option of a study's own table.
        raise InputError(
            f"{error.problem} Nothing was imported. Correct {path} and try again."
        ) from None


def _read_rows(path: Path, features: Sequence[str]) -> pl.DataFrame:
    is_json = path.suffix.lower() == ".json"
    sheet = _read_papers_json(path, features) if is_json else _read_table(path)
    folded = {column.casefold(): column for column in sheet.frame.columns}
    found = {
        ours: column
        for ours, papers in _SPELLINGS.items()
        if (column := folded.get(ours) or folded.get(papers))
    }
    required = [n for n in _SPELLINGS if n not in _OPTIONAL and _SUBSTITUTES.get(n) not in found]
    if missing := [repr(name) for name in required if name not in found]:
        present = listed(map(repr, sheet.frame.columns)) if sheet.frame.width else "none of them"
        raise InputError(
            f"Of the required columns, {path} lacks {listed(missing)}. It has {present}. Rename "
            "the columns in the file. A stream's number or name goes in 'seed', and the number "
            "of examples seen in 'step'."
        )
    for column in map(sheet.find, features):
        if column in map(found.get, _SPELLINGS.keys() - _MAY_BE_FEATURES):
            raise InputError(
                f"{column!r} is a part of the question or the answer, so it cannot be in "
                f"{setting('features')}."
            )
        found[FEATURE_PREFIX + column] = column
    answers = [found[name] for name in ("prediction", "samples") if name in found]
    is_exported = "check" in found and path.suffix.lower() in (".jsonl", ".ndjson")
    if is_exported and any(sheet.without_empty_rows().frame[name].has_nulls() for name in answers):
        sheet = sheet.filter(_has_been_answered(path, set(answers)))
    cells = blank_to_null(
        pl.DataFrame({ours: sheet.frame[column] for ours, column in found.items()})
    )
    if "seed" in found and _has_names(cells["seed"]):
        cells = cells.rename({"seed": "group"})
    sheet = replace(sheet, frame=cells).without_empty_rows()
    samples = sheet.frame.get_column("samples", default=None)
    sheet = replace(sheet, frame=sheet.frame.drop("samples", strict=False))
    numeric = [name for name in sheet.frame.columns if name in _SPELLINGS and name not in _TEXT]
    check_no_total_row(sheet)
    rows, _ = parse_columns(sheet, ParseOptions(categorical=_TEXT), numeric, limit=float("inf"))
    rows = rows.with_columns(file_row=sheet.row_numbers)
    if samples is not None:
        rows = _with_samples(rows, samples, path)
    counts = [column for column in ("seed", "step", "query") if column in rows.columns]
    needs = {
        f"a {name}": pl.col(name).is_not_null() for name in ("learner", "dataset") if name in found
    }
    if "group" in rows.columns:
        needs["a seed"] = pl.col("group").is_not_null()
    needs |= {
        f"a whole number for `{name}`": (pl.col(name) % 1 == 0) & (pl.col(name).abs() < 2**53)
        for name in counts
    }
    for needed, is_there in needs.items():
        if len(faulty := rows.filter(~is_there.fill_null(False))["file_row"]):
            raise InputError(f"Row {faulty[0]} of {path} needs {needed}.")
    return rows.with_columns(pl.col(counts).cast(pl.Int64))


def _has_names(seeds: pl.Series) -> bool:
    """Return whether any of a column's cells is text that is not a number."""
    is_text = seeds.dtype in (pl.String, pl.Categorical, pl.Enum)
    return is_text and parse_plain_numbers(seeds.cast(pl.String).drop_nulls()).has_nulls()


def _read_table(path: Path) -> Sheet:
    """Read a table, whose header is the row that names the learners' column, in either spelling.

    If no row does, the header is found by the layout, so that an error can list its names.
    """
    try:
        return files.read(path, "learner")
    except InputError as error:
        for column in (_SPELLINGS["learner"], "1"):
            with suppress(InputError):
                return files.read(path, column)
        raise error from None


def _with_samples(rows: pl.DataFrame, samples: pl.Series, path: Path) -> pl.DataFrame:
    """Add the valid samples to the rows. Their median stands in for a missing prediction."""
    kind = samples.dtype
    if not isinstance(kind, pl.List) or not (kind.inner.is_numeric() or kind.inner == pl.Null):
        raise InputError(f"In {path}, `samples` must be lists of numbers.")
    lists = samples.cast(pl.List(pl.Float64))
    valid = lists.list.eval(pl.element().filter(pl.element().abs() <= MAX_PREDICTION))
    point = pl.coalesce(pl.col("^prediction$"), pl.col("samples").list.median())
    return rows.with_columns(samples=valid).with_columns(prediction=point)


def _has_been_answered(path: Path, keys: set[str]) -> pl.Series:
    """Return which lines of an export have an answer. A null is an answer, but an invalid one."""
    lines = files.read_text(path).split("\n")
    return pl.Series([bool(line.strip() and keys & json.loads(line).keys()) for line in lines])


def _read_papers_json(path: Path, features: Sequence[str]) -> Sheet:
    """Read JSON as pandas writes it: for each column, an object from row number to value."""
    try:
        columns = json.loads(files.read_text(path))
        names = (*_SPELLINGS, *_SPELLINGS.values(), *features)
        wanted = {name: values for name, values in columns.items() if name in names}
        index: dict[str, object] = next(iter(wanted.values()), {})
        data = {name: [values.get(row) for row in index] for name, values in wanted.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not JSON in the form of the paper's release: {error}"
        ) from None
    return Sheet.of(pl.DataFrame(data, strict=False))
