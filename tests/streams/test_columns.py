"""Parsing a table's cells: numbers, dates, times, categories and missing values."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import regret
from streams import files, sheet
from streams.preparing import prepare
from tests.conftest import study
from tests.streams.helpers import PLANE, SMALL, linear, read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "2"], [1234.5, 2]),
        (["1.234,5", "2"], [1234.5, 2]),
        (["1 234,5", "−2"], [1234.5, -2]),
        (["$1,200.00", "($3.50)"], [1200, -3.5]),
        (["12 %", "1,5 %"], [12, 1.5]),
        (["1E3", ".5"], [1000, 0.5]),
        (["1.234.567", "1.234"], [1234567, 1234]),
    ],
)
def test_numbers_are_read_in_their_common_notations(cells, values):
    assert read("x;y\n" + "".join(f"{cell};1\n" for cell in cells)).frame["x"].to_list() == values


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-02-13"],
        ["01/02/2024", "13/02/2024"],
        ["2/1/24", "2/13/24"],
        ["1.2.2024", "13.2.2024"],
        ["1 Feb 2024", "13 February 2024"],
        ["2024-02-01T00:00:00Z", "2024-02-13T00:00:00+00:00"],
        ["2024-02-01", "2024-02-13 00:00"],
    ],
)
def test_dates_are_read_in_their_common_notations(cells):
    stream = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells)).online(1, 2)
    assert stream.X.ravel().tolist() == [19754, 19766]
    assert stream.shown[0][1].tolist() == ["2024-02-01", "2024-02-13"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,y\n1,1\n\n2,2\nten,3\n", r"Row 7, column 'x': 'ten' is not a number"),
        ("x,y\n1,1\n2,high\n", "Row 3, column 'y'"),
        ("x;y\n1,234;1\n2,500;2\n", "Row 2.*`decimal_mark`"),
        ("x;y\n1.234;1\n2.500;2\n", "Row 2.*`decimal_mark`"),
        ("x;y\n1,5;1\n2.5;2\n3.5;3\n", "Row 2.*a different decimal mark"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "Row 2.*`date_format`"),
        ("x,y\n2024-01-02,1\n2024-01-03,1\nsoon,2\n", "Row 4.*not a date"),
        ("x,y\n1,1\n2,5,2\n", "Row 3 has 3 values"),
        ('x,y\n"a,1\nb,2\n', "quotes"),
        ("x,y\n1,1\ninf,2\n", "Row 3"),
        ("x,y\n1,1\n1e200,2\n", "Row 3.*too large"),
        ("x,y\na,1\nb,2\nTotal,3\n", "Row 4.*total"),
        ("x,x,y\n1,1,1\n", "Two columns"),
        ("x,yy\n1,1\n", "Did you mean 'yy'"),
        ("x,y\n", "at least two rows"),
        ("y\n1\n2\n", "no column besides"),
        ("*,y\n1,1\n2,2\n", "Rename the column"),
        ("x,y\n1,1\n2,2\n٣,3\n", "Row 4"),
        ("", "empty"),
    ],
)
def test_an_ambiguous_or_wrong_cell_is_refused_with_its_row(text, message):
    with pytest.raises(regret.InputError, match=message):
        read(text)


def test_ambiguity_is_settled_by_other_columns_or_by_options():
    assert read("x;y\n1.234;1,5\n2.500;2\n").frame["x"].to_list() == [1234, 2500]
    assert read("x;y\n1,234;1\n2,500;2\n", decimal_mark=",").frame["x"].to_list() == [1.234, 2.5]
    assert read("x,y\n01/02/2024,1\n03/04/2024,2\n", date_format="%m/%d/%Y").frame["x"][0].day == 2
    assert read("x,y\n1,1\n2,2\n4+,3\n", categorical=("X",)).online(1, 3).columns == (
        "x=1",
        "x=2",
        "x=4+",
    )
    assert read("a,b,y\n1,x,1\n2,3,2\n", features=[" A "]).frame.columns == ["a", "y"]


@pytest.mark.parametrize("form", ["dd/mm/yyyy", "%d/%m/%Y %H", "%Q"])
def test_a_date_format_that_does_not_work_is_named(form):
    with pytest.raises(regret.InputError, match="`date_format`"):
        read("x,y\n01/02/2024,1\n03/04/2024,2\n", date_format=form)


@pytest.mark.parametrize("mark", ["-999", "-999.0"])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.csv", lambda frame, path: frame.write_csv(path)),
        (
            "t.csv",
            lambda f, path: f.write_csv(path, separator=";", decimal_comma=True, float_precision=2),
        ),
        ("t.jsonl", lambda frame, path: frame.write_ndjson(path)),
        ("t.parquet", lambda frame, path: frame.cast(pl.Float32).write_parquet(path)),
        ("t.xlsx", lambda frame, path: frame.write_excel(path)),
    ],
)
def test_a_numeric_missing_value_mark_matches_by_value(name, write, mark):
    write(SMALL.fill_null(-999), name)
    assert linear(name, missing=mark).tolist() == linear(SMALL).tolist()


def test_a_no_break_space_splits_no_category():
    towns = ["Old Town", "Port", "Old\u00a0Town", "Port", "Old\u202fTown", "Port\u200b", "Port"]
    results = study(data=SMALL.with_columns(town=pl.Series(towns)), target="y", learners="last")
    assert "  town: text, 2 values, one-hot" in results.notes


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_unix_time_is_days_to_any_learner_and_as_written_to_a_model(unit):
    stamps = (1_704_067_200 + 86_400 * 300 * np.arange(30)) * unit
    data = PLANE.with_columns(time=stamps)
    results = study(data=data, target="y", learners=[LinearRegression()], steps=29)
    assert results.steps["loss"][5:].max() < 1e-6
    stream = prepare("t", sheet.Sheet.of(data), "y").online(1, 2)
    assert stream.X[:, 2].tolist() == [19723, 20023]
    assert stream.shown[2][1][0] == stamps[0]


@pytest.mark.parametrize(
    "cells",
    [
        ["06:00", "13:30", "00:15:30"],
        ["6:00 AM", "1:30 pm", "12:15:30 a.m."],
        [datetime.time(6), datetime.time(13, 30), datetime.time(0, 15, 30)],
    ],
)
@pytest.mark.parametrize("form", ["csv", "parquet", "excel"])
def test_a_time_of_day_is_hours_to_learners_and_a_time_to_a_model(cells, form):
    path = Path(f"t.{form}".replace("excel", "xlsx"))
    getattr(pl.DataFrame({"time": cells, "y": [1, 2, 3]}), f"write_{form}")(path)
    stream = prepare("t", files.read(path, "y"), "y").online(1, 3)
    assert stream.X.ravel() == pytest.approx([6, 13.5, 15.5 / 60])
    assert stream.shown[0][1].tolist() == ["06:00", "13:30", "00:15:30"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("06:00 07:00 noon", "Row 4.*not a time"),
        ("59:30 1:02:03 1:05:00", "Row 2.*not a time"),
        ("Port Hill port", "Row 4.*'port' may be another spelling of 'Port'"),
        ("Port Hill <b>Port</b>", "Row 4.*another spelling"),
        ("Port Port. Hill", "Row 3.*another spelling"),
        ("Port Hill \uff30ort", "Row 4.*another spelling"),
    ],
)
def test_a_cell_unlike_its_column_is_named(cells, message):
    text = "x,y\n" + "".join(f"{cell},1\n" for cell in cells.split())
    with pytest.raises(regret.InputError, match=message):
        read(text)
    assert len(read(text, categorical=("x",)).online(1, 3).columns) == 3


def test_a_date_format_applies_to_dates_that_look_like_numbers():
    stream = read("x,n,y\n20240201,7,1\n20240213,8,2\n", date_format="%Y%m%d").online(1, 2)
    assert stream.X.tolist() == [[19754, 7], [19766, 8]]


def test_a_pandas_frame_keeps_its_categories_and_dates():
    pd = pytest.importorskip("pandas")
    days = pd.to_datetime([datetime.date(2024, 2, 1), datetime.date(2024, 2, 13)])
    frame = pd.DataFrame({"code": pd.Categorical([5, None]), "day": days, "y": [1, 2]})
    stream = regret.Simulate(data=frame, target="y", learners="last").plan().cases[0].stream
    assert stream.columns == ("day", "code=5", "code=missing")
    assert stream.X[1, 0] == 19766
