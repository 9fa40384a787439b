"""COCO's constants, and the bits that let its forty matchings run as one.

COCO matches boxes anew for each of four area ranges and ten IoU thresholds. Each such combination is a lane:
one bit of a 64-bit integer, with sixteen bits set aside for each area range.
"""

import numpy as np

from evalcore.aggregate.arrays import Array

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100
"""For each image and class."""
AREA_RANGES = {"all": (0, 1e5**2), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e5**2)}
EVERY_AREA = 0b1111
BITS_PER_AREA = 16


def _lanes(areas: int, thresholds: int) -> int:
    return sum(((1 << thresholds) - 1) << (BITS_PER_AREA * area) for area in range(4) if areas >> area & 1)


LANES_OF_AREAS = np.array([_lanes(areas, 10) for areas in range(EVERY_AREA + 1)], np.uint64)
"""By a set of area ranges."""
LANES_UP_TO = np.array([_lanes(EVERY_AREA, reached) for reached in range(11)], np.uint64)
"""By the number of thresholds that an IoU reaches."""


def area_bits(areas: Array) -> Array:
    """The set of ranges that each area lies in. A range includes both of its ends."""
    bits = np.zeros(len(areas), np.uint8)
    for bit, (low, high) in enumerate(AREA_RANGES.values()):
        bits |= ((areas >= low) & (areas <= high)).view(np.uint8) * np.uint8(1 << bit)
    return bits


def lanes_of_area(lanes: Array, area: int) -> Array:
    """One bit for each threshold."""
    return (lanes >> (BITS_PER_AREA * area)).astype(np.uint16)
