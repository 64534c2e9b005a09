"""From the log-probabilities of a passage's tokens to the log loss of each target in it."""

import bisect
import itertools
import math
from collections.abc import Sequence

from regret.llm.errors import CannotScoreError, FatalError
from regret.llm.prompts.passages import Target
from regret.llm.reply import Score


def scored_tokens(ends: Sequence[int], target: Target, *, earliest: int = 0) -> range:
    """Return the tokens that hold a target's text, the character before it and the one after.

    `ends` has the position at which each token ends. The character after shows that the number is
    whole. The one before may share a token with some numbers and not with others, so it always
    counts, unless it comes before `earliest`.
    """
    first = bisect.bisect_right(ends, max(target.start - 1, earliest))
    last = bisect.bisect_right(ends, target.stop)
    if last == len(ends) or ends[last] > target.example_end:
        raise FatalError(
            "its tokenizer joins the end of a target to the next example, whose text would then "
            "be scored too. End the prompt's `example` with a line break"
        )
    return range(max(first, 1), last + 1)  # The very first token has no probability.


def score_of(number: str, log_probabilities: Sequence[float | None]) -> Score:
    """Return a target's score, given the log-probabilities of its `scored_tokens`."""
    nats = -sum(math.nan if each is None else each for each in log_probabilities)
    if not 0 <= nats < math.inf:
        raise FatalError(f"it gives the target {number} no valid log-probability")
    return Score(number, nats)


def scores_in_echo(
    text: str, targets: Sequence[Target], tokens: list[str], log_probabilities: list[float | None]
) -> tuple[Score, ...]:
    """Return the targets' scores from the tokens that a server has echoed.

    The server may put special tokens before the text, and generated ones after it. Its own offsets
    count those, or are missing, so the text is looked for. That also shows that none was cut.
    """
    wanted = text.lstrip()
    found = "".join(tokens).find(wanted)
    if found < 0 or len(tokens) != len(log_probabilities):
        raise CannotScoreError("its server does not return the log-probabilities of a whole prompt")
    ends = list(itertools.accumulate(map(len, tokens), initial=len(text) - len(wanted) - found))[1:]
    spans = (scored_tokens(ends, target) for target in targets)
    return tuple(
        score_of(text[target.start : target.stop], log_probabilities[span.start : span.stop])
        for target, span in zip(targets, spans, strict=True)
    )
