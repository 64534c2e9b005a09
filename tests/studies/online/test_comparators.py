"""The comparators that regret is measured against."""

import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import regret
from regret.engine.jobs.refits import scheduler
from regret.learners import catalog
from regret.learners.estimator import Estimator
from regret.studies.online import comparators
from streams.synthetic import Synthetic
from tests.conftest import report, row, study


def test_regret_against_an_online_learner_is_settled_by_probes_of_both():
    chosen = {"datasets": "bayes_linear", "steps": 60, "seeds": 3, "loss": "squared"}
    results = study(**chosen, learners="ridge,last", comparator="online:bayes")
    bayes = results.steps.filter(learner="bayes")
    assert results.steps.filter(learner="last")["comparator_loss"].equals(bayes["loss"])
    assert set(bayes["cumulative_regret"]) == {0}
    verdicts = results.summary["learner", "verdict", "evidence"].rows()
    assert verdicts[1:] == [("last", "linear", "probes"), ("bayes", "flat", "probes")]
    assert verdicts[0][1] in ("sublinear", "flat")
    same = regret.Report(runs="run").run(quiet=True, report=False)
    assert same.summary.equals(results.summary)
    other = regret.Report(runs="run", comparator="online:ridge").run(quiet=True, report=False)
    assert set(other.summary["evidence"]) == {"steps"}


def test_a_constant_gap_to_an_online_comparator_is_not_called_learning():
    def worse(history, query):
        return history.y[abs(history.X[:, 0] - query[0]).argmin()] + 30

    for data in ({}, {"data": {"x": (x := np.random.RandomState(0).rand(201)), "y": 90 * x}}):
        chosen = data | ({"target": "y", "steps": 200} if data else {"steps": 100, "seeds": 3})
        found = row(study(**chosen, learners=[worse], comparator="online:knn_v4"), "worse")
        assert found["evidence"] == "probes"
        assert found["exponent"] > 0.95


def test_each_comparator_is_a_distribution_under_crps():
    chosen = {
        "datasets": "bayes_linear",
        "learners": "bayes",
        "steps": 300,
        "seeds": 4,
        "probes": 0,
    }
    for comparator in ("truth", "linear"):
        losses = study(**chosen, comparator=comparator, loss="crps").steps["comparator_loss"]
        assert losses.mean() == pytest.approx(0.5 / np.sqrt(np.pi), rel=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"datasets": "friedman2,original4", "comparator": "hindsight", "seeds": 3},
        {
            "datasets": "original3",
            "comparator": "hindsight",
            "seeds": 4,
            "loss": "crps",
            "delay": 4,
        },
        {"datasets": "friedman2", "comparator": "cross-fitted", "loss": "squared"},
    ],
    ids=str,
)
def test_skipping_candidates_that_have_lost_does_not_change_the_comparator(monkeypatch, settings):
    for name in catalog.GROUPS["mlp"][1:]:
        monkeypatch.delitem(catalog.CATALOG, name)
    monkeypatch.setattr(scheduler, "_WORKER_START_SECONDS", 1e9)
    fits, predict = [], Estimator.predict
    monkeypatch.setattr(Estimator, "predict", lambda *given: fits.append(1) or predict(*given))
    settings = settings | {"learners": "last", "steps": 30, "probes": 0}
    raced, fewer = study(**settings), len(fits)
    monkeypatch.setattr(comparators, "_EXPENSIVE_MILLISECONDS", 1e9)
    assert study(out="all", **settings).steps.equals(raced.steps)
    assert fewer < len(fits) - fewer


def test_noisy_data_is_cross_fitted_by_default(few_candidates):
    results = study(datasets="regression_ni22", noise=5, steps=59, learners="last", comparator=None)
    stream, chosen = Synthetic("regression_ni22", noise=5).online(1, 60), row(results, "last")
    model = catalog.build(chosen["comparator"]).estimator
    held_out = cross_val_predict(model, stream.X, stream.y, cv=PredefinedSplit(np.arange(60) % 5))
    assert chosen["comparator_rule"] == "cross-fitted"
    assert results.steps["comparator_loss"].to_numpy() == pytest.approx(
        abs(held_out - stream.y)[1:]
    )
    assert report(comparator="truth").steps["comparator_loss"].to_numpy() == pytest.approx(
        abs(stream.truth - stream.y)[1:]
    )


def test_best_learner_has_no_regret_against_itself():
    results = study(learners="knn_v4,average", comparator="best-learner", steps=30)
    best = row(results, "knn_v4")
    assert (best["comparator"], best["final_regret"], best["best_fit"]) == ("knn_v4", 0, "constant")
    assert "NaN" not in results.summary.write_csv()


def test_expensive_comparator_candidates_are_skipped_and_named(few_candidates):
    assert "left out: kernel_ridge." in study(steps=2100, learners="last", comparator=None).notes[0]


@pytest.mark.parametrize("period", [5, 20])
def test_a_cross_fitted_comparator_has_seen_each_category_of_a_repeating_cycle(
    period, few_candidates
):
    rng, place = np.random.default_rng(0), np.arange(201) % period
    x, effects = rng.normal(size=201), rng.normal(0, 8, period)
    data = {"site": [f"s{each}" for each in place], "x": x, "y": effects[place] + 3 * x}
    settings = {"target": "y", "steps": 200, "learners": "average", "probes": 0}
    results = study(data=data, comparator="cross-fitted", **settings)
    assert results.steps["comparator_loss"].mean() < 0.1
