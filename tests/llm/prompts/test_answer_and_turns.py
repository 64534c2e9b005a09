"""A prompt's own way to read a reply, and examples as turns of a conversation."""

import sys
from pathlib import Path

import pytest

import regret


def numbers(ask, answer, **settings):
    prompt = {"name": "p", "answer": answer}
    return ask(prompt=prompt, steps=2, **settings).replies["number"].to_list()


@pytest.fixture
def reader(monkeypatch):
    """Write a module of the user's, which leaves a file behind when it is imported."""
    Path("reader.py").write_text(
        "open('imported', 'w').close()\ndef last_word(text): return float(text.split()[-1])"
    )
    monkeypatch.syspath_prepend(".")
    yield "reader:last_word"
    sys.modules.pop("reader", None)


def test_the_last_match_of_answer_counts_and_changing_it_costs_no_request(ask, server):
    server.respond = lambda seen: "<think>guess=1</think>guess=2, no: guess=−1,200.5 (slope 7)"
    assert numbers(ask, r"guess=(\S+)") == [-1200.5] * 2
    assert numbers(ask, r"\d+") == [7] * 2
    assert numbers(ask, r"(slope)") == [None] * 2
    assert len(server.seen) == 2


def test_answer_never_reads_a_line_that_was_cut_off(ask, server):
    server.respond = lambda seen: seen.reply("y=41.5\ny=4", "length")
    assert numbers(ask, r"y=(\S+)") == [41.5] * 2


@pytest.mark.parametrize("answer", ["(", "(a)(b)", "nowhere:read", "math:pi"])
def test_a_faulty_answer_is_refused_before_any_request(ask, server, answer):
    with pytest.raises(regret.InputError, match=r"answer|nowhere"):
        numbers(ask, answer)
    assert not server.seen


def test_a_function_that_raises_makes_a_reply_invalid_and_says_why(ask, server, reader):
    server.respond = lambda seen: "I say 3" if seen.examples == 1 else "I pass"
    results = ask(prompt={"name": "p", "answer": reader}, steps=2)
    assert results.replies["number"].to_list() == [3, None]
    assert "`answer` raised ValueError" in results.notes[0]


def test_verify_runs_an_answer_function_only_if_it_is_allowed_to(ask, reader):
    numbers(ask, reader)
    Path("imported").unlink()
    del sys.modules["reader"]
    regret.Report(runs="run").run(quiet=True, report=False)
    assert f"this would run {reader}" in str(regret.Verify(folder="run").run(quiet=True).unchecked)
    assert not Path("imported").exists()
    found = regret.Verify(folder="run", run_code=True).run(quiet=True)
    assert "2 replies" in str(found.checked)


def test_runs_with_two_versions_of_an_answer_function_are_not_pooled(ask, reader):
    numbers(ask, reader, out="first")
    sys.modules["reader"].last_word = lambda text: 0
    numbers(ask, reader, out="second")
    joined = regret.Report(runs=["first", "second"]).run(quiet=True, report=False)
    assert joined.summary["learner"].str.contains("compatible").sum() == 2


@pytest.mark.parametrize("model", ["compatible:m", "ollama:m"])
@pytest.mark.parametrize(
    ("example", "ending"),
    [({}, ""), ({"example": "x={{ features[0] }}: {{ target }};\n"}, ";")],
    ids=["default", "own"],
)
def test_turns_send_each_example_as_a_question_and_its_answer(ask, server, model, example, ending):
    server.respond = lambda seen: seen.body["messages"][-2]["content"]
    prompt = {"name": "p", "turns": True, "head": "Hi. ", "query": "x={{ features[0] }}:"}
    results = ask(model, prompt=prompt | example, steps=12, concurrency=1)
    messages = server.seen[-1].body["messages"]
    assert [message["role"] for message in messages] == [*["user", "assistant"] * 12, "user"]
    assert [message["content"] for message in messages[:2]] == ["Hi. x=88.59:", f"92.87{ending}"]
    assert results.replies["number"].equals(results.steps.filter(learner="last")["prediction"])


def test_turns_are_exported_as_messages_and_refused_as_a_completion(ask):
    prompt = {"name": "p", "turns": True}
    with pytest.raises(regret.InputError, match="chat route"):
        ask(prompt=prompt, completions=True)
    ask(prompt=prompt, steps=1)
    (question,) = regret.Export(run="run", name="away").questions()
    assert question["prompt"][1] == {"role": "assistant", "content": "92.87"}
