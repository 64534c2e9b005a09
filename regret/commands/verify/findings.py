"""The result of `verify`, and its formatting as text."""

import textwrap
from dataclasses import dataclass, field

from analysis.report.text import counted, one_line


@dataclass(repr=False)
class Verification:
    """What `verify` found in a folder, mostly as lists of sentences."""

    checked: list[str] = field(default_factory=list)
    """Each sentence describes something that was checked."""
    differences: list[str] = field(default_factory=list)
    """Each sentence describes a mismatch that was found."""
    unchecked: list[str] = field(default_factory=list)
    """Each sentence describes something that could not be checked, and why."""
    verdicts_checked: bool = True
    """False if the verdicts, or any answers that they rest on, are among the `unchecked`."""

    @property
    def passed(self) -> bool:
        """True if no difference was found, even if some things could not be checked."""
        return not self.differences

    def include(self, other: "Verification", *, place: str = "") -> None:
        """Append another verification's sentences to this one, each prefixed with `place`."""
        for name in ("checked", "differences", "unchecked"):
            getattr(self, name).extend(place + sentence for sentence in getattr(other, name))
        self.verdicts_checked &= other.verdicts_checked

    def text(self, width: int = 80) -> str:
        """Format the findings as bulleted sections and a final outcome, `width` columns wide."""
        sections = {
            "Checked": self.checked,
            "Could not check": self.unchecked,
            "Differences": self.differences,
        }
        lines = []
        for heading, sentences in sections.items():
            if sentences:
                lines += [f"{heading}:", *(_bullet(each, width) for each in sentences), ""]
        return "\n".join([*lines, self._outcome()])

    def _outcome(self) -> str:
        if not self.passed:
            return f"FAILED: {counted(len(self.differences), 'difference')}."
        if not self.verdicts_checked:
            return "No difference was found, but not all verdicts could be checked."
        return (
            "No difference was found, but not everything could be checked."
            if self.unchecked
            else "Passed."
        )

    def __repr__(self) -> str:
        return self.text()


def _bullet(sentence: str, width: int) -> str:
    """Format a sentence as a list item, wrapped to `width` columns."""
    return textwrap.fill(
        one_line(sentence),
        width,
        initial_indent="- ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
