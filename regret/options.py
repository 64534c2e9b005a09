"""The base of all settings. Each field is a Python argument, a study-file key and an option."""

from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from streams.errors import InputError, unknown


def _split(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


CommaSeparated = BeforeValidator(_split)
"""Lets a list be written as `a,b`."""


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(_explain(error)) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, settings: Any) -> Any:
        for key in settings if isinstance(settings, dict) else ():
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        return settings


def flag(setting: str) -> str:
    return "--param" if setting == "params" else "--" + setting.replace("_", "-")


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return str(cause)
    message = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    names = [part for part in first["loc"] if isinstance(part, str)]
    return f"{flag(names[0])}: {message}." if names else f"{message}."
