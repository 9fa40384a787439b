"""What earlier runs hold for the gates.

A gate's rows hand on all that its next run needs, so the latest run that had the gate is the only one to read.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import polars as pl

from evalcore.engine import scan_parquet
from evalcore.errors import EvalcoreError, first_line
from evalcore.layout import Layout
from evalcore.paths import AnyPath
from evalcore.results.store.periods import periods_of, scan_periods
from evalcore.tables import BY_PERIOD, conformed

HISTORY = pl.Schema(
    {
        "model": pl.String(),
        "slice": pl.String(),
        "slice_values": pl.Map(pl.String, pl.String),
        "peak_support": pl.Int64(),
        "reference": pl.Float64(),
        "reference_bound": pl.Float64(),
    }
)


@contextmanager
def earlier_table(run: AnyPath, table: str) -> Iterator[pl.LazyFrame]:
    """A table of a published run, with today's columns. Gates read earlier runs through this function alone."""
    try:
        parts = [scan_parquet(run / f"{table}.parquet")]
        listed = {folder: periods_of(run, folder) for folder, tables in BY_PERIOD.items() if table in tables}
        parts += scan_periods(Layout(run.parent.parent), listed, table)
        yield pl.concat(conformed(table, part) for part in parts)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise EvalcoreError(
            f"Cannot read the `{table}` table of the run {run}: {first_line(error)}. Restore or remove that folder."
        ) from None


def moment_of_run(run: AnyPath) -> datetime:
    """What it took as now, in UTC. A mistyped year must not make backfills of all the runs that follow."""
    with earlier_table(run, "runs") as runs:
        moment: datetime = runs.select(pl.min_horizontal("as_of", "started_at")).collect().item()
    return moment


def runs_until(layout: Layout, as_of: datetime | None) -> tuple[list[AnyPath], bool]:
    """The regular runs up to that time, oldest first, and whether any came later, which makes a backfill."""
    runs = layout.regular_runs
    if not (as_of and runs) or moment_of_run(runs[-1]) <= as_of:
        return runs, False
    return runs[: bisect(runs, as_of, key=moment_of_run)], True


def latest_checks(runs: Sequence[AnyPath], wanted: set[tuple[str, str]]) -> dict[tuple[str, str], pl.DataFrame]:
    """For each gate key and model that was ever judged, the `HISTORY` of its slices."""
    found: dict[tuple[str, str], pl.DataFrame] = {}
    for run in reversed(runs):
        if len(found) == len(wanted):
            break
        for key, checks in _checks(run).items():
            if key in wanted and key not in found:
                found[key] = _handed_on(checks)
    return found


def starting_run(runs: Sequence[AnyPath]) -> AnyPath | None:
    """Where a new gate takes its history from: the latest run that passed its gates, or else the latest with none."""
    without_gates = None
    for run in reversed(runs):
        with earlier_table(run, "gates") as gates:
            verdicts = gates.select("passed").collect()["passed"]
        if verdicts.is_empty():
            without_gates = without_gates or run
        elif verdicts.all():
            return run
    return without_gates


def runs_with_references(runs: Sequence[AnyPath]) -> set[AnyPath]:
    """Of an evaluation's runs, oldest first, those that a later gate may need."""
    latest = {key: run for run in runs for key in _checks(run)}
    return {run for run in (*latest.values(), starting_run(runs)) if run}


def _checks(run: AnyPath) -> dict[tuple[str, str], pl.DataFrame]:
    with earlier_table(run, "gates") as gates:
        checks = gates.drop_nulls("gate_key").collect()  # format version 1 has no keys
    parts = checks.partition_by("gate_key", "model", as_dict=True)
    return {(str(key), str(model)): rows for (key, model), rows in parts.items()}


def _handed_on(checks: pl.DataFrame) -> pl.DataFrame:
    # Gates that differ only in their limits share a key, and a value must have passed them all.
    has_passed = pl.col("passed").all() & pl.col("passed").any()
    own_bound = (pl.col("error_bound") - pl.col("reference_bound").fill_null(0)).clip(0)
    return (
        checks.drop_nulls("peak_support")
        .group_by("model", "slice", maintain_order=True)
        .agg(
            pl.col("slice_values").first(),
            pl.col("peak_support").max(),
            reference=pl.when(has_passed).then(pl.max("measured")).otherwise(pl.max("reference")),
            reference_bound=pl.when(has_passed).then(own_bound.max()).otherwise(pl.max("reference_bound")),
        )
    )
