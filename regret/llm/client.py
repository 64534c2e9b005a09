"""Make one attempt at a request, within the rate limits and the budget, and store its response."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from regret.config.study import MAX_STEPS
from regret.config.traits import traits_of
from regret.llm.cost.budget import Budget, Charge
from regret.llm.cost.request_cost import CostEstimator
from regret.llm.errors import (
    ContextLengthError,
    FatalError,
    ProviderError,
    RefusalError,
    RejectedError,
    RetryableError,
)
from regret.llm.learner import LLMLearner
from regret.llm.limits import AdaptiveSemaphore, RateLimiter
from regret.llm.model_identity import ModelIdentity
from regret.llm.params import ParamFallback, RequestParams
from regret.llm.parsing import ReplyFormat
from regret.llm.prompts.passages import Target
from regret.llm.providers.backend import Backend, Call
from regret.llm.providers.local import MAX_BATCH_SIZE, LocalModel
from regret.llm.reply import Reply
from regret.llm.stream_requests import Request
from regret.llm.truncation_padding import TruncationState
from streams.errors import InputError, setting


@dataclass
class Endpoints:
    """The state that a run's learners share when they use the same server or the same model."""

    semaphores: dict[tuple[object, ...], AdaptiveSemaphore] = field(default_factory=dict)
    rate_limiters: dict[tuple[object, ...], RateLimiter] = field(default_factory=dict)
    identities: dict[tuple[object, ...], ModelIdentity] = field(default_factory=dict)
    truncation_states: dict[str, TruncationState] = field(default_factory=dict)
    claims: dict[tuple[object, ...], dict[bytes, Request]] = field(default_factory=dict)


@dataclass(frozen=True)
class OutgoingRequest:
    """A prompt that is ready to be sent, for one or more samples."""

    keys: Sequence[bytes]
    """The key of each sample that is wanted. The ledger records the charge under the first."""
    blocks: list[str]
    reply_format: ReplyFormat = field(default_factory=ReplyFormat)
    routing_key: str = ""
    is_diagnostic: bool = False
    """True if it only tests the server. Its reply is paid for and stored, but answers no step."""
    rejection_is_refusal: bool = False
    """True if a `RejectedError` is to be stored as the model's refusal of this prompt."""
    targets: list[Target] = field(default_factory=list)
    """To have a passage scored, where each of the `keys` has its target in it."""


@dataclass
class Attempt:
    """One try at a request, which gave either `samples` or an `error`.

    It has neither if nothing was sent, because its worst-case cost rose while it waited.
    """

    size: int
    """The prompt's size in bytes, with any system message."""
    base_params: RequestParams
    """The learner's parameters when the attempt began."""
    sent_params: RequestParams
    """The same, with this attempt's own output limit and number of samples."""
    weights: str
    """What was known to answer the learner's requests when the attempt began."""
    error: ProviderError | None = None
    samples: list[Reply] = field(default_factory=list)
    accepted: dict[int, Reply] = field(default_factory=dict)
    """The samples that answer their requests, by position. The caller sets this."""


class Client:
    """One learner's connection to its model, with its limits, parameters and costs."""

    def __init__(
        self,
        learner: LLMLearner,
        *,
        params: RequestParams,
        save_params: Callable[[RequestParams], None],
        budget: Budget,
        endpoints: Endpoints,
    ) -> None:
        llm = learner.llm
        self.learner, self.llm, self.costs = learner, llm, CostEstimator(llm)
        self.fallback = ParamFallback(llm, params, save_params)
        self.traits = llm.traits
        self._reported_name, self._address = llm.model_name, llm.address
        self.concurrency = llm.concurrency
        if llm.is_local:  # Passages are not batched, and in order they share the model's cache.
            self.concurrency = 1 if learner.is_scored else MAX_BATCH_SIZE
        self.stop_reason = ""
        """Why no more requests are sent, or an empty string. Only `stop` sets it."""
        self.model_has_changed = False
        """True if the run began with other weights on the server than the stored replies have."""
        self.has_new_replies = False
        """True once a step has been answered in this run."""
        self.has_replies = False
        """True once a step has been answered, in this run or an earlier one."""
        self.identity = endpoints.identities.setdefault(
            (llm.model, llm.address, llm.afresh), ModelIdentity()
        )
        self.claims = endpoints.claims.setdefault(
            (llm.address, llm.temperature, llm.max_tokens), {}
        )
        """The requests that any learner has taken in this run, so that none is paid for twice."""
        self._semaphore = endpoints.semaphores.setdefault(
            (llm.url or learner.name, self.concurrency), AdaptiveSemaphore(self.concurrency)
        )
        self._rate_limiter = endpoints.rate_limiters.setdefault(
            (llm.url, llm.model, llm.rpm, llm.tpm), RateLimiter(llm.rpm, llm.tpm)
        )
        self._budget = budget
        self._backend: Backend | None = None

    @property
    def params(self) -> RequestParams:
        """The request parameters that the model is currently believed to accept."""
        return self.fallback.params

    @property
    def is_greedy(self) -> bool:
        """True if the model decodes at temperature 0, so that a prompt always gets one reply."""
        temperature = self.llm.params.get("temperature", self.params.temperature)
        return temperature == 0 and self.traits.obeys_temperature

    @property
    def max_choices(self) -> int:
        """The maximum number of samples that one request can ask for."""
        return self.params.max_choices if self.traits.has_n else 1

    @property
    def max_together(self) -> int:
        """The maximum number of replies to one request: its samples, or its scored targets."""
        return MAX_STEPS if self.learner.is_scored else self.max_choices

    def connect(self, *, has_work: bool, longest_prompt: int) -> None:
        """Create the backend, without sending anything. Raise if a key or a library is missing.

        With no work to do, a server is needed only to check its weights, and that is optional.
        """
        if self.llm.is_local:
            if has_work:
                self._backend = LocalModel(self.llm, self.learner.prompt)
        elif has_work:
            self._backend = self._http_transport(longest_prompt)
        elif self.identity.weights:
            with suppress(InputError):
                self._backend = self._http_transport(longest_prompt)

    def _http_transport(self, longest_prompt: int) -> Backend:
        from regret.llm.providers.transport import Transport  # aiohttp is slow to import.

        return Transport(
            self.llm,
            system=self.learner.prompt.system,
            is_scored=self.learner.is_scored,
            longest_prompt=longest_prompt,
            max_prices=self.costs.max_router_prices(),
        )

    async def close(self) -> None:
        """Close the backend, if one was created."""
        if self._backend:
            await self._backend.close()

    def stop(self, reason: str, *, overrule: bool = False) -> None:
        """Prevent any further request. The first reason given is kept, unless `overrule` is set."""
        if overrule or not self.stop_reason:
            self.stop_reason = reason

    def observe(self, size: int, reply: Reply) -> None:
        """Update the token estimates from a step's reply to a prompt of `size` bytes."""
        self.has_replies = True
        self.costs.observe(size, reply)
        if not self.traits.vendor and reply.model != self._reported_name:
            # The name that was sent may be a deployment's or a gateway's own.
            self._reported_name, llm = reply.model, self.llm
            if (traits := traits_of(llm.provider, reply.model, llm.params)).vendor:
                self.traits = traits
                self.fallback.start_marking_cache(traits.cache)

    async def check_weights(self) -> None:
        """Raise `FatalError` if the server lists other weights than the stored replies have."""
        if self._backend:
            listed = ModelIdentity(weights=await self._backend.weights())
            self.model_has_changed = not self.identity.matches(listed)
            self.identity.merge_or_raise(listed)

    @asynccontextmanager
    async def attempt(self, request: OutgoingRequest) -> AsyncIterator[Attempt]:
        """Send a request once, and yield the `Attempt` so that the caller can accept its samples.

        When the block ends, even by an exception, the response is stored and charged for in one
        transaction. An exception from the block also tells the semaphore that the attempt failed.
        """
        size = len("".join([self.learner.prompt.system, *request.blocks]).encode())
        costs = self.costs
        async with self._semaphore.slot():
            params, wanted = self.params, self.fallback.max_tokens_for(size)
            choices = min(len(request.keys), self.max_choices, self.llm.samples)
            worst_case = costs.worst_case(size, wanted, choices)
            minimum = costs.worst_case(size, costs.min_output_limit(wanted), choices)
            async with self._budget.reserve(worst_case, minimum=minimum) as charge:
                await self._wait_for_rate_limit(costs.expected_tokens(size, choices))
                max_tokens = costs.affordable_output_limit(charge.reserved, size, wanted, choices)
                attempt = Attempt(size, params, params, self.identity.weights)
                response = None
                if max_tokens is not None:
                    attempt.sent_params = replace(params, max_tokens=max_tokens, choices=choices)
                    response = await self._call_backend(request, attempt, charge)
                try:
                    if response:
                        response = await self._with_checked_weights(response, attempt)
                        self._raise_if_limit_was_too_low(response, params, wanted)
                        attempt.samples = response.split()
                    yield attempt
                finally:
                    if response:
                        charge.settle(response, {at: request.keys[at] for at in attempt.accepted})
        for reply in attempt.accepted.values():
            self.has_new_replies = True
            self.observe(size, reply)

    async def _wait_for_rate_limit(self, tokens: int) -> None:
        """Wait until a request of so many tokens may start. Raise if the learner has stopped."""
        if not self.stop_reason:
            await self._rate_limiter.wait(tokens)
        if self.costs.has_unbounded_output and self._budget.is_users_limit:
            self.stop(
                "its reasoning is not held to the output limit, so a request has no known worst "
                f"case, and {setting('budget')} cannot be kept"
            )
        if self.stop_reason:
            raise FatalError(self.stop_reason)

    async def _call_backend(
        self, request: OutgoingRequest, attempt: Attempt, charge: Charge
    ) -> Reply | None:
        """Write the charge to the ledger, send the request, and return the priced response.

        A refusal counts as a response. Any other error is put in `attempt`, and None is returned.
        """
        assert self._backend is not None
        base, sent, seed = attempt.base_params, attempt.sent_params, request.keys[0][:7]
        charge.begin(learner=self.learner.name, request=request.keys[0])
        call = Call(
            blocks=request.blocks,
            params=sent,
            routing_key=request.routing_key,
            weights=attempt.weights,
            seed=int.from_bytes(seed),
            reply_format=request.reply_format,
            targets=request.targets,
        )
        try:
            response = await self._backend.complete(call)
        except ProviderError as error:
            is_rejection = isinstance(error, RejectedError)
            is_refusal = isinstance(error, RefusalError) or (
                is_rejection and request.rejection_is_refusal
            )
            # Any of a passage's steps may have caused a refusal, so none can be called invalid.
            if is_refusal and not request.targets:
                cost = 0.0 if self.costs.price.known and not error.maybe_billed else None
                return self._with_params(Reply(str(error), "refusal", cost=cost), base)
            error.usage = error.usage and self._with_params(error.usage, sent)
            self.costs.charge_for_error(error, charge, size=attempt.size)
            attempt.error = error
            return None
        self.fallback.adapt_to_response(response, base=base, sent=sent)
        return self.costs.with_cost(self._with_params(response, sent), charge, size=attempt.size)

    def _with_params(self, reply: Reply, params: RequestParams) -> Reply:
        """Return the reply with the time, and the request's settings that the cache matches on."""
        return replace(
            reply,
            received=time.time(),
            address=self._address,
            temperature=params.temperature,
            max_tokens=params.max_tokens,
            max_tokens_was_given=self.llm.max_tokens is not None,
        )

    async def _with_checked_weights(self, reply: Reply, attempt: Attempt) -> Reply:
        """Return the reply with the server's current weights. Raise if the model has changed."""
        assert self._backend is not None
        if reply.weights and not self.identity.matches(ModelIdentity(weights=reply.weights)):
            problem = (
                f"{reply.weights} answered, but the earlier replies came from "
                f"{self.identity.weights}"
            )
            # Two first requests may go to two hosts. From then on the router is told which.
            raise FatalError(problem) if attempt.weights else RetryableError(problem)
        weights = reply.weights or await self._backend.weights()
        self.identity.merge_or_raise(ModelIdentity(reply.model, weights))
        return reply if weights == reply.weights else replace(reply, weights=weights)

    def _raise_if_limit_was_too_low(self, reply: Reply, base: RequestParams, wanted: int) -> None:
        """Raise if a reply was cut off by an output limit that we lowered for this one request.

        The limit is lowered from `base` to `wanted` to fit the context, and then to fit the budget.
        """
        if not reply.hit_max_tokens:
            return
        if reply.max_tokens < wanted:
            raise self._budget.exhausted_error()
        if reply.max_tokens < base.max_tokens and reply.shows_thinking:
            raise ContextLengthError("the prompt leaves the model no room to think")
