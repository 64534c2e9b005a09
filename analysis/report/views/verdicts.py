"""The online study's verdicts as tables and figures."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from analysis.losses import LOSSES
from analysis.report.figures import plots, row_plots
from analysis.report.figures.marks import Layout, Side
from analysis.report.figures.plots import Curve, Labels
from analysis.report.figures.row_plots import RowEstimate, Tile
from analysis.report.figures.styles import LABEL_COLOURS, VERDICT_STYLES
from analysis.report.tables import Table
from analysis.report.text import NOTHING, exponent, per_cent
from analysis.report.views.regrets import Regrets
from analysis.report.views.scores import Scores
from analysis.stats.growth import log_binned_means
from analysis.stats.regret import Assessment
from analysis.stats.verdict import LINEAR_ABOVE, SUBLINEAR_BELOW, Judgement, verdict_of

Grid = Callable[[Callable[[str, str], str]], list[list[str]]]
"""From the cell of a dataset and a learner, the rows of a table of learners by datasets."""
_SHORT_WORDS = {"sublinear": "sublin", "inconclusive": "?"}
_SHORT_LABELS = {"linear": "t", "sqrt": "√t", "log": "ln", "constant": "0"}
_LOWEST_ALPHA_DRAWN, _HIGHEST_ALPHA_DRAWN = -1.0, 2.0
_NEAR_LEVEL = 0.1
"""A learner whose level is shown to be under this has nearly caught up with the comparator."""
FEW_GROUPS_NOTE = "Later steps are left out, because too few groups reach them."
DIFFICULTY_NOTE = (
    "Later steps may simply be easier or harder. So a verdict without probes says how the regret "
    "grew, and not whether more examples help."
)
_LATER_STEPS = "the later steps"
_LEVEL = "the late excess loss as a share of the running mean's"


class Verdicts:
    """Presents the verdicts on a study's regret curves."""

    def __init__(self, view: Scores, regrets: Regrets, against: str) -> None:
        """Take the study's curves, and a phrase that names the loss and the comparator."""
        self._view, self._regrets, self._against = view, regrets, against
        self.assessments = {
            key: curve.assessment
            for key, curve in regrets.curves.items()
            if curve.assessment and not view.is_comparator(*key)
        }
        judgements = [each.judgement for each in self.assessments.values()]
        self._evidence = {each.evidence for each in judgements}
        ranges = Counter(steps_covered(each) for each in judgements)
        self._usual_range = max(ranges, key=ranges.__getitem__, default=_LATER_STEPS)
        self.shared_range = self._usual_range if len(ranges) == 1 else _LATER_STEPS
        """The steps that all the verdicts cover, for text that cannot name the exceptions."""
        self._reach_note = ""
        if any(self.leaves_out_last_steps(*key) for key in self.assessments):
            self._reach_note = f" {FEW_GROUPS_NOTE}"

    def cell(self, dataset: str, learner: str) -> str:
        """Format a learner's verdict on a dataset, with α and its interval, and the level.

        If other verdicts come from probes, one from the steps alone is marked with an asterisk.
        One that covers other steps than most do says which.
        """
        if (assessment := self.assessments.get((dataset, learner))) is None:
            return NOTHING
        judgement, level = assessment.judgement, self._regrets.rows[dataset, learner]["level"]
        text: str = judgement.verdict
        if judgement.evidence == "steps" and "probes" in self._evidence:
            text += "*"
        if judgement.exponent:
            text += f" {exponent(*judgement.exponent.finite())}"
        if level is not None:
            text += f" at {per_cent(level)}"
        if self.has_nearly_caught_up(dataset, learner):
            text += ", nearly caught up"
        covered = steps_covered(judgement)
        return text if covered == self._usual_range else f"{text}, {covered}"

    def has_nearly_caught_up(self, dataset: str, learner: str) -> bool:
        """Return True if a verdict is inconclusive, but little excess loss is left to lose."""
        high = self._regrets.rows[dataset, learner].get("level_high")
        is_open = self.word(dataset, learner) == "inconclusive"
        return is_open and high is not None and high < _NEAR_LEVEL

    def leaves_out_last_steps(self, dataset: str, learner: str) -> bool:
        """Return True if a verdict ends before the longest group does."""
        judgement = self.assessments[dataset, learner].judgement
        if dataset not in self._view.grouped or judgement.evidence != "steps":
            return False
        steps = self._view.steps.filter(dataset=dataset, learner=learner)["step"]
        return bool((steps > judgement.last_step).any())

    def word(self, dataset: str, learner: str) -> str:
        """Return a learner's verdict on a dataset as one word."""
        assessment = self.assessments.get((dataset, learner))
        return assessment.judgement.verdict if assessment else NOTHING

    def label(self, dataset: str, learner: str) -> str:
        """Return the paper's label for a learner's regret on a dataset."""
        assessment = self.assessments.get((dataset, learner))
        return assessment.growth.best_fit.replace("_", " ") if assessment else NOTHING

    def words_table(self, grid: Grid) -> Table:
        """Return the table of the verdicts alone, which fits a page for many datasets."""
        return self._view.by_dataset(
            f"Verdict on regret over {self.shared_range} ({self._against})",
            grid(self.word),
            "A sublinear or slow learner was gaining on the comparator, a flat one had caught up "
            "with it, and a linear one was gaining little or nothing." + self._reach_note,
            is_coloured=True,
        )

    def terminal_tables(self, grid: Grid) -> list[Table]:
        """Return three ever narrower tables of the verdicts, each with the paper's labels."""

        def table(
            cell: Callable[[str, str], str], note: str, steps: str = self.shared_range
        ) -> Table:
            rows = grid(lambda *key: cell(*key) if key in self.assessments else NOTHING)
            title = f"Verdict on regret over {steps} ({self._against})"
            return self._view.by_dataset(title, rows, note + self._reach_note, is_coloured=True)

        def short(dataset: str, learner: str) -> str:
            word, label = self.word(dataset, learner), self.label(dataset, learner)
            return f"{_SHORT_WORDS.get(word, word)} {_SHORT_LABELS.get(label, NOTHING)}"

        labels = "the paper's label, by R², which is weaker evidence."
        asterisk = " * marks a verdict without probes." if len(self._evidence) > 1 else ""
        return [
            table(
                lambda *key: f"{self.cell(*key)} ({self.label(*key)})",
                f"Regret grows as t to the power α, which follows the verdict. After “at” is "
                f"{_LEVEL}. Last is {labels}{asterisk}{self._bounds_note()}",
                self._usual_range,
            ),
            table(lambda *key: f"{self.word(*key)} ({self.label(*key)})", f"Last is {labels}"),
            table(short, f"“?” is inconclusive. After the verdict, t, √t or ln is {labels}"),
        ]

    def table(self, rows: list[list[str]]) -> Table:
        """Return the verdict table for the given rows, with a note on how to read it."""
        source = "It comes from the steps alone."
        if "probes" in self._evidence:
            source = "It comes from probes: the same queries, after a short and a long history."
            if LOSSES[self._view.options.loss].is_code_length:
                source = "It comes from probes: further seeds, early steps against late ones."
            if "steps" in self._evidence:
                source += " * marks one from the steps alone."
            if any(each.max_probes for each in self.assessments.values()):
                source += " On a table, they give the α of rows that get neither easier nor harder."
        return self._view.by_dataset(
            f"Verdict on regret over {self._usual_range}, with α and the level ({self._against})",
            rows,
            "The excess is a learner's loss over what the comparator would lose with unlimited "
            "data. Over those steps it goes as t to the power α − 1, so α is 1 for a learner that "
            "has stopped improving, and lower is faster. The verdict is sublinear (improving) if "
            f"α's whole 95% interval is below {SUBLINEAR_BELOW}, linear (improving little or not "
            f"at all) if it is above {LINEAR_ABOVE}, and slow if both. It is flat (caught up) if "
            "the late excess is zero, negative or mere rounding. "
            f"{source}{self._exceptions_note()} After “at” is the level: the excess over the "
            "comparator itself in the last half of the steps, as a share of the running mean's."
            + self._reach_note
            + self._view.invalid_note,
            is_coloured=True,
        )

    def _exceptions_note(self) -> str:
        """Return sentences on those unusual kinds of cell that the verdict table has."""
        note = self._bounds_note()
        judgements = [each.judgement for each in self.assessments.values()]
        if any(
            each.verdict not in ("flat", verdict_of(each.exponent, flat=False))
            for each in judgements
        ):
            note += " A word that the run's own regret contradicts is changed to inconclusive."
        if any(map(may_reflect_difficulty, self.assessments.values())):
            note += f" {DIFFICULTY_NOTE}"
        return note

    def _bounds_note(self) -> str:
        """Return a sentence on open-ended intervals of α, if any verdict has one."""
        exponents = (each.judgement.exponent for each in self.assessments.values())
        if not any(each and None in each.finite()[1:] for each in exponents):
            return ""
        return " [< x] means that the data show only that α is below x, and [> x] that it is above."

    def figure(self) -> Layout:
        """Lay out the figure of α with its interval, coloured by the verdict, beside the level."""
        view, ends = self._view, [0.0, 1.0]
        panels: dict[str, dict[str, RowEstimate]] = defaultdict(dict)
        for (dataset, name), assessment in self.assessments.items():
            if name not in view.plotted_learners:
                continue
            verdict, alpha = assessment.judgement.verdict, assessment.judgement.exponent
            level = self._regrets.rows[dataset, name]["level"]
            value, low, high = alpha or (None, None, None)
            ends += [end for end in alpha.finite() if end is not None] if alpha else []
            instead: str = "" if alpha else verdict
            side: Side = "left" if verdict == "flat" else "center"
            if alpha and alpha.high < _LOWEST_ALPHA_DRAWN:
                instead, side = f"← {verdict}", "left"
            elif alpha and alpha.low > _HIGHEST_ALPHA_DRAWN:
                instead, side = f"{verdict} →", "right"
            panels[dataset][name] = RowEstimate(
                value,
                low,
                high,
                VERDICT_STYLES[verdict],
                beside=NOTHING if level is None else per_cent(level),
                instead=instead,
                side=side,
            )
        scale = plots.scale_around("α", np.clip(ends, _LOWEST_ALPHA_DRAWN, _HIGHEST_ALPHA_DRAWN))
        scale = scale._replace(names=[(0, "0"), (0.5, "½"), (1, "1")])
        drawn = [row.style for rows in panels.values() for row in rows.values() if not row.instead]
        labels = Labels(
            f"How fast regret grows over {self.shared_range}, and its level ({self._against})",
            note="Each line is a 95% interval of α, as in the verdict table. At 1 a learner is not "
            "gaining on the comparator, and further left it gains faster. The level, on the "
            f"right, is {_LEVEL}: at 0% a learner matches the comparator, and at 100% the running "
            "mean.",
        )
        return row_plots.intervals(
            labels,
            view.labelled_panels(panels),
            view.labelled(dict.fromkeys(panels, scale)),
            [*map(view.label, view.plotted_learners)],
            view.width,
            legend={word: style for word, style in VERDICT_STYLES.items() if style in drawn},
        )

    def heat_map(self) -> Layout:
        """Lay out the heat map of the paper's labels."""

        def tile(dataset: str, learner: str) -> Tile:
            label = self.label(dataset, learner)
            return Tile(label, LABEL_COLOURS[label]) if label in LABEL_COLOURS else Tile(label)

        title = f"The curve that fits regret with the highest R² ({self._against})"
        return self._view.heat_map(Labels(title), tile)

    def excess_figure(self) -> Layout:
        """Lay out the log-log figure of excess loss against examples, from steps and probes."""
        view = self._view
        panels: dict[str, dict[str, Curve]] = {dataset: {} for dataset in view.datasets}
        for (dataset, name), assessment in self.assessments.items():
            if name not in view.plotted_learners:
                continue
            x, y = log_binned_means(assessment.excess.mean(axis=0))
            probed, learning_curve = None, self._regrets.learning_curve(dataset, name)
            if learning_curve and learning_curve.evidence == "probes":
                probed = np.column_stack(learning_curve.mean_excess())
                probed = probed[probed[:, 1] > 0] if (probed[:, 1] > 0).any() else None
            if probed is not None or (y > 0).any():
                panels[dataset][name] = Curve(x, np.where(y > 0, y, np.nan), bold=probed)
        note = "A learner with probes has a firm line for them, and a faint one for its steps."
        title = f"Excess loss. Its slope is α − 1 ({self._against})"
        labels = Labels(
            title, "examples seen", "excess loss", note if "probes" in self._evidence else ""
        )
        titled = {view.panel_title(name): view.labelled(lines) for name, lines in panels.items()}
        return plots.curves(labels, titled, view.styles, view.width, log=True)


def may_reflect_difficulty(assessment: Assessment) -> bool:
    """Return True if a verdict states a rate that easier or harder later steps could explain."""
    judgement = assessment.judgement
    return judgement.includes_difficulty and judgement.verdict in ("sublinear", "slow", "linear")


def steps_covered(judgement: Judgement) -> str:
    """Return a phrase for the steps that a verdict describes."""
    return f"steps {judgement.first_step:,} to {judgement.last_step:,}"
