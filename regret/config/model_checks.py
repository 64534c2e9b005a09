"""Refuse a language model whose options do not suit its provider, its prompt or the loss."""

from regret.config.llm import LLM
from regret.config.prompt import Prompt
from regret.config.providers import PROVIDERS
from streams.errors import InputError, setting

_GREEDY_PARAMS = {"top_k": 1, "top_p": 0, "do_sample": False}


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


def check_messages(model: LLM, prompt: Prompt) -> None:
    """Raise `InputError` if a model cannot be sent the chat messages that a prompt has."""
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
