"""The estimate of the time that is left."""

import asyncio
from types import SimpleNamespace

from regret.engine import progress


def test_no_time_is_estimated_from_steps_that_finished_together(monkeypatch, capsys):
    clock, scheduled = SimpleNamespace(now=0), []
    loop = SimpleNamespace(call_later=lambda _, action: scheduled.append(action))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(asyncio, "get_running_loop", lambda: loop)
    counter = progress.StepCounter(progress.Progress(), "m", 300)
    for seconds in (100, 130):
        clock.now = seconds
        for _ in range(100):
            counter.advance()
        scheduled.pop()()
    assert capsys.readouterr().err.splitlines() == ["m: 100 of 300", "m: 200 of 300, 0:00:30 left"]
