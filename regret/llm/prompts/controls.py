"""Choose what a prompt shows of a history: which examples, in what order, and with which labels.

Each rule reads only the history and the query's features. Random choices depend only on the
stream's seed and the step.
"""

from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from regret.config.prompt import Prompt
from streams.errors import InputError, unknown
from streams.stream import Floats, Ints, Stream

_ORDER_SEED, _LABELS_SEED = 6, 7
"""These go into the random seeds, and differ from the numbers that the streams use there."""


def shown_features(prompt: Prompt, stream: Stream) -> list[int]:
    """Return the indices of the features that a prompt shows, or raise if one is unknown."""
    if prompt.features is None:
        return list(range(len(stream.features)))
    names, indices = [name.casefold() for name in stream.features], []
    for feature in prompt.features:
        if str(feature).strip().casefold() in names:
            indices.append(names.index(str(feature).strip().casefold()))
        elif not str(feature).isdecimal():
            raise unknown(f"feature of the prompt {prompt.name!r}:", str(feature), stream.features)
        elif int(feature) >= len(names):
            raise InputError(
                f"The prompt {prompt.name!r} shows feature {feature}, but the features of "
                f"{stream.dataset} are numbered 0 to {len(names) - 1}."
            )
        else:
            indices.append(int(feature))
    return indices


def shown_rows(prompt: Prompt, history: slice) -> range:
    """Return the rows of a history that a prompt shows: all of them, or only the latest."""
    rows = range(history.start, history.stop)
    return rows if prompt.examples is None else rows[max(len(rows) - prompt.examples, 0) :]


def labels(prompt: Prompt, stream: Stream, rows: range, step: int) -> Floats:
    """Return the targets that a prompt shows for these rows: true, shuffled or random ones."""
    true = stream.y[rows.start : rows.stop]
    if prompt.labels == "true" or not rows:
        return true
    rng = np.random.default_rng([stream.seed, _LABELS_SEED, step])
    if prompt.labels == "shuffled":
        return rng.permutation(true)
    # Random labels with more digits than the true ones would be easy to recognise.
    digits = next((n for n in range(15) if (true.round(n) == true).all()), 15)
    return rng.normal(true.mean(), true.std(), len(true)).round(digits)


def order(
    prompt: Prompt, stream: Stream, rows: range, *, labels: Floats, step: int, query: int
) -> Ints:
    """Return the order in which a prompt shows its examples, as indices into `rows`.

    `query` is the row that is asked about. Ordering by similarity puts its nearest row last.
    """
    indices = np.arange(len(rows))
    if prompt.order == "stream" or not rows:
        return indices
    if prompt.order == "reversed":
        return indices[::-1]
    if prompt.order == "shuffled":
        return np.random.default_rng([stream.seed, _ORDER_SEED, step]).permutation(indices)
    if prompt.order == "sorted":
        return (labels * prompt.scale).argsort(kind="stable")
    columns = _columns_of(shown_features(prompt, stream), stream, width=stream.known[rows[-1]])
    X = stream.X[rows.start : rows.stop][:, columns]
    spreads = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
    distances = (((X - stream.X[query, columns]) / spreads) ** 2).sum(axis=1)
    return np.argsort(-distances, kind="stable")


def _columns_of(features: Sequence[int], stream: Stream, *, width: int) -> list[int]:
    """Return which of the first `width` columns of `X` encode these features, one-hot or not."""
    names = [stream.features[index] for index in features]
    one_hot = tuple(f"{name}=" for name in names)
    columns = enumerate(stream.columns[:width])
    return [index for index, column in columns if column in names or column.startswith(one_hot)]


def rounded(prompt: Prompt, value: float) -> float:
    """Return a value rounded to the prompt's `decimals`, and never a negative zero from that."""
    if prompt.decimals is None:
        return value
    return round(value) if prompt.decimals == 0 else round(value, prompt.decimals) + 0.0


def shown_target(prompt: Prompt, target: float) -> float:
    """Return a target as the prompt shows it: scaled, shifted and rounded."""
    return rounded(prompt, rescaled(prompt, target))


def rescaled(prompt: Prompt, target: float) -> float:
    """Return a target with the prompt's scale and shift.

    The arithmetic is decimal, so that ten times 0.07 is not shown as 0.7000000000000001.
    """
    if prompt.scale == 1 and not prompt.shift:
        return target
    return float(_exact(target) * _exact(prompt.scale) + _exact(prompt.shift))


def _exact(value: float) -> Decimal:
    return Decimal(repr(value))
