"""Sorting rows by series and score. Both are packed into one integer, which sorts three times as fast as `argsort`."""

from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, run_starts


class Ordered(NamedTuple):
    series: Array
    edges: Array
    """Where each series starts in `rows`, and where the last one ends."""
    rows: Columns


def in_rank_order(series: Array, rows: Columns) -> Ordered:
    """By `series`, which may be one number for all, and then from the highest `score` down."""
    scores = rows["score"]
    ordinals = flip_negatives(scores.view(f"i{scores.itemsize}"))
    top, first_series = ordinals.max(), series.min()
    depth_bits = (int(top) - int(ordinals.min())).bit_length()
    series_bits = int(series.max() - first_series).bit_length()
    # The lowest bits hold the row's number, or its label where that is all there is to bring along.
    is_bare = rows.keys() == {"score", "positive"} and series_bits + depth_bits < 64
    low_bits = 1 if is_bare else (len(scores) - 1).bit_length()
    dropped_bits = max(0, series_bits + depth_bits + low_bits - 64)
    series_shift = depth_bits - dropped_bits + low_bits

    keys = (top - ordinals).view(f"u{scores.itemsize}")
    if dropped_bits:
        keys >>= dropped_bits
    keys = keys.astype(np.uint32 if series_bits + series_shift <= 32 else np.uint64, copy=False)
    keys <<= low_bits
    keys |= rows["positive"] if is_bare else np.arange(len(keys), dtype=keys.dtype)
    if series_bits:
        keys |= np.left_shift(series - first_series, series_shift, dtype=keys.dtype, casting="unsafe")
    keys.sort()

    starts = run_starts(keys >> series_shift) if series_bits else np.zeros(1, np.intp)
    numbers = (keys[starts] >> series_shift).astype(np.int32) + np.int32(first_series)
    if is_bare:
        positive = (keys.astype(np.uint8) & 1).view(np.bool_)
        keys &= (1 << series_shift) - 1
        keys >>= 1
        scores = flip_negatives(top - keys.astype(ordinals.dtype)).view(scores.dtype)
        return Ordered(numbers, np.append(starts, len(keys)), {"score": scores, "positive": positive})
    order = np.bitwise_and(keys, (1 << low_bits) - 1, dtype=np.intp, casting="unsafe")
    if dropped_bits:
        _settle_near_ties(order, keys >> low_bits, scores)
    return Ordered(numbers, np.append(starts, len(keys)), {name: values.take(order) for name, values in rows.items()})


def _settle_near_ties(order: Array, prefixes: Array, scores: Array) -> None:
    """Sort the rows whose scores differ only in the bits that did not fit."""
    tied = np.flatnonzero(prefixes[1:] == prefixes[:-1])
    if (scores[order[tied]] < scores[order[tied + 1]]).any():
        places = np.union1d(tied, tied + 1)
        order[places] = order[places][np.lexsort((-scores[order[places]], prefixes[places]))]


def flip_negatives(bits: Array) -> Array:
    """Turn the bits of floats into integers that sort as the floats do, or back."""
    if bits.min(initial=0) >= 0:
        return bits
    flipped: Array = bits ^ (bits >> (8 * bits.itemsize - 1) & np.iinfo(bits.dtype).max)
    return flipped
