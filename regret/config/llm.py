"""The options of a language model."""

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import tomli_w
from pydantic import Field, field_validator

from regret.config.base import MODELS, REQUESTS, CommaSeparated, Flag, Names, Settings, in_form
from regret.config.providers import PROVIDERS, Provider
from regret.config.requirements import NEEDS_SERVER
from regret.config.secrets import secrets_in
from regret.config.traits import Traits, traits_of
from streams.errors import InputError, setting, unknown

LOCAL_OPTIONS = ("dtype", "device")
ADDRESS_OPTIONS = ("base_url", "api_key_env", "header_env")
"""These options belong to one server, and must never be applied to another."""
MAX_SAMPLES = 100
RETRIES, PATIENCE = 12, 900
_TIMEOUT, _FLEX_TIMEOUT = 300, 900
_SLOWEST_TOKENS_PER_SECOND = 128_000 / 3600
"""Anthropic's own client allows a reply this long, for each token of its output limit."""
_VARIABLE = r"^[A-Z_][A-Z0-9_]*$"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RESERVED = {"model", "messages", "prompt", "stream", "n", "max_tokens", "max_completion_tokens"}
"""Regret sets these request fields itself."""
_FLAG = Flag(section=MODELS)
_LIMIT, _SECONDS = Flag(section=REQUESTS), Flag("SECONDS", section=REQUESTS)
_Prices = Annotated[Sequence[Annotated[float, Field(ge=0)]], CommaSeparated]


def _parse_param(text: str) -> tuple[str, Any]:
    """Split NAME=VALUE. The value is JSON if it can be read as that, and otherwise text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError("--param needs NAME=VALUE, such as reasoning_effort=low.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _parse_header(text: str) -> tuple[str, str]:
    name, _, variable = text.partition("=")
    return name, variable


class LLMOptions(Settings):
    """The options of a language model. A study has them too, as defaults for its models."""

    base_url: Annotated[str | None, Flag("URL", section=MODELS), NEEDS_SERVER] = Field(
        default=None,
        description=(
            "Send requests to the server at this address, such as http://127.0.0.1:8000/v1. The "
            "default is the provider's own address."
        ),
    )
    api_key_env: Annotated[
        str | None,
        in_form(_VARIABLE, "the name of an environment variable, such as MY_KEY, and not the key"),
        _FLAG,
        NEEDS_SERVER,
    ] = Field(
        default=None,
        description=(
            "Read the API key from this environment variable. The default is the provider's "
            "usual one, which `regret list` shows."
        ),
    )
    header_env: Annotated[
        dict[str, str] | None,
        Flag("NAME=VARIABLE", "repeated", _parse_header, section=MODELS),
        NEEDS_SERVER,
    ] = Field(
        default=None,
        description="Send an extra header, whose value is read from an environment variable.",
    )
    afresh: Annotated[str | None, Flag("TAG", section=MODELS)] = Field(
        default=None,
        min_length=1,
        description=(
            "Ask the model again without reusing earlier replies, and store the new ones under "
            "this tag, which is any word. Give the same tag later to reuse the new replies."
        ),
    )
    completions: Annotated[bool, _FLAG] = Field(
        default=False,
        description=(
            "Ask for a text completion instead of a chat reply. Small models often do much "
            "better this way."
        ),
    )
    prompts: Annotated[Names, Flag("A,B", "list", section=MODELS)] = Field(
        default=["plain"],
        min_length=1,
        description=(
            'Run each model with these prompts. "plain" is the prompt of the paper, "named" adds '
            'the name of the dataset, and "explain" lets the model explain its answer. A study '
            'file can define others. The default is the prompts that it defines, or else "plain".'
        ),
    )
    concurrency: Annotated[int, _LIMIT, NEEDS_SERVER] = Field(
        default=8,
        ge=1,
        le=1000,
        description="Keep at most this many requests in flight to each server.",
    )
    rpm: Annotated[int | None, _LIMIT] = Field(
        default=None, ge=1, description="Send at most this many requests per minute to each model."
    )
    tpm: Annotated[int | None, _LIMIT] = Field(
        default=None, ge=1, description="Use at most this many tokens per minute for each model."
    )
    timeout: Annotated[float, _SECONDS, NEEDS_SERVER] = Field(
        default=_TIMEOUT,
        gt=0,
        description=(
            f"Wait this many seconds for each reply. The default is {_TIMEOUT}, or more with a "
            "high output limit or the flex tier."
        ),
    )
    retries: Annotated[int, _LIMIT, NEEDS_SERVER] = Field(
        default=RETRIES, ge=0, description="Retry a failed request up to this many times."
    )
    patience: Annotated[float | None, _SECONDS, NEEDS_SERVER] = Field(
        default=None,
        ge=0,
        description=(
            "If a server is down, wait up to this many seconds for it. The default is "
            f"{PATIENCE}, or 0 if you lower `retries`."
        ),
    )
    temperature: Annotated[float | None, _FLAG] = Field(
        default=None,
        ge=0,
        description=(
            "Sample replies at this temperature. The default is 0, if the model allows that."
        ),
    )
    samples: Annotated[int, _FLAG] = Field(
        default=1,
        ge=1,
        le=MAX_SAMPLES,
        description=(
            "Ask for this many replies at each step, which together form a distribution. More "
            "than one needs a `temperature` above 0."
        ),
    )
    max_tokens: Annotated[int | None, _FLAG] = Field(
        default=None,
        ge=1,
        description=(
            "Limit each reply to this many tokens. By default, Regret chooses a limit and raises "
            "it for a model that reasons."
        ),
    )
    params: Annotated[
        dict[str, Any], Flag("NAME=JSON", "repeated", _parse_param, section=MODELS)
    ] = Field(default={}, description="Add a field to each request, as in reasoning_effort=low.")
    tier: Annotated[Literal["flex"] | None, Flag(section=REQUESTS, position=2)] = Field(
        default=None,
        description="Use the provider's flex tier, which gives slower replies at half the price.",
    )
    price: Annotated[_Prices | None, Flag("IN,OUT", section=REQUESTS, position=1)] = Field(
        default=None,
        min_length=2,
        max_length=3,
        description=(
            "Set the model's prices in dollars per million tokens: for input, for output and, "
            "optionally, for cached input. The default is the listed price."
        ),
    )
    dtype: Annotated[Literal["float32", "bfloat16", "float16"] | None, _FLAG] = Field(
        default=None,
        description=(
            "Run a local model in this precision. The default is float32 on a CPU, and the "
            "model's own precision on a GPU."
        ),
    )
    device: Annotated[
        str | None, in_form(r"[a-z]+(:\d+)?", "a device such as cpu or cuda:1"), _FLAG
    ] = Field(
        default=None,
        description=(
            "Run a local model on this device, such as cpu or cuda:1. `auto` spreads it over all "
            "GPUs. The default is a GPU if there is one."
        ),
    )

    @field_validator("base_url")
    @classmethod
    def _check_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("must look like http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError(
                "is saved with the run, so it cannot hold a key or a query. Pass a key with "
                f"{setting('api_key_env')}"
            )
        return url.rstrip("/")

    @field_validator("header_env")
    @classmethod
    def _check_headers(cls, headers: dict[str, str] | None) -> dict[str, str] | None:
        for name, variable in (headers or {}).items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not re.fullmatch(_VARIABLE, variable):
                raise ValueError(
                    "needs the name of a header and the name of an environment variable, such as "
                    "x-team=MY_TEAM"
                )
            if name.lower() in ("host", "content-length", "content-type", "transfer-encoding"):
                raise ValueError(f"cannot set {name!r}")
        return headers

    @field_validator("params")
    @classmethod
    def _check_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_RESERVED & set(params)):
            raise ValueError(
                f"cannot set {taken[0]!r}, which Regret sets itself. See {setting('max_tokens')} "
                f"and {setting('samples')}"
            )
        try:
            json.dumps(params, allow_nan=False)
            tomli_w.dumps(params)
        except (TypeError, ValueError):
            raise ValueError(
                "must be JSON with no null in it, because study.toml cannot store one"
            ) from None
        return params


class LLM(LLMOptions):
    """A language model with its own address, limits and parameters.

    Pass it as a study's `llm`. An option that you leave out takes the study's value.

    >>> LLM(model="ollama:llama3.2:1b", rpm=60).model_name
    'llama3.2:1b'
    """

    model: str = Field(description="Use this model, written as PROVIDER:MODEL.")
    name: str | None = Field(
        default=None, description="Give the model this name in the results. The default is `model`."
    )

    @field_validator("model")
    @classmethod
    def _known_provider(cls, model: str) -> str:
        provider, _, name = model.partition(":")
        if not name:
            example = f"local:{model}" if "/" in model else "openai:gpt-6-luna"
            raise InputError(
                f"The language model {model!r} must be PROVIDER:MODEL, such as {example}."
            )
        if provider not in PROVIDERS:
            raise unknown("provider", provider, PROVIDERS)
        return model

    @property
    def provider_name(self) -> str:
        return self.model.partition(":")[0]

    @property
    def model_name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.provider_name]

    @property
    def traits(self) -> Traits:
        """What is documented of the model, as far as its name shows which one it is."""
        return traits_of(self.provider, self.model_name, self.params)

    @property
    def is_local(self) -> bool:
        """True if the model runs in this process, with no server."""
        return self.provider.wire == "local"

    @property
    def url(self) -> str:
        """The address that requests go to: `base_url`, or the provider's default."""
        return self.base_url or self.provider.base_url or ""

    @property
    def address(self) -> str:
        """The normalised `url`, or an empty string if that is the provider's default.

        >>> LLM(model="compatible:m", base_url="http://localhost:8000/v1").address
        'http://127.0.0.1:8000'
        """

        def normalise(url: str) -> str:
            parts = urlsplit(url)
            host = "127.0.0.1" if parts.hostname in _LOOPBACK else parts.hostname
            port = parts.port or (443 if parts.scheme == "https" else 80)
            return f"{parts.scheme}://{host}:{port}{parts.path.removesuffix('/v1')}"

        address = normalise(self.url)
        return "" if address == normalise(self.provider.base_url or "") else address

    @property
    def has_key(self) -> bool:
        """True if requests carry a key or other credentials, and so may be billed."""
        return bool(
            self.provider.hosted or self.api_key_env or self.header_env or secrets_in(self.params)
        )

    @property
    def further_fields(self) -> dict[str, Any]:
        """The user's extra request fields: `params`, and the service tier.

        The tier is kept out of `params`, so that a reply from one tier is reused for any other.
        """
        return self.params | ({"service_tier": self.tier} if self.tier else {})

    def seconds_for_a_reply(self, output_tokens: int) -> float:
        """Return one request's timeout. The default rises for a long reply, or the flex tier.

        >>> [round(LLM(model="openai:m").seconds_for_a_reply(limit)) for limit in (4096, 25_000)]
        [300, 703]
        """
        if self.timeout != _TIMEOUT:
            return self.timeout
        usual = _FLEX_TIMEOUT if self.tier else _TIMEOUT
        return max(usual, output_tokens / _SLOWEST_TOKENS_PER_SECOND)

    @property
    def outage_seconds(self) -> float:
        """How long to keep retrying while the server is down: `patience`, or its default."""
        if self.patience is not None:
            return self.patience
        return PATIENCE if self.retries >= RETRIES else 0
