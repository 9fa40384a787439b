"""Results by period. They are stored once, by the run that computed them, and later runs refer to them."""

from pathlib import Path

import polars as pl

from evalcore.layout import Layout
from evalcore.tables import BY_PERIOD

LIST_FILE = "periods.parquet"
LIST_SCHEMA = pl.Schema({"period": pl.Datetime("us"), "signature": pl.String(), "computed_in": pl.String()})


def periods_of(run: Path) -> pl.DataFrame:
    """Each of a run's periods, with its `signature` and the id of the run that it was `computed_in`."""
    if not (run / LIST_FILE).exists():
        return LIST_SCHEMA.to_frame()
    return pl.read_parquet(run / LIST_FILE, glob=False, hive_partitioning=False).select(LIST_SCHEMA.names())


def finished_periods(layout: Layout) -> pl.DataFrame:
    """Those of the latest run whose files are all still there."""
    listed = periods_of(runs[-1]) if (runs := layout.run_folders()) else LIST_SCHEMA.to_frame()
    expected = {f"{table}.parquet" for table in BY_PERIOD}
    whole = [
        run_id
        for run_id in listed["computed_in"].unique()
        if (layout.periods / run_id).is_dir()
        and expected <= {file.name for file in (layout.periods / run_id).iterdir()}
    ]
    return listed.filter(pl.col("computed_in").is_in(whole))


def scan_periods(layout: Layout, listed: pl.DataFrame, table: str) -> list[pl.LazyFrame]:
    """The stored rows of these periods."""
    if listed.is_empty():
        return []
    files = [layout.periods / run_id / f"{table}.parquet" for run_id in listed["computed_in"].unique().sort()]
    rows = pl.scan_parquet(files, glob=False, hive_partitioning=False)
    wanted = listed.lazy().select("period", run_id="computed_in")
    return [rows.join(wanted, ["period", "run_id"], "semi", maintain_order="left")]
