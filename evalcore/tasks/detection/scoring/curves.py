"""Each class's counts at a range of score thresholds, under COCO's matching at an IoU of 0.5."""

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


def class_curves(tally: Columns, classes: Array, boxes: Array, grid: Array) -> Columns:
    starts, stops = (np.searchsorted(tally["series"], classes, side) for side in ("left", "right"))
    blank: Columns = {"class": np.empty(0, np.int32), "threshold": np.empty(0), "is_on_grid": np.empty(0, bool)}
    curves = [blank | dict.fromkeys(("tp", "fp", "fn"), np.empty(0, np.int64))]
    for number, start, stop, count in zip(classes, starts, stops, boxes, strict=True):
        if count:
            points = _curve(take(tally, slice(start, stop)), count, grid)
            curves.append(points | {"class": np.full(len(points["tp"]), number, np.int32)})
    return concatenate(curves)


def _curve(tally: Columns, boxes: int, grid: Array) -> Columns:
    """Points at the grid, where each recall level is reached, and where F1 is highest."""
    scores, is_true = tally["score"], (tally["true"] & 1).astype(bool)
    true = np.concatenate([[0], np.cumsum(is_true)])
    counted = np.concatenate([[0], np.cumsum(tally["unmatched_all"] + (tally["counted"] & 1).astype(bool))])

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
