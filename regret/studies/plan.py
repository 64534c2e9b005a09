"""`Plan`: what a study will ask, and of whom. Making one checks all that can be checked early."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from analysis.facts import DatasetInfo, Message, Versions
from analysis.run_data import RunData
from regret.config.base import StudyContents
from regret.config.models import default_prompt_names, with_addresses_from_environment
from regret.config.specs import Spec
from regret.config.study import StudySettings
from regret.config.study_file import (
    format_study,
    has_data_in_memory,
    library_versions,
    notes_on_secrets,
)
from regret.config.validation import check_unused_options
from regret.engine.cases import Cases
from regret.engine.jobs.async_function import AsyncFunctionJob
from regret.engine.jobs.refits.job import RefitJob
from regret.learners.catalog import is_too_large_for_poly
from regret.questions import Case
from regret.store.saved_run import SavedRun
from regret.studies import datasets
from regret.studies.describe import describe_dataset, describe_table
from regret.studies.learners import Learners, expand_learners, resolve_learners
from regret.studies.rereading import without_unused_columns, without_unused_test_columns
from streams import catalog
from streams.concepts import ConceptSource
from streams.errors import InputError, setting
from streams.stream import Source
from streams.synthetic import Generated
from streams.table import TableSource

MAX_PREDICTIONS = 20_000_000
_CONFORMAL_WEIGHT = 50
"""A conformal prediction has 199 samples, and so takes the memory of about this many points."""

_Settings = TypeVar("_Settings", bound=StudySettings)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[_Settings]):
    """A study that is ready to run."""

    settings: _Settings
    """The user's settings, with groups expanded and defaults filled in."""
    sources: list[Source]
    cases: Cases
    learners: Learners
    saved: SavedRun
    """The run as the store will hold it, with no learner in it yet."""


def make_plan(
    settings: _Settings,
    draw_cases: Callable[[_Settings, Source, list[str]], list[Case]],
    *,
    examples: int,
    queries: Callable[[Source], int] = lambda source: 0,
    required_learner: str | None = None,
) -> Plan[_Settings]:
    """Load a study's learners and datasets, and draw its cases. Bad input raises `InputError`.

    `examples` and `queries` are the maximum for one seed, and serve to limit the study's size.
    The `required_learner` runs even if the settings do not list it.
    """
    named = [required_learner, *(spec.use for spec in settings.learners or [])]
    settings = with_addresses_from_environment(with_defaults(settings, required_learner))
    versions = library_versions(settings)
    learners = resolve_learners(settings, versions)
    job_types = {entry.job_type for entry in learners.entries}
    check_unused_options(
        StudyContents(settings, RefitJob in job_types, AsyncFunctionJob in job_types)
    )

    notes = notes_on_secrets(settings)
    sources = datasets.load_sources(settings, notes)
    _check_size(settings, sources, learners, examples=examples, queries=queries)
    cases = Cases(case for source in sources for case in draw_cases(settings, source, notes))
    if not any(name in ("poly", "conformal:poly") for name in named):
        settings, learners = _without_costly_poly(settings, learners, cases, versions, notes)
    if has_data_in_memory(settings) and isinstance(sources[-1], TableSource):
        settings = without_unused_columns(settings, sources[-1])
    if has_data_in_memory(settings, "test") and isinstance(sources[-1], TableSource):
        settings = without_unused_test_columns(settings, sources[-1])
    last_cases = {case.stream.dataset: case for case in cases}
    for entry in learners.entries:
        for case in last_cases.values() if entry.job_type is RefitJob else ():
            entry.learner.check(case)
    if settings.prompt and not settings.llm:
        notes.append("With no language model, the prompts are kept for `regret export`.")

    data = RunData(
        study=settings.command,
        datasets={
            source.name: _describe(spec, source, last_cases[source.name], settings, versions)
            for spec, source in zip(datasets.dataset_specs(settings), sources, strict=True)
        },
        questions=cases.frame,
        notes=[Message(text) for text in notes],
    )
    saved = SavedRun(
        data=data,
        study_file=format_study(settings, learners.spec_names),
        streams=[case.stream for case in cases] if settings.design.is_online else [],
    )
    return Plan(settings=settings, sources=sources, cases=cases, learners=learners, saved=saved)


def with_defaults(settings: _Settings, required_learner: str | None = None) -> _Settings:
    """Expand the groups of datasets and learners, and fill in the defaults that vary by study."""
    settings = settings.model_copy(update={"datasets": datasets.expand_datasets(settings)})
    filled = {
        "learners": expand_learners(settings, required=required_learner),
        "prompts": default_prompt_names(settings),
        "seeds": settings.seeds or settings.default_seeds,
    }
    only_the_papers = all(
        spec and spec.plain_name in catalog.CATALOG for spec in datasets.dataset_specs(settings)
    )
    if settings.decimals is None and only_the_papers:
        filled["decimals"] = datasets.PAPER_DECIMALS
    return settings.model_copy(update=filled)


def _without_costly_poly(
    settings: _Settings, learners: Learners, cases: Cases, versions: Versions, notes: list[str]
) -> tuple[_Settings, Learners]:
    """Leave out `poly`, which the user did not name, if a dataset is too large for it."""
    others = [spec for spec in settings.learners if spec.plain_name != "poly"]
    too_large = [case.stream for case in cases if is_too_large_for_poly(*case.stream.X.shape)]
    if not too_large or len(others) == len(settings.learners):
        return settings, learners
    rows, columns = too_large[0].X.shape
    notes.append(
        f"{too_large[0].dataset}: poly is left out, because it is too slow for {rows:,} rows of "
        f"{columns:,} columns. To run it anyway, name it in {setting('learners')}."
    )
    settings = settings.model_copy(update={"learners": others})
    return settings, resolve_learners(settings, versions)


def _check_size(
    settings: StudySettings,
    sources: list[Source],
    learners: Learners,
    *,
    examples: int,
    queries: Callable[[Source], int],
) -> None:
    """Refuse a study that is over `MAX_PREDICTIONS`, before its cases take any memory."""
    conformal = sum(info.origin == "conformal" for info in learners.derived.values())
    weight = len(learners.entries) + len(learners.derived) + (_CONFORMAL_WEIGHT - 1) * conformal
    total = 0
    for source in sources:
        if isinstance(source, TableSource) and source.groups:
            total += sum(min(examples, len(rows)) for rows in source.groups.rows.values()) * weight
            continue
        rows_per_seed = max(queries(source), min(examples, source.size or examples))
        total += rows_per_seed * len(datasets.seeds_of(source, settings)) * weight
    if total > MAX_PREDICTIONS:
        counting = f", counting each conformal one as {_CONFORMAL_WEIGHT}" if conformal else ""
        raise InputError(
            f"The study comes to {total:,} rows{counting}, and the limit is {MAX_PREDICTIONS:,}. "
            "Split it by datasets or by learners."
        )


def _describe(
    spec: Spec | None, source: Source, case: Case, settings: StudySettings, versions: Versions
) -> DatasetInfo:
    """Return the facts about a dataset: those from the settings, and those from its data."""
    info = describe_dataset(spec, datasets.identity_of(source, settings), settings, versions)
    if isinstance(source, TableSource):
        table = describe_table(source, is_shuffled=source.shuffle)
        return replace(info, table=table, has_groups=bool(source.groups))
    assert isinstance(source, Generated)
    info = replace(info, is_noisy=source.is_noisy)
    if settings.design.is_online:
        info = replace(info, total_noise=case.stream.noise, feature_count=len(case.stream.columns))
        if info.kind == "function" and isinstance(source, ConceptSource):
            info = replace(info, has_dependent_rows=source.has_dependent_rows)
    return info
