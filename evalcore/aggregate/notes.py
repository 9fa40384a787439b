"""The two notes that the pipeline reads of a state: the rows that were left out, and those in each period."""

from datetime import datetime

import polars as pl

from evalcore.aggregate.state import Cells
from evalcore.timeframe import Timeframe

LEFT_OUT = pl.Schema({"partition": pl.UInt32(), "period": pl.Datetime("us"), "reason": pl.String(), "rows": pl.Int64()})
"""Every state has this one."""


def period_sizes(cells: pl.DataFrame) -> pl.DataFrame:
    """The note "periods", from the cells of one slicing. It keeps what merging them forgets."""
    keys, rows = ["partition", "population", "arm", "period"], pl.col("rows")
    dated = cells.drop_nulls("period").group_by(keys, maintain_order=True)
    return dated.agg(rows.sum(), labelled=rows.filter(pl.col("label").is_not_null()).sum())


def left_out_rows(cells: Cells, timeframe: Timeframe) -> pl.DataFrame:
    """By `period` and `reason`. A period that is immature has no other reason."""
    rows = cells.notes("left_out").drop("partition")
    if timeframe.first_immature < datetime.max:
        is_immature = pl.col("period") >= timeframe.first_immature
        labelled = cells.notes("periods").filter(is_immature, pl.col("labelled") > 0, population=0)
        rows = pl.concat([rows, labelled.select("period", rows="labelled")], how="diagonal")
        rows = rows.with_columns(reason=pl.when(is_immature).then(pl.lit("immature")).otherwise("reason"))
    return rows.group_by("period", "reason").agg(pl.sum("rows")).sort("period", "reason")
