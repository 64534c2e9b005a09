"""Lists of names, as users give them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence


def expand(names: Iterable[str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    """Each group's members in its place, and no name twice."""
    return list(dict.fromkeys(member for name in names for member in groups.get(name, [name])))


def repeated(names: Iterable[str]) -> str | None:
    """The first name that comes twice."""
    return next((name for name, count in Counter(names).items() if count > 1), None)
