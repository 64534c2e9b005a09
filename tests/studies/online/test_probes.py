"""Probes, and the verdicts that they decide."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

import regret
from benchmarks.known_datasets import ordered_table
from regret.learners.base import iter_histories
from regret.studies.online.probe_designs import HeldOut, Horizon, LateSteps
from streams.synthetic import Synthetic
from tests.conftest import row, study

ONLINE = {"steps": 100, "comparator": "truth"}


def verdicts(results):
    return dict(results.summary["learner", "verdict"].rows())


def test_probes_settle_the_verdicts_and_change_nothing_else():
    settings = ONLINE | {"learners": "knn_v4,linear,average,last,random,hedge", "report": True}
    probed, bare = study(**settings), study(**settings, probes=0, out="bare")
    cannot_learn = dict.fromkeys(["linear", "average", "last", "random"], "linear")
    assert (
        verdicts(probed)
        == {"knn_v4": "sublinear", "hedge": row(bare, "hedge")["verdict"]} | cannot_learn
    )
    assert probed.summary["evidence"].to_list() == [*["probes"] * 5, "steps"]
    assert set(bare.summary["evidence"]) == {"steps"}
    assert bare.probes is None
    assert set(probed.summary["verdict_from", "verdict_to"].rows()) == {(25, 100)}
    same = ["final_regret", "best_fit", "r2_sqrt", "late_excess", "rank"]
    assert probed.steps.equals(bare.steps)
    assert probed.summary[same].equals(bare.summary[same])
    assert pl.read_parquet("run/probes.parquet").equals(probed.probes)
    assert probed.text().startswith("Verdict on regret")
    assert "*" in probed.tables["verdict"].rows[5][1]
    assert probed.tables["growth"].rows[1:] == [
        [*r] for r in probed.summary["learner", "best_fit"].rows()
    ]


@pytest.mark.parametrize(
    ("settings", "histories"),
    [
        ({}, {12: slice(0, 12), 25: slice(0, 25), 50: slice(0, 50), 100: slice(0, 100)}),
        ({"delay": 20}, {40: slice(0, 20), 100: slice(0, 80)}),
        ({"window": 40, "noise": 2}, {40: slice(0, 40), 100: slice(60, 100)}),
        ({"window": 70}, {70: slice(0, 70), 100: slice(30, 100)}),
    ],
    ids=str,
)
def test_a_probe_is_scikit_learns_prediction_for_a_held_out_query(settings, histories):
    probes = study(**ONLINE, learners="ridge", **settings).probes.filter(seed=7)
    examples = histories[100].stop
    stream = Synthetic("original1", noise=settings.get("noise", 0)).with_queries(7, examples, 50)
    assert set(probes["step"]) >= set(histories)
    for step, shown in histories.items():
        expected = Ridge().fit(stream.X[shown], stream.y[shown]).predict(stream.X[examples:])
        asked = probes.filter(step=step)
        np.testing.assert_allclose(asked["prediction"], expected)
        np.testing.assert_allclose(asked["loss"], abs(expected - stream.y[examples:]))


def test_a_window_gives_linear_regret_and_an_exact_model_is_flat_without_noise():
    for window in (20, 40):
        assert verdicts(study(**ONLINE, learners="knn_v4", window=window)) == {"knn_v4": "linear"}
    for noise, verdict in [(0, "flat"), (1, "sublinear")]:
        exact = study(**ONLINE, learners="linear", datasets="regression_ni22", noise=noise)
        assert verdicts(exact) == {"linear": verdict}


def test_one_seeds_lucky_comparator_makes_no_learner_flat():
    settings = {"datasets": "friedman1", "learners": "linear", "comparator": "linear"}
    found = row(study(**settings, steps=100, first_seed=651), "linear")
    assert found["late_excess"] > 0.3 * found["average_late_excess"]
    assert found["verdict"] != "flat"


def test_on_a_table_that_gets_harder_regret_is_not_called_sublinear():
    X = np.random.RandomState(0).normal(size=(1001, 3)) * np.arange(1, 1002)[:, None] ** 0.7
    found = row(
        study(data=(X, X.sum(axis=1)), steps=1000, learners="knn_v4", comparator="linear"), "knn_v4"
    )
    assert (found["verdict"], found["evidence"]) == ("linear", "steps")


def test_joining_a_run_with_few_probes_does_not_weaken_one_with_many():
    full = study(**ONLINE, learners="knn_v4", out="full")
    study(**ONLINE, learners="knn_v4", probes=40, out="few")
    assert (
        regret.Report(runs=["full", "few"])
        .run(quiet=True, report=False)
        .summary.equals(full.summary)
    )


def test_probes_are_stored_and_a_report_scores_them_anew(fits):
    first = study(**ONLINE, learners="lasso")
    assert len(fits) == 100 + first.probes.n_unique(["seed", "step"])
    asked = len(fits)
    assert ("lasso (probes)", 0) in [
        (s.learner, s.left) for s in regret.load_status("run").learners
    ]
    assert study(**ONLINE, learners="lasso").summary.equals(first.summary)
    assert regret.Report(runs="run").run(quiet=True, report=False).summary.equals(first.summary)
    squared = regret.Report(runs="run", loss="squared").run(quiet=True, report=False)
    np.testing.assert_allclose(squared.probes["loss"], first.probes["loss"] ** 2)
    assert row(squared, "lasso")["evidence"] == "probes"
    assert len(fits) == asked


def test_the_same_command_draws_no_probe_again(monkeypatch):
    first = study(**ONLINE, learners="knn_v4,last")
    monkeypatch.delattr(HeldOut, "cases")
    assert study(**ONLINE, learners="knn_v4,last").probes.equals(first.probes)
    assert regret.Report(runs="run").run(quiet=True, report=False).probes.equals(first.probes)


@pytest.mark.parametrize(
    "change",
    [
        *({"loss": "squared"}, {"probes": 400}, {"window": 40}, {"steps": 60}, {"noise": 1}),
        *({"first_seed": 2}, {"comparator": "linear"}, {"learners": [("last", Ridge())]}),
    ],
    ids=str,
)
def test_a_changed_command_does_not_get_the_earlier_ones_probes(change):
    settings = ONLINE | {"learners": "last", "probes": 3000}
    study(**settings)
    assert study(**settings | change).probes.equals(study(**settings | change, out="new").probes)


def test_a_shorter_runs_probes_do_not_judge_a_longer_one():
    study(**ONLINE, learners="last", out="short")
    for probes, evidence in [(0, "steps"), (None, "probes")]:
        study(steps=400, comparator="truth", learners="last", probes=probes, out="long")
        pooled = regret.Report(runs=["short", "long"]).run(quiet=True, report=False)
        assert pooled.summary["evidence", "verdict_from", "verdict_to"].row(0) == (
            evidence,
            100,
            400,
        )


@pytest.mark.parametrize("cap", [20, 333, 2000])
def test_the_number_of_probes_stays_within_the_limit(cap):
    results = study(**ONLINE, learners="last", loss="squared", probes=cap)
    assert 0.8 * cap <= results.probes.height <= cap


def test_a_users_learner_gets_as_many_probes_as_steps_by_default_and_a_short_ladder():
    def nearest(history, query):
        return history.y[abs(history.X[:, 0] - query[0]).argmin()]

    def constant(history, query):
        return history.y[-1]

    async def paid(history, query):
        return history.y[-1]

    results = study(**ONLINE, seeds=2, learners=[nearest, constant, paid])
    is_for_verdict = results.probes["examples"].is_in([25, 100])
    for probes, count in [(is_for_verdict, 200), (~is_for_verdict, 8 * 8 * 4)]:
        counts = results.probes.filter(probes)["learner"].value_counts()
        assert dict(counts.rows()) == {"nearest": count, "constant": count}
    assert verdicts(results)["nearest"] == "sublinear"
    assert row(results, "paid")["evidence"] == "steps"
    asked = study(**ONLINE, seeds=2, learners=[constant, paid], probes=20_000, settle=3000)
    assert set(verdicts(asked).values()) == {"linear"}
    assert set(asked.summary["evidence"]) == {"probes"}


def test_a_learner_that_fails_its_probes_is_judged_by_its_steps():
    def first_seed_only(history, query):
        return {1: history.y[-1]}[history.seed]

    results = study(**ONLINE, learners=[first_seed_only])
    assert results.complete
    assert results.summary["evidence"][0] == "steps"
    assert "its probes stopped early: KeyError" in results.notes[0]


def test_a_tables_late_steps_are_asked_again_with_a_quarter_of_their_history():
    X, y = ordered_table("easier", 401, seed=1)
    learners = "knn_v4,ridge,average,last"
    results = study(data=(X, y), steps=400, learners=learners, comparator="spline")
    assert verdicts(results)["knn_v4"] == "sublinear"
    assert verdicts(results)["last"] == "linear"
    assert results.summary["verdict_from", "verdict_to"].row(0) == (50, 400)
    asked = results.probes.filter(learner="ridge").sort("history", "step")
    assert set(asked["history"]) >= {"latest 1/4", "ends 1/4", "spread 1/4", "latest 1/16"}
    for step, history, examples, prediction in asked["step", "history", "examples", "prediction"][
        ::25
    ].rows():
        assert step > 200
        assert -1 <= examples - step / int(history.partition("/")[2]) <= 1 + step / 80
        if history.startswith("latest"):
            shown = slice(step - examples, step)
            assert prediction == pytest.approx(
                Ridge().fit(X[shown], y[shown]).predict(X[[step]])[0]
            )


@pytest.mark.parametrize("steps", [24, 900])
def test_a_history_of_both_ends_has_the_first_rows_and_the_latest_that_have_arrived(steps):
    rows = np.arange(steps + 1.0)
    (case,) = regret.Simulate(data=(rows[:, None], rows), steps=steps, delay=3).plan().cases
    design = LateSteps(streams=(case.stream,), horizon=Horizon(steps, delay=3, window=None))
    ends = design.cases(range(design.max_units))["ends 1/4"]
    shown = [pair for each in ends for pair in iter_histories(each.stream, each.questions)]
    assert len({history.step for history, _ in shown}) == design.max_units
    for history, queries in shown:
        arrived, first = history.step - 3, int((history.y == np.arange(len(history.y))).sum())
        assert queries.tolist() == [[history.step]]
        assert history.y[first:].tolist() == list(range(arrived - len(history.y) + first, arrived))
        assert len(history.y) > first == pytest.approx(3 * arrived / 16, rel=0.02, abs=1.3)
        assert len(history.y) == pytest.approx(arrived / 4, rel=0.05, abs=1)


def test_a_spread_history_has_one_of_every_four_earlier_rows_and_no_later_one():
    rows = np.arange(61.0)
    (case,) = regret.Simulate(data=(rows[:, None], rows), steps=60, delay=3).plan().cases
    design = LateSteps(streams=(case.stream,), horizon=Horizon(60, delay=3, window=None))
    spread = design.cases(range(design.max_units))["spread 1/4"]
    shown = [pair for each in spread for pair in iter_histories(each.stream, each.questions)]
    assert sorted(history.step for history, _ in shown) == list(range(32, 61))
    for history, queries in shown:
        assert queries.tolist() == [[history.step]]
        assert history.step - 3 - 8 < history.y.max() < history.step - 3
        assert (history.y // 4).tolist() == list(range(len(history.y)))


@pytest.mark.parametrize("probes", [None, 0])
def test_a_table_that_gets_easier_is_not_taken_for_learning(probes):
    rng, calm = np.random.RandomState(0), np.linspace(1, 0.1, 501)
    for seed in range(5):
        data = rng.normal(size=(501, 2)), calm * rng.normal(size=501)
        results = study(
            data=data,
            steps=500,
            learners="last",
            comparator="average",
            probes=probes,
            out=f"{seed}",
        )
        assert verdicts(results)["last"] in ("linear", "inconclusive")


@pytest.mark.parametrize(
    "settings", [{"drift": "abrupt"}, {"comparator": "best-learner"}, {"steps": 19}], ids=str
)
def test_where_probes_do_not_apply_the_steps_decide_and_asking_is_refused(settings):
    settings = ONLINE | {"learners": "last,average"} | settings
    results = study(**settings)
    assert results.probes is None
    assert set(results.summary["evidence"]) == {"steps"}
    with pytest.raises(regret.InputError, match=r"`probes` (does not apply|needs 20 steps)"):
        study(**settings, probes=100)


def test_a_probe_limit_that_no_learner_could_use_is_refused(ask):
    with pytest.raises(regret.InputError, match="`probes` does not apply to language models"):
        ask(**ONLINE, learners="none", probes=100)
    with pytest.raises(regret.InputError, match="20 steps in a table's last half"):
        ask(datasets="diabetes", steps=30, comparator="ridge", settle=100)
    with pytest.raises(regret.InputError, match="needs `settle=60`"):
        ask(datasets="diabetes", steps=100, comparator="ridge", settle=40)
    with pytest.raises(regret.InputError, match="does not apply to a table with `window`"):
        ask(datasets="diabetes", steps=100, comparator="ridge", settle=100, window=30)
    with pytest.raises(regret.InputError, match="times as many steps as `window`"):
        ask(**ONLINE, settle=100, window=90)
    with pytest.raises(regret.InputError, match="needs `settle=200`"):
        ask(**ONLINE, samples=10, temperature=1, settle=100)
    with pytest.raises(regret.InputError, match="`settle` is for language models"):
        study(**ONLINE, learners="last,hedge", settle=100)


def test_probes_that_are_asked_one_dataset_at_a_time_are_the_same(monkeypatch):
    settings = {
        "datasets": "friedman",
        "learners": "knn_v5,last",
        "comparator": "truth",
        "steps": 40,
    }
    together = study(out="a", **settings)
    monkeypatch.setattr("regret.studies.online.probing._LONG_STREAM", 1)
    apart, order = study(out="b", **settings), ["dataset", "learner", "seed", "step", "query"]
    assert apart.summary.equals(together.summary)
    assert apart.probes.sort(order).equals(together.probes.sort(order))


def test_a_slightly_longer_run_reuses_its_probes():
    settings = {"learners": "knn_v4", "comparator": "truth", "seeds": 3}
    first, longer = (study(steps=steps, **settings) for steps in (100, 107))
    assert longer.probes.equals(first.probes)
    assert longer.summary["evidence"][0] == "probes"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"loss": "log", "probes": 100}, "needs `probes=280` or more"),
        ({"comparator": "hindsigt"}, "Unknown comparator"),
        ({"datasets": "diabetes", "comparator": "truth"}, "true function of diabetes is unknown"),
    ],
)
def test_a_dry_run_refuses_what_the_run_would(options, problem):
    small = {"datasets": "original1", "learners": "last", "steps": 40, "seeds": 1}
    settings = regret.Simulate(**small | options)
    for start in (settings.run, settings.dry_run):
        with pytest.raises(regret.InputError, match=problem):
            start(quiet=True)
