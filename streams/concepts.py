"""Streams from a function that draws a concept for each seed: a user's, or a built-in family's."""

import hashlib
import inspect
import math
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from streams.errors import InputError, describe, setting
from streams.stream import MAX_COLUMNS, MAX_MAGNITUDE, Floats, Prior, Stream, feature_names
from streams.synthetic import Drift, Generated

_BLOCK_ROWS = 128
"""Rows are drawn in blocks of this size, so that no row depends on the length of the stream."""
# These are added to a generator's seed, so that each purpose has independent random numbers.
_CONCEPT, _SECOND_CONCEPT, _EXAMPLES, _QUERIES = range(4)
_FEATURES, _NOISE, _GLOBAL = range(3)
_MAX_DISTANCE_FROM_HALF = 0.12
"""This is about five standard errors of a share of nearest neighbours, among six blocks."""
_WIDTH_CHANGES = "the number of features changes between draws, and it must stay the same"


@dataclass(frozen=True)
class Concept:
    """A regression task: a distribution of features, a target function and a noise level.

    To define a dataset, write a function that takes a NumPy generator and returns a `Concept`. It
    is called with a different generator for each seed, so each seed can have its own task.

    Parameters
    ----------
    features
        A function `features(rng, n)` that draws n rows of features.
    target
        A function `target(X)` that returns the noise-free target for each row of `X`.
    noise
        The standard deviation of the Gaussian noise that is added to the targets.
    prior
        The Gaussian prior from which `target` was drawn, if any. The `bayes` learner needs it.

    Examples
    --------
    >>> def sines(rng):
    ...     phase = rng.uniform(0, 6)
    ...     return Concept(lambda rng, n: rng.uniform(0, 6, n), lambda X: np.sin(X[:, 0] + phase))
    >>> concept = sines(np.random.default_rng(1))
    >>> concept.target(np.array([[0.0], [1.0]])).round(2).tolist()
    [0.07, -0.8]
    """

    features: Callable[[Generator, int], ArrayLike]
    target: Callable[[Floats], ArrayLike]
    noise: float = 0.0
    _: KW_ONLY
    prior: Prior | None = None

    def __post_init__(self) -> None:
        if not callable(self.features) or not callable(self.target):
            raise TypeError("A Concept takes two functions: features(rng, n) and target(X).")
        is_number = np.ndim(self.noise) == 0 and np.asarray(self.noise).dtype.kind in "biuf"
        if not is_number or not 0 <= self.noise < MAX_MAGNITUDE:
            raise InputError(
                "A Concept's noise must be a number, the standard deviation, but it is "
                f"{self.noise!r}."
            )


@dataclass(frozen=True)
class _Rows:
    """Features, noise-free targets and noisy targets, with the concept that produced them."""

    X: Floats
    truth: Floats
    y: Floats
    concept: Concept


@dataclass(frozen=True)
class ConceptSource(Generated):
    """A source of streams from a function that draws a `Concept` for each seed.

    >>> def line(rng):
    ...     slope = rng.normal()
    ...     return Concept(lambda rng, n: rng.uniform(0, 6, n), lambda X: slope * X[:, 0])
    >>> ConceptSource("line", line).online(seed=1, rows=500).X.shape
    (500, 1)
    """

    name: str
    function: Callable[[Generator], Concept]
    decimals: int = 2
    noise: float = 0.0
    """This is the standard deviation of noise that is added on top of the concept's own."""
    drift: Drift | None = None
    title: str = ""

    @cached_property
    def _sample_streams(self) -> list[Stream]:
        """Short streams without drift for three seeds, used to identify and check the function."""
        return [replace(self, drift=None).online(seed, _BLOCK_ROWS) for seed in range(3)]

    @cached_property
    def identity(self) -> str:
        """A string that identifies the dataset by a hash of sample data, its rounding and drift.

        The code is not hashed, because differently written functions may draw the same data.
        """
        content = b"".join(s.X.tobytes() + s.y.tobytes() for s in self._sample_streams)
        return repr((hashlib.sha256(content).hexdigest(), self.decimals, self.drift))

    @property
    def is_noisy(self) -> bool:
        return any(stream.noise for stream in self._sample_streams)

    @property
    def has_dependent_rows(self) -> bool:
        """True if the rows of one call to `features` are clearly not independent draws.

        They may share a random covariance, say, or be the same rows at every call. A held-out query
        comes from another call, and is then unlike a stream's next example. The same holds if
        a row's target depends on the other rows of its call.
        """
        samples = [self.with_queries(seed, _BLOCK_ROWS, _BLOCK_ROWS).X for seed in range(3)]
        share = float(np.mean([_share_nearest_in_own_half(X) for X in samples]))
        return abs(share - 0.5) > _MAX_DISTANCE_FROM_HALF or self._target_uses_other_rows()

    def _target_uses_other_rows(self) -> bool:
        """Return True if changing the last half of a block changes the first half's targets."""
        half, X = _BLOCK_ROWS // 2, self.with_queries(0, _BLOCK_ROWS, _BLOCK_ROWS).X
        targets = []
        for block in X[:_BLOCK_ROWS], np.concatenate([X[:half], X[-half:]]):
            with _preserve_global_generators():
                concept = self._draw_concept(0, _CONCEPT, _EXAMPLES)
                targets.append(self._evaluate_target(concept.target, block)[:half])
        return not np.allclose(targets[0], targets[1], atol=10**-self.decimals)

    def check(self, *, rounding_was_chosen: bool) -> None:
        """Raise `InputError` if the function is not deterministic, or rounding would ruin its data.

        Any rounding is accepted if the user chose the number of decimals.
        """
        redrawn = replace(self)  # A new instance has no cached sample, so it draws again.
        if redrawn.identity != self.identity:
            raise self._error(
                self.function,
                "it does not repeat its draws for the same seed. Take all random numbers "
                "from the generators that Regret passes to it",
            )
        exact = replace(self, decimals=15)._sample_streams[0]
        values = np.column_stack([exact.X, exact.y])
        rounding_error = (values - values.round(self.decimals)).std(axis=0)
        is_ruined = (rounding_error > 0.05 * values.std(axis=0)) & (np.ptp(values, axis=0) > 0)
        if is_ruined.any() and not rounding_was_chosen:
            raise InputError(
                f"{self.name} varies too little to be rounded to {self.decimals} decimals. Keep "
                f"more of them with {setting('decimals', placeholder='N')}."
            )

    def with_queries(self, seed: int, rows: int, queries: int) -> Stream:
        parts = [self._draw_rows(seed, _EXAMPLES, rows)]
        if queries:
            parts.append(self._draw_rows(seed, _QUERIES, queries))
        concept = parts[0].concept
        if len({part.X.shape[1] for part in parts}) > 1:
            raise self._error(concept.features, _WIDTH_CHANGES)
        X = np.concatenate([part.X for part in parts])
        truth = np.concatenate([part.truth for part in parts])
        y = np.concatenate([part.y for part in parts])
        labels, noise = feature_names(X.shape[1]), math.hypot(concept.noise, self.noise)
        prior = None
        if concept.prior and not self.drift:
            # Rounding the targets adds noise, even if the concept has none.
            rounding_noise = 10**-self.decimals / math.sqrt(12)
            prior = replace(concept.prior, noise=max(noise, rounding_noise))
        return Stream(
            self.name,
            seed,
            X,
            y.round(self.decimals),
            labels,
            known=np.full(len(X), X.shape[1]),
            shown=tuple(zip(labels, X.T, strict=True)),
            features=labels,
            title=self.title or self.name,
            truth=truth.round(self.decimals),
            noise=noise,
            prior=prior,
        )

    def split(self, seed: int, rows: int) -> Stream:
        return self.with_queries(seed, rows, 1)

    def _draw_rows(self, seed: int, part: int, count: int) -> _Rows:
        """Draw `count` rows for one part of a stream: `_EXAMPLES` or `_QUERIES`.

        The concept is created again each time, because its functions may keep state.
        """
        with _preserve_global_generators():
            concept = self._draw_concept(seed, _CONCEPT, part)
            drifted_target = None
            if self.drift and part == _EXAMPLES:
                drifted_target = self._target_after_drift(seed)
            blocks: list[Floats] = []
            truths, noises = [], []
            for block in range(math.ceil(count / _BLOCK_ROWS)):
                _seed_global_generators(seed, part, block, _GLOBAL)
                features_rng = np.random.default_rng([seed, part, block, _FEATURES])
                noise_rng = np.random.default_rng([seed, part, block, _NOISE])
                X = self._draw_features(concept, features_rng)
                if blocks and X.shape != blocks[0].shape:
                    raise self._error(concept.features, _WIDTH_CHANGES)
                truth = self._evaluate_target(concept.target, X)
                if self.drift and drifted_target:
                    share = self.drift.share(np.arange(_BLOCK_ROWS) + block * _BLOCK_ROWS)
                    truth = (1 - share) * truth + share * self._evaluate_target(drifted_target, X)
                blocks.append(X)
                truths.append(truth)
                noises.append(noise_rng.normal(size=_BLOCK_ROWS))
        X, truth, noise = (np.concatenate(each)[:count] for each in (blocks, truths, noises))
        return _Rows(X, truth, truth + math.hypot(concept.noise, self.noise) * noise, concept)

    def _draw_concept(self, seed: int, which: int, part: int) -> Concept:
        """Call the dataset's function to draw a seed's first or second concept, as `which` says."""
        rng = np.random.default_rng([seed, which])
        _seed_global_generators(seed, which)
        concept = self._call(self.function, rng)
        if not isinstance(concept, Concept):
            kind = type(concept).__name__
            raise self._error(self.function, f"it must return a regret.Concept, not a {kind}")
        # The concept's functions may keep using `rng`. Reseed it for each part of the stream, so
        # that the queries do not repeat the examples.
        rng.bit_generator.state = np.random.PCG64([seed, which, part, 1]).state
        return concept

    def _target_after_drift(self, seed: int) -> Callable[[Floats], ArrayLike]:
        """Return the target function that applies after the drift: that of a second concept.

        If it equals the first concept's, it is applied to mirrored features. Raise `InputError` if
        even that changes too little.
        """
        first = self._draw_concept(seed, _CONCEPT, _EXAMPLES)
        second = self._draw_concept(seed, _SECOND_CONCEPT, _EXAMPLES)
        X = self._draw_features(first, np.random.default_rng(seed))
        first_truth = self._evaluate_target(first.target, X)
        if not np.array_equal(first_truth, self._evaluate_target(second.target, X)):
            return second.target
        low, high = X.min(axis=0), X.max(axis=0)

        def mirrored(X: Floats) -> ArrayLike:
            return second.target((low + high - X).clip(low, high))

        before = self._evaluate_target(first.target, X)
        if (self._evaluate_target(mirrored, X) - before).std() <= 0.25 * before.std():
            raise self._error(
                self.function,
                "it cannot drift, because neither a new seed nor mirrored features change its "
                "target. Draw some of its parameters at random",
            )
        return mirrored

    def _draw_features(self, concept: Concept, rng: Generator) -> Floats:
        """Draw one block of features from a concept, check its shape, and round it."""
        X = self._call_for_array(concept.features, rng, _BLOCK_ROWS)
        X = X[:, None] if X.ndim == 1 else X
        if X.ndim != 2 or len(X) != _BLOCK_ROWS or not 1 <= X.shape[1] <= MAX_COLUMNS:
            raise self._error(
                concept.features,
                f"features(rng, {_BLOCK_ROWS}) must give {_BLOCK_ROWS} rows of up to "
                f"{MAX_COLUMNS:,} numbers, but its result has the shape {X.shape}",
            )
        return X.round(self.decimals)

    def _evaluate_target(self, target: Callable[[Floats], ArrayLike], X: Floats) -> Floats:
        """Return the noise-free targets for `X`, checking that there is one per row."""
        truth = self._call_for_array(target, X.copy())
        if truth.shape not in ((len(X),), (len(X), 1)):
            raise self._error(
                target,
                f"target(X) must give {len(X)} numbers, but its result has the shape {truth.shape}",
            )
        return truth.ravel()

    def _call_for_array(self, function: Callable[..., Any], *arguments: Any) -> Floats:
        """Call a user's function, and return its result as a checked array of finite floats."""
        with np.errstate(all="ignore"):
            result = self._call(function, *arguments)
        try:
            numbers = np.asarray(result).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            raise self._error(function, "it must give an array of real numbers") from None
        if not (abs(numbers) <= MAX_MAGNITUDE).all():
            raise self._error(function, f"it gave NaN, or a value beyond {MAX_MAGNITUDE:g}")
        return numbers

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a user's function, turning any exception into an `InputError` with its line."""
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            file, line = _defined_at(function)
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == file]
            raise self._error(function, describe(error), line=(lines or [line])[-1]) from None

    def _error(self, function: Any, problem: str, *, line: int | None = None) -> InputError:
        """Return an `InputError` about a user's function, which names its file and line."""
        file, first_line = _defined_at(function)
        where = f" ({Path(file).name}, line {line or first_line})" if file else ""
        return InputError(f"Cannot draw the dataset {self.name}{where}: {problem}.")


def _share_nearest_in_own_half(X: Floats) -> float:
    """Return the share of rows whose nearest other row is in the same half of `X`.

    If all the rows are independent draws from one distribution, this is close to a half.
    """
    spread = X.std(axis=0)
    scaled = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)
    # A row's own length adds the same to all of its squared distances, so it is left out.
    distances = (scaled**2).sum(axis=1) - 2 * scaled @ scaled.T
    np.fill_diagonal(distances, np.inf)
    is_first_half = np.arange(len(X)) < len(X) // 2
    return float((is_first_half[distances.argmin(axis=1)] == is_first_half).mean())


def _defined_at(function: Any) -> tuple[str, int]:
    """Return the file and first line of a function's definition, or ("", 0) if it has no code."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("", 0)


def _seed_global_generators(*entropy: int) -> None:
    """Seed the global generators of NumPy and Python.

    A user's function may draw from those instead of the generator that it is given.
    """
    np.random.seed(entropy)
    random.seed(repr(entropy))


@contextmanager
def _preserve_global_generators() -> Iterator[None]:
    """Restore the state of NumPy's and Python's global random generators when the block exits."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
