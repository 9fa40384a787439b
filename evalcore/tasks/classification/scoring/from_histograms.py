"""Scoring series from the histograms of their cells, on the coarsest bins that keep the accuracy promise.

The bins that a series ends up with follow from its own counts alone. So neither the split into files nor the cache
changes a result, and a finished period keeps its results as the log grows.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, is_first, length, run_starts, sum_all_by
from evalcore.engine import shared_engine
from evalcore.tasks.classification.aggregating.bins import FINEST_BITS, USUAL_BITS, Bins
from evalcore.tasks.classification.scoring.losses import log_loss_errors
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.summaries import Parts, Summariser, as_bins, joined, register_ranked, without
from evalcore.tasks.classification.scoring.tally import SIDES, with_running_totals
from evalcore.tasks.classification.scoring.windows import sliding_windows

COARSEST_BITS = 4
DOUBLINGS_IN_USE = 20
"""Ordinary probabilities spread over about this many doublings of their distance from 0 or 1."""
MICRO_SLACK = 10
"""No tolerance is promised for a micro average. It is refined only when its bound is this many times too wide."""
FEW_BINS = 2_000
"""A series with no more bins in use than this has rounded or narrow scores, and more bits would not help."""
STRIDE_PER_ALLOWANCE = 3.5
"""Joining bins in such strides along the ROC curve uses up about two thirds of the allowed error."""


class ExactBins(NamedTuple):
    """The bins of `USUAL_BITS` whose scores a series needs, beside the counts of the others."""

    needed: Array
    likely: Array
    """A wider choice, for a state that is to serve a growing log."""
    in_use: Array


def allowance(series: SeriesSet) -> Array:
    """For each view, a guess at the error that the promise allows its AUC. A `minority` is a class's rows."""
    tolerance, views = _tolerance(series), series.views
    standard_error = 0.2 * np.sqrt(1 / views["minority"] + 1 / (views["rows"] - views["minority"]).clip(1))
    return np.full(length(views), tolerance) if series.is_overall else np.maximum(tolerance, standard_error / 12)


def first_bits(series: SeriesSet) -> Array:
    """For each view, the bins to try first. Ordinary probabilities have an AUC bound of about 0.1 / 2 ** bits."""
    if series.is_overall:
        return np.full(length(series.views), USUAL_BITS)
    return np.asarray(np.ceil(np.log2(0.15 / allowance(series))).clip(COARSEST_BITS, USUAL_BITS), np.int64)


def bins_in_use(series: SeriesSet, bits: Array | int) -> Array:
    """About how many a series of each view has."""
    return np.asarray(np.minimum(series.scores_per_series, DOUBLINGS_IN_USE << bits))


def score_histograms(series: SeriesSet) -> tuple[list[Parts], dict[int, ExactBins]]:
    """The parts of the series for which counts are enough, and what each of the others needs."""
    found, todo = [], [series]
    if not series.is_overall:
        bits = first_bits(series)
        alike = ((series.subset(np.flatnonzero(bits == own)), own) for own in np.unique(bits).tolist())
        parts, failed = _attempt(series, alike, is_rough=True)
        found, todo = [parts], list(series.only(failed["series"].to_numpy()))
    if not todo:
        return found, {}
    parts, failed = _attempt(series, ((some, USUAL_BITS) for some in todo))
    found.append(parts)
    needs = _exact_bins(series, failed)
    # Where the error is spread thinly over many bins, splitting them all is far cheaper than keeping their scores.
    near_misses = failed.filter(pl.col("excess") < 2 ** (FINEST_BITS - USUAL_BITS))["series"]
    if spread := [n for n in near_misses if len(needs[n].in_use) > FEW_BINS and len(needs[n].needed) > FEW_BINS / 2]:
        parts, failed = _attempt(series, ((some, FINEST_BITS) for some in series.only(np.array(spread))))
        found.append(parts)
        for number in set(spread) - set(failed["series"]):
            del needs[number]
    return found, needs


def too_wide(series: SeriesSet, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Of the series in these `joined` parts, those whose bounds are outside the accuracy promise."""
    is_strict = series.is_overall and not series.is_micro
    with shared_engine() as engine:
        if is_strict and "losses" in tables:
            engine.register(losses=tables["losses"])
            summary = tables["ranking"].join(engine.query("metrics/probabilities"), "series")
        else:
            summary = tables["ranking"].with_columns(log_loss_bound=0.0, brier_bound=0.0)
        engine.register(summary=summary)
        return engine.query("classification/wide_series", tolerance=_tolerance(series), is_overall=is_strict)


def tallies_in_bins(series: SeriesSet, bits: int) -> Iterator[Columns]:
    """Tallies of whole series. They have each bin's number as `bin`."""
    bins, limit = Bins.of(series.scoring.model, bits), series.scores_per_read
    costs = bins_in_use(series, bits)
    sliding, others = sliding_windows(series, bits, costs)
    for tally in sliding:
        yield _with_scores(tally, bins)
    for some in series.subset(others).split(np.minimum(series.scores_per_series, 4 * costs)[others], limit):
        sums = sum_all_by(["series", "bin", "positive"], _rows_by_series(some, bits), limit)
        yield _with_scores(by_side(sums, some.numbers), bins)


def by_side(sums: Columns, numbers: Array) -> Columns:
    """Turn sums by `series`, `bin` and being `positive` into one row for each bin, from the highest down."""
    is_new_bin = is_first(sums["bin"], sums["series"])
    firsts = np.flatnonzero(is_new_bin)[::-1]
    place = (len(firsts) - is_new_bin.cumsum()) + len(firsts) * (1 - sums["positive"])
    tally = {"series": numbers.take(sums["series"].take(firsts)), "bin": sums["bin"].take(firsts)}
    for name, suffix in (("count", "s"), ("weight", "_weight"), ("weight_squares", "_weight_squares"), ("balance", "")):
        if name in sums:
            sides = np.zeros(2 * len(firsts), sums[name].dtype)
            sides[place] = sums[name]
            names = [f"{side}{suffix}" for side in SIDES] if suffix else [None, "balanced_weight"]
            tally |= {column: own for column, own in zip(names, sides.reshape(2, -1), strict=True) if column}
    return tally


def _rows_by_series(series: SeriesSet, bits: int) -> Iterator[Columns]:
    for stored in series.stored_scores():
        for rows in stored.histogram(bits):
            places, rows = series.in_series(rows, stored)
            if "balance" in rows and (weight := rows.get("weight", rows.get("count"))) is not None:
                rows["balance"] = rows["balance"] * weight
            yield rows | {"series": places}


def _with_scores(tally: Columns, bins: Bins) -> Columns:
    return tally | {"score_min": bins.edges.take(tally["bin"]), "score_max": bins.highest(tally["bin"])}


def _tolerance(series: SeriesSet) -> float:
    return series.scoring.tolerance * (MICRO_SLACK if series.is_micro else 1)


def _attempt(
    series: SeriesSet, with_bits: Iterable[tuple[SeriesSet, int]], *, is_rough: bool = False
) -> tuple[Parts, pl.DataFrame]:
    """The parts of the series that keep the promise on these bins, and a row for each that does not."""
    summariser, strides = Summariser(series), STRIDE_PER_ALLOWANCE * allowance(series)
    for tally in (tally for some, bits in with_bits for tally in tallies_in_bins(some, bits)):
        del tally["bin"]
        if series.has_tallies:
            summariser.publish(tally)
        views = tally["series"].take(run_starts(tally["series"])) // series.scoring.stride
        own_strides = strides.take(np.searchsorted(series.views["view"], views)) if is_rough else None
        summariser.add_bins(tally, series, strides=own_strides)
    tables = joined([summariser.parts()])
    failed = too_wide(series, tables)
    return without(tables, failed["series"].to_numpy()), failed


def _exact_bins(series: SeriesSet, failed: pl.DataFrame) -> dict[int, ExactBins]:
    found = {}
    tallies = (
        tally for some in series.only(failed["series"].to_numpy()) for tally in tallies_in_bins(some, USUAL_BITS)
    )
    for tally in tallies:
        errors = log_loss_errors(tally) if series.scoring.are_probabilities else np.zeros(length(tally))
        widths = tally["score_max"].clip(0, 1) - tally["score_min"].clip(0, 1)
        with shared_engine() as engine:
            register_ranked(engine, as_bins(with_running_totals(tally)) | {"log_loss_error": errors, "width": widths})
            engine.register(wide_series=failed)
            shares = engine.query("classification/error_contributions")
        for (number,), own in shares.partition_by("series", as_dict=True).items():
            in_use, so_far = own["bin"].to_numpy(), own["so_far"].to_numpy()
            needed, likely = (in_use if len(in_use) <= FEW_BINS else in_use[so_far > limit] for limit in (0.95, 0.5))
            found[number] = ExactBins(needed, likely, in_use)
    return found
