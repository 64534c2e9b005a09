"""The frame and the tables of paired comparisons: each learner with the best, and prompts."""

import math
from collections.abc import Sequence
from functools import cached_property

import polars as pl

from analysis.report.tables import Table
from analysis.report.text import NOTHING, interval, number
from analysis.report.views.scores import Row, Scores
from analysis.run_data import Schema
from analysis.stats.contrasts import Gap, contrast, final_contrast, final_losses
from analysis.stats.intervals import holm
from analysis.stats.loss_array import LossArray

Pair = tuple[str, str]
"""A learner, and the one that it is set against."""
_FEW_SEEDS_MARK = "†"
_RELATIVE = ("relative_difference", "relative_low", "relative_high", "p_value")
_SCHEMA: Schema = {
    **dict.fromkeys(["dataset", "learner", "against"], pl.String),
    **dict.fromkeys(["difference", "low", "high", "p_value", "win_share"], pl.Float64),
    **dict.fromkeys(["shared_rows", "settled_from"], pl.Int64),
    **dict.fromkeys(_RELATIVE, pl.Float64),
    "seeds": pl.Int64,
    **{f"final_{column}": pl.Float64 for column in _RELATIVE},
    **dict.fromkeys(["final_seeds", "final_step"], pl.Int64),
}
_RELATIVE_NOTE = (
    "“Relative” is the difference with each seed's losses divided by the running mean's. Below "
    "zero, the learner is the better."
)
_FINAL_NOTE = (
    " “At the end” is that difference after the last step's examples, from probes. It can point "
    "the other way, since a slow starter may end ahead."
)


class Contrasts:
    """Compares a study's learners in pairs."""

    def __init__(self, view: Scores) -> None:
        self._view = view
        self._final = {
            key: final
            for key, probes in view.usable_probes.items()
            if not (final := final_losses(probes, view.options.loss)).is_empty()
        }
        self._rows = [row for losses in view.loss_arrays for row in self._default_rows(losses)]
        self._by_pair = {(r["dataset"], r["learner"], r["against"]): r for r in self._rows}
        self.frame = pl.DataFrame(self._rows, schema=_SCHEMA)

    def _default_rows(self, losses: LossArray) -> list[Row]:
        """Compare the user's pairs, or else the prompt variants, and each learner with the best."""
        pairs = list(self._view.options.contrasts)
        comparisons = self._count_planned(losses, pairs)
        if not pairs:
            pairs, comparisons = self._default_pairs(losses)
        return self._compare(losses, pairs, comparisons=comparisons)

    def _count_planned(self, losses: LossArray, pairs: Sequence[Pair]) -> int:
        """Return the number of comparisons to allow for, if the user names these pairs."""
        return len(pairs) + sum(self._has_probes(losses.dataset, pair) for pair in pairs)

    def _default_pairs(self, losses: LossArray) -> tuple[list[Pair], int]:
        """Return the pairs to compare if the user names none, and the comparisons to allow for."""
        view = self._view
        leader = view.leader(losses.dataset)
        with_leader = [(n, leader) for n in view.plotted_learners if leader and n != leader]
        prompt_pairs = [(each.learner, each.against) for each in view.prompt_pairs]
        pairs = list(dict.fromkeys([*prompt_pairs, *with_leader]))
        # The leader was picked from these very losses, so any pair might have been tested.
        comparisons = math.comb(len(losses.reliable), 2)
        comparisons += sum(self._has_probes(losses.dataset, pair) for pair in pairs)
        return pairs, max(comparisons, 1)

    def between(self, losses: LossArray, learner: str, against: str) -> Row | None:
        """Return the table's contrast of two learners, or else one that allows for every pair."""
        if row := self._by_pair.get((losses.dataset, learner, against)):
            return row
        if (against, learner) in self._view.options.contrasts:
            return self.as_planned(losses, learner, against)
        _, comparisons = self._default_pairs(losses)
        return next(
            iter(self._compare(losses, [(learner, against)], comparisons=comparisons)), None
        )

    def as_planned(self, losses: LossArray, learner: str, against: str) -> Row | None:
        """Return the contrast that two learners have if they are among the user's pairs."""
        pair, pairs = (learner, against), self._view.options.contrasts
        if pair not in pairs and (against, learner) not in pairs:
            pairs = [*pairs, pair]
        comparisons = self._count_planned(losses, pairs)
        return next(iter(self._compare(losses, [pair], comparisons=comparisons)), None)

    def _has_probes(self, dataset: str, pair: Pair) -> bool:
        return all((dataset, name) in self._final for name in pair)

    def _compare(self, losses: LossArray, pairs: Sequence[Pair], *, comparisons: int) -> list[Row]:
        rows = []
        for first, second in pairs:
            if (found := contrast(losses, first, second, comparisons=comparisons)) is None:
                continue
            row = {
                "dataset": losses.dataset,
                "learner": first,
                "against": second,
                **dict(zip(("difference", "low", "high"), found.difference[:3], strict=True)),
                "win_share": found.wins,
                "shared_rows": found.shared,
                "settled_from": found.settled_from,
                **_gap_columns(found.relative),
            }
            if self._has_probes(losses.dataset, (first, second)):
                own, other = (self._final[losses.dataset, name] for name in (first, second))
                if gap := final_contrast(own, other, comparisons=comparisons):
                    row |= _gap_columns(gap, prefix="final_") | {"final_step": own["step"][0]}
            rows.append(row)
        return rows

    def table(self) -> Table:
        """Return the table of contrasts. An online study's also says who is ahead, from when."""
        view, prefixes = self._view, _prefixes(self._rows)
        is_online = view.data.is_online
        rows = [
            [
                *self._labels(row, "dataset", "learner", "against"),
                number(row["difference"]),
                *(cell for prefix in prefixes for cell in _gap_cells(row, prefix)),
                f"{row['win_share']:.0%}",
                *([self._ahead(row)] if is_online else []),
            ]
            for row in self._rows
        ]
        header = ["dataset", "learner", "against", "difference", "relative", "seeds"]
        note = f"On the rows that both predicted. {_RELATIVE_NOTE}"
        if "final_" in prefixes:
            header, note = [*header, "at the end", "probed seeds"], note + _FINAL_NOTE
        picked = "" if view.options.contrasts else ", and for the best learner having been picked"
        note += (
            f" The 95% intervals allow for the number of comparisons on a dataset{picked}. One "
            f"that holds zero does not show that the two are equal.{_few_seeds_note(self._rows)} "
            "“Wins” is the share of rows on which the learner has less loss."
        )
        if is_online:
            note += " “Ahead” is the one whose cumulative loss stays the lower from that step on."
        has_two_of_a_learner = self.frame.select("dataset", "learner").is_duplicated().any()
        return Table(
            f"Paired differences in mean {view.loss_name}",
            [*header, "wins", *(["ahead"] if is_online else [])],
            rows,
            note,
            labels=3 if has_two_of_a_learner else 2,
        )

    def _ahead(self, row: Row) -> str:
        leader = self._view.label(row["learner" if row["difference"] < 0 else "against"])
        return f"{leader} from step {row['settled_from']}" if row["settled_from"] else NOTHING

    def _labels(self, row: Row, *columns: str) -> list[str]:
        """Return the display labels of the names in some columns of a row."""
        return [self._view.label(row[column]) for column in columns]

    def contamination_table(self) -> Table:
        """Return the table of how a model's loss changes when it is told the dataset's name."""
        return self._tests_table(
            f"Change in mean {self._view.loss_name} when the model is told the dataset's name",
            self._named_tests,
            names={"dataset": "dataset", "model": "against"},
            difference="named − plain",
        )

    def prompts_table(self) -> Table:
        """Return the table of how a model's loss changes with its prompt."""
        return self._tests_table(
            f"Change in mean {self._view.loss_name} with the prompt",
            self._other_tests,
            names={"dataset": "dataset", "learner": "learner", "against": "against"},
            difference="difference",
        )

    def prompt_tests(self) -> list[Row]:
        """Return the rows behind the two tables of prompts, with any `holm_p`."""
        return [*self._named_tests, *self._other_tests]

    @cached_property
    def _named_tests(self) -> list[Row]:
        return self._tests(self._view.pairs_with_plain("named"))

    @cached_property
    def _other_tests(self) -> list[Row]:
        """The tests of all prompts but `named` and `explain`, which have their own tables."""
        view = self._view
        in_other_tables = [*view.pairs_with_plain("named"), *view.pairs_with_plain("explain")]
        pairs = [(each.learner, each.against) for each in view.prompt_pairs]
        return self._tests([pair for pair in pairs if pair not in in_other_tables])

    def _tests(self, pairs: list[Pair]) -> list[Row]:
        """Test pairs of learners on each dataset, with Holm's correction over all the tests."""
        tests = [
            row
            for losses in self._view.loss_arrays
            for row in self._compare(losses, pairs, comparisons=1)
        ]
        cells = [(row, prefix) for row in tests for prefix in _prefixes(tests)]
        tested = [(row, prefix) for row, prefix in cells if row.get(f"{prefix}p_value") is not None]
        adjusted = holm([row[f"{prefix}p_value"] for row, prefix in tested])
        for (row, prefix), p_value in zip(tested, adjusted, strict=True):
            row[f"{prefix}holm_p"] = p_value
        return tests

    def _tests_table(
        self, title: str, tests: list[Row], *, names: dict[str, str], difference: str
    ) -> Table:
        """Return a table of tests. `names` maps the first headings to the columns they show."""
        prefixes = _prefixes(tests)
        rows = []
        for row in tests:
            cells = [*self._labels(row, *names.values()), number(row["difference"])]
            for prefix in prefixes:
                gap, seeds = _gap_cells(row, prefix)
                p_values = (number(row.get(prefix + column)) for column in ("p_value", "holm_p"))
                cells += [gap, *p_values, seeds]
            rows.append(cells)
        header, note = [*names, difference, "relative", "p", "Holm p", "seeds"], _RELATIVE_NOTE
        if "final_" in prefixes:
            header += ["at the end", "its p", "its Holm p", "probed seeds"]
            note += _FINAL_NOTE
        note += (
            " Intervals are 95%, each by itself. The two-sided paired t-tests are over seeds, "
            "with a margin for outliers, and Holm's method corrects for all of them in this table."
            + _few_seeds_note(tests)
        )
        return Table(title, header, rows, note, labels=2)


def _gap_columns(gap: Gap, prefix: str = "") -> Row:
    columns: Row = dict(zip(_RELATIVE, gap.estimate, strict=True))
    columns |= {"seeds": gap.seeds, "needs_more_seeds": gap.needs_more_seeds}
    return {prefix + name: value for name, value in columns.items()}


def _prefixes(rows: list[Row]) -> list[str]:
    """Return the prefixes of the columns that these rows have: for all steps, and for the last."""
    return ["", "final_"] if any("final_seeds" in row for row in rows) else [""]


def _gap_cells(row: Row, prefix: str) -> tuple[str, str]:
    """Format a relative difference with its interval, and its number of seeds."""
    if f"{prefix}seeds" not in row:
        return NOTHING, NOTHING
    mark = _FEW_SEEDS_MARK if row[f"{prefix}needs_more_seeds"] else ""
    estimate = (row[prefix + column] for column in _RELATIVE[:3])
    return interval(*estimate), f"{row[f'{prefix}seeds']:,}{mark}"


def _few_seeds_note(rows: list[Row]) -> str:
    if not any(row["needs_more_seeds"] or row.get("final_needs_more_seeds") for row in rows):
        return ""
    return f" {_FEW_SEEDS_MARK} Every seed agrees, but so few seeds cannot show it: add more."
