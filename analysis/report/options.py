"""`ReportOptions`: the choices with which a run's data is scored and shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from analysis.losses import Loss
from analysis.report.widths import WidthName


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Everything that the analysis needs besides the run's data."""

    loss: Loss
    drop_runs: bool
    """If true, one invalid step removes that whole seed from a learner's results."""
    contrasts: Sequence[tuple[str, str]]
    """The pairs of learners to contrast. If empty, each is contrasted with the best."""
    tolerance: float
    """In a plateau study, the share by which loss on the plateau may exceed the final loss."""
    width: WidthName
    labels: Mapping[str, str]
    """The names to show in tables and figures for some of the learners and datasets."""
    catalog: Sequence[str]
    """The names of the built-in learners, in the order that fixes their colours."""
    search: Sequence[str]
    """The variants in a parameter search. If there are many, figures show only the best."""
    dataset_groups: Mapping[str, Sequence[str]]
    """In a comparison study, the named sets of datasets over which ranks are averaged."""
    regret_version: str
    """The version of Regret that the methods credit with the analysis."""
    has_settle: bool = False
    """True if the run was allowed to send probes to its language models."""
    spell_option: Callable[[str, object], str] = "{}={}".format
    """Writes an option and its value as the user would give them: as a flag, or in Python."""

    def label(self, name: str) -> str:
        """Return the name to show for a learner or a dataset."""
        return self.labels.get(name, name)
