"""Tables that any study gains from its kinds of learner: LLM usage, and the paper's appendices."""

import polars as pl

from analysis.intervals import holm
from analysis.steps import QUESTION, USAGE, total
from analysis.tables import Table
from analysis.text import NOTHING, dollars, interval, number
from analysis.views.scores import Scores


def search_table(view: Scores) -> Table:
    rows = [
        [
            dataset,
            best,
            number(ranks.losses[best]),
            f"{ranks.ranks[best]} of {len(ranks.ranks)}",
        ]
        for dataset, ranks in view.rankings.items()
        if (best := view.leader(dataset, view.context.search))
    ]
    return Table(
        "The best KNN variant for each dataset",
        ["dataset", "variant", f"mean {view.loss_name}", "rank"],
        rows,
        "Chosen on the rows that score it, which flatters it. The rank is among all learners.",
    )


def _variants(view: Scores, style: str) -> list[tuple[str, str]]:
    """Each LLM that was asked in another style, and its plainly asked twin."""
    suffix, kinds = f"+{style}", view.context.learners
    return [(n, n.removesuffix(suffix)) for n in kinds if kinds[n] == "llm" and n.endswith(suffix)]


def contamination_table(view: Scores) -> Table:
    tests = view.contrast_frame(lambda panel: _variants(view, "named")).drop_nulls("p_value")
    rows = [
        [
            *(row["dataset"], row["against"]),
            interval(row["difference"], row["low"], row["high"]),
            *(number(row["p_value"]), number(adjusted), f"{row['shared_rows']:,}"),
        ]
        for row, adjusted in zip(
            tests.iter_rows(named=True), holm(tests["p_value"].to_list()), strict=True
        )
    ]
    return Table(
        f"Change in mean {view.loss_name} when the model is told the dataset's name",
        ["dataset", "model", "named − plain", "p", "Holm p", "rows"],
        rows,
        "Two-sided paired t-tests, corrected over all rows of this table by Holm's method.",
        labels=2,
    )


def justification_table(view: Scores) -> Table:
    rows = []
    for explained, plain in _variants(view, "explain"):
        first = view.context.replies.filter(pl.col("sample") == 0)
        twin = first.filter(pl.col("learner") == plain).select(*QUESTION, plain="number")
        joined = (
            first.filter(pl.col("learner") == explained)
            .join(view.steps, on=[*QUESTION, "learner"], maintain_order="left")
            .join(twin, on=QUESTION, how="left", maintain_order="left")
        )
        rows += [
            [
                *(f"{row['dataset']}, seed {row['seed']}, step {row['step']}", plain),
                *(
                    NOTHING if row[c] is None else f"{row[c]:.10g}"
                    for c in ("target", "plain", "number")
                ),
                row["reply"],
            ]
            for row in joined.head(200).iter_rows(named=True)
        ]
    return Table(
        "Replies without the instruction line",
        ["case", "model", "target", "plain answer", "stated answer", "reply"],
        rows,
        "Up to 200 for each model; replies.parquet has them all.",
    )


def usage_table(view: Scores) -> Table:
    rows = []
    if USAGE[0] in view.steps.columns:
        invalid = (pl.col("status") == "invalid").sum()
        usage = view.steps.group_by("learner", maintain_order=True).agg(
            pl.len(), invalid, *map(total, USAGE)
        )
        rows = [
            [name, *(NOTHING if n is None else f"{n:,}" for n in counts), dollars(cost)]
            for name, *counts, cost in usage.iter_rows()
            if view.context.learners[name] == "llm"
        ]
    header = ["model", "steps", "invalid", "input", "cached", "output", "cost"]
    return Table("Language models: steps, tokens and estimated cost", header, rows)
