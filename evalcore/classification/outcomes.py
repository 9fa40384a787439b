"""Counting what a model predicted in each segment of a block: the cells of the confusion matrix."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Floats
from evalcore.labels import label_text

DEFAULT_THRESHOLD = 0.5
OUTCOME_SUMS = ("count", "weight", "weight_squares")
# What a threshold predicts, before the positive class is known. No label has spaces around it.
ABOVE, BELOW = " above ", " below "


def is_above(scores: Floats, threshold: float | None) -> NDArray[np.bool_]:
    # NumPy compares with a Python float in the array's own type, as a user's SQL does.
    with np.errstate(over="ignore"):
        return scores >= (DEFAULT_THRESHOLD if threshold is None else threshold)


def count_by_threshold(
    scores: Floats, threshold: float | None, weights: Floats | None, edges: NDArray[np.intp]
) -> pl.DataFrame:
    above = is_above(scores, threshold)
    starts = edges[:-1]
    count = np.array([np.count_nonzero(above[start:end]) for start, end in pairwise(edges.tolist())])
    count = np.concatenate([count, np.diff(edges) - count])

    def sums(values: Floats) -> Floats:
        return np.concatenate([np.add.reduceat(values * side, starts) for side in (above, ~above)])

    return pl.DataFrame(
        {
            "segment": np.tile(np.arange(len(starts), dtype=np.uint32), 2),
            "predicted": pl.Series([ABOVE] * len(starts) + [BELOW] * len(starts), dtype=pl.String),
            "count": count,
            "weight": count.astype(np.float64) if weights is None else sums(weights),
            "weight_squares": count.astype(np.float64) if weights is None else sums(weights * weights),
        }
    )


def count_by_label(predicted: pl.Series, weights: Floats | None, edges: NDArray[np.intp]) -> pl.DataFrame:
    segment = np.repeat(np.arange(len(edges) - 1, dtype=np.uint32), np.diff(edges))
    rows = pl.DataFrame({"segment": segment, "predicted": predicted})
    weight = squares = pl.len().cast(pl.Float64)
    if weights is not None:
        rows = rows.with_columns(weight=weights)
        weight, squares = pl.col("weight").sum(), pl.col("weight").pow(2).sum()
    counts = rows.group_by("segment", "predicted").agg(
        count=pl.len().cast(pl.Int64), weight=weight, weight_squares=squares
    )
    return counts.with_columns(predicted=label_text(counts["predicted"]))


def top_classes(scores: Floats, classes: Sequence[str]) -> pl.Series:
    """The class of each row's highest score. A tie goes to the earlier class."""
    return pl.Series(classes, dtype=pl.Enum(classes)).gather(scores.argmax(axis=0))
