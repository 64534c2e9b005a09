"""Answers that are kept in the store question by question, as refits' and functions' are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from analysis.steps import QUESTION
from regret.jobs.cases import Cases
from regret.learners.fingerprint import fingerprint, numeric_versions
from regret.learners.own import AnyLearner, renamed
from regret.questions import LARGEST_PREDICTION
from regret.store import Store
from regret.store.manifest import Tally
from regret.store.predictions import Block
from streams.stream import Floats, Ints

_REVISION = 1
"""Raise this with any change to our own code that changes a stored prediction."""


class Piece(NamedTuple):
    """Some of one case's questions, all by their numbers."""

    case: int
    questions: Ints


def identity_of(learner: AnyLearner) -> str:
    """A hash of a learner's code and parameters, whatever it is called."""
    return fingerprint(renamed(learner, ""))


def store_key(identity: str, *, fast: bool = False) -> str:
    return fingerprint((identity, fast, _REVISION, numeric_versions()))


class StoredAnswers:
    """One learner's answers to some cases: those in the store, and those added since."""

    def __init__(self, key: str, cases: Cases, store: Store) -> None:
        self.key, self.cases, self._store = key, cases, store
        loaded = [store.predictions.get(key, case) for case in cases]
        self.values = [answers.values for answers in loaded]
        self.done = [answers.found for answers in loaded]
        self.error = ""
        """The first thing that went wrong."""

    @property
    def missing(self) -> int:
        return sum(len(done) - int(np.count_nonzero(done)) for done in self.done)

    def pending(self) -> list[Piece]:
        return [
            Piece(number, np.flatnonzero(~done))
            for number, done in enumerate(self.done)
            if not done.all()
        ]

    def add(self, pieces: Sequence[Piece], answers: Sequence[Floats]) -> None:
        blocks = []
        for (number, which), values in zip(pieces, answers, strict=True):
            case, valid = self.cases[number], abs(values) <= LARGEST_PREDICTION
            self.values[number][which] = values = np.where(valid, values, np.nan)
            self.done[number][which] = True
            blocks.append(Block(case.stream_key, case.keys[which], values))
        self._store.predictions.add(self.key, blocks)

    def tally(self, learner: str) -> Tally:
        left = self.missing
        done = sum(map(len, self.done)) - left
        return Tally(learner, done=done, left=left, why=self.error if left else "")

    def predictions(self, learner: str) -> pl.DataFrame:
        counts = (case.questions.count for case in self.cases)
        done = np.concatenate([d.repeat(count) for d, count in zip(self.done, counts, strict=True)])
        values = pl.Series(np.concatenate([values.ravel() for values in self.values]))
        rows = self.cases.frame.select(*QUESTION, learner=pl.lit(learner), prediction=values)
        return rows.filter(done)
