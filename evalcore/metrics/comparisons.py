"""Each model's metrics minus the baseline's."""

from statistics import NormalDist

import polars as pl

from evalcore.engine import shared_engine

KEYS = ["view", "class", "average", "metric"]
TEST_COLUMNS = {"standard_error": pl.Float64, "degrees_of_freedom": pl.Int32, "p_value": pl.Float64}


def compare(metrics: pl.DataFrame, baseline: int, tests: pl.DataFrame | None = None, level: float = 0) -> pl.DataFrame:
    """Models are numbers here. `tests` has some of `TEST_COLUMNS` for the metrics that have a paired test."""
    theirs = metrics.filter(model=baseline).select(*KEYS, "value", "error_bound")
    rows = (
        metrics.filter(pl.col("model") != baseline)
        .join(theirs, KEYS, nulls_equal=True, maintain_order="left")
        .select(
            "model",
            *KEYS,
            difference=pl.col("value") - pl.col("value_right"),
            error_bound=pl.col("error_bound") + pl.col("error_bound_right"),
        )
    )
    if tests is None:
        return rows
    schema = rows.select("model", *KEYS).schema | TEST_COLUMNS
    tests = pl.concat([pl.DataFrame(schema=schema), tests], how="diagonal_relaxed").cast(schema)  # type: ignore[arg-type]
    rows = rows.with_row_index("position")
    with shared_engine() as engine:
        tested = rows.join(tests, ["model", *KEYS], nulls_equal=True)
        engine.register(differences=tested.drop(KEYS))
        intervals = engine.query("metrics/comparisons", z=NormalDist().inv_cdf((1 + level) / 2))
    return rows.join(intervals, "position", "left", maintain_order="left").drop("position")
