"""The Bayes-optimal learner, compared with theory and with scikit-learn."""

import numpy as np
import polars as pl
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.linear_model import Ridge

import regret
from regret.learners import bayes
from tests.conftest import predictions, row, study


def test_the_regret_of_bayes_grows_by_d_times_the_noise_variance_for_each_unit_of_ln_t():
    chosen = {"datasets": "bayes_linear", "learners": "bayes", "loss": "squared"}
    results = study(**chosen, comparator="truth", steps=500, seeds=150)
    regret_at = dict(results.steps.group_by("step").agg(pl.mean("cumulative_regret")).rows())
    assert (regret_at[500] - regret_at[50]) / np.log(10) == pytest.approx(5 * 0.5**2, rel=0.12)
    for steps in (100, 500):
        found = row(study(**chosen, comparator="truth", steps=steps, seeds=3), "bayes")
        assert found["verdict"] == "sublinear"
        assert abs(found["exponent"]) < 0.4


@pytest.mark.parametrize(
    ("kind", "rules"),
    [
        (regret.Simulate, {"steps": 40}),
        (regret.Simulate, {"steps": 20, "window": 7, "delay": 2}),
        (regret.Plateau, {"sizes": [5, 60], "queries": 9}),
    ],
)
@pytest.mark.parametrize("dimensions", [1, 2])
def test_bayes_equals_scikit_learns_gaussian_process_and_ridge(kind, rules, dimensions):
    params = {"length_scale": 0.7, "scale": 2, "noise": 0.3, "dimensions": dimensions}
    process = GaussianProcessRegressor(4 * RBF(0.7) + WhiteKernel(0.25), optimizer=None, alpha=0)
    learners = ["bayes", ("theirs", process)]
    curved = study(
        kind, datasets={"use": "gp_rbf", "params": params}, noise=0.4, learners=learners, **rules
    )
    ours, theirs = (curved.steps.filter(learner=name) for name in ("bayes", "theirs"))
    np.testing.assert_allclose(ours["prediction", "std"], theirs["prediction", "std"], atol=1e-9)
    learners = ["bayes", ("theirs", Ridge(0.25, fit_intercept=False))]
    flat = study(kind, datasets="bayes_linear", learners=learners, **rules)
    np.testing.assert_allclose(predictions(flat, "bayes"), predictions(flat, "theirs"), atol=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"datasets": "garg_tree"},
        {"datasets": "diabetes"},
        {"datasets": "gp_rbf", "drift": "abrupt"},
    ],
    ids=str,
)
def test_bayes_is_refused_where_there_is_no_prior(settings):
    with pytest.raises(regret.InputError, match="bayes needs a dataset with a Gaussian prior"):
        study(learners="bayes", **settings)


def test_a_gaussian_process_on_one_feature_solves_no_larger_systems_as_examples_come(monkeypatch):
    sizes, solve = set(), bayes._solve_lower
    monkeypatch.setattr(bayes, "_solve_lower", lambda a, b: sizes.add(len(a)) or solve(a, b))
    study(datasets="gp_rbf", learners="bayes", steps=20, comparator="none")
    assert len(sizes) == 1


def test_extending_a_run_keeps_the_answers_that_were_stored_with_other_rounding(monkeypatch):
    chosen = {"datasets": "gp_rbf", "learners": "bayes", "comparator": "none"}
    with monkeypatch.context() as patch:
        patch.setattr(bayes, "_MAX_FREQUENCIES", 0)
        before = study(**chosen, steps=10).steps["prediction", "std"]
    assert study(**chosen, steps=20).steps["prediction", "std"].head(10).equals(before)
