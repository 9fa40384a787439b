"""Publishing a run: it is written out of sight, and one rename makes all of it appear."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl
from filelock import FileLock, Timeout

from evalcore.errors import EvalcoreError, OutsideFault, first_line
from evalcore.layout import BACKFILL_FILE, RUN_ID, Layout, file_name
from evalcore.results.store.periods import folders_in_use
from evalcore.results.store.reading import refuse_backslash, views_script
from evalcore.tables import BY_PERIOD, SCHEMAS, Tables

BULKY_TABLES = ("tallies", "matches")
BULK_KEPT = 2
"""The run before the latest keeps its bulky tables too, for the queries that are still reading them."""
SERIES_PER_ROW_GROUP = 100
"""A row of `tallies` has thousands of bins, and a row group is held in memory whole."""
RUN_TIME = "%Y%m%dT%H%M%S%fZ"
DISK_IS_FULL = re.compile(
    # Python finds no usable temporary directory when it cannot write a byte to any.
    "No space left|quota exceeded|File too large|not enough space|No usable temporary directory",
    re.IGNORECASE,
)


class AlreadyRunning(Exception):
    """Another run of this evaluation holds its folder."""


def new_run_id(started: datetime, earlier: Sequence[Path] = ()) -> str:
    """Ids sort by time. Should the clock be set back, a new run still sorts last."""
    if earlier:
        last = datetime.strptime(earlier[-1].name.partition("-")[0], RUN_TIME).replace(tzinfo=UTC)
        started = max(started, last + timedelta(microseconds=1))
    return f"{started:{RUN_TIME}}-{secrets.token_hex(3)}"


@contextmanager
def locked(output: Path, evaluation: str, *, wait: bool = True) -> Iterator[Layout]:
    """Hold an evaluation's folder against other writers. The system frees the lock if the process dies."""
    refuse_backslash(output)
    layout = Layout(output / file_name(evaluation))
    try:
        layout.root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=layout.root).close()  # the lock file may be writable where its folder is not
        lock = FileLock(layout.lock).acquire(blocking=wait)
    except Timeout:
        raise AlreadyRunning from None
    except OSError as error:
        kind = OutsideFault if DISK_IS_FULL.search(str(error)) else EvalcoreError
        raise kind(f"Cannot write to {output}: {error.strerror}. Choose another `output`.") from None
    with lock:
        for leftover in (layout.staging, *layout.cache.glob("evalcore-*")):  # of a run that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        yield layout


@contextmanager
def explaining_a_full_disk(output: Path | None) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, duckdb.Error) as error:
        if not DISK_IS_FULL.search(str(error)):
            raise
        places = f"{output} and in " if output else ""
        raise OutsideFault(
            f"The disk is full ({first_line(error)}). Nothing was published, and earlier runs are whole. Make room "
            f"in {places}the temporary folder (TMPDIR); `evalcore prune` removes old runs."
        ) from None


def publish(
    layout: Layout,
    tables: Tables,
    periods: Mapping[str, pl.DataFrame],
    add_files: Callable[[Path], None],
    cache_files: Sequence[Path],
    workers: int,
) -> Path:
    """`periods` lists the run's periods for each folder of `BY_PERIOD`, with the run that each was `computed_in`."""
    run_id: str = tables.run["run_id"]
    names = [folder for folder, listed in periods.items() if run_id in listed["computed_in"]]
    folders = {name: layout.root / name for name in (*names, "bulk", "runs")}  # the last makes the run appear
    try:
        for name, parent in folders.items():
            (layout.staging / name).mkdir(parents=True)
            parent.mkdir(exist_ok=True)
        with ThreadPoolExecutor(1) as writer:  # Polars writes while Python draws
            written = writer.submit(_write_tables, tables, periods, layout.staging)
            if workers == 1:
                written.result()
            add_files(layout.staging / "runs")
            written.result()
        views, in_use = layout.staging / "views", layout.staging / "in_use"
        views.write_text(views_script(), encoding="utf-8")
        in_use.write_text("\n".join(file.name for file in cache_files))
        _flush(*layout.staging.rglob("*"))
        views.replace(layout.root.parent / "evalcore.sql")
        for name, parent in folders.items():
            (layout.staging / name).rename(parent / run_id)
            _flush(parent)
        if not tables.run["is_backfill"]:
            in_use.replace(layout.cache_in_use)
    finally:
        shutil.rmtree(layout.staging, ignore_errors=True)
    _remove_old_bulk(layout)
    return (layout.runs / run_id).resolve()


def _write_tables(tables: Tables, periods: Mapping[str, pl.DataFrame], staging: Path) -> None:
    for name in SCHEMAS:
        _write(tables.all_time(name), staging / ("bulk" if name in BULKY_TABLES else "runs"), name)
    for folder, listed in periods.items():
        for name in BY_PERIOD[folder] if (staging / folder).exists() else ():
            _write(tables.new_periods(folder, name), staging / folder, name)
        if listed.height:
            listed.write_parquet(staging / "runs" / f"{folder}.parquet")
    if tables.run["is_backfill"]:
        (staging / "runs" / BACKFILL_FILE).touch()


def _write(rows: pl.LazyFrame, folder: Path, name: str) -> None:
    rows.sink_parquet(folder / f"{name}.parquet", row_group_size=SERIES_PER_ROW_GROUP if name == "tallies" else None)


def _remove_old_bulk(layout: Layout) -> None:
    latest = [*layout.regular_runs()[-BULK_KEPT:], layout.run_folders()[-1]]
    kept = {layout.bulk / run.name for run in latest} | folders_in_use(layout, latest)
    for folder in {*layout.bulk.iterdir(), *layout.root.glob("periods/*")} - kept:
        for name in BULKY_TABLES if RUN_ID.fullmatch(folder.name) else ():
            (folder / f"{name}.parquet").unlink(missing_ok=True)
        if RUN_ID.fullmatch(folder.name) and not any(folder.iterdir()):
            folder.rmdir()


def _flush(*paths: Path) -> None:
    """Without this, a power cut could leave a renamed folder of empty files."""
    for path in paths if os.name == "posix" else ():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
