"""How much data one task carries."""

from regret.engine.jobs.refits import queue
from regret.engine.jobs.refits.tasks import Task
from tests.conftest import study


def test_quick_cases_with_large_streams_are_not_all_sent_in_one_task(monkeypatch):
    tasks, run = [], Task.run
    monkeypatch.setattr(Task, "run", lambda task: tasks.append(task) or run(task))
    monkeypatch.setattr(queue, "_MAX_TASK_BYTES", 1)
    assert study(learners="last", seeds=5, comparator="none").complete
    assert [len(task.cases) for task in tasks if not task.check] == [1] * 5
