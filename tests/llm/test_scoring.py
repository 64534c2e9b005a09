"""A model behind a server is scored on its targets' own text, a stream at a time."""

import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from aiohttp import web

import regret
from regret.config.providers import PROVIDERS
from regret.llm.reply import Reply
from regret.llm.sender import Sender
from regret.store import read_store
from tests.conftest import PAID, report, row, study
from tests.fake_server import FakeServer, edited, error
from tests.llm.echo import echo, toy_loss, toy_model
from tests.llm.helpers import methods_of

MODEL = "compatible:m"
ARROWS = {"head": "", "example": "{{ features[0] }}={{ target }};\n", "query": "{{ features[0] }}="}


@pytest.fixture
def score(server, ask):
    server.respond = echo()
    return lambda **settings: ask(loss="log", **settings)


def losses(results, learner=MODEL):
    return results.steps.filter(learner=learner)["loss"].to_numpy()


def step_by_step(server, kind=regret.Simulate, shown=lambda y: y, **settings):
    """Return each question's prompt as it is sent to be answered, and its target as it is shown."""
    server.respond, sent = lambda seen: "1", len(server.seen)
    settings |= {"base_url": server.url, "completions": True, "concurrency": 1, "out": "decoded"}
    steps = study(kind, llm=MODEL, learners="none", **settings).steps
    prompts = [seen.prompt for seen in server.seen[sent:]]
    return list(zip(prompts, map(shown, steps["target"]), strict=True))


@pytest.mark.parametrize(
    ("settings", "requests"),
    [
        ({"seeds": 2, "datasets": "bayes_linear"}, 2),
        ({"window": 6}, 5),
        ({"delay": 2}, 8),
        ({"prompt": regret.Prompt(name="p", order="reversed")}, 10),
        ({"prompt": regret.Prompt(name="p", labels="shuffled")}, 10),
        ({"kind": regret.Plateau, "sizes": [3, 4], "queries": 2, "llm_queries": 2}, 4),
        ({"kind": regret.Compare, "examples": 5, "seeds": 2}, 2),
    ],
)
def test_each_loss_is_that_of_its_own_prompt_scored_alone(server, score, settings, requests):
    results = score(learners="none", **settings)
    assert len(server.seen) == requests
    expected = [toy_loss(prompt, f" {y}\n\n") for prompt, y in step_by_step(server, **settings)]
    assert results.complete
    assert results.steps["loss"].to_list() == pytest.approx(expected)
    assert results.steps["prediction"].null_count() == results.steps.height


def test_the_character_before_a_number_counts_and_scale_and_shift_are_shown(server, score):
    prompt = regret.Prompt(name="p", scale=-10, shift=3, **ARROWS)
    found = losses(score(prompt=prompt), f"{MODEL}+p")
    assert len(server.seen) == 1
    asked = step_by_step(server, prompt=prompt, shown=lambda y: round(3 - 10 * y, 1))
    assert found == pytest.approx([toy_loss(text[:-1], f"={y};") for text, y in asked])


def test_what_only_an_example_shows_is_not_put_before_a_scored_target(server, score):
    example = "{{ features[0] }} (near {{ features[0] * 2 }}): {{ target }}\n"
    prompt = regret.Prompt(name="p", head="", example=example, query="{{ features[0] }}?")
    found = losses(score(prompt=prompt), f"{MODEL}+p")
    asked = step_by_step(server, prompt=prompt)
    assert found == pytest.approx([toy_loss(text, f" {y}\n") for text, y in asked])


def test_a_longer_run_keeps_its_scores_and_a_shorter_one_sends_nothing(server, score):
    first = losses(score())
    server.respond = echo(lambda text: (toy_model(text)[0], [-1.0] * len(toy_model(text)[0])))
    longer = losses(score(steps=15))
    assert len(server.seen) == 2
    assert longer[:10].tolist() == first.tolist()
    assert (longer[10:] % 1 == 0).all()
    assert losses(score(steps=12)).tolist() == longer[:12].tolist()
    assert len(server.seen) == 2


def test_a_stream_is_scored_as_far_as_the_context_reaches(server, score):
    whole = score(steps=40, seeds=3, out="whole")
    server.respond, server.seen = echo(context=400), []
    results = score(steps=40, seeds=3, concurrency=1)
    steps = results.steps.filter(learner=MODEL)
    assert results.complete
    assert "ran out of context on 3 of 3 streams" in " ".join(results.notes)
    assert steps["loss"].equals(whole.steps.join(steps, on=["learner", "seed", "step"])["loss"])
    paid = [n for seen in server.seen if (n := len(toy_model(seen.prompt)[0])) < 400]
    assert max(paid) > 380
    assert len(paid) <= 8


def test_a_passage_with_a_stored_step_inside_it_is_not_sent_with_a_gap(server, score, monkeypatch):
    expected, send = losses(score(out="whole")), Sender._send

    async def with_a_step_answered_meanwhile(sender, queued):
        queued.stream.requests[4].reply = Reply("", nats=expected[4])
        await send(sender, queued)

    monkeypatch.setattr(Sender, "_send", with_a_step_answered_meanwhile)
    assert losses(score()).tolist() == expected.tolist()


def test_a_pass_is_reserved_before_it_is_sent_and_is_charged_once(server, score):
    held = []

    def respond(seen):
        with read_store(Path("run")) as store:
            held.append(store.ledger.balances()[MODEL])
        return echo()(seen)

    server.respond = respond
    (estimate,) = regret.Simulate(
        llm=MODEL, base_url=server.url, loss="log", datasets="original1", seeds=1, steps=10, **PAID
    ).dry_run()
    usage = row(score(**PAID), MODEL)
    tokens = len(toy_model(server.seen[0].prompt)[0])
    assert usage["cost"] == pytest.approx((tokens + 2) / 1e6)
    assert usage["cost"] < held[0].held < 10 * usage["cost"]
    assert estimate.requests == 1
    assert estimate.input_tokens == pytest.approx(tokens, rel=0.3)
    assert "could pass the budget" in score(budget=1e-4, price=[1, 2], out="poor").problems[0]
    assert len(server.seen) == 1


def test_the_prompts_log_probabilities_are_also_read_where_together_puts_them(server, score):
    expected = losses(score(out="vllm"))

    def respond(seen):
        response = echo()(seen)
        (choice,) = json.loads(response.text)["choices"]
        generated = {"text": "7", "logprobs": {"tokens": ["7"], "token_logprobs": [-1]}}
        return edited(response, prompt=[choice], choices=[generated])

    server.respond = respond
    assert losses(score(llm="m=together:m", **PAID), "m").tolist() == expected.tolist()


def llama_cpp(seen):
    logprobs = {"content": [{"token": "7", "logprob": -0.5}]}
    choice = {"text": "7", "logprobs": logprobs, "finish_reason": "length"}
    return edited(seen.reply("7"), choices=[choice])


@pytest.mark.parametrize(
    "respond",
    [
        llama_cpp,
        lambda seen: "7",
        echo(lambda text: toy_model(text[100:])),
        lambda seen: error(400, "echo is not supported"),
    ],
    ids=["llama.cpp", "no logprobs", "truncating", "rejecting"],
)
def test_a_server_that_does_not_echo_is_stopped_at_its_first_reply(server, score, respond):
    server.respond = respond
    results = score(seeds=3, **PAID)
    assert f"add conformal:{MODEL}" in results.problems[0]
    assert MODEL not in results.steps["learner"]
    assert len({seen.prompt for seen in server.seen}) == 1
    was_paid = any("have spent" in note for note in results.notes)
    assert was_paid == (len(server.seen) == 1)


@pytest.mark.parametrize(
    "respond",
    [
        echo(lambda text: (toy_model(text)[0], [None] * len(toy_model(text)[0]))),
        lambda seen: error(400, "Filtered.", code="content_filter"),
        lambda seen: web.json_response({"choices": [{"text": "", "logprobs": {"tokens": [1]}}]}),
    ],
    ids=["null", "filtered", "malformed"],
)
def test_a_reply_without_usable_probabilities_scores_no_step(server, score, respond):
    server.respond = respond
    results = score(retries=0)
    assert not results.complete
    assert MODEL not in results.steps["learner"]


@pytest.mark.parametrize(
    "settings",
    [
        *({"llm": f"{n}:m"} for n, p in PROVIDERS.items() if not p.echoes and n != "local"),
        {"samples": 2, "temperature": 1},
        {"temperature": 0},
        {"max_tokens": 5},
        {"prompts": "explain"},
        {"prompt": regret.Prompt(name="p", turns=True)},
    ],
    ids=str,
)
def test_a_model_that_cannot_be_scored_is_refused_before_any_request(server, score, settings):
    with pytest.raises(regret.InputError, match=r"cannot be scored .* add conformal:\w+:m"):
        score(**PAID, **settings)
    assert not server.seen


@pytest.mark.parametrize(
    ("prompt", "problem"),
    [
        ({"decimals": 1}, "once and in full"),
        ({"example": "{{ features[0] }} {{ '%.1f' % target }}\n"}, "once and in full"),
        ({"example": "\n{{ features[0] }} {{ target }}"}, "then end it"),
    ],
)
def test_a_prompt_that_shows_another_target_is_refused(server, score, prompt, problem):
    with pytest.raises(regret.InputError, match=problem):
        score(prompt=regret.Prompt(name="p", **prompt))
    assert not server.seen


def test_a_token_that_reaches_into_the_next_example_is_not_scored(server, score):
    example = "f {{ features[0] }} {{ target }} "
    results = score(prompt=regret.Prompt(name="p", example=example, query="f {{ features[0] }}"))
    assert "joins the end of a target to the next example" in results.problems[0]


def test_a_model_that_cannot_be_scored_is_included_by_its_conformal_form(server, ask):
    results = ask("m=openai:m", loss="log", learners="conformal:m,last", **PAID)
    assert "echo" not in server.seen[0].body
    assert losses(results, "conformal:m") == pytest.approx(losses(results, "last"))
    assert report(loss="absolute").complete


def test_a_report_refuses_a_loss_that_its_models_were_not_asked_for(server, score, ask):
    score(learners="last,hedge")
    with pytest.raises(regret.InputError, match="gave each target's probability and no number"):
        report(loss="absolute")
    assert report(loss="absolute", learners="last").complete
    server.respond = lambda seen: None
    ask(learners="last,hedge")
    with pytest.raises(regret.InputError, match=r"was asked for numbers.* add conformal:"):
        report(loss="log")
    assert report(loss="log", learners="last").complete


@pytest.mark.parametrize("targets", [[1, 2, 3, 4, 5.125, 6, 7, 8], np.arange(1, 9) ** 0.5 + 100])
def test_a_model_is_not_compared_on_a_table_without_one_rounding(server, score, targets):
    table = {"data": {"x": range(8), "y": targets}, "target": "y"}
    with pytest.raises(regret.InputError, match="not all rounded alike"):
        score(**table)
    assert not server.seen
    assert score(decimals=1, **table).steps["cell"].unique().to_list() == [0.1]


def test_another_server_must_give_the_same_scores_for_them_to_be_reused(server, score):
    first = losses(score(seeds=6))
    other = FakeServer()
    try:
        other.respond = echo(lambda text: (toy_model(text)[0], [-1.0] * len(toy_model(text)[0])))
        assert (losses(score(seeds=6, base_url=other.url)) != first).all()
    finally:
        other.close()


def test_further_seeds_settle_a_verdict_at_one_request_each(server, score):
    def learning(text):
        tokens, _ = toy_model(text)
        examples = np.cumsum([token == "Output" for token in tokens])
        is_end = np.array(tokens) == "\n\n"
        return tokens, (is_end * -(6.2 + 20 / np.sqrt(examples.clip(3) - 2))).tolist()

    server.respond = echo(learning)
    settings = {"steps": 40, "noise": 1, "comparator": "truth", "learners": "hedge,last"}
    results = score(settle=20, probes=0, report=True, **settings)
    found = row(results, MODEL)
    assert (found["verdict"], found["evidence"], found["verdict_from"]) == (
        "sublinear",
        "probes",
        5,
    )
    assert found["exponent"] == pytest.approx(0.5, abs=0.05)
    assert len(server.seen) == results.probes["seed"].n_unique() == 8
    best = min(losses(results).sum(), losses(results, "last").sum())
    assert best <= losses(results, "hedge").sum() <= best + math.log(2) + 1e-9
    assert "the target's own text and its end" in methods_of(results)
    assert report().summary.equals(results.summary)
    verification = regret.Verify(folder="run").run(quiet=True)
    assert not verification.differences
    assert not verification.unchecked
    with pytest.raises(regret.InputError, match="needs `settle=217` or more"):
        score(settle=20, window=10, **settings)


def test_the_runs_own_seeds_all_count_as_probes_and_not_against_the_limit(server, score):
    results = score(steps=20, seeds=25, settle=20, noise=1, comparator="truth", learners="none")
    assert results.probes["seed"].n_unique() == len(server.seen) >= 25


def test_an_open_verdict_is_priced_by_the_stream(score):
    results = score(steps=20, seeds=3, noise=1, comparator="truth", probes=0, **PAID)
    tokens = row(results, MODEL)["input_tokens"] * 9
    assert f"about 27 requests, {round(tokens, -3):,} input tokens" in " ".join(results.notes)


def test_a_scored_model_can_be_the_comparator(score):
    steps = score(comparator=f"online:{MODEL}").steps
    assert steps.filter(pl.col("learner") == MODEL)["cumulative_regret"].to_list() == [0] * 10


def test_status_does_not_call_a_scored_models_steps_requests(score, server):
    score(steps=12)
    status = regret.load_status("run")
    assert len(server.seen) < 12
    assert [each.done for each in status.learners if each.learner == MODEL] == [12]
    assert "The counts are of steps" in status.text()


def test_a_shorter_rerun_reports_its_share_of_what_the_passage_cost(server, score):
    settings = {"noise": 1, "comparator": "truth", "probes": 0, **PAID}
    whole = row(score(steps=40, **settings), MODEL)
    results = score(steps=20, **settings)
    half = row(results, MODEL)
    assert len(server.seen) == 1
    assert half["cost"] == pytest.approx(whole["cost"] / 2)
    assert half["input_tokens"] == whole["input_tokens"] // 2
    assert "about 27 requests" in " ".join(results.notes)
