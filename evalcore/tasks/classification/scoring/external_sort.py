"""Sorting a series that is too long for memory. Every step is a set of independent jobs.

1. Each group of cells becomes sorted runs, one of positives and one of negatives.
2. A sample of the runs gives ranges of scores that are about equally full, and each run is cut at them.
3. Each range is ranked by itself, knowing only the weight of the rows above it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evalcore.aggregate.arrays import Array, Columns, concatenate, even_slices, run_starts, take
from evalcore.aggregate.scratch import Scratch, StoredArray
from evalcore.aggregate.state import SUMS
from evalcore.aggregate.task import Workspace
from evalcore.tasks.classification.aggregating.bins import rounded_up
from evalcore.tasks.classification.aggregating.stored_scores import with_sums
from evalcore.tasks.classification.scoring.from_rows import all_rows, partly_binned_rows, summarise_ranking
from evalcore.tasks.classification.scoring.ordering import in_rank_order
from evalcore.tasks.classification.scoring.ranking import Ranking
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.summaries import Parts, Summariser
from evalcore.tasks.classification.scoring.tally import RangeOfSeries

SAMPLES_PER_RANGE = 500
MAX_RANGES = 400
"""Each range fetches a piece of every run, so beyond this many they grow instead."""
ONE_SERIES = np.zeros(1, np.int32)


class SortedRun(NamedTuple):
    """Rows of one side, by rising `score`."""

    is_positive: bool
    columns: dict[str, StoredArray]
    sample: Array


class SortJob(NamedTuple):
    series: SeriesSet
    exact_bins: Array | None
    sample_step: int
    scratch: Scratch


class CutJob(NamedTuple):
    runs: Sequence[SortedRun]
    boundaries: Array


class RangeJob(NamedTuple):
    series: SeriesSet
    exact_bins: Array | None
    runs: Sequence[SortedRun]
    starts: Array
    """For each run, where each of the job's ranges starts in it, and where the last one ends."""
    places: Sequence[RangeOfSeries]


def sort_externally(series: SeriesSet, exact_bins: Array | None, workspace: Workspace) -> list[Parts]:
    """`series` holds one."""
    runner, scratch, sizes = workspace.runner, workspace.scratch, workspace.sizes
    scores = int(series.scores_per_series[0])
    range_size = int(np.clip(scores // MAX_RANGES, sizes.scores_per_step, sizes.scores_per_sort))
    step = max(1, range_size // SAMPLES_PER_RANGE)
    jobs = [SortJob(part, exact_bins, step, scratch) for part in _groups_of_cells(series, 2 * sizes.scores_per_sort)]
    runs_by_job = list(runner.map(sort_runs, jobs))
    runs = [run for own in runs_by_job for run in own]

    sample = np.sort(np.concatenate([run.sample for run in runs]).astype(np.float64))
    boundaries = np.unique(sample[range_size // step :: range_size // step])
    cuts = [cut for own in runner.map(cut_runs, [CutJob(own, boundaries) for own in runs_by_job]) for cut in own]
    starts, weights = (np.array(by_run) for by_run in zip(*cuts, strict=True))
    is_positive = np.array([run.is_positive for run in runs])
    from_the_top = [
        np.append(weights[side].sum(axis=0)[::-1].cumsum()[::-1], 0) for side in (is_positive, ~is_positive)
    ]
    places = [
        RangeOfSeries(tp, fp, from_the_top[0][0], from_the_top[1][0], scores)
        for tp, fp in np.transpose(from_the_top)[1:]
    ]

    bare = replace(series, members=series.members.subset(np.zeros(0, np.intp)))
    runs = [run._replace(sample=run.sample[:0]) for run in runs]
    ranges = [
        RangeJob(bare, exact_bins, runs, starts[:, some.start : some.stop + 1], places[some])
        for some in even_slices(np.diff(starts.sum(axis=0)), sizes.scores_per_task // 2)
    ]
    return list(runner.map(rank_ranges, ranges))


def _groups_of_cells(series: SeriesSet, limit: int) -> list[SeriesSet]:
    """Most groups hold only positives or only negatives, which saves separating them."""
    series = series.for_a_worker()
    order = np.lexsort((series.members.states, series.members.roles["actual"] == series.own_class))
    series = replace(series, members=series.members.subset(order))
    rows, groups = series.members.roles["rows"], []
    for some in even_slices(rows * len(series.columns), limit):
        views = {"first": np.array([some.start]), "last": np.array([some.stop]), "rows": rows[some].sum(keepdims=True)}
        groups.append(replace(series, views=series.views | views).for_a_worker())
    return groups


def sort_runs(job: SortJob) -> list[SortedRun]:
    rows = all_rows(job.series)[1] if job.exact_bins is None else partly_binned_rows(job.series, job.exact_bins)
    is_positive, runs = rows.pop("positive"), []
    for side in (True, False):
        if (is_own := is_positive == side).any():
            own = rows if is_own.all() else {name: values[is_own] for name, values in rows.items()}
            own = _with_long_ties_counted(_by_rising_score(own), job.sample_step)
            stored = {name: job.scratch.put(values) for name, values in own.items()}
            runs.append(SortedRun(side, stored, own["score"][job.sample_step // 2 :: job.sample_step].copy()))
    return runs


def _by_rising_score(rows: Columns) -> Columns:
    if len(rows) == 1:
        return {"score": np.sort(rows["score"])}
    return take(in_rank_order(ONE_SERIES, rows).rows, slice(None, None, -1))


def _with_long_ties_counted(rows: Columns, step: int) -> Columns:
    """No range could split a tie, so a long one must become a single row."""
    sampled = rows["score"][::step]
    if not (sampled[1:] == sampled[:-1]).any():
        return rows
    rows, starts = with_sums(rows), run_starts(rows["score"])
    sums = {
        name: np.add.reduceat(rows[name], starts, dtype=np.int64 if name == "count" else None)
        for name in SUMS
        if name in rows
    }
    if "balance" in rows:
        weight = "weight" if "weight" in rows else "count"
        sums["balance"] = np.add.reduceat(rows["balance"] * rows[weight], starts) / sums[weight]
    return sums | {"score": rows["score"].take(starts)}


def cut_runs(job: CutJob) -> list[tuple[Array, Array]]:
    """For each run, where each range starts and the last one ends, and the weight of each range's rows."""
    cuts = []
    for run in job.runs:
        scores = run.columns["score"]
        starts = np.concatenate([[0], scores.search(rounded_up(job.boundaries, scores.dtype)), scores.shape])
        weights = np.diff(starts).astype(np.float64)
        if amounts := run.columns.get("weight", run.columns.get("count")):
            weights[weights > 0] = np.add.reduceat(amounts.read(), starts[:-1][weights > 0], dtype=np.float64)
        cuts.append((starts, weights))
    return cuts


def rank_ranges(job: RangeJob) -> Parts:
    summariser, numbers = Summariser(job.series), job.series.numbers
    has_counts = any("count" in run.columns for run in job.runs)
    for place, (starts, ends) in reversed(list(zip(job.places, pairwise(job.starts.T), strict=True))):
        parts = []
        for run, start, end in zip(job.runs, starts.tolist(), ends.tolist(), strict=True):
            if start < end:
                rows = {name: column.read(slice(start, end)) for name, column in run.columns.items()}
                rows["positive"] = np.full(end - start, run.is_positive)
                parts.append(with_sums(rows) if has_counts else rows)
        if parts:
            summarise_ranking(
                Ranking(ONE_SERIES, concatenate(parts), numbers), job.series, summariser, job.exact_bins, place
            )
    return summariser.parts()
