"""Recognise which model answers at an address, so that one curve never mixes two models."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from regret.llm.errors import FatalError
from streams.errors import setting

# These describe the weights themselves. llama.cpp's other figures are settings of the server.
_LLAMA_CPP_FIELDS = ("n_params", "size", "n_vocab", "n_embd")


@dataclass
class ModelIdentity:
    """What a server has shown of its model. Each part is empty until known, and then fixed."""

    name: str = ""
    """The model's name, as its replies give it."""
    weights: str = ""
    """A hash of its entry in the server's list, a local model's commit, or a router's host."""

    def matches(self, other: "ModelIdentity") -> bool:
        """Return whether two identities agree in every part that is known for both."""
        pairs = [(self.name, other.name), (self.weights, other.weights)]
        return all(ours == theirs for ours, theirs in pairs if ours and theirs)

    def merge(self, other: "ModelIdentity") -> bool:
        """Fill in the unknown parts from `other`. Return False, unchanged, if the two conflict."""
        if not self.matches(other):
            return False
        self.name, self.weights = self.name or other.name, self.weights or other.weights
        return True

    def merge_or_raise(self, other: "ModelIdentity") -> None:
        """Fill in the unknown parts from `other`. Raise `FatalError` if it is another model."""
        if self.merge(other):
            return
        change = "its server now lists other weights"
        if not self.matches(ModelIdentity(name=other.name)):
            change = f"it was {self.name[:100]!r}, and is now {other.name[:100]!r}"
        raise FatalError(
            f"the model that answers has changed: {change}. Serve the earlier one again, or start "
            f"a new curve with {setting('afresh', placeholder='TAG')}. The old replies are kept"
        )


def weights_in_listing(listing: Any, model: str) -> str:
    """Return a hash that identifies a model's weights, from a server's list of its models.

    The list is an OpenAI-style `/models` or Ollama's `/api/tags`. The result is empty if the
    list says no more than the model's name.
    """
    entries = listing.get("data") or listing["models"]
    named = [e for e in entries if (e.get("id") or e.get("name")) in (model, f"{model}:latest")]
    # llama.cpp and TGI serve their one model under any name.
    if not named and (len(entries) != 1 or "digest" in entries[0]):
        return ""
    entry = (named or entries)[0]
    if "meta" in entry and not entry["meta"]:  # llama.cpp is still loading.
        return ""
    facts = [entry.get("id"), str(entry.get("root") or "").rstrip("/"), entry.get("digest")]
    if meta := entry.get("meta"):
        file = PurePath(str(entry.get("id"))).name
        facts = [file, *(meta.get(field) for field in _LLAMA_CPP_FIELDS)]
    if informative := [fact for fact in facts if fact and fact != model]:
        return hashlib.sha256(json.dumps(informative).encode()).hexdigest()[:16]
    return ""
