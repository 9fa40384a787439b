"""Bringing the rows with equal keys together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import changes

DENSE_RANGE = 1 << 16
PACKED_RANGE = 1 << 40
FEW_GROUPS = 16


@dataclass(frozen=True)
class Groups:
    edges: NDArray[np.intp]
    """Where each group starts once the rows are arranged, and where the last one ends."""
    first_rows: NDArray[np.intp]
    members: list[pl.Series] | NDArray[np.intp]
    """A mask for each of a few groups, which is ten times quicker than the alternative: the rows, group by group."""

    def arrange(self, values: pl.Series, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if isinstance(self.members, list):
            return np.concatenate([values.filter(mask).to_numpy() for mask in self.members], out=out)
        plain = values.to_numpy()
        # Any mode but the default writes straight into `out`.
        return (plain if out is None else plain.astype(out.dtype, copy=False)).take(self.members, out=out, mode="wrap")


def group_rows(keys: Sequence[pl.Series]) -> Groups:
    if len(keys) == 1 and keys[0].dtype == pl.Boolean and not keys[0].has_nulls():
        return _masked([~keys[0], keys[0]])
    codes, span = _codes(keys[0], PACKED_RANGE)
    for key in keys[1:]:
        if span * len(codes) > PACKED_RANGE:
            codes, span = _codes(pl.Series(codes), DENSE_RANGE)
        digits, base = _codes(key, PACKED_RANGE // span)
        if base > 1:
            span *= base
            codes = codes.astype(_narrowest(span), copy=False) * _narrowest(span)(base) + digits
    if span <= FEW_GROUPS:
        return _masked([pl.Series(codes == code) for code in range(span)])
    # One integer packs the key and the row's number.
    row_bits = (len(codes) - 1).bit_length()
    packed: NDArray[Any] = codes.astype(np.uint32 if span << row_bits <= 1 << 32 else np.uint64)
    packed <<= row_bits
    packed |= np.arange(len(codes), dtype=packed.dtype)
    packed.sort()
    if span * 50 < len(codes):
        firsts = np.searchsorted(packed, np.arange(span, dtype=packed.dtype) << row_bits)
        firsts = np.unique(firsts[firsts < len(codes)])
    else:
        firsts = changes(packed >> row_bits)
    packed &= (1 << row_bits) - 1
    order = packed.view(np.int64) if packed.itemsize == 8 else packed.astype(np.intp)
    return Groups(np.append(firsts, len(codes)), order[firsts], order)


def _masked(masks: list[pl.Series]) -> Groups:
    masks = [mask for mask in masks if mask.any()]
    return Groups(np.cumsum([0, *(mask.sum() for mask in masks)]), np.array([mask.arg_max() for mask in masks]), masks)


def number_values(key: pl.Series) -> tuple[NDArray[Any], pl.Series]:
    """A small number for each of the key's values, and the value that each number stands for."""
    codes, span = _codes(key, DENSE_RANGE)
    if key.dtype == pl.Boolean:
        return codes, pl.Series([False, True, None][:span])
    rows = np.zeros(span, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, key.gather(rows)


def _codes(key: pl.Series, widest: int) -> tuple[NDArray[Any], int]:
    """A number below the returned span for each value, null included. Integers within `widest` keep their gaps."""
    physical = key.to_physical()
    if physical.dtype == pl.Boolean:
        if physical.has_nulls():
            return physical.cast(pl.UInt8).fill_null(2).to_numpy(), 3
        return physical.to_numpy().view(np.uint8), 2
    if physical.dtype.is_integer() and physical.dtype != pl.Int128 and not physical.has_nulls():
        values = physical.to_numpy()
        low = values.min()
        span = int(values.max()) - int(low) + 1
        if span < widest:
            # Both sides wrap alike, so the difference is right even when the values do not fit.
            return values.astype(_narrowest(span)) - low.astype(_narrowest(span)), span
    distinct = physical.unique()
    numbers = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return physical.replace_strict(distinct, numbers).to_numpy().astype(_narrowest(len(distinct))), len(distinct)


def _narrowest(span: int) -> type[np.unsignedinteger[Any]]:
    return next(kind for kind in (np.uint8, np.uint16, np.uint32, np.uint64) if span <= np.iinfo(kind).max)
