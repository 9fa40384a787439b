"""Rows that are stored in the order of a key, so that a later step can fetch the rows of any keys alone."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, count_keys, offsets_of, positions, sort_order
from evalcore.aggregate.scratch import Scratch, StoredArray

MAX_KEYS_FILTERED = 4
"""Up to here, filtering for each key in turn is several times quicker than sorting."""
ROWS_PER_STEP, MIN_ROWS_PER_KEY = 1 << 17, 8


@dataclass(frozen=True)
class Shuffled:
    offsets: StoredArray
    """Where the rows of each key start, and where the last key's end. Keys count from 0."""
    columns: dict[str, StoredArray]
    """A column may be a matrix, with the rows along its last axis."""

    @classmethod
    def store(cls, keys: Array, key_count: int, columns: Columns, scratch: Scratch, sizes: Array | None = None) -> Self:
        """`sizes` says how many rows each key has, where that is known already."""
        if (keys[1:] >= keys[:-1]).all():
            firsts = np.searchsorted(keys, np.arange(key_count).astype(keys.dtype))
            offsets = np.append(firsts, len(keys)) if sizes is None else offsets_of(sizes)
            return cls(scratch.put(offsets), {name: scratch.put(values) for name, values in columns.items()})
        offsets = offsets_of(count_keys(keys, key_count) if sizes is None else sizes)
        stored = {name: scratch.put(values) for name, values in _in_key_order(keys, offsets, columns)}
        return cls(scratch.put(offsets), stored)

    def read(self, keys: Array, names: Collection[str], of_matrix: slice = slice(None)) -> tuple[Array, Columns]:
        """How many rows each of `keys` has, and those rows in the order of `keys`."""
        offsets = self.offsets.read(slice(first := int(keys.min()), int(keys.max()) + 2))
        starts, ends = offsets.take(keys - first), offsets.take(keys - first + 1)
        sizes = ends - starts
        are_adjacent = (starts[1:] == ends[:-1]).all()
        rows = slice(int(starts[0]), int(ends[-1])) if are_adjacent else positions(starts, sizes)
        return sizes, {name: column.read(rows, of_matrix) for name, column in self.columns.items() if name in names}

    def sizes(self) -> Array:
        """How many rows each key has."""
        return np.diff(self.offsets.read())

    def rows_of(self, keys: slice) -> slice:
        """Where the rows of some consecutive keys lie."""
        offsets = self.offsets.read(slice(keys.start, keys.stop + 1))
        return slice(int(offsets[0]), int(offsets[-1]))

    def read_range(self, keys: slice, names: Collection[str] = ()) -> Columns:
        """The rows of some consecutive keys, in the named columns or else in all."""
        rows = self.rows_of(keys)
        return {name: self.columns[name].read(rows) for name in names or self.columns}


def _in_key_order(keys: Array, offsets: Array, columns: Columns) -> Iterable[tuple[str, Array]]:
    key_count = len(offsets) - 1
    if key_count <= MAX_KEYS_FILTERED and all(values.size == len(keys) for values in columns.values()):
        return _filtered(keys, key_count, columns)
    if len(keys) > 2 * ROWS_PER_STEP and ROWS_PER_STEP // key_count >= MIN_ROWS_PER_KEY:
        return _sorted_in_steps(keys, offsets, columns).items()
    order = sort_order(keys)
    return ((name, values.take(order, axis=-1)) for name, values in columns.items())


def _sorted_in_steps(keys: Array, offsets: Array, columns: Columns) -> Columns:
    """Each step sorts as many rows as the processor's cache holds, and appends them to those of their keys."""
    ordered, filled = {name: np.empty_like(values, order="C") for name, values in columns.items()}, offsets[:-1].copy()
    for start in range(0, len(keys), ROWS_PER_STEP):
        some = slice(start, start + ROWS_PER_STEP)
        order = sort_order(keys[some])
        sizes = np.diff(
            np.searchsorted(keys[some].take(order), np.arange(len(filled)).astype(keys.dtype)), append=len(order)
        )
        places = positions(filled, sizes)
        filled += sizes
        for name, values in columns.items():
            for line, target in zip(np.atleast_2d(values), np.atleast_2d(ordered[name]), strict=True):
                target[places] = line[some].take(order)
    return ordered


def _filtered(keys: Array, key_count: int, columns: Columns) -> Iterator[tuple[str, Array]]:
    masks = [pl.Series(keys) == key for key in range(key_count)]
    for name, values in columns.items():
        parts = [pl.Series(values.reshape(-1)).filter(mask).to_numpy() for mask in masks]
        yield name, np.concatenate(parts).reshape(values.shape)


def count_rows(parts: Sequence[Shuffled], keys: slice) -> Array:
    """How many rows of some consecutive keys each part has."""
    return np.array([rows.stop - rows.start for rows in (part.rows_of(keys) for part in parts)])


def read_each(parts: Sequence[Shuffled], keys: slice) -> Iterator[Columns]:
    """The rows of some consecutive keys from each part that has any, or else from one, to give the columns."""
    filled = [part for part, rows in zip(parts, count_rows(parts, keys), strict=True) if rows]
    return (part.read_range(keys) for part in filled or parts[:1])


def gather(parts: Sequence[Shuffled], keys: slice) -> Columns:
    return concatenate(list(read_each(parts, keys)))
