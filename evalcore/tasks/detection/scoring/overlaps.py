"""Which detections overlap which true boxes, and by how much."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, even_slices, positions


class Pairs(NamedTuple):
    detection: Array
    box: Array
    iou: Array

    def where(self, rows: Array | slice) -> Pairs:
        return Pairs(self.detection[rows], self.box[rows], self.iou[rows])


def overlapping_pairs(
    found: Columns, rows: Array, groups: Array, truth: Columns, box_groups: Array, min_iou: float, max_pairs: int
) -> Iterator[Pairs]:
    """Each of these `rows` with the boxes of its group, where they reach `min_iou`. `box_groups` is sorted.

    A pair names its detection by its place in `rows`. They come in batches, of which one has all a detection's.
    """
    starts = np.searchsorted(box_groups, groups)
    counts = np.searchsorted(box_groups, groups, "right") - starts
    truth = truth | {"x2": truth["x"] + truth["w"], "y2": truth["y"] + truth["h"]}
    for some in even_slices(counts, max_pairs):
        pairs = _overlaps(found, rows[some], truth, starts[some], counts[some])
        yield pairs._replace(detection=pairs.detection + some.start).where(np.flatnonzero(pairs.iou >= min_iou))


def _overlaps(found: Columns, rows: Array, truth: Columns, starts: Array, lengths: Array) -> Pairs:
    """Each of `rows` with the boxes of its range that it touches. The arithmetic is that of pycocotools."""
    x, y, w, h = (found[name][rows].astype(np.float64, copy=False) for name in "xywh")
    detection, box = np.repeat(np.arange(len(rows)), lengths), positions(starts, lengths)
    width = np.minimum((x + w)[detection], truth["x2"][box]) - np.maximum(x[detection], truth["x"][box])
    touching = np.flatnonzero(width > 0)
    detection, box, width = detection[touching], box[touching], width[touching]
    height = np.minimum((y + h)[detection], truth["y2"][box]) - np.maximum(y[detection], truth["y"][box])
    touching = np.flatnonzero(height > 0)
    detection, box, shared = detection[touching], box[touching], (width * height)[touching]
    own = (w * h)[detection]
    union = np.where(truth["crowd"][box], own, own + truth["w"][box] * truth["h"][box] - shared)
    return Pairs(detection, box, shared / union)
