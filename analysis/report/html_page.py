"""Rendering the report as one HTML file, which needs no other file and no network."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import jinja2

from analysis.report.figures import for_page
from analysis.report.figures.marks import Layout
from analysis.report.results import Results
from analysis.report.text import printable

_LEARNER_COLUMNS = {"learner", "against", "baseline", "model", "variant"}
"""A table's row is about the learners that it names under these headings."""


@cache
def template() -> jinja2.Template:
    """Return the page's compiled template."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis.report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # The template runs once, so optimising it would only take time.
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


def render(results: Results, figures: Mapping[str, Layout], command: str, study: str) -> str:
    """Return the text of `report.html`, with the command and study file that repeat the run."""
    templates = files("analysis.report") / "templates"
    script, css = ((templates / name).read_text("utf-8") for name in ("report.js", "report.css"))
    hidden = results.emphasis.files_only
    return template().render(
        results=results,
        tables={name: table for name, table in results.tables.items() if name not in hidden},
        # A heat map repeats a table, and the page shows the table.
        figures={n: f for n, f in figures.items() if n not in hidden and not f.is_heat_map},
        # The script knows a learner by its number, so that no name has to be escaped for it.
        numbers={label: number for number, label in enumerate(results.styles, 1)},
        learner_columns=_LEARNER_COLUMNS,
        for_page=for_page,
        css=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        command=command,
        study=study,
    )
