"""The check in `verify` that refits a sample of the recorded predictions, without fast paths."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.report.prose import listed
from analysis.report.text import counted
from analysis.run_data import RunData
from regret.commands.verify.findings import Verification
from regret.engine.jobs.refits.state import plain_store_key
from regret.engine.jobs.refits.tasks import TOLERANCE, Task, disagreement
from regret.learners import catalog
from regret.learners.base import Learner, describe_question
from regret.learners.lazy import lazy_learner
from regret.learners.pickling import pickled
from regret.questions import MAX_PREDICTION, Case
from regret.store import Store
from regret.store.saved_run import SavedRun
from regret.studies.online.race import Candidate
from streams.stream import Floats

_PERTURBATIONS = 6
"""This many perturbed inputs are tried, to see whether rounding can explain a mismatch."""


class Refitter:
    """A checker that refits recorded predictions and collects the mismatches."""

    def __init__(self) -> None:
        self.count = 0
        self._differing: dict[str, list[str]] = defaultdict(list)
        self._unstable: set[str] = set()

    def sample(
        self, learner: Learner, cases: Sequence[Case], rows: pl.DataFrame, size: int
    ) -> None:
        """Refit and compare up to `size` of a learner's recorded predictions on one dataset.

        The sample is seeded by a hash of the predictions, so editing any of them changes which are
        checked.
        """
        digest = hashlib.sha256(rows["prediction"].to_numpy().tobytes()).digest()
        order = np.random.default_rng(list(digest)).permutation(rows.height)
        cases_by_stream = defaultdict(list)
        for case in cases:
            cases_by_stream[case.stream.dataset, case.stream.seed].append(case)
        for row in rows[order[:size]].iter_rows(named=True):
            for case in cases_by_stream[row["dataset"], row["seed"]]:
                for question in np.flatnonzero(case.questions.step == row["step"]).tolist():
                    recorded = np.array([row["prediction"]])
                    self.compare(learner, case, question, recorded, first_query=row["query"])

    def compare(
        self, learner: Learner, case: Case, question: int, recorded: Floats, *, first_query: int = 0
    ) -> None:
        """Refit a learner for one question, and note a mismatch with the `recorded` predictions.

        `recorded` has the predictions for consecutive queries, beginning at `first_query`.
        """

        def refitted(case: Case) -> Floats:
            which = np.arange(0 if learner.in_order else question, question + 1)
            outcome = Task(pickled(learner), fast=False, cases=[case.subset(which)]).run()
            answers = outcome.cases[0].answers[-1, first_query : first_query + len(recorded)]
            return np.where(abs(answers) <= MAX_PREDICTION, answers, np.nan)

        self.count += 1
        again, targets = refitted(case), case.stream.y
        gap = disagreement(recorded, again, targets)
        if (np.isnan(recorded) != np.isnan(again)).any():
            gap = np.inf
        if gap <= TOLERANCE:
            return
        # Processors round differently. So if a tiny change of the input shifts the prediction by a
        # similar amount, the mismatch does not show that the record is wrong.
        shifts = (
            disagreement(refitted(_perturb_features(case, n)), again, targets)
            for n in range(_PERTURBATIONS)
        )
        if learner.name not in self._unstable and any(gap <= 10 * shift for shift in shifts):
            self._unstable.add(learner.name)
        worst = np.argmax(abs(recorded - again))
        self._differing[learner.name].append(
            f"at {describe_question(case, question)} it is recorded as "
            f"{recorded[worst]:.8g}, and a refit "
            f"gives {again[worst]:.8g}"
        )

    def findings(self, *, whose: str) -> Verification:
        """Summarize the refits so far. `whose` names their owners in the text, as "the learners".

        Mismatches of a learner that is sensitive to rounding are reported as unchecked, not as
        differences.
        """
        found = Verification()
        if self.count:
            found.checked.append(f"The check made {counted(self.count, 'plain refit')} of {whose}.")
        for name, (first, *others) in self._differing.items():
            more = f" So do {len(others):,} more of the sample." if others else ""
            if name not in self._unstable:
                found.differences.append(f"A prediction of {name} differs: {first}.{more}")
        if self._unstable:
            found.unchecked.append(
                f"Among {whose}, the refits of {listed(sorted(self._unstable))} could not be "
                "compared. They differ from the run, but change as much when the last bit of an "
                "input does, so a different processor would explain it."
            )
        return found


def _perturb_features(case: Case, seed: int) -> Case:
    """Return the case with each feature value moved at random to the next float up or down."""
    X = case.stream.X
    towards = np.random.default_rng(seed).choice([-np.inf, np.inf], X.shape)
    return replace(case, stream=replace(case.stream, X=np.nextafter(X, towards)))


def adopt_stored_comparators(saved: SavedRun, store: Store) -> None:
    """Move a store's comparator fits to the keys that the installed library versions give them.

    They are then reused, whichever versions made them. The folder's files were derived from exactly
    those fits, and a neural network's fit could not be reproduced. `store` must be a temporary
    copy.
    """
    for name, key in saved.comparator_fits.items():
        if name in catalog.CATALOG:
            store.predictions.rename_learner(key, plain_store_key(lazy_learner(name), store))


def check_comparators(data: RunData, candidates: Sequence[Candidate], size: int) -> Verification:
    """Refit up to `size` folds of each learner that was chosen as a comparator, and compare."""
    chosen = set()
    if data.comparators:
        chosen = set(data.comparators.losses["dataset", "comparator"].unique().rows())
    refitter, refits = Refitter(), Counter[str]()
    for candidate in candidates:
        if (candidate.dataset, candidate.name) not in chosen:
            continue
        for fold, predictions in zip(candidate.folds, candidate.predictions, strict=True):
            if refits[candidate.name] < size:
                refits[candidate.name] += 1
                refitter.compare(lazy_learner(candidate.name), fold.case, 0, predictions)
    return refitter.findings(whose="the comparators")
