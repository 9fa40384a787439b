"""Columns that hold all of a row's class scores at once: as numbers, or each beside its label."""

from bisect import bisect_left

import polars as pl

from evalcore.errors import BadValue

LABELLED = pl.List(pl.Struct({"label": pl.String, "score": pl.Float64}))


def as_vectors(values: pl.Series) -> pl.Series:
    """Lists of floats, or lists of structs with a `label` and a float `score`."""
    if isinstance(values.dtype, pl.Struct) and {"indices", "values"} <= set(values.struct.fields):
        values = _from_spark_vectors(values)
    elif isinstance(values.dtype, pl.Map):
        values = values.map.entries().list.eval(pl.element().struct.rename_fields(["label", "score"]))
    elif values.dtype == pl.String:
        values = _from_json(values)
    elif values.dtype in (pl.Null, pl.List(pl.Null)):
        values = values.cast(pl.List(pl.Float64))
    inner = values.dtype.inner if isinstance(values.dtype, pl.List | pl.Array) else pl.Null()
    if inner.is_numeric():
        return values.cast(pl.List(_float_type(inner)))
    fields = inner.to_schema() if isinstance(inner, pl.Struct) else {}
    if "label" in fields and "score" in fields and fields["score"].is_numeric():
        entry = pl.element().struct
        plain = pl.struct(entry.field("label").cast(pl.String), entry.field("score").cast(_float_type(fields["score"])))
        return values.cast(pl.List(inner)).list.eval(plain)
    raise BadValue(
        None,
        f"holds {values.dtype}, not lists of numbers or of {{label, score}}. For one score a row, use `score`; for one "
        "column a class, list the columns or give a pattern such as 'p_{class}'",
    )


def has_labels(vectors: pl.Series) -> bool:
    return isinstance(vectors.dtype, pl.List) and isinstance(vectors.dtype.inner, pl.Struct)


def _float_type(dtype: object) -> type[pl.DataType]:
    return pl.Float32 if dtype in (pl.Float16, pl.Float32) else pl.Float64


def _from_json(text: pl.Series) -> pl.Series:
    """JSON, or what Python prints for the same list, as pandas writes to a CSV file."""
    dtype = LABELLED if text.str.contains("""["']label["']""").any() else pl.List(pl.Float64)
    text = text.str.replace_all(r"-?\b(?:NaN|nan|Infinity|inf|None)(\s*[,\]}])", "null$1")
    if dtype == LABELLED:
        text = text.zip_with(text.str.contains('"', literal=True), text.str.replace_all("'", '"', literal=True))

    def fails(rows: int) -> bool:
        try:
            text.head(rows + 1).str.json_decode(dtype)
        except pl.exceptions.PolarsError:
            return True
        return False

    try:
        return text.str.json_decode(dtype)
    except pl.exceptions.PolarsError:
        raise BadValue(
            bisect_left(range(len(text) - 1), True, key=fails),
            'must hold lists, written as [0.2, 0.8] or as [{"label": "cat", "score": 0.2}, ...]',
        ) from None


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
