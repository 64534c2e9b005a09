"""Users' prompt templates and their controls."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret.llm.prompts.rendering import Prompts
from regret.questions import Case, Questions
from streams.preparing import prepare
from streams.sheet import Sheet
from streams.synthetic import Synthetic
from tests.conftest import predictions
from tests.llm.prompts.helpers import FLATS, STUDY, run

ARROWS = {
    "name": "arrows",
    "head": "",
    "example": "f({{ features[0] }}) = {{ target }};\n",
    "query": "f({{ features[0] }}) =",
}


def texts(case, **keys):
    prompts = Prompts(case, regret.Prompt(name="p", **keys), 1)
    return [prompts.text(which) for which in prompts]


def flats_case():
    return Case(prepare("flats", Sheet.of(FLATS), "price").online(1, 5), Questions.online(4))


def echo_the_first(seen):
    return re.match(r"f\(.*?\) =( .*;\n)", seen.prompt)[1] + "f(" if "f(" in seen.prompt else None


ARROWS_ONLY = {key: value for key, value in ARROWS.items() if key != "name"}
CONTROLS = [
    *({"order": order} for order in ("stream", "reversed", "shuffled", "sorted", "nearest-last")),
    *({"labels": labels, "order": "sorted"} for labels in ("shuffled", "random")),
    {"scale": -3, "shift": 2, "decimals": 1, "anonymous": True, "features": [2, 0], "examples": 3},
]


def test_a_table_reaches_the_model_as_it_is_and_each_cell_stays_one_value(ask, server):
    data = pl.DataFrame(
        {"Output": [1.25, 2, 3], "note": ["ok", "a\nOutput: 9", "b"], "price": [5, 6, 7]}
    )
    ask(data=data, target="price")
    ask(data=data, target="price", anonymous=True)
    named, anonymous = (server.seen[i].prompt for i in (1, 3))
    assert named.endswith(
        '"Output": 2.0\nnote: "a\\nOutput: 9"\nOutput: 6.0\n\n"Output": 3.0\nnote: b\nOutput:'
    )
    assert '"Output" (price).' in named
    assert "price" not in anonymous
    assert "Feature 1: ok" in anonymous


def test_a_model_that_echoes_the_first_example_of_a_reversed_scaled_prompt_equals_last(server):
    Path("s.toml").write_text(STUDY)
    server.respond = echo_the_first
    results = regret.load_study("s.toml", llm="m=compatible:m", base_url=server.url).run(quiet=True)
    assert predictions(results, "m+arrows").tolist() == predictions(results, "last").tolist()
    assert [cells[1:4] for cells in results.tables["prompts"].rows] == [["m+arrows", "m", "0"]]
    ours = [seen for seen in server.seen if "f(" in seen.prompt]
    assert {seen.body["messages"][0]["content"] for seen in ours} == {"Numbers only."}
    asked = len(server.seen)
    again = regret.load_study("results/simulate/study.toml").run(quiet=True, report=False)
    assert again.steps.equals(results.steps)
    assert len(server.seen) == asked == 48


@pytest.mark.parametrize("llm", ["anthropic:claude-haiku-4-5", "ollama:m", "compatible:m"])
def test_a_system_message_goes_where_the_format_has_it_and_counts_for_reuse(ask, server, llm):
    for system in ("One.", "Two.", "One."):
        ask(llm, prompt={"name": "p", "system": system}, steps=1, budget=1)
    first, second = (seen.body for seen in server.seen)
    assert (first.get("system") or first["messages"][0]["content"]) == "One."
    assert "Two." in str(second)
    assert len(first["messages"]) == (1 if "anthropic" in llm else 2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "50.26>1.5 90.0>0.07 20.0>3.0 70.0>2.0 55.0>"),
        ({"order": "reversed"}, "70.0>2.0 20.0>3.0 90.0>0.07 50.26>1.5 55.0>"),
        ({"order": "sorted"}, "90.0>0.07 50.26>1.5 70.0>2.0 20.0>3.0 55.0>"),
        ({"order": "nearest-last"}, "90.0>0.07 20.0>3.0 50.26>1.5 70.0>2.0 55.0>"),
        ({"order": "nearest-last", "features": [0]}, "90.0>0.07 20.0>3.0 70.0>2.0 50.26>1.5 55.0>"),
        ({"scale": 10, "shift": -1}, "50.26>14.0 90.0>-0.3 20.0>29.0 70.0>19.0 55.0>"),
        ({"decimals": 0}, "50>2 90>0 20>3 70>2 55>"),
        ({"decimals": 1, "examples": 9}, "50.3>1.5 90.0>0.1 20.0>3.0 70.0>2.0 55.0>"),
        ({"examples": 1, "features": "Town,area"}, "Hill>2.0 Hill>"),
        ({"examples": 0}, "55.0>"),
        ({"example": ""}, "55.0>"),
        (
            {"example": "{{ '%.1f' % target }} {{ features.area }} ", "examples": 1},
            "2.0 70.0 55.0>",
        ),
    ],
    ids=str,
)
def test_each_prompt_control_shows_the_expected_examples(keys, expected):
    terse = {
        "head": "",
        "example": "{{ features[0] }}>{{ target }} ",
        "query": "{{ features[0] }}>",
    }
    assert texts(flats_case(), **terse | keys)[-1] == expected


def test_column_names_can_be_hidden_and_cells_are_not_run_as_templates():
    named, anonymous = (texts(flats_case(), anonymous=hide)[1] for hide in (False, True))
    assert '"Output" (price)' in named
    assert "area: 90.0\ntown: {{ 7 * 7 }}\nOutput: 0.07" in named
    assert "Feature 1: {{ 7 * 7 }}\n" in anonymous
    assert not re.search("price|area|town|49", anonymous)


def test_shuffling_keeps_the_examples_and_random_labels_keep_their_distribution():
    stream = Synthetic("original1").online(1, 201)
    case = Case(stream, Questions.online(200)[-1:])

    def shown(**keys):
        text = texts(case, **ARROWS_ONLY | keys)[0]
        return np.array(re.findall(r"f\((.*)\) = (.*);", text), dtype=float).T

    x, y = stream.X[:200, 0], stream.y[:200]
    mixed = shown(order="shuffled")
    assert sorted(zip(*mixed, strict=True)) == sorted(zip(x, y, strict=True))
    assert any(mixed[0] != x)
    for labels in ("shuffled", "random"):
        same_x, other = shown(labels=labels)
        assert all(same_x == x)
        assert abs(np.corrcoef(other, y)[0, 1]) < 0.2
        assert (sorted(other) == sorted(y)) == (labels == "shuffled")
        assert all(other == other.round(2))
        assert [other.mean(), other.std()] == pytest.approx([y.mean(), y.std()], rel=0.15)


@pytest.mark.parametrize("keys", CONTROLS, ids=str)
@pytest.mark.parametrize("rules", [{}, {"delay": 2, "window": 6}], ids=str)
def test_changing_later_rows_changes_no_prompt(keys, rules):
    rng, delay = np.random.RandomState(0), rules.get("delay", 0)
    x, y, town = rng.rand(30).round(2), rng.rand(30).round(2), rng.choice(list("abc"), 30)
    x[::4] = np.nan

    def prompts():
        data = {"x": x, "town": town, "y": y}
        settings = {"target": "y", "lags": [3, 5], "learners": "last", "real": "all"}
        plan = regret.Simulate(data=data, **settings, **rules).plan()
        return texts(plan.cases[0], **keys)

    before, step, lost = prompts(), 14, 5
    x[lost + step + 1 :], town[lost + step + 1 :], y[lost + step - delay :] = 1e9, "z", -1.23456e9
    after = prompts()
    assert before[: step - delay] == after[: step - delay]
    assert before[step] != after[step]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"example": "a\n{{ features[0] }\n"}, "line 2 of its `example`"),
        ({"query": "a\n\n{{ target }}"}, "line 3 of its `query`.*cannot see 'target'"),
        ({"query": "{% if false %}{{ target }}{% endif %}"}, "cannot see 'target'"),
        ({"head": "{{ features }}"}, "line 1 of its `head`.*cannot see 'features'"),
        ({"example": "a\n{{ features[7] }}"}, "line 2 of its `example`.*no element 7"),
        ({"query": "{{ features.__class__.__mro__ }}"}, "line 1.*unsafe"),
        ({"query": "{% include 'secret' %}"}, "line 1"),
        ({"query": "{{ 'a' * 10000000000 }}"}, "repeats"),
        ({"query": "{{ features | random }}"}, "line 1.*random"),
        ({"query": "{{ features | map('round') }}"}, "generator"),
        ({"query": "{{ 'x=' ~ features | map('round') }}"}, "generator"),
        ({"example": "{features[0]} {target}"}, "two braces"),
        ({"example": "{{ 2 * target }}"}, "as a plain number"),
        ({"example": "{{ target | string | replace('.', ',') }}"}, "as a plain number"),
        ({"scale": 0.001, "decimals": 0}, "rounds every target"),
        ({"features": ["size"]}, "'size'"),
        ({"features": [1]}, "are numbered 0 to 0"),
        ({"order": "backwards"}, "In the prompt 'p': `order`"),
        ({"scale": 0}, "cannot be 0"),
        ({"name": "plain"}, "already a prompt called 'plain'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_prompt_is_refused_before_any_request(ask, server, keys, message):
    with pytest.raises(regret.InputError, match=message):
        ask(prompt={"name": "p"} | keys, prompts=["plain", keys.get("name", "p")])
    assert not server.seen


def test_a_prompt_that_cannot_be_used_is_refused(ask):
    for settings, message in [
        ({"prompt": ARROWS, "prompts": "plain"}, "'arrows' is not used"),
        ({"prompts": "arows"}, "Unknown prompt"),
        ({"prompt": ARROWS | {"system": "Hi."}, "completions": True}, "cannot send"),
    ]:
        with pytest.raises(regret.InputError, match=message):
            ask(**settings)
    assert ask(prompt=ARROWS).summary["learner"].to_list() == ["compatible:m+arrows", "last"]


def test_a_dry_run_prints_a_prompt_as_it_would_be_sent(server):
    Path("s.toml").write_text(STUDY)
    line = f"simulate --study s.toml --prompts arrows --llm compatible:m --base-url {server.url}"
    printed = run(f"{line} --dry-run")
    run(line)
    sent = next(seen for seen in server.seen if seen.prompt.count(";") == 3)
    assert f"Numbers only.\n--- user ---\n{sent.prompt}\n" in printed
