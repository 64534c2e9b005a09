"""The frame and the table of how many examples each baseline needs to match a user's learner."""

import math
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from analysis.report.tables import Table
from analysis.report.text import NOTHING
from analysis.report.views.scores import Scores
from analysis.run_data import Schema
from analysis.stats.learning_curve import Match

_SCHEMA: Schema = {
    **dict.fromkeys(["dataset", "learner", "baseline"], pl.String),
    **dict.fromkeys(["examples", "low", "high"], pl.Float64),
    **dict.fromkeys(["learner_examples", "min_examples", "max_examples"], pl.Int64),
}


class LearnerMatches(NamedTuple):
    """What each baseline needs in order to match one learner on one dataset."""

    examples: int
    """The number of examples that the learner itself had."""
    by_baseline: dict[str, Match | None]


class QuickestMatch(NamedTuple):
    """The baseline that matches a learner soonest."""

    learner_examples: int
    baseline: str
    needs: str
    """A phrase for the baseline's number of examples, with its interval."""


FindMatches = Callable[[str, str, list[str]], LearnerMatches | None]
"""From a dataset, a learner and the baselines there, to their matches."""


class Efficiency:
    """Sets each language model, import and user's learner against the catalog's learners."""

    def __init__(self, view: Scores, find_matches: FindMatches, *, note: str) -> None:
        """Find the matches. The table's `note` says where the study's curves come from."""
        self._view, self._note = view, note
        self._found: dict[tuple[str, str], LearnerMatches] = {}
        learners = view.data.learners
        for losses in view.loss_arrays:
            present = [name for name in view.plotted_learners if name in losses.reliable]
            baselines = [name for name in present if learners[name].is_baseline]
            for name in present:
                if name not in view.own_learners:
                    continue
                found = find_matches(losses.dataset, name, baselines)
                if found and any(found.by_baseline.values()):
                    self._found[losses.dataset, name] = found

    def quickest(self, dataset: str, learner: str, *, preferred: str) -> QuickestMatch | None:
        """Return the baseline that needs the fewest examples to match a learner, if any is known.

        A tie goes to the `preferred` one.
        """
        found = self._found.get((dataset, learner))
        if found is None:
            return None
        matches = {name: match for name, match in found.by_baseline.items() if match}
        name = min(matches, key=lambda name: (matches[name].examples, name != preferred))
        return QuickestMatch(found.examples, name, _phrase(matches[name]))

    def frame(self) -> pl.DataFrame | None:
        """Return a row for each dataset, learner and baseline, or None if there is none.

        A number that is off the baseline's curve, at either end, is null.
        """
        rows = [
            (*key, baseline, *map(_on_the_curve, match[:3]), found.examples, *match[3:])
            for key, found in self._found.items()
            for baseline, match in found.by_baseline.items()
            if match
        ]
        return pl.DataFrame(rows, schema=_SCHEMA, orient="row") if rows else None

    def table(self) -> Table:
        """Return the table, which has no rows if the study has no learner of the user's."""
        label = self._view.label
        rows = [
            [label(dataset), label(learner), label(baseline), f"{found.examples:,}", _cell(match)]
            for (dataset, learner), found in self._found.items()
            for baseline, match in found.by_baseline.items()
        ]
        return Table(
            f"Examples that a baseline needs to match a learner ({self._view.loss_name})",
            ["dataset", "learner", "baseline", "learner has", "baseline needs"],
            rows,
            "This estimates from how many examples on the baseline's mean loss is at most the "
            "learner's. Quote it with its 95% interval, which is wide where a curve is level. "
            f"Nothing is extrapolated. {self._note}",
            labels=3,
        )


def _on_the_curve(size: float | None) -> float | None:
    return size if size and math.isfinite(size) else None


def _size(match: Match, value: float) -> str:
    """Format one of a match's numbers, which may be off either end of the baseline's curve."""
    if math.isinf(value):
        return f"over {match.largest:,}"
    return f"{value:,.0f}" if value else f"at most {match.smallest:,}"


def _cell(match: Match | None) -> str:
    """Format a match with its interval, unless that says no more than the estimate does.

    >>> _cell(Match(41.2, 30.0, math.inf, 3, 400)), _cell(Match(0, 0, 0, 3, 400))
    ('41 [30, over 400]', 'at most 3')
    """
    if match is None:
        return NOTHING
    estimate = _size(match, match.examples)
    if match.low is None or match.high is None:
        return f"{estimate} (no interval)"
    if match.low == match.high and not _on_the_curve(match.examples):
        return estimate
    return f"{estimate} [{_size(match, match.low)}, {_size(match, match.high)}]"


def _phrase(match: Match) -> str:
    """Format a match for a sentence.

    >>> _phrase(Match(41.2, 0, math.inf, 3, 400))
    'about 41 examples (95% interval: 3 or fewer to over 400)'
    """
    about = "about " if _on_the_curve(match.examples) else ""
    phrase = f"{about}{_size(match, match.examples)} examples"
    if match.low is None or match.high is None:
        return f"{phrase} (no interval)"
    if match.low == match.high and not about:
        return phrase
    low = _size(match, match.low) if match.low else f"{match.smallest:,} or fewer"
    return f"{phrase} (95% interval: {low} to {_size(match, match.high)})"
