"""The distribution that a few quantiles stand for.

It is uniform between neighbouring quantiles. Beyond the outermost it has an exponential tail, whose
rate is the one that the two outermost quantiles imply.
"""

import math

import numpy as np

from analysis.stats.intervals import Floats


def quantiles_of(wanted: Floats, levels: Floats, values: Floats) -> Floats:
    """Return the quantiles at the `wanted` levels, given the `values` at other `levels`.

    >>> levels, values = np.array([0.25, 0.5, 0.75]), np.array([1.0, 2.0, 4.0])
    >>> quantiles_of(np.array([0.125, 0.625, 0.875]), levels, values).tolist()
    [0.0, 3.0, 6.0]
    """
    lower_scale, upper_scale = _tail_scales(levels, values)
    below = lower_scale * np.log(levels[0] / wanted).clip(0)
    above = upper_scale * np.log((1 - levels[-1]) / (1 - wanted)).clip(0)
    return np.asarray(np.interp(wanted, levels, values) - below + above)


def log_mass_at_zero(levels: Floats, values: Floats, cell: float, *, min_scale: float) -> float:
    """Return the logarithm of the probability of a cell that is centred on zero.

    A tail's scale is at least `min_scale`, so the result is finite even if quantiles are equal.
    """
    half, widths = cell / 2, np.diff(values)
    # Between two equal quantiles, all the probability is at one point.
    shares = np.divide(
        np.diff(values.clip(-half, half)),
        widths,
        out=((-half <= values[1:]) & (values[1:] < half)).astype(float),
        where=widths > 0,
    )
    inside = shares @ np.diff(levels)
    log_mass = math.log(inside) if inside > 0 else -math.inf
    tails = [(levels[0], values[0]), (1 - levels[-1], -values[-1])]
    for (mass, distance), scale in zip(tails, _tail_scales(levels, values), strict=True):
        overlap, scale = min(distance + half, cell), max(scale, min_scale)
        if overlap > 0:
            in_tail = math.log(mass * -math.expm1(-overlap / scale))
            log_mass = np.logaddexp(log_mass, in_tail - max(distance - half, 0) / scale)
    return float(log_mass)


def _tail_scales(levels: Floats, values: Floats) -> tuple[float, float]:
    """Return the distances over which the lower and the upper tail fall by a factor of e."""
    lower = (values[1] - values[0]) / math.log(levels[1] / levels[0])
    upper = (values[-1] - values[-2]) / math.log((1 - levels[-2]) / (1 - levels[-1]))
    return lower, upper
