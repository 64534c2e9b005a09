"""Load the learners that a study's settings name, language models included."""

from dataclasses import dataclass, replace

from analysis.facts import LearnerInfo, Versions
from analysis.losses import LOSSES
from regret.config.model_checks import check_model, for_scoring
from regret.config.models import models_with_prompts
from regret.config.providers import PROVIDERS
from regret.config.specs import LearnerSpec, expand_groups, first_duplicate
from regret.config.study import MAX_STEPS, StudySettings
from regret.engine.jobs.async_function import AsyncFunctionJob
from regret.engine.jobs.base import AnyEntry, LearnerEntry
from regret.engine.jobs.llm import LLMJob
from regret.engine.jobs.refits.job import RefitJob
from regret.learners import catalog, conformal
from regret.learners.adapters import AsyncFunction, Function, resolve
from regret.learners.base import Learner
from regret.learners.lazy import lazy_learner
from regret.llm.learner import LLMLearner
from regret.studies.describe import describe_learner, describe_model
from streams.errors import InputError, setting, unknown


@dataclass(frozen=True)
class Learners:
    """A study's learners, loaded."""

    entries: list[AnyEntry]
    """The learners that are asked questions, language models first."""
    derived: dict[str, LearnerInfo]
    """Conformal learners and then Hedge, which are computed from those before them."""
    spec_names: list[str]
    """The name of each of the study's `learners`, in the order in which it lists them."""


def expand_learners(settings: StudySettings, *, required: str | None = None) -> list[LearnerSpec]:
    """Return the study's `learners`, or the default ones, with groups expanded.

    The `required` learner and the base of each conformal one are added if they are missing.
    """
    given: list[LearnerSpec] | None = settings.learners
    if given is None:
        given = [LearnerSpec(use="default")]
        if settings.has_table:  # A KNN does badly on columns whose units differ.
            given.append(LearnerSpec(use="knn_scaled"))
    specs, names = [], set()
    for spec in given:
        if spec.plain_name is None:
            specs.append(spec)
            continue
        for name in expand_groups([spec.plain_name], catalog.GROUPS):
            if name not in names:
                specs.append(LearnerSpec(use=name))
                names.add(name)
    names |= {spec.name for spec in specs} | {llm.name or llm.model for llm in settings.llm}
    bases = [_conformal_base(name) for name in [required, *(spec.plain_name for spec in specs)]]
    for name in dict.fromkeys(filter(None, [required, *bases])):
        can_be_loaded = ":" in name and name.partition(":")[0] not in PROVIDERS
        if name not in names and (can_be_loaded or name in (*catalog.CATALOG, catalog.HEDGE)):
            specs.append(LearnerSpec(use=name))
    return specs


def resolve_learners(settings: StudySettings, versions: Versions) -> Learners:
    """Load every model and learner of a study whose `learners` have been expanded."""
    entries: list[AnyEntry] = [*model_entries(settings, versions)]
    model_names, spec_names = [entry.name for entry in entries], []
    for spec in settings.learners:
        if is_derived(spec):
            _check_derived(spec, settings)
            spec_names.append(spec.use)
        else:
            entries.append(learner_entry(spec, versions))
            spec_names.append(entries[-1].name)
    for model, _ in models_with_prompts(settings):
        check_model(model)
    asked = [entry.name for entry in entries]
    derived = derived_learners(settings, [*model_names, *spec_names], versions)
    for name, info in derived.items():
        if info.origin == "conformal" and info.made_from[0] not in asked:
            remedy = "It must be a learner or a model of this run, other than hedge."
            raise unknown(f"learner in {name}", info.made_from[0], asked, remedy)
    if not asked:
        raise InputError(
            f"There is no learner to run. Give {setting('learners')} or {setting('llm')}."
        )
    if duplicate := first_duplicate([*model_names, *spec_names]):
        raise InputError(
            f"Two learners are called {duplicate!r}. Rename one with NAME=PROVIDER:MODEL, `name` "
            "in a study file, or (name, learner) in Python."
        )
    return Learners(entries, derived, spec_names)


def model_entries(settings: StudySettings, versions: Versions) -> list[LearnerEntry[LLMLearner]]:
    """Return an entry for each of the study's language models under each of its prompts."""
    queries, entries = settings.design.llm_queries or MAX_STEPS, []
    conformal_bases = {_conformal_base(spec.use) for spec in settings.learners or []}
    for model, prompt in models_with_prompts(settings):
        learner = LLMLearner(model, prompt, queries=queries, anonymous=settings.anonymous)
        if LOSSES[settings.loss].is_code_length and learner.name not in conformal_bases:
            learner = replace(learner, llm=for_scoring(model, prompt, learner.name), is_scored=True)
        info = describe_model(learner, versions)
        entries.append(LearnerEntry(name=learner.name, learner=learner, job_type=LLMJob, info=info))
    return entries


def learner_entry(spec: LearnerSpec, versions: Versions) -> AnyEntry:
    """Load one learner, from the catalog or from the user's code, and choose its type of job."""
    learner = _load(spec)
    in_catalog = isinstance(spec.use, str) and spec.use in catalog.CATALOG
    return LearnerEntry(
        name=learner.name,
        learner=learner,
        job_type=AsyncFunctionJob if isinstance(learner, AsyncFunction) else RefitJob,
        info=describe_learner(spec, learner.name, learner.kind, versions),
        in_catalog=in_catalog,
        refit_milliseconds=catalog.CATALOG[spec.use].milliseconds if in_catalog else None,
        is_called_per_query=isinstance(learner, Function),
        in_order=learner.in_order,
    )


def _load(spec: LearnerSpec) -> Learner | AsyncFunction:
    if spec.plain_name in catalog.CATALOG:
        return lazy_learner(spec.use)
    try:
        return resolve(spec.use, spec.name, spec.params, spec.min_examples)
    except InputError as error:
        if isinstance(spec.use, str) and spec.use.startswith(tuple(f"{p}:" for p in PROVIDERS)):
            raise InputError(f"{error}. A language model goes in {setting('llm')}.") from None
        raise


def is_derived(spec: LearnerSpec) -> bool:
    """Return whether the spec names Hedge or a conformal learner."""
    return spec.plain_name == catalog.HEDGE or _conformal_base(spec.use) is not None


def derived_learners(
    settings: StudySettings, names: list[str], versions: Versions
) -> dict[str, LearnerInfo]:
    """Describe the study's conformal learners, and then its Hedge. `names` has all its learners."""
    derived = {}
    for spec in settings.learners:
        if (base := _conformal_base(spec.use)) is not None:
            derived[spec.use] = LearnerInfo(
                kind="supervised", origin="conformal", made_from=(base,), versions=versions
            )
    if any(spec.plain_name == catalog.HEDGE for spec in settings.learners):
        experts = tuple(name for name in names if name != catalog.HEDGE)
        derived[catalog.HEDGE] = LearnerInfo(
            kind="supervised", origin="hedge", made_from=experts, versions=versions
        )
    return derived


def _check_derived(spec: LearnerSpec, settings: StudySettings) -> None:
    if not settings.design.is_online:
        raise InputError(f"{spec.use} learns from step to step, so only `simulate` can run it.")
    if spec.plain_name is None:
        base = _conformal_base(spec.use)
        raise InputError(f"{spec.use} takes no name or parameters. Give them to {base} itself.")


def _conformal_base(use: object) -> str | None:
    """Return the NAME in `conformal:NAME`, or None for anything else."""
    if isinstance(use, str) and use.startswith(conformal.PREFIX):
        return use.removeprefix(conformal.PREFIX)
    return None
