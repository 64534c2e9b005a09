"""Choosing and formatting an axis's ticks, alike for matplotlib and for the web page."""

import math


def round_ticks(
    low: float, high: float, *, is_log: bool, max_ticks: int, linear_below: float = 0.0
) -> list[float]:
    """Return at most about `max_ticks` round numbers between two limits.

    >>> round_ticks(15, 600, is_log=True, max_ticks=5)
    [20.0, 50.0, 100.0, 200.0, 500.0]
    >>> round_ticks(-3, 104, is_log=False, max_ticks=4)
    [0.0, 50.0, 100.0]
    """
    if is_log and low <= 0 < linear_below < high:
        return [0.0, *_log_ticks(linear_below, high, max_ticks - 1)]
    if is_log and low > 0 and len(ticks := _log_ticks(low, high, max_ticks)) > 1:
        return ticks
    power = math.floor(math.log10((high - low) / max_ticks))
    for digit in (1, 2, 5, 10, 20):
        step = digit * 10.0**power
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        if len(multiples) <= max_ticks:
            break
    return [multiple * step for multiple in multiples]


def _log_ticks(low: float, high: float, max_ticks: int) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in [(1, 2, 5), (1, 3), (1,)]:
        ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) <= max_ticks:
            return ticks
    return ticks[:: math.ceil(len(ticks) / max_ticks)]


def tick_text(value: float) -> str:
    """Format a tick value compactly, with k, M or an exponent if it is very large or small.

    >>> [tick_text(value) for value in (0, 2500, -25_000, 3e6, 0.005, 2e-5, 1e15)]
    ['0', '2500', '−25k', '3M', '0.005', '2e−5', '1e15']
    """
    text = f"{value:z.10g}"
    if 1e4 <= abs(value) < 1e6:
        text = f"{value / 1e3:.10g}k"
    elif 1e6 <= abs(value) < 1e9:
        text = f"{value / 1e6:.10g}M"
    elif value and not 1e-3 <= abs(value) < 1e9:
        digits, power = f"{value:.9e}".split("e")
        text = f"{float(digits):.10g}e{int(power)}"
    return text.replace("-", "−")
