"""`check_learner`: the conformance checks that built-in and custom learners must all pass."""

from dataclasses import replace
from typing import Any

import numpy as np

from regret.engine.blocking import block_on
from regret.engine.jobs.refits.tasks import Task
from regret.learners.adapters import AnyLearner, AsyncFunction, resolve
from regret.learners.base import describe_question
from regret.learners.pickling import pickled
from regret.questions import Case, Questions
from streams.errors import describe
from streams.stream import Floats, Stream
from streams.synthetic import Synthetic

_STEPS = 8


def check_learner(learner: Any) -> None:
    """Check that a learner is suitable for a study, and raise AssertionError if it is not.

    The learner must give finite predictions from the first example on, including on a constant
    target and on duplicate rows. Its predictions must be the same whichever step a run starts from.
    They must not depend on later examples or on the query's target. `learner` is an object, a
    built-in learner's name or a `package.module:name`.

    >>> check_learner(lambda history, query: history.y[-3:].mean())
    """
    subject = resolve(learner)
    stream = Synthetic("friedman1").online(seed=1, rows=_STEPS + 1)
    all_steps, half = Questions.online(_STEPS), _STEPS // 2

    def predictions(stream: Stream, questions: Questions, on: str) -> Floats:
        answers, error = _run_learner(subject, Case(stream, questions))
        _require(not error, subject, f"fails on {on}: {error}")
        _require(np.isfinite(answers).all(), subject, f"gives no finite prediction on {on}")
        return answers

    first = predictions(stream, all_steps, "a stream that starts with one example")
    again = predictions(stream, all_steps, "a second run")
    _require(
        (first == again).all(),
        subject,
        "does not repeat its predictions. Give its random numbers a fixed seed",
    )
    if not subject.in_order:
        resumed = predictions(stream, all_steps[half:], "a resumed run")
        _require(
            (first[half:] == resumed).all(),
            subject,
            "keeps state between steps. Predict only from the history that is passed in",
        )

    X, y = stream.X.copy(), stream.y.copy()
    X[half + 1 :] += 7
    y[half:] -= 100
    changed = predictions(replace(stream, X=X, y=y), all_steps[:half], "changed later examples")
    _require(
        (first[:half] == changed).all(),
        subject,
        "looks ahead: its predictions change with later examples",
    )

    predictions(replace(stream, y=np.full_like(y, 2.5)), all_steps, "a constant target")
    duplicated = np.arange(len(y)) // 2
    predictions(
        replace(stream, X=stream.X[duplicated], y=stream.y[duplicated]), all_steps, "duplicate rows"
    )


def _require(condition: object, learner: AnyLearner, problem: str) -> None:
    """Raise AssertionError, naming the learner and the problem, if `condition` is false."""
    if not condition:
        raise AssertionError(f"{learner.name} {problem}")


def _run_learner(learner: AnyLearner, case: Case) -> tuple[Floats, str]:
    """Run a learner on a case in this process, and return its predictions and first error."""
    if not isinstance(learner, AsyncFunction):
        fast = learner.fast_path() is not None
        outcome = Task(pickled(learner), fast=fast, cases=[case]).run()
        if outcome.fast_path_error:
            return case.questions.empty_answers(), outcome.fast_path_error
        return outcome.cases[0].answers, outcome.error

    async def ask_each_question() -> tuple[Floats, str]:
        answers = case.questions.empty_answers()
        for question in range(len(answers)):
            try:
                answers[question] = (await learner.answer_one(case, question)).points
            except Exception as error:
                return answers, f"{describe(error)} ({describe_question(case, question)})"
        return answers, ""

    return block_on(ask_each_question())
