"""Compare frames and texts, and say where they first differ."""

import difflib
import re
from collections.abc import Sequence

import polars as pl

from analysis.report.files import for_csv
from analysis.report.text import counted

_KEYS = ("dataset", "learner", "seed", "step", "query", "sample")
_RELATIVE_TOLERANCE = 1e-9
"""Another processor may sum in another order."""
_PAGE_NOTES = re.compile(r'(?s)<section id="notes">.*?</section>\n')
"""A run's notes tell how it went, which cannot be derived from its data."""


def frames(expected: pl.DataFrame, content: bytes, *, all_columns: bool) -> list[str]:
    """Return a clause for each way in which a Parquet or CSV file differs from a frame.

    Without `all_columns`, the file may lack some, as one from an earlier release does.
    """
    if content.startswith(b"PAR1"):
        actual = pl.read_parquet(content)
    else:
        actual, expected = pl.read_csv(content, schema_overrides=expected.schema), for_csv(expected)
    columns = [name for name in expected.columns if all_columns or name in actual.columns]
    return mismatches(actual, expected, columns)


def mismatches(actual: pl.DataFrame, expected: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return a clause for each of these columns that differs, naming the first such row."""
    keys = key_columns(expected)
    if lacking := [name for name in (*keys, *columns) if name not in actual.columns]:
        return [f"it lacks the column {lacking[0]}"]
    if retyped := [n for n in (*keys, *columns) if actual.schema[n] != expected.schema[n]]:
        return [f"its column {retyped[0]} is of another type"]
    if not (missing := expected.join(actual, on=keys, how="anti")).is_empty():
        return [f"it lacks {first_place(missing)}"]
    if not (extra := actual.join(expected, on=keys, how="anti")).is_empty():
        return [f"it has an extra row at {first_place(extra)}"]
    if actual.height != expected.height:
        return [f"it has {counted(actual.height, 'row')}, and should have {expected.height:,}"]
    actual, expected = (frame.sort(keys, maintain_order=True) for frame in (actual, expected))
    clauses = []
    for name in columns:
        if len(wrong := _differs(actual[name], expected[name]).arg_true()):
            row = wrong[0]
            more = f" ({counted(len(wrong), 'row')} in all)" if len(wrong) > 1 else ""
            clauses.append(
                f"at {first_place(expected[row])}, {name} is {_quote(actual[name][row])} but comes "
                f"out as {_quote(expected[name][row])}{more}"
            )
    return clauses


def key_columns(frame: pl.DataFrame) -> list[str]:
    """Return those of the frame's columns that say which row is which."""
    return [key for key in _KEYS if key in frame.columns]


def first_place(rows: pl.DataFrame) -> str:
    """Name the first of these rows by its keys, as in "dataset friedman1, seed 2"."""
    return ", ".join(f"{key} {rows[key][0]}" for key in key_columns(rows))


def _differs(actual: pl.Series, expected: pl.Series) -> pl.Series:
    unequal = actual.ne_missing(expected)
    if not expected.dtype.is_float():
        return unequal
    is_near = (actual - expected).abs() <= _RELATIVE_TOLERANCE * expected.abs()
    return unequal & ~(is_near & actual.is_finite() & expected.is_finite()).fill_null(False)


def texts(expected: bytes, content: bytes) -> list[str]:
    """Return a clause on a text file's first wrong line, ignoring a page's notes."""
    actual_lines, expected_lines = (
        _PAGE_NOTES.sub("", text.decode(), count=1).splitlines() for text in (content, expected)
    )
    changes = difflib.SequenceMatcher(None, actual_lines, expected_lines).get_opcodes()
    for change, start, stop, expected_start, expected_stop in changes:
        if change != "equal":
            has = "".join(actual_lines[start:stop][:1])
            should_have = "".join(expected_lines[expected_start:expected_stop][:1])
            pairs = enumerate(zip(has, should_have, strict=False))
            first_difference = next((i for i, (a, b) in pairs if a != b), 0)
            shown = slice(max(first_difference - 100, 0), None)
            has, should_have = _quote(has[shown]), _quote(should_have[shown])
            return [f"line {start + 1} has {has} in place of {should_have}"]
    return []


def _quote(value: object) -> str:
    text = repr(value.to_list() if isinstance(value, pl.Series) else value)
    return text if len(text) <= 160 else f"{text[:160]}…"
