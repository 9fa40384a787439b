"""Matching one shard, which holds all the true boxes and detections of some images."""

from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, sort_order, take
from evalcore.tasks.detection.rules import SETTINGS_OF_AREAS, Rules, area_bits
from evalcore.tasks.detection.scoring.causes import Cause, diagnose
from evalcore.tasks.detection.scoring.error_costs import outcomes_of
from evalcore.tasks.detection.scoring.matching import NO_BOX, CocoMatches, Queue, match_for_coco, match_for_matrix
from evalcore.tasks.detection.scoring.overlaps import boxes_of_groups, overlapping_pairs

HIT = 0
"""Stands in for the area ranges of a detection that took a box, whose settings say where it counts."""
ON_CURVES = 4
"""The bit after those of the area ranges. A detection beyond `max_detections` has no other."""
NO_CLASS = NO_CAUSE = -1


class Shard(NamedTuple):
    """Its images count from 0."""

    found: Columns
    truth: Columns
    images: int
    rules: Rules
    max_pairs: int

    def coco_tables(self, *, with_outcomes: bool) -> dict[str, Columns]:
        """Tables whose rows have a `class`.

        `ranked` has all the detections, in the order that breaks ties of score. `hits` has the settings of those that
        took a box in any, in the same order. `outcomes` is what `cost_errors` takes.
        """
        found, box_order = self.found, sort_order(self._class_and_image(self.truth))
        queue, truth = Queue.of(self._class_and_image(found), found["score"]), take(self.truth, box_order)
        matches = match_for_coco(found, queue, truth, self._class_and_image(truth), self.rules, self.max_pairs)
        areas = area_bits(np.multiply(found["w"], found["h"], dtype=np.float64)).take(queue.row)
        ranked = {name: found[name].take(queue.row) for name in ("class", "image", "score")}
        rows = np.flatnonzero((matches.matched != 0) | (areas == HIT))
        hits = take(ranked | {"rank": queue.rank, "true": matches.true}, rows)
        # Where it took no box, a detection is a false positive of its own area ranges.
        hits["counted"] = hits["true"] | (SETTINGS_OF_AREAS[areas[rows]] & ~matches.matched[rows])
        ranked["areas"] = areas * self.rules.are_within_cap(queue.rank) | np.uint8(1 << ON_CURVES)
        ranked["areas"][rows] = HIT
        outcomes = {"outcomes": self._outcomes(queue, matches, box_order)} if with_outcomes else {}
        return {"ranked": ranked, "hits": hits} | outcomes

    def matrix_rows(self) -> Columns:
        """A row for each unit of the confusion matrix: each confident detection, and each box that none took."""
        found = take(self.found, np.flatnonzero(self.found["is_confident"]))
        truth = take(self.truth, self._by_image(~(self.truth["crowd"] | self.truth["difficult"])))
        queue, above_iou = Queue.of(found["image"], found["score"]), np.nextafter(self.rules.matrix_iou, 1)
        pairs = match_for_matrix(found, queue, truth, truth["image"], self.rules.matrix_iou, self.max_pairs)
        found, count = take(found, queue.row), len(queue.row)
        box, iou, best_iou = np.full(count, NO_BOX), np.full(count, np.nan), np.full(count, np.nan)
        box[pairs.detection], iou[pairs.detection] = pairs.box, pairs.iou

        wrong = np.flatnonzero(_padded(truth["class"].astype(np.int32), NO_CLASS)[box] != found["class"])
        cause, diagnosis = np.full(count, NO_CAUSE, np.int8), diagnose(found, wrong, truth, above_iou, self.max_pairs)
        cause[wrong] = np.where(box[wrong] == NO_BOX, diagnosis.cause, Cause.WRONG_CLASS)
        best_iou[wrong] = diagnosis.best_iou

        counted = np.delete(np.arange(count), self._on_difficult_boxes(found, wrong[box[wrong] == NO_BOX], above_iou))
        missed = np.flatnonzero(np.bincount(pairs.box, minlength=len(truth["image"])) == 0)
        # -1 picks the blank that `_padded` adds.
        detection, box = np.append(counted, np.full(len(missed), -1)), np.append(box[counted], missed)
        numbers = {"score": found["score"], "iou": iou, "best_iou": best_iou, **_corners(found)}
        return {
            "image": np.append(found["image"][counted], truth["image"][missed]),
            "actual": _padded(truth["class"].astype(np.int32), NO_CLASS)[box],
            "predicted": _padded(found["class"].astype(np.int32), NO_CLASS)[detection],
            "cause": _padded(cause, NO_CAUSE)[detection],
            **{name: _padded(values, np.nan)[detection] for name, values in numbers.items()},
            **{f"truth_{name}": _padded(values, np.nan)[box] for name, values in _corners(truth).items()},
        }

    def _outcomes(self, queue: Queue, matches: CocoMatches, box_order: Array) -> Columns:
        is_within_cap, counted = self.rules.are_within_cap(queue.rank), self._by_image(self.truth["areas"] != 0)
        right = np.flatnonzero((matches.box != NO_BOX) & is_within_cap)
        found_at = np.full(len(box_order), np.nan)
        found_at[box_order[matches.box[right]]] = self.found["score"][queue.row[right]]
        is_wrong = np.zeros(len(queue.row), np.bool_)
        is_wrong[queue.row] = (matches.matched & 1 == 0) & is_within_cap
        wrong, truth = np.flatnonzero(is_wrong), take(self.truth, counted)
        diagnosis = diagnose(self.found, wrong, truth, self.rules.ious[50], self.max_pairs)
        described = {name: self.found[name].take(wrong) for name in ("class", "score")}
        return outcomes_of(described, diagnosis, truth["class"], found_at[counted])

    def _on_difficult_boxes(self, found: Columns, rows: Array, min_iou: float) -> Array:
        """Those of these detections that found a difficult box of their class, and so are neither right nor wrong."""
        boxes = take(self.truth, np.flatnonzero(self.truth["difficult"]))
        boxes = take(boxes, sort_order(self._class_and_image(boxes)))
        near = boxes_of_groups(self._class_and_image(boxes), self._class_and_image(take(found, rows)))
        pairs = overlapping_pairs(found, rows, boxes, near, min_iou, self.max_pairs)
        return np.concatenate([rows[:0], *(rows.take(own.detection) for own in pairs)])

    def _by_image(self, is_chosen: Array) -> Array:
        chosen = np.flatnonzero(is_chosen)
        return chosen.take(sort_order(self.truth["image"].take(chosen)))

    def _class_and_image(self, boxes: Columns) -> Array:
        groups: Array = np.multiply(boxes["class"], self.images, dtype=np.int64) + boxes["image"]
        return groups


def _corners(boxes: Columns) -> Columns:
    x, y, w, h = (boxes[name].astype(np.float64, copy=False) for name in "xywh")
    return {"x1": x, "y1": y, "x2": x + w, "y2": y + h}


def _padded(values: Array, blank: float) -> Array:
    return np.append(values, values.dtype.type(blank))
