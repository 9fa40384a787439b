"""Grouping and summing NumPy arrays by small integer keys, which is several times quicker than a hash group-by."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]

MAX_KEYS_SEARCHED = 8
"""Up to here, looking for each key in turn is quicker than sorting."""
MAX_KEYS_PER_ROW, MAX_DENSE_KEYS = 3, 1 << 21
"""Up to here, an array with a place for every possible key is quicker than sorting."""
ROWS_PER_BINCOUNT = 1 << 18


def length(columns: Columns) -> int:
    return int(next(iter(columns.values())).shape[-1])


def take(columns: Columns, rows: Array | slice) -> Columns:
    if isinstance(rows, slice):
        return {name: values[..., rows] for name, values in columns.items()}
    return {name: values.take(rows, axis=-1) for name, values in columns.items()}


def concatenate(parts: Sequence[Columns]) -> Columns:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}


def narrowest(highest: int) -> np.dtype[Any]:
    """The smallest unsigned type that holds this number."""
    return np.min_scalar_type(highest)


def is_first(*keys: Array) -> Array:
    """Whether each row starts a run of rows with equal keys."""
    differs = np.ones(len(keys[0]), np.bool_)
    np.not_equal(keys[0][1:], keys[0][:-1], out=differs[1:])
    for key in keys[1:]:
        differs[1:] |= key[1:] != key[:-1]
    return differs


def run_starts(*keys: Array) -> Array:
    """Where each run of rows with equal keys starts."""
    return np.flatnonzero(is_first(*keys))


def run_lengths(starts: Array, total: int) -> Array:
    """Of the runs that begin at `starts`, among `total` rows."""
    lengths = np.empty(len(starts), np.int64)
    np.subtract(starts[1:], starts[:-1], out=lengths[:-1])
    lengths[-1:] = total - starts[-1:]
    return lengths


def count_keys(keys: Array, span: int, weights: Array | None = None) -> Array:
    """`np.bincount`, in steps whose 64-bit copies stay in the processor's cache."""
    if span == 2 and weights is None:
        return np.array([len(keys) - (ones := np.count_nonzero(keys)), ones])
    if keys.itemsize == 1 and weights is None and len(keys) > ROWS_PER_BINCOUNT and keys.flags.contiguous:
        # Two keys are counted at once, as one number of two bytes.
        even = len(keys) // 2 * 2
        pairs = count_keys(keys[:even].view(np.uint16), 1 << 16).reshape(256, 256)
        return np.asarray(pairs.sum(axis=0) + pairs.sum(axis=1) + np.bincount(keys[even:], minlength=256))[:span]
    step = max(ROWS_PER_BINCOUNT, 2 * span)
    counts = np.bincount(keys[:step].astype(np.intp), None if weights is None else weights[:step], span)
    for start in range(step, len(keys), step):
        some = slice(start, start + step)
        counts += np.bincount(keys[some].astype(np.intp), None if weights is None else weights[some], span)
    return counts


def offsets_of(sizes: Array) -> Array:
    """Where each of some runs starts when they are laid end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def positions(starts: Array, sizes: Array) -> Array:
    """The positions that these runs cover, one run after the other."""
    covered = np.repeat(starts - offsets_of(sizes)[:-1], sizes)
    covered += np.arange(len(covered))
    return covered


def union_of_ranges(first: Array, last: Array) -> tuple[Array, Array, Array]:
    """The positions that some rising, overlapping ranges cover, and where each range starts and ends among them."""
    new_from = np.maximum(first, np.append(0, last[:-1]))
    covered = positions(new_from, last - new_from)
    return covered, np.searchsorted(covered, first), np.searchsorted(covered, last)


def even_slices(sizes: Array, limit: float) -> list[slice]:
    """Consecutive items whose sizes add up to at most `limit`. A larger item stands alone."""
    offsets, cuts = offsets_of(sizes), [0]
    while cuts[-1] < len(sizes):
        cuts.append(max(int(np.searchsorted(offsets, offsets[cuts[-1]] + int(limit), "right")) - 1, cuts[-1] + 1))
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def sort_order(keys: Array) -> Array:
    """The stable `argsort` of non-negative keys. Sorting key and row number as one integer is much quicker."""
    highest, row_bits = int(keys.max(initial=0)), (len(keys) - 1).bit_length()
    if highest < MAX_KEYS_SEARCHED:
        return np.concatenate([np.flatnonzero(keys == key) for key in range(highest + 1)])
    bits = highest.bit_length() + row_bits
    if bits > 64 or (bits > 32 and keys.itemsize <= 2):  # NumPy sorts such short keys by their digits
        return np.argsort(keys, kind="stable")
    packed: Array = np.left_shift(keys, row_bits, dtype=np.uint32 if bits <= 32 else np.uint64, casting="unsafe")
    packed |= np.arange(len(keys), dtype=packed.dtype)
    packed.sort()
    packed &= (1 << row_bits) - 1
    return packed.view(np.intp) if packed.itemsize == 8 else packed.astype(np.intp)


def sum_by(keys: Columns, amounts: Columns) -> Columns:
    """A row for each distinct combination of `keys`, in their order, with the sums of `amounts`.

    It always has a `count`: the number of rows, unless that is one of the amounts. A key that is the same for all
    rows may be given once.
    """
    if not (rows := max(map(len, keys.values()))):
        return keys | {"count": np.zeros(0, np.int64)} | amounts
    lows = {name: int(key.min()) for name, key in keys.items()}
    spans = {name: int(key.max()) - lows[name] + 1 for name, key in keys.items()}
    packed = _packed(keys, lows, spans, rows)
    is_dense = (span := math.prod(spans.values())) <= min(MAX_KEYS_PER_ROW * rows, MAX_DENSE_KEYS)
    distinct, sums = _sum_dense(packed, span, amounts) if is_dense else _sum_sorted(packed, amounts)
    first, *others = keys
    found = {}
    for name in reversed(others):
        rest = distinct // spans[name]
        distinct -= rest * spans[name]
        found[name], distinct = distinct, rest
    found[first] = distinct
    return {name: np.add(found[name], lows[name], dtype=np.int32, casting="unsafe") for name in keys} | sums


def sum_all_by(keys: Sequence[str], parts: Iterable[Columns], rows_waiting: int) -> Columns:
    """`sum_by` for rows that come in one or more parts. Their other columns are the amounts."""

    def summed(rows: Columns) -> Columns:
        return sum_by({key: rows[key] for key in keys}, {name: rows[name] for name in rows if name not in keys})

    sums: list[Columns] = []
    for part in parts:
        sums.append(summed(part))
        if sum(map(length, sums[1:])) > max(rows_waiting, length(sums[0])):
            sums = [summed(concatenate(sums))]
    return summed(concatenate(sums)) if len(sums) > 1 else sums[0]


def _packed(keys: Columns, lows: dict[str, int], spans: dict[str, int], rows: int) -> Array:
    """The keys as the digits of one number."""
    dtype = np.uint32 if math.prod(spans.values()) < 1 << 32 else np.uint64
    first, *others = [name for name in keys if spans[name] > 1] or [next(iter(keys))]
    packed: Array = np.broadcast_to(keys[first], rows).astype(dtype)
    lowest = lows[first]
    for name in others:
        packed *= dtype(spans[name])
        np.add(packed, keys[name], out=packed, dtype=dtype, casting="unsafe")
        lowest = lowest * spans[name] + lows[name]
    packed -= dtype(lowest % (np.iinfo(dtype).max + 1))  # any overflow above is undone here
    return packed


def _sum_dense(packed: Array, span: int, amounts: Columns) -> tuple[Array, Columns]:
    sums = {name: count_keys(packed, span, amounts.get(name)) for name in dict.fromkeys(["count", *amounts])}
    found = np.flatnonzero(sums["count"] > 0)
    sums = take(sums, found)
    return found.astype(packed.dtype), sums | {"count": sums["count"].astype(np.int64, copy=False)}


def _sum_sorted(packed: Array, amounts: Columns) -> tuple[Array, Columns]:
    if amounts:
        order = sort_order(packed)
        packed, amounts = packed.take(order), take(amounts, order)
    else:
        packed.sort()
    starts = run_starts(packed)
    sums = {
        name: np.add.reduceat(values, starts, dtype=np.int64 if name == "count" else np.float64)
        for name, values in amounts.items()
    }
    return packed.take(starts), sums if "count" in sums else {"count": run_lengths(starts, len(packed)), **sums}
