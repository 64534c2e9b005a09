"""What the pending requests will cost, and the user's leave to spend it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.tables import Table
from analysis.text import dollars
from regret.llm.money import Budget, Confirm
from regret.llm.sender import Sender
from streams.errors import InputError, setting

_HEADROOM = 1.5


@dataclass(frozen=True)
class Forecast:
    """The work that one model has left. Tokens are estimates, and thinking adds to them."""

    learner: str
    hosted: bool
    requests: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """In dollars, with nothing read from a cache. None if the price is unknown."""
    cost_if_cached: float | None
    """With all that a prompt shares with the one before it read from the provider's cache."""

    def __str__(self) -> str:
        cost = "an unknown cost" if self.cost is None else f"about {dollars(self.cost)} uncached"
        return f"{self.learner}: {self.requests:,} requests, {self.input_tokens:,} tokens, {cost}."


def forecast(sender: Sender) -> Forecast:
    client, output = sender.client, math.ceil(sender.client.output_tokens)
    # Prices may step up with a prompt's length, so requests are priced in bands of like length.
    requests, tokens, cached = Counter[int](), Counter[int](), Counter[int]()
    for series in sender.series:
        before = 0
        for request in series.pending():
            size = math.ceil(request.prompt.size * client.tokens_a_byte)
            band = size // 1000
            requests[band] += 1
            tokens[band] += size
            if before >= 1024 and not series.case.questions.start[request.prompt.question]:
                cached[band] += int(min(before, size) * 0.97)
            before = size

    def cost(reads: Counter[int], writes: bool) -> float | None:
        total = 0.0
        for band, count in requests.items():
            prompt, read = round(tokens[band] / count), reads[band] // count
            written = prompt - read if writes else 0
            total += count * (client.price.of(prompt, output, read, written) or 0)
        return total if client.price.known else None

    return Forecast(
        learner=client.learner.name,
        hosted=client.llm.provider.hosted,
        requests=requests.total(),
        input_tokens=tokens.total(),
        output_tokens=requests.total() * output,
        cost=cost(Counter(), writes=False),
        cost_if_cached=cost(cached, writes=client.dialect.marks_cache and bool(cached)),
    )


def as_table(forecasts: Sequence[Forecast]) -> Table:
    def cell(forecast: Forecast, cost: float | None) -> str:
        return dollars(cost) if forecast.hosted or cost is not None else "not billed"

    return Table(
        "Still to be asked",
        ["model", "requests", "input tokens", "output tokens", "cost", "if cached"],
        [
            [
                f.learner,
                *(f"{count:,}" for count in (f.requests, f.input_tokens, f.output_tokens)),
                *(cell(f, cost) for cost in (f.cost, f.cost_if_cached)),
            ]
            for f in forecasts
        ],
        "Estimates. A model that thinks writes far more; once it has replied, that is counted.",
    )


def authorise(senders: Sequence[Sender], budget: Budget, confirm: Confirm | None) -> None:
    """Refuse to start a hosted model without a budget or a yes. A yes sets a budget too."""
    billed = [each for each in senders if each.client.llm.provider.hosted and each.pending()]
    unpriced = [each.learner.name for each in billed if not each.client.price.known]
    if unpriced and budget.limit is not None:
        raise InputError(
            f"The price of {unpriced[0]} is unknown, so no budget can be kept. "
            f"Give {setting('price', placeholder='INPUT,OUTPUT')} in dollars per million tokens."
        )
    if not billed or budget.limit is not None:
        return
    the_budget = setting("budget", placeholder="DOLLARS")
    forecasts = [forecast(each) for each in billed]
    summary = "\n".join(map(str, forecasts))
    if confirm is None:
        raise InputError(f"{summary}\nA hosted model costs money: give {the_budget}.")
    most = _HEADROOM * sum(f.cost or 0 for f in forecasts) + sum(
        each.client.most_for(
            max(request.prompt.size for request in each.pending()), each.client.dialect.cap
        )
        for each in billed
    )
    question = f"Spend up to {dollars(most)}?"
    if unpriced:
        question = f"Go on, with no limit on what {', '.join(unpriced)} will cost?"
    if not confirm(f"{summary}\n{question}"):
        raise InputError(f"Nothing was sent. To set a limit of your own, give {the_budget}.")
    budget.limit = budget.spent + most
