"""The base class of each study's report, with the tables and methods that all studies share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from analysis.losses import LOSSES
from analysis.report.prose import Finding, Paragraph, Sentence
from analysis.report.results import Emphasis, Layouts, Results
from analysis.report.tables import Table
from analysis.report.text import NOTHING, counted, interval, number
from analysis.report.views import optional_tables
from analysis.report.views.calibration import Calibration
from analysis.report.views.contrasts import Contrasts
from analysis.report.views.cost_figure import cost_layouts
from analysis.report.views.data_warnings import data_warnings
from analysis.report.views.efficiency import Efficiency
from analysis.report.views.findings import Findings, Progress
from analysis.report.views.predictions_figure import prediction_layouts
from analysis.report.views.scores import STOPPED_EARLY_MARK, Scores
from analysis.stats.intervals import MIN_VALUES_FOR_ONE_SEED
from analysis.stats.loss_array import MAX_INVALID_SHARE, LossArray
from analysis.stats.steps import DISTRIBUTION

MAX_LEARNERS_WITH_FIGURES = 8
MAX_DATASETS_IN_DETAIL = 2
"""With more datasets than this, the paper's main tables leave out their intervals."""


class StudyView(Scores):
    """The base of each study's report, which adds contrasts, calibration and optional tables."""

    def results(
        self,
        *,
        title: str,
        length: str,
        summary: pl.DataFrame,
        tables: Mapping[str, Table],
        layouts: Layouts,
        emphasis: Emphasis,
        ranked_on: str,
        more_on_the_best: Sequence[str] = (),
        overview: Sequence[Finding] = (),
        progress_of: Callable[[str], Progress] = lambda _: Progress(),
        scoring: list[Sentence],
        efficiency: Efficiency | None = None,
    ) -> Results:
        """Combine a study's own tables, figures and findings with the shared ones, as `Results`.

        `length` is a phrase such as "100 steps", and `ranked_on` one such as "over all steps".
        `overview` says which learners were still improving, and `progress_of` says that of one.
        `scoring` has the methods' sentences about this study's own measures.
        """
        contrasts, on_request = Contrasts(self), prediction_layouts(self)
        featured = [f"predictions_{name}" for name in self.own_learners[:MAX_LEARNERS_WITH_FIGURES]]
        layouts = {n: on_request[n] for n in featured if n in on_request} | layouts
        layouts |= cost_layouts(self)
        every = {
            **({"efficiency": efficiency.table()} if efficiency else {}),
            "contamination": contrasts.contamination_table(),
            "prompts": contrasts.prompts_table(),
            "usage": optional_tables.usage_table(self),
            "knn_search": optional_tables.search_table(self),
            **tables,
            "relative_loss": self._relative_loss_table(ranked_on),
            "contrasts": contrasts.table(),
            "justifications": optional_tables.justification_table(self),
        }
        has_distributions = any(column in self.steps.columns for column in DISTRIBUTION)
        if calibration := Calibration(self) if has_distributions else None:
            every["calibration"] = calibration.table()
            layouts |= calibration.layouts()
            on_request |= calibration.on_request()
            emphasis = replace(emphasis, files_only=calibration.about_the_comparator())
        every = {name: self._finalise_table(table) for name, table in every.items() if table.rows}
        if "usage" in every:
            emphasis = replace(emphasis, page_tables=[*emphasis.page_tables, "usage"])
        if self.options.contrasts and "contrasts" in every:
            emphasis = replace(emphasis, requested_tables=["contrasts"])

        findings = Findings(self, contrasts, efficiency, ranked_on)
        scoring = [*self._loss_sentences(), *scoring, *self._interval_sentences(every)]
        return Results(
            title=title,
            scope=self.scope(length),
            found=[
                *data_warnings(self),
                *findings.of_own_learners(progress_of),
                *findings.of_the_mean(),
                *findings.of_the_best(more_on_the_best),
                *overview,
            ],
            notes=findings.notes_on_planned_contrasts(),
            steps=self.steps,
            summary=summary,
            contrasts=contrasts.frame,
            efficiency=efficiency.frame() if efficiency else None,
            tables=every,
            methods=[Paragraph("Scoring", scoring)],
            width=self.options.width,
            emphasis=emphasis,
            styles={label: self.styles[label] for label in map(self.label, self.plotted_learners)},
            layouts=layouts if self.steps.height else {},
            replies=self.data.replies if self.data.replies.height else None,
            calibration=calibration.frame if calibration else None,
            on_request=on_request,
        )

    def _relative_loss_table(self, when: str) -> Table:
        """Return the table of each learner's loss as a multiple of the running mean's."""
        has_intervals = len(self.datasets) <= MAX_DATASETS_IN_DETAIL

        def cell(losses: LossArray, learner: str) -> str:
            if (ratio := self.relative_losses[losses.dataset, learner]) is None:
                return NOTHING
            text = interval(*ratio[:3]) if has_intervals else number(ratio.mean)
            stopped_early = self.stopped_early(losses.dataset, learner)
            return text + STOPPED_EARLY_MARK if stopped_early else text

        def mean_ratio(learner: str) -> float:
            ratios = [self.relative_losses.get((dataset, learner)) for dataset in self.datasets]
            return sum(ratio.mean if ratio else math.inf for ratio in ratios)

        rows = dict(zip(self.learners, self.grid(cell), strict=True))
        note = "The lowest on average come first. Below 1, a learner did better than the mean."
        note += " Intervals are 95%." if has_intervals else " summary.csv has the intervals."
        if self.stopped_early_note:
            note += f" {STOPPED_EARLY_MARK} It stopped early or began late."
        return self.by_dataset(
            f"Mean {self.loss_name} {when}, as a multiple of the running mean's",
            [rows[name] for name in sorted(rows, key=mean_ratio)],
            note + self.invalid_note,
        )

    def _finalise_table(self, table: Table) -> Table:
        """Set a table's page width, and add a warning to its note if the run is incomplete.

        Each table needs the warning, because it may be quoted by itself.
        """
        note = f"{table.note} The run is not complete." if self.data.problems else table.note
        return replace(table, width=self.options.width, note=note.strip())

    def _loss_sentences(self) -> list[Sentence]:
        """Return the methods' sentences on the loss, and on the handling of invalid answers."""
        sentences = [
            Sentence(each.text, each.cites)
            for each in LOSSES[self.options.loss].methods
            if each.required_column is None or each.required_column in self.steps.columns
        ]
        count, invalid = counted(self.steps.height, "prediction"), self.invalid_count
        if not invalid:
            return [*sentences, Sentence(f"There was no invalid answer among the {count}")]
        rule = (
            "each is replaced by the mean of the targets seen, and a learner with over "
            f"{MAX_INVALID_SHARE:.0%} of them on a dataset is not judged or ranked there"
        )
        if self.options.drop_runs:
            rule = "a seed with any is left out for that learner"
        return [
            *sentences,
            Sentence(f"Of the {count}, {invalid:,} held no usable number: {rule}"),
        ]

    def _interval_sentences(self, tables: Mapping[str, Table]) -> list[Sentence]:
        """Return the methods' sentences on how intervals and significance tests were computed."""
        sentences = []
        seeds = [(losses, losses.questions["seed"].n_unique()) for losses in self.loss_arrays]
        if any(count > 1 for _, count in seeds):
            sentences.append(
                Sentence(f"The 95% intervals of means are Student's t over {self.seed_noun}s")
            )
        if any(
            count == 1 and losses.questions.height >= MIN_VALUES_FOR_ONE_SEED
            for losses, count in seeds
        ):
            sentences.append(
                Sentence(
                    "With one seed, the 95% interval of a mean is Student's t over ten "
                    "consecutive stretches of the predictions"
                )
            )
        shuffled = [
            n for n, info in self.data.datasets.items() if info.is_table and not info.has_groups
        ]
        if any(losses.dataset in shuffled and count > 1 for losses, count in seeds):
            clustered = (
                "Shuffles of a table share its rows, so variance is clustered by row as well"
            )
            sentences.append(Sentence(clustered, ("cameron2011",)))
        sentences.append(
            Sentence("The interval of a mean loss is made for its logarithm, by the delta method")
        )
        if "contrasts" in tables:
            allowed_for = "the pairs that are compared"
            if not self.options.contrasts:
                allowed_for = "all pairs of learners, since the best was picked from the data"
            sentences.append(
                Sentence(
                    "Contrasts are tested with each seed's losses divided by the running mean's, "
                    "with a margin for outliers, and with Bonferroni's correction on each dataset "
                    f"for {allowed_for}"
                )
            )
        if "efficiency" in tables:
            sentences.append(
                Sentence(
                    "The examples that a baseline needs to match a learner are interpolated on its "
                    "learning curve, and the interval's ends are where those of the paired "
                    "difference reach zero"
                )
            )
        if tables.keys() & {"contamination", "prompts"}:
            tests = (
                "Prompts are compared by two-sided paired t-tests, with a margin for outliers and "
                "Holm's correction"
            )
            sentences.append(Sentence(tests, ("holm1979",)))
        return sentences
