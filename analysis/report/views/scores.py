"""A study's scored steps by dataset and learner, with the helpers that tables and figures share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from analysis.losses import LOSSES
from analysis.report.figures import row_plots
from analysis.report.figures.marks import Layout
from analysis.report.figures.plots import Labels
from analysis.report.figures.row_plots import Tile
from analysis.report.figures.styles import Styles, styles
from analysis.report.options import ReportOptions
from analysis.report.prose import listed
from analysis.report.tables import Table
from analysis.report.text import NOTHING, counted
from analysis.report.views.prompt_pairs import prompt_pairs
from analysis.report.widths import WIDTHS
from analysis.run_data import RunData, Schema
from analysis.stats.intervals import Estimate
from analysis.stats.loss_array import (
    MAX_INVALID_SHARE,
    LossArray,
    Ranking,
    largest_complete_block,
    loss_arrays,
)
from analysis.stats.probes import score_probes, usable_probes
from analysis.stats.regression_metrics import regression_metrics
from analysis.stats.steps import USAGE, partition, total

Row = dict[str, Any]
_T = TypeVar("_T")
_MAX_VARIANTS_PLOTTED = 10
STOPPED_EARLY_MARK = "†"
"""This follows the rank of a learner that stopped early."""

SUMMARY_SCHEMA: Schema = {
    "dataset": pl.String,
    "learner": pl.String,
    "loss_function": pl.String,
    "mean_loss": pl.Float64,
    "mean_loss_low": pl.Float64,
    "mean_loss_high": pl.Float64,
    "invalid_steps": pl.Int64,
    "rank": pl.Int64,
    "shared_mean_loss": pl.Float64,
    "shared_rows": pl.Int64,
    **dict.fromkeys(["relative_loss", "relative_loss_low", "relative_loss_high"], pl.Float64),
}
"""These columns of `summary.csv` are common to all studies."""


def estimate_columns(name: str, estimate: Estimate | None) -> Row:
    """Return an estimate as the columns `name`, `name_low` and `name_high`."""
    mean, low, high, _ = estimate or (None,) * 4
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


class Scores:
    """A study's losses and rankings on each dataset, with its display labels and line styles."""

    def __init__(self, data: RunData, steps: pl.DataFrame, options: ReportOptions) -> None:
        self.data, self.steps, self.options = data, steps, options
        self.grouped = [name for name, info in data.datasets.items() if info.has_groups]
        """The datasets whose seeds are groups, and so may differ in length."""
        self.loss_arrays = loss_arrays(
            data.questions, steps, options.loss, drop_runs=options.drop_runs, grouped=self.grouped
        )
        self.losses_on = {losses.dataset: losses for losses in self.loss_arrays}
        self.datasets = list(self.losses_on)
        self.invalid_count = sum(sum(losses.invalid.values()) for losses in self.loss_arrays)
        self.learners = list(data.learners)
        self.prompt_pairs = prompt_pairs(data.learners)
        self.rankings = {losses.dataset: losses.ranking() for losses in self.loss_arrays}
        self.loss_name, self.width = LOSSES[options.loss].title, WIDTHS[options.width]
        self.own_learners = [
            name for name, info in data.learners.items() if not (info.is_baseline or info.made_from)
        ]
        """The language models, the imports and the user's own learners."""
        self.seed_noun = "group" if self.grouped == list(data.datasets) else "seed"
        self.online_comparators: dict[str, str] = {}
        """For each dataset whose comparator is one of the run's learners, that learner."""

    def is_comparator(self, dataset: str, learner: str) -> bool:
        """Return True if regret on a dataset is measured against this very learner."""
        return self.online_comparators.get(dataset) == learner

    @cached_property
    def relative_losses(self) -> dict[tuple[str, str], Estimate | None]:
        """By dataset and learner, the loss over all steps as a multiple of the running mean's."""
        return {
            (losses.dataset, name): losses.relative_loss(name)
            for losses in self.loss_arrays
            for name in self.learners_on(losses)
        }

    @cached_property
    def probes(self) -> pl.DataFrame:
        """All the run's probes, scored."""
        return score_probes(self.data.probes, self.options.loss)

    @cached_property
    def usable_probes(self) -> dict[tuple[str, str], pl.DataFrame]:
        """By dataset and learner, the scored probes that describe the end of the learner's run."""
        usable = {}
        for (dataset, name), probes in partition(self.probes, "dataset", "learner").items():
            losses = self.losses_on[dataset]
            if name in losses.reliable:
                _, horizon = largest_complete_block(losses.loss[name][..., 0])
                last_step = int(losses.steps[horizon - 1]) if horizon else 0
                drop_runs = self.options.drop_runs
                usable[dataset, name] = usable_probes(probes, last_step, drop_runs=drop_runs)
        return usable

    def label(self, name: str) -> str:
        """Return the name to show in tables and figures for a learner or a dataset."""
        return self.options.label(name)

    def quoted(self, learner: str) -> str:
        """Return a learner's label for a sentence, where `last` could be read as a plain word."""
        return f"“{self.label(learner)}”"

    def panel_title(self, dataset: str) -> str:
        """Return a dataset's label, with the groups and steps that its curves show if not all."""
        losses = self.losses_on[dataset]
        if not losses.has_groups:
            return self.label(dataset)
        every = losses.all_curves
        shown = every.largest_block().lengths
        if shown.sum() == every.lengths.sum():
            return self.label(dataset)
        groups = f"{len(shown):,} of {len(every.lengths):,} groups"
        return f"{self.label(dataset)} ({groups}, {counted(shown[0], 'step')})"

    def labelled(self, by_name: Mapping[str, _T]) -> dict[str, _T]:
        """Replace the learner or dataset names that key a mapping by their display labels."""
        return {self.label(name): value for name, value in by_name.items()}

    def labelled_panels(self, panels: Mapping[str, Mapping[str, _T]]) -> dict[str, dict[str, _T]]:
        """Replace the keys of a mapping by dataset, and then by learner, with display labels."""
        return {self.label(dataset): self.labelled(panel) for dataset, panel in panels.items()}

    def learners_on(self, losses: LossArray) -> list[str]:
        """Return the learners that have any prediction on a dataset, in display order."""
        return [name for name in self.learners if name in losses.loss]

    def summary_row(
        self, losses: LossArray, learner: str, ranking: Ranking, at: Any = slice(None)
    ) -> Row:
        """Return the summary columns that all studies have, for one learner on one dataset."""
        placement = ranking.placements.get(learner)
        is_whole = at == slice(None)
        key = losses.dataset, learner
        relative = self.relative_losses[key] if is_whole else losses.relative_loss(learner, at)
        return {
            "dataset": losses.dataset,
            "learner": learner,
            "loss_function": self.options.loss,
            **estimate_columns("mean_loss", losses.mean_loss(losses.loss[learner], at)),
            **estimate_columns("relative_loss", relative),
            "invalid_steps": losses.invalid[learner],
            "rank": placement and placement.rank,
            "shared_mean_loss": placement and placement.loss,
            "shared_rows": placement and placement.rows,
        }

    def summarise(
        self, rows: Iterable[Row], schema: Schema, by: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Build the summary frame from its rows, adding any totals of tokens and cost."""
        summary, keys = pl.DataFrame(list(rows), schema=schema), ["dataset", "learner", *by]
        if USAGE[0] not in self.steps.columns:
            return summary
        usage = self.steps.group_by(keys).agg(total(column) for column in USAGE)
        return summary.join(usage, on=keys, how="left", maintain_order="left")

    def with_regression_metrics(
        self, summary: pl.DataFrame, by: Sequence[str] = ()
    ) -> pl.DataFrame:
        """Add the columns `rmse` and `r_squared` to a summary."""
        keys = ["dataset", "learner", *by]
        metrics = regression_metrics(self.steps, keys, drop_runs=self.options.drop_runs)
        return summary.join(metrics, on=keys, how="left", maintain_order="left")

    def leader(self, dataset: str, among: Sequence[str] | None = None) -> str | None:
        """Return the learner with the lowest loss on a dataset, ignoring any that stopped early."""
        placements = self.rankings[dataset].placements
        finished = [name for name, placement in placements.items() if not placement.stopped_early]
        names = [name for name in finished if among is None or name in among]
        return min(names, key=lambda name: placements[name].loss, default=None)

    def stopped_early(self, dataset: str, learner: str) -> bool:
        """Return True if a learner is ranked on a dataset, but on fewer rows than others."""
        placement = self.rankings[dataset].placements.get(learner)
        return placement is not None and placement.stopped_early

    def rank(self, dataset: str, learner: str) -> str:
        """Format a learner's rank on a dataset, with a mark if it stopped early."""
        placement = self.rankings[dataset].placements.get(learner)
        if placement is None:
            return NOTHING
        return (
            f"{placement.rank}{STOPPED_EARLY_MARK}"
            if placement.stopped_early
            else str(placement.rank)
        )

    @property
    def stopped_early_note(self) -> str:
        """The table note that explains the mark for stopping early, or "" if no learner did."""
        placements = (p for ranking in self.rankings.values() for p in ranking.placements.values())
        if not any(placement.stopped_early for placement in placements):
            return ""
        return (
            f" {STOPPED_EARLY_MARK} It stopped early or began late. This is where it stands on its "
            "own rows, and it changes no rank of those that have more."
        )

    @cached_property
    def plotted_learners(self) -> list[str]:
        """The learners that figures show: all but the variants of a large search that never win."""
        search = self.options.search
        winners = {self.leader(dataset, search) for dataset in self.datasets}
        if sum(name in search for name in self.learners) <= _MAX_VARIANTS_PLOTTED:
            return list(self.learners)
        return [name for name in self.learners if name not in search or name in winners]

    @cached_property
    def styles(self) -> Styles:
        """The line style of each learner, keyed by its display label.

        A search has too many variants for each to have a fixed style, so only those plotted get
        an early place in the order of styles.
        """
        search = self.options.search
        catalog = [
            name
            for name in self.options.catalog
            if name in self.plotted_learners or name not in search
        ]
        hidden = [name for name in self.learners if name not in self.plotted_learners]
        return self.labelled(styles(self.learners, [*catalog, *hidden]))

    def heat_map(self, labels: Labels, tile: Callable[[str, str], Tile]) -> Layout:
        """Lay out a heat map of learners by datasets, with cells from `tile(dataset, learner)`."""
        tiles = {d: {name: tile(d, name) for name in self.plotted_learners} for d in self.datasets}
        names = [*map(self.label, self.plotted_learners)]
        return row_plots.heat_map(labels, self.labelled_panels(tiles), names, self.width)

    def by_dataset(
        self, title: str, rows: list[list[str]], note: str = "", *, is_coloured: bool = False
    ) -> Table:
        """Return a table of the given rows, with a header of "learner" and then each dataset."""
        header = ["learner", *map(self.label, self.datasets)]
        return Table(title, header, rows, note, across="dataset", is_coloured=is_coloured)

    def grid(
        self, cell: Callable[[LossArray, str], str], *, brief: bool = False
    ) -> list[list[str]]:
        """Return the rows of a learner-by-dataset table, noting any invalid steps in each cell.

        A `brief` one has only the learners that figures show.
        """

        def shown(losses: LossArray, learner: str) -> str:
            if learner not in losses.loss:
                return NOTHING
            invalid = losses.invalid[learner]
            text = cell(losses, learner)
            return f"{text} [{invalid:,} invalid]" if invalid else text

        return [
            [self.label(name), *(shown(losses, name) for losses in self.loss_arrays)]
            for name in (self.plotted_learners if brief else self.learners)
        ]

    @property
    def invalid_note(self) -> str:
        """The table note on how invalid steps were handled, or "" if there were none."""
        if not self.invalid_count:
            return ""
        if self.options.drop_runs:
            return " A seed with an invalid step is left out for that learner."
        return (
            " An invalid step is charged the running mean; past "
            f"{MAX_INVALID_SHARE:.0%} of them there is no verdict, label or rank."
        )

    def pairs_with_plain(self, prompt: str) -> list[tuple[str, str]]:
        """Pair each language model that used a given prompt with itself under the plain prompt."""
        variants = (each for each in self.prompt_pairs if each.against_prompt == "plain")
        return [(each.learner, each.against) for each in variants if each.prompt == prompt]

    def scope(self, what: str) -> str:
        """Return the sentences that give the study's size, and say what the running mean is.

        `what` is a phrase for the study's length, such as "100 steps".
        """
        seeds = max(len(losses.seeds) for losses in self.loss_arrays)
        probed = ""
        if probe_seeds := self.data.probe_seeds:
            probed = f" (up to {probe_seeds:,} for the probes behind the verdicts)"
        learners = self.data.learners.items()
        averages = [
            self.quoted(n) for n, info in learners if info.is_baseline and info.use == "average"
        ]
        return (
            f"The study has {counted(len(self.learners), 'learner')} on "
            f"{counted(len(self.datasets), 'dataset')}, "
            f"{what}, with {counted(seeds, self.seed_noun)}{probed}. "
            f"Invalid predictions: {self.invalid_count:,} of {self.steps.height:,}. "
            "Brackets hold 95% intervals. The running mean"
            f"{f' ({listed(averages)})' if averages else ''} predicts the mean of the targets seen."
        )
