"""The catalog of losses that predictions can be scored by.

To add a loss, add an entry to `LOSSES`. A loss that scores distributions also needs a module like
`analysis.stats.crps`. This module imports neither NumPy nor polars, because `--help` reads it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

Loss = str
"""The name of a loss, which is its key in `LOSSES`."""

_Values = TypeVar("_Values")


class LossSentence(NamedTuple):
    """A sentence about a loss, for the methods section of a report."""

    text: str
    """The sentence as plain text, without its full stop."""
    cites: tuple[str, ...] = ()
    """The keys in `report/templates/references.bib` of the works that the sentence cites."""
    required_column: str | None = None
    """If given, the sentence is used only when the scored steps have this column."""


@dataclass(frozen=True, kw_only=True)
class LossDefinition:
    """Everything that the analysis needs to know about one loss."""

    title: str
    """The name of the loss in tables, figures and findings."""
    of_error: Callable[[Any], Any] | None
    """Maps a point prediction's error to its loss, for a polars expression, array or number.

    It is None for a code length, under which a point alone has no loss.
    """
    methods: tuple[LossSentence, ...]
    """The sentences that describe the loss in the methods section."""
    distribution_scorer: str | None = None
    """The name of the module that scores distributions, or None if only points are scored.

    The module has the functions of `analysis.stats.distributions.DistributionScorer`. It is
    imported on first use.
    """

    @property
    def is_code_length(self) -> bool:
        """True if the loss is −ln of the target's probability, in nats.

        A language model then gives that probability and no number, a point needs a distribution
        from its learner's earlier errors, and probes are whole streams.
        """
        return self.of_error is None


_QUANTILES = LossSentence(
    "Quantiles stand for the distribution that is uniform between them and has exponential tails",
    required_column="quantiles",
)

LOSSES: dict[Loss, LossDefinition] = {
    "absolute": LossDefinition(
        title="absolute loss",
        of_error=abs,
        methods=(LossSentence("Predictions are scored by their absolute loss"),),
    ),
    "squared": LossDefinition(
        title="squared loss",
        of_error=lambda error: error * error,
        methods=(LossSentence("Predictions are scored by their squared loss"),),
    ),
    "crps": LossDefinition(
        title="CRPS",
        of_error=abs,
        methods=(
            LossSentence(
                "Predictions are scored by the continuous ranked probability score",
                cites=("gneiting2007",),
            ),
            LossSentence(
                "For samples we use its fair estimator",
                cites=("ferro2014",),
                required_column="samples",
            ),
            _QUANTILES,
        ),
        distribution_scorer="analysis.stats.crps",
    ),
    "log": LossDefinition(
        title="log loss",
        of_error=None,
        methods=(
            LossSentence(
                "Predictions are scored by their log loss in nats, which is −ln of the probability "
                "of the target's rounding cell",
                cites=("gneiting2007",),
            ),
            LossSentence(
                "A point, or the median of samples, is the centre of a Student's t distribution "
                "with a small share of Cauchy's, whose scale and degrees of freedom come from that "
                "learner's own earlier errors: online, the latest half of those whose labels had "
                "arrived, and for held-out queries, those on up to a quarter of the examples",
                required_column="error_rms",
            ),
            _QUANTILES,
        ),
        distribution_scorer="analysis.stats.log_loss",
    ),
}


def loss_of(error: _Values, loss: Loss) -> _Values:
    """Return the loss of a point prediction, given its error (prediction minus target)."""
    of_error = LOSSES[loss].of_error
    assert of_error, f"Under the {LOSSES[loss].title}, an error alone has no loss."
    result: _Values = of_error(error)
    return result


def rounding_loss(largest_target: float, loss: Loss) -> float:
    """Return the largest difference in loss that floating-point rounding alone can explain.

    Two exact fits may differ by this much, so an excess loss below it is treated as zero.
    """
    return 1e-9 if LOSSES[loss].is_code_length else loss_of(1e-12 * largest_target, loss)
