"""The ids of units and groups as hashes, and labels that are grades of relevance."""

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.cells import number_values
from evalcore.labels import label_text
from evalcore.sources.keys import KeyEncoder


def id_hashes(ids: pl.Series, zone: str, place: object) -> Array:
    """64 bits for each. Equal values have equal hashes whatever their type, and no two whole numbers share one."""
    return mixed(KeyEncoder(zone, frozenset(), place).encode([ids])["high"].to_numpy().view(np.uint64))


def mixed(numbers: Array) -> Array:
    """Each bit of the result depends on all of a number's. Both steps can be undone, so no two numbers meet."""
    hashes: Array = numbers * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(32)
    hashes *= np.uint64(0xD6E8FEB86659FD93)
    return hashes


def with_gains(frame: pl.DataFrame) -> pl.DataFrame:
    """If some label is a grade, such as 3 or 0.5, all those above 0 become 1, and are kept as the row's `gain`."""
    codes, values = number_values(frame["label"])
    texts = label_text(values)
    grades = texts.cast(pl.Float64, strict=False)
    is_grade = ((grades > 0) & grades.is_finite()).fill_null(False)
    if (grades.filter(is_grade) == 1).all():
        return frame
    labels = pl.select(pl.when(is_grade).then(pl.lit("1")).otherwise(texts)).to_series()
    return frame.with_columns(
        label=labels.cast(pl.Enum(labels.drop_nulls().unique().sort())).gather(codes),
        gain=grades.fill_null(1).gather(codes),
    )
