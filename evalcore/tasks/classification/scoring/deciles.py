"""Counting scores by the deciles of a reference, from the same histograms and rows that serve the other metrics.

A decile ends where the bin of `USUAL_BITS` that holds it does, so the counts are exact.
"""

from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, run_lengths, run_starts, sum_all_by, sum_by
from evalcore.aggregate.state import SUMS
from evalcore.tasks.classification.aggregating.bins import USUAL_BITS
from evalcore.tasks.classification.aggregating.stored_scores import StoredScores
from evalcore.tasks.classification.scoring.tally import running_total

DECILES = 10
SEARCH_WIDTH = 16
"""The power of 2 that holds their edges."""


class Reference(NamedTuple):
    """One score column's deciles in each slice. A slice that the reference lacks has no weight."""

    last_bins: Array
    """Of each decile but the highest. The rest of a slice's `SEARCH_WIDTH` places lie above every bin."""
    weights: Array


class DecileJob(NamedTuple):
    scores: StoredScores
    """Its cells have their `place` and their `slice`."""
    last_bins: Array
    is_weighted: bool


def find_deciles(scores: StoredScores, slice_count: int, is_weighted: bool) -> Reference:
    """Its cells have their `slice`."""
    sums = sum_all_by(["slice", "bin"], scores.histogram(USUAL_BITS), scores.part_size)
    slices, weights, starts = sums["slice"], sums["weight" if is_weighted else "count"], run_starts(sums["slice"])
    up_to = running_total(weights, slices, np.append(starts, len(slices)))
    totals = np.repeat(np.add.reduceat(weights, starts), run_lengths(starts, len(slices)))
    # A decile that ends exactly at a bin's edge must not depend on rounding.
    decile = ((up_to - weights) / totals * DECILES + 1e-9).astype(np.int64).clip(0, DECILES - 1)
    keys, found = slices.astype(np.int64) * DECILES + decile, slices.take(starts).astype(np.int64)
    last_bins = np.full((slice_count, SEARCH_WIDTH), np.iinfo(np.int32).max, np.int32)
    last_bins[found, : DECILES - 1] = sums["bin"][
        np.searchsorted(keys, found[:, None] * DECILES + range(1, DECILES)) - 1
    ]
    return Reference(last_bins, np.bincount(keys, weights, slice_count * DECILES).reshape(-1, DECILES))


def count_by_decile(job: DecileJob) -> Columns:
    """The `weight` of each cell's `place`, by the decile of its `own` slice and by that of the `whole` input."""
    low, high = job.last_bins[0, 0], job.last_bins[0, DECILES - 2] + 1
    of_whole = np.searchsorted(job.last_bins[0], np.arange(low, high + 1)).astype(np.uint8)
    parts = []
    for rows in job.scores.histogram(USUAL_BITS):
        whole = of_whole.take(rows["bin"] - low, mode="clip")
        own = _search(job.last_bins, rows["slice"], rows["bin"]) if len(job.last_bins) > 1 else whole
        amounts = {name: rows[name] for name in SUMS[: 1 + job.is_weighted] if name in rows}
        sums = sum_by({"place": rows["place"], "own": own, "whole": whole}, amounts)
        counts = sums.pop("count")
        parts.append({"weight": counts.astype(np.float64)} | sums)
    return concatenate(parts)


def _search(last_bins: Array, slices: Array, bins: Array) -> Array:
    """How many of its slice's deciles each bin lies above, by a binary search of all at once."""
    edges, places = last_bins.ravel(), np.multiply(slices, SEARCH_WIDTH, dtype=np.intp)
    for step in (8, 4, 2, 1):
        places += (edges[step - 1 :].take(places) < bins).view(np.uint8) * np.uint8(step)
    return np.bitwise_and(places, SEARCH_WIDTH - 1, dtype=np.uint8, casting="unsafe")
