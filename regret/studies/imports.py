"""Predictions made elsewhere, checked against a run's targets and kept in its store."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import polars as pl

from analysis.steps import QUESTION, to_parquet
from regret.learners.catalog import CATALOG
from regret.questions import LARGEST_PREDICTION
from regret.record import PREDICTIONS, Record
from regret.store import Store
from streams import files
from streams.columns import Conventions, blank_to_null, interpret
from streams.errors import InputError, unknown

_DOCUMENT = "imports"
# Our name for each column, and the paper's.
_SPELLINGS = {
    "learner": "model",
    "dataset": "dataset",
    "seed": "seed",
    "prediction": "pred",
    "target": "gold",
    "step": "dataset_size",
    "query": "query",
}
_TEXT = ("learner", "dataset")
_SCHEMA = PREDICTIONS | {"identity": pl.String}


def add_import(path: Path, models: list[str] | None, store: Store) -> list[str]:
    """Store a file's predictions for the run's questions, or none of them. Returns notes."""
    record, rows, notes = Record.load(store), _read(path), []
    present = rows["learner"].unique(maintain_order=True).to_list()
    for name in (name for name in models or () if name not in present):
        raise unknown("model", name, present)
    if models is None:
        ours = {entry.title for entry in CATALOG.values()}
        models = [name for name in present if name not in ours]
        if copies := len(present) - len(models):
            notes.append(f"Left out {copies} of the paper's own baselines; --models can name them.")
    for name in (name for name in models if name in record.learners):
        raise InputError(f"The run has a learner {name!r} of its own: rename the one in {path}.")
    rows = rows.filter(pl.col("learner").is_in(models))
    if "step" not in rows.columns:
        if record.command != "compare":
            raise InputError(
                f"{path} needs a column `step` (examples seen) for a {record.command} run."
            )
        rows = rows.join(
            record.questions.select("dataset", "step").unique(),
            on="dataset",
            how="left",
            maintain_order="left",
        )
    matched = rows.join(record.questions, on=QUESTION, suffix="_here", maintain_order="left")
    if matched.is_empty():
        raise InputError(f"No row of {path} is for a dataset, seed and step that the run has.")
    # Files are written to about ten digits.
    gap = (pl.col("target") - pl.col("target_here")).abs()
    wrong = matched.filter((gap > 1e-9 * (1 + pl.col("target_here").abs())).fill_null(True))
    for row in wrong.head(1).iter_rows(named=True):
        raise InputError(
            f"Row {row['file_row']} of {path} ({row['learner']}, {row['dataset']}, seed "
            f"{row['seed']}, step {row['step']}) has the target {row['target']}, but the run's is "
            f"{row['target_here']}. Nothing was imported. "
            "Were the --decimals and the study the same?"
        )
    for row in (
        matched.filter(~pl.struct(*QUESTION, "learner").is_first_distinct())
        .head(1)
        .iter_rows(named=True)
    ):
        raise InputError(f"Row {row['file_row']} of {path} repeats a step of {row['learner']}.")
    added = matched.with_columns(
        pl.when(pl.col("prediction").abs() <= LARGEST_PREDICTION)
        .then("prediction")
        .otherwise(float("nan")),
        identity=pl.col("dataset").replace(record.datasets),
    ).select(*_SCHEMA)
    kept = pl.concat([added, _stored(store)])
    kept = kept.unique([*QUESTION, "learner", "identity"], keep="first", maintain_order=True)
    store.put_documents({_DOCUMENT: to_parquet(kept)})
    names = ", ".join(added["learner"].unique(maintain_order=True))
    notes.append(f"Imported {added.height:,} predictions of {names}.")
    if outside := rows.height - added.height:
        notes.append(f"Left out {outside:,} rows for datasets, seeds or steps that the run lacks.")
    return notes


def imported_names(store: Store) -> list[str]:
    return _stored(store)["learner"].unique().to_list()


def with_imports(record: Record, store: Store) -> Record:
    """The record, with whatever has been imported for its streams."""
    rows = _stored(store).filter(
        pl.col("identity") == pl.col("dataset").replace(record.datasets),
        ~pl.col("learner").is_in(list(record.learners)),
    )
    rows = rows.join(record.questions, on=QUESTION, how="semi", maintain_order="left").drop(
        "identity"
    )
    identities = {
        str(name): hashlib.sha256(own.sort(QUESTION).write_csv().encode()).hexdigest()
        for (name,), own in rows.partition_by("learner", as_dict=True).items()
    }
    return replace(
        record,
        learners=dict.fromkeys(identities, "imported") | record.learners,
        identities=identities | record.identities,
        predictions=pl.concat([record.predictions, rows], how="diagonal"),
    )


def _stored(store: Store) -> pl.DataFrame:
    data = store.document(_DOCUMENT)
    return pl.read_parquet(data) if data else pl.DataFrame(schema=_SCHEMA)


def _read(path: Path) -> pl.DataFrame:
    sheet = _by_columns(path) if path.suffix.lower() == ".json" else files.read(path, "seed")
    folded = {column.casefold(): column for column in sheet.frame.columns}
    found = {
        ours: column
        for ours, papers in _SPELLINGS.items()
        if (column := folded.get(ours) or folded.get(papers))
    }
    for ours, papers in _SPELLINGS.items():
        if ours not in found and ours not in ("step", "query"):
            raise InputError(
                f"{path} needs a column {' or '.join(map(repr, {ours: 0, papers: 0}))}."
            )
    cells = blank_to_null(
        pl.DataFrame({ours: sheet.frame[column] for ours, column in found.items()})
    )
    sheet = replace(sheet, frame=cells).without_empty_rows()
    numeric = [column for column in found if column not in _TEXT]
    rows = interpret(sheet, Conventions(categorical=_TEXT), numeric, limit=float("inf"))
    rows = rows.with_columns(file_row=sheet.row_numbers)
    if "query" not in found:
        rows = rows.with_columns(query=0.0)
    counts = [column for column in ("seed", "step", "query") if column in rows.columns]
    whole = pl.all_horizontal(
        pl.col(counts) % 1 == 0, pl.col(counts).abs() < 2**53, pl.col(_TEXT).is_not_null()
    )
    for number in rows.filter(~whole.fill_null(False))["file_row"].head(1):
        raise InputError(
            f"Row {number} of {path} needs a learner, a dataset, "
            f"and whole numbers for {', '.join(counts)}."
        )
    return rows.with_columns(pl.col(counts).cast(pl.Int64))


def _by_columns(path: Path) -> files.Sheet:
    """The paper's JSON, as pandas writes it: for each column, an object from row to value."""
    try:
        columns = json.loads(files.read_text(path))
        wanted = {
            name: v for name, v in columns.items() if name in (*_SPELLINGS, *_SPELLINGS.values())
        }
        index: dict[str, object] = next(iter(wanted.values()), {})
        data = {name: [values.get(row) for row in index] for name, values in wanted.items()}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{path} is not JSON in the form of the paper's release: {error}"
        ) from None
    return files.Sheet.of(pl.DataFrame(data, strict=False))
