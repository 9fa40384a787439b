"""The arrays of one call, as columns of one frame."""

import math
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import polars as pl

from evalcore.errors import EvalcoreError, first_line, listing
from evalcore.spec.fields import plain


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
        self._source: Any = None if is_dict else source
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

    def labels(self, keys: dict[str, Any]) -> pl.Series:
        """The distinct ones, sorted, but for those in `ignore`."""
        name = keys.get("label")
        if not isinstance(name, str) or name not in (*self.arrays, *getattr(self._source, "columns", ())):
            return pl.Series()
        values = self.arrays[name] if name in self.arrays else _as_series(self._source[name])
        if values.dtype.is_nested():
            return (
                pl.Series(range(self.width(name)))
                if self.width(name)
                else values.explode().drop_nulls().unique().sort()
            )
        ignored = np.atleast_1d(keys.get("ignore", [])).tolist()
        return pl.Series(sorted(own for own in values.drop_nulls().drop_nans().unique() if own not in ignored))

    def split(self, name: str, header: list[str]) -> list[str]:
        """Make a column of each place in the rows of an array."""
        rows = self.arrays[name]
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
        return _from_objects(list(plain(values)))
    if isinstance(values, list) and any(
        isinstance(row, list | tuple | set) and not all(map(np.isreal, row)) for row in values
    ):
        return pl.Series([list(row) for row in values])  # each row's classes, in a multilabel task
    array = np.asarray(values)
    if array.ndim == 3 and array.shape[2] == 2:  # scikit-learn's predict_proba for several outputs
        array = array[:, :, 1].T
    if array.ndim not in (1, 2):
        raise ValueError(f"its shape is {array.shape}")
    array = array[:, 0] if array.shape[1:] == (1,) else array
    array = array.astype(np.int8) if array.ndim == 2 and array.dtype == bool else array
    return _from_objects(array.tolist()) if array.dtype == object else pl.Series(array)


def _from_objects(values: list[Any]) -> pl.Series:
    """Among words, NaN stands for a missing one."""
    return pl.Series(
        [None if isinstance(own, float) and math.isnan(own) else plain(own) for own in values], strict=False
    )
