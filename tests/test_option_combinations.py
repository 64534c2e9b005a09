"""Under random combinations of options, every way to reach a run's results gives the same ones.

The default run draws a few studies, and the slow one more. To try a range of seeds, set
`REGRET_TEST_SEEDS=100:200`.
"""

import itertools
import os
import random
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
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))]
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
        options |= {"steps": dice.choice([14, 26, 32]), "probes": dice.choice([0, 60])}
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


def model(seen):
    """Score a prompt or repeat its last target, and answer some prompts with no number."""
    if seen.body.get("echo"):
        return echo()(seen)
    return "I cannot say." if len(seen.prompt) % 23 == 0 else seen.last_target() if seen.examples else "1"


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
    return [sentence for paragraph in results.methods for sentence in paragraph.sentences]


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
        assert found.findings == expected.findings
        assert sentences(found) == sentences(expected)


def assert_verified(folder):
    found = regret.Verify(folder=folder, refits=3, run_code=True).run(quiet=True)
    assert found.differences == []
    assert found.verdicts_checked, found.unchecked


@pytest.mark.parametrize("seed", SEEDS)
def test_resumed_extended_reused_reported_and_verified_runs_equal_a_direct_one(
    seed, server, few_candidates, one_picture
):
    dice = Dice(seed)
    kind, options, smaller = draw_study(dice, server.url)
    print(kind.__name__, options, smaller)

    def run(out, write=False, **changes):
        return kind(**options | changes, out=out).run(quiet=True, report=write)

    server.respond = model
    for option in ("settle", "probes"):  # Many designs have no probes, and refuse these.
        try:
            kind(**options).dry_run(quiet=True)
        except regret.InputError:
            options.pop(option, None)
    direct = run("direct")
    requests = len(server.seen)
    assert direct.problems == []
    assert_same(report("direct"), direct)
    assert_same(run("reused", reuse="direct"), direct)
    assert len(server.seen) == requests

    Path("broken").touch()
    count, limit = itertools.count(), dice.randint(0, requests)
    server.respond = lambda seen: model(seen) if next(count) < limit else error(401, "Bad key.")
    assert not run("resumed").complete
    report("resumed")
    Path("broken").unlink()
    server.respond = model
    assert_same(run("resumed"), direct)

    run("extended", **smaller)
    assert_same(run("extended"), direct)

    if options["loss"] != "log":
        other = dice.choice(["absolute", "squared", "crps"])
        run("rescored", loss=other, reuse="direct")
        assert_same(report("rescored", loss=options["loss"]), direct, frames=["steps"])

    if dice.chance(0.5):
        write_predictions("theirs.csv", direct.steps)
        direct = regret.Import(file="theirs.csv", out="direct").run(quiet=True, report=False)
        assert "theirs" in direct.steps["learner"]
        regret.Import(file="theirs.csv", out="extended").run(quiet=True, report=False)
        assert_same(report("extended"), direct)

    requests = len(server.seen)
    assert_same(run("extended", write=True), direct)
    assert_verified("extended")
    assert_same(regret.load_study("extended/study.toml").run(quiet=True, report=False), direct)
    assert len(server.seen) == requests
