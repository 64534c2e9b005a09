"""Escaping text for LaTeX, using only fonts that every installation has."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from analysis.report.text import one_line

_GREEK = "αβγδεζηθικλμνξπρστυφχψω"
# `\$` and other text-companion symbols are avoided, because they would come from a Type 3 font.
_SPECIAL = {
    **{special: f"\\{special}" for special in "&%#_"},
    **{
        letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
        for letter in _GREEK
    },
    "$": r"\textup{\char36}",  # In italics, that character is a pound sign.
    "{": r"$\{$",
    "}": r"$\}$",
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "`": r"\`{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "-": "{-}",
    "–": "--",
    "±": r"$\pm$",
    "½": r"$\frac{1}{2}$",
    "²": r"$^2$",
    "†": r"$\dagger$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "√": r"$\surd$",
    "…": r"\ldots{}",
    "−": "$-$",
    "’": "'",
    "“": "``",
    "”": "''",
}
_FORMULAS = {
    r"t\^{}$\alpha$": r"$t^\alpha$",
    r"t, $\surd$t and ln t": r"$t$, $\sqrt{t}$ and $\ln t$",
}
_LETTERS = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿČčŁłŒœŘřŚśŠšŽž"


def typesettable(text: str) -> str:
    """Put text on one line, and replace characters that pdflatex lacks by their code points."""
    return "".join(
        c if c.isascii() or c in _SPECIAL or c in _LETTERS else f"(U+{ord(c):04X})"
        for c in unicodedata.normalize("NFC", one_line(text))
    )


@lru_cache(maxsize=10_000)  # A table tries several layouts of the same cells.
def escaped(text: str) -> str:
    r"""Escape text so that LaTeX prints it literally, with minus signs and known formulas as math.

    >>> print(escaped("5% of a_b, -1.5 and t^α"))
    5\% of a\_b, $-$1.5 and $t^\alpha$
    """
    written = "".join(_SPECIAL.get(character, character) for character in typesettable(text))
    for plain, formula in _FORMULAS.items():
        written = written.replace(plain, formula)
    return re.sub(r"(^| |{\[}){-}(?=\d)", r"\1$-$", written)


def paragraph(text: str) -> str:
    r"""Escape running text for LaTeX. A long name may break at its punctuation, and nowhere else.

    >>> print(paragraph("the best: random_forest"))
    the best: \mbox{}random\_\allowbreak{}forest
    """
    # LaTeX does not hyphenate a word that a box touches.
    unhyphenated = re.sub(r"(?<=[ `])(?=[A-Za-z]{5,}(?:\\_|[:/+]\w))", r"\\mbox{}", escaped(text))
    return re.sub(r"([:/+,]|{-}|\\_)(?! )(?!\d{3}\b)", r"\1\\allowbreak{}", unhyphenated)


def listing(lines: Sequence[str]) -> str:
    """Return LaTeX that prints lines verbatim in a monospace font, keeping every space."""

    def character(c: str) -> str:
        if c == " ":
            return r"\ "
        if c == "\\":  # No line break after it, because it starts an escape sequence.
            return r"{\char92}"
        if c.isascii() and not c.isalnum():
            return rf"{{\char{ord(c)}}}\allowbreak{{}}"
        return _SPECIAL.get(c, c)

    written = ("".join(map(character, typesettable(line or " "))) + r"\par" for line in lines)
    return "\n".join([r"\begin{flushleft}\small\ttfamily", *written, r"\end{flushleft}"])
