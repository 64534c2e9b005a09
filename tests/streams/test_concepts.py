"""Datasets drawn from users' functions and from the built-in families."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import regret
from streams.concepts import ConceptSource
from streams.families import FAMILIES
from streams.synthetic import Drift
from tests.conftest import study


def lines(rng):
    slope = rng.uniform(1, 9)
    return regret.Concept(lambda rng, n: rng.uniform(0, 9, n), lambda X: slope * X[:, 0], noise=0.5)


def by_columns(rng):
    def features(rng, n):
        return np.column_stack([rng.normal(size=n), rng.integers(5, size=n)])

    return regret.Concept(features, lambda X: X[:, 0] - X[:, 0].mean())


def with_the_outer_generator(outer):
    return regret.Concept(lambda rng, n: outer.normal(size=n), lambda X: X + outer.normal())


def with_global_generators(rng):
    shift = random.random()
    return regret.Concept(lambda rng, n: np.random.rand(n, 2), lambda X: X.sum(axis=1) + shift)


FUNCTIONS = [lines, by_columns, with_the_outer_generator, with_global_generators]
BROKEN = """import numpy as np, regret
def raises(rng):
    def target(X):
        return X[:, 3]
    return regret.Concept(lambda rng, n: rng.normal(size=n), target)
def no_concept(rng):
    return 5
def transposed(rng):
    return regret.Concept(lambda rng, n: rng.normal(size=(3, n)), np.sum)
def undefined(rng):
    return regret.Concept(lambda rng, n: rng.normal(size=n), lambda X: np.log(X))
def unseeded(rng):
    return regret.Concept(lambda rng, n: np.random.default_rng().normal(size=n), np.sin)
def negative(rng):
    return regret.Concept(np.sin, np.sin, noise=-1)
def tiny(rng):
    return regret.Concept(lambda rng, n: rng.normal(size=n), lambda X: X / 1000)
def summed(rng):
    return regret.Concept(lambda rng, n: rng.normal(size=n), lambda X: X.sum())
"""


@pytest.mark.parametrize("drift", [None, Drift(100, 50)], ids=["", "drift"])
@pytest.mark.parametrize("function", [*FUNCTIONS, *(family.draw for family in FAMILIES.values())])
def test_a_longer_stream_begins_with_a_shorter_one_however_it_is_drawn(function, drift):
    source, state = ConceptSource("f", function, drift=drift), np.random.get_state()[1].copy()
    source.check(rounding_was_chosen=False)
    short, long = source.online(2, 140), source.with_queries(2, 700, 5)
    assert np.array_equal(short.X, long.X[:140])
    assert np.array_equal(short.y, long.y[:140])
    assert np.array_equal(source.with_queries(2, 20, 5).y[20:], long.y[700:])
    assert not np.array_equal(long.X[:5], long.X[700:])
    assert not np.array_equal(short.y, source.online(3, 140).y)
    assert np.array_equal(state, np.random.get_state()[1])


@pytest.mark.parametrize(
    "function", [lines, by_columns], ids=["its own concept", "always the same"]
)
def test_drift_changes_a_concepts_targets_and_not_its_features(function):
    still = ConceptSource("f", function)
    before, after = still.online(1, 200), replace(still, drift=Drift(80)).online(1, 200)
    assert np.array_equal(before.X, after.X)
    assert np.array_equal(before.y[:80], after.y[:80])
    assert (before.truth[80:] != after.truth[80:]).mean() > 0.9


def test_a_users_function_works_in_all_three_studies_and_repeats_from_its_study_file():
    chosen = {"datasets": [lines], "learners": "linear,last"}
    online = study(**chosen, steps=40, seeds=3, comparator="truth", loss="squared", report=True)
    verdicts = online.summary["dataset", "verdict", "evidence"].rows()
    assert verdicts == [("lines", "sublinear", "probes"), ("lines", "linear", "probes")]
    assert online.steps["comparator_loss"].mean() == pytest.approx(0.25, abs=0.06)
    assert (
        regret.load_study("run/study.toml").run(quiet=True, report=False).steps.equals(online.steps)
    )
    for kind in (regret.Plateau, regret.Compare):
        assert study(kind, **chosen, seeds=20).summary["mean_loss"][0] == pytest.approx(
            0.4, abs=0.1
        )


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("broken:raises", r"broken.py, line 4\): IndexError"),
        ("broken:no_concept", r"line 6\): it must return a regret.Concept"),
        ("broken:transposed", r"line 9\).*has the shape \(3, 128\)"),
        ("broken:undefined", r"line 11\): it gave NaN"),
        ("broken:unseeded", r"line 12\): it does not repeat"),
        ("broken:negative", r"line 15\).*noise"),
        ("broken:tiny", "too little to be rounded.*`decimals`"),
        ("broken:summed", r"line 19\): target\(X\) must give 128 numbers"),
        ("broken:np", "must be a function"),
        ("misspelt:f", r"NameError.*misspelt.py, line 2"),
        ({"use": "gp_rbf", "params": {"length": 2}}, "dimensions, noise, scale, length_scale"),
        ({"use": "garg_tree", "params": {"depth": 99}}, "depth must be from 1 to 20"),
        ({"use": "friedman1", "params": {"noise": 2}}, "takes no name or parameters"),
    ],
    ids=str,
)
def test_a_bad_function_is_refused_before_any_request(ask, server, monkeypatch, dataset, message):
    Path("broken.py").write_text(BROKEN)
    Path("misspelt.py").write_text("\nnupmy")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(regret.InputError, match=message):
        ask(datasets=[dataset])
    assert not server.seen


@pytest.mark.parametrize(
    ("name", "width", "mean_square"),
    [
        *[("bayes_linear", 5, 5), ("gp_rbf", 1, 1), ("garg_linear", 20, 20)],
        *[("garg_sparse_linear", 20, 3), ("garg_tree", 20, 1), ("garg_relu", 20, 20)],
    ],
)
def test_each_family_has_its_published_dimensions_and_scale(name, width, mean_square):
    streams = [ConceptSource(name, FAMILIES[name].draw).online(seed, 100) for seed in range(200)]
    assert streams[0].X.shape == (100, width)
    assert np.mean([stream.truth**2 for stream in streams]) == pytest.approx(mean_square, rel=0.15)
    if name == "garg_tree":
        assert 12 < max(len(set(stream.y)) for stream in streams) <= 16


def test_a_function_that_fails_only_on_a_probes_seed_costs_only_the_probes():
    def rarely(rng):
        assert rng.bit_generator.seed_seq.entropy[0] != 9
        return lines(rng)

    results = study(datasets=[rarely], learners="last", steps=30, comparator="truth")
    assert results.complete
    assert "The probes stopped early" in results.notes[0]


def test_a_function_that_cannot_drift_is_refused():
    def bowl(rng):
        return regret.Concept(lambda rng, n: rng.uniform(-3, 3, n), np.square)

    with pytest.raises(regret.InputError, match="cannot drift"):
        study(datasets=[bowl], drift="abrupt")


def test_a_concept_whose_noise_is_a_function_is_told_what_noise_is():
    with pytest.raises(regret.InputError, match="noise must be a number"):
        regret.Concept(lambda rng, n: rng.normal(size=n), np.sin, noise=lambda X: X)
