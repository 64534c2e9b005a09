"""Work through one learner's pending requests, with diagnostic requests where they are needed."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from regret.config.model_checks import as_conformal
from regret.llm.cache import requests_to_compare
from regret.llm.client import OutgoingRequest
from regret.llm.errors import CannotScoreError, ContextLengthError, FatalError, RejectedError
from regret.llm.queue import QueuedRequest, RequestQueue
from regret.llm.reply import Reply
from regret.llm.request_set import RequestSet
from regret.llm.retries import Postponed, RetryLoop
from regret.llm.stream_requests import Request, StreamRequests


class Sender:
    """Runs the workers that take requests from the queue, send them and record their replies."""

    def __init__(
        self, requests: RequestSet, *, on_reply: Callable[[], None], note: Callable[[str], None]
    ) -> None:
        self._requests, self._on_reply, self._note = requests, on_reply, note
        self._client, self._truncation = requests.client, requests.truncation
        self._queue, self._retry_loop = RequestQueue(requests), RetryLoop(requests.client, note)
        self._rejected: list[QueuedRequest] = []
        self._longest_answered = Counter[str]()
        """The size of each dataset's longest prompt that has fitted in this run."""
        self._diagnosing = asyncio.Lock()
        """Held while the server is being tested, so that no worker pays for a new request."""

    async def send_all(self) -> None:
        """Send requests until none is pending or the learner has to stop, and then disconnect."""
        try:
            with self._stop_on_fatal_error():
                await self._client.check_weights()
                if self._requests.has_work() and not self._client.stop_reason:
                    await self._send_pending()
        finally:
            await self._client.close()

    @contextmanager
    def _stop_on_fatal_error(self) -> Iterator[None]:
        """Catch a `FatalError` and stop the learner. Requests in flight finish and are stored."""
        try:
            yield
        except FatalError as error:
            client, reason = self._client, str(error)
            is_unable = isinstance(error, CannotScoreError | RejectedError)
            if client.learner.is_scored and is_unable and not client.has_replies:
                reason = f"{reason[:200].rstrip('.')}. {as_conformal(client.learner.name)}"
            client.stop(reason)
            self._retry_loop.outage.end()

    async def _send_pending(self) -> None:
        """Send one step alone, reuse what other addresses have answered, and then send the rest."""
        client, temperature = self._client, self._client.params.temperature
        await self._check_truncation(final=False)
        client.fallback.reset_max_choices()
        # One step goes alone, so that a bad key or a rejected field costs one request.
        while not client.has_new_replies and (queued := await self._next_request()):
            await self._send(queued)
        if client.params.temperature != temperature:
            self._requests.load_from_cache()
        await self._reuse_other_addresses()
        await self._check_truncation(final=False)
        while not client.stop_reason:
            async with asyncio.TaskGroup() as group:
                for _ in range(client.concurrency):
                    group.create_task(self._work())
            await self._confirm_rejections()
            await self._check_truncation(final=True)
            if not self._queue.has_more():
                break

    async def _work(self) -> None:
        """Send one request after another, as one of the concurrent workers."""
        while queued := await self._next_request():
            await self._send(queued)

    async def _next_request(self) -> QueuedRequest | None:
        """Wait for the next request that may be sent. Return None if there will be no more."""
        outage = self._retry_loop.outage
        while True:
            await outage.wait_for_turn()
            async with self._diagnosing:
                if self._client.stop_reason:
                    return None
            wait = self._queue.seconds_to_next_retry()
            retry_is_due = wait is not None and wait <= 0
            # Only a new prompt can show that the failing prompts are at fault, and not the server.
            prefers_new = outage.is_active and not outage.server_is_down
            if (prefers_new or not retry_is_due) and (queued := self._queue.take_new()):
                return queued
            if wait is None:
                return None
            if retry_is_due:
                return self._queue.take_retry()
            await asyncio.sleep(min(wait, 0.5))

    async def _send(self, queued: QueuedRequest, *, rejection_is_refusal: bool = False) -> None:
        """Get the samples of one prompt and record them, or else record why that failed.

        A response may hold only some of the samples, and then the next request is for the rest.
        """
        stream, too_long = queued.stream, math.inf
        with self._stop_on_fatal_error():
            while (samples := queued.unanswered) and queued.is_within_context:
                consecutive = stream.batches(samples, len(samples))[0]
                samples = _worth_trying(
                    consecutive, too_long, self._longest_answered[stream.dataset]
                )
                blocks, targets = stream.message(samples)
                outgoing = OutgoingRequest(
                    [sample.key for sample in samples],
                    blocks,
                    stream.reply_format(queued.request),
                    routing_key=stream.routing_key,
                    rejection_is_refusal=rejection_is_refusal,
                    targets=targets,
                )
                try:
                    with self._queue.in_flight(queued):
                        result = await self._retry_loop.send(outgoing)
                except ContextLengthError as error:
                    too_long = samples[-1].prompt.size
                    if samples[0].prompt.size < too_long:  # A passage's first steps may still fit.
                        continue
                    index = stream.requests.index(samples[0], queued.index)
                    self._truncation.end_at_refusal(stream, index, str(error))
                    self._queue.release(queued.unanswered)
                    return
                if isinstance(result, Postponed):
                    self._postpone(queued, result)
                    return
                await self._record(queued, {samples[at]: r for at, r in result.accepted.items()})

    def _postpone(self, queued: QueuedRequest, postponed: Postponed) -> None:
        """Put a failed request back in the queue or, if it was rejected, keep it for the end."""
        self._requests.last_error = str(postponed.error)
        self._queue.mark_failed(queued, retry_in=postponed.seconds)
        if isinstance(postponed.error, RejectedError):
            self._rejected.append(queued)

    async def _record(self, queued: QueuedRequest, replies: dict[Request, Reply]) -> None:
        """Record a response's replies, and test the server if their token count calls for it."""
        stream, first = queued.stream, next(iter(replies))
        self._queue.mark_answered(queued)
        for request, reply in replies.items():
            self._requests.record(stream, request, reply)
            self._on_reply()
        longest = max(request.prompt.size for request in replies)
        self._longest_answered[stream.dataset] = max(
            self._longest_answered[stream.dataset], longest
        )
        await self._find_how_choices_count(stream, first, replies[first])
        if self._truncation.needs_review(stream, queued.index) and not self._diagnosing.locked():
            await self._check_truncation(final=False)

    async def _find_how_choices_count(
        self, stream: StreamRequests, request: Request, reply: Reply
    ) -> None:
        """Find out, once, whether the server counts a prompt's tokens again for each sample."""
        if reply.choices == 1 or not reply.input_tokens:
            return
        tester = self._truncation.tester
        if tester.state.counts_each_choice is None and not self._diagnosing.locked():
            async with self._diagnosing:
                with self._stop_on_fatal_error():
                    repeat = partial(self._repeat, stream, request)
                    await tester.find_how_choices_count(request.prompt.size, reply, repeat)
            self._truncation.save()
        self._client.costs.set_billing(counts_each_choice=tester.state.counts_each_choice)

    async def _repeat(self, stream: StreamRequests, request: Request) -> Reply:
        """Send a prompt that has already been answered again, as a diagnostic request."""
        prompt = stream.prompts.text(request.prompt)
        try:
            return await self._retry_loop.send_diagnostic(request.key, prompt)
        except ContextLengthError as error:  # It fitted before, so the server has changed.
            raise FatalError(str(error)) from None

    async def _confirm_rejections(self) -> None:
        """Send the rejected prompts once more, and store a second rejection as a refusal.

        A known good prompt goes first, to show that the server still works. A rejected prompt
        is left pending unless a longer one has been answered, since its length may be the cause.
        """
        answered = [
            (stream, request)
            for stream in self._requests.streams
            for request in stream.within_context()
            if request.reply and not request.reply.is_refusal
        ]
        longest = max((request.prompt.size for _, request in answered), default=0)
        rejected = [queued for queued in self._rejected if queued.request.prompt.size < longest]
        self._rejected = []
        if not rejected or self._client.stop_reason or self._client.learner.is_scored:
            return
        await self._repeat(*min(answered, key=lambda pair: pair[1].prompt.size))
        for queued in rejected:
            if not self._client.stop_reason:
                await self._send(queued, rejection_is_refusal=True)

    async def _reuse_other_addresses(self) -> None:
        """Reuse the replies stored for another address, if this server repeats a few of them."""
        client, cache = self._client, self._requests.cache
        for foreign in cache.other_addresses():
            for request in requests_to_compare(foreign):
                if not client.stop_reason and request.key not in client.claims:
                    await self._send(self._queue.take(request))
            if cache.is_same_model(foreign):
                self._requests.adopt(foreign)
                self._note(
                    "this server has the same model as an earlier address, so its stored replies "
                    "are reused."
                )

    async def _check_truncation(self, *, final: bool) -> None:
        """Test each reply whose prompt may have been truncated, and end the streams that were."""
        client, truncation = self._client, self._truncation
        async with self._diagnosing:
            with self._stop_on_fatal_error():
                while not client.stop_reason:
                    if suspects := truncation.review(final=final):
                        await truncation.test(suspects[0], self._retry_loop.send_diagnostic)
                        continue
                    shortest = truncation.shortest_untried()
                    if shortest is None or shortest.key in client.claims:
                        break
                    await self._send(self._queue.take(shortest))
            truncation.save()
            self._queue.reopen()


def _worth_trying(requests: list[Request], too_long: float, has_fitted: int) -> list[Request]:
    """Return the requests to send next, given sizes of prompts that were refused and answered.

    After a refusal, those are the ones that should fit, or else the first half of the ones in
    doubt. A refusal costs nothing, but each part that fits is paid for as a whole.
    """
    if requests[-1].prompt.size < too_long:
        return requests
    shorter = [each for each in requests if each.prompt.size < too_long]
    fitting = [each for each in shorter if each.prompt.size <= has_fitted]
    return fitting or shorter[: (len(shorter) + 1) // 2] or requests[:1]
