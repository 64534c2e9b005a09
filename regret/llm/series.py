"""One stream's requests to one model, in the order in which they are sent."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from regret.llm.learner import LLMLearner
from regret.llm.prompt import Prompt, Prompts
from regret.llm.reply import Reply
from regret.llm.truncation import Relation, TokenCount, Watch, truncated_among
from regret.questions import Case

TRUNCATED = "the server cut the prompt and answered all the same"

StoredReply = Callable[[bytes], Reply | None]
"""From a request's key to the reply that it already has, if any."""


@dataclass(slots=True)
class Request:
    prompt: Prompt
    sample: int
    key: bytes
    """The hash under which the reply is stored."""
    reply: Reply | None


class Series:
    def __init__(self, case: Case, learner: LLMLearner, stored: StoredReply) -> None:
        self.case, self.prompts = case, Prompts(case, learner.style, learner.queries)
        self.requests = []
        for prompt in self.prompts:
            for sample in range(learner.llm.samples):
                text = f"{learner.request_key} {sample} ".encode() + prompt.digest
                key = hashlib.sha256(text).digest()
                self.requests.append(Request(prompt, sample, key, stored(key)))
        self.next, self.in_flight = 0, 0
        self.reopen()
        self.watch()

    def reopen(self) -> None:
        self.end, self.why_ended = len(self.requests), ""
        """Requests from `end` on do not fit the context: they are neither sent nor scored."""
        self._watch, self._watched = Watch(uniform=self.case.stream.rows is None), 0

    def close(self, index: int, why: str) -> None:
        question = self.requests[index].prompt.question
        while index and self.requests[index - 1].prompt.question == question:
            index -= 1
        if index < self.end:
            self.end, self.why_ended = index, why

    def watch(self, final: bool = False) -> None:
        """Look for truncation in the replies, in order: up to a gap, unless `final`."""
        while self._watched < self.end:
            request = self.requests[self._watched]
            if request.reply is None and not final:
                return
            if request.reply and request.reply.input_tokens and request.sample == 0:
                count = TokenCount(self._watched, request.prompt.size, request.reply.input_tokens)
                cut = self._watch.see(count, self._relation(request.prompt))
                if cut is not None:
                    self.close(cut, TRUNCATED)
            self._watched += 1
        if final and (cut := self._watch.conclude()) is not None:
            self.close(cut, TRUNCATED)

    def concluded(self, stored: StoredReply) -> Self:
        """A copy as it would stand if nothing more were sent. Doubts of truncation are decided."""
        twin = copy.copy(self)
        twin._watch = copy.deepcopy(self._watch)
        # Another learner may have made the same request.
        twin.requests = [r if r.reply else replace(r, reply=stored(r.key)) for r in self.requests]
        twin.watch(final=True)
        return twin

    def _relation(self, prompt: Prompt) -> Relation:
        questions, at = self.case.questions, prompt.question
        if questions.start[at]:
            return "slides"
        online = len(questions) > 1 and questions.row[at] == questions.stop[at] == at + 1
        return "extends" if online else "grows"

    @property
    def first_step_left_out(self) -> int:
        return int(self.case.questions.step[self.requests[self.end].prompt.question])

    def fitting(self) -> list[Request]:
        return self.requests[: self.end]

    def replies(self) -> list[Reply]:
        return [request.reply for request in self.fitting() if request.reply]

    def pending(self) -> list[Request]:
        return [request for request in self.fitting() if request.reply is None]

    def has_more(self) -> bool:
        """Move `next` to the first request that is still to be sent, if there is one."""
        while self.next < self.end and self.requests[self.next].reply is not None:
            self.next += 1
        return self.next < self.end


def close_truncated(all_series: Sequence[Series]) -> None:
    """A series of one question has no other to be compared with, so compare it with its peers."""
    layouts: dict[str | None, list[TokenCount]] = {}
    for number, series in enumerate(all_series):
        stream, first = series.case.stream, series.requests[0]
        if len(series.case.questions) == 1 and first.reply and first.reply.input_tokens:
            # The catalog's numeric datasets are written alike.
            numeric = all(values.dtype == float for _, values in stream.shown)
            layout = None if numeric and stream.rows is None else stream.dataset
            count = TokenCount(number, first.prompt.size, first.reply.input_tokens)
            layouts.setdefault(layout, []).append(count)
    for counts in layouts.values():
        for number in truncated_among(counts):
            all_series[number].close(0, TRUNCATED)
