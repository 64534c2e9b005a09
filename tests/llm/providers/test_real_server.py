"""SmolLM2-135M behind llama-server. `.ci/run` shows how to start the two servers."""

import itertools
import os

import aiohttp
import polars as pl
import pytest

import regret
from tests.conftest import shell, study

# The server caches one prompt, so these tests must not run at the same time as each other.
pytestmark = [pytest.mark.real_model, pytest.mark.xdist_group("llama-server")]
FORMATS = {
    "chat": {"llm": "compatible:smol"},
    "completions": {"llm": "compatible:smol", "completions": True},
    "anthropic": {"llm": "anthropic:smol", "budget": 1, "price": [1, 1], "max_tokens": 16},
}


@pytest.fixture
def url():
    return os.environ["REGRET_TEST_SERVER"]


def test_a_real_model_beats_the_average_and_reuses_its_prompt_cache(url):
    line = "simulate --steps 25 --datasets original1 --seeds 1 --learners average --concurrency 1"
    done = shell(f"{line} --llm compatible:smol --completions --base-url {url}")
    assert done.returncode == 0, done.stderr
    assert "compatible:smol" in done.stdout, done.stderr
    llm, average = pl.read_csv("results/simulate/summary.csv").rows(named=True)
    assert llm["mean_loss"] < average["mean_loss"]
    assert llm["cached_tokens"] > llm["input_tokens"] / 2


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gets_answers_until_the_context_is_full(url, name):
    settings = FORMATS[name] | {"base_url": url, "learners": "none", "concurrency": 1}
    results = study(regret.Plateau, sizes="8,10,12,14,600,700", **settings)
    assert results.complete
    assert results.steps["step"].to_list() == [8, 10, 12, 14]
    assert "ok" in results.steps["status"]
    assert results.steps["input_tokens"].is_sorted()
    assert "first at step 600" in results.notes[1]


def test_a_real_server_yields_every_sample(url):
    sampled = {"samples": 3, "temperature": 1, "completions": True, "max_tokens": 8}
    results = study(llm="compatible:smol", base_url=url, steps=3, concurrency=1, **sampled)
    assert results.complete
    assert results.replies["sample"].to_list() == [0, 1, 2] * 3


@pytest.mark.parametrize(
    "sampling", [{}, {"samples": 3, "temperature": 1, "steps": 3}], ids=["greedy", "sampled"]
)
def test_a_servers_own_penalty_and_top_k_change_no_reply(url, monkeypatch, sampling):
    post, seeds = aiohttp.ClientSession.post, itertools.count()

    def seeded(session, address, *, json, **options):
        return post(session, address, json=json | {"seed": next(seeds)}, **options)

    # `samples` refuses a seed, so each request is given its own on the way out.
    monkeypatch.setattr(aiohttp.ClientSession, "post", seeded)
    settings = {"llm": "compatible:smol", "learners": "none", "completions": True, "max_tokens": 8}
    settings |= {"steps": 6, "concurrency": 1} | sampling
    plain = study(base_url=url, out="plain", **settings).replies
    seeds = itertools.count()
    skewed = study(base_url=os.environ["REGRET_TEST_SKEWED_SERVER"], **settings).replies
    assert plain["reply"].n_unique() > plain.height / 2
    assert skewed["reply"].equals(plain["reply"])


def test_llama_cpp_ignores_echo_and_is_refused_at_its_first_reply(url):
    results = study(llm="smol=compatible:smol", base_url=url, loss="log", steps=2, learners="last")
    assert "does not return the log-probabilities" in results.problems[0]
    assert "add conformal:smol" in results.problems[0]
    assert results.summary["learner"].to_list() == ["last"]
