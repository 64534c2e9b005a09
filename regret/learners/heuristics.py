"""The paper's three baselines, which look at no feature."""

from dataclasses import dataclass

import numpy as np

from regret.learners.base import History, Learner
from regret.learners.fast import FastPath
from regret.questions import Questions
from streams.stream import Floats


@dataclass(frozen=True)
class Average(Learner):
    """The mean of the targets seen."""

    name: str = "average"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        return np.full(len(queries), history.y.mean())

    def fast_path(self) -> FastPath:
        return lambda X, y, questions, seed: running_mean(y, questions)


@dataclass(frozen=True)
class Last(Learner):
    """The latest target."""

    name: str = "last"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        return np.full(len(queries), history.y[-1])

    def fast_path(self) -> FastPath:
        return lambda X, y, questions, seed: y[questions.stop - 1, None].repeat(questions.count, 1)


@dataclass(frozen=True)
class Random(Learner):
    """One of the targets seen, drawn afresh for each step and query."""

    name: str = "random"
    kind = "heuristic"

    def predict(self, history: History, queries: Floats) -> Floats:
        draws = _draws(history.seed, history.step, history.step, len(queries))[0]
        return np.asarray(history.y[(draws * len(history.y)).astype(int)])

    def fast_path(self) -> FastPath:
        def draw(X: Floats, y: Floats, questions: Questions, seed: int) -> Floats:
            step, start = questions.step, questions.start[:, None]
            draws = _draws(seed, int(step[0]), int(step[-1]), questions.count)[step - step[0]]
            return np.asarray(y[start + (draws * (questions.stop[:, None] - start)).astype(int)])

        return draw


def running_mean(y: Floats, questions: Questions) -> Floats:
    """The `average` learner's answers, in constant time each."""
    sums = np.concatenate([[0], np.cumsum(y - y[0])])
    means = (sums[questions.stop] - sums[questions.start]) / (questions.stop - questions.start)
    return np.repeat(y[0] + means[:, None], questions.count, axis=1)


def _draws(seed: int, first: int, last: int, count: int) -> Floats:
    """Uniform numbers for steps `first` to `last`. PCG64 can jump to any step at once."""
    bits = np.random.PCG64([seed, 3]).advance(first * count)
    return (bits.random_raw((last - first + 1, count)) >> 11) / 2**53
