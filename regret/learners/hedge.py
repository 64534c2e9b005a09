"""Hedge: exponential weights over the other learners' predictions, with an adaptive rate.

This is AdaHedge (de Rooij, van Erven, Grünwald and Koolen, 2014). Over K learners whose losses
differ by at most s_t at step t, and by at most S overall, its regret without delay is at most
sqrt(sum(s_t²) ln K) + S (4/3 ln K + 2).
"""

import math

import numpy as np

from streams.stream import Floats


def hedge_weights(losses: Floats, delay: int = 0) -> Floats:
    """Return AdaHedge's weights for an array of losses, both indexed by step and learner.

    The weights at a step depend only on the losses that are known by then, given `delay`.

    >>> hedge_weights(np.array([[0.0, 4.0]] * 40))[[0, -1]].round(2).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    steps, learners = losses.shape
    weights = np.full((steps, learners), 1 / learners)
    if learners == 1:
        return weights
    totals = np.zeros(learners)  # This is each learner's total loss, minus the best learner's.
    gap = 0.0  # This is the cumulative mixability gap, which sets the learning rate.
    for t in range(steps - 1 - delay):
        temperature = gap / math.log(learners)
        current, before = _softmin(totals, temperature)
        totals += losses[t]
        # Only differences matter. Keeping the best total at zero prevents underflow in `exp`.
        best_total = totals.min()
        totals -= best_total
        mix_loss = best_total + _softmin(totals, temperature)[1] - before
        gap += max(0.0, current @ losses[t] - mix_loss)
        weights[t + 1 + delay] = _softmin(totals, gap / math.log(learners))[0]
    return weights


def posterior_weights(losses: Floats, delay: int = 0) -> Floats:
    """Return the weights of Bayes's rule, for log losses that are indexed by step and learner.

    That is Hedge with a rate of 1. Without delay, its regret over K learners is at most ln K.
    """
    from scipy.special import softmax

    totals = np.vstack([np.zeros((1 + delay, losses.shape[1])), losses.cumsum(axis=0)])
    return np.asarray(softmax(-totals[: len(losses)], axis=1))


def _softmin(totals: Floats, temperature: float) -> tuple[Floats, float]:
    """Return the exponential weights for these total losses, and the soft minimum of the totals.

    At zero temperature, the learners with the lowest total share all the weight.
    """
    raw = np.exp(-totals / temperature) if temperature > 1e-200 else np.where(totals == 0, 1.0, 0.0)
    total = raw.sum()
    return raw / total, -temperature * math.log(total / len(raw))
