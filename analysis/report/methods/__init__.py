"""Write a paper's methods from the facts that a run recorded.

The wording is in the Jinja templates beside this file, one for each paragraph. A template marks
each sentence as `{% call sentence(CITATIONS) %}TEXT{% endcall %}`, with no full stop. Line breaks
and indentation in a template count as one space, and `-` at a tag's edge removes that space.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files

import jinja2

from analysis.facts import Parameters
from analysis.losses import LOSSES
from analysis.report.methods.counts import dataset_counts, learner_counts, model_counts
from analysis.report.options import ReportOptions
from analysis.report.prose import PAPER_CITATION, Paragraph, Sentence, listed, spanned
from analysis.report.text import counted, dollars
from analysis.run_data import RunData

_MAX_PROMPT_LINES = 40


def build_methods(
    data: RunData, options: ReportOptions, scoring: Sequence[Paragraph]
) -> list[Paragraph]:
    """Return all the paragraphs of the methods. Those on `scoring` come from the study's view."""
    label = options.label
    variables = {
        "data": data,
        "asked": dataset_counts(data),
        "answered": learner_counts(data),
        "usage": model_counts(data),
        "analysed_with": options.regret_version,
        "is_code_length": LOSSES[options.loss].is_code_length,
        "label": label,
        "labels": lambda names: listed(map(label, names)),
    }
    has_models = any(info.model for info in data.learners.values())
    paragraphs = [
        _render("Design", "design.jinja", variables),
        _render("Data", "data.jinja", variables),
        _render("Learners", "learners.jinja", variables),
        *([_render("Language models", "models.jinja", variables)] if has_models else []),
        Paragraph("A prompt", _sent_prompt(data, label)),
        *scoring,
        _render("Software", "software.jinja", variables),
    ]
    return [paragraph for paragraph in paragraphs if paragraph.sentences]


def compile_templates() -> None:
    """Compile the templates now, so that `build_methods` need not."""
    for file in files(__name__).iterdir():
        if file.name.endswith(".jinja"):
            _environment().get_template(file.name)


def _sent_prompt(data: RunData, label: Callable[[str], str]) -> list[Sentence]:
    """Return sentences that show the first model's prompt, less the middle of a long one."""
    sent = {name: info.sent_prompt for name, info in data.learners.items() if info.sent_prompt}
    if not sent:
        return []
    name, prompt = next(iter(sent.items()))
    lines, kept = prompt.text.split("\n"), _MAX_PROMPT_LINES // 2
    if len(lines) > _MAX_PROMPT_LINES:
        lines[kept:-kept] = [f"[… {counted(len(lines) - 2 * kept, 'line')} left out here …]"]
    text = f"At step {prompt.step:,} on {label(prompt.dataset)}, {label(name)} was sent"
    sentences = [Sentence(text, listing=tuple(lines))]
    if prompt.system:
        sentences.append(
            Sentence("Its system message was", listing=tuple(prompt.system.split("\n")))
        )
    return sentences


def _render(heading: str, template: str, variables: Mapping[str, object]) -> Paragraph:
    """Run a template, and collect the sentences that it marks."""
    sentences = []

    def sentence(*cites: str, listing: Iterable[str] = (), caller: Callable[[], str]) -> str:
        sentences.append(Sentence(caller().strip(), tuple(dict.fromkeys(cites)), tuple(listing)))
        return ""

    _environment().get_template(template).render(variables, sentence=sentence)
    return Paragraph(heading, sentences)


@cache
def _environment() -> jinja2.Environment:
    def load(name: str) -> str:
        # Only the template's own white space is collapsed, and never that of a user's names.
        return re.sub(r"\s+", " ", (files(__name__) / name).read_text("utf-8"))

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(load),
        undefined=jinja2.StrictUndefined,
        optimized=False,  # A template runs once, so optimising it would only take time.
        extensions=["jinja2.ext.do"],
    )
    environment.globals["PAPER"] = PAPER_CITATION
    environment.filters.update(
        listed=listed,
        spanned=spanned,
        counted=counted,
        dollars=dollars,
        commas="{:,}".format,
        assignments=_assignments,
        names_by_value=_names_by_value,
    )
    return environment


def _assignments(params: Parameters) -> list[str]:
    return [f"{name} = {value}" for name, value in params.items()]


def _names_by_value(values: Mapping[str, object]) -> list[tuple[object, list[str]]]:
    """Return each distinct value of a mapping, with the names that have it."""
    names = defaultdict(list)
    for name, value in values.items():
        names[value].append(name)
    return list(names.items())
