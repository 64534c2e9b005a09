"""The job that gets a language model's predictions, from stored replies or from its provider."""

import itertools
import json
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import polars as pl

from analysis.facts import LearnerInfo, SentPrompt
from analysis.run_data import REPLIES
from analysis.stats.steps import QUESTION, USAGE, total
from regret.engine.cases import Cases
from regret.engine.jobs.base import Job, JobOutput, LearnerEntry, PlannedJobs, Purpose, Resources
from regret.engine.jobs.llm_notes import context_end_steps, notes_on
from regret.learners.fingerprint import fingerprint
from regret.llm.approval import approve_spending
from regret.llm.client import Client
from regret.llm.cost.estimate import CostEstimate
from regret.llm.dry_run import estimate_cost
from regret.llm.learner import LLMLearner
from regret.llm.params import RequestParams
from regret.llm.parsing import tagged_thinking
from regret.llm.prompts.turns import for_display
from regret.llm.reply import Reply
from regret.llm.request_set import RequestSet
from regret.llm.sender import Sender
from regret.llm.stream_requests import Request, StreamRequests
from regret.llm.truncation_padding import TruncationState
from regret.store.manifest import JobProgress

_STEP_COLUMNS = {"prediction": pl.Float64, "log": pl.Float64, "received": pl.Float64}
"""These columns go from each reply's row to its step, and are not kept with the replies."""


class LLMJob(Job[LLMLearner]):
    """One language model's answers, with one prompt, to a set of cases."""

    is_billed = True
    unit = "requests"

    def __init__(
        self,
        entry: LearnerEntry[LLMLearner],
        cases: Cases,
        resources: Resources,
        purpose: Purpose = "",
    ) -> None:
        super().__init__(entry, cases, resources, purpose)
        learner = entry.learner
        self._learner, self._llm = learner, learner.llm
        # These two names are part of the store's format.
        self._params_document = f"dialect/{learner.params_key}"
        self._truncation_document = f"context/{learner.params_key}"
        params = RequestParams.initial(learner.llm, explains=learner.prompt.explain)
        if stored := self._read_documents(self._params_document):
            params = params.with_stored(stored[0])
        self._client = Client(
            learner,
            params=params,
            save_params=self._save_params,
            budget=resources.budget,
            endpoints=resources.endpoints,
        )
        truncation_state = resources.endpoints.truncation_states.setdefault(
            self._truncation_document,
            TruncationState.loads(self._read_documents(self._truncation_document)),
        )
        self._requests = RequestSet(
            self._client,
            cases,
            store=resources.store.replies,
            truncation_state=truncation_state,
            save_truncation_state=self._save_truncation_state,
            retry_invalid=resources.settings.retry_invalid,
        )
        if resources.store.reused:  # The folder must also work without the ones that it reuses.
            self._save_params(self._client.params)
            self._save_truncation_state(truncation_state)
        self._has_run = False
        reader = learner.answer_reader
        self._answer_code = fingerprint(reader.function) if reader and reader.function else ""
        if learner.llm.samples > 1:
            self.unit = "replies"
        elif learner.is_scored:
            self.unit = "steps"

    def info(self) -> LearnerInfo:
        model, dtype = self.entry.info.model, self._client.params.dtype
        assert model is not None
        streams = self._requests.scorable_streams()
        # Earlier releases recorded no precision, and ran in float32 on a CPU.
        found_out = [self._answer_code, dtype if dtype != "float32" else ""]
        return replace(
            self.entry.info,
            model=model
            if self._client.traits.obeys_temperature
            else replace(model, temperature=None),
            identity=" ".join(filter(None, [self._learner.identity, *found_out])),
            weights=self._client.identity.weights,
            ran_out_of_context=bool(context_end_steps(streams)),
            sent_prompt=self._sent_prompt(streams),
        )

    def _sent_prompt(self, streams: list[StreamRequests]) -> SentPrompt | None:
        """Return the third prompt that was answered, which shows its examples' separators."""
        for stream in streams:
            answered = (each for each in stream.requests if each.reply)
            if first := list(itertools.islice(answered, 3 * self._llm.samples)):
                request = first[-1]
                return SentPrompt(
                    dataset=stream.dataset,
                    step=stream.step_of(request),
                    system=self._learner.prompt.system,
                    text=for_display(stream.prompts.text(request.prompt)),
                )
        return None

    def requests_per_stream(self, dataset: str) -> int:
        """Return the number of requests that all the steps of a dataset's stream take."""
        stream = next(each for each in self._requests.streams if each.dataset == dataset)
        limit = self._client.max_together if self._learner.is_scored else self._llm.samples
        return len(stream.batches(stream.requests, limit))

    def _read_documents(self, name: str) -> list[bytes]:
        """Return the stored documents of this name: the folder's own, and then the reused ones."""
        stores = [self.resources.store, *self.resources.store.reused]
        return [data for store in stores if (data := store.documents.get(name))]

    def _save_params(self, params: RequestParams) -> None:
        self.resources.store.documents.put({self._params_document: params.dumps()})

    def _save_truncation_state(self, state: TruncationState) -> None:
        self.resources.store.documents.put({self._truncation_document: state.dumps()})

    @classmethod
    def prepare(cls, jobs: Sequence[Self], resources: Resources, planned: PlannedJobs) -> None:
        """Raise if a key or a library is missing, or if the user has not approved the cost."""
        for job in jobs:
            longest = max((request.prompt.size for request in job._requests.all()), default=0)
            job._client.connect(has_work=job._requests.has_work(), longest_prompt=longest)

        def estimate_whole_run() -> list[tuple[RequestSet, CostEstimate]]:
            own = [job for job in jobs if not job.purpose]
            later = [job for job in planned() if isinstance(job, LLMJob)] or jobs[len(own) :]
            return [(job._requests, job.cost_estimate()) for job in [*own, *later]]

        request_sets = [job._requests for job in jobs]
        approve_spending(request_sets, resources.budget, resources.confirm, estimate_whole_run)

    def cost_estimate(self) -> CostEstimate:
        """Estimate the tokens and the cost of the requests that this job still has to send."""
        estimate = estimate_cost(self._requests)
        if not self.purpose:
            return estimate
        return replace(estimate, learner=f"{self.name} ({self.purpose}, at most)", preview=None)

    async def run(self) -> None:
        """Send the pending requests, until all are answered or the model has to stop."""
        progress, pending = self.resources.progress, len(self._requests.pending())
        if pending and self._llm.is_local and not self.purpose:
            progress.note(f"Loading {self._llm.model_name}.")
        sender = Sender(
            self._requests,
            on_reply=self.step_counter(pending).advance,
            note=lambda text: progress.note(f"{self.name}: {text}"),
        )
        try:
            await sender.send_all()
        finally:
            self._has_run = True
            self._requests.truncation.save()
        if self._client.stop_reason and pending:
            progress.note(f"{self.name} has stopped. The other learners go on.")

    def progress(self) -> JobProgress:
        """Count the replies received and the requests left, and say why any are left."""
        requests, client = self._requests, self._client
        streams = requests.scorable_streams() if self._has_run else requests.streams
        done = sum(len(stream.replies()) for stream in streams)
        left = sum(len(stream.pending()) for stream in streams)
        why = ""
        if all(stream.end.index == 0 for stream in streams):
            why = f"not even the first prompt fits: {streams[0].end.reason[:400]}"
        elif left:
            why = (client.stop_reason or requests.last_error)[:500].rstrip(".")
        elif client.model_has_changed:
            why = client.stop_reason
        return JobProgress(self.name, done=done, left=left, why=why)

    def why_ended_early(self) -> str:
        """Return a phrase that says where the model ran out of context, or an empty string."""
        steps = context_end_steps(self._requests.streams)
        return f"it ran out of context, first at step {min(steps)}" if steps else ""

    def output(self) -> JobOutput:
        """Return the predictions, replies and notes, without replies that may be truncated."""
        return self._output(self._requests.scorable_streams())

    def as_stored(self) -> JobOutput:
        """Return the same as `output`, but keep the replies that are truncated or unfinished."""
        unfinished = self._requests.cache.unfinished

        def stored_reply(request: Request) -> Reply | None:
            return request.reply or unfinished.get(request)

        return self._output([each.with_replies(stored_reply) for each in self._requests.streams])

    def _output(self, streams: list[StreamRequests]) -> JobOutput:
        """Build the frames of predictions and replies, and the notes, from these streams."""
        rows = [row for stream in streams for row in self._reply_rows(stream)]
        replies = pl.DataFrame(rows, schema=REPLIES | _STEP_COLUMNS)
        optional = {"samples": pl.col("number").drop_nulls()} if self._llm.samples > 1 else {}
        optional |= {"log": pl.col("log").first()} if self._learner.is_scored else {}
        steps = replies.group_by(*QUESTION, "learner").agg(
            pl.col("prediction").first(), pl.max("received"), *map(total, USAGE), **optional
        )
        return JobOutput(
            self.cases.frame.select(QUESTION).join(steps, on=QUESTION, maintain_order="left"),
            notes=notes_on(self._requests, streams, replies),
            replies=replies.drop(*_STEP_COLUMNS),
        )

    def _reply_rows(self, stream: StreamRequests) -> list[dict[str, Any]]:
        """Return a row for each reply, with its step's prediction, for steps with all samples."""
        rows = []
        for prompt, group in itertools.groupby(stream.within_context(), lambda each: each.prompt):
            answered = [request for request in group if request.reply]
            replies = [request.reply for request in answered if request.reply]
            if len(replies) < self._llm.samples:
                continue
            numbers = [stream.number(request) for request in answered]
            valid = [number for number in numbers if number is not None]
            step = {
                "dataset": stream.dataset,
                "seed": stream.case.stream.seed,
                "learner": self.name,
                "step": stream.step_of(answered[0]),
                "query": prompt.query,
                "prediction": statistics.median(valid) if valid else float("nan"),
            }
            if self._learner.is_scored:
                step, numbers = step | {"prediction": None, "log": numbers[0]}, [None]
            rows += [
                vars(reply)
                | reply.reported_usage
                | step
                | {"sample": sample, "number": number, "sent": json.dumps(reply.sent)}
                | _text_columns(reply)
                for sample, (reply, number) in enumerate(zip(replies, numbers, strict=True))
            ]
        return rows


def _text_columns(reply: Reply) -> dict[str, str | None]:
    """Return a reply's text and its reasoning, without the characters that UTF-8 cannot hold."""
    reasoning = reply.reasoning or tagged_thinking(reply.text)
    return {
        "reply": reply.text.encode(errors="replace").decode(),
        "reasoning": reasoning.encode(errors="replace").decode() or None,
    }
