"""DeLong's standard error of each model's AUC minus the baseline's, for the views whose rows are at hand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length
from evalcore.aggregate.task import Workspace
from evalcore.engine import shared_engine
from evalcore.tasks.classification.aggregating.stored_scores import with_squares
from evalcore.tasks.classification.scoring.from_rows import all_rows
from evalcore.tasks.classification.scoring.ranking import Ranking
from evalcore.tasks.classification.scoring.series import Scoring, SeriesSet


class PairJob(NamedTuple):
    baseline: SeriesSet
    others: Sequence[Scoring]


def paired_standard_errors(baseline: SeriesSet, others: Sequence[Scoring], workspace: Workspace) -> list[pl.DataFrame]:
    """Rows by `model` and `series`."""
    scoring, sizes = baseline.scoring, workspace.sizes
    is_exact = scoring.is_small_input or not scoring.tolerance
    most_rows = max(2 * sizes.scores_per_sort, sizes.exact_scores) if is_exact else sizes.short_series_rows
    some = baseline.subset(np.flatnonzero(baseline.scores_per_series <= most_rows))
    parts = some.split(2 * some.scores_per_series, sizes.scores_per_task // 4)
    return list(workspace.runner.map(compare_series, [PairJob(part.for_a_worker(), others) for part in parts]))


def compare_series(job: PairJob) -> pl.DataFrame:
    parts = job.baseline.split(job.baseline.scores_per_series, job.baseline.scoring.sizes.scores_per_step)
    moments = concatenate([sums for part in parts for sums in _placement_moments(part, job.others)])
    with shared_engine() as engine:
        engine.register(moments=pl.DataFrame(moments))
        return engine.query("classification/delong")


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
