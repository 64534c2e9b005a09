"""Labels, which rename learners and datasets in a report."""

import re
import tomllib
from pathlib import Path

import pytest

import regret
from tests.analysis.report.helpers import SMALL, figure_texts
from tests.conftest import invoke, study

LABELS = {"knn_v5": "KNN (k=5)", "original1": "Wave & line", "m": "Modèle"}


@pytest.mark.parametrize("kind", SMALL, ids=lambda kind: kind.command)
def test_labels_change_every_table_and_figure_and_no_data(ask, kind):
    settings = {"learners": "knn_v5,last", "seeds": 2, "samples": 3, "temperature": 1}
    settings |= {"kind": kind, "prompts": "plain,named,explain", **SMALL[kind]}
    plain = ask("m=compatible:m", **settings)
    labelled = ask("m=compatible:m", label=LABELS, **settings)
    assert labelled.steps.equals(plain.steps)
    assert labelled.summary.equals(plain.summary)
    assert list(labelled.layouts) == list(plain.layouts)
    shown = [table.text(500) for table in labelled.tables.values()] + labelled.findings
    shown += [t.get_text() for name in plain.layouts for t in figure_texts(labelled.figure(name))]
    assert not re.search(r"knn_v5|original1|\bm\b", text := "\n".join(shown))
    assert all(label in text for label in LABELS.values())


def test_a_report_inherits_labels_and_width_and_can_change_them():
    line = "simulate --steps 5 --seeds 1 --datasets original1 --learners knn_v5,last --out run"
    invoke(f"{line} --comparator ridge --width column --label knn_v5=k=5 --label ridge=Ridge")
    assert "vs Ridge" in Path("run/tables/growth.md").read_text()
    assert "k=5" in Path("run/tables/growth.md").read_text()
    assert invoke("report run --learners last --label last=Latest --out new").exit_code == 0
    saved = tomllib.loads(Path("new/study.toml").read_text())
    assert saved["label"] == {"ridge": "Ridge", "last": "Latest"}
    assert saved["width"] == "column"
    assert "twocolumn" in Path("new/paper/main.tex").read_text()


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ({"lats": "x"}, "Did you mean 'last'"),
        ({"bagging": "x"}, "Unknown learner or dataset"),
        ({"last": " "}, "no text"),
        ({"last": "compatible:m"}, "two learners or datasets would be called"),
    ],
)
def test_a_bad_label_is_refused_before_any_request(ask, server, label, message):
    with pytest.raises(regret.InputError, match=message):
        ask(label=label)
    assert not server.seen


def test_a_joined_report_has_the_labels_of_all_its_runs():
    study(learners="last", label={"last": "Latest", "truth": "Oracle"}, comparator="truth", out="a")
    study(learners="ridge", label={"ridge": "Ridge"}, out="b")
    table = regret.Report(runs=["a", "b"]).run(quiet=True, report=False).tables["final_regret"]
    assert [row[0] for row in table.rows] == ["Latest", "Ridge"]
    assert "Oracle" in table.title


def test_a_models_label_names_its_prompt_only_if_it_has_several(ask):
    for prompts, shown in [("named", ["Model"]), ("plain,named", ["Model", "Model+named"])]:
        results = ask("m=compatible:m", prompts=prompts, learners="none", label={"m": "Model"})
        assert [row[0] for row in results.tables["loss"].rows] == shown
