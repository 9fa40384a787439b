"""Counting what a model predicted in each segment of a block: the cells of the confusion matrix."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.labels import label_text
from evalcore.tasks.classification.arrays import Floats
from evalcore.tasks.classification.grouping import Groups, number_values
from evalcore.tasks.classification.plan import ModelPlan

DEFAULT_THRESHOLD = 0.5
OUTCOME_SUMS = ("count", "weight", "weight_squares")
# What a threshold predicts, before the positive class is known. No label has spaces around it.
BELOW, ABOVE = SIDES = " below ", " above "


def _is_above(scores: Floats, threshold: float | None) -> NDArray[np.bool_]:
    # NumPy compares with a Python float in the array's own type, as a user's SQL does.
    with np.errstate(over="ignore"):
        return scores >= (DEFAULT_THRESHOLD if threshold is None else threshold)


def _top_columns(scores: Floats) -> NDArray[np.uint16]:
    """The column of each row's highest score, the earliest in a tie. `argmax` is slow along this axis."""
    countdown = np.arange(len(scores), 0, -1, dtype=np.uint16)[:, None]
    top: NDArray[np.uint16] = len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)
    return top


def predictions(
    model: ModelPlan, scored_classes: Sequence[str], scores: Floats, block: pl.DataFrame, groups: Groups
) -> tuple[NDArray[Any], pl.Series]:
    """What the model predicts for each row in the groups' order, as a position among the labels that come with it."""
    if model.prediction:
        choices, values = number_values(block[model.prediction])
        return groups.arrange(pl.Series(choices)), label_text(values)
    if model.predicts_by_threshold:
        return _is_above(scores[0], model.threshold).view(np.uint8), _as_enum(SIDES)
    return _top_columns(scores), _as_enum(tuple(scored_classes))


def count_outcomes(
    choices: NDArray[Any], labels: pl.Series, weights: Floats | None, edges: NDArray[np.intp]
) -> pl.DataFrame:
    segment, choice, sums = _count_pairs(choices, len(labels), weights, edges)
    return pl.DataFrame({"segment": segment, "predicted": labels.gather(choice), **sums})


@lru_cache(maxsize=8)
def _as_enum(labels: tuple[str, ...]) -> pl.Series:
    return pl.Series(labels, dtype=pl.Enum(labels))


def _count_pairs(
    choices: NDArray[Any], span: int, weights: Floats | None, edges: NDArray[np.intp]
) -> tuple[NDArray[Any], NDArray[Any], dict[str, NDArray[Any]]]:
    """The segment and the choice of each pair that occurs, and the sums of its rows."""
    sizes, pairs = np.diff(edges), None
    amounts = {} if weights is None else {"weight": weights, "weight_squares": weights * weights}
    if span == 2:
        is_second = choices != 0
        seconds = np.diff(np.searchsorted(np.flatnonzero(is_second), edges))
        sums = {"count": np.stack([sizes - seconds, seconds], axis=1).ravel()}
        for name, values in amounts.items():
            sums[name] = np.stack([np.add.reduceat(values * side, edges[:-1]) for side in (~is_second, is_second)], 1)
    else:
        places = np.repeat(np.arange(len(sizes)) * span, sizes)
        places += choices
        if len(sizes) * span > 4 * len(places):
            pairs, places = np.unique(places, return_inverse=True)
        sums = {"count": np.bincount(places)} | {name: np.bincount(places, values) for name, values in amounts.items()}
    found = np.flatnonzero(sums["count"])
    segment, choice = np.divmod(found if pairs is None else pairs, span)
    return segment, choice, {name: values.take(found) for name, values in sums.items()}
