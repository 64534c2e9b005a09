"""The speed benchmarks in docs/benchmarks.md, each measured beside its baseline.

python -m benchmarks.speed [SECTION...]
"""

import asyncio
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import aiohttp
import numpy as np
import polars as pl

import regret
from benchmarks import waits
from benchmarks.measure import (
    FIRST_SEED,
    FIRST_SEEDS,
    loopback,
    print_table,
    time_command,
    time_serial_loop,
    time_study,
    timed,
)
from regret.config.common import CommonOptions
from regret.engine.cases import Cases
from regret.engine.jobs.refits.scheduler import refit_all
from regret.engine.jobs.refits.state import Refits
from regret.engine.progress import Progress
from regret.engine.workers.pool import Workers
from regret.learners import catalog
from regret.questions import Case, Questions
from regret.store import open_store
from streams import files
from streams.preparing import prepare

DEFAULT = catalog.GROUPS["default"]


def _time_default_loop(cases, steps, sample=150):
    """Return a serial loop's seconds for the default learners, and its largest gap to `steps`."""
    seconds, gaps = zip(
        *(time_serial_loop(catalog.build(n), cases, sample, steps) for n in DEFAULT), strict=True
    )
    return sum(seconds), max(gaps)


def studies():
    """Compare each whole study's time with that of a serial scikit-learn loop."""
    rows = []
    for steps in (500, 100):
        cases = regret.Simulate(steps=steps, first_seed=FIRST_SEED).plan().cases
        run = time_command(f"simulate --steps {steps} --first-seed {FIRST_SEED}")
        seconds, gap = _time_default_loop(cases, run.steps)
        whole = [Case(case.stream, Questions.prefixes([steps + 1], 0, steps + 1)) for case in cases]
        for name, entry in catalog.CATALOG.items():
            seconds += (
                time_serial_loop(catalog.build(name), whole, 7)[0] if entry.candidate_rows else 0
            )
        rows.append(
            [
                f"simulate --steps {steps}",
                seconds,
                run.seconds,
                gap,
                f"{run.megabytes:,.0f}",
            ]
        )
    for kind in (regret.Compare, regret.Plateau):
        run = time_study(kind, first_seed=FIRST_SEED)
        seconds, gap = _time_default_loop(kind(first_seed=FIRST_SEED).plan().cases, run.steps)
        rows.append([f"{kind.command}, no report", seconds, run.seconds, gap, "–"])
    print_table(
        "Whole studies",
        ["study", "loop, s", "ours, s", "ratio", "largest gap", "memory, MB"],
        [
            [n, f"{a:,.0f}", f"{b:.1f}", f"{a / b:.1f}", f"{gap:.0e}", mb]
            for n, a, b, gap, mb in rows
        ],
    )


def learners():
    """Compare each fast path's time per step, on one worker, with that of plain refits."""
    cases, rows = regret.Simulate(steps=500, seeds=1).plan().cases, []
    count = sum(len(case.questions) for case in cases)
    for name in catalog.PAPER:
        learner = catalog.build(name)
        if learner.fast_path():
            run = time_study(
                regret.Simulate, steps=500, seeds=1, learners=name, comparator="none", workers=1
            )
            seconds, gap = time_serial_loop(learner, cases, 100, run.steps)
            times = [f"{1e3 * s / count:.3g}" for s in (seconds, run.seconds)]
            rows.append([name, *times, f"{seconds / run.seconds:.1f}", f"{gap:.0e}"])
    print_table(
        "Each learner, one worker",
        ["learner", "loop, ms", "ours, ms", "ratio", "largest gap"],
        rows,
    )


def river():
    """Compare the time per step of two incremental learners with River's equivalents."""
    from river import evaluate, linear_model, metrics, neighbors

    streams = [case.stream for case in regret.Simulate(steps=500).plan().cases]
    data = [
        [(dict(enumerate(x)), y) for x, y in zip(s.X.tolist(), s.y.tolist(), strict=True)]
        for s in streams
    ]
    rows = []
    for name, model in [
        ("linear", linear_model.BayesianLinearRegression),
        ("knn_v1", lambda: neighbors.KNNRegressor(engine=neighbors.LazySearch(window_size=500))),
    ]:

        def score(model=model):
            for stream in data:
                evaluate.progressive_val_score(stream, model(), metrics.MAE())

        def engine(name=name):
            cases = Cases(Case(stream, Questions.online(500)) for stream in streams)
            with tempfile.TemporaryDirectory() as out, open_store(Path(out)) as store:
                refits = Refits(
                    catalog.build(name),
                    cases,
                    store,
                    fast=True,
                    in_catalog=True,
                    milliseconds=1,
                    step_timeout=None,
                    has_variants=True,
                )
                shared = CommonOptions(), Workers(), Progress(quiet=True)
                asyncio.run(refit_all([refits], *shared, title="Fits", passed_checks=set()))
                assert not refits.answers.missing

        study = partial(time_study, regret.Simulate, steps=500, learners=name, comparator="none")
        theirs, *ours = (min(timed(job)[0] for _ in range(5)) for job in (score, engine, study))
        cells = [f"{s / 10_500 * 1e6:.1f} ({theirs / s:.1f}×)" for s in ours]
        rows.append([name, f"{theirs / 10_500 * 1e6:.1f}", *cells])
    print_table(
        "Microseconds a step", ["learner", "River", "engine and store", "whole study"], rows
    )


def _requests_per_second(times):
    """Return the throughput for these arrival times, counting the last reply's 0.1 s delay."""
    return len(times) / (times[-1] - times[0] + 0.1)


def _rate_cells(rates):
    """Return the median of some request rates as table cells: itself, and its share of 320."""
    rate = np.median(rates)
    return [f"{rate:.0f}", f"{rate / 320:.1%}"]


async def _bare_client(url):
    """Send prompts as long as a study's from a minimal aiohttp client, and discard the replies.

    As in a study, the first request is sent alone, and then 32 are kept in flight.
    """
    lengths = (85 * step for step in range(1, 501) for _ in range(3))
    async with aiohttp.ClientSession() as session:

        async def send(which):
            for length in which:
                body = {"model": "m", "messages": [{"role": "user", "content": "x" * length}]}
                async with session.post(f"{url}/chat/completions", json=body) as response:
                    await response.read()

        await send([next(lengths)])
        await asyncio.gather(*(send(lengths) for _ in range(32)))


def llm():
    """Measure request throughput and prefix caching against a fake server on loopback."""
    os.environ.update(OPENAI_API_KEY="for-loopback", ANTHROPIC_API_KEY="for-loopback")
    line = "simulate --datasets friedman2 --learners none --comparator none --concurrency 32"
    rows = []
    with loopback() as (url, arrivals):
        rates = []
        for _ in FIRST_SEEDS:
            asyncio.run(_bare_client(url))
            rates.append(_requests_per_second(arrivals()))
        rows.append(["a bare aiohttp loop", 500, 1500, *_rate_cells(rates), "–", "–"])
        for steps, seeds, model in [
            (500, 3, "compatible:m"),
            (500, 3, "openai:gpt-6-luna --budget 100"),
            (500, 3, "anthropic:claude-haiku-5-5 --budget 100"),
            (5000, 1, "compatible:m"),
        ]:
            study = f"{line} --steps {steps} --seeds {seeds} --base-url {url} --llm {model}"
            rates = []
            for first_seed in FIRST_SEEDS:
                time_command(f"{study} --first-seed {first_seed}", memory=False)
                rates.append(_requests_per_second(arrivals()))
            # Watching memory takes processor time from the server, so it gets a run of its own.
            run = time_command(study)
            times = arrivals()
            sizes = [f"{run.megabytes:.0f}", f"{run.store_megabytes:.2f}"]
            rows.append([model.partition(":")[0], steps, len(times), *_rate_cells(rates), *sizes])
    header = [
        "provider",
        "steps",
        "requests",
        "a second",
        "of the limit",
        "memory, MB",
        "store, MB",
    ]
    print_table("Requests", header, rows)
    rows = []
    for model, min_tokens in [("openai:gpt-6-luna", 1024), ("anthropic:claude-haiku-4-5", 4096)]:
        with loopback(min_tokens) as (url, _):
            settings = {"learners": "none", "comparator": "none", "budget": 1000}
            steps = time_study(
                regret.Simulate, steps=500, llm=model, base_url=url, **settings
            ).steps
        rows.append(
            [model, min_tokens, f"{steps['cached_tokens'].sum() / steps['input_tokens'].sum():.1%}"]
        )
    print_table(
        "Prefix caching", ["model", "shortest cached prefix", "input tokens read from cache"], rows
    )


def scaling():
    """Measure the time and memory of cheap learners on streams of up to 50,000 steps."""
    rows, light = [], "linear,ridge,poly,average,last,random"
    for steps in (500, 5000, 50_000):
        settings = {"steps": steps, "learners": light, "comparator": "none"}
        seconds = time_study(regret.Simulate, **settings).seconds
        run = time_command(f"simulate --steps {steps} --learners {light} --comparator none")
        rows.append(
            [
                f"{steps:,}",
                f"{seconds / run.steps.height * 1e6:.1f}",
                f"{run.seconds:.1f}",
                f"{run.megabytes:,.0f}",
            ]
        )
    print_table("Long streams", ["steps", "µs a prediction", "command, s", "memory, MB"], rows)


def reading():
    """Measure how long it takes to read a table of 100,000 rows, and to run a study on it."""
    rng, rows = np.random.RandomState(0), []
    frame = pl.DataFrame(rng.normal(size=(100_000, 9)).round(4) * 100, orient="row")
    frame = frame.select(
        pl.all().round(2), town=pl.Series(rng.choice(["Orléans", "Lyon", "Nice"], 100_000))
    )
    frame = frame.with_columns(y=(pl.col("column_0") + rng.normal(size=100_000)).round(2))
    with tempfile.TemporaryDirectory() as folder:
        clean, french, lines = (
            Path(folder, name) for name in ("clean.csv", "french.csv", "lines.jsonl")
        )
        frame.write_csv(clean)
        frame.write_ndjson(lines)
        french.write_text(
            "Titre\n\n" + frame.write_csv(separator=";", decimal_comma=True), "cp1252"
        )
        rows.append(["polars, clean CSV", f"{timed(lambda: pl.read_csv(clean))[0]:.2f}", "–"])
        for path in (clean, french, lines):
            seconds = timed(lambda path=path: prepare("t", files.read(path, "y"), "y"))[0]
            rows.append([f"reading {path.name}", f"{seconds:.2f}", "–"])
        for steps in (25_000, 50_000, 99_999):
            run = time_command(
                f"simulate --data {clean} --target y --steps {steps} --learners linear,heuristics"
            )
            rows.append(
                [
                    f"simulate --steps {steps}",
                    f"{run.seconds:.1f}",
                    f"{run.megabytes:,.0f}",
                ]
            )
    print_table("A table of 100,000 rows", ["job", "seconds", "memory, MB"], rows)


def exactness():
    """Compare every fast path with plain refits at every step of the default study.

    This takes about six minutes.
    """
    names = [name for name in catalog.PAPER if catalog.build(name).fast_path()]
    fast, plain = (
        time_study(regret.Simulate, learners=names, comparator="none", plain=p).steps
        for p in (False, True)
    )
    scale = pl.max_horizontal(
        pl.col("target").std(ddof=0).over("dataset", "seed"), pl.col("prediction").abs()
    )
    gaps = plain.with_columns(gap=(pl.col("prediction") - fast["prediction"]).abs() / scale)
    rows = gaps.group_by("learner", maintain_order=True).agg(pl.len(), pl.col("gap").max()).rows()
    print_table(
        "Fast against plain",
        ["learner", "steps", "largest gap"],
        [[n, c, f"{g:.0e}"] for n, c, g in rows],
    )


SECTIONS = [studies, learners, river, llm, scaling, reading, exactness]

if __name__ == "__main__":
    # Warm up, so that compilation and imports are not timed.
    time_study(regret.Simulate, steps=60, seeds=1, datasets="friedman1", comparator="none")
    with tempfile.TemporaryDirectory() as work:
        wait_sections = {each.__name__: partial(each, Path(work)) for each in waits.SECTIONS}
        sections = {each.__name__: each for each in SECTIONS} | wait_sections
        for name in sys.argv[1:] or sections:
            sections[name]()
