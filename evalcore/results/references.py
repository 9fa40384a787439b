"""What earlier runs hold for the gates to compare with."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl


def earlier_table(run: Path, table: str) -> pl.LazyFrame:
    """A table of a published run. Gates read earlier runs through this function alone."""
    return pl.scan_parquet(run / f"{table}.parquet", glob=False, hive_partitioning=False)


def runs_with_references(runs: Sequence[Path]) -> set[Path]:
    """Of an evaluation's runs, oldest first, those that a later gate may need."""
    for run in reversed(runs):
        if earlier_table(run, "runs").collect()["passed"].item():
            return {run}
    return set()
