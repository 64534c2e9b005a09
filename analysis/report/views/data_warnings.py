"""The findings on a table whose columns or order make learners look better than they are."""

from analysis.report.prose import Finding, listed
from analysis.report.views.scores import Scores


def data_warnings(view: Scores) -> list[Finding]:
    """Return a finding for each leak, row counter and sorted order that the run recorded."""
    warnings = []
    for dataset, info in view.data.datasets.items():
        if (table := info.table) is None:
            continue
        name = view.label(dataset)
        if leaks := table.leaking_features:
            warnings.append(
                [
                    f"In {name}, the target can be computed almost exactly from {listed(leaks)}, "
                    "so a low loss may show no skill.",
                    "If that is not known in time, leave it out with the option “exclude”.",
                ]
            )
        if counters := table.row_counters:
            warnings.append(
                [
                    f"In {name}, the values of {listed(counters)} only count the rows, which tells "
                    "a learner where it is in the file.",
                    "The option “exclude” leaves them out.",
                ]
            )
        if table.sorted_share:
            warnings.append(
                [
                    f"In {name}, {table.sorted_share:.0%} of the rows are sorted by the target, "
                    "which flatters a learner that follows the latest targets.",
                    "Unless that order is real, use the option “shuffle”.",
                ]
            )
    return [Finding(sentences, is_warning=True) for sentences in warnings]
