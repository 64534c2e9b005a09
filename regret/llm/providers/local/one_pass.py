"""Decode many prompts with a common prefix together, reading that prefix only once.

The common text is the trunk, and each prompt is a branch that forks from some point of it. An
attention mask lets a branch's tokens see each other and the trunk up to the fork, and nothing
else. So a whole group of prompts takes only as many forward passes as its longest reply has tokens.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from regret.config.llm import LLM
from regret.llm.providers.local.model import (
    CHUNK_TOKENS,
    TEMPLATE_ARGUMENTS,
    CausalModel,
    Decoding,
    common_prefix_length,
)

_MAX_GROUP_TOKENS = 4096
"""A group's branches and replies have at most this many tokens, to bound the cache and the mask."""
_MAX_BRANCH_TOKENS = 512
_ROUNDING_TOLERANCE = 0.15
"""In half precision, rounding may move this share of a token's probability to other tokens."""

Logits = dict[Decoding, list[Any]]
"""For some requests, the logits from which each token of the reply was chosen."""


def takes_params(llm: LLM) -> bool:
    """Return whether a model's parameters allow one pass, which takes none for `generate`."""
    return llm.params.keys() <= {TEMPLATE_ARGUMENTS}


class OnePass:
    """The decoder for groups of prompts. It is used only if it agrees with `generate`."""

    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._is_trusted: bool | None = None
        """True if its first replies matched those of `generate`. None until that is checked."""

    def decode_some(self, decodings: Sequence[Decoding]) -> list[Decoding]:
        """Decode the first request and those that share its prefix, and return them.

        The result is empty if the first request should be decoded alone, by `generate`.
        """
        if self._is_trusted is False or not self._supports_model():
            return []
        trunk, group = _group(decodings)
        if len(group) < 2:
            return []
        if self._is_trusted:
            self._decode(trunk, group, watched={})
            return group
        by_length = sorted(group, key=lambda each: len(each.prompt))
        watched: Logits = {by_length[0]: [], by_length[-1]: []}
        try:
            self._decode(trunk, group, watched=watched)
            if self._model.network.dtype.itemsize >= 4:
                self._is_trusted = self._agrees_with_generate(*watched)
            else:  # Rounding can change a reply, so only the probabilities can be compared.
                self._is_trusted = all(map(self._is_near_plain_pass, watched, watched.values()))
        except Exception:  # An architecture may fail in any way on a custom mask.
            self._is_trusted = False
        if not self._is_trusted:
            self._model.cache = None
        return group if self._is_trusted else []

    def _supports_model(self) -> bool:
        """Return whether the model's cache and settings allow decoding in groups.

        The kind of cache is known only after one request has gone through `generate`.
        """
        model, network = self._model, self._model.network
        arguments = inspect.signature(network.forward).parameters
        return (
            model.can_read_in_parts
            and takes_params(model.llm)
            and {"position_ids", "logits_to_keep"} <= arguments.keys()
        )

    def _agrees_with_generate(self, shortest: Decoding, longest: Decoding) -> bool:
        """Return whether `generate` gives the same replies to the shortest and longest prompt.

        The shortest has the most tokens masked from it, so it is read again with no cache.
        """
        model = self._model
        again = [replace(each, generated=[]) for each in (shortest, longest)]
        model.generate(again[1])
        kept, model.cache = (model.cache, model.cached_ids), None
        model.generate(again[0])
        model.cache, model.cached_ids = kept
        return [each.generated for each in again] == [shortest.generated, longest.generated]

    def _is_near_plain_pass(self, decoding: Decoding, logits: list[Any]) -> bool:
        """Return whether a pass with no mask and no cache gives a reply's tokens the same odds."""
        import torch

        network = self._model.network
        ids = torch.tensor([decoding.prompt + decoding.generated[:-1]], device=network.device)
        with torch.no_grad():
            plain = network(ids, use_cache=False, logits_to_keep=len(logits)).logits[0]
        moved = (plain.float().softmax(-1) - torch.stack(logits).softmax(-1)).abs().sum(-1) / 2
        return bool(moved.max() <= _ROUNDING_TOLERANCE)

    def _decode(self, trunk: list[int], group: list[Decoding], *, watched: Logits) -> None:
        """Read the trunk into the cache, generate all the replies, and crop back to the trunk."""
        import torch

        model = self._model
        forks = [_fork(trunk, decoding) for decoding in group]
        trunk = trunk[: max(forks)]
        read = model.crop_cache_to(trunk)
        _count_cached_tokens(group, forks, read)
        with model.inference():
            for first in range(read, len(trunk), CHUNK_TOKENS):
                ids = torch.tensor([trunk[first : first + CHUNK_TOKENS]])
                model.network(ids.to(model.network.device), **self._cache, logits_to_keep=1)
                if model.closed.is_set():
                    return
            model.cached_ids = trunk
            self._generate_branches(group, _Branches(len(trunk), forks), watched)
        model.crop_cache_to(trunk)

    @property
    def _cache(self) -> dict[str, Any]:
        return {"cache": self._model.cache, "use_cache": True}

    def _generate_branches(
        self, group: list[Decoding], branches: "_Branches", watched: Logits
    ) -> None:
        """Generate one token for each unfinished branch per forward pass, until all are done."""
        import torch

        network = self._model.network
        ends = network.generation_config.eos_token_id
        ends = set(ends) if isinstance(ends, list) else {ends}
        generators = [torch.Generator(network.device).manual_seed(each.seed) for each in group]
        unread = {n: each.prompt[branches.forks[n] :] for n, each in enumerate(group)}
        while unread:
            inputs = branches.add(unread, dtype=network.dtype, device=network.device)
            logits = network(**inputs, **self._cache).logits[0].float().to(network.device)
            for number, scores in zip(list(unread), logits, strict=True):
                decoding = group[number]
                if decoding in watched:
                    watched[decoding].append(scores.clone())
                decoding.generated.append(token := _choose(scores, decoding, generators[number]))
                unread[number] = [token]
                is_full = len(decoding.generated) >= decoding.max_tokens
                if is_full or token in ends or self._model.should_stop(decoding):
                    del unread[number]


class _Branches:
    """Records which branch each cached token after the trunk belongs to, and builds the masks."""

    def __init__(self, trunk: int, forks: list[int]) -> None:
        self.forks, self._trunk = forks, trunk
        self._lengths = list(forks)
        self._owners: list[int] = []

    def add(self, tokens: dict[int, list[int]], *, dtype: Any, device: Any) -> dict[str, Any]:
        """Append new tokens to their branches, and return the model's inputs for reading them."""
        import torch

        positions: list[int] = []
        owners, last_of_each = [], []
        for number, new_tokens in tokens.items():
            start = self._lengths[number]
            self._lengths[number] += len(new_tokens)
            owners += [number] * len(new_tokens)
            positions += range(start, self._lengths[number])
            last_of_each.append(len(owners) - 1)
        earlier = len(self._owners)
        self._owners += owners
        new, every = torch.tensor(owners), torch.tensor(self._owners)
        sees_trunk = torch.arange(self._trunk) < torch.tensor(self.forks)[new, None]
        sees_own_branch = (new[:, None] == every).tril(earlier)
        hidden = ~torch.cat([sees_trunk, sees_own_branch], dim=1)
        mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)
        ids = [token for new_tokens in tokens.values() for token in new_tokens]
        return {
            "input_ids": torch.tensor([ids], device=device),
            "position_ids": torch.tensor([positions], device=device),
            "attention_mask": mask[None, None].to(device),
            # A list can index the last layer's output on whichever device that is.
            "logits_to_keep": last_of_each,
        }


def _fork(trunk: list[int], decoding: Decoding) -> int:
    """Return the position at which a prompt leaves the trunk.

    Its last token always belongs to the branch, since that token's logits start the reply.
    """
    return common_prefix_length(trunk, decoding.prompt[:-1])


def _group(decodings: Sequence[Decoding]) -> tuple[list[int], list[Decoding]]:
    """Return a trunk, and the first requests whose prompts are all short branches of it."""
    trunk, count, tokens = decodings[0].prompt, 0, 0
    for decoding in decodings:
        shorter, longer = sorted([trunk, decoding.prompt], key=len)
        branch = len(shorter) - common_prefix_length(shorter, longer)
        tokens += branch + decoding.max_tokens
        is_another_stream = branch > min(_MAX_BRANCH_TOKENS, 0.75 * len(shorter))
        if is_another_stream or tokens > _MAX_GROUP_TOKENS:
            break
        trunk, count = longer, count + 1
    group = list(decodings[:count])
    # Each branch was measured against the trunk as it was then, which may have diverged since.
    while sum(len(each.prompt) - _fork(trunk, each) for each in group) > _MAX_GROUP_TOKENS:
        group = group[: len(group) // 2]
        trunk = max((each.prompt for each in group), key=len, default=[])
    return trunk, group


def _count_cached_tokens(group: list[Decoding], forks: list[int], read: int) -> None:
    """Set each request's cached tokens as if the prompts were read one by one, shortest first."""
    for fork, decoding in sorted(zip(forks, group, strict=True), key=lambda pair: pair[0]):
        decoding.cached_tokens, read = min(fork, read), max(fork, read)


def _choose(scores: Any, decoding: Decoding, generator: Any) -> int:
    """Choose the next token exactly as `generate` would, with the same random numbers."""
    import torch

    if not decoding.options["do_sample"]:
        return int(scores.argmax())
    probabilities = torch.softmax(scores[None] / decoding.options["temperature"], dim=-1)
    return int(torch.multinomial(probabilities, 1, generator=generator))
