"""Reading a study file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from regret.llm.spec import ADDRESS_OPTIONS
from regret.studies.catalog import STUDIES
from regret.studies.report import Report
from regret.studies.saving import PYTHON_ONLY
from regret.studies.study import Study
from streams.errors import InputError, unknown
from streams.files import read_text

_PATHS = ("data", "out", "runs", "reuse")


def load_study(path: str | os.PathLike[str], **changes: Any) -> Study | Report:
    """The study that a file describes, with any `changes`. Its paths are relative to the file."""
    path = Path(path)
    try:
        settings = tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    settings = {key.replace("-", "_"): value for key, value in settings.items()}
    settings.pop("versions", None)
    commands: dict[str, type[Study | Report]] = {**STUDIES, Report.command: Report}
    command = str(settings.pop("command", changes.get("command", "simulate")))
    if command not in commands:
        raise unknown("command", command, commands)
    if (wanted := changes.pop("command", command)) != command:
        raise InputError(f"{path} is for `regret {command}`, not `regret {wanted}`.")

    def beside(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(beside, value)]
        return os.path.normpath(path.parent / Path(str(value)).expanduser())

    settings |= {key: beside(settings[key]) for key in _PATHS if key in settings}
    if "llm" in changes:  # The file's address and key were meant for the file's models.
        settings = {k: v for k, v in settings.items() if k not in ADDRESS_OPTIONS}
    study = commands[command](**settings | changes)
    if isinstance(study, Study):
        for spec in study.learners or []:
            if isinstance(spec.use, str) and spec.use == PYTHON_ONLY:
                raise InputError(
                    f"The learner {spec.name!r} was given as a Python object. Run that code again, "
                    f"or put its package.module:name after `use` in {path}."
                )
    return study
