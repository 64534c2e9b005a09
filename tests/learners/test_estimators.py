"""Users' estimators with scikit-learn's interface."""

import re

import numpy as np
import pytest
from river import feature_extraction, linear_model, preprocessing
from sklearn.linear_model import BayesianRidge, LassoCV, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

import regret
from regret.learners.adapters import resolve
from regret.questions import Case, Questions
from streams.synthetic import Synthetic
from tests.conftest import predictions, study


class Fussy:
    def __init__(self, fails):
        self.fails = fails

    def fit(self, X, y):
        if self.fails(y):
            raise ValueError("no")

    def predict(self, X):
        return np.full(len(X), -1.0)


def test_an_estimator_that_takes_return_std_gives_its_distribution():
    model = make_pipeline(StandardScaler(), BayesianRidge())
    simulate = regret.Simulate(datasets="friedman1", learners=[model], steps=9, seeds=1)
    stream = simulate.plan().cases[0].stream
    last = study(datasets="friedman1", learners=[model], steps=9).steps.row(-1, named=True)
    expected = model.fit(stream.X[:9], stream.y[:9]).predict(stream.X[9:], return_std=True)
    assert [last["prediction"], last["std"]] == pytest.approx(np.ravel(expected))


def test_an_estimator_predicts_the_mean_until_it_can_be_fitted_and_the_run_says_so():
    for _ in ("run", "resumed"):
        results = study(learners=[LassoCV(), "average"], seeds=2, steps=6)
        assert results.complete
        assert "at 8 of its steps (at most 4 in one stream)" in results.notes[0]
    is_mean = np.isclose(predictions(results, "LassoCV"), predictions(results, "average"))
    assert is_mean.tolist() == 2 * [True, True, True, True, False, False]


def test_only_early_fit_failures_fall_back_to_the_mean():
    learners = [
        ("later", Fussy(lambda y: len(y) == 4)),
        ("slow to start", Fussy(lambda y: len(y) < 23)),
        ("misspelt", Ridge(solver="choleski")),
        ("needs counts", PoissonRegressor()),
        ("needs variety", Fussy(lambda y: len(set(y)) == 1)),
    ]
    data = {"x": range(31), "y": [-1.0, -2, *[-3] * 29]}
    results = study(data=data, target="y", learners=learners, steps=30)
    left = dict(re.match(r"(.*?): (\d+) steps", problem).groups() for problem in results.problems)
    assert left == {"later": "1", "slow to start": "3", "misspelt": "30", "needs counts": "30"}
    windowed = study(data=data, target="y", learners=learners[-1:], steps=30, window=25)
    assert windowed.complete
    assert predictions(windowed, "needs variety")[-1] == -3


@pytest.mark.parametrize(
    "make",
    [
        lambda: feature_extraction.RBFSampler(0.001, 5) | linear_model.LinearRegression(),
        lambda: preprocessing.FeatureHasher(4) | linear_model.LinearRegression(),
        lambda: LassoCV(alphas=9, cv=KFold(2, shuffle=True)),
        lambda: GridSearchCV(Pipeline([("m", Ridge())]), {"m": [ExtraTreeRegressor()]}, cv=2),
    ],
)
def test_randomness_nested_in_a_model_is_seeded(make):
    stream = Synthetic("friedman1").online(1, 13)
    case = Case(stream, Questions.online(12)[-3:])
    first, second = (np.ravel(list(resolve(make()).answer(case))) for _ in range(2))
    assert np.array_equal(first, second)
    assert first.dtype == float


def test_an_estimator_that_never_fits_reports_its_own_error():
    results = study(learners=[Fussy(lambda y: 1 / (len(y) - 1))], steps=1)
    assert "ValueError: no" in results.problems[0]
