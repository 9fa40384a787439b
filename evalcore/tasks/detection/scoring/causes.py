"""Why a detection is wrong, by the rules of TIDE (Bolya, Foley, Hays and Hoffman, 2020)."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns
from evalcore.tasks.detection.scoring.matching import NO_BOX
from evalcore.tasks.detection.scoring.overlaps import boxes_of_groups, overlapping_pairs

BACKGROUND_IOU = 0.1
ANY_OVERLAP = np.nextafter(0, 1)


class Cause(IntEnum):
    WRONG_CLASS = 0
    POOR_LOCATION = 1
    BOTH = 2
    DUPLICATE = 3
    BACKGROUND = 4
    MISSED = 5
    """Of a true box that no detection comes near enough to be mended."""


class Diagnosis(NamedTuple):
    cause: Array
    box: Array
    """The one that it would have found with the right class or a better location, or `NO_BOX`."""
    best_iou: Array
    """With a box of any class."""


def diagnose(found: Columns, rows: Array, truth: Columns, min_iou: float, max_pairs: int) -> Diagnosis:
    """For the false positives at `rows`. `truth` has the boxes that count, by image."""
    best, best_box = np.zeros((2, len(rows))), np.full((2, len(rows)), NO_BOX)
    classes = found["class"].take(rows)
    boxes = boxes_of_groups(truth["image"], found["image"].take(rows))
    for pairs in overlapping_pairs(found, rows, truth, boxes, ANY_OVERLAP, max_pairs):
        is_other_class = classes.take(pairs.detection) != truth["class"].take(pairs.box)
        place = is_other_class * len(rows) + pairs.detection
        np.maximum.at(best.reshape(-1), place, pairs.iou)
        winners = np.flatnonzero(pairs.iou == best.take(place))[::-1]  # so that the first of equals is written last
        best_box.put(place[winners], pairs.box[winners])
    own_class, other_class = best
    rules = {
        Cause.POOR_LOCATION: (own_class >= BACKGROUND_IOU) & (own_class <= min_iou),
        Cause.WRONG_CLASS: other_class >= min_iou,
        Cause.DUPLICATE: own_class >= min_iou,
        Cause.BACKGROUND: best.max(axis=0) <= BACKGROUND_IOU,
    }
    cause = np.select(list(rules.values()), list(rules), Cause.BOTH).astype(np.int8)
    box = np.select([cause == Cause.POOR_LOCATION, cause == Cause.WRONG_CLASS], list(best_box), NO_BOX)
    return Diagnosis(cause, box, best.max(axis=0))
