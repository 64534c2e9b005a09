"""A language model as a learner, and the keys under which its replies are stored."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from regret.config.llm import LLM
from regret.config.prompt import Prompt
from regret.config.secrets import blanked
from regret.llm.prompts.answer import AnswerReader
from regret.llm.prompts.rendering import PromptId
from regret.llm.providers.local import checkpoint_files


@dataclass(frozen=True)
class LLMLearner:
    """One language model together with one prompt."""

    llm: LLM
    prompt: Prompt
    queries: int
    """The number of each question's queries that the model is asked."""
    anonymous: bool
    """True if a table's column names are hidden from the model."""
    is_scored: bool = False
    """True if it gives each target's probability, and is not asked for a number."""

    @property
    def name(self) -> str:
        """The learner's name in the results."""
        return name_with(self.llm.name or self.llm.model, self.prompt)

    @cached_property
    def answer_reader(self) -> AnswerReader | None:
        """The prompt's own way to read a reply, if it has one. This may import the user's code."""
        return AnswerReader(self.prompt) if self.prompt.answer else None

    def routing_key(self, dataset: str, seed: int) -> str:
        """Return the value by which a provider keeps one stream's requests with one cache."""
        return _hash([self.model_key, self.prompt.name, dataset, seed])[:32]

    @cached_property
    def model_key(self) -> str:
        """A hash of the model and of the settings that all its requests share, for request keys.

        The address, the temperature and the output limit are left out. Each reply records its
        own, and `ResponseCache` decides from those whether it can be reused.
        """
        llm = self.llm
        settings = [llm.model, llm.completions, llm.afresh, self._files, blanked(llm.params)]
        return _hash([*settings, llm.dtype] if llm.dtype else settings)

    @cached_property
    def _files(self) -> list[Any]:
        return checkpoint_files(self.llm)

    @cached_property
    def params_key(self) -> str:
        """The hash under which the model's `RequestParams` and `TruncationState` are stored."""
        llm, explains = self.llm, self.prompt.explain
        return _hash([self.model_key, llm.address, llm.temperature, llm.max_tokens, explains])

    def format_1_key(self, *, url: str, max_tokens: int | None, params: dict[str, Any]) -> str:
        """Return the hash that Regret 0.1 used in place of `model_key`, for these settings."""
        llm = self.llm
        settings = [llm.model, url, llm.completions, llm.temperature or 0, max_tokens]
        return _hash([*settings, *self._files, params])

    @property
    def settings_key(self) -> str:
        """A hash of the model, its address and its request settings, whatever the prompt."""
        llm = self.llm
        return self.format_1_key(url=llm.url, max_tokens=llm.max_tokens, params=blanked(llm.params))

    @property
    def identity(self) -> str:
        """A string that is equal for two learners only if a report may pool their predictions.

        It is stored with each run, so its form must not change, or old runs could not be pooled.
        """
        parts = [self.settings_key, self.prompt.identity, str(self.llm.samples)]
        if self.anonymous:
            parts.append("anonymous")
        if self.is_scored:
            parts.append("scored")
        if self.llm.afresh:
            parts.append(repr(self.llm.afresh))
        return " ".join(parts)


def name_with(model: str, prompt: Prompt) -> str:
    """Return the learner's name for a model and a prompt, which leaves out the default prompt."""
    return model if prompt.name == "plain" else f"{model}+{prompt.name}"


def request_key(model_key: str, prompt: PromptId, sample: int) -> bytes:
    """Return the hash under which the replies to one sample of one prompt are stored."""
    return hashlib.sha256(f"{model_key} {sample} ".encode() + prompt.digest).digest()


def _hash(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
