"""No cut prompt is scored, and no whole one is called cut."""

import itertools
import random
import re
from genericpath import commonprefix

import pytest

import regret
from tests.conftest import predictions
from tests.fake_server import error

MODEL = "compatible:m"
STUDIES = [
    {"steps": 80},
    {"steps": 80, "delay": 2, "seeds": 3},
    {"steps": 80, "window": 50},
    {"kind": regret.Plateau, "sizes": "10,20,40,60,80", "llm_queries": 3},
    {"kind": regret.Plateau, "sizes": "40,60", "seeds": 3},
    {"kind": regret.Plateau, "sizes": "10,20,27"},
    {"kind": regret.Plateau, "sizes": "10,20,40", "seeds": 4, "redraw": True},
    {"kind": regret.Compare, "datasets": "original1,friedman1", "examples": 20, "seeds": 9},
    {"kind": regret.Compare, "examples": 25, "seeds": 30},
    {"kind": regret.Compare, "examples": 26},
]


def is_a_step(seen):
    """And not a test for truncation."""
    return seen.prompt.startswith("The task")


def tokenize(text):
    """As real tokenizers do, this gives words, numbers and punctuation unlike numbers of bytes."""
    return re.findall(r" ?[A-Za-z]{1,9}|\d{1,3}|\s+|.", text)


def serve(server, limit, *, reported=lambda limit: limit, count=lambda seen: seen.tokens):
    def respond(seen):
        if count(seen) > limit:
            return seen.reply("-1", tokens=reported(limit))
        return seen.reply("1", tokens=count(seen))

    server.respond = respond


def fitting(ask, server, limit, count, settings):
    """How many steps a server that refuses, instead of cutting, lets through."""
    server.respond = lambda seen: (
        error(400, "prompt is too long")
        if count(seen) >= limit
        else seen.reply("1", tokens=count(seen))
    )
    return len(predictions(ask(**settings, out="refusing"), MODEL))


@pytest.mark.parametrize(
    "count", [lambda s: s.tokens, lambda s: len(tokenize(s.prompt)) + 90], ids=["even", "uneven"]
)
@pytest.mark.parametrize(
    "reported", [lambda limit: limit, lambda limit: 260], ids=["clamps", "halves"]
)
@pytest.mark.parametrize("settings", STUDIES, ids=str)
def test_exactly_the_whole_prompts_are_scored(ask, server, count, reported, settings):
    expected = fitting(ask, server, 487, count, settings)
    server.seen.clear()
    serve(server, 487, reported=reported, count=count)
    results = ask(**settings)
    answers, asked = predictions(results, MODEL).tolist(), len(server.seen)
    at_the_limit = sum(count(seen) == 487 for seen in server.seen)
    assert -1 not in answers and expected <= len(answers) <= expected + at_the_limit
    assert asked <= expected + 35
    ask(**settings)
    assert len(server.seen) == asked


@pytest.mark.parametrize(("tokens", "most"), [(2048, 3), (1999, 14)])
def test_a_comparison_in_which_every_prompt_is_cut_costs_a_few_requests(ask, server, tokens, most):
    server.respond = lambda seen: seen.reply("-1", tokens=tokens)
    results = ask(kind=regret.Compare, datasets="friedman2", seeds=100)
    assert not len(predictions(results, MODEL)) and "not even the first" in results.problems[0]
    assert len(server.seen) <= most


def test_prompts_that_all_have_one_count_by_right_are_scored(ask, server):
    server.respond = lambda seen: seen.reply("1", tokens=len(re.findall(r"\S+", seen.prompt)))
    results = ask(kind=regret.Compare, datasets="friedman2", seeds=40)
    assert len(predictions(results, MODEL)) == 40 and len(server.seen) == 41


@pytest.mark.parametrize("settings", [{}, {"window": 12}], ids=str)
def test_free_text_is_never_called_cut(ask, server, settings):
    server.respond = lambda seen: seen.reply("1", tokens=len(tokenize(seen.prompt)))
    for seed in range(12):
        rng = random.Random(seed)
        words = rng.choices(["7/b-", "№ß ", " wonderful apartment"], [8, 1, 1], k=31)
        notes = [word * rng.randrange(1, 120) for word in words]
        data = {"note": notes, "y": [rng.random() for _ in notes]}
        results = ask(data=data, target="y", steps=30, out=f"{seed}", **settings)
        assert len(predictions(results, MODEL)) == 30
    assert sum(not is_a_step(seen) for seen in server.seen) <= 12 * 3


@pytest.mark.parametrize("limit", [None, 900])
@pytest.mark.parametrize("block", [1, 128, 512], ids=lambda tokens: f"caches by {tokens}")
def test_a_server_that_counts_only_what_it_had_not_cached(ask, server, block, limit):
    def respond(seen):
        if limit and seen.tokens > limit:
            return seen.reply("-1", tokens=limit)
        shared = (commonprefix([seen.prompt, other.prompt]) for other in server.seen[:-1])
        cached = max(map(len, shared), default=0)
        return seen.reply("1", tokens=seen.tokens - cached // 2 // block * block)

    server.respond = respond
    answers = predictions(ask(steps=100, concurrency=1), MODEL).tolist()
    whole = sum(is_a_step(seen) and seen.tokens <= (limit or 1e9) for seen in server.seen)
    assert answers == [1] * whole and whole > 45
    assert sum(not is_a_step(seen) for seen in server.seen) <= 12


def test_a_server_that_drops_whole_examples_is_caught(ask, server):
    def respond(seen):
        examples = seen.prompt.split("\n\n")
        kept = next(n for n in range(len(examples)) if len("\n\n".join(examples[n:])) <= 1500)
        return seen.reply("-1" if kept else "1", tokens=len("\n\n".join(examples[kept:])) // 2)

    server.respond = respond
    answers = predictions(ask(steps=80, concurrency=1), MODEL).tolist()
    whole = sum(is_a_step(seen) and len(seen.prompt) <= 1500 for seen in server.seen)
    assert set(answers) == {1} and len(answers) >= whole - 3


@pytest.mark.parametrize(("status", "code"), [(401, None), (400, None), (400, "invalid_prompt")])
def test_a_reply_in_doubt_is_not_scored_until_it_has_been_tested(ask, server, status, code):
    serve(server, 500)
    cutting = server.respond
    server.respond = lambda seen: (
        cutting(seen) if is_a_step(seen) else error(status, "No", code=code)
    )
    results = ask(steps=40, concurrency=1)
    assert -1 not in predictions(results, MODEL) and f"{status}: No" in results.problems[0]


def test_cut_steps_can_be_asked_again_of_a_larger_context(ask, server):
    serve(server, 500)
    ask(steps=60)
    serve(server, 5000)
    assert len(predictions(ask(steps=60), MODEL)) < 30
    for retry in (True, False):
        assert predictions(ask(steps=60, retry_invalid=retry), MODEL).tolist() == [1] * 60


def test_a_token_count_that_never_varies_is_not_truncation(ask, server):
    server.respond = lambda seen: seen.reply("1", tokens=10)
    results = ask(steps=60)
    assert len(predictions(results, MODEL)) == 60 and "cannot be noticed" in results.notes[0]


def test_a_changing_chat_template_is_not_truncation(ask, server):
    overheads = itertools.cycle([35, 10, 35, 35, 10, 10, 35])
    server.respond = lambda seen: seen.reply("1", tokens=seen.tokens + next(overheads))
    assert len(predictions(ask(steps=60, seeds=4, concurrency=1), MODEL)) == 240
    assert len(server.seen) <= 246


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
def test_an_output_limit_above_the_models_comes_down_to_it(ask, server, complaint):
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
    assert predictions(results, "openai:m").tolist() == [1] * 150 and len(server.seen) == 151


def test_a_curve_ends_where_its_prompt_leaves_no_room_to_think(ask, server):
    def respond(seen):
        cap = seen.body["max_completion_tokens"]
        if seen.tokens + cap > 1000:
            return error(
                400, f"Maximum context length is 1000: {cap} in the completion, and messages"
            )
        return (
            seen.reply("1", thinking=300) if cap > 300 else seen.reply("", "length", thinking=cap)
        )

    server.respond = respond
    results = ask("openai:m", steps=80, price=[1, 1], budget=9, concurrency=1)
    assert set(predictions(results, "openai:m")) == {1} and "room to think" in results.notes[0]
