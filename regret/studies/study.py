"""The base of every study: from its settings to its plan, and what a study has to define.

A study's module holds its settings, so `--help` imports it. It therefore imports what is heavy
inside its methods, as this one does.
"""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from regret.studies.command import Command
from regret.studies.settings import StudySettings
from streams.errors import InputError, setting, unknown

if TYPE_CHECKING:
    from analysis.results import Results
    from regret.learners.hedge import Hedge
    from regret.llm.forecast import Forecast
    from regret.llm.money import Confirm
    from regret.progress import Progress
    from regret.questions import Case
    from regret.run import Plan, Run
    from streams.stream import Source

MAX_PREDICTIONS = 20_000_000
# Stored identities name these four, in this order, whichever study made them.
_BLANK_PROTOCOL = dict.fromkeys(["delay", "window", "redraw", "examples"])


class Study(StudySettings, Command):
    default_datasets: ClassVar[str]
    default_seeds: ClassVar[int]
    protocol: ClassVar[tuple[str, ...]] = ()
    """The study's own settings that must be equal for two runs' predictions to be pooled."""

    @abstractmethod
    def _cases(self, source: "Source", seeds: range, notes: list[str]) -> "list[Case]":
        """What the study asks of one dataset. It adds to `notes` what the user should know."""

    @abstractmethod
    def _rows_per_seed(self, rows: int) -> int:
        """How many predictions or examples one seed comes to, of a dataset with so many rows."""

    @abstractmethod
    async def _analyse(self, run: "Run") -> "Results":
        """Await `run.answer`, as often as there are more cases to ask, and make the results.

        A report calls this too. The data and the learners are not at hand then, only the record.
        """

    def _defaults(self) -> dict[str, Any]:
        """Values for the study's own settings, where these depend on others."""
        return {}

    def _sources(self, notes: list[str]) -> "list[Source]":
        from regret.studies import datasets

        return datasets.sources(self, notes)

    def _llm_queries(self) -> int:
        """How many of a question's queries a language model is asked."""
        return 1

    def _hedge(self) -> "Hedge":
        raise InputError("hedge learns from step to step, so only `simulate` can run it.")

    def _finish_plan(self, plan: "Plan", sources: "list[Source]") -> "Plan":
        """Add to its record whatever else a report will need, and what only a run can ask."""
        return plan

    def plan(self) -> "Plan":
        """The cases and the learners, with every default filled in."""
        from regret.studies import datasets, roster

        names = datasets.names(self, default=self.default_datasets)
        on_tables = datasets.has_table(self, names)
        filled = {
            "datasets": names,
            "learners": roster.learner_specs(self, on_tables=on_tables),
            "seeds": self.seeds or self.default_seeds,
            **self._defaults(),
        }
        if self.decimals is None and not on_tables:
            filled["decimals"] = datasets.DECIMALS
        return self.model_copy(update=filled)._plan()

    def _plan(self) -> "Plan":
        from regret.jobs.cases import Cases
        from regret.run import Plan
        from regret.store.record import Record
        from regret.studies import datasets, roster, saving

        notes: list[str] = []
        entered = roster.enter(self, llm_queries=self._llm_queries(), hedge=self._hedge)
        sources = self._sources(notes)
        seeds = [datasets.seeds(self, source) for source in sources]
        rows = sum(
            self._rows_per_seed(source.size or MAX_PREDICTIONS) * len(its_seeds)
            for source, its_seeds in zip(sources, seeds, strict=True)
        )
        if (total := rows * entered.count) > MAX_PREDICTIONS:
            raise InputError(
                f"The study comes to {total:,} rows, and the limit is {MAX_PREDICTIONS:,}. "
                "Split it by datasets or by learners."
            )
        cases = Cases(
            case
            for source, its_seeds in zip(sources, seeds, strict=True)
            for case in self._cases(source, its_seeds, notes)
        )
        protocol = _BLANK_PROTOCOL | {name: getattr(self, name) for name in self.protocol}
        outline = Record(
            command=self.command,
            study=saving.study_file(self, self.command, self.folder, entered.names),
            datasets={source.name: f"{source.identity} {protocol}" for source in sources},
            questions=cases.frame,
            notes=notes,
        )
        plan = Plan(
            folder=self.folder,
            options=self,
            outline=outline,
            cases=cases,
            entrants=entered.entrants,
            files=lambda: saving.data_files(self),
            analyse=self.analyse,
        )
        return self._finish_plan(plan, sources)

    def _announced_plan(self, progress: "Progress") -> "Plan":
        plan = self.plan()
        for note in plan.outline.notes:
            progress.note(note)
        return plan

    async def _execute(
        self, *, progress: "Progress", confirm: "Confirm | None", write: bool
    ) -> "Results":
        from regret.run import run_plan

        plan = self._announced_plan(progress)
        return await run_plan(plan, progress=progress, confirm=confirm, write=write)

    async def analyse(self, run: "Run") -> "Results":
        """The study's side of a run or of a report."""
        for pair in self.contrast:
            for name in pair:
                if name not in run.learners:
                    raise unknown(f"learner in {setting('contrast')}", name, run.learners)
        return await self._analyse(run)

    def dry_run(self, *, quiet: bool = False) -> "list[Forecast]":
        """The requests, tokens and cost still to come. Nothing is sent."""
        from regret.progress import Progress
        from regret.run import forecast_plan

        progress = Progress(quiet)
        return forecast_plan(self._announced_plan(progress), progress)
