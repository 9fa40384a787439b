"""Scoring series by sorting their scores: all of them, or those in some bins beside the counts of the other bins."""

from collections.abc import Iterator

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, sum_all_by, take
from evalcore.tasks.classification.aggregating.bins import USUAL_BITS, Bins
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
from evalcore.tasks.classification.aggregating.stored_scores import with_sums
from evalcore.tasks.classification.scoring.ranking import Ranking
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.summaries import Summariser
from evalcore.tasks.classification.scoring.tally import RangeOfSeries

SHORT_SERIES_BITS = 6
"""Of the `tallies` that are published for a short series."""
PUBLISHED_BINS = 8_192
"""A long series' crowded bins are published in parts of about one such share of its rows."""


def all_rows(series: SeriesSet) -> tuple[Array, Columns]:
    """Every row of series whose cells keep their rows, with its place among the series."""
    parts = [series.in_series(rows, stored) for stored in series.stored_scores() for rows in stored.rows()]
    places = parts[0][0] if len(series.numbers) == 1 else np.concatenate([places for places, _ in parts])
    return places, concatenate([rows for _, rows in parts])


def partly_binned_rows(series: SeriesSet, exact_bins: Array) -> Columns:
    """Of one series: the scores within `exact_bins`, and for each other bin its lowest score with its counts."""
    bins = Bins.of(series.scoring.model)
    is_exact = np.zeros(len(bins.edges), np.bool_)
    is_exact[exact_bins] = bins.edges[exact_bins] < bins.highest(exact_bins)
    parts, missing, has_binned_rows = [], 0, False
    for stored in series.stored_scores():

        def without_balance(rows: Columns) -> Columns:
            return {name: values for name, values in rows.items() if name != "balance"}

        keys = ["bin", "actual", *["column"] * (len(stored.columns) > 1)]
        counts = sum_all_by(keys, map(without_balance, stored.histogram(USUAL_BITS)), stored.part_size)
        missing += int(counts["count"][is_exact.take(counts["bin"])].sum())
        counts = take(counts, np.flatnonzero(~is_exact.take(counts["bin"])))
        has_binned_rows |= bool(length(counts))
        counts["score"] = bins.edges.take(counts.pop("bin"))
        if series.has_one_vs_one:
            counts["balance"] = series.views["balance"][counts["actual"], 0]
        parts.append(series.in_series(counts, stored)[1])
        for rows in _kept_scores(stored.rows(), stored.exact()):
            is_wanted = is_exact.take(bins.number(rows["score"]))
            kept = rows if is_wanted.all() else take(rows, np.flatnonzero(is_wanted))
            missing -= int(kept["count"].sum())
            parts.append(series.in_series(kept, stored)[1])
    if missing:
        raise NeedsResolution(Resolution())
    rows = concatenate([part for part in parts if length(part)])
    if not has_binned_rows and rows["count"].max() == 1:  # they are plain rows then, which are far quicker to sort
        return {name: values for name, values in rows.items() if name not in ("count", "weight_squares")}
    return rows


def _kept_scores(*sources: Iterator[Columns]) -> Iterator[Columns]:
    return (with_sums(rows) for source in sources for rows in source)


def summarise_ranking(
    ranking: Ranking,
    series: SeriesSet,
    summariser: Summariser,
    exact_bins: Array | None = None,
    within: RangeOfSeries | None = None,
) -> None:
    """`exact_bins` are those that `partly_binned_rows` was given, if the rows came from there."""
    scoring, bins = series.scoring, Bins.of(series.scoring.model)
    longest_whole = 0 if within else series.longest_whole_curve

    def with_highest_scores(tally: Columns) -> Columns:
        if exact_bins is None:
            return tally
        numbers = bins.number(tally["score_min"])
        return tally | {"score_max": np.where(np.isin(numbers, exact_bins), tally["score_max"], bins.highest(numbers))}

    if ranking.has_counts:
        summariser.add_bins(with_highest_scores(ranking.distinct_scores()), series, within=within)
    else:
        steps = ranking.steps(longest_whole, ranking.depths(within).budgets(scoring.operating_points))
        losses = ranking.losses() if scoring.are_probabilities else None
        summariser.add(steps, losses, ranking.deciles(within), series.curve_resolution, within)
    if not series.has_tallies:
        return
    rows = int(series.views["rows"].max())
    if scoring.is_small_input:
        summariser.publish(ranking.distinct_scores())
    elif rows <= scoring.sizes.short_series_rows and not series.is_overall:
        summariser.publish(ranking.in_bins(Bins.of(scoring.model, SHORT_SERIES_BITS)))
    else:
        summariser.publish(with_highest_scores(ranking.in_bins(bins, rows / PUBLISHED_BINS)))
