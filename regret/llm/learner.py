"""A language model as a learner: which requests it needs, sending them, and what came of it."""

import asyncio
import hashlib
import itertools
import json
import statistics
from collections import Counter as Tally
from collections.abc import Sequence
from typing import Any

import polars as pl

from analysis.steps import USAGE, total
from regret.llm.client import Client, Shared
from regret.llm.faults import Fatal, Overflow, Transient
from regret.llm.local import LocalModel, saved_weights
from regret.llm.reply import Reply
from regret.llm.series import TRUNCATED, Ask, Series
from regret.llm.spec import LLM, PromptStyle
from regret.llm.truncation import TokenCount, truncated_among
from regret.progress import Counter, Progress
from regret.questions import Case
from regret.record import REPLIES
from regret.store import Store

_HOPELESS_AFTER = 20


class LLMLearner:
    kind = "llm"

    def __init__(
        self,
        llm: LLM,
        style: PromptStyle,
        cases: Sequence[Case],
        queries: int,
        store: Store,
        shared: Shared,
    ) -> None:
        self.llm, self._explained, self._store, self._shared = (
            llm,
            style == "explain",
            store,
            shared,
        )
        self.name = (llm.name or llm.model) + f"+{style}" * (style != "plain")
        # All that the user chose and that can change a reply. What a model makes us leave out or
        # rename is not part of it, so finding that out costs no answer again.
        chosen = [llm.model, llm.url, llm.completions, llm.temperature or 0, llm.max_tokens]
        chosen += saved_weights(llm)
        request = hashlib.sha256(json.dumps([*chosen, llm.params], sort_keys=True).encode())
        self.identity = f"{request.hexdigest()} {style} {llm.samples}"
        dialect = f"{request.hexdigest()} {self._explained}"
        self.client = Client(llm, dialect, self._explained, store, shared)
        # Seed by seed, so that a run which stops early has something on every dataset.
        self.series = [
            Series(case, style, queries, llm.samples, request.hexdigest())
            for case in sorted(cases, key=lambda case: case.stream.seed)
        ]
        self._failure = ""
        self._valid, self._invalid = 0, list[Reply]()
        self._load()
        for ask in self._answered():
            assert ask.reply is not None
            self.client.observe(ask.prompt.size, ask.reply)
            self._tally(ask.reply)

    def _load(self, final: bool = False) -> None:
        for series in self.series:
            series.load(self._store)
            series.watch(final)
        layouts: dict[tuple[str, ...], list[TokenCount]] = {}
        for number, series in enumerate(self.series):
            stream, first = series.case.stream, series.asks[0]
            if len(series.case.questions) == 1 and first.reply and first.reply.input_tokens:
                # The catalog's numeric datasets are written alike, and so can be compared.
                numeric = all(values.dtype == float for _, values in stream.shown)
                layout = () if numeric and stream.rows is None else (stream.dataset,)
                seen = TokenCount(number, first.prompt.size, first.reply.input_tokens)
                layouts.setdefault(layout, []).append(seen)
        for prompts in layouts.values():
            for number in truncated_among(prompts):
                self.series[number].close(0, TRUNCATED)

    def _answered(self) -> list[Ask]:
        return [ask for series in self.series for ask in series.asks[: series.end] if ask.reply]

    def _tally(self, reply: Reply) -> None:
        if reply.number(self._explained) is not None:
            self._valid += 1
        elif not self._valid:
            self._invalid.append(reply)
            if len(self._invalid) == _HOPELESS_AFTER:
                self.client.stopped = (
                    f"its first {_HOPELESS_AFTER} replies hold no number, such as "
                    f"{reply.text[:120]!r}. {self._remedy(reply)}"
                )

    def _remedy(self, reply: Reply) -> str:
        if reply.cut and (reply.cut_while_thinking or "\n" not in reply.text.strip()):
            return "They end at the token limit: raise --max-tokens"
        if self.llm.completions:
            return "Try the chat route, without --completions"
        return "For a base model, try --completions; for one that reasons aloud, --prompts explain"

    def forget_invalid(self) -> None:
        """Have the invalid and the truncated steps asked again."""
        for series in self.series:
            for index, ask in enumerate(series.asks):
                if ask.reply and (index >= series.end or ask.reply.number(self._explained) is None):
                    ask.reply = None
            series.reopen()
        self.client.stopped, self._invalid = "", []

    @property
    def stored(self) -> int:
        return len(self._answered())

    def pending(self) -> list[Ask]:
        return [ask for series in self.series for ask in series.pending()]

    def connect(self) -> None:
        """Find the key or the libraries that the pending requests need, and send nothing."""
        if pending := self.pending():
            from regret.llm.server import Server  # aiohttp is slow to import.

            self.client.backend = (
                LocalModel(self.llm, self._explained)
                if self.llm.provider.wire == "local"
                else Server(self.llm, max(ask.prompt.size for ask in pending))
            )

    async def run(self, progress: Progress) -> None:
        client = self.client
        if client.backend is None:
            return
        self._counter = Counter(progress, self.name, len(self.pending()))
        if self.llm.provider.wire == "local":
            progress.note(f"Loading {self.llm.model_name}.")
        self._open = list(self.series)
        try:
            # One step goes alone, so that a bad key or a rejected field costs one request.
            while not client.answered and await self._send_next():
                pass
            async with asyncio.TaskGroup() as group:
                for _ in range(client.concurrency):
                    group.create_task(self._keep_sending())
        finally:
            await client.backend.close()
        if client.stopped:
            progress.note(f"{self.name} has stopped; the other learners go on.")

    async def _keep_sending(self) -> None:
        while await self._send_next():
            pass

    def _choose(self) -> Series | None:
        """The first stream with nothing in flight, or else the one with least.

        Staying with a stream keeps its prefix in the server's cache.
        """
        best, at = None, 0
        while at < len(self._open) and (best is None or best.in_flight):
            series = self._open[at]
            if not series.has_more():
                del self._open[at]
                continue
            best, at = series if best is None or series.in_flight < best.in_flight else best, at + 1
        return best

    async def _send_next(self) -> bool:
        client, series = self.client, self._choose()
        if series is None or client.stopped:
            return False
        index, ask, answered = series.next, series.asks[series.next], client.answered
        series.next += 1
        if ask.request in self._shared.claimed:
            return True
        self._shared.claimed.add(ask.request)
        series.in_flight += 1
        try:
            ask.reply = await client.ask(
                ask.request, series.prompts.blocks(ask.prompt), ask.prompt.size
            )
            self._tally(ask.reply)
            series.watch()
            self._counter.advance()
        except Overflow as fault:
            series.close(index, str(fault))
            self._shared.claimed.discard(ask.request)
        except Transient as fault:
            self._failure = str(fault)
            if client.answered == answered:  # Nothing else got through in all that time either.
                client.stopped = client.stopped or self._failure
        except Fatal as fault:
            client.stopped = client.stopped or str(fault)
        finally:
            series.in_flight -= 1
        return True

    def collect(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The predictions of the finished steps (NaN if invalid), and every reply behind them."""
        self._load(final=True)
        rows: list[dict[str, Any]] = []
        for series in self.series:
            stream, steps = series.case.stream, series.case.questions.step
            for prompt, group in itertools.groupby(series.asks[: series.end], lambda a: a.prompt):
                replies = [ask.reply for ask in group if ask.reply]
                if len(replies) < self.llm.samples:
                    continue
                numbers = [reply.number(self._explained) for reply in replies]
                valid = [number for number in numbers if number is not None]
                rows += [
                    vars(reply)
                    | {"dataset": stream.dataset, "seed": stream.seed, "learner": self.name}
                    | {"step": int(steps[prompt.question]), "query": prompt.query}
                    | {"sample": sample, "number": number, "sent": json.dumps(reply.sent)}
                    | {"reply": reply.text.encode(errors="replace").decode()}
                    | {"prediction": statistics.median(valid) if valid else float("nan")}
                    for sample, (reply, number) in enumerate(zip(replies, numbers, strict=True))
                ]
        frame = pl.DataFrame(rows, schema=REPLIES | {"prediction": pl.Float64})
        predictions = frame.group_by("dataset", "seed", "step", "query", maintain_order=True).agg(
            pl.col("prediction").first(),
            *map(total, USAGE),
        )
        return predictions, frame.drop("prediction")

    def notes(self) -> list[str]:
        notes, replies = [], [ask.reply for ask in self._answered() if ask.reply]
        if ended := [series for series in self.series if series.why_ended]:
            at = [int(s.case.questions.step[s.asks[s.end].prompt.question]) for s in ended]
            notes.append(
                f"{self.name} ran out of context on {len(ended)} of {len(self.series)} streams, "
                f"first at step {min(at)}, and ends there ({ended[0].why_ended[:300]})."
            )
        if len(models := Tally(reply.model for reply in replies if reply.model)) > 1:
            shares = ", ".join(f"{model} ({count:,} replies)" for model, count in models.items())
            notes.append(f"{self.name}: the model that answered changed: {shares}.")
        if any(not reply.input_tokens for reply in replies):
            notes.append(f"{self.name} reports no prompt tokens, so truncation cannot be noticed.")
        if replies and self.client.dialect.temperature is None:
            notes.append(f"{self.name} takes no temperature, so it ran at its own and not at 0.")
        return notes

    def problem(self) -> str:
        """Why steps remain, if any do."""
        if not self._answered() and all(series.end == 0 for series in self.series):
            return f"{self.name}: not even the first prompt fits: {self.series[0].why_ended[:400]}"
        if not (left := len(self.pending())):
            return ""
        cause = (self.client.stopped or self._failure or "interrupted")[:500].rstrip(".")
        return f"{self.name}: {left:,} requests remain: {cause}."
