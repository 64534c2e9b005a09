"""Read and write study files. Nothing else in Regret parses their TOML."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from analysis.facts import Versions
from regret.config.base import as_paths
from regret.config.commands import ReportSettings
from regret.config.secrets import masked, notes_on_guessed_secrets
from regret.config.specs import Spec, first_duplicate
from regret.config.study import StudySettings
from streams.errors import InputError

STUDY_FILE, REPORT_FILE = "study.toml", "report.toml"
TABLE_FILES = {"data": "data.parquet", "test": "test.parquet"}
"""Where a run saves a table that it was given from memory, so that its study file can name it."""
PYTHON_ONLY = "a Python object"
"""A study file has this as the `use` of an object that cannot be imported again."""

_LIBRARIES = (
    "regret-sim",
    "numpy",
    "scipy",
    "scikit-learn",
    "numba",
    "polars",
    "matplotlib",
    "genai-prices",
)
_LOCAL_MODEL_LIBRARIES = ("torch", "transformers")
_PATH_OPTIONS = (*TABLE_FILES, "out", "runs", "reuse")
_ONE_TIME_OPTIONS = {"retry_invalid", "reuse"}
"""These are not saved: once the run is over, their work is done and in the store."""

_Spec = TypeVar("_Spec", bound=Spec)


@dataclass(frozen=True)
class StudyFile:
    """The contents of a study file, before validation."""

    text: str
    command: str | None
    options: dict[str, Any]
    """Keyword arguments for the command's settings. Paths are relative to the current folder."""
    versions: Versions


def read_study_file(path: Path) -> StudyFile:
    """Read and parse a study file, or raise `InputError`."""
    from streams.files import read_text  # It loads polars, which `--help` does not need.

    try:
        return parse_study_file(read_text(path), path.parent)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def parse_study_file(text: str, folder: Path) -> StudyFile:
    """Parse the text of a study file whose paths are relative to `folder`."""

    def resolve(path: Any) -> Any:
        if isinstance(path, list):
            return [resolve(each) for each in path]
        return os.path.normpath(folder / Path(str(path)).expanduser())

    given = tomllib.loads(text)
    if key := first_duplicate(key.replace("-", "_") for key in given):
        raise InputError(f"The study file sets `{key}` twice. Keep only one of them.")
    options = {key.replace("-", "_"): value for key, value in given.items()}
    options |= {key: resolve(options[key]) for key in _PATH_OPTIONS if key in options}
    command, versions = options.pop("command", None), options.pop("versions", {})
    return StudyFile(text, None if command is None else str(command), options, versions)


def format_study(settings: StudySettings, learner_names: Sequence[str]) -> str:
    """Return the text of the study.toml that repeats a run, with its secrets masked.

    `learner_names` has the name that each of the `learners` was given when it was loaded.
    """
    written_below = {"out", *TABLE_FILES, "llm", "learners", "datasets", "prompt"}
    options = settings.model_dump(exclude=written_below | _ONE_TIME_OPTIONS, exclude_none=True)
    options["datasets"] = [
        each if isinstance(each, str) else _entry(each, each.result_name)
        for each in settings.datasets
    ]
    options["learners"] = [*map(_entry, settings.learners, learner_names)]
    if settings.prompt:
        options["prompt"] = [each.model_dump(exclude_defaults=True) for each in settings.prompt]
    options["llm"] = [llm.model_dump(exclude_unset=True, exclude_none=True) for llm in settings.llm]
    for entry in [options, *options["llm"]]:
        if "params" in entry:
            entry["params"] = masked(entry["params"])
    options |= {option: data_path(settings, option) for option in settings.tables}
    if has_data_in_memory(settings):
        options["target"] = settings.target or "y"
    return _format(settings.command, options, library_versions(settings))


def notes_on_secrets(settings: StudySettings) -> list[str]:
    """Return a note for each parameter that the study file masks although it was not marked."""
    specs = [each for each in [*settings.datasets, *settings.learners] if isinstance(each, Spec)]
    owners: list[Any] = [settings, *settings.llm, *specs]
    notes = (note for owner in owners for note in notes_on_guessed_secrets(owner.params))
    return list(dict.fromkeys(notes))


def format_report(settings: ReportSettings) -> str:
    """Return the text of the study file that repeats a report."""
    options = settings.model_dump(exclude={"out", "runs"}, exclude_none=True)
    options["runs"] = [_relative(run, settings.folder) for run in as_paths(settings.runs)]
    return _format(settings.command, options, _installed_versions(_LIBRARIES))


def _format(command: str, options: dict[str, Any], versions: Versions) -> str:
    return tomli_w.dumps({"command": command, "out": ".", **options, "versions": versions})


def has_data_in_memory(settings: StudySettings, option: str = "data") -> bool:
    """Return whether one of the study's tables is a Python object, rather than a file."""
    return not isinstance(settings.tables.get(option), str | os.PathLike | None)


def data_path(settings: StudySettings, option: str = "data") -> str:
    """Return the path of one of the study's tables, relative to its results folder."""
    if has_data_in_memory(settings, option):
        return TABLE_FILES[option]
    return _relative(Path(settings.tables[option]), settings.folder)


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.expanduser().resolve(), folder.resolve())).as_posix()


def library_versions(settings: StudySettings) -> Versions:
    """Return the installed versions of the libraries on which the study's results depend."""
    has_local_model = any(llm.is_local for llm in settings.llm)
    return _installed_versions(_LIBRARIES + (_LOCAL_MODEL_LIBRARIES if has_local_model else ()))


@cache
def _installed_versions(libraries: tuple[str, ...]) -> Versions:
    versions = {}
    for library in libraries:
        with suppress(PackageNotFoundError):  # The run itself will ask for a missing extra.
            versions[library] = version(library)
    return versions


def as_saved(spec: _Spec, name: str) -> _Spec:
    """Return a spec as a study file holds it: `use` is text, and secrets are masked."""
    saved = spec
    if not isinstance(spec.use, str):
        use, params = _import_path(spec.use)
        saved = spec.model_copy(update={"use": use, "name": name, "params": params | spec.params})
    try:
        tomli_w.dumps(saved.params)
    except TypeError:
        return type(spec)(use=PYTHON_ONLY, name=name)
    return saved.model_copy(update={"params": masked(saved.params)})


def _entry(spec: Spec, name: str) -> str | dict[str, Any]:
    saved = as_saved(spec, name)
    return saved.plain_name or saved.model_dump(exclude_defaults=True)


def _import_path(thing: Any) -> tuple[str, dict[str, Any]]:
    """Return an object's `module:name` and the parameters that rebuild it, or `PYTHON_ONLY`."""
    params: dict[str, Any] = {}
    if hasattr(thing, "get_params") and not isinstance(thing, type):
        try:
            defaults = type(thing)().get_params(deep=False)
        except TypeError:
            return PYTHON_ONLY, {}
        given = thing.get_params(deep=False)
        params = {key: v for key, v in given.items() if repr(v) != repr(defaults.get(key))}
        thing = type(thing)
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "<")
    if module == "__main__" or "<" in name or hasattr(thing, "__self__"):
        return PYTHON_ONLY, {}
    return f"{module}:{name}", params
