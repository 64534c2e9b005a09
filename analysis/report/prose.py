"""The types of findings and of the methods section, and the latter as LaTeX and Markdown."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from analysis.report import latex
from analysis.report.tables import as_markdown
from analysis.report.text import one_line

PAPER_CITATION = "vacareanu2024"
"""The BibTeX key of the paper whose protocol Regret follows."""


class Sentence(NamedTuple):
    """One sentence of the methods section, with its citations or a verbatim listing."""

    text: str
    """The sentence as plain text, without its full stop."""
    cites: tuple[str, ...] = ()
    """The keys in `templates/references.bib` of the works that the sentence cites."""
    listing: tuple[str, ...] = ()
    """The lines to print verbatim after the sentence."""


class Paragraph(NamedTuple):
    """One paragraph of the methods section, with its heading."""

    heading: str
    sentences: Sequence[Sentence]


class Finding(NamedTuple):
    """Whole sentences on one subject. The first entry is the main point, and can stand alone."""

    sentences: Sequence[str]
    learner: str = ""
    """The label of the user's learner that it is about, if any."""
    is_warning: bool = False
    """True if it casts doubt on all the results on some dataset."""

    @property
    def text(self) -> str:
        return " ".join(self.sentences)


def listed(items: Iterable[str]) -> str:
    """Join items into an English list, with commas and a final "and".

    >>> listed("a"), listed("ab"), listed("abc")
    ('a', 'a and b', 'a, b and c')
    """
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def spanned(numbers: Iterable[int]) -> str:
    """Write integers as a sorted English list, with three or more in a row as a range.

    >>> spanned([3, 1, 2, 7, 9, 10])
    '1 to 3, 7, 9 and 10'
    """
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    spans = ([f"{run[0]} to {run[-1]}"] if len(run) > 2 else map(str, run) for run in runs)
    return listed(text for span in spans for text in span)


def to_latex(paragraphs: Sequence[Paragraph]) -> str:
    """Return the methods paragraphs as LaTeX, with their citations."""

    def sentence(each: Sentence) -> str:
        if each.listing:
            return f"{latex.paragraph(each.text)}:\n{latex.listing(each.listing)}"
        citation = rf"~\cite{{{','.join(each.cites)}}}" if each.cites else ""
        return f"{latex.paragraph(each.text)}{citation}."

    return "\n".join(
        "\n".join([rf"\paragraph{{{heading}.}}", *map(sentence, sentences), ""])
        for heading, sentences in paragraphs
    )


def to_markdown(paragraphs: Sequence[Paragraph]) -> str:
    """Return the methods paragraphs as Markdown, with citations in Pandoc's syntax."""

    def sentence(each: Sentence) -> str:
        text = as_markdown(each.text).replace("@", r"\@")
        if each.listing:
            return "\n".join(
                [f"{text}:", "", *(f"    {one_line(x)}" for x in each.listing), "", ""]
            )
        citation = f" [{'; '.join(f'@{key}' for key in each.cites)}]" if each.cites else ""
        return f"{text}{citation}."

    return "\n".join(
        f"**{heading}.** {' '.join(map(sentence, sentences))}\n"
        for heading, sentences in paragraphs
    )


def bibliography(paragraphs: Sequence[Paragraph]) -> str:
    """Return the BibTeX entries of exactly those works that the paragraphs cite."""
    keys = (key for _, sentences in paragraphs for each in sentences for key in each.cites)
    return "\n".join(_bibtex_entries()[key] for key in dict.fromkeys(keys))


@cache
def _bibtex_entries() -> dict[str, str]:
    """Read `templates/references.bib`, and return each entry's text by its key."""
    text = (files("analysis.report") / "templates" / "references.bib").read_text("utf-8")
    return {entry[1]: entry[0] for entry in re.finditer(r"(?ms)^@\w+\{(\w+),.*?^\}\n", text)}
