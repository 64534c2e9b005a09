"""A language model as a learner: one model, asked in one style. And the keys of its replies."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from regret.credentials import blanked
from regret.llm.local import saved_weights
from regret.llm.prompt import Prompt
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
    def model_key(self) -> str:
        """A hash of what every request says, and of the model as far as the user has named it.

        The address, the temperature and the output limit are not in it. Each reply records its
        own, and `Recall` decides from those whether it is of use.
        """
        llm = self.llm
        return _hash([llm.model, llm.completions, llm.afresh, self._weights, blanked(llm.params)])

    @cached_property
    def _weights(self) -> list[Any]:
        return saved_weights(self.llm)

    @cached_property
    def dialect_key(self) -> str:
        llm = self.llm
        return _hash([self.model_key, llm.address, llm.temperature, llm.max_tokens, self.explained])

    def format_1_key(self, *, url: str, max_tokens: int | None, params: dict[str, Any]) -> str:
        """What Regret 0.1 had in place of `model_key`."""
        llm = self.llm
        chosen = [llm.model, url, llm.completions, llm.temperature or 0, max_tokens]
        return _hash([*chosen, *self._weights, params])

    @property
    def identity(self) -> str:
        """Stored records have it, so it keeps the form that lets old and new runs be pooled."""
        llm = self.llm
        key = self.format_1_key(url=llm.url, max_tokens=llm.max_tokens, params=blanked(llm.params))
        parts = [key, self.style, str(llm.samples)]
        if self.anonymous:
            parts.append("anonymous")
        if llm.afresh:
            parts.append(repr(llm.afresh))
        return " ".join(parts)


def request_key(model_key: str, prompt: Prompt, sample: int) -> bytes:
    """The hash under which a request's replies are stored."""
    return hashlib.sha256(f"{model_key} {sample} ".encode() + prompt.digest).digest()


def _hash(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
