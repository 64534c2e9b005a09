"""Build requests and parse responses in each API's format: OpenAI's, Anthropic's and Ollama's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regret.config.llm import LLM
from regret.config.traits import CacheStyle
from regret.llm.prompts.turns import TO_ASSISTANT, as_messages
from regret.llm.reply import UNFINISHED, Choice, Reply

Json = dict[str, Any]
# OpenAI writes the latest four breakpoints of a request, and matches on 50 or more.
_OPENAI_BREAKPOINTS = 50
ECHO_FIELDS = {"echo": True, "logprobs": 1}
"""These ask for a prompt's log-probabilities. With `logprobs` at 0, SGLang would send none."""
_ANTHROPIC_MARK = {"cache_control": {"type": "ephemeral"}}
_ANTHROPIC_MAX_MARKS = 4
_OLLAMA_REQUEST_FIELDS = (
    *("model", "truncate", "shift", "think", "keep_alive", "format", "logprobs", "top_logprobs"),
    *("tools", "system", "template", "suffix", "raw", "context", "images"),
)
"""Ollama takes these at the top level of a request. Any other field is one of its `options`."""


@dataclass(frozen=True)
class Payload:
    """An HTTP request's path and body. The prompt is kept apart, since only the rest is stored."""

    path: str
    fields: Json
    prompt: Json
    """The fields of the body that hold the prompt."""


@dataclass(frozen=True)
class Message:
    """What a model is told, before it is put in a provider's format."""

    system: str
    blocks: list[str]
    """The pieces of the prompt, in order."""
    cache_marks: CacheStyle | None
    """The style of the markers for prompt caching that the blocks are to carry, if any."""

    @property
    def has_turns(self) -> bool:
        """True if the prompt is a conversation, and not one message."""
        return TO_ASSISTANT in self.blocks[0]


@dataclass(frozen=True)
class Wire:
    """One API format: how to build a request, parse a response and send a key."""

    request: Callable[[LLM, Json, Message], Payload]
    """Builds the payload from the model, the request's fields and the message."""
    reply: Callable[[Json], Reply]
    headers: Callable[[str], dict[str, str]]
    listing: str = "/models"
    """The route that lists the server's models."""


def _bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def _messages(message: Message, *, with_system: bool = True) -> Json:
    """Return the `messages` field, with cache markers on the last blocks before the query's."""
    has_system = with_system and message.system
    messages: list[Json] = [{"role": "system", "content": message.system}] if has_system else []
    parts: list[Json] = []
    """The part of a message with which each block ends."""
    if message.has_turns:
        for block in message.blocks:
            messages += as_messages(block)
            if message.cache_marks:
                parts.append({"type": "text", "text": messages[-1]["content"]})
                messages[-1]["content"] = [parts[-1]]
    elif message.cache_marks and len(message.blocks) > 1:
        parts = [{"type": "text", "text": block} for block in message.blocks]
        messages.append({"role": "user", "content": parts})
    else:
        messages.append({"role": "user", "content": "".join(message.blocks)})
    marker, marked = {"prompt_cache_breakpoint": {"mode": "explicit"}}, _OPENAI_BREAKPOINTS
    if message.cache_marks == "anthropic":
        # A block of turns has more messages than Anthropic looks back over from one marker.
        marker, marked = _ANTHROPIC_MARK, _ANTHROPIC_MAX_MARKS if message.has_turns else 1
    for part in parts[-marked - 1 : -1]:
        part |= marker
    return {"messages": messages}


def _text(content: Any) -> str:
    """Return the text of a message's content, which may be a list of parts."""
    if not isinstance(content, list):
        return str("" if content is None else content)
    return "".join(part["text"] for part in content if part["type"] == "text")


def _thinking(content: Any) -> list[str]:
    """Return the text of each part of a message's content that is thinking, even if hidden."""
    parts = content if isinstance(content, list) else []
    return [_text(part.get("thinking")) for part in parts if "thinking" in part["type"]]


def _amount(usage: Any, name: str) -> float | None:
    """Return a field of the usage, or None if it is absent, negative or not a finite number."""
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < math.inf else None


def _count(usage: Any, name: str) -> int | None:
    """Return a token count from the usage, or None if it has no valid one by this name."""
    amount = _amount(usage, name)
    return None if amount is None else int(amount)


def _cost(usage: Any) -> float | None:
    """Return the total cost in dollars that the usage reports, or None if it reports none.

    With the user's own upstream key, OpenRouter's `cost` is only its fee, so the upstream cost is
    added. If that is missing, the result is NaN.
    """
    cost = _amount(usage, "cost")
    if cost is None or not usage.get("is_byok"):
        return cost
    upstream = _amount(usage.get("cost_details"), "upstream_inference_cost")
    return math.nan if upstream is None else cost + upstream


def _openai_request(llm: LLM, fields: Json, message: Message) -> Payload:
    """Build a request for OpenAI's chat or completions route, with any markers for caching."""
    if llm.completions:
        return Payload("/completions", fields, {"prompt": "".join(message.blocks)})
    if message.cache_marks == "openai":
        # Without explicit mode, every request would pay to cache a query that never comes again.
        fields = {"prompt_cache_options": {"mode": "explicit"}} | fields
    return Payload("/chat/completions", fields, _messages(message))


def _openai_choice(choice: Json, *, has_reasoned: bool) -> Choice:
    """Parse one sample of a response in OpenAI's format."""
    message = choice.get("message") or {"content": choice.get("text")}
    content, refusal = message.get("content"), message.get("refusal")
    thinking = _thinking(content)
    reasoning = _text(message.get("reasoning") or message.get("reasoning_content"))
    return Choice(
        text=_text(content) or str(refusal or ""),
        finish_reason="refusal" if refusal else str(choice.get("finish_reason") or ""),
        thought=bool(thinking or has_reasoned or reasoning),
        reasoning=reasoning or "".join(thinking),
    )


def _openai_output_tokens(usage: Json) -> tuple[int | None, int | None]:
    """Return all the output tokens that are billed, and how many of them are reasoning.

    Some providers leave reasoning out of `completion_tokens`, and count it only in the total, or
    only by itself.
    """
    prompt, output = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens")
    reasoning = reasoning or _count(usage, "reasoning_tokens") or reasoning
    total = _count(usage, "total_tokens")
    if prompt and total and total > prompt + (output or 0):
        reasoning, output = reasoning or total - prompt - (output or 0), total - prompt
    # A router that states the cost has counted it all, though perhaps with two tokenizers.
    if output is not None and reasoning and reasoning > output and "cost" not in usage:
        output += reasoning
    return output, reasoning


def _host(body: Json) -> str:
    """Return the name of the host to which a router sent the request, or an empty string."""
    endpoints = ((body.get("openrouter_metadata") or {}).get("endpoints") or {}).get("available")
    selected = (each.get("provider") for each in endpoints or [] if each.get("selected"))
    return str(body.get("provider") or next(selected, None) or "")


def _openai_reply(body: Json) -> Reply:
    """Parse a response in OpenAI's format, allowing for providers that count tokens otherwise."""
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    prompt, (output, reasoning) = _count(usage, "prompt_tokens"), _openai_output_tokens(usage)
    first, *others = (
        _openai_choice(each, has_reasoned=bool(reasoning)) for each in body["choices"]
    )
    cache = usage.get("prompt_tokens_details")
    # Together puts `cached_tokens` at the top level of the usage.
    cached = _count(cache, "cached_tokens") or _count(usage, "cached_tokens") or 0
    if prompt and cached > prompt:  # The server has counted only the uncached tokens.
        prompt += cached
    return Reply(
        **first._asdict(),
        other_choices=tuple(others),
        model=str(body.get("model") or ""),
        input_tokens=prompt,
        cached_tokens=cached,
        cache_write_tokens=_count(cache, "cache_write_tokens") or 0,
        output_tokens=output,
        reasoning_tokens=reasoning,
        weights=_host(body),
        cost=_cost(usage),
        tier=str(body.get("service_tier") or usage.get("service_tier") or ""),
    )


def echoed_tokens(body: Json) -> tuple[list[str], list[float | None]]:
    """Return the tokens of a completion with `ECHO_FIELDS`, and their log-probabilities.

    Together has the prompt's apart from the choices. A server that ignores the fields has neither.
    """
    logprobs = (body.get("prompt") or body["choices"])[0].get("logprobs") or {}
    return logprobs.get("tokens") or [], logprobs.get("token_logprobs") or []


def _anthropic_request(llm: LLM, fields: Json, message: Message) -> Payload:
    """Build a request for Anthropic's messages route, where the system message is a field."""
    messages = _messages(message, with_system=False)
    if message.system:
        messages["system"] = message.system
    return Payload("/messages", fields, messages)


def _anthropic_reply(body: Json) -> Reply:
    """Parse a response in Anthropic's format, whose input count leaves out cached tokens."""
    thinking = _thinking(body["content"])
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    read = _count(usage, "cache_read_input_tokens") or 0
    written = _count(usage, "cache_creation_input_tokens") or 0
    uncached = _count(usage, "input_tokens")
    return Reply(
        text=_text(body["content"]),
        finish_reason=str(body.get("stop_reason") or ""),
        model=str(body.get("model") or ""),
        input_tokens=None if uncached is None else uncached + read + written,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=_count(usage, "output_tokens"),
        thought=bool(thinking),
        reasoning="".join(thinking),
        reasoning_tokens=_count(usage.get("output_tokens_details"), "thinking_tokens"),
        tier="fast" if usage.get("speed") == "fast" else str(usage.get("service_tier") or ""),
        region=str(usage.get("inference_geo") or ""),
    )


def _anthropic_headers(key: str) -> dict[str, str]:
    # The later version, 2026-10-21, refuses a temperature even for models that take one.
    return {"x-api-key": key, "anthropic-version": "2023-06-01"}


def _ollama_request(llm: LLM, fields: Json, message: Message) -> Payload:
    """Build a request for Ollama's native routes, since only those can switch truncation off."""
    outer = {k: v for k, v in fields.items() if k in _OLLAMA_REQUEST_FIELDS}
    options = {k: v for k, v in fields.items() if k not in outer}
    if isinstance(options.get("options"), dict):
        options |= options.pop("options")
    outer |= {"stream": False, "options": options}
    if llm.completions:
        return Payload("/api/generate", {"raw": True} | outer, {"prompt": "".join(message.blocks)})
    return Payload("/api/chat", outer, _messages(message))


def _ollama_reply(body: Json) -> Reply:
    """Parse a response from Ollama's chat or generate route."""
    message = body["message"] if "message" in body else body | {"content": body["response"]}
    is_done = body.get("done", True)
    return Reply(
        text=_text(message.get("content")),
        finish_reason=str(body.get("done_reason") or "") if is_done else UNFINISHED,
        model=str(body.get("model") or ""),
        input_tokens=_count(body, "prompt_eval_count"),
        output_tokens=_count(body, "eval_count"),
        thought=bool(message.get("thinking")),
        reasoning=_text(message.get("thinking")),
    )


WIRES = {
    "openai": Wire(_openai_request, _openai_reply, _bearer),
    "anthropic": Wire(_anthropic_request, _anthropic_reply, _anthropic_headers),
    "ollama": Wire(_ollama_request, _ollama_reply, _bearer, listing="/api/tags"),
}


def error_in_body(body: Any) -> Any:
    """Return the error that a response holds in spite of its status 200, or None."""
    if not isinstance(body, dict) or body.get("error"):
        return body or "an empty response"
    for choice in body.get("choices") or []:
        if choice.get("error") or choice.get("finish_reason") == "error":
            return {"error": choice.get("error") or "the provider failed in mid-reply"}
    return None
