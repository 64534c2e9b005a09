"""The LaTeX paper that a run writes."""

import re
import subprocess
from pathlib import Path

import pytest

from analysis.report.widths import WIDTHS
from tests.analysis.report.helpers import LONG, SMALL, text_files
from tests.conftest import study


def compiled(folder):
    for line in ["pdflatex -halt-on-error main", "bibtex main", *["pdflatex main"] * 2]:
        done = subprocess.run(line.split(), cwd=folder, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout, done.stdout
    assert "Warning" not in done.stdout, done.stdout
    assert b"Type 3" not in subprocess.check_output(["pdffonts", folder / "main.pdf"])
    return subprocess.check_output(["pdftotext", folder / "main.pdf", "-"], text=True)


def test_an_edited_paper_is_never_lost():
    study(learners="last", report=True)
    for number in (1, 2):
        Path("run/paper/methods.tex").write_text(f"mine {number}")
        study(learners="last", steps=10 + number, report=True)
    kept = sorted(Path("run/paper").rglob("*edited*"))
    assert [path.read_text() for path in kept] == ["mine 1", "mine 2"]
    assert "12 steps" in Path("run/paper/methods.tex").read_text()


def test_the_paper_has_two_tables_and_two_figures_before_its_appendix():
    main = text_files(study(learners="last", comparator="truth"))["paper/main.tex"]
    results, appendix = main.split(r"\begin{document}")[1].split(r"\appendix")
    assert re.findall(r"{tables/(\w+)", results) == ["verdict", "relative_loss"]
    assert re.findall(r"{figures/(\w+)", results) == ["verdict", "regret"]
    assert "tables/growth" in appendix


def test_nothing_is_shown_of_the_comparator_against_itself():
    results = study(datasets="bayes_linear", learners="bayes,last", comparator="online:bayes")
    files = text_files(results)
    assert not re.search(
        "bayes|calibration|width\\.pdf",
        " ".join(re.findall(r"{(?:tables|figures)/.*?}", files["paper/main.tex"])),
    )
    assert "figures/bands_bayes.png" in files
    for name in ("verdict", "growth", "final_regret", "regret", "fits"):
        assert not [row for row in results.tables[name].rows if "bayes" in row]
    for name in ("verdict", "regret", "excess"):
        assert "bayes" not in {m.learner for p in results.layouts[name]().panels for m in p.marks}


def test_the_methods_show_a_prompt_as_it_was_sent(ask, server):
    methods = text_files(ask(steps=4))["paper/methods.md"]
    (sent,) = (seen.prompt for seen in server.seen if seen.examples == 3)
    assert "At step 3 on original1, compatible:m was sent:" in methods
    assert "\n".join(f"    {line}" for line in sent.split("\n")) in methods


@pytest.mark.rendering
@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", SMALL, ids=lambda kind: kind.command)
def test_the_paper_compiles_by_itself_with_every_table_and_figure(ask, server, kind, width):
    server.respond = lambda seen: None if "task" in seen.prompt else "So {it} is $5 \\ " * 300
    hostile = "50% of \\input{x} #1 ~^ `$` <β> 模型"
    results = ask(
        f"{LONG[0][6:]}=compatible:m",
        kind=kind,
        learners=["knn", "heuristics", "linear", "ridge", "lasso", "poly"],
        datasets="online",
        seeds=2,
        prompts="plain,explain,own",
        prompt=[{"name": "own", "head": "The task: {{ '{' }} 100% & \\ #1\n"}],
        label={"last": hostile, "friedman1": hostile},
        width=width,
        report=True,
        **SMALL[kind],
    )
    text = compiled(Path("run/paper").rename("elsewhere"))
    assert len(re.findall(r"Table \d+:", text)) == len(results.tables)
    assert "was sent:" in text
    main = Path("elsewhere/main.tex").read_text()
    assert len(re.findall(r"Figure \d+:", text)) == main.count("\\regretfigure{figures/")
    assert main.count("\\regretfigure{figures/") >= len(results.layouts)
    assert "£" not in text
    assert "100% & \\\\ #1" in " ".join(text.split())
    assert "\\input{x}" in text
    assert "Vacareanu" in text
