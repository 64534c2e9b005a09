"""The reader for JSON Lines files."""

import itertools
import json

import polars as pl

from streams.errors import InputError
from streams.sheet import Sheet, check_size


def read(text: str) -> Sheet:
    """Parse JSON Lines text, with one object per row, into a sheet.

    It uses Python's parser, because that of polars rejects the NaN that Python writes, and its
    errors give no line number.
    """
    check_size(rows=text.count("\n"))
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records.append(json.loads(line) if line.strip() else {})
        except (ValueError, RecursionError) as error:
            why = getattr(error, "msg", "it is too long or too deeply nested")
            raise InputError(f"Line {number} is not one JSON object: {why}.") from None
        if not isinstance(records[-1], dict):
            raise InputError(
                f"Line {number} is not one JSON object. A JSON Lines file needs one object on "
                "each line."
            )
    names = dict.fromkeys(itertools.chain.from_iterable(records))
    check_size(rows=len(records), columns=len(names))
    if not names:
        raise InputError("The file is empty.")
    if sum(map(bool, records)) == 1:
        raise InputError(
            "The file is one JSON object. Write one object for each row, each on its own line."
        )
    columns = {name: [record.get(name) for record in records] for name in names}
    try:
        return Sheet.of(pl.DataFrame(columns, strict=False))
    except (TypeError, OverflowError, UnicodeError) as error:
        raise InputError(f"The JSON values do not make a table: {error}") from None
