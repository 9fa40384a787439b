"""The kinds of value that a spec's keys take."""

import os
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationInfo, model_validator

from evalcore.errors import listing, suggestion, without_credentials


class Section(BaseModel):
    """A table of keys in which an unknown key is an error that suggests the nearest one."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in keys if isinstance(keys, dict) else ():
            if key not in known:
                hint = suggestion(str(key), known) or f" The keys are {listing(known, 40)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return keys


class CatalogTable(Section):
    """An Iceberg table. pyiceberg's own settings say where the catalog of this name is."""

    catalog: str
    table: str

    def __str__(self) -> str:
        return f"{self.catalog}.{self.table}"


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def plain(value: Any) -> Any:
    """NumPy's arrays and scalars, such as an estimator's `classes_`, as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _label_text(value: Any) -> Any:
    value = plain(value)
    return str(value) if isinstance(value, bool | int | float) else value


def _as_moment(value: Any) -> datetime:
    """A date stands for its midnight."""
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime.combine(value, time())
    try:
        return datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"{value!r} is no ISO date or time, such as 2026-03-01 or 2026-03-01T09:30.") from None


def _anchored(location: Any, info: ValidationInfo) -> Any:
    """Resolve a path against the spec file's folder. URLs and frames pass through."""
    if not isinstance(location, str | os.PathLike) or "://" in str(location):
        return location
    return str(Path((info.context or {}).get("folder", "")) / Path(location).expanduser())


def _as_location(location: Any, info: ValidationInfo) -> Any:
    return CatalogTable.model_validate(location) if isinstance(location, dict) else _anchored(location, info)


def _describe_location(location: Any) -> Any:
    if isinstance(location, CatalogTable):
        return location.model_dump()
    return without_credentials(location) if isinstance(location, str) else f"<{type(location).__name__}>"


Location = Annotated[Any, BeforeValidator(_as_location), PlainSerializer(_describe_location, when_used="json")]
Locations = Annotated[list[Location], BeforeValidator(as_list), Field(min_length=1)]
LocalPath = Annotated[Path, BeforeValidator(_anchored)]
Name = Annotated[str, Field(min_length=1)]
Label = Annotated[Name, BeforeValidator(_label_text)]
Moment = Annotated[datetime, BeforeValidator(_as_moment)]
"""Without a zone, it is on the clock of the spec's `timezone`."""
Names = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]
Number = Annotated[float, Field(allow_inf_nan=False)]
