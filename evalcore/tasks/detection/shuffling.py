"""Reading a model's detections, and shuffling them by image, so that any images can be matched alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import (
    Columns,
    concatenate,
    length,
)
from evalcore.aggregate.runner import worker_count
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.task import Workspace
from evalcore.errors import EvalcoreError
from evalcore.labels import in_natural_order, refuse_lookalikes
from evalcore.sources import pack_chunks
from evalcore.spec import DetectionSpec
from evalcore.tasks.detection.image_order import ImageKeys
from evalcore.tasks.detection.reading.boxes import NO_BOXES, BoxBatch, BoxPart, reach
from evalcore.tasks.detection.reading.detections import DetectionReader, make_reader
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.mismatches import (
    refuse_another_order,
    refuse_mismatched_sides,
    refuse_other_image_ids,
)
from evalcore.tasks.detection.reading.truth import Truth

NAMED = pl.Schema({"name": pl.String(), "number": pl.Int32()})


@dataclass
class Detections:
    """Some or all of one model's."""

    parts: list[Shuffled] = field(default_factory=list)
    lowest: float = np.inf
    highest: float = -np.inf
    reach: float = 0
    left_out: Counter[str] = field(default_factory=Counter)
    classes: set[int] = field(default_factory=set)
    lacking_classes: set[str] = field(default_factory=set)
    refusal: str | None = None
    unlabelled_images: set[str] = field(default_factory=set)
    image_names: list[StoredFrame] = field(default_factory=list)
    """Each name that led to an image's number. Only where images go by the stems of their files."""

    def add(self, other: Self) -> None:
        self.parts += other.parts
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        self.reach, self.refusal = max(self.reach, other.reach), self.refusal or other.refusal
        self.left_out += other.left_out
        self.classes |= other.classes
        self.lacking_classes |= other.lacking_classes
        self.unlabelled_images |= other.unlabelled_images
        self.image_names += other.image_names


class ReadJob(NamedTuple):
    parts: Sequence[BoxPart]
    reader: DetectionReader
    keys: ImageKeys
    rows_per_batch: int
    scratch: Scratch


def read_models(
    spec: DetectionSpec, inputs: dict[str, BoxInput], truth: Truth, keys: ImageKeys, workspace: Workspace
) -> tuple[dict[str, Detections], Truth]:
    """With the truth, which gains the classes that only a model has."""
    models = {}
    for name, source in inputs.items():
        found = _read_model(spec, source, truth, keys, workspace)
        if lacking := in_natural_order(found.lacking_classes):
            # With few classes in common, the two more likely just spell them differently.
            if spec.classes or len(found.classes) <= len(lacking):
                raise EvalcoreError(str(found.refusal))
            refuse_lookalikes(names := [*truth.classes.names, *lacking], f"{source} and {truth.input}")
            truth = replace(truth, classes=replace(truth.classes, names=names))
            found = _read_model(spec, source, truth, keys, workspace)
        models[name] = found
    return models, truth


def _read_model(
    spec: DetectionSpec, source: BoxInput, truth: Truth, keys: ImageKeys, workspace: Workspace
) -> Detections:
    runner, scratch, sizes, *_ = workspace
    reader, found = make_reader(spec, source, truth, scratch), Detections()
    refuse_other_image_ids(source, truth)
    refuse_another_order(source, reader, truth)
    chunks = pack_chunks(source.parts, worker_count(spec), sizes.files_per_task)
    for own in runner.map(
        read_detections, [ReadJob(chunk, reader, keys, sizes.rows_per_batch, scratch) for chunk in chunks]
    ):
        found.add(own)
    named = pl.concat([NAMED.to_frame(), *(own.read() for own in found.image_names)]).unique()
    refuse_mismatched_sides(source, found.reach, named, truth, skips_unlabelled=reader.skips_unlabelled)
    if found.unlabelled_images and not (found.classes or found.lacking_classes or reader.left_out):
        raise EvalcoreError(
            f"{source} and {truth.input} share no image. {reader.known_images.partition('. Declare')[0]}."
        )
    return found


def read_detections(job: ReadJob) -> Detections:
    found, waiting = Detections(), list[Columns]()
    for batch in (batch for part in job.parts for batch in part.batches()):
        boxes, facts = _read_batch(job, batch)
        found.add(facts)
        waiting += [boxes] if length(boxes) else []  # an empty file must not widen the type of the scores
        if 2 * sum(map(length, waiting)) >= job.rows_per_batch:  # small files share a shuffle
            found.parts.append(job.keys.shuffle(concatenate(waiting), job.scratch))
            waiting = []
    if waiting or not found.parts:
        found.parts.append(job.keys.shuffle(concatenate(waiting or [job.reader.numbered(NO_BOXES).boxes]), job.scratch))
    return found


def _read_batch(job: ReadJob, batch: BoxBatch) -> tuple[Columns, Detections]:
    boxes, left_out, unlabelled, lacking, refusal = job.reader.numbered(batch)
    named = []
    if job.reader.images.by_stem:
        names = batch.rows["image"].unique()
        numbered = pl.DataFrame({"name": names, "number": job.reader.images.find(names)}).cast(NAMED)
        named.append(job.scratch.put_frame(numbered.filter(pl.col("number") >= 0)))
    lowest, highest = float(boxes["score"].min(initial=np.inf)), float(boxes["score"].max(initial=-np.inf))
    classes = set(pl.Series(boxes["class"]).unique())
    return boxes, Detections([], lowest, highest, reach(boxes), left_out, classes, lacking, refusal, unlabelled, named)
