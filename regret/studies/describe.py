"""Build the facts about a dataset or a learner that a run records. No user's code is loaded."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import polars as pl

from analysis.facts import (
    DatasetInfo,
    LearnerInfo,
    LearnerKind,
    LearnerOrigin,
    ModelInfo,
    Parameters,
    PromptInfo,
    TableFacts,
    TimeFacts,
    Versions,
)
from analysis.stats.log_scoring import decimal_places
from regret.config.secrets import masked
from regret.config.specs import LearnerSpec, Spec
from regret.config.study import StudySettings
from regret.config.study_file import PYTHON_ONLY, as_saved, data_path
from regret.learners import catalog
from regret.llm.learner import LLMLearner
from regret.studies.datasets import synthetic_decimals
from streams import DIABETES, RECORDED, leaks
from streams.catalog import CATALOG, GROUPS
from streams.families import FAMILIES
from streams.table import REVISION, TableSource

_DATASET_CITATIONS = {
    **dict.fromkeys(GROUPS["friedman"], ("friedman1991", "breiman1996")),
    **dict.fromkeys(GROUPS["garg"], ("garg2022",)),
    "gp_rbf": ("rasmussen2006", "rahimi2007"),
    DIABETES: ("efron2004",),
}


def describe_dataset(
    spec: Spec | None, identity: str, settings: StudySettings, versions: Versions
) -> DatasetInfo:
    """Return the facts about a dataset that the settings give. With no `spec`, it is `data`."""
    info = DatasetInfo(
        identity=identity,
        kind="table",
        design=settings.design,
        versions=versions,
        decimals=settings.decimals,
    )
    if spec is None:
        return replace(info, title=PurePath(data_path(settings)).name)
    spec = as_saved(spec, spec.result_name)
    info = replace(info, citations=_DATASET_CITATIONS.get(spec.use, ()))
    if spec.use == RECORDED:
        return replace(info, is_recorded=True)
    if spec.use == DIABETES:
        return replace(info, kind="diabetes")
    info = replace(
        info,
        params=_for_display(spec.params),
        decimals=synthetic_decimals(settings),
        added_noise=settings.noise,
    )
    if spec.use in CATALOG:
        return replace(info, kind="paper", title=CATALOG[spec.use].title)
    if spec.use in FAMILIES:
        return replace(info, kind="family", title=FAMILIES[spec.use].title)
    return replace(info, kind="function")


def describe_table(table: TableSource, *, is_shuffled: bool) -> TableFacts:
    """Return what a table holds, with anything in it that gives its target away."""
    frame, time, groups = table.frame, table.time, table.groups
    target, features = frame[:, -1], table.features.drop(time.columns if time else (), strict=False)
    return TableFacts(
        rows=frame.height,
        target=target.name,
        features=frame.columns[:-1],
        text=[cells.name for cells in frame if cells.dtype == pl.String],
        gaps=sum(cells.null_count() for cells in frame),
        revision=REVISION,
        time=TimeFacts(columns=[*time.columns], is_reordered=time.is_reordered, period=time.period)
        if time
        else None,
        filled_lags=table.filled_lags,
        group=" and ".join(groups.columns) if groups else "",
        groups=dict(groups.names) if groups else {},
        leaking_features=leaks.leaking_features(features, target),
        row_counters=leaks.row_counters(features),
        sorted_share=0.0 if is_shuffled else table.sorted_share,
        target_places=decimal_places(target),
    )


def describe_learner(
    spec: LearnerSpec, name: str, kind: LearnerKind, versions: Versions
) -> LearnerInfo:
    """Return the facts about a catalog learner, or about one of the user's own."""
    spec = as_saved(spec, name)
    entry = catalog.CATALOG.get(spec.use)
    return LearnerInfo(
        kind=kind,
        origin=_origin(spec),
        versions=versions,
        use=spec.use,
        package="sklearn" if entry else re.split("[.:]", spec.use)[0],
        title=entry.title if entry else "",
        detail=entry.detail if entry else "",
        params=_for_display(spec.params),
        min_examples=spec.min_examples,
    )


def _origin(spec: LearnerSpec) -> LearnerOrigin:
    if spec.plain_name in catalog.KNN_SEARCH:
        return "knn_search"
    if spec.use in catalog.CATALOG:
        return "catalog" if spec.plain_name else "modified"
    return "object" if spec.use == PYTHON_ONLY else "import_path"


def describe_model(learner: LLMLearner, versions: Versions) -> LearnerInfo:
    """Return the facts about a language model under one prompt."""
    llm, prompt = learner.llm, learner.prompt
    temperature = None
    if llm.traits.obeys_temperature:
        temperature = str(llm.params.get("temperature", llm.temperature or 0))
    model = ModelInfo(
        name=llm.name or llm.model,
        model=llm.model_name,
        provider=llm.provider_name,
        is_hosted=llm.provider.hosted,
        is_local=llm.is_local,
        uses_completions=llm.completions,
        temperature=temperature,
        extra_fields=_for_display(masked(llm.further_fields)),
        samples=llm.samples,
        is_scored=learner.is_scored,
        hides_column_names=learner.anonymous,
        prompt=PromptInfo(
            name=prompt.name,
            identity=prompt.identity,
            changes=_for_display(prompt.model_dump(exclude={"name"}, exclude_defaults=True)),
        ),
        settings_key=learner.settings_key,
        replies_key=f"{learner.params_key} {prompt.identity}",
    )
    return LearnerInfo(kind="llm", origin="llm", versions=versions, model=model)


def _for_display(params: Mapping[str, Any]) -> Parameters:
    return {
        key: json.dumps(value, ensure_ascii=False, default=str) for key, value in params.items()
    }
