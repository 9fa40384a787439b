"""Adding the plots and the report to a run's folder. If one fails, the rest and the tables are still published."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl

from evalcore.errors import first_line, without_credentials
from evalcore.garbage import without_garbage_collection
from evalcore.results.formatting import printable
from evalcore.results.overview import Overview
from evalcore.results.store.stores import DISK_IS_FULL
from evalcore.results.summary import ERRORS_FILE
from evalcore.tables import Tables
lazy from evalcore.results.plots.publishing import save_all
lazy from evalcore.results.report import write_report


def add_pictures(tables: Tables, folder: Path) -> None:
    overview, pngs, failures = Overview(tables), dict[str, bytes](), list[str]()
    attempt = partial(_noting_failure, failures, folder)
    with without_garbage_collection():
        with attempt("the plots"):
            pngs = save_all(overview, folder / "plots", attempt)
        with attempt("the report"):
            write_report(overview, folder, pngs, failures)


@contextmanager
def _noting_failure(failures: list[str], folder: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, OSError | pl.exceptions.PolarsError) and DISK_IS_FULL.search(str(error)):
            raise
        message = printable(without_credentials(f"Could not make {what}: {type(error).__name__}: {first_line(error)}."))
        failures.append(message)
        logging.getLogger("evalcore").warning("%s The tables are not affected.", message)
        with (folder / ERRORS_FILE).open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{message}\n{without_credentials(traceback.format_exc())}\n")
