"""One learner's refits: its stored answers, and whether its fast path may be used."""

import json

import numpy as np

from regret.engine.cases import Cases
from regret.engine.jobs.stored import AnsweredBatch, Batch, StoredAnswers, store_key
from regret.learners.base import Learner
from regret.learners.identity import Identity, facts_document, find_facts, identity_of
from regret.learners.lazy import LazyEstimator
from regret.store import Store


class Refits:
    """One learner's answers to some cases, and the settings for computing the missing ones.

    Answers come from the learner's fast path unless that fails its check, and otherwise from plain
    refits. The two kinds are stored under different keys.
    """

    def __init__(
        self,
        learner: Learner,
        cases: Cases,
        store: Store,
        *,
        fast: bool,
        in_catalog: bool,
        milliseconds: float | None,
        step_timeout: float | None,
        has_variants: bool,
        prefers_refits: bool = False,
    ) -> None:
        """Load the learner's stored answers to `cases`.

        `fast` allows the fast path, if the learner has one. With `has_variants`, the store keys
        include `Learner.variant`. Without it, the answers can be found without the learner's code.
        With `prefers_refits`, a stored plain refit is used even if the fast path is allowed.
        """
        self.learner, self.cases, self.step_timeout = learner, cases, step_timeout
        self.in_catalog = in_catalog
        """True for a catalog learner, which is trusted not to crash or hang."""
        self.milliseconds = milliseconds
        """The estimated time of one plain refit, or None if there is no estimate."""
        self._store, self._prefers_refits = store, prefers_refits
        self._variant = learner.variant if has_variants else None
        identity, has_fast_path = _inspect_learner(learner, store)
        self.identity, self.notes = identity.digest, identity.notes
        self.has_crashed = False
        """True if a step failed for any reason other than an exception in the learner's fit."""
        self.may_be_fast = fast and has_fast_path
        """True if the learner has a fast path and the settings allow it."""
        self.fast = self.may_be_fast
        """True while missing answers are to be computed by the fast path."""
        self.fast_path_failure = ""
        """Why the fast path failed its check, or an empty string if it has not."""
        self._fast_key = store_key(self.identity, fast=True)
        self._rejection_document = f"distrusted/{self._fast_key}"
        if self.fast and (reason := store.documents.get(self._rejection_document)):
            self.fast, self.fast_path_failure = False, reason.decode()
        self.answers = self._load_answers()

    def _load_answers(self) -> StoredAnswers:
        """Load the fast path's stored answers if it is in use, and otherwise the plain refits'."""
        key = store_key(self.identity, fast=self.fast)
        answers = StoredAnswers(key, self.cases, self._store, self._variant)
        if self.fast and self._prefers_refits:
            self._adopt_refits(answers)
        return answers

    def _adopt_refits(self, answers: StoredAnswers) -> None:
        """Put the stored plain refits in place of the fast path's answers.

        Earlier releases and `plain` runs store a comparator's fits as refits, and their reports
        were made from those. They are copied, so that one key finds all that this run used.
        """
        refits = StoredAnswers(store_key(self.identity), self.cases, self._store, self._variant)
        copies = []
        for case, (values, done) in enumerate(zip(refits.values, refits.done, strict=True)):
            answers.values[case][done] = values[done]
            if len(new := np.flatnonzero(done & ~answers.done[case])):
                copies.append(AnsweredBatch(Batch(case, new), values[new]))
        answers.add(copies)

    def reject_fast_path(self, reason: str) -> None:
        """Delete the fast path's stored answers, and use plain refits in this and later runs."""
        self._store.documents.put({self._rejection_document: reason.encode()})
        self._store.predictions.delete(self._fast_key)
        self.suspend_fast_path(reason)

    def suspend_fast_path(self, reason: str) -> None:
        """Use plain refits for the rest of this run, but keep the fast path's stored answers."""
        self.fast, self.fast_path_failure = False, reason
        self.answers = self._load_answers()


def plain_store_key(learner: Learner, store: Store) -> str:
    """Return the key under which a learner's plain refits are stored."""
    identity, _ = _inspect_learner(learner, store)
    return store_key(identity.digest)


def _inspect_learner(learner: Learner, store: Store) -> tuple[Identity, bool]:
    """Return a learner's identity, and whether it has a fast path.

    For a `LazyEstimator` both are cached in the store, to avoid importing scikit-learn.
    """
    if not isinstance(learner, LazyEstimator):
        return identity_of(learner), learner.fast_path() is not None
    document = facts_document(learner)
    if not (cached := store.documents.get(document)):
        cached = find_facts([learner])[document]
        store.documents.put({document: cached})
    digest, has_fast_path = json.loads(cached)
    return Identity(digest, []), has_fast_path
