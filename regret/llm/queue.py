"""Choose a learner's next request: new ones stream by stream, and failed ones when they are due."""

import heapq
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from regret.llm.request_set import RequestSet
from regret.llm.stream_requests import Request, StreamRequests


@dataclass(order=True, kw_only=True)
class QueuedRequest:
    """A request that was taken from the queue, with the other samples that are sent with it."""

    due: float = 0
    """The monotonic time from which it may be retried."""
    stream: StreamRequests = field(compare=False)
    index: int = field(compare=False)
    count: int = field(compare=False)
    """The number of samples that are sent together, starting at `index` in the stream."""
    has_failed: bool = field(default=False, compare=False)

    @property
    def request(self) -> Request:
        """The request for the first of the samples."""
        return self.stream.requests[self.index]

    @property
    def unanswered(self) -> list[Request]:
        """The requests for those samples that still have no reply."""
        requests = self.stream.requests[self.index : self.index + self.count]
        return [request for request in requests if request.reply is None]

    @property
    def is_within_context(self) -> bool:
        """False if the stream has been found to end before this request since it was queued."""
        return self.index < self.stream.end.index


@dataclass
class _Cursor:
    """The queue's position in one stream."""

    stream: StreamRequests
    next: int = 0
    load: int = 0
    """The number of its requests that are in flight, plus those that failed and have no reply."""


class RequestQueue:
    """Hands out one learner's pending requests, and claims them so that no other learner does."""

    def __init__(self, requests: RequestSet) -> None:
        self._client, self._claims = requests.client, requests.client.claims
        self._cursors = {stream: _Cursor(stream) for stream in requests.streams}
        self._open = list(self._cursors.values())
        """The cursors of the streams that may still have requests to hand out."""
        self._retries: list[QueuedRequest] = []
        """A heap of the failed requests, by the time at which each is due."""

    def reopen(self) -> None:
        """Consider every stream again, since a check for truncation may have moved their ends."""
        self._open = list(self._cursors.values())

    def has_more(self) -> bool:
        """Return whether any request is still to be sent or retried."""
        return bool(self._retries) or self._next_cursor() is not None

    def take_new(self) -> QueuedRequest | None:
        """Claim and return the next request that has not been tried yet, if there is one."""
        cursor = self._next_cursor()
        return None if cursor is None else self._claim(cursor.stream, cursor.next)

    def take(self, request: Request) -> QueuedRequest:
        """Claim and return one particular request, out of its order."""
        stream = next(stream for stream in self._cursors if request in stream.requests)
        return self._claim(stream, stream.requests.index(request))

    def take_retry(self) -> QueuedRequest:
        """Remove and return the failed request that is due first."""
        return heapq.heappop(self._retries)

    def seconds_to_next_retry(self) -> float | None:
        """Return the time until a failed request is due, or None if none is waiting."""
        return self._retries[0].due - time.monotonic() if self._retries else None

    def release(self, requests: Sequence[Request]) -> None:
        """Give up the claim on requests that this learner will not send again."""
        for request in requests:
            del self._claims[request.key]

    @contextmanager
    def in_flight(self, queued: QueuedRequest) -> Iterator[None]:
        """Count a request towards its stream's load while it is being sent."""
        cursor = self._cursors[queued.stream]
        cursor.load += 1
        try:
            yield
        finally:
            cursor.load -= 1

    def mark_failed(self, queued: QueuedRequest, *, retry_in: float | None) -> None:
        """Count a failed request towards its stream's load, and queue its retry if it has one."""
        if not queued.has_failed:
            queued.has_failed = True
            self._cursors[queued.stream].load += 1
        if retry_in is not None:
            queued.due = time.monotonic() + retry_in
            heapq.heappush(self._retries, queued)

    def mark_answered(self, queued: QueuedRequest) -> None:
        """Stop counting a request as failed, now that it has a reply."""
        if queued.has_failed:
            queued.has_failed = False
            self._cursors[queued.stream].load -= 1

    def _next_cursor(self) -> _Cursor | None:
        """Return the cursor of the first stream with the lowest load that has a request to send.

        Staying with one stream keeps its prefix in the server's cache. A model in this process
        is fastest with many of one stream's requests at once, so there the load is ignored.
        """
        best, position = None, 0
        while position < len(self._open):
            cursor = self._open[position]
            if not self._advance(cursor):
                del self._open[position]
                continue
            if cursor.load == 0 or self._client.llm.is_local:
                return cursor
            if best is None or cursor.load < best.load:
                best = cursor
            position += 1
        return best

    def _advance(self, cursor: _Cursor) -> bool:
        """Move a cursor past answered and claimed requests. Return whether any request is left."""
        requests, end = cursor.stream.requests, cursor.stream.end.index
        while cursor.next < end and not self._is_available(requests[cursor.next]):
            cursor.next += 1
        return cursor.next < end

    def _is_available(self, request: Request) -> bool:
        return request.reply is None and request.key not in self._claims

    def _claim(self, stream: StreamRequests, index: int) -> QueuedRequest:
        """Claim the request at `index`, and the following ones that can be sent with it."""
        requests, stop = stream.requests, index + 1
        while (
            stop < min(index + self._client.max_together, stream.end.index)
            and stream.goes_with(requests[stop - 1], requests[stop])
            and self._is_available(requests[stop])
        ):
            stop += 1
        self._claims.update({request.key: request for request in requests[index:stop]})
        return QueuedRequest(stream=stream, index=index, count=stop - index)
