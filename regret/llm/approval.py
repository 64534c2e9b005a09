"""Before any request is sent, make sure that the user has approved what the run may spend."""

from collections.abc import Callable, Sequence

from analysis.report.text import dollars
from regret.config.common import Confirm
from regret.llm.client import Client
from regret.llm.cost.budget import Budget
from regret.llm.cost.estimate import CostEstimate
from regret.llm.cost.prices import unbounded_cost_cause
from regret.llm.request_set import RequestSet
from streams.errors import InputError, setting

_HEADROOM = 1.5
_SPARE_REQUESTS = 3
"""An approved limit has room for this many more requests, such as tests for truncation."""


def approve_spending(
    request_sets: Sequence[RequestSet],
    budget: Budget,
    confirm: Confirm | None,
    estimate_whole_run: Callable[[], list[tuple[RequestSet, CostEstimate]]],
) -> None:
    """Raise if the budget cannot be kept, or a hosted model has neither a budget nor a yes.

    A yes sets the budget, so the question covers the whole run, including its later rounds.
    """
    clients = [requests.client for requests in request_sets if requests.has_work()]
    unbounded = {each.learner.name: why for each in clients if (why := _why_unbounded(each))}
    if budget.limit is not None:
        if unbounded:
            raise InputError(next(iter(unbounded.values())))
        return
    if not any(client.llm.provider.hosted for client in clients):
        return
    billed = [
        (requests, estimate)
        for requests, estimate in estimate_whole_run()
        if requests.has_work() and (estimate.hosted or estimate.cost is not None)
    ]
    summary = "\n".join(str(estimate) for _, estimate in billed)
    budget_option = setting("budget", placeholder="DOLLARS")
    if confirm is None:
        raise InputError(
            f"{summary}\nA hosted model costs money. Set a limit with {budget_option}."
        )
    limit = _HEADROOM * sum(estimate.cost or 0 for _, estimate in billed)
    for requests, _ in billed:
        limit += _SPARE_REQUESTS * _max_request_cost(requests)
    question = f"Spend up to {dollars(limit)}?"
    if unbounded:
        question = f"Go on, with no limit on what {', '.join(unbounded)} will cost?"
    if not confirm(f"{summary}\n{question}"):
        raise InputError(f"Nothing was sent. To set a limit of your own, give {budget_option}.")
    budget.limit = budget.spent + limit


def _max_request_cost(requests: RequestSet) -> float:
    """Return the worst-case cost of a learner's longest request."""
    client = requests.client
    longest = max(r.prompt.size for stream in requests.streams for r in stream.within_context())
    choices = min(client.llm.samples, client.max_choices)
    return client.costs.worst_case(longest, client.params.max_tokens, choices)


def _why_unbounded(client: Client) -> str | None:
    """Return a message that says why no budget can be kept for a learner, or None if one can."""
    llm, price, name = client.llm, client.costs.price, client.learner.name
    if llm.has_key and not price.known:
        return (
            f"The price of {name} is unknown, so no budget can be kept. Give "
            f"{setting('price', placeholder='INPUT,OUTPUT')} in dollars per million tokens."
        )
    if client.costs.has_unbounded_output:
        return (
            f"The output limit of {name} leaves out its reasoning, and its context is not known, "
            f"so no budget can be kept. To run it without a limit, leave out {setting('budget')}."
        )
    if price.known and (cause := unbounded_cost_cause(llm)):
        return (
            f"With {cause}, a request to {name} has no known worst case, so no budget can be "
            f"kept. Remove that, or leave out {setting('budget')} and say yes at the terminal."
        )
    return None
