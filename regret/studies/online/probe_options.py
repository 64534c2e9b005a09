"""Refuse `probes` or `settle` in a study that could not use them."""

from collections import Counter

from analysis.losses import LOSSES
from analysis.stats.histories import MIN_GROWTH, VERDICT_HISTORIES, first_judged, window_fills
from analysis.stats.probe_judges.table import MIN_LATE_STEPS
from analysis.stats.verdict import MIN_STEPS
from regret.config.simulate import MIN_PROBES, SimulateSettings
from regret.engine.jobs.base import AnyEntry
from regret.studies.online.probe_limits import ProbeLimits
from regret.studies.plan import Plan
from streams.errors import InputError, setting


def check_probe_options(plan: Plan[SimulateSettings]) -> None:
    """Raise `InputError` if `probes` or `settle` was given, but the study could not use it."""
    if plan.settings.probes or plan.settings.settle:
        _check_study_can_be_probed(plan)
        _check_learners_can_be_probed(plan.settings, plan.learners.entries)


def why_too_short_for_a_verdict(settings: SimulateSettings, steps: int) -> str:
    """Return a sentence on how the window or the delay rules out a verdict, if one of them does."""
    if first_judged(steps - settings.delay, settings.design, settings.loss) is not None:
        return ""
    if LOSSES[settings.loss].is_code_length:
        return (
            "Under log loss, a verdict skips twice the delay and twice the window, and needs "
            "enough steps after them."
        )
    return (
        f"A verdict starts where the window is full, and needs {MIN_GROWTH} times as many steps as "
        f"{setting('window')}."
    )


def _check_study_can_be_probed(plan: Plan[SimulateSettings]) -> None:
    settings = plan.settings
    option = setting("settle" if settings.settle else "probes")
    unbilled = [entry.name for entry in plan.learners.entries if not entry.is_billed]
    online = settings.online_comparator
    if settings.comparator in ("none", "best-learner") or (online and online not in unbilled):
        raise InputError(
            f"{option} does not apply with {setting('comparator', settings.comparator)}. Leave it "
            "out, or choose another comparator."
        )
    if settings.drift:
        raise InputError(
            f"{option} does not apply under drift, where verdicts come from the steps alone. "
            "Leave it out."
        )
    if all(info.has_groups for info in plan.saved.data.datasets.values()):
        raise InputError(
            f"{option} does not apply to groups, which are judged by their own steps. Leave it out."
        )
    if LOSSES[settings.loss].is_code_length and not settings.has_synthetic_data:
        raise InputError(
            f"{option} does not apply to a table under {setting('loss', settings.loss)}, because "
            "probes would need new streams. Leave it out. The verdict comes from the table's own "
            "steps."
        )
    if max(len(case.questions) for case in plan.cases) < MIN_STEPS:
        raise InputError(
            f"{option} needs {MIN_STEPS} steps, the fewest that get a verdict. Run more steps, or "
            "leave it out."
        )
    if settings.has_synthetic_data:
        if why := why_too_short_for_a_verdict(settings, settings.steps):
            raise InputError(f"{why} Run more steps, or leave out {option}.")
        return
    late_steps = Counter[str]()
    for case in plan.cases:
        late_steps[case.stream.dataset] += (len(case.questions) + 1) // 2
    if max(late_steps.values()) < MIN_LATE_STEPS:
        raise InputError(
            f"{option} needs {MIN_LATE_STEPS} steps in a table's last half. Run more steps, or "
            "leave it out."
        )
    if window_fills(min(len(case.questions) for case in plan.cases), settings.window):
        raise InputError(
            f"{option} does not apply to a table with {setting('window')}. Leave one of them out."
        )


def _check_learners_can_be_probed(settings: SimulateSettings, entries: list[AnyEntry]) -> None:
    if settings.probes and all(entry.is_billed for entry in entries):
        raise InputError(
            f"{setting('probes')} does not apply to language models or async functions, and this "
            f"run has no other learner. Give {setting('settle')} instead."
        )
    needed = MIN_PROBES if settings.has_synthetic_data else MIN_LATE_STEPS * len(VERDICT_HISTORIES)
    if 0 < (settings.probes or 0) < needed:
        raise InputError(f"A verdict on a table needs {setting('probes', needed)} or more.")
    if not settings.settle:
        return
    if all(entry.in_catalog for entry in entries):
        raise InputError(
            f"{setting('settle')} is for language models and your own learners, and this run has "
            f"none. For built-in learners, give {setting('probes')}."
        )
    limits = ProbeLimits(settings.probes, settings.settle)
    for entry in entries:
        if entry.is_billed:
            limits.require(entry, needed)
