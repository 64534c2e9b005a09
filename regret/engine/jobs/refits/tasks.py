"""The task that is sent to a worker, the code that runs it there, and its result."""

import math
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from regret.engine.jobs.timeout import StepTimeout, time_limit, timeout_message
from regret.learners.answers import Answer, Detail, as_answer
from regret.learners.base import Learner, describe_question, run_fast_path
from regret.learners.fast import FastPath
from regret.learners.fingerprint import numeric_versions
from regret.learners.lazy import LazyEstimator
from regret.questions import Case
from streams.errors import describe
from streams.stream import Floats

TOLERANCE = 1e-6
"""A fast prediction may differ from a refit's by this much, as `disagreement` measures it."""


@dataclass
class CaseResult:
    """A task's answers to one of its cases.

    A question that is neither done nor postponed has failed.
    """

    answers: Floats
    done: NDArray[np.bool_]
    """True for each question that was answered."""
    postponed: NDArray[np.bool_]
    """True for each question that was not attempted, because the task ended early."""
    details: dict[int, dict[Detail, Floats]] = field(default_factory=dict)
    """Each answer's `Answer.details`, if it has any, by the question's index in the task's case."""


@dataclass
class TaskResult:
    """The answers, errors and running time of one task."""

    cases: list[CaseResult] = field(default_factory=list)
    error: str = ""
    """The message of the first step that failed, or an empty string."""
    was_aborted: bool = False
    """True if a step timed out or called `sys.exit`. The task's later steps are postponed."""
    fast_path_mismatch: str = ""
    """How the fast path differed from refits in a check, or an empty string."""
    fast_path_error: str = ""
    """The exception that the fast path raised, or an empty string."""
    fast_path_slowdown: str = ""
    """Why a checked fast path is slower than usual, or an empty string."""
    seconds: float = 0.0


@dataclass(frozen=True)
class Task:
    """A learner and some questions for it to answer, in a form that can be sent to a worker."""

    learner: bytes
    """The learner, pickled so that each task gets a fresh copy and reports its own load errors."""
    fast: bool
    """If true, the fast path answers first, and only what it leaves unanswered is refitted."""
    cases: list[Case]
    check: bool = False
    """If true, each case's last question is also refitted, and compared with the fast answer."""
    max_seconds: float = math.inf
    """Refits are postponed after this long, so that a wrong estimate of their cost is harmless."""
    step_timeout: float | None = None
    versions: tuple[str, ...] = field(default_factory=numeric_versions)
    """The sender's versions of the numeric libraries. The worker must have the same ones."""

    def run(self) -> TaskResult:
        """Answer the task's questions in this process, and return the answers and any errors."""
        if self.versions != numeric_versions():
            raise RuntimeError(f"the worker has {numeric_versions()}, not {self.versions}")
        learner, result = pickle.loads(self.learner), TaskResult()
        # Build it first, because only libraries that are already loaded can have threads limited.
        if isinstance(learner, LazyEstimator):
            learner = learner.built
        with _quiet_and_single_threaded():
            start_time = time.perf_counter()
            deadline = start_time + self.max_seconds
            path = learner.fast_path() if self.fast else None
            for case in self.cases:
                fast = self._try_fast_path(path, case, result)
                case_result = self._refit(learner, case, fast, result, deadline=deadline)
                if self.check and not result.fast_path_mismatch:
                    result.fast_path_mismatch = _describe_mismatch(fast, case_result, case)
                result.cases.append(case_result)
            if self.check and not result.fast_path_error:
                result.fast_path_slowdown = learner.fast_path_slowdown()
            result.seconds = time.perf_counter() - start_time
        return result

    def _try_fast_path(self, path: FastPath | None, case: Case, result: TaskResult) -> Floats:
        """Return the fast path's answers to a case, or all NaN if there is no path or it raises."""
        try:
            if path:
                return run_fast_path(path, case)
        except Exception as error:  # It may be temporary, like a MemoryError, so use refits.
            result.fast_path_error = describe(error)
        return case.questions.empty_answers()

    def _refit(
        self, learner: Learner, case: Case, fast: Floats, result: TaskResult, *, deadline: float
    ) -> CaseResult:
        """Refit the learner for each question that has no fast answer, or that is checked.

        Errors are recorded in `result`. Questions that are not started by `deadline` are postponed.
        """
        needed = np.asarray(np.isnan(fast).any(axis=1))
        needed[-1] |= self.check
        case_result = CaseResult(fast.copy(), done=~needed, postponed=needed.copy())
        plain = learner.answer(Case(case.stream, case.questions[needed]))
        for position, question in enumerate(np.flatnonzero(needed).tolist()):
            # Every task does at least one refit, or a question could be postponed for ever.
            is_first = position == 0 and not result.cases
            is_late = not is_first and time.perf_counter() > deadline
            if is_late or result.was_aborted:
                break
            case_result.postponed[question], failure = False, ""
            try:
                answer = self._next_answer(plain, case)
            except Exception as error:
                failure = describe(error)
            except (StepTimeout, SystemExit) as error:
                timed_out = isinstance(error, StepTimeout)
                failure = timeout_message(self.step_timeout) if timed_out else "it called sys.exit"
                result.was_aborted = True
                if learner.in_order:  # Its later steps depend on this one, so they fail too.
                    case_result.postponed[:] = False
            if failure:
                result.error = result.error or f"{failure} ({describe_question(case, question)})"
                continue
            case_result.answers[question], case_result.done[question] = answer.points, True
            if answer.details:
                case_result.details[question] = answer.details
        return case_result

    def _next_answer(self, answers: Iterator[Any], case: Case) -> Answer:
        """Compute and validate the learner's next answer within the step timeout, or raise."""
        with time_limit(self.step_timeout):
            answer = next(answers)
        if isinstance(answer, Exception):
            raise answer
        return as_answer(answer, case.questions.count)


def _describe_mismatch(fast: Floats, refitted: CaseResult, case: Case) -> str:
    """Describe how a fast path's answers differ from refits, or return "" if they agree."""
    if (~refitted.done & ~np.isnan(fast).any(axis=1)).any():
        return "it answered where a refit fails"
    gap = disagreement(fast, refitted.answers, case.stream.y)
    return f"it differed from a refit by {gap:.1g}" if gap > TOLERANCE else ""


def disagreement(fast: Floats, plain: Floats, targets: Floats) -> float:
    """Return the largest relative difference between two arrays of predictions, ignoring NaN.

    Each difference is divided by the larger of the `plain` prediction's magnitude and the targets'
    standard deviation.
    """
    scale = np.maximum(np.maximum(abs(plain), targets.std()), np.finfo(float).tiny)
    return float(np.nan_to_num(abs(fast - plain) / scale).max(initial=0))


@contextmanager
def _quiet_and_single_threaded() -> Iterator[None]:
    """Suppress warnings and limit the numeric libraries to one thread within the block.

    One thread makes results identical to the last bit everywhere, and leaves the other cores to
    other workers.
    """
    pools = _thread_pool_controller("sklearn" in sys.modules)
    with warnings.catch_warnings(action="ignore"), pools.limit(limits=1):
        yield


@cache
def _thread_pool_controller(has_sklearn: bool) -> Any:
    """Return a cached controller of the loaded libraries' thread pools.

    A controller is slow to create, and sees only the libraries that are loaded at that time. So
    `has_sklearn` is part of the cache key.
    """
    return ThreadpoolController()


@dataclass(frozen=True)
class Compilation:
    """A task that only compiles some kernels, so that other processes find them in the cache."""

    compile: Callable[[], None]
    step_timeout = None

    def run(self) -> TaskResult:
        """Compile the kernels, or load them if they are in the cache."""
        self.compile()
        return TaskResult()
