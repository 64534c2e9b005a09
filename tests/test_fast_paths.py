import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge

from regret.jobs.refits.tasks import TOLERANCE, disagreement
from regret.learners import catalog
from regret.learners.base import fast_answers
from regret.learners.estimator import Estimator
from regret.learners.fast import linear, sklearn_builder
from regret.questions import Case, Questions
from streams.stream import Stream, numbered
from streams.synthetic import Synthetic
from tests.conftest import predictions, study

LEARNERS = {
    name: catalog.build(name)
    for name in [
        *("linear", "ridge", "poly", "kernel_ridge", "bagging", "average", "last", "random"),
        *catalog.GROUPS["knn"],
        *("knn_k7_uniform_p0.25", "knn_k2_distance_p1", "knn_k11_distance_p1.5"),
    ]
} | {
    "random_forest": Estimator(RandomForestRegressor(12, max_depth=3)),
    "deep_forest": Estimator(RandomForestRegressor(5, random_state=9)),
    "gradient_boosting": Estimator(GradientBoostingRegressor(n_estimators=25)),
    "adaboost": Estimator(AdaBoostRegressor(n_estimators=15)),
}


def awkward_case(seed):
    """Duplicates, constant and repeated columns, integers, offsets, and tiny or huge scales."""
    rng = np.random.RandomState(seed)
    rows, width = rng.randint(12, 70), rng.choice([1, 2, 3, 5, 18])
    X = rng.normal(size=(rows, width))
    y = X @ rng.normal(size=width) + rng.normal(size=rows)
    for column in X.T:
        column[:] = [column, column.round(), column.round(1), 0.1, X[:, 0], column > 0][
            rng.randint(6)
        ]
    X = X * 10.0 ** rng.choice([0, 0, 0, -7, -3, 3, 9], rng.choice([1, width]))
    X += rng.choice([0, 0, 0, 1e3, 1e6])
    y = [y, y.round(), y.round(2), np.full(rows, 0.3)][rng.choice(4, p=[0.3, 0.3, 0.3, 0.1])]
    y = y * 10.0 ** rng.choice([0, 0, -9, -7, 12]) + rng.choice([0, 0, 0, 1e7])
    if rng.rand() < 0.4:
        copies = rng.randint(rows // 2, size=rows)
        X, y = X[copies], y[copies] if rng.rand() < 0.5 else y
    stream = Stream("awkward", seed, X, y, numbered(width), np.full(rows, width))
    questions = [
        Questions.online(rows - 1),
        Questions.online(rows - 1, delay=3, window=9),
        Questions.prefixes(range(1, rows - 3), rows - 4, 4),
    ][rng.randint(3)]
    return Case(
        stream, questions[np.unique([*rng.randint(len(questions), size=3), rng.randint(4)])]
    )


def gap(learner, case):
    fast = fast_answers(learner.fast_path(), case)
    with warnings.catch_warnings(action="ignore"):
        plain = np.array(list(learner.answer(case)))
    return disagreement(fast, plain, case.stream.y), np.isnan(fast).mean()


@pytest.mark.parametrize("name", LEARNERS)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**31))
def test_fast_equals_plain_on_awkward_data(name, seed):
    assert gap(LEARNERS[name], awkward_case(seed))[0] <= TOLERANCE


@pytest.mark.parametrize("name", [*catalog.GROUPS["default"], "ridge", "kernel_ridge", "bagging"])
def test_fast_paths_answer_on_the_papers_data(name):
    case = Case(
        Synthetic("friedman2").online(1, 301), Questions.online(300)[np.array([9, 30, 299])]
    )
    difference, declined = gap(catalog.build(name), case)
    assert difference <= TOLERANCE and declined < 0.5


@pytest.mark.parametrize("name", LEARNERS)
def test_no_bit_depends_on_where_a_task_begins(name):
    case, path = (
        Case(Synthetic("friedman3").online(1, 61), Questions.online(60)),
        LEARNERS[name].fast_path(),
    )
    parts = [fast_answers(path, case.part(part)) for part in np.split(np.arange(60), [7, 8, 41])]
    assert np.array_equal(np.vstack(parts), fast_answers(path, case), equal_nan=True)


def test_what_is_not_covered_has_no_fast_path():
    class Subclass(Ridge):
        pass

    others = [LinearRegression(positive=True), GradientBoostingRegressor(subsample=0.5), Subclass()]
    assert [Estimator(model).fast_path() for model in others] == [None] * 3
    assert Estimator(Ridge(alpha=3)).fast_path()


def test_a_wrong_fast_path_is_dropped_and_reported(monkeypatch):
    study(learners="linear", steps=5)
    monkeypatch.setattr(linear, "least_squares", lambda X, y, q, tol: np.ones((len(q), 1)))
    results, plain = study(learners="linear"), study(learners="linear", plain=True, out="plain")
    assert np.array_equal(predictions(results, "linear"), predictions(plain, "linear"))
    assert results.complete and "linear is refitted plainly" in results.notes[0]
    monkeypatch.delattr(linear, "least_squares")
    assert "differed from a refit" in study(learners="linear").notes[0]


def test_a_changed_private_api_falls_back(monkeypatch):
    monkeypatch.setattr(sklearn_builder, "BestSplitter", lambda: None)
    results = study(learners="bagging", steps=4)
    assert results.complete and results.steps.height == 4 and "TypeError" in results.notes[0]


def test_plain_reuses_no_fast_result(monkeypatch):
    study(learners="linear")
    fits, fit = [], LinearRegression.fit
    monkeypatch.setattr(LinearRegression, "fit", lambda *args: fits.append(1) or fit(*args))
    study(learners="linear")
    assert not fits
    study(learners="linear", plain=True)
    assert len(fits) == 10
