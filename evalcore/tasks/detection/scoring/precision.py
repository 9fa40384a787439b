"""COCO's figures from a tally, for all of its series at once. A series is one class within one view."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, is_first
from evalcore.tasks.detection.rules import AREA_RANGES, COCO_IOUS, RECALL_LEVELS, Rules, thresholds_in_area

RECALL_LIMITS = (1, 10, 100)


class TruePositives(NamedTuple):
    """Those of one area range and IoU threshold, each with the counts down to its score."""

    bin: Array
    series: Array
    true: Array
    detections: Array


class Figures:
    def __init__(self, tally: Columns, series: Array, boxes: Columns, rules: Rules) -> None:
        """`series` is sorted and has all those of the tally. `boxes` counts their true boxes by area range."""
        self._rules, self._boxes, self._series = rules, boxes, np.searchsorted(series, tally["series"])
        is_within_cap = rules.are_within_cap(tally["rank"])
        capped = {} if is_within_cap.all() else {name: tally[name] * is_within_cap for name in ("true", "counted")}
        self._tally = tally | capped

    def by_name(self) -> Columns:
        """Each has the series as its last axis, and is NaN for one without a box of its size."""
        figures = {}
        for area, size in enumerate(AREA_RANGES):
            suffix = "" if size == "all" else f"_{size}"
            aps = [self._average_precision(found, area, bit) for bit, found in enumerate(self._true_positives(area))]
            figures[f"ap{suffix}"] = np.mean(aps[: len(COCO_IOUS)], axis=0)
            thresholds = thresholds_in_area(self._tally["true"], area) & (1 << len(COCO_IOUS)) - 1
            share_found = np.bitwise_count(thresholds) / len(COCO_IOUS)
            figures[f"ar{suffix}"] = self._recall(share_found, area)
            if size == "all":
                figures |= {f"ap_{percent}": aps[self._rules.bit_of(percent)] for percent in self._rules.ap_percents}
                figures |= {
                    f"ar_{most}": self._recall(share_found * (self._tally["rank"] < most), area)
                    for most in RECALL_LIMITS
                }
        return figures

    def _boxes_in(self, area: int) -> Array:
        boxes = list(self._boxes.values())[area]
        return np.where(boxes > 0, boxes, np.nan)

    def _average_precision(self, found: TruePositives, area: int, bit: int) -> Array:
        return average_precision(found.series, found.true, found.detections, self._boxes_in(area))

    def _recall(self, share_found: Array, area: int) -> Array:
        boxes = self._boxes_in(area)
        return np.asarray(np.bincount(self._series, share_found, len(boxes)) / boxes)

    def _unmatched(self, area: int) -> Array:
        return self._tally[f"unmatched_{list(AREA_RANGES)[area]}"]

    def _true_positives(self, area: int) -> Iterator[TruePositives]:
        """For each IoU threshold in turn. Only the range of all areas has those beyond COCO's ten."""
        tally, count = self._tally, len(self._boxes["all"])
        unmatched = np.append(0, np.cumsum(self._unmatched(area), dtype=np.int64))
        unmatched_before = unmatched[np.searchsorted(self._series, np.arange(count))]
        counted = thresholds_in_area(tally["counted"], area)
        bins = np.flatnonzero(counted)
        series, counted, true = (
            self._series.take(bins),
            counted.take(bins),
            thresholds_in_area(tally["true"].take(bins), area),
        )
        unmatched = unmatched.take(bins + 1) - unmatched_before.take(series)
        firsts, hits = np.searchsorted(series, np.arange(count + 1)), np.zeros(len(bins) + 1, np.int32)
        for bit in range(len(COCO_IOUS if area else self._rules.ious)):
            np.cumsum(counted >> bit & 1, out=hits[1:])
            found = np.flatnonzero(true & (1 << bit) != 0)
            own = series.take(found)
            true_so_far = np.arange(1, len(found) + 1) - np.searchsorted(found, firsts).take(own)
            all_so_far = unmatched.take(found) + (hits[1:].take(found) - hits.take(firsts).take(own))
            yield TruePositives(bins.take(found), own, true_so_far, all_so_far)


class Uninterpolated(Figures):
    """Without the two things that make a sample's AP too high.

    COCO takes the best precision beyond each recall level, and reads it at a true positive, which counts itself.
    """

    def _average_precision(self, found: TruePositives, area: int, bit: int) -> Array:
        return average_precision(found.series, found.true, found.detections, self._boxes_in(area), interpolates=False)


def average_precision(
    series: Array, true: Array, detections: Array, boxes: Array, *, interpolates: bool = True
) -> Array:
    """For each series, the mean over 101 recall levels of the best precision at that recall or beyond.

    The first three have a row for each true positive, from the highest score down.
    """
    reached = np.searchsorted(RECALL_LEVELS, true / boxes.take(series), "right")
    levels = np.where(is_first(series), reached, np.diff(reached, prepend=0))
    steps = np.flatnonzero(levels != 0)
    peaks = np.maximum.reduceat(true / detections, steps)
    # Complex numbers compare by their real part first, so the running maximum restarts in each series.
    best = np.maximum.accumulate((-series[steps] + 1j * peaks)[::-1])[::-1].imag
    best = best if interpolates else (true[steps] - 1) / (detections[steps] - 1).clip(1) + (detections[steps] == 1)
    sums = np.bincount(series[steps], best * levels[steps], len(boxes))
    return np.where(boxes > 0, sums / len(RECALL_LEVELS), np.nan)
