"""The online study's regret curves, and the row that each has in `summary.csv`."""

from analysis.report.views.efficiency import LearnerMatches
from analysis.report.views.scores import Row, Scores, estimate_columns
from analysis.run_data import Comparators
from analysis.stats.learning_curve import LearningCurve, match_curves
from analysis.stats.limit import comparator_limits
from analysis.stats.probe_judges import probe_judges
from analysis.stats.regret import OnlineCurve, RegretEstimator, loss_curve
from analysis.stats.steps import partition


class Regrets:
    """Each learner's regret curve and summary row, both keyed by dataset and learner."""

    def __init__(self, view: Scores, comparators: Comparators) -> None:
        self._view, loss = view, view.options.loss
        self.limits = comparator_limits(comparators, loss)
        self._judges = probe_judges(view.data, self.limits, loss)
        self._steps = partition(view.steps, "dataset", "learner")
        self._learning_curves: dict[tuple[str, str], LearningCurve] = {}
        self.comparators: dict[str, str] = {
            dataset: limit.steps["comparator"][0] for dataset, limit in self.limits.items()
        }
        """The name of the comparator, for each dataset that has one."""
        self.curves: dict[tuple[str, str], OnlineCurve] = {}
        self.rows: dict[tuple[str, str], Row] = {}
        for losses in view.loss_arrays:
            dataset, estimator = losses.dataset, None
            if limit := self.limits.get(dataset):
                design, judge = view.data.datasets[dataset].design, self._judges.get(dataset)
                estimator = RegretEstimator(losses, limit, design, loss, judge)
            for learner in view.learners_on(losses):
                key = dataset, learner
                if estimator:
                    probes = view.usable_probes.get(key, view.probes.clear())
                    may_restart = not view.data.learners[learner].is_baseline
                    self.curves[key] = estimator.curve(
                        learner, self._steps[key], probes, may_restart=may_restart
                    )
                else:
                    self.curves[key] = loss_curve(losses, learner)
                self.rows[key] = {
                    **view.summary_row(losses, learner, view.rankings[dataset]),
                    "comparator": self.comparators.get(dataset),
                    "comparator_rule": str(comparators.rules[dataset]),
                    **_curve_columns(self.curves[key]),
                }

    def learning_curve(self, dataset: str, learner: str) -> LearningCurve | None:
        """Return a learner's losses by number of examples, or None if the dataset has no probes."""
        key, view = (dataset, learner), self._view
        if key not in self._learning_curves and (judge := self._judges.get(dataset)):
            probes = view.usable_probes.get(key, view.probes.clear())
            self._learning_curves[key] = judge.learning_curve(probes, self._steps[key])
        return self._learning_curves.get(key)

    def matches(self, dataset: str, learner: str, baselines: list[str]) -> LearnerMatches | None:
        """Find how many examples each baseline needs to match a learner at the end of its run."""
        if (own := self.learning_curve(dataset, learner)) is None:
            return None
        curves = {name: self.learning_curve(dataset, name) for name in baselines}
        by_baseline = {name: match_curves(own, curve) for name, curve in curves.items() if curve}
        return LearnerMatches(own.final_examples, by_baseline)


def _curve_columns(curve: OnlineCurve) -> Row:
    """Return the summary columns for a curve's size, and for any regret and verdict it has."""
    row: Row = {
        "steps": int(curve.lengths.max(initial=0)),
        "seeds": len(curve.lengths),
        "late_loss": curve.late_loss,
    }
    if regret := curve.regret:
        row |= {
            **estimate_columns("final_regret", regret.final),
            **estimate_columns("level", regret.level),
            "late_excess": regret.late_excess,
            "average_late_excess": regret.average_late_excess,
        }
    if curve.assessment:
        growth, judgement = curve.assessment.growth, curve.assessment.judgement
        row |= {f"r2_{name}": fit.r2 for name, fit in growth.fits.items()}
        row |= {
            "best_fit": growth.best_fit,
            "verdict": judgement.verdict,
            "evidence": judgement.evidence,
            "verdict_from": judgement.first_step,
            "verdict_to": judgement.last_step,
        }
        if judgement.exponent:
            row["exponent"], row["exponent_low"], row["exponent_high"] = judgement.exponent.finite()
    return row
