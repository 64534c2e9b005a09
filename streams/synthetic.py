"""Generated streams: their base class, concept drift, and the catalog's synthetic datasets.

The catalog's streams match the paper's data, and continue past its end.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.catalog import CATALOG, PaperConcept
from streams.seeding import seeded
from streams.stream import Floats, Ints, Stream, feature_names

_PAPER_ROWS, _PAPER_HELD_OUT = 101, 32
# Data beyond the paper's comes from generators seeded with `[seed, one of these]`, so that each
# purpose has independent random numbers. The `random` learner uses 3.
_LATER, _QUERIES, _NOISE, _QUERY_NOISE = 1, 2, 4, 5


@dataclass(frozen=True)
class Drift:
    """Concept drift: a change to a second target function, starting at example `at`.

    The target blends the two functions over `width` examples. For the paper's datasets, the second
    function is the first applied to mirrored features. Features and targets then keep their
    distributions, and only the relation between them changes.
    """

    at: int
    width: int = 1

    def share(self, rows: Ints) -> Floats:
        """Return the weight of the second concept, from 0 to 1, at each of these rows."""
        return np.clip((rows - self.at + 1) / self.width, 0.0, 1.0)


class Generated(ABC):
    """The base class of sources with unlimited examples and seeds, and a known true function."""

    name: str
    drift: Drift | None
    size = None
    seeds = None
    is_table = False

    @property
    @abstractmethod
    def is_noisy(self) -> bool:
        """True if noise is added to the targets."""

    @abstractmethod
    def with_queries(self, seed: int, rows: int, queries: int) -> Stream: ...

    def online(self, seed: int, rows: int) -> Stream:
        return self.with_queries(seed, rows, 0)


@dataclass(frozen=True)
class Synthetic(Generated):
    """A source of streams for one of the catalog's synthetic datasets.

    >>> Synthetic("original1").online(seed=1, rows=4).y[1:].tolist()
    [73.07, 12.18, 10.03]
    """

    name: str
    decimals: int = 2
    noise: float = 0.0
    """This is the standard deviation of the Gaussian noise that is added to the targets."""
    drift: Drift | None = None

    @property
    def identity(self) -> str:
        return repr((self.name, self.decimals, float(self.noise), self.drift))

    @property
    def is_noisy(self) -> bool:
        return self.noise > 0

    def with_queries(self, seed: int, rows: int, queries: int) -> Stream:
        concept, paper = self._paper_draw(seed, _PAPER_ROWS + _PAPER_HELD_OUT)
        extra_rows = [(_LATER, rows - _PAPER_ROWS), (_QUERIES, queries)]
        more = [concept.draw(seeded([seed, purpose]), n) for purpose, n in extra_rows if n > 0]
        features = np.vstack([paper[_PAPER_HELD_OUT:][:rows], *more])
        return self._stream(seed, concept, features, queries)

    def split(self, seed: int, rows: int) -> Stream:
        concept, paper = self._paper_draw(seed, rows + 1)
        return self._stream(seed, concept, np.roll(paper, -1, axis=0), queries=1)

    def _paper_draw(self, seed: int, rows: int) -> tuple[PaperConcept, Floats]:
        """Return a seed's concept, and `rows` rows of features in the paper's shuffled order."""
        concept = CATALOG[self.name].concept(seed, rows)
        return concept, concept.first[seeded(seed).permutation(rows)]

    def _stream(self, seed: int, concept: PaperConcept, features: Floats, queries: int) -> Stream:
        """Build a stream from unrounded features, of which the last `queries` rows are held out.

        This computes the targets, applies drift, noise and rounding, and one-hot encodes letters.
        """
        X = features.round(self.decimals)
        inputs = X if concept.uses_rounded_features else features
        truth = concept.target(inputs)
        if self.drift:
            share = self.drift.share(np.arange(len(X)))
            truth = (1 - share) * truth + share * concept.target(concept.mirror(inputs))
        y = truth
        if self.noise:
            draws = [(_NOISE, len(X) - queries), (_QUERY_NOISE, queries)]
            y = truth + self.noise * np.concatenate(
                [seeded([seed, purpose]).standard_normal(count) for purpose, count in draws]
            )
        columns = labels = feature_names(X.shape[1])
        cells: NDArray[Any] = X
        if concept.letters:
            codes = features.astype(int)
            cells = np.array(list(concept.letters))[codes]
            X = np.eye(len(concept.letters))[codes].reshape(len(X), -1)
            columns = tuple(f"{label}={letter}" for label in labels for letter in concept.letters)
        return Stream(
            self.name,
            seed,
            X,
            y.round(self.decimals),
            columns,
            known=np.full(len(X), X.shape[1]),
            shown=tuple(zip(labels, cells.T, strict=True)),
            features=labels,
            title=CATALOG[self.name].title,
            truth=truth.round(self.decimals),
            noise=self.noise,
        )
