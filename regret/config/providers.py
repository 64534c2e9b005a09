"""The catalog of LLM providers."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Provider:
    """One provider's address, key, API format and billing rules. A new one is one entry below."""

    base_url: str | None
    key_variables: tuple[str, ...] = ()
    """The environment variables that may hold its API key. The first that is set is used."""
    wire: Literal["openai", "anthropic", "ollama", "local"] = "openai"
    """The API format that it speaks, as in `regret.llm.providers.wire`."""
    prices: str | None = None
    """The provider's id in the genai-prices package, if it is listed there."""
    max_tokens_field: str = "max_tokens"
    """The name of the request field that holds the output limit."""
    initial_max_tokens: int = 256
    """The output limit that is used until the model is seen to need more for thinking."""
    vendor: str = ""
    """The maker of its models. If empty or `ROUTER`, a model's name has to show its maker."""
    url_variable: str = ""
    """The environment variable from which the vendor's own client takes another address."""
    url_suffix: str = ""
    """What that client adds to the variable's value."""
    has_n: bool = True
    """False if a request cannot ask for several samples."""
    has_completions: bool = True
    echoes: bool = False
    """True if its completions route may return the log-probabilities of a prompt's own tokens."""
    has_flex: bool = False
    """True if it offers the cheaper and slower flex tier."""
    reports_cost: bool = False
    """True if a reply's `usage.cost` is the amount charged, in dollars."""
    price_margin: float = 1.0
    """A request may cost this many times its listed price, depending on where it is served."""
    unseen_surcharge: float = 1.0
    """The most that its listed prices are multiplied by, in a way that no reply shows."""
    format_1_url: str = ""
    """Its address in Regret 0.1, if that was different. Old replies are stored under it."""
    no_truncation: dict[str, Any] = field(default_factory=dict)
    """The request fields that make the server refuse, and not shorten, what does not fit."""
    neutral_sampling: dict[str, Any] = field(default_factory=dict)
    """The request fields that switch off any penalty or cut-off that the server has by default."""
    routing_field: str = ""
    """The request field whose value keeps a stream's requests with one prompt cache."""
    routing_header: str = ""
    """The header for that, if there is no such field."""
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def hosted(self) -> bool:
        """True if the provider needs an API key, and so bills for requests."""
        return bool(self.key_variables)


ROUTER = "router"
REGIONAL_SURCHARGE = 1.1
"""Anthropic and OpenAI multiply their prices by this for requests that must stay in one region."""
_NEUTRAL = {"top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
STANDARD_SAMPLING_FIELDS = tuple(_NEUTRAL)
"""OpenAI's format has these fields, so a server that refuses the others may well take them."""
_NEUTRAL_OPEN_MODEL = _NEUTRAL | {"top_k": 0, "min_p": 0, "repetition_penalty": 1}
_NEUTRAL_OWN_SERVER = _NEUTRAL_OPEN_MODEL | {
    "top_k": -1,  # SGLang refuses 0.
    # The rest are llama.cpp's.
    "repeat_penalty": 1,
    "typical_p": 1,
    "top_n_sigma": -1,
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "mirostat": 0,
}
_REFUSE_OVERFLOW = {"context_length_exceeded_behavior": "error"}

PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        prices="openai",
        max_tokens_field="max_completion_tokens",
        initial_max_tokens=4096,
        vendor="openai",
        url_variable="OPENAI_BASE_URL",
        has_flex=True,
        routing_field="prompt_cache_key",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        wire="anthropic",
        prices="anthropic",
        initial_max_tokens=4096,
        vendor="anthropic",
        url_variable="ANTHROPIC_BASE_URL",
        url_suffix="/v1",
        has_n=False,
        price_margin=REGIONAL_SURCHARGE,
        has_completions=False,
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        prices="openrouter",
        vendor=ROUTER,
        has_n=False,
        has_flex=True,
        reports_cost=True,
        price_margin=2.0,
        no_truncation={
            "plugins": [{"id": "context-compression", "enabled": False}],
            "transforms": [],
        },
        neutral_sampling=_NEUTRAL_OPEN_MODEL,
        routing_field="session_id",
        headers={"X-OpenRouter-Metadata": "enabled"},  # The reply then names its host.
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY",),
        prices="google",
        vendor="google",
        initial_max_tokens=4096,
        neutral_sampling={"top_p": 1},
    ),
    "azure": Provider(
        None,
        ("AZURE_OPENAI_API_KEY",),
        prices="azure",
        max_tokens_field="max_completion_tokens",
        initial_max_tokens=4096,
        url_variable="AZURE_OPENAI_ENDPOINT",
        url_suffix="/openai/v1",
        unseen_surcharge=1.2,  # For a deployment in the EU's data zone.
    ),
    "deepinfra": Provider(
        "https://api.deepinfra.com/v1/openai",
        ("DEEPINFRA_TOKEN", "DEEPINFRA_API_KEY"),
        neutral_sampling=_NEUTRAL_OPEN_MODEL,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        prices="deepseek",
        initial_max_tokens=4096,
        vendor="deepseek",
        has_n=False,
        has_completions=False,
    ),
    "fireworks": Provider(
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        prices="fireworks",
        echoes=True,
        no_truncation=_REFUSE_OVERFLOW,
        neutral_sampling=_NEUTRAL_OPEN_MODEL,
    ),
    "groq": Provider(
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        prices="groq",
        max_tokens_field="max_completion_tokens",
        url_variable="GROQ_BASE_URL",
        url_suffix="/openai/v1",
        has_n=False,
        has_completions=False,
        neutral_sampling={"top_p": 1},
    ),
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        prices="mistral",
        has_completions=False,
        neutral_sampling=_NEUTRAL,
        routing_field="prompt_cache_key",
    ),
    "together": Provider(
        "https://api.together.ai/v1",
        ("TOGETHER_API_KEY",),
        prices="together",
        echoes=True,
        format_1_url="https://api.together.xyz/v1",
        no_truncation=_REFUSE_OVERFLOW,
        neutral_sampling=_NEUTRAL_OPEN_MODEL,
    ),
    "xai": Provider(
        "https://api.x.ai/v1",
        ("XAI_API_KEY",),
        prices="x-ai",
        vendor="x-ai",
        has_completions=False,
        routing_header="x-grok-conv-id",
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        wire="ollama",
        max_tokens_field="num_predict",
        initial_max_tokens=32,
        url_variable="OLLAMA_HOST",
        has_n=False,
        no_truncation={"truncate": False, "shift": False},
        neutral_sampling=_NEUTRAL | {"top_k": 0, "min_p": 0, "repeat_penalty": 1},
    ),
    "compatible": Provider(
        None, initial_max_tokens=32, echoes=True, neutral_sampling=_NEUTRAL_OWN_SERVER
    ),
    "local": Provider(None, wire="local", initial_max_tokens=32, has_n=False),
}
