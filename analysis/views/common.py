"""What the reports of all studies have in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from analysis.intervals import holm
from analysis.panel import MOST_INVALID, Panel, Ranking, panels
from analysis.results import Context, Results
from analysis.steps import CASE, USAGE, total
from analysis.tables import Table
from analysis.text import NOTHING, counted, dollars, interval, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from analysis.figures import Styles

Row = dict[str, Any]
Schema = dict[str, Any]
KINDS = ("llm", "imported", "supervised", "heuristic")

SUMMARY: Schema = {
    "dataset": pl.String,
    "learner": pl.String,
    "loss_function": pl.String,
    "mean_loss": pl.Float64,
    "mean_loss_low": pl.Float64,
    "mean_loss_high": pl.Float64,
    "invalid_steps": pl.Int64,
    "rank": pl.Int64,
    "shared_mean_loss": pl.Float64,
    "shared_rows": pl.Int64,
}
_CONTRASTS: Schema = {
    "dataset": pl.String,
    "learner": pl.String,
    "against": pl.String,
    **dict.fromkeys(["difference", "low", "high", "p_value", "win_share"], pl.Float64),
    "shared_rows": pl.Int64,
    "settled_from": pl.Int64,
}


class View:
    def __init__(self, questions: pl.DataFrame, steps: pl.DataFrame, context: Context) -> None:
        self.steps, self.context = steps, context
        self.panels = panels(questions, steps, context.drop_runs)
        self.datasets = [panel.dataset for panel in self.panels]
        self.learners = list(context.learners)
        self.rankings = {panel.dataset: panel.ranking() for panel in self.panels}
        self.loss_name = f"{context.loss} loss"

    def row(self, panel: Panel, learner: str, ranking: Ranking, at: Any = slice(None)) -> Row:
        """The summary's columns that every study has."""
        return {
            "dataset": panel.dataset,
            "learner": learner,
            "loss_function": self.context.loss,
            **panel.mean(learner, at),
            "invalid_steps": panel.invalid[learner],
            "rank": ranking.ranks.get(learner),
            "shared_mean_loss": ranking.losses.get(learner),
            "shared_rows": ranking.shared if learner in ranking.ranks else None,
        }

    def summarise(
        self, rows: Iterable[Row], schema: Schema, by: Sequence[str] = ()
    ) -> pl.DataFrame:
        summary, keys = pl.DataFrame(list(rows), schema=schema), ["dataset", "learner", *by]
        if USAGE[0] not in self.steps.columns:
            return summary
        usage = self.steps.group_by(keys).agg(total(column) for column in USAGE)
        return summary.join(usage, on=keys, how="left", maintain_order="left")

    def leader(self, dataset: str, among: Sequence[str] | None = None) -> str | None:
        losses = self.rankings[dataset].losses
        names = [name for name in losses if among is None or name in among]
        return min(names, key=losses.__getitem__, default=None)

    @cached_property
    def drawn(self) -> list[str]:
        """The learners that figures show: of a search's variants, only those that win somewhere."""
        search = self.context.search
        winners = {self.leader(dataset, search) for dataset in self.datasets}
        many = sum(name in search for name in self.learners) > 10
        return [name for name in self.learners if not many or name not in search or name in winners]

    @cached_property
    def styles(self) -> "Styles":
        from analysis.figures import styles

        return styles(self.learners, self.context.catalog)

    @property
    def blocks(self) -> list[list[str]]:
        kinds = self.context.learners
        return [[name for name in self.drawn if kinds[name] == kind] for kind in KINDS]

    def grid(self, cell: Callable[[Panel, str], str]) -> list[list[str]]:
        """Rows of a learner-by-dataset table. Invalid steps are counted in each cell."""

        def shown(panel: Panel, learner: str) -> str:
            if learner not in panel.loss:
                return NOTHING
            invalid = panel.invalid[learner]
            return cell(panel, learner) + f" [{invalid:,} invalid]" * (invalid > 0)

        return [[name, *(shown(panel, name) for panel in self.panels)] for name in self.learners]

    @property
    def invalid_note(self) -> str:
        if not any(sum(panel.invalid.values()) for panel in self.panels):
            return ""
        if self.context.drop_runs:
            return " A seed with an invalid step is left out for that learner."
        return (
            " An invalid step is charged the running mean; past "
            f"{MOST_INVALID:.0%} of them there is no label or rank."
        )

    def contrast_frame(self, pairs: Callable[[Panel], Iterable[tuple[str, str]]]) -> pl.DataFrame:
        rows = [
            (panel.dataset, a, b, *found.difference, found.wins, found.shared, found.settled_from)
            for panel in self.panels
            for a, b in pairs(panel)
            if (found := panel.contrast(a, b))
        ]
        return pl.DataFrame(rows, schema=_CONTRASTS, orient="row")

    def _default_pairs(self, panel: Panel) -> Iterable[tuple[str, str]]:
        leader = self.leader(panel.dataset)
        return self.context.contrasts or [(a, leader) for a in self.drawn if leader and a != leader]

    def results(
        self,
        title: str,
        summary: pl.DataFrame,
        headline: Mapping[str, Table],
        tables: Mapping[str, Table],
        drawings: dict[str, Callable[[], "Figure"]],
        findings: list[str],
        online: bool = False,
    ) -> Results:
        contrasts = self.contrast_frame(self._default_pairs)
        asked_for = {
            "knn_search": self._search_table(),
            "contamination": self._contamination_table(),
            "usage": self._usage_table(),
        }
        shown = dict(headline) | {name: table for name, table in asked_for.items() if table.rows}
        others = {
            **tables,
            "contrasts": self._contrast_table(contrasts, online),
            "justifications": self._justification_table(),
        }
        printed = [*shown, *["contrasts"] * bool(self.context.contrasts and contrasts.height)]
        invalid = sum(sum(panel.invalid.values()) for panel in self.panels)
        return Results(
            title,
            self.steps,
            summary,
            contrasts,
            shown | {name: table for name, table in others.items() if table.rows},
            printed,
            drawings if self.steps.height else {},
            [*findings, f"Invalid predictions: {invalid:,} of {self.steps.height:,}."],
            self.context.replies,
        )

    def leaders_finding(self) -> list[str]:
        leaders = {d: leader for d in self.datasets if (leader := self.leader(d))}
        wins = [
            f"{name} on {', '.join(d for d in leaders if leaders[d] == name)}"
            for name in dict.fromkeys(leaders.values())
        ]
        return [f"Least mean {self.loss_name}: {'; '.join(wins)}."] if wins else []

    def _contrast_table(self, contrasts: pl.DataFrame, online: bool) -> Table:
        header = ["dataset", "learner", "against", "difference", "wins", "rows", "leader"]
        rows = []
        for row in contrasts.iter_rows(named=True):
            leader = row["learner" if row["difference"] < 0 else "against"]
            since = f"{leader} from step {row['settled_from']}" if row["settled_from"] else NOTHING
            rows.append(
                [
                    *(row["dataset"], row["learner"], row["against"]),
                    interval(row["difference"], row["low"], row["high"]),
                    *(f"{row['win_share']:.0%}", f"{row['shared_rows']:,}", since),
                ][: len(header) - (not online)]
            )
        return Table(
            f"Paired differences in mean {self.loss_name}",
            header[: len(header) - (not online)],
            rows,
            "On the rows that both predicted, with a 95% interval. Below zero, the learner is the "
            "better." + " The leader's cumulative loss stays the lower from that step on." * online,
            labels=2,
        )

    def _search_table(self) -> Table:
        rows = [
            [
                dataset,
                best,
                number(ranks.losses[best]),
                f"{ranks.ranks[best]} of {len(ranks.ranks)}",
            ]
            for dataset, ranks in self.rankings.items()
            if (best := self.leader(dataset, self.context.search))
        ]
        return Table(
            "The best KNN variant for each dataset",
            ["dataset", "variant", f"mean {self.loss_name}", "rank"],
            rows,
            "Chosen on the rows that score it, which flatters it. The rank is among all learners.",
        )

    def _variants(self, style: str) -> list[tuple[str, str]]:
        """Each LLM that was asked in another style, and its plainly asked twin."""
        suffix, kinds = f"+{style}", self.context.learners
        return [
            (n, n.removesuffix(suffix)) for n in kinds if kinds[n] == "llm" and n.endswith(suffix)
        ]

    def _contamination_table(self) -> Table:
        tests = self.contrast_frame(lambda panel: self._variants("named")).drop_nulls("p_value")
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
            f"Change in mean {self.loss_name} when the model is told the dataset's name",
            ["dataset", "model", "named − plain", "p", "Holm p", "rows"],
            rows,
            "Two-sided paired t-tests, corrected over all rows of this table by Holm's method.",
            labels=2,
        )

    def _justification_table(self) -> Table:
        rows, replies = [], self.context.replies
        for explained, plain in self._variants("explain") if replies is not None else []:
            assert replies is not None
            first = replies.filter(pl.col("sample") == 0)
            twin = first.filter(pl.col("learner") == plain).select(*CASE, plain="number")
            joined = (
                first.filter(pl.col("learner") == explained)
                .join(self.steps, on=[*CASE, "learner"], maintain_order="left")
                .join(twin, on=CASE, how="left", maintain_order="left")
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

    def _usage_table(self) -> Table:
        rows = []
        if USAGE[0] in self.steps.columns:
            invalid = (pl.col("status") == "invalid").sum()
            usage = self.steps.group_by("learner", maintain_order=True).agg(
                pl.len(), invalid, *map(total, USAGE)
            )
            rows = [
                [name, *(NOTHING if n is None else f"{n:,}" for n in counts), dollars(cost)]
                for name, *counts, cost in usage.iter_rows()
                if self.context.learners[name] == "llm"
            ]
        header = ["model", "steps", "invalid", "input", "cached", "output", "cost"]
        return Table("Language models: steps, tokens and estimated cost", header, rows)

    def scope(self, what: str) -> str:
        seeds = max(panel.questions["seed"].n_unique() for panel in self.panels)
        return (
            f"{counted(len(self.learners), 'learner')} on "
            f"{counted(len(self.datasets), 'dataset')}, "
            f"{what}, {counted(seeds, 'seed')}, {self.loss_name}."
        )
