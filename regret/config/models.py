"""Pair each of a study's language models with its prompts, and fill in the study's defaults."""

import os
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from regret.config.base import refuse_unused
from regret.config.llm import ADDRESS_OPTIONS, LLM, LOCAL_OPTIONS, LLMOptions
from regret.config.model_checks import check_messages
from regret.config.prompt import Prompt, built_in_prompts
from regret.config.specs import first_duplicate
from regret.config.study import StudySettings
from streams.errors import InputError, setting, unknown

_OLLAMA_PORT = 11434

_Settings = TypeVar("_Settings", bound=StudySettings)


def models_with_prompts(settings: StudySettings) -> list[tuple[LLM, Prompt]]:
    """Return a pair for each model and each of its prompts. Each pair is one learner."""
    models = _with_study_defaults(settings)
    pairs = [
        (model, prompt) for model in models for prompt in find_prompts(model.prompts, settings)
    ]
    for model, prompt in pairs:
        check_messages(model, prompt)
    # With no model, a study's prompts are for `regret export`.
    used = {prompt.name for _, prompt in pairs} if models else set(settings.prompts)
    for prompt in settings.prompt:
        if prompt.name not in used:
            raise InputError(
                f"The prompt {prompt.name!r} is not used. Add it to {setting('prompts')}."
            )
    return pairs


def find_prompts(names: Sequence[str], settings: StudySettings) -> list[Prompt]:
    """Look these names up among the built-in prompts and the study's own."""
    own: list[Prompt] = settings.prompt
    if name := first_duplicate([*built_in_prompts(), *(prompt.name for prompt in own)]):
        raise InputError(f"There is already a prompt called {name!r}. Rename yours.")
    known = built_in_prompts() | {prompt.name: prompt for prompt in own}
    for name in names:
        if name not in known:
            raise unknown("prompt", name, known)
    return [known[name] for name in dict.fromkeys(names)]


def default_prompt_names(settings: StudySettings) -> list[str]:
    """Return the study's `prompts`, or the prompts that it defines if it chooses none."""
    is_chosen = any("prompts" in each.model_fields_set for each in [settings, *settings.llm])
    if settings.prompt and not is_chosen:
        return [prompt.name for prompt in settings.prompt]
    return list(settings.prompts)


def _with_study_defaults(settings: StudySettings) -> list[LLM]:
    """Return each model, with the study's options wherever it has none of its own."""
    defaults = {name: getattr(settings, name) for name in LLMOptions.model_fields}
    addressed_provider = _addressed_provider(settings)
    if settings.llm and not any(llm.is_local for llm in settings.llm):
        refuse_unused(settings, LOCAL_OPTIONS, needs="a local: model")
    models = []
    for llm in settings.llm:
        options = dict(defaults)
        # An address or a key that was given for one server must never reach another.
        if llm.provider_name != addressed_provider or llm.is_local:
            options |= dict.fromkeys(ADDRESS_OPTIONS)
        elif llm.base_url and settings.base_url and llm.base_url != settings.base_url:
            options |= {"api_key_env": None, "header_env": None}
        if not llm.is_local:
            refuse_unused(llm, LOCAL_OPTIONS, needs=f"a local: model, and not {llm.model}")
            options |= dict.fromkeys(LOCAL_OPTIONS)
        options |= {name: getattr(llm, name) for name in llm.model_fields_set}
        models.append(LLM(**options))
    return models


def _addressed_provider(settings: StudySettings) -> str | None:
    """Return the provider that the study's own address, key and headers are meant for."""
    llms: list[LLM] = settings.llm
    providers = {llm.provider_name for llm in llms if not llm.base_url and not llm.is_local}
    for self_hosted in ("compatible", "ollama"):
        if self_hosted in providers:
            return self_hosted
    providers = providers or {llm.provider_name for llm in llms}
    if len(providers) > 1 and any(getattr(settings, name) for name in ADDRESS_OPTIONS):
        raise InputError(
            f"{setting('base_url')}, {setting('api_key_env')} and {setting('header_env')} could "
            "mean any of several providers. Give each model its own in a study file."
        )
    return min(providers, default=None)


def with_addresses_from_environment(settings: _Settings) -> _Settings:
    """Give each model that has no address the one that its vendor's own client would use.

    The address becomes a setting, so that the run's study file records it.
    """
    has_own_options = any(getattr(settings, name) for name in ADDRESS_OPTIONS)
    addressed_provider = _addressed_provider(settings) if has_own_options else None
    base_url, llms = settings.base_url, []
    for llm in settings.llm:
        url = None if llm.base_url else _address_from_environment(llm)
        if url and llm.provider_name == addressed_provider:
            base_url = base_url or url  # The study's key and headers must stay with this server.
        elif url:
            llm = llm.model_copy(update={"base_url": url})
        llms.append(llm)
    return settings.model_copy(update={"llm": llms, "base_url": base_url})


def _address_from_environment(llm: LLM) -> str | None:
    provider = llm.provider
    if not (url := os.environ.get(provider.url_variable, "").strip().rstrip("/")):
        return None
    try:
        if provider.wire == "ollama" and "://" not in url:  # It may be a host, a port, or both.
            parts = urlsplit(f"//{url}")
            host = parts.netloc if parts.hostname else f"127.0.0.1{parts.netloc}"
            url = f"http://{host}{'' if parts.port else f':{_OLLAMA_PORT}'}{parts.path}"
        url = url.removesuffix(provider.url_suffix) + provider.url_suffix
        return LLMOptions(base_url=url).base_url
    except ValueError as error:
        raise InputError(f"{provider.url_variable} is not a usable address. {error}") from None
