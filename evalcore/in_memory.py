"""Arrays in place of column names: they become one frame, and keys that name its columns."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import polars as pl

from evalcore.errors import EvalcoreError, first_line, listing
from evalcore.spec.fields import plain

KEYS_OF_ONE_COLUMN = ("label", "weight", "count", "trials", "unit", "group", "time", "model_column")
KEYS_OF_A_MODEL = ("score", "scores", "prediction")


def with_arrays_as_columns(keys: dict[str, Any]) -> dict[str, Any]:
    """Keys without arrays are returned as they are."""
    columns = Columns(keys["source"])
    named = keys | {key: columns.name_for(key, keys[key]) for key in KEYS_OF_ONE_COLUMN if key in keys}
    named["by"] = _slicings(columns, keys.get("by"))
    models = {"model": keys["models"]} if columns.is_array(keys.get("models")) else keys.get("models")
    if isinstance(models, Mapping):
        named["models"] = {name: _model(columns, str(name), own, named.get("label")) for name, own in models.items()}
    if not columns.arrays:
        return keys
    if isinstance(label := named.get("label"), str) and columns.width(label):
        named |= _from_label_matrix(columns, label, named)
    if isinstance(models, Mapping):
        named |= _classes_of_score_matrices(columns, named)
    return named | {"source": columns.frame()}


class Columns:
    """The arrays of one call, by name. One of two dimensions is a column of fixed-size lists."""

    def __init__(self, source: Any) -> None:
        self.arrays: dict[str, pl.Series] = {}
        self.headers: dict[str, list[str]] = {}
        """Of the arrays that came as frames."""
        self._indexes: list[Any] = []
        if isinstance(source, np.ndarray) and not source.dtype.names and source.dtype.kind not in "OU":
            raise EvalcoreError('Give arrays by their role, as in evaluate(label=y, models={"v1": scores}).')
        is_dict = isinstance(source, Mapping) and not any(isinstance(value, str) for value in source.values())
        is_dict = is_dict and "database" not in source
        self._source = None if is_dict else source
        self._takes_lists = source is None
        self._keep_in_order("the source", source)
        for name, values in source.items() if is_dict else ():
            self.add(str(name), values)

    def is_array(self, value: Any) -> bool:
        """Beside a source, a list or an array of a few words holds names of columns."""
        if isinstance(value, str | Mapping) or not isinstance(value, Sized):
            return False
        if self._takes_lists:
            return True
        if not hasattr(value, "shape"):
            return False
        return len(value) == self._height or np.asarray(value).dtype.kind not in "OUT"

    def name_for(self, role: str, value: Any) -> Any:
        if not self.is_array(value):
            return value
        taken = {str(name).casefold() for name in (*self.arrays, *getattr(self._source, "columns", ()))}
        while role.casefold() in taken:
            role += "_"
        self.add(role, value)
        return role

    def add(self, name: str, values: Any) -> None:
        self._keep_in_order(repr(name), values)
        if hasattr(values, "columns"):
            self.headers[name] = [str(column) for column in values.columns]
        try:
            series = _as_series(values)
        except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise EvalcoreError(
                f"{name!r} must have one value, or one row of equal length, for each example, and all of one type: "
                f"{first_line(error)[:100]}."
            ) from None
        if self._height not in (None, len(series)):
            other = repr(next(iter(self.arrays))) if self.arrays else "the source"
            raise EvalcoreError(f"{name!r} has {len(series):,} rows, and {other} has {self._height:,}. Give as many.")
        self.arrays[name] = series.alias(name)

    def width(self, name: Any) -> int:
        """0 unless `name` is an array of two dimensions."""
        dtype = self.arrays[name].dtype if isinstance(name, str) and name in self.arrays else None
        return dtype.size if isinstance(dtype, pl.Array) else 0

    def split(self, name: str, header: list[str]) -> list[str]:
        """Make a column of each place in the rows of an array."""
        rows = self.arrays.pop(name)
        self.arrays |= {f"{name}: {own}": rows.arr.get(place) for place, own in enumerate(header)}
        return [f"{name}: {own}" for own in header]

    def frame(self) -> pl.DataFrame:
        if self._source is None:
            return pl.DataFrame(self.arrays)
        if not hasattr(self._source, "shape"):
            raise EvalcoreError(
                f"{listing(self.arrays)} came as an array, which cannot be lined up with this source. Name a column "
                "of the source, or give every column as an array and no source."
            )
        return pl.DataFrame(self._source).with_columns(**self.arrays)

    @property
    def _height(self) -> int | None:
        if self.arrays:
            return len(next(iter(self.arrays.values())))
        shape: tuple[int | None] = getattr(self._source, "shape", (None,))
        return shape[0]

    def _keep_in_order(self, what: str, values: Any) -> None:
        """Rows pair by position, while users of pandas may expect them to pair by index."""
        if not (type(values).__module__.startswith("pandas") and hasattr(values, "loc")):
            return
        self._indexes.append(index := values.index)
        first = self._indexes[0]
        if len(first) == len(index) and not first.equals(index) and first.isin(index).all():
            raise EvalcoreError(
                f"The pandas index of {what} has the others' rows in another order. Align it with `.loc`, or pass "
                "`.to_numpy()` to pair rows by position."
            )


def _as_series(values: Any) -> pl.Series:
    if hasattr(values, "detach"):  # a PyTorch tensor
        values = values.detach().cpu()
    is_series = getattr(values, "ndim", 1) == 1 and hasattr(values, "name")
    if is_series or isinstance(values, pl.Series):
        return pl.Series(values)
    if isinstance(values, list | tuple | range | np.ma.MaskedArray) and not np.ndim(next(iter(values), 0)):
        return pl.Series([plain(value) for value in plain(values)], strict=False)
    array = np.asarray(values)
    if array.ndim == 3 and array.shape[2] == 2:  # scikit-learn's predict_proba for several outputs
        array = array[:, :, 1].T
    if array.ndim not in (1, 2):
        raise ValueError(f"its shape is {array.shape}")
    array = array[:, 0] if array.shape[1:] == (1,) else array
    return pl.Series(array.tolist(), strict=False) if array.dtype == object else pl.Series(array)


def _slicings(columns: Columns, by: Any) -> Any:
    if isinstance(by, Mapping):
        return [columns.name_for(str(name), values) for name, values in by.items()]
    if isinstance(by, list | tuple) and all(hasattr(own, "shape") for own in by):
        return [_slicings(columns, own) for own in by]
    return columns.name_for(str(getattr(by, "name", None) or "slice"), by)


def _model(columns: Columns, name: str, model: Any, label: Any) -> Any:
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
    labels = columns.arrays.get(label) if isinstance(label, str) else None
    return {"score" if _holds_scores(columns.arrays[column], labels) else "prediction": column}


def _holds_scores(values: pl.Series, labels: pl.Series | None) -> bool:
    """Or else predicted labels. Whole numbers are scores only if two classes cannot explain them."""
    if not values.dtype.is_numeric():
        return False
    if (values.drop_nans() % 1 != 0).any():
        return True
    return labels is not None and labels.dtype != pl.Array and labels.drop_nulls().n_unique() <= 2 < values.n_unique()


def _from_label_matrix(columns: Columns, label: str, keys: dict[str, Any]) -> dict[str, Any]:
    """A column for each class, of a multilabel task or of one-hot labels."""
    width = columns.width(label)
    classes = list(plain(keys.get("classes")) or columns.headers.get(label) or range(width))
    if len(classes) != width:
        raise EvalcoreError(f"The labels have {width} columns, and `classes` names {len(classes)}. Give as many.")
    if keys.get("task") == "multilabel":
        return {"label": columns.split(label, [str(name) for name in classes]), "classes": classes}
    ones = columns.arrays[label].to_numpy()
    is_one_hot = ((ones == 1).sum(axis=1) == 1) & ((ones == 0).sum(axis=1) == width - 1)
    if not is_one_hot.all():
        raise EvalcoreError(
            f"The labels have a column for each class, but the row at index {is_one_hot.argmin():,} is not one-hot. "
            'If a row may have any number of classes, set task = "multilabel".'
        )
    columns.arrays[label] = pl.Series(classes, strict=False).gather(ones.argmax(axis=1))
    return {"classes": classes}


def _classes_of_score_matrices(columns: Columns, keys: dict[str, Any]) -> dict[str, Any]:
    """As in scikit-learn, the columns are for the sorted labels, and the second of two is the positive one."""
    models = {name: own for name, own in keys["models"].items() if isinstance(own, dict)}
    matrices = {name: own["scores"] for name, own in models.items() if columns.width(own.get("scores"))}
    if not matrices:
        return {}
    first = next(iter(matrices.values()))
    width, labels = columns.width(first), columns.arrays.get(str(keys.get("label")))
    seen = [] if labels is None else sorted(labels.drop_nulls().drop_nans().unique())
    seen = [label for label in seen if label not in np.atleast_1d(keys.get("ignore", [])).tolist()]
    classes = plain(keys.get("classes"))
    if classes is None and set(map(str, seen)) <= set(header := columns.headers.get(first, [])) and header:
        classes = header
    classes = list((seen if len(seen) == width else range(width)) if classes is None else classes)
    for name, column in matrices.items():
        if column in columns.headers and column in columns.arrays:  # so that names in another order are noticed
            named = dict(zip(columns.headers[column], columns.split(column, columns.headers[column]), strict=True))
            in_order = map(str, classes) if set(named) == set(map(str, classes)) else named
            models[name] = models[name] | {"scores": [named[own] for own in in_order]}
    found: dict[str, Any] = {"models": {**keys["models"], **models}}
    if len(classes) == 2 and keys.get("task") != "multilabel" and keys.get("positive") is None:
        return found | {"classes": classes, "positive": classes[1]}
    is_default = not columns.headers and list(map(str, classes)) == list(map(str, range(width)))
    return found if is_default else found | {"classes": classes}
