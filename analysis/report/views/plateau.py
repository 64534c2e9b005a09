"""The report of the `plateau` study: loss against the number of examples."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from analysis.losses import LOSSES
from analysis.report.figures import plots
from analysis.report.figures.marks import Layout
from analysis.report.figures.plots import Curve, Labels
from analysis.report.options import ReportOptions
from analysis.report.prose import Finding, Sentence, listed
from analysis.report.results import Emphasis, Results
from analysis.report.tables import Table
from analysis.report.text import NOTHING, counted, interval, number, per_cent
from analysis.report.views.efficiency import Efficiency, LearnerMatches
from analysis.report.views.findings import Progress
from analysis.report.views.phrases import by_outcome, on_some, span, with_counts
from analysis.report.views.scores import SUMMARY_SCHEMA, Row, estimate_columns
from analysis.report.views.study_view import StudyView
from analysis.run_data import RunData
from analysis.stats.intervals import Floats
from analysis.stats.learning_curve import Match, choose_match, match_gaps
from analysis.stats.log_scoring import has_spread_from_errors, scale_cost
from analysis.stats.loss_array import LossArray, win_share
from analysis.stats.plateau import Answer, PlateauEstimate, choose_plateau, find_plateau
from analysis.stats.steps import score

_SCHEMA = (
    {"dataset": pl.String, "learner": pl.String, "step": pl.Int64}
    | SUMMARY_SCHEMA
    | {"plateau": pl.String}
    | dict.fromkeys(["plateau_size", "plateau_low", "plateau_high"], pl.Int64)
    | dict.fromkeys(["gain", "gain_low", "gain_high"], pl.Float64)
)
_ADD_A_SIZE = " (add a size that is half the largest)"
_OPENINGS: dict[Answer, str] = {
    "still improving": "These were still improving with more examples",
    "plateau": "These had levelled off",
    "getting worse": "These were getting worse",
    "too few seeds to tell": "There are too few seeds to tell for these",
    "too few sizes to tell": f"There are too few sizes to tell for these{_ADD_A_SIZE}",
}
_BRIEF_ANSWERS = {"still improving": "improving", "getting worse": "worsening"}
_BRIEF_NOTE = "“Gain” is the share of the loss that the last doubling of the examples took away."


def report(data: RunData, options: ReportOptions) -> Results:
    """Return the summary, tables and figures of a `plateau` study."""
    return _PlateauView(data, options).report()


def _plateau_columns(estimate: PlateauEstimate | None) -> Row:
    """Return the summary columns for a curve's plateau, or none if it was not estimated."""
    if estimate is None:
        return {}
    return {
        "plateau": estimate.answer,
        "plateau_size": estimate.size,
        "plateau_low": estimate.low,
        "plateau_high": estimate.high,
        **estimate_columns("gain", estimate.gain),
    }


def _match(losses: LossArray, final: Floats, baseline: Floats) -> Match | None:
    """Find the size at which a baseline's losses reach a learner's `final` ones, if it is known."""
    behind = baseline - final
    gaps = {
        size: gap
        for at, size in enumerate(losses.steps.tolist())
        if (gap := losses.estimate(behind, [at]))
    }
    if len(gaps) < 2:
        return None
    return match_gaps(list(gaps), list(gaps.values()), level=float(np.nanmean(final)))


class _PlateauView(StudyView):
    """Builds the tables, figures and findings of a `plateau` study."""

    def __init__(self, data: RunData, options: ReportOptions) -> None:
        steps = score(data.questions, data.predictions, options.loss)
        super().__init__(data, steps, options)
        in_nats = LOSSES[options.loss].is_code_length
        self._measure = "perplexity" if in_nats else "mean loss"
        """This is what the tolerance and the gain are shares of."""
        self.answers = {
            (losses.dataset, name): self._find_plateau(losses, name)
            for losses in self.loss_arrays
            for name in losses.reliable
        }
        invalid = steps.filter(pl.col("status") == "invalid").select("dataset", "learner", "step")
        invalid_at = Counter(invalid.iter_rows())
        self.rows: list[Row] = []
        for losses in self.loss_arrays:
            rankings = [losses.ranking([at]) for at in range(len(losses.steps))]
            for name in self.learners_on(losses):
                found = self.answers.get((losses.dataset, name))
                for at, size in enumerate(losses.steps.tolist()):
                    row = self.summary_row(losses, name, rankings[at], [at]) | {
                        "step": size,
                        "invalid_steps": invalid_at[losses.dataset, name, size],
                        **_plateau_columns(found),
                    }
                    if row["mean_loss"] is not None or row["invalid_steps"]:
                        self.rows.append(row)

    def report(self) -> Results:
        """Return the study's results."""
        layouts = {"plateau": partial(self._figure, shared=False)}
        # If an LLM had fewer queries, the curves are comparable only on the queries they share.
        if any(
            len({int((loss >= 0).sum()) for loss in p.loss.values()}) > 1 for p in self.loss_arrays
        ):
            layouts = {"plateau_shared": partial(self._figure, shared=True)} | layouts
        largest = max(int(losses.steps[-1]) for losses in self.loss_arrays)
        answers = self._answer_table()
        brief = replace(
            answers,
            rows=self.grid(self._brief_answer, brief=True),
            note="tables/plateau has each number's range, and the gain from the last doubling.",
        )
        return self.results(
            title="Error against the number of examples",
            length=f"up to {largest:,} examples",
            summary=self.with_regression_metrics(
                self.summarise(self.rows, _SCHEMA, by=["step"]), by=["step"]
            ),
            tables={"plateau": answers, "errors": self._error_table(), "wins": self._win_table()},
            layouts=dict(layouts),
            emphasis=Emphasis(
                terminal=[replace(answers, note=_BRIEF_NOTE), brief],
                page_tables=["plateau", "errors"],
                paper_tables=["plateau", "relative_loss"],
                figures=list(layouts),
            ),
            ranked_on="over all sizes",
            more_on_the_best=self._best_at_the_end(),
            overview=self._who_improves(),
            progress_of=self._progress,
            scoring=[
                Sentence(
                    "A curve's plateau is the least number of examples from which "
                    f"{self._measure} stays at most {self.options.tolerance * 100:g}% above that "
                    "at the largest number"
                ),
                Sentence(
                    "We report one only if paired intervals show it by half the largest number, "
                    "and show no gain from the last doubling of the examples"
                ),
            ],
            efficiency=Efficiency(
                self, self._matches, note="The two are compared on the queries that they share."
            ),
        )

    def _plateau_of(
        self, losses: LossArray, loss: Floats, *, in_nats: bool = False
    ) -> PlateauEstimate:
        """Find where one array of losses levels off, at this study's sizes and tolerance."""
        return find_plateau(
            loss, losses.steps, self.options.tolerance, losses.rows, in_nats=in_nats
        )

    def _find_plateau(self, losses: LossArray, learner: str) -> PlateauEstimate:
        """Find where a learner's curve levels off on one dataset."""
        if LOSSES[self.options.loss].is_code_length:
            return self._find_plateau_in_nats(losses, learner)
        find = partial(self._plateau_of, losses)
        loss = losses.loss[learner]
        return choose_plateau(find(loss / losses.scale(loss)), find(loss))

    def _find_plateau_in_nats(self, losses: LossArray, learner: str) -> PlateauEstimate:
        """Find where a learner's log loss levels off, leaving out the effect of a point's spread.

        That spread comes from more errors at a larger size, so the loss changes even if the
        predictions do not. A change in the loss therefore counts only if the errors show it too.
        """
        find = partial(self._plateau_of, losses)
        steps = self.steps.filter(dataset=losses.dataset, learner=learner)
        cost = np.nan_to_num(losses.to_array(steps, scale_cost(steps)))
        found = find(losses.loss[learner] - cost, in_nats=True)
        if has_spread_from_errors(steps) and found.answer in ("still improving", "getting worse"):
            errors = (steps["prediction"] - steps["target"]).abs().fill_nan(None)
            by_errors = find(losses.to_array(steps, errors))
            return found if by_errors.answer == found.answer else by_errors
        return found

    def _progress(self, learner: str) -> Progress:
        """Say whether more examples were still helping a learner on each dataset, and how much."""
        own = {dataset: found for (dataset, name), found in self.answers.items() if name == learner}
        clauses = []
        for answer, datasets in by_outcome({d: found.answer for d, found in own.items()}).items():
            where, found = on_some(self, datasets), [own[dataset] for dataset in datasets]
            gains = sorted((each.gain for each in found if each.gain), key=lambda gain: gain.mean)
            if answer == "plateau":
                sizes = span(f"{size:,}" for size in sorted(each.size or 0 for each in found))
                clauses.append(f"it had levelled off{where}, from {sizes} examples on")
            elif answer == "still improving" and len(gains) == len(found):
                gain = span(per_cent(each.mean) for each in gains)
                if len(gains) == 1:
                    gain = interval(*gains[0][:3], format=per_cent)
                clauses.append(
                    f"it was still improving{where}, and the last doubling of the examples took "
                    f"away {gain} of its {self._measure}"
                )
            elif answer in ("still improving", "getting worse"):
                clauses.append(f"it was {answer}{where}")
            else:
                advice = _ADD_A_SIZE if answer == "too few sizes to tell" else ""
                clauses.append(f"there are {answer} whether it was still improving{where}{advice}")
        opening = f"For {self.quoted(learner)} at its largest size"
        return Progress([f"{opening}, {'; '.join(clauses)}."] if clauses else [])

    def _who_improves(self) -> list[Finding]:
        """Return the finding on which learners more examples help, if a baseline is judged."""
        if all(name in self.own_learners for _, name in self.answers):
            return []
        sentences = []
        for answer, opening in _OPENINGS.items():
            counts = Counter(
                name
                for (_, name), found in self.answers.items()
                if found.answer == answer and name in self.plotted_learners
            )
            if counts:
                sentences.append(f"{opening}: {with_counts(self, counts)}.")
        return [Finding(sentences)]

    def _best_at_the_end(self) -> list[str]:
        """Return any sentence on which learner has the lowest loss at the largest size."""
        leaders = {}
        for losses in self.loss_arrays:
            placements = losses.ranking([len(losses.steps) - 1]).placements
            if len(placements) > 1:
                first = (
                    name for name, at in placements.items() if at.rank == 1 and not at.stopped_early
                )
                leaders[losses.dataset] = listed(map(self.quoted, first))
        if not leaders:
            return []
        lowest = "; ".join(f"{name}{on_some(self, d)}" for name, d in by_outcome(leaders).items())
        return [f"At the largest size, the lowest is that of {lowest}."]

    def _brief_answer(self, losses: LossArray, learner: str) -> str:
        """Return a plateau's size, or the first words of any other answer."""
        found = self.answers.get((losses.dataset, learner))
        return str(found.size or _BRIEF_ANSWERS.get(found.answer, "unclear")) if found else NOTHING

    def _matches(self, dataset: str, learner: str, baselines: list[str]) -> LearnerMatches:
        """Find how many examples each baseline needs to match a learner at its largest size."""
        losses = self.losses_on[dataset]
        last = np.flatnonzero(~np.isnan(losses.loss[learner]).all(axis=(0, 2)))[-1]
        scale, final = losses.scale(losses.average_loss), losses.loss[learner][:, [last]]
        by_baseline = {
            name: choose_match(
                _match(losses, final / scale, losses.loss[name] / scale),
                _match(losses, final, losses.loss[name]),
            )
            for name in baselines
        }
        return LearnerMatches(int(losses.steps[last]), by_baseline)

    def _answer_table(self) -> Table:
        """Return the table of where each learner's curve levels off on each dataset."""

        def cell(losses: LossArray, learner: str) -> str:
            found = self.answers.get((losses.dataset, learner))
            if found is None:
                return NOTHING
            reached = losses.steps[(losses.loss[learner] >= 0).any(axis=(0, 2))][-1]
            answer = f"{found.size} ({found.low} to {found.high})" if found.size else found.answer
            if found.gain:
                answer += f", gain {interval(*found.gain[:3], format=per_cent)}"
            return f"{answer} [to {reached}]" if reached < losses.steps[-1] else answer

        return self.by_dataset(
            f"The number of examples from which more stop helping ({self.loss_name})",
            self.grid(cell),
            f"From that size on, {self._measure} is at most {self.options.tolerance * 100:g}% "
            "above the largest size's. The range is what paired 95% intervals leave open, and must "
            "end by half the largest size. “Gain” is the share of it that the last doubling of "
            "the examples took away, with a 95% interval: while that is above zero, there is no "
            "plateau. More seeds, or more queries for a model, would tell more."
            + self.invalid_note,
        )

    def _error_table(self) -> Table:
        """Return the table of each curve's mean loss at each number of examples."""
        sizes = sorted({row["step"] for row in self.rows})
        curves: dict[tuple[str, str], dict[int, str]] = {}
        for row in self.rows:
            invalid = f" [{row['invalid_steps']} invalid]" if row["invalid_steps"] else ""
            curve = curves.setdefault((row["dataset"], row["learner"]), {})
            curve[row["step"]] = number(row["mean_loss"]) + self._seed_count_note(row) + invalid
        return Table(
            f"Mean {self.loss_name} at each number of examples",
            ["dataset", "learner", *map(str, sizes)],
            [
                [*map(self.label, key), *(curve.get(size, NOTHING) for size in sizes)]
                for key, curve in curves.items()
            ],
            "Each learner on all of its own queries." + self.invalid_note,
            labels=2,
        )

    def _seed_count_note(self, row: Row) -> str:
        """Return a suffix such as " [2 seeds]" if a summary row has fewer seeds than the study."""
        losses = self.losses_on[row["dataset"]]
        loss = losses.loss[row["learner"]][:, losses.steps == row["step"]]
        seeds = int((~np.isnan(loss)).any(axis=(1, 2)).sum())
        return f" [{counted(seeds, 'seed')}]" if 0 < seeds < len(loss) else ""

    def _win_table(self) -> Table:
        """Return the table of how often each learner has a lower loss than each other learner."""

        def share(first: str, second: str) -> str:
            both = [p for p in self.loss_arrays if first in p.reliable and second in p.reliable]
            gaps = [(p.loss[first] - p.loss[second]).ravel() for p in both if first != second]
            wins = win_share(np.concatenate([[], *gaps]))
            return NOTHING if wins is None else f"{wins:.0%}"

        return Table(
            f"Share of cases in which the row has less {self.loss_name} than the column",
            ["learner", *map(self.label, self.plotted_learners)],
            [
                [self.label(first), *(share(first, second) for second in self.plotted_learners)]
                for first in self.plotted_learners
            ],
            "Over all datasets, sizes, seeds and queries that the two share. A tie counts half.",
        )

    def _figure(self, *, shared: bool) -> Layout:
        """Lay out the figure of mean loss against the number of examples.

        With `shared`, it uses only the queries that all learners answered.
        """
        panels: dict[str, dict[str, Curve]] = {dataset: {} for dataset in self.datasets}
        for losses in self.loss_arrays:
            names = [name for name in self.plotted_learners if name in losses.loss]
            names, common = losses.shared(names) if shared else (names, np.array(True))
            for name in names:
                loss = np.where(common, losses.loss[name], np.nan)
                points = [
                    (size, *found[:3])
                    for at, size in enumerate(losses.steps)
                    if (found := losses.mean_loss(loss, [at]))
                ]
                if points:
                    panels[losses.dataset][name] = Curve(*np.array(points, dtype=float).T)
        title = f"Mean {self.loss_name}, with 95% intervals" + (
            ", on the queries that all share" if shared else ", each on all of its own queries"
        )
        labels = Labels(title, "examples", "loss")
        return plots.curves(labels, self.labelled_panels(panels), self.styles, self.width, log=True)
