"""The built-in learners."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor

import regret
from regret.learners import catalog
from regret.learners.lazy import lazy_learner
from regret.questions import Case, Questions
from streams.synthetic import Synthetic
from tests.conftest import predictions, study


@pytest.mark.parametrize("name", [*catalog.PAPER, "knn_scaled", "knn_k11_distance_p0.25"])
def test_every_built_in_learner_passes_check_learner(name):
    assert regret.check_learner(name) is None


def test_built_in_learners_predict_as_scikit_learn_does():
    stream = Synthetic("friedman2").online(1, 13)
    results = study(
        datasets="friedman2", steps=12, learners="gradient_boosting,knn_v5,knn_v1,spline"
    )
    for t in (1, 2, 3, 6, 7, 12):
        X, y, query = stream.X[:t], stream.y[:t], stream.X[t : t + 1]
        for name, model in {
            "gradient_boosting": GradientBoostingRegressor(random_state=1),
            "knn_v5": KNeighborsRegressor(1 if t < 3 else 3 if t < 7 else 5, weights="distance"),
            "knn_v1": KNeighborsRegressor(min(t, 5)),
        }.items():
            assert predictions(results, name)[t - 1] == pytest.approx(
                model.fit(X, y).predict(query)[0]
            )
    assert predictions(results, "spline")[0] == stream.y[0]


def test_the_70_knn_variants_differ():
    settings = {repr(catalog.build(name).estimator) for name in catalog.GROUPS["knn_search"]}
    assert len(settings) == 70
    assert len(catalog.GROUPS["all"]) == 26


def test_the_random_learner_draws_independently_from_the_targets_seen():
    stream = replace(Synthetic("original1").online(1, 2001), y=np.arange(2001.0))
    drawn = np.ravel(list(catalog.build("random").answer(Case(stream, Questions.online(2000)))))
    shares = drawn / np.arange(1, 2001)
    assert shares.max() < 1
    assert shares.mean() == pytest.approx(0.5, abs=0.03)
    assert abs(np.corrcoef(shares[1:], shares[:-1])[0, 1]) < 0.1


def test_a_lazy_estimator_has_the_built_ones_variant_without_being_built():
    function = Synthetic("friedman1").online(1, 3)
    table = replace(function, rows=np.arange(3))
    assert table.is_table
    for name in catalog.CATALOG:
        lazy, built = lazy_learner(name), catalog.build(name)
        assert lazy.variant(function) == built.variant(function), name
        assert lazy.variant(table) == built.variant(table), name
        assert "built" not in vars(lazy)


def test_a_lazy_learner_knows_whether_it_is_a_tree_ensemble_without_being_built():
    built = {name for name in catalog.CATALOG if catalog.build(name).is_tree_ensemble}
    lazy = {name for name in catalog.CATALOG if lazy_learner(name).is_tree_ensemble}
    assert built == lazy == {"random_forest", "bagging", "gradient_boosting", "adaboost"}
