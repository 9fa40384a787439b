"""Standard errors for any figure, by Fay's balanced repeated replication.

The independent units are dealt into buckets. A replicate gives half of the buckets more weight, and the others less.
How much a figure varies over the replicates then says how much it would from sample to sample. No replicate drops a
row, so a rare class stays in all, and the halves are large enough for figures that jump, such as a recall at an FPR.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.engine import shared_engine

BUCKETS = 32
SHIFT = 0.5
"""A bucket's weight goes up or down by this share."""
SIGNS = (
    reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * (BUCKETS.bit_length() - 1))
    * (np.arange(BUCKETS) > 0)[:, None]
)
"""By replicate and bucket: Hadamard's matrix, so that any two buckets agree in half. Replicate 0 changes nothing."""
MIN_DEGREES_OF_FREEDOM = 3
NO_VARIATION = "it is the same in every part of the sample, which says nothing of how it varies"
FEW_DECIDE = "too few of the independent rows or units decide it"


def replicated(totals: NDArray[Any], by_bucket: NDArray[Any]) -> NDArray[np.float64]:
    """Amounts in each replicate, which is the first axis, as the bucket is of `by_bucket`."""
    return np.asarray(totals + np.tensordot(SHIFT * SIGNS, by_bucket, 1))


def standard_errors(replicates: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """From each `replicate`'s `value`. Where one has none, neither has the error."""
    found = (
        replicates.group_by(keys)
        .agg(pl.col("value").sort_by("replicate"))
        .filter(pl.col("value").list.len() == BUCKETS)
    )
    values = found["value"].list.to_array(BUCKETS).to_numpy()
    # What each bucket adds to the figure.
    squares = np.square((values - values[:, :1]) @ SIGNS / (SHIFT * BUCKETS))
    variances = squares.sum(axis=1)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # An error that rests on a few buckets is itself uncertain. After Satterthwaite, its degrees of freedom are
        # 2 over the variance's own relative variance, which shows in how unevenly the buckets share in it.
        unevenness = np.square(squares / variances[:, None]).sum(axis=1) - 1 / BUCKETS
        degrees = np.nan_to_num(2 / unevenness.clip(1e-9), nan=BUCKETS).clip(max=BUCKETS - 1).astype(np.int32)
    errors = np.sqrt(variances * BUCKETS / (BUCKETS - 1))
    has_degrees = pl.col("degrees_of_freedom") >= MIN_DEGREES_OF_FREEDOM
    return (
        found.drop("value")
        .with_columns(
            standard_error=pl.Series(np.where(errors < 1e-13, 0, errors), nan_to_null=True),
            degrees_of_freedom=degrees - (1 - degrees % 2),  # `student_tail` takes odd numbers
        )
        .with_columns(standard_error=pl.when(has_degrees).then("standard_error"))
    )


def intervals(numbers: pl.DataFrame, z: float) -> pl.DataFrame:
    """`ci_low` and `ci_high` for each row's `value` and `standard_error`, between its `lowest` and its `highest`."""
    with shared_engine() as engine:
        engine.register(numbers=(rows := numbers.select(pl.selectors.numeric()).with_row_index("position")))
        found = engine.query("metrics/intervals", z=z)
    return rows.select("position").join(found, "position", "left", maintain_order="left").drop("position")
