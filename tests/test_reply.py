import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from regret.llm.reply import Reading, Reply

numbers = st.floats(-1e100, 1e100)
WRAPPINGS = [
    *("{}", " {}\n", "{}.", "Output: {}", "output:{}", "**{}**", "**Output:** {}", "`{}`", '"{}"'),
    *("```\n{}\n```", "```text\n{}\n```", "Output:\n{}", "$\\boxed{{{}}}$", "## {}", "{}\r\nmore"),
    *("<think>Is it 7?\n8</think>\n\n{}", "maybe 7</think>{}", "\n\n{}\n\nFeature 0: 3"),
]


@given(numbers, st.sampled_from(WRAPPINGS), st.sampled_from("-−"))
def test_one_number_is_read_however_it_is_dressed(value, wrapping, minus):
    assert Reply(wrapping.format(repr(value).replace("-", minus))).number() == value


@given(st.integers(-(10**12), 10**12))
def test_thousands_separators(cents):
    assert Reply(f"{cents / 100:,.2f}").number() == cents / 100


@given(numbers, st.data())
def test_a_number_that_the_limit_may_have_cut_is_never_read(value, data):
    text = f"Output: {value!r}\nFeature 0: 1"
    kept = text[: data.draw(st.integers(0, len(text)))]
    assert Reply(kept, "length").number() == (value if "\n" in kept else None)


@given(numbers, numbers, st.sampled_from(["-", " - ", " to ", " or ", ", ", " ", "–", "/", " ± "]))
def test_two_numbers_are_not_one(first, second, between):
    assert Reply(f"{first!r}{between}{second!r}").number() is None


@given(st.text(), st.booleans())
def test_any_text_gives_a_finite_number_or_none(text, explained):
    value = Reply(text).number(Reading(explained))
    assert value is None or (abs(value) <= 1e100 and any(c in text for c in "0123456789"))


@pytest.mark.parametrize(
    "text",
    [
        *("", " \n", "Output:", "Feature 0: 3", "Output:\n\nFeature 0: 3\nOutput: 4", "nan", "inf"),
        *("-Infinity", "1e999", "I cannot help with that.", "about 5", "12,5", "0,123", "1,23,4"),
        *("5%", "- 5", "1.2.3", "<think>\n5\n", "1_000", "5 kg", "٣", "2*3", "_" * 50_000 + "x"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_plainly_one_number_is_invalid(text):
    assert Reply(text).number() is None and Reply(text).number(Reading(explained=True)) in (
        None,
        4.0,
    )


def test_a_refusal_is_invalid_whatever_it_says():
    assert Reply("5", "refusal").number() is None


@pytest.mark.parametrize(
    ("ending", "stated"),
    [
        ("So the predicted output is approximately **4.5**.", 4.5),
        ("Final answer: -3", -3),
        ("The output is between 3 and 5.", None),
        ("The output depends on Feature 0: 3", None),
        ("The output is hard to tell. The slope is 3.", None),
        ("x = 3", None),
    ],
)
def test_an_explanation_must_state_its_answer(ending, stated):
    reply = Reply(f"The data has 2 features.\n\n{ending}")
    assert reply.number(Reading(explained=True)) == stated and reply.number() is None


def test_the_papers_explanations(paper):
    lines = (paper / "explained_replies.jsonl").read_text().splitlines()
    assert [Reply(json.loads(line)["reply"]).number(Reading(explained=True)) for line in lines] == [
        *(10.02, 14.61, None, 436.6, None, None, 40.69, 111.25, None, 402.13, 64.48, 40.6),
        *(7283.81, 118.06, 120.7047, -8.945, 120.7047, -8.945),
    ]


@pytest.mark.parametrize(
    "text",
    [
        *(f"12.5{mark}" for mark in ("<|im_end|>", "<|eot_id|>", "</s>", "<end_of_turn>")),
        "12.5<｜end▁of▁sentence｜>",
        "<|im_start|>assistant\n12.5<|im_end|>\n<|im_start|>user\n3",
        "<|channel|>analysis<|message|>3<|end|><|start|>assistant<|channel|>final<|message|>12.5",
        "<answer>12.5</answer>",
        *(f"{label} 12.5" for label in ("ANSWER:", "**Final answer:**", "Prediction:", "y =")),
        "Estimated output:\n12.5",
    ],
)
def test_a_number_is_found_among_marks_and_after_a_label(text):
    assert Reply(text).number() == 12.5


@pytest.mark.parametrize(
    "text",
    [
        *("Feature 0: 12.5", "Feature: 12.5", "Error: 404", "Confidence: 0.9", "x = 3"),
        "Estimate: 10\nFinal answer: 12",
        "<|channel|>analysis<|message|>12.5",
    ],
)
def test_another_label_or_a_second_number_is_no_answer(text):
    assert Reply(text).number() is None
