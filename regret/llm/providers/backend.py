"""What the client needs of anything that answers requests: a server, or a local model."""

from typing import NamedTuple, Protocol

from regret.llm.params import RequestParams
from regret.llm.parsing import ReplyFormat
from regret.llm.prompts.passages import Target
from regret.llm.reply import Reply


class Call(NamedTuple):
    """One attempt at a request, as a backend receives it."""

    blocks: list[str]
    """The prompt, in pieces of which all but the last are worth caching."""
    params: RequestParams
    routing_key: str
    """Equal for the requests of one stream. It has no effect on the reply."""
    weights: str
    """What answered the curve's earlier requests, if known. A router is told to use it again."""
    seed: int
    """A model in this process samples with it."""
    reply_format: ReplyFormat
    """A model in this process stops as soon as its reply can be read in this format."""
    targets: list[Target]
    """If there are any, the reply is to have their `scores`, and no answer."""


class Backend(Protocol):
    """What answers a learner's requests: a server over HTTP, or a model in this process."""

    async def complete(self, call: Call) -> Reply:
        """Return the model's response, or raise a `ProviderError`."""

    async def weights(self) -> str:
        """Return an identifier of the weights that are loaded now, or an empty string."""

    async def close(self) -> None:
        """Close any connections and stop any work in progress."""
