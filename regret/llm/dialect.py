"""Which request fields a model accepts, as far as is known or has been found out."""

import json
import re
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from regret.llm.spec import LLM

# 25,000 is OpenAI's suggested allowance for a reasoning model.
_THINKING_CAPS = (4096, 25_000)
_EXPLANATION_CAP = 1000
_CAP_FIELDS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}


@dataclass(frozen=True)
class Dialect:
    cap_field: str
    cap: int
    temperature: float | None
    marks_cache: bool
    dropped: tuple[str, ...] = ()
    """Fields that this server has refused."""

    @classmethod
    def first_guess(cls, llm: LLM, explained: bool) -> Self:
        provider, temperature = llm.provider, llm.temperature
        if temperature is None and not re.match(provider.fixed_temperature, llm.model_name):
            temperature = 0
        legacy = llm.completions and provider.wire == "openai"
        cap = min(provider.first_cap, 32) if llm.completions else provider.first_cap
        return cls(
            "max_tokens" if legacy else provider.cap_field,
            llm.max_tokens or max(cap, _EXPLANATION_CAP * explained),
            temperature,
            marks_cache=not legacy and re.match(provider.marks_cache, llm.model_name) is not None,
        )

    @classmethod
    def loads(cls, data: bytes) -> Self:
        fields = json.loads(data)
        return cls(**fields | {"dropped": tuple(fields["dropped"])})

    def dumps(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def fields(self, llm: LLM) -> dict[str, Any]:
        """All that goes with the model's name and the prompt. No `stop`: many models refuse it."""
        fields = {k: v for k, v in llm.provider.no_truncation.items() if k not in self.dropped}
        if self.temperature is not None:
            fields["temperature"] = self.temperature
        return fields | {self.cap_field: self.cap} | llm.params

    def with_room_to_think(self, llm: LLM) -> Self | None:
        larger = [cap for cap in _THINKING_CAPS if cap > self.cap]
        return replace(self, cap=larger[0]) if larger and not llm.max_tokens else None

    def after_rejection(self, llm: LLM, complaint: str) -> Self | None:
        """A dialect without what the server objects to, unless the user asked for that."""
        if "output limit was reached" in complaint:
            return self.with_room_to_think(llm)
        if self.marks_cache and re.search("prompt_cache_|cache_control", complaint):
            return replace(self, marks_cache=False)
        if "temperature" in complaint and self.temperature == 0 and not llm.temperature:
            return replace(self, temperature=None)
        for name in llm.provider.no_truncation:
            if name in complaint and name not in self.dropped:
                return replace(self, dropped=(*self.dropped, name))
        refused = re.search("(?i)unsupported|not supported|unknown|unrecognized|extra", complaint)
        renamed = _CAP_FIELDS.get(self.cap_field)
        if refused and renamed and self.cap_field in complaint and renamed not in self.dropped:
            return replace(self, cap_field=renamed, dropped=(*self.dropped, self.cap_field))
        return None
