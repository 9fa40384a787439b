"""Which values are invalid."""

import math

import polars as pl

from evalcore.sources import Kind
from evalcore.sources.columns import categories_of, has_categories
from evalcore.sources.vectors import has_labels

MAX_COUNT = 10**12
INVALID = {
    "score": "null, NaN or infinite scores",
    "vector": "null, NaN or infinite scores",
    "weight": "null, negative or infinite weights",
    "prediction": "missing predictions",
    "period": "missing times",
    "arm": "no model's name",
    "unit": "missing units (a row that is a unit by itself needs an id of its own)",
    "group": "missing groups",
    "repeats": f"counts that are no whole numbers from 0 to {MAX_COUNT:.0e}",
    "trials": f"trials that are no whole numbers from 0 to {MAX_COUNT:.0e}",
    "positives": "positives that are no whole numbers from 0 to the row's trials",
}
"""By the first word of a column's fixed name."""


def faults_of(frame: pl.DataFrame, name: str, kind: Kind) -> pl.Series | None:
    """Which values of the column are invalid, or None if none is."""
    values = frame[name]
    if name in ("repeats", "trials"):
        valid = is_count(values, MAX_COUNT)
    elif name == "positives":
        valid = is_count(values, frame["trials"]) | values.is_null() | ~is_count(frame["trials"], MAX_COUNT)
    elif kind is Kind.NUMBER:
        if name != "weight" and not values.has_nulls() and math.isfinite(values.sum()):
            return None  # the usual case, and a sum is the quickest way to see it
        valid = values.is_finite() & (values >= 0) if name == "weight" else values.is_finite()
    elif kind is Kind.VECTOR:
        score = pl.element().struct.field("score") if has_labels(values) else pl.element()
        valid = values.list.eval(score.is_finite().fill_null(False)).list.all()
    elif name.startswith(("prediction", "period", "arm", "unit", "group")):
        return blanks_of(values)
    else:
        return None
    return None if valid.all() and not valid.has_nulls() else ~valid.fill_null(False)


def is_count(values: pl.Series, most: int | pl.Series) -> pl.Series:
    return ((values >= 0) & (values <= most) & (values == values.floor())).fill_null(False)


def blanks_of(values: pl.Series) -> pl.Series | None:
    """Which values are null, NaN or nothing but spaces, or None if none is."""
    blank = values.is_null() if values.has_nulls() else None
    if values.dtype.is_float():
        blank = values.is_nan().fill_null(True)
    elif values.dtype == pl.String:
        blank = (values.str.strip_chars() == "").fill_null(True)
    elif has_categories(values):
        texts = categories_of(values)
        if (is_empty := texts.str.strip_chars() == "").any():
            blank = is_empty.gather(values.to_physical()).fill_null(True)
    return blank if blank is not None and blank.any() else None
