"""The one loop that sends a request and retries it, and the rules that the loop follows."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from regret.config.llm import LLM
from regret.llm.client import Attempt, Client, OutgoingRequest
from regret.llm.errors import (
    ContextLengthError,
    FatalError,
    RejectedError,
    RetryableError,
    UnreachableError,
)
from regret.llm.params import RequestParams
from regret.llm.parsing import ReplyFormat
from regret.llm.reply import Reply
from regret.llm.truncation_padding import MIN_CONTEXT_TOKENS
from streams.errors import setting

_MAX_REJECTIONS_IN_A_ROW = 5
_MAX_EMPTY_REPLIES = 3
_FAILURES_THAT_MAKE_AN_OUTAGE = 3
_SECONDS_BETWEEN_NOTES = 30
_FIRST_BACK_OFF_SECONDS, _MAX_BACK_OFF_SECONDS = 0.5, 30
_MAX_DOUBLINGS = 10


def back_off_seconds(failures: int) -> float:
    """Return a random wait before a retry, which grows exponentially with the number of failures.

    Any wait that the server asked for is added by `AdaptiveSemaphore`.

    >>> [0 <= back_off_seconds(n) <= longest for n, longest in [(1, 0.5), (3, 2), (5000, 30)]]
    [True, True, True]
    """
    longest = _FIRST_BACK_OFF_SECONDS * 2 ** min(failures - 1, _MAX_DOUBLINGS)
    return random.uniform(0, min(longest, _MAX_BACK_OFF_SECONDS))


@dataclass(frozen=True)
class Postponed:
    """The result of a step's request that has failed for now, while other steps can go on."""

    error: RetryableError | RejectedError
    seconds: float | None = None
    """The wait before it is sent again. None if it was rejected or has no retries left."""


class RetryLoop:
    """Sends one learner's requests, and decides what follows each attempt."""

    def __init__(self, client: Client, note: Callable[[str], None]) -> None:
        self._client = client
        self.outage = Outage(client.llm, note)
        self._rejections_in_a_row = 0

    async def send(self, request: OutgoingRequest) -> Attempt | Postponed:
        """Send a request, and return the successful attempt, or `Postponed` if a step must wait.

        A postponed step does not hold up a worker. A diagnostic request, which only tests the
        server, waits here instead. Raises `ContextLengthError` if the prompt does not fit, and
        `FatalError` if the learner has to stop.
        """
        client, outage = self._client, self.outage
        check = _ReplyCheck(client, request.reply_format)
        failed_earlier = outage.failed_requests()
        while True:
            try:
                async with client.attempt(request) as attempt:
                    if attempt.error:
                        # This raises the error again, unless other parameters may cure it.
                        client.fallback.adapt_to_error(
                            attempt.error,
                            base=attempt.base_params,
                            sent=attempt.sent_params,
                            size=attempt.size,
                            has_new_replies=client.has_new_replies,
                            has_replies=client.has_replies,
                        )
                    elif attempt.samples and not request.is_diagnostic:
                        wanted = attempt.samples[: len(request.keys)]
                        attempt.accepted = check.accept(wanted, attempt.base_params)

            # Try again later.
            except RetryableError as error:
                seconds = outage.record_failure(request.keys[0], error)
                if not request.is_diagnostic:
                    return Postponed(error, seconds)
                if seconds is None:
                    raise FatalError(str(error)) from None
                await asyncio.sleep(seconds)
                await outage.wait_for_turn()
                failed_earlier = outage.failed_requests()
                continue

            # Stop, unless it may be only this step's prompt that the server rejects.
            except RejectedError as error:
                if request.is_diagnostic:
                    raise
                self._rejections_in_a_row += 1
                if not client.has_replies or self._rejections_in_a_row >= _MAX_REJECTIONS_IN_A_ROW:
                    raise
                return Postponed(error)

            # Give up on this prompt. The refusal does show that the server is up.
            except ContextLengthError:
                if not request.is_diagnostic:
                    outage.record_response(failed_earlier)
                raise

            # Done.
            if attempt.accepted or (attempt.samples and request.is_diagnostic):
                outage.record_response(failed_earlier)
                if attempt.accepted:
                    self._rejections_in_a_row = 0
                return attempt

            # Try again at once, with other parameters. Only an empty reply needs a pause.
            if attempt.samples and attempt.samples[0].is_empty:
                await asyncio.sleep(back_off_seconds(check.empty_replies))

    async def send_diagnostic(self, key: bytes, prompt: str) -> Reply:
        """Return one reply to a prompt that only tests the server, and charge it to `key`."""
        attempt = await self.send(OutgoingRequest([key], [prompt], is_diagnostic=True))
        assert isinstance(attempt, Attempt)
        return attempt.samples[0]


class _ReplyCheck:
    """Decides, over one step's attempts, whether a reply is final or worth asking for again."""

    def __init__(self, client: Client, reply_format: ReplyFormat) -> None:
        self._llm, self._fallback, self._reply_format = client.llm, client.fallback, reply_format
        self._costs = client.costs
        self.empty_replies = 0
        self._initial_max_tokens = client.params.max_tokens
        self._suspects_thinking = False
        """True if a reply with no sign of thinking hit its limit, and so may have been thinking."""

    def accept(self, samples: list[Reply], base: RequestParams) -> dict[int, Reply]:
        """Return a response's final samples by position, or none if the first is not final.

        Samples that the server broke off are passed over. Raises `RetryableError` if all are.
        """
        finished = {at: sample for at, sample in enumerate(samples) if not sample.is_unfinished}
        if not finished:
            raise RetryableError(f"the reply ended with {samples[0].finish_reason[:100]!r}")
        first = min(finished)
        lacks_room = all(map(self._lacks_room, finished.values()))
        if not self._accepts_first(finished[first], base, lacks_room=lacks_room):
            return {}
        return {
            position: sample
            for position, sample in finished.items()
            if position == first or self._accepts_other(sample, base)
        }

    def _lacks_room(self, reply: Reply) -> bool:
        """Return whether the end of the context cut a reply off before it could give a number.

        A reply that is far longer than any whole one has run away, which is the model's fault.
        """
        if not reply.is_cut_before_its_limit or not self._has_no_number(reply):
            return False
        tokens = reply.output_tokens or 0
        could_fill_a_context = (reply.input_tokens or 0) + tokens >= MIN_CONTEXT_TOKENS
        return could_fill_a_context and tokens < 2 * self._costs.longest_whole_output

    def _accepts_first(self, reply: Reply, base: RequestParams, *, lacks_room: bool) -> bool:
        """Return whether the first sample is final, and raise the output limit if it needs more."""
        if reply.is_empty and not self._llm.is_local:  # A server that is starting may do this.
            self.empty_replies += 1
            return self.empty_replies >= _MAX_EMPTY_REPLIES
        may_be_thinking = reply.shows_thinking or self._may_hide_thinking(base)
        if may_be_thinking and self._ran_out_of_tokens(reply):
            if not reply.shows_thinking:
                self._suspects_thinking = True
            if larger := base.with_room_to_think(self._llm):
                self._fallback.change(base, larger)
                return False
        if lacks_room:
            raise ContextLengthError("the prompt leaves the model no room to think and answer")
        if self._suspects_thinking and not reply.shows_thinking and self._has_no_number(reply):
            # The larger limit has revealed no thinking, so later steps need not pay for it.
            self._fallback.rule_out_hidden_thinking(self._initial_max_tokens)
        return True

    def _accepts_other(self, sample: Reply, base: RequestParams) -> bool:
        """Return whether a sample after the first is final.

        One that is not is asked for again, and is then the first of its response.
        """
        if sample.is_empty:
            return False
        if not self._ran_out_of_tokens(sample):
            return True
        could_think_more = sample.shows_thinking and base.with_room_to_think(self._llm)
        return not could_think_more and sample.max_tokens >= base.max_tokens

    def _ran_out_of_tokens(self, reply: Reply) -> bool:
        """Return whether the output limit ended the reply before it gave a number."""
        return reply.hit_max_tokens and self._has_no_number(reply)

    def _has_no_number(self, reply: Reply) -> bool:
        return reply.number(self._reply_format) is None

    def _may_hide_thinking(self, params: RequestParams) -> bool:
        """Return whether a reply might be thinking although it has no tag that says so.

        A chat template may write the opening tag itself. A longer reply shows the closing tag.
        """
        return not (params.no_hidden_thinking or self._llm.completions or self._llm.is_local)


class Outage:
    """Counts failures, to tell a server that is down from a single prompt that keeps failing.

    Several failures with no response between them make an outage. During one, requests go one
    at a time, and use up `--patience` in place of their own retries.
    """

    def __init__(self, llm: LLM, note: Callable[[str], None]) -> None:
        self._max_retries, self._patience, self._note = llm.retries, llm.outage_seconds, note
        self._has_had_a_response = False
        self._retries_used: Counter[bytes] = Counter()
        self._failed_while_server_was_up: set[bytes] = set()
        self._turn, self._ended = asyncio.Lock(), asyncio.Event()
        self._reset()

    def _reset(self) -> None:
        self._failures: Counter[bytes] = Counter()
        self._start_time, self._last_note_time, self._waits = 0.0, 0.0, 0
        self.is_active = False
        self.server_is_down = False
        """True if the last failure was certainly the server's. If not, the prompts may be bad."""

    def failed_requests(self) -> set[bytes]:
        """Return the keys of the requests that have failed since the last response."""
        return set(self._failures)

    def record_response(self, failed_earlier: set[bytes]) -> None:
        """Record that the server has responded, which ends any outage.

        `failed_earlier` is `failed_requests()` from when this request was sent. Only for those
        failures does the response show that the server was not the cause.
        """
        self._has_had_a_response = True
        self._failed_while_server_was_up |= failed_earlier
        if self._failures:
            if self._last_note_time:
                self._note("the server is back.")
            self._reset()
            self._ended.set()

    def record_failure(self, key: bytes, error: RetryableError) -> float | None:
        """Record a failure, and return the seconds until its retry, or None if it has none left.

        Raises `FatalError` if the server has been down too long for any request to be retried.
        """
        # A request that fails again, after others have got through, says nothing of the server.
        if error.server_is_down or key not in self._failed_while_server_was_up:
            self._count_towards_outage(key, error)
        if self.is_active and self._patience:
            self._check_patience(error)
            return 0.0
        self._retries_used[key] += 1
        if self._retries_used[key] <= self._max_retries:
            return back_off_seconds(self._retries_used[key])
        if self.is_active:
            raise FatalError(str(error))
        return None

    def _count_towards_outage(self, key: bytes, error: RetryableError) -> None:
        """Count a failure that may be the server's, and start an outage if there are enough."""
        self._start_time = self._start_time or time.monotonic()
        self._failures[key] += 1
        self.server_is_down = error.server_is_down
        count = self._failures.total() if error.server_is_down else len(self._failures)
        if count < _FAILURES_THAT_MAKE_AN_OUTAGE:
            return
        if isinstance(error, UnreachableError) and not self._has_had_a_response:
            raise FatalError(str(error))  # The address is wrong.
        self.is_active = True
        self._ended.clear()

    def _check_patience(self, error: RetryableError) -> None:
        """Raise if the outage has outlasted `--patience`. Otherwise report it now and then."""
        now, patience = time.monotonic(), timedelta(seconds=round(self._patience))
        if now - self._start_time > self._patience:
            raise FatalError(f"no reply for {patience} (see {setting('patience')}): {error}")
        # A busy server turns a few requests away all the time, which is not worth a note.
        if self._waits >= 3 and now - self._last_note_time >= _SECONDS_BETWEEN_NOTES:
            self._last_note_time, waited = now, timedelta(seconds=round(now - self._start_time))
            self._note(f"waiting for the server, {waited} of up to {patience}: {str(error)[:200]}")

    def end(self) -> None:
        """End the outage, and wake every request that is waiting for its turn."""
        self.is_active = False
        self._ended.set()

    async def wait_for_turn(self) -> None:
        """During an outage, let requests through one at a time, with a growing pause between."""
        if not self.is_active:
            return
        async with self._turn:
            if self.is_active:
                self._waits += 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), back_off_seconds(self._waits))
