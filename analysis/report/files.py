"""Converting a study's results to the contents of its output files."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from analysis.report import html_page, paper
from analysis.report.figures.figure_spec import FigureSpec, RenderedFigure
from analysis.report.figures.marks import Layout
from analysis.report.results import Results
from analysis.report.tables import defused
from analysis.report.text import file_name, printable
from analysis.stats.steps import to_parquet

LAYOUT_VERSION = 3
"""Raise this whenever the same data would give other text in a table, the paper or the page.

`verify` derives those files again only in a folder that was written with today's layout.
"""

Render = Callable[[Mapping[str, FigureSpec]], Mapping[str, RenderedFigure]]
"""A function that renders figures, which are keyed by their file path without the suffix."""
PAPER = "paper"
"""The name of the folder for the LaTeX document."""


def build_files(results: Results, *, command: str, study: str, render: Render) -> dict[str, bytes]:
    """Return the content of every output file of a study, keyed by relative path.

    `command` is the command line that repeats the run, and `study` is the text of its study file.
    """
    every = {"steps": results.steps, "replies": results.replies, "probes": results.probes}
    frames = {f"{name}.parquet": frame for name, frame in every.items() if frame is not None}
    with ThreadPoolExecutor(1) as thread:  # Polars writes these beside the Python below.
        parquet = thread.map(to_parquet, frames.values())
        report = _report_files(results, command, study, render)
        return dict(zip(frames, parquet, strict=True)) | report


def _report_files(results: Results, command: str, study: str, render: Render) -> dict[str, bytes]:
    """Return the content of the summary, the tables, the page, the figures and the paper."""
    files = {"summary.csv": for_csv(results.summary).write_csv().encode()}
    latex_tables = {name: table.latex() for name, table in results.tables.items()}
    for name, table in results.tables.items():
        forms = {"md": table.markdown(), "tex": latex_tables[name], "csv": table.csv()}
        files |= {f"tables/{name}.{suffix}": text.encode() for suffix, text in forms.items()}

    layouts = {name: make() for name, make in results.layouts.items()}
    files["report.html"] = html_page.render(results, layouts, command, study).encode()

    figures = {f"figures/{file_name(name)}": layout for name, layout in layouts.items()}
    parts = {name: _split_for_pages(name, layout) for name, layout in layouts.items()}
    for its_parts in parts.values():
        figures |= its_parts
    pictures = render({path: FigureSpec(layout) for path, layout in figures.items()})
    for path, picture in pictures.items():
        files |= {f"{path}.png": picture.png, f"{path}.pdf": picture.pdf}

    paper_figures = {
        name: [
            paper.PaperFigure(path, part, pictures[path].pdf) for path, part in its_parts.items()
        ]
        for name, its_parts in parts.items()
    }
    bundle = paper.bundle(results, latex_tables, paper_figures)
    return files | {f"{PAPER}/{path}": content for path, content in bundle.items()}


def _split_for_pages(name: str, layout: Layout) -> dict[str, Layout]:
    """Split a figure that is taller than a page into numbered parts, keyed by path."""
    path, parts = f"figures/{file_name(name)}", layout.parts()
    if len(parts) == 1:
        return {path: layout}
    return {f"{path}-part{number}": part for number, part in enumerate(parts, 1)}


def for_csv(summary: pl.DataFrame) -> pl.DataFrame:
    """Escape any text in the summary that a terminal or a spreadsheet would execute."""
    safe = [
        pl.Series(column.name, [text and defused(printable(text)) for text in column], pl.String)
        for column in summary.select(pl.col(pl.String))
    ]
    return summary.with_columns(safe)
