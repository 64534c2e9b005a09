"""Sends one learner's pending requests: in which order, how many at once, and when to give up."""

import asyncio
from collections.abc import Callable, Sequence

from regret.llm.client import Client
from regret.llm.faults import Fatal, Overflow, Transient
from regret.llm.local import LocalModel
from regret.llm.reply import Reply
from regret.llm.series import Request, Series, StoredReply, close_truncated
from regret.questions import Case
from streams.errors import setting

_HOPELESS_AFTER = 20


class Sender:
    def __init__(self, client: Client, cases: Sequence[Case], stored: StoredReply) -> None:
        self.client, self.learner, self._stored = client, client.learner, stored
        # Seed by seed, so that a run which stops early has something on every dataset.
        self.series = [
            Series(case, self.learner, stored)
            for case in sorted(cases, key=lambda case: case.stream.seed)
        ]
        close_truncated(self.series)
        self._open = list(self.series)
        self.failure = ""
        """The latest fault that outlasted its retries."""
        self._valid, self._invalid = 0, 0
        for series in self.series:
            for request in series.fitting():
                if request.reply:
                    client.observe(request.prompt.size, request.reply)
                    self._count(request.reply)

    def _count(self, reply: Reply) -> None:
        if reply.number(self.learner.explained) is not None:
            self._valid += 1
            return
        self._invalid += 1
        if self._invalid == _HOPELESS_AFTER and not self._valid:
            self.client.stopped = (
                f"its first {_HOPELESS_AFTER} replies hold no number, such as "
                f"{reply.text[:120]!r}. {self._remedy(reply)}"
            )

    def _remedy(self, reply: Reply) -> str:
        if reply.cut and (reply.cut_while_thinking or "\n" not in reply.text.strip()):
            return f"They end at the token limit: raise {setting('max_tokens')}"
        if self.learner.llm.completions:
            return f"Try the chat route, without {setting('completions')}"
        return (
            f"For a base model, try {setting('completions')}; "
            f"for one that reasons aloud, {setting('prompts', 'explain')}"
        )

    def forget_invalid(self) -> None:
        """Have the invalid and the truncated steps asked again."""
        for series in self.series:
            for index, request in enumerate(series.requests):
                invalid = request.reply and request.reply.number(self.learner.explained) is None
                if invalid or index >= series.end:
                    request.reply = None
            series.reopen()
        self.client.stopped, self._invalid = "", 0

    def pending(self) -> list[Request]:
        return [request for series in self.series for request in series.pending()]

    def concluded(self) -> list[Series]:
        """The series as they would stand if nothing more were sent."""
        all_series = [series.concluded(self._stored) for series in self.series]
        close_truncated(all_series)
        return all_series

    def connect(self) -> None:
        """Find the key or the libraries that the pending requests need, and send nothing."""
        if not (pending := self.pending()):
            return
        llm = self.learner.llm
        if llm.provider.wire == "local":
            self.client.backend = LocalModel(llm, self.learner.explained)
        else:
            from regret.llm.server import Server  # aiohttp is slow to import.

            self.client.backend = Server(llm, max(request.prompt.size for request in pending))

    async def send_all(self, on_reply: Callable[[], None]) -> None:
        client = self.client
        assert client.backend is not None

        async def keep_sending() -> None:
            while await self._send_next(on_reply):
                pass

        try:
            # One step goes alone, so that a bad key or a rejected field costs one request.
            while not client.answered and await self._send_next(on_reply):
                pass
            async with asyncio.TaskGroup() as group:
                for _ in range(client.concurrency):
                    group.create_task(keep_sending())
        finally:
            await client.backend.close()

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
            if best is None or series.in_flight < best.in_flight:
                best = series
            at += 1
        return best

    async def _send_next(self, on_reply: Callable[[], None]) -> bool:
        client, series = self.client, self._choose()
        if series is None or client.stopped:
            return False
        index, request, answered = series.next, series.requests[series.next], client.answered
        series.next += 1
        claimed = client.endpoints.claimed
        if request.key in claimed:
            return True
        claimed.add(request.key)
        series.in_flight += 1
        try:
            blocks = series.prompts.blocks(request.prompt)
            request.reply = await client.ask(request.key, blocks, request.prompt.size)
            self._count(request.reply)
            series.watch()
            on_reply()
        except Overflow as fault:
            series.close(index, str(fault))
            claimed.discard(request.key)
        except Transient as fault:
            self.failure = str(fault)
            if client.answered == answered:  # Nothing else got through in all that time either.
                client.stopped = client.stopped or self.failure
        except Fatal as fault:
            client.stopped = client.stopped or str(fault)
        finally:
            series.in_flight -= 1
        return True
