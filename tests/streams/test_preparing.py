"""From a table to a stream: selecting columns, filling gaps, lags and shuffling."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_diabetes

import regret
from streams import sheet
from streams.preparing import Selection, prepare
from tests.conftest import predictions, row, study
from tests.streams.helpers import PLANE, SMALL, WANDER, A, linear, read

LAGS = Selection(lags=[1, 2])


def test_columns_can_be_excluded_and_words_declared_missing():
    data = {"id": ["a", "b", "c"], "x": ["2", "Unknown", "4"], "y": [1, 2, 3]}
    results = study(data=data, target="y", exclude="ID", missing="unknown", learners="last")
    assert results.notes[1:2] == ["  x: number; 1 missing, filled with the mean of earlier rows"]


def test_skipping_and_filling_use_earlier_rows_and_are_reported():
    prepared = read("x,town,y\n,,1\n2,a,2\n9,b,\n4,b,3\nNA,,4\n100,c,5\n")
    stream = prepared.online(1, 5)
    assert stream.X[:, 0].tolist() == [0, 2, 4, 3, 100]
    assert stream.shown[1][1][3] == "missing"
    assert "Skipped 1 with no target: row 4" in prepared.notes[1]
    assert "2 missing" in prepared.notes[2]


@pytest.mark.parametrize("settings", [{}, {"delay": 2}, {"window": 6}], ids=str)
def test_later_rows_change_no_prediction(settings):
    rng = np.random.RandomState(0)
    frame = pl.DataFrame(
        {
            "x": [None if i % 4 == 1 else rng.rand() for i in range(24)],
            "town": rng.choice(list("abcd"), 24),
            "y": rng.rand(24),
        }
    )
    later = pl.int_range(24) > 14
    changed = frame.with_columns(
        pl.when(later).then(99.0).otherwise("x").alias("x"),
        pl.when(later)
        .then(pl.int_range(24).cast(pl.String) + "new")
        .otherwise("town")
        .alias("town"),
        pl.when(pl.int_range(24) >= 14 - settings.get("delay", 0))
        .then(-5.0)
        .otherwise("y")
        .alias("y"),
    )
    settings = settings | {"target": "y", "steps": 23, "real": "all"}
    learners = "linear,poly,bagging,knn_scaled,knn_v5,average,random,hedge"
    first, second, plain = (
        study(data=data, out=out, learners=learners, plain=out == "c", **settings).steps
        for data, out in [(frame, "a"), (changed, "b"), (frame, "c")]
    )
    early = pl.col("step") <= 14
    assert first.filter(early)["prediction"].equals(second.filter(early)["prediction"])
    assert first["prediction"].to_numpy() == pytest.approx(plain["prediction"].to_numpy(), abs=1e-6)


def test_a_table_is_streamed_once_unless_shuffled():
    settings = {"datasets": "diabetes", "learners": "average", "seeds": 40, "steps": 441}
    assert study(**settings | {"seeds": None}).steps["seed"].n_unique() == 1
    shuffled = row(study(shuffle=True, **settings), "average")
    y = load_diabetes().target
    # More shuffles of the same 442 rows cannot make the interval narrower than those rows allow.
    floor = 1.96 * abs(y - y.mean()).std() / np.sqrt(442)
    assert shuffled["mean_loss_high"] - shuffled["mean_loss"] == pytest.approx(floor, rel=0.15)


def test_plateau_and_compare_work_on_a_table():
    plateau = study(regret.Plateau, datasets="diabetes", learners="linear", seeds=3)
    assert plateau.summary["step"].max() == 342
    assert plateau.steps["query"].max() == 99
    compare = study(regret.Compare, datasets="diabetes", seeds=2)
    assert "knn_scaled" in compare.summary["learner"]


@pytest.mark.parametrize("index", ["Unnamed: 0", "Unnamed: 0.1", "__index_level_0__"])
def test_a_saved_index_is_no_feature(index):
    results = study(data=SMALL.with_row_index(index), target="y", learners="linear", steps=6)
    assert predictions(results, "linear").tolist() == linear(SMALL).tolist()
    assert f"  {index}: left out" in results.notes


def test_an_unnamed_index_of_dates_is_a_feature():
    days = SMALL.select(
        pl.Series("day", [f"2024-01-{d:02}" for d in (1, 2, 4, 5, 9, 11, 12)]), pl.all()
    )
    Path("t.csv").write_text(days.write_csv().removeprefix("day"))
    assert linear("t.csv").tolist() == linear(days).tolist() != linear(SMALL).tolist()


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    "column",
    [
        1_704_067_200 * 10**9 + 3600 * 10**9 * np.arange(30),
        WANDER * 1e11,
        WANDER * 1e25,
        WANDER * 1e-14,
    ],
    ids=["nanoseconds", "large", "huge", "tiny"],
)
def test_least_squares_uses_every_column_whatever_their_scales(column, plain):
    data = PLANE.with_columns(c=column, y=pl.col("y") + (column - column[0]) / np.ptp(column))
    results = study(data=data, target="y", learners="linear,poly", steps=29, plain=plain)
    assert results.steps.filter(pl.col("step") > 12)["loss"].max() < 1e-3
    assert "failed its check" not in str(results.notes)


def test_a_held_out_querys_gap_is_filled_from_its_history_alone():
    def fill(history, query):
        return query[0]

    def mean(history, query):
        return history.X[history.X[:, 1] == 0, 0].mean()

    is_gap = np.arange(30) % 3 == 1
    data = {"a": np.where(is_gap, np.nan, A), "is_gap": is_gap * 1, "y": is_gap * 1}
    chosen = {"data": data, "target": "y", "learners": [fill, mean], "seeds": 3}
    for results in [
        study(regret.Plateau, sizes=[4, 8, 16], queries=7, **chosen),
        study(regret.Compare, examples=8, **chosen | {"seeds": 12}),
    ]:
        filled, means = (results.steps.filter(target=1, learner=n) for n in ("fill", "mean"))
        assert filled.height > 2
        np.testing.assert_allclose(filled["prediction"], means["prediction"], rtol=1e-5)


def test_a_row_of_only_missing_values_is_reported():
    assert "Skipped 1 with no target: row 3" in read("x,y\n1,1\nNA,NA\n2,2\n").notes[1]
    assert "The header is row 3" in read("Prices\n\nx,y\n1,1\n2,2\n").notes[1]


def test_lags_are_earlier_targets_by_the_files_rows():
    seen = prepare("t", sheet.Sheet.of(pl.DataFrame({"y": [1, 2, 3, None, 5, 6, 7]})), "y", LAGS)
    assert seen.frame.columns == ["y lag 1", "y lag 2", "y"]
    assert seen.frame.rows() == [(2, 1, 3), (3, 3, 5), (5, 3, 6), (6, 5, 7)]
    y = np.sin(np.arange(40))
    results = study(data={"y": y}, target="y", lags="2,3", delay=1, learners="linear", steps=30)
    assert results.steps["loss"][4:].max() < 1e-9
    assert results.steps["target"].to_list() == y[5:34].tolist()
