"""How a classifier's rows become states, and how those are merged."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, offsets_of, take
from evalcore.aggregate.cells import CELL_SCHEMA, find_cells
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import Members, State
from evalcore.errors import EvalcoreError
from evalcore.sizes import Sizes
from evalcore.sources import Partition, Reading
from evalcore.sources.columns import categorical, has_categories, recoded
from evalcore.sources.source import bundle_tiny_files
from evalcore.tasks.classification.aggregating.confusion import CellCounter, predict
from evalcore.tasks.classification.aggregating.histograms import make_histograms, merge_histograms
from evalcore.tasks.classification.aggregating.resolution import Resolution
from evalcore.tasks.classification.aggregating.stored_scores import BUCKETS, ROWS, scores_name, with_squares
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import LeftOut, Rows, usable_rows
from evalcore.tasks.classification.reading.scores import ROUNDING

BATCHES_PER_BUNDLE = 16
BINS_PER_CELL = 50_000
"""About as many as a large cell's histogram has."""
BUCKET_CYCLE = 1 << 20
LEFT_OUT = pl.Schema({"partition": pl.UInt32(), "reason": pl.String(), "period": pl.Datetime("us"), "rows": pl.Int64()})
RANGES = pl.Schema(
    {"partition": pl.UInt32(), "model": pl.Int32(), "low": pl.Float64(), "high": pl.Float64(), "outside": pl.Int64()}
)


class _Batch(NamedTuple):
    partition: int
    frame: pl.DataFrame
    left_out: LeftOut


@dataclass(frozen=True)
class ClassifierAggregation:
    reading: Reading
    plan: Plan
    at_least: Resolution
    tolerance: float
    keeps_partitions_apart: bool
    """So that a cached state still serves its other partitions when one of them changes."""
    sizes: Sizes

    @property
    def resolution(self) -> str:
        return self.at_least.as_json()

    def aggregate(self, partitions: Sequence[Partition], scratch: Scratch) -> Iterator[State]:
        waiting: list[_Batch] = []
        rows = 0
        for batch in self._batches(partitions):
            if waiting and self._needs_new_state(waiting[-1], batch, rows):
                yield from self._states(waiting, scratch)
                waiting, rows = [], 0
            waiting.append(batch)
            rows += batch.frame.height
        yield from self._states(waiting or [_Batch(0, pl.DataFrame(), LeftOut())], scratch)

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        rows = cells["rows"].to_numpy()
        sizes: Array = (
            np.where(self._are_small(cells, False), rows, rows.clip(max=BINS_PER_CELL)) / self._rows_per_state
        )
        return sizes

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        if not self.plan.scoring_models:
            return {}
        has_only_rows = all(shuffled.keys() <= {ROWS} for shuffled in members.shuffled.values())
        is_small = self._are_small(cells, self.at_least.keeps_rows and has_only_rows).take(members.roles["cell"])
        small, large = (members.subset(np.flatnonzero(side)) for side in (is_small, ~is_small))
        merged, parts = {}, []
        for shuffled, own_cells, roles in small.by_state:
            sizes, rows = shuffled[ROWS].read(own_cells, shuffled[ROWS].columns)
            parts.append(rows | {"cell": np.repeat(roles["cell"], sizes)})
        if parts:
            rows = concatenate(parts)
            merged[ROWS] = Shuffled.store(rows.pop("cell"), cells.height, rows, scratch)
        has_buckets, part_size = self.plan.baseline is not None, self.sizes.rows_per_state
        for number, model in self.plan.scoring_models if large.by_state else ():
            merged |= merge_histograms(
                number, model, large, cells.height, self.at_least, has_buckets, part_size, scratch
            )
        return merged

    @property
    def _rows_per_state(self) -> int:
        columns = sum(len(model.scores) for model in self.plan.models)
        return max(1, min(self.sizes.rows_per_state, self.sizes.scores_per_state // max(1, columns)))

    def _needs_new_state(self, last: _Batch, batch: _Batch, rows: int) -> bool:
        """Types must not change within a state: a float32 score is compared with a threshold in float32."""
        is_full = rows + batch.frame.height > self._rows_per_state
        is_new_file = batch.partition != last.partition and rows > self._rows_per_state // 10
        types = [[dtype.base_type() for dtype in one.frame.dtypes] for one in (last, batch)]
        return is_full or is_new_file or (bool(rows) and types[0] != types[1])

    def _batches(self, partitions: Sequence[Partition]) -> Iterator[_Batch]:
        if not self.keeps_partitions_apart and self.plan.baseline is None:
            for number, (bundle, files) in enumerate(bundle_tiny_files(partitions)):
                yield from (_Batch(number, *rows) for rows in self._bundled_rows(bundle, files))
            return
        for number, partition in enumerate(partitions):
            # A row's bucket follows from its file's name and its place there, so every run gives it the same one.
            place = zlib.crc32(repr(partition.file).rpartition("/")[2].encode()) + (partition.rows or [0])[0]
            for frame, left_out in self._rows(partition):
                if self.plan.baseline is not None:
                    frame = frame.hstack([pl.Series("bucket", _buckets(place, frame.height))])
                yield _Batch(number, frame, left_out)
                place += frame.height

    def _bundled_rows(self, bundle: Partition | None, files: Sequence[Partition]) -> Iterator[Rows]:
        together = []
        with suppress(EvalcoreError):  # one by one, files may differ in their types, and an error names the right one
            together = list(islice(self._rows(bundle), BATCHES_PER_BUNDLE)) if bundle else []
        was_read_to_the_end = 0 < len(together) < BATCHES_PER_BUNDLE
        return iter(together) if was_read_to_the_end else chain.from_iterable(map(self._rows, files))

    def _rows(self, partition: Partition) -> Iterator[Rows]:
        return usable_rows(self.reading.batches(partition, self.plan.columns), self.plan, partition.file)

    def _states(self, batches: Sequence[_Batch], scratch: Scratch) -> Iterator[State]:
        """One for each slicing."""
        if not self.keeps_partitions_apart:
            batches = [batch._replace(partition=0) for batch in batches]
        left_out = [(batch.partition, *key, rows) for batch in batches for key, rows in batch.left_out.items() if rows]
        notes = {"left_out": pl.DataFrame(left_out, LEFT_OUT, orient="row"), "ranges": RANGES.to_frame()}
        if not (batches := [batch for batch in batches if batch.frame.height]):
            yield State(scratch.put_frame(CELL_SCHEMA.to_frame()), {}, _stored(notes, scratch), {})
            return
        rows = _joined(batches)
        scores = {number: _matrix(rows, model.scores) for number, model in self.plan.scoring_models}
        notes["ranges"] = _ranges(batches, scores)
        names = {fixed: column.name for fixed, column in self.plan.columns.items()}
        for slicing, columns in self.plan.tallied_slicings:
            cells, cell_of_row = find_cells(rows, slicing, columns, names)
            if "partition" not in rows:
                cells = cells.with_columns(partition=pl.lit(batches[0].partition, pl.UInt32))
            counts, shuffled = self._summarise(rows, scores, cells, cell_of_row, scratch)
            # Scores that are kept as they are cannot be added up, and one cell's could outgrow memory.
            kept = sum(one.columns["score"].shape[0] for one in shuffled.values() if "score" in one.columns)
            is_mergeable = bool(self.tolerance) and kept < self.sizes.rows_per_state // 20
            yield State(
                scratch.put_frame(cells), _stored(counts, scratch), _stored(notes, scratch), shuffled, is_mergeable
            )
            notes = {name: note.clear() for name, note in notes.items()}

    def _summarise(
        self, rows: pl.DataFrame, scores: dict[int, Array], cells: pl.DataFrame, cell_of_row: Array, scratch: Scratch
    ) -> tuple[dict[str, pl.DataFrame], dict[str, Shuffled]]:
        plan, cell_rows = self.plan, cells["rows"].to_numpy()
        weights = {"weight": rows["weight"].cast(pl.Float64).to_numpy()} if plan.is_weighted else {}
        counter = CellCounter(cell_of_row, cell_rows, with_squares(weights))
        predictions = [predict(model, plan, rows, scores.get(n, np.empty(0))) for n, model in enumerate(plan.models)]
        counts = {"confusion": counter.confusion(predictions)}
        if plan.baseline is not None:
            counts["pairs"] = counter.pairs(predictions, plan.baseline)
        if not scores:
            return counts, {}
        if thresholds := plan.models[0].other_thresholds:
            counts["at_thresholds"] = counter.at_thresholds(scores, sorted(set(thresholds)))
        if plan.scored_classes:
            counts["unnormalized"] = counter.unnormalized(scores)

        columns = {"cell": cell_of_row, **weights} | {scores_name(number): matrix for number, matrix in scores.items()}
        columns |= {"bucket": rows["bucket"].to_numpy()} if "bucket" in rows else {}
        is_small = self._are_small(cells, self.at_least.keeps_rows)
        small, large = (_in_cells(columns, side) for side in (is_small, ~is_small))
        shuffled = {}
        if length(small):
            shuffled[ROWS] = Shuffled.store(small.pop("cell"), cells.height, small, scratch, cell_rows * is_small)
        for number, model in plan.scoring_models if length(large) else ():
            own = large | {"scores": large[scores_name(number)]}
            shuffled |= make_histograms(number, model, own, cell_rows, self.at_least, self.tolerance, scratch)
        return counts, shuffled

    def _are_small(self, cells: pl.DataFrame, all_are: bool) -> Array:
        """Whether each cell keeps its rows. All those of a short series do, and a histogram would save little."""
        if all_are:
            return np.ones(cells.height, np.bool_)
        limit = self.sizes.short_series_rows * max(1, len(self.plan.scored_classes) // 2)
        return (
            cells.select(pl.sum("rows").over("partition", "slicing", "slice", "period") <= limit).to_series().to_numpy()
        )


def _joined(batches: Sequence[_Batch]) -> pl.DataFrame:
    frames = [batch.frame for batch in batches]
    if batches[0].partition != batches[-1].partition:
        frames = [batch.frame.with_columns(partition=pl.lit(batch.partition, pl.UInt32)) for batch in batches]
    if any(frame.dtypes != frames[0].dtypes for frame in frames):  # each file has categories of its own
        shared = {column.name: categorical() for column in frames[0] if has_categories(column)}
        frames = [frame.with_columns(recoded(frame[name], shared[name]) for name in shared) for frame in frames]
    return pl.concat(frames, how="vertical_relaxed", rechunk=False)


def _matrix(rows: pl.DataFrame, columns: Sequence[str]) -> Array:
    """Its shape is (score columns, rows)."""
    return (
        rows[columns[0]].to_numpy()[None, :] if len(columns) == 1 else rows[list(columns)].to_numpy(order="fortran").T
    )


def _ranges(batches: Sequence[_Batch], scores: dict[int, Array]) -> pl.DataFrame:
    """Each model's lowest and highest score, and how many rows have one that is no probability."""
    offsets = offsets_of(np.array([batch.frame.height for batch in batches]))
    ends = {batch.partition: end for batch, end in zip(batches, offsets[1:], strict=True)}
    found = []
    for model, matrix in scores.items():
        for partition, own in zip(ends, np.split(matrix, list(ends.values())[:-1], axis=1), strict=True):
            low, high, outside = float(own.min()), float(own.max()), 0
            if low < -ROUNDING or high > 1 + ROUNDING:
                outside = int(((own < -ROUNDING) | (own > 1 + ROUNDING)).any(axis=0).sum())
            found.append((partition, model, low, high, outside))
    return pl.DataFrame(found, RANGES, orient="row")


def _in_cells(rows: Columns, is_wanted: Array) -> Columns:
    if is_wanted.all() or not is_wanted.any():
        return dict(rows) if is_wanted.all() else take(rows, slice(0))
    return take(rows, np.flatnonzero(is_wanted.take(rows["cell"])))


def _stored(frames: dict[str, pl.DataFrame], scratch: Scratch) -> dict[str, StoredFrame]:
    return {name: scratch.put_frame(frame) for name, frame in frames.items()}


def _buckets(first: int, count: int) -> Array:
    return np.resize(np.roll(_bucket_cycle(), -first), count)


@cache
def _bucket_cycle() -> Array:
    """A fixed random sequence. The legacy generator is the one whose stream NumPy never changes."""
    return np.random.RandomState(0).randint(0, BUCKETS, BUCKET_CYCLE, np.uint8)
