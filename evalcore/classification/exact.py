"""`tolerance = 0` on a large input: an external sort of the raw scores, after the usual binned run.

The tallies say where to cut the scores into ranges that fit in memory. One more pass spills each range to
disk, and the ranges are then sorted and added up from the top down.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from evalcore.classification.bin_pile import merge_bins
from evalcore.classification.exact_terms import ExactSeries, Side, Stretch, measure
from evalcore.classification.gathering import Gatherer
from evalcore.classification.grouping import group_rows
from evalcore.classification.merge import Merged, renumbered
from evalcore.classification.scoring import MICRO, SCORES_PER_RANGE, Scored, Scorer
from evalcore.classification.tally import Tally
from evalcore.errors import InputChanged
from evalcore.runner import ThreadRunner
from evalcore.spill import Fetch, Scratch

FEW_RUNS = 64


def make_exact(settled: Sequence[tuple[Scorer, Scored]], merged: Merged, gatherer: Gatherer) -> None:
    """Replace the score metrics of every model that was binned by exact ones."""
    sorts = {
        number: _ExternalSort(scorer, scored)
        for number, (scorer, scored) in enumerate(settled)
        if scored.series and not scored.bins.is_exact
    }
    if not sorts:
        return
    known = merged.cells.height

    def add(tally: Tally) -> None:
        numbers = merged.number(tally.cells.with_columns(is_wanted=True)) if tally.cells.height else pl.Series()
        for model, rows in tally.scores:
            if model in sorts:
                sorts[model].add(renumbered(rows, numbers))

    gatherer.read_raw_scores(add)
    if merged.cells.height != known:
        raise InputChanged("The source")
    for number, sort in sorts.items():
        settled[number][1].series = [sort.exact_series(gatherer.workers)]


class _ExternalSort:
    def __init__(self, scorer: Scorer, scored: Scored) -> None:
        self.scorer, self.binned = scorer, pl.concat(scored.series)
        self.scratch = Scratch()
        self.ranges: defaultdict[int, list[Fetch]] = defaultdict(list)
        overall = pl.concat(scored.tables["tallies"].parts).filter(view=0)
        bins = merge_bins(overall.select("^(sub_)?bin$", "^score_m..$", rows=pl.col("positives") + pl.col("negatives")))
        size = SCORES_PER_RANGE // max(1, len(scorer.spec.by))
        ranges = bins.sort("score_min").group_by(pl.col("rows").cum_sum() // size).agg(pl.min("score_min"))
        self.boundaries = np.sort(ranges.collect()["score_min"].to_numpy())[1:]

    def add(self, rows: pl.DataFrame) -> None:
        scores = rows["score"].to_numpy()
        runs = np.concatenate([[0], np.flatnonzero(scores[1:] < scores[:-1]) + 1, [len(scores)]])
        if len(runs) > FEW_RUNS:  # one sorted run is quicker to cut up than many
            rows = rows[scores.argsort()]
            scores, runs = rows["score"].to_numpy(), runs[[0, -1]]
        slices = defaultdict(list)
        # Rounded up, a boundary cuts float32 scores where it cuts their float64 values.
        with np.errstate(over="ignore"):
            boundaries = self.boundaries.astype(scores.dtype)
        boundaries = np.where(boundaries < self.boundaries, np.nextafter(boundaries, np.inf), boundaries)
        for first, last in pairwise(runs.tolist()):
            edges = np.concatenate([[first], first + np.searchsorted(scores[first:last], boundaries), [last]])
            for number in np.flatnonzero(np.diff(edges)).tolist():
                slices[number].append(rows[edges[number] : edges[number + 1]])
        for number, parts in slices.items():
            self.ranges[number].append(self.scratch.put(pl.concat(parts, rechunk=True)))

    def exact_series(self, workers: int) -> pl.DataFrame:
        binned = self.binned.with_columns(series=self.scorer.series_number(pl.col("class")))
        totals = binned.select("series", "positive_weight", "negative_weight").iter_rows()
        series = {number: ExactSeries(positive, negative) for number, positive, negative in totals}
        for stretches in ThreadRunner(workers).map(self._measure, sorted(self.ranges, reverse=True)):
            for number, stretch in stretches:
                series[number].add(stretch)
        for one in series.values():
            if not math.isclose(one.tp + one.fp, one.all_positive + one.all_negative, rel_tol=1e-10):
                raise InputChanged("The source")
        rows = [one.metrics() for one in series.values()]
        exact = pl.DataFrame(rows, dict.fromkeys(rows[0], pl.Float64))
        return self.binned.with_columns(exact).with_columns(pl.col("^.*_bound$") * 0)

    def _measure(self, number: int) -> list[tuple[int, Stretch]]:
        frames = [fetch() for fetch in self.ranges[number]]
        rows = pl.concat(frames, how="diagonal_relaxed").lazy()
        weight = [pl.col("weight").fill_null(1)] if any("weight" in frame for frame in frames) else []
        scorer = self.scorer
        found: list[tuple[int, Stretch]] = []
        for cells in scorer.views.members_as_read.partition_by("periods", "is_sliced"):
            members = rows.join(cells.lazy(), "cell").with_columns(positive=pl.col("actual") == scorer.scored_class)
            if scorer.classes.positive is None:
                found += self._stretches(
                    members.select(
                        "score", "positive", "balance", *weight, series=scorer.series_number(scorer.scored_class)
                    )
                )
            pooled = scorer.classes.positive if scorer.classes.positive is not None else MICRO
            found += self._stretches(
                members.select("score", "positive", *weight, series=scorer.series_number(pl.lit(pooled)))
            )
        return found

    def _stretches(self, members: pl.LazyFrame) -> Iterator[tuple[int, Stretch]]:
        rows = members.collect()
        if rows.is_empty():
            return
        order, edges = group_rows([rows["series"], rows["positive"]])
        values = {name: rows[name].to_numpy().take(order) for name in ("score", "weight", "balance") if name in rows}
        spans: defaultdict[int, list[slice]] = defaultdict(lambda: [slice(0), slice(0)])
        keys = rows.select("series", "positive")[order[edges[:-1]]].iter_rows()
        for (number, is_positive), (start, end) in zip(keys, pairwise(edges.tolist()), strict=True):
            spans[number][is_positive] = slice(start, end)
        scores, weights = values["score"], values.get("weight")
        for number, sides in spans.items():
            negatives, positives = (Side(scores[side], None if weights is None else weights[side]) for side in sides)
            balanced = None
            if "balance" in values:
                balanced = Side(
                    scores[sides[0]], values["balance"][sides[0]] * (1 if weights is None else weights[sides[0]])
                )
            yield (number, measure(positives, negatives, balanced, probabilities=self.scorer.extent.are_probabilities))
