"""What Python users see of the settings: help, types and error messages."""

import inspect
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import regret
from tests.conftest import ROOT

SETTINGS = [
    regret.Simulate,
    regret.Plateau,
    regret.Compare,
    regret.Report,
    regret.Import,
    regret.Export,
    regret.LLM,
    regret.Prompt,
]


@pytest.mark.parametrize("kind", SETTINGS, ids=lambda kind: kind.__name__)
def test_help_shows_every_parameter_before_and_after_first_use(kind):
    for _ in range(2):
        assert list(inspect.signature(kind).parameters) == list(kind.model_fields)
        text = " ".join(pydoc.plain(pydoc.render_doc(kind)).replace("|", " ").split())
        for name, field in kind.model_fields.items():
            assert field.description
            assert f"{name} {field.description[:20]}" in text
        kind.model_rebuild(force=True)


@pytest.mark.slow
def test_a_type_checker_knows_the_parameters(monkeypatch):
    Path("script.py").write_text(
        "import regret\n"
        "regret.Simulate(datasets='a,b', learners=[len], llm='ollama:m', out='x', reuse='y')\n"
        "regret.Plateau(sizes=range(10, 50, 10), llm=regret.LLM(model='ollama:m', price=(1, 2)))\n"
        "regret.Report(runs=['x'], contrast=[('a', 'b')]), regret.Import(file='x.csv')\n"
        "regret.Simulate(step=5)\n"
    )
    # These libraries are in no signature that is checked here, and take most of mypy's time.
    Path("mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,transformers.*,numba.*,matplotlib.*,distributed.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = true\n"
    )
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    line = [sys.executable, "-m", "mypy", "--follow-imports=silent", "script.py"]
    complaint, summary = subprocess.run(line, capture_output=True, text=True).stdout.splitlines()
    assert 'script.py:5: error: Unexpected keyword argument "step"' in complaint
    assert summary.startswith("Found 1 error")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"first_seed": -1}, "`first_seed` should be"),
        ({"drift_width": 3}, "`drift_width` needs `drift='gradual'`"),
        ({"target": "y"}, "`target` does not apply: it needs `data`."),
        ({"llm": "compatible:m"}, "needs `base_url`"),
        ({"llm": "ollama:m", "params": {"n": 2}}, "`params` cannot set 'n', which Regret sets"),
        ({"learners": "last", "contrast": [("last", "x")]}, "learner in `contrast`"),
    ],
    ids=str,
)
def test_a_python_error_names_the_python_argument(settings, named):
    with pytest.raises(regret.InputError) as raised:
        regret.Simulate(**settings).run(quiet=True)
    assert named in str(raised.value)
    assert "--" not in str(raised.value)


@pytest.mark.parametrize("name", ["window", "drift_at", "drift_width", "concurrency", "retries"])
def test_a_whole_number_too_large_for_an_array_is_refused(name):
    with pytest.raises(regret.InputError, match=f"`{name}`"):
        regret.Simulate(drift="gradual", **{name: 10**30})
