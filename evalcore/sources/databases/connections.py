"""A connection to each kind of engine. It only reads, and gives a query's rows through Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from evalcore.errors import import_extra

POSTGRES_SETTINGS = {"TimeZone": "UTC", "standard_conforming_strings": "on", "work_mem": "64MB", "enable_sort": "off"}
"""For our transaction alone. The last two have a tally counted in a hash table, where a sort takes twice as long."""


class Connection(ABC):
    dialect: Any
    """As SQLGlot knows it."""

    @abstractmethod
    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader: ...

    def readable_type(self, column: pa.Field) -> str | None:
        """The SQL type to cast a column to, if it would not arrive as it is."""
        return None

    def as_frame(self, batch: pa.RecordBatch) -> pl.DataFrame:
        return pl.DataFrame(batch)

    def fit_for_tallies(self, stored: str) -> str:
        """A table or a query in brackets, in the form that the engine groups soonest."""
        return stored


class DuckdbConnection(Connection):
    dialect = "duckdb"

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader:
        return self._connection.sql(query).to_arrow_reader(rows_per_batch)


class PostgresConnection(Connection):
    """Through ADBC. Ibis reads through a cursor, and PostgreSQL runs a cursor's query on one core."""

    dialect = "postgres"

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader:
        return self._cursor.execute(query).fetch_record_batch()

    def readable_type(self, column: pa.Field) -> str | None:
        name = column.metadata[b"POSTGRESQL:type"].decode()
        if name == "numeric":
            return None if _decimal_type(column) else "double"
        is_odd = name == "bpchar" or isinstance(column.type, pa.BaseExtensionType)  # as are an enum and a UUID
        return "double[]" if name == "_numeric" else "text" if is_odd else None

    def as_frame(self, batch: pa.RecordBatch) -> pl.DataFrame:
        return pl.DataFrame(
            pl.Series(column.name, values.storage).cast(decimal, strict=False)
            if (decimal := _decimal_type(column))
            else pl.Series(column.name, values)
            for column, values in zip(batch.schema, batch.columns, strict=True)
        )

    def fit_for_tallies(self, stored: str) -> str:
        # The planner expects as many bins as there are scores, and so counts them on one core. A union has no
        # statistics to mislead it.
        return f"(select * from {stored} as all_rows union all (select * from {stored} as no_rows where false))"


def _decimal_type(column: pa.Field) -> pl.Decimal | None:
    """A numeric arrives as text. Its modifier, less 4, holds its precision and its scale in 16 bits each."""
    precision, scale = divmod(int(column.metadata.get(b"POSTGRESQL:typmod", -1)) - 4, 1 << 16)
    return (
        pl.Decimal(precision, scale)
        if column.metadata[b"POSTGRESQL:type"] == b"numeric" and scale <= precision <= 38
        else None
    )


class IbisConnection(Connection):
    def __init__(self, backend: Any) -> None:
        self._backend, self.dialect = backend, backend.dialect

    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader:
        return self._backend.sql(query).to_pyarrow_batches(chunk_size=rows_per_batch)


class SparkConnection(Connection):
    """Ibis would take Spark's rows through pandas, which loses a time's zone."""

    dialect = "spark"

    def __init__(self, session: Any) -> None:
        self._session = session

    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader:
        return self._session.sql(query).toArrow().to_reader(rows_per_batch)


def connection_of(backend: Any) -> Connection:
    """Of an Ibis backend."""
    if backend.name == "duckdb":
        return DuckdbConnection(backend.con)
    return SparkConnection(backend._session) if backend.name == "pyspark" else IbisConnection(backend)


@contextmanager
def open_duckdb_file(url: str) -> Iterator[Connection]:
    with duckdb.connect(url.partition("://")[2], read_only=True) as connection:
        connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        yield DuckdbConnection(connection)


@contextmanager
def open_postgres(url: str) -> Iterator[Connection]:
    driver = import_extra("adbc_driver_postgresql.dbapi", extra="postgres", purpose="Reading from PostgreSQL")
    with driver.connect("postgresql://" + url.partition("://")[2]) as connection, connection.cursor() as cursor:
        cursor.execute("set transaction isolation level repeatable read, read only")
        for name, value in POSTGRES_SETTINGS.items():
            cursor.execute(f"set local {name} = '{value}'")
        yield PostgresConnection(cursor)


@contextmanager
def open_with_ibis(url: str) -> Iterator[Connection]:
    backend = import_extra("ibis", extra="ibis", purpose="Reading from this kind of database").connect(url)
    try:
        yield connection_of(backend)
    finally:
        backend.disconnect()
