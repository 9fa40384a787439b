"""Scoring each replicate of some series, on coarse bins, with the queries that score the series themselves.

A replicate is a view of its own, whose number is its view's times `BUCKETS`, plus its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import (
    Array,
    Columns,
    is_first,
    positions,
    run_lengths,
    run_starts,
    sum_all_by,
    sum_by,
    take,
)
from evalcore.aggregate.task import Workspace
from evalcore.metrics.resampling import BUCKETS, SHIFT, SIGNS, replicated
from evalcore.tasks.classification.aggregating.bins import USUAL_BITS, Bins
from evalcore.tasks.classification.aggregating.resolution import COARSEST_BUCKET_BITS, NeedsResolution, Resolution
from evalcore.tasks.classification.scoring.from_histograms import bins_in_use
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.summaries import Summariser, finish
from evalcore.tasks.classification.scoring.tally import SIDES

BUCKET_BITS = (COARSEST_BUCKET_BITS, 8, USUAL_BITS)
MAX_AUC_SHIFT = 0.002
"""Bins that move an AUC further than this, and than a tenth of its standard error, cannot say how it varies."""
MAX_BINS_OF_TIES = 30
"""So few bins are taken to hold one score each, which no threshold can split."""
TABLES = ("series", "operating_points")


class ReplicateJob(NamedTuple):
    sets: list[SeriesSet]
    """All of the same model."""
    aucs: pl.DataFrame
    """Each `series`' own `roc_auc` and `standard_error`."""


def score_replicates(
    sets: Sequence[SeriesSet], series: dict[int, pl.DataFrame], workspace: Workspace
) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """Parts of `TABLES`, each with its model. `series` has what each model's series scored themselves."""
    jobs: list[ReplicateJob] = []
    limit, filled = workspace.sizes.scores_per_task // 8, 0
    for own in sorted(sets, key=lambda own: (own.scoring.number, own.is_micro)):
        for part in own.split(_costs(own, BUCKET_BITS[0]), limit):
            filled += (cost := int(_costs(part, BUCKET_BITS[0]).sum()) * part.series_per_view)
            if not (jobs and filled <= limit and jobs[-1].sets[0].can_share_queries(part)):
                jobs.append(ReplicateJob([], series[own.scoring.number].select("series", "roc_auc", "standard_error")))
                filled = cost
            jobs[-1].sets.append(replace(part.for_a_worker(), scoring=replace(own.scoring, are_replicates=True)))
    found = list(workspace.runner.map(replicate_series, jobs))
    if needs := [outcome for outcome in found if isinstance(outcome, Resolution)]:
        raise NeedsResolution(reduce(Resolution.including, needs))
    for job, tables in zip(jobs, found, strict=True):
        assert not isinstance(tables, Resolution)
        yield from ((name, job.sets[0].scoring.number, rows) for name, rows in tables)


def _costs(series: SeriesSet, bits: int) -> Array:
    return np.asarray(BUCKETS * bins_in_use(series, bits) * series.periods)


def replicate_series(job: ReplicateJob) -> list[tuple[str, pl.DataFrame]] | Resolution:
    """Each series takes the coarsest bins that do it justice. If even the finest do not, it gets no replicates."""
    first, todo, found = job.sets[0], job.sets, []
    stride = first.scoring.stride
    view, column = pl.col("series") // stride, pl.col("series") % stride
    original, replicate = view // BUCKETS * stride + column, view % BUCKETS
    for bits in BUCKET_BITS:
        summariser = Summariser(first)
        try:
            for part in (part for own in todo for part in own.split(_costs(own, bits), own.scores_per_read)):
                summariser.add_bins(_replicated_tally(part, bits), part)
        except NeedsResolution as needs:
            return Resolution().including(*needs.args)
        tables = finish(first, [summariser.parts()])
        unchanged = tables["series"].filter(replicate == 0).select(series=original, coarse="roc_auc")
        allowed = pl.max_horizontal(MAX_AUC_SHIFT, pl.col("standard_error") / 10)
        shifted = unchanged.join(job.aucs, "series").filter((pl.col("coarse") - pl.col("roc_auc")).abs() > allowed)[
            "series"
        ]
        found += [(name, tables[name].filter(~original.is_in(shifted.implode()))) for name in TABLES if name in tables]
        if not (todo := [some for own in todo for some in own.only(np.intersect1d(own.numbers, shifted.to_numpy()))]):
            break
    return found


def _replicated_tally(series: SeriesSet, bits: int) -> Columns:
    sums = take(_sums_by_bucket(series, bits), slice(None, None, -1))
    begins = is_first(sums["series"], sums["bin"])
    starts, place = np.flatnonzero(begins), begins.cumsum() - 1
    weight = sums.get("weight", sums["count"])
    moving, side_and_place = sums.get("spread", weight), (1 - sums["positive"]) * len(starts) + place

    def by_side(amounts: Array, first_axis: Array | int = 0, size: int = 1) -> Array:
        flat = np.bincount(first_axis * 2 * len(starts) + side_and_place, amounts, size * 2 * len(starts))
        return flat.reshape(size, 2, len(starts))

    counts, weights = (
        by_side(sums["count"])[0].astype(np.int64),
        replicated(by_side(weight), by_side(moving, sums["bucket"], BUCKETS)),
    )
    # Each keeps its series' whole weight, so that a budget of `top` rows stays the same share.
    firsts = run_starts(sums["series"].take(starts))
    sizes, wholes = run_lengths(firsts, len(starts)), np.add.reduceat(weights.sum(axis=1), firsts, axis=1)
    weights *= np.repeat(wholes[0] / wholes, sizes, axis=1)[:, None]
    stride, bins, numbers = series.scoring.stride, Bins.of(series.scoring.model, bits), sums["bin"].take(starts)
    view, column = np.divmod(series.numbers.take(sums["series"].take(starts)), stride)
    highest = np.where(np.repeat(sizes <= MAX_BINS_OF_TIES, sizes), bins.edges.take(numbers), bins.highest(numbers))
    tally = {
        "series": ((view * BUCKETS + np.arange(BUCKETS, dtype=np.int32)[:, None]) * stride + column).ravel(),
        "score_min": np.tile(bins.edges.take(numbers), BUCKETS),
        "score_max": np.tile(highest, BUCKETS),
    }
    for number, side in enumerate(SIDES):
        tally |= {f"{side}s": np.tile(counts[number], BUCKETS), f"{side}_weight": weights[:, number].ravel()}
    if series.has_one_vs_one:
        tally["balanced_weight"] = _balanced_weights(sums, weight, moving, place).ravel()
    return tally


def _balanced_weights(sums: Columns, weight: Array, moving: Array, place: Array) -> Array:
    """By replicate and bin, the negatives' weights once each of their classes weighs the same."""
    negatives = np.flatnonzero(sums["positive"] == 0)
    sums, weight, moving = take(sums, negatives), weight.take(negatives), moving.take(negatives)
    classes, class_of = np.unique(sums["series"].astype(np.int64) << 32 | sums["actual"], return_inverse=True)
    others = np.bincount(classes >> 32).take(classes >> 32)
    found = []
    for signs in SIGNS:
        own = weight + SHIFT * signs.take(sums["bucket"]) * moving
        shares = own / (np.bincount(class_of, own) * others).take(class_of)
        found.append(np.bincount(place.take(negatives), shares, place[-1] + 1))
    return np.array(found, np.float64)


def _sums_by_bucket(series: SeriesSet, bits: int) -> Columns:
    """By place in `series.numbers`, `bin` and `bucket`. A cell is read once, however many windows it is part of."""
    first, last, width = series.views["first"], series.views["last"], series.series_per_view
    bounds = np.union1d(first, last)
    first, last = np.searchsorted(bounds, first), np.searchsorted(bounds, last)
    stretches = np.unique(positions(first, last - first))
    places = positions(bounds[stretches], sizes := np.diff(bounds)[stretches])
    roles = {"actual": series.members.roles["actual"][places], "view": np.repeat(stretches.astype(np.int32), sizes)}
    keys = ["series", "bin", "positive", "bucket", *["actual"] * series.has_one_vs_one]

    def parts() -> Iterator[Columns]:
        for stored in series.read(series.members.subset(places, roles)):
            for rows in stored.histogram(bits, "buckets"):
                numbers, own = series.in_series(rows, stored)
                own |= {"series": numbers, "actual": rows["actual"]}
                yield {name: own[name] for name in (*keys, "count", "weight", "spread") if name in own}

    sums = sum_all_by(keys, parts(), series.scores_per_read)
    stretch, column = np.divmod(sums["series"], width)
    starts, ends = np.searchsorted(stretch, first), np.searchsorted(stretch, last)
    members = positions(starts, ends - starts)
    sums = take(sums, members) | {"series": np.repeat(np.arange(len(first)) * width, ends - starts) + column[members]}
    if (last - first == 1).all():
        return sums
    return sum_by({key: sums[key] for key in keys}, {name: sums[name] for name in sums if name not in keys})
