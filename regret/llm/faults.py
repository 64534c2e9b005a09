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
    r"|maximum (model|prompt) length|input token count|`inputs`.*must (be <=|have less than)"
    r"|input (is )?too (large|long)|maximum (allowed|input) length|prompt (is )?too (large|long)"
    r"|string_too_long",
    re.IGNORECASE,
)
# Said of the output limit alone. With a word of the prompt, it is the context that is too small.
_ABOUT_OUTPUT = re.compile(r"max[_ ]?(completion_|output_?|new_)?tokens|num_predict", re.IGNORECASE)
_ABOUT_INPUT = re.compile(r"input|prompt|messages", re.IGNORECASE)
_TOO_HIGH = re.compile(
    r"too (large|high|big)|at most|less than|greater than|exceed|range|between|[<>≤]", re.IGNORECASE
)
_TOO_LOW = re.compile("must be greater than|at least|below minimum|max_tokens_exceeded")
_HIGHEST = re.compile(
    r"(?:at most|equal to|than|maximum(?: \w+)*?(?: of| is|:)|up to|[<>≤]=?|\[1,|between 1 and)"
    r" *(?:\w+=)*[`'\"]?(\d[\d,]*)",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"invalid_prompt|content[_ ]?(filter|policy|management)|ResponsibleAIPolicy|PROHIBITED_CONTENT"
    r"|data_inspection_failed|(was|been) flagged|flagged_input"
    r"|'error_type': 'refusal'|Request blocked:",
    re.IGNORECASE,
)
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)"
    r"|credit balance is too low|You have reached your specified|token_limit_exceeded"
)
_CROWDED = (402, 429, 503, 529)
_TIMED_OUT = (408, 504, 524)
"""A gateway gave up on the model, which may have gone on to finish and to bill."""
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
    maybe_billed = False
    usage: Reply | None = None
    """What the failed request was billed for, if the server said."""


class Transient(Fault):
    """Worth another try."""

    def __init__(
        self,
        message: str,
        *,
        wait: float = 0,
        crowded: bool = False,
        server_is_away: bool = False,
        maybe_billed: bool = False,
    ) -> None:
        """`server_is_away` says that any other prompt would have fared the same."""
        super().__init__(message)
        self.wait, self.crowded = wait, crowded
        self.server_is_away, self.maybe_billed = server_is_away, maybe_billed


class Unreachable(Transient):
    """No connection could be made."""

    def __init__(self, message: str) -> None:
        super().__init__(message, server_is_away=True)


class Refused(Fault):
    """The provider will not take this one prompt."""


class CapTooHigh(Fault):
    """The output limit is above what the model allows, which is `highest` if the server said."""

    def __init__(self, message: str, highest: int) -> None:
        super().__init__(message)
        self.highest = highest


class Overflow(Fault):
    """The prompt does not fit the model's context."""


class Fatal(Fault):
    """No later request to this model would fare better."""


class Rejected(Fatal):
    """For no known reason. A field may be at fault, or this one prompt, or every request."""

    def __init__(self, message: str, details: str) -> None:
        super().__init__(message)
        self.details = details


def classify(status: int, headers: Mapping[str, str], body: Any) -> Fault:
    """The fault behind an error response. `body` is its JSON, or its text if it has none."""
    error = body.get("error") or body.get("detail") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    details = str(error)[:5000]
    words = " ".join(
        re.sub(r"</?[a-zA-Z!][^<>]*>", " ", str(fields.get("message") or details)).split()
    )
    message = f"HTTP {status}: {words}"
    if status < 300:  # An error inside a success says for itself what it is.
        code, kind = str(fields.get("code")), str(fields.get("type"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_TYPE.get(kind, 502)
        status = 400 if code == "context_length_exceeded" else status
    elif status < 400:
        return Fatal(f"HTTP {status}: redirects are not followed. Check {setting('base_url')}")
    if _SPENT.search(details):
        return Fatal(message)
    if fault := _about_this_request(status, message, words, details):
        return fault
    advice, wait = headers.get("x-should-retry"), _retry_after(headers)
    # OpenRouter holds each request's worst case too, and says when that is all that is short.
    passing_402 = status == 402 and (wait > 0 or "in_flight_budget_exhausted" in details)
    passes = status in (408, 409, 429) or status >= 500 or passing_402
    if advice == "true" or (advice != "false" and passes):
        if wait > _LONGEST_WAIT:
            return Fatal(f"{message} (it asks for a wait of {wait / 60:.0f} minutes)")
        crowded = status in _CROWDED
        return Transient(
            message,
            wait=wait,
            crowded=crowded,
            server_is_away=crowded,
            maybe_billed=status in _TIMED_OUT,
        )
    return Rejected(message, details) if status in (400, 422) else Fatal(message)


def _about_this_request(status: int, message: str, words: str, details: str) -> Fault | None:
    invalid = status in (400, 422)
    words = words.replace("Input validation error:", "")  # TGI says so of any field.
    is_about_output = _ABOUT_OUTPUT.search(details) and not _ABOUT_INPUT.search(words)
    if invalid and is_about_output and not _TOO_LOW.search(details):
        highest = _HIGHEST.search(words)
        if highest or _TOO_HIGH.search(words):
            return CapTooHigh(message, int(highest[1].replace(",", "")) if highest else 0)
    # llama.cpp's 500 "Context size has been exceeded" is about its shared pool, and passes.
    certain = re.search("exceeds (the context|maximum input) length", details)
    overflows = _OVERFLOW.search(details.replace("context_length_exceeded_behavior", ""))
    # OpenAI's 429 for one request that is above a whole minute's tokens never passes.
    too_large = status == 413 or (status == 429 and "Request too large" in words)
    if too_large or certain or (overflows and (invalid or status == 403)):  # Together has 403.
        return Overflow(message)
    if status in (400, 403, 422, 451) and _REFUSAL.search(details):
        return Refused(message)
    return None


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
