"""DuckDB connections, and running the queries of `sql/` by name."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from evalcore.paths import AnyPath, for_each

_OPENING = threading.Lock()


@cache
def read_sql(name: str) -> str:
    return files("evalcore.sql").joinpath(f"{name}.sql").read_text(encoding="utf-8")


@cache
def read_sql_folder(folder: str) -> str:
    """All the files of a folder as one script. A macro must follow those it calls, so names set the order."""
    names = sorted(file.name for file in files("evalcore.sql").joinpath(folder).iterdir())
    return "\n".join(read_sql(f"{folder}/{name[:-4]}") for name in names if name.endswith(".sql"))


def read_formulas() -> str:
    """The macros that the pipeline and analysts share."""
    return "\n".join([read_sql_folder("formulas"), read_sql("metrics/ranking")])


def scan_parquet(*files: AnyPath) -> pl.LazyFrame:
    """Files of our own. Those of a bucket are fetched now."""
    contents: list[Any] = for_each(lambda file: file if isinstance(file, Path) else file.read_bytes(), files)
    return pl.scan_parquet(contents, glob=False, hive_partitioning=False)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def open_duckdb(**config: Any) -> duckdb.DuckDBPyConnection:
    """An in-memory database that behaves the same on every machine and downloads nothing."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, **config})
    connection.execute("set global TimeZone = 'UTC'; set enable_progress_bar = false")
    return connection


class ArrowStream:
    """Hands a frame to DuckDB by Arrow's C interface, which spares the import of pyarrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._frame.__arrow_c_stream__(requested_schema)


class Engine:
    """Runs the files of `sql/` over named frames."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    @property
    def folder(self) -> Path:
        """For temporary files, if it came from `open_engine`. It goes when the engine does."""
        return Path(self.connection.sql("select current_setting('temp_directory')").fetchall()[0][0])

    def register(self, **frames: pl.DataFrame) -> None:
        for name, frame in frames.items():
            self.connection.register(name, ArrowStream(frame.rechunk()))

    def query(self, name: str, **parameters: Any) -> pl.DataFrame:
        with _naming(name):
            return pl.DataFrame(self.connection.sql(read_sql(name), params=parameters or None))

    def batches(self, name: str, rows: int, **parameters: Any) -> Iterator[pl.DataFrame]:
        with _naming(name):
            reader = self.connection.sql(read_sql(name), params=parameters).to_arrow_reader(rows)
            yield from map(pl.DataFrame, reader)

    def execute(self, name: str, **parameters: Any) -> None:
        with _naming(name):
            self.connection.execute(read_sql(name), parameters)

    def create(self, name: str, table: str = "", **parameters: Any) -> None:
        """Keep a query's rows as a table, which is by default named after its file."""
        table = table or name.rpartition("/")[2]
        with _naming(name):
            self.connection.execute(f"create or replace temp table {table} as {read_sql(name)}", parameters)


@contextmanager
def open_engine(threads: int | None = None, memory_limit: int | None = None) -> Iterator[Engine]:
    """A database for queries that may be larger than memory."""
    limits = {"threads": threads, "memory_limit": memory_limit and f"{memory_limit // 2}B"}
    with (
        tempfile.TemporaryDirectory(prefix="evalcore-") as spill,
        open_duckdb(temp_directory=spill, **{key: value for key, value in limits.items() if value}) as db,
    ):
        yield Engine(db)


@contextmanager
def shared_engine() -> Iterator[Engine]:
    """For small queries that use the macros of `sql/formulas`. They run on the caller's thread, and on no other."""
    with _OPENING:
        cursor = _shared_database().cursor()
    with cursor:
        yield Engine(cursor)


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    database = open_duckdb(threads=1, temp_directory="")
    # DuckDB takes a registered frame for a tiny one, and would join it row by row.
    database.execute("set global asof_loop_join_threshold = 0")
    database.execute(read_formulas())
    return database


@contextmanager
def _naming(step: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        error.add_note(f"while running sql/{step}.sql")
        raise
