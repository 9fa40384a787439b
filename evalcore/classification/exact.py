"""`tolerance = 0` for the series that were binned: an external sort of their raw scores.

The tallies say where to cut the scores into ranges that fit in memory. One more pass puts the scores on disk in
sorted runs, and the ranges are then ranked and added up from the top down.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Columns, rounded_up
from evalcore.classification.gathering import Gatherer
from evalcore.classification.merge import Merged
from evalcore.classification.ordering import in_rank_order
from evalcore.classification.raw_scores import RawScores
from evalcore.classification.running_totals import in_full, with_running_totals
from evalcore.classification.runs import sorted_scores
from evalcore.classification.scoring import Scorer
from evalcore.classification.series import SeriesGroup
from evalcore.classification.summaries import SCORES_PER_RANGE, Scored, Summariser
from evalcore.classification.tally import Tally
from evalcore.errors import InputChanged
from evalcore.runner import ThreadRunner
from evalcore.spill import ROWS_PER_PART, KeptArray, Scratch

FEW_RUNS = 8


def make_exact(settled: Sequence[tuple[Scorer, Scored]], merged: Merged, gatherer: Gatherer) -> None:
    """Replace the score metrics of every series that was binned by exact ones."""
    sorts = {
        number: _ExternalSort(scored.every_score, scorer.summariser)
        for number, (scorer, scored) in enumerate(settled)
        if scored.every_score is not None
    }
    if not sorts:
        return
    known = merged.cells.height

    def add(tally: Tally) -> None:
        numbers = merged.number(tally.cells.with_columns(is_wanted=True)) if tally.cells.height else pl.Series()
        for model, raw in tally.scores:
            assert isinstance(raw, RawScores)
            if model in sorts:
                sorts[model].add(raw._replace(cells=numbers.to_numpy()[raw.cells]))

    gatherer.read_for_sorting(add)
    if merged.cells.height != known:
        raise InputChanged("The source")
    for number, sort in sorts.items():
        scorer, scored = settled[number]
        totals = [_Totals(scorer.summariser, group, pl.concat(rows)) for group, rows in scored.binned.items()]
        sort.add_up(totals, gatherer.workers)
        scored.binned = {total.group: [total.exact_series()] for total in totals}


class _Run(NamedTuple):
    """Rows on disk in the order of their scores."""

    arrays: dict[str, KeptArray]
    edges: NDArray[np.intp]
    """Where each range starts, and where the last one ends."""


class _ExternalSort:
    def __init__(self, every_score: pl.DataFrame, summariser: Summariser) -> None:
        self._scratch = Scratch()
        self._runs: list[_Run] = []
        self._has_losses = summariser.extent.are_probabilities
        spec = summariser.spec
        size = SCORES_PER_RANGE // max(1, len(spec.by), *spec.period_lengths) or 1
        rows_so_far = (pl.col("positives") + pl.col("negatives")).cum_sum()
        ranges = every_score.group_by(rows_so_far // size).agg(pl.min("score_min"))
        self._boundaries = np.sort(ranges["score_min"].to_numpy())[1:]

    def add(self, raw: RawScores) -> None:
        for rows in sorted_scores(raw):
            scores = rows["score"]
            starts = np.flatnonzero(scores[1:] < scores[:-1]) + 1
            if len(starts) >= FEW_RUNS:  # one sorted run is quicker to cut up than many
                falling = in_rank_order(np.zeros(1, np.int32), rows).rows
                rows, starts = {name: values[::-1] for name, values in falling.items()}, starts[:0]
            for first, last in pairwise([0, *starts.tolist(), len(scores)]):
                self._keep({name: values[first:last] for name, values in rows.items()})

    def add_up(self, totals: list["_Totals"], workers: int) -> None:
        def measure(number: int) -> list[tuple[_Totals, pl.DataFrame, pl.DataFrame | None]]:
            rows = self._fetch(number)
            rankings = ((total, total.group.rank_rows(rows)) for total in totals if rows)
            return [
                (total, with_running_totals(ranking.in_steps((), 0)), ranking.in_tenths() if self._has_losses else None)
                for total, ranking in rankings
                if ranking
            ]

        for found in ThreadRunner(workers).map(measure, range(len(self._boundaries), -1, -1)):
            for total, steps, tenths in found:
                total.add(steps, tenths)

    def _keep(self, rows: Columns) -> None:
        scores = rows["score"]
        edges = np.searchsorted(scores, rounded_up(self._boundaries, scores.dtype))
        arrays = {
            name: _constant(values[0], len(values)) if (values == values[0]).all() else self._scratch.put_array(values)
            for name, values in rows.items()
        }
        self._runs.append(_Run(arrays, np.concatenate([[0], edges, [len(scores)]])))

    def _fetch(self, number: int) -> Columns:
        runs = [run for run in self._runs if run.edges[number] < run.edges[number + 1]]

        def pieces(name: str) -> Iterator[NDArray[Any]]:
            for arrays, edges in runs:
                first, last = edges[number : number + 2]
                yield arrays[name][first:last] if name in arrays else np.ones(last - first)  # as weights

        return {name: np.concatenate(list(pieces(name))) for name in {name for run in runs for name in run.arrays}}


def _constant(value: np.generic, length: int) -> NDArray[Any]:
    """An array that takes no room."""
    return np.broadcast_to(value, length)


class _Totals:
    """What the ranges so far add up to, for the series of one group."""

    def __init__(self, summariser: Summariser, group: SeriesGroup, binned: pl.DataFrame) -> None:
        self._summariser, self.group, self._binned = summariser, group, binned.sort("series")
        self._series = self._binned["series"].to_numpy()
        self._above = {"tp": np.zeros(binned.height), "fp": np.zeros(binned.height)}
        self._all = {side: self._binned[f"{side}_weight"].to_numpy() for side in ("positive", "negative")}
        self._steps: list[pl.DataFrame] = []
        self._sums: list[pl.DataFrame] = []
        self._tenths: list[pl.DataFrame] = []

    def add(self, steps: pl.DataFrame, tenths: pl.DataFrame | None) -> None:
        """Ranges must come from the highest scores down."""
        lengths, series = steps["series"].rle().struct.unnest().to_numpy().T
        places = np.searchsorted(self._series, series)
        moved = {}
        for side, running in (("positive", "tp"), ("negative", "fp")):
            moved[running] = steps[running].to_numpy() + np.repeat(self._above[running][places], lengths)
            moved[f"all_{side}"] = np.repeat(self._all[side][places], lengths)
            self._above[running][places] = moved[running][lengths.cumsum() - 1]
        self._steps.append(in_full(steps.lazy()).with_columns(**moved).collect())
        self._tenths += [] if tenths is None else [in_full(tenths.lazy()).collect()]
        if sum(map(len, self._steps)) > ROWS_PER_PART:
            self._sum_steps()

    def _sum_steps(self) -> None:
        steps, self._steps = pl.concat(self._steps, how="diagonal"), []
        self._summariser.rank(steps if self.group.has_one_vs_one else steps.with_columns(balanced_weight=0.0))
        self._sums.append(self._summariser.engine.query("classification/range_sums"))

    def exact_series(self) -> pl.DataFrame:
        if not np.allclose(list(self._above.values()), list(self._all.values()), rtol=1e-10, atol=0):
            raise InputChanged("The source")
        if self._steps:
            self._sum_steps()
        engine = self._summariser.engine
        engine.register(range_sums=pl.concat(self._sums))
        exact = engine.query("classification/range_totals")
        if self._tenths:
            tenths = pl.concat(self._tenths, how="diagonal")
            exact = exact.join(self._summariser.exact_losses(tenths, self.group, None), "series")
        return self._binned.update(exact, "series").with_columns(pl.col("^.*_bound$") * 0)
