"""Starting NumPy's legacy generator quickly. A run's probes start thousands of them."""

from collections.abc import Sequence
from typing import Any

from numpy.random import MT19937, RandomState
from numpy.random.bit_generator import ISeedSequence


class _NoEntropy(ISeedSequence):
    """A seed sequence of zeros, for a generator that is about to be seeded again."""

    def generate_state(self, n_words: int, dtype: Any = None) -> Any:
        return [0] * n_words


def seeded(seed: int | Sequence[int]) -> RandomState:
    """Return `RandomState(seed)`, which spends most of its time on a state that it then replaces.

    >>> seeded([1, 2]).normal() == RandomState([1, 2]).normal()
    True
    """
    generator = RandomState(MT19937(_NoEntropy()))  # type: ignore[arg-type]
    generator.seed(seed)
    return generator
