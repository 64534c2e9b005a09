"""A learner's answers, cached in the store question by question, and the keys for that cache.

Refit jobs and async function jobs both keep their answers this way.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np
import polars as pl

from analysis.stats.distributions import as_lists
from analysis.stats.steps import QUESTION
from regret.engine.cases import Cases
from regret.learners.answers import Detail
from regret.learners.fingerprint import fingerprint, numeric_versions
from regret.questions import MAX_PREDICTION, Case
from regret.store import Store
from regret.store.manifest import JobProgress
from regret.store.predictions import Answers, Block, Form
from streams.stream import Floats, Ints, Stream

_REVISION = 1
"""Increase this whenever a change to Regret's code changes a stored prediction."""
_DETAILS: tuple[Detail, ...] = get_args(Detail)
_LISTS: tuple[Detail, ...] = ("samples", "levels", "quantiles")


class Batch(NamedTuple):
    """Some of the questions of one case."""

    case: int
    """The index of the case among the job's cases."""
    questions: Ints
    """The indices of the questions within that case."""


@dataclass(frozen=True)
class AnsweredBatch:
    """A batch of questions with a learner's answers to them."""

    batch: Batch
    points: Floats
    """The point predictions, with one row per question and one column per query."""
    details: Mapping[int, Mapping[Detail, Floats]] = field(default_factory=dict)
    """Each answer's `Answer.details`, by the index of its question within the case."""


def store_key(identity: str, *, fast: bool = False) -> str:
    """Return the key under which the store keeps the answers of the learner with this identity.

    The key differs for fast paths and plain refits, and for each version of the numeric libraries.
    """
    return fingerprint((identity, fast, _REVISION, numeric_versions()))


class StoredAnswers:
    """One learner's answers to some cases, held in memory and written through to the store."""

    def __init__(
        self, key: str, cases: Cases, store: Store, variant: Callable[[Stream], str] | None = None
    ) -> None:
        """Load the answers stored under `key`. `variant` is the learner's `variant` method."""
        self.key, self.cases, self._store = key, cases, store
        self._stream_keys = [
            _stream_key(case, variant(case.stream) if variant else "") for case in cases
        ]
        loaded = self._load("point")
        self.values = [answers.values for answers in loaded]
        """Each case's point predictions, indexed by question and query."""
        self.done = [answers.found for answers in loaded]
        """Each case has a mask that is true for its answered questions."""
        self._total = sum(map(len, self.done))
        self.missing = self._total - sum(int(np.count_nonzero(done)) for done in self.done)
        """The number of questions that have no answer yet."""
        self._details: dict[Detail, list[Floats]] = {}
        """Each case's details, indexed by question, query and value, and padded with NaN."""
        for detail in set(_DETAILS).intersection(store.predictions.forms(key)):
            self._details[detail] = [answers.values for answers in self._load(detail)]
        self.error = ""
        """The first error message in this run, or an empty string."""

    def _load(self, form: Form) -> list[Answers]:
        """Read one form of each case's answers from the store."""
        predictions = self._store.predictions
        return predictions.get(self.key, self.cases, form, stream_keys=self._stream_keys)

    @property
    def unfitted_counts(self) -> list[int]:
        """The number of answers in each case that are the targets' mean in place of a fit."""
        means = self._details.get("unfitted", [])
        return [int(np.count_nonzero(~np.isnan(each[:, 0, 0]))) for each in means]

    def pending(self) -> list[Batch]:
        """Return the unanswered questions, as one batch for each case that has any."""
        return [
            Batch(case, np.flatnonzero(~done))
            for case, done in enumerate(self.done)
            if not done.all()
        ]

    def add(self, answers: Sequence[AnsweredBatch]) -> None:
        """Save new answers in memory and in the store. Oversized predictions become NaN.

        A learner that takes its steps in order answers earlier ones again. Those keep their stored
        answers, which may differ by rounding.
        """
        blocks = []
        for answered in answers:
            case, questions = answered.batch
            is_new = ~self.done[case][questions]
            questions, points = questions[is_new], answered.points[is_new]
            points = np.where(abs(points) <= MAX_PREDICTION, points, np.nan)
            self.values[case][questions] = points
            blocks.append(Block(self._stream_keys[case], self.cases[case].keys[questions], points))
            for detail in _DETAILS:
                by_question = {
                    question: details[detail]
                    for question, details in answered.details.items()
                    if detail in details and not self.done[case][question]
                }
                if by_question:
                    blocks.append(self._add_details(detail, case, by_question))
            self.done[case][questions] = True
            self.missing -= len(questions)
        self._store.predictions.add(self.key, blocks)

    def _add_details(self, detail: Detail, case: int, by_question: Mapping[int, Floats]) -> Block:
        """Save one kind of detail of a case's answers in memory, and return its block to store."""
        if detail not in self._details:
            self._details[detail] = [
                each.questions.empty_answers()[..., None] for each in self.cases
            ]
        array = self._details[detail][case]
        width = max(values.shape[1] for values in by_question.values())
        if width > array.shape[2]:
            padding = [(0, 0), (0, 0), (0, width - array.shape[2])]
            array = np.pad(array, padding, constant_values=np.nan)
            self._details[detail][case] = array
        for question, values in by_question.items():
            array[question, :, : values.shape[1]] = values
        questions = list(by_question)
        keys = self.cases[case].keys[questions]
        return Block(self._stream_keys[case], keys, array[questions, :, :width], detail)

    def progress(self, learner: str) -> JobProgress:
        """Return the numbers of answered and pending questions, with the error if any remain."""
        left = self.missing
        return JobProgress(
            learner, done=self._total - left, left=left, why=self.error if left else ""
        )

    def predictions(self, learner: str) -> pl.DataFrame:
        """Return a data frame with one row for each answered query, labelled with `learner`.

        It has those `DISTRIBUTION` columns that the learner's predictions need.
        """
        counts = (case.questions.count for case in self.cases)
        done = np.concatenate([d.repeat(count) for d, count in zip(self.done, counts, strict=True)])
        values = pl.Series(np.concatenate([values.ravel() for values in self.values]))
        rows = self.cases.frame.select(*QUESTION, learner=pl.lit(learner), prediction=values)
        if normals := self._details.get("normal"):
            stds = np.concatenate([each[..., -1].ravel() for each in normals])
            rows = rows.with_columns(std=pl.Series(stds).fill_nan(None))
        for detail in _LISTS:
            if arrays := self._details.get(detail):
                lists = pl.concat(as_lists(each.reshape(-1, each.shape[2])) for each in arrays)
                rows = rows.with_columns(lists.alias(detail))
        return rows if done.all() else rows.filter(done)


def _stream_key(case: Case, variant: str) -> bytes:
    """Return the key under which the store groups a case's answers, given the learner's variant."""
    if not variant:
        return case.stream_key
    return hashlib.sha256(case.stream_key + variant.encode()).digest()[:16]
