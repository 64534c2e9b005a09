"""The `status` command: the progress of a folder's latest run, and what the folder has spent."""

import os
import textwrap
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from analysis.report.tables import Table
from analysis.report.text import NOTHING, dollars, one_line
from regret.store import read_store
from regret.store.ledger import Balance
from regret.store.manifest import RUNNING, JobProgress, ListedRun

_MAX_RUNS_SHOWN = 10


@dataclass(frozen=True)
class LearnerStatus:
    """One learner's progress in the latest run, and its spending in all the folder's runs."""

    learner: str
    done: int | None
    """The number of finished steps, probes or fits. Each sample of a language model counts.

    This and `left` are None if the learner is not in the latest run.
    """
    left: int | None
    spent: float
    """The dollars that the learner has spent in all the folder's runs."""
    held: float
    """The worst-case cost in dollars of requests that are in flight or whose cost is unknown."""
    state: str
    """`done` if the learner has finished, and otherwise the state of the run.

    A learner with an error of its own is `held up` while the run continues, and `stopped`
    afterwards.
    """
    why: str
    """The learner's error message, or an empty string."""


@dataclass(frozen=True, repr=False)
class Status:
    """The status of a run folder, which prints as the output of `regret status`."""

    runs: list[ListedRun]
    """The commands that have run in the folder, oldest first."""
    learners: list[LearnerStatus]
    """The learners of the latest run, followed by any others that have spent or reserved money."""

    @property
    def spent(self) -> float:
        """The total cost in dollars of the folder's requests whose cost is known."""
        return sum(learner.spent for learner in self.learners)

    @property
    def held(self) -> float:
        """The worst-case cost in dollars of the folder's requests whose cost is not known."""
        return sum(learner.held for learner in self.learners)

    def text(self, width: int = 80) -> str:
        """Format the runs, learners, errors and spending as plain text, `width` columns wide."""
        if not self.runs and not self.learners:
            return "No run has started in this folder."
        reasons = [f"{each.learner}: {each.why}." for each in self.learners if each.why]
        if self.runs and self.runs[-1].error:
            reasons.append(f"The run failed: {self.runs[-1].error}")
        sentences = [*reasons, self._spending_sentence()]
        paragraphs = [textwrap.fill(one_line(text), width) for text in sentences]
        tables = [self._run_table().text(width), self._learner_table().text(width)]
        return "\n\n".join(filter(None, [*tables, *paragraphs]))

    def __repr__(self) -> str:
        return self.text()

    def _run_table(self) -> Table:
        """Return a table of the most recent runs, with their times and states."""
        shown = self.runs[-_MAX_RUNS_SHOWN:]
        return Table(
            "Runs" if shown == self.runs else f"The latest {len(shown)} of {len(self.runs)} runs",
            ["command", "started", "last heard from", "state"],
            [
                [run.command, _format_time(run.started), _format_time(run.updated), run.state]
                for run in shown
            ],
        )

    def _learner_table(self) -> Table:
        """Return a table of each learner's progress, spending and state."""

        def count(value: int | None) -> str:
            return NOTHING if value is None else f"{value:,}"

        def money(amount: float) -> str:
            return dollars(amount) if amount else NOTHING

        note = "The counts are of steps, probes or fits. Each sample of a language model counts."
        rows = [
            [s.learner, count(s.done), count(s.left), money(s.spent), money(s.held), s.state]
            for s in self.learners
        ]
        return Table("Learners", ["learner", "done", "left", "spent", "held", "state"], rows, note)

    def _spending_sentence(self) -> str:
        """Describe the money that is spent and reserved, or return "" if there is none."""
        if self.held:
            return (
                f"The folder has spent {dollars(self.spent)}, and holds {dollars(self.held)} in "
                "reserve for requests whose cost is not known. Both count against its budget."
            )
        return f"The folder has spent {dollars(self.spent)}." if self.spent else ""


def load_status(folder: str | os.PathLike[str]) -> Status:
    """Return the status of a run folder, as `regret status` shows it.

    This only reads, so it works while the run is in progress. The result prints as a table, and
    has `runs`, `learners`, and the dollars `spent` and `held`.
    """
    with read_store(Path(folder).expanduser()) as store:
        runs, balances = store.manifest.runs(), store.ledger.balances()
    learners = []
    if runs:
        for progress in runs[-1].jobs:
            name = progress.learner
            if progress.purpose:
                name += f" ({progress.purpose})"
            balance = balances.pop(name, Balance())
            state = _learner_state(progress, runs[-1])
            learners.append(_learner_status(name, progress, balance, state))
    for payer, balance in balances.items():
        if balance.spent or balance.held:
            state = "in an earlier run" if payer else "by Regret 0.1"
            learners.append(_learner_status(payer or "(not recorded)", None, balance, state))
    return Status(runs, learners)


def _learner_status(
    name: str, progress: JobProgress | None, balance: Balance, state: str
) -> LearnerStatus:
    """Combine a learner's progress, if it is in the latest run, with its balance."""
    return LearnerStatus(
        learner=name,
        done=progress.done if progress else None,
        left=progress.left if progress else None,
        spent=balance.spent,
        held=balance.held,
        state=state,
        why=progress.why if progress else "",
    )


def _learner_state(progress: JobProgress, run: ListedRun) -> str:
    """Return the word for a learner's state in a run, as `LearnerStatus.state` defines it."""
    if progress.why:
        return "held up" if run.state == RUNNING else "stopped"
    if not progress.left:
        return "done"
    return run.state


def _format_time(seconds: float | None) -> str:
    """Format a Unix timestamp in local time, or return a placeholder for None."""
    return NOTHING if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
