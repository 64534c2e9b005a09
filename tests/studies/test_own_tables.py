"""What a run on a user's table keeps in its folder, asks again, and leaves out."""

import numpy as np
import polars as pl
import pytest

import regret
from regret.studies.online.study import plan
from tests.conftest import contents, study
from tests.streams.helpers import days

X, Y = np.random.default_rng(0).normal(size=(2, 41)).round(3)
SERIES = pl.DataFrame({"date": days(41).dt.date(), "x": X, "y": Y})


def test_an_appended_row_that_fills_an_empty_column_asks_no_step_again(ask, server):
    rows = SERIES.with_columns(late=pl.Series([None] * 40 + [5.0]))
    for height in (40, 41, 41):
        rows.head(height).write_csv("t.csv")
        ask(data="t.csv", target="y", steps=30, report=height == 41)
        assert len({seen.prompt for seen in server.seen if "late" in seen.prompt}) == 0
    assert regret.Verify(folder="run").run(quiet=True).differences == []
    ask(data="t.csv", target="y", steps=40)
    assert "late: 5" in max((seen.prompt for seen in server.seen), key=len)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"exclude": "ssn,date", "target": "4"}, ["x", "y"]),
        ({"features": "3", "target": "y", "lags": "1"}, ["date", "x", "y"]),
    ],
)
def test_the_folders_copy_of_a_frame_has_no_unused_column(options, kept):
    data = SERIES.select(pl.format("secret{}", pl.int_range(41)).alias("ssn"), pl.all())
    results = study(data=data, learners="linear", report=True, **options)
    assert pl.read_parquet("run/data.parquet").columns == kept
    assert not any(b"secret1" in content for content in contents("run").values())
    again = regret.load_study("run/study.toml", out="again").run(quiet=True, report=False)
    assert again.steps.equals(results.steps)


def test_poly_sits_out_on_a_wide_table_unless_it_is_named():
    wide = (np.random.default_rng(0).normal(size=(12, 70)), Y[:12])
    by_default, named = (plan(regret.Simulate(data=wide, learners=n)) for n in (None, "poly"))
    assert "poly" not in [entry.name for entry in by_default.learners.entries]
    assert any("poly costs too much" in note.text for note in by_default.saved.data.notes)
    assert [entry.name for entry in named.learners.entries] == ["poly"]
