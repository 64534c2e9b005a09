"""What the pending requests will cost, and the user's leave to spend it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from analysis.tables import Table
from analysis.text import dollars
from regret.llm.learner import LLMLearner
from regret.llm.money import Budget
from streams.errors import InputError

Confirm = Callable[[str], bool]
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


def forecast(learner: LLMLearner) -> Forecast:
    client, output = learner.client, math.ceil(learner.client.output_tokens)
    # Prices may step up with a prompt's length, so requests are priced in bands of like length.
    requests, tokens, cached = Counter[int](), Counter[int](), Counter[int]()
    for series in learner.series:
        before = 0
        for ask in series.pending():
            size = math.ceil(ask.prompt.size * client.tokens_a_byte)
            band = size // 1000
            requests[band] += 1
            tokens[band] += size
            if before >= 1024 and not series.case.questions.start[ask.prompt.question]:
                cached[band] += int(min(before, size) * 0.97)
            before = size

    def cost(reads: Counter[int], writes: bool) -> float | None:
        total = 0.0
        for band, count in requests.items():
            prompt, read = round(tokens[band] / count), reads[band] // count
            total += count * (client.price.of(prompt, output, read, (prompt - read) * writes) or 0)
        return total if client.price.known else None

    return Forecast(
        learner.name,
        learner.llm.provider.hosted,
        requests.total(),
        tokens.total(),
        requests.total() * output,
        cost(Counter(), False),
        cost(cached, client.dialect.marks_cache and bool(cached)),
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


def authorise(learners: Sequence[LLMLearner], budget: Budget, confirm: Confirm | None) -> None:
    """Refuse to start a hosted model without a budget or a yes. A yes sets a budget too."""
    billed = [each for each in learners if each.llm.provider.hosted and each.pending()]
    unpriced = [each.name for each in billed if not each.client.price.known]
    if unpriced and budget.limit is not None:
        raise InputError(
            f"The price of {unpriced[0]} is unknown, so no budget can be kept. "
            "Give --price INPUT,OUTPUT in dollars per million tokens."
        )
    if not billed or budget.limit is not None:
        return
    forecasts = [forecast(each) for each in billed]
    summary = "\n".join(map(str, forecasts))
    if confirm is None:
        raise InputError(f"{summary}\nA hosted model costs money: give --budget DOLLARS.")
    most = _HEADROOM * sum(f.cost or 0 for f in forecasts) + sum(
        each.client.most_for(
            max(ask.prompt.size for ask in each.pending()), each.client.dialect.cap
        )
        for each in billed
    )
    question = f"Spend up to {dollars(most)}?"
    if unpriced:
        question = f"Go on, with no limit on what {', '.join(unpriced)} will cost?"
    if not confirm(f"{summary}\n{question}"):
        raise InputError("Nothing was sent. To set a limit of your own, give --budget DOLLARS.")
    budget.limit = budget.spent + most
