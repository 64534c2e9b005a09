"""Responders that return a prompt's log-probabilities, as vLLM 0.36's completions route does."""

import itertools
import re
import zlib

from aiohttp import web

from tests.fake_server import error

_TOKEN = re.compile(r"\n\n| ?[A-Za-z]+|\d{1,2}| -|.", re.DOTALL)


def toy_model(text):
    """Return a text's tokens, and for each a log-probability that depends on all before it."""
    tokens = ["<s>", *_TOKEN.findall(text)]
    hashes = itertools.accumulate(tokens, lambda crc, t: zlib.crc32(t.encode(), crc), initial=0)
    return tokens, [None, *(-(crc % 1000) / 500 for crc in list(hashes)[2:])]


def toy_loss(prompt, answer):
    """Return the toy model's log loss of the text `answer` after a prompt, scored by itself."""
    return -sum(toy_model(prompt + answer)[1][len(toy_model(prompt)[0]) :])


def echo(model=toy_model, context=10**9):
    """Return a responder for a `model` such as `toy_model`, with a context of so many tokens."""

    def respond(seen):
        body = seen.body
        assert seen.path == "/v1/completions"
        assert body["echo"] is True
        tokens, log_probabilities = model(body["prompt"])
        if len(tokens) + body["max_tokens"] > context:
            return error(400, f"This model's maximum context length is {context} tokens.")
        generated = ["7"] * body["max_tokens"]
        logprobs = {
            "tokens": tokens + generated,
            "token_logprobs": log_probabilities + [-0.5] * len(generated),
            "text_offset": [0, *itertools.accumulate(map(len, tokens + generated))][:-1],
        }
        text = body["prompt"] + "".join(generated)
        choice = {"text": text, "logprobs": logprobs, "finish_reason": "length"}
        usage = {"prompt_tokens": len(tokens), "completion_tokens": len(generated)}
        return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})

    return respond
