"""The rules that boxes are matched by.

pycocotools matches anew for each area range and each IoU threshold. Here each such setting is one bit of a 64-bit
integer, with sixteen bits for each area range, so that `&` and `|` do for all the settings what an `if` does for one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from evalcore.aggregate.arrays import Array, Columns
from evalcore.spec import DetectionSpec

COCO_IOUS = dict(zip(range(50, 100, 5), np.linspace(0.5, 0.95, 10).tolist(), strict=True))
"""By their hundredths."""
COCO_MAX_DETECTIONS = 100
RECALL_LEVELS = np.linspace(0, 1, 101)
AREA_RANGES = {"all": (0, 1e5**2), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e5**2)}
EVERY_AREA = 0b1111
BITS_PER_AREA = 16
SETTINGS_OF_AREAS = np.array(
    [sum(0xFFFF << (BITS_PER_AREA * area) for area in range(4) if areas >> area & 1) for areas in range(16)], np.uint64
)
"""For each set of area ranges."""


@dataclass(frozen=True)
class Rules:
    ious: dict[int, float]
    """By their hundredths, in the order of their bits: COCO's ten, and then any further ones."""
    ap_percents: list[int]
    max_detections: int | None
    """How many of each image and class count towards AP and AR."""
    matrix_iou: float

    @classmethod
    def of(cls, spec: DetectionSpec, true_boxes: Columns) -> Self:
        ious = COCO_IOUS | {percent: percent / 100 for percent in spec.ap_percents if percent not in COCO_IOUS}
        cap = spec.max_detections or (None if _is_dense(true_boxes) else COCO_MAX_DETECTIONS)
        return cls(ious, spec.ap_percents, cap, spec.iou)

    def bit_of(self, percent: int) -> int:
        return list(self.ious).index(percent)

    def are_within_cap(self, ranks: Array) -> Array:
        return ranks < (self.max_detections or np.iinfo(np.int32).max)

    def settings_reached(self, overlaps: Array) -> Array:
        """For each IoU, the settings whose threshold it reaches."""
        thresholds, settings = self._by_threshold
        return settings.take(np.searchsorted(thresholds, overlaps, "right"))

    @cached_property
    def _by_threshold(self) -> tuple[Array, Array]:
        bits = np.argsort(thresholds := np.array(list(self.ious.values())))
        in_every_area = np.uint64(0x0001_0001_0001_0001) << bits.astype(np.uint64)
        return thresholds[bits], np.append(np.uint64(0), in_every_area.cumsum())


def _is_dense(boxes: Columns) -> bool:
    """Whether some image has more boxes of one class than COCO's cap would let a detector find."""
    is_counted = boxes["areas"] != 0
    if np.bincount(boxes["image"], is_counted).max(initial=0) <= COCO_MAX_DETECTIONS:
        return False
    keys = (boxes["image"].astype(np.int64) << 16 | boxes["class"])[is_counted]
    return bool(np.unique_counts(keys).counts.max() > COCO_MAX_DETECTIONS)


def area_bits(areas: Array) -> Array:
    """The set of ranges that each area lies in. A range includes both of its ends."""
    bits = np.zeros(len(areas), np.uint8)
    for bit, (low, high) in enumerate(AREA_RANGES.values()):
        bits |= ((areas >= low) & (areas <= high)).view(np.uint8) * np.uint8(1 << bit)
    return bits


def thresholds_in_area(settings: Array, area: int) -> Array:
    """One bit for each IoU threshold."""
    return (settings >> (BITS_PER_AREA * area)).astype(np.uint16)
