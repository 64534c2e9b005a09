"""One request to a server, and the one place that holds a key."""

import json
import os
import re
import urllib.request
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from regret.llm.dialect import Dialect
from regret.llm.faults import Transient, Unreachable, classify
from regret.llm.reply import Reply
from regret.llm.spec import LLM
from regret.llm.wire import WIRES, error_within
from streams.errors import InputError, setting

_CONNECT_SECONDS = 10


class Server:
    def __init__(self, llm: LLM, longest_prompt: int) -> None:
        self._llm, self._wire, self._key = llm, WIRES[llm.provider.wire], _key(llm)
        self._url, self._longest_prompt = llm.url, longest_prompt
        if llm.provider.wire == "ollama":
            self._url = self._url.removesuffix("/v1")
        self._session: aiohttp.ClientSession | None = None

    def _connect(self) -> aiohttp.ClientSession:
        # Not aiohttp's trust_env, which would also send whatever .netrc holds.
        address, proxies = urlsplit(self._url), urllib.request.getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all")
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        return aiohttp.ClientSession(
            # The caller bounds the requests, so none waits here with its time-out running.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(self._llm.timeout, sock_connect=_CONNECT_SECONDS),
            headers=self._wire.headers(self._key),
            proxy=None if urllib.request.proxy_bypass(address.netloc) else proxy,
        )

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def complete(self, blocks: list[str], dialect: Dialect, seed: int) -> Reply:
        llm, fields = self._llm, dialect.fields(self._llm)
        if llm.provider.wire == "ollama":
            # Its default context is small, and each change of size reloads the model.
            needed = max(self._longest_prompt * 3 // 4 + dialect.cap, 4095)
            fields = {"num_ctx": 1 << needed.bit_length()} | fields
        request = self._wire.request(llm, fields, blocks, dialect.marks_cache)
        sent = {"model": llm.model_name} | request.fields
        self._session = self._session or self._connect()
        try:
            async with self._session.post(
                self._url + request.path, json=sent | request.prompt, allow_redirects=False
            ) as response:
                text = self._redacted(await response.text("utf-8", errors="replace"))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreachable(self._redacted(f"cannot reach {self._url}: {error}")) from None
        except TimeoutError:
            message = f"no reply in {llm.timeout:g} s (see {setting('timeout')})"
            raise Transient(message, crowded=True, maybe_billed=True) from None
        except aiohttp.ClientError as error:
            message = self._redacted(f"the connection failed: {error}")
            raise Transient(message, maybe_billed=True) from None
        body, reply = _decoded(text), None
        # What is not in the format is classified below, like any error page.
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            if response.status == 200:
                whole, body = body, (within := error_within(body)) or body
                reply = replace(self._wire.reply(whole), sent=sent)
                if within is None:
                    return reply
        fault = classify(response.status, response.headers, body)
        if isinstance(fault, Transient) and response.status == 200:
            fault.maybe_billed = True
            fault.usage = reply if reply and reply.input_tokens else None
        raise fault

    def _redacted(self, text: str) -> str:
        """Servers quote a bad key back, and a proxy's address may hold a password."""
        # A placeholder such as "1", for a server that checks no key, must not eat into a reply.
        text = text.replace(self._key, "[key]") if len(self._key) >= 8 else text
        return re.sub(r"://[^/\s@\"]+@", "://", text)


def _decoded(text: str) -> Any:
    try:
        body = json.loads(text)
    except ValueError:
        return text
    return body[0] if isinstance(body, list) and body else body  # Gemini wraps errors in a list.


def _key(llm: LLM) -> str:
    variables = (llm.api_key_env,) if llm.api_key_env else llm.provider.key_variables
    key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
    if variables and not key:
        raise InputError(f"{llm.model} needs a key: set {' or '.join(variables)}.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variables[0]} has characters that no key has: set it again.")
    return key
