"""What the reporter saw and had."""

import re
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

_NAME_AND_VERSION = re.compile(r"(?<![\w.-])([A-Za-z][\w.-]{0,60}?)(?:\s{0,4}[=:]{1,2}\s{0,4}|\s{1,4})v?(\d[\w.+]*)")

# Before Ampere, bfloat16 is emulated or refused.
_NO_BFLOAT16 = re.compile(r"\b(V100\w*|P100|P40|T4|K80|GTX|RTX ?20\d\d\w*|TITAN)\b", re.IGNORECASE)


class Reported(BaseModel):
    """People write this by hand, so every reasonable form is taken, and further keys are kept."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    symptom: str | None = None
    output: str | None = None
    versions: dict[str, str] | None = None
    gpu: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_text_is_the_symptom(cls, given: Any) -> Any:
        return {"symptom": given} if isinstance(given, str | list) else given

    @field_validator("symptom", "output", "gpu", mode="before")
    @classmethod
    def _several_are_one_text(cls, value: Any) -> Any:
        return _text(value) if isinstance(value, list | dict) else value

    @field_validator("versions", mode="before")
    @classmethod
    def _by_package(cls, value: Any) -> Any:
        if isinstance(value, str | int | float | list):
            text = _text(value)
            return dict(_NAME_AND_VERSION.findall(text)) or ({"unnamed": text} if text else None)
        if isinstance(value, dict):
            return {str(name): _text(version) for name, version in value.items() if version is not None}
        return value

    @model_serializer(mode="wrap")
    def _only_what_was_reported(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value is not None}


def lacks_bfloat16(gpu: str) -> bool:
    return bool(_NO_BFLOAT16.search(gpu))


def _text(value: Any, depth: int = 0) -> str:
    if not isinstance(value, list | dict):
        return str(value)
    if depth > 1:
        raise ValueError("should be text, or a plain list of texts")
    if isinstance(value, dict):
        return ", ".join(f"{name}: {_text(each, depth + 1)}" for name, each in value.items())
    return ", ".join(_text(each, depth + 1) for each in value)
