"""The learner interface, and the history that a learner sees at each step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from analysis.facts import LearnerKind
from regret.learners.answers import Answer
from regret.learners.fast import FastPath
from regret.questions import Case, Questions
from streams.stream import Floats, Stream


@dataclass(frozen=True)
class History:
    """The examples that a learner may use for one prediction, oldest first.

    A learner that is written as a function receives one as its first argument. The arrays are
    copies, so the function may change them.

    Parameters
    ----------
    X
        The features, with one row per example. Text columns are one-hot encoded.
    y
        The targets, one per example.
    columns
        The names of the columns of `X`.
    seed
        The seed of the stream.
    step
        The step being predicted. It can be greater than `len(y)` with a delay or a window, or in
        a probe on a table.

    Examples
    --------
    >>> def recent_mean(history, query):
    ...     return float(history.y[-2:].mean())
    >>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([10.0, 20.0, 40.0])
    >>> recent_mean(History(X, y, columns=("x",), seed=1, step=3), query=np.array([3.0]))
    30.0
    """

    X: Floats
    y: Floats
    columns: tuple[str, ...]
    seed: int
    step: int


class Learner:
    """The base class of learners, which predict targets from a history of examples.

    A subclass defines `predict`, or `answer` if it keeps state from one step to the next.
    """

    name: str
    kind: ClassVar[LearnerKind] = "supervised"
    in_order: ClassVar[bool] = False
    """This is true if the learner keeps state, and so must be given all its steps in order."""

    def predict(self, history: History, queries: Floats) -> ArrayLike | Answer:
        """Return one prediction for each row of `queries`, using only the examples in `history`."""
        raise NotImplementedError

    def fast_path(self) -> FastPath | None:
        """Return a faster way to compute the same predictions, or None if there is none."""
        return None

    @property
    def is_tree_ensemble(self) -> bool:
        """True if its fast path, if it has one, grows trees. Other fast paths are incremental."""
        return False

    def fast_path_slowdown(self) -> str:
        """Return why the fast path is slower than usual in this process, or an empty string."""
        return ""

    def check(self, case: Case) -> None:
        """Raise `InputError` if this learner cannot run on the case at all."""

    def variant(self, stream: Stream) -> str:
        """Return extra text for the key under which predictions on this stream are stored.

        It identifies anything that they depend on besides the learner and the numbers in the
        questions. For most learners it is empty.
        """
        return ""

    def answer(self, case: Case) -> Iterator[ArrayLike | Answer | Exception]:
        """Yield the answer to each of the case's questions, or the exception that it raised."""
        for history, queries in iter_histories(case.stream, case.questions):
            try:
                yield self.predict(history, queries)
            except Exception as error:
                yield error


def iter_histories(stream: Stream, questions: Questions) -> Iterator[tuple[History, Floats]]:
    """Yield the history and the queries that a learner is given for each question.

    The arrays are copies, because a NumPy view would give access to the rest of the stream.
    """
    for step, (shown, asked) in zip(questions.step.tolist(), questions.spans(), strict=True):
        width = stream.known[shown.stop - 1]
        X, y = stream.X[shown, :width].copy(), stream.y[shown].copy()
        history = History(X, y, stream.columns[:width], stream.seed, step)
        yield history, stream.X[asked, :width].copy()


def describe_question(case: Case, question: int) -> str:
    """Return a question's dataset, seed and step as text, for use in a message."""
    return f"{case.stream.dataset}, seed {case.stream.seed}, step {case.questions.step[question]}"


def run_fast_path(path: FastPath, case: Case) -> Floats:
    """Run a fast path on a case, and return its predictions by question and query.

    Each question uses only the one-hot columns of categories that have appeared so far.
    """
    stream, questions = case.stream, case.questions
    answers = questions.empty_answers()
    widths = stream.known[questions.stop - 1]
    for width in np.unique(widths):
        X = np.ascontiguousarray(stream.X[:, :width])
        answers[widths == width] = path(X, stream.y, questions[widths == width], stream.seed)
    return answers
