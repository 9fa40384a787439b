"""The keys that every task shares."""

import os
from pathlib import Path
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
    model_validator,
)

from evalcore.errors import listing, suggestion, without_credentials

SMALLEST_MEMORY_LIMIT = 500_000_000


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _anchored(location: Any, info: ValidationInfo) -> Any:
    """Resolve a path against the spec file's folder. URLs and frames pass through."""
    if not isinstance(location, str | os.PathLike) or "://" in str(location):
        return location
    return str(Path((info.context or {}).get("folder", "")) / Path(location).expanduser())


def _describe_location(location: Any) -> str:
    return without_credentials(location) if isinstance(location, str) else f"<{type(location).__name__}>"


Location = Annotated[Any, BeforeValidator(_anchored), PlainSerializer(_describe_location, when_used="json")]
Locations = Annotated[list[Location], BeforeValidator(as_list), Field(min_length=1)]
LocalPath = Annotated[Path, BeforeValidator(_anchored)]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]
Number = Annotated[float, Field(allow_inf_nan=False)]


class Section(BaseModel):
    """A table of keys in which an unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields)
                raise ValueError(
                    f"unknown key {key!r}.{hint or f' The keys are {listing(cls.model_fields, 40)}.'}"
                )
        return keys


class Spec(Section):
    name: Name = "evaluation"
    output: LocalPath | None = None
    by: Annotated[list[Names], BeforeValidator(as_list)] = []
    where: Name | None = None
    derive: dict[Name, Name] = {}
    encoding: str = "utf-8"
    sheet: str | None = None
    timezone: str = "UTC"
    schedule: Name | None = None
    cluster: Name | None = None
    memory_limit: ByteSize | None = None
    threads: Annotated[int, Field(ge=1)] | None = None

    @field_validator("output", mode="before")
    @classmethod
    def _output_is_local(cls, output: Any) -> Any:
        if "://" in str(output):
            raise ValueError("results are published by renaming a folder, so give a local or mounted one.")
        return output

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is unknown. Try 'cp1252', 'cp932' or 'utf-16'.") from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _timezone_exists(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is unknown. Give a name such as 'Asia/Tokyo' or 'UTC'.") from None
        return name

    @field_validator("memory_limit")
    @classmethod
    def _memory_is_enough(cls, limit: ByteSize | None) -> ByteSize | None:
        if limit is not None and limit < SMALLEST_MEMORY_LIMIT:
            raise ValueError("give at least '500MB'.")
        return limit

    @model_validator(mode="after")
    def _slicings_are_distinct(self) -> Self:
        names = ["all", *(",".join(columns) for columns in self.by)]
        if len(set(names)) < len(names) or any(len(set(columns)) < len(columns) for columns in self.by):
            raise ValueError(
                "`by` repeats an entry, or names a column 'all', which stands for the whole input. "
                "Remove the repeat, or give the column another name with `derive`."
            )
        return self

    @property
    def slice_columns(self) -> list[str]:
        return list(dict.fromkeys(column for columns in self.by for column in columns))
