"""The store: its format, its migrations, its readers, and what happens when it breaks."""

import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret.questions import Case, Questions
from regret.store import FILE, database, documents, open_store, read_store, snapshot
from regret.store.formats import FORMAT
from regret.store.predictions import Block
from streams.synthetic import Synthetic
from tests.conftest import ROOT, contents, predictions, shell, study

KILLED = ROOT / "tests" / "fixtures" / "format_1_killed"
"""Regret 0.1.0 stopped at its budget after 9 replies and a lost connection. Given more, it got 4
more replies and was killed, so those are only in the write-ahead log. Never write it again."""


def test_a_full_disk_gets_one_message_and_loses_nothing(ask, server):
    ask()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    line = "simulate --datasets original1 --seeds 1 --learners last --comparator none --out run"
    line += f" --llm compatible:m --base-url {server.url} --concurrency 1"
    done = shell(line, preexec_fn=limit_file_size)
    assert (
        done.returncode == 2
        and "Cannot write to run" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert ask(steps=100).complete and len(server.seen) == 101


def test_an_unusable_folder():
    Path("file").write_text("mine")
    with pytest.raises(regret.InputError, match="Cannot write to file/run"):
        study(out="file/run")


def test_a_file_that_is_not_ours_is_not_overwritten():
    Path("study.toml").write_text("steps = 5")
    with pytest.raises(regret.InputError, match="would be overwritten"):
        study(out=".", report=True)
    assert Path("study.toml").read_text() == "steps = 5"


@pytest.mark.parametrize("damage", ["garbage", "cut", "one byte"])
def test_a_damaged_store_is_reported_and_left_alone(damage):
    value = predictions(study(learners="last"), "last")[3].tobytes()
    store = Path("run", FILE)
    data = store.read_bytes()
    data = {
        "garbage": b"x" * 5000,
        "cut": data[: len(data) // 2],
        "one byte": data.replace(value, b"\1" + value[1:]),
    }[damage]
    store.write_bytes(data)
    with pytest.raises(regret.InputError, match="is damaged"):
        study(learners="last")
    assert store.read_bytes() == data


def test_a_store_from_a_newer_format_is_refused_untouched():
    study(learners="last")
    database = sqlite3.connect(Path("run", FILE))
    database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    database.close()
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(regret.InputError, match="newer Regret"):
        study(learners="last")
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before


def test_a_format_1_store_opens_whole():
    """The fixture must never be written again: it stands for what users have stored."""
    fixture = ROOT / "tests" / "fixtures" / "format_1"
    shutil.copytree(fixture / "run", "run")
    expected = pl.read_parquet(fixture / "steps.parquet")
    assert set(expected["learner"]) == {"mistral:m", "last", "elsewhere"}
    assert regret.Report(runs="run").run(quiet=True, report=False).steps.equals(expected)
    # Nothing listens at this address, and there is no budget: every reply must come from the store.
    again = regret.load_study(fixture / "study.toml", out="run", budget=None)
    assert again.run(quiet=True, report=False).steps.equals(expected)
    assert regret.load_status("run").spent == pytest.approx(expected["cost"].sum())


def dump(folder):
    with closing(sqlite3.connect(Path(folder, FILE))) as connection:
        return list(connection.iterdump())


def test_a_killed_format_1_run_keeps_its_replies_and_its_bill():
    shutil.copytree(KILLED / "run", "run")
    before = contents("run")
    resumed = regret.load_study(KILLED / "study.toml", out="run")
    status = regret.load_status("run")
    assert resumed.dry_run(quiet=True)[0].requests == 20 - 13
    assert status.spent == pytest.approx(0.2625)
    progress = [(each.learner, each.done, each.left) for each in status.learners[:3]]
    assert progress == [("mistral:m", 9, 11), ("last", 20, 0), ("hedge", 9, 11)]
    assert "budget of $0.25" in status.learners[0].why
    assert contents("run") == before

    results = resumed.run(quiet=True, report=False)  # Its budget is spent, so nothing is sent.
    assert len(predictions(results, "mistral:m")) == 13 and "$0.26 is spent" in results.problems[0]
    assert len(regret.load_status("run").runs) == 2


def test_a_migrated_store_has_the_tables_of_a_new_one():
    shutil.copytree(KILLED / "run", "old")
    for folder in ("old", "new"):
        with open_store(Path(folder)):
            pass
    old, new = ({line for line in dump(f) if line.startswith("CREATE")} for f in ("old", "new"))
    assert old == new and len(new) == 8


def migrate_until_killed(folder, statements):
    upgrade = database.upgrade

    def count(_):
        nonlocal statements
        if (statements := statements - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(connection, version):
        connection.execute("PRAGMA cache_size = 1")  # So that half-done work reaches the disk.
        connection.set_trace_callback(count)
        upgrade(connection, version)

    database.upgrade = traced
    with open_store(folder):
        pass


def test_a_migration_that_is_killed_loses_nothing():
    shutil.copytree(KILLED / "run", "unbroken")
    with open_store(Path("unbroken")):
        pass
    for statements in (1, 4, 12, 14, 17, 21, 23):
        folder = Path(shutil.copytree(KILLED / "run", f"killed{statements}"))
        process = multiprocessing.get_context("spawn").Process(
            target=migrate_until_killed, args=(folder, statements)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        with open_store(folder):
            pass
        assert dump(folder) == dump("unbroken")


def test_a_document_may_be_larger_than_sqlites_largest_value(monkeypatch):
    monkeypatch.setattr(documents, "_PART_BYTES", 900)
    large = np.random.default_rng(1).bytes(9001)
    with database.opened(Path("run")) as opened:
        opened.connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
        kept = documents.Documents(opened)
        for data in (large, large[:1800], b""):
            kept.put({"d": data})
            assert kept.get("d") == data


def test_distributions_are_kept_beside_points():
    case = Case(Synthetic("friedman1").online(1, 4), Questions.online(3))
    keys, nan = case.keys, np.nan
    with open_store(Path("run")) as store:
        blocks = [
            Block(case.stream_key, keys, np.array([[1.0], [2.0], [3.0]])),
            Block(case.stream_key, keys[:1], np.array([[[1.0, 0.5]]]), "normal"),
            Block(case.stream_key, keys[1:2], np.array([[[1.0, 3.0]]]), "samples"),
            Block(case.stream_key, keys[2:], np.array([[[2.0, 3.0, 4.0]]]), "samples"),
        ]
        store.predictions.add("learner", blocks)
    with read_store(Path("run")) as store:
        point, normal, samples = (
            store.predictions.get("learner", case, form) for form in ("point", "normal", "samples")
        )
    assert point.values.tolist() == [[1], [2], [3]] and point.found.all()
    assert normal.found.tolist() == [True, False, False] and normal.values[0].tolist() == [[1, 0.5]]
    np.testing.assert_equal(samples.values[:, 0], [[nan, nan, nan], [1, 3, nan], [2, 3, 4]])


@pytest.mark.parametrize("meanwhile", ["checkpoint", "restart", "close"])
def test_a_copy_is_whole_whatever_the_writer_does_meanwhile(monkeypatch, meanwhile):
    writer = sqlite3.connect("live", isolation_level=None)
    writer.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")
    writer.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(50000))")
    copy, acts = shutil.copyfile, [meanwhile]

    def copy_then_write(source, target):
        copy(source, target)
        if acts and acts.pop():
            writer.executescript("INSERT INTO t VALUES (2); PRAGMA wal_checkpoint")
            if meanwhile == "restart":
                writer.execute("CREATE TABLE other (x)")
            elif meanwhile == "close":
                writer.close()

    monkeypatch.setattr(shutil, "copyfile", copy_then_write)
    assert snapshot.copy_database(Path("live"), Path("copy"))
    writer.close()
    with closing(sqlite3.connect("copy")) as reader:
        assert reader.execute("SELECT length(x) FROM t").fetchall() == [(50000,), (1,)]


def test_reading_its_own_store_does_not_cost_a_process_its_lock():
    with open_store(Path("run")) as store:
        store.documents.put({"d": b"new"})
        with read_store(Path("run")) as copy:
            assert copy.documents.get("d") == b"new"
        done = shell("simulate --steps 2 --learners last --comparator none --out run")
    assert done.returncode == 2 and "in use by another run" in done.stderr
