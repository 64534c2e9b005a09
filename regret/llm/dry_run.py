"""Estimate the tokens and the cost of a learner's pending requests, without sending any."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from regret.llm.client import Client
from regret.llm.cost.estimate import CostEstimate, Preview
from regret.llm.cost.prices import Price
from regret.llm.cost.tokens import estimate_tokens
from regret.llm.errors import FatalError
from regret.llm.prompts.turns import for_display
from regret.llm.providers.local.model import ChatTokenizer
from regret.llm.providers.local.one_pass import takes_params
from regret.llm.request_set import RequestSet
from regret.llm.stream_requests import Request, StreamRequests

_EXAMPLES_IN_A_PREVIEW = 3
_TOKENS_PER_BAND = 1000


@dataclass
class _Band:
    """The totals of requests of similar length, since a rate may depend on the prompt's length."""

    requests: int = 0
    tokens: int = 0
    cache_read: int = 0
    cache_written: int = 0

    def cost(self, price: Price, *, output_tokens: int, with_cache: bool) -> float:
        """Return the cost of the band's requests, if each response has `output_tokens`."""
        input_tokens, read, written = round(self.tokens / self.requests), 0, 0
        if with_cache:
            read, written = self.cache_read // self.requests, self.cache_written // self.requests
        each = price.cost(input_tokens, output_tokens, cached=read, written=written)
        return self.requests * (each or 0)


@dataclass(frozen=True)
class _TokenLine:
    """A prompt's tokens as a straight line in its size, since counting every prompt is slow."""

    at_zero: float
    per_byte: float

    def tokens(self, size: int) -> int:
        return max(math.ceil(self.at_zero + self.per_byte * size), 0)


def _token_counter(client: Client) -> Callable[[str], int]:
    """Return a function that counts a prompt's tokens: exactly, if the tokenizer is at hand."""
    llm, system = client.llm, client.learner.prompt.system
    if llm.is_local:
        with suppress(ImportError, OSError, ValueError, FatalError):  # The run will say why.
            tokenizer = ChatTokenizer(llm, system)
            return lambda text: len(tokenizer.encode(text))
    digits = client.traits.digits_per_token
    return partial(
        estimate_tokens, system=system, is_chat=not llm.completions, digits_per_token=digits
    )


def _token_lines(requests: RequestSet) -> dict[str, _TokenLine]:
    """Fit a line to each dataset's shortest and longest prompt, scaled to any reported count."""
    count, lines = _token_counter(requests.client), {}
    by_dataset = defaultdict(list)
    for stream in requests.streams:
        by_dataset[stream.dataset].append(stream)

    def size_of(request: Request) -> int:
        return request.prompt.size

    for dataset, streams in by_dataset.items():
        stream = max(streams, key=lambda each: len(each.replies()))
        short, long = (choose(stream.requests, key=size_of).prompt for choose in (min, max))
        fewest, most = (count(stream.prompts.text(prompt)) for prompt in (short, long))
        per_byte = most / max(long.size, 1)
        if long.size > 1.5 * short.size:
            per_byte = (most - fewest) / (long.size - short.size)
        line, scale = _TokenLine(most - per_byte * long.size, per_byte), 1.0
        counted = [r for r in stream.within_context() if r.reply and r.reply.input_tokens]
        if (known := max(counted, key=size_of, default=None)) and known.reply:
            reported = requests.truncation.tester.tokens_of(known.reply)
            scale = reported / max(line.tokens(known.prompt.size), 1)
        lines[dataset] = _TokenLine(scale * line.at_zero, scale * line.per_byte)
    return lines


def estimate_cost(requests: RequestSet) -> CostEstimate:
    """Return the cost estimate for the pending requests that are expected to fit the context."""
    client, price = requests.client, requests.client.costs.price
    bands: dict[int, _Band] = defaultdict(_Band)
    end_steps, samples, lines = [], 0, _token_lines(requests)
    for stream in requests.streams:
        fitting, first_too_long = _expected_to_fit(requests, stream, lines[stream.dataset])
        if first_too_long:
            end_steps.append(stream.step_of(first_too_long))
        samples += len(fitting)
        _add_to_bands(bands, client, stream, fitting, lines[stream.dataset])
    count = sum(band.requests for band in bands.values())
    output_tokens = samples * math.ceil(client.costs.output_tokens)
    if client.learner.is_scored:  # A server generates one token, which is not used.
        samples, output_tokens = count, 0 if client.llm.is_local else count

    def cost(*, with_cache: bool) -> float | None:
        total = 0.0
        for band in bands.values():
            per_response = math.ceil(output_tokens / count)
            total += band.cost(price, output_tokens=per_response, with_cache=with_cache)
        return total if price.known else None

    stored_elsewhere = {
        request
        for foreign in requests.cache.other_addresses()
        for request, _ in foreign
        if request.is_unasked
    }
    return CostEstimate(
        learner=client.learner.name,
        hosted=client.llm.has_key,
        requests=count,
        input_tokens=sum(band.tokens for band in bands.values()),
        output_tokens=output_tokens,
        samples=samples,
        cost=cost(with_cache=False),
        cost_if_cached=cost(with_cache=True),
        ends_at=min(end_steps, default=None),
        stored_elsewhere=len(stored_elsewhere),
        goes_step_by_step=bool(count) and _goes_step_by_step(requests),
        preview=_preview(requests),
    )


def _goes_step_by_step(requests: RequestSet) -> bool:
    """Return whether a model's prompts or parameters keep it from answering in one pass."""
    llm, stream = requests.client.llm, requests.streams[0]
    if len(stream.case.questions) == 1:
        return False
    if requests.client.learner.is_scored and stream.case.questions.count == 1:
        return not stream.goes_with(*stream.requests[-2:])
    if not llm.is_local:
        return False
    return not (takes_params(llm) and stream.prompts.shares_prefix(stream.requests[-1].prompt))


def _expected_to_fit(
    requests: RequestSet, stream: StreamRequests, line: _TokenLine
) -> tuple[list[Request], Request | None]:
    """Return a stream's pending requests that should fit the context, and the first that won't."""
    context, pending = requests.client.costs.price.context_window or math.inf, stream.pending()
    too_long = requests.truncation.state.refused_sizes.get(stream.dataset, math.inf)
    for position, request in enumerate(pending):
        if request.prompt.size >= too_long or line.tokens(request.prompt.size) >= context:
            return pending[:position], request
    return pending, stream.first_beyond_context()


def _add_to_bands(
    bands: dict[int, _Band],
    client: Client,
    stream: StreamRequests,
    requests: list[Request],
    line: _TokenLine,
) -> None:
    """Add a stream's requests to the bands, each reading what the one before it has cached."""
    cached = 0
    for *_, request in stream.batches(requests, client.max_together):
        tokens = line.tokens(request.prompt.size)
        cacheable = _cacheable_tokens(client, stream, request, line)
        band = bands[tokens // _TOKENS_PER_BAND]
        band.requests += 1
        band.tokens += tokens
        band.cache_read += min(cached, cacheable)
        if client.params.cache_marks:
            band.cache_written += max(cacheable - cached, 0)
        cached = cacheable


def _cacheable_tokens(
    client: Client, stream: StreamRequests, request: Request, line: _TokenLine
) -> int:
    """Return how many of a prompt's first tokens the provider would cache for the next prompt."""
    marks_cache = client.params.cache_marks is not None
    if client.learner.is_scored or (client.traits.cache and not marks_cache):
        return 0
    size = stream.prompts.shared_prefix_size(request.prompt, whole_blocks=marks_cache)
    tokens = line.tokens(size) if size else 0
    return tokens if tokens >= client.traits.min_cached_tokens else 0


def _preview(requests: RequestSet) -> Preview:
    """Return the first prompt with enough examples to show their order and their separators."""
    stream, prompt = requests.streams[0], requests.client.learner.prompt
    questions = stream.case.questions
    is_long_enough = questions.stop - questions.start >= _EXAMPLES_IN_A_PREVIEW
    candidates = (each for each in stream.requests if is_long_enough[each.prompt.question])
    request = next(candidates, stream.requests[-1])
    title = f"The prompt {prompt.name}: {stream.dataset}, step {stream.step_of(request)}"
    return Preview(title, prompt.system, for_display(stream.prompts.text(request.prompt)))
