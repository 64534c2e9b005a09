"""The cost estimate that `--dry-run` shows, as a record and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.report.tables import Table
from analysis.report.text import dollars


@dataclass(frozen=True)
class Preview:
    """One of a learner's prompts, as it would be sent."""

    title: str
    system: str
    text: str

    def __str__(self) -> str:
        system = ["--- system ---", self.system, "--- user ---"] if self.system else []
        return "\n".join([f"=== {self.title} ===", *system, self.text, "=== end ==="])


@dataclass(frozen=True)
class CostEstimate:
    """The requests, tokens and dollars that one learner still needs. Thinking adds to these."""

    learner: str
    hosted: bool
    """True if the model is called with a key, and so is probably billed."""
    requests: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """The dollars at the tier asked for, with no prompt caching. None if the price is unknown."""
    cost_if_cached: float | None
    """The dollars if the provider reads from its cache all that its rules allow."""
    ends_at: int | None = None
    """The first step whose prompt is expected not to fit. Such prompts are not counted."""
    stored_elsewhere: int = 0
    """The number of these requests with a reply from another address, which may be reused."""
    samples: int = 0
    """The number of replies that the requests ask for."""
    goes_step_by_step: bool = False
    """True if a local or a scored model cannot take these prompts in one pass."""
    preview: Preview | None = None

    def __str__(self) -> str:
        cost = "an unknown cost" if self.cost is None else f"about {dollars(self.cost)} uncached"
        counts = f"{self.learner}: {self.requests:,} requests, {self.input_tokens:,} tokens"
        return " ".join([f"{counts}, {cost}.", *self.remarks()])

    def remarks(self) -> list[str]:
        """Return a sentence for each reason why the run may differ from these figures."""
        remarks = []
        if self.ends_at is not None:
            remarks.append(
                f"{self.learner} will run out of context at about step {self.ends_at}, and its "
                "curve will end there."
            )
        if self.samples > self.requests:
            remarks.append(
                f"{self.learner} is asked for its samples together. If its server refuses that, "
                f"they take {self.samples:,} requests, each with the whole prompt."
            )
        if self.goes_step_by_step:
            remarks.append(
                f"{self.learner} will go step by step, which takes many times as long as one "
                "pass. One pass needs prompts that only grow at their end, and no parameters for "
                "`generate`."
            )
        if self.stored_elsewhere:
            remarks.append(
                f"{self.stored_elsewhere:,} of the requests to {self.learner} have replies from "
                "another address, which are reused if this server proves to have the same model."
            )
        return remarks


def as_table(estimates: Sequence[CostEstimate]) -> Table:
    """Return a table of cost estimates, with a row for each learner."""

    def row(estimate: CostEstimate) -> list[str]:
        counts = (estimate.requests, estimate.input_tokens, estimate.output_tokens)
        costs = [
            dollars(cost) if estimate.hosted or cost is not None else "not billed"
            for cost in (estimate.cost, estimate.cost_if_cached)
        ]
        return [estimate.learner, *(f"{count:,}" for count in counts), *costs]

    notes = [remark for estimate in estimates for remark in estimate.remarks()]
    notes.append(
        "These are estimates. A model that thinks writes far more tokens, which are counted only "
        "after it has replied once. Tests for truncation may add a few requests."
    )
    return Table(
        "Still to be asked",
        ["model", "requests", "input tokens", "output tokens", "cost", "if cached"],
        [row(estimate) for estimate in estimates],
        " ".join(notes),
    )
