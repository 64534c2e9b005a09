"""Rescaling for the catalog's least squares, so that columns in very different units all count.

The solver drops each direction whose singular value is below `tol` times the largest. Next to a
column of trillions that drops every ordinary feature, although the exact solution does not depend
on units.
"""

from typing import Any

import numpy as np

from regret.learners.fast import MAX_SCALE_RATIO, type_name
from streams.stream import Floats

TOLERANCE = 1e-10
"""This replaces scikit-learn's default, 1e-6, which drops real directions of polynomials."""
TABLE_VARIANT = "in any units"
"""This is part of the stored keys of rescaled least squares on a table, so it must not change."""


def is_plain_least_squares(model: Any) -> bool:
    """Return True if a model is the catalog's `linear` or `poly`, or is configured like them."""
    *transformers, last = _steps(model)
    transformer_types = [type_name(transformer) for transformer in transformers]
    has_plain_features = transformer_types in ([], ["preprocessing.PolynomialFeatures"])
    is_least_squares = type_name(last) == "linear_model.LinearRegression"
    return has_plain_features and is_least_squares and last.tol == TOLERANCE and not last.positive


def predict(model: Any, X: Floats, y: Floats, queries: Floats) -> Floats:
    """Predict with a fitted least-squares model, or refit on rescaled columns if that adds rank."""
    *transformers, fitted = _steps(model)
    # Centring costs one example, and `PolynomialFeatures` adds one constant column.
    full_rank = min(len(y) - 1, fitted.n_features_in_ - len(transformers))
    if fitted.rank_ < full_rank:
        design, query_design = X, queries
        if transformers:
            design, query_design = transformers[0].transform(X), transformers[0].transform(queries)
        if (rescaled := _predict_rescaled(fitted, design, y, query_design)) is not None:
            return rescaled
    return np.asarray(model.predict(queries))


def _predict_rescaled(
    fitted: Any, design: Floats, y: Floats, query_design: Floats
) -> Floats | None:
    """Refit on columns scaled to unit variance, and return the predictions for the queries.

    Return None if the columns already have similar scales, or if rescaling does not raise the rank.
    """
    from sklearn.base import clone

    stds = design.std(axis=0) * (np.ptp(design, axis=0) > 0)
    varying = stds[stds > 0]
    is_badly_scaled = len(varying) and varying.max() > MAX_SCALE_RATIO * varying.min()
    if not is_badly_scaled:
        return None
    factors = np.divide(1, stds, out=np.zeros_like(stds), where=stds > 0)
    origin = design[0] if fitted.fit_intercept else 0
    refitted = clone(fitted).fit((design - origin) * factors, y)
    if refitted.rank_ <= fitted.rank_:
        return None
    return np.asarray(refitted.predict((query_design - origin) * factors))


def _steps(model: Any) -> list[Any]:
    """Return the steps of a pipeline, or a list of just the model if it is not a pipeline."""
    return [step for _, step in model.steps] if type_name(model) == "pipeline.Pipeline" else [model]
