"""The plateau study: the error on held-out queries, after more and more examples."""

from analysis.run_data import RunData
from regret.config.plateau import PlateauSettings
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

SETTINGS = PlateauSettings
_ONE_SEED = "One seed gives curves, but it takes several seeds to tell where they level off."
_ONE_SPLIT = "A given split gives curves, but it takes random splits to tell where they level off."


def draw_cases(settings: PlateauSettings, source: Source, notes: list[str]) -> list[Case]:
    """Return a case for each seed, or with `redraw`, for each seed and size."""
    seeds = seeds_of(source, settings)
    note = _ONE_SEED if settings.test is None else _ONE_SPLIT
    if len(seeds) == 1 and note not in notes:
        notes.append(note)
    if settings.redraw:
        return fresh_draws(source, seeds, settings.sizes, notes)
    wanted = Split(list(settings.sizes), count_queries(source, settings.queries))
    split = fit_split(source, wanted, notes)
    return [shared_queries(source, seed, split) for seed in seeds]


def plan(settings: PlateauSettings) -> Plan[PlateauSettings]:
    """Load the datasets and the learners, and draw the cases."""
    return make_plan(
        with_learners_for(settings, settings.sizes[-1]),
        draw_cases,
        examples=settings.sizes[-1],
        queries=lambda source: len(settings.sizes) * count_queries(source, settings.queries),
    )


async def collect(plan: Plan[PlateauSettings], run: Run) -> RunData:
    """Ask every learner the queries at each size."""
    return await run.answer_steps()
