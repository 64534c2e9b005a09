"""A wrapper of scikit-learn's compiled tree builder, which is a private API."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor
from sklearn.tree._criterion import MSE
from sklearn.tree._splitter import BestSplitter
from sklearn.tree._tree import DepthFirstTreeBuilder, Tree

from regret.learners.fast.trees.rows import Rows
from regret.learners.fast.trees.twin import Fit


def grow_with_sklearn(rows: Rows, fit: Fit) -> None:
    """Grow `DecisionTreeRegressor`'s tree without its slow checks, and predict all the rows."""
    X, features = np.ascontiguousarray(rows.columns.T[: len(rows.predictions)]), len(rows.columns)
    splitter = BestSplitter(MSE(1, 0), features, 1, 0.0, _FixedDraw(fit.state), None)
    tree = Tree(*_tree_arguments(features))
    builder = DepthFirstTreeBuilder(splitter, 2, 1, 0.0, fit.max_depth, 0.0)
    targets, weights = fit.targets[fit.sample, None], fit.weights[fit.sample].astype(float)
    builder.build(tree, X[fit.sample], targets, weights, None)
    rows.predictions[:] = tree.predict(X).ravel()


@cache
def _tree_arguments(features: int) -> tuple[Any, ...]:
    """Return the arguments of scikit-learn's `Tree` constructor for this number of features.

    They differ between versions, so they are read from a tree that scikit-learn has fitted.
    """
    tree = DecisionTreeRegressor().fit(np.zeros((1, features)), [0]).tree_
    return tuple(tree.__reduce__()[1])


class _FixedDraw(NamedTuple):
    """A replacement for `RandomState`, which gives the one number that a splitter draws from it."""

    number: int

    def randint(self, low: int, high: int) -> int:
        """Return the number. The bounds are ignored, as the splitter's never vary."""
        return self.number
