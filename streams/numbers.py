"""Parsing of numbers with either decimal mark, thousands separators, currency or per cent signs."""

from typing import Literal, get_args

import polars as pl

from streams.errors import setting
from streams.sheet import Sheet

DecimalMark = Literal[".", ","]
_UNITS = r"[$€£¥₹%]"
_NUMBER_PATTERNS: dict[DecimalMark, str] = {
    mark: (
        rf"^[+-]?(([1-9]\d{{0,2}}(([{other}]\d{{2}})*[{other} '’]\d{{3}})+|\d+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)([eE][+-]?\d+)?$"
    ).replace(r"\d", "[0-9]")
    for mark, other in zip(get_args(DecimalMark), ",.", strict=True)
}
"""This maps each decimal mark to a regular expression for the numbers that use it.

Thousands may be separated by the other mark, a space or an apostrophe, also in the Indian grouping
12,34,567. An exponent may follow.
"""


def parse_numbers(
    sheet: Sheet, cells: pl.Series, *, required: bool
) -> dict[DecimalMark, pl.Series]:
    """Parse a text column as numbers, once for each decimal mark that fits all of its cells.

    Return the results by decimal mark, or an empty dict if the column is text. Raise `InputError`
    if some cells are not numbers although at least half are, or although numbers are `required`.
    """
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() == cells.null_count():
        # The point in 1.234 could separate thousands, but in 1.2345 or 0.123 it could not.
        with_point = cells.filter(cells.str.contains(".", literal=True)).head(100)
        if not with_point.is_empty() and not with_point.str.contains(_NUMBER_PATTERNS[","]).all():
            return {".": plain}
    elif not required and cells.str.contains(r"^\P{L}*\d").sum() * 2 < cells.count():
        return {}
    # Remove units, and rewrite the accounting forms (5) and 5- as -5.
    bare = (
        cells.str.replace_many({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " "})
        .str.replace(rf" ?{_UNITS} ?", "")
        .str.replace(r"^\((.*)\)$|^([\d.,]+)-$", "-${1}${2}")
    )
    fits = {mark: bare.str.contains(pattern) for mark, pattern in _NUMBER_PATTERNS.items()}
    parses = {
        mark: bare.str.replace_all(rf"[^\d{mark}eE+-]", "").str.replace(",", ".").cast(pl.Float64)
        for mark, fit in fits.items()
        if fit.all()
    }
    best = max(fits.values(), key=lambda fit: fit.sum())
    if not parses and (required or best.sum() * 2 >= cells.count()):
        mixed = (fits["."] | fits[","]).all()
        problem = "uses a different decimal mark from other rows" if mixed else "is not a number"
        if (misfits := (~best).sum()) > 1:
            problem += f" (the first of {misfits:,})"
        remedy = f"Correct it, or name it in {setting('missing')}"
        if not required:
            remedy += f". If the column is text, name it in {setting('categorical')}"
        raise sheet.cell_error(cells.name, ~best, problem, f"{remedy}.")
    return parses


def resolve_decimal_marks(
    sheet: Sheet,
    numbers: dict[str, dict[DecimalMark, pl.Series]],
    given: DecimalMark | None,
    default: DecimalMark | None,
) -> tuple[dict[str, pl.Series], DecimalMark | None]:
    """Return each numeric column parsed with its decimal mark, and the sheet's mark if it is sure.

    A column that fits both marks, as 1,234 does, uses the `given` mark, or else that of the other
    columns, or else the `default`. Raise `InputError` if a value stays ambiguous or contradicts
    the `given` mark.
    """
    certain_marks = {next(iter(parses)) for parses in numbers.values() if len(parses) == 1}
    mark = given or (certain_marks.pop() if len(certain_marks) == 1 else default)
    # A quoted decimal comma in a comma-separated file is weak evidence about other columns.
    is_weak_evidence = not given and mark == sheet.separator == ","
    resolved = {}
    for name, parses in numbers.items():
        resolved[name] = parses.get(mark or ".", next(iter(parses.values())))
        if given and given not in parses:
            _check_has_mark(sheet, name, given)
        if len(parses) == 2 and (differ := parses["."] != parses[","]).any():
            has_commas = sheet.frame[name].cast(pl.String).str.contains(",").any()
            is_ambiguous = mark is None and (has_commas or sheet.separator == ";")
            if is_ambiguous or (is_weak_evidence and not has_commas):
                problem = "may have a decimal mark or a thousands mark"
                remedy = f"Say which character is the decimal mark with {setting('decimal_mark')}."
                raise sheet.cell_error(name, differ, problem, remedy)
    return resolved, None if is_weak_evidence else mark


def _check_has_mark(sheet: Sheet, column: str, mark: DecimalMark) -> None:
    """Raise `InputError` if a cell has a point or a comma that does not fit this decimal mark."""
    text = sheet.frame[column].cast(pl.String)
    conflicts = ~text.str.contains(_NUMBER_PATTERNS[mark]) & text.str.contains("[.,]")
    if conflicts.any():
        problem = (
            f"does not match {setting('decimal_mark', mark)}. Correct it or, if the column is "
            f"text, name it in {setting('categorical')}"
        )
        raise sheet.cell_error(column, conflicts, problem)
