"""A connection to each kind of engine. It only reads, and gives a query's rows through Arrow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from evalcore.engine import quote
from evalcore.errors import EvalcoreError, import_extra

POSTGRES_SETTINGS = {"TimeZone": "UTC", "standard_conforming_strings": "on", "work_mem": "64MB", "enable_sort": "off"}
"""For our transaction alone. The last two have a tally counted in a hash table, where a sort takes twice as long."""


class Connection(ABC):
    dialect: Any
    """As SQLGlot knows it."""
    takes_expressions = True
    """Whether `pushdown.py` is known to give DuckDB's answers there."""

    @abstractmethod
    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader: ...

    def readable(self, column: pa.Field) -> str:
        """An expression that gives the column in the type that Arrow says it has."""
        return quote(column.name)

    def exact_text(self, column: pa.Field) -> str | None:
        """An expression for its values as labels or slices, if `readable` would round them."""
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

    def readable(self, column: pa.Field) -> str:
        return quote(column.name) + ("::text" if column.type == pa.string() else "")  # as a UUID is too


class PostgresConnection(Connection):
    """Through ADBC. Ibis reads through a cursor, and PostgreSQL runs a cursor's query on one core."""

    dialect = "postgres"

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def run(self, query: str, rows_per_batch: int) -> pa.RecordBatchReader:
        return self._cursor.execute(query).fetch_record_batch()

    def readable(self, column: pa.Field) -> str:
        name, stored_type = quote(column.name), column.metadata[b"POSTGRESQL:type"].decode()
        if decimal := _decimal_type(column):
            return f"nullif({name}, 'NaN')::decimal({decimal.precision}, {decimal.scale})"
        is_odd = stored_type == "bpchar" or isinstance(column.type, pa.BaseExtensionType)  # as are an enum and a UUID
        return name + {"numeric": "::double", "_numeric": "::double[]"}.get(stored_type, "::text" * is_odd)

    def exact_text(self, column: pa.Field) -> str | None:
        is_rounded = column.metadata[b"POSTGRESQL:type"] == b"numeric" and not _decimal_type(column)
        return f"trim_scale(nullif({quote(column.name)}, 'NaN'))::text" if is_rounded else None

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
        self.takes_expressions = backend.name == "postgres"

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
    with duckdb.connect(
        url.partition("://")[2], read_only=True, config={"autoinstall_known_extensions": False}
    ) as connection:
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
    if url.startswith("sqlite://") and not Path(path := url.removeprefix("sqlite://")).is_file():  # Ibis would make it
        raise EvalcoreError(f"There is no SQLite database {path}. Check the path.")
    backend = import_extra("ibis", extra="ibis", purpose="Reading from this kind of database").connect(url)
    try:
        yield connection_of(backend)
    finally:
        backend.disconnect()
