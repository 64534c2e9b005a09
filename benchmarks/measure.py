"""Helpers that time commands, studies, and the serial scikit-learn loop that is their baseline."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil
from threadpoolctl import threadpool_limits

from analysis.report.tables import Table
from regret.engine.jobs.refits.tasks import disagreement
from regret.learners.base import iter_histories
from regret.learners.estimator import Estimator
from tests.fake_server import FakeServer, PromptCache
from tests.llm.echo import echo

FIRST_SEED = 12_001
"""Benchmarks use the seeds from this one on, because nothing has been tuned on them."""

FIRST_SEEDS = (FIRST_SEED, FIRST_SEED + 1000, FIRST_SEED + 2000)
"""The first seeds of the three runs from which a median is taken."""


class Measurement(NamedTuple):
    """The time, memory and predictions of one run."""

    seconds: float
    steps: pl.DataFrame
    megabytes: float = 0
    """The peak resident memory of all the run's processes together."""
    store_megabytes: float = 0
    main_megabytes: float = 0
    """The peak resident memory of the main process alone."""


def timed(function):
    """Call a function, and return the seconds that it took and its result."""
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_study(kind, **settings):
    """Time a study of class `kind` through the Python API, in a new folder, without a report."""
    with tempfile.TemporaryDirectory() as out:
        seconds, results = timed(lambda: kind(out=out, **settings).run(quiet=True, report=False))
    assert results.complete, results.problems
    return Measurement(seconds, results.steps)


def time_command(line, *, out=None, source=None, environment=None, folder=None, memory=True):
    """Measure a `regret` command's time and memory, from interpreter start to finished report.

    It writes to a new folder unless `out` is given. `source` is the source folder of the version to
    run, and `folder` is the working directory. With `memory=False`, nothing watches the command.
    """
    with tempfile.TemporaryDirectory() as new:
        out, start_time = out or new, time.perf_counter()
        run = subprocess.Popen(
            [sys.executable, "-m", "regret", *line.split(), "--out", out],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder or source,
            env=os.environ | (environment or {}) | ({"PYTHONPATH": str(source)} if source else {}),
        )
        peak, main_peak = _watch_memory(run) if memory else (0, 0)
        run.wait()
        seconds = time.perf_counter() - start_time
        assert run.returncode == 0, line
        stored = Path(out, "store.sqlite").stat().st_size
        steps = pl.read_parquet(Path(out, "steps.parquet"))
        return Measurement(seconds, steps, peak / 1e6, stored / 1e6, main_peak / 1e6)


def _watch_memory(run):
    """Wait for a command. Return the peak bytes of all its processes, and of the main one."""
    peak = main_peak = 0
    while run.returncode is None:
        with contextlib.suppress(psutil.Error):
            main = psutil.Process(run.pid)
            sizes = [each.memory_info().rss for each in [main, *main.children(recursive=True)]]
            peak, main_peak = max(peak, sum(sizes)), max(main_peak, sizes[0])
        with contextlib.suppress(subprocess.TimeoutExpired):
            run.wait(0.25)
    return peak, main_peak


def time_serial_loop(learner, cases, sample, steps=None):
    """Estimate a plain one-core loop's seconds for all the fits, by timing `sample` of them.

    Only `fit` and `predict` are timed. Also return the largest relative difference from the
    predictions in `steps`, if that is given.
    """
    fits = [(case, at) for case in cases for at in range(len(case.questions))]
    # Golden-ratio spacing cannot line up with the streams' length, as a fixed stride could.
    picks = np.unique((np.arange(1, sample + 1) * 0.6180339887 % 1 * len(fits)).astype(int))
    picks = range(len(fits)) if sample >= len(fits) else picks
    seconds = gap = 0.0
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for case, at in (fits[pick] for pick in picks):
            history, queries = next(iter_histories(case.stream, case.questions[at : at + 1]))
            is_estimator = isinstance(learner, Estimator) and len(history.y) >= learner.min_examples
            model = learner.fresh(len(history.y)) if is_estimator else None
            start_time = time.perf_counter()
            if is_estimator:
                plain = model.fit(history.X, history.y).predict(queries)
            else:
                plain = learner.predict(history, queries)
            seconds += time.perf_counter() - start_time
            if steps is not None:
                where = {"dataset": case.stream.dataset, "seed": case.stream.seed}
                ours = steps.filter(**where, learner=learner.name, step=history.step)["prediction"]
                gap = max(gap, disagreement(ours.to_numpy(), plain, case.stream.y))
    return seconds * len(fits) / len(picks), gap


def print_table(title, header, rows):
    """Print a table as Markdown."""
    print(Table(title, header, [[*map(str, row)] for row in rows]).markdown(), flush=True)


def _serve(pipe, min_cached_tokens):
    """Run a fake LLM server. Send its URL on `pipe`, and then its requests' times on demand."""
    server = FakeServer(delay=0 if min_cached_tokens else 0.1, keep=False)
    if min_cached_tokens:
        cache, scorer = PromptCache(min_cached_tokens), echo()
        server.respond = lambda seen: (scorer if seen.body.get("echo") else cache)(seen)
    pipe.send(server.url)
    while pipe.recv():
        pipe.send(server.seen)
        server.seen.clear()


@contextlib.contextmanager
def loopback(min_cached_tokens=0):
    """Start a fake LLM server in another process, and yield its URL and a function.

    The function returns the arrival times of the requests since its last call. With
    `min_cached_tokens`, the server answers at once and simulates a prompt cache for prefixes of at
    least that length, and it echoes log-probabilities on request.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, min_cached_tokens), daemon=True)
    process.start()

    def arrival_times():
        ours.send(True)
        return ours.recv()

    try:
        yield ours.recv(), arrival_times
    finally:
        process.kill()
