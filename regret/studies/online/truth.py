"""What is known of the function behind a run's streams: its values, its noise and its rounding."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from analysis.facts import DatasetInfo
from analysis.run_data import RunData
from analysis.stats.steps import partition
from streams.stream import Stream


def with_truth(data: RunData, streams: Sequence[Stream]) -> pl.DataFrame:
    """Return the run's questions as `Comparators.truth` has them. A table's truth is NaN."""
    by_seed, frames = {(stream.dataset, stream.seed): stream for stream in streams}, []
    for (dataset, seed), rows in partition(data.questions, "dataset", "seed").items():
        stream, steps = by_seed[dataset, seed], rows["step"].to_numpy()
        if stream.steps is not None:  # A recorded sequence's rows are not numbered as its steps.
            steps = stream.steps.searchsorted(steps)
        has_one_feature = stream.X.shape[1] == 1
        frames.append(
            rows.with_columns(
                truth=np.full(len(steps), np.nan) if stream.truth is None else stream.truth[steps],
                truth_std=float(stream.noise),
                rounding_error=_rounding_error(stream, data.datasets[dataset]),
                feature=stream.X[steps, 0] if has_one_feature else np.full(len(steps), np.nan),
            )
        )
    return pl.concat(frames)


def _rounding_error(stream: Stream, dataset: DatasetInfo) -> float:
    """Return two standard deviations of the error that rounding causes a perfect learner.

    Targets are rounded. The paper's functions are also computed before their features are
    rounded, and that error is passed on by the slopes of a linear fit.
    """
    if stream.truth is None or dataset.decimals is None:
        return 0.0
    amplification = 1.0
    is_one_hot = np.isin(stream.X, (0, 1)).all()
    if dataset.kind == "paper" and not is_one_hot and len(stream.X) > 2 * stream.X.shape[1]:
        X, truth = stream.X - stream.X.mean(axis=0), stream.truth - stream.truth.mean()
        slopes = np.linalg.lstsq(X, truth)[0]
        amplification += float(slopes @ slopes)
    return 2 * 10.0**-dataset.decimals * math.sqrt(amplification / 12)
