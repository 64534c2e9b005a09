"""The error for anything that the user can put right, and its wording."""

import difflib
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path

ON_COMMAND_LINE = ContextVar("ON_COMMAND_LINE", default=False)
"""Whether the user gives settings as flags, or as Python arguments."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


def flag(name: str) -> str:
    return "--param" if name == "params" else "--" + name.replace("_", "-")


def setting(name: str, value: object = None, *, placeholder: str = "") -> str:
    """A setting, and perhaps a value for it, as this user would write it.

    A `placeholder` for its value, such as DIR, is for the command line alone.

    >>> setting("first_seed"), setting("drift", "gradual")
    ('`first_seed`', "`drift='gradual'`")
    """
    if ON_COMMAND_LINE.get():
        return f"{flag(name)} {placeholder if value is None else value}".rstrip()
    return f"`{name}`" if value is None else f"`{name}={value!r}`"


def describe(error: BaseException) -> str:
    """Someone else's exception, on one short line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def cannot_write(folder: Path, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(
        f"Cannot write to {folder}: {reason}. Check that it is a writable folder on a disk with "
        "free space, then run again: what is already stored is kept."
    )


def unknown(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest.

    >>> print(unknown("dataset", "freidman1", ["friedman1", "original1"]))
    Unknown dataset 'freidman1'. Did you mean 'friedman1'?
    """
    spellings = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), spellings, n=1):
        remedy = f"Did you mean {spellings[nearest[0]]!r}?"
    else:
        shown = [repr(candidate) for candidate in spellings.values()]
        if len(shown) > 30:
            shown[30:] = ["..."]
        remedy = otherwise or f"Choose from {', '.join(shown)}."
    return InputError(f"Unknown {kind} {name!r}. {remedy}")
