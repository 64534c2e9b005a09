"""Under random combinations of options, every way to reach a run's results gives the same ones.

The default run draws a few studies, and the slow one more. To try a range of seeds, set
`REGRET_TEST_SEEDS=100:200`.
"""

import itertools
import os
import random
import re
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import regret
from analysis.report.figures.figure_spec import FigureSpec
from tests.conftest import report
from tests.fake_server import error
from tests.llm.echo import echo

FRAMES = ("steps", "summary", "contrasts", "probes", "calibration", "efficiency")
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 5))]
if chosen := os.environ.get("REGRET_TEST_SEEDS"):
    SEEDS = range(*map(int, chosen.split(":")))


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, probability, **choices):
        """Return each option with this probability, with one of its values."""
        return {
            name: self.choice(values)
            for name, values in choices.items()
            if self.chance(probability)
        }


def recent(history, query):
    """Predict from the latest targets, unless the test has made this learner fail."""
    if Path("broken").exists() and history.step > 6:
        raise RuntimeError("broken for now")
    return regret.Normal(history.y[-3:].mean(), history.y.std() + 1)


def write_table(path, dice, lengths):
    """Write a daily series for each shop, with gaps, a text column and missing values."""
    rng = np.random.default_rng(dice.randrange(1000))
    shops = []
    for shop, rows in enumerate(lengths):
        x = rng.uniform(0, 9, rows).round(2)
        columns = {
            "day": np.datetime64("2024-01-01") + np.sort(rng.permutation(rows + 2)[:rows]),
            "shop": f"shop {shop}",
            "x": pl.Series(x).scatter(rng.integers(rows), None),
            "town": rng.choice(["north", "south", "east"], rows, p=[0.6, 0.3, 0.1]),
            "y": (3 * x + shop + rng.normal(0, 2, rows)).round(1),
        }
        shops.append(pl.DataFrame(columns))
    table = pl.concat(shops)
    dice.choice([table, table.reverse(), table.sample(fraction=1, shuffle=True, seed=1)]).write_csv(
        path
    )


def draw_data(dice, kind):
    """Return the options of synthetic data or of a table."""
    online = kind is regret.Simulate
    if dice.chance(0.35):
        datasets = dice.sample(["original1", "friedman2", "bayes_linear"], dice.randint(1, 2))
        drift = dice.choice([{"drift": "abrupt"}, {"drift": "gradual", "drift_width": 4}])
        options = dice.some(0.3, noise=[0.5], first_seed=[4], decimals=[1])
        options |= {"datasets": datasets, "seeds": dice.randint(1, 3)}
        return options | (drift | {"drift_at": 9} if online and dice.chance(0.2) else {})
    options = {"data": "table.csv", "target": "y"} | dice.some(0.2, decimals=[0], exclude=["town"])
    if not online:
        write_table("table.csv", dice, [40])
        write_table("test.csv", dice, [5])
        return options | ({"test": "test.csv"} if dice.chance(0.7) else {"seeds": 3})
    if dice.chance(0.5):
        options["group"] = "shop"
    write_table("table.csv", dice, [34, 2, 12, 29, 40] if "group" in options else [60])
    if dice.chance(0.2):
        return options | {"shuffle": True} | ({} if "group" in options else {"seeds": 2})
    return options | dice.some(0.5, time=["day", "none"], lags=[[3], [3, 7]])


def draw_study(dice, url):
    """Return a kind of study, its options, and the changes that make a smaller run of it."""
    kind = dice.choice([regret.Simulate] * 4 + [regret.Plateau, regret.Compare])
    loss = dice.choice(["absolute", "squared", "crps", "log"])
    options = draw_data(dice, kind) | {"loss": loss, "workers": 1}
    options |= dice.some(0.15, on_invalid=["drop-run"], plain=[True], width=["column"])
    learners = [recent]
    if loss != "log" or kind is regret.Simulate:
        names = dice.sample(["linear", "knn_v1", "average", "last", "kernel_ridge"], 2)
        learners += [f"conformal:{name}" for name in names] if loss == "log" else names
    if dice.chance(0.6):
        options |= {"llm": "m=compatible:m", "base_url": url}
        options |= dice.some(0.25, prompts=["plain,named"], completions=[True])
        if loss != "log" and dice.chance(0.4):
            options |= {"samples": 3, "temperature": 1}
    smaller = {"learners": list(learners)} | ({"seeds": 1} if "seeds" in options else {})
    if kind is regret.Simulate:
        learners += [name for name in ("conformal:knn_v4", "hedge") if dice.chance(0.4)]
        if "llm" in options and loss != "log" and dice.chance(0.3):
            learners.append("conformal:m")
        comparators = [None, "linear", "best-learner", "online:recent", "none"]
        options["comparator"] = dice.choice(comparators + ["truth"] * ("datasets" in options))
        options |= {
            "steps": dice.choice([14, 26, 32]),
            "probes": dice.choice([0, 300 if loss == "log" else 60]),
        }
        options |= dice.some(0.35, delay=[1, 2], window=[5, 9])
        options |= dice.some(0.3 * ("llm" in options), settle=[40])
        smaller["steps"] = dice.choice([11, options["steps"] - 2])
    elif kind is regret.Plateau:
        options |= {"sizes": [dice.choice([0, 2]), 5, 10, 20], "queries": 4}
        options |= {"llm_queries": dice.choice([1, 4])} if "llm" in options else {}
        smaller["sizes"] = [5, 10]
    else:
        options["examples"] = 12
        smaller["examples"] = dice.choice([8, 12])
    smaller = {name: value for name, value in smaller.items() if dice.chance(0.75)}
    return kind, options | {"learners": learners}, smaller


def model(seen, context):
    """Score a prompt or repeat its last target, and answer some prompts with no number."""
    if seen.tokens > context:
        return error(400, f"This model's maximum context length is {context} tokens.")
    if seen.body.get("echo"):
        return echo()(seen)
    return (
        "I cannot say."
        if len(seen.prompt) % 23 == 0
        else seen.last_target()
        if seen.examples
        else "1"
    )


def write_predictions(path, steps):
    """Write a file to import, with a normal distribution for most of a run's questions."""
    place = [name for name in ("dataset", "seed", "step", "query") if name in steps.columns]
    questions = steps.filter(learner="recent").select(*place, "target")
    guess = pl.col("target") + pl.col("step") % 5 - pl.col("seed") / 7
    questions.with_columns(learner=pl.lit("theirs"), prediction=guess, std=2).write_csv(path)


@pytest.fixture
def one_picture(request, monkeypatch):
    """Draw only the first figure unless the test is slow, since drawing takes the most time."""
    render, first = FigureSpec.render, []

    def render_once(spec):
        if not first:
            first.append(render(spec))
        return first[0]

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(FigureSpec, "render", render_once)


def sentences(results):
    """Return the findings and the methods, without the counts of tokens."""
    methods = [repr(each) for paragraph in results.methods for each in paragraph.sentences]
    return [re.sub(r"[\d,]+ (input|output)", "", text) for text in results.findings + methods]


def assert_same(found, expected, frames=FRAMES):
    assert found.problems == []
    for name in frames:
        ours, theirs = getattr(found, name), getattr(expected, name)
        assert (ours is None) == (theirs is None), name
        if ours is not None:
            if "log" in found.steps["loss_function"]:  # A longer stream is scored anew, whole.
                ours, theirs = (each.drop("^.*_tokens$") for each in (ours, theirs))
            assert_frame_equal(ours, theirs, rel_tol=1e-6, abs_tol=1e-6)
    if frames == FRAMES:
        assert sentences(found) == sentences(expected)


def assert_verified(folder):
    found = regret.Verify(folder=folder, refits=3, run_code=True).run(quiet=True)
    assert found.differences == []
    assert found.verdicts_checked, found.unchecked


class Trial:
    """A study with random options, and the results of running it directly."""

    def __init__(self, seed, server):
        self.dice = dice = Dice(seed)
        self.kind, self.options, self.smaller = draw_study(dice, server.url)
        self.options |= self.refused_probes(self.options)
        self.smaller |= self.refused_probes(self.options | self.smaller)
        context = dice.choice([10**9, 10**9, 500])
        server.respond = self.respond = partial(model, context=context)
        print(self.kind.__name__, self.options, self.smaller, context)
        self.direct = self.run("direct")
        assert self.direct.problems == []

    def refused_probes(self, options):
        """Return the changes that a design needs if it refuses `settle` or `probes`, as many do."""
        changes = {}
        for option in filter(options.get, ("settle", "probes")):
            try:
                self.kind(**options | changes).dry_run(quiet=True)
            except regret.InputError:
                changes[option] = None
        return changes

    def run(self, out, write=False, **changes):
        return self.kind(**self.options | changes, out=out).run(quiet=True, report=write)


@pytest.fixture(params=SEEDS)
def trial(request, server, few_candidates, one_picture):
    return Trial(request.param, server)


def answered(server):
    """Return the prompts that have been sent, without those that were too long."""
    return [
        seen.prompt for seen in server.seen if seen.tokens <= server.respond.keywords["context"]
    ]


def import_into(folder, file="theirs.csv", write=False, **options):
    return regret.Import(file=file, out=folder, **options).run(quiet=True, report=write)


def test_resumed_extended_reused_and_repeated_runs_equal_a_direct_one(trial, server):
    run, direct, paid_for = trial.run, trial.direct, answered(server)
    assert_same(report("direct"), direct)
    assert_same(run("reused", write=True, reuse="direct"), direct)
    assert_verified("reused")
    assert_same(regret.load_study("reused/study.toml").run(quiet=True, report=False), direct)
    assert answered(server) == paid_for

    Path("broken").touch()
    count, limit = itertools.count(), trial.dice.randint(0, len(paid_for))
    server.respond = lambda seen: trial.respond(seen) if next(count) < limit else error(401, "No.")
    assert not run("resumed").complete
    assert not report("resumed").complete
    Path("broken").unlink()
    server.respond = trial.respond
    assert_same(run("resumed"), direct)

    run("extended", **trial.smaller)
    assert_same(run("extended"), direct)


def test_rescored_joined_and_imported_runs_equal_a_direct_one(trial):
    run, direct, options = trial.run, trial.direct, trial.options
    loss = options["loss"]
    if loss != "log":
        run("rescored", loss=trial.dice.choice(["absolute", "squared", "crps"]), reuse="direct")
        assert_same(report("rescored", loss=loss), direct, frames=["steps"])

    write_predictions("theirs.csv", direct.steps)
    if "examples" not in trial.smaller:
        run("extended", reuse="direct", **trial.smaller)
        import_into("extended")
        joined = report(["direct", "extended"], learners=[*direct.summary["learner"].unique()])
        assert joined.steps.height == direct.steps.height
    run("extended", reuse="direct")
    expected = import_into("direct")
    assert "theirs" in expected.steps["learner"]
    assert_same(import_into("extended"), expected)
    assert_same(run("extended"), expected)
    assert_same(regret.Report(runs="extended", out="report").run(quiet=True), expected)
    assert_verified("report")

    if trial.kind is regret.Simulate:
        alone = import_into("alone", write=True)
        assert_same(report("alone"), alone)
        assert_same(import_into("alone", write=True), alone)
        assert_verified("alone")
