"""From scores to a tally: each cell's scores are sorted, and each run within one bin becomes a row.

With many slices, a hash group-by misses the processor's cache on every row. Sorting does not.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Bins, Floats, margins

SCORES_PER_SORT = 1 << 19
SCORES_PER_WINDOW = 1 << 18
ROWS_PER_FRAME = 1 << 18
LONGEST_TIE = 1 << 10

Columns = dict[str, NDArray[Any]]


def tally_segments(
    blocks: Sequence[Floats], weights: Sequence[Floats], segments: pl.DataFrame, bins: Bins | None
) -> Iterator[pl.DataFrame]:
    """`blocks` have a row for each score column. `segments` says, cell by cell, where in them to look."""
    waiting: list[Columns] = []
    for tally in _tallies(blocks, weights, segments, bins):
        if waiting and (
            sum(len(some["cell"]) for some in waiting) >= ROWS_PER_FRAME or tally.keys() != waiting[0].keys()
        ):
            yield _frame(waiting)
            waiting = []
        waiting.append(tally)
    if waiting:
        yield _frame(waiting)


def _frame(tallies: list[Columns]) -> pl.DataFrame:
    if len(tallies) == 1:
        return pl.DataFrame(tallies[0])
    return pl.DataFrame({name: np.concatenate([tally[name] for tally in tallies]) for name in tallies[0]})


def _tallies(
    blocks: Sequence[Floats], weights: Sequence[Floats], segments: pl.DataFrame, bins: Bins | None
) -> Iterator[Columns]:
    # The work is cut to a size whose memory can be used again, which is far quicker than fresh memory.
    sized = segments.select("cell", "block", "start", "end", size=pl.col("end") - pl.col("start"))
    part_of_cell = pl.col("size").cum_sum() // SCORES_PER_SORT
    for part in sized.with_columns(part=part_of_cell).with_columns(pl.min("part").over("cell")).partition_by("part"):
        spans = part.select("block", "start", "end").rows()
        cells, firsts = np.unique(part["cell"].to_numpy(), return_index=True)
        edges = np.append(0, part["size"].to_numpy().cumsum())[np.append(firsts, part.height)]
        in_order = np.concatenate([weights[block][start:end] for block, start, end in spans]) if weights else None
        step = max(1, 4 * SCORES_PER_SORT // int(edges[-1]))
        for first in range(0, len(blocks[0]), step):
            some = [block[first : first + step] for block in blocks]
            scores = np.concatenate([some[block][:, start:end] for block, start, end in spans], axis=1)
            moved = _sort_within_cells(scores, in_order, edges)
            if bins:
                yield from _tally_sorted(scores, moved, edges, cells, first, bins)
            else:
                yield from _raw_scores(scores, moved, edges, cells, first)


def _raw_scores(
    scores: Floats, weights: Floats | None, edges: NDArray[np.intp], cells: NDArray[Any], first_column: int
) -> Iterator[Columns]:
    """The scores as they are, except that a long tie becomes one weighted row, since no range could split it."""
    sampled = scores.reshape(-1)[::LONGEST_TIE]
    if (sampled[1:] == sampled[:-1]).any():
        for tally in _tally_sorted(scores, weights, edges, cells, first_column, Bins.cut_at([]).exact()):
            weight = tally.get("weight", tally["count"]).astype(np.float64)
            yield {"column": tally["column"], "cell": tally["cell"], "score": tally["score_min"], "weight": weight}
        return
    yield {
        "column": np.repeat(np.arange(len(scores), dtype=np.uint16) + first_column, scores.shape[1]),
        "cell": np.tile(np.repeat(cells, np.diff(edges)), len(scores)),
        "score": scores.reshape(-1),
    } | ({} if weights is None else {"weight": weights.reshape(-1)})


def _sort_within_cells(scores: Floats, weights: Floats | None, edges: NDArray[np.intp]) -> Floats | None:
    """Sort each row of `scores` in place between `edges`, and return the weights in the same order."""
    moved = None if weights is None else np.tile(weights, (len(scores), 1))
    for start, end in pairwise(edges.tolist()):
        cell = scores[:, start:end]
        if moved is not None and weights is not None:
            moved[:, start:end] = weights[start:end].take(cell.argsort())
        cell.sort()
    return moved


def _tally_sorted(
    scores: Floats, weights: Floats | None, edges: NDArray[np.intp], cells: NDArray[Any], first_column: int, bins: Bins
) -> Iterator[Columns]:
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
