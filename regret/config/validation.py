"""Refuse options that would have no effect on a study, so that none is silently ignored."""

from regret.config.base import Requirement, StudyContents, refuse_unused
from regret.config.llm import LLMOptions
from regret.config.requirements import NEEDS_MODEL, NEEDS_SERVER
from regret.config.study import StudySettings

_ONLY_PACE_REQUESTS = ("concurrency", "rpm", "tpm")
"""These can change no result and no bill, so they are harmless where nothing uses them."""


def check_unused_options(study: StudyContents) -> None:
    """Raise `InputError` if an option was given and one of its requirements is not met."""
    settings: StudySettings = study.settings
    for name, field in type(settings).model_fields.items():
        if name in _ONLY_PACE_REQUESTS:
            continue
        if name in LLMOptions.model_fields:
            _check_model_default(study, name, needs_server=NEEDS_SERVER in field.metadata)
            continue
        for requirement in field.metadata:
            if isinstance(requirement, Requirement):
                _check(study, name, requirement)
    for llm in settings.llm:
        if llm.is_local:
            fields = LLMOptions.model_fields.items()
            for_a_server = [name for name, field in fields if NEEDS_SERVER in field.metadata]
            unused = [name for name in for_a_server if name not in _ONLY_PACE_REQUESTS]
            refuse_unused(llm, unused, needs=f"a server, and {llm.model} has none")


def _check(study: StudyContents, name: str, requirement: Requirement) -> None:
    if not requirement.is_met(study):
        refuse_unused(study.settings, [name], needs=requirement.describe())


def _check_model_default(study: StudyContents, name: str, *, needs_server: bool) -> None:
    """Refuse a study-wide default for language models if no model would inherit it."""
    settings: StudySettings = study.settings
    if name == "prompts" and settings.prompt and not settings.llm:  # They are for `export`.
        return
    _check(study, name, NEEDS_MODEL)
    models = settings.llm
    if needs_server:
        _check(study, name, NEEDS_SERVER)
        models = [llm for llm in models if not llm.is_local]
    if all(name in llm.model_fields_set for llm in models):
        refuse_unused(settings, [name], needs="a model that does not set its own value for it")
