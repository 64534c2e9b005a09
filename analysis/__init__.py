"""From a table of steps to regret, growth, ranks, tables and figures. It never runs a learner."""

from analysis.growth import Fit, Growth, classify_growth

__all__ = ["Fit", "Growth", "classify_growth"]
