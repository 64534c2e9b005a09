"""How often each verdict is given where the true growth is known.

python -m benchmarks.calibration
"""

from collections import Counter

import numpy as np

from analysis import classify_growth
from analysis.tables import Table

# The expected excess loss at steps t.
SCENARIOS = {
    "constant": lambda t: np.ones(len(t)),
    "warm-up": lambda t: 1 + 10 * (1 - 4 * t / len(t)).clip(0) ** 2,
    "sqrt": lambda t: t**-0.5,
    "log": lambda t: 1 / t,
}
NOISES = {
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "half-normal": lambda rng, shape: abs(rng.normal(size=shape)),
}
TRUE_EXPONENTS = {"constant": 1, "warm-up": 1, "sqrt": 0.5, "log": 0}


def rates(scenario, noise, steps, seeds, runs, exponent=None):
    rng, counts = np.random.RandomState(0), Counter()
    mean = scenario(np.arange(1.0, steps + 1))
    for _ in range(runs):
        scales = rng.lognormal(sigma=0.3, size=(seeds, 1))
        growth = classify_growth(scales * mean * NOISES[noise](rng, (seeds, steps)))
        counts[growth.verdict] += 1
        counts["R² rule"] += growth.best_fit != "linear"
        if exponent is not None and growth.exponent is not None:
            counts["covered"] += growth.exponent_low <= exponent <= growth.exponent_high
    return Counter({name: count / runs for name, count in counts.items()})


def main():
    columns, rows = ["sublinear", "linear", "inconclusive", "covered", "R² rule"], []
    for name, scenario in SCENARIOS.items():
        for steps, seeds in [(100, 3), (500, 1), (500, 3), (500, 10)]:
            both = [rates(scenario, n, steps, seeds, 2000, TRUE_EXPONENTS[name]) for n in NOISES]
            shares = [" / ".join(f"{100 * found[c]:.1f}" for found in both) for c in columns]
            rows.append([name, str(steps), str(seeds), *shares])
    title = "Per cent of 2,000 runs, with exponential / half-normal noise"
    print(Table(title, ["excess", "steps", "seeds", *columns], rows).markdown())


if __name__ == "__main__":
    main()
