"""From raw scores to a tally by cell: each cell's scores are sorted, and each run within one bin becomes a row.

With many slices, a hash group-by misses the processor's cache on every row. Sorting does not.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.tasks.classification.arrays import Columns, Floats, beginnings, stacked
from evalcore.tasks.classification.bins import Bins, margins
from evalcore.tasks.classification.ordering import in_rank_order
from evalcore.tasks.classification.raw_scores import RawScores

SCORES_PER_SORT = 1 << 21
SCORES_PER_WINDOW = 1 << 18
ROWS_PER_FRAME = 1 << 18


class SortedCells(NamedTuple):
    """Some columns of `RawScores`, rising within each cell. Each column has a line of weights in its own order."""

    first_column: int
    cells: NDArray[Any]
    edges: NDArray[np.intp]
    scores: Floats
    weights: Floats | None

    def flat_starts(self) -> NDArray[np.intp]:
        """Where each cell of each column starts, once the columns are laid end to end."""
        columns, length = self.scores.shape
        return np.ravel(np.arange(columns)[:, None] * length + self.edges[:-1])


def tally_cells(parts: Iterable[SortedCells], bins: Bins) -> Iterator[pl.DataFrame]:
    """Rows by `column`, `cell` and score range."""
    waiting: list[Columns] = []
    rows = 0
    for ordered in parts:
        for tally in _tally_sorted(ordered, bins):
            waiting.append(tally)
            rows += len(tally["cell"])
            if rows >= ROWS_PER_FRAME:
                yield stacked(waiting)
                waiting, rows = [], 0
    if waiting:
        yield stacked(waiting)


def sort_cells(raw: RawScores) -> Iterator[SortedCells]:
    """A few columns at a time, and in place."""
    step = max(1, SCORES_PER_SORT // raw.scores.shape[1])
    for first in range(0, len(raw.scores), step):
        scores, weights = raw.scores[first : first + step], None
        if raw.weights is None:
            for start, end in pairwise(raw.edges.tolist()):
                scores[:, start:end].sort()
        else:
            weights = np.empty(scores.shape)
            last_cell_first = np.repeat(-np.arange(len(raw.cells), dtype=np.int32), np.diff(raw.edges))
            for line, moved in zip(scores, weights, strict=True):
                rows = in_rank_order(last_cell_first, {"score": line, "weight": raw.weights}).rows
                line[:], moved[:] = rows["score"][::-1], rows["weight"][::-1]
        yield SortedCells(first, raw.cells, raw.edges, scores, weights)


def _tally_sorted(ordered: SortedCells, bins: Bins) -> Iterator[Columns]:
    first_column, cells, _, scores, weights = ordered
    cell_starts = ordered.flat_starts()
    for start in range(0, scores.size, SCORES_PER_WINDOW):
        window = slice(start, start + SCORES_PER_WINDOW)
        first, last = np.searchsorted(cell_starts, [start + 1, window.stop])
        breaks = cell_starts[first:last] - start
        tally, starts = _tally_window(
            scores.reshape(-1)[window], None if weights is None else weights.reshape(-1)[window], breaks, bins
        )
        column, cell = np.divmod(np.arange(first - 1, last), len(cells))
        runs = np.diff(np.searchsorted(starts, breaks), prepend=0, append=len(starts))
        column = (column + first_column).astype(np.uint16)
        yield {"column": np.repeat(column, runs), "cell": np.repeat(cells[cell], runs), **tally}


def _tally_window(
    scores: Floats, weights: Floats | None, breaks: NDArray[np.intp], bins: Bins
) -> tuple[Columns, NDArray[np.intp]]:
    margin = margins(scores)
    edges = np.flatnonzero(beginnings(len(scores), breaks, bins.keys(scores, margin).values()))
    starts = edges[:-1]
    with np.errstate(over="ignore", invalid="ignore"):  # margins matter only for scores from 0 to 1
        weighted = margin.astype(np.float64, copy=False) if weights is None else margin * weights
        tally = {
            "score_min": scores.take(starts),
            "score_max": scores.take(edges[1:] - 1),
            "count": np.diff(edges),
            "margin": np.add.reduceat(weighted, starts),
        }
    if weights is not None:
        tally["weight"] = np.add.reduceat(weights, starts)
        tally["weight_squares"] = np.add.reduceat(weights * weights, starts)
    return tally, starts
