"""Pairing detections with true boxes, under the matrix's rule and under COCO's.

Both are this greedy loop, where a group is an image for the matrix, and an image and a class for COCO:

    for each detection of a group, from the highest score down:
        for each box that it overlaps enough, from the largest overlap down:
            if the box is still free: take it, and go on to the next detection

Groups do not affect each other. So one turn of the outer loop runs for all groups at once: every group's first
detection chooses, then every second one, and so on.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first, positions, run_starts, sort_order
from evalcore.tasks.detection.rules import EVERY_AREA, SETTINGS_OF_AREAS, Rules
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score
from evalcore.tasks.detection.scoring.overlaps import Pairs, boxes_of_groups, overlapping_pairs

NO_BOX = -1
AT_50_IN_ALL_AREAS = 1


class Queue(NamedTuple):
    """Detections in the order in which they choose."""

    row: Array
    group: Array
    rank: Array
    """How many of its group choose before it."""

    @classmethod
    def of(cls, groups: Array, scores: Array) -> Self:
        order = order_by_group_and_score(groups, scores)
        groups, place = groups.take(order), np.arange(len(order), dtype=np.int32)
        return cls(order, groups, place - np.maximum.accumulate(place * is_first(groups)))


class CocoMatches(NamedTuple):
    """For each place in the queue."""

    true: Array
    """The settings in which it took a box that counts."""
    matched: Array
    """Those in which it took any box."""
    box: Array
    """The one that counts at an IoU of 0.5, or `NO_BOX`."""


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


def match_for_coco(
    found: Columns, queue: Queue, truth: Columns, groups: Array, rules: Rules, max_pairs: int
) -> CocoMatches:
    """`COCOeval.evaluateImg`, for all its settings at once.

    A setting is an IoU and an area range, and is one bit of an integer. `rules.py` numbers the bits.
    """
    counts = SETTINGS_OF_AREAS[truth["areas"]]
    can_be_used_up = np.where(truth["crowd"] | truth["difficult"], np.uint64(0), SETTINGS_OF_AREAS[EVERY_AREA])
    is_taken = np.zeros(len(groups), np.uint64)
    true, matched = np.zeros((2, len(queue.row)), np.uint64)
    box_at_50 = np.full(len(queue.row), NO_BOX, np.int32)
    for detection, box, iou in _turns(
        found, queue, truth, groups, min(rules.ious.values()), max_pairs, later_wins=True
    ):
        starts = run_starts(detection)
        is_free = rules.settings_reached(iou) & ~is_taken[box]
        # It takes the first free box that counts.
        takes = _first_of_each(is_free & counts[box], detection)
        true[detection[starts]] = np.bitwise_or.reduceat(takes, starts)
        at_50 = np.flatnonzero(takes & AT_50_IN_ALL_AREAS)
        box_at_50[detection[at_50]] = box[at_50]
        # Failing that, it settles for a crowd, a difficult box or one of another size, and is then ignored.
        takes |= _first_of_each(is_free & ~true[detection], detection)
        matched[detection[starts]] = np.bitwise_or.reduceat(takes, starts)
        is_taken[box] |= takes & can_be_used_up[box]
    return CocoMatches(true, matched, box_at_50)


def _first_of_each(settings: Array, detection: Array) -> Array:
    """The inner loop's `break`: each setting stays only in the first of a detection's rows that has it."""
    earlier = np.zeros_like(settings)
    earlier[1:] = settings[:-1] * (detection[1:] == detection[:-1])
    step = 1  # each pass doubles how many earlier rows have been looked at
    while (is_same := detection[step:] == detection[:-step]).any():
        earlier[step:] |= earlier[:-step] * is_same
        step *= 2
    first: Array = settings & ~earlier
    return first


def _turns(
    found: Columns, queue: Queue, truth: Columns, groups: Array, min_iou: float, max_pairs: int, *, later_wins: bool
) -> Iterator[Pairs]:
    """Turn by turn, the pairs that reach `min_iou`, with each detection's best first.

    `groups` is sorted, and gives each true box's group. `later_wins` settles ties between boxes.
    """
    keys = groups[is_first(groups)]
    first = np.searchsorted(queue.group, keys)
    places = positions(first, np.searchsorted(queue.group, keys, "right") - first)  # of those that have a box near
    starts, counts = boxes_of_groups(groups, queue.group.take(places))
    by_turn = sort_order(queue.rank.take(places))
    places, boxes = places.take(by_turn), (starts.take(by_turn), counts.take(by_turn))
    for pairs in overlapping_pairs(found, queue.row.take(places), truth, boxes, min_iou, max_pairs):
        pairs = pairs.where(slice(None, None, -1 if later_wins else 1))  # the sort keeps ties in this order
        pairs = pairs.where(order_by_group_and_score(pairs.detection, pairs.iou))
        pairs = pairs._replace(detection=places[pairs.detection])
        turns = run_starts(queue.rank[pairs.detection]).tolist()
        for start, stop in zip(turns, [*turns[1:], None], strict=False):
            yield pairs.where(slice(start, stop))
