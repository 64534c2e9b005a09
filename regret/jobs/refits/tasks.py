"""What a worker is sent, and what it does with it."""

import math
import pickle
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from regret.learners.base import Learner, as_numbers, describe_failure, fast_answers
from regret.learners.fast import FastPath
from regret.learners.fingerprint import numeric_versions
from regret.questions import Case
from streams.errors import describe
from streams.stream import Floats

TOLERANCE = 1e-6
"""How far a fast prediction may be from a refit's, relative to it or to the targets' spread."""


@dataclass
class Outcome:
    answers: list[Floats] = field(default_factory=list)
    done: list[NDArray[np.bool_]] = field(default_factory=list)
    postponed: list[NDArray[np.bool_]] = field(default_factory=list)
    """Not tried, because time ran out. What is neither done nor postponed has failed."""
    error: str = ""
    fast_path_fault: str = ""
    """How the fast path's answers differed from refits'."""
    fast_path_error: str = ""
    """What it raised in place of answering."""
    seconds: float = 0.0


@dataclass(frozen=True)
class Task:
    learner: bytes
    """Pickled, so that each task has a fresh copy and a failure to load it is the task's own."""
    fast: bool
    cases: list[Case]
    check: bool = False
    """Refit every question, and compare the fast path's answers."""
    seconds: float = math.inf
    """Refits stop after this long, so that a wrong estimate of their cost does no harm."""
    versions: tuple[str, ...] = field(default_factory=numeric_versions)

    def run(self) -> Outcome:
        if self.versions != numeric_versions():
            raise RuntimeError(f"the worker has {numeric_versions()}, not {self.versions}")
        learner, outcome = pickle.loads(self.learner), Outcome()
        with _quiet_and_single_threaded():
            began, path = time.perf_counter(), learner.fast_path() if self.fast else None
            try:
                for case in self.cases:
                    self._answer(learner, path, case, outcome, began + self.seconds)
            except SystemExit:  # Passed on as it is, this would end the whole run.
                raise RuntimeError("the learner called sys.exit") from None
            outcome.seconds = time.perf_counter() - began
        return outcome

    def _answer(
        self, learner: Learner, path: FastPath | None, case: Case, outcome: Outcome, deadline: float
    ) -> None:
        answers = case.questions.blank()
        try:
            if path:
                answers = fast_answers(path, case)
        except Exception as error:  # It may pass, as a lack of memory does. Refits can answer.
            outcome.fast_path_error = describe(error)
        quick, done = answers.copy(), np.ones(len(answers), dtype=bool)
        refit = np.flatnonzero(np.isnan(answers).any(axis=1) | self.check)
        plain = learner.answer(Case(case.stream, case.questions[refit]))
        postponed = ~done
        for place, question in enumerate(refit.tolist()):
            # Each task refits at least once, or it could be postponed for ever.
            if (place or outcome.done) and time.perf_counter() > deadline:
                done[refit[place:]], postponed[refit[place:]] = False, True
                break
            try:
                answer = next(plain)
                if isinstance(answer, Exception):
                    raise answer
                answers[question] = as_numbers(answer, case.questions.count)
            except Exception as error:
                done[question] = False
                outcome.error = outcome.error or describe_failure(error, case, question)
        if self.check and (gap := disagreement(quick, answers, case.stream.y)) > TOLERANCE:
            outcome.fast_path_fault = f"it differed from a refit by {gap:.1g}"
        if self.check and (~done & ~np.isnan(quick).any(axis=1)).any():
            outcome.fast_path_fault = "it answered where a refit fails"
        outcome.answers.append(answers)
        outcome.done.append(done)
        outcome.postponed.append(postponed)


def disagreement(fast: Floats, plain: Floats, targets: Floats) -> float:
    """The largest relative gap between predictions that both have made."""
    scale = np.maximum(np.maximum(abs(plain), targets.std()), np.finfo(float).tiny)
    return float(np.nan_to_num(abs(fast - plain) / scale).max(initial=0))


@contextmanager
def _quiet_and_single_threaded() -> Iterator[None]:
    """One thread keeps the last bits the same everywhere, and cores free for the other workers."""
    pools = _thread_pools("sklearn" in sys.modules)
    with warnings.catch_warnings(action="ignore"), pools.limit(limits=1):
        yield


@cache
def _thread_pools(has_sklearn: bool) -> Any:
    """A controller is slow to make, and sees only the libraries that are loaded by then."""
    return ThreadpoolController()
