"""The files that a run writes to its folder."""

import json
import multiprocessing
from pathlib import Path

import pytest

import regret
from analysis.report.figures.figure_spec import FigureSpec
from tests.conftest import contents, invoke, study


def a_small_report(out):
    return study(learners="last", comparator="truth", report=True, out=out).complete


def test_a_new_run_removes_its_stale_outputs_and_keeps_the_users_files():
    invoke("simulate --steps 3 --datasets original1 --learners last --comparator truth")
    Path("results/simulate/figures/mine.png").write_text("mine")
    invoke("simulate --steps 3 --datasets original1 --learners last --comparator none")
    assert {f.stem for f in Path("results/simulate/figures").iterdir()} == {"loss", "mine"}
    assert "tables/growth.md" not in json.loads(Path("results/simulate/files.json").read_text())


def test_only_the_figures_that_changed_are_drawn_again(monkeypatch):
    drawn, picture = [], FigureSpec.render
    monkeypatch.setattr(FigureSpec, "render", lambda self: drawn.append(self) or picture(self))
    settings = {"learners": "last", "comparator": "truth", "report": True, "workers": 1}
    study(**settings)
    first, drawn[:] = contents("run/figures"), []
    Path("run/figures/regret.pdf").unlink()
    study(**settings)
    assert len(drawn) == 1
    assert contents("run/figures") == first
    study(**settings | {"comparator": "linear"})
    changed = {path.stem for path, data in contents("run/figures").items() if data != first[path]}
    assert changed == {"regret", "excess", "growth", "verdict", "fits_last"}
    assert len(drawn) == 6


def test_figures_are_the_same_from_any_process():
    for workers in (1, 2):
        study(learners="last", comparator="truth", report=True, workers=workers, out=f"{workers}")
    assert sorted(contents("1/figures").values()) == sorted(contents("2/figures").values())


def test_a_report_can_be_written_inside_a_users_process_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(a_small_report, ["run"]) == [True]


def test_an_unwritable_output_folder_is_named():
    Path("file").write_text("mine")
    with pytest.raises(regret.InputError, match="Cannot write to file/run"):
        study(out="file/run")


def test_a_users_file_in_the_output_folder_is_not_overwritten():
    Path("study.toml").write_text("steps = 5")
    with pytest.raises(regret.InputError, match="would be overwritten"):
        study(out=".", report=True)
    assert Path("study.toml").read_text() == "steps = 5"
