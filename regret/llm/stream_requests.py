"""One stream's requests to one model, in the order in which they are sent."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from regret.llm.learner import LLMLearner, request_key
from regret.llm.parsing import ReplyFormat
from regret.llm.prompts.passages import Target
from regret.llm.prompts.rendering import PromptId, Prompts
from regret.llm.reply import Reply
from regret.questions import Case


@dataclass(slots=True, eq=False)
class Request:
    """One sample of one prompt, and its reply. Only `RequestSet` changes it."""

    prompt: PromptId
    sample: int
    key: bytes
    """The hash under which its replies are stored."""
    reply: Reply | None = None
    old_reply: Reply | None = None
    """A reply that `--retry-invalid` has set aside. It is used if no new one arrives."""

    @property
    def is_unasked(self) -> bool:
        """True if the request has no reply, not even one that was set aside."""
        return self.reply is None and self.old_reply is None


@dataclass(frozen=True, order=True)
class StreamEnd:
    """Where a stream ends: requests from `index` on are neither sent nor scored."""

    index: int
    reason: str = ""
    """Why the prompt at `index` does not fit the context. It is empty if all prompts fit."""


class StreamRequests:
    """The requests for one case, with the point at which they outgrow the model's context."""

    def __init__(self, case: Case, learner: LLMLearner) -> None:
        self.case = case
        self.prompts = Prompts(case, learner.prompt, learner.queries, learner.answer_reader)
        self.routing_key = learner.routing_key(case.stream.dataset, case.stream.seed)
        self.dataset = case.stream.dataset
        self.requests = [
            Request(prompt, sample, request_key(learner.model_key, prompt, sample))
            for prompt in self.prompts
            for sample in range(learner.llm.samples)
        ]
        self.refused_at = StreamEnd(len(self.requests))
        """Where the server first refused a prompt as too long. `TruncationDetector` sets it."""
        self.truncated_at = StreamEnd(len(self.requests))
        """Where the server first truncated a prompt. `TruncationDetector` sets it."""

    @property
    def end(self) -> StreamEnd:
        """The first point at which a prompt was refused as too long or was truncated."""
        return min(self.refused_at, self.truncated_at)

    def end_before_question(self, index: int, reason: str) -> StreamEnd:
        """Return an end at the first request of the question that request `index` belongs to.

        A question is scored with all of its queries and samples, or not at all.
        """
        question = self.requests[index].prompt.question
        while index and self.requests[index - 1].prompt.question == question:
            index -= 1
        return StreamEnd(index, reason)

    def first_beyond_context(self) -> Request | None:
        """Return the first request that does not fit the context, or None if all do."""
        return self.requests[self.end.index] if self.end.reason else None

    def goes_with(self, earlier: Request, later: Request) -> bool:
        """Return whether a request can be sent together with the one before it."""
        return earlier.prompt == later.prompt

    def message(self, requests: Sequence[Request]) -> tuple[list[str], list[Target]]:
        """Return the blocks of text to send for requests that go together, and any targets."""
        return self.prompts.blocks(requests[0].prompt), []

    def batches(self, requests: Sequence[Request], limit: int) -> list[list[Request]]:
        """Split requests into those that would be sent together, with up to `limit` in each."""
        batches: list[list[Request]] = []
        for request in requests:
            if batches and len(batches[-1]) < limit and self.goes_with(batches[-1][-1], request):
                batches[-1].append(request)
            else:
                batches.append([request])
        return batches

    def reply_format(self, request: Request) -> ReplyFormat:
        """Return the options with which a request's reply is parsed."""
        return self.prompts.reply_format(request.prompt)

    def number(self, request: Request) -> float | None:
        """Return the prediction in a request's reply, or None if it has no valid reply."""
        return request.reply.number(self.reply_format(request)) if request.reply else None

    def step_of(self, request: Request) -> int:
        """Return the step of the stream that a request asks about."""
        return int(self.case.questions.step[request.prompt.question])

    def within_context(self) -> list[Request]:
        """Return the requests that come before the stream's end."""
        return self.requests[: self.end.index]

    def replies(self) -> list[Reply]:
        """Return the replies to the requests before the stream's end."""
        return [request.reply for request in self.within_context() if request.reply]

    def pending(self) -> list[Request]:
        """Return the requests before the stream's end that have no reply yet."""
        return [request for request in self.within_context() if request.reply is None]

    def with_replies(self, reply_for: Callable[[Request], Reply | None]) -> Self:
        """Return a copy of the stream in which each request has the reply that is given for it."""
        stream = copy.copy(self)
        stream.requests = [replace(request, reply=reply_for(request)) for request in self.requests]
        return stream


class ScoredRequests(StreamRequests):
    """The requests for one case to a model that is scored. Steps go together, as one passage.

    Each step's score is stored apart, so a longer or a shorter run finds it.
    """

    def __init__(self, case: Case, learner: LLMLearner) -> None:
        super().__init__(case, learner)
        self._continuations = {
            each.prompt: self.prompts.continuation(each.prompt.question, each.prompt.query)
            for each in self.requests
        }
        for request in self.requests:
            text = self._continuations[request.prompt].text
            request.key = hashlib.sha256(request.key + text.encode()).digest()

    def goes_with(self, earlier: Request, later: Request) -> bool:
        is_example = self._continuations[earlier.prompt].is_example
        return is_example and self.prompts.is_next_step(earlier.prompt, later.prompt)

    def message(self, requests: Sequence[Request]) -> tuple[list[str], list[Target]]:
        """Return one passage with these consecutive steps, and where their targets are in it."""
        blocks, targets = [self.prompts.before_query(requests[0].prompt)], []
        length = len(blocks[0])
        for request in requests:
            text, target, _ = self._continuations[request.prompt]
            blocks.append(text)
            targets.append(target.moved(length))
            length += len(text)
        # Line breaks at the very end of a text are tokenized otherwise than those within it.
        return [*blocks, text[: target.prompt_end]], targets

    def number(self, request: Request) -> float | None:
        """Return the log loss of a request's target, or None if it has no reply."""
        return request.reply.nats if request.reply else None
