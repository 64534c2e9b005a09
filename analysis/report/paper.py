"""Building `paper/`: a run's findings, methods, tables and figures as one LaTeX document."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from analysis.report import latex, prose
from analysis.report.figures.marks import Layout
from analysis.report.results import Results
from analysis.report.widths import WidthName

_DOCUMENT_CLASSES: dict[WidthName, str] = {
    "column": "\\documentclass[twocolumn]{article}\n"
    "\\usepackage[textwidth=16cm,textheight=9in,columnsep=0.6cm]{geometry}",
    "page": "\\documentclass{article}\n\\usepackage[textwidth=5.5in,textheight=9in]{geometry}",
}
_PREAMBLE = r"""\usepackage{booktabs,graphicx}
\usepackage[numbers]{natbib}
\usepackage[font=small,labelfont=bf,skip=4pt]{caption}
\raggedbottom
\sloppy
% A long table goes on over several pages, which a float cannot. So nothing here floats.
\newcommand{\regrettitle}[1]{%
  \parbox{\linewidth}{\captionof{table}{#1}}\par\nopagebreak\smallskip\nopagebreak}
\newcommand{\regretnote}[1]{\parbox{\linewidth}{#1}}
\newcommand{\regretfigure}[2]{%
  \begin{center}\parbox{\linewidth}{\centering
    \includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{#1}
    \captionof{figure}{#2}}\end{center}}"""


class PaperFigure(NamedTuple):
    """A figure, or one page of a tall figure, for the LaTeX document."""

    path: str
    """Its path within `paper/`, without the suffix."""
    layout: Layout
    pdf: bytes

    def latex(self) -> str:
        """Return the line of LaTeX that shows the figure with its caption."""
        caption = latex.paragraph(f"{self.layout.title}. {self.layout.note}".strip())
        return rf"\regretfigure{{{self.path}.pdf}}{{{caption}}}"


def bundle(
    results: Results, tables: Mapping[str, str], figures: Mapping[str, Sequence[PaperFigure]]
) -> dict[str, bytes]:
    """Return the content of every file in `paper/`, keyed by its path within that folder.

    `tables` has each table's LaTeX by name, and `figures` has each figure's parts.
    """
    main, methods = results.emphasis, results.methods
    tables = {name: text for name, text in tables.items() if name not in main.files_only}
    figures = {name: parts for name, parts in figures.items() if name not in main.files_only}

    def shown(table_names: Iterable[str], figure_names: Iterable[str]) -> list[str]:
        return [
            *(rf"\input{{tables/{name}}}" for name in table_names if name in tables),
            *(part.latex() for name in figure_names for part in figures.get(name, [])),
        ]

    findings = [results.scope, *(finding.text for finding in results.found)]
    if results.problems:
        findings.insert(0, " ".join(["This run is incomplete.", *results.problems]))
    document = [
        "% To compile: pdflatex main; bibtex main; pdflatex main; pdflatex main",
        _DOCUMENT_CLASSES[results.width],
        _PREAMBLE,
        rf"\title{{{latex.escaped(results.title)}}}\author{{}}\date{{}}",
        r"\begin{document}",
        r"\maketitle",
        "",
        r"\section{Results}",
        *(f"{latex.paragraph(finding)}\n" for finding in findings),
        *shown(main.paper_tables, main.figures),
        "",
        r"\section{Methods}",
        r"\input{methods}",
        "",
        r"\bibliographystyle{unsrtnat}",
        r"\bibliography{references}",
        "",
        r"\clearpage\appendix",
        r"\section{Further tables and figures}",
        *shown(
            (name for name in tables if name not in main.paper_tables),
            (name for name in figures if name not in main.figures),
        ),
        r"\end{document}",
        "",
    ]
    texts = {
        "main.tex": "\n".join(document),
        "methods.tex": prose.to_latex(methods),
        "methods.md": prose.to_markdown(methods),
        "references.bib": prose.bibliography(methods),
        **{f"tables/{name}.tex": text for name, text in tables.items()},
    }
    pictures = {f"{part.path}.pdf": part.pdf for parts in figures.values() for part in parts}
    return {path: text.encode() for path, text in texts.items()} | pictures
