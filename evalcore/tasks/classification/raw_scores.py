"""Scores as they were read, with each cell's side by side."""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.spill import KeptArray, Scratch
from evalcore.tasks.classification.arrays import Columns, Floats, as_columns, changes, spans

ROWS_PER_SLAB = 1 << 19
"""The work is cut to a size whose memory can be used again, which is far quicker than fresh memory."""
LONG_SEGMENT = 400


class RawScores(NamedTuple):
    cells: NDArray[Any]
    edges: NDArray[np.intp]
    """Where each cell's rows start, and where the last one's end."""
    scores: Floats
    """One line for each score column."""
    weights: Floats | None = None

    def renumbered(self, cells: pl.Series) -> Iterator["RawScores"]:
        """With new numbers for its cells. Those of one number are joined, and those of none are dropped."""
        if cells.n_unique() == len(cells) and not cells.has_nulls():
            return iter([self._replace(cells=cells.to_numpy())])
        places = pl.DataFrame({"cell": cells, "start": self.edges[:-1], "size": np.diff(self.edges)})
        segments = as_columns(places.drop_nulls().with_columns(block=0).sort("cell"))
        weights = [] if self.weights is None else [self.weights]
        return join_segments([self.scores], weights, segments, self.scores.size) if cells.count() else iter(())


def join_segments(
    blocks: Sequence[Floats], weights: Sequence[Floats], segments: Columns, rows_per_slab: int
) -> Iterator[RawScores]:
    """`segments` says, cell by cell, where in `blocks` to look: the `cell`, `block`, `start` and `size` of each."""
    cells, sizes = segments["cell"], segments["size"]
    edges = np.append(0, sizes.cumsum())
    firsts = changes(cells)
    slabs = firsts[changes(edges[firsts] // rows_per_slab)]
    for first, last in pairwise([*slabs.tolist(), len(cells)]):
        places = [segments[name][first:last] for name in ("block", "start", "size")]
        starts = first + changes(cells[first:last])
        yield RawScores(
            cells[starts],
            edges[np.append(starts, last)] - edges[first],
            _gathered(blocks, *places),
            _gathered(weights, *places) if weights else None,
        )


class ScoreStore:
    """One model's raw scores, which move to disk when they are many. Threads may add to it at the same time."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._lock = threading.Lock()
        self._dtype: np.dtype[Any] = np.dtype(np.float32)
        self._scores: list[KeptArray] = []
        self._weights: list[KeptArray] = []
        self._segments: list[pl.DataFrame] = []

    def add(self, raw: RawScores) -> None:
        scores = self._scratch.put_array(raw.scores)
        weights = [] if raw.weights is None else [self._scratch.put_array(raw.weights)]
        # A long cell becomes several segments, since a segment is read whole.
        edges = np.union1d(raw.edges, np.arange(0, raw.edges[-1], ROWS_PER_SLAB))
        cells = raw.cells[np.searchsorted(raw.edges, edges[:-1], "right") - 1]
        segments = {"cell": cells, "start": edges[:-1], "size": np.diff(edges)}
        with self._lock:
            self._segments.append(pl.DataFrame(segments | {"slab": np.full(len(cells), len(self._scores), np.int32)}))
            self._dtype = np.promote_types(self._dtype, raw.scores.dtype)
            self._scores.append(scores)
            self._weights += weights

    @cached_property
    def segments(self) -> pl.DataFrame:
        """Where each `cell` has rows: the `slab`, `start` and `size`."""
        return pl.concat(self._segments, rechunk=True)

    def read(self, segments: Columns, columns: slice) -> tuple[Floats, Floats | None]:
        """The scores and weights of `segments`, which are sorted by their slab."""
        slabs, starts, sizes = segments["slab"], segments["start"], segments["size"]
        edges = np.append(0, sizes.cumsum())
        scores = np.empty((columns.stop - columns.start, edges[-1]), self._dtype)
        weights = np.empty(edges[-1]) if self._weights else None
        # One slab at a time, since each takes a file descriptor while it is in use.
        for first, last in pairwise([*changes(slabs).tolist(), len(slabs)]):
            rows, place = _rows(starts[first:last], sizes[first:last]), slice(edges[first], edges[last])
            scores[:, place] = _taken(self._scores[slabs[first]][columns], rows)
            if weights is not None:
                weights[place] = _taken(self._weights[slabs[first]][:], rows)
        return scores, weights


def are_long(sizes: NDArray[Any], columns: int) -> bool:
    """Whether segments of these sizes are worth handling one by one."""
    return bool(sizes.mean() * columns >= LONG_SEGMENT)


def _rows(starts: NDArray[Any], sizes: NDArray[Any]) -> slice | NDArray[np.intp]:
    ends = starts + sizes
    return slice(starts[0], ends[-1]) if (starts[1:] == ends[:-1]).all() else spans(starts, sizes)


def _taken(values: Floats, rows: slice | NDArray[np.intp]) -> Floats:
    return values[..., rows] if isinstance(rows, slice) else values.take(rows, axis=-1)


def _gathered(blocks: Sequence[Floats], block: NDArray[Any], starts: NDArray[Any], sizes: NDArray[Any]) -> Floats:
    if are_long(sizes, blocks[0][..., :1].size):
        places = zip(block.tolist(), starts.tolist(), (starts + sizes).tolist(), strict=True)
        return np.concatenate([blocks[number][..., start:end] for number, start, end in places], axis=-1)
    # Short segments are fetched block by block, and then put in their places.
    order = np.lexsort((starts, block))
    runs = np.split(order, changes(block[order])[1:])
    by_block = np.concatenate([_taken(blocks[block[run[0]]], _rows(starts[run], sizes[run])) for run in runs], axis=-1)
    fetched_at = np.empty_like(sizes)
    fetched_at[order] = sizes[order].cumsum() - sizes[order]
    return by_block.take(spans(fetched_at, sizes), axis=-1)
