"""One stream's requests to one model, in the order in which they are sent."""

import hashlib
from dataclasses import dataclass

from regret.llm.prompt import Prompt, Prompts
from regret.llm.reply import Reply
from regret.llm.spec import PromptStyle
from regret.llm.truncation import Relation, TokenCount, Watch
from regret.questions import Case
from regret.store import Store

TRUNCATED = "the server cut the prompt and answered all the same"


@dataclass(slots=True)
class Ask:
    prompt: Prompt
    sample: int
    request: bytes
    """The hash under which the reply is stored."""
    reply: Reply | None = None


class Series:
    def __init__(
        self, case: Case, style: PromptStyle, queries: int, samples: int, identity: str
    ) -> None:
        self.case, self.prompts = case, Prompts(case, style, queries)
        self.asks = [
            Ask(prompt, k, hashlib.sha256(f"{identity} {k} ".encode() + prompt.digest).digest())
            for prompt in self.prompts
            for k in range(samples)
        ]
        self.next, self.in_flight = 0, 0
        self.reopen()

    def reopen(self) -> None:
        self.end, self.why_ended = len(self.asks), ""
        """Asks from `end` on do not fit the context: they are neither sent nor scored."""
        self._watch, self._watched = Watch(uniform=self.case.stream.rows is None), 0

    def load(self, store: Store) -> None:
        for ask in self.asks:
            if ask.reply is None and (stored := store.reply(ask.request)):
                ask.reply = Reply(**stored)

    def close(self, index: int, why: str) -> None:
        question = self.asks[index].prompt.question
        while index and self.asks[index - 1].prompt.question == question:
            index -= 1
        if index < self.end:
            self.end, self.why_ended = index, why

    def watch(self, final: bool = False) -> None:
        """Look for truncation in the replies, in order: up to a gap, unless `final`."""
        while self._watched < self.end:
            ask = self.asks[self._watched]
            if ask.reply is None and not final:
                return
            if ask.reply and ask.reply.input_tokens and ask.sample == 0:
                seen = TokenCount(self._watched, ask.prompt.size, ask.reply.input_tokens)
                cut = self._watch.see(seen, self._relation(ask.prompt))
                if cut is not None:
                    self.close(cut, TRUNCATED)
            self._watched += 1
        if final and (cut := self._watch.conclude()) is not None:
            self.close(cut, TRUNCATED)

    def _relation(self, prompt: Prompt) -> Relation:
        questions, at = self.case.questions, prompt.question
        if questions.start[at]:
            return "slides"
        online = len(questions) > 1 and questions.row[at] == questions.stop[at] == at + 1
        return "extends" if online else "grows"

    def pending(self) -> list[Ask]:
        return [ask for ask in self.asks[: self.end] if ask.reply is None]

    def has_more(self) -> bool:
        """Move `next` to the first ask that is still to be sent, if there is one."""
        while self.next < self.end and self.asks[self.next].reply is not None:
            self.next += 1
        return self.next < self.end
