"""All of a class's detections in order of score, shrunk to the few that shape its curve.

Most detections take no box in any lane. They are clutter, and all that matters is how much of it comes before
each hit. A ladder has a rung for each hit, which also counts the clutter since the rung before.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from evalcore.tasks.detection.arrays import (
    Array,
    Columns,
    concatenate,
    is_first,
    order_by_group,
    order_by_group_and_score,
    take,
)
from evalcore.tasks.detection.rules import AREA_RANGES
from evalcore.tasks.detection.shards import HIT
from evalcore.tasks.detection.stacks import Cut, read_all

ROWS_PER_BAND = 3_000_000
SAMPLE_STEP = 97


def cell_of(classes: Array, views: Array | int) -> Array:
    """One number for a class within a view, which sorts by view."""
    cells: Array = np.asarray(views, np.int64) << 16 | classes
    return cells


def view_and_class(cells: Array) -> Columns:
    return {"view": (cells >> 16).astype(np.int32), "class": (cells & 0xFFFF).astype(np.int32)}


def build_ladders(ranked: list[Cut], hits: list[Cut], views: Sequence[Array], grid: Array) -> list[Columns]:
    """The ladder of all images, and one for each of `views`, which give every image's view."""
    parts: list[list[Columns]] = [[] for _ in range(len(views) + 1)]
    for band in _bands(ranked, hits):
        parts[0].append(band.overall_ladder(grid))
        for view_of_image, of_slicing in zip(views, parts[1:], strict=True):
            of_slicing.append(band.sliced_ladder(view_of_image))
    return [_joined(bands) for bands in parts]


class _Band:
    """The detections within a range of scores, by class and from the highest score down."""

    def __init__(self, rows: Columns, hits: Columns) -> None:
        self._rows, self._hits = rows, hits
        self._order = order_by_group_and_score(rows["class"] - rows["class"].min(initial=0xFFFF), rows["score"])
        self._classes, self._areas = rows["class"][self._order], rows["areas"][self._order]
        self._hits_up_to = np.cumsum(rows["areas"] == HIT, dtype=np.int32)

    def overall_ladder(self, grid: Array) -> Columns:
        """With scores, and with a rung at the last row that each hit's score and each of `grid` lets in."""
        scores, is_rung = self._rows["score"][self._order], self._areas == HIT
        for start, stop in pairwise([*np.flatnonzero(is_first(self._classes)), len(scores)]):
            own = scores[start:stop]
            thresholds = np.concatenate([own[is_rung[start:stop]], grid.astype(own.dtype)])
            admitted = np.searchsorted(-own, -thresholds, "right")
            is_rung[start + admitted[admitted > 0] - 1] = True
        rungs = _rungs(is_rung, self._classes)
        return self._ladder(self._order, self._classes, self._areas, rungs) | {"score": scores[rungs]}

    def sliced_ladder(self, view_of_image: Array) -> Columns:
        views = view_of_image[self._rows["image"][self._order]]
        by_view = order_by_group(views)
        cells, areas = cell_of(self._classes[by_view], views[by_view]), self._areas[by_view]
        return self._ladder(self._order[by_view], cells, areas, _rungs(areas == HIT, cells))

    def _ladder(self, order: Array, cells: Array, areas: Array, rungs: Array) -> Columns:
        ladder = {"cell": cells[rungs].astype(np.int64)}
        for bit, name in enumerate(AREA_RANGES):
            so_far = np.cumsum((areas & (1 << bit)) != 0, dtype=np.int32)[rungs]
            ladder[f"clutter_{name}"] = np.diff(so_far, prepend=np.int32(0))
        hit_rungs = np.flatnonzero(areas[rungs] == HIT)
        hit = self._hits_up_to[order[rungs[hit_rungs]]] - 1
        for name in ("rank", "true", "counted"):
            ladder[name] = np.zeros(len(rungs), self._hits[name].dtype)
            ladder[name][hit_rungs] = self._hits[name][hit]
        return ladder


def _rungs(is_wanted: Array, cells: Array) -> Array:
    """A cell's last row is a rung too, so that its clutter is not counted in the next cell."""
    return np.flatnonzero(is_wanted | np.roll(is_first(cells), -1))


def _joined(bands: list[Columns]) -> Columns:
    ladder = concatenate(bands)
    return take(ladder, order_by_group(ladder["cell"])) if len(bands) > 1 else ladder


def _bands(ranked: list[Cut], hits: list[Cut]) -> Iterator[_Band]:
    """The rows in ranges of score, from the highest down, so that a huge class is never in memory whole."""
    count = -(-sum(map(len, ranked)) // ROWS_PER_BAND)
    if count <= 1:
        yield _Band(read_all(ranked), read_all(hits))
        return
    sample = np.sort(np.concatenate([cut.read("score")["score"][::SAMPLE_STEP].copy() for cut in ranked]))
    limits = np.unique(sample[len(sample) * np.arange(1, count) // count]).astype(np.float64)

    def within(parts: list[Cut], low: float, high: float) -> Columns:
        read = (cut.read() for cut in parts)
        return concatenate([take(r, np.flatnonzero((r["score"] >= low) & (r["score"] < high))) for r in read])

    for high, low in pairwise([np.inf, *limits[::-1], -np.inf]):
        yield _Band(within(ranked, low, high), within(hits, low, high))
