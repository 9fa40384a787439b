"""Counting what a model predicted in each segment of a block: the cells of the confusion matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Floats
from evalcore.classification.grouping import Groups, number_values
from evalcore.labels import label_text

DEFAULT_THRESHOLD = 0.5
OUTCOME_SUMS = ("count", "weight", "weight_squares")
# What a threshold predicts, before the positive class is known. No label has spaces around it.
BELOW, ABOVE = SIDES = " below ", " above "


def is_above(scores: Floats, threshold: float | None) -> NDArray[np.bool_]:
    # NumPy compares with a Python float in the array's own type, as a user's SQL does.
    with np.errstate(over="ignore"):
        return scores >= (DEFAULT_THRESHOLD if threshold is None else threshold)


def top_columns(scores: Floats) -> NDArray[np.uint16]:
    """The column of each row's highest score, the earliest in a tie. `argmax` is ten times slower along this axis."""
    countdown = np.arange(len(scores), 0, -1, dtype=np.uint16)[:, None]
    top: NDArray[np.uint16] = len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)
    return top


def count_choices(
    choices: NDArray[Any], names: Sequence[str], weights: Floats | None, edges: NDArray[np.intp]
) -> pl.DataFrame:
    """`choices` are positions in `names`, segment by segment."""
    segment, choice, sums = _count_pairs(choices, len(names), weights, edges)
    predicted = pl.Series(names, dtype=pl.Enum(names)).gather(choice)
    return pl.DataFrame({"segment": segment, "predicted": predicted, **sums})


def count_labels(predicted: pl.Series, weights: Floats | None, groups: Groups) -> pl.DataFrame:
    choices, names = number_values(predicted)
    segment, choice, sums = _count_pairs(choices.take(groups.order), len(names), weights, groups.edges)
    return pl.DataFrame({"segment": segment, "predicted": label_text(names).gather(choice), **sums})


def _count_pairs(
    choices: NDArray[Any], span: int, weights: Floats | None, edges: NDArray[np.intp]
) -> tuple[NDArray[Any], NDArray[Any], dict[str, NDArray[Any]]]:
    """The segment and the choice of each pair that occurs, and the sums of its rows."""
    sizes, pairs = np.diff(edges), None
    if span == 2 and weights is None:
        seconds = np.diff(np.searchsorted(np.flatnonzero(choices.astype(np.bool_, copy=False)), edges))
        sums = {"count": np.stack([sizes - seconds, seconds], axis=1).ravel()}
    else:
        places = np.repeat(np.arange(len(sizes)) * span, sizes)
        places += choices
        if len(sizes) * span > 4 * len(places):
            pairs, places = np.unique(places, return_inverse=True)
        sums = {"count": np.bincount(places)}
        if weights is not None:
            sums |= {"weight": np.bincount(places, weights), "weight_squares": np.bincount(places, weights * weights)}
    found = np.flatnonzero(sums["count"])
    segment, choice = np.divmod(found if pairs is None else pairs, span)
    return segment, choice, {name: values.take(found) for name, values in sums.items()}
