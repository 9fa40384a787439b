"""Labels that are grades of relevance."""

import polars as pl

from evalcore.aggregate.cells import number_values
from evalcore.labels import label_text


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
