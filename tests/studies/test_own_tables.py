"""What a run on a user's table keeps in its folder, asks again, and leaves out."""

import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret.store import read_store
from regret.studies.online.study import cases_on, plan
from regret.studies.upgrade import load_run
from tests.conftest import ROOT, contents, invoke, report, study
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
    assert any("poly is left out" in note.text for note in by_default.saved.data.notes)
    assert [entry.name for entry in named.learners.entries] == ["poly"]


@pytest.fixture
def old_series():
    """Unpack two runs of Regret 0.2.0 with lags, without their pictures. Never write them again.

    The table of `backwards` runs backwards and has a no-data code. That of `gaps` lacks targets.
    """
    with tarfile.open(ROOT / "tests" / "fixtures" / "series_0_2_0.tar.xz") as archive:
        archive.extractall(filter="data")


@pytest.mark.parametrize(("folder", "is_read_again"), [("backwards", True), ("gaps", False)])
def test_a_series_that_0_2_0_read_otherwise_reports_and_passes_verify(
    old_series, folder, is_read_again
):
    written = pl.read_parquet(f"{folder}/steps.parquet")
    assert report(folder).steps["prediction"].equals(written["prediction"])
    found = regret.Verify(folder=folder, refits=2).run(quiet=True)
    assert found.differences == []
    assert any("read again" in each for each in found.checked) == is_read_again


def test_the_files_order_gives_a_series_of_0_2_0_its_stored_keys(old_series):
    again = regret.load_study("backwards/study.toml", time="none", real="-200")
    with read_store(Path("backwards")) as store:
        (stored,) = cases_on(load_run(store).streams, again)
    assert plan(again).cases[0].keys.tolist() == stored.keys.tolist()


def test_a_series_of_0_2_0_is_exported_in_the_order_in_which_it_ran(old_series):
    assert invoke("export backwards --out q.jsonl").exit_code == 0
    assert "Output: -200" in pl.read_ndjson("q.jsonl")["prompt"][-1]
