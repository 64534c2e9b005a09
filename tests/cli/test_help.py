"""The text of `--help`, and shell completion."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regret
from regret.cli.commands import regret as cli
from regret.cli.examples import EXAMPLES
from regret.cli.options import given_options
from tests.conftest import invoke


def test_simulate_opens_with_examples_and_the_options_of_a_first_run():
    sections = re.split(r"\n\n(?=\S)", invoke("simulate --help").stdout)
    assert sections[1].startswith("Examples:")
    assert " ".join(re.findall(r"^  (?:-h, )?--(\S+)", sections[2], re.MULTILINE)) == (
        "steps datasets learners seeds data target llm budget dry-run out study help"
    )


@pytest.mark.parametrize("name", cli.commands)
def test_help_shows_every_option_in_whole_sentences_that_name_real_flags(name):
    shown = invoke(f"{name} --help").stdout
    options = [each for each in cli.commands[name].params if each.param_type_name == "option"]
    flags = {flag for option in options for flag in option.opts}
    for option in options:
        assert f"\n  {option.opts[0]} " in shown.replace(
            f"{option.opts[0]}\n", f"{option.opts[0]} "
        )
        assert re.fullmatch(r"[A-Z]\S* .+\.", option.help)
        assert "Python" not in option.help
        assert set(re.findall(r"--[\w-]+", option.help)) <= flags


def test_the_list_of_commands_cuts_no_summary_short():
    assert "..." not in invoke("--help").stdout.partition("Commands:")[2]


@pytest.mark.parametrize("line", [line for each in EXAMPLES.values() for line in each.values()])
def test_each_example_has_valid_options(line):
    _, name, *arguments = shlex.split(line)
    values = cli.commands[name].make_context(name, arguments).params
    if kind := getattr(regret, name.title(), None):
        values = {key: value for key, value in values.items() if key not in ("study", "dry_run")}
        kind(**given_options(kind, values))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash")
def test_tab_completes_commands_options_names_and_paths_in_bash():
    import pty

    Path("my_runs").mkdir()
    Path("my_table.csv").touch()
    lines = {
        "sim\t--lo\tsq\t--data my_t\t": "simulate --loss squared --data my_table.csv",
        "compare --learners last,adab\t--datasets diab\t": (
            "compare --learners last,adaboost --datasets diabetes"
        ),
        "report my_\t": "report my_runs/",
    }
    keys = 'eval "$(_REGRET_COMPLETE=bash_source regret)"\n'
    # Ctrl-A goes to the start of the line, so that the completed line is written and not run.
    keys += "".join(f"regret {typed}\x01echo >>completed \n" for typed in lines) + "exit\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HISTFILE": "", "INPUTRC": os.devnull, "TERM": "dumb"}
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, keys.encode())
        subprocess.run(
            ["bash", "--norc", "-i"],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=environment,
            start_new_session=True,
            timeout=60,
        )
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert Path("completed").read_text().splitlines() == [f"regret {x}" for x in lines.values()]
