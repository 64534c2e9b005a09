"""`--settle`, which pays for probes of a language model."""

import hashlib
import math
import random
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import regret
from tests.conftest import invoke, row
from tests.fake_server import PromptCache, error

ONLINE = {"steps": 100, "comparator": "truth"}
MODEL = "compatible:m"


def scripted(server, size):
    """Make the server answer original1 with normal errors of deviation `size(examples)`."""

    def respond(seen):
        x = float(seen.prompt.rpartition("Feature 0: ")[2].partition("\n")[0])
        truth = x + 10 * math.sin(5 * math.pi * x / 100) + 10 * math.cos(6 * math.pi * x / 100)
        rng = random.Random(hashlib.sha256(seen.prompt.encode()).digest())
        return repr(truth + size(seen.examples) * rng.gauss(0, 1))

    server.respond = respond


@pytest.mark.parametrize("first_seed", [1, 100, 200])
@pytest.mark.parametrize(
    ("size", "verdict", "most"),
    [(lambda t: 40 / math.sqrt(t), "sublinear", 600), (lambda t: 5, "linear", 1500)],
    ids=["learns", "does not"],
)
def test_a_models_verdict_is_settled_from_one_seed(ask, server, size, verdict, most, first_seed):
    scripted(server, size)
    results = ask(**ONLINE, settle=1500, first_seed=first_seed)
    found, asked = row(results, MODEL), len(server.seen)
    assert (found["verdict"], found["evidence"]) == (verdict, "probes")
    assert asked <= 100 + most
    again = ask(**ONLINE, settle=1500, first_seed=first_seed)
    assert again.summary.equals(results.summary)
    assert len(server.seen) == asked


def test_without_settle_no_probe_is_sent_and_a_note_gives_the_cost(ask, server):
    scripted(server, lambda t: 5)
    results = ask(**ONLINE, price=[10, 10], report=True)
    assert len(server.seen) == 100
    assert row(results, MODEL)["verdict"] == "inconclusive"
    assert "1 open verdict. `settle=" in results.notes[-1]
    assert "input tokens, $" in results.notes[-1]
    assert "`settle=" in Path("run/report.html").read_text()
    assert "1 open verdict. --settle" in invoke("report run").stderr


@pytest.mark.parametrize("settings", [{}, {"samples": 3, "temperature": 1}], ids=str)
def test_settle_is_a_limit_on_requests(ask, server, settings):
    scripted(server, lambda t: 5 * random.Random(len(server.seen)).paretovariate(1.5))
    ask(**ONLINE, **settings)
    steps = len(server.seen)
    ask(**ONLINE, settle=150, **settings)
    assert 100 < len(server.seen) - steps <= 150


def test_settling_obeys_the_budget_and_resumes(ask, server):
    scripted(server, lambda t: 5)
    settings = ONLINE | {"llm": "mistral:m", "price": [10, 10], "settle": 1500}
    results = ask(**settings, budget=1.5)
    assert "`budget`" in results.problems[0]
    assert "`settle=" not in str(results.notes)
    assert 1.3 < regret.load_status("run").spent <= 1.5
    assert regret.Report(runs="run").run(quiet=True, report=False).problems == results.problems
    resumed, asked = ask(**settings, budget=99), len(server.seen)
    assert "Give `settle=1500` to use them" in str(
        ask(**settings | {"settle": None}, budget=99).notes
    )
    unbroken = ask(**settings, budget=99, out="unbroken")
    assert_frame_equal(resumed.summary, unbroken.summary, check_exact=True)
    assert len(server.seen) == 2 * asked


def test_the_dry_run_and_the_confirmation_include_the_probes(server):
    scripted(server, lambda t: 5)
    line = "simulate --datasets original1 --seeds 1 --learners none --comparator truth --out run"
    line += f" --llm mistral:m --base-url {server.url} --price 10,10 --settle 1500 --dry-run"
    assert "mistral:m (probes, at most)" in invoke(line).stdout
    settings = {"datasets": "original1", "seeds": 1, "learners": "none", "comparator": "truth"}
    settings |= {"llm": "mistral:m", "base_url": server.url, "price": [10, 10], "out": "run"}
    settled, questions = regret.Simulate(**settings, settle=1500), []
    assert [f.requests for f in settled.dry_run(quiet=True)] == [100, 1472]
    assert not server.seen
    results = settled.run(quiet=True, report=False, confirm=lambda q: not questions.append(q))
    assert results.complete
    assert len(questions) == 1
    assert "1,472 requests" in questions[0]
    assert sum(f.requests for f in settled.dry_run(quiet=True)) == 0


def test_a_seeds_probes_share_a_cached_prefix(ask, server):
    server.respond = PromptCache(minimum=1024)
    model = "openai:gpt-6-luna"
    results = ask(
        model,
        datasets="friedman2",
        steps=200,
        comparator="truth",
        settle=330,
        budget=9,
        concurrency=2,
    )
    probes = results.probes.filter(learner=model)
    assert probes["cached_tokens"].sum() > 0.85 * probes["input_tokens"].sum()


def test_a_model_that_ran_out_of_context_is_probed_within_it(ask, server):
    server.respond = lambda seen: error(400, "prompt is too long") if seen.examples > 60 else None
    found = row(ask(**ONLINE, settle=200), MODEL)
    assert (found["steps"], found["evidence"], found["verdict_to"]) == (60, "probes", 54)
    assert "ran out of context, first at step 61" in regret.load_status("run").text(200)


def test_an_unfinished_run_that_has_settle_is_told_to_resume(ask, server):
    scripted(server, lambda t: 5)
    settings = ONLINE | {"llm": "mistral:m", "price": [10, 10], "settle": 1500}
    results = ask(**settings, budget=0.5)
    assert row(results, "mistral:m")["evidence"] == "steps"
    assert "Give the same command again to resume" in results.notes[-1]
    assert "`settle=" not in results.notes[-1]
