"""All of a class's detections in order of score, shrunk to the few that shape its curve.

Most detections take no box in any lane. They are clutter, and all that matters is how much of it comes before
each hit. A ladder has a rung for each hit, which also counts the clutter since the rung before.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from evalcore.detection.arrays import (
    Array,
    Columns,
    concatenate,
    is_first,
    order_by_group,
    order_by_group_and_score,
    take,
)
from evalcore.detection.rules import AREA_RANGES
from evalcore.detection.shards import HIT
from evalcore.detection.stacks import Cut, read_all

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
    for band, band_hits in _bands(ranked, hits):
        classes = band["class"]
        order = order_by_group_and_score(classes - classes.min(initial=0xFFFF), band["score"])
        hit_number = np.cumsum(band["areas"] == HIT, dtype=np.int32)
        scores, classes = band["score"][order], classes[order]
        rungs, ladder = _ladder(
            band,
            band_hits,
            hit_number,
            order,
            classes,
            _cut_offs(classes, scores, band["areas"][order], grid),
        )
        parts[0].append(ladder | {"score": scores[rungs]})
        for view_of_image, of_slicing in zip(views, parts[1:], strict=True):
            view = view_of_image[band["image"][order]]
            by_view = order_by_group(view)
            cells = cell_of(classes[by_view], view[by_view])
            of_slicing.append(_ladder(band, band_hits, hit_number, order[by_view], cells, [])[1])
    return [_joined(bands) for bands in parts]


def _joined(bands: list[Columns]) -> Columns:
    ladder = concatenate(bands)
    return take(ladder, order_by_group(ladder["cell"])) if len(bands) > 1 else ladder


def _bands(ranked: list[Cut], hits: list[Cut]) -> Iterator[tuple[Columns, Columns]]:
    """The rows in ranges of score, from the highest down, so that a huge class is never in memory whole."""
    count = -(-sum(map(len, ranked)) // ROWS_PER_BAND)
    if count <= 1:
        yield read_all(ranked), read_all(hits)
        return
    sample = np.sort(np.concatenate([cut.read("score")["score"][::SAMPLE_STEP].copy() for cut in ranked]))
    limits = np.unique(sample[len(sample) * np.arange(1, count) // count]).astype(np.float64)

    def within(parts: list[Cut], low: float, high: float) -> Columns:
        read = (cut.read() for cut in parts)
        return concatenate([take(r, np.flatnonzero((r["score"] >= low) & (r["score"] < high))) for r in read])

    for high, low in pairwise([np.inf, *limits[::-1], -np.inf]):
        yield within(ranked, low, high), within(hits, low, high)


def _cut_offs(classes: Array, scores: Array, areas: Array, grid: Array) -> list[Array]:
    """The last rows that each hit's score and each step of `grid` lets in. The curves need rungs there."""
    rows = []
    for start, stop in pairwise([*np.flatnonzero(is_first(classes)), len(classes)]):
        own = scores[start:stop]
        thresholds = np.concatenate([own[areas[start:stop] == HIT], grid.astype(own.dtype)])
        admitted = np.searchsorted(-own, -thresholds, "right")
        rows.append(start + admitted[admitted > 0] - 1)
    return rows


def _ladder(
    band: Columns, hits: Columns, hit_number: Array, order: Array, cells: Array, more_rungs: list[Array]
) -> tuple[Array, Columns]:
    areas = band["areas"][order]
    is_rung = (areas == HIT) | np.roll(is_first(cells), -1)
    for rows in more_rungs:
        is_rung[rows] = True
    rungs = np.flatnonzero(is_rung)
    ladder = {"cell": cells[rungs].astype(np.int64)}
    for bit, name in enumerate(AREA_RANGES):
        so_far = np.cumsum((areas & (1 << bit)) != 0, dtype=np.int32)[rungs]
        ladder[f"clutter_{name}"] = np.diff(so_far, prepend=np.int32(0))
    hit_rungs = np.flatnonzero(areas[rungs] == HIT)
    which = hit_number[order[rungs[hit_rungs]]] - 1
    for name in ("rank", "true", "counted"):
        ladder[name] = np.zeros(len(rungs), hits[name].dtype)
        ladder[name][hit_rungs] = hits[name][which]
    return rungs, ladder
