"""The online study's findings: which learners were still improving, and how fast."""

import math
from collections import Counter
from collections.abc import Iterable

from analysis.report.prose import Finding, listed
from analysis.report.text import exponent
from analysis.report.views.findings import Progress
from analysis.report.views.phrases import by_outcome, on_some, span, with_counts
from analysis.report.views.scores import Scores
from analysis.report.views.verdicts import (
    DIFFICULTY_NOTE,
    FEW_GROUPS_NOTE,
    Verdicts,
    may_reflect_difficulty,
    steps_covered,
)
from analysis.stats.regret import Assessment
from analysis.stats.verdict import Judgement, Verdict

_CLAUSES: dict[Verdict, str] = {
    "sublinear": "{learner} was {improving}",
    "slow": "{learner} was {improving}, but slowly",
    "flat": "{learner} had caught up with {comparator}",
    "linear": "{learner} was {stalled}",
    "inconclusive": "there is too little evidence to say whether {learner} was {improving}",
}
_LEARNING = ("sublinear", "slow", "flat")


def _wording(view: Scores, assessments: Iterable[Assessment]) -> dict[str, str]:
    """Return the words for these verdicts.

    They tell only of the gap to the comparator if that is an online learner, or if later steps may
    be easier or harder. In both cases, the gap can change while the learner does not.
    """
    names = {view.quoted(name) for name in view.online_comparators.values()}
    comparator = next(iter(names)) if len(names) == 1 else "the comparator"
    is_of_gap = bool(names) or any(map(may_reflect_difficulty, assessments))
    return {
        "comparator": comparator,
        "improving": f"gaining on {comparator}" if is_of_gap else "still improving",
        "stalled": f"gaining little or nothing on {comparator}"
        if is_of_gap
        else "improving little or not at all",
    }


def progress(view: Scores, verdicts: Verdicts, learner: str) -> Progress:
    """Say whether a learner was still improving on each dataset, how fast, and what is in doubt."""
    own = {d: each for (d, name), each in verdicts.assessments.items() if name == learner}
    sentences, doubts, label = [], [], view.quoted(learner)
    words = {dataset: each.judgement.verdict for dataset, each in own.items()}
    ranges = {steps_covered(each.judgement) for each in own.values()}
    wording = _wording(view, own.values())
    clauses = [
        _CLAUSES[verdict].format(learner=label, **wording)
        + on_some(view, datasets)
        + _rate(verdict, [own[dataset].judgement for dataset in datasets])
        for verdict, datasets in by_outcome(words).items()
    ]
    if clauses:
        steps = ranges.pop() if len(ranges) == 1 else "its later steps"
        sentences.append(f"Over {steps}, {'; '.join(clauses)}.")
    if fixed := [
        dataset
        for dataset, each in own.items()
        if each.judgement.holds_rows_fixed and words[dataset] != "inconclusive"
    ]:
        sentences.append(
            f"That compares a short and a long history on the same rows{on_some(view, fixed)}. "
            "Later rows may be harder or easier, and the run's steps do not confirm that the "
            "regret itself grows at this rate."
        )
    if any(map(may_reflect_difficulty, own.values())):
        sentences.append(DIFFICULTY_NOTE)
    if near := [dataset for dataset in own if verdicts.has_nearly_caught_up(dataset, learner)]:
        comparator = wording["comparator"]
        sentences.append(
            f"But {label} had nearly caught up with {comparator}{on_some(view, near)}."
        )
    if any(verdicts.leaves_out_last_steps(dataset, learner) for dataset in own):
        sentences.append(FEW_GROUPS_NOTE)
    if itself := [d for d in view.datasets if view.is_comparator(d, learner)]:
        sentences.append(f"{label} is the comparator{on_some(view, itself)}, and so has no regret.")
    if flattered := [
        dataset for dataset, each in own.items() if _is_flattered(each) and dataset not in near
    ]:
        doubts.append(
            f"its cumulative regret bends like √t or ln t{on_some(view, flattered)}, which a "
            "costly start is enough to cause"
        )
    return Progress(sentences, doubts)


def _rate(verdict: Verdict, judgements: list[Judgement]) -> str:
    """Return a parenthesis with the verdict and α, and what that means for more examples."""
    exponents = [each.exponent for each in judgements if each.exponent]
    values = sorted(each.value for each in exponents if each.value is not None)
    is_of_regret = not any(each.holds_rows_fixed for each in judgements)
    parts = [] if verdict == "inconclusive" else [f"{verdict} regret" if is_of_regret else verdict]
    removed = ""
    if len(exponents) == len(judgements):
        low, high = min(each.low for each in exponents), max(each.high for each in exponents)
        if math.isfinite(high - low) and len(values) == len(exponents):
            several = span(f"{value:z.2f}" for value in values)
            parts.append(f"α {exponent(*exponents[0]) if len(values) == 1 else several}")
            removed = f"about {span(map(_share_removed, reversed(values)))}"
        elif math.isfinite(high):  # An estimate with an open-ended interval says little.
            parts.append(f"α below {high:z.2f}")
            removed = f"at least {_share_removed(high)}"
        elif math.isfinite(low):
            parts.append(f"α above {low:z.2f}")
    text = ", ".join(parts)
    is_of_learner = not any(each.includes_difficulty for each in judgements)
    if verdict in ("sublinear", "slow") and removed and is_of_learner:
        text += f": doubling the examples took away {removed} of its excess loss"
    return f" ({text})" if text else ""


def _share_removed(alpha: float) -> str:
    """Format the share of the excess loss that a doubling of the examples takes away."""
    return f"{1 - 2 ** (alpha - 1):.0%}"


def _is_flattered(assessment: Assessment) -> bool:
    """Return True if the paper's label is sub-linear, and the verdict does not bear that out."""
    is_bent = assessment.growth.best_fit in ("sqrt", "log")
    return is_bent and assessment.judgement.verdict not in _LEARNING


def who_learns(view: Scores, verdicts: Verdicts) -> list[Finding]:
    """Return the finding on which learners learn and which do not, if any baseline is judged."""
    judged = {k: v for k, v in verdicts.assessments.items() if k[1] in view.plotted_learners}
    if all(name in view.own_learners for _, name in judged):
        return []
    words = {key: each.judgement.verdict for key, each in judged.items()}
    near = {key for key in judged if verdicts.has_nearly_caught_up(*key)}
    learning = Counter(key[1] for key in words if words[key] in _LEARNING or key in near)
    linear = Counter(
        name for (_, name), word in words.items() if word == "linear" and name not in learning
    )
    neither = dict.fromkeys(name for _, name in words if name not in learning + linear)
    wording, steps = _wording(view, judged.values()), verdicts.shared_range
    sentences = [f"No learner is shown to be {wording['improving']} over {steps}."]
    if learning:
        what = f"were {wording['improving']}"
        if near or "flat" in words.values():
            how = "nearly or wholly " if near else ""
            what += f", or had {how}caught up with {wording['comparator']}"
        sentences = [f"Over {steps}, these {what}: {with_counts(view, learning)}."]
        sentences.append("A learner may be improving and still be poor, or the reverse.")
    if linear:
        names = with_counts(view, linear)
        sentences.append(f"The verdict is linear, which means {wording['stalled']}, for {names}.")
    if any(map(may_reflect_difficulty, judged.values())):
        sentences.append(DIFFICULTY_NOTE)
    if itself := dict.fromkeys(map(view.quoted, view.online_comparators.values())):
        sentences.append(f"There is no verdict on {listed(itself)} where it is the comparator.")
    if neither:
        names = listed(map(view.quoted, neither))
        sentences.append(f"For {names}, there is too little evidence to say.")
    return [Finding(sentences)]
