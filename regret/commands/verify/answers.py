"""Check a saved run against its sources: the data, the raw replies and the learners."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import polars as pl

from analysis.facts import LearnerInfo
from analysis.report.prose import listed
from analysis.report.text import counted
from analysis.run_data import PROBES
from analysis.stats.steps import DISTRIBUTION, QUESTION, partition
from regret.commands.report import LoadedRun
from regret.commands.verify import rebuilding
from regret.commands.verify.comparing import first_place, key_columns, mismatches
from regret.commands.verify.earlier_readings import read_otherwise
from regret.commands.verify.findings import Verification
from regret.commands.verify.refits import Refitter
from regret.config.study import StudySettings
from regret.engine.cases import Cases
from regret.engine.derived import derived_predictions
from regret.engine.held_back import held_back_cases, with_held_back_errors
from regret.engine.jobs.base import AnyEntry, Resources
from regret.engine.jobs.llm import LLMJob
from regret.engine.progress import Progress
from regret.studies.online.probe_designs import Horizon, as_probes, cases_of_saved_probes
from streams.errors import InputError

_NOT_COMPARED = ("sent",)
"""Regret 0.1 left secrets unmasked in this column."""


@dataclass(frozen=True)
class _SavedAnswers:
    """One learner's saved steps or probes on one dataset, and the cases that they answer."""

    dataset: str
    rows: pl.DataFrame
    cases: Cases
    are_probes: bool

    def as_saved(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Give predictions the columns that the saved rows have. A probe carries its target."""
        if not self.are_probes:
            return predictions
        last_step, history = self.rows.select("last_step", "history").row(0)
        return as_probes(self.cases, predictions, {self.dataset: last_step}, history)


class AnswerChecker:
    """Checks one run's examples, targets, predictions and replies."""

    def __init__(self, run: LoadedRun, progress: Progress, *, run_code: bool) -> None:
        self._run, self._data = run, run.saved.data
        self._found, self._refitter = Verification(), Refitter()
        if run_code:
            rebuilding.load_user_code(run)
        self._datasets = rebuilding.rebuild_datasets(run, run_code=run_code)
        self._learners = rebuilding.rebuild_learners(run, run_code=run_code)
        self._with_cases = [name for name, dataset in self._datasets.items() if dataset.cases]
        settings = StudySettings(plain=run.settings.plain)
        self._resources = Resources(store=run.store, settings=settings, progress=progress)
        self._replies_read = self._predictions_matched = 0
        self._unchecked: dict[tuple[str, str], list[str]] = defaultdict(list)
        """The names of learners, by what could not be checked and why."""

    async def check(self, *, refits: int) -> Verification:
        """Run every check, with about `refits` new fits of each learner's steps and probes."""
        found = self._found
        self._check_datasets()
        for name, info in self._data.learners.items():
            if info.made_from:
                self._check_derived(name, info)
                continue
            for answers in self._saved_answers(name):
                await asyncio.sleep(0)  # Let an interrupt through.
                try:
                    self._check_answers(name, answers, refits)
                except InputError as error:
                    self._skip("The predictions", str(error), name)
        if self._replies_read:
            count = self._replies_read
            found.checked.append(
                f"{count:,} replies were looked up by their prompts and read again."
            )
        if self._predictions_matched:
            count = self._predictions_matched
            found.checked.append(
                f"{count:,} predictions were compared with the store's own copies."
            )
        found.include(self._refit_findings())
        for (what, why), names in self._unchecked.items():
            found.unchecked.append(
                f"{what} of {listed(dict.fromkeys(names))} could not be checked. {why}"
            )
        return found

    def _skip(self, what: str, why: str, learner: str) -> None:
        self._unchecked[what, why].append(learner)

    def _refit_findings(self) -> Verification:
        found = self._refitter.findings(whose="the learners")
        theirs = self._run.study_file.versions["scikit-learn"]
        if found.differences and theirs != version("scikit-learn"):
            found.differences[-1] += (
                f" The run had scikit-learn {theirs}. Verify it again with that version."
            )
        return found

    def _check_datasets(self) -> None:
        """Compare the saved streams and targets with those that their sources give."""
        found = self._found
        for name, dataset in self._datasets.items():
            if dataset.has_changed:
                found.differences.append(f"The dataset {name}: {dataset.why_no_source}")
            elif not dataset.source:
                what = "The examples" if dataset.cases else "The examples and predictions"
                found.unchecked.append(
                    f"{what} of {name} could not be checked. {dataset.why_no_source}"
                )
        cases = Cases(case for dataset in self._datasets.values() for case in dataset.cases)
        drawn = {(case.stream.dataset, case.stream.seed): case.stream for case in cases}
        for stream in self._run.saved.streams:
            again = drawn.get((stream.dataset, stream.seed), stream)
            arrays = [(getattr(stream, name), getattr(again, name)) for name in ("X", "y", "truth")]
            if not all(np.array_equal(*pair) for pair in arrays):
                found.differences.append(
                    f"The stored stream of {stream.dataset}, seed {stream.seed}, differs from "
                    "what its source gives now."
                )
        if cases:
            questions = self._data.questions.filter(pl.col("dataset").is_in(self._with_cases))
            expected = cases.frame.drop("row")
            if "average_error_rms" in questions.columns:
                expected = with_held_back_errors(expected, cases, held_back_cases(cases))
            self._compare("The record of targets", questions, expected)
        if sourced := [name for name, dataset in self._datasets.items() if dataset.source]:
            found.checked.append(
                f"The data was drawn or read again for {counted(len(sourced), 'dataset')}."
            )

    def _check_derived(self, name: str, info: LearnerInfo) -> None:
        """Compute Hedge or a conformal learner again, from the others' saved predictions."""
        saved = self._data.predictions.filter(learner=name)
        again = derived_predictions(self._data, name, info, self._run.settings.loss)
        self._predictions_matched += saved.height
        self._compare(f"The record of {name}", saved, again)

    def _saved_answers(self, name: str) -> Iterator[_SavedAnswers]:
        """Yield a learner's steps and then its probes, one dataset at a time."""
        steps, design = self._data.predictions.filter(learner=name), self._run.settings.design
        for (dataset,), rows in partition(steps, "dataset").items():
            if cases := self._datasets[dataset].cases:
                yield _SavedAnswers(dataset, rows, Cases(cases), are_probes=False)
        for rows in _probes_of(name, self._data.probes):
            dataset = rows["dataset"][0]
            horizon = Horizon(rows["last_step"][0], design.delay, design.window)
            streams = [case.stream for case in self._datasets[dataset].cases]
            if cases := cases_of_saved_probes(
                rows, horizon, self._datasets[dataset].source, streams
            ):
                yield _SavedAnswers(dataset, rows, Cases(cases), are_probes=True)
            else:
                why = (
                    "They need the dataset's function, and the verdicts on that dataset depend "
                    "on them."
                )
                self._skip(f"On {dataset}, the probes", why, name)

    def _check_answers(self, name: str, answers: _SavedAnswers, refits: int) -> None:
        """Check one learner on one dataset. Raise `InputError` if that cannot be done."""
        entry = self._learners.get(name, "It is unknown.")
        if isinstance(entry, str):
            raise InputError(entry)
        if entry.info.model:
            self._reread_replies(entry, answers)
            return
        if entry.is_billed:
            self._skip(
                "New predictions",
                "The learner is an async function, which may call a paid service, so it was not "
                "run.",
                name,
            )
        else:
            self._refit_a_sample(entry, answers, refits)
        job = entry.make_job(answers.cases, self._resources)
        stored = answers.as_saved(job.output().predictions)
        has_errors = "error_rms" in answers.rows.columns and not self._run.settings.design.is_online
        if has_errors and (held_back := held_back_cases(answers.cases)):
            on_examples = entry.make_job(held_back, self._resources).output().predictions
            stored = with_held_back_errors(stored, answers.cases, held_back, on_examples)
        in_store = answers.rows.join(stored, on=QUESTION, how="semi")
        if in_store.height < answers.rows.height:
            why = (
                "They were stored under other library versions, so only a sample was checked, by "
                "refitting."
            )
            self._skip("The store's copies of the predictions", why, name)
        self._predictions_matched += in_store.height
        self._compare(f"The record of {name}", in_store, stored)

    def _refit_a_sample(self, entry: AnyEntry, answers: _SavedAnswers, refits: int) -> None:
        entry.learner.check(answers.cases[0])
        # A user's learner may read a table's text, which is not saved with the streams.
        is_table = self._data.datasets[answers.dataset].is_table
        if is_table and not self._datasets[answers.dataset].source and not entry.in_catalog:
            raise InputError(f"They need the table {answers.dataset}.")
        per_dataset = -(-refits // len(self._with_cases))
        self._refitter.sample(entry.learner, answers.cases, answers.rows, per_dataset)

    def _reread_replies(self, entry: AnyEntry, answers: _SavedAnswers) -> None:
        """Write a model's prompts again, find their stored replies, and read the numbers again."""
        name, job = entry.name, LLMJob(entry, answers.cases, self._resources)
        again = job.as_stored()
        if again.replies.is_empty():
            has_moved = job.info().identity != self._data.learners[name].identity
            if has_moved and entry.learner.llm.is_local:
                raise InputError(
                    "The replies are stored under the local model's folder, whose path or files "
                    "have changed."
                )
            if not self._datasets[answers.dataset].source:
                raise InputError(
                    f"Its prompts on {answers.dataset} cannot be written without that dataset's "
                    "file or function."
                )
        rows = answers.rows
        by_earlier_release = self._run.study_file.versions["regret-sim"] != version("regret-sim")
        reread = rows.clear()
        if by_earlier_release:
            reread = read_otherwise(rows, again.replies, entry.learner.prompt)
        if not answers.are_probes:
            replies = self._data.replies.filter(learner=name, dataset=answers.dataset)
            replies = replies.join(reread, on=QUESTION, how="anti")
            self._compare(f"The record of {name}'s replies", replies, again.replies)
        if not reread.is_empty():
            why = (
                "The release that made the run misread them. Run the study again to read them "
                "correctly."
            )
            self._skip("Some replies", why, name)
            rows = rows.join(reread, on=QUESTION, how="anti")
        self._replies_read += again.replies.join(rows, on=QUESTION, how="semi").height
        self._compare(f"The record of {name}", rows, answers.as_saved(again.predictions))

    def _compare(self, what: str, saved: pl.DataFrame, expected: pl.DataFrame) -> None:
        """Record how the saved rows differ from the expected ones.

        Rows that are missing from `saved` are allowed, since a run may have been killed.
        """
        keys = key_columns(saved)
        if not (unsupported := saved.join(expected, on=keys, how="anti")).is_empty():
            self._found.differences.append(
                f"{what} has {counted(unsupported.height, 'row')} that the stored answers do not "
                f"support, first at {first_place(unsupported)}."
            )
            return
        expected = expected.join(saved, on=keys, how="semi")
        columns = [c for c in expected.columns if c in saved.columns and c not in _NOT_COMPARED]
        for clause in mismatches(saved, expected, columns):
            self._found.differences.append(f"{what}: {clause}.")


def _probes_of(name: str, probes: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield a learner's own probes by dataset, then any that it answered as the comparator."""
    yield from partition(probes.filter(learner=name), "dataset", "history").values()
    if "online" in probes.columns:
        answered = probes.filter(online_name=name)
        for rows in partition(answered, "dataset", "learner", "history").values():
            spreads = rows.select(
                pl.col(f"^online_({'|'.join(DISTRIBUTION)})$").name.replace("online_", "")
            )
            rows = rows.with_columns(learner="online_name", prediction="online")
            yield rows.select(*PROBES).hstack(spreads)
