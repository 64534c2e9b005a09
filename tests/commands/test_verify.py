"""`verify` passes what is clean, names what was changed, and runs nothing of a stranger's."""

import hashlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret.commands.verify.refits import Refitter
from regret.learners import catalog
from regret.learners.adapters import resolve
from regret.questions import Case, Questions
from regret.store import open_store
from regret.store.saved_run import SavedRun
from streams.synthetic import Synthetic
from tests.conftest import ROOT, contents, invoke, shell, study
from tests.fake_server import FakeServer

OWN_CODE = """
import pathlib
import regret

pathlib.Path("imported").touch()

def wave(rng):
    height = rng.uniform(1, 5)
    return regret.Concept(lambda rng, n: rng.uniform(-5, 5, (n, 1)), lambda X: height * X[:, 0])

def nearest(history, query):
    return history.y[abs(history.X - query).sum(axis=1).argmin()]
"""


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    out = tmp_path_factory.mktemp("clean")
    with closing(FakeServer()) as server:
        study(
            datasets="friedman2",
            learners="knn_v5,last,hedge,conformal:last",
            llm="m=compatible:m",
            base_url=server.url,
            comparator="linear",
            steps=24,
            seeds=2,
            settle=40,
            probes=40,
            out=out,
            report=True,
        )
    return out


@pytest.fixture
def run(clean):
    return shutil.copytree(clean, Path("run"))


@pytest.fixture
def old_run():
    """As Regret 0.1.0 wrote it, less its pictures."""
    return shutil.copytree(ROOT / "tests" / "fixtures" / "release_0_1_0", Path("run"))


def verify(folder="run", **settings):
    return regret.Verify(folder=folder, **settings).run(quiet=True)


def differences(**settings):
    return "\n".join(verify(**settings).differences)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def changed(frame, column, by, **where):
    is_it = pl.all_horizontal(pl.col(key) == value for key, value in where.items())
    assert frame.filter(is_it).height
    return frame.with_columns(
        pl.when(is_it).then(pl.col(column) + by).otherwise(column).alias(column)
    )


def forge(frame, column, by, **where):
    """Change a saved frame, and then write all the files from it, so that they agree with it."""
    with open_store(Path("run")) as store:
        saved = SavedRun.load(store)
        forged = changed(getattr(saved.data, frame), column, by, **where)
        replace(saved, data=replace(saved.data, **{frame: forged})).save(store)
    regret.Report(runs="run", out="run").run(quiet=True)


def edit_hashes(**changes):
    hashes = json.loads(Path("run/hashes.json").read_text())
    Path("run/hashes.json").write_text(json.dumps(hashes | changes))


def update_hash(name):
    hashes = json.loads(Path("run/hashes.json").read_text())["sha256"]
    edit_hashes(sha256=hashes | {name: hashlib.sha256(Path("run", name).read_bytes()).hexdigest()})


def files_named(found):
    return {each.split()[0].rstrip(":") for each in found.differences}


def change_stored_reply(change):
    with closing(sqlite3.connect("run/store.sqlite")) as database, database:
        row, data = database.execute("SELECT rowid, data FROM replies LIMIT 1").fetchone()
        reply = json.loads(zlib.decompress(data))
        data = zlib.compress(json.dumps(reply | {"text": change(reply["text"])}).encode())
        database.execute("UPDATE replies SET data = ? WHERE rowid = ?", (data, row))


def test_a_clean_folder_passes_with_no_network_and_stays_as_it_is(run, monkeypatch):
    before = contents(run)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    found = verify()
    assert found.passed
    assert not found.unchecked
    assert contents(run) == before
    probes = pl.read_parquet("run/probes.parquet").filter(learner="m").height
    assert probes
    assert f"{48 + probes} replies" in found.text()


def test_the_command_exits_by_what_it_finds(run):
    assert shell("verify run").returncode == 0
    edit("run/tables/verdict.md", "linear", "flat")
    done = shell("verify run")
    assert done.returncode == 1
    assert "tables/verdict.md" in done.stdout
    assert "FAILED" in done.stdout
    assert shell("verify nowhere").returncode == 2


def test_each_changed_file_is_named(run):
    cell = Path("run/tables/final_regret.csv").read_text().splitlines()[1].split(",", 1)[1]
    cell = cell.strip('"')
    names = ["tables/final_regret.csv", "tables/final_regret.tex", "report.html"]
    for name in [*names, "paper/tables/final_regret.tex"]:
        edit(run / name, cell, "7" + cell)
    edit("run/paper/methods.md", "24 steps", "240 steps")
    edit("run/study.toml", "steps = 24", "steps = 25")
    summary = pl.read_csv("run/summary.csv")
    changed(summary, "exponent", 1e-4, learner="last").write_csv("run/summary.csv")
    for name, column, by in [("steps", "prediction", 1), ("replies", "reply", "0")]:
        frame = pl.read_parquet(f"run/{name}.parquet")
        changed(frame, column, by, learner="m", seed=2, step=7).write_parquet(f"run/{name}.parquet")
    pl.read_parquet("run/probes.parquet")[1:].write_parquet("run/probes.parquet")
    for suffix in ("png", "pdf"):
        shutil.copy(f"run/figures/loss.{suffix}", f"run/figures/excess.{suffix}")
    Path("run/tables/loss.md").unlink()
    found = verify()
    assert files_named(found) == {
        *(*names, "paper/tables/final_regret.tex", "paper/methods.md", "study.toml", "summary.csv"),
        *("steps.parquet", "replies.parquet", "probes.parquet", "tables/loss.md"),
        *("figures/excess.png", "figures/excess.pdf"),
    }
    assert "learner m, seed 2, step 7, prediction is" in "\n".join(found.differences)


@pytest.mark.parametrize("learner", ["m", "knn_v5", "hedge", "conformal:last"])
def test_a_forged_prediction_is_found_although_the_files_agree_with_it(run, learner):
    forge("predictions", "prediction", 0.5, learner=learner, seed=2, step=7)
    assert f"The record of {learner}: at dataset friedman2, learner {learner}, seed 2, step 7" in (
        differences()
    )


@pytest.mark.parametrize(("learner", "column"), [("m", "prediction"), ("knn_v5", "truth")])
def test_a_forged_probe_is_found(run, learner, column):
    forge("probes", column, 3, learner=learner, seed=5)
    assert f"The record of {learner}: " in differences()


def test_a_forged_target_is_found(run):
    forge("questions", "target", 1, seed=1, step=3)
    assert "seed 1, step 3, query 0, target is" in differences()


def test_a_refit_finds_what_was_forged_in_the_store_too(monkeypatch):
    from sklearn.linear_model import Lasso

    with monkeypatch.context() as patch:
        patch.setattr(Lasso, "predict", lambda self, X: X[:, 0])
        study(learners="lasso", comparator="lasso", report=True)
    found = verify().differences
    assert len(found) == 2
    assert all("A prediction of lasso differs" in each for each in found)


def test_a_fit_that_amplifies_rounding_is_unchecked_and_a_steady_one_is_not():
    case, refitter = Case(Synthetic("friedman2").online(1, 41), Questions.online(40)), Refitter()
    chaotic = resolve(lambda history, query: 100 * np.sin(1e16 * history.X[:, 1]).sum(), "chaotic")
    for learner in (chaotic, catalog.build("gradient_boosting")):
        refitter.compare(learner, case, 39, np.array([50.0]))
    found = refitter.findings(whose="them")
    assert [each.split(".")[0] for each in found.unchecked] == [
        "Among them, the refits of chaotic could not be compared"
    ]
    assert len(found.differences) == 1
    assert "gradient_boosting" in found.differences[0]


@pytest.mark.parametrize("folder", ["run", "old_run"])
def test_a_changed_raw_reply_is_found(folder, request):
    request.getfixturevalue(folder)
    change_stored_reply(lambda text: "1" + text)
    assert "The record of m's replies: " in differences()


def test_a_folder_of_the_first_release_passes_and_keeps_its_format(old_run):
    before = contents(old_run)
    found = verify()
    assert found.passed
    assert contents(old_run) == before
    assert "verdicts" in found.text()
    assert "again to read them correctly" in " ".join(found.unchecked)


def test_tables_of_the_first_release_are_listed_as_unchecked(old_run):
    assert "The tables and the prose were not derived again" in verify().text(width=999)


def test_a_forged_table_is_found_although_its_hash_agrees(run):
    edit("run/tables/verdict.md", "linear", "flat")
    update_hash("tables/verdict.md")
    assert files_named(verify()) == {"tables/verdict.md"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('<path d="M', '<path d="M0 0 '),
        ("<h2>Methods", '<section id="notes">A table</section>\n<h2>Methods'),
    ],
    ids=["picture", "notes"],
)
def test_a_changed_picture_or_note_in_the_page_is_found(run, old, new):
    edit("run/report.html", old, new)
    assert files_named(verify()) == {"report.html"}


def test_files_with_another_layout_are_checked_by_their_hashes(run):
    edit_hashes(layout_version=99)
    edit("run/tables/loss.md", "Mean", "The mean")
    update_hash("tables/loss.md")
    found = verify()
    assert found.passed
    assert "The tables and the prose were not derived" in found.unchecked[0]
    edit("run/tables/verdict.md", "linear", "flat")
    assert files_named(verify()) == {"tables/verdict.md"}


@pytest.mark.parametrize(("column", "passes"), [("exponent", True), ("final_regret", False)])
def test_under_other_verdict_rules_only_the_verdicts_are_unchecked(run, column, passes):
    edit_hashes(rules_version=99)
    changed(pl.read_csv("run/summary.csv"), column, 1, learner="last").write_csv("run/summary.csv")
    update_hash("summary.csv")
    found = verify()
    assert found.passed == passes
    assert found.unchecked[0].startswith("Any verdicts")


def test_a_new_version_number_alone_leaves_nothing_unchecked(run, next_release):
    found = verify()
    assert found.passed
    assert not found.unchecked


@pytest.mark.parametrize("content", ["", "[]", '{"sha256": {}}'])
def test_damaged_hashes_are_a_difference(run, content):
    Path("run/hashes.json").write_text(content)
    assert files_named(verify()) == {"hashes.json"}


def test_a_changed_prediction_of_the_first_release_is_found(old_run):
    steps = pl.read_parquet("run/steps.parquet")
    changed(steps, "prediction", 1, learner="last", step=3).write_parquet("run/steps.parquet")
    assert "steps.parquet: at dataset friedman2, learner last" in differences()


def test_a_report_is_checked_under_its_own_settings_in_place_or_apart(run):
    study(datasets="friedman2", learners="ridge", steps=24, comparator="linear", out="other")
    settings = {"loss": "squared", "width": "column", "label": {"m": "Model"}}
    for out in ("run", "joined"):
        regret.Report(runs=["run", "other"], out=out, **settings).run(quiet=True)
        assert verify(out).passed


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": regret.Plateau, "sizes": [5, 10], "seeds": 2, "queries": 3, "llm_queries": 2},
        {"kind": regret.Compare, "seeds": 3, "prompts": "plain,explain", "examples": 5},
        {"datasets": "gp_rbf", "comparator": "online:bayes", "loss": "crps", "steps": 20}
        | {"samples": 2, "temperature": 1},
        {"data": ROOT / "docs" / "flats.csv", "target": "price", "comparator": "ridge"}
        | {"steps": 45, "settle": 60, "delay": 1},
    ],
    ids=["plateau", "compare", "distributions", "table"],
)
def test_other_studies_pass_whole(ask, settings):
    ask(learners="knn_v5", report=True, **settings)
    found = verify()
    assert found.differences == []
    assert found.unchecked == []


def test_a_run_whose_table_is_absent_says_so_and_one_whose_table_changed_fails(ask):
    shutil.copy(ROOT / "docs" / "flats.csv", ".")
    ask(data="flats.csv", target="price", learners="knn_v5", report=True)
    lines = Path("flats.csv").read_text().splitlines()
    Path("flats.csv").write_text("\n".join([lines[0], *lines[2:]]))
    assert "The dataset flats" in differences()
    Path("flats.csv").unlink()
    found = verify()
    assert found.passed
    assert "plain refits" in found.text()
    assert "examples of flats" in found.unchecked[0]
    assert "compatible:m" in found.unchecked[-1]


def test_a_strangers_code_runs_only_if_allowed(server):
    Path("theirs.py").write_text(OWN_CODE)
    model = ["--llm", "m=compatible:m", "--base-url", server.url]
    line = "simulate --datasets theirs:wave --learners theirs:nearest,last --steps 20 --seeds 1"
    shell(f"{line} --prompts plain,named --comparator truth --out run", *model)
    Path("imported").unlink()
    done = shell("verify run")
    assert done.returncode == 3
    assert not Path("imported").exists()
    assert "40 replies" in done.stdout
    assert "--run-code" in done.stdout
    assert shell("verify run --run-code").stdout.endswith("\nPassed.\n")
    assert Path("imported").exists()
    Path("theirs.py").rename("elsewhere.txt")
    assert shell("verify run --run-code").returncode == 2
    Path("elsewhere.txt").rename("run/theirs.py")
    assert shell("verify run --run-code").stdout.endswith("\nPassed.\n")
    assert shell("simulate --study run/study.toml --dry-run").returncode == 0


def test_a_module_in_the_folder_is_not_imported(run):
    for name in ("loky", "multiprocessing", "numpy"):
        (run / f"{name}.py").write_text("open('../imported', 'w')")
    script = Path(sys.executable).with_name("regret")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([script, "verify", "."], cwd=run, capture_output=True, env=environment)
    assert done.returncode == 0
    assert not Path("imported").exists()


def test_a_pipelines_cache_folder_is_not_read():
    study(learners=[{"use": "poly", "name": "cached", "params": {"memory": "theirs"}}], report=True)
    shutil.rmtree("theirs")
    assert "run_code" in verify().text()
    assert not Path("theirs").exists()


def test_under_other_libraries_the_files_are_derived_from_the_stored_comparator(monkeypatch):
    from sklearn.linear_model import Lasso

    study(learners="knn_v5", comparator="lasso", report=True)
    monkeypatch.setattr("regret.engine.jobs.stored.numeric_versions", lambda: ("others",))
    monkeypatch.setattr(Lasso, "predict", lambda self, X: X[:, 0])
    found = verify()
    assert [each.split(":")[0] for each in found.differences] == ["A prediction of lasso differs"]
    assert "only a sample was checked" in found.unchecked[0]


def test_a_table_that_was_added_is_named(run):
    shutil.copy("run/tables/loss.tex", "run/paper/tables/best.tex")
    Path("run/paper/main.pdf").touch()
    assert verify().unchecked[0].endswith(": paper/main.pdf, paper/tables/best.tex.")


def test_unchecked_verdicts_show_in_the_last_line_and_the_exit_status(run):
    Path("run/paper/main.pdf").touch()
    assert invoke("verify run").exit_code == 0
    edit_hashes(rules_version=99)
    done = invoke("verify run")
    assert done.exit_code == 3
    assert done.stdout.endswith("was found, but not all verdicts could be checked.\n")


def test_a_resumed_run_that_was_killed_is_named_and_does_not_fail():
    study(learners="last", report=True)
    study(learners="last", steps=20)
    with closing(sqlite3.connect("run/store.sqlite")) as database, database:
        database.execute("UPDATE runs SET outcome = 'killed' WHERE id = 2")
    found = verify()
    assert found.differences == []
    assert not found.verdicts_checked
    assert "latest run was killed" in found.unchecked[0]
    edit("run/tables/loss.md", "Mean", "The mean")
    assert files_named(verify()) == {"tables/loss.md"}
