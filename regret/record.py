"""The latest command's predictions, kept so that a report needs neither its data nor its code."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np
import polars as pl

from analysis.steps import to_parquet
from regret.learners.heuristics import running_mean
from regret.questions import Case
from regret.store import Store
from streams.errors import InputError
from streams.stream import Stream

Schema = dict[str, Any]
_QUESTION: Schema = {"dataset": pl.String, "seed": pl.Int64, "step": pl.Int64, "query": pl.Int64}
PREDICTIONS: Schema = _QUESTION | {"learner": pl.String, "prediction": pl.Float64}
REPLIES: Schema = {
    **_QUESTION,
    "learner": pl.String,
    "sample": pl.Int64,
    "reply": pl.String,
    "number": pl.Float64,
    "finish_reason": pl.String,
    "model": pl.String,
    "sent": pl.String,
    **dict.fromkeys(["input_tokens", "cached_tokens", "output_tokens"], pl.Int64),
    "cost": pl.Float64,
}
_FRAMES = ("questions", "predictions", "replies")
_ARRAYS = ("X", "y", "known", "truth")


@dataclass
class Record:
    command: str
    study: str
    """The text of its study.toml."""
    datasets: dict[str, str]
    """Each dataset's identity: streams may be pooled only if it is equal."""
    comparators: dict[str, str]
    """Each dataset's default comparator."""
    learners: dict[str, str]
    """Each learner's kind."""
    identities: dict[str, str]
    """For each learner, a hash of its code and parameters."""
    questions: pl.DataFrame
    predictions: pl.DataFrame
    """NaN where invalid."""
    replies: pl.DataFrame
    streams: list[Stream]
    """For fitting other comparators, so only of an online study."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    own_comparators: dict[str, str] = field(default_factory=dict)
    """For a comparator that is the user's own learner, the key of its fits in the store."""

    def save(self, store: Store) -> None:
        facts = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _FRAMES}
        facts["streams"] = [[s.dataset, s.seed, s.columns] for s in self.streams]
        arrays: dict[str, Any] = {
            f"{name}{i}": values
            for i, stream in enumerate(self.streams)
            for name in _ARRAYS
            if (values := getattr(stream, name)) is not None
        }
        np.savez(buffer := io.BytesIO(), **arrays)
        store.put_documents(
            {"record/facts": json.dumps(facts).encode(), "record/streams": buffer.getvalue()}
            | {f"record/{name}": to_parquet(getattr(self, name)) for name in _FRAMES}
        )

    @classmethod
    def load(cls, store: Store) -> Self:
        def document(name: str) -> bytes:
            if (data := store.document(f"record/{name}")) is None:
                raise InputError(
                    f"The run in {store.path.parent} was killed before it wrote its results. "
                    "Give its command again: it will resume."
                )
            return data

        facts, arrays = json.loads(document("facts")), np.load(io.BytesIO(document("streams")))
        facts["streams"] = [
            Stream(
                dataset, seed, columns=tuple(columns), **{n: arrays.get(f"{n}{i}") for n in _ARRAYS}
            )
            for i, (dataset, seed, columns) in enumerate(facts["streams"])
        ]
        return cls(**facts | {name: pl.read_parquet(document(name)) for name in _FRAMES})


def question_frame(cases: Sequence[Case]) -> pl.DataFrame:
    """A row for each answer, in order, with its `target`, table `row` and running `average`."""
    parts = []
    for case in cases:
        stream, questions = case.stream, case.questions
        question, query = np.indices((len(questions), questions.count))
        rows = np.full(len(stream.y), -1) if stream.rows is None else stream.rows
        columns = [np.full(query.shape, stream.seed), questions.step[question], query]
        columns += [stream.y[questions.asked], rows[questions.asked]]
        parts.append([c.ravel() for c in (*columns, running_mean(stream.y, questions))])
    names = ["seed", "step", "query", "target", "row", "average"]
    datasets = pl.Series([case.stream.dataset for case in cases])
    return pl.DataFrame(
        {"dataset": datasets.gather(np.arange(len(parts)).repeat([len(p[0]) for p in parts]))}
        | dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    ).with_columns(pl.col("row").replace(-1, None))
