"""Score bins that work on any scale, are the same in every file, and nest.

A score's bin is the leading bits of its distance from 0 or 1, whichever is nearer. Where that is too
coarse, zones split bins further by the leading bits of the score itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import Columns, Floats, flip_negatives

COARSEST_BITS = 10
FINEST_BITS = 13
MANTISSA_BITS = 23
FEW_CUTS = 40
UNSPLIT = 64
SIGN = np.uint64(1 << 63)
# Added to every distance, so that 0.0 and -0.0 share a bin.
TINY = np.float32(1e-37)


def margins(scores: Floats) -> Floats:
    """The distance from 0 or 1. Unlike a score near 1, it keeps its precision when summed."""
    distance = 1 - scores
    return np.minimum(scores, distance, out=distance)


def rounded_up(cuts: Sequence[float] | Floats, dtype: np.dtype[Any]) -> Floats:
    """The cuts in the scores' own type, where they divide the scores as they divide their float64 values."""
    with np.errstate(over="ignore"):
        nearest = np.array(cuts).astype(dtype)
        return np.where(nearest < np.array(cuts), np.nextafter(nearest, np.inf), nearest)


def cuts_reached(scores: Floats, cuts: Sequence[float]) -> NDArray[np.unsignedinteger[Any]]:
    if len(cuts) > FEW_CUTS:
        return np.searchsorted(cuts, scores, "right").astype(np.uint32)
    first, *others = rounded_up(cuts, scores.dtype)
    reached: NDArray[np.uint8] = (scores >= first).view(np.uint8)
    for cut in others:
        reached += (scores >= cut).view(np.uint8)
    return reached


@dataclass(frozen=True)
class Bins:
    cuts: tuple[float, ...]
    """Scores at which a bin always starts, so that the counts at these thresholds are exact."""
    bits: int = COARSEST_BITS
    zone_starts: tuple[int, ...] = (0,)
    """Where each zone begins, in the order of all float64 values."""
    zone_shifts: tuple[int, ...] = (UNSPLIT,)
    """How many trailing bits of a score each zone ignores."""

    @classmethod
    def cut_at(cls, thresholds: list[float]) -> Self:
        # A float32 column is compared with the float32 nearest to a threshold.
        with np.errstate(over="ignore"):
            return cls(tuple(sorted({0.5, *thresholds, *np.array(thresholds, np.float32).tolist()})))

    def exact(self) -> Self:
        return replace(self, bits=COARSEST_BITS, zone_starts=(0,), zone_shifts=(0,))

    @property
    def is_exact(self) -> bool:
        return self.zone_shifts == (0,)

    @property
    def has_zones(self) -> bool:
        return self.zone_shifts != (UNSPLIT,)

    def keys(self, scores: Floats, margin: Floats | None = None) -> Columns:
        """Scores share a bin when all these keys are equal. The keys do not sort as the scores do."""
        with np.errstate(over="ignore"):
            distance = (margins(scores) if margin is None else margin).astype(np.float32, copy=False) + TINY
        key = distance.view(np.uint32)
        key &= np.uint32((1 << 32) - (1 << (MANTISSA_BITS - self.bits)))
        key += cuts_reached(scores, self.cuts)
        if not self.has_zones:
            return {"bin": key}
        ordinal = _ordinals(scores)
        if not self.is_exact:
            starts, shifts = self._zones
            zone = np.searchsorted(starts, ordinal, "right") - 1
            ordinal = np.maximum(ordinal >> shifts[zone] << shifts[zone], starts[zone])
        return {"bin": key, "sub_bin": ordinal.view(np.int64)}

    @cached_property
    def _zones(self) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        return np.array(self.zone_starts, np.uint64), np.array(self.zone_shifts, np.uint64)

    def split(self, low: Floats, high: Floats, extra_bits: NDArray[np.int64]) -> Self:
        """Split each range from `low` to `high` into about `2 ** extra_bits` bins."""
        first, last = _ordinals(low), _ordinals(high)
        width = np.frexp((last - first).astype(np.float64))[1].clip(0, 63).astype(np.uint64)
        slack = (np.uint64(1) << width) - np.uint64(1)
        ends = np.minimum(last | slack, ~np.uint64(1)) + np.uint64(1)
        return self._overlaid(first & ~slack, ends, np.maximum(width.astype(np.int64) - extra_bits, 0))

    def including(self, other: "Bins", spare_bits: int = 0) -> Self:
        """Bins that are at least as fine as these, and `spare_bits` finer than the zones of `other`."""
        starts, shifts = np.array(other.zone_starts, np.uint64), np.array(other.zone_shifts)
        finer = np.where(shifts == UNSPLIT, UNSPLIT, np.maximum(shifts - spare_bits, 0))
        overlaid = self._overlaid(starts, np.append(starts[1:], ~np.uint64(0)), finer)
        return replace(overlaid, bits=max(self.bits, other.bits))

    def covers(self, other: "Bins") -> bool:
        """Whether a tally on these bins can be merged into one on `other`."""
        return self.including(other) == self

    def _overlaid(self, starts: NDArray[np.uint64], ends: NDArray[np.uint64], shifts: NDArray[Any]) -> Self:
        old_starts = np.array(self.zone_starts, np.uint64)
        edges = np.unique(np.concatenate([old_starts, starts, ends[ends != ~np.uint64(0)]]))
        finest = np.array(self.zone_shifts)[np.searchsorted(old_starts, edges, "right") - 1]
        for shift in np.unique(shifts):
            opened = np.searchsorted(np.sort(starts[shifts == shift]), edges, "right")
            closed = np.searchsorted(np.sort(ends[shifts == shift]), edges, "right")
            finest[(opened > closed) & (finest > shift)] = shift
        changes = np.append(True, finest[1:] != finest[:-1])
        return replace(self, zone_starts=tuple(edges[changes].tolist()), zone_shifts=tuple(finest[changes].tolist()))


def _ordinals(scores: Floats) -> NDArray[np.uint64]:
    """Unsigned integers that sort as the scores do. Adding 0.0 turns -0.0 into 0.0."""
    return flip_negatives((scores.astype(np.float64, copy=False) + 0.0).view(np.int64)).view(np.uint64) ^ SIGN
