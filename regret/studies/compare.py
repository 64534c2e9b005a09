"""The comparison study: one query after a fixed number of examples, over many seeds."""

from analysis.run_data import RunData
from regret.config.compare import CompareSettings
from regret.engine.run import Run
from regret.questions import Case
from regret.studies.datasets import seeds_of
from regret.studies.held_out import (
    Split,
    count_queries,
    fit_split,
    fresh_draws,
    shared_queries,
    with_learners_for,
)
from regret.studies.plan import Plan, make_plan
from streams.stream import Source

SETTINGS = CompareSettings


def draw_cases(settings: CompareSettings, source: Source, notes: list[str]) -> list[Case]:
    """Return a case for each seed: new examples and one query, or else all of the test file."""
    seeds, sizes = seeds_of(source, settings), [settings.examples]
    if settings.test is None:
        return fresh_draws(source, seeds, sizes, notes)
    split = fit_split(source, Split(sizes, count_queries(source, None)), notes)
    return [shared_queries(source, seed, split) for seed in seeds]


def plan(settings: CompareSettings) -> Plan[CompareSettings]:
    """Load the datasets and the learners, and draw the cases."""
    return make_plan(
        with_learners_for(settings, settings.examples),
        draw_cases,
        examples=settings.examples,
        queries=lambda source: count_queries(source, None),
    )


async def collect(plan: Plan[CompareSettings], run: Run) -> RunData:
    """Ask every learner each seed's query."""
    return await run.answer_steps()
