"""Finding secrets, such as API keys, among a user's parameters.

Secrets are used in calls, but must never appear in a file, a name or a hash. A user marks one by
writing `${VARIABLE}`. Any other value is taken for a secret only if that is plain.
"""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from streams.errors import InputError

Params = Mapping[str, Any]

# Names are converted to lower case and stripped of punctuation before they are matched.
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|authorization|cookie|^(auth|pwd|bearer|jwt)$"
    r"|(api|access|private|licen[cs]e|subscription|auth|session|refresh|bearer|hf)"
    r"(key|token(?!i[sz]))"
)
_AMBIGUOUS_NAME = re.compile(r"(?<!cache)key$|token$")
"""A parameter with such a name is a secret only if its value looks random."""
_RANDOM_TEXT = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{16}")
_MIN_TOKEN_LENGTH = 12
_VENDORS_KEY = re.compile(r"\b(?:sk-|hf_|gsk_|xai-|AIza|Bearer )[\w.-]{12,}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PASSWORD_IN_TEXT = re.compile(
    r"(?P<url>://[^\s/:@]*:)(?P<in_url>[^\s/]+)(?=@)"
    r"|(?P<name>\b(?:password|pwd|secret|(?:api|access|account)_?(?:key|token)|token)=)"
    r"(?P<value>[^\s&;]+)",
    re.IGNORECASE,
)
"""This finds the password in a URL or in a database's connection string."""
_MIN_QUOTED_LENGTH = 6
"""A shorter secret is not looked for in messages, where it would match ordinary text."""
_seen: set[str] = set()
"""Every secret that this process has met, so that `scrubbed` can find it in any message."""


def _is_secret(name: str, value: str) -> bool:
    """Return whether a parameter's whole value is a secret.

    >>> [_is_secret(name, "0123456789abcdef") for name in ("apiKey", "x-token", "prompt_cache_key")]
    [True, True, False]
    >>> _is_secret("group_key", "customer_region"), _is_secret("anything", "${MINE}")
    (False, True)
    """
    name = re.sub(r"[^a-z0-9]", "", name.lower())
    if _VARIABLE.fullmatch(value) or _SECRET_NAME.search(name) or _VENDORS_KEY.fullmatch(value):
        return True
    if name == "token":
        return len(value) >= _MIN_TOKEN_LENGTH
    return bool(_AMBIGUOUS_NAME.search(name) and _RANDOM_TEXT.search(value))


def _map_passwords(text: str, transform: Callable[[str], str]) -> str:
    """Return a text with each password inside it set to `transform(password)`."""

    def replace(found: re.Match[str]) -> str:
        return (found["url"] or found["name"]) + transform(found["in_url"] or found["value"])

    return _PASSWORD_IN_TEXT.sub(replace, text)


def _map_secrets(params: Params, transform: Callable[[str, str], str]) -> dict[str, Any]:
    """Return a copy of `params` with each secret, at any depth, set to `transform(name, value)`."""

    def replace(name: str, secret: str) -> str:
        if not _VARIABLE.fullmatch(secret):
            _seen.add(secret)
        return transform(name, secret)

    def visit(name: str, value: Any) -> Any:
        if type(value) is dict:
            return {key: visit(str(key), inner) for key, inner in value.items()}
        if type(value) in (list, tuple):
            return type(value)(visit(name, inner) for inner in value)
        if not isinstance(value, str):
            return value
        if _is_secret(name, value):
            return replace(name, value)
        return _map_passwords(value, lambda password: replace(f"{name}_password", password))

    return {name: visit(name, value) for name, value in params.items()}


def masked(params: Params) -> dict[str, Any]:
    """Return `params` with each secret replaced by a reference to an environment variable.

    This is the form that is written to files.

    >>> masked({"api_key": "hunter2", "auth": {"password": "${MINE}"}, "top_p": 1})
    {'api_key': '${REGRET_API_KEY}', 'auth': {'password': '${MINE}'}, 'top_p': 1}
    >>> masked({"dsn": "postgresql://me:hunter2@host/db"})
    {'dsn': 'postgresql://me:${REGRET_DSN_PASSWORD}@host/db'}
    """
    return _map_secrets(params, _reference)


def _reference(name: str, value: str) -> str:
    if _VARIABLE.fullmatch(value):
        return value
    return f"${{REGRET_{re.sub('[^A-Z0-9]', '_', name.upper())}}}"


def blanked(params: Params) -> dict[str, Any]:
    """Return `params` with each secret replaced by `***`.

    This is the form for names and hashes, which must not change when a key is rotated.
    """
    return _map_secrets(params, lambda name, value: "***")


def resolved(params: Params) -> dict[str, Any]:
    """Return `params` with each `${VARIABLE}` replaced by its value from the environment.

    Raise `InputError` if the variable is unset or empty.
    """
    return _map_secrets(params, _read)


def _read(name: str, value: str) -> str:
    if not (variable := _VARIABLE.fullmatch(value)):
        return value
    if not (secret := os.environ.get(variable[1], "").strip()):
        raise InputError(
            f"The parameter {name!r} is a secret, and its environment variable is empty. Set "
            f"{variable[1]} to its value."
        )
    _seen.add(secret)
    return secret


def secrets_in(params: Params) -> list[tuple[str, str]]:
    """Return the name and the text, as it was given, of each secret in `params`."""
    found = []

    def collect(name: str, value: str) -> str:
        found.append((name, value))
        return value

    _map_secrets(params, collect)
    return found


def secret_values(params: Params) -> list[str]:
    """Return the value of each secret in `params`, reading the environment where necessary."""
    return [_read(name, value) for name, value in secrets_in(params)]


def notes_on_guessed_secrets(params: Params) -> list[str]:
    """Return a note for each parameter that is taken for a secret without being marked as one."""
    return [
        f"The parameter {name!r} is taken for a secret, so its value is not saved, and changing "
        f"it does not make a new learner. study.toml has {_reference(name, value)} in its place."
        for name, value in secrets_in(params)
        if not _VARIABLE.fullmatch(value)
    ]


def scrubbed(message: str) -> str:
    """Return a message with `[key]` in place of any secret, or of anything that is plainly one."""
    for secret in sorted(_seen, key=len, reverse=True):
        # A message may have been shortened in the middle of a secret, so its start goes too.
        start = secret[: 2 * _MIN_QUOTED_LENGTH]
        while len(start) >= _MIN_QUOTED_LENGTH and (at := message.find(start)) >= 0:
            quoted = os.path.commonprefix([secret, message[at:]])  # noqa: RUF071
            message = message.replace(quoted, "[key]", 1)
    # A learner's name may hold a password that is already blank.
    message = _map_passwords(message, lambda text: text if text.startswith("***") else "[key]")
    return _VENDORS_KEY.sub("[key]", message)
