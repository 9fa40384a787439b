"""The ids of units and groups as hashes, and labels that are grades of relevance."""

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.cells import number_values
from evalcore.labels import label_text
from evalcore.sources.keys import KeyEncoder

NUMBERS_PER_STEP = 1 << 15
"""So many fit the processor's cache."""


def id_hashes(ids: pl.Series, zone: str, place: object) -> Array:
    """64 bits for each. Equal values have equal hashes whatever their type, and no two whole numbers share one."""
    keys = ids if ids.dtype == pl.Int64 else KeyEncoder(zone, frozenset(), place).encode([ids])["high"]
    return _mixed(keys.to_numpy().view(np.uint64))


def _mixed(numbers: Array) -> Array:
    """Each bit of the result depends on all of a number's. Every step can be undone, so no two numbers meet."""
    hashes = np.empty_like(numbers)
    for start in range(0, len(numbers), NUMBERS_PER_STEP):
        some = slice(start, start + NUMBERS_PER_STEP)
        own = np.multiply(numbers[some], np.uint64(0x9E3779B97F4A7C15), out=hashes[some])
        own ^= own >> np.uint64(32)
        own *= np.uint64(0xD6E8FEB86659FD93)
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
