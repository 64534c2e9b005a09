"""Small tables and functions that the tests of tables share."""

from pathlib import Path

import numpy as np
import polars as pl

from streams import files
from streams.columns import ParseOptions
from streams.preparing import Selection, prepare
from streams.sheet import Sheet
from tests.conftest import predictions, study


def read(text, name="t.csv", features=(), **conventions):
    """Write text to a file, and read it as a table whose target is `y`."""
    Path(name).write_text(text, encoding="utf-8")
    selection = Selection(features=features, conventions=ParseOptions(**conventions))
    return prepare("t", files.read(Path(name), "y"), "y", selection)


SMALL = pl.DataFrame(
    {"a": [6.0, 8.2, None, 2.8, 5.5, None, 1.0], "y": [7.9, 18.6, 19.4, 3.4, 2, 9, 4]}
)


def linear(data, **settings):
    """Return the predictions of least squares for a table's first six steps."""
    return predictions(
        study(data=data, target="y", learners="linear", steps=6, **settings), "linear"
    )


RNG = np.random.RandomState(0)
A, B, WANDER = RNG.uniform(1, 9, (3, 30)).round(1)
PLANE = pl.DataFrame({"a": A, "b": B, "y": 3 * A - 2 * B})


def days(count, start="2024-01-01", every="1d"):
    """Return so many evenly spaced datetimes."""
    first = pl.Series([start]).str.to_datetime().item()
    offsets = pl.Series([f"{i * int(every[0])}{every[1:]}" for i in range(count)])
    return pl.Series([first] * count).dt.offset_by(offsets)


def table(data, target="y", *, time=(), conventions=None, **selection):
    """Prepare a frame, a dict of columns or a file as `simulate` does, finding its time."""
    is_file = isinstance(data, str)
    sheet = files.read(Path(data), target) if is_file else Sheet.of(pl.DataFrame(data))
    options = ParseOptions(**conventions or {})
    return prepare("t", sheet, target, Selection(time=time, conventions=options, **selection))
