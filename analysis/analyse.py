"""`analyse`: from a run's data to its results. It is pure, and cannot ask a learner anything."""

import importlib
from collections.abc import Callable

import polars as pl

from analysis.report import html_page
from analysis.report.methods import build_methods, compile_templates
from analysis.report.options import ReportOptions
from analysis.report.results import Results
from analysis.report.views import comparison, online, plateau
from analysis.run_data import RunData

_VIEWS: dict[str, Callable[[RunData, ReportOptions], Results]] = {
    "simulate": online.report,
    "plateau": plateau.report,
    "compare": comparison.report,
}
"""For each study, the function that builds its summary, tables and figures."""


def analyse(data: RunData, options: ReportOptions) -> Results:
    """Score a run's predictions, and return its frames, tables, figures, findings and methods."""
    results = _VIEWS[data.study](data, options)
    results.steps = _with_groups(results.steps, data)
    results.methods = build_methods(data, options, scoring=results.methods)
    results.notes = [note.text for note in data.notes] + results.notes
    results.problems = [problem.text for problem in data.problems]
    return results


def warm_up() -> None:
    """Load now what the first analysis and its page would otherwise load."""
    importlib.import_module("scipy.special")
    compile_templates()
    html_page.template()


def _with_groups(steps: pl.DataFrame, data: RunData) -> pl.DataFrame:
    """Add the column `group`, which names each seed's group, if any table has groups."""
    if (groups := data.groups).is_empty():
        return steps
    return steps.join(groups, on=["dataset", "seed"], how="left", maintain_order="left")
