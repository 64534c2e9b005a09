"""A model keeps its traits under an alias or behind a gateway, and a curve keeps to one host."""

import itertools

import pytest

import regret
from tests.conftest import PAID, predictions, row
from tests.fake_server import PromptCache, edited, error
from tests.llm.helpers import methods_of


@pytest.mark.parametrize(
    ("model", "ignores"),
    [
        ("gemini:gemini-flash-latest", True),
        ("openrouter:~anthropic/claude-opus-latest", True),
        ("openrouter:~openai/gpt-sol-latest", True),
        ("openrouter:~google/gemini-pro-latest", True),
        ("deepseek:deepseek-v4-pro", True),
        ("compatible:gemini/gemini-3.8-flash", True),
        ("compatible:deepseek-ai/DeepSeek-V4-Pro", False),
        ("compatible:openai/gpt-oss-20b", False),
        ("anthropic:claude-3-5-haiku-latest", False),
    ],
)
def test_the_methods_claim_no_temperature_that_a_model_ignores(ask, model, ignores):
    assert ("at temperature 0" in methods_of(ask(model, steps=1, **PAID))) != ignores


@pytest.mark.parametrize(
    ("model", "answers_as"),
    [
        ("openrouter:~anthropic/claude-opus-latest", None),
        ("compatible:gpt-6.2-sol", None),
        ("compatible:bedrock/us.anthropic.claude-opus-5-6", None),
        ("azure:my-deployment", "gpt-6-luna-2026-09-22"),
    ],
)
def test_cache_marks_are_sent_under_an_alias_or_through_a_gateway(ask, server, model, answers_as):
    server.respond = lambda seen: seen.reply("1", model=answers_as)
    ask(model, steps=11, concurrency=1, **PAID)
    mark = "cache_control" if "claude" in model else "prompt_cache_breakpoint"
    assert mark in server.seen[-1].parts[0]


def test_a_model_behind_a_gateway_has_its_vendors_price(ask):
    direct, gateway = "openai:gpt-6-luna", "compatible:openai/gpt-6-luna"
    costs = [row(ask(model, steps=2, budget=1), model)["cost"] for model in (direct, gateway)]
    assert costs[0] == costs[1]


@pytest.mark.parametrize(
    ("model", "field"),
    [
        ("openai:gpt-6-luna", "prompt_cache_key"),
        ("compatible:gpt-6-luna", "prompt_cache_key"),
        ("openrouter:a/m", "session_id"),
        ("xai:grok-4.7", "x-grok-conv-id"),
    ],
)
def test_each_stream_has_one_routing_key_that_is_no_part_of_a_reply(ask, server, model, field):
    results = ask(model, seeds=2, steps=3, **PAID)
    keys = [(seen.body | seen.headers)[field] for seen in server.seen]
    assert [keys.count(key) for key in set(keys)] == [3, 3]
    assert not results.replies["sent"].str.contains(field).any()


def two_hosts():
    """Return a router that alternates between two hosts, unless it is told which to use."""
    hosts = itertools.cycle(["Alpha", "Beta"])

    def respond(seen):
        (host,) = seen.body["provider"].get("only") or [next(hosts)]
        return edited(seen.reply(str(len(host))), provider=host)

    return respond


def test_a_curve_keeps_to_one_host_of_a_router_and_names_it(ask, server):
    server.respond = two_hosts()
    for steps in (3, 6):
        results = ask("openrouter:a/m", prompts="plain,explain", steps=steps, **PAID)
    assert results.complete
    (number,) = set(results.replies["number"])
    assert f"hosted by {'Alpha' if number == 5 else 'Beta'}," in methods_of(results)


def test_a_router_that_ignores_the_chosen_host_stops_the_curve(ask, server):
    def respond(seen):
        host = {"provider": "Alpha" if seen.examples < 3 else "Beta", "selected": True}
        return edited(seen.reply("1"), openrouter_metadata={"endpoints": {"available": [host]}})

    server.respond = respond
    results = ask("openrouter:a/m", concurrency=1, **PAID)
    assert len(predictions(results, "openrouter:a/m")) == 2
    assert "came from Alpha" in results.problems[0]


def test_a_refused_max_price_is_said_to_be_ours(ask, server):
    server.respond = lambda seen: error(404, "No endpoints found that satisfy the max price")
    (problem,) = ask("openrouter:anthropic/claude-opus-5.6", budget=9).problems
    assert "Regret set max_price to 8,40" in problem
    assert "Give a higher `price`" in problem


def test_a_regional_address_of_openai_is_priced_a_tenth_higher():
    usual, regional = (
        regret.Simulate(llm="openai:gpt-6-luna", base_url=url, steps=5, seeds=1, comparator="none")
        .dry_run(quiet=True)[0]  # A dry run sends nothing.
        .cost
        for url in (None, "https://eu.api.openai.com/v1")
    )
    assert regional == pytest.approx(1.1 * usual)


@pytest.mark.parametrize("model", ["openai:gpt-6-luna", "anthropic:claude-opus-5-6"])
def test_turns_are_read_from_the_providers_cache(ask, server, model):
    server.respond = PromptCache(minimum=100, answer="1")
    results = ask(model, prompt={"name": "p", "turns": True}, steps=60, budget=9, concurrency=1)
    cached = results.replies["cached_tokens"][20:]
    assert cached.is_sorted()
    assert cached[-1] > 0.8 * results.replies["input_tokens"][-1]
    assert cached[0] > 0
