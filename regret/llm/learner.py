"""A language model as a learner: one model, asked in one style."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from regret.llm.local import saved_weights
from regret.llm.spec import LLM, PromptStyle


@dataclass(frozen=True)
class LLMLearner:
    llm: LLM
    style: PromptStyle
    queries: int
    """How many of each question's queries it is asked."""
    anonymous: bool
    """Whether a table's column names are kept from it."""
    kind = "llm"

    @property
    def name(self) -> str:
        name = self.llm.name or self.llm.model
        return name if self.style == "plain" else f"{name}+{self.style}"

    @property
    def explained(self) -> bool:
        return self.style == "explain"

    @cached_property
    def request_key(self) -> str:
        """A hash of all that the user chose and that can change a reply, but for the prompt.

        What a model makes us leave out or rename is not part of it, so finding that out costs no
        answer again.
        """
        llm = self.llm
        chosen = [llm.model, llm.url, llm.completions, llm.temperature or 0, llm.max_tokens]
        text = json.dumps([*chosen, *saved_weights(llm), llm.params], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def dialect_key(self) -> str:
        return f"{self.request_key} {self.explained}"

    @property
    def identity(self) -> str:
        identity = f"{self.request_key} {self.style} {self.llm.samples}"
        return f"{identity} anonymous" if self.anonymous else identity
