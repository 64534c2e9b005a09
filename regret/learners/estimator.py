"""The learner that refits a scikit-learn estimator from scratch at each step."""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regret.learners import least_squares
from regret.learners.answers import Answer
from regret.learners.base import History, Learner
from regret.learners.fast import (
    FastPath,
    find_fast_path,
    find_slowdown,
    is_ensemble,
    with_fused_objective,
)
from streams.stream import Floats, Stream

_FEW_EXAMPLES = 20
"""With fewer examples than this, an estimator whose fit fails may predict the mean instead."""
_JITTERED_EXAMPLES = 60
# The parameters that make each library print nothing, write no files and use one thread. A key is
# a group of related parameters. Unless the user has set one of them, the first gets the value.
_QUIET_DEFAULTS: dict[str, dict[tuple[str, ...], object]] = {
    "lightgbm": {("verbose", "verbosity"): -1, ("n_jobs", "num_threads"): 1},
    "xgboost": {("verbosity",): 0, ("n_jobs", "nthread"): 1},
    "catboost": {
        ("logging_level", "verbose", "silent", "verbose_eval"): "Silent",
        ("allow_writing_files", "train_dir"): False,
        ("thread_count",): 1,
    },
}


@dataclass(frozen=True)
class Estimator(Learner):
    """A learner that fits a fresh copy of a scikit-learn estimator to the history at each step.

    A `random_state` that is None is set to 1, so that results are reproducible. If `predict`
    accepts `return_std`, the predictions are normal distributions.

    Parameters
    ----------
    estimator
        Any object with `fit` and `predict` methods, such as a regressor or a pipeline.
    name
        The learner's name in results. The default is the name of the estimator's class.
    min_examples
        With fewer examples than this, the prediction is the mean of the targets.
    neighbours_below
        For k-nearest neighbours, pairs `(n, k)`: use at most k neighbours while there are fewer
        than n examples.

    Examples
    --------
    >>> from sklearn.linear_model import LassoCV
    >>> Estimator(LassoCV(), name="lasso_cv", min_examples=10).name
    'lasso_cv'
    """

    estimator: Any
    name: str = ""
    _: KW_ONLY
    min_examples: int = 1
    neighbours_below: tuple[tuple[int, int], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or type(self.estimator).__name__)

    def fresh(self, examples: int) -> Any:
        """Return an unfitted copy of the estimator, set up for this number of examples.

        Unset seeds become 1, `n_neighbors` is limited, and boosting libraries are made quiet.
        """
        from sklearn.base import clone

        model = clone(self.estimator, safe=hasattr(self.estimator, "get_params"))
        params, changes = _params(model), {}
        for key, value in params.items():
            param = key.rpartition("__")[2]  # A nested parameter's key is `step__param`.
            if param == "random_state" and value is None:
                changes[key] = 1
            elif param == "n_neighbors" and value is not None:
                changes[key] = self.neighbours(value, examples)
        _set_quiet_defaults(model)
        for component in _nested_components(list(params.values())):
            _set_quiet_defaults(component)
            # `set_params` does not reach a cross-validation splitter, or a model in a search grid.
            if getattr(component, "random_state", 0) is None:
                component.random_state = 1
        return model.set_params(**changes) if changes else model

    def neighbours(self, n_neighbors: int, examples: int) -> int:
        """Return the k that a KNN with this `n_neighbors` uses for this number of examples."""
        limits = [k for below, k in self.neighbours_below if examples < below]
        return min(n_neighbors, examples, *limits)

    def predict(self, history: History, queries: Floats) -> ArrayLike | Answer:
        """Fit the estimator to the history, and return its predictions for the queries.

        If the fit fails only for lack of data, predict the mean target, marked as `unfitted`.
        """
        X, y = history.X, history.y
        means = np.full(len(queries), y.mean())
        if len(y) < self.min_examples:
            return means
        try:
            return self._fit_and_predict(X.copy(), y.copy(), queries)
        except MemoryError:
            raise
        except Exception:
            if not self._may_lack_data(X, y):
                raise
            # If the fit also fails on plenty of data, it raises the real cause, such as a
            # misspelt parameter.
            self._fit_and_predict(*_jittered_copies(X, y), queries)
            return Answer(means, {"unfitted": means[:, None]})

    def _fit_and_predict(self, X: Floats, y: Floats, queries: Floats) -> ArrayLike | Answer:
        """Fit a fresh copy of the estimator, and predict the queries, with deviations if it can."""
        model = with_fused_objective(self.fresh(len(y)), len(y))
        model.fit(X, y)
        if _predicts_std(model):
            return Answer.normal(*model.predict(queries, return_std=True))
        if least_squares.is_plain_least_squares(model):
            return least_squares.predict(model, X, y, queries)
        return np.asarray(model.predict(queries))

    def _may_lack_data(self, X: Floats, y: Floats) -> bool:
        """Return True if a lack of data could explain why the estimator failed to fit.

        That is so if the targets or all the features are constant, or if there are few examples
        and the estimator cannot fit any shorter history either.
        """
        if not np.ptp(y) or not np.ptp(X, axis=0).any():
            return True
        shorter = range(len(y) - 1, self.min_examples - 1, -1)
        return len(y) < _FEW_EXAMPLES and not any(self._can_fit(X[:n], y[:n]) for n in shorter)

    def _can_fit(self, X: Floats, y: Floats) -> bool:
        """Return True if the estimator fits these examples and predicts without an error."""
        try:
            self._fit_and_predict(X.copy(), y.copy(), X[:1].copy())
        except Exception:
            return False
        return True

    def fast_path(self) -> FastPath | None:
        """Return the compiled equivalent of refitting this estimator, or None if there is none."""
        if self.min_examples > 1:
            return None
        return find_fast_path(self.fresh(sys.maxsize), self.neighbours)

    @property
    def is_tree_ensemble(self) -> bool:
        return is_ensemble(self.estimator)

    def fast_path_slowdown(self) -> str:
        return find_slowdown(self.estimator)

    def variant(self, stream: Stream) -> str:
        """Return text that keeps predictions apart from those of Regret 0.1, where they differ.

        The texts are part of stored keys, so they must not be reworded.
        """
        if _predicts_std(self.estimator):
            return "with its standard deviation"
        if stream.is_table and least_squares.is_plain_least_squares(self.estimator):
            return least_squares.TABLE_VARIANT
        return ""


def _params(model: Any) -> dict[str, Any]:
    """Return a model's parameters, including nested ones, or {} if it has no `get_params`."""
    return dict(model.get_params()) if hasattr(model, "get_params") else {}


def _nested_components(value: Any) -> Iterator[Any]:
    """Yield the estimators and cross-validation splitters in nested dicts, lists and tuples."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nested_components(item)
    elif hasattr(value, "fit") or hasattr(value, "get_n_splits"):
        yield value


def _predicts_std(model: Any) -> bool:
    """Return True if the `predict` of a model, or of a pipeline's last step, takes `return_std`."""
    while getattr(model, "steps", None):  # A pipeline passes the argument to its last step.
        model = model.steps[-1][1]
    predict = getattr(type(model), "predict", None)
    return inspect.isfunction(predict) and _takes_return_std(predict)


@cache
def _takes_return_std(predict: Any) -> bool:
    """Return True if a `predict` method has a `return_std` parameter. Inspecting it is slow."""
    return "return_std" in inspect.signature(predict).parameters


def _set_quiet_defaults(model: Any) -> None:
    """Make a LightGBM, XGBoost or CatBoost model silent and single-threaded, and write no files.

    Parameters that the user has set are kept. Other models are not changed.
    """
    libraries = {cls.__module__.partition(".")[0] for cls in type(model).__mro__}
    for library in libraries & _QUIET_DEFAULTS.keys():
        given = _params(model)
        for names, value in _QUIET_DEFAULTS[library].items():
            if hasattr(model, "set_params") and all(given.get(name) is None for name in names):
                model.set_params(**{names[0]: value})


def _jittered_copies(X: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return a larger training set made by repeating these examples with a little random noise."""
    rng, rows = np.random.RandomState(0), np.arange(_JITTERED_EXAMPLES) % len(y)

    def jittered(values: Floats) -> Floats:
        return np.asarray(values + (abs(values) + 0.01) * rng.uniform(0, 0.1, values.shape))

    return jittered(X[rows]), jittered(y[rows])
