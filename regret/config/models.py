"""Pair each of a study's language models with its prompts, and fill in the study's defaults."""

import os
from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from regret.config.base import refuse_unused
from regret.config.llm import ADDRESS_OPTIONS, LLM, LOCAL_OPTIONS, LLMOptions
from regret.config.prompt import Prompt, built_in_prompts
from regret.config.providers import PROVIDERS
from regret.config.specs import first_duplicate
from regret.config.study import StudySettings
from streams.errors import InputError, setting, unknown

_GREEDY_PARAMS = {"top_k": 1, "top_p": 0, "do_sample": False}
_OLLAMA_PORT = 11434

_Settings = TypeVar("_Settings", bound=StudySettings)


def models_with_prompts(settings: StudySettings) -> list[tuple[LLM, Prompt]]:
    """Return a pair for each model and each of its prompts. Each pair is one learner."""
    models = _with_study_defaults(settings)
    pairs = [
        (model, prompt) for model in models for prompt in find_prompts(model.prompts, settings)
    ]
    for model, prompt in pairs:
        _check_messages(model, prompt)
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


def _check_messages(model: LLM, prompt: Prompt) -> None:
    if prompt.turns and model.completions:
        raise InputError(
            f"The prompt {prompt.name!r} has `turns`, which need the chat route. Leave out "
            f"{setting('completions')}."
        )
    if prompt.system and model.completions:
        raise InputError(
            f"The prompt {prompt.name!r} has a `system` message, which {setting('completions')} "
            "cannot send. Move its text to `head`."
        )
    if prompt.system and "system" in model.params:
        raise InputError(
            f"The prompt {prompt.name!r} and {setting('params')} both set `system`. Keep only one "
            "of them."
        )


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


def for_scoring(model: LLM, prompt: Prompt, name: str) -> LLM:
    """Return a model's options for giving probabilities, or raise `InputError` if it cannot.

    A server is asked on its completions route, for one token. The temperature is the one that
    leaves probabilities as they are, in case the server applies it to the prompt's.
    """
    decoding = [
        setting(option)
        for option in ("temperature", "max_tokens")
        if getattr(model, option) is not None
    ]
    decoding += [setting("samples")] if model.samples > 1 else []
    decoding += [f"the prompt's `{key}`" for key in ("explain", "answer") if getattr(prompt, key)]
    params = (
        model.params.keys() - {"chat_template_kwargs"}
        if model.is_local
        else model.params.keys() & {"temperature", "echo", "logprobs"}
    )
    decoding += [f"the parameter {key}" for key in sorted(params)]
    if not model.is_local and not model.provider.echoes:
        problem = "its provider does not return the probabilities of a prompt's own tokens"
    elif not model.is_local and (prompt.system or prompt.turns):
        problem = "a server is scored on its completions route, which takes no `system` or `turns`"
    elif decoding:
        problem = f"a scored model writes no reply, so {decoding[0]} does not apply"
    else:
        completions = model.completions or not model.is_local
        return model.model_copy(
            update={"completions": completions, "temperature": 1, "max_tokens": 1}
        )
    raise InputError(f"{name} cannot be scored by its log loss: {problem}. {as_conformal(name)}.")


def as_conformal(name: str) -> str:
    """Return the sentence that tells how to include a model that cannot be scored."""
    return (
        f"To include it in `simulate`, add conformal:{name} to {setting('learners')}. It is then "
        "asked for numbers, and its earlier errors turn them into distributions"
    )


def check_model(model: LLM) -> None:
    """Raise `InputError` if a model's options contradict each other or its provider."""
    if not model.url and not model.is_local:
        variable = model.provider.url_variable
        remedy = f"or the variable {variable}" if variable else "such as http://127.0.0.1:8000/v1"
        raise InputError(f"{model.model} needs {setting('base_url')}, {remedy}.")
    is_greedy = any(model.params.get(name) == value for name, value in _GREEDY_PARAMS.items())
    if model.samples > 1 and (is_greedy or model.params.keys() & {"seed", "random_seed"}):
        raise InputError(
            f"With these {setting('params')}, {setting('samples')} could pay {model.samples} "
            "times for the same answer. Leave out any seed, top_k=1, top_p=0 or do_sample=false."
        )
    if model.samples > 1 and not model.params.get("temperature", model.temperature):
        raise InputError(
            f"{setting('samples')} needs a {setting('temperature')} above 0, or all the samples "
            "would be the same."
        )
    if model.tier and (not model.provider.has_flex or "service_tier" in model.params):
        with_flex = " and ".join(name for name, each in PROVIDERS.items() if each.has_flex)
        raise InputError(
            f"{setting('tier')} does not apply to {model.model}. It works only with {with_flex}, "
            "and only if no parameter sets service_tier."
        )
    if model.completions and not model.provider.has_completions:
        raise InputError(
            f"{model.model} has no completions route. Leave out {setting('completions')}."
        )
