"""The learners that a study's settings name, language models included."""

from collections.abc import Callable
from dataclasses import dataclass

from regret.jobs.base import Entrant
from regret.learners import catalog
from regret.learners.hedge import Hedge
from regret.learners.own import resolve
from regret.llm.learner import LLMLearner
from regret.llm.providers import PROVIDERS
from regret.llm.spec import ADDRESS_OPTIONS, LLM, LLMOptions
from regret.studies.names import expand, repeated
from regret.studies.settings import LearnerSpec, StudySettings
from streams.errors import InputError, setting


@dataclass(frozen=True)
class Roster:
    entrants: list[Entrant]
    """Language models first, and Hedge last, as it mixes those before it."""
    names: list[str]
    """What each of the study's `learners` turned out to be called."""
    count: int
    """The learners and models, for the limit on a study's size."""


def learner_specs(study: StudySettings, *, on_tables: bool) -> list[LearnerSpec]:
    """The study's learners, with each group's members in its place."""
    given: list[LearnerSpec] | None = study.learners
    if given is None:
        given = [LearnerSpec(use="default")]
        if on_tables:  # Raw units cripple a KNN, and a user's columns come in any.
            given.append(LearnerSpec(use="knn_scaled"))
    specs, named = [], set()
    for spec in given:
        if spec.bare is None:
            specs.append(spec)
            continue
        for name in expand([spec.bare], catalog.GROUPS):
            if name not in named:
                specs.append(LearnerSpec(use=name))
                named.add(name)
    return specs


def enter(study: StudySettings, *, llm_queries: int, hedge: Callable[[], Hedge]) -> Roster:
    """The study's `learners` must be as `learner_specs` gives them."""
    specs: list[LearnerSpec] = study.learners
    listed = [Entrant(hedge()) if s.bare == catalog.HEDGE else _entrant(s) for s in specs]
    mixers = [entrant for entrant in listed if isinstance(entrant.learner, Hedge)]
    others = [entrant for entrant in listed if not isinstance(entrant.learner, Hedge)]
    models = _models(study)
    if not others and not models:
        raise InputError(
            f"There is no learner to run: give {setting('learners')} or {setting('llm')}."
        )
    prompted = [
        Entrant(LLMLearner(model, style, queries=llm_queries, anonymous=study.anonymous))
        for model in models
        for style in dict.fromkeys(model.prompts)
    ]
    entrants = [*prompted, *others, *mixers]
    if name := repeated(entrant.learner.name for entrant in entrants):
        raise InputError(
            f"Two learners are called {name!r}: rename one with NAME=PROVIDER:MODEL, `name` in a "
            "study file, or (name, learner) in Python."
        )
    names = [entrant.learner.name for entrant in listed]
    return Roster(entrants, names=names, count=len(others) + len(models))


def _entrant(spec: LearnerSpec) -> Entrant:
    text = spec.use if isinstance(spec.use, str) else ""
    try:
        learner = resolve(spec.use, spec.name, spec.params, spec.min_examples)
    except InputError as error:
        if ":" in text and text.partition(":")[0] in PROVIDERS:
            raise InputError(f"{error}. A language model goes in {setting('llm')}.") from None
        raise
    entry = catalog.CATALOG.get(text)
    return Entrant(
        learner,
        milliseconds=entry.milliseconds if entry else None,
        built_in=spec.bare in catalog.CATALOG,
    )


def _models(study: StudySettings) -> list[LLM]:
    """Each model, with the study's options where it has none of its own."""
    llms: list[LLM] = study.llm
    shared = {key: getattr(study, key) for key in LLMOptions.model_fields}
    # An address or a key given for one server must never apply to another provider's model.
    providers = {llm.provider_name for llm in llms if not llm.base_url} - {"local"}
    own_server = next((p for p in ("compatible", "ollama") if p in providers), None)
    if not providers:
        providers = {llm.provider_name for llm in llms}
    if not own_server and len(providers) > 1 and any(shared[key] for key in ADDRESS_OPTIONS):
        raise InputError(
            f"{setting('base_url')}, {setting('api_key_env')} and {setting('header_env')} could "
            "mean any of several providers: give each model its own in a study file."
        )
    models = []
    for llm in llms:
        settings = dict(shared)
        if llm.provider_name != (own_server or min(providers)) or llm.provider_name == "local":
            settings |= dict.fromkeys(ADDRESS_OPTIONS)
        elif llm.base_url and llm.base_url != study.base_url and study.base_url:
            settings |= {"api_key_env": None, "header_env": None}
        settings |= {key: getattr(llm, key) for key in llm.model_fields_set}
        models.append(model := LLM(**settings))
        _check(model)
    return models


def _check(model: LLM) -> None:
    if not model.url and model.provider.wire != "local":
        raise InputError(
            f"{model.model} needs {setting('base_url')}, such as http://127.0.0.1:8000/v1."
        )
    if model.samples > 1 and not model.temperature:
        raise InputError(
            f"{setting('samples')} needs a {setting('temperature')} above 0, or all would be the "
            "same."
        )
    if model.completions and not model.provider.has_completions:
        raise InputError(
            f"{model.model} has no completions route: leave out {setting('completions')}."
        )
