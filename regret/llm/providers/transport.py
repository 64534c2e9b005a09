"""Send requests to a server over HTTP. This is the only module that holds an API key."""

import asyncio
import json
import os
import re
import urllib.request
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from regret.config.llm import LLM
from regret.config.providers import ROUTER
from regret.config.secrets import masked, resolved, secret_values
from regret.llm.errors import FatalError, RetryableError, UnreachableError
from regret.llm.model_identity import weights_in_listing
from regret.llm.params import RequestParams, routing_field
from regret.llm.providers.backend import Call
from regret.llm.providers.http_errors import classify
from regret.llm.providers.token_scores import scores_in_echo
from regret.llm.providers.wire import (
    ECHO_FIELDS,
    WIRES,
    Json,
    Message,
    echoed_tokens,
    error_in_body,
)
from regret.llm.reply import UNFINISHED, Reply
from streams.errors import InputError, setting

_CONNECT_SECONDS = 10
_LISTING_SECONDS, _LISTING_TRIES = 5, 3
_MIN_SECRET_LENGTH = 8
_LONGEST_REASONING = 128_000
"""The timeout allows for this many tokens if the output limit leaves out reasoning."""
_URL_CREDENTIALS = re.compile(r"://[^/\s@\"]+@")
_PARSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError)


class Transport:
    """The backend for a model behind an HTTP server. It removes secrets from all it returns."""

    def __init__(
        self,
        llm: LLM,
        *,
        system: str,
        is_scored: bool,
        longest_prompt: int,
        max_prices: dict[str, str],
    ) -> None:
        self._echo_fields = ECHO_FIELDS if is_scored else {}
        self._llm, self._system, self._wire = llm, system, WIRES[llm.provider.wire]
        user_fields, self._max_prices = resolved(llm.further_fields), max_prices
        self._is_router, self._routing_field = llm.provider.vendor == ROUTER, routing_field(llm)
        self._limits_reasoning = llm.traits.limits_reasoning
        self._gives_finish_reasons = False
        self._fields_to_send = cache(partial(self._fields, user_fields=user_fields))
        self._fields_to_store = cache(self._masked_fields)
        variables = (llm.api_key_env,) if llm.api_key_env else llm.provider.key_variables
        key = _from_environment(variables, f"{llm.model} needs a key") if variables else ""
        extra = {
            name: _from_environment((variable,), f"{llm.model} needs its header {name}")
            for name, variable in (llm.header_env or {}).items()
        }
        replaced = {name.lower() for name in extra}
        usual = (self._wire.headers(key) | llm.provider.headers).items()
        self._headers = {name: v for name, v in usual if name.lower() not in replaced} | extra
        self._secrets = _spellings([key, *extra.values(), *secret_values(llm.params)])
        self._weights, self._has_listed, self._listing_lock = "", False, asyncio.Lock()
        self._listings, self._listing_tries_left = 0, _LISTING_TRIES
        self._url, self._longest_prompt = llm.url, longest_prompt
        if llm.provider.wire == "ollama":
            self._url = self._url.removesuffix("/v1")
        self._session: aiohttp.ClientSession | None = None

    def _connect(self) -> aiohttp.ClientSession:
        """Create the HTTP session, with any proxy that the environment names."""
        # aiohttp's `trust_env` would do that too, but would also send whatever .netrc holds.
        address, proxies = urlsplit(self._url), urllib.request.getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        return aiohttp.ClientSession(
            # The client limits concurrency, so no request waits here with its time-out running.
            connector=aiohttp.TCPConnector(limit=0),
            headers=self._headers,
            proxy=None if urllib.request.proxy_bypass(address.netloc) else proxy,
        )

    async def close(self) -> None:
        """Close the HTTP session, if one was opened."""
        if self._session:
            await self._session.close()

    async def weights(self) -> str:
        """Return an identifier of the weights that the server has loaded, or an empty string.

        A self-hosted server may echo any model name, so it is asked for its list of models. A
        hosted provider is not, since its replies name the model's version.
        """
        if self._llm.provider.hosted:
            return ""
        listings_before = self._listings
        async with self._listing_lock:
            # Replies that arrive together share one listing, if it was requested after them.
            if self._listings == listings_before and self._listing_tries_left:
                self._listings += 1
                self._weights = await self._ask_for_weights()
                self._has_listed = self._has_listed or bool(self._weights)
                if not self._has_listed:
                    self._listing_tries_left -= 1
        if self._has_listed and not self._weights:
            raise RetryableError(
                "its server no longer shows which model it has", server_is_down=True
            )
        return self._weights

    async def _ask_for_weights(self) -> str:
        """Request the server's list of models, and return the weights in it or an empty string."""
        self._session = self._session or self._connect()
        url, timeout = self._url + self._wire.listing, aiohttp.ClientTimeout(_LISTING_SECONDS)
        with suppress(aiohttp.ClientError, TimeoutError, *_PARSE_ERRORS):
            async with self._session.get(url, timeout=timeout, allow_redirects=False) as response:
                return weights_in_listing(json.loads(await response.read()), self._llm.model_name)
        return ""

    async def complete(self, call: Call) -> Reply:
        """Return the server's response to a prompt, or raise a `ProviderError`."""
        try:
            return await self._post(call)
        except RetryableError:
            # The server may be starting, and have a list of models once it is up.
            self._listing_tries_left = _LISTING_TRIES
            raise

    def _fields(self, params: RequestParams, host: str, user_fields: Json) -> Json:
        """Return a request's fields. A router is told to keep to `host`, once that is known."""
        fields = params.fields(self._llm) | user_fields | self._echo_fields
        if self._llm.provider.wire == "ollama":
            # Ollama's default context is small, and each change of size reloads the model.
            needed = max(self._longest_prompt * 3 // 4 + params.max_tokens, 4095)
            fields = {"num_ctx": 1 << needed.bit_length()} | fields
        if self._is_router and isinstance(routing := fields.get("provider", {}), dict):
            limit = {"max_price": self._max_prices} if self._max_prices else {}
            if routing := limit | routing | ({"only": [host]} if host else {}):
                fields["provider"] = routing
        return {"model": self._llm.model_name} | fields

    def _masked_fields(self, params: RequestParams, host: str) -> Json:
        """Return a request's fields as they are stored: without its prompt or any secret."""
        fields = self._fields(params, host, masked(self._llm.further_fields))
        sent = self._wire.request(self._llm, fields, Message("", [""], params.cache_marks)).fields
        return dict(json.loads(self._redacted(json.dumps(sent))))

    async def _post(self, call: Call) -> Reply:
        """Build the request body, post it, and parse the response or classify its error."""
        llm, params, host = self._llm, call.params, call.weights if self._is_router else ""
        fields, headers = dict(self._fields_to_send(params, host)), {}
        if call.routing_key and self._routing_field in params.optional:
            fields[self._routing_field] = call.routing_key
        if call.routing_key and llm.provider.routing_header:
            headers[llm.provider.routing_header] = call.routing_key
        message = Message(self._system, call.blocks, params.cache_marks)
        request = self._wire.request(llm, fields, message)
        longest_reply = params.max_tokens if self._limits_reasoning else _LONGEST_REASONING
        seconds = llm.seconds_for_a_reply(longest_reply)
        self._session = self._session or self._connect()
        try:
            async with self._session.post(
                self._url + request.path,
                json=request.fields | request.prompt,
                headers=headers,
                timeout=aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                text = self._redacted(await response.text("utf-8", errors="replace"))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise UnreachableError(self._redacted(f"cannot reach {self._url}: {error}")) from None
        except TimeoutError:
            problem = f"no reply in {seconds:g} s (see {setting('timeout')})"
            raise RetryableError(problem, overloaded=True, maybe_billed=True) from None
        except aiohttp.ClientError as error:
            problem = self._redacted(f"the connection failed: {error}")
            raise RetryableError(problem, maybe_billed=True) from None
        body, reply, error_body = _decoded(text), None, None
        if response.status == 200:
            # A body that cannot be parsed is classified below, like any error page.
            with suppress(*_PARSE_ERRORS):
                error_body = error_in_body(body)
                reply = self._completed(self._wire.reply(body), params, host)
                if error_body is None:
                    return _with_scores(reply, call, body) if call.targets else reply
        failure = classify(response.status, response.headers, error_body or body)
        if response.status == 200:
            failure.maybe_billed = True
            failure.usage = reply
        if self._is_router and response.status == 404:  # It has no host for the request.
            raise FatalError(f"{self._our_routing(host)}{failure}")
        raise failure

    def _completed(self, reply: Reply, params: RequestParams, host: str) -> Reply:
        """Return a reply with the fields that were sent, and a finish reason if it lacks one."""
        self._gives_finish_reasons = self._gives_finish_reasons or bool(reply.finish_reason)
        missing = UNFINISHED if self._gives_finish_reasons else ""
        return replace(
            reply,
            sent=self._fields_to_store(params, host),
            weights=reply.weights if self._is_router else "",
            finish_reason=reply.finish_reason or missing,
            other_choices=tuple(
                choice._replace(finish_reason=choice.finish_reason or missing)
                for choice in reply.other_choices
            ),
        )

    def _our_routing(self, host: str) -> str:
        """Return a sentence for each limit that we have put on a router's choice of hosts."""
        text = ""
        if self._max_prices:
            prices = ",".join(f"{float(price):g}" for price in self._max_prices.values())
            text += (
                f"Regret set max_price to {prices} dollars per million tokens, to keep the "
                f"budget. Give a higher {setting('price')} to raise that limit. "
            )
        if host:
            text += (
                f"This curve keeps to the host {host}. Give "
                f"{setting('afresh', placeholder='TAG')} to start a new curve on another host. "
            )
        return text

    def _redacted(self, text: str) -> str:
        """Return a text without API keys, and without any user name or password in a URL.

        Servers quote a bad key back, and a proxy's address may hold a password.
        """
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return _URL_CREDENTIALS.sub("://", text)


def _with_scores(reply: Reply, call: Call, body: Json) -> Reply:
    """Return a reply with its targets' scores in place of the prompt that it echoes."""
    reply = replace(reply, text="", finish_reason="stop")
    try:
        scores = scores_in_echo("".join(call.blocks), call.targets, *echoed_tokens(body))
    except FatalError as error:
        error.maybe_billed, error.usage = True, reply
        raise
    return replace(reply, scores=scores)


def _spellings(secrets: list[str]) -> list[str]:
    """Return each form in which one of these secrets could appear in a response.

    Short ones are left out, or redacting a placeholder key such as "1" would damage the replies.
    """
    return [
        spelling
        for secret in secrets
        for spelling in (secret, json.dumps(secret)[1:-1], secret.removeprefix("Bearer "))
        if len(spelling) >= _MIN_SECRET_LENGTH
    ]


def _decoded(text: str) -> Any:
    """Return a response body as JSON, or as the text itself if it is not JSON."""
    try:
        body = json.loads(text)
    except ValueError:
        return text
    return body[0] if isinstance(body, list) and body else body  # Gemini wraps errors in a list.


def _from_environment(variables: tuple[str, ...], need: str) -> str:
    """Return the value of the first environment variable that is set, or raise if none is."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise InputError(
                    f"{variable} has characters that an HTTP header cannot hold. Check its value, "
                    "and set it again."
                )
            return value
    raise InputError(f"{need}. Set the environment variable {' or '.join(variables)}.")
