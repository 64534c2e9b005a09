"""The folder's latest run, saved so that a report needs neither the user's data nor their code."""

import io
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from analysis.facts import DatasetInfo, LearnerInfo, Message
from analysis.run_data import RunData
from analysis.stats.steps import to_parquet
from regret.store import Store
from streams.errors import InputError
from streams.stream import Stream

FACTS_DOCUMENT = "record/run"
_FRAMES = ("questions", "predictions", "replies", "probes")
_ARRAYS = ("X", "y", "known", "truth", "steps")


@dataclass(frozen=True)
class StreamFacts:
    """What is saved of a stream besides its arrays."""

    dataset: str
    seed: int
    columns: tuple[str, ...]
    noise: float


@dataclass(frozen=True, kw_only=True)
class SavedFacts:
    """The part of a saved run that is stored as JSON."""

    study: str
    study_file: str
    datasets: dict[str, DatasetInfo]
    learners: dict[str, LearnerInfo]
    notes: list[Message]
    problems: list[Message]
    streams: list[StreamFacts]
    comparator_fits: dict[str, str]

    def to_json(self) -> bytes:
        """Return the contents of the store's `FACTS_DOCUMENT`."""
        return json.dumps(self, default=vars).encode()  # `asdict` would first copy every value.


@dataclass(frozen=True, kw_only=True)
class SavedRun:
    """A run's data, with what else a report needs in order to fit new comparators."""

    data: RunData
    """It has no imported learners, which are stored apart, and no comparators."""
    study_file: str
    """The text of the run's study.toml."""
    streams: list[Stream] = field(default_factory=list)
    """The examples. Only an online study saves them."""
    comparator_fits: dict[str, str] = field(default_factory=dict)
    """For each comparator candidate, the key of its fits in the store.

    With it they can be found without the user's code, and under other versions of the libraries.
    """

    def save(self, store: Store, *, questions: bool = True, answers: bool = True) -> None:
        """Replace the store's saved run. Unchanged `questions` or `answers` can be skipped."""
        data = self.data
        facts = SavedFacts(
            study=data.study,
            study_file=self.study_file,
            datasets=data.datasets,
            learners=data.learners,
            notes=data.notes,
            problems=data.problems,
            streams=[StreamFacts(s.dataset, s.seed, s.columns, s.noise) for s in self.streams],
            comparator_fits=self.comparator_fits,
        )
        documents = {FACTS_DOCUMENT: facts.to_json(), "record/probes": to_parquet(data.probes)}
        if answers:
            documents["record/predictions"] = to_parquet(data.predictions)
            documents["record/replies"] = to_parquet(data.replies)
        if questions:
            documents["record/questions"] = to_parquet(data.questions)
            documents["record/streams"] = _to_npz(self.streams)
        store.documents.put(documents)

    @classmethod
    def load(cls, store: Store) -> Self:
        """Read the store's saved run, or raise `InputError` if it has none."""

        def document(name: str) -> bytes:
            if (content := store.documents.get(name)) is None:
                raise InputError(
                    f"The run in {store.folder} has saved no results yet. If it is still running, "
                    "wait. Otherwise, run its command again to resume it."
                )
            return content

        facts = TypeAdapter(SavedFacts).validate_python(json.loads(document(FACTS_DOCUMENT)))
        frames: dict[str, Any] = {
            name: pl.read_parquet(document(f"record/{name}")) for name in _FRAMES
        }
        arrays = np.load(io.BytesIO(document("record/streams")))
        streams = [
            Stream(**asdict(stream), **{name: arrays.get(f"{name}{i}") for name in _ARRAYS})
            for i, stream in enumerate(facts.streams)
        ]
        data = RunData(
            study=facts.study,
            datasets=facts.datasets,
            learners=facts.learners,
            notes=facts.notes,
            problems=facts.problems,
            **frames,
        )
        return cls(
            data=data,
            study_file=facts.study_file,
            streams=streams,
            comparator_fits=facts.comparator_fits,
        )


def _to_npz(streams: list[Stream]) -> bytes:
    arrays: dict[str, Any] = {
        f"{name}{i}": values
        for i, stream in enumerate(streams)
        for name in _ARRAYS
        if (values := getattr(stream, name)) is not None
    }
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()
