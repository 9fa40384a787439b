"""What a Delta or Iceberg table says of its files at one snapshot."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import polars as pl


class Field(NamedTuple):
    """A column of the table, or a part of one."""

    name: str
    key: str | int
    """What files know it by, whatever it is renamed to: a physical name or an id."""
    children: tuple[Field, ...] = ()
    """A struct's fields, or a list's one element."""
    is_list: bool = False
    is_double: bool = False
    """Older files may have it as float32."""
    default: Any = None
    """Its value in the files that lack it."""


@dataclass(frozen=True)
class Snapshot:
    table: str
    id: str
    fields: tuple[Field, ...]
    is_renamed: bool
    """Whether a file may store a column under another name."""

    @cached_property
    def digest(self) -> str:
        """Of how the files are read."""
        return hashlib.sha256(repr(self.fields).encode()).hexdigest()[:16]


class Deletes(Protocol):
    """Its `repr` changes when they do."""

    def rows(self) -> pl.Series:
        """The places in the file of its deleted rows."""


@dataclass(frozen=True)
class TableFile:
    snapshot: Snapshot
    partition: Mapping[str, Any]
    rows: int | None
    deletes: Deletes | None = None
    ranges: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    """For some columns, by their names in lower case, values that none of its rows lies below or above."""

    @property
    def stamp(self) -> str:
        return f"{self.snapshot.digest} {self.deletes!r}"


def snapshots_of(files: Iterable[TableFile | None]) -> list[dict[str, str]]:
    """The `snapshots` of the `runs` table."""
    found = {file.snapshot.table: file.snapshot.id for file in files if file}
    return [{"table": table, "snapshot": snapshot} for table, snapshot in found.items()]
