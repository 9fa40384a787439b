"""Deciding how each series is scored, and handing that work to the runner.

| a series | is scored from |
|---|---|
| in a small input, or with `tolerance = 0` | its rows |
| of a short slice or period | its rows |
| of any other view | its histogram or, where that is too coarse, that and the scores in its crowded bins |
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.task import Workspace
from evalcore.tasks.classification.aggregating.resolution import NeedsResolution, Resolution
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
from evalcore.tasks.classification.scoring.summaries import Summariser, finish, without

SHORT_WINDOW_SHARE = 0.1
"""Sorting a window reads each of its periods again, so only much shorter ones than other series are sorted."""
BIN_COST = 8
"""A bin takes about as long as this many rows."""


class Job(NamedTuple):
    series: SeriesSet
    is_sorted: bool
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
        self.tables += [(name, scratch.put_frame(rows)) for name, rows in tables.items() if rows.height]

    def ask_for(self, needs: Resolution) -> None:
        self.needs = needs.including(self.needs or needs)


def score_series(sets: Iterable[SeriesSet], workspace: Workspace) -> list[Scored]:
    """Raises `NeedsResolution` with all that any series lacks."""
    jobs = [job for series in sets for job in _jobs(series, workspace.scratch)]
    found = list(workspace.runner.map(score_some_series, jobs))
    for scored in found:
        for series, exact_bins in scored.long_series:
            _score_long_series(scored, series, exact_bins, workspace)
    if needs := [scored.needs for scored in found if scored.needs]:
        for own in needs[1:]:
            needs[0] = needs[0].including(own)
        raise NeedsResolution(needs[0])
    return found


def _jobs(series: SeriesSet, scratch: Scratch) -> Iterator[Job]:
    scoring, scores = series.scoring, series.scores_per_series
    short = scoring.sizes.short_series_rows * (SHORT_WINDOW_SHARE if series.periods > 1 else 1)
    # Short series are apart from the others even when all are sorted, since their tallies have other bins.
    for is_short in (False, True):
        if len(views := np.flatnonzero((scores <= short) == is_short)):
            some, is_sorted = series.subset(views), is_short or scoring.is_small_input or not scoring.tolerance
            costs = scores[views]
            if not is_sorted:
                costs = costs // series.periods // 4 + BIN_COST // 2 * bins_in_use(some, first_bits(some))
            for part in some.split(costs, scoring.sizes.scores_per_task):
                yield Job(part.for_a_worker(), is_sorted, scratch)


def score_some_series(job: Job) -> Scored:
    series, scored = job.series, Scored(job.series.scoring.number)
    if job.is_sorted:
        _sort_rows(scored, series, job.scratch)
        return scored
    try:
        found, unresolved = score_histograms(series)
    except NeedsResolution as needs:
        scored.ask_for(*needs.args)
        return scored
    for tables in found:
        scored.add(tables, job.scratch)
    crowded: list[tuple[SeriesSet, ExactBins | None]] = []
    for some in series.only(np.array(list(unresolved), np.int64)):
        is_short = some.scores_per_series <= series.scoring.sizes.short_series_rows
        _sort_rows(scored, some.subset(np.flatnonzero(is_short)), job.scratch)
        for place in np.flatnonzero(~is_short).tolist():
            one = some.subset(slice(place, place + 1))
            is_long = one.scores_per_series[0] > series.scoring.sizes.scores_per_sort
            (scored.long_series if is_long else crowded).append((one, unresolved[one.numbers[0]]))
    _sort_crowded_bins(scored, series, crowded, job.scratch)
    return scored


def _sort_rows(scored: Scored, series: SeriesSet, scratch: Scratch) -> None:
    sizes = series.scoring.sizes
    is_long = series.scores_per_series > sizes.scores_per_sort
    long_ones = series.subset(np.flatnonzero(is_long))
    scored.long_series += [(one, None) for one in long_ones.split(long_ones.scores_per_series, 1)]
    if is_long.all():
        return
    series = series.subset(np.flatnonzero(~is_long))
    summariser = Summariser(series)
    for some in series.split(series.scores_per_series, sizes.scores_per_step):
        summarise_ranking(Ranking(*all_rows(some), some.numbers), some, summariser)
    scored.add(finish(series, [summariser.parts()]), scratch)


def _sort_crowded_bins(
    scored: Scored, series: SeriesSet, crowded: Sequence[tuple[SeriesSet, ExactBins | None]], scratch: Scratch
) -> None:
    """Should the bins that each series chose not be enough after all, it takes all that it has."""
    summariser, sorted_ones = Summariser(series), {}
    for one, bins in crowded:
        assert bins
        try:
            ranking = Ranking(ONE_SERIES, partly_binned_rows(one, bins.needed), one.numbers)
        except NeedsResolution:
            scored.ask_for(Resolution().with_exact_bins(scored.model, bins.likely))
            continue
        summarise_ranking(ranking, one, summariser, bins.needed)
        sorted_ones[one.numbers[0]] = one, bins
    if sorted_ones and not scored.needs:
        tables = finish(series, [summariser.parts()])
        failed = _still_too_wide(series, tables, {number: bins for number, (_, bins) in sorted_ones.items()})
        scored.add(without(tables, np.array(list(failed), np.int32)), scratch)
        _sort_crowded_bins(scored, series, [(sorted_ones[number][0], bins) for number, bins in failed.items()], scratch)


def _score_long_series(scored: Scored, series: SeriesSet, bins: ExactBins | None, workspace: Workspace) -> None:
    try:
        tables = finish(series, sort_externally(series, bins and bins.needed, workspace))
    except NeedsResolution:
        assert bins
        scored.ask_for(Resolution().with_exact_bins(scored.model, bins.likely))
        return
    if bins and (failed := _still_too_wide(series, tables, {series.numbers[0]: bins})):
        _score_long_series(scored, series, failed[series.numbers[0]], workspace)
    else:
        scored.add(tables, workspace.scratch)


def _still_too_wide(
    series: SeriesSet, tables: dict[str, pl.DataFrame], tried: dict[int, ExactBins]
) -> dict[int, ExactBins]:
    failed = {number: tried[number] for number in too_wide(series, tables["series"])["series"]}
    return {n: ExactBins(*[bins.in_use] * 3) for n, bins in failed.items() if len(bins.needed) < len(bins.in_use)}
