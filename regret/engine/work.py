"""One learner's share of a run: what it has answered, and what is left."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

import numpy as np

from regret.learners.base import Learner
from regret.learners.fingerprint import fingerprint
from regret.learners.own import AnyLearner, renamed
from regret.questions import LARGEST_PREDICTION, Case
from regret.store import Store
from streams.stream import Floats, Ints

_REVISION = 1
"""Raise this with any change to our own code that changes a stored prediction."""

Piece = tuple[int, Ints]
"""The number of a case, and of some of its questions."""


@cache
def numeric_versions() -> tuple[str, ...]:
    return tuple(f"{name} {version(name)}" for name in ("numpy", "scipy", "scikit-learn"))


class Work:
    def __init__(
        self,
        learner: AnyLearner,
        cases: Sequence[Case],
        store: Store,
        *,
        fast: bool = False,
        milliseconds: float | None = None,
    ) -> None:
        """`milliseconds` is the catalog's estimate of a refit; a user's learner has none."""
        self.learner, self.cases, self.milliseconds = learner, cases, milliseconds
        self.identity = fingerprint(renamed(learner, ""))
        self.error = ""
        """The first thing that went wrong."""
        self.crashes = 0
        self._store = store
        self.fast = fast and isinstance(learner, Learner) and learner.fast_path() is not None
        self.distrusted = ""
        """Why its fast path is not used, if that failed a check."""
        if self.fast and (reason := store.document(f"distrusted/{self.key}")):
            self.fast, self.distrusted = False, reason.decode()
        self._load()

    @property
    def key(self) -> str:
        return fingerprint((self.identity, self.fast, _REVISION, numeric_versions()))

    def _load(self) -> None:
        key = self.key
        loaded = [self._store.answers(key, case) for case in self.cases]
        self.answers, self.done = [a for a, _ in loaded], [d for _, d in loaded]

    def borrow(self, others: Sequence[Store]) -> None:
        """Use what other runs' stores hold, too."""
        key = self.key
        for store in others:
            for case, answers, done in zip(self.cases, self.answers, self.done, strict=True):
                theirs, found = store.answers(key, case)
                answers[found], done[found] = theirs[found], True

    @property
    def stored(self) -> int:
        return sum(int(np.count_nonzero(done)) for done in self.done)

    @property
    def missing(self) -> int:
        return sum(map(len, self.done)) - self.stored

    def pending(self) -> list[Piece]:
        return [
            (number, np.flatnonzero(~done | self.learner.in_order))
            for number, done in enumerate(self.done)
            if not done.all()
        ]

    def record(self, pieces: Sequence[Piece], answers: Sequence[Floats]) -> None:
        batches = []
        for (number, which), values in zip(pieces, answers, strict=True):
            values = np.where(abs(values) <= LARGEST_PREDICTION, values, np.nan)
            self.answers[number][which] = values
            self.done[number][which] = True
            batches.append((self.cases[number].shelf, self.cases[number].keys[which], values))
        self._store.add_answers(self.key, [batch for batch in batches if len(batch[1])])

    def distrust(self, reason: str) -> None:
        """Drop all of the fast path's results, and refit plainly from now on."""
        self._store.put_documents({f"distrusted/{self.key}": reason.encode()})
        self._store.drop_answers(self.key)
        self.fast, self.distrusted = False, reason
        self._load()
