"""`report` analyses stored runs again, alone or joined."""

from pathlib import Path

import pytest
from sklearn.linear_model import Lasso

import regret
from tests.conftest import contents, invoke, predictions, report, row, study
from tests.fake_server import FakeServer


def test_a_report_of_some_learners_keeps_its_online_comparator():
    study(datasets="gp_rbf", learners="last,average", comparator="online:bayes")
    results = regret.Report(runs="run", learners="last").run(quiet=True, report=False)
    assert results.summary["learner", "comparator"].rows() == [
        ("last", "bayes"),
        ("bayes", "bayes"),
    ]


@pytest.mark.parametrize("loss", ["squared", "crps"])
def test_a_report_recomputes_hedge_under_its_own_loss(loss):
    settings = {"learners": "linear,knn_v4,conformal:linear,hedge", "steps": 30, "delay": 2}
    before, direct = study(**settings), study(out="direct", loss=loss, **settings)
    again = report(["run"], loss=loss, learners="hedge")
    assert again.steps["loss"].equals(direct.steps.filter(learner="hedge")["loss"])
    assert (predictions(again, "hedge") != predictions(before, "hedge")).any()


def test_joined_runs_keep_their_contamination_table(ask):
    other = FakeServer()
    ask(kind=regret.Compare, seeds=4, out="a", base_url=other.url)
    other.close()
    ask(kind=regret.Compare, seeds=4, out="b", prompts="plain,named")
    (cells,) = report(["a", "b"]).tables["contamination"].rows
    assert cells[:2] == ["original1", "compatible:m (b)"]


def test_named_and_anonymous_runs_are_not_pooled(ask):
    for out in ("named", "anonymous"):
        ask(datasets="diabetes", anonymous=out == "anonymous", out=out)
    results = regret.Report(runs=["named", "anonymous"]).run(quiet=True, report=False)
    assert set(results.summary["learner"]) == {
        "last",
        "compatible:m (named)",
        "compatible:m (anonymous)",
    }


def test_a_report_repeats_no_step_and_needs_neither_data_nor_code(few_candidates, monkeypatch):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i % 7},{i % 5}\n" for i in range(40)))
    first = study(data="t.csv", target="y", learners="lasso,last", steps=39, comparator=None)
    Path("t.csv").unlink()
    monkeypatch.setattr(Lasso, "fit", None)
    assert report().summary.equals(first.summary)
    other = report(loss="squared", learners="last")
    assert other.complete
    assert other.summary["loss_function", "learner"].rows() == [("squared", "last")]
    assert row(report(comparator="linear"), "lasso")["comparator_rule"] == "in-sample linear"


def test_runs_are_pooled_only_where_their_streams_and_learners_are_the_same():
    study(out="a", learners="last,ridge", steps=20, comparator="linear")
    study(
        out="b",
        learners=["average", {"use": "ridge", "name": "ridge", "params": {"alpha": 9}}],
        steps=30,
    )
    study(out="c", learners="last", decimals=1)
    results = report(["a", "b", "c"])
    assert results.summary["dataset", "learner", "steps", "shared_rows"].rows() == [
        ("original1 (a)", "last", 20, 20),
        ("original1 (a)", "ridge (a)", 20, 20),
        ("original1 (a)", "average", 30, 30),
        ("original1 (a)", "ridge (b)", 30, 30),
        ("original1 (c)", "last", 10, 10),
    ]
    assert results.steps.filter(dataset="original1 (a)", step=5)["comparator_loss"].n_unique() == 1
    with pytest.raises(regret.InputError, match="holds another run"):
        report("a", out="b")


def test_a_report_keeps_a_comparator_of_the_users_own():
    heavy = {"use": "ridge", "params": {"alpha": 1e4}}
    first = study(learners=[heavy, "last"], comparator="ridge(alpha=10000.0)")
    assert report().summary.equals(first.summary)
    assert (
        row(report(comparator="ridge"), "last")["final_regret"] > row(first, "last")["final_regret"]
    )
    with pytest.raises(regret.InputError, match="Regret's comparator or your learner"):
        study(learners=[heavy | {"name": "ridge"}], comparator="ridge")


def test_a_report_changes_its_run_only_to_keep_a_new_comparator(fits):
    study(learners="last", comparator="truth")
    before = contents("run")
    assert len(predictions(report(loss="squared"), "last")) == 10
    assert contents("run") == before
    assert report(comparator="lasso").steps.equals(report(comparator="lasso").steps)
    assert fits == [11, 8, 9, 9, 9, 9]  # In sample, and then five folds.


def test_a_report_refuses_an_option_that_its_study_does_not_use():
    study(regret.Compare, learners="last")
    for name, value in [("comparator", "truth"), ("tolerance", 0.1)]:
        with pytest.raises(regret.InputError, match=f"`{name}` does not apply to a compare run"):
            report(**{name: value})


def edited_after_seed_2(slope):
    """Return a version of one dataset. All versions draw the same data for seeds 0 to 2."""

    def line(rng):
        its_slope = slope if rng.bit_generator.seed_seq.entropy[0] > 2 else 1
        return regret.Concept(lambda rng, n: rng.uniform(0, 9, n), lambda X: its_slope * X[:, 0])

    return [line]


@pytest.mark.parametrize("kind", [regret.Simulate, regret.Compare])
def test_two_versions_of_a_function_are_not_pooled_if_any_seed_differs(kind):
    for out, slope, learner in [("a", 1, "last"), ("b", 50, "average"), ("c", 50, "random")]:
        study(kind, datasets=edited_after_seed_2(slope), seeds=3, learners=learner, out=out)
    assert set(report(["a", "b", "c"]).summary["dataset", "learner"].rows()) == {
        ("line (a)", "last"),
        ("line (b)", "average"),
        ("line (b)", "random"),
    }


def test_two_versions_of_a_function_are_not_pooled_if_only_their_probes_differ():
    settings = {"learners": "last", "comparator": "truth", "steps": 20, "probes": 200}
    for out, slope in [("a", 1), ("b", 50)]:
        study(datasets=edited_after_seed_2(slope), out=out, **settings)
    assert report(["a", "b"]).summary["dataset"].to_list() == ["line (a)", "line (b)"]


def test_runs_with_equal_targets_and_other_features_are_not_pooled():
    def version(shift):
        def flat(rng):
            its_shift = shift * (rng.bit_generator.seed_seq.entropy[0] > 2)
            return regret.Concept(lambda rng, n: rng.normal(its_shift, 1, n), lambda X: 0 * X)

        return [flat]

    for out, shift in [("a", 0), ("b", 5)]:
        study(datasets=version(shift), first_seed=3, learners="last", out=out)
    assert report(["a", "b"]).summary["dataset"].to_list() == ["flat (a)", "flat (b)"]


def test_a_report_without_the_learner_that_failed_is_complete():
    study(learners=[("fails", lambda history, query: 1 / 0), "last"], workers=1)
    assert invoke("report run --out all").exit_code == 1
    assert "not complete" in Path("all/paper/methods.md").read_text()
    assert invoke("report run --learners last --out some").exit_code == 0
    assert "not complete" not in Path("some/paper/methods.md").read_text()


def test_two_runs_of_one_table_are_pooled_although_its_probes_have_several_histories():
    settings = {"datasets": "diabetes", "steps": 60, "comparator": "ridge"}
    study(**settings, learners="last", out="a")
    study(**settings, learners="average", out="b")
    summary = report(runs=["a", "b"]).summary
    assert summary["dataset", "evidence"].rows() == [("diabetes", "probes")] * 2
