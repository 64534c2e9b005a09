"""Online-learning regret of LLMs, scikit-learn models and heuristics on regression streams.

>>> import regret, tempfile
>>> study = regret.Simulate(
...     datasets=["friedman1"], learners=["linear", "knn_v5"], comparator="truth",
...     out=tempfile.mkdtemp(),
... )
>>> study.run(quiet=True, report=False).summary["learner", "best_fit"].rows()
[('linear', 'linear'), ('knn_v5', 'linear')]
"""

import importlib
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.results import Results as Results
    from regret.learners.base import History as History
    from regret.learners.checks import check_learner as check_learner
    from regret.learners.estimator import Estimator as Estimator
    from regret.llm.spec import LLM as LLM
    from regret.studies.settings import Compare as Compare
    from regret.studies.settings import Import as Import
    from regret.studies.settings import Plateau as Plateau
    from regret.studies.settings import Report as Report
    from regret.studies.settings import Simulate as Simulate
    from regret.studies.toml import load_study as load_study
    from streams.errors import InputError as InputError

# Imported on first use, so that `--help` and each worker load only what they need.
_HOMES = {
    **dict.fromkeys(
        ["Simulate", "Plateau", "Compare", "Report", "Import"], "regret.studies.settings"
    ),
    "load_study": "regret.studies.toml",
    "LLM": "regret.llm.spec",
    "Estimator": "regret.learners.estimator",
    "History": "regret.learners.base",
    "check_learner": "regret.learners.checks",
    "Results": "analysis.results",
    "InputError": "streams.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regret' has no attribute {name!r}")
    require_own_packages()
    return getattr(importlib.import_module(_HOMES[name]), name)


def require_own_packages() -> None:
    """Our two other packages have names that a researcher's own scripts may have too."""
    for package in ("analysis", "streams"):
        spec = importlib.util.find_spec(package)
        origin = Path(spec.origin) if spec and spec.origin else None
        if origin and origin.resolve().parent.parent != Path(__file__).resolve().parent.parent:
            raise ImportError(f"{origin} hides Regret's own `{package}` package: rename it.")
