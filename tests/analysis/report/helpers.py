"""Settings and functions that the tests of the report share."""

from matplotlib.text import Text

import regret
from analysis.report.figures.figure_spec import RenderedFigure
from analysis.report.files import build_files

LONG = [f"local:HuggingFaceTB/SmolLM2-135M-Instruct+{prompt}" for prompt in ("a", "arrows", "WWW")]
SMALL = {
    regret.Simulate: {"steps": 24, "comparator": "knn_v5", "probes": 40},
    regret.Plateau: {"sizes": [5, 10, 20], "queries": 3},
    regret.Compare: {"examples": 5},
}


def text_files(results):
    """Return the text of a report's files by path, without drawing its figures."""

    def skip_drawing(figures):
        return dict.fromkeys(figures, RenderedFigure(b"", b""))

    files = build_files(results, command="", study="", render=skip_drawing)
    return {path: content.decode(errors="replace") for path, content in files.items()}


def figure_texts(figure):
    """Return a figure's visible texts."""
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text().strip()]
