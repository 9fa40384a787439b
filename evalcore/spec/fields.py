"""The kinds of value that a spec's keys take."""

import os
import re
from datetime import date, datetime, time
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from evalcore.errors import listing, suggestion, without_credentials
from evalcore.paths import AnyPath, RemotePath, as_output

DUCKDB_SCHEME = "duckdb://"
HAS_PASSWORD = re.compile(r"(?i)\b(password|pwd)\s*=|\w\w:.*@")
ENVIRONMENT_VARIABLE = re.compile(r"\$\{(\w+)\}")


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


class DatabaseSource(Section):
    database: Annotated[str, PlainSerializer(lambda url: without_password(url), when_used="json"), Field(repr=False)]
    table: str | None = None
    query: str | None = None

    @field_validator("database", mode="before")
    @classmethod
    def _anchor_a_file(cls, url: Any, info: ValidationInfo) -> Any:
        """Anything but a URL is the path of a DuckDB file."""
        if isinstance(url, str) and (ENVIRONMENT_VARIABLE.match(url) or "://" in url.removeprefix(DUCKDB_SCHEME)):
            return url
        if isinstance(url, str) and HAS_PASSWORD.search(url):
            raise ValueError("give a URL that starts like postgresql://, or the path of a DuckDB file.")
        return _anchored(url.removeprefix(DUCKDB_SCHEME) if isinstance(url, str) else url, info)

    @model_validator(mode="after")
    def _names_its_rows(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError("with `database`, give either `table` or `query`.")
        return self


def without_password(url: str) -> str:
    """A database's URL without its user, its password and its parameters."""
    return re.sub(r"://(?:.*@)?([^?]*).*", r"://\1", re.sub(r"(?i)[?&;](password|pwd)=.*", "", url), flags=re.DOTALL)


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


def _as_anchored_output(place: Any, info: ValidationInfo) -> AnyPath:
    if not isinstance(place, str | os.PathLike | RemotePath):
        raise ValueError("give a folder or a URL.")
    return output if isinstance(output := as_output(place), RemotePath) else Path(_anchored(output, info))


def _as_location(location: Any, info: ValidationInfo) -> Any:
    if not isinstance(location, dict):
        return _anchored(location, info)
    return (CatalogTable if "catalog" in location else DatabaseSource).model_validate(location, context=info.context)


def _describe_location(location: Any) -> Any:
    if isinstance(location, Section):
        return location.model_dump(mode="json", exclude_none=True)
    return without_credentials(location) if isinstance(location, str) else f"<{type(location).__name__}>"


Location = Annotated[Any, BeforeValidator(_as_location), PlainSerializer(_describe_location, when_used="json")]
Locations = Annotated[list[Location], BeforeValidator(as_list), Field(min_length=1)]
LocalPath = Annotated[Path, BeforeValidator(_anchored)]
Output = Annotated[AnyPath, PlainValidator(_as_anchored_output), PlainSerializer(str, when_used="json")]
Name = Annotated[str, Field(min_length=1)]
Label = Annotated[Name, BeforeValidator(_label_text)]
Moment = Annotated[datetime, BeforeValidator(_as_moment)]
"""Without a zone, it is on the clock of the spec's `timezone`."""
Names = Annotated[list[Name], BeforeValidator(as_list), Field(min_length=1)]
Number = Annotated[float, Field(allow_inf_nan=False)]
