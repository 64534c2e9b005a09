"""The least-squares fast paths on long windows, which they put together from blocks of rows."""

import numpy as np
import pytest
from numba.extending import is_jitted

from regret.engine.jobs.refits.tasks import disagreement
from regret.learners import catalog
from regret.learners.base import run_fast_path
from regret.learners.fast import linear
from regret.questions import Case, Questions
from streams.synthetic import Synthetic


@pytest.mark.parametrize("name", ["linear", "ridge", "kernel_ridge"])
def test_a_long_window_equals_a_plain_refit_however_its_steps_are_split(name):
    steps, learner = np.arange(450, 800, 35), catalog.build(name)
    stop = steps.repeat(2) + np.tile([0, 9], len(steps))
    case = Case(
        Synthetic("friedman1").online(1, 800), Questions(stop, steps.repeat(2) - 450, stop, stop)
    )
    fast = run_fast_path(learner.fast_path(), case)
    assert not np.isnan(fast).any()
    assert disagreement(fast, np.array(list(learner.answer(case))), case.stream.y) < 1e-9
    alone = [run_fast_path(learner.fast_path(), case.subset([i])) for i in range(len(stop))]
    assert np.array_equal(np.vstack(alone), fast)


def test_a_moving_window_does_not_add_all_its_rows_again(monkeypatch):
    for name, function in list(vars(linear).items()):
        if is_jitted(function):
            monkeypatch.setattr(linear, name, function.py_func)
    added, add_row = [], linear._add_row
    monkeypatch.setattr(linear, "_add_row", lambda R, new: added.append(add_row(R, new)))
    X, y = np.random.RandomState(0).normal(size=(2, 1041))
    linear.least_squares(X[:, None], y, Questions.online(1040, window=1000)[-40:], 1e-10)
    assert len(added) < 40 * 1000 / 5
