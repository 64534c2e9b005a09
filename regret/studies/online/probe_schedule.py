"""Plan the rounds of probes for each learner on each dataset, and remember which are settled."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.facts import Message
from analysis.losses import LOSSES
from analysis.stats.histories import (
    VERDICT_HISTORIES,
    ShortHistory,
    first_judged,
    late_sizes,
    window_fills,
)
from analysis.stats.verdict import MIN_STEPS
from regret.config.simulate import SimulateSettings
from regret.engine.cases import Cases
from regret.engine.jobs.base import AnyJob
from regret.engine.jobs.llm import LLMJob
from regret.learners.catalog import num_coefficients
from regret.studies.online.probe_designs import (
    FurtherSeeds,
    HeldOut,
    Horizon,
    LateSteps,
    ProbeDesign,
    ladder_sizes,
    with_peak,
)
from regret.studies.online.probe_limits import ProbeLimits
from regret.studies.plan import Plan
from streams.errors import setting
from streams.stream import Stream

_CONTEXT_MARGIN = 0.9
"""A curve that ran out of context is probed a little earlier, as other prompts may be longer."""


@dataclass
class ProbedCurve:
    """One learner on one dataset, with the rounds of probes that it has still to be asked."""

    job: AnyJob
    """The job of the learner's own steps."""
    dataset: str
    design: ProbeDesign
    rounds: list[range]


class ProbeSchedule:
    """Says which probes each of a run's learners may be asked."""

    def __init__(self, plan: Plan[SimulateSettings], jobs: Sequence[AnyJob]) -> None:
        """Check the limits on probes. A dry run gives the `jobs` of its language models alone."""
        self.settings, self._jobs = plan.settings, jobs
        self._model_jobs = {job.name: job for job in jobs if isinstance(job, LLMJob)}
        self._limits = ProbeLimits(plan.settings.probes, plan.settings.settle)
        self._datasets = plan.saved.data.datasets
        self._sources = {source.name: source for source in plan.sources}
        self._streams: dict[str, list[Stream]] = defaultdict(list)
        for stream in plan.saved.streams:
            self._streams[stream.dataset].append(stream)
        self._has_own_learners = any(not job.entry.info.is_baseline for job in jobs)
        self._seeds = sorted({stream.seed for stream in plan.saved.streams})
        self._probes_streams = LOSSES[plan.settings.loss].is_code_length
        for name, info in self._datasets.items():
            if self._probes_streams and not info.is_table:
                further = FurtherSeeds.min_units - len(self._streams[name])
                for entry in plan.learners.entries:
                    self._limits.require(entry, further * self._cost_of_a_stream(entry.name, name))

    def curve(self, job: AnyJob, dataset: str, *, steps: int | None = None) -> ProbedCurve | None:
        """Plan a learner's probes on a dataset, or return None if it can have none.

        `steps` is the number that the learner has answered without a gap. By default it is all.
        """
        info, streams = self._datasets[dataset], self._streams[dataset]
        all_steps = len(streams[0].y) - 1 - self.settings.delay
        if steps is None:
            steps = all_steps
        elif steps != all_steps and not info.is_table:
            steps = int(steps * _CONTEXT_MARGIN)
        # Under drift the time of a query matters, so none can be held out. Groups are judged by
        # their own steps, with the groups as the replicates.
        if steps < MIN_STEPS or info.has_drift or info.has_groups:
            return None
        has_long_ladder = self._has_own_learners and job.entry.info.is_baseline
        cost, stored = None, 0
        if self._probes_streams:
            design = self._further_seeds(dataset, steps)
            cost, stored = self._cost_of_a_stream(job.name, dataset), len(streams)
        elif info.is_table:
            design = self._late_steps(streams, steps, has_long_ladder=has_long_ladder)
        else:
            design = self._held_out(job, dataset, steps, has_long_ladder=has_long_ladder)
        if design is None:
            return None
        design, rounds = self._limits.rounds(
            job, design, steps=steps * len(streams), cost=cost, stored=stored
        )
        return ProbedCurve(job, dataset, design, rounds) if rounds else None

    def _first_judged(self, examples: int) -> int | None:
        return first_judged(examples, self.settings.design, self.settings.loss)

    def _further_seeds(self, dataset: str, steps: int) -> ProbeDesign | None:
        """Design the log loss's probes, or return None for a table or a run that is too short."""
        delay, window = self.settings.delay, self.settings.window
        if self._datasets[dataset].is_table or self._first_judged(steps) is None:
            return None
        return FurtherSeeds(
            source=self._sources[dataset],
            first_seed=self._streams[dataset][0].seed,
            horizon=Horizon(steps + delay, delay, window),
        )

    def _cost_of_a_stream(self, learner: str, dataset: str) -> int:
        """Return what one whole stream counts towards a learner's limit: requests, or steps."""
        if job := self._model_jobs.get(learner):
            return job.requests_per_stream(dataset)
        return self.settings.steps - self.settings.delay

    def _held_out(
        self, job: AnyJob, dataset: str, steps: int, *, has_long_ladder: bool
    ) -> ProbeDesign | None:
        """Design the probes of synthetic data, or return None if the window fills too late."""
        delay, window = self.settings.delay, self.settings.window
        if (short_if_unrounded := self._first_judged(steps)) is None:
            return None
        examples = max(_round_down(steps + delay) - delay, math.ceil(0.9 * steps))
        if (short := self._first_judged(examples)) is None:
            examples, short = steps, short_if_unrounded
        ladder = ladder_sizes(examples, is_long=has_long_ladder)
        if has_long_ladder:
            columns = self._streams[dataset][0].X.shape[1]
            ladder = with_peak(ladder, num_coefficients(job.name, columns))
        elif not job.entry.info.is_baseline:  # No baseline restarts.
            ladder = sorted({*ladder, *late_sizes(examples)})
        further = [size for size in ladder if size not in (short, examples)]
        return HeldOut(
            source=self._sources[dataset],
            first_seed=self._streams[dataset][0].seed,
            horizon=Horizon(examples + delay, delay, window),
            queries=self._limits.queries_per_question(job.entry, HeldOut.questions),
            short=short,
            ladder=tuple(size for size in further if size < (window or math.inf)),
        )

    def _late_steps(
        self, streams: list[Stream], steps: int, *, has_long_ladder: bool
    ) -> ProbeDesign | None:
        """Design the probes of a table, or return None if its window fills.

        With a full window no step has a longer history than another, so there is nothing to ask.
        """
        delay, window = self.settings.delay, self.settings.window
        if window_fills(steps, window):
            return None
        late_examples = 3 * steps // 4
        sizes = ladder_sizes(late_examples, is_long=has_long_ladder)
        halvings = sum(size < late_examples for size in sizes)
        ladder = (ShortHistory("latest", 2**times) for times in range(1, halvings + 1))
        return LateSteps(
            streams=tuple(streams),
            horizon=Horizon(steps + delay, delay, window),
            ladder=tuple(history for history in ladder if history not in VERDICT_HISTORIES),
        )

    def planned_jobs(self) -> list[AnyJob]:
        """Return jobs for all the probes that billed learners might be asked, to price them."""
        planned = []
        for job in self._billed_jobs():
            cases = []
            for dataset in self._datasets:
                is_settled = self._settled_under(job, dataset) == self.settings.settle
                if not is_settled and (curve := self.curve(job, dataset)):
                    for each in curve.design.cases(range(curve.rounds[-1].stop)).values():
                        cases += each
            if cases:
                planned.append(job.entry.make_job(Cases(cases), job.resources, "probes"))
        return planned

    def mark_settled(self, curve: ProbedCurve) -> None:
        """Record that a billed learner needs no more probes here, under this value of `settle`."""
        document = self._settled_document(curve.job, curve.dataset)
        curve.job.resources.store.documents.put({document: str(self.settings.settle).encode()})

    def notes_on_unused_probes(self) -> list[Message]:
        """Return a note for each billed learner whose stored probes this run will not use."""
        notes: list[Message] = []
        if self.settings.settle:
            return notes
        for job in self._billed_jobs():
            if earlier := max(self._settled_under(job, name) or 0 for name in self._datasets):
                text = (
                    f"This folder has probes of {job.name}. Give {setting('settle', earlier)} to "
                    "use them at no further cost."
                )
                notes.append(Message(text, job.name))
        return notes

    def _billed_jobs(self) -> list[AnyJob]:
        return [job for job in self._jobs if job.is_billed]

    def _settled_under(self, job: AnyJob, dataset: str) -> int | None:
        """Return the `settle` of an earlier run that finished these probes, if there was one."""
        stored = job.resources.store.documents.get(self._settled_document(job, dataset))
        return int(stored) if stored else None

    def _settled_document(self, job: AnyJob, dataset: str) -> str:
        """Return the name of the store's mark: a hash of all that the verdict depends on."""
        settings = self.settings
        horizon = Horizon(settings.steps, settings.delay, settings.window)
        scoring = (settings.loss, settings.comparator, settings.on_invalid)
        study = repr((self._datasets[dataset].identity, self._seeds, horizon, scoring))
        digest = hashlib.sha256(f"{job.info().identity_with_weights} {study}".encode())
        return f"settled/{digest.hexdigest()}"


def _round_down(steps: int) -> int:
    """Round down to two significant digits, so that a slightly longer run has the same probes.

    >>> _round_down(505), _round_down(99)
    (500, 99)
    """
    return steps - steps % int(10 ** max(len(str(steps)) - 2, 0))
