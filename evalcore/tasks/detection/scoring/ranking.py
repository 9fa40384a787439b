"""Ranking all the detections of some classes, which gives their AP, AR and curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, is_first, take
from evalcore.aggregate.scratch import Scratch, StoredArray, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.metrics.resampling import BUCKETS, replicated
from evalcore.tasks.detection.rules import AREA_RANGES, Rules
from evalcore.tasks.detection.scoring.curves import class_curves
from evalcore.tasks.detection.scoring.influence import Influences
from evalcore.tasks.detection.scoring.precision import Figures, Uninterpolated
from evalcore.tasks.detection.scoring.tallies import (
    Matched,
    ScoreRange,
    joined,
    score_ranges,
    series_of,
    view_and_class,
)


class ViewSet(NamedTuple):
    """Views that share no image. A cell is the images of one slice and period."""

    cell_of_image: StoredArray
    view_of_cell: StoredArray
    """-1 for those in none of them."""
    is_resampled: bool
    is_whole_input: bool
    """Over all time. That view alone has curves."""

    def view_of_image(self) -> Array:
        return self.view_of_cell.read().take(self.cell_of_image.read())


@dataclass(frozen=True)
class RankingJob:
    shards: Sequence[Matched]
    truth: Shuffled
    classes: slice
    view_sets: Sequence[ViewSet]
    numbers: StoredArray | None
    buckets: StoredArray | None
    """Of each image."""
    grid: Array
    rules: Rules
    max_rows_sorted: int
    scratch: Scratch


class Ranking(NamedTuple):
    figures: list[StoredFrame]
    """By `view` and `class`, with a column for each figure, and the true boxes of each size."""
    replicates: list[StoredFrame]
    curves: list[tuple[StoredFrame, Array]]
    """What `class_curves` gives."""


def rank_classes(job: RankingJob) -> Ranking:
    truth, ranking = job.truth.read_range(job.classes), Ranking([], [], [])
    numbers, buckets = (stored.read() if stored else None for stored in (job.numbers, job.buckets))

    def tallies(scores: ScoreRange) -> list[Columns]:
        return [
            scores.overall_tally(job.grid, buckets if views.is_resampled else None)
            if views.is_whole_input
            else scores.tally_by_view(views.view_of_image(), buckets if views.is_resampled else None)
            for views in job.view_sets
        ]

    # Unlike a loop, `map` lets go of one range before it reads the next.
    by_range = map(tallies, score_ranges(job.shards, job.classes, numbers, job.max_rows_sorted))
    for views, tally in zip(job.view_sets, map(joined, zip(*by_range, strict=True)), strict=True):
        view_of_box = views.view_of_image().take(truth["image"])
        boxes = take(truth | {"series": series_of(truth["class"], view_of_box)}, np.flatnonzero(view_of_box >= 0))
        series = (
            pl.Series(np.append(tally["series"][is_first(tally["series"])], boxes["series"])).unique().sort().to_numpy()
        )
        bucket = buckets.take(boxes["image"]).astype(np.intp) if buckets is not None and views.is_resampled else None
        by_bucket = _count_boxes(series, boxes, bucket)
        counts = {size: own.sum(axis=0) for size, own in by_bucket.items()}
        figures = Figures(tally, series, counts, job.rules).by_name()
        filled = {f"{size}_buckets": np.count_nonzero(own, axis=0) for size, own in by_bucket.items()}
        ranking.figures.append(_stored(job, view_and_class(series) | figures | _named(counts) | filled))
        if views.is_resampled:
            centres = Uninterpolated(tally, series, counts, job.rules).by_name() | _named(counts)
            changes = Influences(tally, series, by_bucket, job.rules).by_name() | _named(by_bucket)
            values = {name: replicated(own, changes[name]).ravel() for name, own in centres.items()}
            keys = {name: np.tile(own, BUCKETS) for name, own in view_and_class(series).items()}
            keys["view"] = keys["view"] * BUCKETS + np.repeat(np.arange(BUCKETS, dtype=np.int32), len(series))
            ranking.replicates.append(_stored(job, keys | values))
        if views.is_whole_input:
            points, precisions = class_curves(tally, series, counts["all"], job.grid)
            ranking.curves.append((_stored(job, points), precisions))
    return ranking


def _count_boxes(series: Array, boxes: Columns, bucket: Array | None) -> Columns:
    """For each area range, a matrix by bucket and series. Without buckets, it has one row."""
    place, rows = np.searchsorted(series, boxes["series"]), 1 if bucket is None else BUCKETS
    place += 0 if bucket is None else bucket * len(series)
    return {
        size: np.bincount(place[boxes["areas"] & (1 << bit) != 0], minlength=rows * len(series)).reshape(
            rows, len(series)
        )
        for bit, size in enumerate(AREA_RANGES)
    }


def _named(counts: Columns) -> Columns:
    return {f"{size}_boxes": own for size, own in counts.items()}


def _stored(job: RankingJob, columns: Columns) -> StoredFrame:
    return job.scratch.put_frame(pl.DataFrame(columns, nan_to_null=True))
