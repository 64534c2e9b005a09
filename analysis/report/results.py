"""`Results`: what the analysis of a run returns."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from analysis.report.figures.figure_spec import FigureSpec
from analysis.report.figures.marks import Layout
from analysis.report.figures.styles import Styles
from analysis.report.prose import Finding, Paragraph
from analysis.report.tables import Table, as_markdown
from analysis.report.text import one_line, printable
from analysis.report.widths import WidthName

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Layouts = dict[str, Callable[[], Layout]]
"""Figures by name, each as a function, so that a layout is computed only if it is drawn."""
_MAX_LINE_LENGTH = 100
_MAX_LEARNERS_IN_FULL = 3
"""With findings on more learners than this, the terminal has only the main point of each."""


@dataclass(frozen=True, kw_only=True)
class Emphasis:
    """Which of a study's tables and figures come first, and which are only written as files."""

    terminal: list[Table]
    """Forms of the answer, from the fullest to the narrowest. The first that fits is printed."""
    page_tables: list[str]
    paper_tables: list[str]
    figures: list[str]
    requested_tables: list[str] = field(default_factory=list)
    """Tables that the user's options asked for, which the terminal shows before the answer."""
    files_only: frozenset[str] = frozenset()
    """The tables and figures that are about the comparator alone."""


@dataclass(repr=False)
class Results:
    """A study's findings, data frames, tables and figures, as `run` returns them.

    Printing it shows the main table and the findings. The frames are polars data frames, and
    `docs/outputs.md` lists their columns. A frame is None if the study has nothing for it.

    Attributes
    ----------
    steps
        A frame with a row for each prediction.
    summary
        A frame with a row for each dataset and learner.
    contrasts
        A frame with a row for each pair of learners that was compared on a dataset.
    replies
        A frame with a row for each reply of a language model.
    probes
        A frame with a row for each extra prediction that was made for a verdict.
    calibration
        A frame that says how often the predicted intervals held their targets.
    efficiency
        A frame that says how many examples each baseline needs to match each of your learners.
    tables
        The report's tables by name. Each has `text()`, `markdown()`, `latex()` and `csv()`.
    notes
        Sentences on what the run assumed, changed or left out.
    problems
        Sentences on why some steps are not done. The list is empty if the run is complete.
    """

    title: str
    scope: str
    """A sentence on the study's size."""
    found: list[Finding]
    steps: pl.DataFrame
    summary: pl.DataFrame
    contrasts: pl.DataFrame
    tables: dict[str, Table]
    layouts: Layouts
    """The figures that the report includes."""
    emphasis: Emphasis
    styles: Styles
    """The line style of each learner, by its label."""
    methods: list[Paragraph]
    width: WidthName
    replies: pl.DataFrame | None = None
    probes: pl.DataFrame | None = None
    calibration: pl.DataFrame | None = None
    efficiency: pl.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The reasons why some steps are still pending."""
    on_request: Layouts = field(default_factory=dict)
    """The figures that `figure` can draw even if the report does not include them."""

    @property
    def complete(self) -> bool:
        """True if no step is still pending."""
        return not self.problems

    @property
    def findings(self) -> list[str]:
        """The findings, as paragraphs of plain text. The last paragraph gives the study's size."""
        return [*(finding.text for finding in self.found), self.scope]

    def figure(self, name: str) -> "Figure":
        """Draw the named figure as a new matplotlib `Figure`.

        Give the name of a figure in the report, or `fits_LEARNER`, `predictions_LEARNER` or
        `bands_LEARNER`.
        """
        layouts = self.layouts | self.on_request
        if name not in layouts:
            raise KeyError(f"There is no figure {name!r}. Choose from {', '.join(layouts)}.")
        return FigureSpec(layouts[name]()).figure()

    def text(self, width: int = 80, *, colour: bool = False) -> str:
        """Return the main table and the findings for a terminal that is `width` columns wide."""
        forms = self.emphasis.terminal
        answer = min(forms, key=lambda form: len(form.text_blocks(width)))
        tables = [*(self.tables[name] for name in self.emphasis.requested_tables), answer]
        is_brief = sum(bool(each.learner) for each in self.found) > _MAX_LEARNERS_IN_FULL
        findings = [
            textwrap.fill(
                one_line(each.sentences[0] if is_brief and each.learner else each.text),
                min(width, _MAX_LINE_LENGTH),
                initial_indent="- ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            for each in self.found
        ]
        return "\n\n".join([*(t.text(width, colour=colour) for t in tables), "\n".join(findings)])

    def __repr__(self) -> str:
        return "\n\n".join([self.text(), *map(printable, self.problems)])

    def _repr_markdown_(self) -> str:
        """Return the findings, the main table and any problems as Markdown, for a notebook."""
        parts = [f"{as_markdown(finding)}\n" for finding in self.findings]
        parts.append(self.tables[self.emphasis.page_tables[0]].markdown())
        if self.problems:
            problems = Table("This run is incomplete", ["why"], [[p] for p in self.problems])
            parts.insert(0, problems.markdown())
        return "\n".join(parts)
