"""Fixtures and helper functions for all the tests."""

import importlib.metadata
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest
from click.testing import CliRunner

import regret
from regret.cli.commands import regret as cli
from regret.config import study_file
from regret.config.providers import PROVIDERS
from regret.engine.jobs.refits import scheduler
from regret.learners import catalog
from regret.llm import retries
from tests.fake_server import FakeServer

ROOT = Path(__file__).parent.parent
KEY = "sk-test-0123456789abcdef"
PAID = {"budget": 100, "price": [1, 2]}

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Give each test its own folder, and replace every provider's key and address with fakes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "back_off_seconds", lambda failures: 0.002)
    monkeypatch.setattr(scheduler, "_COMPILING_SECONDS", 0)
    for name, provider in PROVIDERS.items():
        if provider.base_url:
            monkeypatch.setitem(PROVIDERS, name, replace(provider, base_url="http://127.0.0.1:1"))
        if provider.url_variable:
            monkeypatch.delenv(provider.url_variable, raising=False)
        for variable in provider.key_variables:
            monkeypatch.setenv(variable, f"{KEY}-{variable}")


@pytest.fixture
def paper():
    """Return the folder of the paper's released files, or skip the test if there is none."""
    folder = ROOT.parent / "shared" / "paper"
    if not folder.is_dir():
        pytest.skip(
            "the paper's released results, which have no licence, are not beside the project"
        )
    return folder


@pytest.fixture
def fits(monkeypatch):
    """Return a list that records the size of each lasso fit made in this process."""
    from sklearn.linear_model import Lasso

    sizes, fit = [], Lasso.fit
    monkeypatch.setattr(Lasso, "fit", lambda self, X, y: sizes.append(len(y)) or fit(self, X, y))
    return sizes


@pytest.fixture
def few_candidates(monkeypatch):
    """Limit the catalog, and so the comparator's candidates, to a few cheap learners."""
    names = ("linear", "lasso", "knn_v1", "knn_v4", "average", "last", "random", "kernel_ridge")
    monkeypatch.setattr(catalog, "CATALOG", {name: catalog.CATALOG[name] for name in names})


@pytest.fixture
def next_release(tmp_path_factory, monkeypatch):
    """Make Regret's version number 99.0.0, by putting other package metadata first on the path."""
    site = tmp_path_factory.mktemp("site")
    metadata = site / "regret_sim-99.0.0.dist-info" / "METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Metadata-Version: 2.1\nName: regret-sim\nVersion: 99.0.0\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setattr(
        study_file, "_installed_versions", study_file._installed_versions.__wrapped__
    )
    assert importlib.metadata.version("regret-sim") == "99.0.0"


@pytest.fixture
def server():
    """Start a fake provider on a loopback port."""
    server = FakeServer()
    yield server
    server.close()


@pytest.fixture
def ask(server):
    """Return a function that runs a small study with an LLM at the fake server."""

    def run(llm="compatible:m", kind=regret.Simulate, **settings):
        settings = {"learners": "last", "base_url": server.url} | settings
        return study(kind, llm=llm, **settings)

    return run


def study(kind=regret.Simulate, report=False, **settings):
    """Run a small study into the folder `run`, and return its results."""
    small = {"seeds": 1, "out": "run"}
    if "data" not in settings:
        small["datasets"] = "original1"
    if kind is regret.Simulate:
        small |= {"steps": 10, "comparator": "none"}
    return kind(**small | settings).run(quiet=True, report=report)


def report(runs="run", **settings):
    """Analyse stored runs again without writing files, and return the results."""
    return regret.Report(runs=runs, **settings).run(quiet=True, report=False)


def predictions(results, learner):
    """Return one learner's predictions as an array."""
    return results.steps.filter(learner=learner)["prediction"].to_numpy()


def row(results, learner, **where):
    """Return a learner's first row of the summary as a dictionary."""
    return results.summary.filter(learner=learner, **where).row(0, named=True)


def wait_for(condition):
    """Wait until `condition()` is true, and fail after a minute."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def contents(folder):
    """Return the bytes of every file under a folder, by path."""
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def command(line, *more):
    """Return the arguments that run `regret LINE` in a new process."""
    return [sys.executable, "-m", "regret", *line.split(), *map(str, more)]


def shell(line, *more, **options):
    """Run `regret LINE` in a new process, and capture its output."""
    options = {"stdin": subprocess.DEVNULL, "env": os.environ | {"COLUMNS": "80"}} | options
    return subprocess.run(command(line, *more), capture_output=True, text=True, **options)


def invoke(line):
    """Run `regret LINE` in this process, and capture its output."""
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False, env={"COLUMNS": "80"})
