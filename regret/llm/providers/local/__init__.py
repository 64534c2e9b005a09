"""Run a Hugging Face causal model in this process, and answer waiting requests in batches."""

import asyncio
import importlib.util
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regret.config.llm import LLM
from regret.config.prompt import Prompt
from regret.llm.errors import FatalError, ProviderError
from regret.llm.providers.backend import Call
from regret.llm.providers.local.model import CausalModel, Decoding
from regret.llm.providers.local.one_pass import OnePass
from regret.llm.providers.local.scoring import score
from regret.llm.reply import Reply
from streams.errors import InputError, describe

MAX_BATCH_SIZE = 128
"""At most this many requests wait to be answered together."""
_IDLE_TURNS = 20
"""A batch starts when this many turns of the event loop have brought no new request."""
_one_model_at_a_time = threading.Lock()
"""Models take turns, since each uses every core and PyTorch's global random generator."""


def checkpoint_files(llm: LLM) -> list[Any]:
    """Return the name, size and modification time of each file of a model in a local folder.

    These tell a checkpoint from one that was saved over it. For other models the list is empty.
    """
    folder = Path(llm.model_name)
    if not llm.is_local or not folder.is_dir():
        return []
    files = sorted(file for file in folder.iterdir() if file.is_file())
    return [[file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in files]


@dataclass(frozen=True)
class _Waiting:
    """A request that waits for its batch, with the future that will hold its reply."""

    call: Call
    reply: asyncio.Future[Reply]


class LocalModel:
    """The backend for `local:` models. The model is loaded when the first request arrives."""

    def __init__(self, llm: LLM, prompt: Prompt) -> None:
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise InputError(
                f"{llm.model} needs the `local` extra. Install it with pip install "
                "'regret-sim[local]'"
            )
        self._model = CausalModel(llm, prompt.system)
        self._one_pass = OnePass(self._model)
        self._waiting: list[_Waiting] = []
        self._serving: asyncio.Task[None] | None = None

    async def close(self) -> None:
        """Stop any decoding that is in progress."""
        self._model.closed.set()
        if self._serving:
            self._serving.cancel()

    async def weights(self) -> str:
        """Return the model's commit on the Hub once it is loaded, or else an empty string.

        A model in a folder has none. Its files are part of the learner's key instead.
        """
        return self._model.commit

    async def complete(self, call: Call) -> Reply:
        """Add a prompt to the next batch, and return its reply once that has been decoded."""
        if call.targets:
            return await asyncio.to_thread(self._score, call)
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(call, reply))
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return await reply

    def _score(self, call: Call) -> Reply:
        with _one_model_at_a_time:
            try:
                return score(self._model, call)
            except Exception as error:
                raise _as_provider_error(error) from None

    async def _serve(self) -> None:
        """Collect the waiting requests into batches and answer them, until none is left."""
        while self._waiting:
            count = 0
            while count < len(self._waiting):
                count = len(self._waiting)
                for _ in range(_IDLE_TURNS):
                    await asyncio.sleep(0)
            batch, self._waiting = self._waiting, []
            try:
                await self._answer(batch)
            except Exception as error:
                failure = _as_provider_error(error)
                for waiting in batch:
                    _deliver(waiting, failure)

    async def _answer(self, batch: list[_Waiting]) -> None:
        """Decode a batch group by group, and deliver each group's replies at once for storing."""
        decodings, all_prepared = {}, await asyncio.to_thread(self._prepare, batch)
        for waiting, prepared in zip(batch, all_prepared, strict=True):
            if isinstance(prepared, ProviderError):
                _deliver(waiting, prepared)
            else:
                decodings[prepared] = waiting
        while decodings:
            for decoding in await asyncio.to_thread(self._decode_some, list(decodings)):
                _deliver(decodings.pop(decoding), self._model.reply_to(decoding))

    def _prepare(self, batch: list[_Waiting]) -> list[Decoding | ProviderError]:
        """Load the model if necessary, and return each request's tokens or else its error."""
        with _one_model_at_a_time:
            self._model.load(batch[0].call.params.dtype)
        prepared: list[Decoding | ProviderError] = []
        for each in batch:
            try:
                prepared.append(self._model.prepare(each.call))
            except ProviderError as error:
                prepared.append(error)
        return prepared

    def _decode_some(self, decodings: list[Decoding]) -> list[Decoding]:
        """Decode the first request and any that can go with it, and return those."""
        with _one_model_at_a_time:
            if group := self._one_pass.decode_some(decodings):
                return group
            self._model.generate(decodings[0])
            return decodings[:1]


def _deliver(waiting: _Waiting, outcome: Reply | ProviderError) -> None:
    """Give a waiting request its reply or its error, unless it is done or was cancelled."""
    if waiting.reply.done():
        return
    if isinstance(outcome, ProviderError):
        waiting.reply.set_exception(outcome)
    else:
        waiting.reply.set_result(outcome)


def _as_provider_error(error: Exception) -> ProviderError:
    """Return an error as it is if it is Regret's own, and otherwise as one that ends the run."""
    return error if isinstance(error, ProviderError) else FatalError(describe(error))
