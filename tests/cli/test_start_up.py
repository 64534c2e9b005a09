"""What a command imports when it starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import regret
from tests.conftest import command, shell


@pytest.mark.parametrize("line", ["list", "simulate --help", "--help"])
def test_help_and_list_import_nothing_heavy(line):
    arguments = [sys.executable, "-X", "importtime", "-m", "regret", *line.split()]
    done = subprocess.run(arguments, capture_output=True, text=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "click" in imported
    assert not imported & {"sklearn", "scipy", "numba", "polars", "matplotlib", "aiohttp", "torch"}
    assert line == "list" or "numpy" not in imported


def test_a_users_analysis_py_that_hides_our_package_is_named():
    Path("analysis.py").write_text("raise SystemExit('my script ran')")
    done = shell("simulate")
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "analysis.py hides" in done.stderr


def test_a_public_name_is_checked_for_hidden_packages_only_at_its_first_use(monkeypatch):
    first = regret.Normal
    monkeypatch.setattr(regret, "require_own_packages", pytest.fail)
    assert regret.Normal is first


def test_a_stored_run_loads_no_library_that_it_does_not_use():
    line = command("simulate --steps 4 --seeds 1 --datasets regression_ni22 --learners lasso")
    subprocess.run(line, check=True, capture_output=True)
    again = subprocess.run([sys.executable, "-X", "importtime", *line[1:]], capture_output=True)
    loaded = {row.split()[-1] for row in again.stderr.decode().splitlines() if row.strip()}
    assert again.returncode == 0
    assert "polars" in loaded
    assert not loaded & {"sklearn", "numba", "matplotlib"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a fork server")
def test_a_first_run_imports_scikit_learn_once():
    line = command(
        "simulate --steps 4 --seeds 1 --datasets original1 --learners lasso --comparator ridge"
    )
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(line, capture_output=True, text=True, env=environment)
    loaded = [row.split()[-1] for row in done.stderr.splitlines() if row.strip()]
    assert done.returncode == 0
    assert loaded.count("sklearn.utils.validation") == 1
