"""Recorded sequences: the examples behind a file of predictions, as `import` saves them."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from streams.errors import InputError
from streams.groups import Groups
from streams.leaks import sorted_share
from streams.stream import Ints, Stream
from streams.table import TableSource

SEQUENCES_FILE = "sequences.parquet"
"""Its columns are the `KEYS`, by which it is sorted, the `GROUP`, any features and the `TARGET`."""
KEYS = ("#dataset", "#seed", "#step")
GROUP = "#group"
"""This column has each seed as the file wrote it, which may be a name."""
TARGET = "target"


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedSource(TableSource):
    """A table whose groups are recorded sequences. It may have no features."""

    steps: Ints
    """This is the step number of each row."""

    @cached_property
    def identity(self) -> str:
        return f"{super().identity} {hashlib.sha256(self.steps.tobytes()).hexdigest()}"

    def stream_of(self, seed: int, order: Ints, *, seen: Ints) -> Stream:
        if self.frame.width > 1:
            stream = super().stream_of(seed, order, seen=seen)
        else:
            X, y = np.empty((len(order), 0)), self.frame[TARGET][order].to_numpy(writable=True)
            known = np.zeros_like(order)
            stream = Stream(self.name, seed, X, y, (), known, title=self.name, rows=order)
        return replace(stream, steps=self.steps[order])


def load_recorded(folder: Path, name: str) -> RecordedSource:
    """Load one dataset from the sequences that an import saved in a folder."""
    dataset, seed, step = KEYS
    rows = _read(folder).filter(pl.col(dataset) == name)
    if rows.is_empty():
        raise InputError(
            f"{folder / SEQUENCES_FILE} has no dataset {name!r}. Import the predictions again, "
            "into a new folder."
        )
    groups = Groups.of(["seed"], rows.select(seed=seed, name=GROUP))
    notes = [f"{name}: the file has {rows.height:,} targets, in {len(groups.rows):,} of its seeds."]
    if rows.select((pl.col(step) != pl.int_range(pl.len()).over(seed)).any()).item():
        notes.append(
            "  Not every seed has every step from 0. The baselines see only the file's targets, "
            "so they may have fewer examples than its learners had."
        )
    return RecordedSource(
        name,
        rows.drop(*KEYS, GROUP),
        tuple(notes),
        groups=groups,
        steps=rows[step].to_numpy(),
        sorted_share=0.0 if pl.Datetime in rows.dtypes else sorted_share(rows[TARGET]),
    )


def recorded_features(folder: Path) -> list[str]:
    """Return the names of the features that an import saved in a folder."""
    return _read(folder).drop(*KEYS, GROUP, TARGET).columns


def _read(folder: Path) -> pl.DataFrame:
    path = folder / SEQUENCES_FILE
    try:
        rows = pl.read_parquet(path.read_bytes())
        return rows.select(*KEYS, GROUP, pl.exclude(*KEYS, GROUP, TARGET), TARGET)
    except (OSError, pl.exceptions.PolarsError):
        raise InputError(
            f"Cannot read {path}, where `regret import` saves the sequences of its study. Restore "
            "that file, or import the predictions again into a new folder."
        ) from None
