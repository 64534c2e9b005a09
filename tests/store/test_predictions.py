"""How points and distributions are stored."""

import sqlite3
from pathlib import Path

import numpy as np

from regret.questions import Case, Questions
from regret.store import open_store, read_store
from regret.store.database import Database
from regret.store.predictions import Block
from streams.synthetic import Synthetic
from tests.conftest import study


def test_a_study_of_point_predictions_stores_and_writes_no_distribution():
    results = study(learners="linear,last,hedge", loss="crps")
    assert not {"std", "samples"} & set(results.steps.columns)
    assert results.calibration is None
    with sqlite3.connect("run/store.sqlite") as store:
        assert store.execute("SELECT DISTINCT form, width FROM predictions").fetchall() == [
            ("point", 1)
        ]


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
        [point], [normal], [samples] = (
            store.predictions.get("learner", [case], form)
            for form in ("point", "normal", "samples")
        )
    assert point.values.tolist() == [[1], [2], [3]]
    assert point.found.all()
    assert normal.found.tolist() == [True, False, False]
    assert normal.values[0].tolist() == [[1, 0.5]]
    np.testing.assert_equal(samples.values[:, 0], [[nan, nan, nan], [1, 3, nan], [2, 3, 4]])


def test_cases_of_one_stream_read_its_stored_answers_once(monkeypatch):
    streams = [Synthetic("friedman1").online(seed, 6) for seed in (1, 2)]
    cases = [Case(each, Questions.online(5)[i : i + 1]) for each in streams for i in range(5)]
    reads, decompress = [], Database.decompress
    monkeypatch.setattr(Database, "decompress", lambda *a: reads.append(a) or decompress(*a))
    with open_store(Path("run")) as store:
        blocks = [Block(c.stream_key, c.keys, np.array([[i]])) for i, c in enumerate(cases)]
        store.predictions.add("learner", blocks)
        answers = store.predictions.get("learner", cases)
    assert [each.values.item() for each in answers] == list(range(10))
    assert len(reads) == len(blocks)
