"""Real models' log losses in one pass, against each step scored alone with plain transformers."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import regret
from tests.conftest import study
from tests.llm.echo import echo

pytestmark = [pytest.mark.real_model, pytest.mark.xdist_group("local scoring")]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
X, Y = [0.5, 1.25, 3.0, 4.75, 2.0], [12.5, -3.75, 1041.06, -0.2, 7.0]
ARROWS = {"example": "f({{ features[0] }}) -> {{ target }};\n", "query": "f({{ features[0] }}) ->"}
LINES = {
    "example": "x: {{ features[0] }}\ny: {{ target }}\n\n",
    "query": "x: {{ features[0] }}\ny:",
}


@cache
def load(name):
    import transformers

    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    return transformers.AutoTokenizer.from_pretrained(name), network


def log_probabilities(name, ids):
    """Return the log-probability of each token after the first, from one plain forward pass."""
    import torch

    with torch.no_grad():
        logits = load(name)[1](torch.tensor([ids])).logits[0, :-1]
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()


def alone(name, prompt_ids, answer):
    """Return the log loss of the text `answer` after a prompt's tokens."""
    answer_ids = load(name)[0](answer, add_special_tokens=False)["input_ids"]
    return -sum(log_probabilities(name, prompt_ids + answer_ids)[-len(answer_ids) :])


def scored(llm, prompt, y=Y, **settings):
    table = {"data": {"x": X, "y": y}, "target": "y", "decimals": 2, "learners": "none"}
    prompt = regret.Prompt(name="p", head="", **prompt)
    results = study(llm=llm, prompt=prompt, loss="log", **table, **settings)
    assert results.complete, results.problems
    return results


def lines(step):
    return (
        "".join(f"x: {x}\ny: {y}\n\n" for x, y in zip(X[:step], Y, strict=False))
        + f"x: {X[step]}\ny:"
    )


def tiny(architecture, tokenizer, **config):
    """Save a model with a real architecture and tokenizer, and random weights, in a folder."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    config = getattr(transformers, f"{architecture}Config")(vocab_size=len(tokenizer), **config)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(architecture)
    tokenizer.save_pretrained(architecture)
    return Path(architecture).resolve()


def test_a_completion_is_read_once_and_later_targets_change_no_loss():
    results = scored(f"local:{SMOL}", ARROWS, completions=True)
    examples = [f"f({x}) -> {y};\n" for x, y in zip(X, Y, strict=True)]
    prompts = [
        load(SMOL)[0]("".join(examples[:t]) + f"f({X[t]}) ->")["input_ids"] for t in range(1, 5)
    ]
    expected = [alone(SMOL, ids, f" {y};") for ids, y in zip(prompts, Y[1:], strict=True)]
    assert results.steps["loss"].to_list() == pytest.approx(expected, abs=1e-3)
    assert results.steps["input_tokens"].sum() < len(prompts[-1]) + 8
    poisoned = scored(f"local:{SMOL}", ARROWS, [*Y[:3], 9e6, -1], completions=True, out="poisoned")
    assert poisoned.steps["loss"][:2].to_list() == pytest.approx(expected[:2], abs=1e-3)


@pytest.mark.parametrize("turns", [False, True])
def test_in_a_chat_template_the_target_is_the_whole_reply(turns):
    results = scored(f"local:{SMOL}", {"query": LINES["query"], "turns": True} if turns else LINES)
    expected = []
    for step in range(1, 5):
        texts = [text for x, y in zip(X, Y, strict=True) for text in (f"x: {x}\ny:", str(y))]
        texts = texts[: 2 * step + 1] if turns else [lines(step)]
        chat = [{"role": ["user", "assistant"][n % 2], "content": t} for n, t in enumerate(texts)]
        ids = load(SMOL)[0].apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        expected.append(alone(SMOL, ids, f"{Y[step]}<|im_end|>"))
    assert results.steps["loss"].to_list() == pytest.approx(expected, abs=1e-3)
    assert results.steps["input_tokens"].sum() < 2 * len(ids)


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("GPT2", {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5}),
        ("Mamba", {"hidden_size": 16, "num_hidden_layers": 2}),
    ],
)
def test_gpt2s_merged_digits_are_scored_in_chunks_and_without_a_cache(
    architecture, config, monkeypatch
):
    monkeypatch.setattr("regret.llm.providers.local.scoring.CHUNK_TOKENS", 7)
    name = tiny(architecture, "openai-community/gpt2", **config)
    prompts = [load(name)[0](lines(step))["input_ids"] for step in range(1, 5)]
    expected = [alone(name, ids, f" {y}\n") for ids, y in zip(prompts, Y[1:], strict=True)]
    found = scored(f"local:{name}", LINES).steps["loss"]
    assert found.to_list() == pytest.approx(expected, abs=1e-3)


def test_a_local_model_is_scored_as_far_as_its_context_reaches():
    name = tiny("GPT2", "openai-community/gpt2", n_embd=16, n_layer=1, n_head=2, n_positions=46)
    lengths = [len(load(name)[0](f"{lines(t)} {Y[t]}\n")["input_ids"]) for t in range(1, 5)]
    results = scored(f"local:{name}", LINES)
    assert 0 < results.steps.height == np.searchsorted(lengths, 46, side="right") < 4


def test_a_server_that_echoes_gives_the_same_losses_from_one_request(server):
    def smol(text):
        tokenizer = load(SMOL)[0]
        ids = tokenizer(text)["input_ids"]
        return [tokenizer.decode([each]) for each in ids], [None, *log_probabilities(SMOL, ids)]

    server.respond = echo(smol)
    served = scored("compatible:smol", LINES, base_url=server.url).steps["loss"]
    local = scored(f"local:{SMOL}", LINES, completions=True).steps["loss"]
    assert served.to_list() == pytest.approx(local.to_list(), abs=1e-3)
    assert len(server.seen) == 1
