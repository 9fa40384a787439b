"""Results by period. They are stored once, by the run that computed them, and later runs refer to them.

Each `folder` is one of `BY_PERIOD`. A run lists the periods that it has there in a file of that name.
"""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import polars as pl

from evalcore.engine import scan_parquet
from evalcore.layout import Layout
from evalcore.paths import AnyPath, files_below, for_each
from evalcore.tables import BY_PERIOD, STORED_SCHEMAS, conformed

LIST_SCHEMA = pl.Schema({"period": pl.Datetime("us"), "signature": pl.String(), "computed_in": pl.String()})
NO_PERIODS = LIST_SCHEMA.to_frame().with_columns(run_id=pl.lit(None, pl.String))


def periods_of(run: AnyPath, folder: str) -> pl.DataFrame:
    """Each of a run's periods, with its `signature` and the id of the run that it was `computed_in`."""
    if not (file := run / f"{folder}.parquet").exists():
        return LIST_SCHEMA.to_frame()
    return scan_parquet(file).select(LIST_SCHEMA.names()).collect()


def folders_in_use(layout: Layout, runs: list[AnyPath]) -> set[AnyPath]:
    """Those that hold the periods of these runs."""
    return {
        layout.root / folder / run_id
        for folder in BY_PERIOD
        for listed in for_each(partial(periods_of, folder=folder), runs)
        for run_id in listed["computed_in"].unique()
    }


def finished_periods(layout: Layout, folder: str) -> pl.DataFrame:
    """Those of the latest run whose files are all still there."""
    listed = periods_of(runs[-1], folder) if (runs := layout.regular_runs) else LIST_SCHEMA.to_frame()
    present = set(files_below(layout.root / folder)) if listed.height else set()
    whole = [
        run_id
        for run_id in listed["computed_in"].unique()
        if all(layout.root / folder / run_id / f"{table}.parquet" in present for table in BY_PERIOD[folder])
    ]
    return listed.filter(pl.col("computed_in").is_in(whole))


def scan_periods(layout: Layout, listed: Mapping[str, pl.DataFrame], table: str) -> list[pl.LazyFrame]:
    """The stored rows of the periods that are `listed` for each folder."""
    parts = []
    for folder, periods in listed.items():
        if periods.height and table in BY_PERIOD[folder]:
            run_ids = periods["computed_in"].unique().sort()
            files = [layout.root / folder / run_id / f"{table}.parquet" for run_id in run_ids]
            rows = scan_parquet(*files) if isinstance(layout.root, Path) else _fetched_when_needed(table, files)
            wanted = periods.lazy().select("period", run_id="computed_in")
            parts.append(rows.join(wanted, ["period", "run_id"], "semi", maintain_order="left"))
    return parts


def _fetched_when_needed(table: str, files: list[AnyPath]) -> pl.LazyFrame:
    scan = cache(lambda: conformed(table, scan_parquet(*files)))
    return pl.defer(lambda: scan().collect(), schema=STORED_SCHEMAS[table])
