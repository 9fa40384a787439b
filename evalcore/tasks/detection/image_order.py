"""The order that images are worked on in: by period, and then by id. From here on, an image is its place in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, run_lengths, run_starts
from evalcore.aggregate.scratch import Scratch, StoredArray
from evalcore.aggregate.shuffle import Shuffled
from evalcore.errors import EvalcoreError
from evalcore.tasks.detection.reading.truth import Truth

MAX_KEYS, MAX_KEYS_A_PERIOD = 4096, 64
MAX_PAIRS_PER_IMAGE = 1_000_000_000


@dataclass(frozen=True)
class ImageKeys:
    """What a job needs in order to shuffle boxes. A key is a run of consecutive images of one period."""

    count: int
    key_of_number: StoredArray
    place_of_number: StoredArray | None
    """None if each image's place is its number."""

    def shuffle(self, boxes: Columns, scratch: Scratch) -> Shuffled:
        keys = self.key_of_number.read().take(boxes["image"])
        places = {"image": self.place_of_number.read().take(boxes["image"])} if self.place_of_number else {}
        return Shuffled.store(keys, self.count, boxes | places, scratch)


class ImageOrder:
    def __init__(self, truth: Truth, scratch: Scratch) -> None:
        images, is_by_period = truth.images, "period" in truth.attributes
        used = np.arange(len(images.ids)) if images.left_out is None else np.flatnonzero(images.left_out == 0)
        rows = pl.DataFrame({"number": used.astype(np.int32)}).with_columns(period=pl.lit(None, pl.Datetime("us")))
        rows = truth.attributes.sort("period", "number") if is_by_period else rows
        self.numbers: Array = rows["number"].to_numpy()
        """Of the images that are used, at their places."""
        self.periods = rows["period"]
        starts = run_starts(self.periods.rle_id().to_numpy())
        most = MAX_KEYS_A_PERIOD if is_by_period else MAX_KEYS
        sizes = run_lengths(starts, rows.height)
        by_period = [
            np.arange(start, start + size, -(-size // most)) for start, size in zip(starts, sizes, strict=True)
        ]
        self.first_images: Array = np.concatenate([*by_period, [rows.height]])
        """Of each key, and where the last key's end."""
        self.first_keys: Array = np.searchsorted(self.first_images, [*starts, rows.height])
        """Likewise of each period."""
        count = len(self.first_images) - 1
        key, place = np.zeros(len(images.ids), np.min_scalar_type(count)), np.zeros(len(images.ids), np.int32)
        key[self.numbers], place[self.numbers] = (
            np.repeat(np.arange(count), np.diff(self.first_images)),
            np.arange(rows.height),
        )
        self.place_of_number = place
        is_as_numbered = np.array_equal(self.numbers, np.arange(len(place)))
        self.keys = ImageKeys(count, scratch.put(key), None if is_as_numbered else scratch.put(place))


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
