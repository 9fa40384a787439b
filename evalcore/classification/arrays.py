"""Small helpers for NumPy arrays."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Columns = dict[str, NDArray[Any]]


def as_columns(frame: pl.DataFrame) -> Columns:
    return {column.name: column.to_numpy() for column in frame}


def changes(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal values starts."""
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)


def spans(starts: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.intp]:
    """The positions that these stretches cover, one stretch after the other."""
    ends = sizes.cumsum()
    positions = np.repeat(starts - (ends - sizes), sizes)
    positions += np.arange(len(positions))
    return positions


def flip_negatives(bits: NDArray[Any]) -> NDArray[Any]:
    """Turn the bits of floats into integers that sort as the floats do, or back."""
    if bits.min(initial=0) >= 0:
        return bits
    flipped: NDArray[Any] = bits ^ (bits >> (8 * bits.itemsize - 1) & np.iinfo(bits.dtype).max)
    return flipped
