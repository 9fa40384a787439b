"""One pass over a chunk of the input, which reduces its rows to tallies.

A *cell* is the rows that share a slice, a period and a true label. Everything is counted by cell.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.classification.bins import Bins, Columns, Floats
from evalcore.classification.cell_tally import sort_cells, tally_cells
from evalcore.classification.grouping import Groups, group_rows
from evalcore.classification.outcomes import OUTCOME_SUMS, count_outcomes, predictions
from evalcore.classification.plan import Plan
from evalcore.classification.raw_scores import ROWS_PER_SLAB, RawScores, are_long, join_segments
from evalcore.classification.rows import Rows, usable_rows
from evalcore.errors import EvalcoreError
from evalcore.labels import label_text
from evalcore.slices import MOST_SLICES, SLICE_ORDER, refuse_too_many, slice_keys
from evalcore.sources import Piece, Reading
from evalcore.sources.source import bundle_tiny_files

MOST_CLASSES = 50_000
BYTES_PER_BATCH = 88 << 20
BLOCKS_PER_BUNDLE = 16
BYTES_PER_SEGMENT = 100
BYTES_PER_CELL = 8 << 20
"""With this much to sort in each cell, waiting for more rows would hardly shrink the tally."""
MICROSECONDS_PER_HOUR = 3_600_000_000
CELL_KEYS = ["slicing", "slice", "period", "label"]


class Tally(NamedTuple):
    cells: pl.DataFrame
    """`piece` and the `CELL_KEYS`. The other frames refer to a cell by its position here."""
    outcomes: pl.DataFrame
    """Rows by `model`, `cell` and `predicted` label."""
    left_out: pl.DataFrame
    """Rows by `piece`, `reason` and `period`."""
    scores: Iterable[tuple[int, pl.DataFrame | RawScores]]
    """A model's number, and its scores: raw, or as rows by `column`, `cell` and score range. Ranges may repeat."""


@dataclass(frozen=True)
class TallyJob:
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    bins: Sequence[Bins] | None
    """For each model. None asks for the raw scores."""
    keeps_pieces_apart: bool = False
    joins_all: bool = False
    """Whether raw scores come in as few slabs as can be, and not in those that are quickest to make."""

    def tallies(self) -> Iterator[Tally]:
        """Use up each one's scores before asking for the next."""
        batch = _Batch(self)
        for number, rows in self._numbered_rows():
            if batch.is_full:
                yield batch.finish()
                batch = _Batch(self)
            batch.add(rows, number)
        yield batch.finish()

    def _numbered_rows(self) -> Iterator[tuple[int, Rows]]:
        if self.keeps_pieces_apart:
            yield from ((number, rows) for number, piece in enumerate(self.pieces) for rows in self._rows(piece))
            return
        for bundle, pieces in bundle_tiny_files(self.pieces):
            together = []
            # One by one, files may differ in their types, and an error names the right one.
            with suppress(EvalcoreError):
                together = list(islice(self._rows(bundle), BLOCKS_PER_BUNDLE)) if bundle else []
            is_whole = 0 < len(together) < BLOCKS_PER_BUNDLE
            yield from ((0, rows) for rows in (together if is_whole else chain.from_iterable(map(self._rows, pieces))))

    def _rows(self, piece: Piece) -> Iterator[Rows]:
        return usable_rows(self.reading.blocks(piece, self.plan.columns), self.plan, piece.file)


class _Segments(NamedTuple):
    """A *segment* is one cell's share of one block. These are a block's segments under one slicing."""

    piece: int
    slicing: int
    keys: pl.DataFrame
    edges: NDArray[np.intp]
    outcomes: list[pl.DataFrame]


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Each batch's scores overwrite the last one's, since fresh memory is slow.
        self.room = np.empty(BYTES_PER_BATCH, np.uint8)


_THREAD = _PerThread()


class _Batch:
    """Collects blocks, each rearranged so that a cell's rows lie side by side."""

    def __init__(self, job: TallyJob) -> None:
        self.plan, self.bins, self.joins_all = job.plan, job.bins, job.joins_all
        self.bytes = 0
        self._room = _THREAD.room
        self.blocks: list[_Segments] = []
        self.weights: list[Floats] = []
        self.scores: list[list[Floats]] = [[] for _ in self.plan.models]
        self.left_out: Counter[tuple[Any, ...]] = Counter()

    @property
    def is_full(self) -> bool:
        cells = sum(block.keys.height for block in self.blocks[-len(self.plan.tallied_slicings) :])
        return self.bytes > min(BYTES_PER_BATCH, cells * BYTES_PER_CELL)

    def add(self, rows: Rows, piece: int) -> None:
        self.left_out.update({(piece, *key): count for key, count in rows.left_out.items() if count})
        if rows.frame.height:
            for slicing, names in self.plan.tallied_slicings:
                keys = [rows.frame[name] for name in ("label", "period", *names) if name in self.plan.columns]
                groups = group_rows([self._compact(key) for key in keys])
                firsts = pl.DataFrame(key.gather(groups.first_rows) for key in keys)
                self._refuse_identifiers(firsts, names)
                self.blocks.append(_Segments(piece, slicing, firsts, groups.edges, self._keep(rows.frame, groups)))

    def _keep(self, block: pl.DataFrame, groups: Groups) -> list[pl.DataFrame]:
        """Store a block's scores and weights in the groups' order, and return each model's outcomes by segment."""
        edges, weights = groups.edges, None
        if self.plan.is_weighted:
            weights = groups.arrange(block["weight"].cast(pl.Float64))
            self.weights.append(weights)
            self.bytes += weights.nbytes
        outcomes = []
        for model, kept in zip(self.plan.models, self.scores, strict=True):
            kept.append(scores := score_matrix(list(map(block.get_column, model.scores)), groups, self._allocate))
            choices, labels = predictions(model, self.plan.scored_classes, scores, block, groups)
            counts = count_outcomes(choices, labels, weights, edges)
            if model.prediction:
                refuse_too_many(counts["predicted"], self.plan.columns[model.prediction].name, "classes", MOST_CLASSES)
            outcomes.append(counts)
            self.bytes += scores.nbytes + int(counts.estimated_size())
        self.bytes += BYTES_PER_SEGMENT * len(edges)
        return outcomes

    def _compact(self, key: pl.Series) -> pl.Series:
        """Periods start on whole hours or days, and numbers that lie close together are quicker to group by."""
        if key.name != "period":
            return key
        hours = 1 if self.plan.period == "hour" else 24
        return pl.Series(key.to_physical().to_numpy() // (hours * MICROSECONDS_PER_HOUR))

    def _allocate(self, shape: tuple[int, int], dtype: type[np.floating[Any]]) -> Floats:
        size = shape[0] * shape[1] * dtype().nbytes
        if size > len(self._room):
            return np.empty(shape, dtype)
        taken, self._room = self._room[:size], self._room[-(-size // 64) * 64 :]
        return taken.view(dtype).reshape(shape)

    def _refuse_identifiers(self, keys: pl.DataFrame, slice_names: Sequence[str]) -> None:
        refuse_too_many(keys["label"], self.plan.columns["label"].name, "classes", MOST_CLASSES)
        for name in slice_names:
            refuse_too_many(keys[name], self.plan.columns[name].name, "slices", MOST_SLICES)

    def finish(self) -> Tally:
        left_out = pl.DataFrame(
            [(*key, count) for key, count in self.left_out.items()],
            {"piece": pl.UInt32, "reason": pl.String, "period": pl.Datetime("us"), "rows": pl.Int64},
            orient="row",
        )
        if not self.blocks:
            return Tally(pl.DataFrame(), pl.DataFrame(), left_out, [])
        cells, cell_of_segment = self._cells()
        return Tally(cells, self._outcomes(cell_of_segment), left_out, self._scores(cell_of_segment))

    def _cells(self) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
        """The cells with their keys as text, and the cell of each segment. Each distinct key is converted once."""
        alike: defaultdict[tuple[int, str], list[pl.DataFrame]] = defaultdict(list)
        first = 0
        for block in self.blocks:
            plain = block.keys.cast({pl.selectors.categorical(): pl.String}).with_row_index("segment", first)
            alike[block.slicing, str(plain.dtypes)].append(plain.with_columns(piece=pl.lit(block.piece, pl.UInt32)))
            first += plain.height
        frames = []
        for (slicing, _), blocks in alike.items():
            keys = pl.concat(blocks).group_by(pl.exclude("segment")).agg("segment")
            frames.append(
                keys.select(
                    "segment",
                    "piece",
                    slicing=pl.lit(slicing, pl.UInt32),
                    label=label_text(keys["label"]),
                    period=keys["period"] if "period" in keys else pl.lit(None, pl.Datetime("us")),
                    **slice_keys(keys.drop("segment", "piece", "label", "period", strict=False).get_columns()),
                )
            )
        # In the order of the views, a view's scores can later be read in one piece.
        named = pl.concat(frames).sort("piece", *SLICE_ORDER, "period", "label")
        is_first = named.select(pl.struct("piece", *CELL_KEYS).is_first_distinct()).to_series()
        places = named.select("segment", cell=is_first.cum_sum() - 1).explode("segment")
        cell_of_segment = np.empty(first, np.uint32)
        cell_of_segment[places["segment"].to_numpy()] = places["cell"].to_numpy()
        return named.filter(is_first).drop("segment"), cell_of_segment

    def _outcomes(self, cell_of_segment: NDArray[np.uint32]) -> pl.DataFrame:
        firsts = np.cumsum([0, *(block.keys.height for block in self.blocks[:-1])])
        frames = []
        for model in range(len(self.plan.models)):
            counts = [block.outcomes[model] for block in self.blocks]
            joined = pl.concat(counts)
            segment = joined["segment"].to_numpy() + np.repeat(firsts, list(map(len, counts)))
            sums = (
                joined.drop("segment").with_columns(cell=cell_of_segment[segment]).group_by("cell", "predicted").sum()
            )
            if not self.plan.is_weighted:
                sums = sums.with_columns(pl.col("count").cast(pl.Float64).alias(name) for name in OUTCOME_SUMS[1:])
            frames.append(sums.cast({"predicted": pl.String}).with_columns(model=pl.lit(model, pl.UInt32)))
        return pl.concat(frames).select("model", "cell", "predicted", *OUTCOME_SUMS)

    def _scores(self, cell_of_segment: NDArray[np.uint32]) -> Iterator[tuple[int, pl.DataFrame | RawScores]]:
        by_cell = group_rows([pl.Series(cell_of_segment)])
        segments: Columns = {
            "cell": cell_of_segment,
            "block": np.repeat(np.arange(len(self.blocks)), [block.keys.height for block in self.blocks]),
            "start": np.concatenate([block.edges[:-1] for block in self.blocks]),
            "size": np.concatenate([np.diff(block.edges) for block in self.blocks]),
        }
        segments = {name: by_cell.arrange(pl.Series(values)) for name, values in segments.items()}
        for number, model in enumerate(self.plan.models):
            blocks, self.scores[number] = self.scores[number], []
            if not model.scores:
                continue
            slabs = join_segments(blocks, self.weights, segments, BYTES_PER_BATCH if self.joins_all else ROWS_PER_SLAB)
            if not (self.bins or self.joins_all) and are_long(segments["size"], len(model.scores)):
                slabs = self._as_they_are(blocks, cell_of_segment)
            ordered = chain.from_iterable(map(sort_cells, slabs))
            for scores in tally_cells(ordered, self.bins[number]) if self.bins else slabs:
                yield number, scores

    def _as_they_are(self, blocks: list[Floats], cell_of_segment: NDArray[np.uint32]) -> Iterator[RawScores]:
        cells = np.split(cell_of_segment, np.cumsum([block.keys.height for block in self.blocks]))
        return map(RawScores, cells, (block.edges for block in self.blocks), blocks, self.weights or repeat(None))


def score_matrix(columns: Sequence[pl.Series], groups: Groups, allocate: Callable[..., Floats] = np.empty) -> Floats:
    is_narrow = all(isinstance(column.dtype, pl.Float32) for column in columns)
    matrix = allocate((len(columns), int(groups.edges[-1])), np.float32 if is_narrow else np.float64)
    for line, column in zip(matrix, columns, strict=True):
        groups.arrange(column, line)
    return matrix
