"""Faults, limits and money, over real HTTP."""

import asyncio
import random
import socket
import time

import pytest
from aiohttp import web

import regret
from regret.llm import limits
from tests.conftest import predictions, row
from tests.fake_server import error

PASSING = [
    lambda: error(429, "Slow down", {"retry-after-ms": "1"}),
    lambda: error(529, "Overloaded", type="overloaded_error"),
    lambda: error(500, "Context size has been exceeded."),
    lambda: web.Response(status=502, text="<html>Bad gateway</html>", content_type="text/html"),
    lambda: web.Response(text="<html>Just a moment</html>", content_type="text/html"),
    lambda: web.json_response({"error": {"code": 502, "message": "Provider down"}}),
    lambda: web.json_response(
        {"choices": [{"message": {"content": "9"}, "finish_reason": "error"}]}
    ),
    lambda: web.json_response({"choices": []}),
    lambda: web.json_response([{"error": {"code": 503, "message": "Busy"}}], status=503),
    lambda: error(402, "", {"Retry-After": "0.001"}, code="in_flight_budget_exhausted"),
    lambda: ConnectionResetError,
    lambda: asyncio.sleep(5),
]


def test_passing_faults_change_no_result(ask, server):
    clean, rng = ask(steps=60, seeds=2, out="clean"), random.Random(0)
    server.respond = lambda seen: rng.choice(PASSING)() if rng.random() < 0.3 else None
    faulty = ask(steps=60, seeds=2, timeout=0.3)
    assert faulty.complete and faulty.steps.equals(clean.steps) and len(server.seen) > 270


def test_retry_after_is_obeyed(ask, server):
    server.respond = lambda seen: (
        error(429, "", {"Retry-After": "0.4"}) if len(server.seen) == 1 else None
    )
    assert ask(steps=2).complete and server.seen[1].time - server.seen[0].time >= 0.4


def test_concurrency_backs_off_and_recovers(ask, server):
    server.delay, crowd = 0.01, []

    def respond(seen):
        crowd.append(server.in_flight)
        return error(429, "") if len(crowd) < 100 and server.in_flight > 2 else None

    server.respond = respond
    assert ask(steps=300, concurrency=16).complete
    assert max(crowd[50:100]) <= 6 and max(crowd[-100:]) >= 12


@pytest.mark.parametrize(
    "fault",
    [
        lambda: error(401, "Server's words"),
        lambda: error(404, "Server's words"),
        lambda: error(402, "Server's words"),
        lambda: error(400, "Server's words"),
        lambda: error(429, "Server's words", type="insufficient_quota"),
        lambda: error(
            429, "Server's words", details={"error_code": "enforced_spend_limit_reached"}
        ),
        lambda: error(500, "Server's words", {"x-should-retry": "false"}),
        lambda: error(200, "Server's words", code=402),
    ],
)
def test_a_lasting_fault_stops_that_model_at_once(ask, server, fault):
    server.respond = lambda seen: fault()
    results = ask()
    assert len(server.seen) == 1 and "Server's words" in results.problems[0]
    assert results.steps["learner"].to_list() == ["last"] * 10
    server.respond = lambda seen: None
    assert ask().complete and len(server.seen) == 11


def test_a_step_that_keeps_failing_is_left_to_be_done(ask, server):
    server.respond = lambda seen: error(500, "Oops") if seen.examples == 4 else None
    results = ask(retries=3, comparator="truth")
    assert "1 request" in results.problems[0] and len(predictions(results, "compatible:m")) == 9
    assert results.steps.filter(learner="compatible:m")["cumulative_regret"].count() == 3


def test_an_unreachable_server_gets_one_message(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (problem,) = ask(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").problems
    assert "cannot reach http://127.0.0.1" in problem


def test_queueing_is_not_a_time_out(ask, server):
    server.delay = 0.05
    assert ask(steps=20, concurrency=1, timeout=0.6, retries=0).complete


def test_rpm(ask, server):
    began = time.monotonic()
    ask(steps=25, rpm=600)
    assert server.seen[10].time - began >= 1 and server.seen[20].time - began >= 2


def test_tpm(ask, server, monkeypatch):
    monkeypatch.setattr(limits, "MINUTE", 0.3)
    began = time.monotonic()
    ask(steps=20, tpm=1000)
    for count, seen in enumerate(server.seen, 1):
        minutes = (seen.time - began) // 0.3 + 1
        assert sum(earlier.tokens for earlier in server.seen[:count]) <= 1000 * minutes


KINDS = [
    {"steps": 40},
    {"kind": regret.Plateau, "sizes": "10,20,30,40", "seeds": 10},
    {"kind": regret.Compare, "seeds": 40},
]


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_a_run_stops_short_of_its_budget_and_resumes_under_a_larger(ask, server, settings):
    server.delay = 0.005
    settings = settings | {"price": [100, 1], "concurrency": 16}
    for _ in range(2):
        results = ask("mistral:m", budget=0.8, **settings)
        spent = sum(seen.tokens * 100 + 3 for seen in server.seen) / 1e6
        assert 0.55 < spent <= 0.8 and "larger `budget`" in results.problems[0]
    assert results.summary["cost"].sum() == pytest.approx(spent)
    assert ask("mistral:m", budget=10, **settings).complete and len(server.seen) == 40


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_a_dry_run_sends_nothing_and_counts_only_what_is_left(ask, server, settings, tmp_path):
    settings = {"seeds": 1, "llm": "openai:gpt-6-luna", "base_url": server.url} | settings
    kind = settings.pop("kind", regret.Simulate)
    study = kind(datasets="original1", out="run", **settings)
    (before,) = study.dry_run(quiet=True)
    assert before.requests == 40 and not server.seen and not (tmp_path / "run").exists()
    results = ask(kind=kind, budget=1, **settings)
    assert before.input_tokens == pytest.approx(results.summary["input_tokens"].sum(), rel=0.05)
    assert before.cost == pytest.approx(results.summary["cost"].sum(), rel=0.2)
    assert study.dry_run(quiet=True)[0].requests == 0


def test_a_hosted_model_needs_a_budget_or_a_yes(server):
    study = regret.Simulate(
        llm="openai:gpt-6-luna", base_url=server.url, learners="none", comparator="none", steps=2
    )
    for confirm in (None, lambda question: False):
        with pytest.raises(regret.InputError, match="`budget`"):
            study.run(quiet=True, confirm=confirm)
    assert not server.seen
    assert study.run(quiet=True, report=False, confirm=lambda q: "Spend up to $" in q).complete
    assert study.run(quiet=True, report=False).complete and len(server.seen) == 42


def test_an_unknown_price_is_never_zero(ask, server):
    (forecast,) = regret.Simulate(llm="deepinfra:m", base_url=server.url, steps=2).dry_run()
    assert forecast.cost is None and "unknown" in str(forecast)
    with pytest.raises(regret.InputError, match="`price`"):
        ask("deepinfra:m", budget=5)
    assert row(ask(), "compatible:m")["cost"] is None


def test_a_failure_that_was_billed_counts_against_the_budget(ask, server):
    def respond(seen):
        choice = {
            "message": {"content": "1"},
            "finish_reason": ["stop", "error"][len(server.seen) % 2],
        }
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 9, "cost": 0.01}})

    server.respond = respond
    results = ask("openrouter:m", steps=30, budget=0.1, price=[10, 30])
    assert not results.complete and 5 < len(server.seen) <= 10


@pytest.mark.parametrize(
    "refusal",
    [
        lambda: error(400, "Invalid prompt", code="invalid_prompt"),
        lambda: error(400, "The response was filtered", code="content_filter"),
        lambda: error(403, "Your input was flagged", metadata={"reasons": ["violence"]}),
        lambda: error(403, "No", metadata={"error_type": "refusal"}),
        lambda: error(400, "In words that nobody has seen before"),
    ],
)
def test_a_refused_prompt_is_an_invalid_step(ask, server, refusal):
    server.respond = lambda seen: refusal() if seen.examples == 4 else None
    results, asked = ask(concurrency=1), len(server.seen)
    assert results.complete and results.steps.filter(status="invalid")["step"].to_list() == [4]
    assert ask().steps.equals(results.steps) and len(server.seen) == asked <= 12


@pytest.mark.parametrize("words", ["Your credit balance is too low", "Unheard of"])
def test_an_account_that_stops_near_the_end_leaves_its_steps_to_be_done(ask, server, words):
    server.respond = lambda seen: error(400, words) if len(server.seen) > 27 else None
    results = ask(kind=regret.Compare, seeds=30, concurrency=1)
    assert "3 requests remain" in results.problems[0] and words in results.problems[0]


def test_rejections_of_all_longer_prompts_are_not_taken_for_refusals(ask, server):
    server.respond = lambda seen: error(400, "Unheard of") if seen.examples > 6 else None
    results = ask(steps=40, seeds=2, concurrency=1)
    assert len(predictions(results, "compatible:m")) == 12 and "Unheard of" in results.problems[0]
    assert results.steps.filter(status="invalid").is_empty() and len(server.seen) < 20


@pytest.mark.parametrize("failing", [{1}, {4}, {1, 2, 3, 4}, {10}], ids=str)
def test_prompts_that_always_fail_hold_up_no_other(ask, server, failing):
    server.respond = lambda seen: error(500, "Oops") if seen.examples in failing else None
    results = ask(concurrency=1)
    assert len(predictions(results, "compatible:m")) == 10 - len(failing)
    assert f"{len(failing)} requests remain: HTTP 500: Oops" in results.problems[0]


@pytest.mark.parametrize(
    "fault", [lambda: error(503, "Away"), lambda: error(502, "Away"), lambda: ConnectionResetError]
)
def test_an_outage_is_waited_out_in_full_view(server, capsys, fault):
    server.respond = lambda seen: fault() if 5 < len(server.seen) < 200 else None
    settings = {"datasets": "original1", "seeds": 1, "steps": 10, "comparator": "none"}
    study = regret.Simulate(llm="compatible:m", base_url=server.url, learners="none", **settings)
    assert study.run(report=False).complete
    shown = capsys.readouterr().err
    assert "waiting for the server" in shown and "of up to 0:15:00" in shown and "is back" in shown


def test_a_late_reply_from_before_an_outage_does_not_end_the_wait(ask, server):
    async def respond(seen):
        if len(server.seen) == 2:
            while len(server.seen) < 20:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
            return None
        return error(502, "Away") if 2 < len(server.seen) < 200 else None

    server.respond = respond
    assert ask(steps=8).complete


@pytest.mark.parametrize("settings", [{"patience": 0.2}, {"retries": 2}], ids=str)
def test_an_outage_that_lasts_too_long_stops_the_model(ask, server, settings):
    server.respond = lambda seen: error(503, "Away") if len(server.seen) > 5 else None
    results = ask(steps=100, concurrency=1, **settings)
    assert "95 requests remain" in results.problems[0] and "Away" in results.problems[0]


def test_an_empty_reply_is_asked_again_a_few_times(ask, server):
    server.respond = lambda seen: "" if len(server.seen) < 3 or seen.examples == 5 else None
    results = ask(concurrency=1)
    assert results.steps.filter(status="invalid")["step"].to_list() == [5]
    assert len(server.seen) == 10 + 2 + 2
