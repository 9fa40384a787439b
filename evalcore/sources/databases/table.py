"""A table or query in a database, as a source reads it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl
import pyarrow as pa
from sqlglot.errors import SqlglotError

from evalcore.engine import quote
from evalcore.errors import EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources.columns import Column, Kind, find_column
from evalcore.sources.databases.connections import Connection
from evalcore.sources.databases.database import Database, QueryFailed
from evalcore.sources.databases.dialects import table_name, to_dialect
from evalcore.sources.files import DataFile
from evalcore.sources.tables import Table
from evalcore.spec.fields import DatabaseSource

MAX_ROWS_COUNTED = 2 * Sizes.exact_scores
"""Enough to tell a small input from a large one."""


@dataclass(frozen=True)
class DatabaseTable(Table):
    """Apart from `stored`, its SQL is written for DuckDB, and is translated as it runs."""

    database: Database
    stored: str
    """The table's quoted name, or the query in brackets, in the database's own dialect."""
    columns: Mapping[str, str]
    """The expression of each column, over the stored ones."""
    types: Mapping[str, pl.DataType]
    exact_texts: Mapping[str, str]
    """For an expression that rounds its column, one that spells it."""
    takes_expressions: bool
    conditions: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    connection: Connection | None = None

    @property
    def names(self) -> list[str]:  # type: ignore[override]
        return list(self.columns)

    def count_rows(self) -> int:
        return self._rows_counted

    @cached_property
    def _rows_counted(self) -> int:
        [counted] = self.fetch(
            f"select count(*) from ({self.select({'one': '1'})} limit {MAX_ROWS_COUNTED}) as some_rows"
        )
        return int(counted.item())

    def may_hold_text(self, name: str) -> bool:
        return self.types[name] == pl.String

    def locate(self, row: int) -> str:
        return f"row {row + 1:,} of those fetched"

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        # Fixed names, since an engine may change a name's case or length.
        query = self.select({f"column_{place}": self.expression(column) for place, column in enumerate(columns)})
        query += f" order by {', '.join(self.order)}" if self.order else ""
        query += f" limit {len(rows)} offset {rows.start}" if rows else ""
        for frame in self.fetch(query, size):
            frame.columns = [name for name, _ in columns]
            yield from frame.iter_slices(size)

    def expression(self, column: Column) -> str:
        """A number that is no float is made one here, so that its rows and its tallies have the same value."""
        name = find_column(column.name, self.names, self.database)
        dtype = self.types[name]
        if column.kind is Kind.NUMBER and (dtype.is_integer() or dtype.is_decimal()):
            return f"({self.columns[name]})::double"
        return (
            self.exact_texts.get(self.columns[name], self.columns[name])
            if column.kind is Kind.KEY
            else self.columns[name]
        )

    def select(self, columns: Mapping[str, str]) -> str:
        """A query for these expressions, under these names."""
        listed = ", ".join(f"{expression} as {name}" for name, expression in columns.items())
        where = " and ".join(f"({condition})" for condition in self.conditions)
        return f"select {listed} from stored_rows{f' where {where}' * bool(where)}"

    def where(self, *conditions: str) -> Self:
        return replace(self, conditions=(*self.conditions, *conditions))

    def ordered_by(self, names: Sequence[str]) -> Self:
        return replace(self, order=tuple(self.expression(Column(name, Kind.RAW)) for name in names))

    @contextmanager
    def connected(self) -> Iterator[Self]:
        """With one connection for all its queries."""
        with nullcontext(self.connection) if self.connection else self.database.connect() as connection:
            yield replace(self, connection=connection)

    def fetch(self, query: str, rows_per_batch: int = Sizes.rows_per_batch) -> Iterator[pl.DataFrame]:
        with self.connected() as own:
            connection = own.connection
            assert connection
            try:
                translated = to_dialect(query, connection.dialect, {"stored_rows": self.stored})
            except SqlglotError as error:
                raise QueryFailed(f"Cannot write a query for {self.database}: {first_line(error)}.") from None
            with self.database.explaining("read from"), connection.run(translated, rows_per_batch) as batches:
                yield from (connection.as_frame(batch) for batch in batches if batch.num_rows)


def named_table(source: DatabaseSource) -> DataFile:
    database = Database(source.database)
    with database.connect() as connection:
        query = re.sub(r";(\s|;|--[^\n']*)*\Z", "", source.query or "")
        stored = table_name(source.table, connection.dialect) if source.table else f"({query}\n)"
        return _opened(f"{source.table or 'the query'} in {database}", database, stored, connection)


def ibis_table(table: Any) -> DataFile:
    backend = table.get_backend()
    if not hasattr(backend, "raw_sql"):
        raise EvalcoreError(f"Ibis' {backend.name} backend runs no SQL. Pass the table's `to_polars()`.")
    database = Database(f"Ibis' {backend.name} connection", backend)
    with database.connect() as connection, database.explaining("read from"):
        table.limit(0).to_pyarrow()  # which also hands the backend any tables in memory that it uses
        return _opened("the Ibis table", database, f"({backend.compile(table)})", connection)


def _opened(name: str, database: Database, stored: str, connection: Connection) -> DataFile:
    def schema(columns: str) -> pa.Schema:
        query = to_dialect(f"select {columns} from stored_rows limit 0", connection.dialect, {"stored_rows": stored})
        with database.explaining("read from"), connection.run(query, 1) as batches:
            return batches.read_all().schema

    fields = schema("*")
    if repeated := [own for own in fields.names if fields.names.count(own) > 1]:
        raise EvalcoreError(f"The column {repeated[0]!r} is in {name} more than once. Rename or remove one.")
    columns = {column.name: connection.readable(column) for column in fields}
    exact_texts = {columns[column.name]: text for column in fields if (text := connection.exact_text(column))}
    if any(expression != quote(own) for own, expression in columns.items()):
        fields = schema(", ".join(f"{expression} as {quote(own)}" for own, expression in columns.items()))
    types = {column.name: _type_of(column, connection) for column in fields}
    table = DatabaseTable(
        database, connection.fit_for_tallies(stored), columns, types, exact_texts, connection.takes_expressions
    )
    return DataFile(name, "database", frame=table)


def _type_of(column: pa.Field, connection: Connection) -> pl.DataType:
    """A column that is never read may have any type."""
    if pa.types.is_interval(column.type) or pa.types.is_nested(column.type):
        return pl.Object()
    return connection.as_frame(pa.RecordBatch.from_pylist([], pa.schema([column]))).dtypes[0]
