"""Columns that hold all of a row's class scores at once."""

import polars as pl

from evalcore.errors import BadValue


def as_vectors(values: pl.Series) -> pl.Series:
    if isinstance(values.dtype, pl.Struct) and {"indices", "values"} <= set(values.struct.fields):
        values = _from_spark_vectors(values)
    if values.dtype == pl.String:
        try:
            values = values.str.json_decode(pl.List(pl.Float64))
        except pl.exceptions.PolarsError:
            raise BadValue(None, "must hold lists of numbers, written as [0.2, 0.8]") from None
    if not isinstance(values.dtype, pl.List | pl.Array) or not values.dtype.inner.is_numeric():
        raise BadValue(
            None,
            f"holds {values.dtype}, not lists of numbers. For one score a row, use `score`; for one "
            "column a class, list the columns or give a pattern such as 'p_{class}'",
        )
    narrow = values.dtype.inner in (pl.Float16, pl.Float32)
    return values.cast(pl.List(pl.Float32 if narrow else pl.Float64))


def _from_spark_vectors(vectors: pl.Series) -> pl.Series:
    """Spark ML stores a vector as a struct, and a sparse one as its non-zero entries alone."""
    fields = vectors.struct.unnest()
    if fields["indices"].null_count() == len(fields):
        return fields["values"].alias(vectors.name)
    sizes = fields["size"].drop_nulls().to_list()
    entries = [
        pl.col("values").list.get(pl.col("indices").list.eval(pl.element().index_of(index)).list.first())
        for index in range(max(sizes))
    ]
    dense = pl.concat_list(entry.fill_null(0.0) for entry in entries)
    chosen = pl.when(pl.col("indices").is_null()).then("values").otherwise(dense)
    return fields.select(chosen.alias(vectors.name)).to_series()
