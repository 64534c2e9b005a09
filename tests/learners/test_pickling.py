"""How a user's code reaches a worker process."""

from pathlib import Path

from tests.conftest import predictions, study


def test_a_module_that_a_worker_must_import_is_refused_if_it_was_changed_in_memory(monkeypatch):
    Path("locked.py").write_text(
        "import threading\nLOCK, K = threading.Lock(), 1.0\n"
        "def constant(history, query):\n    with LOCK: return K"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert set(study(learners="locked:constant").steps["prediction"]) == {1.0}
    monkeypatch.setattr("locked.K", 2.0)
    results = study(learners="locked:constant,last")
    assert "differs from the one in memory" in results.problems[0]
    assert results.steps.height == 10


def test_a_worker_runs_the_code_as_it_is_in_memory(monkeypatch):
    Path("tuned.py").write_text("K = 1.0\ndef constant(history, query): return K")
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr("tuned.K", 2.0)
    assert set(predictions(study(learners="tuned:constant"), "tuned:constant")) == {2.0}
