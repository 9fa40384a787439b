"""Score bins that work on any scale, are the same in every file, and nest. `sql/aggregate/tally.sql` defines them.

Every doubling of a score's distance from 0 or 1, whichever is nearer, has `2 ** bits` bins of equal width. That is how
floats are spaced, so a score's bin follows from its leading bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array
from evalcore.tasks.classification.reading.plan import ModelPlan

USUAL_BITS = 12
FINEST_BITS = 14
SCORES_PER_STEP = 1 << 17
"""Numbering takes a dozen passes, which are quickest within the processor's cache."""
MAX_CUTS_COMPARED = 40
"""Beyond this, a binary search is quicker."""
ENDS_OF_PROBABILITY = (0.0, 5e-324, 1.0, 1 + 2**-52)
"""Exactly 0 and exactly 1 are common, so each has a bin to itself."""


class _Stretch(NamedTuple):
    """The scores whose distance from `origin` runs between two powers of 2, which are given in the scores' order."""

    origin: int
    first: int
    last: int

    @property
    def is_rising(self) -> bool:
        return self.first < self.last

    def score_at(self, distance: Any) -> Any:
        return distance if self.is_rising else self.origin - distance


_STRETCHES = (_Stretch(0, 32, -16), _Stretch(0, -64, -1), _Stretch(1, -1, -38), _Stretch(0, 0, 32))
"""Below 0, up to a half, up to 1, and above 1. What lies between them or beyond them shares a bin."""


@dataclass(frozen=True)
class Bins:
    bits: int
    cuts: tuple[float, ...] = ENDS_OF_PROBABILITY
    """Further scores at which a bin starts."""

    @classmethod
    def of(cls, model: ModelPlan, bits: int = USUAL_BITS) -> Bins:
        """A bin starts at each threshold in use, and at the float32 that such a column is compared with."""
        thresholds = [*model.other_thresholds, *([] if model.threshold is None else [model.threshold])]
        with np.errstate(over="ignore"):
            nearest = np.array(thresholds, np.float32)
        return cls(bits, tuple(sorted({*ENDS_OF_PROBABILITY, *thresholds, *nearest[np.isfinite(nearest)].tolist()})))

    @property
    def edges(self) -> Array:
        """The lowest score of each bin, and then infinity."""
        return _edges(self)

    def highest(self, numbers: Array) -> Array:
        """The highest score of each of these bins."""
        return _highest(self).take(numbers)

    def number(self, scores: Array) -> Array:
        """The bin of each score: how many edges after the first it has reached."""
        if len(scores) > SCORES_PER_STEP:
            numbers = np.empty(len(scores), np.int32)
            for start in range(0, len(scores), SCORES_PER_STEP):
                numbers[start : start + SCORES_PER_STEP] = self._number(scores[start : start + SCORES_PER_STEP])
            return numbers
        return self._number(scores)

    def _number(self, scores: Array) -> Array:
        low, high = float(scores.min(initial=np.inf)), float(scores.max(initial=-np.inf))
        # What all the scores have reached, or none, needs no look at each of them.
        reached, numbers = sum(cut <= low for cut in self.cuts), None
        for stretch in _STRETCHES:
            if low >= stretch.score_at(2.0**stretch.last):
                reached += abs(stretch.last - stretch.first) << self.bits
            elif high > stretch.score_at(2.0**stretch.first):
                within = self._edges_reached(scores, stretch)
                numbers = within if numbers is None else np.add(numbers, within, out=numbers)
        numbers = np.zeros(scores.shape, np.int32) if numbers is None else numbers
        numbers += reached
        if cuts := [cut for cut in self.cuts if low < cut <= high]:
            numbers += cuts_reached(scores, cuts)
        return numbers

    def from_finer(self, finer: Bins, numbers: Array) -> Array:
        return numbers if finer == self else _coarser_numbers(finer, self).take(numbers)

    def _edges_reached(self, scores: Array, stretch: _Stretch) -> Array:
        ends = np.ldexp(np.ones(2, scores.dtype), [stretch.first, stretch.last])
        if stretch.is_rising:
            distance = scores.clip(*ends)
        else:
            distance = stretch.origin - scores
            distance.clip(*ends[::-1], out=distance)
        bits, first = distance.view(f"i{scores.itemsize}"), ends.view(f"i{scores.itemsize}")[0]
        lower, higher = (first, bits) if stretch.is_rising else (bits, first)
        np.subtract(higher, lower, out=bits)
        bits >>= np.finfo(scores.dtype).nmant - self.bits
        return np.asarray(bits, np.int32)


def cuts_reached(scores: Array, cuts: Sequence[float]) -> Array:
    """How many of these sorted cuts each score is at or above."""
    if len(cuts) > MAX_CUTS_COMPARED:
        return np.searchsorted(cuts, scores, "right").astype(np.int32)
    first, *others = rounded_up(cuts, scores.dtype)
    reached: Array = (scores >= first).view(np.uint8)
    for cut in others:
        reached += (scores >= cut).view(np.uint8)
    return reached


def rounded_up(cuts: Sequence[float] | Array, dtype: np.dtype[Any]) -> Array:
    """The cuts in the scores' own type, where they divide the scores as they divide their float64 values."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = np.array(cuts).astype(dtype)
        return np.where(nearest < np.array(cuts), np.nextafter(nearest, np.inf), nearest)


@lru_cache(maxsize=32)
def _edges(bins: Bins) -> Array:
    parts = [np.array([np.finfo(np.float64).min])]
    for stretch in _STRETCHES:
        first, last = np.ldexp(1.0, [stretch.first, stretch.last]).view(np.int64)
        step = (1 if stretch.is_rising else -1) << 52 - bins.bits
        parts.append(stretch.score_at(np.arange(first + step, last + step, step).view(np.float64)))
    edges = np.concatenate([*parts, [np.inf]])
    return np.insert(edges, np.searchsorted(edges, bins.cuts), bins.cuts)


@lru_cache(maxsize=32)
def _highest(bins: Bins) -> Array:
    # One step down is one less in a positive float's bits, and one more in a negative one's.
    above = bins.edges[1:]
    highest: Array = (above.view(np.int64) - np.sign(above).astype(np.int64)).view(np.float64)
    highest[above == 0] = -5e-324
    return highest


@lru_cache(maxsize=32)
def _coarser_numbers(finer: Bins, coarser: Bins) -> Array:
    return coarser.number(finer.edges[:-1])
