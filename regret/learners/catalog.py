"""The catalog of built-in learners. To add a learner, add one entry here."""

import importlib
import itertools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from regret.learners.base import Learner
from regret.learners.bayes import Bayes
from regret.learners.estimator import Estimator
from regret.learners.heuristics import Average, Last, Random
from regret.learners.least_squares import TOLERANCE


@dataclass(frozen=True)
class Entry:
    """A built-in learner: how to build it, how to describe it, and what it costs to fit."""

    title: str
    """This is the learner's name in the paper and in reports."""
    build: Callable[[str], Learner]
    """This builds the learner, given its name."""
    _: KW_ONLY
    detail: str = ""
    """This says how the learner differs from scikit-learn's defaults, if the title does not."""
    candidate_rows: float = 0
    """The learner is a candidate for the comparator on streams of up to this many rows."""
    milliseconds: float = 1
    """This is the rough time of a refit on 250 examples, used until a real one is measured."""


def _sklearn(path: str, **params: Any) -> Callable[[], Any]:
    """Return a function that creates the scikit-learn estimator `module.Class` with `params`.

    The import happens in that function, so that listing the catalog does not load scikit-learn.
    """
    module, name = path.split(".")
    return lambda: getattr(importlib.import_module(f"sklearn.{module}"), name)(**params)


def _estimator(*steps: Callable[[], Any], **options: Any) -> Callable[[str], Learner]:
    """Return an `Entry.build` function for an `Estimator` of one step or a pipeline of steps."""

    def build(name: str) -> Learner:
        from sklearn.pipeline import make_pipeline

        estimators = [step() for step in steps]
        model = make_pipeline(*estimators) if len(estimators) > 1 else estimators[0]
        return Estimator(model, name, **options)

    return build


def _mlp(title: str, layers: tuple[int, ...], *, milliseconds: float) -> Entry:
    """Return the catalog entry for a multi-layer perceptron with these hidden layer sizes."""
    network = _sklearn("neural_network.MLPRegressor", hidden_layer_sizes=layers, solver="lbfgs")
    detail = f"hidden layers of {', '.join(map(str, layers))} units, fitted by L-BFGS"
    return Entry(
        title,
        _estimator(network),
        detail=detail,
        candidate_rows=_SHORT_STREAMS,
        milliseconds=milliseconds,
    )


def _trees(title: str, name: str, *, milliseconds: float, **params: Any) -> Entry:
    """Return the catalog entry for the tree ensemble `sklearn.ensemble.<name>`."""
    return Entry(
        title,
        _estimator(_sklearn(f"ensemble.{name}", **params)),
        detail=", ".join(f"{key} = {value}" for key, value in params.items()),
        candidate_rows=_LONG_STREAMS,
        milliseconds=milliseconds,
    )


# Values for `Entry.candidate_rows`: the more expensive the fit, the shorter the stream.
_SHORT_STREAMS, _LONG_STREAMS, _ALL_STREAMS = 2_001, 20_001, float("inf")
_linear = _sklearn("linear_model.LinearRegression", tol=TOLERANCE)
_scaler = _sklearn("preprocessing.StandardScaler")
_knn = partial(_sklearn, "neighbors.KNeighborsRegressor", weights="distance")
_GROWING_K = ((3, 1), (7, 3))
_GROWING_K_DETAIL = "5 neighbours weighted by distance, or fewer until it has 7 examples"

PAPER: dict[str, Entry] = {
    "linear": Entry("Linear Regression", _estimator(_linear), candidate_rows=_ALL_STREAMS),
    "ridge": Entry(
        "Ridge", _estimator(_sklearn("linear_model.Ridge")), candidate_rows=_ALL_STREAMS
    ),
    "lasso": Entry(
        "Lasso", _estimator(_sklearn("linear_model.Lasso")), candidate_rows=_ALL_STREAMS
    ),
    "poly": Entry(
        "Linear Regression + Poly",
        _estimator(_sklearn("preprocessing.PolynomialFeatures"), _linear),
        detail="degree 2",
        candidate_rows=_ALL_STREAMS,
    ),
    "spline": Entry(
        "Spline",
        _estimator(_sklearn("preprocessing.SplineTransformer"), _linear, min_examples=2),
        candidate_rows=_LONG_STREAMS,
        milliseconds=3,
    ),
    "kernel_ridge": Entry(
        "Kernel Ridge",
        _estimator(_sklearn("kernel_ridge.KernelRidge")),
        candidate_rows=_SHORT_STREAMS,
        milliseconds=2,
    ),
    "svm": Entry(
        "SVM", _estimator(_sklearn("svm.SVR")), candidate_rows=_SHORT_STREAMS, milliseconds=3
    ),
    "svm_scaled": Entry(
        "SVM + Scaler",
        _estimator(_scaler, _sklearn("svm.SVR")),
        candidate_rows=_SHORT_STREAMS,
        milliseconds=3,
    ),
    "random_forest": _trees("Random Forest", "RandomForestRegressor", milliseconds=70, max_depth=3),
    "bagging": _trees("Bagging", "BaggingRegressor", milliseconds=15),
    "gradient_boosting": _trees("Gradient Boosting", "GradientBoostingRegressor", milliseconds=45),
    "adaboost": _trees("AdaBoost", "AdaBoostRegressor", milliseconds=100, n_estimators=100),
    "mlp_wide1": _mlp("MLP Wide 1", (10,), milliseconds=30),
    "mlp_wide2": _mlp("MLP Wide 2", (100,), milliseconds=60),
    "mlp_wide3": _mlp("MLP Wide 3", (1000,), milliseconds=350),
    "mlp_deep1": _mlp("MLP Deep 1", (10, 10), milliseconds=40),
    "mlp_deep2": _mlp("MLP Deep 2", (10, 20, 10), milliseconds=60),
    "mlp_deep3": _mlp("MLP Deep 3", (10, 20, 30, 20, 10), milliseconds=90),
    "knn_v1": Entry(
        "KNN",
        _estimator(_knn(weights="uniform")),
        detail="5 neighbours",
        candidate_rows=_LONG_STREAMS,
    ),
    # Weighted by distance, a KNN fitted in hindsight would reproduce every target exactly,
    # so these are not candidates for the comparator.
    "knn_v2": Entry("KNN v2", _estimator(_knn()), detail="5 neighbours, weighted by distance"),
    "knn_v3": Entry(
        "KNN v3", _estimator(_knn(n_neighbors=3)), detail="3 neighbours, weighted by distance"
    ),
    "knn_v4": Entry("KNN v4", _estimator(_knn(n_neighbors=1)), detail="the nearest neighbour"),
    "knn_v5": Entry(
        "KNN v5", _estimator(_knn(), neighbours_below=_GROWING_K), detail=_GROWING_K_DETAIL
    ),
    "average": Entry("Average", Average, candidate_rows=_ALL_STREAMS, milliseconds=0.02),
    "last": Entry("Last", Last, milliseconds=0.02),
    "random": Entry("Random", Random, milliseconds=0.05),
}
KNN_SEARCH: dict[str, Entry] = {
    f"knn_k{k}_{weights}_p{p}": Entry(
        f"KNN, {k} neighbours, {weights} weights, p = {p}",
        _estimator(_knn(n_neighbors=k, weights=weights, p=p)),
    )
    for k, weights, p in itertools.product(
        (1, 2, 3, 5, 7, 9, 11), ("uniform", "distance"), (0.25, 0.5, 1, 1.5, 2)
    )
}
BAYES = "bayes"
CATALOG: dict[str, Entry] = {
    **PAPER,
    "knn_scaled": Entry(
        "KNN v5 + Scaler",
        _estimator(_scaler, _knn(), neighbours_below=_GROWING_K),
        detail=_GROWING_K_DETAIL,
    ),
    BAYES: Entry("Bayes posterior", Bayes, milliseconds=0.2),
    **KNN_SEARCH,
}

HEDGE = "hedge"
"""This learner is not in `CATALOG`, because it only mixes the predictions of the others."""

HEURISTICS = ("average", "last", "random")
GROUPS: dict[str, tuple[str, ...]] = {
    "default": (
        *("linear", "poly", "random_forest", "gradient_boosting", "adaboost", "knn_v4", "knn_v5"),
        *HEURISTICS,
    ),
    "supervised": tuple(name for name in PAPER if name not in HEURISTICS),
    "heuristics": HEURISTICS,
    **{
        family: tuple(name for name in PAPER if name.startswith(family))
        for family in ("knn", "mlp")
    },
    "trees": ("random_forest", "bagging", "gradient_boosting", "adaboost"),
    "knn_search": tuple(KNN_SEARCH),
    "all": tuple(PAPER),
    "none": (),
}


def is_too_large_for_poly(rows: int, columns: int) -> bool:
    """Return True if the products of so many columns would take `poly` too much time or memory."""
    terms = _poly_terms(columns)
    return terms > 2_000 or terms * rows > 30_000_000


def _poly_terms(columns: int) -> int:
    return (columns + 1) * (columns + 2) // 2


def num_coefficients(name: str, columns: int) -> int:
    """Return the number of coefficients that `poly` or `spline` fits, or else a linear model."""
    # Each column has seven splines, but they add up to one, as the intercept does.
    return {"poly": _poly_terms(columns), "spline": 6 * columns + 1}.get(name, columns + 1)


def build(name: str) -> Learner:
    """Build the catalog's learner with this name."""
    return CATALOG[name].build(name)
