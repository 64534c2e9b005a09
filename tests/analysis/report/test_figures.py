"""The layout and line styles of figures."""

import io
import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import regret
from analysis.report.figures import plots, row_plots
from analysis.report.figures.figure_spec import FigureSpec
from analysis.report.figures.plots import Curve, Labels
from analysis.report.figures.row_plots import RowEstimate, Tile
from analysis.report.figures.styles import LABEL_COLOURS, VERDICT_STYLES, styles
from analysis.report.widths import WIDTHS
from regret.learners import catalog
from streams.catalog import GROUPS
from tests.analysis.report.helpers import LONG, figure_texts
from tests.conftest import row, study


def layouts(learners, datasets, width):
    rng, x = np.random.default_rng(0), np.arange(1.0, 501)
    styled = styles(learners, list(catalog.PAPER))
    labels = Labels("A title " * 9, "step", "regret")

    def panels(mark):
        sizes = itertools.cycle([3e-7, 0.004, 1, 900, 70_000, 4e11])
        return {
            d: {name: mark(size) for name in learners}
            for d, size in zip(datasets, sizes, strict=False)
        }

    def curve(size):
        y = size * x ** rng.uniform(0.2, 1)
        return Curve(x, y, y / 2, y * 2)

    titled = {f"{name} vs gradient_boosting": lines for name, lines in panels(curve).items()}
    yield plots.curves(labels, titled, styled, width)
    yield plots.curves(labels, panels(curve), styled, width, log=True)
    rows = panels(lambda size: RowEstimate(size, 0, 2 * size, VERDICT_STYLES["slow"], "0.25%"))
    scales = {
        name: plots.scale_around("loss", each[learners[0]][:3]) for name, each in rows.items()
    }
    yield row_plots.intervals(Labels("T"), rows, scales, learners, width, legend=VERDICT_STYLES)
    yield row_plots.heat_map(Labels("T"), panels(lambda _: Tile("too short")), learners, width)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(
    ("learners", "datasets"),
    [(LONG, ["a"]), (["last"], GROUPS["online"]), (list(catalog.PAPER), GROUPS["all"][-6:])],
    ids=["long names", "one learner", "26 learners"],
)
def test_no_text_in_a_figure_is_too_small_cut_off_or_overlapping(width, learners, datasets):
    for whole in layouts(learners, datasets, WIDTHS[width]):
        parts = whole.parts()
        assert sum(len(part.panels) for part in parts) == len(whole.panels)
        figure = FigureSpec(parts[0]).figure()
        FigureCanvasAgg(figure).draw()
        assert figure.get_figwidth() * 72 == pytest.approx(WIDTHS[width].figure)
        assert figure.get_figheight() * 72 < 660
        texts = figure_texts(figure)
        assert min(text.get_fontsize() for text in texts) >= 7
        boxes = {text: text.get_window_extent().padded(-1.5) for text in texts}
        assert not [
            t for t in texts if not all(figure.bbox.contains(*p) for p in boxes[t].corners())
        ]
        # A slanted name's box is far larger than its letters.
        upright = [text for text in texts if text.get_rotation() in (0, 90)]
        assert not [
            (a, b) for a, b in itertools.combinations(upright, 2) if boxes[a].overlaps(boxes[b])
        ]


def test_line_styles_differ_without_colour_and_are_stable_for_a_learner():
    order, guests = list(catalog.PAPER), [f"model {number}" for number in range(12)]
    styled = styles([*guests, *order], order)
    shapes = {
        (s["marker"], s["linestyle"], s["markerfacecolor"] == "white", s["linewidth"])
        for s in styled.values()
    }
    assert len(shapes) == len(styled)
    assert styles(["knn_v5"], order)["knn_v5"] == styled["knn_v5"]


@pytest.mark.parametrize(("learners", "has_bands"), [("knn_v5,last", True), ("knn", False)])
def test_intervals_lie_under_the_curves_and_are_bands_only_for_few_learners(learners, has_bands):
    results = study(regret.Plateau, learners=learners, sizes=[5, 10, 20], seeds=2)
    ax = results.figure("plateau").axes[0]
    curves = [line for line in ax.lines if line.get_marker() != "None"]
    intervals = [each for each in [*ax.lines, *ax.collections] if each not in curves]
    assert max(each.zorder for each in intervals) < min(line.zorder for line in curves)
    assert bool(ax.collections) == has_bands


def test_a_curve_off_a_logarithmic_axis_is_counted_in_the_panels_title():
    x = np.arange(1.0, 9)
    lines = {"a": Curve(x, x), "b": Curve(x, x), "wild": Curve(x, 1e13 * x)}
    figure = plots.curves(Labels(""), {"d": lines}, styles([*lines], []), WIDTHS["page"], log=True)
    assert [panel.title for panel in figure.panels] == ["d (1 off the scale)"]


@pytest.fixture(scope="module")
def online(tmp_path_factory):
    settings = {"steps": 40, "seeds": 3, "comparator": "truth", "probes": 0}
    learners, out = [("mine", "knn_v5"), "last"], tmp_path_factory.mktemp("online")
    return study(learners=learners, datasets="original1,friedman2", out=out, **settings)


def test_a_figure_has_live_ticks_and_no_type_3_font(online):
    figure = online.figure("regret")
    figure.axes[0].set_xlim(1000, 2000)
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert "1500" in [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert b"/Type3" not in pdf.getvalue()


def test_the_verdict_figure_shows_alpha_and_the_level_against_three_lines(online):
    ax, found = online.figure("verdict").axes[0], row(online, "last", dataset="original1")
    *guides, _, last = ax.lines
    assert [line.get_xdata()[0] for line in guides] == [0, 0.5, 1]
    assert list(last.get_xdata()) == [found[f"exponent{end}"] for end in ("_low", "", "_high")]
    assert ax.texts[-1].get_text().strip() == f"{found['level']:.0%}"


def test_predictions_are_drawn_against_the_only_feature_or_else_the_target(online):
    one, several = online.figure("predictions_mine").axes
    assert (one.get_xlabel(), several.get_xlabel()) == ("feature", "target")
    x, target = one.lines[0].get_data()
    waves = 10 * np.sin(5 * np.pi * x / 100) + 10 * np.cos(6 * np.pi * x / 100)
    assert target == pytest.approx(x + waves, abs=0.05)
    drawn = {tuple(point) for line in several.lines[1:] for point in line.get_xydata()}
    steps = online.steps.filter(learner="mine", dataset="friedman2")
    assert drawn == set(steps.select("target", "prediction").rows())
    assert "predictions_last" not in online.layouts


def test_a_tile_of_the_growth_figure_has_the_colour_of_its_word(online):
    (panel,) = online.layouts["growth"]().panels
    colours = {
        (round(x.mean()), round(y.mean())): mark.style["color"]
        for mark in panel.marks
        for x, y in zip(mark.x, mark.y, strict=True)
    }
    assert colours == {(x, y): LABEL_COLOURS[word] for x, y, word, _ in panel.texts}
    assert len(set(colours.values())) > 1
