"""Fast paths: compiled kernels that give the same predictions as refitting scikit-learn.

A path is chosen from an estimator's type and parameters. It returns NaN wherever rounding could
make scikit-learn predict something else, and that step is then refitted. Kernels are imported when
they first run, so choosing a path does not load numba.
"""

import importlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from regret.learners.fast.stamp import source_stamp
from regret.questions import Questions
from streams.stream import Floats

FastPath = Callable[[Floats, Floats, Questions, int], Floats]
"""A fast path maps (X, y, questions, seed) to predictions, with NaN where a refit is needed."""

MAX_SCALE_RATIO = 1e8
"""Least squares needs rescaled columns if their standard deviations differ by over this ratio."""

_MIN_FUSED_EXAMPLES = 50
"""A run whose MLPs all have fewer examples than this would gain less than loading numba costs."""

_ENSEMBLE_PARAMS = ("n_estimators", "random_state")
# Maps an estimator's type to its kernel, as `module.function`, and to the parameters that the
# kernel supports. All other parameters must have their default values.
_KERNELS: dict[str, tuple[str, tuple[str, ...]]] = {
    "linear_model.LinearRegression": ("linear.least_squares", ("tol",)),
    "linear_model.Ridge": ("linear.ridge", ("alpha", "random_state")),
    "kernel_ridge.KernelRidge": ("linear.kernel_ridge", ("alpha",)),
    "neighbors.KNeighborsRegressor": ("knn.knn", ("n_neighbors", "weights", "p")),
    "ensemble.RandomForestRegressor": ("forests.random_forest", (*_ENSEMBLE_PARAMS, "max_depth")),
    "ensemble.BaggingRegressor": ("forests.bagging", _ENSEMBLE_PARAMS),
    "ensemble.AdaBoostRegressor": ("adaboost.adaboost", (*_ENSEMBLE_PARAMS, "learning_rate")),
    "ensemble.GradientBoostingRegressor": (
        "gradient_boosting.gradient_boosting",
        (*_ENSEMBLE_PARAMS, "learning_rate", "max_depth"),
    ),
}


def is_compiled() -> bool:
    """Return True if numba's disk cache holds a current version of the trees or linear kernels.

    This looks for the cache's files, because asking numba itself would take a second.
    """
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or Path(__file__).parent)
    modules = {file.name.partition(".")[0] for file in folder.rglob(f"*_{source_stamp()}-*.nbi")}
    return not modules.isdisjoint({"twin", "linear"})


def is_ensemble(model: Any) -> bool:
    """Return whether an estimator is one of scikit-learn's ensembles."""
    return type_name(model).startswith("ensemble.")


def find_slowdown(model: Any) -> str:
    """Return why an estimator's fast path is slower than usual here, or an empty string."""
    if not is_ensemble(model):
        return ""
    from regret.learners.fast.trees.exact import twin_matches_sklearn

    if twin_matches_sklearn():
        return ""
    return "its tied trees go to scikit-learn's builder, which rounds differently from Regret's"


def with_fused_objective(model: Any, examples: int) -> Any:
    """Return an unfitted model, or a quicker one that fits the same bits if it is a large MLP."""
    if type_name(model) != "neural_network.MLPRegressor":
        return model
    params = model.get_params()
    kind = (params["solver"], params["activation"], params["loss"])
    if kind != ("lbfgs", "relu", "squared_error") or examples < _MIN_FUSED_EXAMPLES:
        return model
    # NumPy sums a layer of one unit in another order than a wider layer.
    layers = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
    if not layers or 1 in layers:
        return model
    from regret.learners.fast.mlp import FusedMLPRegressor

    return FusedMLPRegressor(**params)


def find_fast_path(model: Any, neighbours: Callable[[int, int], int]) -> FastPath | None:
    """Return the fast path for an unfitted estimator, or None if no kernel supports it.

    `neighbours(n_neighbors, examples)` returns the k that a KNN uses with that many examples.
    """
    polynomial = None
    if type_name(model) == "pipeline.Pipeline":
        steps = [step for _, step in model.steps]
        if [*map(type_name, steps[:-1])] != ["preprocessing.PolynomialFeatures"]:
            return None
        polynomial, model = steps
    kernel, supported = _KERNELS.get(type_name(model), ("", ()))
    if not kernel:
        return None
    params, defaults = model.get_params(deep=False), type(model)().get_params(deep=False)
    for key, value in params.items():
        if not isinstance(value, int | float | str | None):
            return None
        if key not in (*supported, "n_jobs") and value != defaults[key]:
            return None
    if polynomial is not None and not kernel.startswith("linear"):
        return None
    options = {key: params[key] for key in supported}
    if "n_neighbors" in options:
        options["n_neighbors"] = partial(neighbours, params["n_neighbors"])

    def path(X: Floats, y: Floats, questions: Questions, seed: int) -> Floats:
        module, function = kernel.split(".")
        run = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        if polynomial is not None:
            if getattr(polynomial, "n_features_in_", None) != X.shape[1]:
                polynomial.fit(X)  # This learns only the width, and takes longer than the rest.
            X = np.ascontiguousarray(polynomial.transform(X))
        return np.asarray(run(X, y, questions, **options))

    return path


def type_name(model: Any) -> str:
    """Return the public name of a scikit-learn model's class, such as `linear_model.Ridge`.

    The name is empty for a class from another package, even a subclass of scikit-learn's.
    """
    package, _, rest = type(model).__module__.partition(".")
    return f"{rest.partition('.')[0]}.{type(model).__name__}" if package == "sklearn" else ""
