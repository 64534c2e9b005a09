"""A dated table is streamed in time order, and its lags count periods."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import regret
from regret import InputError
from tests.conftest import predictions, study
from tests.streams.helpers import days, table

PRICES = pl.DataFrame({"date": days(30).dt.date(), "y": np.arange(30.0) ** 2 % 17})


def notes_of(source):
    return "\n".join(source.notes)


@pytest.mark.parametrize("options", [{}, {"lags": [1]}, {"delay": 2}], ids=str)
def test_a_table_that_runs_backwards_is_streamed_forwards(options):
    PRICES.reverse().write_csv("t.csv")
    backwards = table("t.csv", **options)
    assert backwards.identity == table(PRICES, **options).identity
    assert "runs backwards in 'date'" in notes_of(backwards)
    assert table("t.csv", time=["none"]).frame["y"].equals(PRICES["y"].reverse())


def test_unsorted_dates_are_sorted_only_for_lags_a_delay_or_on_request():
    mixed = PRICES.sample(fraction=1, shuffle=True, seed=0)
    for options in [{"lags": [1]}, {"delay": 1}, {"time": ["DATE"]}]:
        assert table(mixed, **options).frame.equals(table(PRICES, **options).frame)
        assert "sorted by 'date'" in notes_of(table(mixed, **options))
    assert table(mixed).frame["y"].equals(mixed["y"])
    assert "Give `time='date'` to sort them" in notes_of(table(mixed))


def test_dates_that_are_no_feature_still_order_the_rows():
    found = table(PRICES.reverse(), exclude=["date"], lags=[1])
    assert found.frame["y lag 1"].equals(PRICES["y"][:-1], check_names=False)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(regret.Simulate, {"shuffle": True}), (regret.Compare, {"examples": 9})],
    ids=["shuffle", "compare"],
)
def test_a_study_that_shuffles_starts_from_the_files_order(kind, options):
    results = study(kind, data=PRICES.reverse(), target="y", learners="last", **options)
    first = np.random.RandomState(1).permutation(30)[0 if "shuffle" in options else 8]
    assert predictions(results, "last")[0] == PRICES["y"].reverse()[int(first)]


def test_an_absent_row_is_the_same_as_an_empty_one():
    is_gap = pl.int_range(30).is_in([9, 10, 17])
    empty = table(PRICES.with_columns(pl.when(~is_gap).then("y")), lags=[7])
    absent = table(PRICES.filter(~is_gap), lags=[7])
    assert absent.frame.equals(empty.frame)
    assert absent.frame["y lag 7"][-1] == PRICES["y"][-8]
    assert "periods of 1 day in 'date'. There is no row for 3" in notes_of(absent)


def test_a_missing_lag_is_the_latest_known_target():
    found = table({"y": [None, 10, 20, None, None, 50, 60]}, lags=[1])
    assert found.frame.rows() == [(10, 20), (20, 50), (50, 60)]
    assert found.filled_lags == 1


def test_a_lag_is_never_a_label_that_is_still_delayed():
    y = np.where(np.isin(np.arange(60) % 5, [1, 2]), np.nan, np.arange(60.0))
    frame = table({"y": y}, lags=[4], delay=3).frame
    assert frame["y lag 4"][4:].equals(frame["y"][:-4], check_names=False)


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (days(40, every="1mo"), "1 month"),
        (days(40, "2020-01-31", "3mo"), "3 months"),
        (days(40, every="1y"), "12 months"),
        (days(40, every="4w"), "4 weeks"),
        (days(40, every="5m"), "5 minutes"),
        (days(56).filter(days(56).dt.weekday() < 6), "1 weekday"),
        (days(40, every="1m") + pl.Series(np.arange(40) % 3 * 1000).cast(pl.Duration("ms")), "1"),
        (days(40, "2024-03-10").dt.replace_time_zone("Europe/London"), "1 day"),
        (days(40, "2024-03-30", "1h").dt.convert_time_zone("Europe/Rome"), "1 hour"),
        (days(56).filter(days(56).dt.weekday() < 6).dt.replace_time_zone("Asia/Tokyo"), "1 weekd"),
        (days(40).dt.to_string("%Y%m%d").cast(int), "1 day"),
        (days(40, every="1mo").dt.to_string("%Y%m").cast(int), "1 month"),
        (days(40, every="1mo").dt.to_string("%B-%Y"), "1 month"),
        (days(40, every="1h").dt.to_string("%Y%m%d%H").cast(int), "1 hour"),
        (days(40, every="1mo").dt.to_string("%Y.%m"), "1 month"),
        (pl.Series([f"{2000 + i // 4}Q{i % 4 + 1}" for i in range(40)]), "3 months"),
        (days(40, every="1h").dt.epoch("s"), "1 hour"),
        (pl.Series(range(1900, 2100, 5)), "5"),
    ],
)
def test_a_lag_counts_the_series_own_period(times, period):
    rows = pl.DataFrame({"date": times, "y": range(40)}).filter(~pl.col("y").is_in([20, 21]))
    found = table(rows.sample(fraction=1, shuffle=True, seed=0), lags=[5])
    assert found.time.period.startswith(period)
    expected = [19 if y - 5 in (20, 21) else y - 5 for y in found.frame["y"]]
    assert found.frame["y lag 5"].to_list() == expected


def test_with_lags_a_column_of_distinct_years_is_the_time():
    rows = pl.DataFrame({"Year": range(2020, 2000, -1), "month": [3, 7] * 10, "y": range(20)})
    assert table(rows, lags=[1]).frame["y"].to_list() == [*range(18, -1, -1)]
    assert table(rows.drop("Year"), lags=[1]).time is None


def test_a_lag_counts_rows_between_events_with_no_period():
    seconds = np.random.RandomState(0).exponential(1000, 40).cumsum()
    found = table({"t": seconds[::-1], "y": range(40)}, time=["t"], lags=[2])
    assert (found.frame["y lag 2"] - found.frame["y"] == 2).all()
    assert "not evenly spaced, so a lag counts rows" in notes_of(found)


def test_a_date_and_a_time_of_day_make_one_time():
    times = days(60, every="1h")
    rows = pl.DataFrame({"day": times.dt.date(), "hr": times.dt.hour(), "y": range(60)})
    rows = rows.filter(pl.col("y") != 10).reverse()
    with pytest.raises(InputError, match="Give `time='day,hr'`"):
        table(rows, lags=[24])
    dotted = rows.with_columns(pl.col("hr").cast(str).str.zfill(2) + ".00.00")
    dotted = dotted.sample(fraction=1, shuffle=True, seed=0)
    for found in [table(rows, time=["day", "hr"], lags=[24]), table(dotted, lags=[24])]:
        assert found.frame["y lag 24"].to_list() == [*range(10), 9, *range(11, 36)]


def test_codes_that_only_look_like_dates_do_not_stop_a_dated_series():
    coded = PRICES.with_columns(code=pl.format("123-45-{}", pl.int_range(1000, 1030)))
    assert table(coded.reverse(), lags=[1]).time.columns == ("date",)


def test_a_footnote_under_a_series_is_no_time():
    Path("t.csv").write_text(PRICES.reverse().write_csv() + "Source: 2024 survey,\n")
    assert table("t.csv", lags=[1]).frame.equals(table(PRICES, lags=[1]).frame)


def test_a_date_format_may_be_for_the_time_alone():
    rows = pl.DataFrame({"date": days(20, every="1mo").dt.to_string("%b-%y"), "y": range(20)})
    options = {"exclude": ["date"], "lags": [1]}
    with pytest.raises(InputError, match=r"'Aug-25' is not a time\. Give its `date_format`"):
        table(rows.reverse(), **options)
    found = table(rows.reverse(), conventions={"date_format": "%b-%y"}, **options)
    assert found.frame["y"].to_list() == [*range(1, 20)]


def with_date(row, value):
    return PRICES.with_columns(PRICES["date"].cast(pl.Datetime("us")).scatter(row, value))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (with_date(4, None), {}, "Row 5 has no time in 'date'"),
        (with_date(4, days(4)[3]), {}, "Row 5.* is the time of another row too"),
        (with_date(4, days(1, "2024-01-04 12:00")[0]), {}, "Row 5.* period of 1 day"),
        (PRICES.with_columns(paid=days(30, every="2d")), {}, "could be 'date' or 'paid'"),
        (PRICES, {"time": ["y"]}, "is the target"),
        (PRICES.with_columns(a=99), {"time": ["date", "a"]}, "then one of hours"),
    ],
)
def test_doubt_about_the_time_stops_a_run_with_lags(data, options, message):
    with pytest.raises(InputError, match=message):
        table(data, lags=[1], **options)
    assert table(data, lags=[1], time=["none"]).size == 29


def test_time_is_refused_where_it_would_be_ignored():
    with pytest.raises(InputError, match="`time` does not apply: it needs rows in order"):
        study(data=PRICES, target="y", time="date", shuffle=True)


def test_dotted_clocks_and_named_months_are_times():
    frame = table({"a": ["00.00.00", "18.30.00"], "b": ["January-2015", "Feb-2015"], "y": [1, 2]})
    assert frame.online(1, 2).X.tolist() == [[0, 16436], [18.5, 16467]]


def test_a_language_model_sees_a_time_in_its_own_zone(ask, server):
    times = [f"2024-01-01 {hour}:00:00+01:00" for hour in (13, 12, 11)]
    ask(data={"at": times, "y": [3, 2, 1]}, target="y", steps=1)
    assert "at: 2024-01-01 11:00:00+01:00" in server.seen[0].prompt
    assert table({"at": times, "y": [3, 2, 1]}).online(1, 1).X[0, 0] % 1 == pytest.approx(10 / 24)


def test_weeks_that_start_again_in_a_new_year_are_not_sorted():
    weeks = pl.DataFrame({"week": [*range(40, 53), *range(1, 18)], "y": PRICES["y"]})
    with pytest.raises(InputError, match="'week' looks like a count of periods"):
        table(weeks, lags=[1])
    assert table(weeks, lags=[1], time=["none"]).frame["y"].equals(weeks["y"][1:])
