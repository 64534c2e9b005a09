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
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.report.results import Results as Results
    from regret.api import Compare as Compare
    from regret.api import Export as Export
    from regret.api import Import as Import
    from regret.api import Plateau as Plateau
    from regret.api import Report as Report
    from regret.api import Simulate as Simulate
    from regret.api import Verify as Verify
    from regret.api import load_study as load_study
    from regret.commands.check_learner import check_learner as check_learner
    from regret.commands.status import load_status as load_status
    from regret.config.llm import LLM as LLM
    from regret.config.prompt import Prompt as Prompt
    from regret.learners.answers import Normal as Normal
    from regret.learners.answers import Quantiles as Quantiles
    from regret.learners.answers import Samples as Samples
    from regret.learners.base import History as History
    from regret.learners.estimator import Estimator as Estimator
    from streams.concepts import Concept as Concept
    from streams.errors import InputError as InputError

# Imported on first use, so that `--help` and each worker load only what they need.
_MODULES = {
    "Simulate": "regret.api",
    "Plateau": "regret.api",
    "Compare": "regret.api",
    "Report": "regret.api",
    "Import": "regret.api",
    "Export": "regret.api",
    "Verify": "regret.api",
    "load_study": "regret.api",
    "load_status": "regret.commands.status",
    "LLM": "regret.config.llm",
    "Prompt": "regret.config.prompt",
    "Concept": "streams.concepts",
    "Normal": "regret.learners.answers",
    "Samples": "regret.learners.answers",
    "Quantiles": "regret.learners.answers",
    "Estimator": "regret.learners.estimator",
    "History": "regret.learners.base",
    "check_learner": "regret.commands.check_learner",
    "Results": "analysis.report.results",
    "InputError": "streams.errors",
}
__all__ = list(_MODULES)


@cache  # A user's learner may look up `regret.Normal` at every step.
def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'regret' has no attribute {name!r}")
    require_own_packages()
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


def require_own_packages() -> None:
    """Raise `ImportError` if a user's own `analysis.py` or `streams.py` hides our package."""
    for package in ("analysis", "streams"):
        spec = importlib.util.find_spec(package)
        origin = Path(spec.origin) if spec and spec.origin else None
        if origin and origin.resolve().parent.parent != Path(__file__).resolve().parent.parent:
            raise ImportError(f"{origin} hides Regret's own `{package}` package: rename it.")
