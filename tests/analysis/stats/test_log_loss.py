"""The log loss of normals, points, quantiles and mixtures, and regret under it."""

import asyncio
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import regret
from analysis.stats import log_loss
from analysis.stats.plateau import find_plateau
from analysis.stats.steps import to_parquet
from regret.commands.report import load_with_settings
from regret.commands.verify.answers import AnswerChecker
from regret.engine.progress import Progress
from regret.store import open_store
from streams.synthetic import Synthetic
from tests.conftest import report, row, study

CELL = 0.01
HELD_OUT = [
    (regret.Plateau, {"sizes": [1, 3, 12], "queries": 3}),
    (regret.Compare, {"examples": 12, "seeds": 3}),
]


def posterior(history, query):
    """Return the exact posterior on `bayes_linear`, whose noise is 0.5."""
    covariance = np.linalg.inv(history.X.T @ history.X / 0.25 + np.eye(len(query)))
    mean = query @ covariance @ history.X.T @ history.y / 0.25
    return regret.Normal(mean, math.sqrt(query @ covariance @ query + 0.25))


def too_sure(history, query):
    normal = posterior(history, query)
    return regret.Normal(normal.mean, normal.std / 2)


def losses(results, learner):
    return results.steps.filter(learner=learner)["loss"].to_numpy()


def of_point(error, earlier, cell=CELL, fallback=None):
    """Return a point's log loss by its definition, given the errors that it may use."""
    count = len(earlier)
    scale = np.sqrt(np.mean(np.square(earlier))) if count else abs(fallback)
    ends = (abs(error) + np.array([cell, -cell]) / 2) / max(scale, cell / 20)
    student, cauchy = (np.diff(stats.t.sf(ends, degrees))[0] for degrees in (max(count, 1), 1))
    return -math.log((count * student + cauchy) / (count + 1))


@pytest.mark.parametrize("scale", [0.0, 0.002, 0.3, 7.0])
def test_the_probabilities_of_all_cells_sum_to_one(scale):
    errors = (np.arange(-50_000, 50_001) + 0.3) * CELL
    scales, counts = np.full(len(errors), scale), np.full(len(errors), 30)
    assert np.exp(-log_loss.of_normal(errors, scales, CELL)).sum() == pytest.approx(1, abs=1e-9)
    assert 0.9995 < np.exp(-log_loss.of_point(errors, scales, counts, CELL)).sum() <= 1


@given(st.floats(-1e100, 1e100), st.floats(0, 1e100), st.integers(0, 10**6), st.integers(-9, 20))
def test_every_loss_and_its_square_are_finite(error, scale, count, decimals):
    errors, scales, cell = np.array([error]), np.array([scale]), 10.0**-decimals
    for loss in (
        log_loss.of_normal(errors, scales, cell),
        log_loss.of_point(errors, scales, np.array([count]), cell),
    ):
        assert -1e-12 <= loss[0] < 1e150


def test_a_cell_far_narrower_than_the_distribution_keeps_its_precision():
    one, cell = np.ones(1), 1e-15
    assert log_loss.of_normal(one, one, cell) == pytest.approx(-np.log(stats.norm.pdf(1) * cell))
    density = (3 * stats.t.pdf(1, 3) + stats.cauchy.pdf(1)) / 4
    assert log_loss.of_point(one, one, 3 * one, cell) == pytest.approx(-np.log(density * cell))


def test_a_fit_in_hindsight_is_scored_by_its_other_errors():
    errors = np.array([50, 0.5, -1, 2])
    expected = [of_point(error, np.delete(errors, at)) for at, error in enumerate(errors)]
    assert log_loss.of_own_errors(errors, CELL) == pytest.approx(expected)


def gappy(history, query):
    return None if history.step % 5 == 0 else regret.Samples([history.y[-1]] * 2 + [999])


@pytest.mark.parametrize("delay", [0, 3])
def test_a_point_uses_the_latest_half_of_the_errors_that_have_arrived(delay):
    results = study(learners=[gappy, "average"], loss="log", steps=22, delay=delay)
    means, steps = (results.steps.filter(learner=name) for name in ("average", "gappy"))
    valid = steps.filter(status="ok").with_columns(error=pl.col("prediction") - pl.col("target"))
    for step, mean in zip(steps.to_dicts(), means.to_dicts(), strict=True):
        arrived = valid.filter(pl.col("step") < step["step"] - delay)["error"].to_numpy()
        error = step["prediction"] - step["target"]
        expected = of_point(error, arrived[len(arrived) // 2 :], fallback=mean["prediction"])
        assert step["loss"] == pytest.approx(expected if step["status"] == "ok" else mean["loss"])
    assert row(results, "average")["relative_loss"] == pytest.approx(1)
    assert "that learner's own earlier errors" in str(results.methods)


@pytest.mark.parametrize(("kind", "settings"), HELD_OUT)
def test_a_held_out_point_uses_its_errors_on_the_last_quarter_of_its_examples(kind, settings):
    results = study(kind, learners="last", loss="log", **settings)
    source = Synthetic("original1")
    assert results.complete
    for step in results.steps.to_dicts():
        size, seed = step["step"], step["seed"]
        y = (source.split(seed, size) if kind is regret.Compare else source.online(seed, size)).y[
            :size
        ]
        kept = size - {1: 0, 3: 1, 12: 3}[size]
        error = step["prediction"] - step["target"]
        assert step["loss"] == pytest.approx(of_point(error, y[kept:] - y[kept - 1], fallback=y[0]))
    assert report().steps.equals(results.steps)


def test_a_held_out_run_under_another_loss_has_no_log_loss_until_it_is_run_again():
    study(regret.Compare, learners="linear", seeds=3)
    with pytest.raises(regret.InputError, match="Run the study again with `loss='log'`"):
        report(loss="log")
    assert study(regret.Compare, learners="linear", seeds=3, loss="log", report=True).complete
    assert not regret.Verify(folder="run").run(quiet=True).differences
    assert "error_rms" not in report(loss="absolute").steps.columns


@pytest.mark.parametrize("frame", ["questions", "predictions"])
def test_verify_notices_changed_errors_on_held_back_examples(frame):
    study(regret.Compare, learners="last", seeds=2, loss="log")
    with open_store(Path("run")) as store:
        rows = pl.read_parquet(store.documents.get(f"record/{frame}"))
        forged = rows.with_columns(pl.col("^.*error_rms$") * 2)
        store.documents.put({f"record/{frame}": to_parquet(forged)})
        checker = AnswerChecker(load_with_settings(store), Progress(quiet=True), run_code=False)
        assert "error_rms" in asyncio.run(checker.check(refits=1)).differences[0]


@pytest.mark.parametrize(("step", "cell"), [(0.25, 0.01), (1, 1), (300, 100)])
def test_a_tables_cell_is_the_finest_place_of_all_its_targets(step, cell):
    targets = [4 * step * 25] * 20 + [step, 3 * step]
    steps = study(
        data={"x": range(22), "y": targets}, target="y", learners="last", loss="log"
    ).steps
    assert steps["cell"].unique().to_list() == [cell]
    assert steps["loss"][-1] < 0.02


@pytest.mark.parametrize("delay", [0, 2])
def test_hedge_is_the_posterior_mixture_of_the_others(delay):
    settings = {"datasets": "bayes_linear", "learners": "bayes,last,hedge", "delay": delay}
    results = study(loss="log", **settings)
    experts = np.column_stack([losses(results, name) for name in ("bayes", "last")])
    for step, loss in enumerate(losses(results, "hedge")):
        weights = np.exp(-experts[: max(step - delay, 0)].sum(axis=0))
        assert loss == pytest.approx(-np.log(weights @ np.exp(-experts[step]) / weights.sum()))
    study(**settings)
    assert report(loss="log").steps["loss"].equals(results.steps["loss"])


def test_the_regret_of_bayes_grows_by_half_its_dimensions_for_each_unit_of_ln_t():
    settings = {"datasets": "bayes_linear", "comparator": "truth", "probes": 0}
    steps = study(learners="bayes", loss="log", steps=400, seeds=60, **settings).steps
    early, late = (steps.filter(step=step)["cumulative_regret"].mean() for step in (25, 400))
    assert (late - early) / math.log(400 / 25) == pytest.approx(5 / 2, rel=0.1)


@pytest.mark.parametrize("comparator", ["truth", "linear", "online:bayes"])
def test_bayes_and_least_squares_are_sublinear_and_an_overconfident_copy_is_linear(comparator):
    settings = {"datasets": "bayes_linear", "comparator": comparator, "seeds": 3, "workers": 1}
    learners = ["bayes", "linear", too_sure, "average"]
    results = study(learners=learners, loss="log", steps=100, probes=800, **settings)
    verdicts = dict(results.summary["learner", "verdict"].rows())
    assert verdicts["too_sure"] == verdicts["average"] == "linear"
    assert verdicts["linear"] == "sublinear"
    assert verdicts["bayes"] == ("flat" if "online" in comparator else "sublinear")
    assert set(results.summary["evidence"]) == {"probes"}


def test_an_exact_learner_is_flat_and_one_that_cannot_learn_is_not(few_candidates):
    settings = {"datasets": "regression_ni11", "comparator": None, "seeds": 3, "steps": 100}
    results = study(learners="linear,last", loss="log", probes=800, **settings)
    assert results.summary["verdict"].to_list() == ["flat", "linear"]
    assert row(results, "linear")["comparator"] == "linear"


@pytest.mark.parametrize(
    ("settings", "of_bayes", "of_last"),
    [
        ({}, 12, 6),
        ({"probes": 0}, 25, 12),
        ({"window": 30}, 60, 30),
        ({"delay": 20}, 50, 25),
        ({"delay": 20, "probes": 0}, 60, 30),
    ],
)
def test_a_points_verdict_covers_the_errors_that_its_spread_comes_from(settings, of_bayes, of_last):
    study_of_both = {"datasets": "bayes_linear", "learners": "bayes,last", "comparator": "truth"}
    results = study(loss="log", steps=100, **study_of_both, **settings)
    assert results.summary["verdict_from"].to_list() == [of_bayes, of_last]


@pytest.mark.parametrize("late", [{"window": 50}, {"delay": 40}])
def test_a_run_that_ends_before_its_spreads_have_settled_gets_no_verdict(late):
    settings = {"datasets": "bayes_linear", "learners": "last", "comparator": "truth", **late}
    results = study(loss="log", steps=100, **settings)
    assert row(results, "last")["verdict"] == "inconclusive"
    assert any("so its verdicts are inconclusive" in note for note in results.notes)
    with pytest.raises(regret.InputError, match="Run more steps"):
        study(loss="log", steps=100, probes=1000, **settings)


def test_a_table_gets_its_verdict_from_its_steps(few_candidates):
    settings = {"datasets": "diabetes", "comparator": None, "steps": 200, "learners": "last"}
    assert row(study(loss="log", **settings), "last")["evidence"] == "steps"
    with pytest.raises(regret.InputError, match="does not apply to a table"):
        study(loss="log", probes=1000, **settings)


def test_probes_for_one_kind_of_loss_are_not_used_for_the_other():
    settings = {"learners": "last", "noise": 1, "comparator": "truth", "steps": 30}
    for loss, other in [("log", "absolute"), ("absolute", "log")]:
        assert row(study(loss=loss, **settings), "last")["evidence"] == "probes"
        assert row(report(loss=other), "last")["evidence"] == "steps"


@pytest.mark.parametrize("count", [1, 5, 40])
def test_the_cost_of_an_unknown_scale_is_what_normal_errors_lose(count):
    rng, n = np.random.RandomState(0), 100_000
    errors, rms = rng.normal(size=n), np.sqrt(rng.chisquare(count, n) / count)
    of_point = log_loss.of_point(errors, rms, np.full(n, count), 1e-7)
    lost = (of_point - log_loss.of_normal(errors, np.ones(n), 1e-7)).mean()
    assert log_loss.cost_of_unknown_scale(np.array([count]))[0] == pytest.approx(lost, rel=0.1)


def test_a_point_that_is_always_off_gets_no_credit_for_the_scale_that_regret_learns():
    def line(rng):
        return regret.Concept(lambda rng, n: rng.normal(size=(n, 1)), lambda X: X[:, 0], noise=1.0)

    async def always_off(history, query):
        return query[0] + 0.5

    chosen = {"datasets": [line], "learners": [always_off], "comparator": "truth", "steps": 60}
    found = row(study(**chosen, loss="log", settle=3000), "always_off")
    assert found["exponent"] == pytest.approx(1, abs=0.15)


def test_a_plateau_in_nats_does_not_depend_on_the_offset_from_rounding():
    """The error's size falls by a tenth with each doubling, which is 1% of the 10 nats."""
    sizes = np.array([25, 50, 100, 200, 400])
    noise = np.random.RandomState(0).normal(0, 0.2, size=(20, 5, 10))
    falling = 10 + noise + math.log(0.9) * np.log2(sizes)[:, None]
    found = find_plateau(falling, sizes, 0.05, in_nats=True)
    assert found.answer == "still improving"
    assert found.gain.low < 0.1 < found.gain.high
    assert find_plateau(10 + noise / 10, sizes, 0.05, in_nats=True).size == 25
