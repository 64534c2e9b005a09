"""`export` writes prompts, and `import` reads their answers."""

import json
import re
from pathlib import Path

import pytest

import regret
from tests.commands.test_report import edited_after_seed_2
from tests.conftest import predictions, study
from tests.llm.prompts.helpers import FLATS, STUDY, run


def test_exported_questions_come_back_through_import():
    Path("s.toml").write_text(STUDY)
    run("simulate --study s.toml")
    run("export results/simulate --name far --prompts arrows --out q.jsonl")
    questions = [*map(json.loads, Path("q.jsonl").read_text().splitlines())]
    assert len(questions) == 24
    assert "target" not in questions[0]
    assert questions[0]["system"] == "Numbers only."

    def answer(questions, count):
        for question in questions[:count]:
            question["prediction"] = float(re.search("= (.*);", question["prompt"])[1])
        Path("a.jsonl").write_text("\n".join(map(json.dumps, questions)))
        return regret.Import(file="a.jsonl").run(quiet=True, report=False)

    answer(questions, 20)
    still_open = list(
        regret.Export(run="results/simulate", name="far", prompts="arrows").questions()
    )
    assert still_open == questions[20:]
    results = answer(still_open, 4)
    assert predictions(results, "far+arrows") == pytest.approx(
        results.steps.filter(learner="last")["prediction"][[*range(20, 24), *range(20)]]
    )
    assert len(run("export results/simulate --name far").splitlines()) == 24
    with pytest.raises(regret.InputError, match="exists"):
        regret.Export(run="results/simulate", out="q.jsonl").write()
    Path("s.toml").write_text(STUDY.replace("reversed", "sorted"))
    assert "far" not in run("simulate --study s.toml")
    with pytest.raises(regret.InputError, match="'arrows' has been edited"):
        answer(questions, 24)
    Path("s.toml").write_text(STUDY)
    assert "far+arrows" in run("simulate --study s.toml")
    run("simulate --study s.toml --noise 1")
    with pytest.raises(regret.InputError, match=r"Row 1 .* does not match this run"):
        answer(questions, 24)


def test_data_that_has_changed_is_not_exported():
    FLATS.write_csv("t.csv")
    study(data="t.csv", target="price", learners="last")
    assert len(list(regret.Export(run="run").questions())) == 4
    FLATS.reverse().write_csv("t.csv")
    with pytest.raises(regret.InputError, match="has changed"):
        list(regret.Export(run="run").questions())


def test_an_export_does_not_outlive_an_edit_that_changes_only_later_seeds():
    settings = {"seeds": 3, "steps": 2, "learners": "last", "comparator": "none", "out": "run"}
    first, edited = (regret.Simulate(datasets=edited_after_seed_2(k), **settings) for k in (1, 50))
    first.run(quiet=True, report=False)
    questions = list(regret.Export(run="run", study=first).questions())
    with pytest.raises(regret.InputError, match="has changed"):
        list(regret.Export(run="run", study=edited).questions())
    edited.run(quiet=True, report=False)
    Path("a.jsonl").write_text("\n".join(json.dumps(q | {"prediction": 1}) for q in questions))
    with pytest.raises(regret.InputError, match=r"Row 5 .* does not match this run"):
        regret.Import(file="a.jsonl", out="run").run(quiet=True, report=False)


def test_a_study_of_python_objects_is_exported_and_its_samples_imported():
    def flat(rng):
        return regret.Concept(lambda rng, n: rng.normal(size=n), lambda X: 0 * X)

    prompt = {"name": "p", "shift": 100}
    chosen = {"sizes": [4], "queries": 5, "seeds": 1, "out": "run"}
    plateau = regret.Plateau(datasets=[flat], learners="last", prompt=prompt, **chosen)
    plateau.run(quiet=True, report=False)
    with pytest.raises(regret.InputError, match="study=study"):
        list(regret.Export(run="run").questions())
    questions = regret.Export(run="run", study=plateau, llm_queries=3).questions()
    lines = [json.dumps(question | {"samples": [101, 102, None, 106]}) for question in questions]
    Path("a.jsonl").write_text("\n".join(lines))
    steps = regret.Import(file="a.jsonl", out="run").run(quiet=True, report=False).steps
    assert (
        steps.filter(learner="exported+p")["prediction", "samples"].rows() == [(2, [1, 2, 6])] * 3
    )
