"""`import` makes a run out of a file of predictions alone."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret.commands.status import load_status
from tests.conftest import report, row, study


def sequences(lengths=(3, 1, 30, 45), first_step=0):
    """Return the predictions of a learner that learns and one that is frozen."""
    rng = np.random.RandomState(0)
    step = np.concatenate([np.arange(n) for n in lengths])
    x, noise = rng.normal(size=(2, len(step)))
    rows = pl.DataFrame({"seed": np.arange(len(lengths)).repeat(lengths), "x": x})
    rows = rows.with_columns(step=step + first_step, target=1000 + 5 * x + 0.1 * noise)
    errors = {"learns": 3 / np.sqrt(step + 1), "frozen": 3}
    return pl.concat(
        rows.with_columns(
            learner=pl.lit(name), prediction=pl.col("target") + size * rng.normal(size=len(step))
        )
        for name, size in errors.items()
    )


def imported(rows, write=False, **options):
    rows.write_csv("theirs.csv")
    return regret.Import(file="theirs.csv", out="run", **options).run(quiet=True, report=write)


def total_losses(rows):
    loss = abs(pl.col("prediction") - pl.col("target"))
    return dict(rows.group_by("learner").agg(loss.sum()).rows())


@pytest.mark.parametrize("first_step", [0, 1])
def test_every_row_is_kept_under_its_own_step(first_step):
    rows = sequences(first_step=first_step)
    results, totals = imported(rows), total_losses(rows)
    kept = results.steps.filter(learner="frozen").select("seed", "step", "prediction")
    assert kept.equals(rows.filter(learner="frozen").select(kept.columns))
    frozen = row(results, "frozen")
    assert (frozen["seeds"], frozen["steps"], frozen["comparator"]) == (4, 45, "learns")
    assert frozen["mean_loss"] == pytest.approx(totals["frozen"] / 79)
    assert frozen["final_regret"] == pytest.approx((totals["frozen"] - totals["learns"]) / 4)
    ends = results.steps.filter(learner="frozen").group_by("seed").last()["cumulative_regret"]
    assert ends.mean() == pytest.approx(frozen["final_regret"])
    assert results.complete


def test_a_heuristic_is_neither_charged_nor_marked_for_the_step_with_no_examples():
    results = imported(sequences())
    average = row(results, "average")
    assert average["mean_loss"] < 10  # A guess of zero would lose 1,000 at each first step.
    assert (average["seeds"], average["shared_rows"]) == (4, 75)
    assert average["relative_loss"] == pytest.approx(1, abs=0.01)
    assert not any("lack steps" in each.text for p in results.methods for each in p.sentences)
    assert "†" not in results.text()
    assert "steps]" not in results.tables["verdict"].text()


def test_93_sequences_of_unequal_length_tell_a_learner_from_a_frozen_one():
    rows = sequences(np.random.RandomState(1).randint(5, 120, 93))
    exact = rows.filter(learner="frozen").with_columns(learner=pl.lit("best"), prediction="target")
    results = imported(pl.concat([rows, exact]))
    verdicts = [row(results, name)["verdict"] for name in ("learns", "frozen", "best")]
    assert verdicts == ["sublinear", "linear", "flat"]
    assert row(report(comparator="online:average"), "learns")["final_regret"] < 0


@pytest.mark.usefixtures("few_candidates")
def test_features_let_baselines_and_a_fitted_comparator_run(monkeypatch):
    monkeypatch.setitem(regret.learners.catalog.GROUPS, "default", ("linear", "average"))
    monkeypatch.setattr("regret.commands.recorded_sequences._FOR_TABLES", ["default"])
    rows = sequences(first_step=1)
    results = imported(rows, features="x")
    own = rows.filter(learner="frozen", seed=3)
    slope, intercept = np.polyfit(own["x"][:9], own["target"][:9], 1)
    tenth = results.steps.filter(learner="linear", seed=3, step=10)
    assert tenth["prediction"].item() == pytest.approx(slope * own["x"][9] + intercept)
    assert row(results, "frozen")["comparator_rule"] == "cross-fitted"
    assert tenth["comparator_loss"].item() < 0.5


def test_the_folder_works_with_a_second_import_report_status_and_verify():
    rows = sequences()
    imported(rows.filter(learner="learns"))
    results = imported(rows.filter(learner="frozen"), write=True)
    Path("theirs.csv").unlink()
    Path("run").rename("moved")
    assert row(results, "frozen")["mean_loss"] == pytest.approx(total_losses(rows)["frozen"] / 79)
    assert report("moved").summary.equals(results.summary)
    assert load_status("moved").runs[-1].state == "complete"
    found = regret.Verify(folder="moved").run(quiet=True)
    assert (found.differences, found.verdicts_checked) == ([], True)


def test_several_datasets_and_a_learner_with_a_heuristics_name_are_kept():
    rows = sequences().with_columns(pl.col("learner").replace("frozen", "average"))
    both = [rows.with_columns(dataset=pl.lit(name)) for name in ("friedman1", "b")]
    summary = imported(pl.concat(both)).summary
    assert set(summary["dataset"]) == {"friedman1", "b"}
    assert {"average", "average (baseline)"} < set(summary["learner"])


def edited(column, value):
    at = (pl.col("learner") == "frozen") & (pl.col("seed") == 0) & (pl.col("step") == 1)
    return sequences().with_columns(pl.when(at).then(value).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("rows", "options", "problem"),
    [
        (edited("target", 5.0), {}, "Rows 3 and 82 .* differ in 'target'"),
        (edited("x", 5.0), {"features": "x"}, "differ in 'x'"),
        (edited("target", None), {}, "Row 82 .* needs a target"),
        (edited("x", np.inf), {"features": "x"}, "Row 82 .* over the limit"),
        (sequences().with_columns(x=None), {"features": "x"}, "'x' .* is empty"),
        (sequences().vstack(sequences()[:1].with_columns(learner=pl.lit("Total"))), {}, "a total"),
        (edited("seed", -1), {}, "Row 82 .* needs a seed"),
        (pl.concat([sequences()] * 2), {}, "repeats a step"),
        (sequences().drop("step"), {}, "needs a column 'step'"),
        (sequences().with_columns(query=1), {}, "several queries"),
        (sequences([1, 1]), {}, "more than one step"),
        (sequences(), {"features": "target"}, "cannot be in `features`"),
    ],
)
def test_a_file_that_is_not_of_sequences_is_refused_and_nothing_is_written(rows, options, problem):
    with pytest.raises(regret.InputError, match=problem):
        imported(rows, **options)
    assert not Path("run").exists()


def test_features_are_refused_for_a_run_that_has_its_own():
    study(learners="last")
    with pytest.raises(regret.InputError, match="has its features already"):
        imported(sequences(), features="x")


def test_a_comparator_cannot_be_fitted_without_features():
    imported(sequences())
    with pytest.raises(regret.InputError, match="no features to fit"):
        report(comparator="cross-fitted")


def test_an_import_that_failed_half_way_is_finished_by_the_same_command(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("regret.engine.jobs.refits.job.refit_all", None)
        with pytest.raises(ExceptionGroup):
            imported(sequences())
    assert row(imported(sequences()), "last")["steps"] == 45


def test_an_empty_first_prediction_is_not_invalid_if_the_learner_never_has_one():
    rows = sequences().with_columns(pl.when(pl.col("step") > 0).then("prediction"))
    assert row(imported(rows), "frozen")["invalid_steps"] == 0


def test_a_verdict_says_why_it_leaves_out_the_last_steps():
    reason = "too few groups reach"
    results = imported(sequences([30, 30, 45]))
    assert reason in next(each.text for each in results.found if each.learner == "frozen")
    assert reason in results.tables["verdict"].note
    assert reason in " ".join(results.emphasis.terminal[-1].note.split())
    Path("run").rename("uneven")
    assert reason not in str(imported(sequences([30, 30])).findings)


def test_seeds_may_be_names_and_a_second_import_finds_its_own_by_name():
    rows = sequences([3, 4, 5]).with_columns(seed=pl.format("P0{}", "seed"))
    imported(rows.reverse(), features="x")
    later = rows.filter(learner="frozen", seed="P02").with_columns(learner=pl.lit("later"))
    results = imported(pl.concat([later, later.with_columns(seed=pl.lit("P00b"))]), features="x")
    groups = results.steps.select("seed", "group").unique().sort("seed")
    assert groups.rows() == [(1, "P00"), (2, "P01"), (3, "P02")]
    kept = results.steps.filter(learner="later").select("step", "prediction", seed="group")
    assert kept.equals(later.select(kept.columns))


def test_named_seeds_are_refused_by_a_run_that_has_only_numbers():
    study(learners="last")
    with pytest.raises(regret.InputError, match="has names in `seed`, but the run has no groups"):
        imported(sequences().with_columns(seed=pl.format("P{}", "seed")))


def test_a_file_with_other_column_names_is_told_which_to_rename():
    rows = sequences().rename({"learner": "method", "prediction": "y_pred"})
    problem = r"lacks 'learner' and 'prediction'\. It has .*'method' and 'y_pred'\. Rename"
    with pytest.raises(regret.InputError, match=problem):
        imported(rows)
