"""From raw scores to a tally by cell: each cell's scores are sorted, and each run within one bin becomes a row.

With many slices, a hash group-by misses the processor's cache on every row. Sorting does not.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Bins, Columns, Floats, margins
from evalcore.classification.ordering import in_rank_order
from evalcore.classification.raw_scores import RawScores

SCORES_PER_SORT = 1 << 21
SCORES_PER_WINDOW = 1 << 18
ROWS_PER_FRAME = 1 << 18
LONGEST_TIE = 1 << 10


def tally_scores(slabs: Iterable[RawScores], bins: Bins) -> Iterator[pl.DataFrame]:
    """Rows by `column`, `cell` and score range. The slabs' scores are sorted in place."""
    waiting: list[Columns] = []
    rows = 0
    for raw in slabs:
        for first_column, ordered in _sorted_within_cells(raw):
            for tally in _tally_sorted(ordered, first_column, bins):
                waiting.append(tally)
                rows += len(tally["cell"])
                if rows >= ROWS_PER_FRAME:
                    yield _frame(waiting)
                    waiting, rows = [], 0
    if waiting:
        yield _frame(waiting)


def sorted_scores(raw: RawScores) -> Iterator[Columns]:
    """The scores by `column` and `cell`. A long tie becomes one weighted row, since no range could split it."""
    for first_column, ordered in _sorted_within_cells(raw):
        cells, edges, scores, weights = ordered
        sampled = scores.reshape(-1)[::LONGEST_TIE]
        if (sampled[1:] == sampled[:-1]).any():
            for ties in _tally_sorted(ordered, first_column, Bins.cut_at([]).exact()):
                weight = ties.get("weight", ties["count"]).astype(np.float64)
                yield {"column": ties["column"], "cell": ties["cell"], "score": ties["score_min"], "weight": weight}
            continue
        yield {
            "column": np.repeat(np.arange(len(scores), dtype=np.uint16) + first_column, scores.shape[1]),
            "cell": np.repeat(np.tile(cells, len(scores)), np.tile(np.diff(edges), len(scores))),
            "score": scores.reshape(-1),
        } | ({} if weights is None else {"weight": weights.reshape(-1)})


def _frame(tallies: list[Columns]) -> pl.DataFrame:
    return pl.DataFrame({name: np.concatenate([tally[name] for tally in tallies]) for name in tallies[0]})


def _sorted_within_cells(raw: RawScores) -> Iterator[tuple[int, RawScores]]:
    """A few columns at a time, with the number of the first. Each gets a line of weights in its own order."""
    step = max(1, SCORES_PER_SORT // raw.scores.shape[1])
    for first in range(0, len(raw.scores), step):
        scores, weights = raw.scores[first : first + step], None
        if raw.weights is None:
            for start, end in pairwise(raw.edges.tolist()):
                scores[:, start:end].sort()
        else:
            weights = np.empty(scores.shape)
            cell = np.repeat(np.arange(len(raw.cells), dtype=np.int32), np.diff(raw.edges))
            for line, moved in zip(scores, weights, strict=True):
                rows = in_rank_order(cell, {"score": -line, "weight": raw.weights}).rows
                line[:], moved[:] = -rows["score"], rows["weight"]
        yield first, raw._replace(scores=scores, weights=weights)


def _tally_sorted(ordered: RawScores, first_column: int, bins: Bins) -> Iterator[Columns]:
    cells, edges, scores, weights = ordered
    columns, length = scores.shape
    cell_starts = (np.arange(columns)[:, None] * length + edges[:-1]).ravel()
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
    begins = np.zeros(len(scores) + 1, np.bool_)
    for key in bins.keys(scores, margin).values():
        begins[1:-1] |= key[1:] != key[:-1]
    begins[breaks] = begins[0] = begins[-1] = True
    edges = np.flatnonzero(begins)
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
