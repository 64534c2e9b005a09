"""The notes that a report needs on how a language model's answers came about."""

import polars as pl

from analysis.report.prose import listed
from analysis.stats.steps import QUESTION
from regret.llm.client import Client
from regret.llm.params import neutral_sampling
from regret.llm.reply import Reply
from regret.llm.request_set import RequestSet
from regret.llm.stream_requests import StreamRequests

_COMMON_DEFAULTS = ("top_p", "top_k", "presence_penalty")
"""The sampling fields that servers are known to set by themselves."""
_MIN_REPEATED_SAMPLES = 20
"""Fewer samples than this could all repeat their step's first by chance."""


def notes_on(requests: RequestSet, streams: list[StreamRequests], rows: pl.DataFrame) -> list[str]:
    """Return the notes on a learner's scored `streams`, whose replies are the `rows`."""
    client, name, notes = requests.client, requests.client.learner.name, []
    if steps := context_end_steps(streams):
        reason = next(stream.end.reason for stream in streams if stream.end.reason)
        notes.append(
            f"{name} ran out of context on {len(steps)} of {len(streams)} streams, first at step "
            f"{min(steps)}, and ends there ({reason[:300]}). To let it go on, show it fewer "
            "examples."
        )
    if client.learner.is_scored:
        if not client.llm.is_local:
            notes.append(f"{name} is scored on the completions route, with no chat template.")
        return notes
    replies = [reply for stream in streams for reply in stream.replies()]
    lacks_counts = any(not reply.input_tokens and not reply.is_refusal for reply in replies)
    if lacks_counts or requests.truncation.state.counts_are_useless:
        notes.append(
            f"{name} reports no prompt tokens, so Regret cannot tell if its server cuts long "
            "prompts."
        )
    if (reader := client.learner.answer_reader) and reader.error:
        notes.append(f"{name}: a reply is invalid because `answer` raised {reader.error}.")
    if replies:
        notes += _notes_on_sampling(client, replies)
    if client.llm.samples > 1:
        notes += _notes_on_samples(client, rows)
    return notes


def context_end_steps(streams: list[StreamRequests]) -> list[int]:
    """Return the first step that does not fit the context, for each stream that has one."""
    return [
        stream.step_of(request) for stream in streams if (request := stream.first_beyond_context())
    ]


def _notes_on_sampling(client: Client, replies: list[Reply]) -> list[str]:
    """Return the notes on a temperature or other sampling settings that were not ours."""
    name, notes = client.learner.name, []
    if client.params.temperature is None and "temperature" not in client.llm.params:
        notes.append(
            f"{name} takes no temperature, so it was sampled at its default temperature, not at 0."
        )
    elif not client.traits.obeys_temperature:
        notes.append(
            f"{name} ignores the temperature, so it was sampled at its default temperature."
        )
    wanted = set(_COMMON_DEFAULTS) & set(neutral_sampling(client.llm))
    sent = (reply.sent.get("options", reply.sent) for reply in replies if not reply.is_refusal)
    if unset := [missing for fields in sent if (missing := wanted.difference(fields))]:
        notes.append(
            f"{name}: {len(unset):,} replies were made without neutral values for "
            f"{listed(sorted(set().union(*unset)))}, so the server's own defaults applied."
        )
    return notes


def _notes_on_samples(client: Client, rows: pl.DataFrame) -> list[str]:
    """Return the notes on samples that are invalid or all equal, or that come few at a time."""
    name, samples, notes = client.learner.name, client.llm.samples, []
    steps = rows.group_by(QUESTION).agg(pl.count("number"), pl.n_unique("reply"))
    if invalid := rows["number"].null_count():
        notes.append(
            f"{name}: {invalid:,} of its {rows.height:,} samples hold no number, and are left "
            f"out. {(steps['number'] == 1).sum():,} steps have only one valid sample, and are "
            "scored as point predictions."
        )
    if (max_choices := client.params.max_choices) < samples:
        notes.append(
            f"{name}: its server gives at most {max_choices} of a step's "
            "samples for one request, so each prompt is sent several times."
        )
    if rows.height - steps.height >= _MIN_REPEATED_SAMPLES and (steps["reply"] == 1).all():
        notes.append(
            f"{name}: its {samples} samples are equal at every step, so its server probably does "
            "not sample. Its intervals then say nothing of the model's confidence."
        )
    return notes
