"""The report of the `compare` study: each learner's loss and rank after a fixed history."""

from collections.abc import Sequence

import numpy as np

from analysis.report.figures import plots, row_plots
from analysis.report.figures.marks import Layout
from analysis.report.figures.plots import Labels
from analysis.report.figures.row_plots import RowEstimate, Tile
from analysis.report.options import ReportOptions
from analysis.report.prose import Sentence
from analysis.report.results import Emphasis, Results
from analysis.report.tables import Table
from analysis.report.text import NOTHING, counted, interval, number
from analysis.report.views.scores import STOPPED_EARLY_MARK, SUMMARY_SCHEMA
from analysis.report.views.study_view import MAX_DATASETS_IN_DETAIL, StudyView
from analysis.run_data import RunData
from analysis.stats.loss_array import LossArray, average_rank
from analysis.stats.steps import score

_FIRST_RANK_COLOUR = (70, 160, 220)
"""In the heat map of ranks, this fades to white at the last rank."""


def report(data: RunData, options: ReportOptions) -> Results:
    """Return the summary, tables and figures of a `compare` study."""
    return _ComparisonView(data, options).report()


class _ComparisonView(StudyView):
    """Builds the tables, figures and findings of a `compare` study."""

    def __init__(self, data: RunData, options: ReportOptions) -> None:
        super().__init__(data, score(data.questions, data.predictions, options.loss), options)
        self.rows = {
            (losses.dataset, name): self.summary_row(losses, name, self.rankings[losses.dataset])
            for losses in self.loss_arrays
            for name in self.learners_on(losses)
        }
        sizes = sorted(set(data.questions["step"]))
        # Each seed has one query, unless there is a test file, which one seed is asked all of.
        self.unit = "test row" if (data.questions["query"] > 0).any() else "seed"
        self.after = f"after {' or '.join(map(str, sizes))} examples"

    def report(self) -> Results:
        """Return the study's results, with ranks averaged over each group of datasets."""
        present = {
            group: members
            for group, datasets in self.options.dataset_groups.items()
            if (members := [dataset for dataset in datasets if dataset in self.datasets])
        }
        overall = {name: self._average_rank(name, self.datasets) for name in self.learners}
        ranked = {name: rank for name, rank in overall.items() if rank}
        columns = [*present.values(), self.datasets]
        average_ranks = Table(
            f"Average rank by group of datasets ({self.loss_name})",
            ["learner", *present, "overall"],
            [
                [self.label(name), *(self._average_cell(name, datasets) for datasets in columns)]
                for name in sorted(overall, key=lambda name: ranked.get(name, float("inf")))
            ],
            self.stopped_early_note.strip(),
        )
        errors, ranks = self._error_table(), self._rank_table()
        has_room = len(self.datasets) <= MAX_DATASETS_IN_DETAIL
        results = self.results(
            title="Comparison of learners",
            length=self.after,
            summary=self.with_regression_metrics(
                self.summarise(self.rows.values(), SUMMARY_SCHEMA)
            ),
            tables={"errors": errors, "average_ranks": average_ranks, "ranks": ranks},
            layouts={"errors": self._error_figure, "ranks": self._rank_figure},
            emphasis=Emphasis(
                terminal=[errors, ranks, average_ranks],
                page_tables=["errors", "average_ranks"],
                paper_tables=["errors" if has_room else "relative_loss", "average_ranks"],
                figures=["errors", "ranks"],
            ),
            ranked_on=self.after,
            scoring=[
                Sentence(
                    f"On each dataset, learners are ranked by mean loss over the {self.unit}s that "
                    "they share, and those ranks are then averaged"
                )
            ],
        )
        if self.unit == "seed":
            results.steps = self.steps.drop("query")
        return results

    def _average_rank(self, learner: str, datasets: Sequence[str]) -> float | None:
        return average_rank(learner, (self.rankings[dataset] for dataset in datasets))

    def _average_cell(self, learner: str, datasets: Sequence[str]) -> str:
        """Format a learner's average rank over datasets, with a mark if it stopped early."""
        if (rank := self._average_rank(learner, datasets)) is None:
            return NOTHING
        stopped_early = any(self.stopped_early(dataset, learner) for dataset in datasets)
        return f"{rank:.2f}{STOPPED_EARLY_MARK if stopped_early else ''}"

    def _error_table(self) -> Table:
        """Return the table of mean loss with its 95% interval, by learner and dataset."""

        def cell(losses: LossArray, learner: str) -> str:
            row, loss = self.rows[losses.dataset, learner], losses.loss[learner]
            count = int(np.count_nonzero(~np.isnan(loss)))
            extent = f" [{counted(count, self.unit)}]" if count < loss.size else ""
            return interval(row["mean_loss"], row["mean_loss_low"], row["mean_loss_high"]) + extent

        return self.by_dataset(
            f"Mean {self.loss_name} {self.after}",
            self.grid(cell),
            f"With 95% intervals over {self.unit}s." + self.invalid_note,
        )

    def _rank_table(self) -> Table:
        """Return the table of ranks, by learner and dataset."""
        ranks = self.grid(lambda losses, name: self.rank(losses.dataset, name))
        shared = [
            f"(shared {self.unit}s)",
            *(f"{each.shared:,}" for each in self.rankings.values()),
        ]
        return self.by_dataset(
            f"Rank by mean {self.loss_name}",
            [*ranks, shared],
            f"On the {self.unit}s that all ranked learners share."
            + self.stopped_early_note
            + self.invalid_note,
        )

    def _rank_figure(self) -> Layout:
        """Lay out the heat map of ranks, by learner and dataset."""

        def tile(dataset: str, learner: str) -> Tile:
            placements = self.rankings[dataset].placements
            if learner not in placements:
                return Tile(NOTHING)
            shade = (placements[learner].rank - 1) / max(len(placements) - 1, 1)
            red, green, blue = (round(end + shade * (255 - end)) for end in _FIRST_RANK_COLOUR)
            return Tile(self.rank(dataset, learner), f"#{red:02x}{green:02x}{blue:02x}")

        return self.heat_map(Labels(f"Rank by mean {self.loss_name} {self.after}"), tile)

    def _error_figure(self) -> Layout:
        """Lay out each learner's mean loss with its interval, with a panel per dataset."""
        panels: dict[str, dict[str, RowEstimate]] = {dataset: {} for dataset in self.datasets}
        scales = {}
        for dataset, panel in panels.items():
            rows = {
                n: self.rows[dataset, n] for n in self.plotted_learners if (dataset, n) in self.rows
            }
            means = {
                name: row["mean_loss"] for name, row in rows.items() if row["mean_loss"] is not None
            }
            far = plots.outliers(means, 12)
            for name, mean in means.items():
                style = self.styles[self.label(name)] | {"linewidth": 1.0}
                low, high = rows[name]["mean_loss_low"], rows[name]["mean_loss_high"]
                instead = f"{number(mean)} →" if name in far else ""
                panel[name] = RowEstimate(mean, low, high, style, instead=instead)
            ends = [each.high or each.value or 0 for each in panel.values() if not each.instead]
            scales[dataset] = plots.scale_around("loss", [0, *ends])
        return row_plots.intervals(
            Labels(f"Mean {self.loss_name} {self.after}, with 95% intervals"),
            self.labelled_panels(panels),
            self.labelled(scales),
            [*map(self.label, self.plotted_learners)],
            self.width,
            legend={},
        )
