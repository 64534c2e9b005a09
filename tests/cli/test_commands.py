"""The command line: its outputs, exit statuses and error messages."""

import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import regret
from regret.cli.commands import regret as cli
from tests.conftest import ROOT, invoke, study


def test_simulate_writes_every_output_and_repeats_from_its_study_file():
    # With no compiled kernel on disk, the command would refit plainly and differ in the last bits.
    study(learners="linear")
    line = (
        "--steps 25 --datasets friedman1,regression_ni22 --seeds 2 --learners linear,mlp_wide1,last"
    )
    done = subprocess.run(
        [sys.executable, "-m", "regret.simulate", *line.split(), "--comparator", "ridge"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert done.stdout.startswith(
        "Verdict on regret over steps 6 to 25 (absolute loss, in-sample ridge comparator)"
    )
    assert "\x1b" not in done.stdout
    assert "Fits (steps and comparators): " in done.stderr
    assert "Warning" not in done.stderr
    assert "\x1b" not in done.stderr
    out = Path("results/simulate")
    steps, summary = pl.read_parquet(out / "steps.parquet"), pl.read_csv(out / "summary.csv")
    assert steps.height == 300
    assert summary.height == 6
    assert {"status", "comparator_loss", "cumulative_regret", "target", "loss"} <= set(
        steps.columns
    )
    assert {"comparator", "best_fit", "r2_sqrt", "exponent_low", "verdict"} <= set(summary.columns)
    for name in [
        "report.html",
        "tables/verdict.tex",
        "figures/excess.png",
        "figures/verdict.png",
        "tables/growth.tex",
        "tables/regret.md",
        "figures/regret.pdf",
    ]:
        assert (out / name).stat().st_size
    assert "scikit-learn" in tomllib.loads((out / "study.toml").read_text())["versions"]

    assert invoke(f"simulate --study {out}/study.toml --out again").exit_code == 0
    assert pl.read_parquet("again/steps.parquet").equals(steps)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate --steps 0", "--steps should be greater than or equal to 1"),
        ("simulate --steps 2000000", "less than or equal to 1000000"),
        ("simulate --steps 1000000 --seeds 100", "the limit is 20,000,000"),
        ("simulate --steps many", "--steps should be a valid integer"),
        ("simulate --stepz 5", "--steps"),
        ("simulate --datasets freidman1", "Did you mean 'friedman1'"),
        ("simulate --learners gradient_bosting", "Did you mean 'gradient_boosting'"),
        ("simulate --learners nowhere:thing", "Cannot load nowhere:thing"),
        ("simulate --learners os:sep", "needs `fit` and `predict`"),
        ("simulate --learners none", "no learner"),
        ("simulate --comparator hindsite", "Did you mean 'hindsight'"),
        ("simulate --contrast linear,polly", "Did you mean 'poly'"),
        ("simulate --llm gpt-4", "PROVIDER:MODEL"),
        ("simulate --llm opnai:x", "Did you mean 'openai'"),
        ("simulate --llm compatible:x", "needs --base-url"),
        ("simulate --llm compatible:x --base-url localhost:1", "must look like"),
        ("simulate --data nothing.csv --target y", "Cannot read nothing.csv"),
        (f"simulate --data {ROOT}/docs/flats.csv", "--data needs --target"),
        ("simulate --datasets diabetes --comparator truth", "true function of diabetes"),
        ("simulate --delay 100", "--delay must be less"),
        ("simulate --param stop=null", "--param must be JSON with no null"),
        ("simulate --contrast linear", "--contrast has too few values."),
        ("simulate --price 1", "--price should have at least 2 items, not 1."),
        ("simulate --api-key-env sk-123", "--api-key-env must be the name of an environment"),
        ("simulate --noise nan", "--noise"),
        ("simulate --study nothing.toml", "Cannot read nothing.toml"),
        ("compare --learners hedge,last", "only `simulate`"),
        ("plateau --sizes 10,x", "--sizes"),
        ("report nowhere", "not a run's folder"),
        ("report", "at least one run"),
        ("import x.csv", "--out DIR"),
    ],
)
def test_a_bad_command_line_exits_with_2_and_names_the_cause(line, message):
    done = invoke(line)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not done.stdout


def test_a_paid_run_exits_with_2_without_a_budget_and_with_1_if_incomplete(server):
    line = "simulate --steps 3 --learners last --comparator none"
    line += f" --llm openai:gpt-6-luna --base-url {server.url}"
    assert " 63 " in invoke(f"{line} --dry-run").stdout
    assert invoke(line).exit_code == 2
    assert invoke(f"{line} --budget 0").exit_code == 1
    assert not server.seen
    assert "incomplete" in Path("results/simulate/report.html").read_text()


def test_a_repeated_list_option_adds_to_the_list():
    line = "compare --seeds 2 --learners last --learners average --datasets friedman1 --seeds 2"
    done = CliRunner().invoke(cli, line.split())
    assert done.exit_code == 0
    assert "last" in done.stdout
    assert "average" in done.stdout


SMALL = "simulate --datasets original1 --seeds 1 --steps 3 --learners last --comparator none"


def test_a_flag_switches_off_what_a_study_file_switches_on():
    Path("s.toml").write_text("plain = true")
    assert invoke(f"{SMALL} --study s.toml --no-plain").exit_code == 0
    assert not regret.load_study("results/simulate/study.toml").plain


def test_a_dry_run_refuses_a_bad_label():
    done = invoke(f"{SMALL} --label lasst=Last --dry-run")
    assert done.exit_code == 2
    assert "Did you mean 'last'?" in done.stderr


def test_a_label_with_a_byte_order_mark_is_drawn():
    assert invoke(f"{SMALL} --label last=\ufeffLast").exit_code == 0
