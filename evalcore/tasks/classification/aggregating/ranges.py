"""The note "ranges": how far each model's scores reach, and how many rows have one that is no probability."""

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.tasks.classification.reading.scores import ROUNDING

KEYS = {"partition": pl.UInt32(), "arm": pl.String(), "period": pl.Datetime("us")}
RANGES = pl.Schema(KEYS | {"model": pl.Int32(), "low": pl.Float64(), "high": pl.Float64(), "outside": pl.Int64()})


def score_ranges(
    model: int, scores: Array, cells: pl.DataFrame, cell_of_row: Array, counts: Array | None
) -> pl.DataFrame:
    """Of the labelled rows. Only scores outside [0, 1] are told apart by period, since only they change any result."""
    low, high = float(scores.min()), float(scores.max())
    if low >= -ROUNDING and high <= 1 + ROUNDING:
        owners = pl.DataFrame([cells["partition"], cells["arm"]]).unique().iter_rows()
        return pl.DataFrame([(*owner, None, model, low, high, 0) for owner in owners], RANGES, orient="row")
    keys = cells.select(*KEYS, is_labelled=pl.col("label").is_not_null())
    lows, highs = scores.min(axis=0), scores.max(axis=0)
    is_outside = (lows < -ROUNDING) | (highs > 1 + ROUNDING)
    outside = is_outside if counts is None else is_outside * counts
    if keys.n_unique() == 1:
        rows = keys[:1].with_columns(low=low, high=high, outside=int(np.sum(outside)))
    else:
        by_row = pl.DataFrame({"cell": cell_of_row, "low": lows, "high": highs, "outside": outside})
        by_cell = by_row.group_by("cell").agg(pl.min("low"), pl.max("high"), pl.col("outside").cast(pl.Int64).sum())
        rows = keys[by_cell["cell"]].hstack(by_cell.drop("cell"))
    found = rows.filter("is_labelled").group_by(*KEYS).agg(pl.min("low"), pl.max("high"), pl.sum("outside"))
    return found.with_columns(model=model).select(RANGES.names()).cast(RANGES)
