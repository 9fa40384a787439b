"""From blocks of rows to a tally."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.labels import label_text
from evalcore.slices import MOST_SLICES, SLICE_ORDER, refuse_too_many, slice_keys
from evalcore.sources.columns import categorical
from evalcore.tasks.classification.arrays import Columns, Floats
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.cell_tally import sort_cells, tally_cells
from evalcore.tasks.classification.grouping import Groups, group_rows
from evalcore.tasks.classification.outcomes import OUTCOME_SUMS, count_outcomes, predictions
from evalcore.tasks.classification.plan import Plan
from evalcore.tasks.classification.raw_scores import ROWS_PER_SLAB, RawScores, are_long, join_segments
from evalcore.tasks.classification.rows import Rows
from evalcore.tasks.classification.sorted_runs import ROWS_PER_RUN
from evalcore.tasks.classification.tally import CELL_KEYS, MOST_CLASSES, Tally

BYTES_PER_BATCH = 88 << 20
BYTES_PER_SEGMENT = 100
BYTES_PER_CELL = 8 << 20
"""With this much to sort in each cell, waiting for more rows would hardly shrink the tally."""
MICROSECONDS_PER_HOUR = 3_600_000_000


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


class Batch:
    """Collects blocks, each rearranged so that a cell's rows lie side by side."""

    def __init__(self, plan: Plan, bins: Sequence[Bins] | None, joins_all: bool) -> None:
        self.plan, self.bins, self.joins_all = plan, bins, joins_all
        self.bytes = 0
        self._room = _THREAD.room
        self._labels = categorical()
        self.blocks: list[_Segments] = []
        self.weights: list[Floats] = []
        self.scores: list[list[Floats]] = [[] for _ in self.plan.models]
        self.left_out: Counter[tuple[Any, ...]] = Counter()

    def takes(self, block: pl.DataFrame) -> bool:
        """Not if it is full, nor if the scores' types change: a cached piece must not be widened by its neighbours."""
        if self.blocks and block.height and self._changes_types(block):
            return False
        cells = sum(block.keys.height for block in self.blocks[-len(self.plan.tallied_slicings) :])
        return self.bytes <= min(BYTES_PER_BATCH, cells * BYTES_PER_CELL)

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
            counts = count_outcomes(choices, labels.cast(self._labels) if model.prediction else labels, weights, edges)
            if model.prediction:
                refuse_too_many(counts["predicted"], self.plan.columns[model.prediction].name, "classes", MOST_CLASSES)
            outcomes.append(counts)
            self.bytes += scores.nbytes + int(counts.estimated_size())
        self.bytes += BYTES_PER_SEGMENT * len(edges)
        return outcomes

    def _changes_types(self, block: pl.DataFrame) -> bool:
        pairs = zip(self.plan.models, self.scores, strict=True)
        return any(_score_type(map(block.get_column, model.scores)) != kept[-1].dtype for model, kept in pairs)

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
            if self.bins:
                slabs = join_segments(blocks, self.weights, segments, ROWS_PER_SLAB)
                ordered = chain.from_iterable(map(sort_cells, slabs))
                yield from zip(repeat(number), tally_cells(ordered, self.bins[number]))
            elif self.joins_all or not are_long(segments["size"], len(model.scores)):
                rows = ROWS_PER_RUN if self.joins_all else ROWS_PER_SLAB
                yield from zip(repeat(number), join_segments(blocks, self.weights, segments, rows))
            else:
                yield from zip(repeat(number), self._as_they_are(blocks, cell_of_segment))

    def _as_they_are(self, blocks: list[Floats], cell_of_segment: NDArray[np.uint32]) -> Iterator[RawScores]:
        cells = np.split(cell_of_segment, np.cumsum([block.keys.height for block in self.blocks]))
        return map(RawScores, cells, (block.edges for block in self.blocks), blocks, self.weights or repeat(None))


def _score_type(columns: Iterable[pl.Series]) -> type[np.floating[Any]]:
    return np.float32 if all(isinstance(column.dtype, pl.Float32) for column in columns) else np.float64


def score_matrix(columns: Sequence[pl.Series], groups: Groups, allocate: Callable[..., Floats] = np.empty) -> Floats:
    matrix = allocate((len(columns), int(groups.edges[-1])), _score_type(columns))
    for line, column in zip(matrix, columns, strict=True):
        groups.arrange(column, line)
    return matrix
