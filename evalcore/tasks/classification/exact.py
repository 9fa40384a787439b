"""`tolerance = 0` for the series that were binned: the second half of an external sort.

The tally says where to cut the scores into ranges that fit in memory. They are ranked and added up from the top down.
"""

import numpy as np
import polars as pl

from evalcore.runner import ThreadRunner, worker_count
from evalcore.spec import ClassificationSpec
from evalcore.tasks.classification.arrays import Floats
from evalcore.tasks.classification.running_totals import in_full, with_running_totals
from evalcore.tasks.classification.series import SeriesGroup
from evalcore.tasks.classification.sorted_runs import SortedRuns
from evalcore.tasks.classification.summaries import SCORES_PER_RANGE, STEPS_PER_QUERY, Scored, Summariser

MANY_RANGES = 400


def make_exact(runs: SortedRuns, summariser: Summariser, scored: Scored) -> None:
    """Replace the score metrics of every series that was binned by exact ones."""
    if scored.every_score is None:
        return
    runs.cut_at(boundaries := _boundaries(scored.every_score, summariser.spec))
    totals = [_Totals(summariser, group, pl.concat(rows)) for group, rows in scored.binned.items()]
    has_losses = summariser.extent.are_probabilities

    def measure(number: int) -> list[tuple[_Totals, pl.DataFrame, pl.DataFrame | None]]:
        rows = runs.read(number)
        return [
            (total, with_running_totals(ranking.in_steps((), 0)), ranking.in_tenths() if has_losses else None)
            for total in totals
            if rows and (ranking := total.group.rank_rows(rows))
        ]

    for found in ThreadRunner(worker_count(summariser.spec)).map(measure, range(len(boundaries), -1, -1)):
        for total, steps, tenths in found:
            total.add(steps, tenths)
    scored.binned = {total.group: [total.exact_series(scored)] for total in totals}


def _boundaries(every_score: pl.DataFrame, spec: ClassificationSpec) -> Floats:
    rows_so_far = (every_score["positives"] + every_score["negatives"]).cum_sum()
    # Small ranges suit the processor's cache, but each has a piece to fetch from every run.
    size = int(np.clip(rows_so_far[-1] // MANY_RANGES, SCORES_PER_RANGE, 4 * SCORES_PER_RANGE))
    size = size // max(1, len(spec.by), *spec.period_lengths) or 1
    return np.sort(every_score.group_by(range=rows_so_far // size).agg(pl.min("score_min"))["score_min"].to_numpy())[1:]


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
        self._steps.append(in_full(steps.drop(moved).hstack(pl.DataFrame(moved))))
        self._tenths += [] if tenths is None else [in_full(tenths)]
        if sum(map(len, self._steps)) > STEPS_PER_QUERY:
            self._sum_steps()

    def _sum_steps(self) -> None:
        steps, self._steps = pl.concat(self._steps, how="diagonal"), []
        self._summariser.rank(steps if self.group.has_one_vs_one else steps.with_columns(balanced_weight=0.0))
        self._sums.append(self._summariser.engine.query("classification/range_sums"))

    def exact_series(self, scored: Scored) -> pl.DataFrame:
        if self._steps:
            self._sum_steps()
        engine = self._summariser.engine
        engine.register(range_sums=pl.concat(self._sums))
        exact = engine.query("classification/range_totals")
        if self._tenths:
            tenths = pl.concat(self._tenths, how="diagonal")
            exact = exact.join(self._summariser.exact_losses(tenths, self.group, scored), "series")
        return self._binned.update(exact, "series").with_columns(pl.col("^.*_bound$") * 0)
