"""Refusing detections that would pass for a useless model's: of other images, in other units or another order."""

from dataclasses import replace

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, sort_order, take
from evalcore.errors import EvalcoreError, listing
from evalcore.sizes import Sizes
from evalcore.tasks.detection.reading.boxes import COORDINATES, SURELY_PIXELS, BoxBatch
from evalcore.tasks.detection.reading.detections import DetectionReader
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import UNKNOWN, stems
from evalcore.tasks.detection.reading.text_files import TextPart
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.scoring.overlaps import boxes_of_groups, overlapping_pairs

MAX_LINES_TRIED = 500
CLOSE_FIT = 0.7


def refuse_another_order(found: BoxInput, reader: DetectionReader, truth: Truth) -> None:
    """Some tools write the score right after the class. Such lines are all valid as YOLO's, and fit no box."""
    part = found.parts[0]
    if not isinstance(part, TextPart) or part.fields:
        return
    as_yolo = replace(sample := part.sample(), rows=sample.rows.head(MAX_LINES_TRIED))
    shifted = dict(zip((*COORDINATES, "score"), ("score", *COORDINATES), strict=True))
    fits, boxes = _boxes_fitted(as_yolo, reader, truth)
    try:
        other_fits, _ = _boxes_fitted(replace(as_yolo, rows=as_yolo.rows.rename(shifted)), reader, truth)
    except EvalcoreError:
        return
    if other_fits > 3 * fits and other_fits >= min(boxes, as_yolo.rows.height) / 5:
        raise EvalcoreError(
            f"The lines in {found} fit the true boxes as `class score cx cy w h`, and not in YOLO's order. "
            "Say so with `fields = 'class score cx cy w h'`, or else confirm `fields = 'class cx cy w h score'`."
        )


def _boxes_fitted(batch: BoxBatch, reader: DetectionReader, truth: Truth) -> tuple[int, int]:
    """How many true boxes one of these detections fits closely, and how many there are on their images."""
    found = reader.numbered(batch).boxes
    boxes = take(truth.boxes, np.flatnonzero(np.isin(truth.boxes["image"], found["image"])))
    boxes = take(boxes, sort_order(boxes["image"]))
    near = boxes_of_groups(boxes["image"], found["image"])
    pairs = overlapping_pairs(found, np.arange(len(found["image"])), boxes, near, CLOSE_FIT, Sizes.box_pairs_per_step)
    return len({box for own in pairs for box in own.box.tolist()}), len(boxes["image"])


def refuse_other_image_ids(found: BoxInput, truth: Truth) -> None:
    """Results that list their own images may have numbered them anew."""
    if not found.file_names or truth.images.file_names is None or found.layout.image_key:
        return
    ids, names = pl.Series(list(found.file_names)), stems(pl.Series(list(found.file_names.values())))
    numbers = truth.images.by_id.find(ids)
    differs = (stems(truth.images.file_names.gather(numbers.clip(0))) != names) & pl.Series(numbers != UNKNOWN)
    if truth.input.format == "coco" and differs.any():
        place = differs.arg_true()[0]
        raise EvalcoreError(
            f"The image id {ids[place]!r} is {names[place]!r} in {found}, and another picture in {truth.input}. "
            "Export the results with the truth's ids."
        )


def refuse_mismatched_sides(
    found: BoxInput, reach: float, named: pl.DataFrame, truth: Truth, *, skips_unlabelled: bool
) -> None:
    """`named` has each `name` that led to an image's `number`, where images go by the stems of their files."""
    _refuse_merged_images(found, named, truth)
    if truth.input.format == "yolo" and named.height:
        _refuse_another_split(
            found, named["number"].to_numpy(), truth, is_sure=skips_unlabelled or truth.are_images_listed
        )
    sides = [(found, reach), (truth.input, truth.reach)]
    for (small, its_reach), (large, other_reach) in (sides, sides[::-1]):
        is_unstated = small.layout.normalized is None and not small.is_normalized
        if is_unstated and 0 < its_reach < SURELY_PIXELS <= other_reach:
            raise EvalcoreError(
                f"The boxes of {small} all end within {its_reach:.3g}, while those of {large} reach "
                f"{other_reach:.4g}. Set `normalized` for the former: true for shares of the image's size, "
                "false for pixels."
            )


def _refuse_merged_images(found: BoxInput, named: pl.DataFrame, truth: Truth) -> None:
    merged = named.filter(pl.col("number").is_duplicated()).sort("number", "name")
    if merged.height:
        number = merged["number"][0]
        raise EvalcoreError(
            f"In {found}, the images {listing(merged.filter(number=number)['name'], 5)} have the same file stem, "
            f"so all would count as image {truth.images.ids[number]!r} of {truth.input}. Keep the detections "
            "of one split only, or rename the files."
        )


def _refuse_another_split(found: BoxInput, images: Array, truth: Truth, *, is_sure: bool) -> None:
    """YOLO's images need no label file, so any image could pass for one without objects."""
    unlabelled = np.setdiff1d(images, truth.images.by_id.find(truth.input.images_with_files))
    if len(unlabelled) == len(images):
        raise EvalcoreError(
            f"{found} and {truth.input} share no image: no image with a detection has a label file. Check "
            "that both are of the same split. If they are, add an empty label file for one such image."
        )
    if not is_sure and 2 * len(unlabelled) > len(images):
        raise EvalcoreError(
            f"{len(unlabelled):,} of the {len(images):,} images in {found} have no label file in {truth.input}, "
            f"such as {listing(truth.images.ids.gather(unlabelled[:3]))}. Check that both are of the same split. "
            "If these images have no objects, give `images`, or add empty label files. If they await their labels, set "
            "`on_unlabelled = 'skip'`."
        )
