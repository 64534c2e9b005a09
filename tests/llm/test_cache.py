"""When a stored reply is reused, and when a request is sent again."""

from pathlib import Path

import regret
from regret.config.prompt import built_in_prompts
from regret.config.providers import PROVIDERS
from regret.llm.learner import request_key
from regret.llm.prompts.rendering import Prompts
from regret.store import open_store
from tests.conftest import PAID, predictions

TOGETHER = PROVIDERS["together"].base_url  # Each test has a loopback address in its place.


def test_a_stored_reply_is_reused_unless_the_request_changes(ask, server):
    ask()
    ask(loss="squared", concurrency=2, learners="average")
    assert len(server.seen) == 10
    ask(steps=15)
    assert "b" in ask(["a=compatible:m", "b=compatible:m"], steps=20).summary["learner"]
    assert len(server.seen) == 20
    for change in [
        {"decimals": 1},
        {"temperature": 0.5},
        {"completions": True},
        {"params": {"a": 1}},
    ]:
        before = len(server.seen)
        ask(**change)
        assert len(server.seen) == before + 10


def test_an_equivalent_address_or_output_limit_reuses_the_stored_replies(ask, server):
    first = ask()
    for same in [{"base_url": server.url.replace("127.0.0.1", "localhost")}, {"max_tokens": 32}]:
        assert ask(**same).steps.equals(first.steps)
        assert len(server.seen) == 10
    ask(max_tokens=33)
    assert len(server.seen) == 20


def test_sampled_replies_are_not_reused_for_temperature_0(ask, server):
    server.respond = lambda seen: "1" if "temperature" in seen.body else "2"
    for temperature, expected in [(None, 2), (0, 1), (None, 2)]:
        results = ask("openai:gpt-6-luna", temperature=temperature, **PAID)
        assert set(predictions(results, "openai:gpt-6-luna")) == {expected}
    assert len(server.seen) == 20


def test_replies_from_togethers_former_address_are_kept():
    assert TOGETHER == "https://api.together.ai/v1"
    settings = {"datasets": "original1", "seeds": 1, "steps": 1, "llm": "together:m", "out": "run"}
    plan = regret.Simulate(**settings).plan()
    key = plan.learners.entries[0].learner.format_1_key(
        url="https://api.together.xyz/v1", max_tokens=None, params={}
    )
    (prompt,) = Prompts(plan.cases[0], built_in_prompts()["plain"], 1)
    with open_store(Path("run")) as store:
        store.replies.add(request_key(key, prompt, 0), {"text": "7", "sent": {"temperature": 0}})
    assert regret.Simulate(**settings).dry_run(quiet=True)[0].requests == 0


def test_the_methods_show_the_same_prompt_when_two_questions_share_a_request(ask, server):
    server.respond = lambda seen: "1"
    table = {"x": [1.5, 1.5, 2.5, 3.5], "y": [4.0, 7.0, 5.0, 9.0]}
    settings = {"data": table, "test": table, "target": "y", "examples": 0, "learners": "none"}
    first = ask(kind=regret.Compare, **settings)
    assert len(server.seen) == 3
    assert ask(kind=regret.Compare, **settings).methods == first.methods
