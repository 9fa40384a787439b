"""Which class each column of a matrix of labels or scores is for.

A frame whose columns are named after the classes is matched by name. Any other matrix is in the order of the classes.
"""

from collections.abc import Iterable
from typing import Any

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.in_memory.columns import Columns
from evalcore.labels import in_natural_order, label_texts
from evalcore.spec.fields import plain


def keys_for_label_matrix(columns: Columns, label: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Those of a multilabel task, or one-hot labels."""
    width = columns.width(label)
    classes = _texts(plain(keys.get("classes")) or columns.headers.get(label) or range(width))
    if len(classes) != width:
        raise EvalcoreError(f"The labels have {width} columns, and `classes` names {len(classes)}. Give as many.")
    places = _places(columns, label, classes)
    if keys.get("task") == "multilabel":
        names = columns.split(label, columns.headers.get(label, classes))
        return {"label": [names[place] for place in places], "classes": classes}
    ones = columns.arrays[label].to_numpy()[:, places]
    is_one_hot = ((ones == 1).sum(axis=1) == 1) & ((ones == 0).sum(axis=1) == width - 1)
    if not is_one_hot.all():
        raise EvalcoreError(
            f"The labels have a column for each class, but the row at index {is_one_hot.argmin():,} is not one-hot. "
            'If a row may have any number of classes, set task = "multilabel".'
        )
    columns.arrays[label] = pl.Series(classes).gather(ones.argmax(axis=1))
    return {"classes": classes}


def keys_for_score_matrices(columns: Columns, keys: dict[str, Any]) -> dict[str, Any]:
    """As in scikit-learn, the second of two columns is the positive class's."""
    models = dict(keys["models"])
    matrices = {
        name: own["scores"]
        for name, own in models.items()
        if isinstance(own, dict) and columns.width(own.get("scores"))
    }
    if not matrices:
        return {}
    if len(widths := {columns.width(column) for column in matrices.values()}) > 1:
        raise EvalcoreError(
            f"The models' scores have {listing(sorted(widths))} columns. Give each one for every class."
        )
    headers = [columns.headers[column] for column in matrices.values() if column in columns.headers]
    given, [width] = plain(keys.get("classes")), widths
    classes = _texts(given) if given else _usual_classes(_texts(columns.labels(keys)), headers, width)
    for name, column in matrices.items():
        if column in columns.headers:  # as columns of their own, so that p_dog before p_cat is noticed
            names = columns.split(column, columns.headers[column])
            models[name] = models[name] | {"scores": [names[place] for place in _places(columns, column, classes)]}
    if len(classes) == 2 and keys.get("task") != "multilabel" and keys.get("positive") is None:
        return {"models": models, "classes": classes, "positive": classes[1]}
    is_default = not headers and classes == _texts(range(width))
    return {"models": models} | ({} if is_default else {"classes": classes})


def _usual_classes(labels: list[str], headers: list[list[str]], width: int) -> list[str]:
    """The sorted labels, and those that no row has."""
    if len(labels) == width:
        return labels
    for header in map(_texts, headers):
        if set(labels) <= set(header) and header != _texts(range(width)):
            return in_natural_order(header)
    if labels and set(labels) <= set(_texts(range(1, width))):
        raise EvalcoreError(
            f"The scores have {width} columns, and the labels are only {listing(labels)}, so the classes may count "
            "from 0 or from 1. Give `classes`, such as the model's `classes_`."
        )
    return _texts(range(width))


def _places(columns: Columns, matrix: str, classes: list[str]) -> list[int]:
    """Where each class's column is."""
    header = _texts(columns.headers.get(matrix, ()))
    return list(map(header.index, classes) if sorted(header) == sorted(classes) else range(columns.width(matrix)))


def _texts(labels: Iterable[object]) -> list[str]:
    values = list(labels)
    if any(isinstance(value, list) for value in values):
        raise EvalcoreError("`classes` must be a flat list, with one label for each class.")
    return label_texts(map(str, values))
