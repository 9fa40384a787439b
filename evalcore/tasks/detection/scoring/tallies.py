"""All of a class's detections in order of score, shrunk to the few that shape its curve.

Most detections take no box in any setting, and all that matters is how many of them come before each hit. So a tally
has a bin that ends at each hit, and counts the unmatched detections since the bin before.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, is_first, run_starts, sort_order, take
from evalcore.aggregate.shuffle import Shuffled, count_rows
from evalcore.metrics.resampling import BUCKETS
from evalcore.tasks.detection.rules import AREA_RANGES
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score
from evalcore.tasks.detection.scoring.shards import HIT, ON_CURVES

SAMPLES_PER_RANGE = 30_000
UNMATCHED = {f"unmatched_{name}": bit for bit, name in enumerate(AREA_RANGES)} | {"unmatched_on_curves": ON_CURVES}


class Matched(NamedTuple):
    """Two of one shard's tables."""

    ranked: Shuffled
    hits: Shuffled
    first_image: int


def series_of(classes: Array, views: Array | int) -> Array:
    """One number for a class within a view, which sorts by view."""
    series: Array = np.asarray(views, np.int64) << 16 | classes
    return series


def view_and_class(series: Array) -> Columns:
    return {"view": (series >> 16).astype(np.int32), "class": (series & 0xFFFF).astype(np.int32)}


class ScoreRange:
    """The detections within a range of scores, by class and from the highest score down."""

    def __init__(self, rows: Columns, hits: Columns, numbers: Array | None) -> None:
        """`numbers` puts the images in the order of their ids, which breaks ties, if they are not in it already."""
        if numbers is not None:
            rows, hits = (take(own, sort_order(numbers.take(own["image"]))) for own in (rows, hits))
        self._rows, self._hits = rows, hits
        self._order = order_by_group_and_score(rows["class"] - rows["class"].min(initial=0xFFFF), rows["score"])
        self._classes, self._areas = rows["class"].take(self._order), rows["areas"].take(self._order)
        self._hit_rows = np.flatnonzero(rows["areas"] == HIT)

    def overall_tally(self, grid: Array, buckets: Array | None) -> Columns:
        """With scores, and with a bin that ends at the last row that each hit's score and each of `grid` lets in."""
        scores, is_end = self._rows["score"].take(self._order), self._areas == HIT
        for start, stop in pairwise([*run_starts(self._classes), len(scores)]):
            own = scores[start:stop]
            thresholds = np.concatenate([own[is_end[start:stop]], grid.astype(own.dtype)])
            admitted = len(own) - np.searchsorted(own[::-1], thresholds)
            is_end[start + admitted[admitted > 0] - 1] = True
        return self._tally(self._order, self._classes, self._areas, is_end, buckets, scores)

    def tally_by_view(self, view_of_image: Array, buckets: Array | None) -> Columns:
        """Without the images whose view is -1."""
        views = view_of_image.take(self._rows["image"].take(self._order))
        kept = np.flatnonzero(views >= 0)
        kept = kept.take(sort_order(views.take(kept)))
        series, areas = series_of(self._classes.take(kept), views.take(kept)), self._areas.take(kept)
        return self._tally(self._order.take(kept), series, areas, areas == HIT, buckets)

    def _tally(
        self,
        order: Array,
        series: Array,
        areas: Array,
        is_end: Array,
        buckets: Array | None,
        scores: Array | None = None,
    ) -> Columns:
        """With the `buckets` of the images, a bin's unmatched detections are counted for each bucket apart."""
        is_end[:-1] |= series[1:] != series[:-1]  # lest a series' unmatched detections be counted in the next
        is_end[-1:] = True
        ends = np.flatnonzero(is_end)
        tally = {} if scores is None else {"score": scores.take(ends)}
        if buckets is not None:
            bucket, bins = buckets.take(self._rows["image"].take(order)), is_end.cumsum() - is_end
            keys = bins * (BUCKETS + 1) + np.where(is_end, BUCKETS, bucket)
            regrouped = sort_order(keys)
            order, areas = order.take(regrouped), areas.take(regrouped)
            ends = np.flatnonzero(np.roll(is_first(keys.take(regrouped)), -1))
            tally = take(tally, bins.take(ends)) | {"bucket": bucket.take(regrouped.take(ends))}
        tally["series"] = series.take(ends).astype(np.int64)
        for name, bit in UNMATCHED.items():
            tally[name] = np.diff(np.cumsum(areas >> bit & 1, dtype=np.int32).take(ends), prepend=np.int32(0))
        hit_ends = np.flatnonzero(areas.take(ends) == HIT)
        hit_of_row = np.empty(len(self._order), np.int32)
        hit_of_row[self._hit_rows] = np.arange(len(self._hit_rows))
        hit = hit_of_row.take(order.take(ends.take(hit_ends)))
        for name in ("rank", "true", "counted"):
            tally[name] = np.zeros(len(ends), self._hits[name].dtype)
            tally[name][hit_ends] = self._hits[name].take(hit)
        return tally


def joined(parts: Sequence[Columns]) -> Columns:
    """The tallies of ranges of scores as one."""
    tally = concatenate(parts)
    return take(tally, sort_order(tally["series"])) if len(parts) > 1 else tally


def score_ranges(
    shards: Sequence[Matched], classes: slice, numbers: Array | None, max_rows: int
) -> Iterator[ScoreRange]:
    """The rows of some classes, from the highest scores down, so that a huge class is never in memory whole."""
    sizes = count_rows([shard.ranked for shard in shards], classes)
    shards = [shard for shard, size in zip(shards, sizes, strict=True) if size] or shards[:1]
    count, limits = -(-int(sizes.sum()) // max_rows), np.zeros(0)
    if count > 1:
        step = max_rows // SAMPLES_PER_RANGE + 1
        samples = [shard.ranked.read_range(classes, ["score"])["score"][::step].copy() for shard in shards]
        sample = np.sort(np.concatenate(samples))
        limits = np.unique(sample[len(sample) * np.arange(1, count) // count]).astype(np.float64)

    def within(table: Shuffled, first_image: int, low: float, high: float) -> Columns:
        rows = table.read_range(classes)
        rows = take(rows, np.flatnonzero((rows["score"] >= low) & (rows["score"] < high))) if len(limits) else rows
        return rows | {"image": rows["image"] + np.int32(first_image)}

    for high, low in pairwise([np.inf, *limits[::-1], -np.inf]):
        yield ScoreRange(
            concatenate([within(shard.ranked, shard.first_image, low, high) for shard in shards]),
            concatenate([within(shard.hits, shard.first_image, low, high) for shard in shards]),
            numbers,
        )
