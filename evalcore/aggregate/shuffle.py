"""Rows that are stored in the order of a key, so that a later step can fetch the rows of any keys alone."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, offsets_of, positions, sort_order
from evalcore.aggregate.scratch import Scratch, StoredArray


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
        offsets, order = (
            offsets_of(np.bincount(keys, minlength=key_count) if sizes is None else sizes),
            sort_order(keys),
        )
        stored = {name: scratch.put(values.take(order, axis=-1)) for name, values in columns.items()}
        return cls(scratch.put(offsets), stored)

    def read(self, keys: Array, names: Collection[str], lines: slice = slice(None)) -> tuple[Array, Columns]:
        """How many rows each of `keys` has, and those rows in the order of `keys`."""
        offsets = self.offsets.read(slice(first := int(keys.min()), int(keys.max()) + 2))
        starts, ends = offsets.take(keys - first), offsets.take(keys - first + 1)
        sizes = ends - starts
        are_adjacent = (starts[1:] == ends[:-1]).all()
        rows = slice(int(starts[0]), int(ends[-1])) if are_adjacent else positions(starts, sizes)
        return sizes, {name: column.read(rows, lines) for name, column in self.columns.items() if name in names}
