"""The online study: each example is predicted from those before it, and regret is summed."""

from collections.abc import Sequence
from functools import cache

from analysis.run_data import RunData
from regret.config.simulate import SimulateSettings
from regret.engine.run import Run
from regret.questions import Case, Questions
from regret.studies.datasets import seeds_of
from regret.studies.online.comparators import ComparatorSearch
from regret.studies.online.probe_options import check_probe_options, why_too_short_for_a_verdict
from regret.studies.online.probe_schedule import ProbeSchedule
from regret.studies.online.probing import run_probes
from regret.studies.plan import Plan, make_plan
from streams.errors import InputError, setting
from streams.stream import Source, Stream

SETTINGS = SimulateSettings


async def collect(plan: Plan[SimulateSettings], run: Run) -> RunData:
    """Get the learners' steps, then choose the comparators, then probe the open verdicts."""
    entries = plan.learners.entries
    search = ComparatorSearch(plan.saved, plan.settings, run.learner_names, entries, run.resources)
    schedule = ProbeSchedule(plan, run.jobs)

    # The candidates' first fits run beside the steps. They use the cores while requests wait,
    # and let an interrupted run report some regret.
    first_fits = search.start_round()
    run.checkpointer.record_comparator_fits(search.fit_keys)
    data = await run.answer_steps(alongside=first_fits, planned=schedule.planned_jobs)
    search.end_round()

    data = await search.finish(run.runner, data)

    return await run_probes(data, schedule, run)


def plan(settings: SimulateSettings) -> Plan[SimulateSettings]:
    """Load the datasets and the learners, and draw the streams."""
    design = settings.design
    drift = {"drift_at": design.drift_at, "drift_width": design.drift_width}
    planned = make_plan(
        settings.model_copy(update=drift),  # So that the study file records their defaults.
        draw_cases,
        examples=settings.steps,
        required_learner=settings.online_comparator,
    )
    check_probe_options(planned)
    return planned


def draw_cases(settings: SimulateSettings, source: Source, notes: list[str]) -> list[Case]:
    """Return a case for each seed: a stream, with a question for each of its steps."""
    seeds = seeds_of(source, settings)
    steps = min(settings.steps, source.size - 1) if source.size else settings.steps
    if steps <= settings.delay:
        raise InputError(
            f"{source.name} has too few rows for {setting('delay', settings.delay)}. Choose a "
            "shorter delay."
        )
    notes += [note for note in _notes(settings, source, steps, seeds) if note not in notes]
    streams = [source.online(seed, steps + 1) for seed in seeds]
    if streams[0].steps is not None:  # A recorded sequence is asked from its first example.
        return cases_on(streams, settings)
    long_enough = [stream for stream in streams if len(stream.y) > settings.delay + 1]
    if too_short := len(streams) - len(long_enough):
        notes.append(
            f"{source.name}: left out {too_short:,} of the groups, which are too short for a "
            "single step."
        )
    return cases_on(long_enough, settings)


def cases_on(streams: Sequence[Stream], settings: SimulateSettings) -> list[Case]:
    """Return a case for each of one dataset's streams, which asks every step of it."""
    delay, window = settings.delay, settings.window
    online = cache(lambda steps: Questions.online(steps, delay, window))

    def questions(stream: Stream) -> Questions:
        if stream.steps is None:
            return online(len(stream.y) - 1)
        return Questions.recorded(stream.steps, delay, window)

    return [Case(stream, questions(stream)) for stream in streams]


def _notes(
    settings: SimulateSettings, source: Source, steps: int, seeds: Sequence[int]
) -> list[str]:
    """Return a note for each way in which a dataset's streams may not be what the user expects."""
    name, rows, notes = source.name, source.size, []
    is_grouped = source.seeds is not None
    if steps < settings.steps:
        longest = f"The longest group of {name}" if is_grouped else name
        notes.append(f"{longest} has {rows:,} rows, so it runs for {steps:,} steps.")
    elif rows and rows > steps + 1:
        all_steps = setting("steps", rows - 1)
        used = f"up to {steps + 1:,} rows of each group" if is_grouped else f"{steps + 1:,} rows"
        notes.append(f"{name}: using {used}. Give {all_steps} to use them all.")
    if not is_grouped and len(seeds) < (settings.seeds or 1):
        shuffle = setting("shuffle")
        notes.append(
            f"{name} is streamed once, in order. Give {shuffle} to stream it in a new order for "
            "each seed."
        )
    if settings.comparator != "none" and (why := why_too_short_for_a_verdict(settings, steps)):
        notes.append(f"{why} This run is too short, so its verdicts are inconclusive.")
    if (settings.drift_at or 0) > settings.steps:
        notes.append(f"The drift begins at step {settings.drift_at}, after this run's last step.")
    return notes
