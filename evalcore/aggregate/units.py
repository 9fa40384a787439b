"""The ids of units and groups as hashes, and the buckets that they are dealt into for resampling."""

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.metrics.resampling import BUCKETS
from evalcore.sources.keys import KeyEncoder

NUMBERS_PER_STEP = 1 << 15
"""So many fit the processor's cache."""


def id_hashes(ids: pl.Series, zone: str, place: object) -> Array:
    """64 bits for each. Equal values have equal hashes whatever their type, and no two whole numbers share one."""
    keys = ids if ids.dtype == pl.Int64 else KeyEncoder(zone, frozenset(), place).encode([ids])["high"]
    return _mixed(keys.to_numpy().view(np.uint64))


def _mixed(numbers: Array) -> Array:
    """Each bit of the result depends on all of a number's. Every step can be undone, so no two numbers meet."""
    hashes = np.empty_like(numbers)
    for start in range(0, len(numbers), NUMBERS_PER_STEP):
        some = slice(start, start + NUMBERS_PER_STEP)
        own = np.multiply(numbers[some], np.uint64(0x9E3779B97F4A7C15), out=hashes[some])
        own ^= own >> np.uint64(32)
        own *= np.uint64(0xD6E8FEB86659FD93)
    return hashes


def bucket_of(hashes: Array) -> Array:
    """Its sixth byte decides, since the highest bits choose the job that ranks a group."""
    return np.ascontiguousarray(hashes, "<u8").view(np.uint8)[5::8] & (BUCKETS - 1)
