"""Limits on concurrency, requests per minute and tokens per minute."""

import asyncio
import time

import pytest

from regret.llm import limits
from regret.llm.errors import RetryableError
from tests.fake_server import error


def test_concurrency_backs_off(ask, server):
    server.delay, crowd = 0.01, []

    def respond(seen):
        crowd.append(server.in_flight)
        return error(429, "") if len(crowd) < 100 and server.in_flight > 2 else None

    server.respond = respond
    assert ask(steps=300, concurrency=16).complete
    assert max(crowd[50:100]) <= 6


def test_concurrency_halves_on_overload_and_recovers():
    async def run():
        semaphore, in_flight, crowd = limits.AdaptiveSemaphore(16), set(), []
        for _ in range(3):
            with pytest.raises(RetryableError):
                async with semaphore.slot():
                    raise RetryableError("busy", overloaded=True)

        async def request(number):
            async with semaphore.slot():
                in_flight.add(number)
                crowd.append(len(in_flight))
                for _ in range(100):  # Turns of the event loop, so that no clock is involved.
                    await asyncio.sleep(0)
                in_flight.remove(number)

        await asyncio.gather(*map(request, range(200)))
        return crowd

    crowd = asyncio.run(run())
    assert max(crowd[:4]) <= 3
    assert max(crowd[-100:]) == 16


def test_requests_per_minute_are_limited(ask, server):
    began = time.monotonic()
    ask(steps=25, rpm=600)
    assert server.seen[10].time - began >= 1
    assert server.seen[20].time - began >= 2


def test_tokens_per_minute_are_limited(ask, server, monkeypatch):
    monkeypatch.setattr(limits, "MINUTE", 0.3)
    began = time.monotonic()
    ask(steps=20, tpm=1000)
    for count, seen in enumerate(server.seen, 1):
        minutes = (seen.time - began) // 0.3 + 1
        assert sum(earlier.tokens for earlier in server.seen[:count]) <= 1000 * minutes
