"""The tree kernels equal scikit-learn on data that is rich in ties."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import (
    AdaBoostRegressor,
    BaggingRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeRegressor

from regret.learners import warm_up
from regret.learners.estimator import Estimator
from regret.learners.fast import gradient_boosting
from regret.learners.fast.trees import draws, exact, grow, lanes, sklearn_builder
from regret.learners.fast.trees.batches import batches_of
from regret.learners.fast.trees.rows import (
    ALL_NODES,
    NO_HINT,
    UNLIMITED,
    no_hints,
    rows_of_each_question,
)
from regret.learners.fast.trees.twin import Fit, twin_workspace_for
from regret.learners.fast.vectors import LANES
from regret.questions import Questions
from tests.conftest import ROOT, study

QUERIES = 30
ENSEMBLES = {
    "random_forest": RandomForestRegressor(6, max_depth=3),
    "bagging": BaggingRegressor(n_estimators=3),
    "gradient_boosting": GradientBoostingRegressor(n_estimators=20),
    "deep_boosting": GradientBoostingRegressor(n_estimators=6, max_depth=6, learning_rate=0.7),
    "adaboost": AdaBoostRegressor(n_estimators=10),
}
KINDS = (
    "two decimals",
    "whole numbers",
    "one-hot",
    "copied columns",
    "huge offsets",
    "nearly equal values",
    "nearly equal gains",
    "tiny targets",
    "overflowing squares",
)


def tie_rich_data(kind, seed):
    """Return features, targets, and one question with `QUERIES` queries."""
    rng = np.random.RandomState(seed)
    examples = int(np.exp(rng.uniform(0.7, 5.8)))
    X = rng.normal(size=(examples + QUERIES, rng.randint(1, 6))).round(2)
    y = (10 * X[:, 0] + 5 * X[:, -1] ** 2 + rng.normal(size=len(X)) + rng.choice([0, 80])).round(2)
    if kind == "whole numbers":
        X, y = X.round(), (y / 5).round()
    elif kind == "one-hot":
        X = np.hstack([np.eye(5)[np.digitize(column, [-1, -0.3, 0.3, 1])] for column in X.T])
    elif kind == "copied columns":
        X = np.hstack([X, -X, X.round(1)])
    elif kind == "huge offsets":
        X, y = X + rng.choice([0, 1e6]), y + 10.0 ** rng.randint(4, 10)
    elif kind == "nearly equal values":
        X = X.round() + rng.randint(4, size=X.shape) * 6e-8
    elif kind == "nearly equal gains":
        y = (y / 10).round() * (1 + rng.normal(size=len(y)) * 10.0 ** rng.randint(-16, -9))
    elif kind == "tiny targets":  # Their impurity is near the least that scikit-learn splits.
        y = y * 10.0 ** rng.randint(-9, -6)
    elif kind == "overflowing squares":
        y = y * 10.0 ** rng.randint(149, 155)
    return X, y, Questions.prefixes([examples], examples, QUERIES)


def fast_and_refitted(name, X, y, question):
    learner, examples = Estimator(ENSEMBLES[name]), question.stop[0]
    with warnings.catch_warnings(action="ignore"):
        refitted = learner.fresh(examples).fit(X[:examples], y[:examples]).predict(X[examples:])
    path = learner.fast_path()
    # A query that is asked alone meets fewer ties, so it takes other branches of the code.
    alone = path(X, y, Questions.prefixes([examples], examples, 1), 0)[0]
    return np.append(path(X, y, question, 0)[0], alone), np.append(refitted, refitted[0])


def assert_equals_refits(name, kind, seeds):
    for seed in seeds:
        X, y, question = tie_rich_data(kind, seed)
        fast, refitted = fast_and_refitted(name, X, y, question)
        # This is far below the promised 1e-6, so that a wrong split shows under a huge offset.
        np.testing.assert_allclose(fast, refitted, 0, 1e-13 * abs(y).max(), err_msg=f"seed {seed}")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensemble_equals_a_refit_on_tied_data(name, kind):
    assert_equals_refits(name, kind, range(25))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["gradient_boosting", "adaboost"])
def test_steps_that_share_lanes_equal_the_same_steps_alone_to_the_last_bit(name, kind):
    """The test above holds a step that is alone to scikit-learn."""
    path, lanes_used = Estimator(ENSEMBLES[name]).fast_path(), 0
    for seed in range(25):
        X, y, _ = tie_rich_data(kind, seed)
        steps = Questions.online(len(y) - 3, delay=seed % 3, window=[None, 40][seed % 2])[-27:]
        steps = replace(steps, count=1 + seed % 3)
        alone = [path(X, y, steps[index : index + 1], 0)[0] for index in range(len(steps))]
        np.testing.assert_array_equal(path(X, y, steps, 0), alone, f"seed {seed}")
        lanes_used += sum(len(batch.y) > 1 for batch, _ in batches_of(X, y, steps, depth=3))
    assert lanes_used >= 25


def test_lanes_find_most_splits_of_ordinary_trees_and_they_are_scikit_learns():
    rng = np.random.RandomState(0)
    X = rng.rand(300, 4).round(2)
    y = np.sin(6 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, len(X))
    shared = lanes.lanes_for(X, np.zeros(LANES, np.int64), depth=3)
    weights = rng.multinomial(len(X), np.ones(len(X)) / len(X), LANES)
    quantum = abs(y).max() * len(X) / 2**29
    shared.weights[:], shared.targets[:] = weights.T, (weights * y).T / quantum * 2**33
    shared.trees[:] = 0, len(X), quantum, abs(y).max(), 0
    lanes.find_certain_splits(shared)
    is_certain = shared.features[1:8] != NO_HINT
    assert is_certain.mean() > 0.8
    for lane in range(LANES):
        tree = DecisionTreeRegressor(max_depth=3).fit(X, y, sample_weight=weights[lane]).tree_
        splits = set(zip(tree.feature, tree.threshold, strict=True))
        found = zip(shared.features[1:8, lane], shared.thresholds[1:8, lane], strict=True)
        assert {split for split in found if split[0] != NO_HINT} <= splits


@pytest.mark.parametrize("kind", KINDS)
def test_the_twin_equals_scikit_learns_tree_to_the_last_bit(kind):
    for seed in range(40):
        X, y, question = tie_rich_data(kind, seed)
        [rows] = rows_of_each_question(X, y, question)
        examples, depth = len(rows.y), [3, UNLIMITED][seed % 2]
        sample = np.random.RandomState(seed).randint(examples, size=examples, dtype=np.uint32)
        tree = DecisionTreeRegressor(max_depth=depth, random_state=seed).fit(X[sample], y[sample])
        fit = Fit(sample, rows.y, np.ones(examples, np.uint32), draws.draw_seed(seed), depth)
        work = twin_workspace_for(rows, is_trusted=True)
        exact.grow_exactly(rows, fit, work, no_hints(1)[0], ALL_NODES, 0)
        assert np.array_equal(rows.predictions, tree.predict(X)), f"seed {seed}"


def test_the_twin_passes_its_self_test():
    assert exact.twin_matches_sklearn()


@pytest.fixture
def sklearn_fits(monkeypatch):
    """Make the twin fail its self-test by one bit. Return a list of the builder's later fits."""
    fits, grow_with_sklearn = [], exact.grow_with_sklearn

    def off_by_a_bit(rows, fit):
        grow_with_sklearn(rows, fit)
        rows.predictions[0] = np.nextafter(rows.predictions[0], np.inf)

    assert exact.twin_matches_sklearn()
    exact.twin_matches_sklearn.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(exact, "grow_with_sklearn", off_by_a_bit)
        assert not exact.twin_matches_sklearn()
    splitter = sklearn_builder.BestSplitter
    monkeypatch.setattr(sklearn_builder, "BestSplitter", lambda *a: fits.append(a) or splitter(*a))
    yield fits
    exact.twin_matches_sklearn.cache_clear()


@pytest.mark.parametrize("name", ENSEMBLES)
def test_scikit_learns_builder_replaces_a_twin_that_differs_by_a_bit(name, sklearn_fits):
    assert_equals_refits(name, "two decimals", range(8))
    assert sklearn_fits
    assert "scikit-learn's builder" in Estimator(ENSEMBLES[name]).fast_path_slowdown()


def test_boosting_replays_no_earlier_tree_for_a_tie_whose_sums_are_exact(sklearn_fits):
    X = np.random.RandomState(0).rand(40 + QUERIES, 3)
    y, question = X.sum(axis=1), Questions.prefixes([40], 40, QUERIES)
    states = draws.draw_seeds(1, 100)

    def exact_stages(y):
        sklearn_fits.clear()
        gradient_boosting.gradient_boosting(X, y, question, 100, 1, 0.1, 3)
        return [states.index(arguments[4].number) for arguments in sklearn_fits]

    spared, replayed = exact_stages(y + 1000), exact_stages(y - y.mean())
    assert 0 < len(spared) < 0.7 * spared[-1]
    assert set(replayed) >= set(range(70))


def test_an_error_in_scikit_learns_builder_is_not_swallowed(sklearn_fits, monkeypatch):
    monkeypatch.setattr(sklearn_builder, "BestSplitter", None)
    with pytest.raises(TypeError):
        assert_equals_refits("bagging", "whole numbers", range(8))


def test_adaboost_leaves_no_tiny_history_to_a_refit():
    X, y, _ = tie_rich_data("two decimals", 0)
    learner = Estimator(AdaBoostRegressor(n_estimators=20))
    fast = learner.fast_path()(X, y, Questions.online(9), 0)[:, 0]
    refitted = [learner.fresh(n).fit(X[:n], y[:n]).predict(X[[n]])[0] for n in range(1, 10)]
    np.testing.assert_allclose(fast, refitted, rtol=1e-13)


@pytest.mark.parametrize("seed", [0, 1, 12345, 2**31 - 2, 2**32 - 1])
def test_a_splitters_state_is_numpys_first_draw(seed):
    assert draws.draw_seed(seed) == np.random.RandomState(seed).randint(2**31 - 1)


def test_the_shared_trees_are_compiled_for_only_one_signature():
    for compile_tree in warm_up.SHARED_TREE_KERNELS:
        compile_tree()
    study(learners="trees", steps=30, workers=1)
    assert len(grow.grow.signatures) == 1
    assert len(exact.grow_exactly.signatures) == 1
    assert len(lanes.find_certain_splits.signatures) == 1


@pytest.mark.slow
def test_the_kernels_give_the_same_answers_without_vector_extensions(tmp_path):
    baseline = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    tests = [f"tests/learners/test_{name}.py" for name in ("trees", "mlp")]
    command = [sys.executable, "-m", "pytest", "-q", *tests]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | baseline, capture_output=True)
    assert result.returncode == 0, result.stdout.decode()


def test_a_wide_table_is_not_copied_for_every_lane():
    X, steps = np.zeros((300, 1000)), Questions.online(299)[-LANES:]
    assert [len(batch.y) for batch, _ in batches_of(X, X[:, 0], steps, depth=3)] == [1] * LANES
