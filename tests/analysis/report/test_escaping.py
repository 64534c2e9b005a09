"""Special characters in names stay text in every output format."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from analysis.report.tables import Table
from analysis.report.text import file_name
from tests.conftest import contents, study
from tests.fake_server import error

NAMES = ["a_b & 50%", "<script>alert(1)</script>", "x|y", "$a$", "[red]", "=1+1", "org/model:tag"]
NAMES += ["_*a*_ `b`", "\\input{x} #1 ~^", "模型 é"]
TABLE = Table("T", ["learner", *NAMES], [[name, *["-1.5"] * len(NAMES)] for name in NAMES])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    learners = [(name, "ridge" if i % 2 else "last") for i, name in enumerate(NAMES)]
    study(
        learners=learners,
        datasets="friedman2,original1,regression_ni13",
        steps=25,
        seeds=2,
        comparator="truth",
        out=out,
        report=True,
    )
    return out


def test_control_characters_are_shown_as_text_in_every_output(ask, server):
    server.respond = lambda seen: (
        error(401, "bad\x1b[2J\x00") if seen.examples > 3 else seen.reply("a\x1b[2J\x00")
    )
    results = ask(prompts="explain", report=True, concurrency=1)
    texts = {
        f: data
        for f, data in contents("run").items()
        if f.suffix in (".html", ".csv", ".md", ".tex")
    }
    assert not any(byte in data for data in texts.values() for byte in (b"\x1b", b"\x00"))
    assert rb"bad\x1b[2J\x00" in texts[Path("run/report.html")]
    assert "\x1b" not in repr(results)


def test_markdown_shows_special_characters_as_text():
    tokens = MarkdownIt().enable("table").parse(TABLE.markdown())
    cells = [token.children for token in tokens if token.type == "inline"][2 : 2 + len(NAMES)]
    assert [[(child.type, child.content) for child in cell] for cell in cells] == [
        [("text", n)] for n in NAMES
    ]


def test_csv_holds_no_formula():
    rows = list(csv.reader(io.StringIO(TABLE.csv())))
    assert rows[0][1:] == [name.replace("=", "'=") for name in NAMES]
    assert rows[1][1] == "-1.5"


def test_terminal_tables_keep_every_name_and_fit_their_width():
    text = TABLE.text(80)
    assert all(name in text for name in NAMES)
    assert max(map(len, text.splitlines())) <= 80
    long = Table("T", ["a", "b"], [["x" * 200 + "\x1b[2J\n", "y" * 200]]).text(80)
    assert "\x1b" not in long
    assert max(map(len, long.splitlines())) <= 80
    assert long.count("y") == 200


def test_file_names_are_safe_and_distinct():
    names = {file_name(name) for name in [*NAMES, "org/model-tag", "../..", "A", "a"]}
    assert len(names) == len(NAMES) + 4
    assert all(
        name.replace("-", "_").isidentifier() or name[0] == "-" or name[0].isdigit()
        for name in names
    )


@pytest.mark.rendering
def test_the_latex_compiles_and_keeps_the_names(run):
    long = "local:HuggingFaceTB/SmolLM2-135M-Instruct"
    rows = [["regression_ni13", long, long, "14,629 [-13,412, 15,846]"]]
    (run / "tables" / "long.tex").write_text(Table("T", [*"abcd"], rows, labels=3).latex())
    inputs = "".join(f"\\input{{{table}}}\n" for table in run.glob("tables/*.tex"))
    Path("r.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{inputs}\\end{{document}}"
    )
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "r.tex"], capture_output=True, text=True, errors="replace"
    )
    assert log.returncode == 0, log.stdout
    assert "Overfull" not in log.stdout, log.stdout
    text = subprocess.check_output(["pdftotext", "-layout", "r.pdf", "-"], text=True)
    assert all(name in text for name in ["b & 50%", *NAMES[1:7]])


@pytest.fixture
def open_page(run):
    """Return a function that opens the run's page with no network. It must do nothing else."""
    from playwright.sync_api import sync_playwright

    events = []

    def open_at(width):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        for event in ("dialog", "pageerror", "console", "request"):
            page.on(event, lambda what: events.append(what))
        page.goto((run / "report.html").as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield open_at
        browser.close()
    assert len(events) == 1  # The page itself.


@pytest.mark.rendering
@pytest.mark.parametrize("width", [1300, 375])
def test_the_page_works_offline_in_a_browser(run, open_page, width):
    assert "\n=1+1" not in (summary := (run / "summary.csv").read_text())
    assert ",'=1+1," in summary
    page = open_page(width)
    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == NAMES
    assert page.locator("#picker button").all_inner_texts() == NAMES
    assert f"is that of “{NAMES[1]}” on" in page.inner_text("#findings")
    assert page.evaluate("document.scripts.length") == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("figure").first.bounding_box()["width"] > 0.9 * width


def picked(page):
    """Return the first table's picked names, and the figures that have a picked mark."""
    rows = page.locator("table").first.locator("tr.picked td:first-child").all_inner_texts()
    figures = page.locator("figure:has(path.picked)").all()
    return rows, {figure.get_attribute("data-figure") for figure in figures}


@pytest.mark.rendering
def test_a_learner_is_picked_out_everywhere_by_mouse_and_by_keyboard(open_page):
    page, name = open_page(1300), NAMES[1]
    everywhere = (
        [name],
        {"verdict", "regret", "excess", "loss", f"fits_{name}", f"predictions_{name}"},
    )
    curve = page.locator("[data-figure=regret] path[data-learners='1']").first
    assert picked(page) == ([], set())

    page.locator("table").first.locator("tbody tr").nth(1).hover()
    assert picked(page) == everywhere
    assert float(curve.evaluate("path => getComputedStyle(path).opacity")) < 0.5
    page.locator("#picker button").nth(1).click()
    page.locator("h1").hover()
    assert picked(page) == everywhere
    page.keyboard.press("Escape")
    assert picked(page) == ([], set())
    assert curve.evaluate("path => getComputedStyle(path).opacity") == "1"

    page.locator("[data-figure=verdict] path.target[data-learners='2']").first.hover(force=True)
    assert picked(page) == everywhere
    page.locator("h1").click()

    for key in ["Tab", "Tab", "Enter", "Tab"]:  # The second is chosen, and the third has the focus.
        page.keyboard.press(key)
    assert picked(page)[0] == NAMES[1:3]
    assert page.locator("button[aria-pressed=true]").all_inner_texts() == [name]
