"""Benchmarks of users' waiting time: commands beside earlier releases, and features at two sizes.

These are sections of `benchmarks.speed`. Each takes a temporary working folder.
"""

import compileall
import gzip
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w

import regret
from benchmarks.measure import FIRST_SEED, FIRST_SEEDS, loopback, print_table, time_command, timed

COMMITS = {"0.1.0": "5940bbe", "0.2.0": "8137acf"}
ROOT = Path(__file__).parent.parent
MODEL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
_QUIET = {"quiet": True, "report": False}
TINY = f"simulate --steps 10 --datasets original3 --seeds 1 --first-seed {FIRST_SEED}"


def both_versions(work, release):
    """Return the source folders of a release and of this version, with all code compiled."""
    old = work / release
    if not old.exists():
        old.mkdir()
        archive = subprocess.check_output(["git", "archive", COMMITS[release]], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=old, check=True)
        for source in (old, ROOT):
            for package in ("analysis", "regret", "streams"):  # As installing it would.
                compileall.compile_dir(source / package, quiet=1)
            time_command(TINY.replace("10", "200", 1), source=source)
    return old, ROOT


def _largest_gap(old, new):
    """Return the largest difference between two frames' predictions, relative to the targets."""
    keys = [name for name in ("dataset", "learner", "seed", "step", "query") if name in old.columns]
    gap = (pl.col("prediction") - pl.col("prediction_right")).abs()
    return old.join(new, on=keys).select((gap / pl.std("target").over("dataset")).max()).item()


def commands(work):
    """Time whole commands under 0.2.0 and this version, three times each, with other seeds."""
    seconds, gaps = defaultdict(list), defaultdict(float)
    for first_seed in FIRST_SEEDS:
        default, frames = f"simulate --steps 500 --first-seed {first_seed}", defaultdict(list)
        for source in both_versions(work, "0.2.0"):
            out = work / f"run-{source.name}-{first_seed}"
            cold = {"NUMBA_CACHE_DIR": str(work / f"cold-{source.name}-{first_seed}")}
            for name, line, options in [
                ("simulate --steps 500", default, {"out": out}),
                ("The same again", default, {"out": out}),
                ("The same, with nothing stored or compiled", default, {"environment": cold}),
                ("compare", f"compare --first-seed {first_seed}", {}),
                ("plateau", f"plateau --first-seed {first_seed}", {}),
            ]:
                run = time_command(line, source=source, memory=False, **options)
                seconds[name, source].append(run.seconds)
                frames[name].append(run.steps)
            frames["probes"].append(pl.read_parquet(out / "probes.parquet"))
        old, new = frames["simulate --steps 500"]
        assert old["comparator"].equals(new["comparator"]), "The comparators differ."
        for name, (old, new) in frames.items():
            gaps[name] = max(gaps[name], _largest_gap(old, new))
    rows = []
    for name in (name for name in gaps if name != "probes"):
        old, new = (np.median(seconds[name, source]) for source in both_versions(work, "0.2.0"))
        rows.append([name, f"{old:.1f}", f"{new:.1f}", f"{old / new:.1f}", f"{gaps[name]:.0e}"])
    title = f"Whole commands, median of three. The probes' largest gap is {gaps['probes']:.0e}"
    print_table(title, ["command", "0.2.0, s", "now, s", "ratio", "largest gap"], rows)


def memory(work):
    """Measure the main process's peak memory on long runs, under 0.1.0 and this version."""
    line, rows = "simulate --learners linear,ridge,poly,heuristics --comparator truth --steps", []
    for name, source in zip(("0.1.0", "now"), both_versions(work, "0.1.0"), strict=True):
        few, many = (time_command(f"{line} {steps}", source=source) for steps in (4000, 40_000))
        each = (many.main_megabytes - few.main_megabytes) * 1e6 / (len(many.steps) - len(few.steps))
        rows.append([name, f"{many.main_megabytes:,.0f}", f"{each:.0f}"])
    print_table("Memory", ["version", "MB at 5 million predictions", "bytes for each more"], rows)


def local(work):
    """Time a local model on 80 steps of a four-feature stream, under 0.1.0 and this version.

    Each time is the median of three seeds. This needs the `local` extra.
    """
    line = "simulate --datasets friedman2 --seeds 1 --learners none --comparator none"
    line += f" --llm {MODEL} --completions"
    sources = both_versions(work, "0.1.0")
    seconds, equal_replies = defaultdict(list), 0
    for first_seed in FIRST_SEEDS:
        replies, seeded = [], f"{line} --first-seed {first_seed}"
        for source in sources:
            out = work / f"local-{source.name}-{first_seed}"
            run = partial(time_command, source=source, memory=False)
            loading = min(run(f"{seeded} --steps 1").seconds for _ in range(2))
            seconds[source].append(run(f"{seeded} --steps 80", out=out).seconds - loading)
            replies.append(pl.read_parquet(out / "replies.parquet")["reply"])
        equal_replies += (replies[0] == replies[1]).sum()
    old, new = (np.median(seconds[source]) for source in sources)
    cells = [f"{old:.1f}", f"{new:.1f}", f"{old / new:.1f}", f"{equal_replies} of 240"]
    print_table("SmolLM2, 80 steps", ["0.1.0, s", "now, s", "ratio", "equal replies"], [cells])


def features(work):
    """Time a study file for each feature at two lengths, as a command and from Python.

    This needs the `boosting` extra.
    """
    (work / "own.py").write_text(
        "import numpy as np, regret\n"
        "def sine(rng):\n"
        "    phase = rng.uniform()\n"
        "    return regret.Concept(lambda r, n: r.normal(size=n), lambda X: np.sin(X + phase))\n"
        "def deciles(history, query):\n"
        "    levels = np.arange(1, 10) / 10\n"
        "    return regret.Quantiles(levels, np.quantile(history.y, levels))\n"
    )
    os.chdir(work)
    rows = []
    with loopback(min_cached_tokens=1024) as (url, _):
        model = {"llm": "compatible:m", "base_url": url, "learners": "none", "comparator": "none"}
        studies = _feature_studies(model | {"datasets": "friedman2", "seeds": 1})
        for name, (size, settings) in studies.items():
            cells = []
            for steps in (size, 10 * size):
                study = settings(steps)
                if "command" not in study:
                    study = {"command": "simulate", "steps": steps, "comparator": "truth"} | study
                Path("s.toml").write_text(tomli_w.dumps(study))
                run = time_command(f"{study['command']} --study {work}/s.toml", folder=work)
                loaded = regret.load_study("s.toml", out="python")
                seconds, _ = timed(partial(loaded.run, **_QUIET))
                shutil.rmtree("python")
                cells += [f"{run.seconds:.1f}", f"{seconds:.1f}", f"{run.main_megabytes:,.0f}"]
            rows.append([name, f"{size:,}", *cells])
    header = ["command, s", "Python, s", "MB"]
    print_table("Features", ["feature", "steps", *header, *(f"×10: {h}" for h in header)], rows)


def folders(work):
    """Time the commands that work on an existing run folder, at two sizes."""
    rows = {}
    for steps in (150, 1500):
        run, settings = work / f"run{steps}", {"steps": steps, "learners": "linear,last"}
        settings |= {"datasets": "friedman2", "comparator": "truth"}
        regret.Simulate(out=run, **settings).run(quiet=True)
        file, new = work / f"{steps}.jsonl", work / f"new{steps}"
        export = regret.Export(run=run)
        answers = work / f"answers{steps}.jsonl"
        answers.write_text(
            "".join(json.dumps(q | {"prediction": 1}) + "\n" for q in export.questions())
        )
        recorded = work / f"recorded{steps}.csv"
        predictions = pl.read_parquet(run / "steps.parquet")
        renamed = pl.format("my {}", "learner")
        predictions.select("seed", "step", "target", "prediction", learner=renamed).write_csv(
            recorded
        )
        report, again = (
            regret.Report(runs=run, loss="crps"),
            regret.Simulate(out=new / "b", reuse=run, **settings),
        )
        for name, line, call in [
            ("status", f"status {run}", partial(regret.load_status, run)),
            ("report", f"report {run} --loss crps --out {new}/r", partial(report.run, **_QUIET)),
            (
                "--reuse",
                f"simulate --study {run}/study.toml --reuse {run} --out {new}/a",
                partial(again.run, **_QUIET),
            ),
            ("verify", f"verify {run}", partial(regret.Verify(folder=run).run, quiet=True)),
            ("export", f"export {run} --out {file}", partial(list, export.lines())),
            (
                "import",
                f"import {answers} --out {run}",
                partial(regret.Import(file=answers, out=run).run, **_QUIET),
            ),
            (
                "import, with no run",
                f"import {recorded} --out {new}/c",
                partial(regret.Import(file=recorded, out=new / "d").run, **_QUIET),
            ),
        ]:
            in_python, _ = timed(call)
            arguments = [sys.executable, "-m", "regret", *line.split()]
            whole, _ = timed(partial(subprocess.run, arguments, check=True, capture_output=True))
            rows.setdefault(name, []).extend([f"{whole:.1f}", f"{in_python:.2f}"])
    header = ["job", "command, s", "Python, s", "×10: command, s", "×10: Python, s"]
    print_table("A folder of 150 steps", header, [[name, *cells] for name, cells in rows.items()])


def _feature_studies(model):
    """Return, for each feature, a number of steps and a function from steps to study settings."""

    def table(steps, suffix):
        values = np.random.RandomState(0).normal(size=(steps + 30, 9)).round(3)
        text = pl.DataFrame(values).write_csv(include_header=False)
        if suffix == "arff":
            names = "".join(f"@attribute a{i} real\n" for i in range(9))
            text = f"@relation t\n{names}@data\n{text}"
        elif suffix == "dat":
            text = text.replace(",", "  ")
        Path(f"t.{suffix}.gz").write_bytes(gzip.compress(text.encode(), 1))
        return {"data": f"t.{suffix}.gz", "target": "last", "comparator": "none"} | light

    def shops(days):
        rng, day = np.random.RandomState(0), np.datetime64("2000-01-01") + np.arange(days + 8)
        table = pl.DataFrame({"day": np.tile(day, 20), "shop": np.arange(20).repeat(len(day))})
        table = table.with_columns(sales=rng.normal(50, 5, table.height).round(1))
        table.reverse().write_csv("shops.csv")
        grouped = {"data": "shops.csv", "target": "sales", "group": "shop", "lags": [1, 7]}
        return grouped | {"comparator": "linear"} | light

    def split(rows):
        values = pl.DataFrame(np.random.RandomState(0).normal(size=(2 * rows, 9)).round(3))
        values[:rows].write_csv("train.csv")
        values[rows:].write_csv("test.csv")
        files = {"data": "train.csv", "test": "test.csv", "target": "last"}
        return {"command": "plateau", "sizes": [rows // 100, rows // 10, rows]} | files | light

    light = {"learners": "linear,last"}
    one_stream = {"datasets": "friedman2", "seeds": 1}
    controls = {"name": "p", "order": "nearest-last", "labels": "shuffled"}
    crps = {"datasets": "bayes_linear", "learners": "bayes,conformal:linear,hedge", "loss": "crps"}
    log = {"datasets": "original1", "noise": 1, "loss": "log", "comparator": "truth"}
    return {
        "20 dated groups, lags": (500, shops),
        "plateau --test": (1000, split),
        "log loss, Hedge": (500, lambda _: log | {"learners": "linear,knn_v5,average,hedge"}),
        "log loss, a server": (500, lambda _: model | log | {"completions": True}),
        "Quantiles, efficiency": (200, lambda _: log | {"learners": "own:deciles,linear"}),
        "ARFF": (10_000, lambda steps: table(steps, "arff")),
        "spaces, no header, lags": (10_000, lambda steps: table(steps, "dat") | {"lags": [1, 24]}),
        "own function, probes": (500, lambda _: light | {"datasets": "own:sine"}),
        "garg, probes": (500, lambda _: light | {"datasets": "garg"}),
        "online:bayes on gp_rbf": (
            200,
            lambda _: light | {"datasets": "gp_rbf", "comparator": "online:bayes"},
        ),
        "CRPS, conformal, Hedge": (500, lambda _: crps),
        "a River model": (500, lambda _: {"learners": "river.linear_model:PARegressor"}),
        "LightGBM": (20, lambda _: one_stream | {"learners": "lightgbm:LGBMRegressor"}),
        "10 samples": (150, lambda _: model | {"samples": 10, "temperature": 1}),
        "own prompt": (150, lambda _: model | {"prompt": [{"name": "p", "scale": 2}]}),
        "prompt with controls": (150, lambda _: model | {"prompt": [controls]}),
    }


SECTIONS = [commands, memory, local, features, folders]
