"""No truncated prompt is scored, and no whole prompt is taken for a truncated one."""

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
    """Return True if the request asks for a step, and False if it tests for truncation."""
    return seen.prompt.startswith("The task")


def tokenize(text):
    """Split text into tokens of unequal lengths, as a real tokenizer does."""
    return re.findall(r" ?[A-Za-z]{1,9}|\d{1,3}|\s+|.", text)


def serve(server, limit, *, reported=lambda limit: limit, count=lambda seen: seen.tokens):
    def respond(seen):
        if count(seen) > limit:
            return seen.reply("-1", tokens=reported(limit))
        return seen.reply("1", tokens=count(seen))

    server.respond = respond


def fitting(ask, server, limit, count, settings):
    """Return how many steps fit the limit, by asking a server that rejects longer prompts."""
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
def test_every_untruncated_prompt_is_scored_and_no_other(ask, server, count, reported, settings):
    expected = fitting(ask, server, 487, count, settings)
    server.seen.clear()
    serve(server, 487, reported=reported, count=count)
    results = ask(**settings)
    answers, asked = predictions(results, MODEL).tolist(), len(server.seen)
    at_the_limit = sum(count(seen) == 487 for seen in server.seen)
    assert -1 not in answers
    assert expected <= len(answers) <= expected + at_the_limit
    assert asked <= expected + 35
    ask(**settings)
    assert len(server.seen) == asked


@pytest.mark.parametrize(("tokens", "most"), [(2048, 3), (1999, 14)])
def test_a_comparison_whose_prompts_are_all_truncated_costs_few_requests(ask, server, tokens, most):
    server.respond = lambda seen: seen.reply("-1", tokens=tokens)
    results = ask(kind=regret.Compare, datasets="friedman2", seeds=100)
    assert not len(predictions(results, MODEL))
    assert "not even the first" in results.problems[0]
    assert len(server.seen) <= most


def test_prompts_of_truly_equal_token_counts_are_scored(ask, server):
    server.respond = lambda seen: seen.reply("1", tokens=len(re.findall(r"\S+", seen.prompt)))
    results = ask(kind=regret.Compare, datasets="friedman2", seeds=40)
    assert len(predictions(results, MODEL)) == 40
    assert len(server.seen) == 41


@pytest.mark.parametrize("settings", [{}, {"window": 12}], ids=str)
def test_free_text_is_never_mistaken_for_truncation(ask, server, settings):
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
def test_token_counts_that_omit_cached_tokens_are_not_mistaken_for_truncation(
    ask, server, block, limit
):
    def respond(seen):
        if limit and seen.tokens > limit:
            return seen.reply("-1", tokens=limit)
        shared = (commonprefix([seen.prompt, other.prompt]) for other in server.seen[:-1])
        cached = max(map(len, shared), default=0)
        return seen.reply("1", tokens=seen.tokens - cached // 2 // block * block)

    server.respond = respond
    answers = predictions(ask(steps=100, concurrency=1), MODEL).tolist()
    whole = sum(is_a_step(seen) and seen.tokens <= (limit or 1e9) for seen in server.seen)
    assert answers == [1] * whole
    assert whole > 45
    assert sum(not is_a_step(seen) for seen in server.seen) <= 12


def test_a_server_that_drops_whole_examples_is_caught(ask, server):
    def respond(seen):
        examples = seen.prompt.split("\n\n")
        kept = next(n for n in range(len(examples)) if len("\n\n".join(examples[n:])) <= 1500)
        return seen.reply("-1" if kept else "1", tokens=len("\n\n".join(examples[kept:])) // 2)

    server.respond = respond
    answers = predictions(ask(steps=80, concurrency=1), MODEL).tolist()
    whole = sum(is_a_step(seen) and len(seen.prompt) <= 1500 for seen in server.seen)
    assert set(answers) == {1}
    assert len(answers) >= whole - 3


@pytest.mark.parametrize(("status", "code"), [(401, None), (400, None), (400, "invalid_prompt")])
def test_a_possibly_truncated_prompt_is_not_scored_until_it_has_been_tested(
    ask, server, status, code
):
    serve(server, 500)
    cutting = server.respond
    server.respond = lambda seen: (
        cutting(seen) if is_a_step(seen) else error(status, "No", code=code)
    )
    results = ask(steps=40, concurrency=1)
    assert -1 not in predictions(results, MODEL)
    assert f"{status}: No" in results.problems[0]


def test_truncated_steps_can_be_retried_with_a_larger_context(ask, server):
    serve(server, 500)
    ask(steps=60)
    serve(server, 5000)
    assert len(predictions(ask(steps=60), MODEL)) < 30
    for retry in (True, False):
        assert predictions(ask(steps=60, retry_invalid=retry), MODEL).tolist() == [1] * 60


def test_a_token_count_that_never_varies_is_not_truncation(ask, server):
    server.respond = lambda seen: seen.reply("1", tokens=10)
    results = ask(steps=60)
    assert len(predictions(results, MODEL)) == 60
    assert "cannot tell if its server cuts" in results.notes[0]


def test_a_changing_chat_template_is_not_truncation(ask, server):
    overheads = itertools.cycle([35, 10, 35, 35, 10, 10, 35])
    server.respond = lambda seen: seen.reply("1", tokens=seen.tokens + next(overheads))
    assert len(predictions(ask(steps=60, seeds=4, concurrency=1), MODEL)) == 240
    assert len(server.seen) <= 246


@pytest.mark.parametrize("keys", [{"scale": 2}, {"order": "shuffled"}], ids=str)
def test_a_truncated_custom_prompt_is_not_scored(ask, server, keys):
    server.respond = lambda seen: seen.reply("1", tokens=min(seen.tokens, 600))
    results = ask(prompt={"name": "p"} | keys, steps=60, learners="none")
    assert 25 < results.steps.height < 36
    assert results.steps["input_tokens"].max() <= 600
    assert "ran out of context" in results.notes[0]
