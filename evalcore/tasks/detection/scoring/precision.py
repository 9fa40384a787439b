"""COCO's twelve figures from a tally, for all of its series at once. A series is one class within one view."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first
from evalcore.tasks.detection.rules import AREA_RANGES, IOU_THRESHOLDS, RECALL_LEVELS, lanes_of_area

NAMED_THRESHOLDS = {"ap_50": 0, "ap_75": 5}


class Envelope(NamedTuple):
    """The steps of COCO's interpolated precision-recall curves."""

    series: Array
    precision: Array
    levels: Array
    """How many of the 101 recall levels have that precision."""


def coco_figures(tally: Columns, series: Array, boxes: Columns) -> tuple[Columns, Envelope]:
    """The figures of each series, and the curves behind `ap_50`. A figure is NaN without a box of its size.

    `series` is sorted and has all those of the tally. `boxes` has their true boxes by area range.
    """
    place = np.searchsorted(series, tally["series"])
    figures = {}
    for area, name in enumerate(AREA_RANGES):
        wanted = np.where(boxes[name] > 0, boxes[name], np.nan)
        envelopes = list(_envelopes(tally, place, area, name, boxes[name]))
        areas_under = [np.bincount(e.series, e.precision * e.levels, len(series)) for e in envelopes]
        precisions = np.where(boxes[name] > 0, areas_under, np.nan) / len(RECALL_LEVELS)
        share_found = np.bitwise_count(lanes_of_area(tally["true"], area))
        for limit in (1, 10, 100) if name == "all" else (100,):
            found = np.bincount(place, share_found * (tally["rank"] < limit), len(series))
            figures[f"ar_{limit if name == 'all' else name}"] = found / len(IOU_THRESHOLDS) / wanted
        figures["ap" if name == "all" else f"ap_{name}"] = precisions.mean(axis=0)
        if name == "all":
            figures |= {metric: precisions[index] for metric, index in NAMED_THRESHOLDS.items()}
            at_50 = envelopes[0]
    return figures, at_50


def _envelopes(tally: Columns, place: Array, area: int, name: str, boxes: Array) -> Iterator[Envelope]:
    """One for each IoU threshold."""
    unmatched = np.concatenate([[0], np.cumsum(tally[f"unmatched_{name}"], dtype=np.int64)])
    unmatched_before = unmatched[np.searchsorted(place, np.arange(len(boxes)))]
    counted = lanes_of_area(tally["counted"], area)
    rows = np.flatnonzero(counted != 0)
    place, counted, true = place[rows], counted[rows], lanes_of_area(tally["true"][rows], area)
    unmatched = unmatched[rows + 1] - unmatched_before[place]
    first_row = np.searchsorted(place, np.arange(len(boxes) + 1))
    hits = np.zeros(len(rows) + 1, np.int32)
    for threshold in range(len(IOU_THRESHOLDS)):
        np.cumsum((counted & (1 << threshold)) != 0, out=hits[1:])
        found = np.flatnonzero((true & (1 << threshold)) != 0)
        series = place[found]
        true_so_far = np.arange(1, len(found) + 1) - np.searchsorted(found, first_row)[series]
        all_so_far = unmatched[found] + (hits[1:][found] - hits[first_row][series])
        yield _envelope(series, true_so_far / all_so_far, true_so_far / boxes[series])


def _envelope(series: Array, precision: Array, recall: Array) -> Envelope:
    """At each recall level, the best precision at that recall or beyond. The rows are the true positives."""
    reached = np.searchsorted(RECALL_LEVELS, recall, "right")
    levels = np.where(is_first(series), reached, np.diff(reached, prepend=0))
    steps = np.flatnonzero(levels != 0)
    peaks = np.maximum.reduceat(precision, steps)
    # Complex numbers compare by their real part first, so the running maximum restarts in each series.
    best = np.maximum.accumulate((-series[steps] + 1j * peaks)[::-1])[::-1].imag
    return Envelope(series[steps], best, levels[steps])
