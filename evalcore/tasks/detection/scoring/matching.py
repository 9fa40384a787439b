"""Pairing detections with true boxes, under the matrix's rule and under COCO's.

Both rules are greedy: within a group, detections choose one after another, from the highest score down.
Groups do not affect each other, so every group's first detection chooses at once, then every second one, and
so on. Such a turn looks at each true box at most once, which bounds memory however crowded an image is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first, positions, sort_order
from evalcore.tasks.detection.rules import EVERY_AREA, IOU_THRESHOLDS, LANES_OF_AREAS, LANES_UP_TO
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score


class Pairs(NamedTuple):
    detection: Array
    box: Array
    iou: Array

    def where(self, rows: Array | slice) -> Pairs:
        return Pairs(self.detection[rows], self.box[rows], self.iou[rows])


class Queue(NamedTuple):
    """Detections in the order in which they choose."""

    row: Array
    group: Array
    rank: Array
    """How many of its group choose before it."""


def match_for_matrix(
    found: Columns, queue: Queue, truth: Columns, groups: Array, min_iou: float, max_pairs: int
) -> Pairs:
    """Each detection takes the free box that it overlaps most, the earlier of equals, above `min_iou`."""
    is_free = np.ones(len(groups), bool)
    chosen = [Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for pairs in _turns(found, queue, truth, groups, np.nextafter(min_iou, 1), max_pairs, later_wins=False):
        pairs = pairs.where(is_free[pairs.box])
        chosen.append(pairs.where(is_first(pairs.detection)))
        is_free[chosen[-1].box] = False
    return Pairs(*map(np.concatenate, zip(*chosen, strict=True)))


def match_for_coco(found: Columns, queue: Queue, truth: Columns, groups: Array, max_pairs: int) -> tuple[Array, Array]:
    """The lanes in which each detection took a box that counts, and those in which it took any box."""
    counts = LANES_OF_AREAS[truth["areas"]]
    is_used_up = np.where(truth["crowd"], np.uint64(0), LANES_OF_AREAS[EVERY_AREA])
    taken = np.zeros(len(groups), np.uint64)
    true, matched = np.zeros((2, len(queue.row)), np.uint64)
    for detection, box, iou in _turns(found, queue, truth, groups, IOU_THRESHOLDS[0], max_pairs, later_wins=True):
        starts = np.flatnonzero(is_first(detection))
        open_lanes = LANES_UP_TO[np.searchsorted(IOU_THRESHOLDS, iou, "right")] & ~taken[box]
        won = _first_offers(open_lanes & counts[box], detection)
        true[detection[starts]] = np.bitwise_or.reduceat(won, starts)
        # Only a detection that finds no box that counts settles for a crowd, or a box of another size.
        won |= _first_offers(open_lanes & ~true[detection], detection)
        matched[detection[starts]] = np.bitwise_or.reduceat(won, starts)
        taken[box] |= won & is_used_up[box]
    return true, matched


def _first_offers(lanes: Array, detection: Array) -> Array:
    """Keep each lane only in the first of a detection's rows that has it."""
    earlier = np.zeros_like(lanes)
    earlier[1:] = lanes[:-1] * (detection[1:] == detection[:-1])
    step = 1
    while (is_same := detection[step:] == detection[:-step]).any():
        earlier[step:] |= earlier[:-step] * is_same
        step *= 2
    first: Array = lanes & ~earlier
    return first


def _turns(
    found: Columns, queue: Queue, truth: Columns, groups: Array, min_iou: float, max_pairs: int, *, later_wins: bool
) -> Iterator[Pairs]:
    """Turn by turn, the pairs that reach `min_iou`, with each detection's best first.

    `groups` is sorted, and gives each true box's group. `later_wins` settles ties between boxes.
    """
    keys, first_box, boxes = np.unique(groups, return_index=True, return_counts=True)
    first = np.searchsorted(queue.group, keys)
    choosers = np.searchsorted(queue.group, keys, "right") - first
    detections = positions(first, choosers)
    by_turn = sort_order(queue.rank[detections])
    detections, group = detections[by_turn], np.repeat(np.arange(len(keys)), choosers)[by_turn]
    first_box, boxes = first_box[group], boxes[group]

    batch = np.cumsum(boxes) // max_pairs
    bounds = np.flatnonzero(is_first(batch))[1:]
    for members, starts, lengths in zip(*(np.split(a, bounds) for a in (detections, first_box, boxes)), strict=True):
        pairs = _overlaps(found, queue.row[members], truth, starts, lengths)
        pairs = pairs.where(np.flatnonzero(pairs.iou >= min_iou)[:: -1 if later_wins else 1])
        pairs = pairs.where(order_by_group_and_score(pairs.detection, pairs.iou))
        pairs = pairs._replace(detection=members[pairs.detection])
        turns = np.flatnonzero(is_first(queue.rank[pairs.detection])).tolist()
        for start, stop in zip(turns, [*turns[1:], None], strict=False):
            yield pairs.where(slice(start, stop))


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
