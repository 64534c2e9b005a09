"""A scikit-learn estimator, refitted from nothing at each step."""

import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regret.learners.base import History, Learner
from regret.learners.fast import FastPath, choose
from streams.stream import Floats


@dataclass(frozen=True)
class Estimator(Learner):
    """Anything with `fit` and `predict`. A `random_state` left at None is set to 1.

    >>> from sklearn.linear_model import LassoCV
    >>> Estimator(LassoCV(), name="lasso_cv", min_examples=5).name
    'lasso_cv'
    """

    estimator: Any
    name: str = ""
    _: KW_ONLY
    min_examples: int = 1
    """With fewer examples than this, the prediction is the mean of the targets."""
    neighbours_below: tuple[tuple[int, int], ...] = ()
    """For a KNN, pairs of a number of examples and how many neighbours to use below it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or type(self.estimator).__name__)

    def fresh(self, examples: int) -> Any:
        """The unfitted estimator for a history of this length."""
        from sklearn.base import clone

        model = clone(self.estimator, safe=hasattr(self.estimator, "get_params"))
        changes = {}
        for key, value in getattr(model, "get_params", dict)().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                changes[key] = 1
            elif key.rpartition("__")[2] == "n_neighbors" and value is not None:
                changes[key] = self.neighbours(value, examples)
        return model.set_params(**changes) if changes else model

    def neighbours(self, most: int, examples: int) -> int:
        return min(most, examples, *(k for below, k in self.neighbours_below if examples < below))

    def predict(self, history: History, queries: Floats) -> ArrayLike:
        if len(history.y) < self.min_examples:
            return np.full(len(queries), history.y.mean())
        model = self.fresh(len(history.y))
        model.fit(history.X, history.y)
        return np.asarray(model.predict(queries))

    def fast_path(self) -> FastPath | None:
        if self.min_examples > 1:
            return None
        return choose(self.fresh(sys.maxsize), self.neighbours)
