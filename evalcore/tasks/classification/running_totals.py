"""A one-vs-rest tally as the SQL formulas take it."""

from typing import TypeVar

import numpy as np
import polars as pl

from evalcore.tables import SCHEMAS
from evalcore.tasks.classification.arrays import changes

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)

TALLY_COLUMNS = pl.Schema(
    {"view": pl.Int32, "class": pl.Int32}
    | {name: kind for name, kind in SCHEMAS["tallies"].items() if kind.is_numeric() and name != "periods"}
)


def from_the_top(tally: pl.DataFrame) -> pl.DataFrame:
    return tally.sort("series", "score_min", descending=[False, True])


def with_running_totals(ranked: pl.DataFrame) -> pl.DataFrame:
    """What the SQL macro `running_totals` gives, but sooner. `ranked` is sorted `from_the_top`."""
    edges = np.append(changes(ranked["series"].to_numpy()), ranked.height)
    lengths = np.diff(edges)
    added = {} if "points" in ranked else {"points": np.repeat(lengths, lengths)}
    for side, running in (("positive", "tp"), ("negative", "fp")):
        if f"{side}_weight" in ranked:  # summed apart, lest a heavy series swamp a light one
            totals = ranked.select(pl.col(f"{side}_weight").cum_sum().over("series")).to_series().to_numpy()
        else:
            counts = ranked[f"{side}s"].to_numpy()
            totals = counts.cumsum()
            totals = np.subtract(totals, np.repeat(totals[edges[:-1]] - counts[edges[:-1]], lengths), dtype=np.float64)
        added |= {running: totals, f"all_{side}": np.repeat(totals[edges[1:] - 1], lengths)}
    return ranked.hstack(pl.DataFrame(added))


def in_full(tally: Frame) -> Frame:
    """Add the columns that a tally does without when it has no weights."""
    implied: dict[str, pl.Expr] = {}
    for side in ("positive", "negative"):
        implied |= dict.fromkeys([f"{side}_weight", f"{side}_weight_squares"], pl.col(f"{side}s").cast(pl.Float64))
    present = tally.collect_schema()
    missing = {name: column for name, column in implied.items() if name not in present}
    return tally.with_columns(**missing) if missing else tally


def as_published(tally: pl.LazyFrame) -> pl.LazyFrame:
    zoned = tally if "sub_bin" in tally.collect_schema() else tally.with_columns(sub_bin=0)
    return in_full(zoned).select(TALLY_COLUMNS.names()).cast(TALLY_COLUMNS)
