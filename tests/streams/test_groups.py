"""Each group of a table is a stream of its own."""

import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import regret
from regret import InputError
from regret.studies.online.study import plan
from tests.conftest import report, study
from tests.streams.helpers import days, table

SHOPS = pl.DataFrame(
    {
        "date": days(40).dt.date().gather(np.arange(80) // 2),
        "shop": ["south", "north"] * 40,
        "y": np.arange(80) // 2 + np.tile([500, 10], 40),
    }
)


def test_repeated_times_are_refused_with_the_columns_that_could_be_the_group():
    with pytest.raises(InputError, match=r"Row 2, column 'date'.* Give `group='shop'`\."):
        table(SHOPS.with_columns(x=pl.int_range(80), kind=pl.lit("a")), lags=[1])


def test_a_lag_stays_within_its_group_and_the_steps_name_the_group():
    results = study(data=SHOPS, target="y", group="shop", lags="1", learners="last")
    assert results.steps["loss"].unique().to_list() == [1]
    assert results.steps["seed", "group"].unique().sort("seed").rows() == [
        (1, "north"),
        (2, "south"),
    ]
    assert "seed 1 is 'north', seed 2 is 'south'" in "".join(results.notes)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["17", "0"], {0: "0", 17: "17"}),
        (["4294967295", "0"], {0: "0", 4294967295: "4294967295"}),
        (["4294967296", "0"], {1: "0", 2: "4294967296"}),
        (["01", "1"], {1: "01", 2: "1"}),
        (["-3", "999"], {1: "-3", 2: "999"}),
    ],
)
def test_groups_that_are_whole_numbers_are_their_own_seeds(names, expected):
    found = table(SHOPS.with_columns(shop=pl.Series(names * 40)), group=["shop"])
    assert found.groups.names == expected


def test_a_group_with_the_largest_seed_can_be_shuffled_and_run():
    data = SHOPS.with_columns(shop=pl.Series([2**32 - 1, 0] * 40))
    results = study(data=data, target="y", group="shop", shuffle=True, learners="random,linear")
    assert results.complete
    assert results.steps["seed"].max() == 2**32 - 1


def test_several_columns_can_name_a_group():
    both = pl.concat([SHOPS.with_columns(item=pl.lit(item)) for item in "ab"])
    with pytest.raises(InputError, match="'item' too in `group`"):
        table(both, group=["shop"], lags=[1])
    assert table(both, group=["shop", "item"], lags=[1]).groups.names[2] == "north / b"


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (SHOPS.with_columns(pl.col("shop").replace("north", "NA")), {}, "Row 2 .* in no group"),
        (SHOPS.with_columns(SHOPS["shop"].clone().scatter(3, "North")), {}, "another spelling"),
        (SHOPS, {"features": "shop"}, "the same throughout a group"),
        (SHOPS, {"seeds": 5, "shuffle": True}, "`seeds` does not apply"),
        (SHOPS, {"first_seed": 2}, "`first_seed` does not apply"),
    ],
)
def test_unclear_groups_are_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        study(data=data, target="y", group="shop", **options)


def test_a_shuffled_group_keeps_to_its_own_rows():
    results = study(data=SHOPS, target="y", group="shop", shuffle=True, learners="last")
    north = results.steps.filter(group="north")["target"]
    assert north.max() < 100
    assert not north.is_sorted()


def test_groups_of_different_lengths_are_fitted_apart_and_pass_verify():
    rng, parts = np.random.default_rng(0), []
    for name, rows, slope in [("a", 14, 1), ("b", 40, -5), ("c", 1, 2), ("d", 30, 9), ("e", 2, 0)]:
        x = rng.normal(size=rows)
        parts.append(pl.DataFrame({"patient": name, "x": x, "y": slope * x + 3}))
    pl.concat(parts).sample(fraction=1, shuffle=True, seed=0).write_csv("t.csv")
    options = {"learners": "linear,last,hedge", "comparator": "linear", "steps": 100}
    results = study(data="t.csv", target="y", group="patient", report=True, **options)

    lengths = results.steps.filter(learner="linear")["group"].value_counts().sort("group")
    assert lengths.rows() == [("a", 13), ("b", 39), ("d", 29), ("e", 1)]
    assert "left out 1 of the groups" in "".join(results.notes)
    assert results.steps["comparator_loss"].max() < 1e-9
    assert results.steps.filter(pl.col("step") > 1, learner="linear")["loss"].max() < 1e-9
    assert report().steps.equals(results.steps)
    assert regret.Verify(folder="run").run(quiet=True).differences == []


def test_a_language_model_is_shown_one_group_at_a_time(ask, server):
    results = ask(data=SHOPS[:-61], target="y", group="shop", learners="conformal:last")
    assert results.steps.filter(learner="compatible:m").height == 9 + 8
    for seen in (seen for seen in server.seen if seen.examples):
        targets = [float(text) for text in re.findall(r"Output: (\S+)", seen.prompt)]
        assert len({target < 100 for target in targets}) == 1


@st.composite
def panels(draw):
    """Draw dated series in groups, with absent rows and empty targets, and lags and a delay."""
    rng, delay = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(0, 3))
    lags = sorted(draw(st.sets(st.integers(delay + 1, delay + 5), min_size=1, max_size=3)))
    every, parts = draw(st.sampled_from(["1h", "1d", "1w", "1mo"])), []
    for group in range(draw(st.integers(1, 3))):
        rows, start = draw(st.integers(30, 45)), draw(st.integers(0, 5))
        y = np.where(rng.random(rows) < 0.15, np.nan, rng.normal(size=rows))
        date = days(start + rows, every=every)[start:]
        part = pl.DataFrame({"g": f"g{group}", "date": date, "x": rng.normal(size=rows), "y": y})
        parts.append(part.with_row_index("period").fill_nan(None).filter(rng.random(rows) > 0.15))
    return pl.concat(parts), {"lags": lags, "delay": delay}, rng


def examples_by_a_plain_loop(series, lags, delay):
    known, examples = series.sort("date").drop_nulls("y"), []
    for at, row in enumerate(known.iter_rows(named=True)):
        arrived = known.head(max(at - delay, 0))
        earlier = [arrived.filter(pl.col("period") <= row["period"] - lag)["y"] for lag in lags]
        if all(targets.len() for targets in earlier):
            examples.append([row["x"], *(targets[-1] for targets in earlier), row["y"]])
    return np.array(examples)


def saved_in_random_order(panel, rng):
    panel.drop("period")[rng.permutation(panel.height)].write_csv("t.csv")
    return {"data": "t.csv", "target": "y", "features": "x", "group": "g", "steps": 50}


@settings(max_examples=8)
@given(panels())
def test_predictions_are_those_of_a_plain_loop_over_the_sorted_series(drawn):
    panel, options, rng = drawn
    steps = study(**saved_in_random_order(panel, rng), **options, learners="linear").steps
    for (group,), series in panel.group_by("g"):
        examples, delay = examples_by_a_plain_loop(series, **options), options["delay"]
        X, y, got = examples[:, :-1], examples[:, -1], steps.filter(group=group)
        assert got["target"].to_list() == y[delay + 1 :].tolist()
        for step, prediction in got["step", "prediction"].rows()[6::3]:
            fit = LinearRegression().fit(X[: step - delay], y[: step - delay])
            assert prediction == pytest.approx(fit.predict(X[[step]])[0], abs=1e-6)


@settings(max_examples=15)
@given(panels())
def test_a_target_changes_no_question_that_is_asked_before_its_label_arrives(drawn):
    panel, options, rng = drawn

    def cases(panel):
        chosen = regret.Simulate(**saved_in_random_order(panel, rng), **options, learners="last")
        return plan(chosen).cases

    before = cases(panel)
    stream = before[0].stream
    examples = examples_by_a_plain_loop(panel.filter(g="g0"), **options)
    assert np.column_stack([stream.X, stream.y]).tolist() == examples.tolist()
    step = rng.integers(1, len(stream.y))
    after = cases(panel.with_columns(pl.col("y").replace(stream.y[step], 7.0)))
    # A key is a hash of all that a learner is given for a question.
    is_early = before[0].questions.step <= step + options["delay"]
    assert (before[0].keys == after[0].keys).tolist() == is_early.tolist()
    assert all((old.keys == new.keys).all() for old, new in zip(before[1:], after[1:], strict=True))
