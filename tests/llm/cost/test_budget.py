"""The budget is never exceeded, by the bill that the server keeps."""

import asyncio
import json
import random
import subprocess
import sys

import pytest
from aiohttp import web

import regret
from tests.conftest import predictions, row
from tests.fake_server import edited, error
from tests.llm.cost.helpers import KINDS, PRICE, with_usage


def bill(seen, output=3, price=PRICE):
    return (seen.tokens * price[0] + output * price[1]) / 1e6


IMPLAUSIBLE_USAGE = {
    "absent": lambda seen: None,
    "zero": lambda seen: {"prompt_tokens": 0, "completion_tokens": 0},
    "output only": lambda seen: {"completion_tokens": 3},
    "input only": lambda seen: {"prompt_tokens": seen.tokens},
    "no output": lambda seen: {"prompt_tokens": seen.tokens, "completion_tokens": 0},
    "a tenth": lambda seen: {"prompt_tokens": seen.tokens // 10, "completion_tokens": 3},
    "negative": lambda seen: {"prompt_tokens": seen.tokens, "completion_tokens": -1},
    "words": lambda seen: {"prompt_tokens": "many", "completion_tokens": 3},
    "free": lambda seen: {"prompt_tokens": 0, "completion_tokens": 0, "cost": 0},
}


class UnreliableServer:
    """A responder that fails at random, and bills the whole output limit when it does."""

    def __init__(self, seed):
        self.random, self.bill, self.client = random.Random(seed), 0.0, None

    async def __call__(self, seen):
        faults = ["usage", "stall", "drop", "inside a 200", "busy", "kill"]
        (fault,) = self.random.choices([None, *faults], [60, 15, 2, 6, 6, 6, 1.5])
        if fault == "busy":
            return error(429, "")
        self.bill += bill(seen, seen.body["max_tokens"] if fault else 3)
        if fault == "kill":
            self.client.kill()
        if fault in ("stall", "kill"):
            await asyncio.sleep(9)
        if fault == "usage":
            return with_usage(seen, self.random.choice([*IMPLAUSIBLE_USAGE.values()])(seen))
        return {"drop": ConnectionResetError, "inside a 200": error(200, "", code=500)}.get(fault)


CLIENT = """
import json, sys, regret, regret.llm.retries
regret.llm.retries.back_off_seconds = lambda failures: 0.002
kind, settings = getattr(regret, sys.argv[1]), json.loads(sys.argv[2])
sys.exit(0 if kind(**settings).run(quiet=True, report=False).complete else 7)
"""
STUDIES = [
    (regret.Simulate, {"steps": 25, "seeds": 2, "comparator": "truth"}),
    (regret.Plateau, {"sizes": [5, 10, 20], "seeds": 6, "llm_queries": 2}),
    (regret.Compare, {"examples": 12, "seeds": 40}),
]


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_a_run_stops_within_its_budget_and_resumes_with_a_larger_one(ask, server, settings):
    server.delay = 0.005
    settings = settings | {"price": [100, 1], "concurrency": 16}
    for _ in range(2):
        results = ask("mistral:m", budget=0.8, **settings)
        spent = sum(seen.tokens * 100 + 3 for seen in server.seen) / 1e6
        assert 0.55 < spent <= 0.8
        assert "larger `budget`" in results.problems[0]
    assert results.summary["cost"].sum() == pytest.approx(spent)
    assert ask("mistral:m", budget=10, **settings).complete
    assert len(server.seen) == 40


def test_a_hosted_model_needs_a_budget_or_a_confirmation(server):
    study = regret.Simulate(
        llm="openai:gpt-6-luna", base_url=server.url, learners="none", comparator="none", steps=2
    )
    for confirm in (None, lambda question: False):
        with pytest.raises(regret.InputError, match="`budget`"):
            study.run(quiet=True, confirm=confirm)
    assert not server.seen
    assert study.run(quiet=True, report=False, confirm=lambda q: "Spend up to $" in q).complete
    assert study.run(quiet=True, report=False).complete
    assert len(server.seen) == 42


def test_a_failure_that_was_billed_counts_against_the_budget(ask, server):
    def respond(seen):
        choice = {
            "message": {"content": "1"},
            "finish_reason": ["stop", "error"][len(server.seen) % 2],
        }
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 9, "cost": 0.01}})

    server.respond = respond
    results = ask("openrouter:m", steps=30, budget=0.1, price=[10, 30])
    assert not results.complete
    assert 5 < len(server.seen) <= 10


@pytest.mark.parametrize("model", ["mistral:m", "openrouter:m"])
@pytest.mark.parametrize("usage", IMPLAUSIBLE_USAGE)
def test_incomplete_or_implausible_usage_never_lowers_a_charge(ask, server, model, usage):
    server.respond = lambda seen: with_usage(seen, IMPLAUSIBLE_USAGE[usage](seen))
    results = ask(model, steps=100, price=PRICE, budget=2)
    assert "`budget`" in results.problems[0]
    assert row(results, model)["cost"] is None
    assert 0 < sum(bill(seen, seen.body["max_tokens"]) for seen in server.seen) <= 2


@pytest.mark.parametrize(
    "fault",
    [
        lambda: asyncio.sleep(9),
        lambda: ConnectionResetError,
        lambda: error(504, "Gateway time-out"),
        lambda: error(200, "Provider down", code=502),
    ],
    ids=["stall", "drop", "504", "inside a 200"],
)
def test_a_lost_reply_is_charged_its_whole_output_limit(ask, server, fault):
    server.respond = lambda seen: fault()
    results = ask("openai:m", price=[1, 20], budget=0.5, timeout=0.2)
    spent = sum(bill(seen, seen.body["max_completion_tokens"], [1, 20]) for seen in server.seen)
    assert "`budget`" in results.problems[0]
    assert spent <= regret.load_status("run").held <= 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key_env": "OPENAI_API_KEY"}, "`price`"),
        ({"header_env": {"api-key": "OPENAI_API_KEY"}}, "`price`"),
        ({"llm": "openai:gpt-6-luna", "params": {"service_tier": "platinum"}}, "`price`"),
        ({"llm": "openai:gpt-6-luna", "params": {"web_search_options": {}}}, "no known worst"),
        ({"llm": "openrouter:m:online", "price": PRICE}, "no known worst"),
        ({"price": PRICE, "params": {"best_of": 9}}, "no known worst"),
    ],
    ids=str,
)
def test_a_budget_that_cannot_be_kept_is_refused(ask, server, settings, message):
    with pytest.raises(regret.InputError, match=message):
        ask(budget=1, **settings)
    assert not server.seen


def test_a_cost_above_its_reservation_raises_later_reservations(ask, server):
    server.respond = lambda seen: with_usage(
        seen, {"prompt_tokens": seen.tokens, "completion_tokens": 3, "cost": 0.3}
    )
    ask("openrouter:m", price=[1, 1], budget=1, max_tokens=8)
    assert len(server.seen) <= 3


def test_a_router_is_limited_to_endpoints_within_the_reserved_price(ask, server):
    def respond(seen):
        rates = seen.body["provider"]["max_price"]
        cost = bill(seen, price=[float(rates["prompt"]), float(rates["completion"])])
        return with_usage(
            seen, {"prompt_tokens": seen.tokens, "completion_tokens": 3, "cost": cost}
        )

    server.respond = respond
    routing = {"provider": {"order": ["anthropic"]}}
    ask("openrouter:anthropic/claude-opus-5.6", steps=200, budget=0.2, params=routing)
    assert 0.18 < regret.load_status("run").spent <= 0.2
    rates = {"prompt": "8.000000", "completion": "40.000000"}  # Twice the listed ones.
    assert server.seen[0].body["provider"] == {"order": ["anthropic"], "max_price": rates}


def test_concurrent_expensive_replies_raise_the_reservation_only_once(ask, server):
    def respond(seen):
        cost = 0.01 if len(server.seen) > 1 else 0.0001
        return with_usage(
            seen, {"prompt_tokens": seen.tokens, "completion_tokens": 3, "cost": cost}
        )

    server.respond, server.delay = respond, 0.01
    assert ask("openrouter:m", steps=30, price=[1, 1], budget=5).complete


@pytest.mark.parametrize("model", ["openai:m", "anthropic:m", "mistral:m"])
def test_accurate_usage_lets_a_run_spend_most_of_its_budget(ask, server, model):
    results = ask(model, steps=30, seeds=20, price=PRICE, budget=10)
    spent = sum(map(bill, server.seen))
    assert 200 < len(server.seen) < 400
    assert 9.5 < spent <= 10
    assert results.replies["cost"].sum() == pytest.approx(spent)
    assert regret.load_status("run").spent == pytest.approx(spent)


def test_a_reply_cut_short_by_the_budget_is_asked_again(ask, server):
    def respond(seen):
        cap = seen.body["max_completion_tokens"]
        if seen.examples == 9 and cap < 4096:
            return seen.reply("", "length", thinking=cap - 3)
        return None

    server.respond = respond
    settings = {"llm": "openai:m", "price": PRICE, "concurrency": 1}
    assert "`budget`" in ask(**settings, budget=2.15).problems[0]
    assert len(server.seen) == 9
    results = ask(**settings, budget=9)
    assert predictions(results, "openai:m").tolist() == predictions(results, "last").tolist()


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 12))]
)
def test_faults_and_kills_never_exceed_the_budget_or_change_the_results(server, seed):
    kind, settings = STUDIES[seed % len(STUDIES)]
    settings = settings | {"datasets": "original1", "learners": "last", "llm": "mistral:m"}
    settings |= {"base_url": server.url, "price": PRICE, "timeout": 0.5, "max_tokens": 100}
    unbroken = kind(**settings, budget=99, out="unbroken").run(quiet=True, report=False)

    server.respond = unreliable = UnreliableServer(seed)
    budget, code = unreliable.random.uniform(0.3, 1.5), None
    while code != 0:
        given = json.dumps(settings | {"budget": budget, "out": "run"})
        unreliable.client = subprocess.Popen([sys.executable, "-c", CLIENT, kind.__name__, given])
        code = unreliable.client.wait()
        assert code in (0, 7, -9)
        assert unreliable.bill <= budget < 99
        if code == 7:
            budget += unreliable.random.uniform(0.5, 2.5)
    scored = ["seed", "learner", "step", "prediction", "loss", "status"]
    finished = regret.Report(runs="run").run(quiet=True, report=False)
    assert finished.steps.select(scored).equals(unbroken.steps.select(scored))


def with_hidden_reasoning(seen, way, tokens):
    """Return a reply whose `completion_tokens` leave out its reasoning, as some providers' do."""
    message = {"content": seen.last_target()}
    choices = [{"message": message, "finish_reason": "stop"}] * seen.body.get("n", 1)
    output, hidden = 3 * len(choices), tokens * len(choices)
    usage = {"prompt_tokens": seen.tokens, "completion_tokens": output}
    if way == "in the text":
        message["reasoning_content"] = "so, " * tokens
    elif way == "in the total":
        usage["total_tokens"] = seen.tokens + output + hidden
    else:
        usage["completion_tokens_details"] = {"reasoning_tokens": hidden}
        usage["total_tokens"] = seen.tokens + output
    return with_usage(seen, usage, choices=choices)


HIDDEN = ["in the text", "in the total", "by itself"]


@pytest.mark.parametrize("way", HIDDEN)
def test_reasoning_that_the_output_count_leaves_out_is_charged(ask, server, way):
    server.respond = lambda seen: with_hidden_reasoning(seen, way, 900)
    ask(steps=30, price=[1, 100], budget=0.5, max_tokens=1000)
    assert 0.3 < sum(bill(seen, 903, [1, 100]) for seen in server.seen) <= 0.5


def test_a_limit_that_is_known_to_leave_out_reasoning_is_not_trusted(ask, server):
    server.respond = lambda seen: with_hidden_reasoning(seen, "in the total", 5000)
    assert "larger `budget`" in ask("xai:grok-4.7", budget=0.03).problems[0]
    with pytest.raises(regret.InputError, match="leaves out its reasoning"):
        ask("xai:unlisted", price=PRICE, budget=99)
    assert not server.seen


@pytest.mark.parametrize("way", HIDDEN)
def test_a_server_that_reasons_past_the_limit_is_stopped_under_a_budget(ask, server, way):
    server.respond = lambda seen: with_hidden_reasoning(seen, way, 900)
    settings = {"price": [1, 100], "max_tokens": 32}
    assert "cannot be kept" in ask(budget=0.5, **settings).problems[0]
    assert len(server.seen) == 1
    assert regret.load_status("run").spent >= bill(server.seen[0], 903, [1, 100])
    assert ask(**settings).complete


class ReasoningServer:
    """A responder that hides its reasoning and has passing faults, both at random."""

    def __init__(self, seed, *, limits_reasoning):
        self.random, self.limits_reasoning = random.Random(seed), limits_reasoning
        self.bill, self.faults = 0.0, 0

    def __call__(self, seen):
        most = seen.body["max_tokens"] - 3 if self.limits_reasoning else 250_000
        tokens = self.random.randint(20, most)
        (fault,) = self.random.choices([None, "busy", "cut", "empty", "abort"], [12, 1, 1, 1, 1])
        self.faults += bool(fault)
        if fault == "busy":
            return error(503, "No candidate is free")
        self.bill += bill(seen, (tokens + 3) * seen.body.get("n", 1))
        way = self.random.choice(HIDDEN if self.limits_reasoning else HIDDEN[1:])
        reply = with_hidden_reasoning(seen, way, tokens)
        if fault == "abort":
            return web.Response(text=reply.text.replace('"stop"', '"abort"'))
        faulty = {"cut": web.Response(text=reply.text[:30]), "empty": edited(reply, choices=[])}
        return faulty.get(fault, reply)


@pytest.mark.parametrize("model", ["mistral:m", "xai:grok-code-fast-1"])
@pytest.mark.parametrize(
    "seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))]
)
def test_hidden_reasoning_and_passing_faults_never_exceed_the_budget(ask, server, model, seed):
    server.respond = provider = ReasoningServer(seed, limits_reasoning=model == "mistral:m")
    samples = provider.random.choice([2, 5])
    settings = {"samples": samples, "temperature": 1, "max_tokens": 200, "price": PRICE}
    step = samples * (0.3 if provider.limits_reasoning else 400)
    budget, runs, is_complete = 0, 0, False
    while not is_complete:
        budget, runs = budget + provider.random.uniform(step, 2 * step), runs + 1
        is_complete = ask(model, steps=12, budget=budget, **settings).complete
        assert provider.bill <= budget
    assert runs > 1
    # One more request may be needed to learn how the server counts a prompt with samples.
    assert len(server.seen) <= 12 + provider.faults + 1
