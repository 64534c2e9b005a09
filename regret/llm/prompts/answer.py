"""A prompt's own way to take the answer from a reply: a regular expression, or a function."""

import re
from collections.abc import Callable
from typing import Any

from regret.config import user_code
from regret.config.prompt import Prompt
from streams.errors import InputError, describe


class AnswerReader:
    """Returns the text of the number in a reply, or None, as a prompt's `answer` says."""

    def __init__(self, prompt: Prompt) -> None:
        """Compile the regular expression, or import the function, which runs the user's code."""
        self._pattern = re.compile(prompt.answer, re.MULTILINE)
        self.function: Callable[[str], Any] | None = None
        self.error = ""
        """The first exception that the function raised. Such a reply counts as invalid."""
        if name := prompt.answer_function:
            self.function = user_code.load(name)
            if not callable(self.function):
                raise InputError(
                    f"The `answer` of the prompt {prompt.name!r} is not a function. Name a "
                    "function that takes the text of a reply."
                )

    def __call__(self, reply: str) -> str | None:
        if self.function is None:
            matches: list[str] = self._pattern.findall(reply)
            return matches[-1] if matches else None
        try:
            answer = self.function(reply)
        except Exception as error:  # The reply is paid for, and must be stored all the same.
            self.error = self.error or describe(error)
            return None
        return None if answer is None else str(answer)
