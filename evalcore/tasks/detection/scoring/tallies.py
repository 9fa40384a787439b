"""All of a class's detections in order of score, shrunk to the few that shape its curve.

Most detections take no box in any lane, and all that matters is how many of them come before each hit. So a tally
has a bin that ends at each hit, and counts the unmatched detections since the bin before.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, is_first, run_starts, sort_order, take
from evalcore.aggregate.shuffle import Shuffled, count_rows, gather, read_each
from evalcore.tasks.detection.rules import AREA_RANGES
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score
from evalcore.tasks.detection.scoring.shards import HIT

SAMPLES_PER_RANGE = 30_000


def series_of(classes: Array, views: Array | int) -> Array:
    """One number for a class within a view, which sorts by view."""
    series: Array = np.asarray(views, np.int64) << 16 | classes
    return series


def view_and_class(series: Array) -> Columns:
    return {"view": (series >> 16).astype(np.int32), "class": (series & 0xFFFF).astype(np.int32)}


def build_tallies(ranges: Iterator[ScoreRange], views: Sequence[Array], grid: Array) -> list[Columns]:
    """The tally of all images, and one for each of `views`, which give every image's view."""

    def tallies(scores: ScoreRange) -> list[Columns]:
        return [scores.overall_tally(grid), *map(scores.sliced_tally, views)]

    # Unlike a loop, `map` lets go of one range before it reads the next.
    return [_joined(parts) for parts in zip(*map(tallies, ranges), strict=True)]


class ScoreRange:
    """The detections within a range of scores, by class and from the highest score down."""

    def __init__(self, rows: Columns, hits: Columns) -> None:
        self._rows, self._hits = rows, hits
        self._order = order_by_group_and_score(rows["class"] - rows["class"].min(initial=0xFFFF), rows["score"])
        self._classes, self._areas = rows["class"][self._order], rows["areas"][self._order]
        self._hits_up_to = np.cumsum(rows["areas"] == HIT, dtype=np.int32)

    def overall_tally(self, grid: Array) -> Columns:
        """With scores, and with a bin that ends at the last row that each hit's score and each of `grid` lets in."""
        scores, is_end = self._rows["score"][self._order], self._areas == HIT
        for start, stop in pairwise([*run_starts(self._classes), len(scores)]):
            own = scores[start:stop]
            thresholds = np.concatenate([own[is_end[start:stop]], grid.astype(own.dtype)])
            admitted = np.searchsorted(-own, -thresholds, "right")
            is_end[start + admitted[admitted > 0] - 1] = True
        ends = _ends(is_end, self._classes)
        return self._tally(self._order, self._classes, self._areas, ends) | {"score": scores[ends]}

    def sliced_tally(self, view_of_image: Array) -> Columns:
        views = view_of_image[self._rows["image"][self._order]]
        by_view = sort_order(views)
        series, areas = series_of(self._classes[by_view], views[by_view]), self._areas[by_view]
        return self._tally(self._order[by_view], series, areas, _ends(areas == HIT, series))

    def _tally(self, order: Array, series: Array, areas: Array, ends: Array) -> Columns:
        tally = {"series": series[ends].astype(np.int64)}
        for bit, name in enumerate(AREA_RANGES):
            so_far = np.cumsum((areas & (1 << bit)) != 0, dtype=np.int32)[ends]
            tally[f"unmatched_{name}"] = np.diff(so_far, prepend=np.int32(0))
        hit_ends = np.flatnonzero(areas[ends] == HIT)
        hit = self._hits_up_to[order[ends[hit_ends]]] - 1
        for name in ("rank", "true", "counted"):
            tally[name] = np.zeros(len(ends), self._hits[name].dtype)
            tally[name][hit_ends] = self._hits[name][hit]
        return tally


def _ends(is_wanted: Array, series: Array) -> Array:
    """A series' last row ends a bin too, so that its unmatched detections are not counted in the next series."""
    return np.flatnonzero(is_wanted | np.roll(is_first(series), -1))


def _joined(parts: Sequence[Columns]) -> Columns:
    tally = concatenate(parts)
    return take(tally, sort_order(tally["series"])) if len(parts) > 1 else tally


def score_ranges(
    ranked: Sequence[Shuffled], hits: Sequence[Shuffled], classes: slice, max_rows: int
) -> Iterator[ScoreRange]:
    """The rows of some classes, from the highest scores down, so that a huge class is never in memory whole."""
    count = -(-int(count_rows(ranked, classes).sum()) // max_rows)
    if count <= 1:
        yield ScoreRange(gather(ranked, classes), gather(hits, classes))
        return
    step = max_rows // SAMPLES_PER_RANGE + 1
    sample = np.sort(np.concatenate([part.read_range(classes, ["score"])["score"][::step].copy() for part in ranked]))
    limits = np.unique(sample[len(sample) * np.arange(1, count) // count]).astype(np.float64)

    def within(parts: Sequence[Shuffled], low: float, high: float) -> Columns:
        read = read_each(parts, classes)
        return concatenate([take(r, np.flatnonzero((r["score"] >= low) & (r["score"] < high))) for r in read])

    for high, low in pairwise([np.inf, *limits[::-1], -np.inf]):
        yield ScoreRange(within(ranked, low, high), within(hits, low, high))
