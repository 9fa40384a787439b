"""Small helpers for NumPy arrays."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Columns = dict[str, NDArray[Any]]


def as_columns(frame: pl.DataFrame) -> Columns:
    return {column.name: column.to_numpy() for column in frame}


def stacked(parts: Sequence[Columns]) -> pl.DataFrame:
    return pl.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def beginnings(length: int, breaks: NDArray[np.intp], keys: Iterable[NDArray[Any]]) -> NDArray[np.bool_]:
    """For each row and for the end, whether a stretch begins there: at `breaks`, or because a key changes."""
    begins = np.zeros(length + 1, np.bool_)
    for key in keys:
        begins[1:-1] |= key[1:] != key[:-1]
    begins[breaks] = begins[0] = begins[-1] = True
    return begins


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
