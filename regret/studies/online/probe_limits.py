"""How many probes a learner gets, and in which rounds. No timing is used, so runs repeat."""

import math
from dataclasses import dataclass

from regret.engine.jobs.base import AnyEntry, AnyJob
from regret.studies.online.probe_designs import ProbeDesign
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
                # A user's learner may restart, and only its ladder can show that.
                if design.ladder_choices and not entry.info.is_baseline and not self.settle:
                    design = design.with_ladder(design.ladder_choices[-1])
            design, units = _with_affordable_ladder(design, units)
            units = min(units, design.max_units)
        if self._max_probes(entry):
            units = min(units + stored, design.max_units)
        if units < design.min_units:
            return design, []
        return design, rounds_up_to(units, first=max(first, stored), growth=growth)

    def require(self, entry: AnyEntry, cost: int) -> None:
        """Raise `InputError` if the user's limit for a learner is above zero but below `cost`."""
        needed = cost * _samples(entry)
        option, given = ("settle", self.settle) if entry.is_billed else ("probes", self.probes)
        if given and given < needed:
            raise InputError(
                f"{entry.name} needs {setting(option, needed)} or more to reach a verdict."
            )

    def _max_probes(self, entry: AnyEntry) -> int:
        """Return the maximum number of probes for this learner on one dataset."""
        if entry.is_billed:
            return (self.settle or 0) // _samples(entry)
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


def _samples(entry: AnyEntry) -> int:
    """Return the number of answers that each of a learner's probes takes."""
    return entry.info.model.samples if entry.info.model else 1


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
