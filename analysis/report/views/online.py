"""The report of the online study, `simulate`: its tables and figures of loss and regret."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from analysis.report.figures import plots
from analysis.report.figures.marks import Layout
from analysis.report.figures.plots import Curve, Labels
from analysis.report.options import ReportOptions
from analysis.report.results import Emphasis, Layouts, Results
from analysis.report.tables import Table
from analysis.report.text import NOTHING, counted, exponent, interval, number, per_cent
from analysis.report.views import online_methods, verdict_findings
from analysis.report.views.efficiency import Efficiency
from analysis.report.views.next_steps import next_steps
from analysis.report.views.phrases import by_outcome, on_some
from analysis.report.views.regrets import Regrets
from analysis.report.views.scores import SUMMARY_SCHEMA, Row
from analysis.report.views.study_view import (
    MAX_DATASETS_IN_DETAIL,
    MAX_LEARNERS_WITH_FIGURES,
    StudyView,
)
from analysis.report.views.verdicts import Verdicts
from analysis.run_data import Comparators, RunData
from analysis.stats.growth import CURVES, log_binned_means
from analysis.stats.loss_array import LossArray
from analysis.stats.probes import export_columns
from analysis.stats.regret import OnlineCurve
from analysis.stats.steps import score, with_regret

_SCHEMA = SUMMARY_SCHEMA | {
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
    "evidence": pl.String,
    "verdict_from": pl.Int64,
    "verdict_to": pl.Int64,
    **dict.fromkeys(["level", "level_low", "level_high"], pl.Float64),
}
_COMPARATORS = {
    "hindsight": "the best model fitted in hindsight to the whole stream",
    "cross-fitted": "the best model fitted in hindsight, and scored on held-out folds",
    "in-sample": "a model fitted in hindsight to the whole stream",
    "truth": "the true function",
    "best-learner": "the best of the learners",
    "online": "one of the learners",
}
_EFFICIENCY_NOTE = (
    "A baseline's curve comes from probes at doubling sizes. A learner is taken at its last step "
    "if it has probes on synthetic data, and otherwise over the last half of its steps."
)


def report(data: RunData, options: ReportOptions) -> Results:
    """Return the summary, tables and figures of an online study, whose data has comparators."""
    assert data.comparators
    return _OnlineView(data, data.comparators, options).report()


class _OnlineView(StudyView):
    """Builds the tables, figures and findings of an online study."""

    def __init__(self, data: RunData, comparators: Comparators, options: ReportOptions) -> None:
        steps = score(data.questions, data.predictions, options.loss)
        super().__init__(data, with_regret(steps, data.questions, comparators.losses), options)
        self.rules, self.regrets = comparators.rules, Regrets(self, comparators)
        self.comparators = self.regrets.comparators
        self.online_comparators = {
            dataset: name
            for dataset, name in self.comparators.items()
            if self.rules[dataset].kind in ("online", "best-learner")
        }
        self.curves, self.rows = self.regrets.curves, self.regrets.rows
        used = [
            self._rule_label(dataset) for dataset in self.datasets if dataset in self.comparators
        ]
        self.against = f"{self.loss_name}, {' or '.join(dict.fromkeys(used)) or 'no'} comparator"
        self.verdicts = Verdicts(self, self.regrets, self.against)

    def _rule_label(self, dataset: str) -> str:
        """Return the text for a dataset's comparator rule, with any learner's name as its label."""
        rule = self.rules[dataset]
        if rule.learner:
            return f"{rule.kind} {self.label(rule.learner)}"
        return self.label("truth") if rule.kind == "truth" else rule.kind

    def report(self) -> Results:
        """Return the study's results. With no comparator, they show loss but no regret."""
        summary = self.summarise(self.rows.values(), _SCHEMA)
        layouts: Layouts = {"loss": self._loss_figure}
        tables, verdicts = {"loss": self._loss_table()}, self.verdicts
        emphasis = Emphasis(
            terminal=[tables["loss"]],
            page_tables=["loss", "relative_loss"],
            paper_tables=["loss", "relative_loss"],
            figures=["loss"],
        )
        fits: Layouts = {f"fits_{name}": partial(self._fits_figure, name) for name in self.learners}
        if self.comparators:
            tables = {
                "verdict": verdicts.table(self._regret_grid(verdicts.cell)),
                "growth": self._growth_table(),
                "final_regret": self._final_table(),
                "regret": self._regret_table(),
                "fits": self._fits_table(),
                **tables,
            }
            in_paper = "verdict"
            if len(self.datasets) > MAX_DATASETS_IN_DETAIL:
                in_paper = "verdict_words"
                tables[in_paper] = verdicts.words_table(self._regret_grid)
            emphasis = Emphasis(
                terminal=verdicts.terminal_tables(partial(self._regret_grid, brief=True)),
                page_tables=["verdict", "relative_loss"],
                paper_tables=[in_paper, "relative_loss"],
                figures=["verdict", "regret"],
            )
            layouts = {
                "verdict": verdicts.figure,
                "regret": self._regret_figure,
                "excess": verdicts.excess_figure,
                "growth": verdicts.heat_map,
                **layouts,
                **{f"fits_{name}": fits[f"fits_{name}"] for name in self._featured_learners()},
            }
        if self.stopped_early_note:
            tables["shared_loss"] = self._shared_loss_table()
        longest = max(losses.all_curves.lengths.max() for losses in self.loss_arrays)
        results = self.results(
            title="Online regret",
            length=f"{'up to ' if self.grouped else ''}{counted(longest, 'step')}",
            summary=summary,
            tables=tables,
            layouts=layouts,
            emphasis=emphasis,
            ranked_on="over all steps",
            overview=verdict_findings.who_learns(self, verdicts),
            progress_of=partial(verdict_findings.progress, self, verdicts),
            scoring=online_methods.comparator_sentences(self.rules, self.comparators, self.label),
            efficiency=Efficiency(self, self.regrets.matches, note=_EFFICIENCY_NOTE),
        )
        on_tables = {name for name, info in self.data.datasets.items() if info.is_table}
        limits = {self.label(name): limit.kind for name, limit in self.regrets.limits.items()}
        results.methods += online_methods.verdict_paragraphs(
            summary, self.probes, on_tables, limits
        )
        if self.grouped:
            results.methods.append(online_methods.GROUPS_PARAGRAPH)
        if self.comparators:
            kinds = dict.fromkeys(_COMPARATORS[self.rules[d].kind] for d in self.comparators)
            results.scope += (
                " Regret is a learner's loss, summed over the steps, less that of a comparator: "
                f"{' or '.join(kinds)}."
            )
        results.steps = self.steps.drop("query")
        results.on_request |= fits
        results.notes += next_steps(self, verdicts.assessments)
        if not self.probes.is_empty():
            results.probes = export_columns(self.probes)
        return results

    def _featured_learners(self) -> list[str]:
        """Return the user's learners that have regret, or else the one that wins most datasets."""
        with_regret = {
            name for dataset, name in self.curves if not self.is_comparator(dataset, name)
        }
        own = [name for name in self.own_learners if name in with_regret]
        leaders = Counter(self.leader(dataset, list(with_regret)) for dataset in self.datasets)
        return own[:MAX_LEARNERS_WITH_FIGURES] or [n for n, _ in leaders.most_common(1) if n]

    def _size_note(self, losses: LossArray, learner: str) -> str:
        """Return a note such as " [40 steps]" if a curve has fewer steps or seeds than the run."""
        lengths, asked = self.curves[losses.dataset, learner].lengths, losses.all_curves.lengths
        answered = losses.steps[losses.step_index[~np.isnan(losses.loss[learner])]]
        if not len(lengths) and len(answered):  # It lacks the first step, and so has no regret.
            return f" [steps {answered.min():,} to {answered.max():,}]"
        counts = []
        if losses.has_groups and lengths.sum() < asked.sum():
            counts.append(f"{lengths.sum():,} of {asked.sum():,} steps")
        elif (horizon := lengths.max(initial=0)) < asked.max():
            counts.append(counted(horizon, "step"))
        if 0 < len(lengths) < len(asked):
            counts.append(counted(len(lengths), self.seed_noun))
        return f" [{', '.join(counts)}]" if counts else ""

    def _regret_grid(
        self, cell: Callable[[str, str], str], *, brief: bool = False
    ) -> list[list[str]]:
        """Return the rows of a table of regret by learner and dataset, without the comparator."""

        def shown(losses: LossArray, learner: str) -> str:
            if self.is_comparator(losses.dataset, learner):
                return "comparator"
            return cell(losses.dataset, learner) + self._size_note(losses, learner)

        rows = self.grid(shown, brief=brief)
        return [row for row in rows if set(row[1:]) != {"comparator"}] or rows

    def _number(self, column: str, dataset: str, learner: str) -> str:
        """Format one number of the summary."""
        return number(self.rows[dataset, learner].get(column))

    def _growth_table(self) -> Table:
        """Return the table of the paper's growth labels, by learner and dataset."""
        comparators = [
            "",
            *(f"vs {self.label(self.comparators.get(d, 'none'))}" for d in self.datasets),
        ]
        return self.by_dataset(
            f"Growth of regret ({self.against})",
            [comparators, *self._regret_grid(self.verdicts.label)],
            "The curve that fits cumulative regret with the highest R², as in Vacareanu et al. "
            "(2024). A costly start is enough to earn sqrt or log, so this is weaker evidence than "
            "the verdict." + self._parts_drawn_note() + self.invalid_note,
            is_coloured=True,
        )

    def _parts_drawn_note(self) -> str:
        """Return the table note on the groups and steps that curves cover, if that is not all."""
        return "".join(
            f" The curves are of {self.panel_title(name)}."
            for name in self.grouped
            if self.panel_title(name) != self.label(name)
        )

    def _final_table(self) -> Table:
        """Return the table of final regret, by learner and dataset."""
        title = f"Final regret, mean over {self.seed_noun}s ({self.against})"
        note = "Each group counts up to its own last step." if self.grouped else ""
        return self.by_dataset(
            title, self._regret_grid(partial(self._number, "final_regret")), note
        )

    def _loss_table(self) -> Table:
        """Return the table of mean loss, by learner and dataset."""
        title = f"Mean {self.loss_name}"
        note = "Each learner on all of its own rows." if self.stopped_early_note else ""
        note += self.invalid_note
        rows = self.grid(
            lambda losses, name: (
                self._number("mean_loss", losses.dataset, name) + self._size_note(losses, name)
            )
        )
        return self.by_dataset(title, rows, note.strip())

    def _shared_loss_table(self) -> Table:
        """Return the table of mean loss on the rows that all learners have, for unequal runs."""
        means: dict[tuple[str, str], float] = {}
        counts = []
        for losses in self.loss_arrays:
            names, common = losses.shared(losses.reliable)
            means |= {(losses.dataset, name): losses.loss[name][common].mean() for name in names}
            counts.append(f"{common.sum() if names else 0:,}")
        rows = self.grid(lambda losses, name: number(means.get((losses.dataset, name))))
        title = f"Mean {self.loss_name} on the rows that the learners share"
        return self.by_dataset(
            title, [*rows, ["(shared rows)", *counts]], self.invalid_note.strip()
        )

    def _detail_table(
        self, title: str, columns: Mapping[str, Callable[[Row], str]], note: str
    ) -> Table:
        """Return a table with a row per regret curve, given a formatter for each column.

        The counts of steps, seeds and invalid steps are added as columns, or to the note if
        constant.
        """
        counts = {"steps": "steps", "seeds": "seeds", "invalid": "invalid_steps"}
        for name, column in list(counts.items()):
            if len(values := {row[column] for row in self.rows.values()}) == 1:
                note += f" {name.capitalize()}: {values.pop():,} in every row."
                del counts[name]
        rows = [
            [
                *map(self.label, key),
                *(show(row) for show in columns.values()),
                *(f"{row[column]:,}" for column in counts.values()),
            ]
            for key, row in self.rows.items()
            if self.curves[key].regret is not None and not self.is_comparator(*key)
        ]
        header = ["dataset", "learner", *columns, *counts]
        return Table(f"{title} ({self.against})", header, rows, note + self.invalid_note, labels=2)

    def _regret_table(self) -> Table:
        """Return the table of each curve's final regret, late loss, late excess and rank."""
        row_counts = {row["shared_rows"] for row in self.rows.values() if row["rank"]}

        def rank(row: Row) -> str:
            shown = self.rank(row["dataset"], row["learner"])
            has_rows = row["rank"] and len(row_counts) > 1
            return f"{shown} ({row['shared_rows']:,} rows)" if has_rows else shown

        def final_regret(row: Row) -> str:
            losses = self.losses_on[row["dataset"]]
            return _with_interval("final_regret", row) + self._size_note(losses, row["learner"])

        return self._detail_table(
            "Final regret and late loss",
            {
                "final regret": final_regret,
                "late loss": lambda row: number(row["late_loss"]),
                "late excess": lambda row: number(row["late_excess"]),
                "level": partial(_with_interval, "level", format=per_cent),
                "rank": rank,
            },
            "Intervals are 95%. Late means the last half of the steps, and the level is the late "
            "excess as a share of the running mean's. Ranks are by mean loss on the rows that all "
            "share." + self.stopped_early_note,
        )

    def _fits_table(self) -> Table:
        """Return the table of each curve's R² values, exponent, verdict and evidence."""

        def r2(curve: str, row: Row) -> str:
            return NOTHING if row.get(f"r2_{curve}") is None else f"{row[f'r2_{curve}']:.3f}"

        return self._detail_table(
            "Fits and verdicts",
            {
                **{f"R² {curve}": partial(r2, curve) for curve in CURVES},
                "best fit": lambda row: row.get("best_fit", NOTHING),
                "exponent α": lambda row: exponent(*_with_ends("exponent", row)),
                "verdict": lambda row: row.get("verdict", NOTHING),
                "evidence": lambda row: row.get("evidence", NOTHING),
            },
            "R² is of the cumulative curve. α − 1 is the slope of the excess loss of one "
            "prediction over the later steps, with a 95% interval. Probes on synthetic data use "
            "more seeds than the steps do.",
        )

    def _panels(
        self, to_line: Callable[[OnlineCurve], Curve | None], *, with_comparator: bool
    ) -> dict[str, dict[str, Curve]]:
        """Return a figure panel for each dataset, with a line made from each learner's curve."""
        curves = {key: curve for key, curve in self.curves.items() if len(curve.steps)}
        return {
            dataset: {
                self.label(name): line
                for name in self.plotted_learners
                if with_comparator or not self.is_comparator(dataset, name)
                if (dataset, name) in curves and (line := to_line(curves[dataset, name]))
            }
            for dataset in self.datasets
        }

    def _regret_figure(self) -> Layout:
        """Lay out the figure of cumulative regret, with its mean and range over seeds."""

        def to_line(curve: OnlineCurve) -> Curve | None:
            if curve.regret is None:
                return None
            regret = curve.regret.cumulative()
            return Curve(curve.steps, regret.mean(0), regret.min(0), regret.max(0))

        several = any(len(curve.loss) > 1 for curve in self.curves.values())
        shown = f": mean and range over {self.seed_noun}s" if several else ""
        title = f"Cumulative regret{shown} ({self.against})"
        by_dataset = self._panels(to_line, with_comparator=False)
        panels = {
            self.panel_title(dataset): lines for dataset, lines in by_dataset.items() if lines
        }
        chosen = by_outcome(self.comparators)
        which = "; ".join(f"{self.quoted(name)}{on_some(self, chosen[name])}" for name in chosen)
        note = f"Lower is better, and a curve bends while it improves. The comparator is {which}."
        if not self.online_comparators and chosen.keys() & set(self.learners):
            note += " That is a fit in hindsight, and not the online learner of the same name."
        return plots.curves(Labels(title, "step", "regret", note), panels, self.styles, self.width)

    def _loss_figure(self) -> Layout:
        """Lay out the log-log figure of mean loss against the step."""

        def to_line(curve: OnlineCurve) -> Curve:
            mean = curve.loss.mean(axis=0)
            at_zero = (curve.steps == 0) & ~np.isnan(mean)  # Step 0 is a point of its own.
            later = (curve.steps > 0) & ~np.isnan(mean)
            if not later.any():
                return Curve(curve.steps[at_zero], mean[at_zero])
            middles, y = log_binned_means(mean[later])
            x = np.interp(middles, np.arange(1, later.sum() + 1), curve.steps[later])
            return Curve(np.append(curve.steps[at_zero], x), np.append(mean[at_zero], y))

        labels = Labels(f"Mean {self.loss_name} in widening windows of steps", "step", "loss")
        by_dataset = self._panels(to_line, with_comparator=True)
        panels = {self.panel_title(dataset): lines for dataset, lines in by_dataset.items()}
        return plots.curves(labels, panels, self.styles, self.width, log=True)

    def _fits_figure(self, learner: str) -> Layout:
        """Lay out the figure of one learner's regret, with the linear, sqrt and log fits."""
        shown_as = self.label(learner)
        styles = {shown_as: self.styles[shown_as] | {"linewidth": 1.8, "linestyle": "-"}}
        for name, dashes in zip(CURVES, [":", "--", "-."], strict=True):
            styles[f"{name} fit"] = {"color": "#777777", "linestyle": dashes, "linewidth": 0.8}
        panels = {}
        for (dataset, name), curve in self.curves.items():
            if name == learner and curve.regret and not self.is_comparator(dataset, name):
                mean = curve.regret.cumulative().mean(axis=0)
                lines = {shown_as: Curve(curve.steps, mean)}
                t = np.arange(1.0, len(curve.steps) + 1)
                fits = curve.assessment.growth.fits if curve.assessment else {}
                for shape, fit in fits.items():
                    fitted = fit.slope * CURVES[shape](t) + fit.intercept
                    # The log fit starts far below the data, and would squeeze the other lines.
                    shown = fitted >= min(mean.min(), 0) - 0.1 * np.ptp(mean)
                    lines[f"{shape} fit"] = Curve(curve.steps[shown], fitted[shown])
                best = self.verdicts.label(dataset, learner)
                panels[f"{self.panel_title(dataset)}: best fit {best}"] = lines
        title = f"Regret of {shown_as}, with the fits by R², which are no verdict ({self.against})"
        return plots.curves(Labels(title, "step", "regret"), panels, styles, self.width)


def _with_ends(column: str, row: Row) -> tuple[float | None, float | None, float | None]:
    """Return a summary column's value, and those of its `_low` and `_high` columns."""
    return row.get(column), row.get(f"{column}_low"), row.get(f"{column}_high")


def _with_interval(column: str, row: Row, format: Callable[[float], str] = number) -> str:
    """Format a summary column's value with its interval."""
    return interval(*_with_ends(column, row), format=format)
