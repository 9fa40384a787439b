"""Matching shards of images into states. With `time`, these are cached, and a shard is known by what it holds."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, even_slices, length, sort_order, take
from evalcore.aggregate.cache import digest
from evalcore.aggregate.cells import as_cells
from evalcore.aggregate.notes import LEFT_OUT
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled, gather
from evalcore.aggregate.state import Members, State
from evalcore.aggregate.task import Workspace
from evalcore.sources import DataFile
from evalcore.tasks.detection.image_order import ImageOrder, refuse_crowded_images
from evalcore.tasks.detection.reading.truth import Truth
from evalcore.tasks.detection.rules import Rules
from evalcore.tasks.detection.scoring.shards import Shard

BYTES_PER_BOX = 256
"""While it is matched. This decides how many small shards share a job."""


@dataclass(frozen=True)
class ShardPartition:
    """Consecutive images of one period, with their true boxes and every model's detections."""

    file: DataFile
    """Its location is the shard's name, which is the same in every run."""
    images: range
    keys: slice
    cells: StoredFrame
    truth: Shuffled
    models: Sequence[Sequence[Shuffled]]

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def fingerprint(self) -> str | None:
        return self.file.stamp

    def read(self, parts: Sequence[Shuffled]) -> Columns:
        boxes = gather(parts, self.keys)
        return boxes | {"image": boxes["image"] - np.int32(self.images.start)}


def make_shards(
    truth: Truth, order: ImageOrder, models: Sequence[Sequence[Shuffled]], workspace: Workspace
) -> list[ShardPartition]:
    scratch, boxes = workspace.scratch, order.keys.shuffle(truth.boxes, workspace.scratch)
    for parts in models:
        refuse_crowded_images(boxes, parts, truth.images.ids.gather(order.numbers))
    detections = np.array([np.sum([part.sizes() for part in parts], axis=0) for parts in models])
    sizes, shards = detections.max(axis=0) + boxes.sizes(), []
    for first, last in pairwise(order.first_keys.tolist()):
        for number, some in enumerate(even_slices(sizes[first:last], workspace.sizes.boxes_per_shard)):
            keys = slice(first + some.start, first + some.stop)
            images = range(int(order.first_images[keys.start]), int(order.first_images[keys.stop]))
            period, numbers = order.periods[images.start], order.numbers[images.start : images.stop]
            slices = truth.slices.names[
                np.unique(np.concatenate([[0], *(own[numbers] for own in truth.slices.places)]))
            ]
            rows = pl.when(slicing=0).then(int(detections[:, keys].sum())).otherwise(0)
            cells = scratch.put_frame(as_cells(slices.with_columns(period=period, rows=rows)))
            file = DataFile(
                f"shard {number} of {period}", "shard", BYTES_PER_BOX * int(sizes[keys].sum()) + 1, frame=()
            )
            shards.append(ShardPartition(file, images, keys, cells, boxes, models))
    return shards


def with_fingerprints(shards: Sequence[ShardPartition], truth: Truth, workspace: Workspace) -> list[ShardPartition]:
    """Files do not say which images they are about, so the boxes themselves are hashed."""
    attributes = truth.attributes.sort("period", "number")
    attributes = attributes.select(pl.lit(truth.images.ids).gather("number"), pl.exclude("number"))
    stamps = (
        digest(shard.file.location, boxes, attributes[shard.images.start : shard.images.stop].write_csv())
        for shard, boxes in zip(shards, workspace.runner.map(hash_boxes, shards), strict=True)
    )
    return [replace(shard, file=replace(shard.file, stamp=stamp)) for shard, stamp in zip(shards, stamps, strict=True)]


def hash_boxes(shard: ShardPartition) -> str:
    hashed = hashlib.sha256()
    for boxes in map(shard.read, ([shard.truth], *shard.models)):
        for name, values in take(boxes, sort_order(boxes["image"])).items():
            hashed.update(f"{name} {len(values)} {values.dtype if len(values) else ''}".encode())
            hashed.update(values)
    return hashed.hexdigest()


@dataclass(frozen=True)
class DetectorAggregation:
    """A state has one shard's tables for each model, under names such as "hits of 0"."""

    rules: Rules
    classes: int
    max_pairs: int
    with_outcomes: bool
    resolution = "every detection"

    def aggregate(self, partitions: Sequence[ShardPartition], scratch: Scratch) -> Iterator[State]:
        for number, partition in enumerate(partitions):
            truth, shuffled, place = partition.read([partition.truth]), {}, pl.lit(number, pl.UInt32)
            for model, parts in enumerate(partition.models):
                shard = Shard(partition.read(parts), truth, len(partition.images), self.rules, self.max_pairs)
                for name, rows in shard.coco_tables(with_outcomes=self.with_outcomes).items():
                    shuffled[f"{name} of {model}"] = Shuffled.store(rows["class"], self.classes, rows, scratch)
                matches = shard.matrix_rows()
                shuffled[f"matches of {model}"] = Shuffled.store(
                    np.zeros(length(matches), np.uint8), 1, matches, scratch
                )
            notes = {
                "left_out": LEFT_OUT.to_frame(),
                "shard": pl.select(partition=place, name=pl.lit(partition.file.location)),
            }
            cells = scratch.put_frame(partition.cells.read().with_columns(partition=place))
            yield State(
                cells, {}, {name: scratch.put_frame(rows) for name, rows in notes.items()}, shuffled, is_mergeable=False
            )

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        raise NotImplementedError("these states are not mergeable")

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        raise NotImplementedError("these states are not mergeable")
