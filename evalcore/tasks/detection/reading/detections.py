"""Checking a model's detections against the truth, and giving them its numbers for images and classes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, take
from evalcore.aggregate.scratch import Scratch, StoredArray
from evalcore.errors import EvalcoreError, listing
from evalcore.tasks.detection.reading.boxes import SURELY_PIXELS, BoxBatch, checked_boxes, in_pixels
from evalcore.tasks.detection.reading.classes import ClassKeys
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import UNKNOWN, Lookup
from evalcore.tasks.detection.reading.truth import Truth

ULTRALYTICS_RESULTS = "predictions.json"
DECLARING = {
    "table": "Declare an image without objects by a truth row with a null box",
    "coco": "Declare an image without objects in the truth's 'images'",
    "yolo": "Check that `images` has all the pictures",
}


@dataclass(frozen=True)
class DetectionReader:
    """What a job needs of the truth to read one model's detections."""

    images: Lookup
    known_images: str
    classes: ClassKeys
    image_sizes: StoredArray | None
    is_kept: StoredArray | None
    is_normalized: bool
    confidence: float

    def numbered(self, batch: BoxBatch) -> Columns:
        """The detections on the images that pass `where`."""
        image = self.images.find(batch.rows["image"])
        if (is_unknown := image == UNKNOWN).any():
            problem = "is on an image that the truth does not declare"
            if is_unknown.all() and len(image) > 1:
                problem += ", like all near it: the two sides seem to share no image"
            batch.refuse(is_unknown, f"{problem}. {self.known_images}")
        boxes, score = checked_boxes(batch), batch.rows["score"].to_numpy()
        batch.refuse(~np.isfinite(score), "has a missing, NaN or infinite score. Mend or remove it")
        if self.is_normalized:
            boxes = in_pixels(batch, boxes, self.image_sizes.read()[image] if self.image_sizes else None)
        boxes |= {"image": image, "class": self.classes.numbers(batch), "score": score}
        boxes["is_confident"] = score > self.confidence  # in the column's own type, as a user's SQL compares
        return take(boxes, np.flatnonzero(self.is_kept.read(image))) if self.is_kept else boxes


def make_reader(found: BoxInput, truth: Truth, confidence: float, scratch: Scratch) -> DetectionReader:
    images = truth.images
    if found.is_normalized != truth.input.is_normalized and images.sizes is None:
        shares, pixels = (found, truth.input) if found.is_normalized else (truth.input, found)
        raise EvalcoreError(
            f"The boxes of {shares} are normalised and those of {pixels} are in pixels, so the images' sizes "
            "are needed. Give `images`: the folder of pictures, or a table with image, width and height."
        )
    lookup, names, hint = images.by_id, images.ids, ""
    if images.file_names is not None and _goes_by_file_name(found, truth, images.file_names):
        lookup, names = Lookup(images.file_names, by_stem=True), images.file_names
        hint = ". File names must differ in more than their folders and suffixes"
    elif images.file_names is not None:
        hint = '. If the detections go by file name, set `image_key = "file_name"`'
    return DetectionReader(
        images=lookup.stored_in(scratch),
        known_images=f"Its images include {listing(names[:3])}. {DECLARING[truth.input.format]}{hint}",
        classes=truth.classes.keys_of_detections(found, truth.input, by_file_name=lookup.by_stem),
        image_sizes=scratch.put(images.sizes) if found.is_normalized and images.sizes is not None else None,
        is_kept=None if images.is_kept is None else scratch.put(images.is_kept),
        is_normalized=found.is_normalized,
        confidence=confidence,
    )


def _goes_by_file_name(found: BoxInput, truth: Truth, file_names: pl.Series) -> bool:
    if found.layout.image_key or found.format == "yolo":
        return found.layout.image_key != "id"
    if found.format != "coco":
        return False
    # Ultralytics writes file stems, but others use its file name too, and a stem may look like an id.
    by_name = Lookup(file_names, by_stem=True)
    has_ultralytics_name = any(ULTRALYTICS_RESULTS in Path(repr(file)).name.lower() for file in found.files)
    ids_as_names = by_name.find(truth.images.ids)
    can_be_mistaken = ((ids_as_names != UNKNOWN) & (ids_as_names != np.arange(len(ids_as_names)))).any()
    if not (has_ultralytics_name or can_be_mistaken):
        return False
    for batch in (batch for part in found.parts for batch in part.batches() if batch.rows.height):
        as_ids, as_names = (keys.find(batch.rows["image"]) for keys in (truth.images.by_id, by_name))
        if (as_ids != UNKNOWN).all() and (as_names != UNKNOWN).all() and (as_ids != as_names).any():
            raise EvalcoreError(
                f"The image ids in {found} fit both the ids and the file names of {truth.input}, which are "
                "different images. Set `image_key` to 'file_name' if Ultralytics wrote it, or else to 'id'."
            )
        return has_ultralytics_name and bool((as_names != UNKNOWN).sum() > (as_ids != UNKNOWN).sum())
    return False


def refuse_mismatched_sides(found: BoxInput, reach: float, named: pl.DataFrame, truth: Truth) -> None:
    """Detections of other images, or in other units, would pass for those of a useless model.

    `named` has each `name` that led to an image's `number`, where images go by the stems of their files.
    """
    _refuse_merged_images(found, named, truth)
    if truth.input.format == "yolo" and named.height:
        _refuse_another_split(found, named["number"].to_numpy(), truth)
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


def _refuse_another_split(found: BoxInput, images: Array, truth: Truth) -> None:
    """YOLO's images need no label file, so any image could pass for one without objects."""
    unlabelled = np.setdiff1d(images, truth.images.by_id.find(truth.input.yolo_images))
    if len(unlabelled) == len(images):
        raise EvalcoreError(
            f"{found} and {truth.input} share no image: no image with a detection has a label file. Check "
            "that both are of the same split. If they are, add an empty label file for one such image."
        )
    if not truth.are_images_listed and 2 * len(unlabelled) > len(images):
        raise EvalcoreError(
            f"{len(unlabelled):,} of the {len(images):,} images in {found} have no label file in {truth.input}, "
            f"such as {listing(truth.images.ids.gather(unlabelled[:3]))}. Check that both are of the same split. "
            "If these images have no objects, give `images`, or add empty label files."
        )
