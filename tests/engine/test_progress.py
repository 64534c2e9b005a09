"""The counts of finished work, their names, and the estimate of the time that is left."""

import asyncio
from types import SimpleNamespace

import regret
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


def test_a_count_that_starts_again_says_so_and_no_zero_time_is_left(capsys):
    display = progress.Progress()
    for total in (5, 7):
        display.update("Fits", 1, total, 0.2)
        display.update("Fits", total, total, 0)
        display.end_batch()
    assert capsys.readouterr().err.splitlines() == [
        *("Fits: 1 of 5", "Fits: 5 of 5"),
        *("Fits, batch 2: 1 of 7", "Fits, batch 2: 7 of 7"),
    ]


def test_a_terminal_shows_the_bar_of_a_later_batch(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    display = progress.Progress()
    for total in (5, 7):
        capsys.readouterr()
        display.update("Fits", 1, total, None)
        display.end_batch()
    shown = capsys.readouterr().err
    assert "1 of 7" in shown
    assert "1 of 5" not in shown


def test_each_count_of_fits_names_its_stage(few_candidates, capsys):
    settings = {"datasets": "original1", "learners": "last", "steps": 20, "seeds": 1, "workers": 1}
    regret.Simulate(out="run", probes=40, **settings).run(report=False)
    lines = capsys.readouterr().err.splitlines()
    names = [line.partition(":")[0] for line in lines if line.startswith("Fits")]
    assert names[0] == "Fits (steps and comparators)"
    assert names[-1].startswith("Fits (probes)")
