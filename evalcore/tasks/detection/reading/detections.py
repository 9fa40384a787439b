"""Checking a model's detections against the truth, and giving them its numbers for images and classes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, take
from evalcore.aggregate.scratch import Scratch, StoredArray
from evalcore.errors import EvalcoreError, listing
from evalcore.spec import DetectionSpec
from evalcore.tasks.detection.reading.boxes import BoxBatch, checked_boxes, in_pixels
from evalcore.tasks.detection.reading.class_map import ClassMap
from evalcore.tasks.detection.reading.classes import DROPPED, ClassKeys
from evalcore.tasks.detection.reading.images import REASONS
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import UNKNOWN, Lookup, key_text
from evalcore.tasks.detection.reading.truth import Truth

ULTRALYTICS_RESULTS = "predictions.json"
DECLARING = {
    "table": "Declare an image without objects by a truth row with a null box",
    "coco": "Declare an image without objects in the truth's 'images'",
    "voc": "Give an image without objects an XML file too",
    "yolo": "Check that `images` has all the pictures",
}


class Numbered(NamedTuple):
    boxes: Columns
    """The detections that are used."""
    left_out: Counter[str]
    unlabelled_images: set[str]
    lacking_classes: set[str]
    """The names that the truth lacks. Their detections are not among `boxes`."""
    refusal: str | None
    """What to say if those are not to be added."""


@dataclass(frozen=True)
class DetectionReader:
    """What a job needs of the truth to read one model's detections."""

    images: Lookup
    known_images: str
    classes: ClassKeys
    image_sizes: StoredArray | None
    left_out: StoredArray | None
    is_normalized: bool
    skips_unlabelled: bool
    confidence: float

    def numbered(self, batch: BoxBatch) -> Numbered:
        image = self.images.find(batch.rows["image"])
        is_undeclared = image == UNKNOWN
        if is_undeclared.any() and (not self.skips_unlabelled or batch.rows["image"].has_nulls()):
            problem = "is on an image that the truth does not declare"
            if is_undeclared.all() and len(image) > 1:
                problem += ", like all near it: the two sides seem to share no image"
            batch.refuse(is_undeclared, f"{problem}. {self.known_images}")
        boxes, score = checked_boxes(batch), batch.rows["score"].to_numpy()
        batch.refuse(~np.isfinite(score), "has a missing, NaN or infinite score. Mend or remove it")
        if self.is_normalized:
            boxes = in_pixels(batch, boxes, self.image_sizes.read()[image] if self.image_sizes else None)
        numbers = self.classes.numbers(batch)
        boxes |= {"image": image, "class": numbers.astype(np.uint16), "score": score}
        boxes["is_confident"] = score > self.confidence  # in the column's own type, as a user's SQL compares
        left_out = Counter({"filtered": batch.filtered})
        if not (self.left_out or is_undeclared.any() or numbers.min(initial=0) < 0):
            return Numbered(boxes, left_out, set(), set(), None)

        reason = self.left_out.read()[image] if self.left_out else np.zeros(len(image), np.uint8)
        reason[is_undeclared] = 1 + REASONS.index("no_label")
        left_out.update({name: int(np.count_nonzero(reason == code)) for code, name in enumerate(REASONS[1:], 2)})
        left_out["ignored"] = int(np.count_nonzero((reason == 0) & (numbers == DROPPED)))
        unlabelled = set(key_text(batch.rows["image"].filter(is_undeclared).unique()))
        used = take(boxes, np.flatnonzero((reason == 0) & (numbers >= 0)))
        return Numbered(used, left_out, unlabelled, *self._lacking_classes(batch, numbers == UNKNOWN))

    def _lacking_classes(self, batch: BoxBatch, is_unknown: Array) -> tuple[set[str], str | None]:
        names = self.classes.names_of(batch, is_unknown)
        has_name = key_text(batch.rows["class"]).is_in(list(names)).fill_null(False).to_numpy() if names else np.False_
        self.classes.refuse_unknown(batch, is_unknown & ~has_name)
        try:
            self.classes.refuse_unknown(batch, is_unknown)
        except EvalcoreError as refusal:
            return set(filter(None, names.values())), str(refusal)
        return set(), None


def make_reader(spec: DetectionSpec, found: BoxInput, truth: Truth, scratch: Scratch) -> DetectionReader:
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
        known_images=f"Its images include {listing(names[:3])}. {DECLARING[truth.input.format]}{hint}. "
        "If the image awaits its labels, set `on_unlabelled = 'skip'`",
        classes=truth.classes.keys_of_detections(
            found, truth.input, ClassMap.of(spec, found.layout), by_file_name=lookup.by_stem
        ),
        image_sizes=scratch.put(images.sizes) if found.is_normalized and images.sizes is not None else None,
        left_out=None if images.left_out is None else scratch.put(images.left_out),
        is_normalized=found.is_normalized,
        skips_unlabelled=spec.on_unlabelled == "skip",
        confidence=spec.confidence,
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
