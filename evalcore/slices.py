"""How a slice is named, and how many there may be."""

from collections.abc import Sequence

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.spelling import plain_words, value_text

MOST_SLICES = 200_000
SLICE_ORDER = (pl.col("slicing"), pl.col("slice").cast(pl.Float64, strict=False), pl.col("slice"))


def slice_keys(columns: Sequence[pl.Series]) -> dict[str, pl.Expr]:
    """`slice` and `slice_parts` for the values of one entry of `by`.

    A cross is named like a line of CSV, so that no two of its slices have the same name.
    """
    if not columns:
        return {"slice": pl.lit(None, pl.String), "slice_parts": pl.lit([], pl.List(pl.String))}
    parts = [pl.lit(plain_words(value_text(column))) for column in columns]
    name = parts[0] if len(parts) == 1 else pl.concat_str(map(_field, parts), separator=",")
    return {"slice": name, "slice_parts": pl.concat_list(parts)}


def _field(text: pl.Expr) -> pl.Expr:
    quoted = '"' + text.str.replace_all('"', '""') + '"'
    return pl.when(text.str.contains('[,"]|^$')).then(quoted).otherwise(text).fill_null("")


def name_slices(slices: pl.DataFrame, by: Sequence[Sequence[str]]) -> pl.DataFrame:
    """Turn `slicing`, which counts the entries of `by` from 1, and `slice_parts` into the public columns."""
    slicing = slices["slicing"]
    columns = pl.Series([[], *map(list, by)], dtype=pl.List(pl.String)).gather(slicing)
    entries = (
        pl.DataFrame({"key": columns, "value": slices["slice_parts"]})
        .with_row_index()
        .explode("key", "value", empty_as_null=True)
        .group_by("index", maintain_order=True)
        .agg(entries=pl.struct("key", "value").filter(pl.col("key").is_not_null()))
    )
    return slices.drop("slicing", "slice_parts").with_columns(
        slice_by=pl.Series(["all", *(",".join(entry) for entry in by)]).gather(slicing),
        slice_values=entries["entries"].cast(pl.Map(pl.String, pl.String)),
    )


def describe_slice(slice_by: str, value: str | None) -> str:
    return "all" if slice_by == "all" else f"{slice_by} = {'(null)' if value is None else value}"


def refuse_too_many(values: pl.Series, column: str, what: str, limit: int) -> None:
    if len(values) > limit and values.n_unique() > limit:
        raise EvalcoreError(
            f"{column!r} has more than {limit:,} different values, which is the limit on {what}. If it holds "
            "ids or measurements, choose another column, or group its values with `derive`."
        )
