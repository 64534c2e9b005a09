"""No-data codes stop a run, what gives the target away is recorded, and clean tables pass."""

import numpy as np
import polars as pl
import pytest

from regret import InputError
from regret.studies.describe import describe_table
from tests.conftest import invoke, study
from tests.streams.helpers import days, table

RNG = np.random.default_rng(0)
X, NOISE = RNG.uniform(1, 5, 60).round(2), RNG.normal(0, 0.4, 60).round(2)
CLEAN = pl.DataFrame({"x": X, "y": 3 * X + NOISE})


def with_code(values, code, times):
    values = np.array(values, dtype=float)
    values[7 : 7 + times] = code
    return values


def test_a_no_data_code_stops_the_run_until_it_is_called_missing_or_real():
    CLEAN.with_columns(y=with_code(CLEAN["y"], -200, 5)).write_csv("t.csv")
    line = "simulate --data t.csv --target y --learners last --comparator none"
    message = " ".join(invoke(line).output.split())
    assert "'y' has -200 in 5 of its rows, first in row 9" in message
    assert "give --missing -200. If it is a real value, give --real -200." in message
    options = {"data": "t.csv", "target": "y", "learners": "last", "steps": 59}
    assert study(missing=-200, **options).steps.height == 54
    assert study(real="-200.0", **options).steps["target"].min() == -200


@pytest.mark.parametrize(
    ("values", "code", "times"),
    [
        (X, -999, 1),
        (X, -99.9, 2),
        (X, 9999, 40),
        (X, 9.96921e36, 3),
        (X - 3, -273, 3),
        (X.round(), 99, 3),
        (X > 3, -999, 3),
        ((X * 400 - 380).round(), -200, 4),
        ((X * 15 + 5).round(), -1, 4),
        (np.where(X > 4.5, 9999, X), -999, 2),
    ],
)
def test_no_data_codes_of_many_kinds_are_caught_in_a_feature(values, code, times):
    with pytest.raises(InputError) as error:
        table(CLEAN.with_columns(x=with_code(values, code, times)))
    assert f"'x' has {code:g} in {times} " in str(error.value)


def clean_table(seed):
    rng = np.random.default_rng(seed)
    rows, scale = rng.integers(20, 600), 10.0 ** rng.integers(0, 4)
    kinds = [
        rng.normal(rng.normal() * scale, scale, rows).round(2),
        rng.standard_cauchy(rows).round(),
        (scale * rng.standard_t(2, rows)).round(1),
        rng.lognormal(2, 2, rows).round(),
        -rng.pareto(1, rows).round(),
        rng.normal(100, 1, rows) * (rng.random(rows) < 0.7),
        rng.poisson(rng.exponential(2), rows) - rng.integers(0, 2),
        rng.choice([-1, 0, 1, 2, 9, 10, 99, 100, 200], 4)[rng.integers(0, 4, rows)],
        rng.integers(-5, 1000, rows),
        rng.normal(size=rows).cumsum().round(1),
    ]
    chosen = [kinds[at] for at in rng.permutation(len(kinds))[:6]]
    return pl.DataFrame(dict(zip("abcdey", chosen, strict=True)))


def test_of_200_clean_tables_at_most_one_is_stopped_or_has_a_finding():
    tripped = []
    for seed in range(200):
        try:
            facts = describe_table(table(clean_table(seed)), is_shuffled=False)
            if facts.leaking_features or facts.row_counters or facts.sorted_share:
                tripped.append(facts)
        except InputError as error:
            tripped.append(error)
    assert len(tripped) <= 1


def facts_of(data, **options):
    return describe_table(table(data, **options), is_shuffled=False)


def test_features_that_give_the_target_away_are_recorded():
    parts = CLEAN.with_columns(a=RNG.integers(0, 50, 60), b=RNG.integers(0, 200, 60))
    assert facts_of(parts.with_columns(y=pl.col("a") + pl.col("b"))).leaking_features == ["a", "b"]
    assert facts_of(parts.with_columns(log=pl.col("y").log())).leaking_features == ["log"]
    assert facts_of(parts).leaking_features == []
    assert facts_of({"y": np.sin(np.arange(60))}, lags=[1, 2]).leaking_features == []


def test_a_row_counter_is_recorded_and_a_year_is_not():
    assert facts_of(CLEAN.with_row_index("id", 1).with_row_index("year")).row_counters == ["id"]


def test_rows_sorted_by_the_target_are_recorded_unless_they_are_a_series_or_shuffled():
    in_part = pl.concat([CLEAN.sort("y"), CLEAN])
    assert facts_of(in_part).sorted_share == 0.5
    assert facts_of(CLEAN.sort("y", descending=True)).sorted_share == 1
    assert facts_of(in_part.with_columns(date=days(120))).sorted_share == 0
    assert describe_table(table(in_part), is_shuffled=True).sorted_share == 0


@pytest.mark.parametrize("time", [(), ("none",)])
def test_a_rising_series_is_not_called_sorted_when_its_dates_are_no_feature(time):
    rising = CLEAN.sort("y").with_columns(date=days(60))
    assert facts_of(rising, exclude=["date"], time=time).sorted_share == 0
    undated = rising.with_columns(pl.col("date").shuffle(seed=0))
    assert facts_of(undated, exclude=["date"], time=time).sorted_share == 1


def test_na_can_be_a_real_category_while_it_stays_a_gap_among_numbers():
    data = {"region": ["NA", "AS", "", "NA"], "x": ["1", "NA", "2", "3"], "y": [1, 2, 3, 4]}
    frame = table(data, conventions={"real": ("NA",)}).frame
    assert frame["region"].to_list() == ["NA", "AS", None, "NA"]
    assert frame["x"].null_count() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"real": "x"}, "takes values"), ({"real": "-9", "missing": "-9"}, "in both")],
)
def test_real_values_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        study(data=CLEAN, target="y", **options)


def test_spellings_can_be_merged():
    data = {"sky": ["Sky is Clear", "rain", None, "sky is clear"], "y": [1, 2, 3, 4]}
    with pytest.raises(InputError, match="`merge_spellings`"):
        table(data)
    merged = table(data, conventions={"merge_spellings": ("SKY",)}).frame["sky"]
    assert merged.to_list() == ["Sky is Clear", "rain", None, "Sky is Clear"]


def test_a_target_of_classes_is_refused_as_no_regression():
    with pytest.raises(InputError, match=r"such as 'setosa'.* Regret does regression only"):
        table({"x": [1, 2, 3], "y": ["setosa", "virginica", "type2"]})
