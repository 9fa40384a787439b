"""Bringing the rows with equal keys together, by sorting one integer that packs the keys and the row number."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

DENSE_RANGE = 1 << 16
FEW_GROUPS = 4


class Groups(NamedTuple):
    order: NDArray[np.intp]
    """The rows, group after group."""
    edges: NDArray[np.intp]
    """Where each group starts in `order`, and where the last one ends."""


def group_rows(keys: Sequence[pl.Series]) -> Groups:
    codes, span = _codes(keys[0])
    for key in keys[1:]:
        digits, base = _codes(key)
        if base > 1:
            span *= base
            codes = codes.astype(_narrowest(span), copy=False) * _narrowest(span)(base) + digits
        if span >> 32:
            codes, span = _codes(pl.Series(codes))
    if span <= FEW_GROUPS:
        members = [rows for code in range(span) if len(rows := np.flatnonzero(codes == code))]
        return Groups(np.concatenate(members), np.cumsum([0, *map(len, members)]))
    row_bits = (len(codes) - 1).bit_length()
    packed: NDArray[Any] = codes.astype(np.uint32 if span << row_bits <= 1 << 32 else np.uint64)
    packed <<= row_bits
    packed |= np.arange(len(codes), dtype=packed.dtype)
    packed.sort()
    if span * 50 < len(codes):
        firsts = np.searchsorted(packed, np.arange(span, dtype=packed.dtype) << row_bits)
    else:
        firsts = np.append(0, np.flatnonzero(np.diff(packed >> row_bits)) + 1)
    packed &= (1 << row_bits) - 1
    return Groups(packed.astype(np.intp), np.unique(np.append(firsts, len(codes))))


def number_values(key: pl.Series) -> tuple[NDArray[Any], pl.Series]:
    """A small number for each of the key's values, and the value that each number stands for."""
    codes, span = _codes(key)
    if key.dtype == pl.Boolean:
        return codes, pl.Series([False, True, None][:span])
    rows = np.zeros(span, np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, key.gather(rows)


def _codes(key: pl.Series) -> tuple[NDArray[Any], int]:
    """A number below the returned span for each value, null included."""
    physical = key.to_physical()
    if physical.dtype == pl.Boolean:
        if physical.has_nulls():
            return physical.cast(pl.UInt8).fill_null(2).to_numpy(), 3
        return physical.to_numpy().view(np.uint8), 2
    if physical.dtype.is_integer() and physical.dtype != pl.Int128 and not physical.has_nulls():
        values = physical.to_numpy()
        low = values.min()
        span = int(values.max()) - int(low) + 1
        if span < DENSE_RANGE:
            # Both sides wrap alike, so the difference is right even when the values do not fit.
            return values.astype(_narrowest(span)) - low.astype(_narrowest(span)), span
    distinct = physical.unique()
    numbers = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    return physical.replace_strict(distinct, numbers).to_numpy().astype(_narrowest(len(distinct))), len(distinct)


def _narrowest(span: int) -> type[np.unsignedinteger[Any]]:
    return next(kind for kind in (np.uint8, np.uint16, np.uint32, np.uint64) if span <= np.iinfo(kind).max)
