"""The `bayes` learner: the exact posterior under the prior that generated the dataset."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regret.learners.answers import Answer
from regret.learners.base import Learner
from regret.questions import Case
from streams.errors import InputError
from streams.families import GP_LIMIT
from streams.stream import Floats, Prior, Stream

MAX_KERNEL_EXAMPLES = 10_000
"""This limits a Gaussian process, whose memory use is quadratic in the number of examples."""
_NEGLIGIBLE_DEVIATIONS = 8.6
"""This many standard deviations from its centre, a bell curve is below rounding error."""
_MAX_FREQUENCIES = 64
"""With more sinusoids than this, a Gaussian process is quicker to compute from its kernel."""


@dataclass(frozen=True)
class Bayes(Learner):
    """A learner that predicts the posterior predictive distribution under a stream's prior."""

    name: str = "bayes"
    in_order = True

    def check(self, case: Case) -> None:
        """Raise `InputError` if the stream has no prior, or is too long for a Gaussian process."""
        stream, questions = case.stream, case.questions
        if stream.prior is None:
            raise InputError(
                f"{self.name} needs a dataset with a Gaussian prior and no drift, such as "
                f"bayes_linear, gp_rbf or garg_linear. {stream.dataset} has none."
            )
        longest = (questions.stop - questions.start).max()
        if stream.prior.length_scale and longest > MAX_KERNEL_EXAMPLES:
            raise InputError(
                f"On {stream.dataset}, {self.name} takes up to {MAX_KERNEL_EXAMPLES:,} examples. "
                "Run fewer steps, or leave it out."
            )

    def variant(self, stream: Stream) -> str:
        return repr(stream.prior)

    def answer(self, case: Case) -> Iterator[Answer]:
        """Yield a normal distribution for each query, updating the posterior as examples arrive."""
        stream, prior = case.stream, case.stream.prior
        assert prior is not None
        start, next_row = -1, 0
        X, learning_prior = stream.X, prior
        posterior_class: type[_LinearPosterior | _GaussianProcessPosterior] = _LinearPosterior
        if prior.length_scale:
            # Without a minimum noise, a repeated input could make the kernel matrix singular.
            learning_prior = replace(prior, noise=max(prior.noise, 1e-5 * prior.scale))
            if (sinusoids := _sinusoids(X, prior.length_scale)) is None:
                posterior_class = _GaussianProcessPosterior
            else:
                X = sinusoids
        for shown, asked in case.questions.spans():
            if shown.start != start:  # This is the first step, or the window has moved.
                posterior = posterior_class(learning_prior, X.shape[1])
                start = next_row = shown.start
            posterior.learn(X[next_row : shown.stop], stream.y[next_row : shown.stop])
            next_row = shown.stop
            means, variances = posterior.predict(X[asked])
            yield Answer.normal(means, np.sqrt(variances.clip(0) + prior.noise**2))


def _sinusoids(X: Floats, length_scale: float) -> Floats | None:
    """Return features whose inner products equal the RBF kernel, or None if it would take many.

    A Gaussian process is linear regression on them, whose cost for each example is constant. They
    are the Fourier series of the kernel, repeated with so long a period that only rounding differs.

    >>> a, b = _sinusoids(np.array([[-1.0], [1.0]]), length_scale=2)
    >>> math.isclose(a @ b, math.exp(-1 / 2), rel_tol=1e-14)
    True
    """
    spacing = 2 * math.pi / (2 * GP_LIMIT / length_scale + _NEGLIGIBLE_DEVIATIONS)
    count = math.ceil(_NEGLIGIBLE_DEVIATIONS / spacing)
    if X.shape[1] > 1 or abs(X).max() > GP_LIMIT or count > _MAX_FREQUENCIES:
        return None
    frequencies = spacing * np.arange(count)
    variances = spacing * np.exp(-(frequencies**2) / 2) / math.sqrt(2 * math.pi)
    variances[1:] *= 2  # Each of these also stands for its negative.
    angles, amplitudes = X / length_scale * frequencies, np.sqrt(variances)
    return np.hstack([amplitudes * np.cos(angles), amplitudes * np.sin(angles)])


class _LinearPosterior:
    """The posterior of Bayesian linear regression.

    This is ridge regression, kept as the triangular QR factor of the features and targets.
    """

    def __init__(self, prior: Prior, width: int) -> None:
        self._noise = prior.noise
        self._triangle = np.eye(width, width + 1) * prior.noise / prior.scale

    def learn(self, X: Floats, y: Floats) -> None:
        """Update the posterior with new examples."""
        rows = np.vstack([self._triangle, np.column_stack([X, y])])
        self._triangle = np.asarray(np.linalg.qr(rows, mode="r"))[: X.shape[1]]

    def predict(self, queries: Floats) -> tuple[Floats, Floats]:
        """Return the posterior means and variances of the noise-free function at the queries."""
        whitened = _solve_lower(self._triangle[:, :-1].T, queries.T)
        return self._triangle[:, -1] @ whitened, self._noise**2 * (whitened**2).sum(axis=0)


class _GaussianProcessPosterior:
    """The posterior of a Gaussian process, whose Cholesky factor gains a row for each example."""

    def __init__(self, prior: Prior, width: int) -> None:
        self._prior, self._X = prior, np.empty((0, width))
        self._factor, self._whitened_y = np.empty((0, 0)), np.empty(0)

    def _kernel(self, A: Floats, B: Floats) -> Floats:
        """Return the RBF kernel matrix between the rows of `A` and the rows of `B`."""
        from scipy.spatial.distance import cdist

        scale, length_scale = self._prior.scale, self._prior.length_scale or 1
        return np.asarray(scale**2 * np.exp(-cdist(A, B, "sqeuclidean") / length_scale**2 / 2))

    def learn(self, X: Floats, y: Floats) -> None:
        """Update the posterior with new examples."""
        across = _solve_lower(self._factor, self._kernel(self._X, X)).T
        corner: Any = np.linalg.cholesky(
            self._kernel(X, X) + self._prior.noise**2 * np.eye(len(X)) - across @ across.T
        )
        self._factor = np.block([[self._factor, np.zeros(across.T.shape)], [across, corner]])
        new = _solve_lower(corner, y - across @ self._whitened_y)
        self._X, self._whitened_y = np.vstack([self._X, X]), np.append(self._whitened_y, new)

    def predict(self, queries: Floats) -> tuple[Floats, Floats]:
        """Return the posterior means and variances of the noise-free function at the queries."""
        whitened = _solve_lower(self._factor, self._kernel(self._X, queries))
        return self._whitened_y @ whitened, self._prior.scale**2 - (whitened**2).sum(axis=0)


def _solve_lower(lower: Floats, right: Floats) -> Floats:
    """Solve `lower @ x = right` for x, where `lower` is a lower triangular matrix."""
    from scipy.linalg import solve_triangular

    return np.asarray(solve_triangular(lower, right, lower=True, check_finite=False))
