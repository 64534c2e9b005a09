"""Study files: reading a user's, and writing the one that repeats a run."""

import os
import tomllib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from regret.llm.spec import ADDRESS_OPTIONS
from regret.studies.settings import Compare, LearnerSpec, Plateau, Report, Simulate, Study
from streams.errors import InputError, unknown

_COMMANDS: dict[str, type[Study | Report]] = {
    kind.command: kind for kind in (Simulate, Plateau, Compare, Report)
}
_LIBRARIES = ("regret-sim", "numpy", "scipy", "scikit-learn", "numba", "polars", "genai-prices")
_PYTHON_ONLY = "a Python object"
DATA_FILE = "data.parquet"


def load_study(path: str | os.PathLike[str], **changes: Any) -> Study | Report:
    """The study that a file describes, with any `changes`. Its paths are relative to the file."""
    from streams.files import read_text

    path = Path(path)
    try:
        settings = tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    settings = {key.replace("-", "_"): value for key, value in settings.items()}
    settings.pop("versions", None)
    command = str(settings.pop("command", changes.get("command", "simulate")))
    if command not in _COMMANDS:
        raise unknown("command", command, _COMMANDS)
    if (wanted := changes.pop("command", command)) != command:
        raise InputError(f"{path} is for `regret {command}`, not `regret {wanted}`.")

    def beside(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(beside, value)]
        return os.path.normpath(path.parent / Path(str(value)).expanduser())

    settings |= {key: beside(settings[key]) for key in ("data", "out", "runs") if key in settings}
    if "llm" in changes:  # The file's address and key were meant for the file's models.
        settings = {k: v for k, v in settings.items() if k not in ADDRESS_OPTIONS}
    study = _COMMANDS[command](**settings | changes)
    for spec in study.learners or () if isinstance(study, Study) else ():
        if isinstance(spec.use, str) and spec.use == _PYTHON_ONLY:
            raise InputError(
                f"The learner {spec.name!r} was given as a Python object. Run that code again, "
                f"or put its package.module:name after `use` in {path}."
            )
    return study


def dumps(study: Study | Report, names: dict[int, str] | None = None) -> str:
    """The file for the study's own folder. `names` has each learner's, by the id of its spec."""

    def relative(path: Any) -> str:
        return Path(
            os.path.relpath(Path(path).expanduser().resolve(), study.folder.resolve())
        ).as_posix()

    special = {"out", "runs", "data", "llm", "retry_invalid"}
    if isinstance(study, Study):
        settings = study.model_dump(exclude=special | {"learners"}, exclude_none=True)
        specs = study.learners or []
        settings["learners"] = [_learner(spec, (names or {}).get(id(spec), "")) for spec in specs]
        settings["llm"] = [
            llm.model_dump(exclude_unset=True, exclude_none=True) for llm in study.llm
        ]
        if isinstance(study.data, str | os.PathLike):
            settings["data"] = relative(study.data)
        elif study.data is not None:
            settings |= {"data": DATA_FILE, "target": study.target or "y"}
    else:
        settings = study.model_dump(exclude=special, exclude_none=True)
        settings["runs"] = [relative(run) for run in study.runs]
    return tomli_w.dumps(
        {"command": study.command, "out": ".", **settings, "versions": _versions()}
    )


@cache
def _versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}


def _learner(spec: LearnerSpec, name: str) -> str | dict[str, Any]:
    entry = spec.model_dump(exclude={"use"}, exclude_defaults=True)
    use = spec.use
    if not isinstance(use, str):
        use, params = _importable(use)
        entry = {"name": name, **entry, "params": params | spec.params}
    try:
        tomli_w.dumps(entry)
    except TypeError:
        use, entry = _PYTHON_ONLY, {"name": name}
    return {"use": use, **entry} if entry else str(use)


def _importable(thing: Any) -> tuple[str, dict[str, Any]]:
    """Where to import an object from, and with which parameters, if that can be told."""
    params: dict[str, Any] = {}
    if hasattr(thing, "get_params") and not isinstance(thing, type):
        try:
            defaults = type(thing)().get_params(deep=False)
        except TypeError:
            return _PYTHON_ONLY, {}
        given = thing.get_params(deep=False)
        params = {key: v for key, v in given.items() if repr(v) != repr(defaults.get(key))}
        thing = type(thing)
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "<")
    if module == "__main__" or "<" in name or hasattr(thing, "__self__"):
        return _PYTHON_ONLY, {}
    return f"{module}:{name}", params
