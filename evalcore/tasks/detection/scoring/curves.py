"""Each class's counts at a range of score thresholds, under COCO's matching at an IoU of 0.5 and with no cap."""

import math

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, take
from evalcore.tasks.detection.rules import RECALL_LEVELS

MIN_GRID_STEPS = 30


def score_grid(low: float, high: float) -> Array:
    """Round thresholds that span the scores, and that every class's curve has: 0.01 apart for most models."""
    if low > high:
        return np.empty(0)
    span = max(high - min(low, 0), -low) or 1
    decimals = -math.floor(math.log10(span / MIN_GRID_STEPS))
    # One step lies above every score, which is where the curves start.
    steps = range(math.floor(min(low, 0) * 10.0**decimals), math.floor(high * 10.0**decimals) + 2)
    return np.array([float(f"{step}e{-decimals}") for step in steps])


def class_curves(tally: Columns, classes: Array, boxes: Array, grid: Array) -> tuple[Columns, Array]:
    """With the sum over these classes of the best precision at each recall level or beyond."""
    starts, stops = (np.searchsorted(tally["series"], classes, side) for side in ("left", "right"))
    blank: Columns = {"class": np.empty(0, np.int32), "threshold": np.empty(0), "is_on_grid": np.empty(0, bool)}
    curves, precisions = (
        [blank | dict.fromkeys(("tp", "fp", "fn"), np.empty(0, np.int64))],
        np.zeros(len(RECALL_LEVELS)),
    )
    for number, start, stop, count in zip(classes, starts, stops, boxes, strict=True):
        if count:
            own = take(tally, slice(start, stop))
            is_true = (own["true"] & 1).astype(bool)
            true, counted = (
                np.cumsum(is_true),
                np.cumsum(own["unmatched_on_curves"] + (own["counted"] & 1).astype(bool)),
            )
            points = _curve(own["score"], is_true, np.append(0, true), np.append(0, counted), count, grid)
            curves.append(points | {"class": np.full(len(points["tp"]), number, np.int32)})
            best = np.maximum.accumulate(np.append(true[is_true] / counted[is_true], 0.0)[::-1])[::-1]
            precisions += best[np.searchsorted(true[is_true] / count, RECALL_LEVELS)]
    return concatenate(curves), precisions


def _curve(scores: Array, is_true: Array, true: Array, counted: Array, boxes: int, grid: Array) -> Columns:
    """Points at the grid, where each recall level is reached, and where F1 is highest.

    `true` and `counted` are the running totals before each bin, and after the last.
    """

    def admitted(thresholds: Array) -> Array:
        return np.searchsorted(-scores, -thresholds.astype(scores.dtype), "right")

    candidates = scores[is_true]
    ends = admitted(candidates)
    chosen = np.searchsorted(true[ends] / boxes, RECALL_LEVELS)
    if len(candidates):
        chosen = np.append(chosen, [np.argmax(true[ends] / (counted[ends] + boxes)), len(candidates) - 1])
    thresholds = np.union1d(grid, candidates[chosen[chosen < len(candidates)]])[::-1]
    ends = admitted(thresholds)
    return {
        "threshold": thresholds,
        "is_on_grid": np.isin(thresholds, grid),
        "tp": true[ends],
        "fp": counted[ends] - true[ends],
        "fn": boxes - true[ends],
    }
