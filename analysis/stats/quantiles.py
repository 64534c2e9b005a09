"""The distribution that a few quantiles stand for.

It is uniform between neighbouring quantiles. Beyond the outermost it has an exponential tail, whose
rate is the one that the two outermost quantiles imply.
"""

import numpy as np

from analysis.stats.intervals import Floats, Ints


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


def log_mass_at_zero(
    levels: Floats, values: Floats, counts: Ints, cell: Floats, *, min_scale: Floats
) -> Floats:
    """Return the logarithm of each distribution's probability of a cell that is centred on zero.

    The distributions' `levels` and `values` are joined end to end, and `counts` has their lengths.
    A tail's scale is at least `min_scale`, so the result is finite even if quantiles are equal.
    """
    first, last = counts.cumsum() - counts, counts.cumsum() - 1
    half, widths = (cell / 2).repeat(counts)[1:], np.diff(values)
    # Between two equal quantiles, all the probability is at one point.
    shares = np.divide(
        values[1:].clip(-half, half) - values[:-1].clip(-half, half),
        widths,
        out=((-half <= values[1:]) & (values[1:] < half)).astype(float),
        where=widths > 0,
    )
    shares[last[:-1]] = 0  # These gaps are between one distribution and the next.
    outermost = np.array([first, first + 1, last - 1, last])
    scales = _tail_scales(levels[outermost], values[outermost])
    tails = [(levels[first], values[first]), (1 - levels[last], -values[last])]
    with np.errstate(divide="ignore"):
        log_mass = np.log(np.add.reduceat(shares * np.diff(levels), first))
        for (mass, distance), scale in zip(tails, np.maximum(scales, min_scale), strict=True):
            overlap = (distance + cell / 2).clip(0, cell)
            in_tail = np.log(mass * -np.expm1(-overlap / scale))
            log_mass = np.logaddexp(log_mass, in_tail - (distance - cell / 2).clip(0) / scale)
    return np.asarray(log_mass)


def _tail_scales(levels: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the distances over which the lower and the upper tail fall by a factor of e."""
    lower = (values[1] - values[0]) / np.log(levels[1] / levels[0])
    upper = (values[-1] - values[-2]) / np.log((1 - levels[-2]) / (1 - levels[-1]))
    return lower, upper
