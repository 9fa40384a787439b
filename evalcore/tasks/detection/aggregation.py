"""Reading detections into states, where they are shuffled by image so that any images can be matched alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length
from evalcore.aggregate.cells import as_cells
from evalcore.aggregate.notes import LEFT_OUT
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import Members, State
from evalcore.sources import DataFile
from evalcore.tasks.detection.reading.boxes import NO_BOXES, BoxBatch, BoxPart, reach
from evalcore.tasks.detection.reading.detections import DetectionReader

BUCKET_BITS = 12
NOTES = {
    "left_out": LEFT_OUT,
    # The lowest and the highest score, and how far the boxes extend.
    "ranges": pl.Schema(
        {"partition": pl.UInt32, "model": pl.String, "low": pl.Float64, "high": pl.Float64, "reach": pl.Float64}
    ),
    # Each name that led to an image's number, before `where`. Only where images go by the stems of their files.
    "image_names": pl.Schema({"partition": pl.UInt32, "model": pl.String, "name": pl.String, "number": pl.Int32}),
}


@dataclass(frozen=True)
class ImageBuckets:
    """The keys of the shuffle: ranges of consecutive images. There are a few thousand, however many images."""

    images: int

    @property
    def _shift(self) -> int:
        return max(0, self.images.bit_length() - BUCKET_BITS)

    def shuffle(self, boxes: Columns, scratch: Scratch) -> Shuffled:
        return Shuffled.store(boxes["image"] >> self._shift, (self.images >> self._shift) + 1, boxes, scratch)

    def images_in(self, buckets: slice) -> range:
        return range(buckets.start << self._shift, buckets.stop << self._shift)


@dataclass(frozen=True)
class TruthPartition:
    """The truth says which slices there are, whether or not anything is detected in them."""

    file: DataFile
    slices: StoredFrame
    model = None
    size = 1  # it has been read already, and needs no job of its own
    fingerprint = None


@dataclass(frozen=True)
class DetectionPartition:
    model: str
    part: BoxPart
    reader: DetectionReader
    fingerprint = None

    @property
    def file(self) -> DataFile:
        return self.part.file

    @property
    def size(self) -> int:
        return self.part.size


class _Batch(NamedTuple):
    partition: int
    boxes: Columns
    notes: dict[str, pl.DataFrame]


@dataclass(frozen=True)
class DetectorAggregation:
    """A state has one model's detections, under that model's name.

    Their slices follow from their images once they are matched, so a state counts them for the whole input only.
    """

    buckets: ImageBuckets
    rows_per_batch: int
    resolution = "every detection"

    def aggregate(self, partitions: Sequence[TruthPartition | DetectionPartition], scratch: Scratch) -> Iterator[State]:
        for model, own in groupby(enumerate(partitions), lambda numbered: numbered[1].model):
            waiting: list[_Batch] = []  # so that small files share a state
            for number, partition in own:
                if isinstance(partition, TruthPartition):
                    yield _state(partition.slices.read().with_columns(partition=number, rows=0), [], {}, scratch)
                    continue
                for batch in _batches(number, partition):
                    waiting.append(batch)
                    if 2 * sum(length(batch.boxes) for batch in waiting) >= self.rows_per_batch:
                        yield self._shuffled(partition.model, waiting, scratch)
                        waiting = []
            if model is not None and waiting:
                yield self._shuffled(model, waiting, scratch)

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        raise NotImplementedError("these states are not mergeable")

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        raise NotImplementedError("these states are not mergeable")

    def _shuffled(self, model: str, batches: Sequence[_Batch], scratch: Scratch) -> State:
        counts = pl.DataFrame([(b.partition, length(b.boxes)) for b in batches], ["partition", "rows"], orient="row")
        cells = counts.group_by("partition", maintain_order=True).sum().with_columns(slicing=0, slice=None)
        # An empty file must not widen the type of the scores.
        boxes = concatenate([batch.boxes for batch in batches if length(batch.boxes)] or [batches[0].boxes])
        return _state(cells, batches, {model: self.buckets.shuffle(boxes, scratch)}, scratch)


def _state(cells: pl.DataFrame, batches: Sequence[_Batch], shuffled: dict[str, Shuffled], scratch: Scratch) -> State:
    notes = {
        name: scratch.put_frame(pl.concat([schema.to_frame(), *(b.notes[name] for b in batches if name in b.notes)]))
        for name, schema in NOTES.items()
    }
    return State(scratch.put_frame(as_cells(cells)), {}, notes, shuffled, is_mergeable=False)


def _batches(number: int, partition: DetectionPartition) -> Iterator[_Batch]:
    """At least one, so that a model without detections has a state too."""
    found = partition.part.batches()
    yield _batch(number, partition, next(found, NO_BOXES))
    yield from (_batch(number, partition, rows) for rows in found)


def _batch(number: int, partition: DetectionPartition, rows: BoxBatch) -> _Batch:
    boxes, images = partition.reader.numbered(rows), partition.reader.images
    low, high = float(boxes["score"].min(initial=np.inf)), float(boxes["score"].max(initial=-np.inf))
    notes = {
        "ranges": pl.DataFrame([(number, partition.model, low, high, reach(boxes))], NOTES["ranges"], orient="row")
    }
    if filtered := rows.filtered + rows.rows.height - length(boxes):
        notes["left_out"] = pl.DataFrame([(number, None, "filtered", filtered)], NOTES["left_out"], orient="row")
    if images.by_stem:
        names = rows.rows["image"].unique()
        named = pl.DataFrame({"name": names.cast(pl.String), "number": images.find(names)})
        keyed = named.select(pl.lit(number).alias("partition"), pl.lit(partition.model).alias("model"), pl.all())
        notes["image_names"] = keyed.cast(NOTES["image_names"])
    return _Batch(number, boxes, notes)
