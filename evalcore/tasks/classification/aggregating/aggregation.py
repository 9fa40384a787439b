"""How a classifier's rows become states, and how those are merged."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, take
from evalcore.aggregate.cells import CELL_SCHEMA, find_cells
from evalcore.aggregate.notes import LEFT_OUT, period_sizes
from evalcore.aggregate.scratch import Scratch, StoredFrame
from evalcore.aggregate.shuffle import Shuffled
from evalcore.aggregate.state import Members, State
from evalcore.errors import EvalcoreError
from evalcore.sizes import Sizes
from evalcore.sources import Partition, Reading
from evalcore.sources.columns import categorical, has_categories, recoded
from evalcore.sources.source import bundle_tiny_files
from evalcore.tasks.classification.aggregating.confusion import CellCounter
from evalcore.tasks.classification.aggregating.histograms import make_histograms, merge_histograms
from evalcore.tasks.classification.aggregating.ranges import RANGES, score_ranges
from evalcore.tasks.classification.aggregating.resolution import Resolution
from evalcore.tasks.classification.aggregating.stored_scores import (
    BINS_PER_CELL,
    BUCKETS,
    ROWS,
    binned_cells,
    scores_name,
    with_squares,
)
from evalcore.tasks.classification.reading.plan import Plan
from evalcore.tasks.classification.reading.rows import LeftOut, Rows, usable_rows, valid_name

BATCHES_PER_BUNDLE = 16
BUCKET_CYCLE = 1 << 20
NO_NOTES = {
    "left_out": LEFT_OUT.to_frame(),
    "ranges": RANGES.to_frame(),
    "periods": period_sizes(CELL_SCHEMA.to_frame()),
}


class _Batch(NamedTuple):
    partition: int
    frame: pl.DataFrame
    left_out: LeftOut
    skipped: pl.DataFrame | None = None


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
            rows += batch.frame.height + (0 if batch.skipped is None else batch.skipped.height)
        yield from self._states(waiting or [_Batch(0, pl.DataFrame(), LeftOut())], scratch)

    def merged_sizes(self, cells: pl.DataFrame) -> Array:
        rows = cells["rows"].to_numpy()
        is_small = self._are_short(cells) | self._are_of_small_input(cells)
        return np.asarray(np.where(is_small, rows, rows.clip(max=BINS_PER_CELL)) / self._rows_per_state)

    def merge(self, cells: pl.DataFrame, members: Members, scratch: Scratch) -> dict[str, Shuffled]:
        population = cells["population"][0]
        if population == self.plan.skipped_population or not (plan := self.plan.of(population)).scoring_models:
            return {}
        is_small = self._are_short(cells) | self._are_of_small_input(cells)
        is_small[members.roles["cell"][binned_cells(members)]] = False
        is_small = is_small.take(members.roles["cell"])
        small, large = (members.subset(np.flatnonzero(side)) for side in (is_small, ~is_small))
        merged, parts = {}, []
        for shuffled, own_cells, roles in small.by_state:
            sizes, rows = shuffled[ROWS].read(own_cells, shuffled[ROWS].columns)
            parts.append(rows | {"cell": np.repeat(roles["cell"], sizes)})
        if parts:
            rows = concatenate(parts)
            merged[ROWS] = Shuffled.store(rows.pop("cell"), cells.height, rows, scratch)
        has_buckets, part_size = plan.baseline is not None, self.sizes.rows_per_state
        for number, model in plan.scoring_models if large.by_state else ():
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
        # A cached state is loaded whole for any of its files, so it is kept to few of them.
        enough = self._rows_per_state // (10 if self.keeps_partitions_apart else 3)
        is_new_file = batch.partition != last.partition and rows > enough
        types = [{column.name: column.dtype.base_type() for column in one.frame} for one in (last, batch)]
        return is_full or is_new_file or (bool(rows) and types[0] != types[1])

    def _batches(self, partitions: Sequence[Partition]) -> Iterator[_Batch]:
        if not self.keeps_partitions_apart and self.plan.baseline is None:
            for number, (bundle, files) in enumerate(bundle_tiny_files(partitions)):
                yield from (_Batch(number, *rows) for rows in self._bundled_rows(bundle, files))
            return
        for number, partition in enumerate(partitions):
            # A row's bucket follows from its file's name and its place there, so every run gives it the same one.
            place = zlib.crc32(repr(partition.file).rpartition("/")[2].encode()) + (partition.rows or [0])[0]
            for frame, left_out, skipped in self._rows(partition):
                if self.plan.baseline is not None:
                    frame = frame.hstack([pl.Series("bucket", _buckets(place, frame.height))])
                yield _Batch(number, frame, left_out, skipped)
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
        """One for each population and slicing, and at least one."""
        if not self.keeps_partitions_apart:
            batches = [batch._replace(partition=0) for batch in batches]
        left_out = [(batch.partition, *key, rows) for batch in batches for key, rows in batch.left_out.items() if rows]
        states = self._states_of_populations(batches, scratch)
        first = next(states, None) or State(
            scratch.put_frame(CELL_SCHEMA.to_frame()), {}, _stored(NO_NOTES, scratch), {}
        )
        yield replace(
            first, notes=first.notes | {"left_out": scratch.put_frame(pl.DataFrame(left_out, LEFT_OUT, orient="row"))}
        )
        yield from states

    def _states_of_populations(self, batches: Sequence[_Batch], scratch: Scratch) -> Iterator[State]:
        if usable := [(batch.partition, batch.frame) for batch in batches if batch.frame.height]:
            rows = _joined(usable)
            for number, population in enumerate(self.plan.populations):
                own = (
                    rows.filter(pl.col(str(self.plan.models[model].seen)) for model in population.scored_by)
                    if number
                    else rows
                )
                if own.height:
                    yield from self._states_of(number, own, usable[0][0], scratch)
        if skipped := [(batch.partition, batch.skipped) for batch in batches if batch.skipped is not None]:
            rows = _joined(skipped)
            is_valid = {number: rows[valid_name(number)].to_numpy() for number in range(len(self.plan.models))}
            for cells, cell_of_row in self._cells(self.plan.skipped_population, rows, skipped[0][0]):
                counts = {
                    "valid": CellCounter(cell_of_row, cells["rows"].to_numpy(), _sums_of(rows)).by_model(is_valid)
                }
                notes = NO_NOTES | ({"periods": period_sizes(cells)} if cells["slicing"][0] <= 1 else {})
                yield State(scratch.put_frame(cells), _stored(counts, scratch), _stored(notes, scratch), {})

    def _cells(self, population: int, rows: pl.DataFrame, partition: int) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Under each slicing. `partition` is that of all the rows, unless they say otherwise."""
        names = {fixed: column.name for fixed, column in self.plan.columns.items()}
        for slicing, columns in self.plan.tallied_slicings:
            cells, cell_of_row = find_cells(rows, population, slicing, columns, names)
            yield (
                cells if "partition" in rows else cells.with_columns(partition=pl.lit(partition, pl.UInt32)),
                cell_of_row,
            )

    def _states_of(self, population: int, rows: pl.DataFrame, partition: int, scratch: Scratch) -> Iterator[State]:
        plan, (_, models, measured, _) = self.plan.of(population), self.plan.populations[population]
        scores, sums = {number: _matrix(rows, model.scores) for number, model in plan.scoring_models}, _sums_of(rows)
        for cells, cell_of_row in self._cells(population, rows, partition):
            notes = dict(NO_NOTES)
            if cells["slicing"][0] <= 1:
                own = {models[number]: matrix for number, matrix in scores.items() if models[number] in measured}
                ranges = (score_ranges(*model, cells, cell_of_row, sums.get("count")) for model in own.items())
                notes["ranges"] = pl.concat([notes["ranges"], *ranges])
                notes |= {"periods": period_sizes(cells)} if "period" in rows else {}
            counter = CellCounter(cell_of_row, cells["rows"].to_numpy(), with_squares(sums))
            counts = counter.tables(plan, rows, scores)
            if not population and len(self.plan.populations) > 1:
                is_faulty = {n: rows[model.faulty].to_numpy() for n, model in enumerate(self.plan.models) if model.seen}
                counts["faulty"] = counter.by_model(is_faulty)
            columns = {"cell": cell_of_row, **sums} | {scores_name(number): matrix for number, matrix in scores.items()}
            columns |= {"bucket": rows["bucket"].to_numpy()} if plan.baseline is not None else {}
            shuffled = self._shuffled(plan, cells, columns, scratch) if scores else {}
            # Scores that are kept as they are cannot be added up, and one cell's could outgrow memory.
            kept = sum(one.columns["score"].shape[0] for one in shuffled.values() if "score" in one.columns)
            is_mergeable = bool(self.tolerance) and kept < self.sizes.rows_per_state // 20
            yield State(
                scratch.put_frame(cells), _stored(counts, scratch), _stored(notes, scratch), shuffled, is_mergeable
            )

    def _shuffled(self, plan: Plan, cells: pl.DataFrame, columns: Columns, scratch: Scratch) -> dict[str, Shuffled]:
        cell_rows, is_small = cells["rows"].to_numpy(), self._are_short(cells)
        if self.at_least.keeps_rows:
            is_small |= cells["label"].is_not_null().to_numpy()
        elif cells["population"][0] or "arm" in plan.columns:  # the size of the log says nothing of such a part's
            is_small |= self._are_of_small_input(cells)
        small, large = (_in_cells(columns, side) for side in (is_small, ~is_small))
        shuffled = {}
        if length(small):
            sizes = None if "count" in small else cell_rows * is_small
            shuffled[ROWS] = Shuffled.store(small.pop("cell"), cells.height, small, scratch, sizes)
        for number, model in plan.scoring_models if length(large) else ():
            own = large | {"scores": large[scores_name(number)]}
            shuffled |= make_histograms(number, model, own, cell_rows, self.at_least, self.tolerance, scratch)
        return shuffled

    def _are_short(self, cells: pl.DataFrame) -> Array:
        """Whether each cell may be part of a short series. Those keep their rows, and a histogram would save little."""
        limit = self.sizes.short_series_rows * max(1, len(self.plan.scored_classes) // 2)
        return _rows_over(cells, "slice", "period") <= limit

    def _are_of_small_input(self, cells: pl.DataFrame) -> Array:
        """Whether each cell's model may have so few labelled rows that its results must be exact."""
        width = max(1, len(self.plan.scored_classes))
        is_labelled = cells["label"].is_not_null().to_numpy()
        return np.asarray(is_labelled & (_rows_over(cells) * width <= self.sizes.exact_scores))


def _rows_over(cells: pl.DataFrame, *keys: str) -> Array:
    group = ["partition", "arm", "slicing", *keys, pl.col("label").is_null()]
    return cells.select(pl.sum("rows").over(group)).to_series().to_numpy()


def _joined(parts: Sequence[tuple[int, pl.DataFrame]]) -> pl.DataFrame:
    """Frames by their partitions."""
    frames = [frame for _, frame in parts]
    if parts[0][0] != parts[-1][0]:
        frames = [frame.with_columns(partition=pl.lit(partition, pl.UInt32)) for partition, frame in parts]
    if any(frame.dtypes != frames[0].dtypes for frame in frames):  # each file has categories of its own
        shared = {column.name: categorical() for column in frames[0] if has_categories(column)}
        frames = [frame.with_columns(recoded(frame[name], shared[name]) for name in shared) for frame in frames]
    return pl.concat(frames, how="diagonal_relaxed", rechunk=False)


def _sums_of(rows: pl.DataFrame) -> Columns:
    """Those of `SUMS` that do not go without saying."""
    sums = {name: rows[name].to_numpy() for name in ("count", "weight") if name in rows}
    if "weight" in sums:
        sums["weight"] = weight = sums["weight"].astype(np.float64, copy=False)
        if "count" in sums:
            sums |= {"weight": weight * sums["count"], "weight_squares": np.square(weight) * sums["count"]}
    return sums


def _matrix(rows: pl.DataFrame, columns: Sequence[str]) -> Array:
    """Its shape is (score columns, rows)."""
    return (
        rows[columns[0]].to_numpy()[None, :] if len(columns) == 1 else rows[list(columns)].to_numpy(order="fortran").T
    )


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
