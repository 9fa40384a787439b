"""Finding the cell of each row. A cell is the rows that share a slice, a period and a true label.

Where models do not all see the same rows, two more keys keep theirs apart. A `population` is a choice of rows that the
task numbers, with columns of its own. In a log that has a row for each model, `arm` names the model.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, count_keys, narrowest
from evalcore.aggregate.slices import MAX_SLICES, SLICE_ORDER, refuse_too_many, slice_name
from evalcore.labels import MAX_CLASSES, label_text

CELL_KEYS = ["partition", "population", "arm", "slicing", "slice", "period", "label"]
CELL_SCHEMA = pl.Schema(
    {
        "partition": pl.UInt32(),
        "population": pl.UInt16(),
        "arm": pl.String(),
        "slicing": pl.UInt16(),
        "slice": pl.String(),
        "period": pl.Datetime("us"),
        "label": pl.String(),
        "rows": pl.Int64(),
    }
)
CELL_ORDER = ("partition", "population", "arm", *SLICE_ORDER, "period", "label")
"""As views are ordered, so that the rows of neighbouring views can be read in one piece."""
MAX_ARMS = 200
MAX_CODES = 1 << 22
MICROSECONDS_PER_HOUR = 3_600_000_000


def as_cells(rows: pl.DataFrame) -> pl.DataFrame:
    """With the keys that they have no use for: 0 for a number, and otherwise null."""
    absent = {name: 0 if dtype.is_integer() else None for name, dtype in CELL_SCHEMA.items() if name not in rows}
    return rows.with_columns(**absent).select(CELL_SCHEMA.names()).cast(CELL_SCHEMA)


def find_cells(
    rows: pl.DataFrame, population: int, slicing: int, slice_columns: Sequence[str], names: Mapping[str, str]
) -> tuple[pl.DataFrame, Array]:
    """The cells of `rows` under one slicing, and the position of each row's cell among them.

    `rows` has a `label`, which is null where none is known. It may have a `partition`, an `arm`, a `period`, and the
    `count` of rows that each stands for. `names` are the user's names for the columns.
    """
    keys = [rows[name] for name in ("partition", "arm", *slice_columns, "period", "label") if name in rows]
    codes, found, values = _group_rows(keys, rows["count"].to_numpy() if "count" in rows else None)
    refuse_too_many(values["label"], names.get("label", ""), "classes", MAX_CLASSES)
    for name in slice_columns:
        refuse_too_many(values[name], names[name], "slices", MAX_SLICES)
    if "arm" in values:
        refuse_too_many(values["arm"], names["arm"], "models", MAX_ARMS)
    named = (
        values.lazy()
        .select(
            partition=pl.col("partition") if "partition" in values else 0,
            population=population,
            arm=slice_name([values["arm"]] if "arm" in values else []),
            slicing=slicing,
            slice=slice_name([values[name] for name in slice_columns]),
            period=pl.col("period") if "period" in values else None,
            label=pl.lit(label_text(values["label"])),
            rows="rows",
            code=pl.lit(pl.Series(found)),
        )
        .cast(CELL_SCHEMA)
        .sort(CELL_ORDER)
        .with_columns(cell=pl.struct(CELL_KEYS).rle_id())  # two spellings may have become one
        .collect()
    )
    cell, code = named["cell"].to_numpy(), named["code"].to_numpy()
    if cell[-1] < len(cell) - 1:
        named = named.group_by(CELL_KEYS, maintain_order=True).agg(pl.sum("rows"))
    if (cell != code).any():
        cell_of_code = np.zeros(found[-1] + 1, narrowest(cell[-1]))
        cell_of_code[code] = cell
        codes = cell_of_code.take(codes)
    return named.select(CELL_SCHEMA.names()), codes


def number_values(key: pl.Series) -> tuple[Array, pl.Series]:
    """A small number for each row's value, and the value that each number stands for. Some may stand for no row."""
    if key.dtype == pl.Boolean:
        return _with_nulls(key.cast(pl.UInt8), pl.Series([False, True]))
    if isinstance(key.dtype, pl.Categorical) and len(categories := key.dtype.categories.to_series()) < MAX_CODES:
        return _with_nulls(key.to_physical(), categories)
    if (key.dtype.is_integer() or key.dtype == pl.Date) and key.dtype not in (pl.Int128, pl.UInt128) and key.count():
        physical = key.to_physical()
        integers = (physical.fill_null(strategy="min") if key.has_nulls() else physical).to_numpy()
        low, high = integers.min(), integers.max()
        if (span := int(high) - int(low) + 1) <= max(len(key), 256):
            values = pl.Series(np.arange(int(low), int(high) + 1, dtype=integers.dtype)).cast(key.dtype)
            codes = np.subtract(integers, low, dtype=narrowest(span), casting="unsafe")
            if not key.has_nulls():
                return codes, values
            codes[key.is_null().to_numpy()] = span
            return codes, values.extend_constant(None, 1)
    if key.name == "period" and not key.has_nulls():
        return _number_hours(key)
    distinct = key.unique()
    numbers = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return key.to_physical().replace_strict(distinct.to_physical(), numbers).to_numpy(), distinct


def _with_nulls(codes: pl.Series, values: pl.Series) -> tuple[Array, pl.Series]:
    if codes.has_nulls():
        return codes.fill_null(len(values)).to_numpy(), values.extend_constant(None, 1)
    return codes.to_numpy(), values


def _number_hours(periods: pl.Series) -> tuple[Array, pl.Series]:
    """Periods start on whole hours, and numbers that lie close together need no hash table."""
    starts = periods.to_physical()
    if starts.min() == starts.max():
        return np.zeros(len(starts), np.uint8), periods[:1]
    codes, hours = number_values(pl.Series(starts.to_numpy() // MICROSECONDS_PER_HOUR))
    return codes, (hours * MICROSECONDS_PER_HOUR).cast(periods.dtype)


def _group_rows(keys: Sequence[pl.Series], row_counts: Array | None) -> tuple[Array, Array, pl.DataFrame]:
    """A code for each row's combination of values, the codes that occur, and their values and number of `rows`."""
    codes: Array = np.zeros(len(keys[0]), np.uint8)
    span = 1
    # For each key, the position in its values that each code stands for.
    digits: list[Array] = []
    values: list[pl.Series] = []
    for key in keys:
        own, own_values = number_values(key)
        base = len(own_values)
        if span == 1:
            codes = own
        elif base > 1:
            codes = np.multiply(codes, base, dtype=narrowest(span * base), casting="unsafe")
            np.add(codes, own, out=codes, dtype=codes.dtype, casting="unsafe")
        possible: Array
        if span * base > MAX_CODES:
            possible, codes = np.unique(codes, return_inverse=True)
            possible = possible.astype(np.int64)
        else:
            possible = np.arange(span * base)
        digits = [*(digit.take(possible // base) for digit in digits), possible % base]
        values.append(own_values.alias(key.name))
        span = len(possible)
    counts = count_keys(codes, span, row_counts).astype(np.int64, copy=False)
    found = np.flatnonzero(counts)
    columns = [known.gather(digit.take(found)) for known, digit in zip(values, digits, strict=True)]
    return codes, found, pl.DataFrame([*columns, pl.Series("rows", counts.take(found))])
