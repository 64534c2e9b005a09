"""The online study: regret, its growth, and the evidence for it."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from analysis.growth import CURVES, Growth, classify_growth
from analysis.intervals import Floats, mean_interval
from analysis.losses import loss_of
from analysis.panel import Panel, unbroken
from analysis.results import Context, Results
from analysis.steps import with_regret
from analysis.tables import Table
from analysis.text import NOTHING, counted, interval, number
from analysis.views.common import View
from analysis.views.scores import SUMMARY, Row, where

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from analysis.figures import Curve

_SCHEMA = SUMMARY | {
    "steps": pl.Int64,
    "seeds": pl.Int64,
    "comparator": pl.String,
    "comparator_rule": pl.String,
    **dict.fromkeys(["final_regret", "final_regret_low", "final_regret_high"], pl.Float64),
    **dict.fromkeys(["late_loss", "late_excess", "average_late_excess"], pl.Float64),
    "best_fit": pl.String,
    **dict.fromkeys([f"r2_{curve}" for curve in CURVES], pl.Float64),
    **dict.fromkeys(["exponent", "exponent_low", "exponent_high"], pl.Float64),
    "verdict": pl.String,
}
_SHADES = {"flat": 0.0, "sublinear": 0.2, "linear": 0.9}


@dataclass(frozen=True)
class _Cell:
    """One learner on one dataset, over the largest block of seeds and steps that has no gap."""

    row: Row
    steps: Floats
    loss: Floats
    regret: Floats | None = None
    growth: Growth | None = None


def analyse(
    questions: pl.DataFrame,
    steps: pl.DataFrame,
    comparator: pl.DataFrame,
    rules: Mapping[str, str],
    context: Context,
) -> Results:
    """`comparator` is as `steps.best_of` gives it, and `rules` says how each was chosen."""
    steps = with_regret(steps, questions, comparator)
    return _Online(questions, steps, comparator, rules, context).report()


class _Online(View):
    def __init__(
        self,
        questions: pl.DataFrame,
        steps: pl.DataFrame,
        comparator: pl.DataFrame,
        rules: Mapping[str, str],
        context: Context,
    ) -> None:
        super().__init__(questions, steps, context)
        self.rules = rules
        self.names: dict[str, str] = dict(
            comparator.select("dataset", "comparator").unique().rows()
        )
        used = [rules[dataset] for dataset in self.datasets if dataset in self.names]
        self.against = f"{self.loss_name}, {' or '.join(dict.fromkeys(used)) or 'no'} comparator"
        self.cells: dict[tuple[str, str], _Cell] = {}
        for panel in self.panels:
            mine = comparator.filter(pl.col("dataset") == panel.dataset)
            best, asked = panel.array(mine, mine["comparator_loss"])[..., 0], panel.questions
            error = panel.array(asked, asked["average"] - asked["target"])[..., 0]
            average = loss_of(error, context.loss)
            for learner in filter(panel.loss.__contains__, self.learners):
                self.cells[panel.dataset, learner] = self._cell(panel, learner, best, average)

    def _cell(self, panel: Panel, learner: str, best: Floats, average: Floats) -> _Cell:
        seeds, horizon = unbroken(panel.loss[learner][..., 0])
        block, late = np.s_[seeds, :horizon], np.s_[:, horizon // 2 :]
        loss, steps = panel.loss[learner][..., 0][block], panel.steps[:horizon].astype(float)
        row = self.row(panel, learner, self.rankings[panel.dataset]) | {
            "steps": horizon,
            "seeds": len(loss) if horizon else 0,
            "comparator": self.names.get(panel.dataset),
            "comparator_rule": self.rules[panel.dataset],
            "late_loss": loss[late].mean() if horizon else None,
        }
        if not horizon or panel.dataset not in self.names:
            return _Cell(row, steps, loss)
        excess, rows = loss - best[block], None if panel.rows is None else panel.rows[..., 0][block]
        final = mean_interval(excess * horizon, rows)
        row |= dict(
            zip(["final_regret", "final_regret_low", "final_regret_high"], final, strict=False)
        )
        row["late_excess"] = excess[late].mean()
        row["average_late_excess"] = (average - best)[block][late].mean()
        if learner in panel.unreliable:
            return _Cell(row, steps, loss, excess.cumsum(axis=1))
        # Two exact fits differ by rounding error, whose growth means nothing.
        rounding = loss_of(
            1e-12 * panel.questions["target"].abs().to_numpy().max(), self.context.loss
        )
        growth = classify_growth(np.where(abs(excess) > rounding, excess, 0), rows)
        row |= {f"r2_{name}": fit.r2 for name, fit in growth.fits.items()}
        for name in ("best_fit", "verdict", "exponent", "exponent_low", "exponent_high"):
            row[name] = getattr(growth, name)
        return _Cell(row, steps, loss, excess.cumsum(axis=1), growth)

    def report(self) -> Results:
        summary = self.summarise((cell.row for cell in self.cells.values()), _SCHEMA)
        drawings: dict[str, Callable[[], Figure]] = {"loss": self._loss_figure}
        headline, tables = {"loss": self._loss_table()}, {}
        fits: dict[str, Callable[[], Figure]] = {
            f"fits_{name}": partial(self._fits_figure, name) for name in self.learners
        }
        if self.names:
            tables = {"regret": self._regret_table(), "fits": self._fits_table()} | headline
            headline = {"growth": self._growth_table(), "final_regret": self._final_table()}
            guests = [name for name in self.learners if name not in self.context.catalog]
            leaders = Counter(filter(None, map(self.leader, self.datasets)))
            featured = guests[:8] or [name for name, _ in leaders.most_common(1)]
            drawings = {"regret": self._regret_figure, "growth": self._growth_figure} | drawings
            drawings |= {f"fits_{name}": fits[f"fits_{name}"] for name in featured}
        results = self.results(
            title="Online regret",
            summary=summary,
            headline=headline,
            tables=tables,
            drawings=drawings,
            findings=self._findings(),
        )
        results.steps, results.on_request = self.steps.drop("query"), fits
        return results

    def _findings(self) -> list[str]:
        longest = max(len(panel.steps) for panel in self.panels)
        findings = [self.scope(counted(longest, "step")), *self.leaders_finding()]
        judged = {key: cell.growth for key, cell in self.cells.items() if cell.growth}
        if not judged:
            return findings
        verdicts = Counter(growth.verdict for growth in judged.values())
        findings.append(
            f"Verdicts on {counted(len(judged), 'regret curve')} ({self.against}): "
            f"{', '.join(f'{count} {verdict}' for verdict, count in verdicts.most_common())}. "
            "They describe the steps that were run; no finite run proves a limit."
        )
        if doubted := sum(
            g.best_fit in ("sqrt", "log") and g.verdict in ("linear", "inconclusive")
            for g in judged.values()
        ):
            findings.append(
                f"The paper's R² rule calls {counted(doubted, 'curve')} sub-linear where the "
                "evidence does not: a costly start is enough to bend a cumulative curve."
            )
        for name in self.learners:
            own = {d: growth.verdict for (d, learner), growth in judged.items() if learner == name}
            if own and name not in self.context.catalog:
                findings.append(f"Verdict on {name}: {where(own)}.")
        return findings

    def contrast_table(self, contrasts: pl.DataFrame) -> Table:
        """Steps come in order here, so the table can also say who is ahead, and since when."""

        def ahead(row: Row) -> str:
            leader = row["learner" if row["difference"] < 0 else "against"]
            return f"{leader} from step {row['settled_from']}" if row["settled_from"] else NOTHING

        table = super().contrast_table(contrasts)
        rows = zip(table.rows, contrasts.iter_rows(named=True), strict=True)
        return replace(
            table,
            header=[*table.header, "ahead"],
            rows=[[*cells, ahead(row)] for cells, row in rows],
            note=f"{table.note} Ahead means in cumulative loss, from that step on, whatever the "
            "interval.",
        )

    def _extent(self, panel: Panel, learner: str) -> str:
        """Says so if a cell rests on fewer steps or seeds than the study has."""
        row, (seeds, steps, _) = self.cells[panel.dataset, learner].row, panel.loss[learner].shape
        less = []
        if row["steps"] < steps:
            less.append(counted(row["steps"], "step"))
        if 0 < row["seeds"] < seeds:
            less.append(counted(row["seeds"], "seed"))
        return f" [{', '.join(less)}]" if less else ""

    def _label(self, dataset: str, learner: str) -> str:
        growth = self.cells[dataset, learner].growth
        if growth is None:
            return NOTHING
        claim = {"linear": "linear", "sqrt": "sublinear", "log": "sublinear"}.get(growth.best_fit)
        if claim in (None, growth.verdict):
            return growth.best_fit.replace("_", " ")
        return f"{growth.best_fit} ({growth.verdict.replace('inconclusive', '?')})"

    def _by_dataset(self, cell: Callable[[str, str], str]) -> list[list[str]]:
        return self.grid(lambda panel, name: cell(panel.dataset, name) + self._extent(panel, name))

    def _column(self, column: str) -> list[list[str]]:
        return self._by_dataset(
            lambda dataset, name: number(self.cells[dataset, name].row.get(column))
        )

    def _growth_table(self) -> Table:
        comparators = ["", *(f"vs {self.names.get(d, 'none')}" for d in self.datasets)]
        return Table(
            f"Growth of regret ({self.against})",
            ["learner", *self.datasets],
            [comparators, *self._by_dataset(self._label)],
            "The label is the best fit by R², as in the paper. Unless the step-by-step evidence "
            "bears it out, the verdict follows in brackets: flat if regret has stopped growing "
            "or falls, ? if inconclusive (add seeds or steps)." + self.invalid_note,
        )

    def _final_table(self) -> Table:
        title = f"Final regret, mean over seeds ({self.against})"
        return Table(title, ["learner", *self.datasets], self._column("final_regret"))

    def _loss_table(self) -> Table:
        title, header = f"Mean {self.loss_name}", ["learner", *self.datasets]
        return Table(title, header, self._column("mean_loss"), self.invalid_note.strip())

    def _detail(self, title: str, columns: Mapping[str, Callable[[Row], str]], note: str) -> Table:
        counts = {"steps": "steps", "seeds": "seeds", "invalid": "invalid_steps"}
        for name, column in list(counts.items()):
            if len(values := {cell.row[column] for cell in self.cells.values()}) == 1:
                note += f" {name.capitalize()}: {values.pop():,} in every row."
                del counts[name]
        rows = [
            [
                *key,
                *(show(cell.row) for show in columns.values()),
                *(f"{cell.row[column]:,}" for column in counts.values()),
            ]
            for key, cell in self.cells.items()
            if cell.regret is not None
        ]
        header = ["dataset", "learner", *columns, *counts]
        return Table(f"{title} ({self.against})", header, rows, note + self.invalid_note, labels=2)

    def _regret_table(self) -> Table:
        def rank(row: Row) -> str:
            return f"{row['rank']} ({row['shared_rows']:,} rows)" if row["rank"] else NOTHING

        return self._detail(
            "Final regret and late loss",
            {
                "final regret": partial(_with_interval, "final_regret"),
                "late loss": lambda row: number(row["late_loss"]),
                "late excess": lambda row: number(row["late_excess"]),
                "of average": lambda row: number(row["average_late_excess"]),
                "rank": rank,
            },
            "Intervals are 95%. Late means the last half of the steps, and the running mean's late "
            "excess is there for scale. Ranks are by mean loss on the rows that all share.",
        )

    def _fits_table(self) -> Table:
        def r2(curve: str, row: Row) -> str:
            return NOTHING if row.get(f"r2_{curve}") is None else f"{row[f'r2_{curve}']:.3f}"

        return self._detail(
            "Fits and verdicts",
            {
                **{f"R² {curve}": partial(r2, curve) for curve in CURVES},
                "best fit": lambda row: row.get("best_fit", NOTHING),
                "exponent α": partial(_with_interval, "exponent"),
                "verdict": lambda row: row.get("verdict", NOTHING),
            },
            "Regret grows as t^α after the first quarter of the steps; the interval is 95%.",
        )

    def _panels(self, curve: Callable[[_Cell], "Curve | None"]) -> dict[str, dict[str, "Curve"]]:
        cells = {key: cell for key, cell in self.cells.items() if len(cell.steps)}
        return {
            dataset: {
                name: line
                for name in self.drawn
                if (dataset, name) in cells and (line := curve(cells[dataset, name]))
            }
            for dataset in self.datasets
        }

    def _regret_figure(self) -> "Figure":
        from analysis import figures

        def curve(cell: _Cell) -> figures.Curve | None:
            if (regret := cell.regret) is None:
                return None
            return figures.Curve(cell.steps, regret.mean(0), regret.min(0), regret.max(0))

        several = any(len(cell.loss) > 1 for cell in self.cells.values())
        shown = ": mean and range over seeds" if several else ""
        title = f"Cumulative regret{shown} ({self.against})"
        panels = {f"{d} vs {self.names[d]}": p for d, p in self._panels(curve).items() if p}
        return figures.curves(figures.Labels(title, "step", "regret"), panels, self.styles)

    def _loss_figure(self) -> "Figure":
        from analysis import figures

        def curve(cell: _Cell) -> figures.Curve:
            count = len(cell.steps)
            ends = np.geomspace(min(4, count), count, int(2 * np.log(count / 4 + 1)) + 2)
            edges = np.unique([0, *ends.round().astype(int)])
            x, y = (
                np.add.reduceat(values, edges[:-1]) / np.diff(edges)
                for values in (cell.steps, cell.loss.mean(axis=0))
            )
            return figures.Curve(x, y)

        labels = figures.Labels(
            f"Mean {self.loss_name} in widening windows of steps", "step", "loss"
        )
        return figures.curves(labels, self._panels(curve), self.styles, log=True)

    def _fits_figure(self, learner: str) -> "Figure":
        from analysis import figures

        styles: dict[str, dict[str, Any]] = {learner: self.styles[learner] | {"linewidth": 2.4}}
        for name, colour, dashes in zip(
            CURVES, ["#555555", "#0072b2", "#d55e00"], [":", "--", "-."], strict=True
        ):
            styles[f"{name} fit"] = {"color": colour, "linestyle": dashes, "linewidth": 1.1}
        panels = {}
        for (dataset, name), cell in self.cells.items():
            if name == learner and cell.regret is not None:
                mean = cell.regret.mean(axis=0)
                lines = {learner: figures.Curve(cell.steps, mean)}
                t = np.arange(1.0, len(cell.steps) + 1)
                fits = cell.growth.fits if cell.growth else {}
                for curve, fit in fits.items():
                    fitted = fit.slope * CURVES[curve](t) + fit.intercept
                    # The log fit starts far below, and would take most of the panel.
                    shown = fitted >= min(mean.min(), 0) - 0.1 * np.ptp(mean)
                    lines[f"{curve} fit"] = figures.Curve(cell.steps[shown], fitted[shown])
                panels[f"{dataset}: {self._label(dataset, learner)}"] = lines
        title = f"Regret of {learner}, with the three fits ({self.against})"
        return figures.curves(figures.Labels(title, "step", "regret"), panels, styles)

    def _growth_figure(self) -> "Figure":
        from analysis import figures

        def cell(learner: str, dataset: str) -> tuple[str, float | None]:
            found = self.cells.get((dataset, learner))
            if not found or not (growth := found.growth):
                return NOTHING, None
            return f"{growth.best_fit}\n({growth.verdict})", _SHADES.get(growth.verdict)

        title = f"Best fit by R², and in brackets and colour the verdict ({self.against})"
        return figures.heat_map(figures.Labels(title), self.datasets, self.blocks, cell)


def _with_interval(column: str, row: Row) -> str:
    return interval(row.get(column), row.get(f"{column}_low"), row.get(f"{column}_high"))
