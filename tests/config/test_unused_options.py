"""An option that would have no effect is refused."""

import shlex

import pytest
from click.testing import CliRunner

import regret
from regret.api import STUDY_TYPES
from regret.cli.commands import regret as cli
from tests.conftest import ROOT, report, study

FLATS = f"--data {ROOT}/docs/flats.csv --target price"
MODEL = "--llm compatible:m --base-url http://127.0.0.1:1"
# Each option that can go unused, with a command in which it does.
SOMETIMES_UNUSED = {
    "features": "simulate --features a",
    "exclude": "compare --exclude a",
    "missing": "simulate --missing a",
    "categorical": f"simulate {FLATS} --features area --categorical rooms",
    "real": "simulate --real NA",
    "merge_spellings": f"simulate {FLATS} --features area --merge-spellings town",
    "sheet": f"simulate {FLATS} --sheet 1",
    "header_row": "simulate --header-row 2",
    "time": f"simulate {FLATS} --time 1 --shuffle",
    "group": "simulate --datasets diabetes --group sex",
    "first_seed": f"simulate {FLATS} --group town --first-seed 2",
    "anonymous": f"simulate {FLATS} --anonymous",
    "encoding": "simulate --datasets diabetes --encoding cp1251",
    "decimal_mark": "simulate --decimal-mark ,",
    "date_format": f"simulate {FLATS} --date-format %Y%m%d",
    "test": "compare --test test.csv",
    "target": "simulate --target y",
    "data": f"simulate {FLATS} --data other.csv",
    "noise": f"simulate {FLATS} --noise 1",
    "drift": "simulate --datasets diabetes --drift abrupt",
    "drift_at": "simulate --drift-at 5",
    "drift_width": "simulate --drift abrupt --drift-width 5",
    "shuffle": "simulate --shuffle",
    "seeds": f"simulate {FLATS} --seeds 5",
    "lags": f"simulate {FLATS} --lags 1 --shuffle",
    "delay": f"simulate {FLATS} --lags 2,24 --delay 2",
    "steps": "simulate --steps 5 --steps 6",
    "probes": "simulate --probes 100 --comparator none",
    "settle": f"simulate {MODEL} --settle 100 --comparator online:compatible:m",
    "queries": "plateau --redraw --queries 5",
    "llm_queries": f"plateau {MODEL} --queries 5 --llm-queries 6",
    "step_timeout": f"simulate {MODEL} --learners none --step-timeout 5",
    "params": f"simulate {MODEL} --param a=1 --param a=2",
    "retry_invalid": "simulate --retry-invalid",
    "completions": "simulate --completions",
    "prompts": "simulate --prompts named",
    "tier": "simulate --llm anthropic:claude-haiku-5-5 --tier flex",
    "dtype": f"simulate {MODEL} --dtype float32",
    "device": f"simulate {MODEL} --device cpu",
    "price": "simulate --price 1,1",
    "base_url": "simulate --llm local:m --base-url http://127.0.0.1:1",
    "api_key_env": "simulate --llm local:m --api-key-env KEY",
    "header_env": "simulate --header-env a=KEY",
    **{name: f"simulate --llm local:m --{name} 5" for name in ("timeout", "retries", "patience")},
    **{
        name: f"simulate --{name.replace('_', '-')} 5"
        for name in ("budget", "afresh", "temperature", "samples", "max_tokens")
    },
}
ALWAYS_USED = {
    *("out", "reuse", "datasets", "learners", "llm", "prompt", "decimals", "window"),
    *("loss", "on_invalid", "contrast", "comparator", "sizes", "tolerance", "redraw", "examples"),
    *("width", "label"),
}
HARMLESS = {"workers": 1, "cluster": "tcp://127.0.0.1:1", "plain": True}
HARMLESS |= {"concurrency": 5, "rpm": 5, "tpm": 5}


def test_every_option_is_listed_as_always_used_or_sometimes_unused():
    assert {name for kind in STUDY_TYPES for name in kind.model_fields} == {
        *SOMETIMES_UNUSED,
        *ALWAYS_USED,
        *HARMLESS,
    }


@pytest.mark.parametrize("name", SOMETIMES_UNUSED)
def test_an_option_that_would_do_nothing_is_refused(name):
    done = CliRunner().invoke(cli, [*shlex.split(SOMETIMES_UNUSED[name]), "--dry-run"])
    assert done.exit_code == 2
    assert f"--{name.replace('_', '-')}"[:7] in done.stderr


def test_an_unused_setting_of_a_learner_or_model_is_refused():
    for settings, message in [
        ({"learners": {"use": "last", "min_examples": 3}}, "`min_examples` is for estimators"),
        ({"llm": {"model": "local:m", "timeout": 5}}, "`timeout` does not apply"),
        ({"llm": {"model": "ollama:m", "retries": 1}, "retries": 2}, "does not set its own"),
    ]:
        with pytest.raises(regret.InputError, match=message):
            study(**settings)


@pytest.mark.parametrize("name", HARMLESS)
def test_an_option_that_only_paces_the_work_is_accepted_with_nothing_to_pace(name):
    chosen = (
        {"learners": "none", "llm": "local:m"} if name in ("workers", "cluster", "plain") else {}
    )
    assert regret.Compare(datasets="original1", **chosen, **{name: HARMLESS[name]}).plan().cases


def test_a_report_accepts_workers_with_nothing_to_fit():
    study(regret.Compare, learners="last")
    assert report(["run"], workers=2).complete
