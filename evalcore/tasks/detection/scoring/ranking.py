"""Ranking all the detections of some classes, which gives their AP, AR and curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, is_first
from evalcore.aggregate.scratch import Scratch, StoredArray, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.tasks.detection.rules import AREA_RANGES, RECALL_LEVELS
from evalcore.tasks.detection.scoring.curves import class_curves
from evalcore.tasks.detection.scoring.precision import coco_figures
from evalcore.tasks.detection.scoring.tallies import build_tallies, score_ranges, series_of, view_and_class


@dataclass(frozen=True)
class RankingJob:
    ranked: Sequence[Shuffled]
    hits: Sequence[Shuffled]
    truth: Shuffled
    classes: slice
    views: Sequence[StoredArray]
    """For each entry of `by`, every image's view."""
    grid: Array
    max_rows_sorted: int
    scratch: Scratch


class Ranking(NamedTuple):
    figures: StoredFrame
    curves: StoredFrame
    precision_sums: Array
    """At each recall level, the sum over these classes of the interpolated precision behind `ap_50`."""


def rank_classes(job: RankingJob) -> Ranking:
    truth, views = job.truth.read_range(job.classes), [stored.read() for stored in job.views]
    ranges = score_ranges(job.ranked, job.hits, job.classes, job.max_rows_sorted)
    overall, *sliced = build_tallies(ranges, views, job.grid)
    series, boxes = _count_boxes(overall, series_of(truth["class"], 0), truth["areas"])
    figures, envelope = coco_figures(overall, series, boxes)
    curves = class_curves(overall, series, boxes["all"], job.grid)
    parts = [_labelled(figures, series, boxes)]
    for tally, view_of_image in zip(sliced, views, strict=True):
        series, boxes = _count_boxes(tally, series_of(truth["class"], view_of_image[truth["image"]]), truth["areas"])
        parts.append(_labelled(coco_figures(tally, series, boxes)[0], series, boxes))

    owner = np.repeat(envelope.series, envelope.levels)
    level = np.arange(len(owner)) - np.searchsorted(owner, owner)
    sums = np.bincount(level, np.repeat(envelope.precision, envelope.levels), len(RECALL_LEVELS))
    all_figures = pl.DataFrame(concatenate(parts), nan_to_null=True)
    return Ranking(job.scratch.put_frame(all_figures), job.scratch.put_frame(pl.DataFrame(curves)), sums)


def _count_boxes(tally: Columns, series_of_box: Array, areas: Array) -> tuple[Array, Columns]:
    """The series with a box or a detection, and how many true boxes each has in each area range."""
    series = np.sort(np.concatenate([tally["series"][is_first(tally["series"])], series_of_box]))
    series = series[is_first(series)]
    place = np.searchsorted(series, series_of_box)
    return series, {
        name: np.bincount(place[areas & (1 << bit) != 0], minlength=len(series)) for bit, name in enumerate(AREA_RANGES)
    }


def _labelled(figures: Columns, series: Array, boxes: Columns) -> Columns:
    return view_and_class(series) | figures | {f"{name}_boxes": count for name, count in boxes.items()}
