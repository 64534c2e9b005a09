"""Choosing between the two kinds of evidence for a verdict: a run's own steps, and its probes."""

import math
from dataclasses import dataclass, replace

from analysis.stats.verdict import LINEAR_ABOVE, SUBLINEAR_BELOW, Exponent, Judgement

_MIN_SHARE_OF_EXCESS = 0.25
"""Growing regret needs an excess over the comparator of this share of that over its limit."""


@dataclass(frozen=True, kw_only=True)
class LateExcess:
    """What the last half of a run's own steps shows of a learner's excess loss."""

    over_comparator: float
    """Its mean over the comparator, as that was fitted."""
    over_limit: float
    """Its mean over the comparator's limit."""
    regret_is_flat: bool
    """True if the excess over the comparator, as that was fitted, is shown to be none."""
    exceeds_rounding: bool
    """True if the excess over the limit is above rounding by more than a standard error."""


def choose_judgement(steps: Judgement, probes: Judgement | None, *, is_table: bool) -> Judgement:
    """Return whichever judgement gives the verdict: the one from the probes, or from the steps.

    Probes normally win. On a table, the steps win in two cases. They may show flat regret, from
    more rows than were probed. Or they may show regret growing at least linearly where the probes
    show learning: probes hold the rows fixed, but regret still grows if later rows are harder.
    Where the probes show no learning but the steps show a clear fall, neither wins.
    """
    if probes is None:
        return steps
    if not is_table:
        return probes
    grows_linearly = steps.exponent is not None and steps.exponent.low > SUBLINEAR_BELOW
    if steps.verdict == "flat" or (grows_linearly and probes.verdict in ("sublinear", "slow")):
        return steps
    by_steps, by_probes = steps.exponent, probes.exponent
    if probes.verdict == "linear" and by_probes and by_steps and by_steps.high < LINEAR_ABOVE:
        either = by_probes._replace(low=by_steps.low)
        return replace(probes, verdict="inconclusive", exponent=either)
    return probes


def allow_for_restarts(judgement: Judgement, by_steps: Exponent | None) -> Judgement:
    """Make a verdict of learning inconclusive if the steps dispute it with a far higher α.

    Held-out probes see only two sizes, which may flatter a learner that restarts now and then.
    """
    exponent = judgement.exponent
    if judgement.verdict not in ("sublinear", "slow") or exponent is None or by_steps is None:
        return judgement
    if (by_steps.value or 0) < SUBLINEAR_BELOW or not _is_clearly_above(by_steps, exponent):
        return judgement
    return replace(
        judgement, verdict="inconclusive", exponent=exponent._replace(high=by_steps.high)
    )


def _is_clearly_above(first: Exponent, second: Exponent) -> bool:
    """Return whether one estimate of α is significantly above another, independent one."""
    if first.value is None or second.value is None:
        return first.low > second.high
    margin = math.hypot(first.value - first.low, second.high - second.value)
    return first.value - second.value > margin


def agree_with_regret(judgement: Judgement, late: LateExcess) -> Judgement:
    """Change a verdict that the run's own regret curve contradicts. The exponent is kept.

    α is measured against the comparator's limit, and on synthetic data with other seeds. But a
    learner that does as well as the comparator itself must not be said to fall ever further behind.
    """
    verdict = judgement.verdict
    # The run's few seeds may have met no loss where the probes' many did.
    beats_comparator = late.over_comparator < min(late.over_limit, 0)
    is_flat = late.regret_is_flat and (beats_comparator or not judgement.has_seen_excess)
    if verdict == "flat" and judgement.evidence == "probes" and late.exceeds_rounding:
        verdict = "inconclusive"
    elif verdict != "sublinear" and is_flat:
        verdict = "flat"
    elif verdict in ("linear", "slow") and late.over_limit > 0:
        keeps_up = late.over_comparator < _MIN_SHARE_OF_EXCESS * late.over_limit
        verdict = "inconclusive" if keeps_up else verdict
    return replace(judgement, verdict=verdict)
