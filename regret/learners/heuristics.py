"""The paper's three heuristic baselines, which ignore the features."""

from dataclasses import dataclass

import numpy as np

from regret.learners.base import History, Learner
from regret.learners.fast import FastPath
from regret.questions import Questions
from streams.stream import Floats


@dataclass(frozen=True)
class Average(Learner):
    """A baseline that predicts the mean of the targets in the history."""

    name: str = "average"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        return np.full(len(queries), history.y.mean())

    def fast_path(self) -> FastPath:
        return lambda X, y, questions, seed: running_mean(y, questions)


@dataclass(frozen=True)
class Last(Learner):
    """A baseline that predicts the most recent target."""

    name: str = "last"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        return np.full(len(queries), history.y[-1])

    def fast_path(self) -> FastPath:
        return lambda X, y, questions, seed: y[questions.stop - 1, None].repeat(questions.count, 1)


@dataclass(frozen=True)
class Random(Learner):
    """A baseline that predicts a random target from the history, drawn anew for each query."""

    name: str = "random"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        draws = _uniform_draws(history.seed, history.step, history.step, len(queries))[0]
        return np.asarray(history.y[(draws * len(history.y)).astype(int)])

    def fast_path(self) -> FastPath:
        def draw(X: Floats, y: Floats, questions: Questions, seed: int) -> Floats:
            step, start = questions.step, questions.start[:, None]
            draws = _uniform_draws(seed, int(step[0]), int(step[-1]), questions.count)[
                step - step[0]
            ]
            return np.asarray(y[start + (draws * (questions.stop[:, None] - start)).astype(int)])

        return draw


def running_mean(y: Floats, questions: Questions) -> Floats:
    """Return the mean target of each question's history, by question and query.

    It uses cumulative sums, so each question takes constant time. An empty history gives NaN.
    """
    sums = np.concatenate([[0], np.cumsum(y - y[0])])
    examples = np.where(questions.stop > questions.start, questions.stop - questions.start, np.nan)
    means = (sums[questions.stop] - sums[questions.start]) / examples
    return np.repeat(y[0] + means[:, None], questions.count, axis=1)


def _uniform_draws(seed: int, first: int, last: int, count: int) -> Floats:
    """Return `count` uniform random numbers for each step from `first` to `last`, inclusive.

    A step's numbers do not depend on `first`, because PCG64 can jump straight to any position.
    """
    bits = np.random.PCG64([seed, 3]).advance(first * count)
    return (bits.random_raw((last - first + 1, count)) >> 11) / 2**53
