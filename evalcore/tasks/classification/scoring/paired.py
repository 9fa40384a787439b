"""The standard error of each model's AUC minus the baseline's, on the same rows.

Where a view's rows are at hand, it is DeLong's. Otherwise it is the jackknife's: the rows were dealt into buckets as
they were read, and the difference is computed again with each bucket left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, run_lengths, run_starts, sum_all_by, take
from evalcore.aggregate.task import Workspace
from evalcore.engine import shared_engine
from evalcore.tasks.classification.aggregating.bins import USUAL_BITS
from evalcore.tasks.classification.aggregating.resolution import COARSEST_BUCKET_BITS, NeedsResolution, Resolution
from evalcore.tasks.classification.aggregating.stored_scores import BUCKETS, with_squares
from evalcore.tasks.classification.scoring.from_histograms import DOUBLINGS_IN_USE
from evalcore.tasks.classification.scoring.from_rows import all_rows
from evalcore.tasks.classification.scoring.ranking import Ranking
from evalcore.tasks.classification.scoring.series import Scoring, SeriesSet
from evalcore.tasks.classification.scoring.summaries import register_ranked
from evalcore.tasks.classification.scoring.tally import SIDES, with_running_totals

BUCKET_BITS = (COARSEST_BUCKET_BITS, 8, USUAL_BITS)
MAX_AUC_SHIFT = 0.002
"""Bins that move a model's AUC further than this are too coarse to say how it varies."""


class PairJob(NamedTuple):
    baseline: SeriesSet
    others: Sequence[Scoring]
    has_rows: bool
    aucs: pl.DataFrame
    """The `roc_auc` of each `model` and `series`."""


def paired_standard_errors(
    baseline: SeriesSet, others: Sequence[Scoring], aucs: pl.DataFrame, workspace: Workspace
) -> list[pl.DataFrame]:
    """Rows by `model` and `series`, with a `standard_error` and its `degrees_of_freedom`."""
    scoring, sizes, rows = baseline.scoring, workspace.sizes, baseline.scores_per_series
    is_exact = scoring.is_small_input or not scoring.tolerance
    have_rows = rows <= (max(2 * sizes.scores_per_sort, sizes.exact_scores) if is_exact else sizes.short_series_rows)
    jobs = []
    for has_rows in (False, True):
        some = baseline.subset(views := np.flatnonzero(have_rows == has_rows))
        costs = 2 * rows[views] if has_rows else np.full(len(views), 8 * BUCKETS * DOUBLINGS_IN_USE << BUCKET_BITS[0])
        for part in some.split(costs, sizes.scores_per_task // 4):
            own = aucs.filter(pl.col("series").is_between(*part.numbers[[0, -1]]))
            jobs.append(PairJob(part.for_a_worker(), others, has_rows, own))
    found = list(workspace.runner.map(compare_series, jobs))
    if bits := [needs.bucket_bits for needs in found if isinstance(needs, Resolution)]:
        raise NeedsResolution(Resolution(bucket_bits=max(bits)))
    return [rows for rows in found if isinstance(rows, pl.DataFrame)]


def compare_series(job: PairJob) -> pl.DataFrame | Resolution:
    baseline = job.baseline
    with shared_engine() as engine:
        if job.has_rows:
            parts = baseline.split(baseline.scores_per_series, baseline.scoring.sizes.scores_per_step)
            moments = concatenate([sums for part in parts for sums in _placement_moments(part, job.others)])
            engine.register(moments=pl.DataFrame(moments))
            return engine.query("classification/delong")
        try:
            models = (replace(baseline, scoring=scoring) for scoring in (baseline.scoring, *job.others))
            engine.register(replicates=pl.concat(part for model in models for part in _replicates(model, job.aucs)))
        except NeedsResolution as needs:
            return Resolution().including(*needs.args)
        return engine.query("classification/jackknife", baseline=baseline.scoring.number, buckets=BUCKETS)


def _placement_moments(baseline: SeriesSet, others: Sequence[Scoring]) -> Iterator[Columns]:
    """By `model`, `series` and side, the weighted sums of d: a row's placement minus that under the baseline."""
    places, rows = all_rows(baseline)
    counts, numbers = rows.get("count", np.ones(length(rows))).astype(np.float64), baseline.numbers
    weights = rows.get("weight", counts)
    squares = with_squares(rows).get("weight_squares", counts)
    side = 2 * places + rows["positive"]

    def placements(scores: Array) -> Array:
        return Ranking(places, rows | {"score": scores, "row": np.arange(len(scores))}, numbers).placements()

    theirs = placements(rows["score"])
    for scoring in others:
        d = placements(all_rows(replace(baseline, scoring=scoring))[1]["score"]) - theirs
        amounts = {"rows": counts, "weight": weights, "squares": squares, "weighted_d": weights * d}
        amounts |= {"squares_d": squares * d, "squares_d2": squares * d * d}
        sums = {name: np.bincount(side, values, 2 * len(numbers)) for name, values in amounts.items()}
        keys = {"model": np.full(2 * len(numbers), scoring.number, np.int32), "series": np.repeat(numbers, 2)}
        yield keys | sums


def _replicates(series: SeriesSet, aucs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each series' AUC without each `bucket`, on the coarsest bins that do it justice. It may have none."""
    todo, aucs = [series], aucs.filter(model=series.scoring.number).select("series", true_auc="roc_auc")
    for bits in BUCKET_BITS:
        limit = series.scoring.sizes.scores_per_step // (BUCKETS * DOUBLINGS_IN_USE << bits)
        found = [
            _without_each_bucket(part, bits)
            for some in todo
            for part in some.split(np.ones(length(some.views)), max(1, limit))
        ]
        if not found:
            return
        replicates = pl.concat(found).with_columns(model=pl.lit(series.scoring.number, pl.Int32))
        whole = replicates.filter(bucket=BUCKETS).join(aucs, "series")
        shifted = whole.filter((pl.col("roc_auc") - pl.col("true_auc")).abs() > MAX_AUC_SHIFT)["series"]
        yield replicates.filter(pl.col("bucket") < BUCKETS, ~pl.col("series").is_in(shifted.implode()))
        todo = list(series.only(shifted.to_numpy()))


def _without_each_bucket(series: SeriesSet, bits: int) -> pl.DataFrame:
    """A last, further bucket leaves out nothing."""

    def parts() -> Iterator[Columns]:
        for stored in series.stored_scores():
            for rows in stored.histogram(bits, "buckets"):
                places, rows = series.in_series(rows, stored)
                yield {name: rows[name] for name in rows if name != "weight_squares"} | {"series": places}

    sums = sum_all_by(["series", "bin", "positive", "bucket"], parts(), series.scoring.sizes.scores_per_step)
    sums = take(sums, slice(None, None, -1))
    starts = run_starts(sums["series"], sums["bin"])
    bins = np.repeat(np.arange(len(starts)), run_lengths(starts, length(sums)))

    def by_bucket(amounts: Array) -> Array:
        matrix = np.zeros((2, BUCKETS + 1, len(starts)))
        matrix[1 - sums["positive"], sums["bucket"], bins] = amounts
        return matrix

    left_out = by_bucket(sums.get("weight", sums["count"]))
    totals = left_out.sum(axis=1, keepdims=True)
    if "spread" in sums:
        left_out = by_bucket(sums["spread"])
        left_out[:, :BUCKETS] += (totals - left_out.sum(axis=1, keepdims=True)) / BUCKETS
    others = totals - left_out
    count = len(series.numbers)
    replicate = np.arange(BUCKETS + 1)[:, None] * count + sums["series"].take(starts)
    tally = {"series": replicate.ravel()} | {f"{side}s": own.ravel() for side, own in zip(SIDES, others, strict=True)}
    with shared_engine() as engine:
        register_ranked(engine, with_running_totals(tally) | {"is_mixed": np.zeros(replicate.size, np.bool_)})
        aucs = engine.query("classification/auc_alone")
    numbers = pl.lit(pl.Series(series.numbers))
    return aucs.select("roc_auc", bucket=pl.col("series") // count, series=numbers.gather(pl.col("series") % count))
