"""The third step: rank all the detections of some classes, which gives their AP, AR and curves."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evalcore.tasks.detection.arrays import Array, Columns, concatenate, is_first
from evalcore.tasks.detection.curves import class_curves
from evalcore.tasks.detection.ladders import build_ladders, cell_of, view_and_class
from evalcore.tasks.detection.precision import coco_figures
from evalcore.tasks.detection.rules import AREA_RANGES, RECALL_LEVELS
from evalcore.tasks.detection.stacks import Cut, Parcel


@dataclass(frozen=True)
class RankingJob:
    ranked: list[Cut]
    hits: list[Cut]
    truth: Cut
    views: Parcel[list[Array]]
    """For each entry of `by`, every image's view."""
    grid: Array
    folder: Path | None


class Ranking(NamedTuple):
    figures: Columns
    curves: Columns
    precision_sums: Array
    """At each recall level, the sum over these classes of the interpolated precision behind `ap_50`."""


def rank_classes(job: RankingJob) -> Parcel[Ranking]:
    truth, views = job.truth.read(), job.views.open()
    overall, *sliced = build_ladders(job.ranked, job.hits, views, job.grid)
    cells, boxes = _count_boxes(overall, cell_of(truth["class"], 0), truth["areas"])
    figures, envelope = coco_figures(overall, cells, boxes)
    curves = class_curves(overall, cells, boxes["all"], job.grid)
    parts = [_labelled(figures, cells, boxes)]
    for ladder, view_of_image in zip(sliced, views, strict=True):
        cells, boxes = _count_boxes(ladder, cell_of(truth["class"], view_of_image[truth["image"]]), truth["areas"])
        parts.append(_labelled(coco_figures(ladder, cells, boxes)[0], cells, boxes))

    cell = np.repeat(envelope.cell, envelope.levels)
    level = np.arange(len(cell)) - np.searchsorted(cell, cell)
    sums = np.bincount(level, np.repeat(envelope.precision, envelope.levels), len(RECALL_LEVELS))
    return Parcel(Ranking(concatenate(parts), curves, sums), job.folder)


def _count_boxes(ladder: Columns, cell_of_box: Array, areas: Array) -> tuple[Array, Columns]:
    """The cells with a box or a detection, and how many true boxes each has in each area range."""
    cells = np.sort(np.concatenate([ladder["cell"][is_first(ladder["cell"])], cell_of_box]))
    cells = cells[is_first(cells)]
    place = np.searchsorted(cells, cell_of_box)
    return cells, {
        name: np.bincount(place[areas & (1 << bit) != 0], minlength=len(cells)) for bit, name in enumerate(AREA_RANGES)
    }


def _labelled(figures: Columns, cells: Array, boxes: Columns) -> Columns:
    return view_and_class(cells) | figures | {f"{name}_boxes": count for name, count in boxes.items()}
