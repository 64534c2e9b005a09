"""Find the stored replies that a learner can reuse: one model's, under one set of parameters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from regret.config.secrets import masked
from regret.llm.client import Client
from regret.llm.learner import LLMLearner, request_key
from regret.llm.model_identity import ModelIdentity
from regret.llm.reply import Reply
from regret.llm.stream_requests import Request

_REPLIES_TO_COMPARE = 3
"""A server must repeat this many replies to show that it has a model known from elsewhere."""
_NATS_TOLERANCE = 1e-3
_FORMAT_1_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "num_predict", "max_new_tokens")


class ReplyStore(Protocol):
    """Where replies are kept between runs, each under the key of its request."""

    def own(self, request: bytes) -> list[dict[str, Any]]:
        """Return the replies to a request that this folder holds, the latest first."""

    def reused(self, request: bytes) -> list[dict[str, Any]]:
        """Return the replies to a request that the folders given to `--reuse` hold."""

    def add(self, request: bytes | None, reply: dict[str, Any]) -> None:
        """Store a reply in this folder."""


@dataclass(frozen=True)
class _Entry:
    """A stored reply that has the right prompt and output limit for a request."""

    request: Request
    reply: Reply
    is_in_this_folder: bool
    needs_copying: bool
    """True if it is in another folder or under an old key, and must be stored again if used."""


ForeignReplies = list[tuple[Request, Reply]]
"""The stored replies that one model gave at one other address."""


class ResponseCache:
    """Looks up a learner's requests in the store, and decides which replies may be reused."""

    def __init__(self, client: Client, requests: Sequence[Request], store: ReplyStore) -> None:
        self._client, self._store, self._llm = client, store, client.llm
        self._format_1_keys = _format_1_keys(client.learner)
        found = [entry for request in requests for entry in self._look_up(request)]
        self._entries = [entry for entry in found if not self._is_unfinished(entry.reply)]
        self.unfinished = {e.request: e.reply for e in found if self._is_unfinished(e.reply)}
        """The replies that a server broke off, but that an earlier release stored as answers."""

    def _is_unfinished(self, reply: Reply) -> bool:
        # Those releases stored Ollama's `done: false` as no finish reason and no usage.
        is_not_done = not reply.finish_reason and reply.output_tokens is None
        return reply.is_unfinished or (is_not_done and self._llm.provider.wire == "ollama")

    def _look_up(self, request: Request) -> Iterator[_Entry]:
        """Yield a request's stored replies: this folder's before reused ones, the latest first."""
        for is_own, read in [(True, self._store.own), (False, self._store.reused)]:
            for stored in read(request.key):
                if self._has_right_limit(reply := Reply.from_stored(stored)):
                    yield _Entry(request, reply, is_own, needs_copying=not is_own)
            for old_key, max_tokens in self._format_1_keys.items():
                for stored in read(request_key(old_key, request.prompt, request.sample)):
                    reply = self._from_format_1(Reply.from_stored(stored), max_tokens)
                    if self._has_right_limit(reply):
                        yield _Entry(request, reply, is_own, needs_copying=True)

    def _from_format_1(self, reply: Reply, max_tokens: int | None) -> Reply:
        """Return a reply from Regret 0.1 with the address, temperature and limit filled in.

        Its key held the address and the user's limit. The rest is among the fields that were sent.
        """
        sent = reply.sent | reply.sent.get("options", {})
        sent_limit = next((sent[field] for field in _FORMAT_1_LIMIT_FIELDS if field in sent), 0)
        temperature = sent.get("temperature")
        if "temperature" in self._llm.params or "do_sample" in sent:
            temperature = self._client.params.temperature
        return replace(
            reply,
            address=self._llm.address,
            temperature=temperature,
            max_tokens=max_tokens or sent_limit,
            max_tokens_was_given=max_tokens is not None,
            sent=masked(reply.sent),
        )

    def _has_right_limit(self, reply: Reply) -> bool:
        """Return whether a reply had the user's output limit or, without one, a limit of ours."""
        if self._llm.max_tokens:
            return reply.max_tokens == self._llm.max_tokens
        if reply.max_tokens_was_given:
            return reply.max_tokens == self._client.params.max_tokens and not reply.is_cut_off
        return True

    def load(self) -> dict[Request, Reply]:
        """Return a stored reply for each unasked request that has one from this address.

        The replies all have the current temperature and come from one model: the one with the
        most replies, in this folder if it has any. Those from elsewhere are copied into it.
        """
        client = self._client
        entries = [entry for entry in self._entries if entry.reply.address == self._llm.address]
        temperatures = {entry.reply.temperature for entry in entries}
        if self._llm.temperature is None and len(ours := temperatures & {None, 0}) == 1:
            # The user has left the choice to us, and a curve must go on as it began.
            client.fallback.set_temperature(ours.pop())
        entries = [e for e in entries if e.reply.temperature == client.params.temperature]
        own = [entry for entry in entries if entry.is_in_this_folder]
        models = Counter((entry.reply.model, entry.reply.weights) for entry in own or entries)
        for (name, weights), _ in models.most_common():
            client.identity.merge(ModelIdentity(name, weights))
        replies: dict[Request, Reply] = {}
        for entry in entries:
            request, reply = entry.request, entry.reply
            is_needed = request.is_unasked and request not in replies
            if is_needed and client.identity.merge(ModelIdentity(reply.model, reply.weights)):
                replies[request] = reply
                if entry.needs_copying:
                    self._store.add(request.key, reply.as_stored())
        return replies

    def other_addresses(self) -> list[ForeignReplies]:
        """Return the replies from each other address that could save a request, largest first."""
        groups: dict[tuple[str, str, str], dict[bytes, tuple[Request, Reply]]] = defaultdict(dict)
        for entry in self._entries:
            reply = entry.reply
            if reply.address != self._llm.address and not reply.is_refusal:
                group = groups[reply.address, reply.model, reply.weights]
                group.setdefault(entry.request.key, (entry.request, reply))
        useful = [
            list(group.values())
            for (_, name, weights), group in groups.items()
            if self._client.identity.matches(ModelIdentity(name, weights))
            and any(request.is_unasked for request, _ in group.values())
        ]
        return sorted(useful, key=len, reverse=True)

    def is_same_model(self, foreign: ForeignReplies) -> bool:
        """Return whether enough requests have a reply from both addresses, and all pairs agree."""
        pairs = [(request.reply, reply) for request, reply in foreign if request.reply]
        return len(pairs) >= _REPLIES_TO_COMPARE and all(self._agree(*pair) for pair in pairs)

    def _agree(self, ours: Reply, theirs: Reply) -> bool:
        """Return whether two replies to one request show that they come from the same model."""

        def facts(reply: Reply) -> tuple[object, ...]:
            return reply.model, reply.temperature, reply.input_tokens

        if ours.nats is not None and theirs.nats is not None:
            return ours.model == theirs.model and abs(ours.nats - theirs.nats) < _NATS_TOLERANCE
        if facts(ours) != facts(theirs):
            return False
        if self._client.is_greedy:
            return ours.text == theirs.text
        # Samples differ anyway, so the server must show more than the name that it was sent.
        same_weights = ours.weights != "" and ours.weights == theirs.weights
        return same_weights or ours.model not in ("", self._llm.model_name)

    def adopt(self, foreign: ForeignReplies) -> dict[Request, Reply]:
        """Store another address's replies to unasked requests as this one's, and return them."""
        replies = {
            request: replace(reply, address=self._llm.address)
            for request, reply in foreign
            if request.is_unasked and reply.temperature == self._client.params.temperature
        }
        for request, reply in replies.items():
            self._store.add(request.key, reply.as_stored())
        return replies


def requests_to_compare(foreign: ForeignReplies) -> list[Request]:
    """Choose a few unasked requests to send, to see if this server repeats another's replies.

    They are spread evenly, since any two models may answer the shortest prompts alike.
    """
    unasked = [request for request, _ in foreign if request.is_unasked]
    if not unasked:
        return []
    gaps = _REPLIES_TO_COMPARE + 1
    positions = {len(unasked) * n // gaps for n in range(1, gaps)}
    return [unasked[position] for position in sorted(positions)]


def _format_1_keys(learner: LLMLearner) -> dict[str, int | None]:
    """Return each model key that Regret 0.1 may have used, with the `max_tokens` that it holds."""
    llm = learner.llm
    if llm.afresh:
        return {}
    urls = [llm.url]
    if not llm.base_url and llm.provider.format_1_url:
        urls.append(llm.provider.format_1_url)
    return {
        learner.format_1_key(url=url, max_tokens=max_tokens, params=llm.params): max_tokens
        for url in urls
        for max_tokens in (llm.max_tokens, None)
    }
