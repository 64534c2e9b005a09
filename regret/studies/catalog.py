"""The list of studies. Each becomes a command, which study files and reports know too."""

from regret.studies import compare, plateau, simulate
from regret.studies.study import Study

STUDIES: dict[str, type[Study]] = {
    "simulate": simulate.Simulate,
    "plateau": plateau.Plateau,
    "compare": compare.Compare,
}
