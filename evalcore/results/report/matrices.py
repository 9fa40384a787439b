"""A confusion matrix as a table, with each class's rates beside it."""

from typing import Any, NamedTuple

import numpy as np

from evalcore.results.formatting import number
from evalcore.results.overview import Overview, as_matrix
from evalcore.tables import BACKGROUND

MAX_CLASSES = 30


class Matrix(NamedTuple):
    classes: list[str]
    cells: list[list[tuple[str, float]]]
    """Each one's text, and how dark it is."""
    rates: dict[str, list[str]]


def matrix_of(overview: Overview, model: str) -> Matrix | None:
    classes, confusion = overview.run["classes"], overview.overall("confusion").filter(model=model)
    if len(classes) > MAX_CLASSES or overview.task == "multilabel" or confusion.is_empty():
        return None
    names = [*classes, BACKGROUND] if overview.task == "detection" else classes
    matrix: Any = as_matrix(confusion, names, "weight")  # as an array, mypy takes over a minute on the sums below
    right, actual, predicted, total = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0), matrix.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        rates: dict[str, Any] = {"Precision": right / predicted, "Recall": right / actual}
        if overview.task != "detection":  # which has no true negatives
            negatives, false_positives = total - actual, predicted - right
            rates["Specificity"] = 1 - false_positives / negatives
        shades = np.nan_to_num(np.sqrt(matrix / actual[:, None]))
    cells = [
        [
            (f"{value:,.0f}" if value.is_integer() or value >= 100 else f"{value:.3g}", shade)
            for value, shade in zip(*row, strict=True)
        ]
        for row in zip(matrix, shades, strict=True)
    ]
    blank = [""] * (len(names) - len(classes))
    return Matrix(names, cells, {title: [*map(number, own[: len(classes)]), *blank] for title, own in rates.items()})
