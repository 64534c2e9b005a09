"""Score the targets of a passage with a model in this process. Nothing is decoded."""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from regret.llm.errors import FatalError
from regret.llm.prompts.passages import Target
from regret.llm.prompts.turns import TO_ASSISTANT
from regret.llm.providers.backend import Call
from regret.llm.providers.local.model import CHUNK_TOKENS, CausalModel
from regret.llm.providers.token_scores import score_of, scored_tokens
from regret.llm.reply import Reply

_NUMBER = "\0number\0"


class _Reading(NamedTuple):
    """Tokens that the model reads at once, and those among them that belong to each target."""

    ids: list[int]
    targets: list[range]


def score(model: CausalModel, call: Call) -> Reply:
    """Return a reply with the score of each of a call's targets."""
    model.load(call.params.dtype)
    text, limit = "".join(call.blocks), model.context_length
    readings = _in_chat if model.tokenizer.is_chat else _as_completion
    if limit and (tokens := len(next(readings(model, text, call.targets[-1:])).ids)) > limit:
        raise model.too_long(tokens)
    log_probabilities: list[list[float]] = []
    tokens_read = 0
    for reading in _joined(readings(model, text, call.targets)):
        by_token, newly_read = _read(model, reading)
        log_probabilities += [[by_token[at] for at in span] for span in reading.targets]
        tokens_read += newly_read
    numbers = (text[target.start : target.stop] for target in call.targets)
    return Reply(
        "",
        "stop",
        model=model.llm.model_name,
        input_tokens=tokens_read,
        output_tokens=0,
        sent=model.settings,
        scores=tuple(map(score_of, numbers, log_probabilities)),
    )


def _as_completion(model: CausalModel, text: str, targets: list[Target]) -> Iterator[_Reading]:
    """Yield the whole passage as one reading."""
    ids, ends = model.tokenizer.with_ends(model.tokenizer.render(text))
    spans = [scored_tokens(ends, target) for target in targets]
    yield _Reading(ids[: spans[-1].stop], spans)


def _in_chat(model: CausalModel, text: str, targets: list[Target]) -> Iterator[_Reading]:
    """Yield a reading for each target: its prompt in the chat template, and then it as the reply.

    With turns, the reply is the assistant's message of the target's own example.
    """
    tokenizer = model.tokenizer
    for target in targets:
        prompt, opening, closing = text[: target.prompt_end], TO_ASSISTANT, ""
        if text.startswith(TO_ASSISTANT, target.prompt_end):
            opening = text[target.prompt_end : target.start]
            closing = text[target.stop : target.example_end]
        chat = tokenizer.render(prompt + opening + _NUMBER + closing, is_answered=True)
        before, _, after = chat.partition(_NUMBER)
        chat = before + text[target.start : target.stop] + after
        ids, ends = tokenizer.with_ends(chat)
        moved = Target(0, len(before), len(chat) - len(after), len(chat))
        span = scored_tokens(ends, moved, earliest=min(len(tokenizer.render(prompt)), len(before)))
        yield _Reading(ids[: span.stop], [span])


def _joined(readings: Iterator[_Reading]) -> Iterator[_Reading]:
    """Join each reading to the next, if that begins with all of its tokens."""
    current = next(readings)
    for reading in readings:
        if reading.ids[: len(current.ids)] == current.ids:
            current = _Reading(reading.ids, current.targets + reading.targets)
        else:
            yield current
            current = reading
    yield current


def _read(model: CausalModel, reading: _Reading) -> tuple[dict[int, float], int]:
    """Return the log-probability of each scored token, and the number of tokens that were read.

    Where the model allows, what it shares with the last reading stays in its cache, and the rest
    is read in chunks, to bound the memory.
    """
    import torch

    network, ids = model.network, reading.ids[:-1]
    wanted = list(itertools.chain(*reading.targets))
    if model.cache is None:  # One token shows which kind of cache the model has.
        with torch.no_grad():
            output = network(torch.tensor([ids[:1]], device=network.device), use_cache=True)
        model.cache, model.cached_ids = getattr(output, "cache", None), ids[:1]
    arguments: dict[str, Any] = {"use_cache": False}
    cached, chunk = 0, len(ids)
    if model.can_read_in_parts:
        arguments = {"cache": model.cache, "use_cache": True}
        cached, chunk = model.crop_cache_to(ids[: wanted[0] - 1]), CHUNK_TOKENS
    selects_logits = "logits_to_keep" in inspect.signature(network.forward).parameters
    by_token: dict[int, float] = {}
    for first in range(cached, len(ids), chunk):
        if model.closed.is_set():
            raise FatalError("the run is over")
        scored = [at for at in wanted if first < at <= first + chunk]
        rows = [at - 1 - first for at in scored]  # A token's logits are those of the one before.
        inputs = torch.tensor([ids[first : first + chunk]], device=network.device)
        with model.inference():
            if selects_logits:
                logits = network(inputs, logits_to_keep=rows, **arguments).logits[0]
            else:
                logits = network(inputs, **arguments).logits[0, rows]
        model.cached_ids = ids[: first + chunk]
        chosen = logits.float().log_softmax(-1)[range(len(rows)), [reading.ids[n] for n in scored]]
        by_token.update(zip(scored, chosen.tolist(), strict=True))
    return by_token, len(ids) - cached
