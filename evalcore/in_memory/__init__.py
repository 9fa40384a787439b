"""Arrays in place of column names: they become one frame, and keys that name its columns."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.in_memory.columns import Columns
from evalcore.in_memory.matrices import keys_for_label_matrix, keys_for_score_matrices
from evalcore.spec.fields import plain

MAX_VALUES_IN_DOUBT = 20
KEYS_OF_ONE_COLUMN = ("label", "weight", "count", "trials", "unit", "group", "time", "model_column")
KEYS_OF_A_MODEL = ("score", "scores", "prediction")


def with_arrays_as_columns(keys: dict[str, Any]) -> dict[str, Any]:
    """Keys without arrays are returned as they are."""
    columns = Columns(keys["source"])
    named = keys | {key: columns.name_for(key, keys[key]) for key in KEYS_OF_ONE_COLUMN if key in keys}
    named["by"] = _slicings(columns, keys.get("by"))
    models = {"model": keys["models"]} if columns.is_array(keys.get("models")) else keys.get("models")
    if isinstance(models, Mapping):
        named["models"] = {name: _model(columns, str(name), own, named) for name, own in models.items()}
    if not columns.arrays:
        return keys
    if isinstance(label := named.get("label"), str) and columns.width(label):
        named |= keys_for_label_matrix(columns, label, named)
    if isinstance(models, Mapping):
        named |= keys_for_score_matrices(columns, named)
    return named | {"source": columns.frame()}


def _slicings(columns: Columns, by: Any) -> Any:
    if isinstance(by, Mapping):
        return [columns.name_for(str(name), values) for name, values in by.items()]
    if isinstance(by, list | tuple) and all(hasattr(own, "shape") for own in by):
        return [_slicings(columns, own) for own in by]
    return columns.name_for(str(getattr(by, "name", None) or "slice"), by)


def _model(columns: Columns, name: str, model: Any, keys: dict[str, Any]) -> Any:
    if isinstance(model, Mapping):
        return {
            **model,
            **{key: columns.name_for(f"{name} {key}", model[key]) for key in KEYS_OF_A_MODEL if key in model},
        }
    column = columns.name_for(name, model)
    if columns.width(column):
        return {"scores": column}
    if column is model:
        return model
    return {"score" if _holds_scores(columns.arrays[column], columns.labels(keys), keys) else "prediction": column}


def _holds_scores(values: pl.Series, labels: pl.Series, keys: dict[str, Any]) -> bool:
    """Or else predicted labels."""
    if not values.dtype.is_numeric():
        return False
    if (values.drop_nans() % 1 != 0).any():
        return True
    distinct = values.drop_nans().drop_nulls().n_unique()
    if not len(plain(keys.get("classes")) or labels) <= 2 < distinct:
        return False
    if distinct <= MAX_VALUES_IN_DOUBT:
        raise EvalcoreError(
            f"The model {values.name!r} has {distinct} whole numbers, and the labels have fewer classes. Say what "
            'they are, as {"score": array} or {"prediction": array}.'
        )
    return True
