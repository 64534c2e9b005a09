"""The findings that every study has: who beats the running mean and the baselines, and who is best.

A finding says "beats" or "is worse" only where an interval in the report shows it. A sentence that
may follow one about a baseline names its learner, since "it" could be taken for that baseline.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from analysis.report.prose import Finding
from analysis.report.text import counted, dollars, interval, number
from analysis.report.views.contrasts import Contrasts
from analysis.report.views.efficiency import Efficiency
from analysis.report.views.phrases import by_outcome, on, on_some, span, with_counts
from analysis.report.views.scores import Row, Scores
from analysis.stats.contrasts import relative_gap
from analysis.stats.intervals import CONFIDENCE, RELATIVE_FLOAT_ERROR
from analysis.stats.loss_array import LossArray, average_rank
from analysis.stats.steps import total

Side = Literal["better", "worse", "open", "lower relative loss only", "lower mean loss only"]
_LARGE_CHANGE = 1.5
"""A ratio of losses is given again for the later half of a run if it changes by this factor."""
_ONLY_THE_CORRECTION = (
    "only the correction for comparing all pairs of learners keeps that gap from being significant"
)


class Progress(NamedTuple):
    """What one study says of whether a learner was still improving."""

    sentences: Sequence[str] = ()
    doubts: Sequence[str] = ()
    """Clauses on what casts doubt on those."""


def _side(low: float | None, high: float | None, *, of: float = 0.0) -> Side:
    """Return on which side of a value a loss's interval lies, if it is wholly on one."""
    if high is not None and high < of - RELATIVE_FLOAT_ERROR:
        return "better"
    return "worse" if low is not None and low > of + RELATIVE_FLOAT_ERROR else "open"


def _checked_by_mean_loss(side: Side, difference: float) -> Side:
    """Qualify the side that relative loss shows, if the difference in mean loss has the other sign.

    Relative loss weighs all seeds equally, whereas seeds with large targets dominate the mean loss.
    """
    if side == "better" and difference > 0:
        return "lower relative loss only"
    return "lower mean loss only" if side == "worse" and difference < 0 else side


def _side_of_contrast(row: Row) -> Side:
    side = _side(row.get("relative_low"), row.get("relative_high"))
    return _checked_by_mean_loss(side, row["difference"])


def _side_at_the_last_step(row: Row) -> Side:
    return _side(row.get("final_relative_low"), row.get("final_relative_high"))


def _pair(contrast: Row) -> tuple[str, str]:
    return contrast["learner"], contrast["against"]


def _direction(contrasts: Iterable[Row]) -> str:
    """Return a verb for how a learner stands to its rivals, whether or not that is significant."""
    is_worse = {row["relative_difference"] > 0 for row in contrasts}
    return "differs from" if len(is_worse) > 1 else "trails" if True in is_worse else "leads"


def _by_side(sides: Mapping[str, Side]) -> list[tuple[Side, list[str]]]:
    """Group datasets by the outcome of a comparison, with the open ones last."""
    return sorted(by_outcome(sides).items(), key=lambda item: item[0] == "open")


def _ratios(values: Iterable[float]) -> str:
    """Format one ratio for each of some datasets, as their range."""
    texts = list(dict.fromkeys(map(number, sorted(values))))
    return texts[0] if len(texts) == 1 else f"{span(texts)} (by dataset)"


def _clause(
    side: Side, other: str, where: str, ratio: str = "", loss: str = "relative loss"
) -> str:
    """Return a clause, without its subject, on how a learner compares with another.

    `ratio` is the learner's loss as a multiple of the other's, if that is known.
    """
    if side == "lower relative loss only":
        return f"has a lower relative loss than {other}{where}, but a higher mean loss"
    if side == "lower mean loss only":
        return f"has a lower mean loss than {other}{where}, but a higher relative loss"
    if side != "open":
        size = f", with {ratio} times the {loss}" if ratio else ""
        return f"{'beats' if side == 'better' else 'is worse than'} {other}{where}{size}"
    if not ratio:
        return f"is not shown to be better or worse than {other}{where}"
    return f"has {ratio} times the {loss} of {other}{where}, with too little evidence of a gap"


class Findings:
    """Writes the findings from a study's losses, contrasts and efficiency."""

    def __init__(
        self, view: Scores, contrasts: Contrasts, efficiency: Efficiency | None, when: str
    ) -> None:
        """`when` is a phrase for the predictions that count, such as "over all steps"."""
        self._view, self._contrasts, self._efficiency = view, contrasts, efficiency
        self._when = when
        self._losses = view.losses_on
        baselines = [name for name, info in view.data.learners.items() if info.is_baseline]
        self._best_baselines = {
            dataset: best for dataset in view.datasets if (best := view.leader(dataset, baselines))
        }
        self._own_contrasts = {name: self._with_best_baselines(name) for name in view.own_learners}

    def of_own_learners(self, progress_of: Callable[[str], Progress]) -> list[Finding]:
        """Return a finding on each language model, import and learner of the user's."""
        findings = []
        for name in self._view.own_learners:
            progress, contrasts = progress_of(name), self._own_contrasts[name]
            quoted = self._view.quoted(name)
            doubts = [*self._doubts(name, contrasts), *progress.doubts]
            main = [self._against_the_mean(name), *self._against_the_best_baseline(contrasts)]
            sentences = [
                " ".join(main),
                *self._cost(name, contrasts),
                *self._examples_to_match(name),
                *progress.sentences,
                *self._against_other_prompts(name),
                *([f"For {quoted}, note that {'; '.join(doubts)}."] if doubts else []),
            ]
            findings.append(Finding(sentences, self._view.label(name)))
        return findings

    def notes_on_planned_contrasts(self) -> list[str]:
        """Return a note on how to test each gap that the correction for all pairs hides."""
        pairs = dict.fromkeys(
            _pair(contrasts[dataset])
            for contrasts in [*self._own_contrasts.values(), self._best_own_contrasts]
            for dataset in self._hidden_by_correction(contrasts)
        )
        spell = self._view.options.spell_option
        return [
            f"If you planned to compare “{name}” with “{other}” before you saw any results, give "
            f"`report` this folder and {spell('contrast', [f'{name},{other}'])}. That test is not "
            "corrected for all pairs."
            for name, other in pairs
        ]

    def _hidden_by_correction(self, contrasts: dict[str, Row]) -> list[str]:
        """Return the datasets whose contrast shows no gap, but would if it had been planned."""
        return [
            dataset
            for dataset, row in contrasts.items()
            if _side_of_contrast(row) == "open"
            and (planned := self._contrasts.as_planned(self._losses[dataset], *_pair(row)))
            and _side_of_contrast(planned) != "open"
        ]

    def _against_the_mean(self, name: str) -> str:
        view = self._view
        subject = view.quoted(name)
        if view.data.learners[name].model:
            subject = f"The language model {subject}"
        ratios = {
            dataset: ratio
            for dataset, losses in self._losses.items()
            if name in losses.reliable and (ratio := view.relative_losses[dataset, name])
        }
        if not ratios:
            return f"{subject} cannot be compared with the running mean."
        clauses = []
        sides = {dataset: self._side_of_the_mean(dataset, name) for dataset in ratios}
        for side, datasets in _by_side(sides):
            size = _ratios(ratios[dataset].mean for dataset in datasets)
            if len(datasets) == 1:
                size = interval(*ratios[datasets[0]][:3])
            where = f" {on(view, datasets)}"
            clauses.append(_clause(side, "the running mean", where, size, view.loss_name))
        return f"{subject} {'. It '.join(clauses)}."

    def _side_of_the_mean(self, dataset: str, name: str) -> Side:
        """Return how a learner stands to the running mean.

        Its relative loss must show the gap, and so must the test that a contrast has.
        """
        losses, ratio = self._losses[dataset], self._view.relative_losses[dataset, name]
        differences = losses.loss[name] - losses.average_loss
        gap = relative_gap(losses, differences)
        if ratio is None or gap is None:
            return "open"
        side = _side(ratio.low, ratio.high, of=1)
        if side != _side(gap.estimate.low, gap.estimate.high):
            return "open"
        return _checked_by_mean_loss(side, float(np.nanmean(differences)))

    def _with_best_baselines(self, name: str) -> dict[str, Row]:
        """Return a learner's contrast with the best baseline, on each dataset that has one."""
        return {
            dataset: row
            for dataset, best in self._best_baselines.items()
            if (row := self._contrasts.between(self._losses[dataset], name, best))
        }

    def _against_the_best_baseline(self, contrasts: dict[str, Row]) -> Iterator[str]:
        view = self._view
        is_the_mean = [d for d, row in contrasts.items() if self._is_the_mean(d, row["against"])]
        rows = {dataset: row for dataset, row in contrasts.items() if dataset not in is_the_mean}
        clauses = []
        for side, datasets in _by_side({d: _side_of_contrast(rows[d]) for d in rows}):
            names = {view.quoted(rows[dataset]["against"]) for dataset in datasets}
            other = f"the best baseline ({names.pop()})" if len(names) == 1 else "the best baseline"
            size = self._loss_ratios(rows, datasets)
            clauses.append(_clause(side, other, on_some(view, datasets), size))
        if clauses:
            yield f"{self._when.capitalize()}, it {'. It '.join(clauses)}."
        if is_the_mean:
            where = on_some(view, is_the_mean)
            yield f"{self._when.capitalize()}, the best baseline{where} is the running mean."

    def _is_the_mean(self, dataset: str, learner: str) -> bool:
        """Return True if a learner's losses on a dataset are those of the running mean."""
        losses = self._losses[dataset]
        gaps = abs(losses.loss[learner] - losses.average_loss)
        return not (gaps > RELATIVE_FLOAT_ERROR * losses.average_loss).any()

    def _examples_to_match(self, name: str) -> Iterator[str]:
        view, efficiency = self._view, self._efficiency
        matches = {
            dataset: match
            for dataset, best in self._best_baselines.items()
            if efficiency and (match := efficiency.quickest(dataset, name, preferred=best))
        }
        if matches:
            has = span(f"{n:,}" for n in sorted(each.learner_examples for each in matches.values()))
            needed = "; ".join(
                f"{view.quoted(match.baseline)}, with {match.needs}{on_some(view, datasets)}"
                for match, datasets in by_outcome(matches).items()
            )
            yield (
                f"The quickest baseline to match the loss of {view.quoted(name)} after {has} "
                f"examples is {needed}."
            )

    def _against_other_prompts(self, name: str) -> Iterator[str]:
        view = self._view
        tests = [test for test in self._contrasts.prompt_tests() if test["learner"] == name]
        sides: dict[str, Side] = {}
        for test in tests:
            is_shown = test.get("holm_p", 1) < 1 - CONFIDENCE
            side: Side = "better" if test["relative_difference"] < 0 else "worse"
            side = _checked_by_mean_loss(side, test["difference"])
            sides[test["dataset"]] = side if is_shown else "open"
        clauses = [
            _clause(side, view.quoted(tests[0]["against"]), on_some(view, datasets))
            for side, datasets in _by_side(sides)
        ]
        if clauses and (model := view.data.learners[name].model):
            subject = f"{view.quoted(name)} has the prompt “{model.prompt.name}”"
            yield f"{subject}, and {'; it '.join(clauses)}."

    def _cost(self, name: str, contrasts: dict[str, Row]) -> Iterator[str]:
        view, model = self._view, self._view.data.learners[name].model
        if not model or (steps := view.steps.filter(learner=name)).is_empty():
            return
        what = "ran locally" if model.is_local else "have no known price"
        cost, tokens = steps.select(total("cost"), total("input_tokens")).row(0)
        if tokens:
            what = f"took {tokens:,} input tokens and {what}"
        if cost is not None:
            what = f"cost {'at least' if steps['cost'].has_nulls() else 'about'} {dollars(cost)}"
        rows = contrasts.values()
        sides = {*map(_side_of_contrast, rows), *map(_side_at_the_last_step, rows)}
        if sides and sides <= {"worse", "open"}:
            what += ". For that, it shows no gain over the best baseline, which is nearly free"
        yield f"The {counted(steps.height, 'prediction')} of {view.quoted(name)} {what}."

    def _doubts(self, name: str, contrasts: dict[str, Row]) -> Iterator[str]:
        """Yield a clause for each reason to doubt the comparisons of a learner."""
        view, arrays = self._view, self._view.loss_arrays
        if invalid := sum(losses.invalid.get(name, 0) for losses in arrays):
            answers = view.steps.select((pl.col("learner") == name).sum()).item()
            clause = f"{invalid:,} of its {counted(answers, 'answer')} held no usable number"
            if unjudged := [losses.dataset for losses in arrays if name in losses.unreliable]:
                clause += f", which is too many to judge it{on_some(view, unjudged)}"
            yield clause
        if absent := [losses.dataset for losses in arrays if name not in losses.loss]:
            yield f"it made no prediction{on_some(view, absent)}"
        if short := [dataset for dataset in view.datasets if view.stopped_early(dataset, name)]:
            yield f"it made fewer predictions than other learners{on_some(view, short)}"
        if max(len(losses.seeds) for losses in arrays) == 1:
            yield f"all this rests on one {view.seed_noun}"
        if hidden := self._hidden_by_correction(contrasts):
            yield (
                f"it {_direction(contrasts[d] for d in hidden)} the best baseline"
                f"{on_some(view, hidden)}, and {_ONLY_THE_CORRECTION}"
            )
        if few := [
            d for d, row in contrasts.items() if row["needs_more_seeds"] and d not in hidden
        ]:
            how = _direction(contrasts[dataset] for dataset in few)
            yield (
                f"it {how} the best baseline on every {view.seed_noun}{on_some(view, few)}, but "
                f"more {view.seed_noun}s are needed to show that"
            )
        late = {d: _loss_ratio(self._losses[d], row, late=True) for d, row in contrasts.items()}
        for dataset, row in contrasts.items():
            whole = _loss_ratio(self._losses[dataset], row)
            if not max(whole, late[dataset]) > _LARGE_CHANGE * min(whole, late[dataset]):
                del late[dataset]
        if late and np.isfinite(list(late.values())).all():
            yield (
                f"in the later half of the run, it has {_ratios(late.values())} times the relative "
                f"loss of the best baseline{on_some(view, late)}"
            )
        for side, verb in [("better", "beats"), ("worse", "is worse than")]:
            if turned := [
                dataset
                for dataset, row in contrasts.items()
                if _side_at_the_last_step(row) == side != _side_of_contrast(row)
            ]:
                where = on_some(view, turned)
                yield f"at the last step, probes show that it {verb} the best baseline{where}"

    def of_the_mean(self) -> list[Finding]:
        """Return the finding on which learners beat the running mean, if any is compared to it."""
        view = self._view
        counts: dict[Side, Counter[str]] = {"better": Counter(), "worse": Counter()}
        compared = [
            (dataset, name)
            for (dataset, name), ratio in view.relative_losses.items()
            if ratio and name in view.plotted_learners and name in self._losses[dataset].reliable
            if not self._is_the_mean(dataset, name)
        ]
        if all(name in view.own_learners for _, name in compared):
            return []
        for dataset, name in compared:
            counts.get(self._side_of_the_mean(dataset, name), Counter())[name] += 1
        sentences = ["No learner is shown to beat the running mean."]
        if counts["better"]:
            names = with_counts(view, counts["better"])
            sentences = [f"These have learnt enough to beat the running mean: {names}."]
        if counts["worse"]:
            names = with_counts(view, counts["worse"])
            sentences.append(f"These are worse than the running mean: {names}.")
        return [Finding(sentences)]

    def of_the_best(self, more: Sequence[str]) -> list[Finding]:
        """Return the finding on which learner has the lowest loss, if several are ranked.

        It ends with the study's `more` sentences.
        """
        view = self._view
        ranked = [d for d, ranking in view.rankings.items() if len(ranking.placements) > 1]
        leaders = {dataset: leader for dataset in ranked if (leader := view.leader(dataset))}
        if not leaders:
            return []
        lowest = f"The lowest mean {view.loss_name} {self._when}"
        if len(leaders) == 1:
            placements = view.rankings[next(iter(leaders))].placements
            losses = {n: each.loss for n, each in placements.items() if not each.stopped_early}
            sentences = [
                f"{lowest}{on_some(view, leaders)} is that of {self._first_few(losses, number)}."
            ]
        else:
            sentences = [f"{lowest} is that of {self._on_their_datasets(leaders)}."]
        if len(set(leaders.values())) > 1 and (ranks := self._average_ranks()):
            first = self._first_few(ranks, "{:.1f}".format)
            main = f"The best learner differs by dataset. By average rank, it is {first}."
            wins, top = Counter(leaders.values()), min(ranks, key=ranks.__getitem__)
            winner, count = wins.most_common(1)[0]
            if count > wins[top]:
                main += f" But {view.quoted(winner)} wins the most datasets, {count}."
            sentences.insert(0, main)
        if shown := {d: leader for d, leader in leaders.items() if self._beats_all(d, leader)}:
            sentences.append(
                f"The lead over all others is significant for {self._on_their_datasets(shown)}."
            )
        else:
            sentences.append("There is too little evidence that any learner beats all the others.")
        return [Finding([*sentences, *more, *self._among_own_learners()])]

    @cached_property
    def _best_own_contrasts(self) -> dict[str, Row]:
        """On each dataset, the contrast of the best of the user's learners with the next."""
        view, rows = self._view, {}
        for dataset, losses in self._losses.items():
            own = [name for name in view.own_learners if name in losses.reliable]
            best = view.leader(dataset, own)
            second = view.leader(dataset, [name for name in own if name != best])
            if best and second and (row := self._contrasts.between(losses, best, second)):
                rows[dataset] = row
        return rows

    def _among_own_learners(self) -> Iterator[str]:
        view, rows, clauses = self._view, self._best_own_contrasts, []
        outcomes = {d: (*_pair(row), _side_of_contrast(row)) for d, row in rows.items()}
        for (first, other, side), datasets in by_outcome(outcomes).items():
            size, where = self._loss_ratios(rows, datasets), on_some(view, datasets)
            clause = _clause(side, f"the next ({view.quoted(other)})", where, size)
            clauses.append(f"the best learner ({view.quoted(first)}) {clause}")
        if clauses:
            yield f"Apart from the baselines, {'; '.join(clauses)}."
        if hidden := self._hidden_by_correction(rows):
            yield f"{_ONLY_THE_CORRECTION.capitalize()}{on_some(view, hidden)}."

    def _loss_ratios(self, contrasts: dict[str, Row], datasets: Iterable[str]) -> str:
        """Format the ratios of losses in some datasets' contrasts, unless one is infinite."""
        ratios = [_loss_ratio(self._losses[dataset], contrasts[dataset]) for dataset in datasets]
        return _ratios(ratios) if np.isfinite(ratios).all() else ""

    def _first_few(self, scores: Mapping[str, float], format: Callable[[float], str]) -> str:
        """List the three learners with the lowest scores, each with its score."""
        first = sorted(scores, key=scores.__getitem__)[:3]
        return ", then ".join(f"{self._view.quoted(n)} ({format(scores[n])})" for n in first)

    def _on_their_datasets(self, learners: Mapping[str, str]) -> str:
        """List some datasets' learners, as in "a on x and y; b on z"."""
        view, groups = self._view, by_outcome(learners)
        return "; ".join(view.quoted(name) + on_some(view, groups[name]) for name in groups)

    def _average_ranks(self) -> dict[str, float]:
        """Return the average rank of each learner that finished on every dataset."""
        rankings = self._view.rankings.values()
        return {
            name: rank
            for name in self._view.learners
            if (rank := average_rank(name, rankings))
            and not any(ranking.placements[name].stopped_early for ranking in rankings)
        }

    def _beats_all(self, dataset: str, leader: str) -> bool:
        losses = self._losses[dataset]
        rows = (self._contrasts.between(losses, n, leader) for n in losses.reliable if n != leader)
        return all(row and _side_of_contrast(row) == "worse" for row in rows)


def _loss_ratio(losses: LossArray, contrast: Row, *, late: bool = False) -> float:
    """Return a learner's loss over its rival's, with the seeds weighed as the contrast has them.

    With `late`, only the later half of the predictions that they share counts.
    """
    own, other = losses.loss[contrast["learner"]], losses.loss[contrast["against"]]
    shared, scale = ~np.isnan(own - other), losses.scale(own - other)
    if late:
        shared &= losses.step_index >= np.median(losses.step_index[shared])
    of_other = (other / scale)[shared].mean()
    is_exact = of_other < RELATIVE_FLOAT_ERROR
    return np.inf if is_exact else float((own / scale)[shared].mean() / of_other)
