"""Each model's metrics minus the baseline's."""

import polars as pl

from evalcore.engine import shared_engine
from evalcore.metrics import z_score

KEYS = ["view", "class", "average", "metric"]
DIFFERENCE = ["difference", "error_bound", "support"]
TEST_COLUMNS = {"standard_error": pl.Float64, "degrees_of_freedom": pl.Int32, "p_value": pl.Float64}


def compare(metrics: pl.DataFrame, baseline: int, tests: pl.DataFrame | None = None, level: float = 0) -> pl.DataFrame:
    """Models are numbers here. `tests` has some of `TEST_COLUMNS` for the metrics that have a paired test."""
    rows = _differences(metrics, baseline).select("model", *KEYS, *DIFFERENCE)
    if tests is None:
        return rows
    schema = rows.select("model", *KEYS).schema | TEST_COLUMNS
    tests = pl.concat([pl.DataFrame(schema=schema), tests], how="diagonal_relaxed").cast(schema)  # type: ignore[arg-type]
    rows = rows.with_row_index("position")
    with shared_engine() as engine:
        tested = rows.join(tests, ["model", *KEYS], nulls_equal=True)
        engine.register(differences=tested.drop(KEYS))
        intervals = engine.query("metrics/comparisons", z=z_score(level))
    errors = tested.select("position", "standard_error", "degrees_of_freedom").join(intervals, "position")
    return rows.join(errors, "position", "left", maintain_order="left").drop("position")


def compare_unpaired(metrics: pl.DataFrame, baseline: str, level: float | None) -> pl.DataFrame:
    """For models that saw different rows. With a `level`, each metric that has intervals gets a test."""
    rows = _differences(metrics, baseline).with_columns(support=pl.min_horizontal("support", "support_right"))
    differences = rows.select("model", *KEYS, *DIFFERENCE)
    if level is None:
        return differences
    with shared_engine() as engine:
        engine.register(differences=rows.select(pl.col(pl.Float64)).with_row_index("position"))
        return differences.hstack(engine.query("metrics/unpaired", z=z_score(level)))


def _differences(metrics: pl.DataFrame, baseline: int | str) -> pl.DataFrame:
    """The baseline's columns end in `_right`."""
    return (
        metrics.filter(pl.col("model") != baseline)
        .join(metrics.filter(model=baseline), KEYS, nulls_equal=True, maintain_order="left")
        .with_columns(
            difference=pl.col("value") - pl.col("value_right"),
            error_bound=pl.col("error_bound") + pl.col("error_bound_right"),
        )
    )
