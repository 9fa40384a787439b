"""Reading a file of a Delta or Iceberg table as the table sees it: with today's columns, and without deleted rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.sources.columns import Column, Kind
from evalcore.sources.files import DataFile
from evalcore.sources.parquet import arrow_schema, scan_parquet
from evalcore.sources.snapshots import Field, TableFile
from evalcore.sources.tables import Table

FIELD_ID = b"PARQUET:field_id"


class FileOfTable(Table):
    def __init__(self, file: DataFile, in_table: TableFile) -> None:
        self._file, self._in_table, self._stored = file, in_table, scan_parquet(file)
        self._fields = {field.name: field for field in in_table.snapshot.fields}
        self.names = [name for name in self._fields if name not in in_table.partition or self._stored_name(name)]

    def count_rows(self) -> int | None:
        """With the deleted ones, as ranges of rows go by their places in the file."""
        return self._stored.count_rows()

    def may_hold_text(self, name: str) -> bool:
        return bool(stored := self._stored_name(name)) and self._stored.may_hold_text(stored)

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        stored = {name: self._stored_name(name) for name, _ in columns}
        wanted = [Column(stored[name], kind) for name, kind in columns if stored[name]]
        deleted = self._in_table.deletes.rows() if self._in_table.deletes else None
        start = rows.start if rows else 0
        for frame in self._stored.batches(wanted or [Column(self._stored.names[0], Kind.RAW)], size, rows):
            own = pl.DataFrame([self._as_in_table(frame, name, stored[name]).alias(name) for name in stored])
            if deleted is not None:
                own = own.filter(~pl.int_range(start, start + frame.height, eager=True).is_in(deleted.implode()))
            start += frame.height
            yield own

    def _as_in_table(self, frame: pl.DataFrame, name: str, stored: str) -> pl.Series:
        field = self._fields[name]
        if not stored:
            return pl.repeat(field.default, frame.height, eager=True)
        if field.children:
            values = frame[stored].to_frame("values")
            return values.select(_renamed(pl.col("values"), field, self._schema.field(stored).type)).to_series()
        return (
            frame[stored].cast(pl.Float64) if field.is_double and frame[stored].dtype == pl.Float32 else frame[stored]
        )

    def _stored_name(self, name: str) -> str:
        """Empty if the file was written before the table had the column."""
        key = self._fields[name].key
        if isinstance(key, int) and self._in_table.snapshot.is_renamed:
            if not any(map(_id_of, self._schema)):
                raise EvalcoreError(
                    f"{self._file} has no ids for its columns, and its table has renamed some. Rewrite the data files."
                )
            found = _find(self._fields[name], self._schema)
            return found.name if found else ""
        stored = key if isinstance(key, str) else name
        return stored if stored in self._stored.names else ""

    @cached_property
    def _schema(self) -> Any:
        return arrow_schema(self._file)


def _renamed(values: pl.Expr, field: Field, stored: Any) -> pl.Expr:
    """`stored` is the values' type in Arrow, which has the ids."""
    if field.is_list:
        return values.list.eval(_renamed(pl.element(), field.children[0], stored.value_type))
    if not field.children:
        return values
    parts = {
        child.name: _renamed(values.struct.field(own.name), child, own.type)
        if (own := _find(child, stored))
        else pl.lit(None)
        for child in field.children
    }
    return pl.when(values.is_not_null()).then(pl.struct(part.alias(name) for name, part in parts.items()))


def _find(field: Field, stored: Any) -> Any:
    """Among the fields of an Arrow schema or struct."""
    name = field.key if isinstance(field.key, str) else field.name
    by_id = isinstance(field.key, int)
    return next(
        (own for own in stored if (_id_of(own) == field.key if by_id and _id_of(own) else own.name == name)), None
    )


def _id_of(stored: Any) -> int:
    return int((stored.metadata or {}).get(FIELD_ID, 0))
