"""What can go wrong with a request, sorted by what to do about it."""

import contextlib
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from regret.llm.reply import Reply
from streams.errors import setting

_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|prompt is too long|model takes at most"
    r"|maximum (model|prompt) length|input token count|`inputs`.*must (be <=|have less than)",
    re.IGNORECASE,
)
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
)
_CROWDED = (429, 503, 529)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_LONGEST_WAIT = 900


class Fault(Exception):
    pass


class Transient(Fault):
    """Worth another try."""

    def __init__(
        self, message: str, *, wait: float = 0, crowded: bool = False, maybe_billed: bool = False
    ) -> None:
        super().__init__(message)
        self.wait, self.crowded, self.maybe_billed = wait, crowded, maybe_billed
        self.usage: Reply | None = None
        """What the failed request was billed for, if the server said."""


class Unreachable(Transient):
    """No connection could be made."""


class Overflow(Fault):
    """The prompt does not fit the model's context."""


class Fatal(Fault):
    """No later request to this model would fare better."""


class Rejected(Fatal):
    """Fatal, unless the field that the server objects to can be changed."""

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


def classify(status: int, headers: Mapping[str, str], body: Any) -> Fault:
    """The fault behind an error response. `body` is its JSON, or its text if it has none."""
    error = body.get("error") or body.get("detail") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    details = str(error)[:5000]
    words = " ".join(re.sub(r"<[^<>]*>", " ", str(fields.get("message") or details)).split())
    message = f"HTTP {status}: {words}"
    if status < 300:  # An error inside a success says for itself what it is.
        code, kind = str(fields.get("code")), str(fields.get("type"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_TYPE.get(kind, 502)
        status = 400 if code == "context_length_exceeded" else status
    elif status < 400:
        return Fatal(f"HTTP {status}: redirects are not followed. Check {setting('base_url')}")
    if _SPENT.search(details):
        return Fatal(message)
    # llama.cpp's 500 "Context size has been exceeded" is about its shared pool, and passes.
    too_long = status in (400, 413, 422) or "exceeds the context length" in details
    if too_long and _OVERFLOW.search(details.replace("context_length_exceeded_behavior", "")):
        return Overflow(message)
    advice = headers.get("x-should-retry")
    if advice == "true" or (advice != "false" and (status in (408, 409, 429) or status >= 500)):
        if (wait := _retry_after(headers)) > _LONGEST_WAIT:
            return Fatal(f"{message} (it asks for a wait of {wait / 60:.0f} minutes)")
        return Transient(message, wait=wait, crowded=status in _CROWDED)
    return Rejected(message, details) if status in (400, 422) else Fatal(message)


def _retry_after(headers: Mapping[str, str]) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with contextlib.suppress(ValueError):
        return max(0.0, float(headers.get("retry-after", "")))
    with contextlib.suppress(ValueError):
        return max(
            0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
        )
    return 0.0
