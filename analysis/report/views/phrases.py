"""Phrases for the findings, which say on which datasets something holds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from analysis.report.prose import listed
from analysis.report.views.scores import Scores

_Outcome = TypeVar("_Outcome")
_MAX_DATASETS_NAMED = 3


def by_outcome(outcomes: Mapping[str, _Outcome]) -> dict[_Outcome, list[str]]:
    """Return the names that have each outcome, with the commonest outcome first.

    >>> by_outcome({"a": "flat", "b": "linear", "c": "linear"})
    {'linear': ['b', 'c'], 'flat': ['a']}
    """
    names = defaultdict(list)
    for name, outcome in outcomes.items():
        names[outcome].append(name)
    return dict(sorted(names.items(), key=lambda item: -len(item[1])))


def on(view: Scores, datasets: Collection[str]) -> str:
    """Return a phrase such as "on a and b", "on 5 of the 7 datasets" or "on all 7 datasets"."""
    total = len(view.datasets)
    if len(datasets) == total > 1:
        return "on both datasets" if total == 2 else f"on all {total} datasets"
    if len(datasets) > _MAX_DATASETS_NAMED:
        return f"on {len(datasets)} of the {total} datasets"
    return f"on {listed(map(view.label, datasets))}"


def on_some(view: Scores, datasets: Collection[str]) -> str:
    """Return `on` after a space, or nothing if the study has only one dataset."""
    return f" {on(view, datasets)}" if len(view.datasets) > 1 else ""


def with_counts(view: Scores, counts: Mapping[str, int]) -> str:
    """List learners with their numbers of datasets, as in "a and b on all 7 datasets; c on 2"."""
    total = len(view.datasets)
    phrases: list[str] = []
    for count, names in sorted(by_outcome(counts).items(), reverse=True):
        where = f" on {count}" if phrases else f" on {count} of the {total} datasets"
        if count == total:
            where = f" {on(view, view.datasets)}"
        phrases.append(listed(map(view.quoted, names)) + (where if total > 1 else ""))
    return "; ".join(phrases)


def span(texts: Iterable[str]) -> str:
    """Join the first and the last of some sorted values as "a to b", or give one if equal."""
    first, *others = texts
    return f"{first} to {others[-1]}" if others and others[-1] != first else first
