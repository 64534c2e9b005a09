"""The error for anything that the user can put right, and its wording."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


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
