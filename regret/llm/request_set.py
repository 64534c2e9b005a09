"""One learner's requests over all of its streams, and the replies that it has so far."""

from collections.abc import Callable, Sequence

from regret.llm.cache import ForeignReplies, ReplyStore, ResponseCache
from regret.llm.client import Client
from regret.llm.reply import Reply
from regret.llm.stream_requests import Request, ScoredRequests, StreamRequests
from regret.llm.truncation import TruncationDetector
from regret.llm.truncation_padding import PaddingTester, TruncationState
from regret.questions import Case
from streams.errors import setting

_MAX_INITIAL_INVALID = 20


class RequestSet:
    """All of a learner's requests. It gives each its reply, from the cache or from the model."""

    def __init__(
        self,
        client: Client,
        cases: Sequence[Case],
        *,
        store: ReplyStore,
        truncation_state: TruncationState,
        save_truncation_state: Callable[[TruncationState], None],
        retry_invalid: bool,
    ) -> None:
        self.client = client
        client.costs.set_billing(counts_each_choice=truncation_state.counts_each_choice)
        # Seed by seed, so that a run which stops early has something on every dataset.
        by_seed = sorted(cases, key=lambda case: case.stream.seed)
        is_scored = client.learner.is_scored
        stream_type = ScoredRequests if is_scored else StreamRequests
        self.streams = [stream_type(case, client.learner) for case in by_seed]
        self.last_error = ""
        """The message of the latest error that postponed a single request."""
        self.cache = ResponseCache(client, self.all(), store)
        self.load_from_cache()
        self.truncation = TruncationDetector(
            self.streams,
            PaddingTester(truncation_state),
            save_state=save_truncation_state,
            # A model in this process refuses a prompt that is too long, and never truncates one.
            # A scored one echoes its prompt, which shows whether that is whole.
            may_truncate=not client.llm.is_local and not is_scored,
        )
        self.truncation.review(final=False)
        self._has_valid_reply, self._invalid_replies = False, 0
        for stream in self.streams:
            for request in stream.within_context():
                if request.reply:
                    client.observe(request.prompt.size, request.reply)
        if retry_invalid:
            self._set_aside_invalid()
        for stream in self.streams:
            for request in stream.within_context():
                if request.reply:
                    self._stop_if_never_valid(stream, request, request.reply)

    def all(self) -> list[Request]:
        """Return every request, including those beyond the end of their stream."""
        return [request for stream in self.streams for request in stream.requests]

    def pending(self) -> list[Request]:
        """Return the requests that fit the context and have no reply yet."""
        return [request for stream in self.streams for request in stream.pending()]

    def has_work(self) -> bool:
        """Return whether a request is pending, or a reply still needs a test for truncation."""
        return bool(self.pending() or self.truncation.review(final=True))

    def load_from_cache(self) -> None:
        """Give each unasked request its stored reply, if one matches the current parameters."""
        self._assign(self.cache.load())

    def adopt(self, foreign: ForeignReplies) -> None:
        """Give unasked requests the replies that the same model gave at another address."""
        self._assign(self.cache.adopt(foreign))

    def record(self, stream: StreamRequests, request: Request, reply: Reply) -> None:
        """Give a request the reply that the model has just sent."""
        self._assign({request: reply})
        self._stop_if_never_valid(stream, request, reply)

    def _assign(self, replies: dict[Request, Reply]) -> None:
        for request, reply in replies.items():
            request.reply = reply

    def _set_aside_invalid(self) -> None:
        """Make the steps with an invalid reply or a truncated prompt pending again."""
        for stream in self.streams:
            for index, request in enumerate(stream.requests):
                if request.reply and (index >= stream.end.index or stream.number(request) is None):
                    request.reply, request.old_reply = None, request.reply
        self.truncation.review(final=False)

    def _stop_if_never_valid(self, stream: StreamRequests, request: Request, reply: Reply) -> None:
        """Count a reply, and stop the learner if none of its first 20 holds a number."""
        if self._has_valid_reply or stream.number(request) is not None:
            self._has_valid_reply = True
            return
        self._invalid_replies += 1
        if self._invalid_replies == _MAX_INITIAL_INVALID:
            self.client.stop(
                f"its first {_MAX_INITIAL_INVALID} replies hold no number, such as "
                f"{reply.text[:120]!r}. {self._advice(reply)}",
                overrule=True,
            )

    def _advice(self, reply: Reply) -> str:
        """Return what the user could try, given a typical reply that holds no number."""
        if reply.is_refusal:
            return "Its provider refuses these prompts"
        if (reader := self.client.learner.answer_reader) and not reply.is_cut_off:
            return f"Check the prompt's `answer`. {reader.error}".strip()
        if reply.is_cut_off and (reply.shows_thinking or "\n" not in reply.text.strip()):
            return f"They end at the token limit. Raise {setting('max_tokens')}"
        if self.client.llm.completions:
            return f"Try the chat route, without {setting('completions')}"
        return (
            f"For a base model, try {setting('completions')}. For one that reasons aloud, try "
            f"{setting('prompts', 'explain')}"
        )

    def scorable_streams(self) -> list[StreamRequests]:
        """Return copies of the streams with the replies to score if nothing more were sent.

        They gain the replies that other learners got for the same requests and those that were
        set aside, and lose the replies whose prompts may have been truncated.
        """

        def best_reply(request: Request) -> Reply | None:
            claimed = self.client.claims.get(request.key)
            return request.reply or (claimed.reply if claimed else None) or request.old_reply

        streams = [stream.with_replies(best_reply) for stream in self.streams]
        return self.truncation.without_suspects(streams)
