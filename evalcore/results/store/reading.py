"""Opening an output folder or bucket in DuckDB."""

import os
from contextlib import suppress
from pathlib import Path

import duckdb

from evalcore.engine import open_duckdb, read_formulas, read_sql_folder
from evalcore.errors import EvalcoreError, first_line
from evalcore.layout import published_runs
from evalcore.paths import AnyPath, RemotePath, as_output
from evalcore.results.store.stores import refuse_backslash
from evalcore.tables import FORMAT_VERSION
lazy from evalcore.results.store.bucket_files import BucketFiles

ATTEMPTS = 3


class FilesVanished(EvalcoreError):
    """Perhaps only because later runs were published, or old ones pruned, while the views were being defined."""


def views_script(output: AnyPath) -> str:
    """Defines every view and macro. A copy lies in each output folder, for other DuckDB clients."""
    place = duckdb.ConstantExpression(_spelled(output))
    introduction, _, views = read_sql_folder("store").partition("\n\n")
    home = f"\ncreate or replace macro published_at() as {place};"
    return "\n".join([introduction, home, views, read_formulas(), read_sql_folder("analysis")])


def no_results(output: object) -> EvalcoreError:
    return EvalcoreError(f"There are no results in {output}. Give the folder that was a run's `output`.")


def connect(output: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with a view for each result table. It sees the runs published until now."""
    for _ in range(ATTEMPTS - 1):
        with suppress(FilesVanished):
            return _connect(as_output(output))
    return _connect(as_output(output))


def _connect(output: AnyPath) -> duckdb.DuckDBPyConnection:
    runs = published_runs(output)
    if not runs:
        raise no_results(output)
    connection = open_duckdb()
    if isinstance(output, RemotePath):
        connection.register_filesystem(BucketFiles(output, runs))
    else:
        refuse_backslash(output)
    try:
        connection.execute("set variable evalcore_folder = $folder", {"folder": _spelled(output)})
        connection.execute(views_script(output))
        [(version,)] = connection.sql("select max(format_version) from runs").fetchall()
    except duckdb.Error as error:
        raise (FilesVanished if isinstance(error, duckdb.IOException) else EvalcoreError)(
            f"Cannot open the results in {output}: {first_line(error)}. Restore or remove that run's folder."
        ) from None
    if version > FORMAT_VERSION:
        raise EvalcoreError(f"{output} has results of format {version}, from a later evalcore. Upgrade to read them.")
    return connection


def _spelled(output: AnyPath) -> str:
    return output.resolve().as_posix() if isinstance(output, Path) else str(output)
