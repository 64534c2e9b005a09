"""What a folder's latest run has done and has left, and what the folder has spent."""

import os
import textwrap
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from analysis.tables import Table
from analysis.text import NOTHING, dollars, one_line
from regret.store import read_store
from regret.store.ledger import Balance
from regret.store.manifest import RUNNING, ListedRun, Tally

_MOST_RUNS_SHOWN = 10


@dataclass(frozen=True)
class LearnerStatus:
    learner: str
    done: int | None
    """Steps or, for a language model, requests. None if it is not in the latest run."""
    left: int | None
    spent: float
    """Dollars, in all of the folder's runs."""
    held: float
    """Dollars at worst, for requests that are in flight or whose cost was never learnt."""
    state: str
    """`done`; the run's state; or, with a fault of its own, `held up` and at last `stopped`."""
    why: str
    """That fault."""


@dataclass(frozen=True, repr=False)
class Status:
    """A folder's `runs`, oldest first, and the `learners` of the latest, with all that paid."""

    runs: list[ListedRun]
    learners: list[LearnerStatus]

    @property
    def spent(self) -> float:
        return sum(learner.spent for learner in self.learners)

    @property
    def held(self) -> float:
        return sum(learner.held for learner in self.learners)

    def text(self, width: int = 80) -> str:
        if not self.runs and not self.learners:
            return "No run has started in this folder."
        reasons = [f"{each.learner}: {each.why}." for each in self.learners if each.why]
        if self.runs and self.runs[-1].error:
            reasons.append(f"The run failed: {self.runs[-1].error}")
        paragraphs = [textwrap.fill(one_line(text), width) for text in [*reasons, self._money()]]
        tables = [self._run_table().text(width), self._learner_table().text(width)]
        return "\n\n".join(filter(None, [*tables, *paragraphs]))

    def __repr__(self) -> str:
        return self.text()

    def _run_table(self) -> Table:
        shown = self.runs[-_MOST_RUNS_SHOWN:]
        return Table(
            "Runs" if shown == self.runs else f"The latest {len(shown)} of {len(self.runs)} runs",
            ["command", "started", "last heard from", "state"],
            [[run.command, _time(run.started), _time(run.updated), run.state] for run in shown],
        )

    def _learner_table(self) -> Table:
        def count(value: int | None) -> str:
            return NOTHING if value is None else f"{value:,}"

        def money(amount: float) -> str:
            return dollars(amount) if amount else NOTHING

        note = "A language model's counts are of requests, and other learners' of steps or fits."
        rows = [
            [s.learner, count(s.done), count(s.left), money(s.spent), money(s.held), s.state]
            for s in self.learners
        ]
        return Table("Learners", ["learner", "done", "left", "spent", "held", "state"], rows, note)

    def _money(self) -> str:
        if self.held:
            return (
                f"The folder has spent {dollars(self.spent)}, and holds {dollars(self.held)} as "
                "the worst case of requests of unknown cost. Both count against its budget."
            )
        return f"The folder has spent {dollars(self.spent)}." if self.spent else ""


def load_status(folder: str | os.PathLike[str]) -> Status:
    """What `regret status` shows. The folder may be running, or read-only."""
    with read_store(Path(folder).expanduser()) as store:
        runs, balances = store.manifest.runs(), store.ledger.balances()
    learners = []
    if runs:
        for tally in runs[-1].tallies:
            name = f"{tally.learner} ({tally.purpose})" if tally.purpose else tally.learner
            balance = balances.pop(name, Balance())
            learners.append(_status(name, tally, balance, _state(tally, runs[-1])))
    for payer, balance in balances.items():
        if balance.spent or balance.held:
            state = "in an earlier run" if payer else "by Regret 0.1"
            learners.append(_status(payer or "(not recorded)", None, balance, state))
    return Status(runs, learners)


def _status(name: str, tally: Tally | None, balance: Balance, state: str) -> LearnerStatus:
    return LearnerStatus(
        learner=name,
        done=tally.done if tally else None,
        left=tally.left if tally else None,
        spent=balance.spent,
        held=balance.held,
        state=state,
        why=tally.why if tally else "",
    )


def _state(tally: Tally, run: ListedRun) -> str:
    if tally.why:
        return "held up" if run.state == RUNNING else "stopped"
    if not tally.left:
        return "done"
    return run.state


def _time(seconds: float | None) -> str:
    return NOTHING if seconds is None else f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"
