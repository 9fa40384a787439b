"""Putting detections in order of score within their groups."""

import numpy as np

from evalcore.aggregate.arrays import Array, is_first, positions


def order_by_group_and_score(groups: Array, scores: Array) -> Array:
    """A stable order: by group, and within each from the highest score down.

    One integer holds the group, as much of the score as fits, and the row's number.
    """
    row_bits, group_bits = len(groups).bit_length(), int(groups.max(initial=1)).bit_length()
    packed = _falling_bits(scores)
    packed >>= group_bits + row_bits
    packed |= groups.astype(np.uint64) << (64 - group_bits - row_bits)
    packed <<= row_bits
    packed |= np.arange(len(groups), dtype=np.uint64)
    packed.sort()
    order = (packed & ((1 << row_bits) - 1)).view(np.int64)
    packed >>= row_bits

    # Scores that differ only in the bits that did not fit are sorted again.
    ordered = scores[order]
    unsettled = packed[1:][(ordered[1:] > ordered[:-1]) & (packed[1:] == packed[:-1])]
    unsettled = unsettled[is_first(unsettled)]
    starts = np.searchsorted(packed, unsettled)
    rows = positions(starts, np.searchsorted(packed, unsettled, "right") - starts)
    order[rows] = order[rows][np.lexsort((-ordered[rows], packed[rows]))]
    return order


def _falling_bits(scores: Array) -> Array:
    """Unsigned integers that rise as the scores fall."""
    bits = np.subtract(0.0, scores, dtype=np.float64).view(np.int64)  # which also makes -0.0 into 0.0
    flips = bits >> 63
    flips |= np.iinfo(np.int64).min
    bits ^= flips
    return bits.view(np.uint64)
