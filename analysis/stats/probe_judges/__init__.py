"""From a learner's probes to its verdict and its learning curve, on synthetic data or a table."""

from analysis.facts import DatasetInfo
from analysis.losses import LOSSES, Loss
from analysis.run_data import RunData
from analysis.stats.limit import Limit
from analysis.stats.probe_judges.base import ProbeJudge
from analysis.stats.probe_judges.synthetic import HeldOutJudge, StreamJudge
from analysis.stats.probe_judges.table import TableJudge
from analysis.stats.verdict import MIN_STEPS


def has_dependent_examples(dataset: DatasetInfo, limit: Limit) -> bool:
    """Return whether a user's function gives examples that are not independent, drift aside."""
    if dataset.kind != "function" or dataset.has_drift:
        return False
    return dataset.has_dependent_rows or limit.has_ordered_examples


def probe_judges(data: RunData, limits: dict[str, Limit], loss: Loss) -> dict[str, ProbeJudge]:
    """Return a judge for each dataset that has a comparator, enough steps, no drift or groups.

    Under the log loss a table has none: it has no further streams, and a step that is asked again
    with fewer examples has no earlier errors. Nor has a user's function whose examples are not
    independent, unless its probes are whole streams.
    """
    comparators, judges = data.comparators, dict[str, ProbeJudge]()
    if comparators is None or not comparators.can_judge_probes:
        return judges
    for dataset, limit in limits.items():
        info, rule = data.datasets[dataset], comparators.rules[dataset]
        judge: type[ProbeJudge] | None = TableJudge if info.is_table else HeldOutJudge
        if LOSSES[loss].is_code_length:
            judge = None if info.is_table else StreamJudge
        if judge is HeldOutJudge and has_dependent_examples(info, limit):
            continue
        if judge and limit.steps.height >= MIN_STEPS and not info.has_drift and not info.has_groups:
            online = rule.learner if rule.kind == "online" else ""
            judges[dataset] = judge(limit, info.design, loss, online=online)
    return judges
