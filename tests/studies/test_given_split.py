"""`plateau` and `compare` on a given split: the first rows of one table, and a test table."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error, r2_score

import regret
from tests.conftest import predictions, report, row, study

SPLIT = {"data": "train.csv", "test": "test.csv", "target": "y", "learners": "linear"}


@pytest.fixture
def split():
    """Write a training and a test file, and return the two frames."""
    X = np.random.RandomState(0).normal(size=(90, 3))
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": 3 * X[:, 0] - X[:, 1] + X[:, 2]})
    frame[:60].write_csv("train.csv")
    frame[60:].select("y", "b", "a", unused=pl.lit("x")).write_csv("test.csv")
    return frame[:60], frame[60:]


def fitted(train, test, size):
    model = LinearRegression().fit(train[:size, :2].to_numpy(), train[:size, 2].to_numpy())
    return model.predict(test[:, :2].to_numpy())


def test_linear_equals_scikit_learn_fitted_to_the_first_rows(split):
    train, test = split
    results = study(regret.Plateau, sizes=[0, 5, 20, 60], **SPLIT)
    assert results.summary["step"].to_list() == [5, 20, 60]
    for size in (5, 20, 60):
        expected, found = fitted(train, test, size), row(results, "linear", step=size)
        steps = results.steps.filter(step=size)
        assert steps["prediction"].to_numpy() == pytest.approx(expected)
        assert found["rmse"] == pytest.approx(mean_squared_error(test["y"], expected) ** 0.5)
        assert found["r_squared"] == pytest.approx(r2_score(test["y"], expected))


def test_compare_asks_every_test_row_and_its_folder_verifies(split):
    results = study(regret.Compare, examples=20, report=True, **SPLIT)
    assert predictions(results, "linear") == pytest.approx(fitted(*split, 20))
    assert results.steps["query"].to_list() == list(range(30))
    found = regret.Verify(folder="run").run(quiet=True)
    assert (found.differences, found.unchecked) == ([], [])
    split[1].with_columns(pl.col("a") + 1).write_csv("test.csv")
    assert not regret.Verify(folder="run").run(quiet=True).passed


def test_imported_predictions_give_the_files_own_mean_squared_error(split):
    targets, rng = split[1]["y"].to_numpy(), np.random.RandomState(1)
    guesses = {size: targets + rng.normal(size=30) * 9 / (size + 1) for size in (0, 20)}
    pl.concat(
        pl.select(learner=pl.lit("theirs"), step=size, target=targets, prediction=guess)
        for size, guess in guesses.items()
    ).write_csv("theirs.csv")
    study(regret.Plateau, sizes=[0, 20], loss="squared", **SPLIT)
    results = regret.Import(file="theirs.csv", out="run").run(quiet=True, report=False)
    for size, guess in guesses.items():
        found, error = row(results, "theirs", step=size), mean_squared_error(targets, guess)
        assert (found["mean_loss"], found["rmse"] ** 2) == pytest.approx((error, error))
    assert "†" not in results.text()


def test_a_model_is_asked_every_test_row_with_no_examples_and_with_some(split, ask, server):
    server.respond = lambda seen: "1"
    results = ask(kind=regret.Plateau, sizes=[0, 3], **SPLIT)
    assert sorted(seen.examples for seen in server.seen) == [0] * 30 + [3] * 30
    expected = abs(split[1]["y"] - 1).mean()
    assert row(results, "compatible:m", step=0)["mean_loss"] == pytest.approx(expected)
    assert report().summary.equals(results.summary)
    assert results.figure("plateau").axes[0].get_xlim()[0] <= 0


def test_compare_with_no_examples_asks_only_a_model(ask, server):
    server.respond = lambda seen: "1"
    datasets = "friedman1,gp_rbf,diabetes"
    results = ask(kind=regret.Compare, examples=0, datasets=datasets, seeds=3, learners=None)
    assert results.summary["learner"].to_list() == ["compatible:m"] * 3
    assert {seen.examples for seen in server.seen} == {0}
    with pytest.raises(regret.InputError, match="only a language model can be asked"):
        study(regret.Compare, examples=0)


def test_tables_from_memory_are_saved_without_their_unused_columns(split):
    train, test = split
    given = {"data": train, "test": test.with_columns(ssn=1)}
    results = study(regret.Compare, report=True, **SPLIT | given)
    assert pl.read_parquet("run/test.parquet").columns == ["a", "b", "y"]
    again = regret.load_study("run/study.toml").run(quiet=True, report=False)
    assert again.summary.equals(results.summary)


@pytest.mark.parametrize(
    "option", [{"seeds": 3}, {"redraw": True}, {"datasets": "friedman1"}, {"llm_queries": 2}]
)
def test_an_option_that_a_given_split_cannot_use_is_refused(split, option):
    with pytest.raises(regret.InputError, match=next(iter(option))):
        study(regret.Plateau, **SPLIT | option)


def queries_of(train, test, **options):
    """Return the column names, the examples and the queries that two files' texts give."""
    Path("train.csv").write_text(train)
    Path("test.csv").write_text(test)
    (case,) = regret.Compare(**SPLIT | options).plan().cases
    stream, (examples,) = case.stream, case.questions.stop
    X = stream.X[:, : stream.known[examples - 1]]
    return stream.columns[: X.shape[1]], X[:examples].tolist(), X[examples:].tolist()


TRAIN = "x,kind,y\n1,a,1\n,b,2\n5,a,4\n"


def test_no_test_row_fills_a_gap_or_adds_a_column():
    columns, examples, queries = queries_of(TRAIN, "x,kind,y\n100,c,1\n,b,2\n")
    assert columns == ("x", "kind=a", "kind=b")
    assert examples == [[1, 1, 0], [1, 0, 1], [5, 1, 0]]
    assert queries == [[100, 0, 0], [3, 0, 1]]


def test_a_column_that_only_the_test_table_fills_is_no_feature():
    assert queries_of("x,z,y\n1,,1\n2,,2\n", "x,z,y\n3,7,1\n")[0] == ("x",)


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        ("x,y\n13/01/1970,1\n14/01/1970,2\n", "x,y\n01/02/1970,3\n", [[31]]),
        ("x;y\n1.234,5;1\n2,5;2\n", "x;y\n1.234;3\n", [[1234]]),
        ("x,y\n1.5,1\n2.25,2\n", "x;y\n3,25;3\n4,5;4\n", [[3.25], [4.5]]),
        ("x,y\n1,1\nb,2\nc,3\nd,4\n", "x,y\n1,3\n1,4\n1,5\n", [[1, 0, 0, 0]] * 3),
        ("x,y\n1,1\n2,2\n", "x,y\n,3\n", [[1.5]]),
    ],
    ids=["day first", "thousands", "saved otherwise", "text stays text", "empty column"],
)
def test_the_test_table_is_read_as_the_examples_were(train, test, expected):
    assert queries_of(train, test)[2] == expected


@pytest.mark.parametrize(
    ("test", "problem"),
    [
        ("x,y\n1,1\n2,2\n", "no column 'kind'"),
        ("x,kind,y\nlow,a,1\nhigh,b,2\n", "'x' holds text, but .* numbers"),
        ("x,kind,y\n1,a,1\n2,b,2\nlow,b,2\n", "Row 4, column 'x'"),
        ("x,kind,y\n1,a,1\n2,B,2\n", "Row 3, .* another spelling of 'b'"),
        ("x,kind,y\n1,a,\n2,b,\n", "No row has a value in 'y'"),
        ("x,kind,y\n1,a,3\n2,b,-9999\n", "-9999 .* row 3"),
    ],
)
def test_a_test_table_that_does_not_fit_is_refused_by_name(test, problem):
    with pytest.raises(regret.InputError, match=f"test.csv: .*{problem}"):
        queries_of(TRAIN, test)


def test_the_examples_settle_a_decimal_mark_even_if_another_column_has_another_type():
    data = {"x": [f"1.{n}34,5" for n in range(10)], "z": list("0123456789"), "y": np.arange(10.0)}
    test = {"x": ["1.250", "1.750"], "z": [1.0, 2.0], "y": [1.0, 2.0]}
    settings = regret.Compare(data=data, test=test, target="y", examples=10, learners="last")
    (case,) = settings.plan().cases
    assert case.stream.X[-2:, 0].tolist() == [1250, 1750]


@pytest.mark.parametrize(
    ("examples", "test", "expected"),
    [
        (["1.0", "2.0"], ["2", "1"], [[0, 1], [1, 0]]),
        (["1", "2.5"], ["2.50", "3"], [[0, 1], [0, 0]]),
        (["1.1", "2"], ["1.10", "1.1"], [[0, 0], [1, 0]]),
        (["01", "1"], ["1.0", "01"], [[0, 0], [1, 0]]),
        (["90071992547409921", "2"], ["90071992547409922", "2"], [[0, 0], [0, 1]]),
    ],
    ids=["whole", "padded", "test has both", "examples have both", "long codes"],
)
def test_a_category_is_the_same_if_each_table_writes_its_number_in_one_way(
    examples, test, expected
):
    files = (pl.DataFrame({"k": each, "y": [1, 2]}).write_csv() for each in (examples, test))
    assert queries_of(*files, categorical="k")[2] == expected


def test_a_category_is_the_same_as_a_float_and_as_an_integer():
    data, test = {"k": [1.0, 2.0], "y": [1, 2]}, {"k": [2, 1], "y": [1, 2]}
    settings = regret.Compare(data=data, test=test, target="y", categorical="k", learners="last")
    assert settings.plan().cases[0].stream.X[-2:].tolist() == [[0, 1], [1, 0]]


def test_the_examples_settle_no_decimal_mark_of_a_file_with_another_separator():
    assert queries_of("x;y\n1,5;1\n2,5;2\n", "x,y\n1.250,3\n2.500,4\n")[2] == [[1.25], [2.5]]
    with pytest.raises(regret.InputError, match="decimal mark or a thousands mark"):
        queries_of("x,y\n1.5,1\n2.5,2\n", "x;y\n1,250;3\n2,500;4\n")
