"""Publishing a run: it is written out of sight, and then appears all at once."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

from evalcore.errors import EvalcoreError, OutsideFault, first_line
from evalcore.layout import BACKFILL_FILE, RUN_ID, Layout
from evalcore.paths import AnyPath, files_below, remove_files
from evalcore.results.store.periods import NO_PERIODS, folders_in_use
from evalcore.results.store.reading import views_script
from evalcore.results.store.stores import DISK_IS_FULL, Store
from evalcore.tables import BY_PERIOD, SCHEMAS, Tables

BULKY_TABLES = ("tallies", "matches")
BULK_KEPT = 2
"""The run before the latest keeps its bulky tables too, for the queries that are still reading them."""
SERIES_PER_ROW_GROUP = 100
"""A row of `tallies` has thousands of bins, and a row group is held in memory whole."""
RUN_TIME = "%Y%m%dT%H%M%S%fZ"


def new_run_id(started: datetime, earlier: Sequence[AnyPath] = ()) -> str:
    """Ids sort by time. Should the clock be set back, a new run still sorts last."""
    if earlier:
        last = datetime.strptime(earlier[-1].name.partition("-")[0], RUN_TIME).replace(tzinfo=UTC)
        started = max(started, last + timedelta(microseconds=1))
    return f"{started:{RUN_TIME}}-{secrets.token_hex(3)}"


@contextmanager
def explaining_a_full_disk(output: AnyPath | None) -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError, duckdb.Error) as error:
        if not DISK_IS_FULL.search(str(error)):
            raise
        places = f"{output} and in " if isinstance(output, Path) else ""
        raise OutsideFault(
            f"The disk is full ({first_line(error)}). Nothing was published, and earlier runs are whole. Make room "
            f"in {places}the temporary folder (TMPDIR); `evalcore prune` removes old runs."
        ) from None


def publish(
    store: Store,
    tables: Tables,
    periods: Mapping[str, pl.DataFrame],
    add_files: Callable[[Path], None],
    cache_files: Sequence[AnyPath],
    workers: int,
) -> AnyPath:
    """`periods` lists the run's periods for each folder of `BY_PERIOD`, with the run that each was `computed_in`."""
    layout, run_id = store.layout, tables.run["run_id"]
    with_new_periods = [folder for folder, listed in periods.items() if run_id in listed["computed_in"]]
    folders = [*with_new_periods, "bulk", "runs"]  # the last makes the run appear
    with store.staging() as staging:
        for name in folders:
            (staging / name).mkdir()
        with ThreadPoolExecutor(1) as writer:  # Polars writes while Python draws
            written = writer.submit(_write_tables, tables, periods, staging)
            if workers == 1:
                written.result()
            add_files(staging / "runs")
            written.result()
        (staging / "views").write_text(views_script(layout.root.parent), encoding="utf-8")
        (staging / "in_use").write_text("\n".join(file.name for file in cache_files))
        store.add(staging / "views", layout.root.parent / "evalcore.sql")
        if not tables.run["is_backfill"]:
            store.add(staging / "in_use", layout.cache_in_use)
        for name in folders:
            store.add(staging / name, layout.root / name / run_id)
    with suppress(EvalcoreError):  # the run is published, and the next will try again
        _remove_old_bulk(Layout(layout.root), run_id)
    run = layout.runs / run_id
    return run.resolve() if isinstance(run, Path) else run


def _write_tables(tables: Tables, periods: Mapping[str, pl.DataFrame], staging: Path) -> None:
    for name in SCHEMAS:
        _write(tables.all_time(name), staging / ("bulk" if name in BULKY_TABLES else "runs"), name)
    for folder in BY_PERIOD:
        for name in BY_PERIOD[folder] if (staging / folder).exists() else ():
            _write(tables.new_periods(folder, name), staging / folder, name)
        # Also an empty list, since a saved view fails where its pattern fits no file.
        periods.get(folder, NO_PERIODS).write_parquet(staging / "runs" / f"{folder}.parquet")
    if tables.run["is_backfill"]:
        (staging / "runs" / BACKFILL_FILE).touch()


def _write(rows: pl.LazyFrame, folder: Path, name: str) -> None:
    rows.sink_parquet(folder / f"{name}.parquet", row_group_size=SERIES_PER_ROW_GROUP if name == "tallies" else None)


def _remove_old_bulk(layout: Layout, run_id: str) -> None:
    latest = [*layout.regular_runs[-BULK_KEPT:], layout.run_folders[-1]]
    kept = {layout.bulk / run.name for run in latest} | folders_in_use(layout, latest)
    files = [*files_below(layout.bulk), *(layout.root / "periods").glob("*/tallies.parquet")]
    old = [
        file
        for file in files
        if file.name.removesuffix(".parquet") in BULKY_TABLES and file.parent not in kept
        if RUN_ID.fullmatch(file.parent.name) and file.parent.name < run_id  # a later one may be on its way
    ]
    remove_files(old)
    for folder in {file.parent for file in old if isinstance(file, Path)}:
        with suppress(OSError):  # unless it is empty
            folder.rmdir()
