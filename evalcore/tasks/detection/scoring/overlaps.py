"""Which detections overlap which true boxes, and by how much."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, even_slices, positions, run_lengths, run_starts


class Pairs(NamedTuple):
    detection: Array
    box: Array
    iou: Array

    def where(self, rows: Array | slice) -> Pairs:
        return Pairs(self.detection[rows], self.box[rows], self.iou[rows])


def boxes_of_groups(box_groups: Array, groups: Array) -> tuple[Array, Array]:
    """For each of `groups`, where its boxes start among the sorted `box_groups`, and how many there are."""
    firsts = run_starts(groups)  # neighbours are mostly of one group, which is then looked up once
    repeats, distinct = run_lengths(firsts, len(groups)), groups.take(firsts)
    starts = np.searchsorted(box_groups, distinct)
    return starts.repeat(repeats), (np.searchsorted(box_groups, distinct, "right") - starts).repeat(repeats)


def overlapping_pairs(
    found: Columns, rows: Array, truth: Columns, boxes: tuple[Array, Array], min_iou: float, max_pairs: int
) -> Iterator[Pairs]:
    """Each of these `rows` with its range of `boxes`, as `boxes_of_groups` gives it, where they reach `min_iou`.

    A pair names its detection by its place in `rows`. They come in batches, of which one has all a detection's.
    """
    starts, counts = boxes
    truth = truth | {"x2": truth["x"] + truth["w"], "y2": truth["y"] + truth["h"]}
    for some in even_slices(counts, max_pairs):
        pairs = _overlaps(found, rows[some], truth, starts[some], counts[some])
        pairs = pairs.where(np.flatnonzero(pairs.iou >= min_iou))
        yield pairs._replace(detection=pairs.detection + some.start)


def _overlaps(found: Columns, rows: Array, truth: Columns, starts: Array, lengths: Array) -> Pairs:
    """Each of `rows` with the boxes of its range that it touches. The arithmetic is that of pycocotools."""
    x, y, w, h = (found[name].take(rows).astype(np.float64, copy=False) for name in "xywh")
    box = positions(starts, lengths)
    width = np.minimum((x + w).repeat(lengths), truth["x2"].take(box))
    width -= np.maximum(x.repeat(lengths), truth["x"].take(box))
    touching = np.flatnonzero(width > 0)
    detection, box, width = (
        np.arange(len(rows)).repeat(lengths).take(touching),
        box.take(touching),
        width.take(touching),
    )
    height = np.minimum((y + h).take(detection), truth["y2"].take(box))
    height -= np.maximum(y.take(detection), truth["y"].take(box))
    touching = np.flatnonzero(height > 0)
    detection, box, shared = detection.take(touching), box.take(touching), (width * height).take(touching)
    own = (w * h).take(detection)
    union = np.where(truth["crowd"].take(box), own, own + truth["w"].take(box) * truth["h"].take(box) - shared)
    return Pairs(detection, box, shared / union)
