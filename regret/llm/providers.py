"""Where each provider is, and how it differs. A new one is one row here."""

from dataclasses import dataclass, field
from typing import Any, Literal

NEVER = "(?!)"


@dataclass(frozen=True)
class Provider:
    base_url: str | None
    key_variables: tuple[str, ...] = ()
    """Having a key is what makes a provider hosted, and so billed."""
    wire: Literal["openai", "anthropic", "ollama", "local"] = "openai"
    prices: str | None = None
    """Its name in genai-prices."""
    cap_field: str = "max_tokens"
    first_cap: int = 256
    """Output tokens allowed until the model is seen to need more for thinking."""
    fixed_temperature: str = NEVER
    """Matches the models known to reject a temperature. Others are found out when they do."""
    marks_cache: str = NEVER
    """Matches the models that cache a prefix only where it is marked."""
    no_truncation: dict[str, Any] = field(default_factory=dict)
    """Request fields that turn silent truncation into an error."""

    @property
    def hosted(self) -> bool:
        return bool(self.key_variables)


_REFUSE_OVERFLOW = {"context_length_exceeded_behavior": "error"}

PROVIDERS: dict[str, Provider] = {
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        prices="openai",
        cap_field="max_completion_tokens",
        first_cap=4096,
        fixed_temperature=r"o\d|gpt-[5-9]",
        marks_cache=r"gpt-(5\.([6-9]|\d\d)|[6-9])",
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_KEY",),
        wire="anthropic",
        prices="anthropic",
        first_cap=4096,
        fixed_temperature=r"claude-(opus-4-[7-9]\b|[a-z]+-[5-9])",
        marks_cache="",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        prices="openrouter",
        no_truncation={
            "plugins": [{"id": "context-compression", "enabled": False}],
            "transforms": [],
        },
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY",),
        prices="google",
        first_cap=4096,
    ),
    "deepinfra": Provider(
        "https://api.deepinfra.com/v1/openai", ("DEEPINFRA_TOKEN", "DEEPINFRA_API_KEY")
    ),
    "fireworks": Provider(
        "https://api.fireworks.ai/inference/v1",
        ("FIREWORKS_API_KEY",),
        prices="fireworks",
        no_truncation=_REFUSE_OVERFLOW,
    ),
    "mistral": Provider("https://api.mistral.ai/v1", ("MISTRAL_API_KEY",), prices="mistral"),
    "together": Provider(
        "https://api.together.xyz/v1",
        ("TOGETHER_API_KEY",),
        prices="together",
        no_truncation=_REFUSE_OVERFLOW,
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        wire="ollama",
        cap_field="num_predict",
        first_cap=32,
        no_truncation={"truncate": False, "shift": False},
    ),
    "compatible": Provider(None, first_cap=32),
    "local": Provider(None, wire="local", first_cap=32),
}
