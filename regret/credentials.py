"""Secrets among a user's parameters: they are used, but no file, name or hash may hold them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from streams.errors import InputError

Params = Mapping[str, Any]

# Names are matched in lower case, without their punctuation.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authorization|cookie|^(auth|pwd|bearer|jwt)$"
    r"|(api|access|private|licen[cs]e|subscription|auth|session|refresh|bearer|hf)(key|token)"
)
_PERHAPS_SECRET_NAME = re.compile(r"(?<!cache)key$|(?<!eos)(?<!bos)(?<!pad)(?<!stop)token$")
_SHORTEST_KEY = 12
_SECRET_VALUE = re.compile(r"(sk-|hf_|gsk_|AIza|Bearer )[\w.-]{12,}|\$\{REGRET_\w+\}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


def _is_secret(name: str, value: str) -> bool:
    """
    >>> [_is_secret(name, "0123456789abcdef") for name in ("apiKey", "x-token", "prompt_cache_key")]
    [True, True, False]
    """
    name = re.sub(r"[^a-z0-9]", "", name.lower())
    if _SECRET_NAME.search(name) or _SECRET_VALUE.fullmatch(value):
        return True
    could_be_a_key = len(value) >= _SHORTEST_KEY or _VARIABLE.fullmatch(value)
    return bool(could_be_a_key and _PERHAPS_SECRET_NAME.search(name))


def _replaced(params: Params, change: Callable[[str, str], str]) -> dict[str, Any]:
    """With each secret, at any depth, as `change` makes it from its name and its value."""

    def visit(name: str, value: Any) -> Any:
        if type(value) is dict:
            return {key: visit(str(key), inner) for key, inner in value.items()}
        if type(value) is list:
            return [visit(name, inner) for inner in value]
        return change(name, value) if isinstance(value, str) and _is_secret(name, value) else value

    return {name: visit(name, value) for name, value in params.items()}


def masked(params: Params) -> dict[str, Any]:
    """For a file: in each secret's place, the environment variable that would supply it.

    >>> masked({"api_key": "hunter2", "auth": {"password": "${MINE}"}, "top_p": 1})
    {'api_key': '${REGRET_API_KEY}', 'auth': {'password': '${MINE}'}, 'top_p': 1}
    """

    def variable(name: str, value: str) -> str:
        if _VARIABLE.fullmatch(value):
            return value
        return f"${{REGRET_{re.sub('[^A-Z0-9]', '_', name.upper())}}}"

    return _replaced(params, variable)


def blanked(params: Params) -> dict[str, Any]:
    """For a name or a hash, which must stay the same when a key is renewed."""
    return _replaced(params, lambda name, value: "***")


def resolved(params: Params) -> dict[str, Any]:
    """For use: with each secret that names an environment variable read from it."""

    def read(name: str, value: str) -> str:
        if not (variable := _VARIABLE.fullmatch(value)):
            return value
        if not (secret := os.environ.get(variable[1], "").strip()):
            raise InputError(f"The parameter {name!r} is a secret: set {variable[1]} to it.")
        return secret

    return _replaced(params, read)


def secrets_in(params: Params) -> list[str]:
    found = []

    def note(name: str, value: str) -> str:
        found.append(value)
        return value

    _replaced(params, note)
    return found
