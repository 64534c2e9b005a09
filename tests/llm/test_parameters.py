"""The temperature and output limit that are sent, and their fallbacks."""

import json

import aiohttp
import pytest

from tests.conftest import PAID, predictions, row
from tests.fake_server import error
from tests.llm.helpers import answers


@pytest.mark.parametrize("model", ["openai:gpt-6-luna", "anthropic:claude-opus-5-6"])
def test_current_models_are_sent_nothing_that_they_reject(ask, server, model):
    server.respond = lambda seen: seen.reply("4", thinking=900)
    results = ask(model, budget=10)
    assert len(server.seen) == 10
    assert set(predictions(results, model)) == {4}
    assert not {"temperature", "stop", "stop_sequences", "n"} & set(server.seen[0].body)
    assert ("max_tokens" in server.seen[0].body) == model.startswith("anthropic")
    assert row(results, model)["cost"] > 0
    assert "takes no temperature" in results.notes[0]


def test_rejected_fields_are_changed_once_and_what_was_sent_is_recorded(ask, server):
    def respond(seen):
        for field in {"temperature", "max_tokens"} & set(seen.body):
            return error(400, f"Unsupported parameter: '{field}'", param=field)
        return None

    server.respond = respond
    ask()
    results = ask(steps=12)
    assert results.complete
    assert len(server.seen) == 12 + 2
    sent = json.loads(results.replies["sent"][0])
    assert sent == {
        name: value for name, value in server.seen[2].body.items() if name != "messages"
    }
    assert sent["max_completion_tokens"] == 32
    assert "temperature" in ask(temperature=0.7).problems[0]


@pytest.mark.parametrize("opening", ["<think>", ""], ids=["tagged", "opened by the template"])
def test_a_model_that_thinks_gets_a_higher_output_limit(ask, server, opening):
    def respond(seen):
        if seen.body["max_tokens"] < 2000:
            return seen.reply(f"{opening}Let me see", "length")
        return f"{opening}Let me see</think> 5"

    server.respond = respond
    assert set(predictions(ask(), "compatible:m")) == {5}
    assert len(server.seen) == 11


def test_a_model_that_rambles_gets_a_higher_output_limit_only_once(ask, server):
    server.respond = lambda seen: seen.reply("Well, well", "length")
    ask(concurrency=1)
    ask(steps=12, concurrency=1)
    assert [seen.body["max_tokens"] for seen in server.seen] == [32, 4096, 25_000, *[32] * 11]


def test_a_default_output_limit_is_lowered_to_make_room_for_the_prompt(ask, server):
    def respond(seen):
        cap = seen.body["max_completion_tokens"]
        message = f"Maximum context length is 1000: {seen.tokens} in messages, {cap} in completion"
        return error(400, message) if seen.tokens + cap > 1000 else None

    server.respond = respond
    results = ask("openai:m", steps=80, concurrency=1, **PAID)
    assert 1000 - 32 - 20 < results.steps["input_tokens"].max() <= 1000 - 32
    assert len(server.seen) <= len(predictions(results, "openai:m")) + 9


@pytest.mark.parametrize(
    "complaint",
    [
        "max_tokens is too large: {cap}. This model supports at most 2048 completion tokens.",
        "max_tokens: {cap} > 2048, which is the maximum allowed number of output tokens for m",
        "`max_tokens` must be less than or equal to `2048`, less than the `context_window`",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 2048]",
        "Input validation error: `max_new_tokens` must be <= 2048. Given: {cap}",
        "max_tokens={cap} cannot be greater than max_model_len=max_total_tokens=2048",
        "max_completion_tokens is too high",
    ],
)
def test_an_output_limit_above_the_models_maximum_is_lowered_to_it(ask, server, complaint):
    def respond(seen):
        if (cap := seen.body["max_completion_tokens"]) > 2048:
            return error(400, complaint.format(cap=cap))
        return (
            seen.reply("1", thinking=2000)
            if cap == 2048
            else seen.reply("", "length", thinking=cap)
        )

    server.respond = respond
    results = ask("openai:m", steps=150, price=[1, 1], budget=9)
    assert predictions(results, "openai:m").tolist() == [1] * 150
    assert len(server.seen) == 151


@pytest.mark.parametrize(
    ("model", "params", "sent"),
    [
        *((model, {}, 0) for model in ("gpt-5.1", "gpt-5.2-2025-12-11", "gpt-5.4-mini")),
        ("gpt-6-luna", {"reasoning_effort": "none"}, 0),
        ("gpt-5.2", {"reasoning_effort": "high"}, None),
        ("gpt-5.5", {}, None),
    ],
)
def test_temperature_0_is_sent_wherever_it_is_accepted(ask, server, model, params, sent):
    ask(f"openai:{model}", params=params, steps=1, **PAID)
    assert [seen.body.get("temperature") for seen in server.seen] == [sent]


def test_a_temperature_that_is_no_longer_accepted_stops_the_learner(ask, server):
    ask()
    server.respond = lambda seen: error(400, "temperature") if "temperature" in seen.body else None
    results = ask(steps=20)
    assert len(answers(results)) == 10
    assert "`afresh`" in results.problems[0]


@pytest.mark.parametrize(
    "model", ["gemini:gemini-3.5-flash-lite", "gemini:gemini-3.6-flash", "gemini:gemini-4-neon"]
)
def test_a_model_that_ignores_its_temperature_is_said_to_be_sampled(ask, model):
    assert "was sampled" in ask(model, **PAID).notes[0]
    assert "sampled" not in str(ask("gemini:gemini-3.5-flash", **PAID).notes)


@pytest.mark.parametrize("model", ["compatible:m", "ollama:m", "together:m", "openrouter:a/m"])
def test_a_servers_own_sampling_defaults_are_overridden(ask, server, model):
    ask(model, steps=1, params={"top_p": 0.5}, **PAID)
    fields = server.seen[0].body.get("options", server.seen[0].body)
    assert (fields["presence_penalty"], fields["min_p"], fields["top_p"]) == (0, 0, 0.5)
    assert fields["top_k"] <= 0


@pytest.mark.parametrize("complaint", ["Unknown fields: {}", "Bad request"])
def test_neutral_values_that_are_refused_are_dropped_and_the_others_kept(ask, server, complaint):
    def respond(seen):
        unknown = seen.body.keys() - {"model", "messages", "temperature", "max_tokens"}
        unknown -= {"top_p", "presence_penalty", "frequency_penalty"}
        return error(422, complaint.format(unknown)) if unknown else None

    server.respond = respond
    results = ask()
    assert len(server.seen) == 11
    assert server.seen[-1].body["presence_penalty"] == 0
    assert "without neutral values for top_k, so" in results.notes[0]


def test_a_rejection_with_another_cause_does_not_cost_the_neutral_values(ask, server):
    ask(steps=2)
    server.respond = lambda seen: error(400, "No.") if seen.examples == 3 else None
    ask(concurrency=1)
    assert all("top_k" in seen.body for seen in server.seen if seen.examples != 3)


def test_mistral_is_sent_the_top_p_that_greedy_sampling_needs(ask, server):
    complaint = error(400, "top_p must be 1 when using greedy sampling.")
    server.respond = lambda seen: None if seen.body.get("top_p") == 1 else complaint
    assert ask("mistral:mistral-large-4", **PAID).complete


@pytest.mark.parametrize(("given", "seconds"), [({}, [300, 703]), ({"timeout": 20}, [20, 20])])
def test_the_default_timeout_rises_with_the_output_limit(ask, server, monkeypatch, given, seconds):
    send, timeouts = aiohttp.ClientSession._request, []

    def watched(session, *arguments, **options):
        timeouts.append(round(options.get("timeout", session.timeout).total))
        return send(session, *arguments, **options)

    def respond(seen):
        limit = seen.body["max_tokens"]
        return seen.reply("", "length", thinking=limit - 3) if limit < 25_000 else None

    monkeypatch.setattr(aiohttp.ClientSession, "_request", watched)
    server.respond = respond
    ask("anthropic:m", steps=1, **PAID, **given)
    assert timeouts == seconds
