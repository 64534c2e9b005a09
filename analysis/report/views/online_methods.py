"""The sentences in the online study's methods section about comparators and verdicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import polars as pl

from analysis.report.prose import PAPER_CITATION, Paragraph, Sentence, listed
from analysis.report.views.phrases import span
from analysis.run_data import ComparatorRule
from analysis.stats.limit import LimitKind
from analysis.stats.pairs import STABLE_FLAT_SEEDS, STABLE_WIDTH
from analysis.stats.probes import WHOLE_STREAM
from analysis.stats.verdict import LINEAR_ABOVE, MIN_STEPS, SUBLINEAR_BELOW

_RULE_DESCRIPTIONS = {
    "hindsight": "the candidate model with the least loss when fitted to each whole stream and "
    "scored on it",
    "cross-fitted": "the candidate model with the least loss on five held-out folds of each stream",
    "truth": "the generating function",
    "best-learner": "the online learner with the least loss",
    "online": "an online learner",
    "in-sample": "a model fitted to each whole stream and scored on it",
}
_LIMIT_DESCRIPTIONS: dict[LimitKind, str] = {
    "truth": "the generating function's loss",
    "between": "the middle of the comparator's in-sample and cross-fitted losses, with intervals "
    "that allow for anything between the two",
    "below": "half of the comparator's cross-fitted loss, with intervals that allow for anything "
    "from zero to all of it",
    "own": "the comparator's own loss",
}
GROUPS_PARAGRAPH = Paragraph(
    "Groups",
    [
        Sentence(
            "Each group is a stream, as a seed is; mean losses count every prediction once, and "
            "final regret is the mean over groups of the regret at each one's last step"
        ),
        Sentence(
            "Intervals are over groups, by the jackknife, with the degrees of freedom of the "
            "effective number of groups"
        ),
        Sentence(
            f"A verdict compares each step only with others of its group, in groups of {MIN_STEPS} "
            "steps or more, as far as five of them or half of them reach"
        ),
        Sentence("For verdicts and levels, each group's losses are divided by the running mean's"),
        Sentence("Figures and the protocol's label are of groups that have every step shown"),
    ],
)


def comparator_sentences(
    rules: Mapping[str, ComparatorRule], chosen: Mapping[str, str], label: Callable[[str], str]
) -> list[Sentence]:
    """Return the methods' sentences on which comparator each dataset has, and how it was chosen.

    `rules` has each dataset's rule for choosing, and `chosen` has its comparator's name.
    """
    by_rule: dict[str, list[str]] = defaultdict(list)
    for dataset, rule in rules.items():
        if dataset in chosen:
            by_rule[rule.kind].append(dataset)
    if not by_rule:
        return [Sentence("There is no comparator, and so no regret")]
    sentences = [Sentence("Regret is a learner's cumulative loss less that of a comparator")]
    for kind, datasets in by_rule.items():
        which = listed(f"{label(chosen[dataset])} on {label(dataset)}" for dataset in datasets)
        where = (
            "The comparator is"
            if len(datasets) == len(rules)
            else f"On {listed(map(label, datasets))} it is"
        )
        if len({chosen[dataset] for dataset in datasets}) == 1:
            which = label(chosen[datasets[0]])
        text = f"{where} {_RULE_DESCRIPTIONS[kind]}"
        sentences.append(Sentence(text if which == "truth" else f"{text}: {which}"))
    if by_rule.keys() & {"hindsight", "cross-fitted"}:
        sentences.append(
            Sentence(
                "The candidates are the running mean and the protocol's supervised baselines, less "
                "the distance-weighted nearest neighbours and any that the data are too large for",
                (PAPER_CITATION, "pedregosa2011"),
            )
        )
    return sentences


def verdict_paragraphs(
    summary: pl.DataFrame, probes: pl.DataFrame, tables: set[str], limits: Mapping[str, LimitKind]
) -> list[Paragraph]:
    """Return the methods' paragraph on how verdicts were reached, or none if there are none.

    `tables` names the datasets that are not synthetic. `limits` says, by the dataset's label,
    what stood for the comparator's limit.
    """
    judged = summary.drop_nulls("verdict")
    if judged.is_empty():
        return []
    has_exponent = pl.any_horizontal(pl.col("exponent_low", "exponent_high").is_not_null())
    by_probes = judged.filter(evidence="probes")
    by_steps = judged.filter(has_exponent, evidence="steps").height
    sentences = [
        Sentence(
            "If regret grows as t^α, the expected excess loss of one prediction has the exponent "
            "α − 1, and we estimate α from that"
        ),
        *_limit_sentences(limits),
        Sentence(
            f"A verdict is sublinear if the 95% interval of α lies below {SUBLINEAR_BELOW}, linear "
            f"if it lies above {LINEAR_ABOVE}, and slow if both; it is flat if the late excess is "
            "shown to be zero, negative or no more than rounding explains, and otherwise "
            "inconclusive"
        ),
        Sentence(
            "The level is the mean excess over the comparator in the last half of the steps, as a "
            "share of the running mean's"
        ),
    ]
    if by_probes.height:
        sentences += _probe_sentences(by_probes, probes, judged.height, tables)
    if by_steps:
        sentences.append(
            Sentence(
                f"For {_curves_text(by_steps, judged.height)}, α comes from a quasi-Poisson "
                "fit to the steps after the first quarter, or after any window is full",
                ("wedderburn1974",),
            )
        )
    if without := judged.filter(~has_exponent).height:
        sentences.append(
            Sentence(
                f"For {_curves_text(without, judged.height)} there is no α, as that takes "
                f"{MIN_STEPS} steps and an excess loss that is clearly above zero"
            )
        )
    last = listed(f"{step:,}" for step in judged["verdict_to"].unique().sort())
    sentences += [
        Sentence(f"The verdicts describe steps up to {last}, and prove no limit"),
        Sentence(
            "We also give the protocol's label, which is whichever of t, √t and ln t fits "
            "cumulative regret with the highest R²",
            (PAPER_CITATION,),
        ),
    ]
    return [Paragraph("Verdicts", sentences)]


def _limit_sentences(limits: Mapping[str, LimitKind]) -> list[Sentence]:
    """Return the methods' sentences on the loss that the excess is measured from."""
    sentences = [
        Sentence(
            "That excess is over the loss that the comparator would have with unlimited data, so "
            "that its own overfitting or shortage of data does not pass for learning"
        )
    ]
    for kind in dict.fromkeys(limits.values()):
        datasets = [name for name in limits if limits[name] == kind]
        where = "" if len(datasets) == len(limits) else f" on {listed(datasets)}"
        sentences.append(Sentence(f"For that limit{where} we take {_LIMIT_DESCRIPTIONS[kind]}"))
    return sentences


def _curves_text(count: int, curves: int) -> str:
    """Return "every curve", or a phrase such as "3 of the 10 curves"."""
    return "every curve" if count == curves else f"{count:,} of the {curves:,} curves"


def _range_text(values: pl.Series) -> str:
    """Format a column's range as "minimum to maximum", or as one number if they are equal."""
    return span(f"{value:,}" for value in values.sort())


def _probe_sentences(
    judged: pl.DataFrame, probes: pl.DataFrame, curves: int, tables: set[str]
) -> list[Sentence]:
    """Return the methods' sentences on how many probes were made, and how they were used."""
    columns = ("dataset", "learner", "seed", "step", "query", "examples")
    used = probes.select(columns).join(judged, on=["dataset", "learner"], how="semi")
    counts = used.group_by("dataset", "learner").len()["len"]
    sentences = [
        Sentence(
            f"For {_curves_text(judged.height, curves)}, the verdict rests on further predictions, "
            f"called probes, of which a curve had {_range_text(counts)}"
        )
    ]
    on_a_table = pl.col("dataset").is_in(list(tables))
    if (probes["history"] == WHOLE_STREAM).any():
        seeds = _range_text(used.group_by("dataset", "learner").agg(pl.n_unique("seed"))["seed"])
        sentences.append(
            Sentence(
                f"A curve's probes are every step of {seeds} seeds, counted from the run's first, "
                "and α compares each seed's mean excess over the early and the late steps of the "
                "verdict's range"
            )
        )
    elif not (held_out := used.filter(~on_a_table)).is_empty():
        ranges = judged.select("dataset", "learner", "verdict_from", "verdict_to")
        is_judged = (pl.col("step") == pl.col("verdict_from")) | (
            pl.col("step") == pl.col("verdict_to")
        )
        in_pairs = held_out.join(ranges, on=["dataset", "learner"]).filter(is_judged)
        by_curve = in_pairs.group_by("dataset", "learner").agg(
            seeds=pl.n_unique("seed"),
            queries=pl.n_unique("query"),
            short=pl.min("examples"),
            long=pl.max("examples"),
        )
        seeds, queries, short, long = map(
            _range_text, by_curve["seeds", "queries", "short", "long"]
        )
        sentences.append(
            Sentence(
                f"On synthetic data, a curve's probes use {seeds} seeds, counted from the run's "
                f"first; each seed has {queries} held-out queries, asked after {short} examples "
                f"and again after {long}"
            )
        )
    if used.select(on_a_table.any()).item():
        sentences.append(
            Sentence(
                "On a table, probes ask steps of the last half again, with a quarter of their "
                "history: the latest, one from both ends, and an evenly spread one; α is that of "
                "the quarter that shows the least change, and a fall must be shown against all "
                "three"
            )
        )
    return [
        *sentences,
        Sentence("The interval is Fieller's", ("fieller1954",)),
        Sentence(
            "Probes were added in rounds up to a cap, and stopped sooner if the verdict held at "
            f"99.5% or the interval was narrower than {SUBLINEAR_BELOW - LINEAR_ABOVE:.1f}",
            ("haybittle1971",),
        ),
        Sentence(
            "Where probes cost no money, they went on while the interval held a threshold and was "
            f"wider than {STABLE_WIDTH}, and for a flat verdict until {STABLE_FLAT_SEEDS} seeds"
        ),
    ]
