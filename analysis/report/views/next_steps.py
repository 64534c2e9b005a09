"""The notes that say what would settle the online study's inconclusive verdicts."""

import math
from collections.abc import Mapping

from analysis.losses import LOSSES
from analysis.report.prose import listed
from analysis.report.text import counted, dollars
from analysis.report.views.scores import Scores
from analysis.stats.histories import VERDICT_HISTORIES
from analysis.stats.probes import MAX_PROBES_TO_SUGGEST, STREAMS_TO_SUGGEST, estimate_probes_needed
from analysis.stats.regret import Assessment
from analysis.stats.verdict import MIN_STEPS


def next_steps(view: Scores, assessments: Mapping[tuple[str, str], Assessment]) -> list[str]:
    """Return a note on inconclusive groups, and one on each model that could be probed."""
    inconclusive = {
        key: each
        for key, each in assessments.items()
        if (each.judgement.verdict, each.judgement.evidence) == ("inconclusive", "steps")
    }
    notes = []
    if grouped := [name for name in view.grouped if any(name == d for d, _ in inconclusive)]:
        notes.append(
            f"Some verdicts on {listed(grouped)} are inconclusive. Groups get no probes, so only "
            "more groups or more steps in each can settle them. A verdict usually needs ten "
            f"groups or more, and uses only those with at least {MIN_STEPS} steps."
        )
    for name, info in view.data.learners.items():
        unprobed = {
            dataset: each
            for (dataset, learner), each in inconclusive.items()
            if learner == name and each.max_probes != 0 and each.excess.shape[1] >= MIN_STEPS
        }
        if info.model and unprobed:
            notes.append(_settling_note(view, name, unprobed))
    return notes


def _settling_note(view: Scores, name: str, unprobed: Mapping[str, Assessment]) -> str:
    """Return a note with the requests, tokens and cost that may settle a model's verdicts."""
    opening = f"{name} has {counted(len(unprobed), 'open verdict')}."
    if view.options.has_settle and view.data.problems:
        return (
            f"{opening} The run stopped before its probes were done. Give the same command "
            "again to resume it."
        )
    requests = tokens = cost = 0.0
    max_needed = 0
    for dataset, assessment in unprobed.items():
        replies = view.data.replies.filter(dataset=dataset, learner=name)
        needed, times = _probes_needed(view, dataset, name, assessment)
        requests += needed
        max_needed = max(max_needed, needed)
        tokens += times * float(replies["input_tokens"].sum())
        cost += times * float(replies["cost"].sum())
    about = [f"{requests:,.0f} requests"]
    if tokens:
        about.append(f"{float(f'{tokens:.2g}'):,.0f} input tokens")
    if cost:
        about.append(dollars(cost))
    settle = view.options.spell_option("settle", max_needed)
    return (
        f"{opening} {settle} asks it further questions, which may show whether it is still "
        f"improving. That comes to at most about {', '.join(about)}."
    )


def _probes_needed(
    view: Scores, dataset: str, name: str, assessment: Assessment
) -> tuple[int, float]:
    """Return the requests that may settle a verdict, and their cost as a multiple of the steps'."""
    data = view.data
    replies = data.replies.filter(dataset=dataset, learner=name)
    if LOSSES[view.options.loss].is_code_length:
        requests, times = replies.height, STREAMS_TO_SUGGEST / replies["seed"].n_unique()
        if (model := data.learners[name].model) and model.is_scored:
            # The steps that were scored in one request have the same time of arrival.
            steps = data.predictions.filter(dataset=dataset, learner=name)
            requests = steps.n_unique(["seed", "received"])
        return math.ceil(times * requests), times
    needed = estimate_probes_needed(assessment.excess)
    if assessment.max_probes:  # On a table, each pair needs several short histories.
        needed = min(needed * len(VERDICT_HISTORIES) // 2, assessment.max_probes)
    needed = replies["sample"].n_unique() * min(needed, MAX_PROBES_TO_SUGGEST)
    # A probe's prompt length relative to the average step's. A held-out probe has all the
    # examples or a quarter of them. A table's probe has a quarter of a late step's.
    relative_length = 1.25 if assessment.max_probes is None else 0.375
    return needed, needed * relative_length / replies.height
