"""Exponential weights over the other learners' predictions, with a self-tuning learning rate.

This is AdaHedge (de Rooij, van Erven, Grünwald and Koolen, 2014). Over K learners whose losses
differ by at most s_t at step t, and by at most S overall, its regret without delay is at most
sqrt(sum(s_t²) ln K) + S (4/3 ln K + 2).
"""

import math
from dataclasses import dataclass

import numpy as np

from analysis.losses import Loss
from regret.learners.catalog import HEDGE
from streams.stream import Floats


@dataclass(frozen=True)
class Hedge:
    """The learner that mixes the others, weighing them by `loss` as its labels arrive."""

    loss: Loss
    delay: int
    name = HEDGE
    kind = "supervised"


def hedge(predictions: Floats, losses: Floats, delay: int = 0) -> Floats:
    """Mix arrays of steps by learners, using at each step only the losses revealed by then.

    >>> predictions = np.array([[1.0, 5.0]] * 40)
    >>> hedge(predictions, abs(predictions - 1))[[0, -1]].round(2).tolist()
    [3.0, 1.0]
    """
    steps, learners = losses.shape
    weights = np.full((steps, learners), 1 / learners)
    behind, gap = np.zeros(learners), 0.0
    for t in range(steps - 1 - delay if learners > 1 else 0):
        temperature = gap / math.log(learners)
        current, before = _weigh(behind, temperature)
        behind += losses[t]
        # Only differences matter, and with the leader at zero no total can underflow the weights.
        lead = behind.min()
        behind -= lead
        mix_loss = lead + _weigh(behind, temperature)[1] - before
        gap += max(0.0, current @ losses[t] - mix_loss)
        weights[t + 1 + delay] = _weigh(behind, gap / math.log(learners))[0]
    return np.asarray((weights * predictions).sum(axis=1))


def _weigh(behind: Floats, temperature: float) -> tuple[Floats, float]:
    """The weights, and the soft minimum of the totals. At zero temperature, follow the leader."""
    raw = np.exp(-behind / temperature) if temperature > 1e-200 else np.where(behind == 0, 1.0, 0.0)
    total = raw.sum()
    return raw / total, -temperature * math.log(total / len(raw))
