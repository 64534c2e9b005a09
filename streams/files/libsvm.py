"""The reader for sparse files in the LIBSVM (SVMlight) format."""

import io
import re
from dataclasses import replace

import polars as pl

from streams.errors import InputError, setting
from streams.sheet import Sheet, check_size, default_names, match_key, parse_position

_DEFAULT_TARGET = "y"
_LINE = re.compile(r"[+-]?[\d.][^\s:,;]*(\s+(qid|\d+):[^\s:]+)*\s*(#.*)?", re.ASCII)
_NUMBER_AND_TIME = re.compile(r"\S+\s+\d\d?:[0-5]\d")


def looks_like_libsvm(text: str) -> bool:
    """Return True if the first lines have the LIBSVM form `label index:value index:value ...`."""
    top = [line for line in text[:100_000].split("\n")[:20] if line and not line.startswith("#")]
    whole_lines = top[:-1] or top
    has_first_feature = any(re.search(r"\s[01]:", line) for line in whole_lines)
    has_several = any(line.count(":") > 1 for line in whole_lines)
    fits = all(_LINE.fullmatch(line.strip()) for line in whole_lines)
    are_times = all(_NUMBER_AND_TIME.fullmatch(line.strip()) for line in whole_lines)
    return fits and not are_times and (has_first_feature or has_several)


def read(text: str, target: str | None) -> Sheet:
    """Parse LIBSVM text into a sheet whose first column is the label.

    That column is named `target`, or "y" if `target` is absent, a position or a feature's name.
    """
    from sklearn.datasets import load_svmlight_file

    check_size(rows=text.count("\n"))
    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()))
    except (ValueError, OverflowError) as error:
        raise InputError(f"This is not a valid LIBSVM file: {str(error)[:200]}") from None
    check_size(rows=len(y), columns=X.shape[1] + 1)
    names = default_names(X.shape[1])
    if target and parse_position(target) not in (None, 0):
        raise InputError(
            f"In a LIBSVM file the target always comes first. Leave out {setting('target')}."
        )
    if not target or match_key(target) in names or parse_position(target) is not None:
        target = _DEFAULT_TARGET
    frame = pl.DataFrame({target: y} | dict(zip(names, X.toarray().T, strict=True)))
    note = f"It is a LIBSVM file, whose features are x1 to x{len(names)}."
    return replace(Sheet.of(frame), has_header=False, notes=(note,))
