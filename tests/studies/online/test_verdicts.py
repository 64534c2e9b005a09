"""Verdicts, exponents and levels in studies whose right answer is known."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression

import regret
from benchmarks.interval_studies import level_of_a_line
from benchmarks.known_datasets import identity, ordered_table, sum_table
from benchmarks.known_learners import Frozen, always_off, nearest_since_restart
from benchmarks.known_studies import FALLING, LEARNING, NOT_LEARNING, holds
from streams.concepts import ConceptSource
from streams.synthetic import Synthetic
from tests.conftest import report, row, study


def cell(results, learner):
    return next(cells[1] for cells in results.tables["verdict"].rows if cells[0] == learner)


@pytest.mark.parametrize(
    "case", [each for each in NOT_LEARNING if each.settings["comparator"]], ids=lambda c: c.title
)
def test_a_learner_that_does_not_learn_is_not_said_to(case):
    assert not {case.row(run)["verdict"] for run in range(3)} & set(FALLING)


def test_a_learner_on_a_table_is_found():
    case = LEARNING[0]
    assert [case.row(run)["verdict"] for run in range(3)] == ["sublinear"] * 3


def test_a_learner_is_not_called_linear_because_every_fourth_row_serves_it_as_well():
    (case,) = [each for each in LEARNING if "replicates" in each.title]
    rows = [case.row(run) for run in range(3)]
    assert {each["verdict"] for each in rows} <= {"sublinear", "inconclusive"}
    assert all(each["exponent_low"] < 0.6 for each in rows)


def test_a_learner_that_outgrows_a_tables_odd_beginning_is_not_called_linear():
    """The odd rows are the same share of a spread history, so its probes show no learning."""
    for seed in range(4):
        X, y = sum_table(1001, seed)
        y = 0.9 * X.sum(axis=1) + 0.1 * y + 3 * (np.arange(len(y)) < 100)
        settings = {"learners": "linear", "comparator": "linear", "loss": "squared"}
        found = row(study(data=(X, y), steps=1000, out=f"{seed}", **settings), "linear")
        assert found["verdict"] in ("sublinear", "inconclusive", "flat")


def test_whole_number_targets_do_not_make_a_learner_flat_that_cannot_learn():
    def sign(rng):
        return regret.Concept(lambda rng, n: rng.integers(0, 2, (n, 1)) * 1.0, lambda X: X[:, 0])

    results = study(datasets=[sign], decimals=0, steps=100, learners="last", comparator="truth")
    assert row(results, "last")["verdict"] == "linear"


def test_a_function_whose_examples_come_in_an_order_is_judged_by_its_steps():
    def ramp(rng):
        return regret.Concept(lambda rng, n: np.arange(n) + rng.uniform(), lambda X: X[:, 0])

    results = study(datasets=[ramp], steps=100, seeds=3, learners="knn_v4", comparator="truth")
    found = row(results, "knn_v4")
    assert (found["evidence"], found["verdict"]) == ("steps", "linear")
    assert "are not independent" in results.notes[-1]


def test_a_function_whose_sensors_take_turns_is_judged_by_its_steps():
    def sensors(rng):
        def readings(rng, n):
            shocks = rng.normal(size=(n // 7 + 200, 7))
            return lfilter([1], [1, -0.98], shocks, axis=0).reshape(-1, 1)[-n:]

        return regret.Concept(readings, lambda X: X[:, 0])

    results = study(datasets=[sensors], steps=100, seeds=3, learners="knn_v4", comparator="truth")
    assert row(results, "knn_v4")["evidence"] == "steps"
    assert "are not independent" in results.notes[-1]


@pytest.mark.parametrize(
    "features",
    [
        lambda rng, n: rng.normal(size=(n, 3)) @ rng.normal(size=(3, 20)),
        lambda rng, n: rng.permutation(np.random.default_rng(0).normal(size=(n, 20))),
    ],
    ids=["a new covariance for each call", "the same rows for each call"],
)
def test_a_function_whose_queries_are_unlike_its_next_example_is_judged_by_its_steps(features):
    def task(rng):
        return regret.Concept(features, lambda X: X.sum(axis=1), noise=0.5)

    results = study(datasets=[task], steps=100, seeds=3, learners="ridge", comparator="truth")
    assert row(results, "ridge")["evidence"] == "steps"
    assert "are not independent" in results.notes[-1]


@pytest.mark.parametrize(
    "features",
    [
        lambda rng, n: rng.normal(size=(n, 200)),
        lambda rng, n: rng.integers(0, 2, (n, 1)),
        lambda rng, n: rng.integers(0, 4, (n, 4)),
        lambda rng, n: np.column_stack([rng.standard_cauchy(n), np.ones(n)]),
    ],
    ids=["wide", "binary", "a grid", "heavy tails and a constant"],
)
def test_independent_rows_are_not_taken_for_dependent_ones(features):
    source = ConceptSource("task", lambda rng: regret.Concept(features, lambda X: X[:, 0]))
    assert not source.has_dependent_rows


def test_a_learner_that_keeps_improving_after_a_drift_is_found():
    (case,) = [each for each in LEARNING if "drift" in each.title]
    assert case.row(0)["verdict"] == "sublinear"


def test_the_interval_allows_for_a_nearest_neighbour_comparators_shortage_of_data():
    (case,) = [each for each in LEARNING if "smooth" in each.title]
    rows = [case.row(run) for run in range(3)]
    assert [holds(each, case.exponent) for each in rows] == [True] * 3
    assert {each["verdict"] for each in rows} == {"sublinear"}


def test_a_small_constant_excess_is_linear_and_its_size_is_the_level():
    results = study(
        datasets=[identity],
        learners=[always_off],
        steps=100,
        seeds=3,
        comparator="truth",
        loss="squared",
    )
    found = row(results, "always_off")
    assert (found["verdict"], found["exponent"]) == ("linear", pytest.approx(1))
    assert found["level"] == pytest.approx(6.25 / found["average_late_excess"])
    assert found["level_low"] < 6.25 / (100**2 / 12) < found["level_high"]
    assert cell(results, "always_off") == f"linear 1.00 [1.00, 1.00] at {found['level']:.2%}"
    assert "steps 25 to 100" in results.tables["verdict"].title


def test_there_is_no_level_where_the_running_mean_is_as_good_as_the_comparator():
    rng = np.random.RandomState(0)
    data = rng.normal(size=(101, 1)), rng.normal(size=101)
    assert (
        row(study(data=data, steps=100, learners="last", comparator="average"), "last")["level"]
        is None
    )


def test_a_window_that_fills_late_gives_no_verdict_and_an_earlier_one_starts_it():
    settings = {"steps": 100, "learners": "knn_v4", "comparator": "truth"}
    late, earlier = (row(study(**settings, window=window), "knn_v4") for window in (90, 51))
    assert (late["verdict"], late["exponent"]) == ("inconclusive", None)
    assert (earlier["verdict"], earlier["verdict_from"]) == ("linear", 51)
    by_steps = row(study(**settings, window=51, probes=0), "knn_v4")
    assert (by_steps["evidence"], by_steps["verdict_from"]) == ("steps", 51)


@pytest.mark.parametrize("comparator", ["bagging", "gradient_boosting", "knn_v1"])
def test_the_exponent_does_not_absorb_a_flexible_comparators_own_error(comparator):
    against_truth = row(study(steps=100, learners="knn_v4", comparator="truth"), "knn_v4")
    found = row(report(comparator=comparator), "knn_v4")
    assert found["exponent"] == against_truth["exponent"]
    assert holds(found, 0)


def test_the_exponent_does_not_absorb_a_cross_fitted_comparators_shortage(few_candidates):
    settings = {"datasets": "bayes_linear", "loss": "squared", "steps": 500, "seeds": 3}
    results = study(**settings, learners=["linear", ("frozen", Frozen(25))], comparator=None)
    assert (row(results, "linear")["verdict"], row(results, "frozen")["verdict"]) == (
        "sublinear",
        "linear",
    )
    against_truth = row(report(comparator="truth"), "linear")
    assert row(results, "linear")["exponent"] == against_truth["exponent"] > -0.5
    assert row(results, "frozen")["exponent"] == pytest.approx(1)


def test_against_a_comparator_that_cannot_fit_the_function_its_own_limit_counts():
    """Compare with brute force, in which least squares on many examples gives the limit."""
    losses = {25: [], 100: [], 5000: []}
    for seed in range(1000, 1150):
        stream = Synthetic("friedman1").with_queries(seed, 5000, 200)
        for size, found in losses.items():
            model = LinearRegression().fit(stream.X[:size], stream.y[:size])
            found.append(abs(model.predict(stream.X[5000:]) - stream.y[5000:]).mean())
    short, long, limit = map(np.mean, losses.values())
    settings = {"datasets": "friedman1", "learners": "linear", "steps": 100, "seeds": 10}
    found = row(study(**settings, comparator="linear"), "linear")
    assert found["verdict"] == "sublinear"
    assert holds(found, 1 + math.log((long - limit) / (short - limit), 4))
    assert row(report(comparator="truth"), "linear")["exponent"] > 0.7


def test_a_learner_that_beats_the_comparator_is_never_called_linear():
    results = study(datasets="friedman2", learners="linear", comparator="svm", steps=100, seeds=3)
    assert row(results, "linear")["final_regret_high"] < 0
    assert row(results, "linear")["verdict"] == "flat"


def test_an_exact_learner_on_a_table_is_flat():
    counts = np.random.RandomState(0).randint(0, 300, size=(101, 2))
    data = counts, counts.sum(axis=1)
    found = row(study(data=data, steps=100, learners="linear", comparator="linear"), "linear")
    assert (found["verdict"], found["exponent"]) == ("flat", None)


def test_an_excess_that_the_features_rounding_explains_is_flat_and_a_larger_one_is_not():
    def a_little_off(history, query):
        design = np.column_stack([history.X, np.ones(len(history.y))])
        return np.append(query, 1) @ np.linalg.lstsq(design, history.y)[0] + 1

    settings = {"datasets": "regression_ni22", "steps": 100, "seeds": 3, "comparator": "truth"}
    results = study(**settings, learners=["linear", a_little_off])
    assert (row(results, "linear")["verdict"], row(results, "linear")["exponent"]) == ("flat", None)
    assert row(results, "a_little_off")["verdict"] == "linear"
    assert row(results, "a_little_off")["level"] < 0.03


def test_free_probes_go_on_while_the_interval_straddles_a_threshold():
    results = study(datasets="friedman", learners="knn,linear", comparator="truth", steps=100)
    for found in results.summary.iter_rows(named=True):
        low, high = found["exponent_low"], found["exponent_high"]
        assert high - low <= 0.1 or not (low <= 0.75 <= high or low <= 0.95 <= high)


def test_an_interval_with_one_end_is_printed_with_one_end():
    settings = {"datasets": "friedman1", "learners": "linear", "steps": 100, "seeds": 3}
    results = study(**settings, comparator="linear")
    found = row(results, "linear")
    assert found["exponent_low"] is None
    assert f"[< {found['exponent_high']:.2f}]" in cell(results, "linear")


@pytest.mark.parametrize("data", [{}, {"data": ordered_table("", 201, seed=0)}])
def test_the_excess_figure_has_the_ladder_of_probes(data):
    comparator = "spline" if data else "truth"
    results = study(steps=200, learners="knn_v4", comparator=comparator, **data)
    _, ladder = results.figure("excess").axes[0].get_lines()
    sizes, excess = ladder.get_data()
    assert len(sizes) == 5
    assert sizes[1:] / sizes[:-1] == pytest.approx(2, rel=0.07)
    assert (np.diff(excess) < 0).all()


def test_an_unchanged_study_gives_the_same_bits_from_its_store():
    settings = {"steps": 60, "learners": "knn_v4,last", "comparator": "linear", "seeds": 2}
    first = study(**settings)
    assert study(**settings).summary.equals(first.summary)
    assert regret.Report(runs="run").run(quiet=True, report=False).summary.equals(first.summary)


def test_noise_that_hides_a_named_comparators_misfit_does_not_make_the_truth_its_limit():
    def bent(rng):
        return regret.Concept(
            lambda rng, n: rng.normal(size=(n, 5)),
            lambda X: X.sum(axis=1) + 0.13 * (X[:, 0] ** 2 - 1),
            noise=1.0,
        )

    settings = {"learners": "linear", "comparator": "linear", "loss": "squared", "probes": 3200}
    found = row(study(datasets=[bent], steps=100, seeds=3, first_seed=4001, **settings), "linear")
    assert holds(found, -0.17)


def test_one_seed_whose_function_suits_the_comparator_does_not_make_a_fast_learner_linear():
    def partly_linear(rng):
        slope, wave = 5 * rng.normal(size=2)
        return regret.Concept(
            features=lambda rng, n: rng.normal(size=(n, 1)),
            target=lambda X: slope * X[:, 0] + wave * np.cos(2 * X[:, 0]),
            noise=0.5,
        )

    design = {"datasets": [partly_linear], "learners": "linear,average", "comparator": "linear"}
    runs = [
        study(**design, steps=100, seeds=1, first_seed=1000 * run, probes=6400, out=f"{run}")
        for run in range(1, 6)
    ]
    assert "linear" not in [row(results, "linear")["verdict"] for results in runs]
    assert "linear" in [row(results, "average")["verdict"] for results in runs]


def test_the_levels_interval_allows_for_the_easier_functions_that_only_the_probes_met():
    assert level_of_a_line(first_seed=24000, probes=0)["level_low"] > 0.82
    assert level_of_a_line(first_seed=24000)["level_low"] < 0.82  # This is the truth.


def test_a_large_loss_that_the_steps_met_and_the_probes_missed_overrules_them():
    def fails_once(history, query):
        return query[0] + (1000 if (history.seed, history.step) == (1, 70) else 20 / history.step)

    settings = {"datasets": [identity], "comparator": "truth", "steps": 100}
    found = row(study(learners=[fails_once], **settings), "fails_once")
    assert (found["verdict"], found["evidence"]) == ("inconclusive", "steps")


def test_the_interval_on_a_shuffled_table_allows_for_each_shuffles_lucky_examples():
    (case,) = [each for each in LEARNING if "shuffled" in each.title]
    assert sum(holds(case.row(run), case.exponent) for run in range(6)) >= 5


@pytest.mark.parametrize(
    ("dataset", "steps", "period"),
    [
        ("original1", 100, 12),
        ("original1", 100, 24),
        ("original1", 500, 40),
        ("friedman1", 1000, 40),
    ],
)
def test_a_learner_that_restarts_just_before_the_short_history_is_not_said_to_learn(
    dataset, steps, period
):
    for run in range(3):
        settings = {"datasets": dataset, "steps": steps, "first_seed": 1000 * run + 1}
        learner = ("mine", nearest_since_restart(period))
        results = study(learners=[learner], comparator="truth", out=f"{run}", **settings)
        assert row(results, "mine")["verdict"] not in FALLING


def test_a_target_that_depends_on_the_other_rows_of_its_call_gets_no_probes():
    def standardised(X):
        y = X @ [1, 2, 3]
        return 10 * (y - y.mean()) / y.std()

    def task(rng):
        return regret.Concept(lambda rng, n: rng.normal(size=(n, 3)), standardised)

    results = study(datasets=[task], steps=100, seeds=3, learners="linear", comparator="truth")
    assert row(results, "linear")["evidence"] == "steps"
    assert "are not independent" in results.notes[-1]


def test_a_target_with_its_own_noise_is_not_taken_to_depend_on_other_rows():
    def task(rng):
        return regret.Concept(
            lambda rng, n: rng.normal(size=(n, 3)),
            lambda X: X[:, 0] + rng.normal(size=len(X)) + np.random.normal(size=len(X)),
        )

    assert not ConceptSource("task", task).has_dependent_rows
