"""Turn a study's settings into the options of its analysis, checking their labels and contrasts."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import NamedTuple

from analysis.report.options import ReportOptions
from regret.config.simulate import SimulateSettings
from regret.config.specs import first_duplicate
from regret.config.study import StudySettings
from regret.learners import catalog, conformal
from regret.studies.online.comparators import possible_comparators
from streams.catalog import RANK_GROUPS
from streams.errors import ON_COMMAND_LINE, InputError, setting, unknown

_COLOUR_ORDER = [
    name
    for name in dict.fromkeys([*catalog.GROUPS["default"], *catalog.CATALOG])
    if name != catalog.BAYES  # A reference should stand out, as a user's learner does.
]


def report_options(
    settings: StudySettings, learners: Collection[str], datasets: Collection[str]
) -> ReportOptions:
    """Return the options for analysing these learners and datasets, or raise `InputError`."""
    labels = _complete_labels(settings.label, _with_comparators(learners, settings), datasets)
    for pair in settings.contrast:
        for name in pair:
            if name not in learners:
                raise unknown(f"learner in {setting('contrast')}", name, learners)
    return ReportOptions(
        loss=settings.loss,
        drop_runs=settings.on_invalid == "drop-run",
        contrasts=settings.contrast,
        tolerance=getattr(settings, "tolerance", 0.0),
        width=settings.width,
        labels=labels,
        catalog=_COLOUR_ORDER,
        search=catalog.GROUPS["knn_search"],
        dataset_groups=RANK_GROUPS,
        regret_version=version("regret-sim"),
        has_settle=bool(getattr(settings, "settle", None)),
        spell_option=_spell_option,
    )


def _spell_option(name: str, value: object) -> str:
    """Write an option as the user would give it. For a shell, a list's items may need quotes."""
    if isinstance(value, list) and ON_COMMAND_LINE.get():
        value = shlex.join(value)
    return setting(name, value)


def names_with_labels(
    settings: StudySettings, learners: Collection[str], datasets: Collection[str]
) -> list[str]:
    """Return every name that the `label` option may give a label to."""
    return _known_names(_with_comparators(learners, settings), datasets)


def _with_comparators(learners: Collection[str], settings: StudySettings) -> list[str]:
    comparators = possible_comparators(settings) if isinstance(settings, SimulateSettings) else []
    return [*learners, *comparators]


class _NameParts(NamedTuple):
    """A learner's name, as users write it: `[conformal:]BASE[+PROMPT]`."""

    prefix: str
    base: str
    prompt: str


def _split_name(name: str) -> _NameParts:
    """Split a learner's name into its optional prefix, its base and its optional prompt.

    >>> tuple(_split_name("conformal:m+named")), tuple(_split_name("linear"))
    (('conformal:', 'm', '+named'), ('', 'linear', ''))
    """
    parts = re.fullmatch(rf"(?s)({conformal.PREFIX})?(.*?)(\+[\w-]+)?", name)
    assert parts  # The middle group matches any text.
    return _NameParts(*parts.groups(""))


def _known_names(learners: Collection[str], datasets: Collection[str]) -> list[str]:
    bases = [_split_name(name).base for name in learners]
    return list(dict.fromkeys([*learners, *bases, *datasets]))


def _complete_labels(
    given: Mapping[str, str], learners: Collection[str], datasets: Collection[str]
) -> dict[str, str]:
    """Extend a learner's label to its prompts and its conformal form. Labels must stay distinct."""
    known = _known_names(learners, datasets)
    for name, text in given.items():
        if name not in known:
            raise unknown(f"learner or dataset in {setting('label')}", name, known)
        if not text.strip():
            raise InputError(
                f"{setting('label')} gives {name!r} no text. Write the new name after the = sign."
            )
    labels, prompts = dict(given), defaultdict(set)
    for _, base, prompt in map(_split_name, learners):
        prompts[base].add(prompt)
    for name in learners:
        prefix, base, prompt = _split_name(name)
        if base + prompt in given:
            labels.setdefault(name, prefix + given[base + prompt])
        elif base in given:
            suffix = prompt if len(prompts[base]) > 1 else ""
            labels.setdefault(name, prefix + given[base] + suffix)
    for names in (set(learners), datasets):
        if duplicate := first_duplicate(labels.get(name, name).strip() for name in names):
            raise InputError(
                f"With {setting('label')}, two learners or datasets would be called "
                f"{duplicate!r}. Give them different labels."
            )
    return labels
