"""Calibration of verdicts: how often each is given when the true growth of regret is known.

python -m benchmarks.calibration [SECTION...]

The sections here judge simulated losses. Those in `known_studies` and `interval_studies` run whole
studies.
"""

import sys
from collections import Counter

import numpy as np

from analysis import classify_growth
from analysis.report.tables import Table
from analysis.stats.pairs import Pairs, judge_pairs
from analysis.stats.probe_judges.synthetic import MIN_SEEDS
from benchmarks import interval_studies, known_studies
from regret.studies.online.probe_limits import BILLED_GROWTH, UNBILLED_GROWTH, rounds_up_to

# Each scenario gives the expected excess loss at the steps t, which run from 1 to `last`.
SCENARIOS = {
    "constant": lambda t, last: np.ones(len(t)),
    "warm-up": lambda t, last: 1 + 10 * (1 - 4 * t / last).clip(0) ** 2,
    "slow": lambda t, last: (t / last) ** -0.15,
    "sqrt": lambda t, last: (t / last) ** -0.5,
    "log": lambda t, last: last / t,
}
TRUE_EXPONENTS = {"constant": 1, "warm-up": 1, "slow": 0.85, "sqrt": 0.5, "log": 0}
# Each noise multiplies the excess loss, and has a mean of 1.
NOISES = {
    "exponential": lambda rng, shape: rng.exponential(size=shape),
    "half-normal": lambda rng, shape: abs(rng.normal(size=shape)) * np.sqrt(np.pi / 2),
    "heavy tails": lambda rng, shape: 1.2 * rng.pareto(2.2, size=shape),
    "small beside noise": lambda rng, shape: rng.normal(1, 10, size=shape),
    "rare large losses": lambda rng, shape: 50.0 * (rng.uniform(size=shape) < 0.02),
}
COLUMNS = ["sublinear", "slow", "flat", "linear", "inconclusive", "covered"]


def verdict_shares(outcomes, exponent):
    """Return the share of each verdict among `outcomes`, which are (verdict, interval) pairs.

    The result also has `covered`, the share of intervals that contain the true `exponent`, and
    `wrongly falling`, the combined share of sublinear, slow and flat.
    """
    counts = Counter(verdict for verdict, _ in outcomes)
    found = Counter({name: count / len(outcomes) for name, count in counts.items()})
    intervals = [interval for _, interval in outcomes if interval]
    found["covered"] = np.mean([low <= exponent <= high for low, high in intervals] or [np.nan])
    found["wrongly falling"] = found["sublinear"] + found["slow"] + found["flat"]
    return found


def by_steps(scenario, noise, steps, seeds, runs):
    """Simulate runs that are judged from their steps alone, and return the verdicts' shares."""
    rng, outcomes = np.random.RandomState(0), []
    mean = SCENARIOS[scenario](np.arange(1.0, steps + 1), steps)
    for _ in range(runs):
        excess = (
            rng.lognormal(sigma=0.3, size=(seeds, 1)) * mean * NOISES[noise](rng, (seeds, steps))
        )
        growth = classify_growth(excess)
        low, high = growth.exponent_low, growth.exponent_high
        interval = (-np.inf if low is None else low, np.inf if high is None else high)
        outcomes.append((growth.verdict, None if low is None and high is None else interval))
    return verdict_shares(outcomes, TRUE_EXPONENTS[scenario])


def by_probes(scenario, noise, *, billed, runs):
    """Simulate runs judged by probes, and return the verdicts' shares and median probe count.

    Rounds of probes continue until the verdict is settled, with the default allowance or, if
    `billed`, that of `--settle 1500`. The noise in a pair is independent, so none of it cancels.
    """
    rng, outcomes, asked = np.random.RandomState(0), [], []
    means = SCENARIOS[scenario](np.array([25.0, 100.0]), 100)[:, None, None]
    queries, rounds = 50, rounds_up_to(500, first=2 * MIN_SEEDS, growth=UNBILLED_GROWTH)
    if billed:
        queries, rounds = 8, rounds_up_to(92, first=MIN_SEEDS, growth=BILLED_GROWTH)
    for _ in range(runs):
        excess = np.empty((2, 0, queries))
        for seeds in rounds:
            # Each history gives a somewhat better or worse fit, which all its queries share.
            fits = rng.lognormal(-0.02, 0.2, size=(2, len(seeds), 1))
            more = means * fits * NOISES[noise](rng, (2, len(seeds), queries))
            short, long = excess = np.concatenate([excess, more], axis=1)
            pairs = Pairs(
                short=short.mean(axis=1),
                long=long.mean(axis=1),
                growth=4,
                largest=long.max(),
                predictions=long.size,
            )
            judgement = judge_pairs([pairs], first_step=25, last_step=100)
            if judgement.is_settled if billed else judgement.is_stable:
                break
        outcomes.append((judgement.verdict, judgement.exponent and judgement.exponent[1:]))
        asked.append(excess.size)
    return verdict_shares(outcomes, TRUE_EXPONENTS[scenario]), int(np.median(asked))


def per_cent(found, columns):
    """Format these columns of `found` as percentages, with a dash for NaN."""
    return ["–" if np.isnan(found[column]) else f"{100 * found[column]:.1f}" for column in columns]


def steps():
    """Print the rates of false and of correct verdicts from steps alone, at several run sizes."""
    sizes = [(20, 1), (20, 3), (50, 1), (100, 1), (100, 3), (500, 1), (500, 3)]
    header = [f"{steps} × {seeds}" for steps, seeds in sizes]
    rows = []
    for scenario, noise in [("warm-up", "exponential"), *(("constant", noise) for noise in NOISES)]:
        found = [by_steps(scenario, noise, *size, runs=2000) for size in sizes]
        rows.append([scenario, noise, *(per_cent(f, ["wrongly falling"])[0] for f in found)])
    title = "From the steps alone: a false sublinear, slow or flat, per cent, by steps × seeds"
    print(Table(title, ["excess", "noise", *header], rows).markdown())
    rows = []
    for scenario, verdict in [("constant", "linear"), ("sqrt", "sublinear"), ("log", "sublinear")]:
        found = [by_steps(scenario, "exponential", *size, runs=2000) for size in sizes]
        rows.append([scenario, *(" / ".join(per_cent(f, [verdict, "covered"])) for f in found)])
    print(Table("The right verdict / covered, per cent", ["excess", *header], rows).markdown())


def probes():
    """Print the rate of each verdict from probes, for each allowance, scenario and noise."""
    rows = []
    for billed in (False, True):
        for scenario in ("constant", "slow", "sqrt"):
            for noise in NOISES if scenario == "constant" else ["exponential", "heavy tails"]:
                found, asked = by_probes(scenario, noise, billed=billed, runs=1000)
                cap = "1,500" if billed else "default"
                rows.append([cap, scenario, noise, *per_cent(found, COLUMNS), f"{asked:,}"])
    header = ["cap", "excess", "noise", *COLUMNS, "probes"]
    print(Table("From probes, stopping when settled: per cent", header, rows).markdown())


if __name__ == "__main__":
    functions = [steps, probes, *known_studies.SECTIONS, *interval_studies.SECTIONS]
    sections = {each.__name__: each for each in functions}
    for section in sys.argv[1:] or sections:
        sections[section]()
