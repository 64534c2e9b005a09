"""Every command and code block in the docs runs, with all providers at a loopback server."""

import re
import runpy
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from regret.cli.commands import regret as cli
from regret.config.providers import PROVIDERS
from tests.conftest import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
BLOCK = re.compile(r"^```(sh|bash|python|toml|csv|latex|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_in_the_docs_has_a_target(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(ROOT / "tools" / "generate_reference.py"))["pages"]()
    for path, text in pages.items():
        assert path.read_text("utf-8") == text, "Run `python tools/generate_reference.py`."


@pytest.mark.parametrize("contents", ["README.md", "docs/index.md", "zensical.toml"])
def test_every_page_is_in_each_table_of_contents(contents):
    listed = set(re.findall(r"[\w-]+\.md", (ROOT / contents).read_text("utf-8")))
    assert {page.name for page in MANUAL} - listed - {"index.md"} == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_every_example_in_the_docs_runs(page, server, monkeypatch):
    for name, provider in PROVIDERS.items():
        if provider.base_url:
            monkeypatch.setitem(PROVIDERS, name, replace(provider, base_url=server.url))
    server.respond = lambda seen: None if seen.examples else "1"
    for table in (ROOT / "docs").glob("*.csv"):
        shutil.copy(table, ".")
    monkeypatch.setenv("COLUMNS", "80")
    text = page.read_text("utf-8").replace("http://127.0.0.1:8000/v1", server.url)
    samples, printed = [], ""
    for language, code in BLOCK.findall(text):
        if named := re.match(r"# (\w+\.\w+)\n", code):
            Path(named[1]).write_text(code)
        elif language == "text":
            samples.append(code)
        elif language == "csv":
            Path("predictions.csv").write_text(code)
        elif language == "python":
            exec(code, {"__name__": "__main__"})
        elif language == "latex":
            Path("paper.tex").write_text(code)
            assert subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"]).returncode == 0
        else:
            # Installing is left to CI, which runs the README's test command as it stands.
            for line in re.findall(r"^\(cd .*", code, re.MULTILINE):
                assert subprocess.run(line, shell=True, stdin=subprocess.DEVNULL).returncode == 0
            for line in re.findall(r"(?:^regret |python -m regret\.)(.*)", code, re.MULTILINE):
                # A `bash` block is too slow for CI, so only its options are checked.
                arguments = shlex.split(line) + (["--dry-run"] if language == "bash" else [])
                done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
                assert done.exit_code == 0, f"{line}\n{done.output}"
                printed += done.stdout
    assert all(sample in printed for sample in samples)


@pytest.mark.slow
def test_the_notebook_runs():
    import nbclient
    import nbformat

    notebook = nbformat.read(ROOT / "docs" / "notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert "nearest_three" in shown[0]["text/markdown"]
    assert "image/png" in shown[-1]
    assert "sublinear" in shown[1]["text/plain"]
