"""Opening an output folder in DuckDB."""

import os
from pathlib import Path

import duckdb

from evalcore.engine import open_duckdb, read_formulas, read_sql_folder
from evalcore.errors import EvalcoreError, first_line
from evalcore.layout import Layout
from evalcore.tables import FORMAT_VERSION


def views_script() -> str:
    """Defines every view and macro. A copy lies in each output folder, for other DuckDB clients."""
    return "\n".join([read_sql_folder("store"), read_formulas(), read_sql_folder("analysis")])


def no_results(output: object) -> EvalcoreError:
    return EvalcoreError(f"There are no results in {output}. Give the folder that was a run's `output`.")


def refuse_backslash(output: Path) -> None:
    """DuckDB takes a backslash for a separator on every system, and so could not list such a folder."""
    if "\\" in output.absolute().as_posix():
        raise EvalcoreError(
            f"The path {output.absolute()} holds a backslash, so SQL cannot read results there. "
            "Separate folders with /, or use a folder with another name."
        )


def connect(output: str | os.PathLike[str]) -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with a view for each result table. It sees the runs published until now."""
    folder = Path(output).expanduser().absolute()
    if not any(Layout(runs.parent).run_folders() for runs in folder.glob("*/runs")):
        raise no_results(output)
    refuse_backslash(folder)
    connection = open_duckdb()
    try:
        connection.execute("set variable evalcore_folder = $folder", {"folder": folder.as_posix()})
        connection.execute(views_script())
        [(version,)] = connection.sql("select max(format_version) from runs").fetchall()
    except duckdb.Error as error:
        raise EvalcoreError(
            f"Cannot open the results in {output}: {first_line(error)}. Restore or remove that run's folder."
        ) from None
    if version > FORMAT_VERSION:
        raise EvalcoreError(f"{output} has results of format {version}, from a later evalcore. Upgrade to read them.")
    return connection
