"""How many probes a learner gets, and in which rounds. No timing is used, so runs repeat."""

import math
from collections import Counter
from dataclasses import dataclass

from analysis.losses import LOSSES
from analysis.stats.histories import MIN_GROWTH, VERDICT_HISTORIES, first_judged, window_fills
from analysis.stats.probe_judges import MIN_LATE_STEPS
from analysis.stats.verdict import MIN_STEPS
from regret.config.simulate import MIN_PROBES, SimulateSettings
from regret.engine.jobs.base import AnyEntry, AnyJob
from regret.studies.online.probe_designs import ProbeDesign
from regret.studies.plan import Plan
from streams.errors import InputError, setting

DEFAULT_PROBES = 50_000
UNBILLED_GROWTH, BILLED_GROWTH = 2.0, 1.5
"""The factor by which each round multiplies the number of probes."""
_FIRST_UNBILLED_ROUND, _FIRST_BILLED_ROUND = 400, 60
"""The minimum size of the first round, in predictions."""
_MIN_MILLISECONDS = 2000
"""A catalog learner may always refit for about this long on a dataset, however short the run."""
_FAST_FIT_MILLISECONDS = 2
_MAX_LADDER_SHARE = 0.25
"""A learning curve may take this share of a learner's probes. The rest are for its verdict."""
_TRUNCATION_TESTS_PER_ROUND = 2
"""This many of a language model's requests are kept back from its limit in each round."""


@dataclass(frozen=True)
class ProbeLimits:
    """The user's limits on probes: `probes` for unbilled learners, and `settle` for billed ones."""

    probes: int | None
    settle: int | None

    def queries_per_question(self, entry: AnyEntry, questions: int) -> int:
        """Return how many held-out queries follow each history, if a seed has `questions` such."""
        if entry.is_billed:  # The queries share a cached prefix, but each is a request.
            return min(max(self._max_probes(entry) // (20 * questions), 1), 8)
        limit = 4 if entry.is_called_per_query else 50
        return min(max(self._max_probes(entry) // (16 * questions), 1), limit)

    def rounds(
        self,
        job: AnyJob,
        design: ProbeDesign,
        *,
        steps: int,
        cost: int | None = None,
        stored: int = 0,
    ) -> tuple[ProbeDesign, list[range]]:
        """Return the design, with any ladder that it can afford, and its units for each round.

        The learner had `steps` on the dataset. A unit counts towards its limit as its number of
        predictions, or as `cost` if that is given. The first `stored` units are its own steps, and
        so count nothing.
        """
        entry, per_unit = job.entry, design.questions * design.queries
        cost, least = cost or per_unit, design.min_units - stored
        units = self._max_probes(entry) // cost
        if entry.is_billed:
            units = min(units, design.max_units)
            first, growth = max(design.min_units, _FIRST_BILLED_ROUND // per_unit), BILLED_GROWTH
            if units > least and entry.info.model and not entry.info.model.is_scored:
                rounds = len(rounds_up_to(units, first=first, growth=growth))
                for_probes = self._max_probes(entry) - _TRUNCATION_TESTS_PER_ROUND * rounds
                units = max(min(units, for_probes // cost), least)
        else:
            first = max(2 * design.min_units, _FIRST_UNBILLED_ROUND // per_unit)
            growth = UNBILLED_GROWTH
            if self._has_default_limit(entry):
                affordable = self._affordable_units(job, design, steps)
                units = min(units, max(affordable, least))
            design, units = _with_affordable_ladder(design, units)
            units = min(units, design.max_units)
        if self._max_probes(entry):
            units = min(units + stored, design.max_units)
        if units < design.min_units:
            return design, []
        return design, rounds_up_to(units, first=max(first, stored), growth=growth)

    def require(self, entry: AnyEntry, cost: int) -> None:
        """Raise `InputError` if the user's limit for a learner is above zero but below `cost`."""
        samples = entry.info.model.samples if entry.info.model else 1
        option, given = ("settle", self.settle) if entry.is_billed else ("probes", self.probes)
        if given and given < cost * samples:
            raise InputError(
                f"{entry.name} needs {setting(option, cost * samples)} or more to reach a verdict."
            )

    def _max_probes(self, entry: AnyEntry) -> int:
        """Return the maximum number of probes for this learner on one dataset."""
        if entry.is_billed:
            return (self.settle or 0) // (entry.info.model.samples if entry.info.model else 1)
        return DEFAULT_PROBES if self._has_default_limit(entry) else self.probes or 0

    def _has_default_limit(self, entry: AnyEntry) -> bool:
        """Return whether `probes` leaves an unbilled learner its default limit.

        `probes=0` does so for a user's own learner if `settle` is given, which then applies.
        """
        if self.probes == 0:
            return bool(self.settle) and not entry.in_catalog
        return self.probes is None

    def _affordable_units(self, job: AnyJob, design: ProbeDesign, steps: int) -> int:
        """Return the number of units that take about as much work as the learner's steps did."""
        entry, milliseconds = job.entry, job.entry.refit_milliseconds
        if job.may_be_fast:
            milliseconds = min(milliseconds or math.inf, _FAST_FIT_MILLISECONDS)
        fits: float = steps
        if milliseconds:
            fits = max(fits, _MIN_MILLISECONDS / milliseconds)
        elif self.settle:
            fits = self.settle
        if entry.is_called_per_query:
            return int(fits / (design.questions * design.queries))
        if entry.in_order:  # It learns each example, for much less than a refit would cost.
            return int(fits / max(design.examples / 4, 1))
        return int(fits / design.questions)


def _with_affordable_ladder(design: ProbeDesign, units: int) -> tuple[ProbeDesign, int]:
    """Add the best ladder that a limit of so many units allows. Return the units that are left."""
    for choice in design.ladder_choices:
        ladder_units = min(choice, design.max_units)
        cost = math.ceil(ladder_units * design.ladder_questions / design.questions)
        if cost <= _MAX_LADDER_SHARE * units and ladder_units <= units - cost:
            return design.with_ladder(ladder_units), units - cost
    return design, units


def rounds_up_to(units: int, *, first: int, growth: float) -> list[range]:
    """Split `units` into rounds, each of which multiplies the total so far by `growth`.

    >>> rounds_up_to(30, first=8, growth=1.5)
    [range(0, 8), range(8, 12), range(12, 18), range(18, 27), range(27, 30)]
    """
    rounds = [range(min(first, units))]
    while (done := rounds[-1].stop) < units:
        rounds.append(range(done, min(math.ceil(done * growth), units)))
    return rounds


def check_probe_options(plan: Plan[SimulateSettings]) -> None:
    """Raise `InputError` if `probes` or `settle` was given, but the study could not use it."""
    if plan.settings.probes or plan.settings.settle:
        _check_study_can_be_probed(plan)
        _check_learners_can_be_probed(plan.settings, plan.learners.entries)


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
        if not first_judged(settings.steps - settings.delay, settings.window):
            raise InputError(
                f"{option} needs {MIN_GROWTH} times as many steps as {setting('window')}, since a "
                "verdict starts where the window is full. Run more steps, or leave it out."
            )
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
            f"{setting('probes')} is for learners that cost no money, and this run has none. For "
            f"a language model, give {setting('settle')}."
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
    for entry in entries:
        for_samples = needed * (entry.info.model.samples if entry.info.model else 1)
        if entry.is_billed and settings.settle < for_samples:
            raise InputError(
                f"{entry.name} needs {setting('settle', for_samples)} or more to reach a verdict."
            )
