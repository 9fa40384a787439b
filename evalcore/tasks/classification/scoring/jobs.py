"""Deciding how each series is scored, and handing that work to the runner.

| a series | is scored from |
|---|---|
| in a small input, or with `tolerance = 0` | its rows |
| of a short slice or period | its rows |
| of any other view | its histogram or, where that is too coarse, that and the scores in its crowded bins |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.task import Workspace
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
from evalcore.tasks.classification.aggregating.stored_scores import BINS_PER_CELL
from evalcore.tasks.classification.scoring.external_sort import ONE_SERIES, sort_externally
from evalcore.tasks.classification.scoring.from_histograms import (
    ExactBins,
    bins_in_use,
    first_bits,
    score_histograms,
    too_wide,
)
from evalcore.tasks.classification.scoring.from_rows import all_rows, partly_binned_rows, summarise_ranking
from evalcore.tasks.classification.scoring.ranking import Ranking
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.summaries import Parts, Summariser, finish, joined, without

SHORT_WINDOW_SHARE = 0.1
"""A window is sorted only up to this share of `short_series_rows`, since overlapping ones read the same rows."""
BIN_COST, POINT_COST = 2, 20
"""A bin takes about as long as this many rows, and a curve's point as much memory."""
MAX_PART_BYTES = 16 << 20
"""Several parts of a table are in memory at once while it is written."""
MIN_JOBS = 4
"""Each job has some queries to plan, so there are no more than it takes to keep the cores busy."""


class Job(NamedTuple):
    """Small sets of one model's series share a job, and so its queries."""

    sets: list[tuple[SeriesSet, bool]]
    """Each with whether it is sorted."""
    scratch: Scratch


@dataclass
class Scored:
    """What a job found."""

    model: int
    tables: list[tuple[str, StoredFrame]] = field(default_factory=list)
    long_series: list[tuple[SeriesSet, ExactBins | None]] = field(default_factory=list)
    """Those that are still to be sorted, and are too long for one job."""
    needs: Resolution | None = None

    def add(self, tables: dict[str, pl.DataFrame], scratch: Scratch) -> None:
        for name, rows in tables.items():
            step = rows.height // (1 + int(rows.estimated_size()) // MAX_PART_BYTES) + 1
            self.tables += [(name, scratch.put_frame(part)) for part in rows.iter_slices(step)]

    def ask_for(self, needs: Resolution) -> None:
        self.needs = needs.including(self.needs or needs)


def score_series(sets: Sequence[SeriesSet], workspace: Workspace) -> list[Scored]:
    """Raises `NeedsResolution` with all that any series lacks."""
    work = [subset for series in sorted(sets, key=lambda own: own.is_micro) for subset in _by_method(series)]
    total = sum(int(costs.sum()) * series.series_per_view for series, _, costs in work)
    most = workspace.sizes.scores_per_task // 2  # a job holds all its curves until it ends
    limit = np.clip(total // MIN_JOBS, most // 4, most)
    jobs, filled = list[Job](), 0
    for series, is_sorted, costs in work:
        for part in series.split(costs, limit):
            cost = int(costs[np.searchsorted(series.views["view"], part.views["view"])].sum()) * part.series_per_view
            if not jobs or filled + cost > limit or not jobs[-1].sets[0][0].can_share_queries(part):
                jobs.append(Job([], workspace.scratch))
                filled = 0
            jobs[-1].sets.append((part.for_a_worker(), is_sorted))
            filled += cost
    found = list(workspace.runner.map(score_some_series, jobs))
    for scored in found:
        for series, exact_bins in scored.long_series:
            _score_long_series(scored, series, exact_bins, workspace)
    if needs := [scored.needs for scored in found if scored.needs]:
        raise NeedsResolution(reduce(Resolution.including, needs))
    return found


def _by_method(series: SeriesSet) -> Iterator[tuple[SeriesSet, bool, Array]]:
    """Subsets, each with whether it is sorted, and what one series of each of its views costs."""
    scoring, scores = series.scoring, series.scores_per_series
    short = scoring.sizes.short_series_rows * (SHORT_WINDOW_SHARE if series.periods > 1 else 1)
    # Short series are apart from the others even when all are sorted, since their tallies have other bins.
    for is_short in (False, True):
        if len(views := np.flatnonzero((scores <= short) == is_short)):
            some = series.subset(views)
            if is_sorted := is_short or scoring.is_small_input or not scoring.tolerance:
                costs = scores[views]
            else:
                stored = (some.views["last"] - some.views["first"]) * (scores[views] // some.views["rows"])
                costs = np.minimum(scores[views] // 4, 2 * BINS_PER_CELL * stored) // series.periods
                costs += BIN_COST * bins_in_use(some, first_bits(some))
            points = np.where(scores[views] <= series.longest_whole_curve, scores[views], 3 * series.curve_resolution)
            yield some, is_sorted, costs + POINT_COST * (points + 20)


def score_some_series(job: Job) -> Scored:
    first = job.sets[0][0]
    scored, summariser, parts = Scored(first.scoring.number), Summariser(first), []
    for series, is_sorted in job.sets:
        try:
            if is_sorted:
                _from_rows(scored, series, summariser)
            else:
                parts += _from_histograms(scored, series, summariser)
        except NeedsResolution as needs:
            scored.ask_for(*needs.args)
    if not scored.needs:
        scored.add(finish(first, [*parts, summariser.parts()]), job.scratch)
    return scored


def _from_rows(scored: Scored, series: SeriesSet, summariser: Summariser) -> None:
    sizes = series.scoring.sizes
    is_long = series.scores_per_series > sizes.scores_per_sort
    long_ones, others = (series.subset(np.flatnonzero(side)) for side in (is_long, ~is_long))
    scored.long_series += [(one, None) for one in long_ones.split(long_ones.scores_per_series, 1)]
    for some in others.split(others.scores_per_series, sizes.scores_per_step):
        summarise_ranking(Ranking(*all_rows(some), some.numbers), some, summariser)


def _from_histograms(scored: Scored, series: SeriesSet, of_rows: Summariser) -> list[Parts]:
    found, unresolved = score_histograms(series)
    sizes, crowded = series.scoring.sizes, {}
    for some in series.only(np.array(list(unresolved), np.int64)):
        is_short = some.scores_per_series <= sizes.short_series_rows
        _from_rows(scored, some.subset(np.flatnonzero(is_short)), of_rows)
        for place in np.flatnonzero(~is_short).tolist():
            one = some.subset(slice(place, place + 1))
            if one.scores_per_series[0] > sizes.scores_per_sort:
                scored.long_series.append((one, unresolved[one.numbers[0]]))
            else:
                crowded[one.numbers[0]] = one
    while crowded:
        summariser = Summariser(series)
        for number, one in crowded.items():
            bins = unresolved[number]
            try:
                ranking = Ranking(ONE_SERIES, partly_binned_rows(one, bins.needed), one.numbers)
            except NeedsResolution:
                scored.ask_for(Resolution().with_exact_bins(scored.model, bins.likely))
            else:
                summarise_ranking(ranking, one, summariser, bins.needed)
        if scored.needs:
            return []
        tables = joined([summariser.parts()])
        unresolved = _still_too_wide(series, tables, unresolved)
        found.append(without(tables, np.array(list(unresolved), np.int32)))
        crowded = {number: crowded[number] for number in unresolved}
    return found


def _score_long_series(scored: Scored, series: SeriesSet, bins: ExactBins | None, workspace: Workspace) -> None:
    try:
        parts = sort_externally(series, bins and bins.needed, workspace)
    except NeedsResolution:
        assert bins
        scored.ask_for(Resolution().with_exact_bins(scored.model, bins.likely))
        return
    if bins and (failed := _still_too_wide(series, joined(parts), {series.numbers[0]: bins})):
        _score_long_series(scored, series, failed[series.numbers[0]], workspace)
    else:
        scored.add(finish(series, parts), workspace.scratch)


def _still_too_wide(
    series: SeriesSet, tables: dict[str, pl.DataFrame], tried: dict[int, ExactBins]
) -> dict[int, ExactBins]:
    """Should the bins that a series chose not be enough after all, it takes all that it has."""
    failed = {number: tried[number] for number in too_wide(series, tables)["series"]}
    return {n: ExactBins(*[bins.in_use] * 3) for n, bins in failed.items() if len(bins.needed) < len(bins.in_use)}
