"""Models from River and from the boosting libraries."""

import os
import sqlite3
from pathlib import Path

import polars as pl
import pytest
from river import compose, feature_extraction, forest, linear_model, preprocessing

import regret
from regret.learners.adapters import resolve
from regret.learners.identity import identity_of
from streams.synthetic import Synthetic
from tests.conftest import ROOT, predictions, shell, study

FLATS = pl.read_csv(ROOT / "docs" / "flats.csv").with_columns(
    pl.when(pl.int_range(pl.len()) % 7 != 3).then(pl.col("area", "town", "listed"))
)


def by_town():
    numbers = compose.Select("area", "rooms") | preprocessing.StandardScaler()
    towns = compose.FuncTransformer(lambda x: {"town": x["town"]}) | preprocessing.OneHotEncoder()
    return (numbers + towns) | linear_model.LinearRegression()


def test_an_unseeded_river_model_gets_the_runs_seed_and_is_reused():
    def run(model, out):
        return predictions(study(learners=[("f", model)], steps=60, out=out), "f").tolist()

    assert run(forest.ARFRegressor(3), "a") == run(forest.ARFRegressor(3, seed=1), "b")
    assert run(forest.ARFRegressor(3, seed=2), "c") != run(forest.ARFRegressor(3), "a")
    with sqlite3.connect("a/store.sqlite") as store:
        assert store.execute("SELECT count(DISTINCT learner) FROM predictions").fetchone() == (1,)


def test_a_river_model_gets_text_if_it_accepts_text_and_one_hot_columns_otherwise():
    numeric = preprocessing.StandardScaler() | linear_model.LinearRegression()
    results = study(
        data=FLATS, target="price", learners=[("text", by_town()), ("numeric", numeric)], steps=60
    )
    assert results.complete
    model, expected = by_town(), []
    areas = FLATS["area"].fill_null(
        FLATS["area"].cum_sum().forward_fill() / FLATS["area"].cum_count()
    )
    for row in FLATS.with_columns(areas, pl.col("town").fill_null("missing"))[:61].to_dicts():
        expected.append(model.predict_one(row))
        model.learn_one(row, row["price"])
    assert predictions(results, "text") == pytest.approx(expected[1:], rel=1e-4)


def test_a_river_model_sees_a_category_on_its_first_appearance():
    class Length:
        def learn_one(self, x, y):
            pass

        def predict_one(self, x):
            return len(x["town"])

    for last in ("bb", "ccc"):
        data = {"town": ["a", "a", last], "y": [1, 2, 3]}
        assert predictions(study(data=data, target="y", learners=Length()), "Length")[-1] == len(
            last
        )


@pytest.mark.boosting
def test_boosting_libraries_and_river_answer_every_step_and_print_nothing():
    FLATS.write_csv("flats.csv")
    Path("mine.py").write_text(f"from {__name__} import by_town\npipeline = by_town()")
    learners = (
        "lightgbm:LGBMRegressor,xgboost:XGBRegressor,catboost:CatBoostRegressor,mine:pipeline"
    )
    line = f"simulate --data flats.csv --target price --steps 45 --learners {learners},average"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = shell(f"{line} --comparator none", env=environment)
    assert done.returncode == 0, done.stderr
    told = [line for line in done.stderr.splitlines() if not line.startswith("Fits (")]
    assert len(told) < 15
    assert sum("predicts the mean there" in line for line in told) == 2
    assert not Path("catboost_info").exists()
    assert "[LightGBM]" not in done.stdout + done.stderr
    summary = pl.read_csv("results/simulate/summary.csv")
    assert summary["steps"].to_list() == [45] * 5
    _, xgboost, catboost, _, average = summary["late_loss"]
    assert max(xgboost, catboost) < 0.7 * average


def test_a_river_model_that_was_trained_before_the_run_starts_afresh():
    fresh = feature_extraction.RBFSampler(1, 5) | linear_model.LinearRegression()
    used = fresh.clone()
    for _ in range(50):
        used.learn_one({"x": 1}, 5)
    assert resolve(used).model.predict_one({"x": 1}) == 0
    assert identity_of(resolve(used)) == identity_of(resolve(fresh))
    assert used.predict_one({"x": 1}) > 1


@pytest.mark.parametrize("delay", [0, 4])
def test_a_river_model_has_the_error_that_river_reports(delay):
    pytest.importorskip("river")
    from river import evaluate, linear_model, metrics, preprocessing

    def model():
        return preprocessing.StandardScaler() | linear_model.LinearRegression()

    stream = Synthetic("friedman1").online(1, 81)
    rows = [
        (dict(zip(stream.columns, x, strict=True)), y)
        for x, y in zip(stream.X.tolist(), stream.y.tolist(), strict=True)
    ]

    def rivers_total(count):
        # River's delay of 1 is no delay: the label comes before the next query.
        score = evaluate.progressive_val_score(
            rows[:count], model(), metrics.MAE(), delay=delay + 1
        )
        return score.get() * count

    settings = {"learners": [("river", model())], "datasets": "friedman1", "delay": delay}
    study(steps=30, **settings)
    ours = study(steps=80, **settings).steps["loss"].sum()
    assert ours == pytest.approx(rivers_total(81) - rivers_total(delay + 1), rel=1e-9)
    assert regret.check_learner(model()) is None


@pytest.mark.boosting
@pytest.mark.parametrize(("min_child_samples", "steps_as_mean"), [(20, 39), (2, 3)])
def test_lightgbm_is_the_running_mean_until_it_can_fill_two_leaves(
    min_child_samples, steps_as_mean
):
    params = {"min_child_samples": min_child_samples, "min_data_in_bin": 1}
    learner = {"use": "lightgbm:LGBMRegressor", "name": "light", "params": params}
    results = study(learners=[learner, "average"], steps=41)
    gaps = abs(predictions(results, "light") - predictions(results, "average"))
    assert (gaps > 1e-3).argmax() == steps_as_mean
