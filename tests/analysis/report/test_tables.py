"""What tables hold, and how they are laid out for LaTeX and the terminal."""

import re

import pytest

import regret
from analysis.report.tables import Table
from tests.conftest import row, study


@pytest.mark.parametrize(
    ("kind", "settings", "goes_on"),
    [
        (regret.Simulate, {"steps": 40, "comparator": "truth"}, lambda history: history.step < 3),
        (regret.Compare, {"seeds": 12}, lambda history: history.seed == 5),
        (regret.Plateau, {"seeds": 6, "sizes": [5, 20], "queries": 1}, lambda h: h.seed == 5),
    ],
    ids=["simulate", "compare", "plateau"],
)
def test_a_learner_that_stops_early_changes_no_other_rank_and_is_marked(kind, settings, goes_on):
    async def stops(history, query):
        return query[0] if goes_on(history) else 1 / 0

    others = ["linear", "knn_v4", "knn_v5", "average", "last"]
    without = study(kind, learners=others, **settings)
    results = study(kind, learners=[*others, stops], **settings)
    columns = ["learner", "rank", "shared_rows", "shared_mean_loss"]
    assert results.summary.filter(~results.summary["learner"].eq("stops"))[columns].equals(
        without.summary[columns]
    )
    assert row(results, "stops")["shared_rows"] < row(results, "last")["shared_rows"]
    marks = {
        regret.Simulate: {"regret": "[2 steps]", "final_regret": "[2 steps]"},
        regret.Compare: {"ranks": "†", "average_ranks": "†", "errors": "[1 seed]"},
        regret.Plateau: {"errors": "[1 seed]"},
    }
    for name, mark in marks[kind].items():
        marked = [cells for cells in results.tables[name].rows if mark in " ".join(cells)]
        assert len(marked) == 1
        assert "stops" in marked[0]


def test_a_wide_table_of_one_row_is_turned_and_not_cut():
    header = ["dataset", "learner", *(f"column {n}" for n in range(12))]
    table = Table("T", header, [["d", "m", *["1.23 [1.00, 1.50]"] * 12]], labels=2, width="column")
    assert table.latex().count(r"\begin{tabular}") == 1


def test_a_wrapped_name_gets_no_minus_sign():
    name = "local:HuggingFaceTB/SmolLM2-135M-Instruct-2024-10-31-0000-1111-2222"
    latex = Table("T", ["learner", "loss"], [[name, "-1.5"]] * 3, width="column").latex()
    assert r"\parbox" in latex
    assert re.findall(r"\$-\$.{3}", latex) == ["$-$1.5"] * 3


def test_the_default_grid_of_seven_datasets_is_not_split_at_100_columns():
    learners = [(name, "last") for name in ("gradient_boosting", "linear")]
    results = study(learners=learners, datasets="online", steps=40, comparator="truth", probes=0)
    grid = results.text(100).split("\n\n")[1]
    assert all(dataset.split("_")[-1] in grid for dataset in results.summary["dataset"])
    assert max(map(len, results.text(100).splitlines())) <= 100


def test_a_cell_is_coloured_by_its_word_and_a_name_is_not():
    rows = [["linear", "linear 1.0", "sublinear* 0.5", "inconclusive"]]
    text = Table("T", [*"abcd"], rows, is_coloured=True).text(colour=True)
    assert re.findall(r"\x1b\[(3\d)m(\w+)", text) == [("31", "linear"), ("32", "sublinear")]
