"""A language model's answers: its replies, from the store or from its provider."""

import collections
import itertools
import json
import statistics
from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from analysis.steps import QUESTION, USAGE, total
from regret.jobs.base import Collected, Entrant, Job, Resources
from regret.jobs.cases import Cases
from regret.llm.client import Client
from regret.llm.dialect import Dialect
from regret.llm.forecast import authorise
from regret.llm.learner import LLMLearner
from regret.llm.reply import Reply
from regret.llm.sender import Sender
from regret.llm.series import Series
from regret.progress import Counter
from regret.store.manifest import Tally
from regret.store.record import REPLIES


class LLMJob(Job):
    learner_type = LLMLearner
    unit = "requests"

    def __init__(self, entrant: Entrant, cases: Cases, resources: Resources) -> None:
        super().__init__(entrant, cases, resources)
        self._learner: LLMLearner = entrant.learner
        self.identity = self._learner.identity
        self._dialect_document = f"dialect/{self._learner.dialect_key}"
        client = Client(
            self._learner,
            dialect=self._known_dialect(),
            on_new_dialect=self._keep_dialect,
            budget=resources.budget,
            endpoints=resources.endpoints,
        )
        self.sender = Sender(client, cases, self._stored_reply)
        if resources.options.retry_invalid:
            self.sender.forget_invalid()
        self._ended = False

    def _stored_reply(self, request: bytes) -> Reply | None:
        stored = self.resources.store.replies.get(request)
        return Reply(**stored) if stored else None

    def _known_dialect(self) -> Dialect:
        store = self.resources.store
        if known := store.documents.get(self._dialect_document):
            return Dialect.loads(known)
        for other in store.reused:
            if known := other.documents.get(self._dialect_document):
                self._keep_dialect(dialect := Dialect.loads(known))
                return dialect
        return Dialect.first_guess(self._learner.llm, self._learner.explained)

    def _keep_dialect(self, dialect: Dialect) -> None:
        self.resources.store.documents.put({self._dialect_document: dialect.dumps()})

    @classmethod
    def prepare(cls, jobs: Sequence[Self], resources: Resources) -> None:
        for job in jobs:
            job.sender.connect()
        authorise([job.sender for job in jobs], resources.budget, resources.confirm)

    async def run(self) -> None:
        progress, llm = self.resources.progress, self._learner.llm
        try:
            if pending := len(self.sender.pending()):
                if llm.provider.wire == "local":
                    progress.note(f"Loading {llm.model_name}.")
                await self.sender.send_all(on_reply=Counter(progress, self.name, pending).advance)
                if self.sender.client.stopped:
                    progress.note(f"{self.name} has stopped; the other learners go on.")
        finally:
            self._ended = True

    def tally(self) -> Tally:
        series = self.sender.concluded() if self._ended else self.sender.series
        done = sum(len(each.replies()) for each in series)
        left = sum(len(each.pending()) for each in series)
        why = ""
        if all(each.end == 0 for each in series):
            why = f"not even the first prompt fits: {series[0].why_ended[:400]}"
        elif left:
            why = (self.sender.client.stopped or self.sender.failure)[:500].rstrip(".")
        return Tally(self.name, done=done, left=left, why=why)

    def collect(self) -> Collected:
        series = self.sender.concluded()
        rows = [row for each in series for row in self._reply_rows(each)]
        replies = pl.DataFrame(rows, schema=REPLIES | {"prediction": pl.Float64})
        steps = replies.group_by(*QUESTION, "learner").agg(
            pl.col("prediction").first(), *map(total, USAGE)
        )
        return Collected(
            self.cases.frame.select(QUESTION).join(steps, on=QUESTION, maintain_order="left"),
            notes=self._notes(series),
            replies=replies.drop("prediction"),
        )

    def _reply_rows(self, series: Series) -> list[dict[str, Any]]:
        """Each reply of the steps that have all their samples, with the step's prediction."""
        rows = []
        stream, steps = series.case.stream, series.case.questions.step
        for prompt, samples in itertools.groupby(series.fitting(), lambda request: request.prompt):
            replies = [request.reply for request in samples if request.reply]
            if len(replies) < self._learner.llm.samples:
                continue
            numbers = [reply.number(self._learner.explained) for reply in replies]
            valid = [number for number in numbers if number is not None]
            step = {
                "dataset": stream.dataset,
                "seed": stream.seed,
                "learner": self.name,
                "step": int(steps[prompt.question]),
                "query": prompt.query,
                "prediction": statistics.median(valid) if valid else float("nan"),
            }
            rows += [
                vars(reply)
                | step
                | {"sample": sample, "number": number, "sent": json.dumps(reply.sent)}
                | {"reply": reply.text.encode(errors="replace").decode()}
                for sample, (reply, number) in enumerate(zip(replies, numbers, strict=True))
            ]
        return rows

    def _notes(self, series: list[Series]) -> list[str]:
        notes, replies = [], [reply for each in series for reply in each.replies()]
        if ended := [each for each in series if each.why_ended]:
            first = min(each.first_step_left_out for each in ended)
            notes.append(
                f"{self.name} ran out of context on {len(ended)} of {len(series)} streams, "
                f"first at step {first}, and ends there ({ended[0].why_ended[:300]})."
            )
        models = collections.Counter(reply.model for reply in replies if reply.model)
        if len(models) > 1:
            shares = ", ".join(f"{model} ({count:,} replies)" for model, count in models.items())
            notes.append(f"{self.name}: the model that answered changed: {shares}.")
        if any(not reply.input_tokens for reply in replies):
            notes.append(f"{self.name} reports no prompt tokens, so truncation cannot be noticed.")
        if replies and self.sender.client.dialect.temperature is None:
            notes.append(f"{self.name} takes no temperature, so it ran at its own and not at 0.")
        return notes
