"""From a table of steps to regret, growth, ranks, tables and figures. It never runs a learner."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analysis.growth import Fit, Growth, classify_growth

__all__ = ["Fit", "Growth", "classify_growth"]


def __getattr__(name: str) -> Any:
    """Imported on first use, as `--help` reads the names of the losses and has no use for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'analysis' has no attribute {name!r}")
    return getattr(importlib.import_module("analysis.growth"), name)
