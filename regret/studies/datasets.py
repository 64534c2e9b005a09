"""Load the datasets that a study's settings name, and give their seeds and identities."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from regret.config import user_code
from regret.config.secrets import resolved
from regret.config.specs import Spec, expand_groups, first_duplicate
from regret.config.study import StudySettings
from regret.studies.tables import load_table
from streams import DIABETES, RECORDED, catalog
from streams.built_in import DATASET_NAMES
from streams.concepts import ConceptSource
from streams.errors import InputError, setting, unknown
from streams.families import FAMILIES
from streams.stream import Source
from streams.synthetic import Drift, Synthetic

PAPER_DECIMALS = 2
"""Synthetic data is rounded as in the paper, unless the study says otherwise."""
# Stored identities name these four options, in this order, whichever study made them.
_BLANK_PROTOCOL = dict.fromkeys(["delay", "window", "redraw", "examples"])


def expand_datasets(settings: StudySettings) -> list[str | Spec]:
    """Return the study's `datasets` with groups expanded. With `data`, the default is none."""
    given = settings.datasets
    if given is None:
        given = [settings.default_datasets] if settings.data is None else []
    found: list[str | Spec] = []
    for each in given:
        members = expand_groups([each], catalog.GROUPS) if isinstance(each, str) else [each]
        found += [member for member in members if member not in found]
    if not found and settings.data is None:
        raise InputError(f"{setting('datasets')} names no dataset. Choose some from `regret list`.")
    return found


def load_sources(settings: StudySettings, notes: list[str]) -> list[Source]:
    """Return a source for each of the `datasets`, in order, and then one for any `data`.

    What was read from a table, and how, is added to the `notes`.
    """
    sources = [load_source(spec, settings, notes) for spec in dataset_specs(settings)]
    if name := first_duplicate(source.name for source in sources):
        raise InputError(f"Two datasets are called {name!r}. Rename one of them.")
    return sources


def dataset_specs(settings: StudySettings) -> list[Spec | None]:
    """Return a spec for each of the `datasets`, and then None if the study has its own `data`."""
    specs = [Spec(use=each) if isinstance(each, str) else each for each in settings.datasets]
    return specs if settings.data is None else [*specs, None]


def load_source(spec: Spec | None, settings: StudySettings, notes: list[str]) -> Source:
    """Load one dataset. With no `spec`, it is the study's own `data`."""
    design = settings.design
    if spec is None or spec.plain_name == DIABETES or spec.use == RECORDED:
        table = load_table(spec, settings)
        notes.extend(table.notes)
        anonymous = table.anonymous or settings.anonymous
        return replace(table, shuffle=design.shuffle, anonymous=anonymous)
    decimals = synthetic_decimals(settings)
    drift = Drift(design.drift_at, design.drift_width or 1) if design.drift_at else None
    if spec.plain_name in catalog.CATALOG:
        return Synthetic(spec.use, decimals, settings.noise, drift)
    drawn = replace(_load_function(spec), decimals=decimals, noise=settings.noise, drift=drift)
    drawn.check(rounding_was_chosen=settings.decimals is not None)
    return drawn


def synthetic_decimals(settings: StudySettings) -> int:
    """Return the number of decimal places to which the study rounds synthetic data."""
    return PAPER_DECIMALS if settings.decimals is None else settings.decimals


def identity_of(source: Source, settings: StudySettings) -> str:
    """Return the key that is equal for two runs only if their predictions may be pooled."""
    protocol = {name: getattr(settings, name) for name in settings.protocol_options}
    return f"{source.identity} {_BLANK_PROTOCOL | protocol}"


def seeds_of(source: Source, settings: StudySettings) -> Sequence[int]:
    """Return a dataset's seeds. A table in its own order gets one, as all would be the same."""
    if source.seeds is not None:
        return source.seeds
    is_fixed = source.is_table and not settings.design.shuffle
    count = 1 if is_fixed else settings.seeds or settings.default_seeds
    return range(settings.first_seed, settings.first_seed + count)


def _load_function(spec: Spec) -> ConceptSource:
    """Load a dataset that a built-in family or a user's function draws."""
    function, title = spec.use, ""
    if isinstance(spec.use, str) and spec.use in FAMILIES:
        title, function = FAMILIES[spec.use]
    elif isinstance(spec.use, str):
        function = _import_function(spec.use)
    name = spec.result_name
    try:
        inspect.signature(function).bind("rng", **spec.params)
    except (TypeError, ValueError) as error:
        takes = "it must be a function that takes a NumPy generator"
        if title:
            takes = f"its parameters are {', '.join([*inspect.signature(function).parameters][1:])}"
        raise InputError(f"Cannot use {name} as a dataset ({error}): {takes}.") from None
    return ConceptSource(name, partial(function, **resolved(spec.params)), title=title)


def _import_function(text: str) -> Any:
    if text in (*catalog.CATALOG, DIABETES, *catalog.GROUPS):
        raise InputError(f"The dataset {text} takes no name or parameters.")
    if ":" not in text:
        known = [*DATASET_NAMES, *catalog.GROUPS]
        data = setting("data", placeholder="FILE")
        raise unknown("dataset", text, known, f"See `regret list`, or give {data}.")
    return user_code.load(text)
