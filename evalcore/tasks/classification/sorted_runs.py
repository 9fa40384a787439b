"""The first half of an external sort: scores go to disk in sorted runs, and come back one range at a time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.spill import KeptArray, Scratch
from evalcore.tasks.classification.arrays import Columns, Floats, as_columns
from evalcore.tasks.classification.bins import Bins, rounded_up
from evalcore.tasks.classification.cell_tally import SortedCells, tally_cells
from evalcore.tasks.classification.ordering import in_rank_order

ROWS_PER_RUN = 1 << 21
FEW_RUNS = 8
LONGEST_TIE = 1 << 10


class SortedRuns:
    """One model's scores, by `column` and `cell`. Threads may add to it at the same time."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._runs: list[dict[str, KeptArray]] = []
        self._edges: list[NDArray[np.intp]] = []

    def add(self, ordered: SortedCells) -> None:
        for rows in _as_rows(ordered):
            scores = rows["score"]
            starts = np.flatnonzero(scores[1:] < scores[:-1]) + 1
            if len(starts) >= FEW_RUNS:  # one sorted run is quicker to cut up than many
                falling = in_rank_order(np.zeros(1, np.int32), rows).rows
                rows, starts = {name: values[::-1] for name, values in falling.items()}, starts[:0]
            for first, last in pairwise([0, *starts.tolist(), len(scores)]):
                self._runs.append({name: self._kept(values[first:last]) for name, values in rows.items()})

    def cut_at(self, boundaries: Floats) -> None:
        """Range 0 lies below the first boundary, and each boundary starts another."""
        for run in self._runs:
            scores = run["score"][:]
            inner = np.searchsorted(scores, rounded_up(boundaries, scores.dtype))
            self._edges.append(np.concatenate([[0], inner, [len(scores)]]))

    def read(self, number: int) -> Columns:
        """The rows of one range."""
        stretches = [
            (run, slice(*edges[number : number + 2])) for run, edges in zip(self._runs, self._edges, strict=True)
        ]
        stretches = [(run, rows) for run, rows in stretches if rows.start < rows.stop]

        def pieces(name: str) -> Iterator[Floats]:
            for run, rows in stretches:
                yield run[name][rows] if name in run else np.ones(rows.stop - rows.start, np.int64)  # a count or weight

        return {name: np.concatenate(list(pieces(name))) for name in {name for run, _ in stretches for name in run}}

    def _kept(self, values: Floats) -> KeptArray:
        if values[0] == values[-1] and (values == values[0]).all():
            return np.broadcast_to(values[0], len(values))  # which takes no room
        return self._scratch.put_array(values)


def _as_rows(ordered: SortedCells) -> Iterator[Columns]:
    """A long tie becomes one weighted row, since no range could split it."""
    first_column, cells, _, scores, weights = ordered
    sampled = scores.reshape(-1)[::LONGEST_TIE]
    if (sampled[1:] == sampled[:-1]).any():
        for ties in tally_cells([ordered], Bins.cut_at([]).exact()):
            weight = pl.col("weight" if "weight" in ties else "count").cast(pl.Float64)
            yield as_columns(ties.select("column", "cell", "count", score="score_min", weight=weight))
        return
    cell_starts = ordered.flat_starts()
    column = np.repeat(np.arange(len(scores), dtype=np.uint16) + first_column, len(cells))
    cell = np.tile(cells, len(scores))
    for start in range(0, scores.size, ROWS_PER_RUN):
        some = slice(start, min(start + ROWS_PER_RUN, scores.size))
        sizes = np.diff(cell_starts.clip(some.start, some.stop), append=some.stop)
        rows = {"column": np.repeat(column, sizes), "cell": np.repeat(cell, sizes), "score": scores.reshape(-1)[some]}
        yield rows if weights is None else rows | {"weight": weights.reshape(-1)[some]}
