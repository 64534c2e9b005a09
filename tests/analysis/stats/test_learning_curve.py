"""How many examples a baseline needs to match a user's learner."""

import math

import pytest
from sklearn.neighbors import KNeighborsRegressor

import regret
from analysis.stats.intervals import Estimate
from analysis.stats.learning_curve import match_gaps
from benchmarks.known_datasets import ordered_table, sometimes_tall
from streams.synthetic import Synthetic
from tests.conftest import study


def latest_30(history, query):
    """Predict as `knn_v4` does with 30 examples."""
    return history.y[-30:][((history.X[-30:] - query) ** 2).sum(axis=1).argmin()]


async def billed_latest_30(history, query):
    return latest_30(history, query)


def exact(history, query):
    x = query[0]
    return x + 10 * math.sin(5 * math.pi * x / 100) + 10 * math.cos(6 * math.pi * x / 100)


ONLINE = {"steps": 100, "comparator": "truth", "seeds": 8}


@pytest.mark.parametrize(
    ("learner", "settings", "its_examples"),
    [
        (latest_30, ONLINE, 100),
        (billed_latest_30, ONLINE, 76),
        (latest_30, {"data": ordered_table("", 401, 0), "steps": 400, "comparator": "spline"}, 300),
        (
            latest_30,
            {"kind": regret.Plateau, "sizes": "10,20,40,80", "seeds": 100, "queries": 10},
            80,
        ),
    ],
    ids=["probes", "steps", "table", "plateau"],
)
def test_a_baseline_needs_as_many_examples_as_its_copy_uses(learner, settings, its_examples):
    results = study(learners=[("mine", learner), "knn_v4"], **settings)
    (found,) = results.efficiency.to_dicts()
    assert (found["learner"], found["baseline"]) == ("mine", "knn_v4")
    assert 12 < found["low"] < found["examples"] < found["high"] < 70
    assert found["examples"] == pytest.approx(30, rel=0.2)
    assert found["learner_examples"] == its_examples


def test_a_match_beyond_the_runs_own_length_is_found_up_to_four_times_it():
    stream = Synthetic("original1").online(999, 250)
    model = KNeighborsRegressor(1).fit(stream.X, stream.y)

    def has_seen_250(history, query):
        return model.predict(query[None])[0]

    results = study(**ONLINE, learners=[has_seen_250, exact, "knn_v4"])
    some, never = results.efficiency.to_dicts()
    assert 150 < some["examples"] < 400
    assert (never["examples"], never["high"], never["max_examples"]) == (None, None, 400)
    assert results.tables["efficiency"].rows[1][-1] == "over 400"


def test_a_run_of_baselines_alone_has_no_efficiency():
    results = study(**ONLINE, learners="knn_v4,last,hedge")
    assert results.efficiency is None
    assert "efficiency" not in results.tables


def test_a_power_law_is_interpolated_exactly():
    sizes = [10, 20, 40, 80]
    gaps = [Estimate(*[1 / size - 1 / 27] * 3) for size in sizes]
    assert match_gaps(sizes, gaps, level=1 / 27)[:3] == pytest.approx([27] * 3)


def test_a_baseline_that_falls_behind_again_has_not_matched():
    gaps = [Estimate(gap) for gap in (1, -1, 1)]
    assert match_gaps([10, 20, 40], gaps, level=5).examples == math.inf


def test_the_interval_allows_for_a_curve_that_collapses_between_two_sizes():
    """Least squares in 20 dimensions has a loss of 1 - n / 21, and none from 21 examples."""
    sizes, level = [3, 6, 12, 25, 50], 1 - 18 / 21
    gaps = [Estimate(*[max(1 - size / 21, 1e-4) - level] * 3) for size in sizes]
    found = match_gaps(sizes, gaps, level=level)
    assert 12 <= found.low <= found.examples < 18 < found.high <= 25


def test_a_peak_of_least_squares_between_two_doubling_sizes_is_not_missed():
    """By brute force, `linear` is ahead at 25 examples, behind at 36, and ahead again from 39."""

    def in_35_dimensions(rng):
        weights = rng.choice([-1.0, 1.0], size=35)
        return regret.Concept(lambda rng, n: rng.normal(size=(n, 35)), lambda X: X @ weights, 1.0)

    def shrunken(history, query):
        return 0.4 * query @ (history.X.T @ history.y) / (len(history.y) + 35)

    results = study(
        datasets=[in_35_dimensions], learners=["linear", shrunken], comparator="truth", steps=100
    )
    (found,) = results.efficiency.to_dicts()
    assert found["examples"] > 36
    assert found["low"] < 39 < found["high"]


@pytest.mark.parametrize("kind", [regret.Plateau, regret.Simulate])
def test_a_baseline_that_is_far_worse_on_the_seeds_with_large_targets_does_not_match(kind):
    settings = (
        {"steps": 200, "comparator": "truth", "seeds": 16}
        if kind is regret.Simulate
        else {"seeds": 40}
    )
    learners = [("mine", KNeighborsRegressor(1)), "linear"]
    results = study(kind, datasets=[sometimes_tall], learners=learners, **settings)
    assert results.efficiency["examples"].to_list() == [None]
    assert results.tables["efficiency"].rows[0][-1].startswith("over ")


@pytest.mark.parametrize(
    ("sizes", "losses"), [([20, 50, 100], [3.7, 0.005, 0.005]), ([10, 20, 50], [4.4, 3.7, 0.005])]
)
def test_the_interval_allows_for_a_cliff_in_the_first_or_last_segment(sizes, losses):
    """Least squares in 40 dimensions has these losses, and falls to 1.7 at 36 examples."""
    gaps = [Estimate(loss - 1.7, loss - 1.71, loss - 1.69) for loss in losses]
    match = match_gaps(sizes, gaps, level=1.7)
    assert match.low <= 36 <= match.high
