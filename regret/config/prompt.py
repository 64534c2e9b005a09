"""The options of a prompt, and the paper's three built-in prompts."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from regret.config.base import CommaSeparated, Settings, in_form

_INSTRUCTION = (
    'The task is to provide your best estimate for "Output"'
    "{%% set about = %s | select | join(', ') %%}{%% if about %%} ({{ about }}){%% endif %%}. "
    "Please provide that and only that, without any additional text.\n\n\n\n\n"
)
_QUERY = "{% for name, value in columns %}{{ name }}: {{ value }}\n{% endfor %}Output:"
_FUNCTION = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def _true_as_text(value: Any) -> Any:
    return "true" if value is True else value


class Prompt(Settings):
    r"""A format for showing examples to a language model. The defaults give the paper's prompt.

    A prompt has three parts: `head`, `example` (once per example) and `query`. Each is a Jinja
    template. All three can use `names`, `target_name` and `dataset`. `example` and `query` can also
    use `features` and `columns`, and only `example` can use `target`.

    >>> Prompt(name="arrows", example="{{ features[0] }} -> {{ target }}\n",
    ...        query="{{ features[0] }} ->").order
    'stream'
    """

    name: Annotated[str, in_form(r"[\w-]+", "made of letters, digits, - and _")] = Field(
        description=(
            "Give the prompt this name. A model that uses it appears in the results as MODEL+NAME."
        ),
    )
    system: str = Field(default="", description="Send this plain text as a system message.")
    head: str = Field(
        default=_INSTRUCTION % "[target_name]",
        description=(
            "Start the prompt with this template. The default is the paper's instruction."
        ),
    )
    example: str = Field(
        default=_QUERY + " {{ target }}\n\n",
        description="Write each example with this template. The default is the paper's format.",
    )
    query: str = Field(
        default=_QUERY,
        description="Write the query with this template. The default is the paper's format.",
    )
    explain: bool = Field(
        default=False,
        description=(
            "Give the model room to reason, and read the answer from its closing sentence."
        ),
    )
    answer: str = Field(
        default="",
        description=(
            "Say how to find the number in a reply. Give a module:function, or a regular "
            "expression, whose last match is used."
        ),
    )
    turns: bool = Field(
        default=False,
        description=(
            "Send each example as two chat messages: the user's question and the assistant's "
            "answer."
        ),
    )
    examples: int | None = Field(
        default=None,
        ge=0,
        description="Show only this many of the latest examples. Give 0 to show none.",
    )
    order: Literal["stream", "reversed", "shuffled", "sorted", "nearest-last"] = Field(
        default="stream",
        description=(
            "Show the examples in this order. `sorted` puts the lowest target first, and "
            "`nearest-last` ends with the example that is nearest to the query."
        ),
    )
    features: Annotated[Sequence[int | str], CommaSeparated] | None = Field(
        default=None,
        description=(
            "Show only these features, in this order. Give their names, or their positions "
            "counted from 0."
        ),
    )
    labels: Annotated[
        Literal["true", "shuffled", "random", True], BeforeValidator(_true_as_text)
    ] = Field(
        default="true",
        description=(
            "Show each example with its true target, with another example's target, or with a "
            "random one."
        ),
    )
    scale: float = Field(
        default=1.0,
        description=(
            "Multiply the targets in the prompt by this number. The reply is converted back."
        ),
    )
    shift: float = Field(
        default=0.0,
        description=(
            "Add this number to the targets in the prompt, after `scale`. The reply is converted "
            "back."
        ),
    )
    decimals: int | None = Field(
        default=None,
        ge=0,
        le=15,
        description="Round the features and targets in the prompt to this many decimal places.",
    )
    anonymous: bool = Field(
        default=False, description="Hide the names of the features and of the target."
    )

    @field_validator("scale")
    @classmethod
    def _refuse_zero_scale(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("cannot be 0")
        return scale

    @field_validator("answer")
    @classmethod
    def _check_answer(cls, answer: str) -> str:
        try:
            groups = re.compile(answer).groups
        except re.error as error:
            raise ValueError(f"is not a regular expression ({error})") from None
        if groups > 1:
            raise ValueError("can have only one group, for the number. Write any others as (?:...)")
        return answer

    @property
    def answer_function(self) -> str | None:
        """The `module:function` that reads its replies, if `answer` is not a regular expression."""
        return self.answer if _FUNCTION.fullmatch(self.answer) else None

    @property
    def identity(self) -> str:
        """A key that changes when the prompt is edited. A built-in prompt's is its name."""
        if self.name in built_in_prompts():
            return self.name
        given = self.model_dump_json(exclude_defaults=True)
        return f"{self.name}:{hashlib.sha256(given.encode()).hexdigest()[:16]}"


@cache
def built_in_prompts() -> dict[str, Prompt]:
    """Return the built-in prompts by name. To add one, add an entry here."""
    prompts = [
        Prompt(name="plain"),
        Prompt(name="named", head=_INSTRUCTION % "[target_name, dataset]"),
        Prompt(name="explain", head="", explain=True),
    ]
    return {prompt.name: prompt for prompt in prompts}
