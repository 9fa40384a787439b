"""How much AP50 each cause of error costs: what a class would gain if all errors of that cause alone were mended."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, is_first, run_starts, take
from evalcore.aggregate.shuffle import Shuffled, read_each
from evalcore.tasks.detection.scoring.causes import Cause, Diagnosis
from evalcore.tasks.detection.scoring.matching import NO_BOX
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score
from evalcore.tasks.detection.scoring.precision import average_precision

FOUND, MENDABLE = 6, 7
"""Outcomes of a true box besides `Cause.MISSED`. `MENDABLE` has the cause added that keeps it from being found."""
SCHEMA = pl.Schema({"class": pl.Int32(), "cause": pl.String(), "count": pl.Int64(), "ap_50_lost": pl.Float64()})


def outcomes_of(wrong: Columns, diagnosis: Diagnosis, boxes: Array, found_at: Array) -> Columns:
    """The `class`, `score` and `outcome` of each false positive and each true box.

    `boxes` are the classes of the latter, and `found_at` the score of the detection that took each, or NaN.
    """
    outcome, score = np.where(np.isnan(found_at), Cause.MISSED, FOUND).astype(np.int8), found_at.copy()
    # Of the detections that could be mended to find a box, the most confident one is.
    near = np.flatnonzero(diagnosis.box != NO_BOX)
    near = near[outcome[diagnosis.box[near]] == Cause.MISSED]
    near = near[order_by_group_and_score(diagnosis.box[near], wrong["score"][near])]
    best = near[is_first(diagnosis.box[near])]
    outcome[diagnosis.box[best]], score[diagnosis.box[best]] = MENDABLE + diagnosis.cause[best], wrong["score"][best]
    return concatenate([wrong | {"outcome": diagnosis.cause}, {"class": boxes, "score": score, "outcome": outcome}])


class CostJob(NamedTuple):
    outcomes: Sequence[Shuffled]
    classes: slice


def cost_errors(job: CostJob) -> pl.DataFrame:
    """Only the true boxes are in memory at once. Of false positives, it takes how many score as high as each box."""
    boxes = concatenate(
        [_where(rows, rows["outcome"] >= Cause.MISSED) for rows in read_each(job.outcomes, job.classes)]
    )
    boxes["score"] = np.nan_to_num(boxes["score"], nan=-np.inf)
    by_class = _by_class(take(boxes, order_by_group_and_score(boxes["class"], boxes["score"])))
    no_boxes, wrong = take(boxes, slice(0)), dict[int, Array]()
    for rows in read_each(job.outcomes, job.classes):
        for number, own in _by_class(_where(rows, rows["outcome"] < Cause.MISSED)).items():
            scores = by_class.setdefault(number, no_boxes)["score"]
            place = np.searchsorted(-scores, -own["score"]) * len(Cause) + own["outcome"]
            wrong[number] = wrong.get(number, 0) + np.bincount(place, minlength=(len(scores) + 1) * len(Cause))
    costs = []
    for number, own in sorted(by_class.items()):
        above = wrong.get(number, np.zeros((len(own["score"]) + 1) * len(Cause))).reshape(-1, len(Cause)).cumsum(axis=0)
        counts = [*above[-1, : Cause.MISSED], np.count_nonzero(own["outcome"] == Cause.MISSED)]
        as_it_is = _ap_without(None, own["outcome"], above[:-1])
        for cause in Cause:
            lost = max(_ap_without(cause, own["outcome"], above[:-1]) - as_it_is, 0) if len(own["score"]) else None
            costs.append((number, cause.name.lower(), int(counts[cause]), lost))
    return pl.DataFrame(costs, SCHEMA, orient="row")


def _ap_without(cause: Cause | None, outcomes: Array, wrong_above: Array) -> float:
    """`wrong_above` counts, for each true box and cause, the false positives that score at least as high."""
    is_found = (outcomes == FOUND) | (outcomes == (FOUND if cause is None else MENDABLE + cause))
    boxes = np.count_nonzero(outcomes != Cause.MISSED) if cause is Cause.MISSED else len(outcomes)
    true = np.arange(1, np.count_nonzero(is_found) + 1)
    wrong = wrong_above[is_found] @ np.array([other is not cause for other in Cause])
    return float(average_precision(true * 0, true, true + wrong, np.array([max(boxes, 1)]))[0])


def _where(rows: Columns, is_kept: Array) -> Columns:
    return take(rows, np.flatnonzero(is_kept))


def _by_class(rows: Columns) -> dict[int, Columns]:
    edges = [*run_starts(rows["class"]), len(rows["class"])]
    return {int(rows["class"][start]): take(rows, slice(start, stop)) for start, stop in pairwise(edges)}
