"""The memory that probes hold."""

import gc
import weakref

from regret.studies.online import probing
from regret.studies.online.probe_designs import HeldOut
from tests.conftest import study


def test_one_datasets_long_streams_are_freed_before_the_next_ones_are_drawn(monkeypatch):
    streams, still_held, draw = weakref.WeakSet(), [], HeldOut.cases

    def cases(design, units):
        still_held.append(len(streams))
        drawn = draw(design, units)
        streams.update(case.stream for case in drawn[""])
        return drawn

    monkeypatch.setattr(HeldOut, "cases", cases)
    monkeypatch.setattr(probing, "_LONG_STREAM", 1)
    gc.disable()
    try:
        study(
            datasets="bayes_linear,garg_linear",
            learners="last",
            comparator="truth",
            steps=60,
            probes=150,
        )
    finally:
        gc.enable()
    assert len(still_held) > 1
    assert not any(still_held)
