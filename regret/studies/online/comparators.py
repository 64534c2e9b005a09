"""Fit the comparator candidates, and choose each dataset's comparator. No learner's step is run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from analysis.facts import DatasetInfo, Message
from analysis.run_data import PREDICTIONS, ComparatorRule, Comparators, RuleKind, RunData
from analysis.stats.comparators import best_fitted, best_online
from analysis.stats.log_scoring import cell_widths
from regret.config.simulate import ONLINE_PREFIX, SimulateSettings
from regret.config.specs import LearnerSpec
from regret.engine.cases import Cases
from regret.engine.jobs.base import AnyEntry, Resources
from regret.engine.jobs.refits.job import RefitJob
from regret.engine.runner import Runner
from regret.learners import catalog
from regret.store.saved_run import SavedRun
from regret.studies.learners import learner_entry
from regret.studies.online.race import (
    Candidate,
    Fold,
    Round,
    cross_fitted_folds,
    in_sample_fold,
    next_round,
)
from regret.studies.online.truth import with_truth
from streams.errors import InputError, setting, unknown
from streams.stream import Floats, Ints, Stream

_NAMED_RULES: tuple[RuleKind, ...] = ("hindsight", "cross-fitted", "truth", "best-learner", "none")
"""The rules that the `comparator` option can name. Any other value names a learner."""
_SEARCHES = ("hindsight", "cross-fitted")
"""The rules that choose among all of the catalog's candidates."""
_LOCAL = ("svm", "svm_scaled", *catalog.GROUPS["knn"], *catalog.GROUPS["knn_search"])
"""These learners predict from the examples that are near the query."""
_FLEXIBLE = (*_LOCAL, "bagging", "gradient_boosting", *catalog.GROUPS["mlp"])
"""These learners can approximate any function, so the true function stands for their limit."""
_EXPENSIVE_MILLISECONDS = 10


def rule_for(dataset: DatasetInfo, settings: SimulateSettings) -> ComparatorRule:
    """Return the rule that the `comparator` option names, or else the dataset's default."""
    if settings.online_comparator:
        return ComparatorRule("online", settings.online_comparator)
    for kind in _NAMED_RULES:
        if settings.comparator == kind:
            return ComparatorRule(kind)
    if settings.comparator:
        return ComparatorRule("in-sample", settings.comparator)
    if dataset.has_drift:
        return ComparatorRule("truth")
    return ComparatorRule("cross-fitted" if dataset.is_table or dataset.is_noisy else "hindsight")


def possible_comparators(settings: SimulateSettings) -> list[str]:
    """Return the names, other than the run's own learners, that the comparator could have."""
    choice = settings.comparator
    if choice is None or choice in _SEARCHES:
        return [*(name for name, entry in catalog.CATALOG.items() if entry.candidate_rows), "truth"]
    return [choice] if choice in (*catalog.CATALOG, "truth") else []


class ComparatorSearch:
    """The candidates on all of a run's datasets, which are fitted in rounds (see `race`)."""

    def __init__(
        self,
        saved: SavedRun,
        settings: SimulateSettings,
        learner_names: Sequence[str],
        entries: Sequence[AnyEntry],
        resources: Resources,
    ) -> None:
        """Check the `comparator` option, and list the candidates.

        `entries` are the loaded learners. A report has none, and uses their stored fits.
        """
        self._saved, self._settings, self._resources = saved, settings, resources
        self._entries = {entry.name: entry for entry in entries if not entry.is_billed}
        self._own = {n: entry for n, entry in self._entries.items() if not entry.info.is_baseline}
        self._stored_own = {
            name: key for name, key in saved.comparator_fits.items() if name not in catalog.CATALOG
        }
        self._check_option(learner_names)
        self._rules = {name: rule_for(info, settings) for name, info in saved.data.datasets.items()}
        self._first_steps = dict(
            saved.data.questions.group_by("dataset").agg(pl.min("step")).rows()
        )
        self._cells = cell_widths(saved.data.datasets, saved.data.questions)
        self._notes: list[str] = []
        self._ready = [pl.DataFrame(schema=PREDICTIONS)]
        """Predictions that need no fit: the true function's, and stored ones."""
        self._round: Round = {}
        self._jobs: dict[str, RefitJob] = {}
        self.candidates: list[Candidate] = []
        self.fit_keys: dict[str, str] = {}
        """For each candidate that has had a job, the key of its fits in the store."""
        for dataset, rule in self._rules.items():
            self._add_candidates([s for s in saved.streams if s.dataset == dataset], rule)

    def _check_option(self, learner_names: Sequence[str]) -> None:
        choice, own = self._settings.comparator, [*self._own, *self._stored_own]
        if online := self._settings.online_comparator:
            if online not in learner_names:
                raise unknown(f"learner in {setting('comparator')}", online, learner_names)
        elif choice in own and choice in (*_NAMED_RULES, *catalog.CATALOG):
            raise InputError(
                f"{setting('comparator', choice)} could mean Regret's comparator or your learner. "
                "Rename your learner."
            )
        elif choice == catalog.BAYES:
            raise InputError(
                "bayes is not fitted in hindsight, because it is an online learner. Give the "
                f"comparator as {ONLINE_PREFIX}{choice}."
            )
        elif choice and (
            choice not in (*_NAMED_RULES, *catalog.CATALOG, *own) or choice in ("last", "random")
        ):
            known = [*_NAMED_RULES, f"{ONLINE_PREFIX}NAME", *catalog.GROUPS["supervised"], *own]
            raise unknown("comparator", choice, known)

    def _add_candidates(self, streams: list[Stream], rule: ComparatorRule) -> None:
        """Add the candidates that the rule allows on one dataset."""
        if rule.kind == "truth":
            self._ready += [_true_function(stream) for stream in streams]
        elif rule.kind == "in-sample" and rule.learner in self._stored_own:
            fits = self._stored_fits(rule.learner, [in_sample_fold(each) for each in streams])
            if fits is None:
                raise InputError(
                    f"{rule.learner} has not been fitted to all of {streams[0].dataset}, and a "
                    f"report does not run your code. Choose another {setting('comparator')}."
                )
            self._ready.append(fits)
        elif rule.kind in (*_SEARCHES, "in-sample"):
            if not streams[0].columns and rule.learner != "average":
                raise InputError(
                    f"{streams[0].dataset} has no features to fit a comparator to. Give "
                    f"{setting('comparator', 'best-learner')}, or import its file into a new "
                    f"folder with {setting('features')}."
                )
            folds = _folds(streams, cross_fitted=rule.kind == "cross-fitted")
            for name in [rule.learner] if rule.learner else self._affordable(streams):
                entry = catalog.CATALOG.get(name)
                is_expensive = bool(entry and entry.milliseconds >= _EXPENSIVE_MILLISECONDS)
                dataset = streams[0].dataset
                self.candidates.append(
                    Candidate(dataset, name, folds, is_expensive, cell=self._cells[dataset])
                )

    def _affordable(self, streams: Sequence[Stream]) -> list[str]:
        """Return the catalog's candidates, less those that cost too much on streams this large."""
        rows, width = (max(stream.X.shape[axis] for stream in streams) for axis in (0, 1))
        is_too_wide = catalog.is_too_large_for_poly(rows, width)
        max_rows = {n: e.candidate_rows for n, e in catalog.CATALOG.items() if e.candidate_rows}
        left_out = [n for n in max_rows if rows > max_rows[n] or (n == "poly" and is_too_wide)]
        if left_out:
            self._notes.append(
                f"{streams[0].dataset}: with {rows:,} rows of {width:,} columns, these models are "
                f"too slow to be comparator candidates, and are left out: {', '.join(left_out)}."
            )
        return [name for name in max_rows if name not in left_out]

    def _stored_fits(self, name: str, folds: list[Fold]) -> pl.DataFrame | None:
        """Return the stored predictions of a user's learner, whose code is not loaded.

        Return None if any fold lacks them.
        """
        key, store = self._stored_own[name], self._resources.store
        stored = store.predictions.get(key, [fold.case for fold in folds])
        if not all(answers.found.all() for answers in stored):
            return None
        predictions = [answers.values[0] for answers in stored]
        dataset = folds[0].case.stream.dataset
        return _predictions_of(Candidate(dataset, name, folds, False, predictions))

    def start_round(self) -> list[RefitJob]:
        """Return the jobs of the next round of fits. There are none when the search is over."""
        return self._start(self.candidates)

    def _start(self, candidates: list[Candidate]) -> list[RefitJob]:
        self._round = next_round(candidates, self._settings.loss, self._first_steps)
        self._jobs = {}
        for name, to_fit in self._round.items():
            is_ours = name in catalog.CATALOG
            entry = learner_entry(LearnerSpec(use=name), {}) if is_ours else self._own[name]
            cases = Cases(fold.case for _, fold in to_fit)
            self._jobs[name] = RefitJob(entry, cases, self._resources, "comparator")
            self.fit_keys[name] = self._jobs[name].refits.answers.key
        return list(self._jobs.values())

    def end_round(self) -> None:
        """Give the candidates the predictions that the round's jobs have made."""
        for name, job in self._jobs.items():
            answers = job.refits.answers
            fitted = zip(self._round[name], answers.values, answers.done, strict=True)
            for (candidate, _), values, done in fitted:
                if not done.all():
                    candidate.is_stuck = True
                    candidate.raised = bool(answers.error) and not job.refits.has_crashed
                elif not candidate.is_stuck:
                    candidate.predictions.append(values[0])
            if answers.error:
                self._notes.append(f"The comparator candidate {name} failed: {answers.error}")

    async def finish(self, runner: Runner, data: RunData) -> RunData:
        """Fit until every dataset has its comparator, and return the data with them."""
        await self._fit(self.candidates, runner)
        loss, online = self._settings.loss, self._settings.online_comparator
        is_a_learner = bool(online) or self._settings.comparator == "best-learner"
        if is_a_learner:
            rivals = data.predictions.filter(learner=online) if online else data.predictions
            losses, chosen = best_online(rivals, data.questions, loss), {}
        else:
            losses = best_fitted(self._finished_predictions(), data.questions, loss)
            chosen = dict(losses["dataset", "comparator"].unique(maintain_order=True).rows())

        flexible = {d for d, name in chosen.items() if _is_flexible(name, data.datasets[d])}
        others = {dataset: name for dataset, name in chosen.items() if dataset not in flexible}
        comparators = Comparators(
            rules=self._rules,
            losses=losses,
            truth=with_truth(data, self._saved.streams),
            flexible=frozenset(flexible),
            local=frozenset(dataset for dataset, name in chosen.items() if name in _LOCAL),
            opposite_losses=best_fitted(await self._opposite(others, runner), data.questions, loss),
            can_judge_probes=not is_a_learner or self._online_comparator_has_probes(data),
        )
        found, problems = set(losses["dataset"].unique()), []
        if lacking := [
            d for d, rule in self._rules.items() if rule.kind != "none" and d not in found
        ]:
            text = f"There is no comparator yet for {', '.join(lacking)}, and so no regret."
            if is_a_learner:
                text += (
                    " An online comparator needs a prediction at every step, and only a few can "
                    "be invalid."
                )
            problems.append(Message(text))
        notes = [Message(text) for text in dict.fromkeys(self._notes)]
        return replace(
            data,
            comparators=comparators,
            notes=data.notes + notes,
            problems=data.problems + problems,
        )

    async def _fit(self, candidates: list[Candidate], runner: Runner) -> None:
        """Run rounds of fits until each of these candidates has finished, lost or failed."""
        while not runner.interrupted and (jobs := self._start(candidates)):
            await runner.execute(jobs)
            self.end_round()

    async def _opposite(self, chosen: dict[str, str], runner: Runner) -> pl.DataFrame:
        """Fit each dataset's comparator in sample if it was cross-fitted, and the reverse.

        Its loss with unlimited data lies between the two. Return the predictions that there are.
        """
        frames, candidates = [pl.DataFrame(schema=PREDICTIONS)], []
        for dataset, name in chosen.items():
            streams = [stream for stream in self._saved.streams if stream.dataset == dataset]
            folds = _folds(streams, cross_fitted=self._rules[dataset].kind != "cross-fitted")
            if name not in self._stored_own:
                candidates.append(Candidate(dataset, name, folds, False, cell=self._cells[dataset]))
            elif (fits := self._stored_fits(name, folds)) is not None:
                frames.append(fits)
        await self._fit(candidates, runner)
        frames += [_predictions_of(each) for each in candidates if each.is_finished]
        return pl.concat(frames)

    def _online_comparator_has_probes(self, data: RunData) -> bool:
        """Return whether an online comparator was asked the learners' probes, or can be for free.

        Its loss falls from step to step, so its loss on a probe cannot be inferred.
        """
        online = self._settings.online_comparator
        return bool(online) and (online in self._entries or "online" in data.probes.columns)

    def _finished_predictions(self) -> pl.DataFrame:
        """Return the finished candidates' predictions, on the datasets whose search is over."""
        frames, undecided = list(self._ready), set()
        for candidate in self.candidates:
            # A candidate that raises cannot fit this data, so it loses to any that can.
            is_ruled_out = candidate.raised and self._rules[candidate.dataset].kind in _SEARCHES
            if candidate.is_finished:
                frames.append(_predictions_of(candidate))
            elif not candidate.is_beaten and not is_ruled_out:
                undecided.add(candidate.dataset)
        return pl.concat(frames, how="diagonal").filter(~pl.col("dataset").is_in(list(undecided)))


def _is_flexible(comparator: str, dataset: DatasetInfo) -> bool:
    """Return whether the dataset's true function can stand for this comparator's limit."""
    has_one_function = not dataset.is_table and not dataset.has_drift
    return comparator == "truth" or (comparator in _FLEXIBLE and has_one_function)


def _folds(streams: Sequence[Stream], *, cross_fitted: bool) -> list[Fold]:
    streams = [stream for stream in streams if len(stream.y) > 1]
    if cross_fitted:
        return [fold for stream in streams for fold in cross_fitted_folds(stream)]
    return [in_sample_fold(stream) for stream in streams]


def _true_function(stream: Stream) -> pl.DataFrame:
    """Return the generating function's predictions, with the noise as their `std`."""
    if stream.truth is None:
        raise InputError(
            f"The true function of {stream.dataset} is unknown. Choose another "
            f"{setting('comparator')}."
        )
    means = _as_frame(stream.dataset, stream.seed, "truth", np.arange(len(stream.y)), stream.truth)
    return means.with_columns(std=float(stream.noise))


def _predictions_of(candidate: Candidate) -> pl.DataFrame:
    folds = candidate.folds
    seeds = np.repeat(
        [fold.case.stream.seed for fold in folds], [len(fold.steps) for fold in folds]
    )
    steps = np.concatenate([fold.steps for fold in folds])
    predictions = np.concatenate(candidate.predictions)
    return _as_frame(candidate.dataset, pl.Series(seeds), candidate.name, steps, predictions)


def _as_frame(
    dataset: str, seed: int | pl.Series, learner: str, steps: Ints, predictions: Floats
) -> pl.DataFrame:
    frame = pl.DataFrame({"step": steps, "prediction": predictions})
    frame = frame.with_columns(dataset=pl.lit(dataset), seed=seed, learner=pl.lit(learner), query=0)
    return frame.select(*PREDICTIONS).cast({"seed": pl.Int64, "query": pl.Int64})
