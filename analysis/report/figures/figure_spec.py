"""Rendering a layout to PNG and PDF. matplotlib is slow to load, so it is imported on first use."""

import hashlib
import io
import pickle
import warnings
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from analysis.report import widths, wrapping
from analysis.report.figures import plots
from analysis.report.figures.marks import Layout

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RenderedFigure(NamedTuple):
    """The contents of a figure's PNG and PDF files."""

    png: bytes
    pdf: bytes
    """The PDF has no title, because a paper gives it a caption."""


class FigureSpec:
    """A figure that has not been drawn yet, with a hash that lets an unchanged one be reused."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def figure(self) -> "Figure":
        """Draw the layout as a new matplotlib figure."""
        from analysis.report.figures.drawing import draw

        return draw(self.layout)

    @cached_property
    def key(self) -> str:
        """A hash of everything that the image depends on, which is stored in its PNG and PDF."""
        pickler = pickle.Pickler(buffer := io.BytesIO())
        pickler.fast = True  # No memo, so that the hash ignores which objects are shared.
        pickler.dump((self.layout, _renderer_fingerprint()))
        return hashlib.sha256(buffer.getvalue()).hexdigest()[:32]

    def matches(self, picture: RenderedFigure) -> bool:
        """Return True if both files of a rendered figure carry this figure's hash."""
        return all(self.key.encode() in content for content in picture)

    def render(self) -> RenderedFigure:
        """Render the figure as PNG and PDF.

        The user's matplotlib settings are ignored, so that the files are the same on any machine.
        """
        import matplotlib.style
        from matplotlib.layout_engine import ConstrainedLayoutEngine
        from matplotlib.transforms import Bbox

        # A name in a script that the font lacks is drawn as boxes, with a warning for each.
        quiet, png, pdf = warnings.catch_warnings(action="ignore"), io.BytesIO(), io.BytesIO()
        with matplotlib.style.context("default"), quiet:
            figure = self.figure()
            for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
                if not axis.get_label_text():  # To place even an empty label, ticks are measured.
                    axis.set_label_coords(0.5, 0.5)
            # The panels are arranged once, and not again for each file.
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)
            light = {"compress_level": 2}  # The default takes as long as drawing does.
            figure.savefig(png, format="png", metadata={"Comment": self.key}, pil_kwargs=light)
            (title,) = figure.texts
            below_title = title.get_window_extent().y0 / figure.dpi
            title.set_visible(False)
            figure.savefig(
                pdf,
                format="pdf",
                metadata={"Keywords": self.key, "CreationDate": None},
                bbox_inches=Bbox.from_bounds(0, 0, figure.get_figwidth(), below_title),
            )
        return RenderedFigure(png.getvalue(), pdf.getvalue())


def warm_up() -> None:
    """Render an empty figure, to load matplotlib, its fonts and its PNG and PDF writers."""
    FigureSpec(plots.curves(plots.Labels("α"), {"": {}}, {}, widths.WIDTHS["column"])).render()


@cache
def _renderer_fingerprint() -> tuple[str, list[bytes]]:
    """Return matplotlib's version and the source of the drawing code, for a figure's hash."""
    sources = [
        *sorted(Path(__file__).parent.glob("*.py")),
        Path(widths.__file__),
        Path(wrapping.__file__),
    ]
    return version("matplotlib"), [source.read_bytes() for source in sources]
