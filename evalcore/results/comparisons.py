"""Each model's metrics minus the baseline's."""

from collections.abc import Sequence

import polars as pl

from evalcore.engine import open_engine

METRIC_KEYS = ["period", "periods", "slice_by", "slice", "class", "average", "metric"]


def compare(metrics: pl.LazyFrame, baseline: str, paired: Sequence[pl.LazyFrame], z: float) -> pl.LazyFrame:
    """`paired` has a `standard_error`, and perhaps a `p_value`, for the metrics that have a paired test."""
    theirs = metrics.filter(model=baseline).select(*METRIC_KEYS, "value", "error_bound")
    rows = (
        metrics.filter(pl.col("model") != baseline)
        .join(theirs, METRIC_KEYS, nulls_equal=True, maintain_order="left")
        .select(
            "model",
            *METRIC_KEYS,
            "slice_values",
            baseline=pl.lit(baseline),
            difference=pl.col("value") - pl.col("value_right"),
            error_bound=pl.col("error_bound") + pl.col("error_bound_right"),
        )
    )
    if not paired:
        return rows
    tests = pl.concat(paired).with_columns(average=pl.lit(None, pl.String))
    tests = tests.select("model", *METRIC_KEYS, "standard_error", tested="p_value")
    joined = rows.join(tests, ["model", *METRIC_KEYS], "left", nulls_equal=True, maintain_order="left").collect()
    with open_engine() as engine:
        engine.register(
            differences=joined.select("difference", "error_bound", "standard_error", "tested").with_row_index(
                "position"
            )
        )
        return joined.with_columns(engine.query("decisions/comparisons", z=z)).lazy()
