"""Wrapping and shortening names to a number of characters."""

import math
import re
from collections.abc import Collection

from rich.cells import cell_len, chop_cells

from analysis.report.text import one_line

_AFTER_SPACES = re.compile(r"(?<= )(?<![\d%], )")
"""This matches after each space, except one inside an interval such as "[1, 2]"."""
_AFTER_PUNCTUATION = re.compile(r"(?<=[ _/:+])|(?<=\w-)")


def halves(text: str) -> tuple[str, str]:
    """Split a text as evenly as its spaces allow, or else its punctuation.

    >>> halves("linear 0.9 [0.8, 1.0]"), halves("regression_ni13"), halves("knn")
    (('linear 0.9', '[0.8, 1.0]'), ('regression_', 'ni13'), ('', 'knn'))
    """
    breaks = _AFTER_SPACES if " " in text else _AFTER_PUNCTUATION
    places = [0, *(found.start() for found in breaks.finditer(text))]
    middle = min(places, key=lambda at: abs(2 * at - len(text)))
    return text[:middle].strip(), text[middle:]


def wrap(text: str, width: int) -> list[str]:
    """Break a text into lines: at spaces if that is enough, then at punctuation, then anywhere.

    >>> wrap("local:org/small-model on friedman1", 12)
    ['local:org/', 'small-model', 'on friedman1']
    """
    pieces = [one_line(text)]
    for split in (_AFTER_SPACES.split, _AFTER_PUNCTUATION.split, lambda p: chop_cells(p, width)):
        pieces = [
            part
            for piece in pieces
            for part in (split(piece) if cell_len(piece.rstrip()) > width else [piece])
        ]
    lines = [""]
    for piece in pieces:
        if lines[-1] and cell_len((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def shortened(names: Collection[str], length: int) -> list[str]:
    """Shorten names with an ellipsis, so that they have at most `length` and stay distinct.

    The ellipsis goes as near the middle as it can. If no place works, the names are numbered.

    >>> shortened([f"Llama-3-{n}B-Instruct-Turbo" for n in (8, 70)], 13)
    ['Llama-3-8…rbo', 'Llama-3-7…rbo']
    """

    def elided(name: str, head_share: float) -> str:
        head = math.ceil((length - 1) * head_share)
        tail = name[len(name) - (length - 1 - head) :]
        return name if len(name) <= length else f"{name[:head]}…{tail}"

    for head_share in (0.5, 0.7, 0.3, 0.9, 0.1):
        shown = [elided(one_line(name), head_share) for name in names]
        if len(set(shown)) == len(set(names)):
            return shown
    return [elided(f"{n}. {one_line(name)}", 0.5) for n, name in enumerate(names, 1)]
