"""The table and figures that show the coverage and width of learners' predicted intervals."""

from functools import partial

import polars as pl

from analysis.report.figures import plots
from analysis.report.figures.marks import Layout
from analysis.report.figures.plots import Bands, Curve, Labels
from analysis.report.results import Layouts
from analysis.report.tables import Table
from analysis.report.text import number
from analysis.report.views.scores import Row, Scores
from analysis.stats.calibration import LEVELS, central_intervals, coverage_by_period

_MAX_BAND_FIGURES = 4
_MAX_STEPS_PLOTTED = 100


class Calibration:
    """The calibration frame, table and figures for the learners that predict distributions."""

    def __init__(self, view: Scores) -> None:
        self._view, self._bands = view, central_intervals(view.steps)
        display_order = [
            pl.col(column).replace_strict(names, range(len(names)), return_dtype=pl.Int64)
            for column, names in [("dataset", view.datasets), ("learner", view.learners)]
        ]
        self.frame = coverage_by_period(self._bands).sort(*display_order, "first_step", "level")
        self._learners = [name for name in view.learners if name in self.frame["learner"]]

    def table(self) -> Table:
        """Return the table of interval coverage and width, by dataset, learner and period."""

        def cells(row: Row) -> list[str]:
            covered, nominal = f"{row['coverage']:.0%}", f"{row['due']:.0%}"
            if abs(row["due"] - row["level"]) > 0.01:
                covered += f" ({nominal} due)"
            return [covered, number(row["width"])]

        rows = []
        for levels in self.frame.iter_slices(len(LEVELS)):
            first = levels.row(0, named=True)
            steps = " to ".join(map(str, sorted({first["first_step"], first["last_step"]})))
            measures = [cell for row in levels.iter_rows(named=True) for cell in cells(row)]
            count = f"{first['predictions']:,}"
            names = (self._view.label(first[name]) for name in ("dataset", "learner"))
            rows.append([*names, steps, *measures, count])
        header = [title for level in LEVELS for title in (f"in {level:.0%}", "width")]
        return Table(
            "Calibration: the share of targets in each central interval, and its mean width",
            ["dataset", "learner", "steps", *header, "rows"],
            rows,
            "Too few targets inside means over-confidence. Few samples cannot show every "
            "interval, so the nearest is used, and the share expected in it is given as “due”.",
            labels=3,
        )

    def layouts(self) -> Layouts:
        """Return the calibration figures: coverage, width, and a few learners' intervals."""
        if not self._learners:
            return {}
        figures: Layouts = {
            "calibration": self._coverage_figure,
            "width": self._width_figure,
        }
        for name in sorted(self._learners, key=lambda name: name not in self._view.own_learners)[
            :_MAX_BAND_FIGURES
        ]:
            figures[f"bands_{name}"] = partial(self._bands_figure, name)
        return figures

    def about_the_comparator(self) -> frozenset[str]:
        """Return the names of the table and the figures that show only the comparator."""
        view = self._view
        itself = [n for n in self._learners if all(view.is_comparator(d, n) for d in view.datasets)]
        shared = ["calibration", "width"] if itself == self._learners else []
        return frozenset([*shared, *(f"bands_{name}" for name in itself)])

    def on_request(self) -> Layouts:
        """Return a figure of intervals and targets for every learner that has intervals."""
        return {f"bands_{name}": partial(self._bands_figure, name) for name in self._learners}

    def _panels(self, column: str) -> dict[str, dict[str, Curve]]:
        """Return each learner's curve of a calibration column, in a panel per dataset and level."""
        panels: dict[str, dict[str, Curve]] = {}
        cells = self.frame.partition_by("dataset", "level", "learner", as_dict=True)
        for (dataset, level, learner), rows in cells.items():
            middles = ((rows["first_step"] + rows["last_step"]) / 2).to_numpy()
            lines = panels.setdefault(f"{self._view.label(dataset)}: {level:.0%} interval", {})
            values, nominal = rows[column].to_numpy(), rows["due"].to_numpy()
            lines[self._view.label(learner)] = Curve(middles, values, nominal_coverage=nominal)
        return panels

    def _coverage_figure(self) -> Layout:
        """Lay out the figure of interval coverage against the step."""
        title = "Share of targets inside each interval. Pale: the expected share"
        labels = Labels(title, "step", "coverage, %")
        return plots.coverage(labels, self._panels("coverage"), self._view.styles, self._view.width)

    def _width_figure(self) -> Layout:
        """Lay out the figure of mean interval width against the step."""
        labels = Labels("Mean width of each interval", "step", "width")
        view = self._view
        return plots.curves(labels, self._panels("width"), view.styles, view.width, log=True)

    def _bands_figure(self, learner: str) -> Layout:
        """Lay out the figure of one learner's predicted intervals and their targets."""
        panels = {}
        own = self._bands.filter(learner=learner, query=0)
        for (dataset,), rows in own.partition_by("dataset", as_dict=True).items():
            # If each seed has only one step, the x axis shows the seeds.
            along = "step" if rows["step"].n_unique() > 1 else "seed"
            if along == "step":
                rows = rows.filter(pl.col("seed") == pl.min("seed"))
            inner, outer = (rows.filter(level=level).sort(along) for level in LEVELS)
            at = plots.evenly_spaced(inner.height, _MAX_STEPS_PLOTTED)
            title = self._view.label(dataset)
            if along == "step":
                title += f", seed {rows['seed'][0]}"
            panels[title] = Bands(
                x=inner[along].to_numpy()[at],
                target=inner["target"].to_numpy()[at],
                inner=inner["low", "high"].to_numpy()[at],
                outer=outer["low", "high"].to_numpy()[at],
            )
        medians = own.group_by("level").agg(pl.median("nominal_coverage")).sort("level")
        nominal = medians["nominal_coverage"]
        name = self._view.label(learner)
        levels = f"{nominal[0]:.0%}"
        if nominal[0] < nominal[1]:
            levels += f" (dark) and {nominal[1]:.0%}"
        title = f"Targets, and the {levels} intervals of {name}"
        return plots.bands(Labels(title, along, "target"), panels, self._view.width)
