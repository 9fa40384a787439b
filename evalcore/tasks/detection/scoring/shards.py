"""Matching one shard, which holds all the true boxes and detections of some images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, is_first, sort_order, take
from evalcore.aggregate.scratch import Scratch, StoredArray
from evalcore.aggregate.shuffle import Shuffled, gather
from evalcore.errors import EvalcoreError
from evalcore.tasks.detection.rules import LANES_OF_AREAS, MAX_DETECTIONS, area_bits
from evalcore.tasks.detection.scoring.matching import Queue, match_for_coco, match_for_matrix
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score

HIT = 0
"""Stands in for the area ranges of a detection that took a box, whose lanes say where it counts."""
NO_CLASS = -1
MAX_PAIRS_PER_IMAGE = 1_000_000_000


@dataclass(frozen=True)
class ShardJob:
    detections: Sequence[Shuffled]
    truth: Shuffled
    buckets: slice
    images: range
    """Those in `buckets`."""
    classes: int
    iou: float
    max_pairs: int
    scratch: Scratch


class Matched(NamedTuple):
    ranked: Shuffled
    """By class, the detections that COCO looks at, in the order that breaks ties of score."""
    hits: Shuffled
    """The lanes of those among them that took a box in any lane, in the same order."""
    matches: dict[str, StoredArray]
    """A row for each unit of the confusion matrix."""


def refuse_crowded_images(truth: Shuffled, detections: Sequence[Shuffled], image_ids: pl.Series) -> None:
    """Matching compares each detection with each true box of its image."""
    sides = [truth], detections
    in_bucket = [sum(part.sizes() for part in parts) for parts in sides]
    for bucket in np.flatnonzero(in_bucket[0] * in_bucket[1] > MAX_PAIRS_PER_IMAGE):
        boxes, found = np.zeros((2, len(image_ids)), np.int64)
        for counts, parts in zip((boxes, found), sides, strict=True):
            for part in parts:
                np.add.at(counts, part.read_range(slice(bucket, bucket + 1), ["image"])["image"], 1)
        image = int((boxes * found).argmax())
        if boxes[image] * found[image] > MAX_PAIRS_PER_IMAGE:
            raise EvalcoreError(
                f"The image {image_ids[image]!r} has {boxes[image]:,} true boxes and {found[image]:,} detections, "
                f"which make more than the limit of {MAX_PAIRS_PER_IMAGE:,} pairs. Check that the image column names "
                "single images, and not a video or a data set. Give each tile of a huge image an id of its own."
            )


def match_shard(job: ShardJob) -> Matched:
    found, truth = gather(job.detections, job.buckets), job.truth.read_range(job.buckets)
    truth |= {"x2": truth["x"] + truth["w"], "y2": truth["y"] + truth["h"]}
    ranked, hits = _coco_outcomes(found, truth, job.images, job.max_pairs)
    matches = _matrix_outcomes(found, truth, job.images, job.iou, job.max_pairs)
    return Matched(
        Shuffled.store(ranked["class"], job.classes, ranked, job.scratch),
        Shuffled.store(hits.pop("class"), job.classes, hits, job.scratch),
        {name: job.scratch.put(values) for name, values in matches.items()},
    )


def _queue(groups: Array, scores: Array) -> Queue:
    order = order_by_group_and_score(groups, scores)
    groups = groups[order]
    position = np.arange(len(order), dtype=np.int32)
    return Queue(order, groups, position - np.maximum.accumulate(position * is_first(groups)))


def _coco_outcomes(found: Columns, truth: Columns, images: range, max_pairs: int) -> tuple[Columns, Columns]:
    def class_and_image(boxes: Columns) -> Array:
        groups: Array = boxes["class"].astype(np.int64) * len(images) + (boxes["image"] - images.start)
        return groups

    queue = _queue(class_and_image(found), found["score"])
    if queue.rank.max(initial=0) >= MAX_DETECTIONS:
        queue = Queue(*(column[queue.rank < MAX_DETECTIONS] for column in queue))
    truth = take(truth, sort_order(class_and_image(truth)))
    true, matched = match_for_coco(found, queue, truth, class_and_image(truth), max_pairs)

    areas = area_bits(np.multiply(found["w"], found["h"], dtype=np.float64))[queue.row]
    ranked = {name: found[name][queue.row] for name in ("class", "image", "score")}
    rows = np.flatnonzero((matched != 0) | (areas == HIT))
    hits = {
        "class": ranked["class"][rows],
        "score": ranked["score"][rows],
        "rank": queue.rank[rows].astype(np.uint8),
        "true": true[rows],
        # Where it took no box, a detection is a false positive of its own area ranges.
        "counted": true[rows] | (LANES_OF_AREAS[areas[rows]] & ~matched[rows]),
    }
    areas[rows] = HIT
    return ranked | {"areas": areas}, hits


def _matrix_outcomes(found: Columns, truth: Columns, images: range, min_iou: float, max_pairs: int) -> Columns:
    found = take(found, np.flatnonzero(found["is_confident"]))
    solid = np.flatnonzero(~truth["crowd"])
    truth = take(truth, solid[sort_order(truth["image"][solid])])
    queue = _queue(found["image"] - images.start, found["score"])
    pairs = match_for_matrix(found, queue, truth, truth["image"] - images.start, min_iou, max_pairs)

    # Each detection with its box, and then the missed boxes. -1 picks the blank that `_padded` adds.
    missed = np.flatnonzero(np.bincount(pairs.box, minlength=len(solid)) == 0)
    detection = np.concatenate([queue.row, np.full(len(missed), -1)])
    box = np.concatenate([np.full(len(queue.row), -1), missed])
    iou = np.full(len(box), np.nan)
    box[pairs.detection], iou[pairs.detection] = pairs.box, pairs.iou
    x, y, w, h = (_padded(found[name], np.nan)[detection] for name in "xywh")
    return {
        "image": np.concatenate([found["image"][queue.row], truth["image"][missed]]),
        "actual": _padded(truth["class"], NO_CLASS)[box].astype(np.int32),
        "predicted": _padded(found["class"], NO_CLASS)[detection].astype(np.int32),
        "score": _padded(found["score"], np.nan)[detection],
        "iou": iou,
        **{"x1": x, "y1": y, "x2": x + w, "y2": y + h},
        **{
            f"truth_{corner}": _padded(truth[name], np.nan)[box]
            for corner, name in {"x1": "x", "y1": "y", "x2": "x2", "y2": "y2"}.items()
        },
    }


def _padded(values: Array, blank: float) -> Array:
    return np.append(values, blank)
