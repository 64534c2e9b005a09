"""The report as one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence

import jinja2

from analysis.text import printable


def render(
    results: object, images: Sequence[tuple[str, str, int]], command: str, study: str
) -> str:
    """Fill the template, which reads the `Results`.

    `images` holds each figure's title, its PNG in base 64, and its width in pixels.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("analysis"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("report.html")
    return template.render(results=results, images=images, command=command, study=study)
