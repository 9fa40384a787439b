"""How COCO's figures change with the weight of each bucket of images, from which their replicates follow.

Ranking anew for each replicate would take 31 times as long. These are derivatives instead, and for AP that of its form
without interpolation: the sum of the precisions at the true positives, over the number of true boxes.
"""

import numpy as np

from evalcore.aggregate.arrays import Array, Columns
from evalcore.metrics.resampling import BUCKETS
from evalcore.tasks.detection.rules import Rules, thresholds_in_area
from evalcore.tasks.detection.scoring.precision import Figures, TruePositives


class Influences(Figures):
    """Each figure is a matrix, by bucket and series."""

    def __init__(self, tally: Columns, series: Array, boxes_by_bucket: Columns, rules: Rules) -> None:
        super().__init__(tally, series, {size: own.sum(axis=0) for size, own in boxes_by_bucket.items()}, rules)
        self._boxes_by_bucket = list(boxes_by_bucket.values())
        self._place = tally["bucket"].astype(np.intp) * len(series) + self._series

    def _average_precision(self, found: TruePositives, area: int, bit: int) -> Array:
        boxes, precision = self._boxes_in(area), found.true / found.detections
        # A true positive adds its own precision, and raises those from there down.
        gains = precision + _sums_from_here(1 / found.detections, found.series)
        # Every detection that counts lowers those from there down.
        lowered = np.zeros(len(self._series))
        lowered[found.bin] = precision / found.detections
        counted = self._unmatched(area) + (thresholds_in_area(self._tally["counted"], area) >> bit & 1)
        changes = -counted * _sums_from_here(lowered, self._series)
        changes[found.bin] += gains
        return self._of_ratio(changes, np.bincount(found.series, precision, len(boxes)), area)

    def _recall(self, share_found: Array, area: int) -> Array:
        return self._of_ratio(share_found, np.bincount(self._series, share_found, len(self._boxes["all"])), area)

    def _of_ratio(self, changes: Array, sums: Array, area: int) -> Array:
        """For `sums` over the true boxes, where each bin's bucket `changes` the sum."""
        boxes = self._boxes_in(area)
        by_bucket = np.bincount(self._place, changes, BUCKETS * len(boxes)).reshape(BUCKETS, len(boxes))
        return np.asarray((by_bucket - sums / boxes * self._boxes_by_bucket[area]) / boxes)


def _sums_from_here(values: Array, series: Array) -> Array:
    """Each value plus the later ones of its series."""
    totals = np.bincount(series, values).cumsum()
    return np.asarray(totals.take(series) - values.cumsum() + values)
