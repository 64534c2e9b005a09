"""From a study's settings to its streams, its questions and its learners."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regret.learners import catalog as learner_catalog
from regret.learners.own import AnyLearner, resolve
from regret.llm.spec import ADDRESS_OPTIONS, LLM, LLMOptions
from regret.questions import Case, Questions
from regret.studies.settings import Compare, LearnerSpec, Plateau, Simulate, Study
from regret.studies.sources import sources_of
from streams import catalog, table
from streams.errors import InputError, unknown
from streams.stream import Source
from streams.synthetic import Synthetic

MAX_PREDICTIONS = 20_000_000


@dataclass(frozen=True)
class Plan:
    study: Study
    """With every default that depends on the data filled in."""
    cases: list[Case]
    identities: dict[str, str]
    """For each dataset, what must be equal for two runs' streams to be pooled."""
    comparators: dict[str, str]
    """For each dataset, the rule that suits it."""
    learners: list[tuple[LearnerSpec, AnyLearner]]
    hedge: bool
    models: list[LLM]
    notes: list[str]


def expand(names: Iterable[str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))


def make_plan(study: Study) -> Plan:
    notes: list[str] = []
    names = _dataset_names(study)
    on_tables = study.data is not None or catalog.DIABETES in names
    specs = _learner_specs(study, on_tables)
    mixes = any(spec.bare == learner_catalog.HEDGE for spec in specs)
    learners = [
        (spec, resolve(spec.use, spec.name, spec.params, spec.min_examples))
        for spec in specs
        if spec.bare != learner_catalog.HEDGE
    ]
    models = _models(study)
    if not learners and not models:
        raise InputError("There is no learner to run: give --learners or --llm.")
    if mixes and not isinstance(study, Simulate):
        raise InputError("hedge learns from step to step, so only `simulate` can run it.")

    resolved: dict[str, Any] = {"datasets": names, "learners": specs}
    resolved["seeds"] = study.seeds or study.default_seeds
    if not on_tables and study.decimals is None:
        resolved["decimals"] = 2
    if isinstance(study, Simulate) and study.drift:
        resolved["drift_at"] = study.drift_at or max(study.steps // 2, 1)
        if study.drift == "gradual":
            resolved["drift_width"] = study.drift_width or max(study.steps // 4, 1)
    study = study.model_copy(update=resolved)
    sources = sources_of(study, notes)
    require_distinct((source.name for source in sources), "datasets")
    if isinstance(study, Plateau) and study.seeds == 1:
        notes.append("One seed gives curves, but it takes several to tell where they level off.")
    _check_size(study, sources, len(learners) + len(models))
    cases = [case for source in sources for case in _cases(study, source, notes)]
    protocol = {key: getattr(study, key, None) for key in ("delay", "window", "redraw", "examples")}
    return Plan(
        study,
        cases,
        {source.name: f"{source.identity} {protocol}" for source in sources},
        {source.name: _default_comparator(source) for source in sources},
        learners,
        mixes,
        models,
        notes,
    )


def _dataset_names(study: Study) -> list[str]:
    default = [study.default_datasets] * (study.data is None)
    names = expand(default if study.datasets is None else study.datasets, catalog.GROUPS)
    for name in names:
        if name not in catalog.CATALOG and name != catalog.DIABETES:
            known = [*catalog.CATALOG, catalog.DIABETES, *catalog.GROUPS]
            raise unknown("dataset", name, known, "See `regret list`, or give --data FILE.")
    if not names and study.data is None:
        raise InputError("--datasets names no dataset.")
    return names


def _learner_specs(study: Study, on_tables: bool) -> list[LearnerSpec]:
    given = study.learners
    if given is None:
        # Raw units cripple a KNN, and a user's columns come in any.
        given = [LearnerSpec(use=name) for name in ["default", *["knn_scaled"] * on_tables]]
    specs, named = [], set()
    for spec in given:
        if spec.bare is None:
            specs.append(spec)
            continue
        for name in expand([spec.bare], learner_catalog.GROUPS):
            specs += [LearnerSpec(use=name)] * (name not in named)
            named.add(name)
    return specs


def _models(study: Study) -> list[LLM]:
    """Each model, with the study's options where it has none of its own."""
    shared = {key: getattr(study, key) for key in LLMOptions.model_fields}
    # An address or a key given for one server must never apply to another provider's model.
    providers = {llm.provider_name for llm in study.llm if not llm.base_url} - {"local"}
    own_server = next((p for p in ("compatible", "ollama") if p in providers), None)
    if not providers:
        providers = {llm.provider_name for llm in study.llm}
    if not own_server and len(providers) > 1 and any(shared[key] for key in ADDRESS_OPTIONS):
        raise InputError(
            "--base-url and --api-key-env could mean any of several providers: "
            "give each model its own in a study file."
        )
    models = []
    for llm in study.llm:
        settings = dict(shared)
        if llm.provider_name != (own_server or min(providers)) or llm.provider_name == "local":
            settings |= dict.fromkeys(ADDRESS_OPTIONS)
        elif llm.base_url and llm.base_url != study.base_url and study.base_url:
            settings["api_key_env"] = None
        settings |= {key: getattr(llm, key) for key in llm.model_fields_set}
        models.append(model := LLM(**settings))
        if not model.url and model.provider.wire != "local":
            raise InputError(f"{model.model} needs --base-url, such as http://127.0.0.1:8000/v1.")
        if model.samples > 1 and not model.temperature:
            raise InputError("--samples needs a --temperature above 0, or all would be the same.")
        if model.completions and model.provider.wire == "anthropic":
            raise InputError(f"{model.model} has no completions route: leave out --completions.")
    return models


def require_distinct(names: Iterable[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        how = " with NAME=PROVIDER:MODEL, `name` in a study file, or (name, learner) in Python"
        raise InputError(
            f"Two {what} are called {repeated[0]!r}: rename one{how * (what == 'learners')}."
        )


def _default_comparator(source: Source) -> str:
    if isinstance(source, Synthetic) and source.drift:
        return "truth"
    return "hindsight" if isinstance(source, Synthetic) and not source.noise else "cross-fitted"


def _seeds(study: Study, source: Source) -> range:
    once = isinstance(source, table.Tabular) and not source.shuffle
    return range(study.first_seed, study.first_seed + (1 if once else study.seeds or 1))


def _check_size(study: Study, sources: list[Source], learners: int) -> None:
    total = 0
    for source in sources:
        rows = source.size or MAX_PREDICTIONS
        each = min(getattr(study, "steps", 0) or getattr(study, "examples", 0), rows)
        if isinstance(study, Plateau):
            each = max(len(study.sizes) * study.queries, min(study.sizes[-1], rows))
        total += each * len(_seeds(study, source)) * learners
    if total > MAX_PREDICTIONS:
        raise InputError(
            f"The study comes to {total:,} rows, and the limit is {MAX_PREDICTIONS:,}. "
            "Split it by datasets or by learners."
        )


def _cases(study: Study, source: Source, notes: list[str]) -> list[Case]:
    seeds, name, rows = _seeds(study, source), source.name, source.size
    if isinstance(study, Simulate):
        steps = min(study.steps, rows - 1) if rows else study.steps
        if steps < study.steps:
            notes.append(f"{name} has {rows:,} rows, so it runs for {steps:,} steps.")
        elif rows and rows > steps + 1:
            notes.append(f"{name}: using {steps + 1:,} rows; --steps {rows - 1} would use all.")
        if len(seeds) < (study.seeds or 1):
            notes.append(
                f"{name} is streamed once, in order; --shuffle gives an order for each seed."
            )
        if steps <= study.delay:
            raise InputError(f"{name} has too few rows for --delay {study.delay}.")
        questions = Questions.online(steps, study.delay, study.window)
        return [Case(source.online(seed, steps + 1), questions) for seed in seeds]

    assert isinstance(study, Plateau | Compare)
    sizes = study.sizes if isinstance(study, Plateau) else [study.examples]
    nested = isinstance(study, Plateau) and not study.redraw
    queries = study.queries if isinstance(study, Plateau) and nested else 1
    if rows:
        queries = min(queries, max(rows // 4, 1))
        if sizes[-1] > rows - queries:
            sizes = [*(size for size in sizes if size < rows - queries), rows - queries]
        notes.append(
            f"{name}: {queries:,} of its rows are held out, after up to {sizes[-1]:,} examples."
        )
    if nested:
        questions = Questions.prefixes(sizes, sizes[-1], queries)
        return [Case(source.with_queries(seed, sizes[-1], queries), questions) for seed in seeds]
    return [
        Case(source.split(seed, size), Questions.prefixes([size], size, 1))
        for seed in seeds
        for size in sizes
    ]
